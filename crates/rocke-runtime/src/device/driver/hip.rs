//! What only HIP does.

use std::ffi::{c_char, c_int, c_void};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use rocke_object::CodeObject;
use rocke_sys::MissingSymbol;
use rocke_sys::hip::{
    Api, CAPTURE_STATUS_NONE, Calls, GetProperties, Handle, NOT_READY, PROPERTIES,
    PropertiesLayout, STREAM_LEGACY, Status,
};

use super::{DeviceError, DeviceInfo, DeviceName, Driver, Lookup, Result, Vendor, c_text};
use crate::device::backend::NULL_STREAM;
use crate::{Library, loader};

pub(super) const NAME: &str = "HIP";

pub(super) struct Hip {
    api: Api,
    get_properties: GetProperties,
    layout: PropertiesLayout,
}

impl Hip {
    /// # Safety
    ///
    /// `lookup` must find the symbols of a HIP library that stays loaded.
    pub unsafe fn load(lookup: Lookup<'_>) -> Result<Driver, MissingSymbol> {
        // SAFETY: the caller's promise.
        let (calls, api) = unsafe { (Calls::resolve(lookup)?, Api::resolve(lookup)?) };
        let (layout, address) = PROPERTIES
            .into_iter()
            .find_map(|layout| Some((layout, lookup(layout.symbol)?)))
            .ok_or(MissingSymbol(PROPERTIES[0].symbol))?;
        // SAFETY: every version of the query has this prototype.
        let get_properties =
            unsafe { std::mem::transmute::<NonNull<c_void>, GetProperties>(address) };
        Ok(Driver::new(
            calls,
            Vendor::Hip(Self {
                api,
                get_properties,
                layout,
            }),
        ))
    }

    /// Even this call starts the driver, and so may hang.
    pub fn version(&self) -> (u32, u32) {
        let mut version = 0;
        // SAFETY: it writes one integer, and needs no GPU. If it fails, the version stays the oldest possible.
        unsafe { (self.api.hipRuntimeGetVersion)(&mut version) };
        (version as u32 / 10_000_000, version as u32 / 100_000 % 100)
    }

    pub fn describe(&self, driver: &Driver, ordinal: c_int) -> Result<DeviceInfo> {
        let mut properties = [0u64; 512];
        // SAFETY: the buffer is aligned for every version of the struct, and far larger.
        let status = unsafe { (self.get_properties)(properties.as_mut_ptr().cast(), ordinal) };
        driver.check("hipGetDeviceProperties", status)?;
        let text = |at: usize| c_text(&bytemuck::bytes_of(&properties)[at..at + 256]);
        let number = |at: usize| bytemuck::cast_slice::<u64, u32>(&properties)[at / 4];
        Ok(DeviceInfo {
            name: DeviceName::Hip(ordinal as u32),
            product: text(0),
            arch: text(self.layout.arch_name),
            wave_size: number(self.layout.warp_size),
            compute_units: number(self.layout.multiprocessors),
        })
    }

    pub fn error_name(&self, status: Status) -> *const c_char {
        // SAFETY: it takes any number.
        unsafe { (self.api.hipGetErrorName)(status) }
    }

    /// HIP 7 keeps a thread's last failure until someone asks for it. PyTorch asks after each of its own launches,
    /// and would raise ours.
    pub fn forget_failure(&self, status: Status) {
        if status != NOT_READY {
            // SAFETY: it takes nothing.
            unsafe { (self.api.hipGetLastError)() };
        }
    }

    /// The calling thread's device.
    #[inline]
    pub fn current(&self, driver: &Driver) -> Result<Handle> {
        let mut ordinal = 0;
        // SAFETY: it writes one integer.
        driver.check("hipGetDevice", unsafe {
            (self.api.hipGetDevice)(&mut ordinal)
        })?;
        Ok(ordinal as Handle)
    }

    pub fn make_current(&self, driver: &Driver, ordinal: Handle) -> Result<()> {
        // SAFETY: it takes any number.
        driver.check("hipSetDevice", unsafe {
            (self.api.hipSetDevice)(ordinal as c_int)
        })
    }

    /// Whether a fill in a graph leaves wrong data, as in ROCm 7.0 alone (ROCm/rocm-systems#1068).
    pub fn miscaptures_fills(&self, driver: &Driver) -> Result<bool> {
        Ok(driver.version()? == (7, 0))
    }

    /// Refuses a fill that would go wrong in a graph that the owner of `stream` is capturing.
    pub fn check_may_fill(&self, driver: &Driver, stream: Handle) -> Result<()> {
        // The null stream cannot be captured.
        if matches!(stream, NULL_STREAM | STREAM_LEGACY) || !self.miscaptures_fills(driver)? {
            return Ok(());
        }
        let mut capture = CAPTURE_STATUS_NONE;
        // SAFETY: the stream is live, and the call writes one integer.
        let status = unsafe { (self.api.hipStreamIsCapturing)(stream, &mut capture) };
        driver.check("hipStreamIsCapturing", status)?;
        if capture == CAPTURE_STATUS_NONE {
            Ok(())
        } else {
            Err(DeviceError::CapturedFill)
        }
    }

    /// Loads for the current device. HIP keeps pointing into `object` until the module is unloaded.
    pub fn load_module(&self, driver: &Driver, object: &CodeObject) -> Result<Handle> {
        // Older runtimes would only call it invalid.
        let hip = driver.version()?;
        let processor = object.target().processor;
        if processor.ends_with("-generic") && hip < (6, 4) {
            return Err(DeviceError::GenericTooNew { processor, hip });
        }
        if object.version() >= 6 && hip < (6, 3) {
            return Err(DeviceError::ObjectTooNew {
                version: object.version(),
                hip,
            });
        }
        let mut module = 0;
        // SAFETY: HIP takes no length and trusts the headers, which `CodeObject` has checked against the bytes.
        let status =
            unsafe { (self.api.hipModuleLoadData)(&mut module, object.bytes().as_ptr().cast()) };
        driver.check("hipModuleLoadData", status)?;
        Ok(module)
    }
}

/// Watches for a second HIP in the process, which would know nothing of our copy's streams and memory.
pub(super) struct SoleCopy {
    path: PathBuf,
    /// The loader's count when it last had no other.
    checked_at: AtomicU64,
}

impl SoleCopy {
    pub fn new(calls: &Calls) -> Self {
        let path = loader::library_at(calls.hipInit as *const c_void).unwrap_or_default();
        Self {
            path,
            checked_at: AtomicU64::new(0),
        }
    }

    pub fn check(&self) -> Result<()> {
        let count = loader::load_count();
        if self.checked_at.load(Ordering::Relaxed) == count {
            return Ok(());
        }
        let is_other = |path: &PathBuf| Library::Hip.is_named(path) && *path != self.path;
        if let Some(other) = loader::mapped_libraries().into_iter().find(is_other) {
            return Err(DeviceError::SecondHip {
                ours: self.path.clone(),
                other,
            });
        }
        self.checked_at.store(count, Ordering::Relaxed);
        Ok(())
    }
}

/// HIP reports a GPU that the user may not open as no GPU at all.
pub(super) fn access_advice() -> &'static str {
    match std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/kfd")
    {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            "\nhelp: this user may not open /dev/kfd; join the group that owns it, usually `render`, and log in again"
        }
        _ => "",
    }
}

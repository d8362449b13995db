//! Devices, their memory and their streams.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rocke::Device;
use rocke::runtime::sync::ForkSafe;
use rocke::runtime::{Buffer, Stream};

use crate::boundary::{Handle, Kind, array, check_array, create, free, handle, put, text};
use crate::rocke_status;
use crate::status::{Result, guard, invalid};

/// A GPU, or an emulated one.
pub struct rocke_device {
    pub(crate) device: Device,
    target: CString,
    allocations: ForkSafe<Mutex<HashMap<u64, Buffer>>>,
}

/// A queue of work on one device, with the scratch memory of its launches. Keep it for as long as the queue is used.
pub struct rocke_stream {
    pub(crate) queue: Stream,
    /// Stand-ins for the caller's memory. Every launch uses them again, and so allocates nothing.
    views: ForkSafe<Mutex<Vec<Buffer>>>,
}

impl Handle for rocke_device {
    const KIND: Kind = Kind::Device;
}

impl Handle for rocke_stream {
    const KIND: Kind = Kind::Stream;
}

/// Some device memory, from any allocator.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rocke_buffer {
    /// Where it starts. It may be null only if it has no bytes.
    pub address: *mut c_void,
    /// Its size.
    pub bytes: usize,
}

impl rocke_buffer {
    /// Its address and its size, if memory can be there.
    #[inline]
    pub(crate) fn span(self, name: impl Fn() -> String) -> Result<(u64, usize)> {
        let Self { address, bytes } = self;
        if address.is_null() && bytes > 0 {
            return Err(invalid(format!(
                "`{}` has {bytes} bytes, but its address is null",
                name()
            )));
        }
        if address.addr().checked_add(bytes).is_none() {
            return Err(invalid(format!("`{}` cannot have {bytes} bytes", name())));
        }
        Ok((address.expose_provenance() as u64, bytes))
    }

    /// The caller must keep this memory of `device` allocated until the work queued on it is done.
    unsafe fn on(self, device: &Device, name: &str) -> Result<Buffer> {
        // SAFETY: that is what the caller promises.
        self.span(|| name.into())
            .map(|(address, bytes)| unsafe { device.borrow_buffer(address, bytes) })
    }
}

impl rocke_stream {
    fn new(queue: Stream) -> Self {
        Self {
            queue,
            views: ForkSafe::default(),
        }
    }

    /// At least `count` borrowed buffers, to point at the tensors of a launch.
    #[inline]
    pub(crate) fn views(&self, count: usize) -> MutexGuard<'_, Vec<Buffer>> {
        let mut views = self.views.lock().unwrap_or_else(PoisonError::into_inner);
        if views.len() < count {
            // SAFETY: it has no elements.
            views.resize(count, unsafe { self.queue.device().borrow_buffer(0, 0) });
        }
        views
    }
}

impl rocke_device {
    fn allocations(&self) -> MutexGuard<'_, HashMap<u64, Buffer>> {
        self.allocations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Opens "hip:N", "cuda:N" or "emu:ARCH". If `name` is null, it opens the first real GPU.
///
/// If the process has loaded a HIP library already, that is the one used. Each emulator has memory of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_device_open(
    name: *const c_char,
    out: *mut *mut rocke_device,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        create(out, || {
            let device = Device::open((!name.is_null()).then(|| text(name, "name")).transpose()?)?;
            let target =
                CString::new(device.target().to_string()).expect("a target's id has no NUL");
            Ok(rocke_device {
                device,
                target,
                allocations: ForkSafe::default(),
            })
        })
    }
}

/// Gives a device's target, such as "gfx942:sramecc+:xnack-". The text belongs to the device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_device_target(
    device: *const rocke_device,
    out: *mut *const c_char,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    guard(|| unsafe { put(out, handle(device, "device")?.target.as_ptr()) })
}

/// Frees a device, and every buffer that was allocated through it. Its streams and executables stay usable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_device_free(device: *mut rocke_device) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { free(device, "device") }
}

/// Allocates device memory, with unspecified contents. The emulator has no other source of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_buffer_alloc(
    device: *const rocke_device,
    bytes: usize,
    out: *mut rocke_buffer,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    guard(|| unsafe {
        put(
            out,
            rocke_buffer {
                address: std::ptr::null_mut(),
                bytes: 0,
            },
        )?;
        let device = handle(device, "device")?;
        let buffer = device.device.alloc(bytes)?;
        let address = std::ptr::with_exposed_provenance_mut(buffer.address() as usize);
        device.allocations().insert(buffer.address(), buffer);
        put(out, rocke_buffer { address, bytes })
    })
}

/// Waits for the device's queued work, and then frees a buffer from `rocke_buffer_alloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_buffer_free(
    device: *const rocke_device,
    buffer: rocke_buffer,
) -> rocke_status {
    guard(|| {
        // SAFETY: the caller keeps the crate's contract.
        let owned = unsafe { handle(device, "device") }?
            .allocations()
            .remove(&(buffer.address.addr() as u64));
        if owned.is_none() && !buffer.address.is_null() {
            return Err(invalid(format!(
                "no buffer of this device starts at {:p}",
                buffer.address
            )));
        }
        Ok(())
    })
}

/// Makes a stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_stream_new(
    device: *const rocke_device,
    out: *mut *mut rocke_stream,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        create(out, || {
            Ok(rocke_stream::new(
                handle(device, "device")?.device.stream()?,
            ))
        })
    }
}

/// Wraps the caller's hipStream_t or CUstream, which must be this device's and outlive the result. It is never
/// destroyed by rocKE. Null is the default stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_stream_borrow(
    device: *const rocke_device,
    raw: *mut c_void,
    out: *mut *mut rocke_stream,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract, and the one above.
    unsafe {
        create(out, || {
            Ok(rocke_stream::new(
                handle(device, "device")?.device.borrow_stream(raw)?,
            ))
        })
    }
}

/// Copies `to.bytes` bytes from the host, after the work queued so far, and waits until that is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_stream_upload(
    stream: *const rocke_stream,
    to: rocke_buffer,
    from: *const c_void,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract, and the copy ends before this returns.
    guard(|| unsafe {
        let stream = &handle(stream, "stream")?.queue;
        let from = array(from.cast::<u8>(), to.bytes, "from")?;
        Ok(stream.upload(&to.on(stream.device(), "to")?, from)?)
    })
}

/// Copies `from.bytes` bytes to the host, after the work queued so far, and waits as `rocke_stream_wait` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_stream_download(
    stream: *const rocke_stream,
    to: *mut c_void,
    from: rocke_buffer,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract, and the copy ends before this returns.
    guard(|| unsafe {
        let (stream, to) = (&handle(stream, "stream")?.queue, to.cast::<u8>());
        let to = match from.bytes {
            0 => &mut [],
            bytes => {
                check_array(to, bytes, "to").map(|()| std::slice::from_raw_parts_mut(to, bytes))?
            }
        };
        Ok(stream.download(to, &from.on(stream.device(), "from")?)?)
    })
}

/// Waits for the work queued so far. This is where a kernel's fault or a bad index is reported. Only
/// the stream that launched a kernel reports its bad index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_stream_wait(stream: *const rocke_stream) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    guard(|| Ok(unsafe { handle(stream, "stream") }?.queue.synchronize()?))
}

/// Frees a stream. If it holds scratch memory, this first waits for the device's queued work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_stream_free(stream: *mut rocke_stream) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { free(stream, "stream") }
}

//! The library's objects, and the rules for using them.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::thread::{self, ThreadId};

use rocke_emu::{Kernel, Memory};
use rocke_object::CodeObject;

use crate::queue::{Op, Queue};
use crate::{CONFIG_FILE, Config, Report};

pub type Handle = usize;

/// Why a call fails.
pub enum Refusal {
    /// As HIP would, with this status.
    Status(c_int),
    /// The caller did what it must never do.
    Breach(String),
}

pub type Result<T = ()> = std::result::Result<T, Refusal>;

/// Makes the call a breach unless `holds`.
pub fn require(holds: bool, breach: &str) -> Result {
    if holds {
        Ok(())
    } else {
        Err(Refusal::Breach(breach.into()))
    }
}

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    // SAFETY: all zeros is a valid `Dl_info`. `CONFIG` lies in this library, so `dladdr` names its file.
    let library = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        assert_ne!(libc::dladdr((&raw const CONFIG).cast(), &mut info), 0);
        CStr::from_ptr(info.dli_fname)
    };
    let file = Path::new(OsStr::from_bytes(library.to_bytes())).with_file_name(CONFIG_FILE);
    serde_json::from_slice(&std::fs::read(file).expect("a configuration lies beside the library"))
        .unwrap()
});

pub static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

thread_local! {
    pub static CURRENT: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct State {
    /// One address space for all devices, as in HIP.
    pub memory: Memory,
    /// The device of each allocation.
    pub allocations: HashMap<u64, usize>,
    /// Each object, with its device.
    pub objects: HashMap<Handle, (usize, Object)>,
    pub queue: Queue,
    pub report: Report,
    handles: Handle,
}

pub enum Object {
    Module(Arc<Module>),
    Function(Arc<Function>),
    Stream {
        blocking: bool,
        capture: Option<Capture>,
    },
    /// `work` is the marker of its last recording, on `stream`.
    Event {
        timed: bool,
        work: Option<u64>,
        stream: Handle,
    },
    Graph(Vec<Op>),
    Executable(Vec<Op>),
}

pub struct Module {
    pub object: CodeObject,
    /// Where the caller keeps the image, which HIP goes on reading.
    pub image: usize,
}

pub struct Function {
    pub module: Arc<Module>,
    pub name: String,
    pub decoded: OnceLock<Kernel>,
}

pub struct Capture {
    pub thread: ThreadId,
    pub global: bool,
    pub ops: Vec<Op>,
}

impl Module {
    pub fn check_image(&self) -> Result {
        let bytes = self.object.bytes();
        // SAFETY: the caller must keep the image until it unloads the module. If it has not, this reads freed
        // memory just as HIP would.
        let image = unsafe { std::slice::from_raw_parts(self.image as *const u8, bytes.len()) };
        require(
            image == bytes,
            "the image changed or moved while its module was loaded",
        )
    }
}

impl State {
    pub fn add(&mut self, object: Object) -> Handle {
        // Handles are never reused, so a stale one is always caught.
        self.handles += 16;
        self.objects.insert(self.handles, (CURRENT.get(), object));
        self.handles
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut Object> {
        let (device, object) = self
            .objects
            .get_mut(&handle)
            .ok_or_else(|| Refusal::Breach("a handle is stale or foreign".into()))?;
        require(
            *device == CURRENT.get(),
            "a handle was used while another device was current",
        )?;
        Ok(object)
    }

    pub fn remove(&mut self, handle: Handle, is_kind: fn(&Object) -> bool) -> Result {
        require(is_kind(self.get(handle)?), "a handle is of the wrong kind")?;
        self.objects.remove(&handle);
        Ok(())
    }

    /// Whether a stream is ordered with the null stream, and its capture if it has begun one.
    pub fn stream(&mut self, handle: Handle) -> Result<(bool, Option<&mut Capture>)> {
        if handle == 0 {
            let captures = |object: &Object| {
                matches!(
                    object,
                    Object::Stream {
                        blocking: true,
                        capture: Some(_)
                    }
                )
            };
            let is_captured = self.objects.values().any(|(_, object)| captures(object));
            require(
                !is_captured,
                "the null stream was used while a blocking stream was capturing",
            )?;
            return Ok((true, None));
        }
        match self.get(handle)? {
            Object::Stream { blocking, capture } => Ok((*blocking, capture.as_mut())),
            _ => wrong_kind(),
        }
    }

    pub fn captures(&self) -> impl Iterator<Item = &Capture> {
        self.objects
            .values()
            .filter_map(|(_, object)| match object {
                Object::Stream { capture, .. } => capture.as_ref(),
                _ => None,
            })
    }

    /// Allocating, freeing and loading are forbidden to the thread of a capture, and to all under a global one.
    pub fn check_not_capturing(&self) -> Result {
        let forbids =
            |capture: &Capture| capture.global || capture.thread == thread::current().id();
        require(
            !self.captures().any(forbids),
            "this call is not allowed during a capture",
        )
    }

    /// Captures or queues `op`, which also waits for the work `after`. Queued work has a number.
    pub fn submit(&mut self, stream: Handle, op: Op, after: Option<u64>) -> Result<Option<u64>> {
        let spoils = stream == 0 && !matches!(op, Op::Marker) && self.captures().next().is_some();
        require(
            !spoils,
            "work was queued on the null stream during a capture",
        )?;
        match self.stream(stream)? {
            (_, Some(capture)) => {
                require(
                    op.is_capturable(),
                    "host memory or an event was used during a capture",
                )?;
                capture.ops.push(op);
                Ok(None)
            }
            (_, None)
                if CONFIG.ignores_launches && matches!(op, Op::Fill { .. } | Op::Copy { .. }) =>
            {
                Ok(None)
            }
            (blocking, None) => Ok(Some(self.queue.push(
                CURRENT.get(),
                stream,
                blocking,
                op,
                after,
            ))),
        }
    }

    pub fn synchronize_device(&mut self) -> Result {
        require(
            self.captures().next().is_none(),
            "the device was synchronised during a capture",
        )?;
        self.queue
            .run(&self.memory, |work| work.device == CURRENT.get())
    }
}

pub fn wrong_kind<T>() -> Result<T> {
    Err(Refusal::Breach("a handle is of the wrong kind".into()))
}

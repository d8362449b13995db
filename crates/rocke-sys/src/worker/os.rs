//! The few things that the worker needs from the C library.

use std::ffi::{CStr, OsStr, c_char, c_int, c_long, c_short, c_uint, c_ulong, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Barrier;
use std::{fs, io, thread};

const RTLD_LAZY: c_int = 1;
const RLIMIT_DATA: c_int = 2;
const RLIMIT_CORE: c_int = 4;
const SYS_CLOSE_RANGE: c_long = 436;
const POLLRDHUP: c_short = 0x2000;

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *const c_char;
    safe fn getrlimit(resource: c_int, soft_and_hard: &mut [c_ulong; 2]) -> c_int;
    safe fn setrlimit(resource: c_int, soft_and_hard: &[c_ulong; 2]) -> c_int;
    fn poll(fds: *mut PollFd, count: c_ulong, timeout_ms: c_int) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    safe fn _exit(status: c_int) -> !;
}

/// A shared library, which is never unloaded.
pub struct Library(NonNull<c_void>);

impl Library {
    pub fn open(path: &OsStr) -> Result<Self, String> {
        let path = crate::c_string(path.as_bytes())?;
        // SAFETY: the library's constructors may do anything, which is why this process exists.
        let handle = unsafe { dlopen(path.as_ptr(), RTLD_LAZY) };
        NonNull::new(handle).map(Self).ok_or_else(|| {
            // SAFETY: after a failed `dlopen`, `dlerror` gives a C string.
            unsafe { CStr::from_ptr(dlerror()) }
                .to_string_lossy()
                .into_owned()
        })
    }

    pub fn address(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle came from `dlopen` and is never closed.
        NonNull::new(unsafe { dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}

/// Bounds what a broken compiler can cost the machine. A limit that is already lower stays.
///
/// # Safety
///
/// Nothing may own a descriptor above standard error.
pub unsafe fn confine(memory_bytes: c_ulong) {
    // A pipe that a C host leaked to us would otherwise never reach its end for the program that reads it.
    // SAFETY: the caller's promise.
    unsafe { syscall(SYS_CLOSE_RANGE, 3, c_uint::MAX, 0) };
    let mut limits = [c_ulong::MAX; 2];
    getrlimit(RLIMIT_DATA, &mut limits);
    setrlimit(RLIMIT_DATA, &limits.map(|limit| limit.min(memory_bytes)));
    setrlimit(RLIMIT_CORE, &[0; 2]);
    // Where memory runs out below our limit, the kernel should pick this process and not its host.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
}

/// Ends this process once the host is gone, even if the compiler is stuck.
///
/// `PR_SET_PDEATHSIG` would fire when the host's spawning *thread* ends. The socket alone is not enough either,
/// because a fork of the host keeps it open.
pub fn exit_with_host(scratch: Option<PathBuf>) -> io::Result<()> {
    let host = parent_id();
    static WATCHING: Barrier = Barrier::new(2);
    let watch = move || {
        WATCHING.wait();
        let mut socket = PollFd {
            fd: 0,
            events: POLLRDHUP,
            revents: 0,
        };
        // SAFETY: one valid `pollfd` is passed.
        while unsafe { poll(&mut socket, 1, 1000) } <= 0 && parent_id() == host {}
        exit(scratch.as_deref())
    };
    thread::Builder::new().spawn(watch)?;
    // Starting a thread takes the loader's lock, which a library that hangs while loading never gives back.
    WATCHING.wait();
    Ok(())
}

/// Exits without running the compiler's destructors, which are slow at best.
pub fn exit(scratch: Option<&Path>) -> ! {
    if let Some(scratch) = scratch {
        let _ = fs::remove_dir_all(scratch);
    }
    _exit(0)
}

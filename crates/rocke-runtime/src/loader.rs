//! What the dynamic loader knows about this process.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::slice;

/// The loaded libraries, by the names that `dlopen` will recognise them by.
pub fn mapped_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn collect(
        info: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a live record, and `paths` is the vector below.
        unsafe { (*paths.cast::<Vec<PathBuf>>()).extend(path_at((*info).dlpi_name)) };
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // The loader holds a lock meanwhile, which a child would inherit.
    crate::sync::holding_off_forks(|| {
        // SAFETY: the callback runs only during this call.
        unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut paths).cast()) }
    });
    paths
}

/// How many libraries have been loaded so far. It never falls, and is cheap enough to ask at every launch.
pub fn load_count() -> u64 {
    unsafe extern "C" fn first(
        info: *mut libc::dl_phdr_info,
        _: usize,
        count: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a live record, and `count` is the integer below.
        unsafe { *count.cast::<u64>() = (*info).dlpi_adds };
        1
    }
    let mut count = 0u64;
    // SAFETY: the callback runs only during this call.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut count).cast()) };
    count
}

/// The loaded library that holds `address`, as [`mapped_libraries`] names it.
pub fn library_at(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: all zeros is a valid record, which `dladdr` fills for any address or leaves alone.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        path_at(info.dli_fname)
    }
}

/// Where the loader seeks a bare soname for this program: its run path, the library path, then the system's.
pub fn search_path() -> Vec<PathBuf> {
    // `Dl_serinfo` from <dlfcn.h>. A `Dl_serpath` for each directory follows it, then their names.
    #[repr(C)]
    #[derive(Clone, Copy, Default)]
    struct Info {
        bytes: usize,
        count: c_uint,
    }
    #[repr(C)]
    struct Dir {
        name: *const c_char,
        flags: c_uint,
    }
    const RTLD_DI_SERINFO: c_int = 4;
    const RTLD_DI_SERINFOSIZE: c_int = 5;

    let mut info = Info::default();
    // SAFETY: the buffer has the size that the loader asked for, and starts with the header that it filled.
    unsafe {
        let program = libc::dlopen(std::ptr::null(), libc::RTLD_LAZY);
        if program.is_null()
            || libc::dlinfo(program, RTLD_DI_SERINFOSIZE, (&raw mut info).cast()) != 0
        {
            return Vec::new();
        }
        let mut buffer = vec![info; info.bytes / size_of::<Info>() + 1];
        if libc::dlinfo(program, RTLD_DI_SERINFO, buffer.as_mut_ptr().cast()) != 0 {
            return Vec::new();
        }
        let dirs = slice::from_raw_parts(buffer.as_ptr().add(1).cast::<Dir>(), info.count as usize);
        dirs.iter()
            .filter_map(|dir| path_at(dir.name))
            .filter(|dir| dir.is_absolute())
            .collect()
    }
}

pub fn is_system_dir(dir: &Path) -> bool {
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
        .iter()
        .any(|system| dir.starts_with(system))
}

/// The libraries that an `ld.so.cache` file lists. Each of its formats holds their paths as C strings.
pub fn cached_libraries(cache: &[u8]) -> impl Iterator<Item = &Path> {
    cache
        .split(|&byte| byte == 0)
        .filter(|text| text.starts_with(b"/"))
        .map(|text| OsStr::from_bytes(text).as_ref())
}

/// The loader's own path, if this program was started as `ld.so --library-path DIR PROGRAM`.
///
/// That is how people use a ROCm which needs a newer glibc than the system's, so workers must start that way too.
pub fn explicit_loader() -> Option<PathBuf> {
    // SAFETY: `getauxval` has no preconditions. The kernel passes no interpreter base when it ran none.
    let interpreted = unsafe { libc::getauxval(libc::AT_BASE) } != 0;
    let program = if interpreted {
        None
    } else {
        std::env::current_exe().ok()
    }?;
    program
        .file_name()?
        .as_bytes()
        .starts_with(b"ld-")
        .then_some(program)
}

/// # Safety
///
/// `name` must be null or a C string.
unsafe fn path_at(name: *const c_char) -> Option<PathBuf> {
    // SAFETY: the caller vouches for a pointer that is not null.
    (!name.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into())
}

//! Private copies of the library. Each has its own state, so tests can share a process.

use std::ffi::{CString, c_char};
use std::fs;
use std::path::{Path, PathBuf};

use libloading::Library;
use rocke_runtime::Driver;
use tempfile::TempDir;

use crate::{CONFIG_FILE, Config, Report};

/// A copy of the library in a temporary directory, which goes when this does.
pub struct FakeHip {
    directory: TempDir,
    path: PathBuf,
}

impl FakeHip {
    /// Installs a copy under ROCm 6's soname.
    pub fn install(config: &Config) -> Self {
        Self::install_as("lib/libamdhip64.so.6", config)
    }

    /// Installs a copy under a name that discovery never takes for HIP, so that a real one can be used beside it.
    pub fn unlisted(config: &Config) -> Self {
        Self::install_as("libfake_hip.so", config)
    }

    /// Installs a copy at a path relative to [`root`](Self::root).
    pub fn install_as(relative: &str, config: &Config) -> Self {
        let mut image = fs::read(built()).unwrap();
        for name in &config.lacks {
            // The loader compares names after hashing, so a changed letter hides the export.
            let name = format!("{name}\0");
            let at = image
                .windows(name.len())
                .position(|bytes| bytes == name.as_bytes());
            image[at.expect("the name is exported")] = b'_';
        }
        let directory = TempDir::new().unwrap();
        let path = directory.path().join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, image).unwrap();
        fs::write(
            path.with_file_name(CONFIG_FILE),
            serde_json::to_vec(config).unwrap(),
        )
        .unwrap();
        Self { directory, path }
    }

    /// The temporary directory, which can serve as `ROCM_PATH`.
    pub fn root(&self) -> &Path {
        self.directory.path()
    }

    /// The library, for `ROCKE_HIP_LIB`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Loads the copy into this process as rocKE's HIP driver.
    pub fn driver(&self) -> Driver {
        // SAFETY: the library implements HIP.
        unsafe { Driver::load_hip(&self.path) }.unwrap()
    }

    /// Loads the copy into this process for good, to call it as another user of HIP would.
    pub fn library(&self) -> &'static Library {
        // SAFETY: the library has no initialisers of its own.
        Box::leak(Box::new(unsafe { Library::new(&self.path) }.unwrap()))
    }

    /// What the copy has seen in this process.
    pub fn report(&self) -> Report {
        // SAFETY: this is the export's prototype. It gives up a `CString`, and both sides use the C allocator.
        let json = unsafe {
            let report = self
                .library()
                .get::<unsafe extern "C" fn() -> *mut c_char>(b"fakeHipReport\0")
                .unwrap();
            CString::from_raw(report())
        };
        serde_json::from_slice(json.as_bytes()).unwrap()
    }
}

/// Cargo puts the library in the profile's `deps`, beside test and benchmark binaries. A doctest runs from
/// elsewhere, but gets that directory on the loader's path.
fn built() -> PathBuf {
    let beside = std::env::current_exe().unwrap().with_file_name("");
    let loader_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let directories = std::iter::once(beside).chain(std::env::split_paths(&loader_path));
    let mut libraries = directories.map(|directory| directory.join("librocke_fake_hip.so"));
    libraries
        .find(|library| library.exists())
        .expect("Cargo builds the library before what depends on it")
}

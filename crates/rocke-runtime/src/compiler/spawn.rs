//! Starts the embedded worker program.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, PipeWriter, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, thread};

use tempfile::{TempDir, TempPath};

use super::options::Settings;
use crate::{Candidate, Environment, Library, Source, loader};

/// Left alone, `malloc` hands LLVM's tables back after each compile, and faulting them in again costs a quarter of
/// a small kernel's time. It also keeps only seven small blocks of each size at hand, where LLVM frees thousands.
const KEEP_FREED_MEMORY: &str = "glibc.malloc.trim_threshold=0x4000000:glibc.malloc.mmap_threshold=0x2000000:\
    glibc.malloc.tcache_count=8192";

/// All that it takes to start a worker for one compiler.
#[derive(Debug)]
pub struct Recipe {
    pub kind: Library,
    pub library: PathBuf,
    pub timeout: Duration,
    pub vars: BTreeMap<OsString, OsString>,
    memory_bytes: u64,
    temporary_dirs: Vec<PathBuf>,
    cache_dir: Option<PathBuf>,
}

/// The worker's program as a file, which must last until the worker has started.
pub enum Program {
    Memory(File),
    Disk(TempPath),
}

impl Recipe {
    pub fn new(
        kind: Library,
        candidate: &Candidate,
        environment: &Environment,
        settings: &Settings,
    ) -> Self {
        let mut vars = environment.vars().clone();
        // What is preloaded for the host, such as another LLVM, must stay out of the compiler's process.
        vars.remove(&OsString::from("LD_PRELOAD"));
        // We cache the result ourselves, and comgr's cache can raise SIGBUS on a network file system.
        vars.insert("AMD_COMGR_CACHE".into(), "0".into());
        vars.entry("GLIBC_TUNABLES".into())
            .or_insert(KEEP_FREED_MEMORY.into());
        if let (Source::RocmSdk, Some(lib)) = (candidate.source, candidate.path.parent()) {
            let own = [
                lib.to_owned(),
                lib.join("llvm/lib"),
                lib.join("rocm_sysdeps/lib"),
            ];
            let path = env::join_paths(own.into_iter().chain(environment.dirs("LD_LIBRARY_PATH")));
            vars.extend(path.map(|path| ("LD_LIBRARY_PATH".into(), path)));
            vars.extend(lib.parent().map(|root| ("ROCM_PATH".into(), root.into())));
        }
        let temporary = environment
            .dirs("TMPDIR")
            .chain(["/tmp", "/dev/shm"].map(|dir| environment.path(dir)));
        Self {
            kind,
            library: candidate.path.clone(),
            timeout: settings.timeout,
            vars,
            memory_bytes: settings.memory_bytes,
            temporary_dirs: temporary.collect(),
            cache_dir: environment.cache_dir(),
        }
    }

    /// Where files may be written, best first.
    fn writable_dirs(&self) -> impl Iterator<Item = &PathBuf> {
        self.temporary_dirs.iter().chain(
            self.cache_dir
                .iter()
                .filter(|dir| fs::create_dir_all(dir).is_ok()),
        )
    }

    /// A private directory for comgr's temporary files, so that a crash leaves none behind.
    pub fn scratch(&self) -> io::Result<Option<TempDir>> {
        if self.kind != Library::Comgr {
            return Ok(None);
        }
        let scratch = self.writable_dirs().find_map(|dir| {
            tempfile::Builder::new()
                .prefix("rocke-")
                .tempdir_in(dir)
                .ok()
        });
        scratch
            .map(Some)
            .ok_or_else(|| io::Error::other("comgr needs a writable directory; set TMPDIR to one"))
    }

    /// Runs the worker from memory or, where the system forbids that, from a directory that allows it.
    pub fn spawn(
        &self,
        socket: UnixStream,
        log: PipeWriter,
        scratch: Option<&Path>,
    ) -> io::Result<(Child, Program)> {
        let run = |program: Program| {
            let mut command = program.command()?;
            command.arg(if self.kind == Library::Comgr {
                "comgr"
            } else {
                "llvm"
            });
            command
                .arg(&self.library)
                .arg(self.memory_bytes.to_string())
                .args(scratch);
            command
                .env_clear()
                .envs(&self.vars)
                .envs(scratch.map(|dir| ("TMPDIR", dir)));
            command
                .stdin(OwnedFd::from(socket.try_clone()?))
                .stdout(log.try_clone()?)
                .stderr(log.try_clone()?);
            // In a group of its own, it does not get the terminal's Ctrl-C, which the host may survive.
            command.process_group(0);
            Ok((spawn_when_closed(&mut command)?, program))
        };
        Program::in_memory().and_then(run).or_else(|error| {
            let on_disk = self
                .writable_dirs()
                .find_map(|dir| Program::on_disk(dir).and_then(run).ok());
            on_disk.ok_or_else(|| {
                io::Error::other(format!(
                    "{error}\nhelp: set ROCKE_CACHE_DIR to a directory that programs can run from"
                ))
            })
        })
    }
}

impl Program {
    fn in_memory() -> io::Result<Self> {
        // SAFETY: the name is a C string.
        let create = |flags| unsafe {
            libc::memfd_create(c"rocke-worker".as_ptr(), libc::MFD_CLOEXEC | flags)
        };
        // Linux 6.3 introduced the flag, and can be set to require it.
        let fd = [libc::MFD_EXEC, 0]
            .into_iter()
            .map(create)
            .find(|&fd| fd >= 0);
        // SAFETY: the descriptor is new, and nothing else owns it.
        let mut file = unsafe { File::from_raw_fd(fd.ok_or_else(io::Error::last_os_error)?) };
        file.write_all(rocke_sys::WORKER)?;
        Ok(Self::Memory(file))
    }

    fn on_disk(dir: &Path) -> io::Result<Self> {
        let mut file = tempfile::Builder::new()
            .prefix("rocke-worker-")
            .permissions(Permissions::from_mode(0o700))
            .tempfile_in(dir)?;
        file.write_all(rocke_sys::WORKER)?;
        Ok(Self::Disk(file.into_temp_path()))
    }

    fn command(&self) -> io::Result<Command> {
        // The kernel opens the program before it closes the child's descriptors. A loader opens it afterwards.
        let path = |process: &str| match self {
            Self::Memory(file) => format!("/proc/{process}/fd/{}", file.as_raw_fd()).into(),
            Self::Disk(path) => path.to_path_buf(),
        };
        let Some(loader) = loader::explicit_loader() else {
            let mut command = Command::new(path("self"));
            command.arg0("rocke-worker");
            return Ok(command);
        };
        let mut command = Command::new(loader);
        command
            .arg("--library-path")
            .arg(env::join_paths(loader::search_path()).map_err(io::Error::other)?);
        command.arg(path(&std::process::id().to_string()));
        Ok(command)
    }
}

/// A child that another thread is starting can hold a new file open for writing, for a moment.
fn spawn_when_closed(command: &mut Command) -> io::Result<Child> {
    for _ in 0..100 {
        match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(2))
            }
            outcome => return outcome,
        }
    }
    command.spawn()
}

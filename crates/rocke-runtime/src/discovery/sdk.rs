//! The ROCm SDK that pip installs.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use serde::{Deserialize, Serialize};

use super::places::Place;
use super::{Discovery, Library, Source, matching};
use crate::Environment;
use crate::store::{FileIdentity, Key, Store};
use crate::sync::lock_interruptibly;

const COMMAND: &str = "rocm-sdk path --root";
const CORE_LIB: &str = "_rocm_sdk_core/lib";
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a failure of the command is believed.
const RETRY_AFTER: Duration = Duration::from_secs(600);

/// What the command said.
#[derive(Debug, Serialize, Deserialize)]
struct Answer {
    root: Result<PathBuf, String>,
    asked: SystemTime,
}

impl Discovery {
    /// Looks in the running interpreter's environment and then in the active one, without starting Python.
    pub(super) fn sdk_packages(&self, library: Library) -> Vec<Place> {
        let environment = &self.environment;
        let activated = ["VIRTUAL_ENV", "CONDA_PREFIX"]
            .into_iter()
            .find_map(|name| environment.var(name));
        let on_path = ["python3", "rocm-sdk"].into_iter().filter_map(|name| {
            // A virtual environment's interpreter is a link out of it, so links are not followed.
            Some(environment.program(name)?.parent()?.parent()?.to_owned())
        });
        let prefixes: Vec<_> =
            activated.map_or_else(|| on_path.collect(), |prefix| vec![prefix.into()]);
        let sites = prefixes
            .iter()
            .flat_map(|prefix| matching(&prefix.join("lib"), "python*"));
        let sites = sites
            .flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)));
        let sites = environment.python_sites().iter().cloned().chain(sites);
        let dirs = environment
            .dirs("PYTHONPATH")
            .chain(sites)
            .map(|site| site.join(CORE_LIB));
        let absent = Place::absent(
            Source::RocmSdk,
            "_rocm_sdk_core",
            "not in the active Python environment",
        );
        vec![Place {
            files: library.in_dirs(dirs),
            ..absent
        }]
    }

    pub(super) fn sdk_command(&self, library: Library) -> Vec<Place> {
        let mut root = lock_interruptibly(&self.sdk_root);
        vec![
            match &*root.get_or_insert_with(|| remembered_root(&self.environment)) {
                Ok(root) => {
                    // The root holds second names for the core package's libraries, which load as second copies.
                    let dirs = [root.with_file_name(CORE_LIB), root.join("lib")];
                    Place::new(
                        Source::RocmSdk,
                        format!("{} (from `{COMMAND}`)", root.display()),
                        library.in_dirs(dirs),
                    )
                }
                Err(reason) => Place::absent(Source::RocmSdk, format!("`{COMMAND}`"), reason),
            },
        ]
    }
}

/// The command is slow and unpacks files on first use, so its answer is kept on disk.
fn remembered_root(environment: &Environment) -> Result<PathBuf, String> {
    let program = environment.program("rocm-sdk").ok_or("not on PATH")?;
    let store = Store::new(environment).unwrap_or_default();
    let python = ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYENV_VERSION"]
        .map(|name| environment.var(name));
    let key = Key::of(&[
        COMMAND.as_bytes(),
        format!("{:?} {python:?}", FileIdentity::of(&program)).as_bytes(),
    ]);
    let remembered = store
        .get_json(key)
        .filter(|Answer { root, asked }| match root {
            Ok(root) => root.is_dir(),
            Err(_) => asked.elapsed().is_ok_and(|age| age < RETRY_AFTER),
        });
    let answer = remembered.unwrap_or_else(|| {
        let root = ask(&program, environment).map_err(|error| error.to_string());
        let answer = Answer {
            root,
            asked: SystemTime::now(),
        };
        store.put_json(key, &answer);
        answer
    });
    answer.root
}

fn ask(program: &Path, environment: &Environment) -> io::Result<PathBuf> {
    let (mut output, theirs) = UnixStream::pair()?;
    let mut child = Command::new(program)
        .args(["path", "--root"])
        .env_clear()
        .envs(environment.vars())
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    let deadline = Instant::now() + TIMEOUT;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if Instant::now() > deadline {
            // SAFETY: the group is the child's own, and its id is not reused before the child is waited for.
            unsafe { libc::killpg(child.id() as libc::pid_t, libc::SIGKILL) };
            child.wait()?;
            return Err(io::Error::other(format!(
                "no answer within {} s",
                TIMEOUT.as_secs()
            )));
        }
        // If we are interrupted it goes on alone, as it may be unpacking files.
        rocke_arch::host::checkpoint();
        thread::sleep(Duration::from_millis(2));
    };
    if !status.success() {
        return Err(io::Error::other(format!("failed ({status})")));
    }
    // Something that it started may hold the socket open, so take only what is there.
    output.set_nonblocking(true)?;
    let mut printed = Vec::new();
    let _ = output.read_to_end(&mut printed);
    let printed = String::from_utf8_lossy(&printed);
    let root = printed
        .lines()
        .map(|line| Path::new(line.trim()))
        .rfind(|line| line.is_absolute());
    root.map(PathBuf::from)
        .ok_or_else(|| io::Error::other("printed no path"))
}

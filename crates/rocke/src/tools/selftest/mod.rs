//! Checks of the launcher, of every matrix atom and of every kernel family, for a device that is
//! new to rocKE.
//!
//! ```
//! use rocke::{Device, Engine, selftest};
//!
//! let device = Device::open(Some("emu:gfx1201"))?;
//! for check in selftest::checks(device.arch()).iter().take(2) {
//!     check.run(&Engine::new(), &device)?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod atom;
mod family;
mod launcher;
mod timing;

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rocke_arch::{Arch, Atom};

pub use self::timing::{COMPARISONS, Comparison, Times};
use crate::{Device, Engine};

/// Why a check did not pass.
pub type Failure = Box<dyn std::error::Error>;

/// One thing to try on a device.
#[derive(Clone, Copy, Debug)]
pub struct Check(Subject);

#[derive(Clone, Copy, Debug)]
enum Subject {
    Launcher,
    Atom(&'static Atom),
    Family(&'static family::Case),
}

/// The checks for an architecture. Each relies only on what those before it have checked.
pub fn checks(arch: Arch) -> Vec<Check> {
    let atoms = arch
        .atoms()
        .iter()
        .chain(arch.scaled_atoms())
        .map(Subject::Atom);
    let cases = family::CASES.iter().filter(|case| case.applies_to(arch));
    let families = cases.map(Subject::Family);
    [Subject::Launcher]
        .into_iter()
        .chain(atoms)
        .chain(families)
        .map(Check)
        .collect()
}

impl Check {
    /// A name such as `atom/mfma_16x16x16_f16` or `gemm/bf16`.
    pub fn name(&self) -> String {
        match self.0 {
            Subject::Launcher => "launcher".into(),
            Subject::Atom(atom) => format!("atom/{}", atom.name),
            Subject::Family(case) => case.name(),
        }
    }

    /// Runs it in this process, which a faulting GPU may abort or hang.
    pub fn run(&self, engine: &Engine, device: &Device) -> Result<(), Failure> {
        match self.0 {
            Subject::Launcher => launcher::run(engine, device),
            Subject::Atom(atom) => atom::run(atom, engine, device),
            Subject::Family(case) => case.run(engine, device),
        }
    }
}

/// Runs a command that [runs](Check::run) one check, so that a fault or a hang costs only that
/// check.
///
/// The failure holds what the command wrote to standard error, and how it ended unless that was
/// with status 1.
pub fn isolated(command: &mut Command, timeout: Duration) -> Result<(), Failure> {
    isolated_answer(command, timeout).map(drop)
}

/// Like [`isolated`], and gives what a command that succeeds wrote to standard error.
pub fn isolated_answer(command: &mut Command, timeout: Duration) -> Result<String, Failure> {
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut stderr = child.stderr.take().expect("it was piped");
    let (sender, receiver) = mpsc::channel::<io::Result<_>>();
    thread::spawn(move || {
        let mut said = Vec::new();
        sender
            .send(stderr.read_to_end(&mut said).map(|_| said))
            .ok()
    });
    let Ok(said) = receiver.recv_timeout(timeout) else {
        child.kill()?;
        // A process that is stuck in the GPU's driver outlives even a kill, so nothing waits on
        // this thread.
        thread::spawn(move || child.wait());
        return Err(format!("it did not end within {timeout:?}").into());
    };
    let status = child.wait()?;
    let said = said?;
    let said = String::from_utf8_lossy(&said);
    match status.code() {
        Some(0) => Ok(said.into_owned()),
        Some(1) => Err(said.trim().into()),
        _ => Err(format!("its process died ({status})\n{said}").trim().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_fails_dies_or_hangs_is_reported() {
        let run = |script, millis| {
            isolated(
                Command::new("sh").args(["-c", script]),
                Duration::from_millis(millis),
            )
            .map_err(|error| error.to_string())
        };
        assert_eq!(run("echo a warning >&2", 60_000), Ok(()));
        assert_eq!(run("echo wrong >&2; exit 1", 60_000), Err("wrong".into()));
        assert!(
            run("kill -KILL $$", 60_000)
                .unwrap_err()
                .contains("SIGKILL")
        );
        assert_eq!(
            run("exec sleep 600", 20),
            Err("it did not end within 20ms".into())
        );
    }
}

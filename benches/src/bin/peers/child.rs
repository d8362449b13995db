//! Measurements that need a process of their own: they load a compiler, or keep to one core.

use std::ffi::OsString;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Output};

use anyhow::{Context, ensure};
use rocke::Target;
use rocke_benches::llvm::InProcess;
use serde::{Deserialize, Serialize};

use crate::report::timed;
use crate::{comgr, interfaces, sweep};

#[derive(clap::Subcommand)]
pub enum Child {
    /// Has LLVM report on its passes, for the IR on standard input.
    #[command(hide = true)]
    Passes { library: PathBuf, processor: String },
    /// Prints the milliseconds of comgr's three actions, for the IR on standard input.
    #[command(hide = true)]
    ThreeActions {
        library: PathBuf,
        processor: String,
        repeats: u32,
    },
    /// Prints the milliseconds of a sweep, on all cores or on the one with this number.
    #[command(hide = true)]
    Sweep { target: Target, core: Option<usize> },
    /// Prints the nanoseconds of a family's call.
    #[command(hide = true)]
    Call {
        calls: u32,
        family: String,
        settings: Vec<String>,
    },
    /// Runs a command, and prints its [`Usage`].
    #[command(hide = true)]
    Measure {
        program: OsString,
        arguments: Vec<OsString>,
    },
}

impl Child {
    pub fn run(self) -> anyhow::Result<()> {
        let ir = || {
            let mut text = String::new();
            std::io::stdin().read_to_string(&mut text).map(|_| text)
        };
        match self {
            Child::Passes { library, processor } => {
                let (llvm, ir) = (InProcess::load(&library, &processor)?, ir()?);
                llvm.compile(&ir);
                llvm.time_passes(&ir)?;
            }
            Child::ThreeActions {
                library,
                processor,
                repeats,
            } => {
                println!(
                    "{}",
                    comgr::three_actions(&library, &processor, &ir()?, repeats)?
                );
            }
            Child::Sweep { target, core } => println!("{}", sweep::once(target, core)?),
            Child::Call {
                calls,
                family,
                settings,
            } => {
                println!("{}", interfaces::call(calls, &family, &settings)?)
            }
            Child::Measure { program, arguments } => {
                serde_json::to_writer(
                    std::io::stdout(),
                    &Usage::measure(Command::new(program).args(arguments))?,
                )?;
            }
        }
        Ok(())
    }
}

/// What a whole process took.
#[derive(Serialize, Deserialize)]
pub struct Usage {
    pub ms: f64,
    /// The peak of resident memory, in it or in one of its compile workers.
    pub mib: f64,
    pub printed: String,
}

impl Usage {
    /// Runs a [`command`] for [`Child::Measure`].
    pub fn of(measure: &mut Command) -> anyhow::Result<Self> {
        Ok(serde_json::from_slice(&output(measure)?.stdout)?)
    }

    /// The kernel keeps one peak for all of a process's children, so each measurement needs a parent of its own.
    fn measure(command: &mut Command) -> anyhow::Result<Self> {
        // SAFETY: it takes no pointer. Workers that outlive the command now become our children.
        unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
        let (outcome, ms) = timed(|| output(command));
        // SAFETY: `wait` may be given null, and `getrusage` fills a struct for which zeros are valid.
        let peak_kib = unsafe {
            while libc::wait(std::ptr::null_mut()) > 0 {}
            let mut usage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
            usage.ru_maxrss
        };
        Ok(Self {
            ms,
            mib: peak_kib as f64 / 1024.0,
            printed: String::from_utf8(outcome?.stdout)?,
        })
    }
}

/// This program again, with a [`Child`]'s name and its standard input.
pub fn command(name: &str, input: &str) -> anyhow::Result<Command> {
    let (mut command, mut file) = (
        Command::new(std::env::current_exe()?),
        tempfile::tempfile()?,
    );
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    command.arg(name).stdin(file);
    Ok(command)
}

/// Runs any command, and makes its failure an error.
pub fn output(command: &mut Command) -> anyhow::Result<Output> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(output)
}

/// The one number that a command prints.
pub fn number(command: &mut Command) -> anyhow::Result<f64> {
    Ok(String::from_utf8(output(command)?.stdout)?.trim().parse()?)
}

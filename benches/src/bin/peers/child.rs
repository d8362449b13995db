//! Measurements that need a process of their own: they load a compiler, or keep to one core.

use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Output};

use anyhow::{Context, ensure};
use rocke::Target;
use rocke_benches::llvm::InProcess;

use crate::{comgr, sweep};

#[derive(clap::Subcommand)]
pub enum Child {
    /// Has LLVM report on its passes, for the IR on standard input.
    #[command(hide = true)]
    Passes { library: PathBuf, processor: String },
    /// Prints the milliseconds of comgr's three actions, for the IR on standard input.
    #[command(hide = true)]
    ThreeActions { library: PathBuf, processor: String, repeats: u32 },
    /// Prints the milliseconds of a sweep, on all cores or on the one with this number.
    #[command(hide = true)]
    Sweep { target: Target, core: Option<usize> },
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
            Child::ThreeActions { library, processor, repeats } => {
                println!("{}", comgr::three_actions(&library, &processor, &ir()?, repeats)?);
            }
            Child::Sweep { target, core } => println!("{}", sweep::once(target, core)?),
        }
        Ok(())
    }
}

/// This program again, with a [`Child`]'s name and its standard input.
pub fn command(name: &str, input: &str) -> anyhow::Result<Command> {
    let (mut command, mut file) = (Command::new(std::env::current_exe()?), tempfile::tempfile()?);
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    command.arg(name).stdin(file);
    Ok(command)
}

/// Runs any command, and makes its failure an error.
pub fn output(command: &mut Command) -> anyhow::Result<Output> {
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(output)
}

/// The one number that a command prints.
pub fn number(command: &mut Command) -> anyhow::Result<f64> {
    Ok(String::from_utf8(output(command)?.stdout)?.trim().parse()?)
}

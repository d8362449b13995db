//! The `rocke` command line.
//!
//! Each command is a module with its `Args` and a `run` function, which writes its report to `out`. The exit
//! status is 0, 1 for a failure and 2 for bad usage.

mod arches;
mod compile;
mod doctor;
mod emit;
mod emulation;
mod explain;
mod inspect;
mod kernels;
mod launch;
mod report;
mod run;
mod selftest;
mod source;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// A GPU kernel engine for AMD GPUs.
#[derive(Parser)]
#[command(name = "rocke", version)]
enum Command {
    /// Compile a graph and run it
    Run(run::Args),
    /// Show how a graph is fused, and why each boundary is there
    Explain(explain::Args),
    /// Write code objects and a manifest, which run with no compiler
    Compile(compile::Args),
    /// Print one stage of compiling
    Emit(emit::Args),
    /// Run any code object
    Launch(launch::Args),
    /// Show a code object's registers, LDS, spills, occupancy and instructions
    Inspect(inspect::Args),
    /// Report which compilers, libraries and devices were found, and why
    Doctor(doctor::Args),
    /// Check every matrix atom and kernel family on a device, and write a report to paste
    Selftest(selftest::Args),
    /// List the known architectures
    Arches(arches::Args),
    /// List the kernel families and their settings
    Kernels(kernels::Args),
}

impl Command {
    fn run(self, out: &mut dyn Write) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => run::run(args, out),
            Self::Explain(args) => explain::run(args, out),
            Self::Compile(args) => compile::run(args, out),
            Self::Emit(args) => emit::run(args, out),
            Self::Launch(args) => launch::run(args, out),
            Self::Inspect(args) => inspect::run(args, out),
            Self::Doctor(args) => doctor::run(args, out),
            Self::Selftest(args) => selftest::run(args, out),
            Self::Arches(args) => arches::run(args, out),
            Self::Kernels(args) => kernels::run(args, out),
        }
    }
}

fn main() -> ExitCode {
    let mut out = report::Stdout;
    match Command::parse().run(&mut out).and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // With standard error gone as well, the status is all that is left to say.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

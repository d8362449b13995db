//! Project chores: `cargo xtask --help`.

mod downstream;
mod fuzz;
mod gate;
mod install_c;
mod isa;
mod layers;
mod least_squares;
mod model;
mod pack;
mod peers;
mod rates;
mod timing;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use xshell::{Shell, cmd};

/// Project chores.
#[derive(Parser)]
enum Task {
    /// Checks that each crate depends only on the layers below it, and that modules form no cycle.
    Layers,
    Downstream(downstream::Downstream),
    Fuzz(fuzz::Fuzz),
    Gate(gate::Gate),
    InstallC(install_c::InstallC),
    Isa(isa::Isa),
    Model(model::Model),
    Pack(pack::Pack),
    Peers(peers::Peers),
    Rates(rates::Rates),
    Timing(timing::Timing),
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> anyhow::Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    match Task::parse() {
        Task::Layers => layers::run(&shell),
        Task::Downstream(downstream) => downstream.run(&shell),
        Task::Fuzz(fuzz) => fuzz.run(&shell),
        Task::Gate(gate) => gate.run(&shell),
        Task::InstallC(install) => install.run(&shell, "crates/rocke-capi".as_ref()),
        Task::Isa(isa) => isa.run(&shell),
        Task::Model(model) => model.run(&shell),
        Task::Pack(pack) => pack.run(&shell),
        Task::Peers(peers) => peers.run(&shell),
        Task::Rates(rates) => rates.run(&shell),
        Task::Timing(timing) => timing.run(&shell),
    }
}

/// The Python that was given, or else that of an environment in `target/` with these packages.
fn python(
    shell: &Shell,
    given: Option<PathBuf>,
    name: &str,
    packages: &[&str],
) -> anyhow::Result<PathBuf> {
    if let Some(python) = given {
        return Ok(python);
    }
    cmd!(shell, "python3 -m venv target/{name}").run()?;
    cmd!(shell, "target/{name}/bin/pip install --quiet {packages...}").run()?;
    Ok(shell
        .current_dir()
        .join(format!("target/{name}/bin/python")))
}

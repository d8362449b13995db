//! Project chores: `cargo xtask --help`.

mod gate;
mod layers;
mod pack;
mod peers;

use std::process::ExitCode;

use clap::Parser;
use xshell::Shell;

/// Project chores.
#[derive(Parser)]
enum Task {
    /// Checks that each crate depends only on the layers below it.
    Layers,
    Gate(gate::Gate),
    Pack(pack::Pack),
    Peers(peers::Peers),
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> anyhow::Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    match Task::parse() {
        Task::Layers => layers::run(&shell),
        Task::Gate(gate) => gate.run(&shell),
        Task::Pack(pack) => pack.run(&shell),
        Task::Peers(peers) => peers.run(&shell),
    }
}

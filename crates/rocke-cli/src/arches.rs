//! `rocke arches`.

use std::io::Write;

use rocke::report::Arches;

use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    report::print(out, &Arches, args.json)
}

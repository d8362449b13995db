//! `rocke kernels`.

use std::io::Write;

use rocke::report::Families;

use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    report::print(out, &Families, args.json)?;
    if !args.json {
        writeln!(
            out,
            "Give a family's name to `compile` or `emit`, with `--set key=value`."
        )?;
    }
    Ok(())
}

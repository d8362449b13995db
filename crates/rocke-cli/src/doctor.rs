//! `rocke doctor`.

use std::io::Write;

use rocke::report::Diagnosis;
use rocke::runtime::Environment;

use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    let diagnosis = Diagnosis::new(&Environment::current());
    report::print(out, &diagnosis, args.json)?;
    Ok(diagnosis.mistyped().cloned().map_or(Ok(()), Err)?)
}

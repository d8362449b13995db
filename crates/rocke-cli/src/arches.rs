//! `rocke arches`.

use std::collections::BTreeSet;
use std::io::Write;

use rocke::arch::{Arch, known_arches};
use serde_json::json;

use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    if args.json {
        let describe = |arch: &Arch| {
            json!({
                "name": arch.name(),
                "wave_size": arch.wave_size(),
                "lds_bytes": arch.lds_bytes(),
                "atoms": arch.atoms().iter().map(|atom| atom.name).collect::<Vec<_>>(),
                "products": arch.products(),
            })
        };
        return report::json(
            out,
            &json!({ "arches": known_arches().iter().map(describe).collect::<Vec<_>>() }),
        );
    }
    let row = |arch: &Arch| {
        let types: BTreeSet<_> = arch.atoms().iter().map(|atom| atom.a).collect();
        [
            arch.name().to_owned(),
            arch.wave_size().to_string(),
            report::bytes(arch.lds_bytes().into()),
            types.iter().map(|ty| ty.name()).collect::<Vec<_>>().join(" "),
            arch.products().join(", "),
        ]
    };
    let heading = ["name", "wave", "LDS", "matrix inputs", "products"].map(String::from);
    Ok(report::table(out, [heading].into_iter().chain(known_arches().iter().map(row)))?)
}

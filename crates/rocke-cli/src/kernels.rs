//! `rocke kernels`.

use std::io::Write;

use rocke::kernels::{Family, Setting, families};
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
        let setting = |it: &Setting| json!({ "name": it.name, "default": it.default, "about": it.about });
        let family = |it: &Family| {
            let settings: Vec<_> = it.settings.iter().map(setting).collect();
            json!({ "name": it.name, "about": it.about, "settings": settings })
        };
        return report::json(out, &json!({ "families": families().iter().map(family).collect::<Vec<_>>() }));
    }
    for family in families() {
        writeln!(out, "{}: {}", family.name, family.about)?;
        let row = |it: &Setting| [format!("    {}={}", it.name, it.default), it.about.to_owned()];
        report::table(out, family.settings.iter().map(row))?;
        writeln!(out)?;
    }
    Ok(writeln!(out, "Give a family's name to `compile` or `emit`, with `--set key=value`.")?)
}

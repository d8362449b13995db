//! `rocke compile`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use serde_json::json;

use crate::report;
use crate::source::{self, Source, SourceArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// The architectures, such as gfx942,gfx950 [default: that of the first GPU]
    #[arg(long, value_delimiter = ',')]
    arch: Vec<String>,
    /// The bundle's folder. What is already there stays
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Leave out the general kernels, which serve sizes and alignments outside the fastest kernels'
    /// class
    #[arg(long)]
    no_general: bool,
    /// Neither read nor write the disk cache
    #[arg(long)]
    no_cache: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    let named = args.arch.iter().map(|arch| Some(arch.as_str()));
    let arches = named.chain(args.arch.is_empty().then_some(None));
    let targets = arches.map(rocke::target).collect::<Result<Vec<_>, _>>()?;
    let source = args.source.read()?;
    if let Source::Graph(graph) = &source {
        let others = if args.no_general {
            ""
        } else {
            ", and the general ones for any other size"
        };
        source::note_assumed(graph, |value| {
            format!("the bundle has the fastest kernels for {value}{others}")
        });
    }

    let bundle = source::engine(args.no_cache, None).bundle(
        &source,
        &targets,
        !args.no_general,
        &args.output,
    )?;
    if args.json {
        return report::json(out, &json!({ "kernels": bundle.entries() }));
    }
    // Entries may share a file.
    let mut listed = BTreeSet::new();
    let rows = bundle
        .entries()
        .iter()
        .filter(|entry| listed.insert((&entry.file, &entry.target)))
        .map(|entry| {
            [
                args.output.join(&entry.file).display().to_string(),
                entry.target.clone(),
                entry.compiler.clone(),
            ]
        });
    Ok(report::table(out, rows)?)
}

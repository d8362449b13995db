//! `rocke explain`.

use std::io::Write;

use rocke::report::Explanation;

use crate::report;
use crate::source::{self, SourceArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// The architecture, such as gfx942 [default: that of the first GPU]
    #[arg(long)]
    arch: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Draw the plan in Graphviz's language
    #[arg(long, conflicts_with = "json")]
    dot: bool,
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    let target = rocke::target(args.arch.as_deref())?;
    let graph = args.source.sized_graph()?;
    source::note_assumed(&graph, |value| {
        format!("these are the general kernels, with grids and bytes for {value}")
    });
    let explanation = Explanation::new(&graph, target)?;
    match args.dot {
        true => Ok(write!(out, "{}", explanation.dot())?),
        false => report::print(out, &explanation, args.json),
    }
}

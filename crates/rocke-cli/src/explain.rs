//! `rocke explain`.

use std::io::Write;
use std::path::PathBuf;

use rocke::report::Explanation;

use crate::report;
use crate::source::{self, GraphArgs};

#[derive(clap::Args)]
pub struct Args {
    /// The .graph file
    graph: PathBuf,
    /// The architecture, such as gfx942 [default: that of the first GPU]
    #[arg(long)]
    arch: Option<String>,
    #[command(flatten)]
    binding: GraphArgs,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Draw the plan in Graphviz's language
    #[arg(long, conflicts_with = "json")]
    dot: bool,
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    let (target, graph) = (
        rocke::target(args.arch.as_deref())?,
        args.binding.sized(&args.graph)?,
    );
    source::note_assumed(&graph, |value| {
        format!("these are the general kernels, with grids and bytes for {value}")
    });
    let explanation = Explanation::new(&graph.schedule, &args.binding.sizes()?, target)?;
    match args.dot {
        true => Ok(write!(out, "{}", explanation.dot())?),
        false => report::print(out, &explanation, args.json),
    }
}

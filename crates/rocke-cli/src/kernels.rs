//! `rocke kernels`.

use std::io::Write;

use rocke::SizedGraph;
use rocke::report::Families;

use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// Print this family's graph, as a .graph file
    #[arg(conflicts_with = "json")]
    family: Option<String>,
    /// One of that family's settings
    #[arg(
        long = "set",
        value_name = "KEY=VALUE",
        value_delimiter = ',',
        requires = "family"
    )]
    settings: Vec<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    if let Some(name) = &args.family {
        let graph = SizedGraph::family(name, args.settings.iter().map(String::as_str))?;
        let family = graph.family.expect("it was made from one");
        let sizes = graph
            .sizes
            .iter()
            .map(|(name, size)| format!("{name}={size}"));
        writeln!(out, "# --dim {}", Vec::from_iter(sizes).join(","))?;
        return Ok(write!(out, "{}", family.text())?);
    }
    report::print(out, &Families, args.json)?;
    if !args.json {
        writeln!(
            out,
            "Give a family's name to any command in place of a graph, with `--set key=value`.\n\
             `rocke kernels NAME` prints that graph."
        )?;
    }
    Ok(())
}

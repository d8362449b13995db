//! `rocke emit`.

use std::io::Write;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rocke::Stage;
use rocke::arch::Flavor;

use crate::source::{self, Source, SourceArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// The architecture, such as gfx942 [default: that of the first GPU]
    #[arg(long)]
    arch: Option<String>,
    /// What to print
    #[arg(long, value_parser = stage_parser())]
    stage: Stage,
    /// The LLVM dialect: llvm20, llvm22 or llvm23 [default: the compiler's own]
    #[arg(long)]
    flavor: Option<Flavor>,
    /// Print only this one of several kernels, counting from 1
    #[arg(long, value_name = "NUMBER")]
    kernel: Option<std::num::NonZeroUsize>,
    /// Print the kernels that take any sizes, rather than the fastest for these
    #[arg(long)]
    general: bool,
}

fn stage_parser() -> impl TypedValueParser<Value = Stage> {
    PossibleValuesParser::new(Stage::ALL.map(Stage::name)).map(|name| {
        Stage::ALL
            .into_iter()
            .find(|stage| stage.name() == name)
            .expect("it is a possible value")
    })
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    let target = rocke::target(args.arch.as_deref())?;
    let source = args.source.read()?;
    let mut general = args.general;
    if let Source::Graph(graph) = &source {
        source::note_assumed(graph, |_| {
            "these are the general kernels, which take any sizes".into()
        });
        general |= !graph.assumed.is_empty();
    }
    let all = source.kernels(target.arch(), general)?;
    ensure!(
        !all.is_empty(),
        "at these sizes there is nothing to compute, and so no kernel"
    );
    let kernels = match args.kernel.map(|number| number.get()) {
        Some(number) => all
            .get(number - 1..number)
            .with_context(|| format!("the last kernel is {}", all.len()))?,
        None => &all,
    };

    let engine = source::engine(false, args.flavor);
    let texts = kernels
        .iter()
        .map(|kernel| engine.emit(kernel, target, args.stage));
    for (index, text) in texts.collect::<Result<Vec<_>, _>>()?.iter().enumerate() {
        if kernels.len() > 1 {
            let comment = match args.stage {
                Stage::Ir => "#",
                Stage::Llvm | Stage::Asm => ";",
                Stage::Ptx => "//",
            };
            let gap = if index > 0 { "\n" } else { "" };
            writeln!(
                out,
                "{gap}{comment} --kernel {} of {}",
                index + 1,
                kernels.len()
            )?;
        }
        writeln!(out, "{}", text.trim_end())?;
    }
    Ok(())
}

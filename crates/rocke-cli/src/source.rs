//! The arguments that say what to compile, and for what.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use rocke::arch::Flavor;
use rocke::fusion::Schedule;
use rocke::kernels::Family;
use rocke::runtime::{Cache, CompileOptions, Compiler, Environment};
use rocke::{Engine, Fusion, Sizes, read_graph};
pub use rocke::{SizedGraph, Source};

use crate::report;

/// How a graph is bound and scheduled.
#[derive(clap::Args, Default, PartialEq)]
pub struct GraphArgs {
    /// The value of one of the graph's named sizes
    #[arg(long = "dim", value_name = "NAME=SIZE", value_delimiter = ',', value_parser = parse_dim)]
    dims: Vec<(String, u64)>,
    /// Give every operation a kernel of its own
    #[arg(long)]
    no_fuse: bool,
}

#[derive(clap::Args)]
pub struct SourceArgs {
    /// A .graph file, a .rir file, or a family from `rocke kernels`
    source: PathBuf,
    /// One of a family's settings
    #[arg(long = "set", value_name = "KEY=VALUE", value_delimiter = ',')]
    settings: Vec<String>,
    #[command(flatten)]
    graph: GraphArgs,
}

fn parse_dim(text: &str) -> Result<(String, u64), String> {
    let (name, size) = text
        .split_once('=')
        .ok_or("write a name and a size, as in M=512")?;
    let value = size
        .trim()
        .replace('_', "")
        .parse()
        .map_err(|_| format!("`{size}` is not a whole number from 0"))?;
    Ok((name.trim().to_owned(), value))
}

impl GraphArgs {
    pub fn sizes(&self) -> anyhow::Result<Sizes> {
        let mut sizes = Sizes::new();
        for (name, value) in &self.dims {
            if let Some(other) = sizes
                .insert(name.clone(), *value)
                .filter(|other| other != value)
            {
                bail!("`--dim` gives `{name}` two values, {other} and {value}");
            }
        }
        Ok(sizes)
    }

    fn fusion(&self) -> Fusion {
        if self.no_fuse {
            Fusion::Off
        } else {
            Fusion::On
        }
    }

    pub fn schedule(&self, path: &Path) -> anyhow::Result<Schedule> {
        Ok(read_graph(path)?.schedule(self.fusion()))
    }

    pub fn sized(&self, path: &Path) -> anyhow::Result<SizedGraph> {
        Ok(SizedGraph::new(self.schedule(path)?, &self.sizes()?)?)
    }
}

/// Says which of a graph's sizes were not given, and what follows from that, given the stand-ins for them.
pub fn note_assumed(graph: &SizedGraph, consequence: impl FnOnce(&str) -> String) {
    if let Some(first) = graph.assumed.first() {
        let values: Vec<_> = graph
            .assumed
            .iter()
            .map(|name| format!("{name} = {}", graph.sizes[name]))
            .collect();
        report::note(&format!(
            "no value was given for {}, so {}\nhelp: `--dim {first}=SIZE` picks the fastest kernels for a size",
            graph.assumed.join(", "),
            consequence(&values.join(", "))
        ));
    }
}

impl SourceArgs {
    /// If it is a graph, its schedule and only the sizes that were given, for tensors to settle the others.
    pub fn unsized_graph(&self) -> anyhow::Result<Option<(Schedule, Sizes)>> {
        let is_graph = self
            .source
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("graph"));
        let read = || Ok((self.graph.schedule(&self.source)?, self.graph.sizes()?));
        (is_graph && self.settings.is_empty())
            .then(read)
            .transpose()
    }

    pub fn read(&self) -> anyhow::Result<Source> {
        let source = match self.source.to_str().and_then(Family::named) {
            Some(family) => {
                Source::Family(family.problem(self.settings.iter().map(String::as_str))?)
            }
            None => Source::read(&self.source, &self.graph.sizes()?, self.graph.fusion())?,
        };
        ensure!(
            matches!(source, Source::Family(_)) || self.settings.is_empty(),
            "`--set` is for a family; a graph takes `--dim`"
        );
        ensure!(
            matches!(source, Source::Graph(_)) || self.graph == GraphArgs::default(),
            "`--dim` and `--no-fuse` are for a graph; a family takes `--set`"
        );
        Ok(source)
    }
}

pub fn engine(no_cache: bool, flavor: Option<Flavor>) -> Engine {
    let compiler = Compiler::with_options(
        Environment::current(),
        CompileOptions {
            flavor,
            ..Default::default()
        },
    );
    Engine::with_cache(if no_cache {
        Cache::in_memory(compiler)
    } else {
        Cache::new(compiler)
    })
}

#[derive(clap::Args)]
pub struct TuningArgs {
    /// Use the winners in this file from `rocke tune`
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
}

impl TuningArgs {
    pub fn apply(&self, engine: Engine) -> anyhow::Result<Engine> {
        Ok(match &self.tuning {
            Some(path) => engine.with_tunings(rocke::tune::Tunings::read(path)?),
            None => engine,
        })
    }
}

/// How many entries of the tuning file have applied, if one was given. Unless a JSON report will say so, a note does.
pub fn note_tuning(engine: &Engine, json: bool) -> Option<rocke::tune::Usage> {
    let usage = engine.tuning_usage()?;
    if !json {
        report::note(&usage.to_string());
    }
    Some(usage)
}

//! The arguments that say what to compile, and for what.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use rocke::arch::{Arch, Flavor, validate_arch};
use rocke::files::read_text;
use rocke::fusion::Schedule;
use rocke::ir::Kernel;
use rocke::kernels::{Family, Operator, families};
use rocke::runtime::{Cache, CompileOptions, Compiler, Environment, get_device_arch};
use rocke::{Engine, Fusion, Graph, KernelSource, Sizes, Target};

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

pub enum Source {
    Graph(Box<SizedGraph>),
    Kernel(KernelSource),
    Family(Box<dyn Operator>),
}

/// A scheduled graph, with stand-ins for the sizes that were not given.
pub struct SizedGraph {
    pub schedule: Schedule,
    pub sizes: Sizes,
    pub assumed: Vec<String>,
}

fn parse_dim(text: &str) -> Result<(String, u64), String> {
    let (name, size) = text.split_once('=').ok_or("write a name and a size, as in M=512")?;
    let value =
        size.trim().replace('_', "").parse().map_err(|_| format!("`{size}` is not a whole number from 0"))?;
    Ok((name.trim().to_owned(), value))
}

impl GraphArgs {
    pub fn sizes(&self) -> anyhow::Result<Sizes> {
        let mut sizes = Sizes::new();
        for (name, value) in &self.dims {
            if let Some(other) = sizes.insert(name.clone(), *value).filter(|other| other != value) {
                bail!("`--dim` gives `{name}` two values, {other} and {value}");
            }
        }
        Ok(sizes)
    }

    pub fn schedule(&self, path: &Path) -> anyhow::Result<Schedule> {
        let graph = Graph::parse(&read_text(path)?).map_err(|error| error.in_file(path.display()))?;
        Ok(graph.schedule(if self.no_fuse { Fusion::Off } else { Fusion::On }))
    }

    pub fn sized(&self, path: &Path) -> anyhow::Result<SizedGraph> {
        let (schedule, given) = (self.schedule(path)?, self.sizes()?);
        let sizes = schedule.graph().typical_sizes(&given)?;
        let assumed = sizes.keys().filter(|name| !given.contains_key(*name)).cloned().collect();
        Ok(SizedGraph { schedule, sizes, assumed })
    }
}

impl SizedGraph {
    /// Says which sizes were not given, and what follows from that, given the stand-ins for them.
    pub fn note_assumed(&self, consequence: impl FnOnce(&str) -> String) {
        if let Some(first) = self.assumed.first() {
            let values: Vec<_> =
                self.assumed.iter().map(|name| format!("{name} = {}", self.sizes[name])).collect();
            report::note(&format!(
                "no value was given for {}, so {}
help: `--dim {first}=SIZE` picks the fastest kernels for a size",
                self.assumed.join(", "),
                consequence(&values.join(", "))
            ));
        }
    }
}

impl SourceArgs {
    pub fn read(&self) -> anyhow::Result<Source> {
        let path = &self.source;
        let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
        let family = path.to_str().and_then(Family::named);
        ensure!(family.is_some() || extension.is_some() || path.exists(), unknown_source(path));
        ensure!(
            family.is_some() || self.settings.is_empty(),
            "`--set` is for a family; a graph takes `--dim`"
        );
        let source = match (family, extension.as_deref()) {
            (Some(family), _) => Source::Family(family.problem(self.settings.iter().map(String::as_str))?),
            (None, Some("graph")) => return Ok(Source::Graph(self.graph.sized(path)?.into())),
            (None, Some("rir")) => {
                let kernel: Kernel = read_text(path)?.parse().with_context(|| path.display().to_string())?;
                Source::Kernel(kernel.into())
            }
            _ => return Err(unknown_source(path)),
        };
        ensure!(
            self.graph == GraphArgs::default(),
            "`--dim` and `--no-fuse` are for a graph; a family takes `--set`"
        );
        Ok(source)
    }
}

fn unknown_source(path: &Path) -> anyhow::Error {
    let names: Vec<_> = families().iter().map(|family| family.name).collect();
    anyhow!(
        "`{}` is not a .graph file, a .rir file or a family\nnote: the families are {}",
        path.display(),
        names.join(", ")
    )
}

impl Source {
    /// Its distinct kernels: the `general` ones, which take any sizes, or the fastest for its own.
    pub fn kernels(&self, arch: Arch, general: bool) -> anyhow::Result<Vec<KernelSource>> {
        let mut specs: Vec<_> = match self {
            Self::Kernel(kernel) => return Ok(vec![kernel.clone()]),
            Self::Graph(graph) if general => graph.schedule.general_kernels(arch.into())?,
            Self::Graph(graph) => graph
                .schedule
                .plan(&graph.sizes, arch.into())?
                .steps
                .into_iter()
                .map(|step| step.spec)
                .collect(),
            Self::Family(problem) => {
                let dispatch = if general { Operator::dispatch_general } else { Operator::dispatch };
                dispatch(&**problem, arch.into())?.launches.into_iter().map(|launch| launch.spec).collect()
            }
        };
        let mut seen = HashSet::new();
        specs.retain(|spec| seen.insert(spec.clone()));
        Ok(specs.into_iter().map(KernelSource::from).collect())
    }
}

/// The target that `--arch` names, else that of the first GPU.
pub fn target(arch: Option<&str>) -> anyhow::Result<Target> {
    Ok(validate_arch(arch.map(str::to_owned).or_else(get_device_arch).as_deref())?)
}

pub fn engine(no_cache: bool, flavor: Option<Flavor>) -> Engine {
    let compiler =
        Compiler::with_options(Environment::current(), CompileOptions { flavor, ..Default::default() });
    Engine::with_cache(if no_cache { Cache::in_memory(compiler) } else { Cache::new(compiler) })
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

//! What a user asks to have compiled: a graph at some sizes, or one kernel.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rocke_arch::{Arch, Target};
use rocke_fusion::{Family, FamilyGraph, Fusion, Graph, Plan, Schedule, Sizes};
use rocke_ir::Kernel;
use rocke_kernels::{Machine, Operator, Tuning};
use rocke_runtime::Bundle;

use crate::files::read_text;
use crate::{Engine, Error, KernelSource, Result};

/// Something to compile. Clones are cheap.
///
/// ```
/// use rocke::{Engine, Source};
///
/// let source = Source::family("softmax", ["rows=8", "cols=1000"])?;
/// let folder = tempfile::tempdir()?;
/// let bundle = Engine::new().bundle(&source, &["gfx942".parse()?], true, folder.path())?;
/// assert!(bundle.entries().iter().all(|entry| entry.file.ends_with(".hsaco")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub enum Source {
    /// A graph, which may be a family's.
    Graph(SizedGraph),
    /// One kernel, which says nothing of its grid or its tensors.
    Kernel(KernelSource),
}

/// A scheduled graph, with stand-ins for the sizes that were not given.
#[derive(Clone, Debug)]
pub struct SizedGraph {
    /// The graph, divided into regions.
    pub schedule: Arc<Schedule>,
    /// Its named sizes.
    pub sizes: Sizes,
    /// The names of those that are stand-ins. They do for a report or a bundle, but not for a run.
    pub assumed: Vec<String>,
    /// The family and the settings that it was made from, if any.
    pub family: Option<Arc<FamilyGraph>>,
}

impl SizedGraph {
    /// Completes the `given` sizes with typical ones.
    pub fn new(schedule: impl Into<Arc<Schedule>>, given: &Sizes) -> Result<Self> {
        let schedule = schedule.into();
        let sizes = schedule.graph().typical_sizes(given)?;
        let assumed = sizes
            .keys()
            .filter(|name| !given.contains_key(*name))
            .cloned()
            .collect();
        Ok(Self {
            schedule,
            sizes,
            assumed,
            family: None,
        })
    }

    /// The graph that a family's `key=value` settings describe, fused.
    pub fn family<'a>(name: &str, settings: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let family = Family::named(name).ok_or_else(|| Error::UnknownFamily(name.into()))?;
        let family = family.graph(settings)?;
        Ok(Self {
            schedule: family.graph().schedule(Fusion::On).into(),
            sizes: family.sizes().clone(),
            assumed: Vec::new(),
            family: Some(family.into()),
        })
    }

    /// The choices that a family's settings make for its kernels, such as a GEMM's tile.
    pub fn tuning(&self) -> Tuning {
        self.family
            .as_ref()
            .map(|family| family.tuning().clone())
            .unwrap_or_default()
    }

    /// Its launches: those of the `general` kernels, or the fastest for its sizes and its tuning.
    pub fn plan(&self, machine: Machine, general: bool) -> Result<Plan> {
        Ok(self
            .schedule
            .plan_with(&self.sizes, machine, |operator| match general {
                true => operator.dispatch_general(machine),
                false => operator.dispatch_tuned(machine, &self.tuning().for_operator(operator)),
            })?)
    }

    /// Its operators, less those that a tuning file could not tell from an earlier one.
    pub fn operators(&self, machine: Machine) -> Result<Vec<Box<dyn Operator>>> {
        let mut operators = self.schedule.operators(&self.sizes, machine)?;
        let mut seen = HashSet::new();
        operators.retain(|operator| seen.insert(operator.tuning_key()));
        Ok(operators)
    }
}

impl Source {
    /// A graph, fused, at these sizes. Typical ones stand in for the others.
    pub fn graph(graph: &Graph, sizes: &Sizes) -> Result<Self> {
        SizedGraph::new(graph.schedule(Fusion::On), sizes).map(Self::Graph)
    }

    /// The graph that a family's `key=value` settings describe.
    pub fn family<'a>(name: &str, settings: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        SizedGraph::family(name, settings).map(Self::Graph)
    }

    /// The kernel in the text of a `.rir` file.
    pub fn kernel(text: &str) -> Result<Self> {
        let kernel: Kernel = text
            .parse()
            .map_err(|error| Error::Text(format!("{error}")))?;
        Ok(Self::Kernel(kernel.into()))
    }

    /// Reads a `.graph` file, or a `.rir` file, which has no use for `sizes` and `fusion`.
    pub fn read(path: impl AsRef<Path>, sizes: &Sizes, fusion: Fusion) -> Result<Self> {
        let path = path.as_ref();
        match path
            .extension()
            .map(|extension| extension.to_string_lossy().to_lowercase())
            .as_deref()
        {
            Some("graph") => {
                SizedGraph::new(read_graph(path)?.schedule(fusion), sizes).map(Self::Graph)
            }
            Some("rir") => Self::kernel(&read_text(path)?)
                .map_err(|error| Error::Text(format!("{}: {error}", path.display()))),
            _ => Err(Error::UnknownSource(path.into())),
        }
    }

    /// Its graph, for work that a lone kernel will not do for.
    pub fn as_graph(&self) -> Result<&SizedGraph> {
        match self {
            Self::Graph(graph) => Ok(graph),
            Self::Kernel(kernel) => Err(Error::LoneKernel(kernel.signature().name)),
        }
    }

    /// Its distinct kernels: the `general` ones, which take any sizes and alignment, or the fastest
    /// for its own.
    pub fn kernels(&self, arch: Arch, general: bool) -> Result<Vec<KernelSource>> {
        let mut specs: Vec<_> = match self {
            Self::Kernel(kernel) => return Ok(vec![kernel.clone()]),
            // A family's sizes are all known, and stand-ins may be too large for it.
            Self::Graph(graph) if general && graph.family.is_none() => {
                graph.schedule.general_kernels(arch.into())?
            }
            Self::Graph(graph) => {
                let steps = graph.plan(arch.into(), general)?.steps;
                steps.into_iter().map(|step| step.spec).collect()
            }
        };
        let mut seen = HashSet::new();
        specs.retain(|spec| seen.insert(spec.clone()));
        Ok(specs.into_iter().map(KernelSource::from).collect())
    }
}

/// The target that `arch` names, else that of the first GPU.
pub fn target(arch: Option<&str>) -> Result<Target, rocke_arch::ArchError> {
    rocke_arch::validate_arch(
        arch.map(str::to_owned)
            .or_else(rocke_runtime::get_device_arch)
            .as_deref(),
    )
}

/// Reads a `.graph` file. A mistake in it is shown with the file's name.
pub fn read_graph(path: impl AsRef<Path>) -> Result<Graph> {
    let path = path.as_ref();
    Ok(Graph::parse(&read_text(path)?).map_err(|error| error.in_file(path.display()))?)
}

impl Engine {
    /// Compiles a source's fastest kernels for each target, and adds them to the bundle in `dir`.
    ///
    /// With `general`, it adds those that serve every other size and alignment too. If any fails to
    /// compile, nothing is written.
    pub fn bundle(
        &self,
        source: &Source,
        targets: &[Target],
        general: bool,
        dir: impl Into<PathBuf>,
    ) -> Result<Bundle> {
        let mut kernels = Vec::new();
        for &target in targets {
            for general in [false].into_iter().chain(general.then_some(true)) {
                kernels.extend(
                    source
                        .kernels(target.arch(), general)?
                        .into_iter()
                        .map(|it| (it, target)),
                );
            }
        }
        self.write_bundle(&kernels, dir)
    }
}

//! Families: graph templates that have a name and a few settings, such as `gemm` with `m=64`.
//!
//! ```
//! use rocke_fusion::Family;
//!
//! let softmax = Family::named("softmax").unwrap().graph(["rows=8", "dtype=bf16"])?;
//! assert!(softmax.text().contains("x: bf16[rows, cols]"));
//! assert_eq!((softmax.sizes()["rows"], softmax.sizes()["cols"]), (8, 4096));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A template writes the text of a `.graph` file, in which each named size is one of the settings.
//! So a family can say nothing that a user's graph cannot, and runs the same kernels.

mod attention;
mod conv;
mod gemm;
mod indices;
mod rows;
mod settings;
mod template;

use rocke_kernels::{ProblemError, Tuning};

use self::settings::Settings;
pub use self::settings::{Setting, key_value};
use self::template::{Ramp, Template};
use crate::{Graph, HostTensor, Sizes};

type Result<T, E = ProblemError> = std::result::Result<T, E>;

static FAMILIES: &[Family] = &[
    gemm::GEMM,
    conv::CONV,
    conv::POOL,
    indices::MOE_SORT,
    rows::POINTWISE,
    rows::REDUCE,
    rows::SOFTMAX,
    rows::RMS_NORM,
    rows::LAYER_NORM,
    rows::TRANSPOSE,
    indices::GATHER,
    rows::CUMSUM,
    indices::TOP_K,
    attention::ATTENTION,
    attention::ATTENTION_BACKWARD,
    attention::APPEND_KV,
];

/// Every family.
pub fn families() -> &'static [Family] {
    FAMILIES
}

/// A graph template that has a name.
#[derive(Debug)]
pub struct Family {
    /// What the command line calls it.
    pub name: &'static str,
    /// What it computes.
    pub about: &'static str,
    /// What can be set.
    pub settings: &'static [Setting],
    gate_cases: &'static [&'static str],
    template: fn(&Settings<'_>) -> Result<Template>,
}

impl Family {
    /// Fails to compile for a family without gate cases.
    const fn new(
        name: &'static str,
        about: &'static str,
        settings: &'static [Setting],
        gate_cases: &'static [&'static str],
        template: fn(&Settings<'_>) -> Result<Template>,
    ) -> Family {
        assert!(!gate_cases.is_empty(), "a family needs gate cases");
        Family {
            name,
            about,
            settings,
            gate_cases,
            template,
        }
    }

    /// The family called `name`.
    pub fn named(name: &str) -> Option<&'static Family> {
        FAMILIES.iter().find(|family| family.name == name)
    }

    /// The graph that `key=value` settings describe. Of two for one key, the later counts.
    pub fn graph<'a>(&self, settings: impl IntoIterator<Item = &'a str>) -> Result<FamilyGraph> {
        let settings = Settings::parse(self, settings)?;
        let template = (self.template)(&settings)?;
        let refuse = |why| format!("`{}` cannot take these settings: {why}", self.name);

        let text = template.text(self.name);
        let graph = Graph::parse(&text).map_err(|error| refuse(error.message))?;
        let sizes = graph
            .size_names()
            .map(|name| Ok((name.to_owned(), settings.get(name)?)))
            .collect::<Result<_>>()?;
        graph
            .check_sizes(&sizes)
            .map_err(|error| refuse(error.to_string()))?;
        Ok(FamilyGraph {
            settings: settings.changed(),
            text,
            graph,
            sizes,
            tuning: template.tuning,
            ramps: template.ramps,
        })
    }

    /// The cases whose code the gate records, each as space-separated settings. There is at least
    /// one.
    pub fn gate_cases(&self) -> &'static [&'static str] {
        self.gate_cases
    }
}

/// What a [`Family`] makes of its settings.
#[derive(Clone, Debug)]
pub struct FamilyGraph {
    settings: Vec<String>,
    text: String,
    graph: Graph,
    sizes: Sizes,
    tuning: Tuning,
    ramps: Vec<Ramp>,
}

impl FamilyGraph {
    /// The graph, which has the family's name.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The graph as a `.graph` file.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The value of each named size.
    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// The settings that choose a kernel's configuration, and leave the maths alone.
    pub fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    /// The `key=value` settings that it was made from, without those that have their defaults.
    pub fn settings(&self) -> &[String] {
        &self.settings
    }

    /// What stands in for a random `input` whose values decide how much work there is. So sequences
    /// have their full length, groups are even, and pages and slots are in order.
    pub fn example(&self, input: &str) -> Option<HostTensor> {
        let ramp = self.ramps.iter().find(|ramp| ramp.input == input)?;
        let (_, ty) = self.graph.input(input).ok()?;
        let value = |index| ramp.first as f64 + ramp.step as f64 * index as f64;
        let shape = ty.concrete_shape(&self.sizes);
        Some(HostTensor::from_fn(ty.dtype, &shape, value))
    }
}

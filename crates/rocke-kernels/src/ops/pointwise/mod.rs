//! Pointwise chains with broadcasting: `outputs[p] = formula(inputs[p])` at every point `p`.

mod kernel;
mod transpose;

use super::{WORKGROUP_SIZES, workgroup_size};
use crate::error::Result;
use crate::operator::{Dispatcher, Footprint, FormulaKind, FormulaSummary, Machine, OperatorDef};
use crate::tensor::{Elementwise, Space, Supplies};

/// A formula that each point of a shape computes alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Pointwise {
    /// The points. A size may be zero.
    pub shape: Vec<u64>,
    /// The formula and its tensors, with a stride for each axis.
    pub work: Elementwise,
}

crate::config! {
    /// The choices for a [`Pointwise`]. Each is moved to the nearest value that works.
    pub struct PointwiseConfig {
        /// The threads of a workgroup, unless it transposes.
        threads: u32,
        /// The most neighbours that a thread takes along an axis.
        vector: u32,
    }
}

const DEFAULT_THREADS: u32 = 256;

impl OperatorDef for Pointwise {
    type Config = PointwiseConfig;

    fn operands(&self) -> Vec<Footprint> {
        self.work.footprints(&self.shape)
    }

    fn problem(&self) -> String {
        self.summary().problem()
    }

    fn details(&self) -> Vec<String> {
        self.summary().details()
    }

    fn configs(&self, _: Machine) -> Vec<PointwiseConfig> {
        let threads = WORKGROUP_SIZES.map(|threads| PointwiseConfig {
            threads: Some(threads),
            vector: None,
        });
        let vectors = [2, 4].map(|vector| PointwiseConfig {
            threads: None,
            vector: Some(vector),
        });
        threads.into_iter().chain(vectors).collect()
    }

    fn launch(&self, config: &PointwiseConfig, out: &mut Dispatcher) -> Result {
        let all_axes = 0..self.shape.len();
        let mut space = Space::new(out.facts, &self.shape);
        let work = self.work.bind(
            &mut space,
            &Vec::from_iter(all_axes.clone()),
            Supplies::Nothing,
        )?;
        space.check_size(all_axes.clone())?;
        if self.shape.contains(&0) || work.outputs.is_empty() {
            return Ok(());
        }

        let axes = space.collapse(all_axes);
        let most = config
            .vector
            .map_or(u32::MAX, |vector| 1 << vector.max(1).ilog2());
        let vector_len = space.vector_len(axes.end - 1).min(most);
        match transpose::crossing_axis(&space, &work) {
            Some(axis) => transpose::launch(space, work, axis, vector_len, out),
            None => {
                let threads =
                    workgroup_size(out.machine.arch, config.threads.unwrap_or(DEFAULT_THREADS));
                kernel::launch(&space, work, vector_len, threads, out);
            }
        }
        Ok(())
    }
}

impl Pointwise {
    fn summary(&self) -> FormulaSummary {
        FormulaSummary::new(FormulaKind::Pointwise, &self.shape, &self.work)
    }
}

//! Evaluates a graph in f64, and with each value how far a right result may stray from it.
//!
//! It shares no decomposition with the scheduler, and no code with the kernels: each operation is
//! evaluated by its definition.

mod check;
mod interpreter;

use rocke_arch::Arch;

pub use check::{Check, Expected, Mismatch};

use crate::graph::{BindError, Graph};
use crate::schedule::Schedule;
use crate::size::Sizes;
use crate::tensor::HostTensor;
use interpreter::Interpreter;

impl Graph {
    /// What each output should be, given every input in order. `sizes` holds those that the inputs
    /// do not settle.
    ///
    /// The tolerances hold for every architecture. Those of [`reference_on`](Self::reference_on)
    /// are tighter.
    pub fn reference(
        &self,
        sizes: &Sizes,
        inputs: &[HostTensor],
    ) -> Result<Vec<Expected>, BindError> {
        let storage_types = self.storage_types(&self.use_counts());
        Interpreter::new(self, None, storage_types, sizes, inputs)?.run(inputs, &[])
    }

    /// Like [`reference`](Self::reference), allowing only for what `arch` does.
    pub fn reference_on(
        &self,
        arch: Arch,
        sizes: &Sizes,
        inputs: &[HostTensor],
    ) -> Result<Vec<Expected>, BindError> {
        self.reference_by_steps(arch, sizes, inputs, &[])
    }

    /// Like [`reference_on`](Self::reference_on), but what depends on one of `outputs` is computed
    /// from that tensor.
    ///
    /// With the outputs of [`Schedule::with_intermediates`](crate::Schedule::with_intermediates),
    /// this judges each kernel by what it was given, so tolerances do not grow with the depth of
    /// the graph.
    pub fn reference_by_steps(
        &self,
        arch: Arch,
        sizes: &Sizes,
        inputs: &[HostTensor],
        outputs: &[HostTensor],
    ) -> Result<Vec<Expected>, BindError> {
        let storage_types = self.storage_types(&self.use_counts());
        Interpreter::new(self, Some(arch), storage_types, sizes, inputs)?.run(inputs, outputs)
    }
}

impl Schedule {
    /// Like [`Graph::reference_by_steps`], with no allowance for the roundings that these kernels
    /// skip. In a bf16 `(a * b).sum(1)`, those of the products would otherwise swamp the sum.
    pub fn reference_by_steps(
        &self,
        arch: Arch,
        sizes: &Sizes,
        inputs: &[HostTensor],
        outputs: &[HostTensor],
    ) -> Result<Vec<Expected>, BindError> {
        Interpreter::new(&self.graph, Some(arch), self.storage_types(), sizes, inputs)?
            .run(inputs, outputs)
    }
}

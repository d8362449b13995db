//! Dividing a graph into regions, each of which is one fused kernel.
//!
//! All of it is done on symbolic sizes, so one schedule serves every binding. The passes are:
//!
//! | Pass | Does |
//! |---|---|
//! | [`precision`] | Settles where values are rounded, and where fast math is allowed |
//! | [`attention`] | Matches attention that is written out |
//! | [`lower`] | Visits each node once, and drives the next three |
//! | [`mod@concat`] | Sinks a concatenation below the pointwise work on it |
//! | [`decompose`] | Rewrites an operation as views, pointwise terms, reductions and GEMMs |
//! | [`fuse`] | Fuses those with their producers, and then removes dead stores |
//! | [`horizontal`] | Gives independent regions one launch |

mod attention;
mod concat;
mod decompose;
mod fuse;
mod horizontal;
mod lower;
mod precision;
mod region;

use rocke_arch::Scalar;

pub use region::Region;
pub(crate) use region::{CallTensor, CustomCall, Gemm, GemmOperand, RegionKind, RuntimeScalar};

use crate::graph::{Graph, NodeId};
use crate::size::Size;

/// A graph as a sequence of regions. It holds for every architecture and all values of the named
/// sizes.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(crate) graph: Graph,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) regions: Vec<Region>,
    pub(crate) updates: Vec<Update>,
}

/// An output that is an input with some part replaced, such as a KV cache.
///
/// The regions write only that part, so the output must hold the input's contents before they run.
/// A caller who gives one buffer for both has the update done in place, with no copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update {
    /// The input's position.
    pub input: usize,
    /// The output's position.
    pub output: usize,
    /// Whether they may be one buffer, which needs the old contents to have no other use.
    pub may_share: bool,
}

/// Whether a [`Schedule`] puts several operations in one region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fusion {
    /// Wherever the rules allow.
    #[default]
    On,
    /// Never: each operation stores its result, as in eager PyTorch. Views still cost nothing.
    Off,
}

/// A row-major tensor in device memory.
#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    pub dtype: Scalar,
    pub elements: Size,
    pub place: Place,
    /// The node whose value it is, under its name in reports, if it is an intermediate that is
    /// stored.
    pub value: Option<(String, NodeId)>,
    /// The node that it was made for, if any region stores or loads it. It may hold only a part of
    /// that, or an inner step.
    pub origin: Option<NodeId>,
}

/// Whose memory a buffer is in: the caller's, or the plan's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// One of the graph's inputs.
    Input(usize),
    /// One of the graph's outputs.
    Output(usize),
    /// The plan's workspace.
    Workspace,
}

/// Why a region is not part of the one that computes [`Region::waits_for`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Boundary {
    /// It depends on no earlier region.
    Independent,
    /// It is a matrix product of that value.
    MatrixOperand,
    /// It is an [`Operation`](crate::operation::Operation) on that value, or a copy of indices.
    Operand,
    /// That value comes from a kernel that takes no further work.
    Closed,
    /// It reduces the result of a matrix product.
    ReducesProduct,
    /// It reduces along other axes.
    OtherRows,
    /// It needs that value at other points than those where it was computed.
    Rearranged,
    /// That value is a concatenation.
    Concatenated,
    /// The other region has no room.
    Full,
    /// Together with the region before it, it would store too many tensors.
    TooManyOutputs,
    /// See [`Fusion::Off`].
    Unfused,
}

impl Graph {
    /// Divides the graph into regions, in time that is linear in its size.
    pub fn schedule(&self, fusion: Fusion) -> Schedule {
        lower::run(&self.with_unit_lengths(), fusion).finish(self)
    }
}

impl Schedule {
    /// The graph that it computes.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The regions, in the order in which they run.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// The same regions, and so the same kernels, with each value that passes between them as a
    /// further output.
    pub fn with_intermediates(&self) -> Self {
        let mut schedule = self.clone();
        for buffer in &mut schedule.buffers {
            if let Some((name, node)) = buffer.value.take() {
                buffer.place = Place::Output(schedule.graph.outputs.insert_full(name, node).0);
            }
        }
        schedule
    }

    /// The outputs that start as a copy of an input.
    pub fn updates(&self) -> &[Update] {
        &self.updates
    }
}

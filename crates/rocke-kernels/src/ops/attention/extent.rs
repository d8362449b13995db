//! The sizes of a forward pass that the choice of its blocks depends on.

use super::Window;
use super::plan::Plan;

#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// The heads of all sequences. Those that are packed together count as one.
    pub heads: u64,
    /// The rows of each.
    pub rows: u64,
    /// The rows that one query takes.
    pub packed_heads: u32,
    pub keys: u64,
    pub window: Window,
    /// The compute units.
    pub units: u64,
}

impl Extent {
    /// Varlen sequences are taken to be as long as they may be, and so as few.
    pub fn of(plan: &Plan<'_>, packed_heads: u32) -> Extent {
        let problem = plan.problem;
        let sizes = problem.sizes;
        let sequences = problem
            .packed_queries
            .map_or(sizes.batch, |total| total.div_ceil(sizes.queries.max(1)));
        Extent {
            heads: sequences.saturating_mul(sizes.heads / u64::from(packed_heads)),
            rows: sizes.queries * u64::from(packed_heads),
            packed_heads,
            keys: sizes.keys,
            window: problem.window,
            units: plan.machine.units(),
        }
    }
}

//! Splits the sums of dK and dV over a GQA group among several workgroups.
//!
//! A block of keys takes its gradients from every head of queries in its group. With few heads of
//! keys, large blocks then leave too few workgroups to fill the GPU, or to even out a causal mask.
//! So each *part* of the group gets its own, which stores its sums in f32. A pointwise kernel adds
//! the parts in a fixed order:
//!
//! ```text
//! heads of queries   0 1 │ 2 3 │ 4 5 │ 6 7        one group, in four parts
//! partial dK, dV      a  +  b  +  c  +  d
//! ```

use rocke_arch::Scalar;

use crate::error::Result;
use crate::formula::{BinaryOp, Term};
use crate::kernel::Arg;
use crate::operator::Dispatcher;
use crate::ops::attention::operands::{LastAxis, Operand};
use crate::ops::attention::plan::Plan;
use crate::ops::attention::traits::{Grid, Traits};
use crate::ops::attention::{Attention, Kind, KvStorage, order};
use crate::ops::pointwise::Pointwise;
use crate::tensor::{Elementwise, Tensor, product};

/// Each is an input of the kernel that adds them.
const MAX_PARTS: u32 = 8;

#[derive(Clone, Copy)]
pub(super) struct GroupSplit {
    /// It divides the group.
    pub parts: u32,
}

impl GroupSplit {
    pub const NONE: GroupSplit = GroupSplit { parts: 1 };

    /// Those that are possible, in rising order. Packed keys take none, since the sum would also
    /// write the rows between their sequences.
    pub fn all(problem: &Attention) -> impl Iterator<Item = GroupSplit> {
        let is_dense = matches!(problem.storage, KvStorage::Dense);
        let group = if is_dense { problem.group() } else { 1 };
        let factors = (1..=MAX_PARTS).filter(move |&parts| group.is_multiple_of(parts.into()));
        factors.map(|parts| GroupSplit { parts })
    }

    pub fn grid(self, plan: &Plan<'_>, traits: &Traits) -> Grid {
        let whole = plan.grid(traits);
        let heads = whole.heads * u64::from(self.parts);
        Grid {
            heads,
            heads_in_section: order::heads_in_section(plan, traits, heads, whole.row_blocks),
            ..whole
        }
    }

    /// Where the kernel stores a gradient: the `output` itself, or its parts in scratch memory.
    pub fn target(self, plan: &Plan<'_>, output: &Operand, out: &mut Dispatcher) -> Operand {
        if self.parts == 1 {
            return output.clone();
        }
        let [batch, kv_heads, keys, features] = plan.problem.stored_shape(Kind::Keys);
        let shape = [batch, kv_heads * u64::from(self.parts), keys, features];
        let id = out.scratch(product(shape).saturating_mul(size_of::<f32>() as u64));
        Operand::dense(output.name, id, Scalar::F32, &shape, LastAxis::Features)
    }

    /// Adds the parts in a [`target`](Self::target) into its `output`.
    pub fn add_up(
        self,
        plan: &Plan<'_>,
        target: Operand,
        output: Operand,
        out: &mut Dispatcher,
    ) -> Result {
        if self.parts == 1 {
            return Ok(());
        }
        let Arg::Scratch(start) = target.tensor.id else {
            unreachable!("parts are in scratch memory");
        };
        let mut view = target.tensor.view;
        let part_bytes = view.strides[1] * u64::from(view.dtype.bytes());
        view.strides[1] *= u64::from(self.parts);

        let mut work = Elementwise {
            outputs: vec![output.tensor],
            ..Elementwise::default()
        };
        let mut total = None;
        for part in 0..self.parts {
            let term = work.formula.push(Term::Input(work.inputs.len()));
            work.inputs.push(Tensor {
                id: Arg::Scratch(start.saturating_add(u64::from(part) * part_bytes)),
                view: view.clone(),
            });
            total = Some(total.map_or(term, |sum| work.formula.binary(BinaryOp::Add, sum, term)));
        }
        work.formula.output(total.expect("there are parts"));
        let shape = plan.problem.stored_shape(Kind::Keys).into();
        out.include(&Pointwise { shape, work })
    }
}

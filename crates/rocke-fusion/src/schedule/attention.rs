//! Attention that is written out: `softmax(mask(scale * (q @ k)), -1) @ v`.
//!
//! It becomes one attention kernel if nothing else reads the scores, which then never reach memory.

use std::sync::Arc;

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, Term, UnaryOp};

use super::fuse::{Fuser, Lazy, Slot};
use crate::graph::{Graph, NodeId, Op};
use crate::size::Size;
use crate::tensor::TensorType;
use crate::tensor::access::Reindex;

/// The most steps between a product and the softmax.
const MOST_STEPS: usize = 8;

/// One attention, which ends in the product with the values.
pub(super) struct Written {
    /// The queries, the transposed keys and the values.
    pub operands: [NodeId; 3],
    mask: Option<Mask>,
    scale: f64,
    /// The nodes between the operands and the last product.
    pub steps: Vec<NodeId>,
}

#[derive(Clone, Copy)]
struct Mask {
    /// Floats to add, or bools.
    values: NodeId,
    /// Whether the bools are true where a key is hidden.
    is_inverted: bool,
}

impl Written {
    pub fn ending_at(graph: &Graph, uses: &[u32], id: NodeId) -> Option<Self> {
        let (Op::Matmul, &[weights, v]) = (&graph.node(id).op, &graph.node(id).args[..]) else {
            return None;
        };
        let (scores, dtype) = (graph.shape(weights), graph.ty(v).dtype);
        let is_step = |id: NodeId| uses[id.index()] == 1 && graph.shape(id) == scores;
        let softmax = if graph.node(weights).op == Op::Cast {
            graph.node(weights).args[0]
        } else {
            weights
        };
        let is_softmax = graph.node(softmax).op
            == Op::Softmax {
                dim: scores.len() - 1,
                log: false,
            };
        if !is_softmax || !is_step(weights) || !is_step(softmax) || graph.ty(weights).dtype != dtype
        {
            return None;
        }

        let start = Self {
            operands: [v; 3],
            mask: None,
            scale: 1.0,
            steps: vec![weights, softmax],
        };
        let found = start.back_from(graph, graph.node(softmax).args[0], &is_step)?;
        let features = |id| graph.shape(id).last().and_then(Size::known);
        let suits = matches!(dtype, Scalar::F16 | Scalar::Bf16)
            && found
                .operands
                .iter()
                .all(|&operand| graph.ty(operand).dtype == dtype)
            && graph.ty(id).dtype == dtype
            && graph.shape(id).len() <= 4
            && features(v).is_some_and(|size| (1..=256).contains(&size))
            && features(v) == features(found.operands[0])
            && (1e-20..1e20).contains(&found.scale);
        suits.then_some(found)
    }

    /// Follows the scores back to their product. A mask must come after all scaling.
    fn back_from(
        &self,
        graph: &Graph,
        id: NodeId,
        is_step: &dyn Fn(NodeId) -> bool,
    ) -> Option<Self> {
        let (node, steps) = (graph.node(id), [&self.steps[..], &[id]].concat());
        if !is_step(id) || steps.len() > MOST_STEPS + 3 {
            return None;
        }
        let here = Self { steps, ..*self };
        let scaled = |scores, by: f64| {
            Self {
                scale: self.scale * by,
                steps: here.steps.clone(),
                ..here
            }
            .back_from(graph, scores, is_step)
        };
        let masked = |scores, values, is_inverted| {
            let masked = Self {
                mask: Some(Mask {
                    values,
                    is_inverted,
                }),
                steps: here.steps.clone(),
                ..here
            };
            (self.mask.is_none() && self.scale == 1.0)
                .then(|| masked.back_from(graph, scores, is_step))?
        };
        let is_float = |id| matches!(graph.ty(id).dtype, Scalar::F16 | Scalar::Bf16 | Scalar::F32);
        let hides = |id| number(graph, id, 3) == Some(f64::NEG_INFINITY);
        match (&node.op, &node.args[..]) {
            (Op::Matmul, &[q, k]) => Some(Self {
                operands: [q, k, self.operands[2]],
                ..here
            }),
            (Op::Cast | Op::Unrounded(_), &[scores]) if node.ty.dtype == Scalar::F32 => {
                scaled(scores, 1.0)
            }
            (Op::Binary(BinaryOp::Mul), &[a, b]) => [[a, b], [b, a]]
                .into_iter()
                .find_map(|[scores, by]| scaled(scores, number(graph, by, 3)?)),
            (Op::Binary(BinaryOp::Div), &[scores, by]) => {
                scaled(scores, number(graph, by, 3)?.recip())
            }
            (Op::Binary(BinaryOp::Add), &[a, b]) if is_float(a) && is_float(b) => {
                masked(a, b, false).or_else(|| masked(b, a, false))
            }
            (Op::Where, &[mask, scores, fill]) if hides(fill) => masked(scores, mask, false),
            (Op::Where, &[mask, fill, scores]) if hides(fill) => masked(scores, mask, true),
            _ => None,
        }
    }

    /// Places it as the node `id`, given the values so far.
    pub fn place(
        &self,
        graph: &Graph,
        fuser: &mut Fuser,
        id: NodeId,
        value: impl Fn(NodeId) -> Lazy,
    ) -> Lazy {
        let TensorType { dtype, shape } = graph.ty(id);
        let padded = [&vec![Size::ONE; 4 - shape.len()], &shape[..]].concat();
        let batched = |fuser: &mut Fuser, x: &Lazy, matrix: &[Size]| {
            let x = fuser.in_memory(x);
            fuser.view(
                &x,
                &Reindex::broadcast(&x.shape, 4),
                &[&padded[..2], matrix].concat(),
            )
        };
        let [q, k, v] = self
            .operands
            .map(&value)
            .map(|x| batched(fuser, &x, &x.shape[x.shape.len() - 2..]));
        let scores = [q.shape[2].clone(), v.shape[2].clone()];
        let mut args = vec![
            q,
            fuser.view(&k, &Reindex::permute(&[0, 1, 3, 2]), &v.shape),
            v,
        ];
        if let Some(Mask {
            values,
            is_inverted,
        }) = self.mask
        {
            let (mut mask, zero) = (value(values), fuser.constant(0.0));
            if is_inverted {
                mask = fuser.pointwise(&mask.shape, Scalar::Bool, [&mask, &zero], |[a, b]| {
                    Term::Binary(BinaryOp::Eq, a, b)
                });
            }
            args.push(batched(fuser, &mask, &scores));
        }

        let wanted = fuser.destination(graph, id);
        let wanted = wanted
            .and_then(|access| access.reindexed(&Reindex::broadcast(shape, 4), shape, &padded));
        let result = Slot {
            ty: TensorType {
                dtype: *dtype,
                shape: padded,
            },
            wanted,
            is_output: false,
        };
        let operation = crate::ops::written_attention(self.scale, self.mask.is_some());
        let out = fuser
            .call(
                Arc::new(operation),
                &self.steps,
                &args.iter().collect::<Vec<_>>(),
                vec![result],
            )
            .remove(0);
        fuser.view(
            &out,
            &Reindex::Axes((4 - shape.len()..4).map(Some).collect()),
            shape,
        )
    }
}

/// The value of a plain number that takes at most `depth` operations to write, such as `sqrt(64)`.
fn number(graph: &Graph, id: NodeId, depth: usize) -> Option<f64> {
    let operand = |index: usize| number(graph, graph.node(id).args[index], depth.checked_sub(1)?);
    Some(match graph.node(id).op {
        Op::Constant(value) => value,
        Op::Cast => graph.ty(id).dtype.round(operand(0)?),
        Op::Unary(UnaryOp::Sqrt) => operand(0)?.sqrt(),
        Op::Unary(UnaryOp::Rsqrt) => operand(0)?.sqrt().recip(),
        Op::Binary(BinaryOp::Div) => operand(0)? / operand(1)?,
        _ => return None,
    })
    .filter(|_| graph.ty(id).dtype == Scalar::F32 || graph.node(id).op == Op::Cast)
}

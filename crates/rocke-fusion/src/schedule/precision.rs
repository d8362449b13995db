//! Where values are rounded, and which may be approximated. This depends on the graph alone, not on its kernels.
//!
//! Formulas work in f32, and fusion may only make a result more exact than eager PyTorch's. Three rules see to that.
//!
//! 1. **One value has one version.** With `y` in f16, `amax(y) - y` is negative somewhere if the maximum went through
//!    memory and `y` did not. So a value with several readers is rounded to its type for all of them, as in eager. One
//!    with a single reader stays in f32, unless [it is stored](super::fuse).
//! 2. **One operation rounds once.** [`decompose`](super::decompose) keeps its inner steps in f32, and so does
//!    [`Graph::held_types`] for an operation of several nodes.
//! 3. **A cheaper formula must not show.** Its error has to vanish in a rounding to 16 bits before a sum can cancel down
//!    to it, or a step function such as `floor` can make it whole.

use rocke_arch::Scalar;
use rocke_kernels::{Accuracy, BinaryOp, UnaryOp};

use super::Schedule;
use super::attention::Written;
use crate::graph::{Graph, Node, NodeId, Op};

/// How one node is computed.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    /// The type that it has if it is stored.
    pub dtype: Scalar,
    /// Whether its readers get it in that type, even within one kernel.
    pub is_rounded: bool,
    /// Whether a relative error of a few ulp of f32 vanishes in a rounding, of this value or of a later one.
    pub hides_errors: bool,
    /// What its functions need.
    pub accuracy: Accuracy,
    /// Whether it is a quotient that may multiply by the reciprocal of its divisor.
    pub uses_reciprocal: bool,
    /// An earlier node whose value it must take. Computed again, in another kernel, a sum could add in another order.
    pub repeats: Option<NodeId>,
}

#[derive(Clone, Copy, PartialEq)]
enum Readers {
    None,
    Caller,
    One(NodeId),
    Several,
}

pub(super) fn plan(graph: &Graph, uses: &[u32]) -> Vec<Precision> {
    let originals = graph.originals();
    let readers = readers(graph, uses, &originals);
    let exact = |dtype| Precision {
        dtype,
        is_rounded: false,
        hides_errors: false,
        accuracy: Accuracy::Full,
        uses_reciprocal: false,
        repeats: None,
    };
    let mut plan: Vec<_> = graph.held_types(uses).into_iter().map(exact).collect();

    for (id, node) in graph
        .iter()
        .rev()
        .filter(|(id, node)| uses[id.index()] > 0 && !node.is_number)
    {
        let dtype = plan[id.index()].dtype;
        if dtype != node.ty.dtype {
            continue;
        }
        let (mut is_rounded, mut hides_errors) = match readers[originals[id.index()].index()] {
            Readers::One(reader) => {
                let hidden_later = plan[reader.index()].hides_errors;
                let reader = graph.node(reader);
                let is_rounded = is_step(reader);
                let is_narrowed = match reader.op {
                    Op::Cast => is_16_bit(reader.ty.dtype),
                    Op::Matmul => is_16_bit(dtype),
                    _ => is_rounded && is_16_bit(dtype),
                };
                (
                    is_rounded,
                    is_narrowed || (keeps_relative_error(reader) && hidden_later),
                )
            }
            Readers::None | Readers::Caller | Readers::Several => (true, is_16_bit(dtype)),
        };
        let accuracy = match Accuracy::for_type(dtype) {
            Accuracy::Full if hides_errors => Accuracy::Fast,
            own => own,
        };
        let uses_reciprocal = accuracy != Accuracy::Full
            && node.op == Op::Binary(BinaryOp::Div)
            && graph.shape(node.args[1]) != node.ty.shape;
        if uses_reciprocal && !hides_errors {
            // `x / amax(x) - 1` must reach zero.
            (is_rounded, hides_errors) = (true, true);
        }
        let has_sums = matches!(
            node.op,
            Op::Reduce { .. } | Op::Softmax { .. } | Op::Norm(_)
        );
        let repeats = Some(originals[id.index()])
            .filter(|&first| has_sums && first != id && plan[first.index()].dtype == dtype);
        plan[id.index()] = Precision {
            dtype,
            is_rounded,
            hides_errors,
            accuracy,
            uses_reciprocal,
            repeats,
        };
    }
    plan
}

impl Schedule {
    /// The type that each node's value may be rounded to: f32 if it surely stays in registers, else
    /// [its own](Graph::held_types). If this errs towards f32, a check fails a right result; it cannot pass a wrong one.
    pub(crate) fn held_types(&self) -> Vec<Scalar> {
        let graph = &*self.graph.with_settled_lengths();
        let uses = graph.use_counts();
        let rounds = |it: &Precision| it.is_rounded || it.uses_reciprocal || it.repeats.is_some();
        let mut may_round: Vec<_> = plan(graph, &uses).iter().map(rounds).collect();
        self.buffers
            .iter()
            .filter_map(|buffer| buffer.origin)
            .for_each(|id| may_round[id.index()] = true);
        let mut mark_operands = |id| {
            graph
                .node(id)
                .args
                .iter()
                .for_each(|arg| may_round[arg.index()] = true)
        };
        for (id, node) in graph.iter().filter(|(id, _)| uses[id.index()] > 0) {
            // These readers may put an operand in memory themselves, and an attention does so with its mask.
            if node.op.is_view() || matches!(node.op, Op::Cat { .. } | Op::Matmul | Op::Call(_)) {
                mark_operands(id);
            }
            if let Some(attention) = Written::ending_at(graph, &uses, id) {
                attention.steps.into_iter().for_each(&mut mark_operands);
            }
        }

        let mut held = graph.held_types(&uses);
        for (id, node) in graph.iter() {
            if is_16_bit(node.ty.dtype) && node.op.is_arithmetic() && !may_round[id.index()] {
                held[id.index()] = Scalar::F32;
            }
        }
        held
    }
}

/// Who reads each value. An expression that is written twice is one value, under its first node.
fn readers(graph: &Graph, uses: &[u32], originals: &[NodeId]) -> Vec<Readers> {
    let mut readers = vec![Readers::None; uses.len()];
    let mut add = |value: NodeId, reader| {
        let known = &mut readers[originals[value.index()].index()];
        *known = if *known == Readers::None || *known == reader {
            reader
        } else {
            Readers::Several
        };
    };
    for (id, node) in graph.iter().filter(|(id, _)| uses[id.index()] > 0) {
        node.args.iter().for_each(|&arg| add(arg, Readers::One(id)));
    }
    graph
        .outputs
        .values()
        .for_each(|&output| add(output, Readers::Caller));
    readers
}

pub(super) fn is_16_bit(dtype: Scalar) -> bool {
    matches!(dtype, Scalar::F16 | Scalar::Bf16)
}

/// Whether its result jumps as its operands change.
fn is_step(node: &Node) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    match node.op {
        Op::Unary(Floor | Ceil | Trunc | Round) | Op::Binary(Eq | Ne | Lt | Le | Gt | Ge) => true,
        Op::Cast => !node.ty.dtype.is_float(),
        _ => false,
    }
}

/// Whether a small relative error in an operand stays small in the result.
fn keeps_relative_error(node: &Node) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    match node.op {
        Op::Unary(op) => matches!(
            op,
            Neg | Abs | Relu | Reciprocal | Sqrt | Rsqrt | Tanh | Sigmoid | Silu
        ),
        Op::Binary(op) => matches!(op, Mul | Div | Maximum | Minimum),
        Op::Where | Op::Softmax { log: false, .. } => true,
        _ => node.op.is_view(),
    }
}

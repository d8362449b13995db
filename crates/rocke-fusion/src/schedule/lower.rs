//! The one pass over the graph, which decides what is done with each node's value.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::attention::Written;
use super::concat::Pieces;
use super::fuse::{Fuser, Lazy, Slot};
use super::precision::{self, Precision};
use super::{Fusion, Place};
use crate::graph::{Graph, Layout, Node, NodeId, Op};
use crate::tensor::TensorType;

struct Walk<'g> {
    graph: &'g Graph,
    fuser: Fuser,
    is_output: Vec<bool>,
    precisions: Vec<Precision>,
    /// The values so far. A node has none if it is unused or is a call, or while it is in pieces.
    values: Vec<Option<Lazy>>,
    /// The pieces that some nodes will find in place of an operand.
    pieces: FxHashMap<NodeId, Pieces>,
    /// The products that end an attention.
    attentions: FxHashMap<NodeId, Written>,
}

/// Who reads a value with strides of their own. The later asks more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strided {
    Nobody,
    Product,
    Call,
}

pub(super) fn run(graph: &Graph, fusion: Fusion) -> Fuser {
    let (mut uses, mut attentions) = (graph.use_counts(), FxHashMap::default());
    let precisions = precision::plan(graph, &uses);
    let has_own_type = |id: NodeId| precisions[id.index()].dtype == graph.ty(id).dtype;
    for (id, _) in graph
        .iter()
        .rev()
        .filter(|&(id, _)| fusion == Fusion::On && has_own_type(id))
    {
        if let Some(written) = Written::ending_at(graph, &uses, id).filter(|_| uses[id.index()] > 0)
        {
            written.steps.iter().for_each(|step| uses[step.index()] = 0);
            attentions.insert(id, written);
        }
    }
    let strided = strided_readers(graph, &uses, &attentions);
    let mut outputs: Vec<_> = graph.outputs.values().copied().zip(0..).collect();
    outputs.sort_unstable();
    let mut is_output = vec![false; uses.len()];
    outputs
        .iter()
        .for_each(|(id, _)| is_output[id.index()] = true);

    let (fuser, values) = (Fuser::new(graph, &uses, fusion), vec![None; uses.len()]);
    let mut walk = Walk {
        graph,
        fuser,
        is_output,
        precisions,
        values,
        pieces: FxHashMap::default(),
        attentions,
    };
    let (mut outputs, mut inputs) = (outputs.into_iter().peekable(), 0..);
    for (id, node) in graph.iter() {
        walk.fuser.begin(id);
        let value = match node.op {
            Op::Input => Some(
                walk.fuser
                    .input(Place::Input(inputs.next().unwrap_or_default()), &node.ty),
            ),
            _ if uses[id.index()] == 0 => None,
            _ => walk.value(id, node),
        };
        let (Some(mut value), fuser) = (value, &mut walk.fuser) else {
            continue;
        };
        while let Some((_, index)) = outputs.next_if(|&(output, _)| output == id) {
            value = fuser.output(&value, index);
        }
        let precision = walk.precisions[id.index()];
        if precision.is_rounded {
            value = fuser.rounded(&value);
        }
        let is_stored = match strided[id.index()] {
            _ if fusion == Fusion::Off && !node.ty.shape.is_empty() => true,
            Strided::Call => true,
            Strided::Product => !fuser.suits_prologue(&value),
            Strided::Nobody => fuser.is_cheaper_stored(&value, uses[id.index()]),
        };
        if is_stored {
            value = fuser.in_memory(&value);
        }
        if precision.dtype == node.ty.dtype {
            fuser.end(&value);
        }
        walk.values[id.index()] = Some(value);
    }
    walk.fuser
}

impl Walk<'_> {
    fn value(&mut self, id: NodeId, node: &Node) -> Option<Lazy> {
        let Self {
            graph,
            fuser,
            is_output,
            precisions,
            values,
            pieces,
            attentions,
        } = self;
        let found = || node.args.iter().map(|arg| values[arg.index()].as_ref());
        let args = || {
            found()
                .map(|arg| arg.expect("what a used node reads is used"))
                .collect::<SmallVec<[_; 4]>>()
        };
        let precision = precisions[id.index()];
        let mut own = match &node.op {
            Op::Result(_) => return values[id.index()].take(),
            Op::Call(call) => {
                let slot = |result: NodeId| Slot {
                    ty: TensorType {
                        dtype: precisions[result.index()].dtype,
                        shape: graph.shape(result).to_vec(),
                    },
                    wanted: fuser.destination(graph, result),
                    is_output: is_output[result.index()],
                };
                let slots = call.results(id).map(slot).collect();
                let results = fuser.call(call.operation.clone(), &[], &args(), slots);
                call.results(id)
                    .zip(results)
                    .for_each(|(result, value)| values[result.index()] = Some(value));
                return None;
            }
            _ if let Some(written) = attentions.get(&id) => {
                return Some(written.place(graph, fuser, id, |operand| {
                    values[operand.index()].clone().expect("it is used")
                }));
            }
            _ if let Some(value) = precision
                .repeats
                .and_then(|first| values[first.index()].clone()) =>
            {
                return Some(value);
            }
            Op::Cat { dim } => {
                let part = |part: &Lazy| part.clone().with_type(node.ty.dtype);
                Pieces {
                    dim: *dim,
                    parts: args().into_iter().map(part).collect(),
                }
            }
            _ if let Some(given) = pieces.remove(&id) => {
                given.map(graph, fuser, node, &found().collect::<Vec<_>>(), precision)
            }
            _ => return Some(fuser.operation(graph, node, &args(), precision)),
        };
        match own
            .reader(graph, fuser, id)
            .filter(|reader| !pieces.contains_key(reader))
        {
            Some(reader) => {
                if precision.is_rounded {
                    own.parts
                        .iter_mut()
                        .for_each(|part| *part = fuser.rounded(part));
                }
                pieces.insert(reader, own);
                None
            }
            None => Some(fuser.cat(graph, &own.parts, own.dim, is_output[id.index()])),
        }
    }
}

/// For such readers, what must be stored is the value under the views, in its own order and before any broadcast.
fn strided_readers(
    graph: &Graph,
    uses: &[u32],
    attentions: &FxHashMap<NodeId, Written>,
) -> Vec<Strided> {
    let mut readers = vec![Strided::Nobody; graph.nodes.len()];
    attentions
        .values()
        .flat_map(|written| written.operands)
        .for_each(|id| readers[id.index()] = Strided::Call);
    for (id, node) in graph.iter().rev().filter(|(id, _)| uses[id.index()] > 0) {
        for (index, arg) in node.args.iter().enumerate() {
            let reader = match &node.op {
                Op::Reshape | Op::Contiguous | Op::Expand | Op::Permute(_) => readers[id.index()],
                Op::Matmul => Strided::Product,
                Op::Call(call) if call.operation.operand_layout(index) != Layout::RowMajor => {
                    Strided::Call
                }
                _ => Strided::Nobody,
            };
            readers[arg.index()] = readers[arg.index()].max(reader);
        }
    }
    readers
}

//! Writing a value where its only reader would copy it to.

use rustc_hash::FxHashMap;

use super::Fuser;
use crate::graph::{Graph, NodeId, Op};
use crate::size::Size;
use crate::tensor::access::{Access, Reindex};

/// How many views and joins are looked through.
const REACH: usize = 12;

#[derive(Default)]
pub(super) struct Destinations {
    readers: Vec<Reader>,
    /// The concatenations that have been asked about.
    joins: FxHashMap<NodeId, Join>,
}

/// The memory of a concatenation, and of each of its parts.
type Join = (Access, Vec<Access>);

#[derive(Clone, Copy)]
enum Reader {
    Caller,
    /// Its only reader, and which operand of that it is.
    Only(NodeId, usize),
    Others,
}

impl Destinations {
    pub fn of(graph: &Graph, uses: &[u32]) -> Self {
        let mut readers = vec![Reader::Others; uses.len()];
        for (id, node) in graph.iter().filter(|(id, _)| uses[id.index()] > 0) {
            for (position, arg) in node
                .args
                .iter()
                .enumerate()
                .filter(|(_, arg)| uses[arg.index()] == 1)
            {
                readers[arg.index()] = Reader::Only(id, position);
            }
        }
        graph
            .outputs
            .values()
            .for_each(|id| readers[id.index()] = Reader::Caller);
        Self {
            readers,
            joins: FxHashMap::default(),
        }
    }
}

impl Fuser {
    /// Where the value of `id` should be written, if that saves a copy.
    pub fn destination(&mut self, graph: &Graph, id: NodeId) -> Option<Access> {
        self.destination_within(graph, id, REACH)
    }

    /// The one operation that reads the value of `id`, once.
    pub fn only_reader(&self, id: NodeId) -> Option<NodeId> {
        if let Reader::Only(reader, _) = self.destinations.readers.get(id.index())? {
            Some(*reader)
        } else {
            None
        }
    }

    /// Where the value of `id` is, and each of the `parts` that it is joined from.
    pub(super) fn take_join<'a>(
        &mut self,
        graph: &Graph,
        id: NodeId,
        dim: usize,
        parts: impl Iterator<Item = &'a [Size]>,
    ) -> Join {
        self.destinations
            .joins
            .remove(&id)
            .unwrap_or_else(|| self.new_join(graph, id, dim, parts, REACH))
    }

    fn destination_within(&mut self, graph: &Graph, id: NodeId, reach: usize) -> Option<Access> {
        let (ty, reach) = (graph.ty(id), reach.checked_sub(1)?);
        let (reader, position) = match self.destinations.readers.get(id.index())? {
            Reader::Caller => return Some(self.new_tensor(ty.dtype, &ty.shape)),
            Reader::Only(reader, position) => (*reader, *position),
            Reader::Others => return None,
        };
        let (shape, read_as) = (&ty.shape[..], graph.ty(reader));
        match &graph.node(reader).op {
            Op::Contiguous | Op::Expand if read_as == ty => {
                self.destination_within(graph, reader, reach)
            }
            Op::Permute(order) => {
                let back = (0..order.len())
                    .map(|axis| order.iter().position(|&it| it == axis))
                    .collect();
                self.destination_within(graph, reader, reach)?.reindexed(
                    &Reindex::Axes(back),
                    &read_as.shape,
                    shape,
                )
            }
            Op::Reshape => {
                let (back, further) = (
                    Reindex::Reshape { shape, repeats: 0 },
                    self.destination_within(graph, reader, reach),
                );
                let further =
                    further.and_then(|access| access.reindexed(&back, &read_as.shape, shape));
                Some(further.unwrap_or_else(|| self.new_tensor(ty.dtype, shape)))
            }
            Op::Cat { dim } if read_as.dtype == ty.dtype => {
                if !self.destinations.joins.contains_key(&reader) {
                    let parts = graph
                        .node(reader)
                        .args
                        .iter()
                        .map(|&part| graph.shape(part));
                    let join = self.new_join(graph, reader, *dim, parts, reach);
                    self.destinations.joins.insert(reader, join);
                }
                Some(self.destinations.joins[&reader].1[position].clone())
            }
            _ => None,
        }
    }

    fn new_join<'a>(
        &mut self,
        graph: &Graph,
        id: NodeId,
        dim: usize,
        parts: impl Iterator<Item = &'a [Size]>,
        reach: usize,
    ) -> Join {
        let ty = graph.ty(id);
        let whole = self
            .destination_within(graph, id, reach)
            .unwrap_or_else(|| self.new_tensor(ty.dtype, &ty.shape));
        let mut first = Size::ZERO;
        let place = |shape: &[Size]| {
            let slice = Reindex::Slice {
                dim,
                first: &first,
                step: 1,
            };
            let target = whole
                .reindexed(&slice, &ty.shape, shape)
                .expect("any access can be sliced");
            first = &first + &shape[dim];
            target
        };
        let parts = parts.map(place).collect();
        (whole, parts)
    }
}

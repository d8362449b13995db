//! Writing a value where its only reader would copy it to.

use rustc_hash::FxHashMap;

use super::Fuser;
use crate::graph::{NodeId, Op};
use crate::schedule::access::{Access, Reindex};
use crate::{Graph, Size};

/// How many views and joins are looked through.
const REACH: usize = 12;

#[derive(Default)]
pub(in crate::schedule) struct Destinations {
    readers: Vec<Reader>,
    /// The memory of each concatenation that has been asked about, and of its parts.
    joins: FxHashMap<NodeId, (Access, Vec<Access>)>,
}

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
            for (position, arg) in node.args.iter().enumerate().filter(|(_, arg)| uses[arg.index()] == 1) {
                readers[arg.index()] = Reader::Only(id, position);
            }
        }
        graph.outputs.values().for_each(|id| readers[id.index()] = Reader::Caller);
        Self { readers, joins: FxHashMap::default() }
    }
}

impl Fuser {
    /// Where the value of `id` should be written, if that saves a copy.
    pub(super) fn destination(&mut self, graph: &Graph, id: NodeId) -> Option<Access> {
        self.destination_within(graph, id, REACH)
    }

    /// Where the concatenation `id` is, and each of its parts.
    pub(super) fn take_join(&mut self, graph: &Graph, id: NodeId, dim: usize) -> (Access, Vec<Access>) {
        self.place_join(graph, id, dim, REACH);
        self.destinations.joins.remove(&id).expect("it was just placed")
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
            Op::Expand if read_as == ty => self.destination_within(graph, reader, reach),
            Op::Permute(order) => {
                let back = (0..order.len()).map(|axis| order.iter().position(|&it| it == axis)).collect();
                self.destination_within(graph, reader, reach)?.reindexed(
                    &Reindex::Axes(back),
                    &read_as.shape,
                    shape,
                )
            }
            Op::Reshape => {
                let (back, further) =
                    (Reindex::Reshape { shape, repeats: 0 }, self.destination_within(graph, reader, reach));
                let further = further.and_then(|access| access.reindexed(&back, &read_as.shape, shape));
                Some(further.unwrap_or_else(|| self.new_tensor(ty.dtype, shape)))
            }
            Op::Cat { dim } if read_as.dtype == ty.dtype => {
                self.place_join(graph, reader, *dim, reach);
                Some(self.destinations.joins[&reader].1[position].clone())
            }
            _ => None,
        }
    }

    fn place_join(&mut self, graph: &Graph, id: NodeId, dim: usize, reach: usize) {
        if self.destinations.joins.contains_key(&id) {
            return;
        }
        let ty = graph.ty(id);
        let whole =
            self.destination_within(graph, id, reach).unwrap_or_else(|| self.new_tensor(ty.dtype, &ty.shape));
        let mut first = Size::ZERO;
        let place = |&part: &NodeId| {
            let (slice, shape) = (Reindex::Slice { dim, first: &first, step: 1 }, graph.shape(part));
            let target = whole.reindexed(&slice, &ty.shape, shape).expect("any access can be sliced");
            first = &first + &shape[dim];
            target
        };
        let parts = graph.node(id).args.iter().map(place).collect();
        self.destinations.joins.insert(id, (whole, parts));
    }
}

//! Turning drafts into regions, which store only what a later region or the caller reads.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::Fuser;
use super::draft::{Draft, Tensor};
use crate::Graph;
use crate::graph::Op;
use crate::schedule::{Access, Boundary, Buffer, Place, Region, Schedule, Update};

/// The most tensors that one kernel stores. A draft with more is computed again for the rest.
const MAX_OUTPUTS: usize = 8;

impl Fuser {
    pub(in crate::schedule) fn finish(self, graph: &Graph) -> Schedule {
        let buffer = |tensor: &Tensor| Buffer {
            label: match tensor.place {
                Place::Output(index) => graph.outputs.get_index(index).expect("it is an output").0.clone(),
                _ => graph.label(tensor.origin),
            },
            dtype: tensor.dtype,
            elements: tensor.elements.clone(),
            place: tensor.place,
        };
        let buffers: Vec<_> = self.tensors.iter().map(buffer).collect();
        let mut is_read: Vec<_> = buffers.iter().map(|buffer| buffer.place != Place::Workspace).collect();

        let mut regions = Vec::new();
        for draft in self.drafts.iter().rev() {
            let stores: Vec<_> = draft.stores.iter().filter(|(_, target)| is_read[target.buffer]).collect();
            for (part, stores) in stores.chunks(MAX_OUTPUTS).enumerate().rev() {
                let (roots, outputs): (Vec<_>, Vec<_>) = stores.iter().copied().cloned().unzip();
                let extract = self.terms.extract(&roots);
                let region = Region {
                    ops: draft.op_names(graph),
                    reads: labels(&buffers, draft.anchor.matrices().chain(&extract.inputs)),
                    writes: labels(&buffers, outputs.iter()),
                    boundary: match (part, draft.boundary) {
                        (0, None) => Boundary::Independent,
                        (0, Some((boundary, _))) => boundary,
                        _ => Boundary::TooManyOutputs,
                    },
                    waits_for: draft.boundary.map(|(_, tensor)| buffers[tensor].label.clone()),
                    anchor: draft.anchor.clone(),
                    shape: draft.shape.clone(),
                    formula: extract.formula,
                    inputs: extract.inputs,
                    outputs,
                    scalars: extract.scalars,
                };
                region.loads().for_each(|access| is_read[access.buffer] = true);
                regions.push(region);
            }
        }
        regions.reverse();
        let updates = self.updates(&regions);
        Schedule { graph: graph.clone(), buffers, regions, updates }
    }

    fn updates(&self, regions: &[Region]) -> Vec<Update> {
        let loaded = regions.iter().flat_map(Region::loads).map(|access| self.tensors[access.buffer].place);
        let copied = self.tensors.iter().filter_map(|tensor| tensor.starts_as).map(Place::Input);
        let mut readers = FxHashMap::<Place, usize>::default();
        loaded.chain(copied).for_each(|place| *readers.entry(place).or_default() += 1);
        let update = |tensor: &Tensor| {
            let input = tensor.starts_as?;
            let Place::Output(output) = tensor.place else { unreachable!("only an output starts as a copy") };
            Some(Update { input, output, may_share: readers[&Place::Input(input)] == 1 })
        };
        self.tensors.iter().filter_map(update).collect()
    }
}

fn labels<'a>(buffers: &[Buffer], accesses: impl Iterator<Item = &'a Access>) -> Vec<String> {
    let distinct: IndexSet<_> = accesses.map(|access| access.buffer).collect();
    distinct.into_iter().map(|buffer| buffers[buffer].label.clone()).collect()
}

impl Draft {
    fn op_names(&self, graph: &Graph) -> Vec<&'static str> {
        let mut operations = self.operations.clone();
        operations.sort_unstable();
        operations.dedup();
        operations.into_iter().map(|id| &graph.node(id).op).filter(|op| !op.is_view()).map(Op::name).collect()
    }
}

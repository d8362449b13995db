//! Turning drafts into regions, which store only what a later region or the caller reads.

use std::sync::Arc;

use rocke_kernels::Formula;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Fuser;
use super::group::{Draft, Tensor};
use super::terms::Extract;
use crate::graph::{Graph, Node, Op};
use crate::schedule::{Boundary, Buffer, Fusion, Place, Region, Schedule, Update, horizontal};
use crate::tensor::access::Access;

/// The most tensors that one kernel stores. A draft with more is computed again for the rest.
const MAX_OUTPUTS: usize = 8;

impl Fuser {
    pub(in crate::schedule) fn finish(mut self, graph: &Graph) -> Schedule {
        let mut is_needed: Vec<_> = self
            .tensors
            .iter()
            .map(|it| it.place != Place::Workspace)
            .collect();
        let mut regions = Vec::with_capacity(self.drafts.len());
        // The tensor that each region waits for.
        let mut awaited = Vec::with_capacity(self.drafts.len());
        let mut formulas = FxHashSet::default();
        while let Some(mut draft) = self.drafts.pop() {
            self.forward_stores(&mut draft, self.drafts.len(), &is_needed);
            if (1..=MAX_OUTPUTS).contains(&draft.stores.len()) && self.fusion == Fusion::On {
                self.absorb_twin(&mut draft, &is_needed);
            }
            if draft.stores.is_empty()
                && !draft
                    .kind
                    .results()
                    .iter()
                    .any(|it| is_needed[it.access.buffer])
            {
                continue;
            }
            awaited.resize(
                awaited.len() + draft.stores.len().div_ceil(MAX_OUTPUTS).max(1),
                draft.boundary.map(|(_, tensor)| tensor),
            );
            let mut add = |region: Region| {
                let results = region.kind.results().iter().map(|it| &it.access);
                region
                    .loads()
                    .chain(results)
                    .for_each(|access| is_needed[access.buffer] = true);
                regions.push(region);
            };
            let ops = draft.op_names(graph);
            let Draft {
                kind,
                shape,
                mut stores,
                boundary,
                ..
            } = draft;
            let mut region = |stores: &[(rocke_kernels::Node, Access)], ops, kind, boundary| {
                let Extract {
                    formula,
                    inputs,
                    scalars,
                } = self.terms.extract(stores.iter().map(|it| it.0));
                Region {
                    ops,
                    reads: Vec::new(),
                    writes: Vec::new(),
                    boundary,
                    waits_for: None,
                    kind,
                    shape: shape.clone(),
                    formula: shared(&mut formulas, formula),
                    inputs,
                    outputs: stores.iter().map(|(_, target)| target.clone()).collect(),
                    scalars,
                    horizontal: Vec::new(),
                }
            };
            for stores in stores.chunks(MAX_OUTPUTS).skip(1).rev() {
                add(region(
                    stores,
                    ops.clone(),
                    kind.clone(),
                    Boundary::TooManyOutputs,
                ));
            }
            stores.truncate(MAX_OUTPUTS);
            add(region(
                &stores,
                ops,
                kind,
                boundary.map_or(Boundary::Independent, |(why, _)| why),
            ));
        }
        (self.drafts, self.terms) = Default::default();

        let labels = self.labels(graph, &is_needed);
        for (region, awaited) in regions.iter_mut().zip(awaited) {
            region.reads = distinct(&labels, region.kind.loads().chain(&region.inputs));
            region.writes = distinct(&labels, region.stores());
            region.waits_for = awaited.map(|tensor| {
                labels[tensor]
                    .clone()
                    .unwrap_or_else(|| graph.label(self.tensors[tensor].origin))
            });
        }
        regions.reverse();
        if self.fusion == Fusion::On {
            horizontal::gather(&mut regions, self.tensors.len());
        }
        let updates = self.updates(&regions);
        let buffer = |(tensor, label): (Tensor, Option<String>)| Buffer {
            dtype: tensor.dtype,
            elements: tensor.elements,
            place: tensor.place,
            origin: label.is_some().then_some(tensor.origin),
            value: label
                .zip(tensor.holds)
                .filter(|_| tensor.place == Place::Workspace),
        };
        let buffers = self.tensors.into_iter().zip(labels).map(buffer).collect();
        Schedule {
            graph: graph.clone(),
            buffers,
            updates,
            regions,
        }
    }

    /// A name for each tensor that is needed. An intermediate whose variable has held others gets a number too.
    fn labels(&self, graph: &Graph, is_needed: &[bool]) -> Vec<Option<String>> {
        let mut taken = FxHashSet::default();
        let mut take = |name: &String| {
            !graph.inputs.contains_key(name)
                && !graph.outputs.contains_key(name)
                && taken.insert(name.clone())
        };
        let mut label = |index: usize, tensor: &Tensor| match tensor.place {
            Place::Output(output) => graph
                .outputs
                .get_index(output)
                .expect("it is an output")
                .0
                .clone(),
            Place::Input(_) => graph.label(tensor.origin),
            Place::Workspace => {
                let plain = graph.label(tensor.holds.unwrap_or(tensor.origin));
                if take(&plain) {
                    return plain;
                }
                (index..)
                    .map(|number| format!("{plain}_{number}"))
                    .find(&mut take)
                    .expect("there is no end of names")
            }
        };
        self.tensors
            .iter()
            .enumerate()
            .map(|(index, it)| is_needed[index].then(|| label(index, it)))
            .collect()
    }

    fn updates(&self, regions: &[Region]) -> Vec<Update> {
        let loaded = regions
            .iter()
            .flat_map(Region::loads)
            .map(|access| self.tensors[access.buffer].place);
        let copied = self
            .tensors
            .iter()
            .filter_map(|tensor| tensor.starts_as)
            .map(Place::Input);
        let mut readers = FxHashMap::<Place, usize>::default();
        loaded
            .chain(copied)
            .for_each(|place| *readers.entry(place).or_default() += 1);
        let update = |tensor: &Tensor| {
            let input = tensor.starts_as?;
            let Place::Output(output) = tensor.place else {
                unreachable!("only an output starts as a copy")
            };
            Some(Update {
                input,
                output,
                may_share: readers[&Place::Input(input)] == 1,
            })
        };
        self.tensors.iter().filter_map(update).collect()
    }
}

fn shared(formulas: &mut FxHashSet<Arc<Formula>>, formula: Formula) -> Arc<Formula> {
    formulas.get(&formula).cloned().unwrap_or_else(|| {
        let new = Arc::new(formula);
        formulas.insert(new.clone());
        new
    })
}

fn distinct<'a>(
    labels: &[Option<String>],
    accesses: impl Iterator<Item = &'a Access>,
) -> Vec<String> {
    let mut tensors = SmallVec::<[_; 16]>::new();
    for access in accesses {
        if !tensors.contains(&access.buffer) {
            tensors.push(access.buffer);
        }
    }
    tensors
        .iter()
        .map(|&tensor| {
            labels[tensor]
                .clone()
                .expect("what a region touches is needed")
        })
        .collect()
}

impl Draft {
    fn op_names(&mut self, graph: &Graph) -> Vec<&'static str> {
        self.operations.sort_unstable();
        self.operations.dedup();
        let is_work = |node: &&Node| {
            !node.op.is_view()
                && !matches!(node.op, Op::Unrounded(_))
                && node.args.iter().any(|&arg| !graph.node(arg).is_number)
        };
        self.operations
            .iter()
            .map(|&id| graph.node(id))
            .filter(is_work)
            .map(|node| node.op.name())
            .collect()
    }
}

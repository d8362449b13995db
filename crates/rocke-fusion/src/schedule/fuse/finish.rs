//! Turning drafts into regions, which store only what a later region or the caller reads.

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Fuser;
use super::draft::{Draft, Tensor};
use super::terms::Extract;
use crate::Graph;
use crate::graph::Node;
use crate::schedule::{Access, Boundary, Buffer, Fusion, Place, Region, Schedule, Update, siblings};

/// The most tensors that one kernel stores. A draft with more is computed again for the rest.
const MAX_OUTPUTS: usize = 8;

impl Fuser {
    pub(in crate::schedule) fn finish(mut self, graph: &Graph) -> Schedule {
        let mut is_needed: Vec<_> = self.tensors.iter().map(|it| it.place != Place::Workspace).collect();
        let mut parts = Vec::new();
        for index in (0..self.drafts.len()).rev() {
            let needed = self.drafts[index].stores.iter().filter(|(_, target)| is_needed[target.buffer]);
            let mut stores: Vec<_> = needed.cloned().collect();
            if (1..=MAX_OUTPUTS).contains(&stores.len()) && self.fusion == Fusion::On {
                self.absorb_twin(index, &mut stores, &is_needed);
            }
            let draft = &self.drafts[index];
            let results = draft.anchor.results();
            let is_called = results.iter().any(|result| is_needed[result.access.buffer]);
            let groups: Vec<_> = stores.chunks(MAX_OUTPUTS).chain(is_called.then_some(&[][..])).collect();
            for (part, stores) in groups.into_iter().enumerate().rev() {
                let (roots, outputs): (Vec<_>, Vec<_>) = stores.iter().cloned().unzip();
                let extract = self.terms.extract(&roots);
                let touched =
                    draft.anchor.loads().chain(&extract.inputs).chain(results.iter().map(|it| &it.access));
                touched.for_each(|access| is_needed[access.buffer] = true);
                parts.push((index, part, extract, outputs));
            }
        }

        let labels = self.labels(graph, &is_needed);
        let region = |(draft, part, extract, outputs): (&Draft, usize, Extract, Vec<Access>)| Region {
            ops: draft.op_names(graph),
            reads: distinct(&labels, draft.anchor.loads().chain(&extract.inputs)),
            writes: distinct(&labels, draft.anchor.results().iter().map(|it| &it.access).chain(&outputs)),
            boundary: match (part, draft.boundary) {
                (0, None) => Boundary::Independent,
                (0, Some((boundary, _))) => boundary,
                _ => Boundary::TooManyOutputs,
            },
            waits_for: draft.boundary.map(|(_, tensor)| {
                labels[tensor].clone().unwrap_or_else(|| graph.label(self.tensors[tensor].origin))
            }),
            anchor: draft.anchor.clone(),
            shape: draft.shape.clone(),
            formula: extract.formula,
            inputs: extract.inputs,
            outputs,
            scalars: extract.scalars,
            siblings: Vec::new(),
        };
        let parts = parts
            .into_iter()
            .rev()
            .map(|(index, part, extract, outputs)| (&self.drafts[index], part, extract, outputs));
        let mut regions: Vec<_> = parts.map(region).collect();
        if self.fusion == Fusion::On {
            regions = siblings::gather(regions, self.tensors.len());
        }
        let buffer = |(tensor, label): (&Tensor, Option<String>)| Buffer {
            dtype: tensor.dtype,
            elements: tensor.elements.clone(),
            place: tensor.place,
            value: label.zip(tensor.holds).filter(|_| tensor.place == Place::Workspace),
        };
        let buffers = self.tensors.iter().zip(labels).map(buffer).collect();
        Schedule { graph: graph.clone(), buffers, updates: self.updates(&regions), regions }
    }

    /// A name for each tensor that is needed. An intermediate whose variable has held others gets a number too.
    fn labels(&self, graph: &Graph, is_needed: &[bool]) -> Vec<Option<String>> {
        let mut taken: FxHashSet<_> = graph.inputs.keys().chain(graph.outputs.keys()).cloned().collect();
        let mut label = |index: usize, tensor: &Tensor| match tensor.place {
            Place::Output(output) => graph.outputs.get_index(output).expect("it is an output").0.clone(),
            Place::Input(_) => graph.label(tensor.origin),
            Place::Workspace => {
                let plain = graph.label(tensor.holds.unwrap_or(tensor.origin));
                let numbered = (index..).map(|number| format!("{plain}_{number}"));
                let mut candidates = [plain.clone()].into_iter().chain(numbered);
                candidates.find(|name| taken.insert(name.clone())).expect("there is no end of names")
            }
        };
        self.tensors
            .iter()
            .enumerate()
            .map(|(index, it)| is_needed[index].then(|| label(index, it)))
            .collect()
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

fn distinct<'a>(labels: &[Option<String>], accesses: impl Iterator<Item = &'a Access>) -> Vec<String> {
    let tensors: IndexSet<_> = accesses.map(|access| access.buffer).collect();
    tensors.into_iter().filter_map(|tensor| labels[tensor].clone()).collect()
}

impl Draft {
    fn op_names(&self, graph: &Graph) -> Vec<&'static str> {
        let is_work =
            |node: &&Node| !node.op.is_view() && node.args.iter().any(|&arg| !graph.node(arg).is_number);
        self.operations.iter().map(|&id| graph.node(id)).filter(is_work).map(|node| node.op.name()).collect()
    }
}

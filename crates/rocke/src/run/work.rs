//! Work whose sizes are all known: the tensors that it takes, and its launches.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use rocke_arch::Access;
use rocke_fusion::{
    BindError, FamilyGraph, Fusion, HostTensor, Plan, Schedule, Sizes, TensorType, Update,
};
use rocke_kernels::{Dispatch, Machine, Operator, ProblemError, Tuning};
use rocke_runtime::Buffer;

use crate::engine::bundled::path_argument;
use crate::{Error, Operand, Result, SizedGraph};

/// A graph at some sizes.
#[derive(Debug)]
pub(crate) struct Work {
    schedule: Arc<Schedule>,
    sizes: Sizes,
    family: Option<Arc<FamilyGraph>>,
    /// The inputs, then the outputs.
    operands: Vec<Operand>,
    /// The size of each.
    bytes: Vec<u64>,
    inputs: usize,
    updates: Vec<Update>,
}

impl SizedGraph {
    /// The inputs and the outputs that an [`Executable`](crate::Executable) of it takes.
    pub fn operands(&self) -> Result<(Vec<Operand>, Vec<Operand>)> {
        let work = Work::of(self)?;
        Ok((work.inputs().into(), work.outputs().into()))
    }
}

impl Work {
    pub fn of(graph: &SizedGraph) -> Result<Self> {
        match graph.assumed.first() {
            Some(name) => Err(BindError::Unbound(name.clone()).into()),
            None => Self::new(&graph.schedule, &graph.sizes, graph.family.as_ref()),
        }
    }

    pub fn new(
        schedule: &Arc<Schedule>,
        sizes: &Sizes,
        family: Option<&Arc<FamilyGraph>>,
    ) -> Result<Self> {
        let graph = schedule.graph();
        let sizes = graph.infer_sizes(sizes.clone(), [])?;
        // At other sizes than those of its settings, it is a graph like any other.
        let family = family.filter(|family| *family.sizes() == sizes).cloned();
        let operand = |(name, ty): (&str, &TensorType), access, is_packed| Operand {
            name: name.into(),
            dtype: ty.dtype,
            shape: ty.concrete_shape(&sizes),
            access,
            is_packed: is_packed && ty.dtype.packs_like(ty.dtype),
        };
        let inputs = graph.inputs().zip(graph.packed_inputs());
        let mut inputs =
            Vec::from_iter(inputs.map(|(it, is_packed)| operand(it, Access::Read, is_packed)));
        let mut outputs =
            Vec::from_iter(graph.outputs().map(|it| operand(it, Access::Write, false)));

        let mut updates = schedule.updates().to_vec();
        if family.is_some() {
            // A family always updates in place, so its last inputs, the caches, are only outputs.
            for update in updates.drain(..) {
                inputs.truncate(update.input);
                outputs[update.output].access = Access::ReadWrite;
            }
        }
        Ok(Self {
            schedule: schedule.clone(),
            family,
            bytes: inputs.iter().chain(&outputs).map(Operand::bytes).collect(),
            inputs: inputs.len(),
            operands: [inputs, outputs].concat(),
            sizes,
            updates,
        })
    }

    pub fn name(&self) -> &str {
        self.schedule.graph().name()
    }

    /// The arguments that name it on the command line. A graph whose `file` is not known is taken
    /// to be `NAME.graph`.
    pub fn command_line(&self, file: Option<&Path>) -> Vec<OsString> {
        let mut words = Vec::new();
        if let Some(family) = &self.family {
            words.push(self.name().into());
            for setting in family.settings() {
                words.extend(["--set".into(), setting.into()]);
            }
        } else {
            words.push(file.map_or_else(|| format!("{}.graph", self.name()).into(), path_argument));
            for (name, size) in &self.sizes {
                words.extend(["--dim".into(), format!("{name}={size}").into()]);
            }
        }
        let fused = self.schedule.graph().schedule(Fusion::On);
        if self.schedule.regions().len() != fused.regions().len() {
            words.push("--no-fuse".into());
        }
        words
    }

    /// Seeded values for each of the graph's inputs.
    pub fn example_inputs(&self, seed: u64) -> Result<Vec<HostTensor>> {
        let example = |name: &str| self.family.as_ref()?.example(name);
        Ok(self
            .schedule
            .graph()
            .random_inputs(&self.sizes, seed, example)?)
    }

    pub fn inputs(&self) -> &[Operand] {
        &self.operands[..self.inputs]
    }

    pub fn outputs(&self) -> &[Operand] {
        &self.operands[self.inputs..]
    }

    pub fn updates(&self) -> &[Update] {
        &self.updates
    }

    /// Refuses a setting that none of its operators has.
    pub fn check_tuning(&self, machine: Machine, tuning: &Tuning) -> Result<()> {
        if tuning.is_default() {
            return Ok(());
        }
        let operators = self.schedule.operators(&self.sizes, machine)?;
        let names = Vec::from_iter(operators.iter().flat_map(|it| it.setting_names()));
        Ok(tuning.check_names(&names, &format!("the graph `{}`", self.name()))?)
    }

    /// Its launches, given the choice of those for each operator in it.
    pub fn plan(
        &self,
        machine: Machine,
        dispatch: impl Fn(&dyn Operator) -> Result<Dispatch, ProblemError>,
    ) -> Result<Plan> {
        Ok(self.schedule.plan_with(&self.sizes, machine, dispatch)?)
    }

    /// Checks the number, the sizes and the overlaps of `buffers`, the first of which are `inputs`.
    #[inline]
    pub fn check(&self, buffers: &[&Buffer], inputs: usize) -> Result<()> {
        self.misfit(buffers, inputs)
            .map_or(Ok(()), |problem| Err(self.refuse(problem)))
    }

    pub fn refuse(&self, problem: String) -> Error {
        Error::Buffers {
            name: self.name().into(),
            problem,
        }
    }

    fn misfit(&self, buffers: &[&Buffer], inputs: usize) -> Option<String> {
        let name = |index: usize| &self.operands[index].name;
        let bytes = &self.bytes;
        if (inputs, buffers.len()) != (self.inputs, bytes.len()) {
            let wanted = self.outputs().len();
            let given = buffers.len() - inputs;
            return Some(format!(
                "it has {} inputs and {wanted} outputs, not {inputs} and {given}",
                self.inputs
            ));
        }
        if let Some(index) =
            (0..bytes.len()).find(|&index| (buffers[index].bytes() as u64) < bytes[index])
        {
            let wanted = bytes[index];
            let given = buffers[index].bytes();
            return Some(format!(
                "`{}` takes {wanted} bytes, but its buffer has {given}",
                name(index)
            ));
        }
        let span = |index: usize| buffers[index].address()..buffers[index].address() + bytes[index];
        (inputs..buffers.len()).find_map(|output| {
            let overlaps = |&other: &usize| {
                span(output).start.max(span(other).start) < span(output).end.min(span(other).end)
            };
            let is_in_place = |input: usize| {
                let update = Update {
                    input,
                    output: output - inputs,
                    may_share: true,
                };
                span(input) == span(output) && self.updates().contains(&update)
            };
            let other = (0..output)
                .filter(overlaps)
                .find(|&other| !is_in_place(other))?;
            Some(format!(
                "the output `{}` overlaps `{}`",
                name(output),
                name(other)
            ))
        })
    }
}

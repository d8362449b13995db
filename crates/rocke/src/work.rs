//! Work whose sizes are all known: the tensors that it takes, and its launches.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use rocke_fusion::{
    BindError, Fusion, Place, Plan, Schedule, Sizes, Step, StepArg, TensorType, Update,
};
use rocke_kernels::{Arg, Dispatch, FamilyProblem, Launch, Operand, Operator, ProblemError};
use rocke_runtime::Buffer;

use crate::bundled::path_argument;
use crate::{Error, Result, Source};

/// A graph at some sizes, or a family's problem.
#[derive(Debug)]
pub(crate) struct Work {
    kind: Kind,
    /// The inputs, then the outputs.
    operands: Vec<Operand>,
    /// The size of each.
    bytes: Vec<u64>,
    inputs: usize,
}

#[derive(Debug)]
enum Kind {
    Graph(Arc<Schedule>, Sizes),
    Family(FamilyProblem),
}

impl Work {
    pub fn new(source: &Source) -> Result<Self> {
        match source {
            Source::Graph(graph) => match graph.assumed.first() {
                Some(name) => Err(BindError::Unbound(name.clone()).into()),
                None => Self::of_graph(&graph.schedule, &graph.sizes),
            },
            Source::Family(problem) => {
                let operands = [problem.inputs(), problem.outputs()].concat();
                Ok(Self::with(
                    Kind::Family(problem.clone()),
                    operands,
                    problem.inputs().len(),
                ))
            }
            Source::Kernel(kernel) => Err(Error::LoneKernel(kernel.signature().name)),
        }
    }

    pub fn of_graph(schedule: &Arc<Schedule>, sizes: &Sizes) -> Result<Self> {
        let graph = schedule.graph();
        let sizes = graph.infer_sizes(sizes.clone(), [])?;
        let operand = |(name, ty): (&str, &TensorType)| {
            Operand::new(name, ty.dtype, ty.concrete_shape(&sizes))
        };
        let operands = graph
            .inputs()
            .map(operand)
            .chain(graph.outputs().map(operand).map(Operand::written));
        let (operands, inputs) = (operands.collect(), graph.inputs().len());
        Ok(Self::with(
            Kind::Graph(schedule.clone(), sizes),
            operands,
            inputs,
        ))
    }

    fn with(kind: Kind, operands: Vec<Operand>, inputs: usize) -> Self {
        Self {
            kind,
            bytes: operands.iter().map(Operand::bytes).collect(),
            operands,
            inputs,
        }
    }

    pub fn name(&self) -> &str {
        match &self.kind {
            Kind::Graph(schedule, _) => schedule.graph().name(),
            Kind::Family(problem) => problem.name(),
        }
    }

    /// The arguments that name it on the command line. A graph whose `file` is not known is taken to be `NAME.graph`.
    pub fn command_line(&self, file: Option<&Path>) -> Vec<OsString> {
        let mut words = Vec::new();
        match &self.kind {
            Kind::Graph(schedule, sizes) => {
                words.push(
                    file.map_or_else(|| format!("{}.graph", self.name()).into(), path_argument),
                );
                for (name, size) in sizes {
                    words.extend(["--dim".into(), format!("{name}={size}").into()]);
                }
                if schedule.regions().len() != schedule.graph().schedule(Fusion::On).regions().len()
                {
                    words.push("--no-fuse".into());
                }
            }
            Kind::Family(problem) => {
                words.push(problem.name().into());
                for setting in problem.settings() {
                    words.extend(["--set".into(), setting.into()]);
                }
            }
        }
        words
    }

    pub fn inputs(&self) -> &[Operand] {
        &self.operands[..self.inputs]
    }

    pub fn outputs(&self) -> &[Operand] {
        &self.operands[self.inputs..]
    }

    pub fn updates(&self) -> &[Update] {
        if let Kind::Graph(schedule, _) = &self.kind {
            schedule.updates()
        } else {
            &[]
        }
    }

    /// Its launches, given the choice of those for each operator in it.
    pub fn plan(
        &self,
        dispatch: impl Fn(&dyn Operator) -> Result<Dispatch, ProblemError>,
    ) -> Result<Plan> {
        match &self.kind {
            Kind::Graph(schedule, sizes) => Ok(schedule.plan_with(sizes, dispatch)?),
            Kind::Family(problem) => {
                Ok(plan_of(dispatch(&**problem)?, |arg| problem.input_of(arg)))
            }
        }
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
        let (name, bytes) = (|index: usize| &self.operands[index].name, &self.bytes);
        if (inputs, buffers.len()) != (self.inputs, bytes.len()) {
            let (wanted, given) = (self.outputs().len(), buffers.len() - inputs);
            return Some(format!(
                "it has {} inputs and {wanted} outputs, not {inputs} and {given}",
                self.inputs
            ));
        }
        if let Some(index) =
            (0..bytes.len()).find(|&index| (buffers[index].bytes() as u64) < bytes[index])
        {
            let (wanted, given) = (bytes[index], buffers[index].bytes());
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

/// One operator's launches as a plan. `input_of` numbers its inputs and a GEMM's matrices.
pub(crate) fn plan_of(dispatch: Dispatch, input_of: impl Fn(Arg) -> Option<usize>) -> Plan {
    let resolve = |arg| match arg {
        Arg::Input(_) | Arg::A | Arg::B => StepArg::Address(
            Place::Input(input_of(arg).expect("every input has a number")),
            0,
        ),
        Arg::Output(index) => StepArg::Address(Place::Output(index), 0),
        Arg::Scratch(offset) => StepArg::Address(Place::Workspace, offset),
        Arg::BadIndexWord => StepArg::BadIndexWord,
        Arg::I32(value) => StepArg::I32(value),
        Arg::I64(value) => StepArg::I64(value),
        Arg::F32(value) => StepArg::F32(value),
    };
    let step = |Launch { spec, grid, args }| Step {
        region: 0,
        spec,
        grid,
        args: args.into_iter().map(resolve).collect(),
    };
    Plan {
        steps: dispatch.launches.into_iter().map(step).collect(),
        workspace_bytes: dispatch.scratch_bytes,
    }
}

//! A library operator's launches, on a device.

use rocke_fusion::{Place, Plan, Step, StepArg};
use rocke_kernels::{Arg, Dispatch, Launch};
use rocke_runtime::{Buffer, Device, Stream};
use smallvec::SmallVec;

use crate::loader::{LoadedPlan, Loader};
use crate::{Engine, Error, Result};

/// A [`Dispatch`] with its kernels loaded.
///
/// It serves operators over any strides, and so cannot check the size of a buffer. For row-major tensors, an
/// [`Executable`](crate::Executable) does.
#[derive(Debug)]
pub struct Launches {
    loaded: LoadedPlan,
    /// How many inputs and outputs its launches name.
    counts: [usize; 2],
    /// How many of those inputs are a GEMM's A and B, which the plan numbers first.
    matrices: usize,
}

impl Engine {
    /// Compiles and loads the kernels of an operator's dispatch.
    pub fn launches(&self, dispatch: Dispatch, device: &Device) -> Result<Launches> {
        let has_matrices = dispatch
            .launches
            .iter()
            .any(|launch| launch.args.contains(&Arg::A));
        let matrices = if has_matrices { 2 } else { 0 };
        let plan = plan_of(dispatch, matrices);
        let mut counts = [0; 2];
        for arg in plan.steps.iter().flat_map(|step| &step.args) {
            match *arg {
                StepArg::Address(Place::Input(index), _) => counts[0] = counts[0].max(index + 1),
                StepArg::Address(Place::Output(index), _) => counts[1] = counts[1].max(index + 1),
                _ => {}
            }
        }
        Ok(Launches {
            loaded: Loader::new(self, device, None)?.load(plan)?,
            counts,
            matrices,
        })
    }
}

impl Launches {
    /// Queues them. Each buffer starts at its view's first element and covers the view. A GEMM's A and B come after
    /// its other `inputs`.
    pub fn run(&self, stream: &Stream, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let ([wanted_inputs, wanted_outputs], given) = (self.counts, [inputs.len(), outputs.len()]);
        if given[0] < wanted_inputs || given[1] < wanted_outputs {
            return Err(Error::Buffers {
                name: self.loaded.plan.steps[0].spec.name(),
                problem: format!(
                    "it has {wanted_inputs} inputs and {wanted_outputs} outputs, not {} and {}",
                    given[0], given[1]
                ),
            });
        }
        let mut inputs = SmallVec::<[&Buffer; 16]>::from_slice(inputs);
        inputs.rotate_right(self.matrices);
        let bytes = self.loaded.plan.workspace_bytes as usize;
        let workspace = (bytes > 0).then(|| stream.workspace(bytes)).transpose()?;
        self.loaded
            .launch(stream, &inputs, outputs, workspace.as_ref())
    }
}

/// One operator's launches as a plan. Its first inputs are a GEMM's A and B, if it has those `matrices`.
fn plan_of(dispatch: Dispatch, matrices: usize) -> Plan {
    let resolve = |arg| match arg {
        Arg::A => StepArg::Address(Place::Input(0), 0),
        Arg::B => StepArg::Address(Place::Input(1), 0),
        Arg::Input(index) => StepArg::Address(Place::Input(matrices + index), 0),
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

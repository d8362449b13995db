//! What every kind of problem has in common.

use std::fmt;
use std::sync::Arc;

use rocke_ir::Kernel;

use crate::{Arg, Dispatch, Launch, Machine, Problem, ProblemError, Spec, Tuning};

/// Work with its sizes and layouts known, for which there are kernels.
///
/// Its launches name tensors as `Arg::Input` and `Arg::Output`, in the order that its documentation gives.
pub trait Operator: fmt::Debug + Send + Sync {
    /// Chooses its kernels, and builds none of them. `general` ones assume least about sizes, strides and alignment.
    fn dispatch_as(&self, machine: Machine, general: bool) -> Result<Dispatch, ProblemError>;

    /// The kernels that suit it best.
    fn dispatch(&self, machine: Machine) -> Result<Dispatch, ProblemError> {
        self.dispatch_as(machine, false)
    }

    /// The general kernels, which also serve work that differs in its sizes, strides and alignment.
    fn dispatch_general(&self, machine: Machine) -> Result<Dispatch, ProblemError> {
        self.dispatch_as(machine, true)
    }

    /// Like [`dispatch`](Self::dispatch), with some of the choices made by the caller, if it has such choices.
    fn dispatch_tuned(&self, machine: Machine, tuning: Tuning) -> Result<Dispatch, ProblemError> {
        match self.as_problem() {
            Some(problem) => problem.dispatch_tuned(machine, tuning),
            None => self.dispatch(machine),
        }
    }

    /// The problem, if it is one that a formula describes.
    fn as_problem(&self) -> Option<&Problem> {
        None
    }
}

/// One launch of a caller's own kernel.
#[derive(Clone, Debug)]
pub struct Authored {
    /// The kernel.
    pub kernel: Arc<Kernel>,
    /// Workgroups along each axis. With none, nothing is launched.
    pub grid: [u32; 3],
    /// One for each of its parameters.
    pub args: Vec<Arg>,
}

impl Operator for Authored {
    fn dispatch_as(&self, machine: Machine, _general: bool) -> Result<Dispatch, ProblemError> {
        if self.grid.contains(&0) {
            return Ok(Dispatch::default());
        }
        let spec = Spec::authored(machine.arch, self.kernel.clone())?;
        Ok(Launch {
            spec,
            grid: self.grid,
            args: self.args.clone(),
        }
        .into())
    }
}

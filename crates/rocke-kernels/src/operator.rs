//! What every kind of problem has in common.

use std::fmt;
use std::sync::Arc;

use rocke_ir::Kernel;

use crate::{Arg, Dispatch, Launch, Machine, Problem, ProblemError, Spec};

/// Work with its sizes and layouts known, for which there are kernels.
///
/// Its launches name tensors as `Arg::Input` and `Arg::Output`, in the order that its documentation gives.
pub trait Operator: fmt::Debug + Send + Sync {
    /// Chooses the kernels that suit it. It builds none of them.
    fn dispatch(&self, machine: Machine) -> Result<Dispatch, ProblemError>;

    /// Like [`dispatch`](Self::dispatch), with the kernels that assume least about sizes and alignment.
    fn dispatch_general(&self, machine: Machine) -> Result<Dispatch, ProblemError>;

    /// The problem, if it is one that a formula describes.
    fn as_problem(&self) -> Option<&Problem> {
        None
    }
}

impl Operator for Problem {
    fn dispatch(&self, machine: Machine) -> Result<Dispatch, ProblemError> {
        Problem::dispatch(self, machine)
    }

    fn dispatch_general(&self, machine: Machine) -> Result<Dispatch, ProblemError> {
        Problem::dispatch_general(self, machine)
    }

    fn as_problem(&self) -> Option<&Problem> {
        Some(self)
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
    fn dispatch(&self, machine: Machine) -> Result<Dispatch, ProblemError> {
        if self.grid.contains(&0) {
            return Ok(Dispatch::default());
        }
        let spec = Spec::authored(machine.arch, self.kernel.clone())?;
        Ok(Launch { spec, grid: self.grid, args: self.args.clone() }.into())
    }

    fn dispatch_general(&self, machine: Machine) -> Result<Dispatch, ProblemError> {
        self.dispatch(machine)
    }
}

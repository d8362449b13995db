//! What every kind of problem has in common.

use std::fmt;

use crate::{Dispatch, Machine, Problem, ProblemError};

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

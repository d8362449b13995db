//! The error of everything that is chosen before a kernel is built.

/// Why a tile, a configuration or an operator's tensors will not do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProblemError(String);

impl From<String> for ProblemError {
    fn from(reason: String) -> Self {
        Self(reason)
    }
}

impl From<&str> for ProblemError {
    fn from(reason: &str) -> Self {
        Self(reason.to_owned())
    }
}

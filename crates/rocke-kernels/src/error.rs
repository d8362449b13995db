//! Refusing a problem.

use rocke_arch::Scalar;
use rocke_tile::ProblemError;

pub(crate) type Result<T = ()> = std::result::Result<T, ProblemError>;

pub(crate) fn require(holds: bool, message: impl FnOnce() -> String) -> Result {
    if holds { Ok(()) } else { Err(message().into()) }
}

pub(crate) fn require_dtype(what: &str, dtype: Scalar, allowed: &[Scalar]) -> Result {
    require(allowed.contains(&dtype), || {
        let names: Vec<_> = allowed.iter().map(|dtype| dtype.name()).collect();
        format!("{what} is {dtype}, but must be one of {}", names.join(", "))
    })
}

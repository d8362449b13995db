//! Long work without the GIL, which Ctrl-C stops.

use pyo3::prelude::*;
use rocke::arch::host::{self, Interruption, Observer};

/// Python runs a signal's handler only when its main thread asks, so work that it has left must ask for it.
struct Signals;

impl Observer for Signals {
    fn poll(&self) -> Result<(), Interruption> {
        Ok(Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))?)
    }
}

/// Like [`Python::detach`], except that `work` stops when a signal's handler raises, as that of SIGINT does.
#[inline]
pub fn detach<T: Send>(py: Python<'_>, work: impl FnOnce() -> PyResult<T> + Send) -> PyResult<T> {
    let outcome = py.detach(|| host::observe(&Signals, work));
    outcome.unwrap_or_else(|reason| {
        Err(*reason
            .downcast()
            .expect("`Signals` stops work only for an exception"))
    })
}

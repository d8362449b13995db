//! Finds the fastest configuration of a problem on a device, and keeps it in a file that can be shipped.
//!
//! ```no_run
//! use rocke::tune::Tunings;
//! use rocke::{Device, Engine, Graph};
//!
//! let engine = Engine::new().with_tunings(Tunings::read("model.tuning.json".as_ref())?);
//! let graph = Graph::parse("graph g(a: f16[M, 4096], b: f16[4096, 4096]) { return a @ b.T }")?;
//! let program = engine.program(&graph, &Device::open(None)?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod file;
mod key;
mod trial;
mod usage;
mod version1;

pub use file::{Outcome, Record, Tunings};
pub use key::Key;
use rocke_kernels::{Machine, Problem, Tuning};
pub use trial::Trial;
pub(crate) use usage::Tuner;
pub use usage::Usage;

use crate::{Device, Engine, KernelSource, Result};

fn machine(device: &Device) -> Machine {
    Machine {
        arch: device.arch(),
        compute_units: device.compute_units(),
    }
}

/// The candidates for `problem` that are not `done` and are worth a trial, compiled on every core.
///
/// Those that do not verify or that spill are left out, except for the default.
pub fn shortlist(
    engine: &Engine,
    device: &Device,
    problem: &Problem,
    done: impl Fn(&Tuning) -> bool,
) -> Result<Vec<Tuning>> {
    let mut candidates = problem.candidates(machine(device));
    candidates.retain(|(tuning, _)| !done(tuning));
    let launches = candidates
        .iter()
        .flat_map(|(_, dispatch)| &dispatch.launches);
    let kernels: Vec<_> = launches
        .map(|launch| (KernelSource::from(launch.spec.clone()), device.target()))
        .collect();
    let mut is_lean = engine.compile_each(&kernels)?.into_iter().map(|artifact| {
        artifact.is_ok_and(|artifact| {
            artifact
                .object()
                .iter()
                .flat_map(|it| it.kernels())
                .all(|it| it.metadata.scratch_bytes == 0)
        })
    });
    candidates.retain(|(tuning, dispatch)| {
        let unfit = is_lean
            .by_ref()
            .take(dispatch.launches.len())
            .filter(|is_lean| !is_lean)
            .count();
        unfit == 0 || *tuning == Tuning::default()
    });
    Ok(candidates.into_iter().map(|(tuning, _)| tuning).collect())
}

//! What users store outlives the build that wrote it. `tests/released` has the first release's files.

mod bundles;
mod sources;
mod tunings;

use std::path::{Path, PathBuf};

use rocke::runtime::{Cache, Compiler, Environment};
use rocke::{Engine, Sizes};

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("released")
        .join(name)
}

/// It leaves the user's cache alone.
fn engine() -> Engine {
    Engine::with_cache(Cache::in_memory(Compiler::new(Environment::current())))
}

fn rows(count: u64) -> Sizes {
    Sizes::from([("M".into(), count)])
}

/// Runs a graph with this many rows on the emulator, holds it to the reference, and gives its kernels.
fn run_and_check(
    engine: &Engine,
    graph: &rocke::Graph,
    device: &str,
    count: u64,
) -> Result<Vec<rocke::kernels::Spec>, rocke::Error> {
    let device = rocke_tests::open(device);
    let sizes = rows(count);
    let program = engine.program(graph, &device)?;
    let plan = program.prepare(&sizes)?;
    let inputs = graph.random_inputs(&sizes, 0, |_| None)?;
    let expected = graph.reference_on(device.arch(), &sizes, &inputs)?;
    program
        .check(&expected, &sizes, &inputs, &program.run(&inputs)?)?
        .require()
        .unwrap();
    Ok(plan.steps.into_iter().map(|step| step.spec).collect())
}

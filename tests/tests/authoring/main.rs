//! Kernels as their authors write them: typed values and launches, the tile helpers and the docs' code.

mod examples;
mod language;
mod mistakes;
mod packed;
mod pages;
mod pipelines;
mod printing;
mod released;
mod slices;
mod tiles;
mod tutorial;
mod typed;
mod unsigned;
mod views;

use std::sync::LazyLock;

use rocke::ir::typed::Parameters;
use rocke::prelude::*;
use rocke::{TypedKernel, arch::validate_arch, ir::verify};

/// The test devices. Of the emulators, one for each generation.
fn devices() -> Vec<Device> {
    let mut seen = std::collections::HashSet::new();
    rocke_tests::devices()
        .into_iter()
        .filter(|device| seen.insert(device.arch().isa()))
        .collect()
}

fn load<P: Parameters>(kernel: &Definition<P>, device: &Device) -> TypedKernel<P> {
    static ENGINE: LazyLock<Engine> = LazyLock::new(Engine::new);
    ENGINE
        .load_typed(kernel, device)
        .unwrap_or_else(|error| panic!("{error}"))
}

/// The verifier's first complaint, which must point at `line` of `file`.
#[track_caller]
fn complaint<P: Parameters>(kernel: &Definition<P>, line: u32) -> String {
    let arch = validate_arch(Some("gfx942")).unwrap().arch();
    let error = verify((**kernel.kernel()).clone(), arch).unwrap_err();
    let (first, file) = (&error.diagnostics[0], std::panic::Location::caller().file());
    assert_eq!(
        (first.loc.file, first.loc.line),
        (Some(file), line),
        "{error}"
    );
    first.message.clone()
}

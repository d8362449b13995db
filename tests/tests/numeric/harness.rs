//! Choosing devices, and running a graph on them.

use std::collections::HashMap;
use std::sync::LazyLock;

use rocke::arch::{Vendor, known_arches};
use rocke::fusion::Check;
use rocke::runtime::{Cache, Compiler, Environment};
use rocke::{Device, Engine, Fusion, Graph, HostTensor, Scalar, Sizes};

pub const FLOATS: [Scalar; 3] = [Scalar::F16, Scalar::Bf16, Scalar::F32];

/// Shared, so that a kernel compiles once. It leaves the user's cache alone.
pub static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::with_cache(Cache::in_memory(Compiler::new(Environment::current()))));

static SETTING: LazyLock<Option<String>> = LazyLock::new(|| {
    std::env::var("ROCKE_TEST_DEVICE")
        .ok()
        .filter(|names| !names.trim().is_empty())
});

/// Every device under test.
pub static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
    let amd = known_arches()
        .iter()
        .filter(|arch| arch.vendor() == Vendor::Amd);
    let expand = |name: &str| match name.trim() {
        "emu" => amd.clone().map(|arch| format!("emu:{arch}")).collect(),
        name => vec![name.to_owned()],
    };
    let names = SETTING
        .as_deref()
        .unwrap_or("emu,fake-hip:gfx942")
        .split(',')
        .flat_map(expand);
    names.map(|name| rocke_tests::open(&name)).collect()
});

/// The devices whose turn it is to run the case called `name`.
pub fn devices_for(name: &str) -> &'static [Device] {
    if SETTING.is_some() {
        return &DEVICES;
    }
    // Half of the turns go to each wave size, although more architectures have one than the other.
    let mut rng = fastrand::Rng::with_seed(
        name.bytes()
            .fold(0, |hash: u64, byte| hash.rotate_left(7) ^ u64::from(byte)),
    );
    let wave_size = if rng.bool() { 32 } else { 64 };
    let alike: Vec<_> = DEVICES
        .iter()
        .filter(|device| device.arch().wave_size() == wave_size)
        .collect();
    std::slice::from_ref(alike[rng.usize(..alike.len())])
}

pub fn parse(inputs: &str, body: &str) -> Graph {
    Graph::parse(&format!("graph g({inputs}) {{\n{body}\n}}"))
        .unwrap_or_else(|error| panic!("{error}"))
}

pub fn sizes(values: &[(&str, u64)]) -> Sizes {
    values
        .iter()
        .map(|&(name, value)| (name.to_owned(), value))
        .collect()
}

/// A graph with its inputs.
pub struct Case {
    pub graph: Graph,
    pub sizes: Sizes,
    pub inputs: Vec<HostTensor>,
}

impl Case {
    pub fn random(graph: Graph, values: &[(&str, u64)]) -> Self {
        let sizes = sizes(values);
        Self {
            inputs: graph.random_inputs(&sizes, 0, |_| None).unwrap(),
            graph,
            sizes,
        }
    }

    pub fn given(graph: Graph, inputs: Vec<HostTensor>) -> Self {
        Self {
            sizes: graph.sizes_of(Sizes::new(), &inputs).unwrap(),
            graph,
            inputs,
        }
    }

    /// Runs fused on the devices whose turn it is, and requires a pass that means something.
    pub fn passes(&self) {
        self.passes_on(devices_for(&format!("{}{:?}", self.graph, self.sizes)));
    }

    pub fn passes_on(&self, devices: &[Device]) {
        for check in self.run(&ENGINE, Fusion::On, devices) {
            assert!(
                check.is_conclusive(),
                "{check}\n{}with {:?}",
                self.graph,
                self.sizes
            );
        }
    }

    /// Requires a pass.
    pub fn run(&self, engine: &Engine, fusion: Fusion, devices: &[Device]) -> Vec<Check> {
        let Self {
            graph,
            sizes,
            inputs,
        } = self;
        let (mut references, mut checks) = (HashMap::new(), Vec::new());
        for device in devices {
            let expected = references
                .entry(device.arch().isa())
                .or_insert_with(|| graph.reference_on(device.arch(), sizes, inputs).unwrap());
            let fail = |what: &dyn std::fmt::Display| -> ! {
                panic!(
                    "{what}\n{graph}with {sizes:?} and fusion {fusion:?}, on {}",
                    device.name()
                )
            };
            let mut run = || {
                let program = engine.program_with(graph.schedule(fusion), device, None)?;
                let outputs = program.run_with(sizes, inputs)?;
                let verdict = program.check(expected, sizes, inputs, &outputs)?;
                checks.extend(if verdict.steps.is_empty() {
                    verdict.outputs
                } else {
                    verdict.steps
                });
                Ok(())
            };
            run().unwrap_or_else(|error: rocke::Error| fail(&error));
            if let Some(check) = checks.iter().find(|check| !check.passed()) {
                fail(check);
            }
        }
        checks
    }
}

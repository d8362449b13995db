//! Triton's code objects, with the checks on, against f64 references.

use std::path::Path;

use rocke_arch::Scalar::{self, Bf16, F16};
use rocke_emu::{Launch, Memory, Options};
use rocke_object::CodeObject;

use crate::harness::{decode, download, upload};

struct Case {
    kernel: &'static str,
    element: Scalar,
    groups: u32,
    /// On gfx950, and elsewhere.
    lds: [u32; 2],
    inputs: Vec<Vec<f64>>,
    scalars: Vec<u32>,
    expected: Vec<f64>,
}

fn random(seed: u64, element: Scalar, len: usize, size: f64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len)
        .map(|_| element.round(size * (2.0 * random.f64() - 1.0)))
        .collect()
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn softmax(row: &[f64]) -> Vec<f64> {
    let sum: f64 = row.iter().map(|x| x.exp()).sum();
    row.iter().map(|x| x.exp() / sum).collect()
}

impl Case {
    fn check(&self) {
        let peers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/peers/hsaco");
        assert!(
            peers.is_dir(),
            "Triton's code objects are not at {}",
            peers.display()
        );
        for arch in ["gfx942", "gfx950", "gfx1201"] {
            let bytes =
                std::fs::read(peers.join(arch).join(self.kernel).with_extension("hsaco")).unwrap();
            let source = CodeObject::parse(&*bytes).unwrap().kernels()[0].clone();
            let kernel = decode(&bytes, &source.name);
            assert_eq!(kernel.unsupported().collect::<Vec<_>>(), []);

            let memory = Memory::new();
            let encode = |&x: &f64| (self.element.encode(x) as u16).to_le_bytes();
            let place = |input: &Vec<f64>| {
                upload(&memory, &input.iter().flat_map(encode).collect::<Vec<_>>())
            };
            let output = memory.allocate(2 * self.expected.len() as u64).unwrap();
            let mut arguments: Vec<u8> = self
                .inputs
                .iter()
                .map(place)
                .chain([output])
                .flat_map(u64::to_le_bytes)
                .collect();
            arguments.extend(self.scalars.iter().flat_map(|scalar| scalar.to_le_bytes()));
            arguments.resize(arguments.len().next_multiple_of(8) + 16, 0);
            let launch = Launch {
                grid: [self.groups, 1, 1],
                block: [source.metadata.max_workgroup_size, 1, 1],
                dynamic_lds: self.lds[usize::from(arch != "gfx950")],
                arguments: &arguments,
            };
            kernel
                .launch(&memory, &launch, &Options::default())
                .unwrap_or_else(|error| panic!("{arch}: {error}"));

            let typical = (dot(&self.expected, &self.expected) / self.expected.len() as f64).sqrt();
            let output = download(&memory, output, 2 * self.expected.len());
            for (at, (&bits, want)) in output.as_chunks().0.iter().zip(&self.expected).enumerate() {
                let got = self.element.decode(u16::from_le_bytes(bits).into());
                let tolerance = 2.0 * self.element.epsilon() * (want.abs() + typical);
                assert!(
                    (got - want).abs() <= tolerance,
                    "{arch}: element {at} is {got}, not {want}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs ../shared/peers"]
fn silu_mul() {
    let inputs = vec![random(1, F16, 3008, 4.0), random(2, F16, 3008, 4.0)];
    let expected = inputs[0]
        .iter()
        .zip(&inputs[1])
        .map(|(&x, y)| x * sigmoid(x) * y)
        .collect();
    Case {
        kernel: "silu_mul",
        element: F16,
        groups: 2,
        lds: [0; 2],
        inputs,
        scalars: vec![3008],
        expected,
    }
    .check();
}

#[test]
#[ignore = "needs ../shared/peers"]
fn row_softmax() {
    let inputs = vec![random(3, F16, 2 * 4096, 3.0)];
    let expected = inputs[0].chunks(4096).flat_map(softmax).collect();
    Case {
        kernel: "softmax",
        element: F16,
        groups: 2,
        lds: [16; 2],
        inputs,
        scalars: vec![4096],
        expected,
    }
    .check();
}

#[test]
#[ignore = "needs ../shared/peers"]
fn rmsnorm() {
    let inputs = vec![random(4, Bf16, 2 * 4096, 3.0), random(5, Bf16, 4096, 1.0)];
    let normalise = |row: &[f64]| {
        let scale = (dot(row, row) / 4096.0 + 0.25).sqrt().recip();
        row.iter()
            .zip(&inputs[1])
            .map(|(x, weight)| x * scale * weight)
            .collect::<Vec<_>>()
    };
    let (expected, scalars) = (
        inputs[0].chunks(4096).flat_map(normalise).collect(),
        vec![4096, 0.25f32.to_bits()],
    );
    Case {
        kernel: "rmsnorm",
        element: Bf16,
        groups: 2,
        lds: [16; 2],
        inputs,
        scalars,
        expected,
    }
    .check();
}

#[test]
#[ignore = "needs ../shared/peers"]
fn gemms() {
    let inputs = vec![
        random(6, F16, 240 * 256, 0.5),
        random(7, F16, 208 * 256, 0.5),
        random(8, F16, 208, 1.0),
    ];
    let gelu = |x: f64| x * sigmoid(x * (1.595_769_121_6 + 0.071_354_816_3 * x * x));
    let row = |a: &[f64]| {
        inputs[1]
            .chunks(256)
            .zip(&inputs[2])
            .map(|(b, bias)| gelu(dot(a, b) + bias))
            .collect::<Vec<_>>()
    };
    let (expected, scalars) = (
        inputs[0].chunks(256).flat_map(row).collect(),
        vec![240, 208, 256, 256, 256, 208],
    );
    let small = Case {
        kernel: "gemm128",
        element: F16,
        groups: 4,
        lds: [66528, 32768],
        inputs,
        scalars,
        expected,
    };
    small.check();
    Case {
        kernel: "gemm256",
        groups: 1,
        lds: [133088, 65536],
        ..small
    }
    .check();
}

#[test]
#[ignore = "needs ../shared/peers"]
fn attention() {
    let inputs: Vec<_> = (9..12)
        .map(|seed| random(seed, Bf16, 256 * 128, 1.0))
        .collect();
    let attend = |(row, query): (usize, &[f64])| {
        let scores: Vec<f64> = inputs[1]
            .chunks(128)
            .take(row + 1)
            .map(|key| 0.25 * dot(query, key))
            .collect();
        let weights = softmax(&scores);
        let column = |at: usize| {
            weights
                .iter()
                .zip(inputs[2].chunks(128))
                .map(|(weight, value)| weight * value[at])
                .sum()
        };
        (0..128).map(column).collect::<Vec<f64>>()
    };
    let expected = inputs[0].chunks(128).enumerate().flat_map(attend).collect();
    let scalars = vec![32768, 128, 0.25f32.to_bits()];
    Case {
        kernel: "attention",
        element: Bf16,
        groups: 2,
        lds: [32768; 2],
        inputs,
        scalars,
        expected,
    }
    .check();
}

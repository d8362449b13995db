//! `rocke launch` and `rocke inspect`, on our own code objects and on those that Triton built.

mod desk;

use std::path::Path;

use desk::Desk;
use rocke::Scalar::{Bf16, F16, F32};
use rocke::runtime::{Compiler, Environment};
use rocke::{HostTensor, Scalar};
use rocke_fake_hip::{Config, FakeHip};
use serde_json::Value;

impl Desk {
    /// It starts with `k.hsaco`, whose one kernel stores `x[i] * factor` to `out[i]`.
    fn with_scale() -> Self {
        let ir = r#"
            target triple = "amdgcn-amd-amdhsa"
            define amdgpu_kernel void @scale(ptr addrspace(1) %x, ptr addrspace(1) %out, float %factor) {
                %i = call i32 @llvm.amdgcn.workitem.id.x()
                %from = getelementptr float, ptr addrspace(1) %x, i32 %i
                %to = getelementptr float, ptr addrspace(1) %out, i32 %i
                %value = load float, ptr addrspace(1) %from
                %scaled = fmul float %value, %factor
                store float %scaled, ptr addrspace(1) %to
                ret void
            }"#;
        let desk = Self::new();
        desk.compile("k.hsaco", ir);
        desk.save("x.npy", &HostTensor::from_fn(F32, &[4], |i| i as f64));
        desk
    }

    fn compile(&self, name: &str, ir: &str) {
        let artifact = Compiler::new(Environment::current()).compile(ir, "gfx942".parse().unwrap()).unwrap();
        std::fs::write(self.path(name), artifact.code().bytes()).unwrap();
    }
}

const SCALE: &str = "launch k.hsaco --device emu:gfx942 --grid 1 --block 4";

#[test]
fn a_launch_writes_its_output_and_its_profile() {
    let desk = Desk::with_scale();
    desk.save("a:b.npy", &HostTensor::from_fn(Scalar::F64, &[2, 2], |i| i as f64));
    let report = desk.succeeds(&format!("{SCALE} in:a:b.npy:f32 out:y.npy:f32:5 f32:-0.5 --profile --json"));
    assert_eq!(desk.values("y.npy"), [0.0, -0.5, -1.0, -1.5, 0.0]);
    let profile = &serde_json::from_str::<Value>(&report).unwrap()["profile"];
    assert_eq!((&profile["waves"], &profile["global_stores"]["bytes"]), (&1.into(), &16.into()));
}

#[test]
fn a_launch_goes_to_the_first_gpu_through_hip() {
    let (desk, hip) = (Desk::with_scale(), FakeHip::install(&Config::with(&["gfx942:sramecc+:xnack-"])));
    let mut launch = desk.command("launch k.hsaco --grid 1,1,1 --block 4,1,1 in:x.npy out:y.npy:f32:4 f32:2");
    assert!(launch.env("ROCKE_HIP_LIB", hip.path()).status().unwrap().success());
    assert_eq!(desk.values("y.npy"), [0.0, 2.0, 4.0, 6.0]);
    assert_eq!(launch.arg("--profile").output().unwrap().status.code(), Some(1));
}

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let desk = Desk::with_scale();
    for (rest, code, expected) in [
        ("in:x.npy out:y.npy:f32:4", 1, "takes 3 arguments"),
        ("in:x.npy out:y.npy:f32:4 f64:2", 1, "must be a value of 4 bytes"),
        ("in:x.npy out:y.npy:f32:3 f32:2", 1, "lane 3"),
        ("null out:y.npy:f32:4 f32:2", 1, "global_load"),
        ("in:x.npy out:y.npy:f32:4 f32:2 --kernel scal", 1, "it has: scale"),
        ("in:x.npy out:y.npy:f32:4 f32:2 --lds 70000", 1, "70000 bytes of LDS"),
        ("in:w.npy out:y.npy:f32:4 f32:2", 1, "cannot read `w.npy`"),
        ("in:x.npy out:y.npy:f32:99999999999999999 f32:2", 1, "out of memory"),
        ("in:x.npy out:y.npy f32:2", 2, "out:FILE.npy:TYPE:COUNT"),
        ("in:x.npy out:y.npy:f32:4 2", 2, "TYPE:VALUE"),
        ("in:x.npy out:y.npy:f32:4 i32:2147483648", 2, "not a value of type i32"),
        ("in:x.npy out:y.npy:f32:4 u32:-1", 2, "not a value of type u32"),
        ("in:x.npy out:y.npy:f32:4 f32:1e39", 2, "not a value of type f32"),
    ] {
        desk.fails(&format!("{SCALE} {rest}"), code, expected);
    }
    desk.fails("launch k.hsaco --device emu:gfx942 --grid 0 --block 4", 2, "sizes from 1");
    desk.fails("launch k.hsaco --device emu:gfx950 --grid 1 --block 4", 1, "code for gfx942 cannot run on");
}

#[test]
fn one_of_several_kernels_is_chosen_and_an_endless_one_is_stopped() {
    let desk = Desk::with_scale();
    let ir = r#"
        target triple = "amdgcn-amd-amdhsa"
        define amdgpu_kernel void @idle() { ret void }
        define amdgpu_kernel void @spin() {
        start:
            br label %again
        again:
            %turn = phi i32 [0, %start], [%next, %again]
            %next = add i32 %turn, 1
            call void asm sideeffect "", "s"(i32 %next)
            br label %again
        }"#;
    desk.compile("two.hsaco", ir);
    let launch = "launch two.hsaco --device emu:gfx942 --grid 3 --block 1";
    desk.fails(launch, 1, "several kernels: idle, spin");
    desk.succeeds(&format!("{launch} --kernel idle --shuffle 1"));
    desk.fails(&format!("{launch} --kernel spin --budget 5000"), 1, "has not ended after 5000");
}

#[test]
fn truncated_and_foreign_files_get_a_clear_error() {
    let desk = Desk::with_scale();
    std::fs::write(desk.path("cut.hsaco"), &std::fs::read(desk.path("k.hsaco")).unwrap()[..1000]).unwrap();
    std::fs::write(desk.path("empty.hsaco"), "").unwrap();
    std::os::unix::fs::symlink("/bin/sh", desk.path("host.hsaco")).unwrap();
    for (file, expected) in [
        ("cut.hsaco", "truncated"),
        ("empty.hsaco", "not an ELF file"),
        ("x.npy", "not an ELF file"),
        ("host.hsaco", "it is an ELF file for"),
        ("missing.hsaco", "cannot read `missing.hsaco`"),
    ] {
        desk.fails(&format!("inspect {file}"), 1, expected);
        desk.fails(&format!("launch {file} --device emu:gfx942 --grid 1 --block 1"), 1, expected);
    }
}

#[test]
fn inspect_reports_resources_occupancy_and_instructions() {
    let desk = Desk::with_scale();
    let report: Value =
        serde_json::from_str(&desk.succeeds("inspect k.hsaco --json --block 256 --lds 40000")).unwrap();
    let kernel = &report["kernels"][0];
    assert_eq!(
        (&kernel["name"], &kernel["lds_bytes"], &kernel["scratch_bytes"]),
        (&"scale".into(), &0.into(), &0.into())
    );
    assert!(kernel["vgprs"].as_u64() > Some(0) && kernel["sgprs"].as_u64() > Some(0));
    assert_eq!(kernel["instruction_mix"]["vector_memory"], 2);
    assert_eq!(kernel["occupancy"]["limited_by"], "LDS");
    assert!(desk.succeeds("inspect k.hsaco").contains("8 of 8 waves per SIMD"));
}

/// One of Triton's kernels, with inputs and the result that they must give.
struct Peer {
    grid: u32,
    inputs: Vec<HostTensor>,
    output: Scalar,
    scalars: &'static str,
    /// Dynamic LDS, and what it is on gfx950.
    lds: (u32, u32),
    expected: Vec<f64>,
}

impl Peer {
    fn named(name: &str) -> Self {
        let mut random = fastrand::Rng::with_seed(7);
        let mut make = |dtype, lens: &[u64], scale: f64| {
            let inputs = Vec::from_iter(
                lens.iter().map(|&len| HostTensor::from_fn(dtype, &[len], |_| scale * (random.f64() - 0.5))),
            );
            let values = Vec::from_iter(inputs.iter().map(|input| Vec::from_iter(input.values())));
            (inputs, values)
        };
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let softmax = |row: &[f64]| {
            let sum: f64 = row.iter().map(|x| x.exp()).sum();
            Vec::from_iter(row.iter().map(|x| x.exp() / sum))
        };
        match name {
            "silu_mul" => {
                let (inputs, v) = make(F16, &[3008, 3008], 8.0);
                let expected = v[0].iter().zip(&v[1]).map(|(&x, y)| x * sigmoid(x) * y).collect();
                Self { grid: 2, inputs, output: F16, scalars: "i32:3008", lds: (0, 0), expected }
            }
            "softmax" => {
                let (inputs, v) = make(F16, &[2 * 4096], 4.0);
                let expected = v[0].chunks(4096).flat_map(softmax).collect();
                Self { grid: 2, inputs, output: F16, scalars: "i32:4096", lds: (16, 16), expected }
            }
            "rmsnorm" => {
                let (inputs, v) = make(Bf16, &[2 * 4096, 4096], 4.0);
                let expected = v[0].chunks(4096).flat_map(|row| {
                    let root = (dot(row, row) / 4096.0 + 0.25).sqrt();
                    row.iter().zip(&v[1]).map(move |(x, w)| x / root * w)
                });
                Self {
                    grid: 2,
                    inputs,
                    output: Bf16,
                    scalars: "i32:4096 f32:0.25",
                    lds: (16, 16),
                    expected: expected.collect(),
                }
            }
            "gemm128" | "gemm256" => {
                let (inputs, v) = make(F16, &[240 * 256, 208 * 256, 208], 1.0);
                let gelu = |x: f64| x * sigmoid(x * (1.5957691216 + 0.0713548163 * x * x));
                let expected = v[0]
                    .chunks(256)
                    .flat_map(|a| v[1].chunks(256).zip(&v[2]).map(|(b, bias)| gelu(dot(a, b) + bias)));
                let (grid, lds) = if name == "gemm128" { (4, (32768, 66528)) } else { (1, (65536, 133088)) };
                let scalars = "i32:240 i32:208 i32:256 i32:256 i32:256 i32:208";
                Self { grid, inputs, output: F16, scalars, lds, expected: expected.collect() }
            }
            _ => {
                let (inputs, v) = make(Bf16, &[256 * 128; 3], 4.0);
                let mut expected = Vec::new();
                for (row, query) in v[0].chunks(128).enumerate() {
                    let weights = softmax(&Vec::from_iter(
                        v[1].chunks(128).take(row + 1).map(|key| 0.125 * dot(query, key)),
                    ));
                    expected.extend((0..128).map(|at| {
                        weights.iter().zip(v[2].chunks(128)).map(|(p, value)| p * value[at]).sum::<f64>()
                    }));
                }
                let scalars = "i32:32768 i32:128 f32:0.125";
                Self { grid: 2, inputs, output: Bf16, scalars, lds: (32768, 32768), expected }
            }
        }
    }
}

fn tritons_objects_give_right_numbers(arch: &str) {
    let objects = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/peers/hsaco").join(arch);
    if !objects.exists() {
        return eprintln!("skipped: there are no Triton code objects at {}", objects.display());
    }
    let desk = Desk::with_scale();
    for name in ["silu_mul", "softmax", "rmsnorm", "gemm128", "gemm256", "attention"] {
        let Peer { grid, inputs, output, scalars, lds, expected } = Peer::named(name);
        std::fs::copy(objects.join(format!("{name}.hsaco")), desk.path(name)).unwrap();
        let report: Value = serde_json::from_str(&desk.succeeds(&format!("inspect {name} --json"))).unwrap();
        assert_eq!(report["kernels"][0]["instruction_mix"]["other"], Value::Null, "{name}");
        let block = &report["kernels"][0]["max_workgroup_size"];
        let lds = if arch == "gfx950" { lds.1 } else { lds.0 };
        let mut line = format!("launch {name} --device emu:{arch} --grid {grid} --block {block} --lds {lds}");
        for (at, input) in inputs.iter().enumerate() {
            desk.save(&format!("{at}.safetensors"), input);
            line += &format!(" in:{at}.safetensors");
        }
        desk.succeeds(&format!("{line} out:y.npy:{output}:{} {scalars} null null", expected.len()));

        // One rounding of the result, and for attention another of each weight.
        let typical = expected.iter().map(|x| x.abs()).sum::<f64>() / expected.len() as f64;
        for (at, (found, expected)) in desk.values("y.npy").into_iter().zip(expected).enumerate() {
            let allowed = output.epsilon() * (expected.abs() + 2.0 * typical);
            assert!((found - expected).abs() <= allowed, "{name}[{at}] is {found}, not {expected}");
        }
    }
}

#[test]
fn triton_on_gfx942() {
    tritons_objects_give_right_numbers("gfx942");
}

#[test]
fn triton_on_gfx950() {
    tritons_objects_give_right_numbers("gfx950");
}

#[test]
fn triton_on_gfx1201() {
    tritons_objects_give_right_numbers("gfx1201");
}

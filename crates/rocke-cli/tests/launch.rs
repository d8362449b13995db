//! `rocke launch` and `rocke inspect`, on our own code objects and on those that Triton built.

mod desk;

use std::path::Path;

use desk::Desk;
use rocke::Scalar::{Bf16, F32};
use rocke::runtime::{Compiler, Environment};
use rocke::{Graph, HostTensor, Scalar, Sizes};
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
        let artifact = Compiler::new(Environment::current())
            .compile(ir, "gfx942".parse().unwrap())
            .unwrap();
        std::fs::write(self.path(name), artifact.code().bytes()).unwrap();
    }
}

const SCALE: &str = "launch k.hsaco --device emu:gfx942 --grid 1 --block 4";

#[test]
fn a_rir_file_prints_and_asserts() {
    let desk = Desk::new();
    let text = r#"rir 1
kernel count(%out: ptr(i32) write, %limit: i32) block(2) {
    %thread: i32 = thread_id[x]
    print["{} of {:u}"] %thread, %limit
    %fits: bool = icmp[ult] %thread, %limit
    assert["{} is too large"] %fits, %thread
    store[4, cached] %out, %limit
}"#;
    std::fs::write(desk.path("k.rir"), text).unwrap();
    let launch = "launch k.rir --device emu:gfx1201 --grid 1 out:y.npy:i32:1";
    desk.fails(
        &format!("{launch} i32:1"),
        1,
        "assertion failed in thread [1, 0, 0]: 1 is too large",
    );
    desk.fails(&format!("{launch} i32:1"), 1, "--> line 6, column 5");
    desk.fails(
        &format!("{launch} f32:1"),
        1,
        "(`limit`) must be of type i32",
    );
    desk.fails(
        &format!("{launch} i32:2 --block 4"),
        1,
        "workgroups of [2, 1, 1]",
    );

    let output = desk
        .command(&format!("{launch} u32:2 --json"))
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "`count` printed:\n\
         workgroup [0, 0, 0], thread [0, 0, 0]: 0 of 2\n\
         workgroup [0, 0, 0], thread [1, 0, 0]: 1 of 2\n"
    );
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["block"], serde_json::json!([2, 1, 1]));
    assert_eq!(desk.values("y.npy"), [2.0]);
}

#[test]
fn a_launch_writes_its_output_and_its_profile() {
    let desk = Desk::with_scale();
    desk.save(
        "a:b.npy",
        &HostTensor::from_fn(Scalar::F64, &[2, 2], |i| i as f64),
    );
    let report = desk.succeeds(&format!(
        "{SCALE} in:a:b.npy:f32 out:y.npy:f32:5 f32:-0.5 --profile --json"
    ));
    assert_eq!(desk.values("y.npy"), [0.0, -0.5, -1.0, -1.5, 0.0]);
    let profile = &serde_json::from_str::<Value>(&report).unwrap()["profile"];
    assert_eq!(
        (&profile["waves"], &profile["global_stores"]["bytes"]),
        (&1.into(), &16.into())
    );
}

#[test]
fn a_launch_goes_to_the_first_gpu_through_hip() {
    let desk = Desk::with_scale();
    let hip = FakeHip::install(&Config::with(&["gfx942:sramecc+:xnack-"]));
    let mut launch =
        desk.command("launch k.hsaco --grid 1,1,1 --block 4,1,1 in:x.npy out:y.npy:f32:4 f32:2");
    assert!(
        launch
            .env("ROCKE_HIP_LIB", hip.path())
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(desk.values("y.npy"), [0.0, 2.0, 4.0, 6.0]);
    assert_eq!(
        launch.arg("--profile").output().unwrap().status.code(),
        Some(1)
    );
}

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let desk = Desk::with_scale();
    for (rest, code, expected) in [
        ("in:x.npy out:y.npy:f32:4", 1, "takes 3 arguments"),
        (
            "in:x.npy out:y.npy:f32:4 f64:2",
            1,
            "must be a value of 4 bytes",
        ),
        ("in:x.npy out:y.npy:f32:3 f32:2", 1, "lane 3"),
        ("null out:y.npy:f32:4 f32:2", 1, "global_load"),
        (
            "in:x.npy out:y.npy:f32:4 f32:2 --kernel scal",
            1,
            "it has: scale",
        ),
        (
            "in:x.npy out:y.npy:f32:4 f32:2 --lds 70000",
            1,
            "70000 bytes of LDS",
        ),
        ("in:w.npy out:y.npy:f32:4 f32:2", 1, "cannot read `w.npy`"),
        (
            "in:x.npy out:y.npy:f32:99999999999999999 f32:2",
            1,
            "out of memory",
        ),
        ("in:x.npy out:y.npy f32:2", 2, "out:FILE.npy:TYPE:COUNT"),
        ("in:x.npy out:y.npy:f32:4 2", 2, "TYPE:VALUE"),
        (
            "in:x.npy out:y.npy:f32:4 i32:2147483648",
            2,
            "not a value of type i32",
        ),
        (
            "in:x.npy out:y.npy:f32:4 u32:-1",
            2,
            "not a value of type u32",
        ),
        (
            "in:x.npy out:y.npy:f32:4 f32:1e39",
            2,
            "not a value of type f32",
        ),
    ] {
        desk.fails(&format!("{SCALE} {rest}"), code, expected);
    }
    desk.fails(
        "launch k.hsaco --device emu:gfx942 --grid 0 --block 4",
        2,
        "sizes from 1",
    );
    desk.fails(
        "launch k.hsaco --device emu:gfx950 --grid 1 --block 4",
        1,
        "code for gfx942 cannot run on",
    );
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
    desk.fails(
        &format!("{launch} --kernel spin --budget 5000"),
        1,
        "has not ended after 5000",
    );
}

#[test]
fn truncated_and_foreign_files_get_a_clear_error() {
    let desk = Desk::with_scale();
    std::fs::write(
        desk.path("cut.hsaco"),
        &std::fs::read(desk.path("k.hsaco")).unwrap()[..1000],
    )
    .unwrap();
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
        desk.fails(
            &format!("launch {file} --device emu:gfx942 --grid 1 --block 1"),
            1,
            expected,
        );
    }
}

#[test]
fn inspect_reports_resources_occupancy_and_instructions() {
    let desk = Desk::with_scale();
    let report: Value =
        serde_json::from_str(&desk.succeeds("inspect k.hsaco --json --block 256 --lds 40000"))
            .unwrap();
    let kernel = &report["kernels"][0];
    assert_eq!(
        (
            &kernel["name"],
            &kernel["lds_bytes"],
            &kernel["scratch_bytes"]
        ),
        (&"scale".into(), &0.into(), &0.into())
    );
    assert!(kernel["vgprs"].as_u64() > Some(0) && kernel["sgprs"].as_u64() > Some(0));
    assert_eq!(kernel["instruction_mix"]["vector_memory"], 2);
    assert_eq!(kernel["occupancy"]["limited_by"], "LDS");
    assert!(
        desk.succeeds("inspect k.hsaco")
            .contains("8 of 8 waves per SIMD")
    );
}

/// The emulator's own tests check the numbers of all of Triton's kernels.
#[test]
#[ignore = "needs ../shared/peers"]
fn tritons_objects_are_inspected_and_launched() {
    let peers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/peers/hsaco");
    assert!(
        peers.is_dir(),
        "Triton's code objects are not at {}",
        peers.display()
    );
    let graph = Graph::parse(
        "graph g(x: bf16[2, 4096], w: bf16[4096]) { return rms_norm(x, w, eps=0.25) }",
    )
    .unwrap();
    let inputs = graph.random_inputs(&Sizes::new(), 0, |_| None).unwrap();
    let desk = Desk::new();
    let expected = graph.reference(&Sizes::new(), &inputs).unwrap().remove(0);
    desk.save("x.safetensors", &inputs[0]);
    desk.save("w.safetensors", &inputs[1]);
    for arch in ["gfx942", "gfx950", "gfx1201"] {
        let inspect = |name: &str| {
            std::fs::copy(
                peers.join(arch).join(name).with_extension("hsaco"),
                desk.path(name),
            )
            .unwrap();
            let report: Value =
                serde_json::from_str(&desk.succeeds(&format!("inspect {name} --json"))).unwrap();
            assert_eq!(
                report["kernels"][0]["instruction_mix"]["other"],
                Value::Null,
                "{name}"
            );
            report["kernels"][0]["max_workgroup_size"].clone()
        };
        let [block, ..] = [
            "rmsnorm",
            "silu_mul",
            "softmax",
            "gemm128",
            "gemm256",
            "attention",
        ]
        .map(inspect);
        desk.succeeds(&format!(
            "launch rmsnorm --device emu:{arch} --grid 2 --block {block} --lds 16 \
             in:x.safetensors in:w.safetensors out:y.npy:bf16:8192 i32:4096 f32:0.25 null null"
        ));
        let check = expected
            .check(&HostTensor::from_values(Bf16, &[2, 4096], desk.values("y.npy")).unwrap());
        assert!(check.passed() && check.is_conclusive(), "{arch}: {check}");
    }
}

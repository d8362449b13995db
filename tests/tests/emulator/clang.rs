//! C and OpenCL kernels that clang built, unoptimised and optimised.

use std::path::Path;
use std::process::Command;

use rocke_emu::{Launch, Memory, Options};

use crate::harness::{ALL, decode, download, upload};

const SEEDS: [u64; 3] = [1, 77, 1_234_567];
const GROUPS: u32 = 3;
const THREADS: u32 = 80;

fn clang() -> String {
    std::env::var("ROCKE_TEST_CLANG").unwrap_or("clang-22".into())
}

fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

fn compile(clang: &str, source: &str) -> Command {
    let mut command = Command::new(clang);
    command.arg(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/emulator")
            .join(source),
    );
    command.args(["-ffp-contract=off", "-fwrapv", "-w"]);
    command
}

/// Builds `source` in every way, and checks what it leaves in a zeroed buffer for each seed.
fn check(clang: &str, source: &str, flags: &[&str], expected: impl Fn(u64) -> Vec<u8>) {
    let expected = SEEDS.map(expected);
    let builds = ALL
        .iter()
        .flat_map(|arch| [(arch, "-O0", "-w"), (arch, "-O3", "-w")]);
    for (arch, level, extra) in builds.chain([
        (&"gfx1100", "-O3", "-mwavefrontsize64"),
        (&"gfx1151", "-O3", "-w"),
    ]) {
        let mut command = compile(clang, source);
        command.args([
            "--target=amdgcn-amd-amdhsa",
            &format!("-mcpu={arch}"),
            "-nogpulib",
            level,
            extra,
        ]);
        let object = output_of(command.args(flags).args(["-c", "-o", "-"]));
        let kernel = decode(&rocke_object::link(&object).unwrap(), "test");
        for (seed, expected) in SEEDS.into_iter().zip(&expected) {
            let memory = Memory::new();
            let out = upload(&memory, &vec![0; expected.len()]);
            let arguments = &[out, seed].map(u64::to_le_bytes).concat();
            let launch = Launch {
                grid: [GROUPS, 1, 1],
                block: [THREADS, 1, 1],
                dynamic_lds: 0,
                arguments,
            };
            let build = format!("{arch} {level} {extra}, seed {seed}");
            kernel
                .launch(&memory, &launch, &Options::default())
                .unwrap_or_else(|error| panic!("{build}: {error}"));
            let got = download(&memory, out, expected.len());
            for (at, (got, want)) in got.chunks(8).zip(expected.chunks(8)).enumerate() {
                assert_eq!(
                    got,
                    want,
                    "{build}: result {} of thread {}",
                    at % 256,
                    at / 256
                );
            }
        }
    }
}

#[test]
#[ignore = "needs clang-22, or another in ROCKE_TEST_CLANG"]
fn c_agrees_with_the_host() {
    let clang = clang();
    let folder = tempfile::tempdir().unwrap();
    let host = folder.path().join("host");
    output_of(
        compile(&clang, "portable.c")
            .args(["-O1", "-lm", "-o"])
            .arg(&host),
    );
    check(&clang, "portable.c", &[], |seed| {
        output_of(Command::new(&host).arg(seed.to_string()))
    });
}

#[test]
#[ignore = "needs clang-22, or another in ROCKE_TEST_CLANG"]
fn opencl_atomics_and_hidden_arguments() {
    let clang = clang();
    let all = u64::from(GROUPS * THREADS);
    check(&clang, "atomics.cl", &["-cl-std=CL2.0"], |seed| {
        let bins = (0..8).map(|bin| (bin..all).step_by(8).sum());
        let rest = [
            (all - 101) << 33,
            (0..all).fold(0, |bits, thread| bits ^ 1 << (thread % 61)),
            (all as f32 / 2.0).to_bits().into(),
            (all as f64 / 4.0).to_bits(),
            all / 2 * 0x101,
            (8 - all as i32) as u32 as u64,
            u64::from(GROUPS * 1000 + THREADS) + seed,
            all,
        ];
        bins.chain(rest).flat_map(u64::to_le_bytes).collect()
    });
}

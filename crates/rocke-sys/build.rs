//! Compiles the worker, which the library embeds, and records where this toolchain keeps its LLVM.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=src");
    let cargo_var = |name| env::var_os(name).expect("Cargo sets this for build scripts");
    let worker = PathBuf::from(cargo_var("OUT_DIR")).join("worker");

    // RUSTFLAGS are left out: sanitizers, coverage and static linking are meant for the host program.
    let mut rustc = Command::new(cargo_var("RUSTC"));
    rustc
        .args([
            "src/worker/main.rs",
            "--edition=2024",
            "--crate-name=rocke_worker",
            "--cap-lints=allow",
        ])
        .args([
            "-Copt-level=1",
            "-Cpanic=abort",
            "-Cstrip=symbols",
            "-Ctarget-feature=-crt-static",
        ])
        .arg("--target")
        .arg(cargo_var("TARGET"))
        .arg("-o")
        .arg(&worker);
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        rustc.arg(OsString::from_iter(["-Clinker=".into(), linker]));
    }
    assert!(
        rustc.status().expect("rustc runs").success(),
        "the worker does not compile"
    );
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(worker).expect("rustc wrote the worker"));
    println!("cargo::rustc-env=ROCKE_WORKER_ID={:016x}", hasher.finish());

    let sysroot = Command::new(cargo_var("RUSTC"))
        .arg("--print=sysroot")
        .output()
        .expect("rustc runs");
    println!(
        "cargo::rustc-env=ROCKE_SYSROOT={}",
        String::from_utf8_lossy(&sysroot.stdout).trim_end()
    );
}

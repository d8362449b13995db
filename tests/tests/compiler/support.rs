//! Kernels, directory trees and fake libraries.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rocke_arch::{Flavor, Target};
use rocke_runtime::{Artifact, CompileError, Compiler, Environment};
use tempfile::TempDir;

pub fn target(id: &str) -> Target {
    id.parse().unwrap()
}

/// A module with one kernel, whose only argument is `%out`.
pub fn module(flavor: &Flavor, name: &str, body: &str, rest: &str) -> String {
    format!(
        "target datalayout = \"{}\"\ntarget triple = \"amdgcn-amd-amdhsa\"\n\
         define amdgpu_kernel void @{name}(ptr addrspace(1) %out) #0 {{\n{body}\nret void\n}}\n{rest}\n\
         attributes #0 = {{ nounwind }}\n\
         !llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !\"amdhsa_code_object_version\", i32 500}}\n",
        flavor.data_layout
    )
}

pub fn store_kernel(flavor: &Flavor, value: usize) -> String {
    module(
        flavor,
        "store",
        &format!("store i32 {value}, ptr addrspace(1) %out"),
        "",
    )
}

/// The toolchain's LLVM, whatever else the machine has.
pub static LLVM: LazyLock<Compiler> =
    LazyLock::new(|| Compiler::new(Environment::isolated("/").with_var("ROCKE_COMPILER", "llvm")));

pub fn compile_store(compiler: &Compiler, id: &str) -> Result<Artifact, CompileError> {
    compiler.compile(&store_kernel(&compiler.flavor(target(id))?, 7), target(id))
}

pub static FAKE_COMGR: LazyLock<PathBuf> =
    LazyLock::new(|| build_fake("comgr", include_str!("fakes/comgr.rs")));

/// Builds `fakes/NAME.rs`, unless a run before this one has.
pub fn build_fake(name: &str, source: &str) -> PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let library = dir.join(format!(
        "fake-{name}-{}.so",
        &blake3::hash(source.as_bytes()).to_hex()[..16]
    ));
    if !library.exists() {
        let building = tempfile::tempdir_in(dir).unwrap();
        let status = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
            .args([
                "--edition=2024",
                "--crate-type=cdylib",
                "-Cstrip=symbols",
                "-o",
            ])
            .arg(building.path().join("fake.so"))
            .arg(format!(
                "{}/tests/compiler/fakes/{name}.rs",
                env!("CARGO_MANIFEST_DIR")
            ))
            .status();
        assert!(status.unwrap().success());
        fs::rename(building.path().join("fake.so"), &library).unwrap();
    }
    library
}

/// A directory that stands for a machine's root.
pub struct Machine(TempDir);

impl Machine {
    pub fn new() -> Self {
        // Glob characters and spaces in a path must stay text.
        let machine = Self(
            tempfile::Builder::new()
                .prefix("a [machine] *")
                .tempdir()
                .unwrap(),
        );
        fs::create_dir(machine.path("tmp")).unwrap();
        machine
    }

    /// A machine with the fake comgr in `/opt/rocm`, which compiles everything to [`store_kernel`] for gfx942.
    pub fn with_fake_comgr() -> Self {
        let machine = Self::new();
        machine.install_fake_comgr("opt/rocm/lib/libamd_comgr.so.3");
        machine
    }

    pub fn install_fake_comgr(&self, path: &str) -> PathBuf {
        self.write(
            "object",
            compile_store(&LLVM, "gfx942").unwrap().code().bytes(),
        );
        self.write(path, fs::read(&*FAKE_COMGR).unwrap())
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn environment(&self) -> Environment {
        Environment::isolated(self.0.path()).with_var("FAKE_DIR", self.0.path())
    }

    /// An environment in which what one `Compiler` learns is there for the next.
    pub fn with_cache(&self) -> Environment {
        self.environment()
            .with_var("ROCKE_CACHE_DIR", self.path("cache"))
    }

    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// A child writes the script, because a file that this process has open cannot be run while it forks.
    pub fn script(&self, relative: &str, body: &str) {
        let (draft, path) = (
            self.write(&format!("{relative}.draft"), format!("#!/bin/sh\n{body}\n")),
            self.path(relative),
        );
        assert!(
            Command::new("cp")
                .arg(draft)
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// What the fake comgr has recorded after `prefix`.
    pub fn calls(&self, prefix: &str) -> Vec<String> {
        let calls = fs::read_to_string(self.path("calls")).unwrap_or_default();
        calls
            .lines()
            .filter_map(|line| line.strip_prefix(prefix))
            .map(String::from)
            .collect()
    }

    pub fn files(&self, dir: &str) -> Vec<PathBuf> {
        fs::read_dir(self.path(dir))
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
            .collect()
    }
}

pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "it never happened that {what}"
        );
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

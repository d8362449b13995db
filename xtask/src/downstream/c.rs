//! C programs, built through pkg-config against the library from the packaged crate.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rocke_arch::Target;
use rocke_fusion::{Family, Fusion};
use rocke_runtime::{Compiler, Environment};
use xshell::cmd;

use super::Outside;
use super::job::{ARCH, DEVICE, ROWS};
use crate::install_c::{InstallC, exports};

const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"];

pub fn run(outside: &Outside) -> anyhow::Result<()> {
    let Outside {
        shell,
        checkout,
        job,
        ..
    } = outside;
    let (source, prefix, version) = (
        outside.fresh("capi")?,
        outside.fresh("c")?,
        env!("CARGO_PKG_VERSION"),
    );
    // A package's files have a fixed date, at which Cargo would see no change.
    cmd!(
        shell,
        "tar --extract --touch --strip-components=1 --file package/rocke-capi-{version}.crate -C {source}"
    )
    .run()?;
    InstallC {
        prefix: prefix.clone(),
        profile: "dev".into(),
    }
    .run(shell, &source)?;
    let [shared, archive] =
        ["so", "a"].map(|kind| exports(shell, &prefix.join(format!("lib/librocke.{kind}"))));
    let shared = shared?;
    ensure!(
        shared.iter().all(|name| name.starts_with("rocke_")),
        "the library exports {shared:?}"
    );
    ensure!(
        archive? == shared,
        "the archive does not export what the shared library does"
    );

    let _packages = shell.push_env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
    let (examples, graph) = (checkout.join("docs/examples/c"), &job.file);
    for is_static in [false, true] {
        let run = build(outside, &examples.join("run.c"), is_static)?;
        outside
            .run_job(|folder| Ok(cmd!(shell, "{run} {graph} {DEVICE} {folder} M={ROWS}").run()?))?;
        survives_crashes(
            outside,
            &build(
                outside,
                &checkout.join("crates/rocke-capi/tests/crash.c"),
                is_static,
            )?,
        )?;
    }

    let page = shell.read_file(checkout.join("docs/c.md"))?;
    let example = page
        .split("```c\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next());
    shell.write_file("c/page.c", example.context("docs/c.md has no example")?)?;
    let example = build(outside, &prefix.join("page.c"), false)?;
    let printed = cmd!(shell, "{example}").read()?;
    ensure!(
        page.contains(&format!("`{printed}`")),
        "docs/c.md does not say that its example prints {printed}"
    );
    Ok(cmd!(
        shell,
        "c++ -fsyntax-only {STRICT...} -x c++ {prefix}/include/rocke.h"
    )
    .run()?)
}

/// Links as `docs/c.md` says to. Only a shared build can find the shared library.
fn build(outside: &Outside, source: &Path, is_static: bool) -> anyhow::Result<PathBuf> {
    let shell = &outside.shell;
    let ask = |question: &[&str]| cmd!(shell, "pkg-config {question...} rocke").read();
    let flags = match is_static {
        true => format!(
            "{} -Wl,--as-needed {}",
            ask(&["--variable=archive"])?,
            ask(&["--cflags", "--static", "--libs"])?
        ),
        false => format!(
            "{} -Wl,-rpath,{}",
            ask(&["--cflags", "--libs"])?,
            ask(&["--variable=libdir"])?
        ),
    };
    let (flags, name) = (
        flags.split_whitespace(),
        source.file_stem().unwrap_or_default(),
    );
    let program = outside.root.join("c").join(name);
    cmd!(
        shell,
        "cc -std=c11 {STRICT...} {source} -o {program} {flags...}"
    )
    .run()?;
    Ok(program)
}

/// The tests' stand-in for comgr dies once as it is told to, and otherwise answers with a given code object.
fn survives_crashes(outside: &Outside, host: &Path) -> anyhow::Result<()> {
    let Outside {
        shell,
        checkout,
        root,
        ..
    } = outside;
    let comgr = root.join("c/libamd_comgr.so.3");
    if !comgr.exists() {
        let source = checkout.join("tests/tests/compiler/fakes/comgr.rs");
        cmd!(
            shell,
            "rustc --edition=2024 --crate-type=cdylib -o {comgr} {source}"
        )
        .run()?;
    }
    // The host asks for the default softmax, and the answer must have a kernel of that name.
    let target = ARCH.parse::<Target>()?;
    let softmax = Family::named("softmax")
        .expect("the family exists")
        .graph([])?;
    let schedule = softmax.graph().schedule(Fusion::On);
    let name = schedule.plan(softmax.sizes(), target.arch().into())?.steps[0]
        .spec
        .name();
    let ir = format!(
        "target triple = \"amdgcn-amd-amdhsa\"\ndefine amdgpu_kernel void @{name}() {{ ret void }}"
    );
    let object = Compiler::new(Environment::current()).compile(&ir, target)?;
    for fault in ["segfault", "abort", "exit"] {
        let folder = outside.fresh("crash")?;
        shell.write_file("crash/object", object.code().bytes())?;
        shell.write_file("crash/on-compile", fault)?;
        let vars = [
            ("ROCKE_COMGR_LIB", &comgr),
            ("FAKE_DIR", &folder),
            ("ROCKE_CACHE_DIR", &folder),
        ];
        cmd!(shell, "{host}")
            .envs(vars)
            .env("ROCKE_COMPILER", "comgr")
            .run()?;
    }
    Ok(())
}

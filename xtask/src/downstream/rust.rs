//! The example projects, each of which depends on only the crates that it names.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use rocke_arch::Target;
use rocke_fake_hip::{Config, FakeHip};
use rocke_fusion::{Fusion, Place, StepArg};
use rocke_runtime::{Compiler, Environment};
use xshell::cmd;

use super::Outside;
use super::job::{ARCH, DEVICE, Job, ROWS};
use super::outside::Node;

fn build(outside: &Outside, name: &str) -> anyhow::Result<PathBuf> {
    let (shell, checkout, examples) = (
        &outside.shell,
        &outside.checkout,
        outside.fresh("examples")?,
    );
    cmd!(shell, "cp --archive {checkout}/docs/examples/. {examples}")
        .quiet()
        .run()?;
    cmd!(
        shell,
        "cargo build --quiet --manifest-path {examples}/rust/{name}/Cargo.toml"
    )
    .run()?;
    Ok(outside.root.join("target/debug").join(name))
}

/// `emit` lowers each of the job's kernels, and once that is compiled here, `launch` runs it.
pub fn layers(outside: &Outside) -> anyhow::Result<()> {
    let (emit, launch) = (build(outside, "emit")?, build(outside, "launch")?);
    let (shell, Job { graph, sizes, .. }, target) =
        (&outside.shell, &outside.job, ARCH.parse::<Target>()?);
    let plan = graph
        .schedule(Fusion::On)
        .plan(sizes, target.arch().into())?;
    let compiler = Compiler::new(Environment::current());
    let flavor = compiler
        .flavor(target)?
        .preset_name()
        .context("no preset fits the compiler's flavor")?;

    outside.run_job(|folder| {
        shell.write_file(
            folder.join("workspace.bin"),
            vec![0; plan.workspace_bytes as usize],
        )?;
        for step in &plan.steps {
            shell.write_file(folder.join("kernel.rir"), step.spec.build().to_string())?;
            let ir = cmd!(shell, "{emit} {folder}/kernel.rir {ARCH} {flavor}").read()?;
            shell.write_file(
                folder.join("kernel.hsaco"),
                compiler.compile(&ir, target)?.code().bytes(),
            )?;

            let args = step.args.iter().map(|&arg| word(&outside.job, folder, arg));
            let (args, grid) = (
                args.collect::<Result<Vec<_>, _>>()?,
                step.grid.map(|side| side.to_string()),
            );
            cmd!(
                shell,
                "{launch} {DEVICE} {folder}/kernel.hsaco {grid...} {args...}"
            )
            .quiet()
            .run()?;
        }
        Ok(())
    })
}

/// An argument as `launch` takes it.
fn word(job: &Job, folder: &Path, arg: StepArg) -> anyhow::Result<String> {
    Ok(match arg {
        StepArg::Address(place, offset) => {
            let tensor = match place {
                Place::Input(index) => job.graph.inputs().nth(index),
                Place::Output(index) => job.graph.outputs().nth(index),
                Place::Workspace => None,
            };
            format!(
                "{offset}:{}/{}.bin",
                folder.display(),
                tensor.map_or("workspace", |(name, _)| name)
            )
        }
        StepArg::I32(value) => format!("i32:{value}"),
        StepArg::I64(value) => format!("i64:{value}"),
        StepArg::F32(value) => format!("f32:{value}"),
        StepArg::BadIndexWord => bail!("`launch` has no word for a bad index"),
    })
}

pub fn ahead_of_time(outside: &Outside) -> anyhow::Result<()> {
    let program = build(outside, "ahead-of-time")?;
    outside.without_rust(Node::Bundle, |there| {
        outside
            .run_job(|folder| Ok(there(cmd!(outside.shell, "{program} {DEVICE} {folder}")).run()?))
    })
}

/// The program checks that rocKE has not loaded HIP, although it could have found this one.
pub fn own_hip(outside: &Outside) -> anyhow::Result<()> {
    let (program, hip) = (
        build(outside, "own-hip")?,
        FakeHip::install(&Config::with(&[ARCH])),
    );
    let (library, graph) = (hip.path(), &outside.job.file);
    outside.run_job(|folder| {
        let command = cmd!(
            outside.shell,
            "{program} {library} {ARCH} {graph} {folder} {ROWS}"
        );
        Ok(command.env("ROCKE_HIP_LIB", library).run()?)
    })
}

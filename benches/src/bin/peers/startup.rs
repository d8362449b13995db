//! Whole processes, from their start to their exit.

use std::path::Path;
use std::process::Command;

use rocke::Target;
use rocke_benches::Case;

use crate::report::{median_ms, table};
use crate::triton::Triton;
use crate::{Options, child, sibling};

/// The smallest kernel and a usual one, unless others are asked for.
const KERNELS: [&str; 2] = ["silu_mul", "gemm128"];

pub fn beside_triton(options: &Options, triton: &Triton) -> anyhow::Result<()> {
    let (target, repeats) = (options.arch[0], options.repeats);
    table(
        &format!(
            "A new process's first code object for {target}, with an empty cache and with a warm one, in ms"
        ),
        &[
            "Kernel",
            "rocke compile",
            "Triton",
            "Ratio",
            "rocke compile, warm",
        ],
    );
    for case in options
        .cases()
        .filter(|case| !options.kernel.is_empty() || KERNELS.contains(&case.name))
    {
        let ours = median_ms(repeats, || {
            child::output(
                rocke_compile(case, target, tempfile::tempdir()?.path())?.arg("--no-general"),
            )
        })?;
        let peer = case.peers().remove(0);
        let theirs = median_ms(repeats, || {
            let cache = tempfile::tempdir()?;
            child::output(
                triton
                    .command(target.arch(), &peer)
                    .arg("--once")
                    .env("TRITON_CACHE_DIR", cache.path()),
            )
        })?;
        let folder = tempfile::tempdir()?;
        let warm = median_ms(repeats, || {
            child::output(&mut rocke_compile(case, target, folder.path())?)
        })?;
        println!(
            "| {} | {ours:.0} | {theirs:.0} | {:.1}x | {warm:.1} |",
            case.name,
            theirs / ours
        );
    }
    Ok(())
}

/// The command, with its cache and its bundle in `folder`.
fn rocke_compile(case: &Case, target: Target, folder: &Path) -> anyhow::Result<Command> {
    let mut command = Command::new(sibling("rocke")?);
    command
        .args(["compile", case.family, "--arch", &target.to_string(), "-o"])
        .arg(folder.join("bundle"));
    command.args(
        case.real_settings(target.arch())
            .iter()
            .flat_map(|setting| ["--set", setting]),
    );
    command
        .env("ROCKE_COMPILER", "llvm")
        .env("ROCKE_CACHE_DIR", folder.join("cache"));
    Ok(command)
}

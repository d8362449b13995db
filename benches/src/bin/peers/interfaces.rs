//! What each family costs the host, through each interface.
//!
//! The device is a HIP library that ignores launches, so all of the time and the memory is rocKE's.

use std::path::Path;
use std::process::Command;

use anyhow::Context;
use rocke::{Device, Engine, Operand};
use rocke_fake_hip::{Config, FakeHip};

use crate::child::{self, Usage};
use crate::problems::{self, Problem};
use crate::report::{median, table, timed};
use crate::{Options, sibling};

const INTERFACES: [&str; 4] = ["Rust", "C", "Python", "CLI"];
/// Enough for the first call, which allocates the workspace, to count for nothing.
const CALLS: u32 = 20_000;

pub fn through_each(options: &Options) -> anyhow::Result<()> {
    let (target, folder) = (options.arch[0].to_string(), tempfile::tempdir()?);
    let hip = FakeHip::install(&Config {
        ignores_launches: true,
        ..Config::with(&[&target])
    });
    let c_host = folder.path().join("call");
    build_c_host(options, &c_host)?;

    let command = |interface: &str,
                   Problem {
                       family, settings, ..
                   }: &Problem,
                   calls: u32,
                   scratch: &Path| {
        let mut command = child::command("measure", "")?;
        command
            .arg("--")
            .env("ROCKE_HIP_LIB", hip.path())
            .env("ROCKE_CACHE_DIR", scratch.join("cache"));
        match interface {
            "Rust" => command.arg(std::env::current_exe()?).arg("call"),
            "C" => command.arg(&c_host),
            "Python" => command
                .arg(&options.python)
                .arg(options.sources.join("hosts/call.py")),
            _ => {
                command.arg(sibling("rocke")?).args([
                    "compile",
                    family,
                    "--no-general",
                    "--arch",
                    &target,
                ]);
                command
                    .args(["--set", &settings.join(","), "-o"])
                    .arg(scratch.join("bundle"));
                return anyhow::Ok(command);
            }
        };
        command.args([&calls.to_string(), *family]).args(settings);
        Ok(command)
    };

    table(
        &format!(
            "Each family on {target}. Cold and warm are a whole process that launches once, or for the CLI compiles, with \
             an empty cache and with a full one. Memory is the peak of the largest process"
        ),
        &[
            "Family",
            "Size",
            "Interface",
            "Cold, ms",
            "Warm, ms",
            "Cold, MiB",
            "Warm, MiB",
            "A call, ns",
        ],
    );
    for problem in problems::all() {
        for interface in INTERFACES {
            let once = |_| {
                let scratch = tempfile::tempdir()?;
                let run =
                    |calls| Usage::of(&mut command(interface, &problem, calls, scratch.path())?);
                let (cold, warm) = (run(1)?, run(1)?);
                let call = if interface == "CLI" {
                    0.0
                } else {
                    run(CALLS)?.printed.trim().parse()?
                };
                anyhow::Ok([cold.ms, warm.ms, cold.mib, warm.mib, call])
            };
            let Problem { family, size, .. } = problem;
            let runs = (0..options.repeats.min(3))
                .map(once)
                .collect::<anyhow::Result<Vec<_>>>();
            let runs = runs.with_context(|| format!("the {size} {family}, through {interface}"))?;
            let [cold, warm, cold_mib, warm_mib, call] =
                std::array::from_fn(|column| median(runs.iter().map(|run| run[column]).collect()));
            let call = if interface == "CLI" {
                String::new()
            } else {
                format!("{call:.0}")
            };
            println!(
                "| {family} | {size} | {interface} | {cold:.0} | {warm:.1} | {cold_mib:.0} | {warm_mib:.0} | {call} |"
            );
        }
    }
    Ok(())
}

fn build_c_host(options: &Options, program: &Path) -> anyhow::Result<()> {
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-I"])
        .arg(options.sources.join("../crates/rocke-capi/include"));
    cc.arg(options.sources.join("hosts/call.c"))
        .arg(sibling("librocke_capi.so")?)
        .arg("-o")
        .arg(program);
    // The library is looked for under the name that it has once it is installed.
    let folder = program.parent().expect("it is in a folder");
    let soname = concat!(
        "librocke.so.",
        env!("CARGO_PKG_VERSION_MAJOR"),
        ".",
        env!("CARGO_PKG_VERSION_MINOR")
    );
    std::os::unix::fs::symlink(sibling("librocke_capi.so")?, folder.join(soname))?;
    child::output(cc.arg("-Wl,-rpath,$ORIGIN")).map(drop)
}

/// The nanoseconds of one call from Rust, as `hosts/` has them for the other languages.
pub fn call(calls: u32, family: &str, settings: &[String]) -> anyhow::Result<f64> {
    let device = Device::open(Some("hip:0"))?;
    let executable = Engine::new().family(family, settings.iter().map(String::as_str), &device)?;
    let allocate = |operands: &[Operand]| {
        operands
            .iter()
            .map(|it| device.alloc::<u8>(it.bytes() as usize))
            .collect::<Result<Vec<_>, _>>()
    };
    let (inputs, outputs) = (
        allocate(executable.inputs())?,
        allocate(executable.outputs())?,
    );
    let stream = device.default_stream();
    let (outcome, ms) =
        timed(|| (0..calls).try_for_each(|_| executable.launch(&stream, &inputs, &outputs)));
    Ok(outcome.map(|()| ms * 1e6 / f64::from(calls))?)
}

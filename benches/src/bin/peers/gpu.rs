//! The benchmarks that need a GPU, each followed by PyTorch's time for the same cases.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::ensure;
use rocke::bench::Stopwatch;
use rocke::{Device, Engine, HostTensor, SizedGraph, Source};
use rocke_benches::{gpu_cases, repeated};

use crate::problems::{self, Problem};
use crate::report::table;
use crate::{Options, Section, fused, sibling};

/// A section, our programs for it with their arguments, and its script in `peers/`.
const PAIRS: [(Section, &[&[&str]], &str); 6] = [
    (
        Section::GpuFused,
        &[&["launch", "--bench", "launch/gpu"], &["gpu"]],
        "torch_peer.py",
    ),
    (
        Section::GpuAttention,
        &[&["gpu_attention"]],
        "torch_attention.py",
    ),
    (Section::GpuLayers, &[], "torch_layers.py"),
    (Section::GpuModel, &[&["gpu_model"]], "model_peer.py"),
    (Section::GpuPython, &[], "python_peer.py"),
    (Section::GpuWide, &[], "torch_wide.py"),
];

pub fn beside_torch(options: &Options) -> anyhow::Result<()> {
    let pairs: Vec<_> = PAIRS
        .into_iter()
        .filter(|&(section, ..)| options.wants(section))
        .collect();
    if pairs.is_empty() && !options.wants(Section::GpuFamilies) {
        return Ok(());
    }
    let Ok(device) = Device::open(None) else {
        println!("\nSkipped the GPU rows, as this machine has no GPU that rocKE knows.");
        return Ok(());
    };
    if options.wants(Section::GpuFamilies) {
        families(&device)?;
    }
    let mut probe = Command::new(&options.torch);
    let probe = probe
        .args(["-c", "import torch; assert torch.cuda.is_available()"])
        .output();
    let has_torch = probe.is_ok_and(|output| output.status.success());
    for (section, programs, script) in pairs {
        println!("\n{}, on {}\n", section.title(), device.product());
        let mut ours = String::new();
        for program in programs {
            ours += &run(Command::new(sibling(program[0])?).args(&program[1..]))?;
        }
        if has_torch {
            let mut python = Command::new(&options.torch);
            python
                .arg(options.sources.join("peers").join(script))
                .env("ROCKE", sibling("rocke")?);
            if section == Section::GpuFused {
                let cases = gpu_cases();
                let theirs = run(python.args(cases.iter().map(ToString::to_string)))?;
                println!("\n{}", fused::comparison(&cases, &ours, &theirs)?);
            } else {
                run(&mut python)?;
            }
        } else {
            let python = options.torch.display();
            println!(
                "Skipped {script}, as {python} has no PyTorch for this GPU. Name another with --torch."
            );
        }
    }
    Ok(())
}

/// Every interface launches the same kernels, so they are timed through one.
fn families(device: &Device) -> anyhow::Result<()> {
    let (engine, stopwatch) = (Engine::new(), Stopwatch::new(device)?);
    let copy_rate = stopwatch.copy_bandwidth()?;
    table(
        &format!(
            "Each family on {}, whose copy reaches {:.0} GB/s",
            device.product(),
            copy_rate / 1e9
        ),
        &[
            "Family",
            "Size",
            "Launches",
            "µs",
            "Share of copy",
            "TFLOP/s",
            "Workspace, KiB",
        ],
    );
    for Problem {
        family,
        size,
        settings,
    } in problems::all()
    {
        let graph = SizedGraph::family(family, settings)?;
        let bytes = graph.schedule.total_bytes_moved(&graph.sizes);
        let flops = graph.schedule.total_matrix_flops(&graph.sizes);
        let patterns = patterns(&graph)?;
        let executable = engine.executable(&Source::Graph(graph), device)?;
        let inputs = executable.inputs().iter().zip(&patterns);
        let inputs = inputs
            .map(|(input, pattern)| repeated(device, pattern, input.bytes()))
            .collect::<Result<Vec<_>, _>>()?;
        let outputs = executable.outputs().iter();
        let outputs = outputs
            .map(|output| device.alloc::<u8>(output.bytes() as usize))
            .collect::<Result<Vec<_>, _>>()?;
        let timing = stopwatch.time(|stream| executable.launch(stream, &inputs, &outputs))?;
        // Work that passed over a bad index would be timed as faster than it is.
        device.default_stream().synchronize()?;
        let plan = executable.plan()?;
        println!(
            "| {family} | {size} | {} | {:.1} | {:.0}% | {:.0} | {} |",
            plan.steps.len(),
            timing.median.as_secs_f64() * 1e6,
            100.0 * timing.rate(bytes) / copy_rate,
            timing.rate(flops) / 1e12,
            plan.workspace_bytes >> 10,
        );
    }
    Ok(())
}

/// What each input repeats. Indices are all made, since they must be in range and in order.
fn patterns(sized: &SizedGraph) -> anyhow::Result<Vec<HostTensor>> {
    let graph = sized.schedule.graph();
    let mut rng = fastrand::Rng::with_seed(1);
    let pattern = |name: &str| match graph.input(name).ok()?.1.dtype {
        dtype if dtype.is_float() => {
            Some(HostTensor::from_fn(dtype, &[100_003], |_| rng.f64() - 0.5))
        }
        _ => sized.family.as_ref()?.example(name),
    };
    Ok(graph.random_inputs(&sized.sizes, 1, pattern)?)
}

/// Shows what a command prints as it comes, and gives all of it.
fn run(command: &mut Command) -> anyhow::Result<String> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let mut printed = String::new();
    for line in BufReader::new(child.stdout.take().expect("it was piped")).lines() {
        let line = line? + "\n";
        print!("{line}");
        printed += &line;
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(printed)
}

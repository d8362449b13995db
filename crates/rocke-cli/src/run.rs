//! `rocke run`.

use std::io::Write;
use std::path::PathBuf;

use rocke::arch::validate_arch;
use rocke::files::TensorFiles;
use rocke::fusion::Check;
use rocke::report::{LaunchProfile, Report};
use rocke::runtime::Bundle;
use rocke::{Device, HostTensor, Verdict};
use serde_json::{Value, json};

use crate::source::{self, SourceArgs};
use crate::tensors::{InputArgs, Inputs, TensorArg};
use crate::{emulation, report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// hip:N, cuda:N or emu:ARCH [default: the first real GPU]
    #[arg(long)]
    device: Option<String>,
    /// Build for this architecture, which the device must run [default: the device's]
    #[arg(long)]
    arch: Option<String>,
    #[command(flatten)]
    inputs: InputArgs,
    /// Where an output goes; without a name, every output. A .safetensors file keeps its other
    /// tensors
    #[arg(long = "output", value_name = "[NAME=]FILE[#KEY]")]
    outputs: Vec<TensorArg>,
    /// Compare the outputs with an f64 reference, and write them only if they pass
    #[arg(long)]
    check: bool,
    /// Take all code from this folder, which `rocke compile` wrote
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    tuning: source::TuningArgs,
    /// Neither read nor write the disk cache
    #[arg(long)]
    no_cache: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    emulation: emulation::Args,
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    args.arch
        .as_deref()
        .map(|arch| validate_arch(Some(arch)))
        .transpose()?;
    let source = args.source.unsized_graph()?;
    let device = Device::open(args.device.as_deref())?;
    args.emulation.apply(&device)?;
    let bundle = args.bundle.map(Bundle::open).transpose()?;
    let mut engine = args.tuning.apply(source::engine(args.no_cache, None))?;
    if let Some(bundle) = bundle {
        engine = engine
            .with_bundle(bundle)
            .with_graph_file(args.source.path());
    }
    let program = engine.program_of(&source, &device, args.arch.as_deref())?;
    let graph = program.schedule().graph();

    let mut files = TensorFiles::default();
    for TensorArg { name, file } in &args.outputs {
        name.as_deref().map(|name| graph.output(name)).transpose()?;
        let mut chosen = graph
            .outputs()
            .filter(|(output, _)| name.as_deref().is_none_or(|name| name == *output));
        chosen.try_for_each(|(output, _)| {
            files.reserve_as(&file.path, output, file.key.as_deref().unwrap_or(output))
        })?;
    }
    let inputs = args.inputs.read(&program, source.sizes)?;
    let random_line = inputs.random_line();
    let Inputs {
        sizes,
        tensors: inputs,
        random,
    } = inputs;
    let launches = program.prepare(&sizes)?.steps.len();
    let tuning = source::note_tuning(&engine, args.json);
    if let Some(command) = program.at(&sizes)?.bundle_migration() {
        report::note(&format!(
            "the bundle is from another build of rocKE, so the kernels that it lacks were compiled here\n\
             help: to run it with no compiler again, migrate it with\n  {command}"
        ));
    }
    let expected = if args.check {
        graph.reference_on(device.arch(), &sizes, &inputs)?
    } else {
        Vec::new()
    };
    let outputs = program.run_with(&sizes, &inputs)?;
    let profiles = device
        .emulator()
        .map(|emulator| emulator.take_profiles())
        .unwrap_or_default();

    let verdict = program.check(&expected, &sizes, &inputs, &outputs)?;
    let Verdict {
        outputs: checks,
        steps,
    } = &verdict;
    let outcome = verdict.require();
    if outcome.is_ok() {
        files.write(|name| &outputs[graph.output(name).expect("only outputs were reserved").0])?;
    }
    let named = graph.outputs().map(|(name, _)| name).zip(&outputs);
    if args.json {
        let output = |(index, (name, tensor)): (usize, (&str, &HostTensor))| {
            let check = checks.get(index).map(check_json);
            json!({ "name": name, "dtype": tensor.dtype().name(), "shape": tensor.shape(), "check": check })
        };
        let report = json!({
            "graph": graph.name(),
            "device": device.name().to_string(),
            "sizes": sizes,
            "random_inputs": random,
            "launches": launches,
            "tuning": tuning,
            "outputs": named.enumerate().map(output).collect::<Vec<_>>(),
            "steps": steps.iter().map(check_json).collect::<Vec<_>>(),
            "profiles": profiles.iter().map(|profile| LaunchProfile(profile).json()).collect::<Vec<_>>(),
        });
        report::json(out, &report)?;
    } else {
        for profile in &profiles {
            write!(out, "{}", LaunchProfile(profile))?;
            writeln!(out)?;
        }
        let launches = report::counted(launches, "launch", "launches");
        writeln!(out, "{} on {}: {launches}", graph.name(), device.name())?;
        random_line
            .map(|line| writeln!(out, "{line}"))
            .transpose()?;
        named.into_iter().try_for_each(|(name, tensor)| {
            writeln!(out, "{name}: {tensor} = {}", preview(tensor))
        })?;
        checks
            .iter()
            .filter(|check| check.passed())
            .try_for_each(|check| writeln!(out, "check {check}"))?;
        if !steps.is_empty() {
            writeln!(
                out,
                "check of each stored tensor against those that it was computed from:"
            )?;
            steps
                .iter()
                .filter(|check| check.passed())
                .try_for_each(|check| writeln!(out, "  {check}"))?;
        }
    }
    outcome.map_err(anyhow::Error::msg)
}

/// The first few elements.
fn preview(tensor: &HostTensor) -> String {
    const SHOWN: usize = 6;
    let show = |value: f64| {
        if tensor.dtype().is_float() {
            format!("{:?}", value as f32)
        } else {
            value.to_string()
        }
    };
    let shown = tensor.values().take(SHOWN).map(show);
    let more = (tensor.values().len() > SHOWN).then(|| "...".to_owned());
    format!("[{}]", shown.chain(more).collect::<Vec<_>>().join(", "))
}

fn check_json(check: &Check) -> Value {
    let worst = check.worst.as_ref().map(|miss| {
        json!({ "index": miss.index, "got": miss.got, "expected": miss.expected, "tolerance": miss.tolerance })
    });
    json!({
        "name": check.name,
        "passed": check.passed(),
        "conclusive": check.is_conclusive(),
        "wrong": check.wrong,
        "unwritten": check.unwritten,
        "unjudged": check.unjudged,
        "mean_magnitude": check.mean_value,
        "mean_tolerance": check.mean_tolerance,
        "worst": worst,
    })
}

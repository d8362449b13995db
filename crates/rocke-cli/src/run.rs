//! `rocke run`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use rocke::arch::validate_arch;
use rocke::files::{TensorFiles, read_tensor, read_tensor_as, read_tensors, read_tensors_as};
use rocke::fusion::{BindError, Check};
use rocke::report::{LaunchProfile, Report};
use rocke::runtime::Bundle;
use rocke::{Device, Engine, Graph, HostTensor, Sizes, Verdict};
use serde_json::{Value, json};

use crate::source::{self, GraphArgs};
use crate::{emulation, report};

#[derive(clap::Args)]
pub struct Args {
    /// The .graph file
    graph: PathBuf,
    /// hip:N, cuda:N or emu:ARCH [default: the first real GPU]
    #[arg(long)]
    device: Option<String>,
    /// Build for this architecture, which the device must run [default: the device's]
    #[arg(long)]
    arch: Option<String>,
    #[command(flatten)]
    binding: GraphArgs,
    #[command(flatten)]
    inputs: InputArgs,
    /// Where an output goes; without a name, every output
    #[arg(long = "output", value_name = "[NAME=]FILE", value_parser = parse_tensor_file)]
    outputs: Vec<TensorFile>,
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

#[derive(clap::Args)]
pub struct InputArgs {
    /// An input's .npy or .safetensors file; without a name, a .safetensors file that holds several
    #[arg(long = "input", value_name = "[NAME=]FILE", value_parser = parse_tensor_file)]
    files: Vec<TensorFile>,
    /// Convert each input file to the type that the graph declares
    #[arg(long)]
    cast: bool,
    /// Fill the inputs that are not given with random values
    #[arg(long)]
    pub random: bool,
    /// The seed of those values
    #[arg(long, default_value_t = 0, requires = "random")]
    pub seed: u64,
}

#[derive(Clone)]
struct TensorFile {
    name: Option<String>,
    path: PathBuf,
}

fn parse_tensor_file(text: &str) -> Result<TensorFile, String> {
    let named = text.split_once('=').filter(|(name, _)| !name.contains('/'));
    let (name, path) = named.map_or((None, text), |(name, path)| (Some(name.trim().to_owned()), path));
    if path.is_empty() {
        Err("write a file's name, as in x=x.npy".into())
    } else {
        Ok(TensorFile { name, path: path.into() })
    }
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    args.arch.as_deref().map(|arch| validate_arch(Some(arch))).transpose()?;
    let schedule = args.binding.schedule(&args.graph)?;
    let device = Device::open(args.device.as_deref())?;
    args.emulation.apply(&device)?;
    let bundle = args.bundle.map(Bundle::open).transpose()?;
    let engine = bundle.map_or_else(|| source::engine(args.no_cache, None), Engine::from_bundle);
    let program = args.tuning.apply(engine)?.program_with(schedule, &device, args.arch.as_deref())?;
    let graph = program.schedule().graph();

    let mut files = TensorFiles::default();
    for TensorFile { name, path } in &args.outputs {
        name.as_deref().map(|name| graph.output(name)).transpose()?;
        let mut chosen =
            graph.outputs().filter(|(output, _)| name.as_deref().is_none_or(|name| name == *output));
        chosen.try_for_each(|(output, _)| files.reserve(path, output))?;
    }
    let (sizes, inputs) = args.inputs.read(graph, args.binding.sizes()?)?;
    let launches = program.prepare(&sizes)?.steps.len();
    let expected = if args.check { graph.reference_on(device.arch(), &sizes, &inputs)? } else { Vec::new() };
    let outputs = program.run_with(&sizes, &inputs)?;
    let profiles = device.emulator().map(|emulator| emulator.take_profiles()).unwrap_or_default();

    let verdict = program.check(&expected, &sizes, &inputs, &outputs)?;
    let (Verdict { outputs: checks, steps }, outcome) = (&verdict, verdict.require());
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
            "launches": launches,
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
        named
            .into_iter()
            .try_for_each(|(name, tensor)| writeln!(out, "{name}: {tensor} = {}", preview(tensor)))?;
        checks.iter().filter(|check| check.passed()).try_for_each(|check| writeln!(out, "check {check}"))?;
        if !steps.is_empty() {
            writeln!(out, "check of each stored tensor against those that it was computed from:")?;
            steps.iter().filter(|check| check.passed()).try_for_each(|check| writeln!(out, "  {check}"))?;
        }
    }
    outcome.map_err(anyhow::Error::msg)
}

/// The first few elements.
fn preview(tensor: &HostTensor) -> String {
    const SHOWN: usize = 6;
    let show = |value: f64| {
        if tensor.dtype().is_float() { format!("{:?}", value as f32) } else { value.to_string() }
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

impl InputArgs {
    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// Every input in order, and the sizes that they and `sizes` bind.
    pub fn read(&self, graph: &Graph, sizes: Sizes) -> anyhow::Result<(Sizes, Vec<HostTensor>)> {
        let mut given = BTreeMap::new();
        for TensorFile { name, path } in &self.files {
            let declared = |name: &str| graph.input(name).map(|(_, ty)| ty.dtype);
            let tensors = match name {
                Some(name) => {
                    let (dtype, key) = (declared(name)?, Some(name.as_str()));
                    let tensor =
                        if self.cast { read_tensor_as(path, key, dtype) } else { read_tensor(path, key) };
                    vec![(name.clone(), tensor?)]
                }
                None if self.cast => read_tensors_as(path, |name| declared(name).ok())?,
                None => read_tensors(path, |name| declared(name).is_ok())?,
            };
            ensure!(!tensors.is_empty(), "`{}` holds no tensor that is named like an input", path.display());
            for (name, tensor) in tensors {
                if given.insert(name.clone(), tensor).is_some() {
                    bail!("the input `{name}` is given twice");
                }
            }
        }
        graph.complete_inputs(given, sizes, self.random.then_some(self.seed)).map_err(|error| match &error {
            BindError::Mismatch { declared, dtype, .. } if *dtype != declared.dtype => {
                anyhow!("{error}\nhelp: `--cast` converts the inputs to their declared types")
            }
            _ => error.into(),
        })
    }
}

//! Our kernels beside Triton's: cold compile time, and the emulator's counters on the same inputs.
//!
//! `cargo xtask peers` runs this, with a Python that has Triton and the architectures to compare on.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, ensure};
use rocke::emu::Options;
use rocke::kernels::{self, Kind, Problem, View};
use rocke::lower::llvm_ir;
use rocke::object::CodeObject;
use rocke::runtime::{Arg, Artifact, Buffer, Compiler, Environment, Function, Profile};
use rocke::{Device, Scalar, Target};
use rocke_benches::{CASES, Case, build};
use serde_json::Value;

/// As many as the Triton script takes the median of.
const REPEATS: usize = 5;

fn main() -> anyhow::Result<()> {
    let mut args = std::env::args().skip(1);
    let python = args.next().context("run this through `cargo xtask peers`")?;
    let (compiler, dump) = (Compiler::new(Environment::current()), tempfile::tempdir()?);
    let mut times =
        vec!["| Target | Kernel | rocKE, ms | Triton, ms | Ratio |\n|---|---|---|---|---|".to_owned()];
    let mut counters = vec![
        "| Target | Kernel | By | Non-matrix instructions | Waits and nops | Matrix | Global bytes | Transactions (least) \
         | LDS conflict cycles | Waves a SIMD |\n|---|---|---|---|---|---|---|---|---|---|"
            .to_owned(),
    ];
    for arch in args {
        let device = Device::open(Some(&format!("emu:{arch}")))?;
        for case in CASES {
            let report = run_triton(&python, &arch, case, dump.path())?;
            let (ours_ms, artifact) = time_compile(&compiler, case, device.target())?;
            let theirs_ms = report["cold"]["wall_ms"].as_f64().context("Triton's report has no time")?;
            let name = case.name;
            times.push(format!(
                "| {arch} | {name} | {ours_ms:.1} | {theirs_ms:.1} | {:.1}x |",
                theirs_ms / ours_ms
            ));

            let theirs = CodeObject::parse(std::fs::read(dump.path().join(format!("{arch}/{name}.hsaco")))?)?;
            let lds_bytes = report["lds_bytes"].as_u64().context("Triton's report has no LDS size")?;
            for (by, profile) in ["rocKE", "Triton"].iter().zip(profile_both(
                &device,
                case,
                &artifact,
                &theirs,
                lds_bytes as u32,
            )?) {
                counters.push(format!("| {arch} | {name} | {by} | {} |", counter_cells(&profile)));
            }
        }
    }
    println!("Cold compile, wall time, median of {REPEATS}\n\n{}\n", times.join("\n"));
    println!("Emulator counters, which are not GPU time\n\n{}", counters.join("\n"));
    Ok(())
}

fn run_triton(python: &str, arch: &str, case: &Case, dump: &Path) -> anyhow::Result<Value> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/triton_peer.py");
    let mut command = Command::new(python);
    command.args([script, "--arch", arch, "--kernel", case.name, "--dump"]).arg(dump);
    command.args(["--options", case.triton_options(arch)]);
    let output = command.env("TRITON_DISABLE_LINE_INFO", "1").stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{script} failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// From the family's settings to the linked code object, with no cache, in a warm process as Triton's is.
fn time_compile(compiler: &Compiler, case: &Case, target: Target) -> anyhow::Result<(f64, Artifact)> {
    let compile =
        || compiler.compile(&llvm_ir(&build(&case.spec(target)), &compiler.flavor(target)?), target);
    let (artifact, mut times) = (compile()?, Vec::new());
    for _ in 0..REPEATS {
        let start = Instant::now();
        compile()?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok((times[REPEATS / 2], artifact))
}

/// Runs both kernels on the same inputs, and checks that they agree.
fn profile_both(
    device: &Device,
    case: &Case,
    ours: &Artifact,
    theirs: &CodeObject,
    lds_bytes: u32,
) -> anyhow::Result<[Profile; 2]> {
    let operator = case.operator(device.target());
    let task = operator.as_problem().map_or_else(Task::attention, Task::of);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut tensor = |len: u64| {
        let value = |_| (task.dtype.encode(task.spread * (rng.f64() - 0.5)) as u16).to_le_bytes();
        device.upload(&(0..len).flat_map(value).collect::<Vec<u8>>())
    };
    let inputs = task.inputs.iter().map(|&len| tensor(len)).collect::<Result<Vec<_>, _>>()?;
    let (outputs, matrices) = ([tensor(task.output)?, tensor(task.output)?], task.matrices);

    let emulator = device.emulator().expect("the device was opened as one");
    emulator.set_options(Options { profile: true, ..emulator.options() });
    let profile = |function: Function, grid, args: Vec<Arg<'_>>| {
        device.default_stream().launch(&function, grid, &args)?;
        emulator.take_profiles().pop().context("the launch left no profile")
    };

    let launch = operator.dispatch(device.arch().into())?.launches.remove(0);
    let args = launch.args.iter().map(|&arg| match arg {
        kernels::Arg::A => (&inputs[0]).into(),
        kernels::Arg::B => (&inputs[1]).into(),
        kernels::Arg::Input(index) => (&inputs[matrices + index]).into(),
        kernels::Arg::Output(_) => (&outputs[0]).into(),
        kernels::Arg::Scratch(_) | kernels::Arg::BadIndexWord => Arg::NULL,
        kernels::Arg::I32(value) => value.into(),
        kernels::Arg::I64(value) => value.into(),
        kernels::Arg::F32(value) => value.into(),
    });
    let first = profile(device.load(ours)?.function(&launch.spec.signature())?, launch.grid, args.collect())?;

    let (kernel, (workgroups, numbers)) = (&theirs.kernels()[0], task.triton);
    let function = device.load(theirs)?.foreign_function(
        &kernel.name,
        [kernel.metadata.max_workgroup_size, 1, 1],
        lds_bytes,
    )?;
    let args = inputs.iter().chain([&outputs[1]]).map(Arg::from).chain(numbers).chain([Arg::NULL; 2]);
    let second = profile(function, [workgroups as u32, 1, 1], args.collect())?;

    let decode = |buffer: &Buffer| {
        let value = |pair: &[u8]| task.dtype.decode(u16::from_le_bytes([pair[0], pair[1]]).into());
        buffer.to_vec().map(|bytes| bytes.chunks(2).map(value).collect::<Vec<_>>())
    };
    let agree = |(a, b): (f64, f64)| (a - b).abs() <= 1e-2 * b.abs() + task.slack;
    ensure!(
        decode(&outputs[0])?.into_iter().zip(decode(&outputs[1])?).all(agree),
        "the two {} kernels disagree",
        case.name
    );
    Ok([first, second])
}

/// What both kernels are given.
struct Task {
    dtype: Scalar,
    /// The elements in each input, of which the first `matrices` are a GEMM's A and B.
    inputs: Vec<u64>,
    matrices: usize,
    output: u64,
    /// The width of the inputs' range.
    spread: f64,
    /// How far apart small results may be.
    slack: f64,
    triton: (u64, Vec<Arg<'static>>),
}

impl Task {
    fn of(problem: &Problem) -> Task {
        let len = |view: &View, shape: &[u64]| {
            view.strides.iter().zip(shape).map(|(stride, size)| stride * (size - 1)).sum::<u64>() + 1
        };
        let mut inputs = Vec::new();
        if let (Kind::Gemm { k, a, b, .. }, &[batch, m, n]) = (&problem.kind, &problem.shape[..]) {
            inputs.extend([len(a, &[batch, m, *k]), len(b, &[batch, *k, n])]);
        }
        let (matrices, out) = (inputs.len(), &problem.outputs[0]);
        inputs.extend(problem.inputs.iter().map(|view| len(view, &problem.shape)));
        let (output, triton) = (len(out, &problem.shape), triton_launch(problem));
        Task { dtype: out.dtype, inputs, matrices, output, spread: 1.0, slack: 1e-5, triton }
    }

    /// Our work depends on the scores, which with these inputs have a standard deviation of 3.
    fn attention() -> Task {
        let (rows, features) = (2048, 128);
        let (len, scale) = (rows * features, (features as f32).sqrt().recip());
        let triton = (rows / 128, vec![(len as i32).into(), (features as i32).into(), scale.into()]);
        Task {
            dtype: Scalar::Bf16,
            inputs: vec![len; 3],
            matrices: 0,
            output: len,
            spread: 6.0,
            slack: 2e-2,
            triton,
        }
    }
}

/// The workgroups of Triton's kernel, and its arguments after the tensors.
fn triton_launch(problem: &Problem) -> (u64, Vec<Arg<'static>>) {
    let ints = |sizes: &[u64]| sizes.iter().map(|&size| Arg::from(size as i32)).collect::<Vec<_>>();
    match (&problem.kind, &problem.shape[..]) {
        (&Kind::Gemm { k, tile: Some(tile), .. }, &[_, m, n]) => {
            (m * n / u64::from(tile.m * tile.n), ints(&[m, n, k, k, k, n]))
        }
        (Kind::Rows { .. }, &[rows, cols]) => {
            let eps = problem.scalars.last().map(|&eps| Arg::from(eps));
            (rows, ints(&[cols]).into_iter().chain(eps).collect())
        }
        (_, shape) => (shape.iter().product::<u64>() / 2048, ints(&[shape.iter().product()])),
    }
}

fn counter_cells(Profile { counters, occupancy, .. }: &Profile) -> String {
    let (kinds, [loads, stores]) = (counters.instructions, [counters.global_loads, counters.global_stores]);
    format!(
        "{} | {} | {} | {} | {} ({}) | {} | {} ({})",
        kinds.total() - kinds.matrix - kinds.wait,
        kinds.wait,
        kinds.matrix,
        loads.bytes + stores.bytes,
        loads.transactions + stores.transactions,
        loads.least_transactions + stores.least_transactions,
        counters.lds_conflict_cycles,
        occupancy.waves_per_simd,
        occupancy.limiter,
    )
}

//! Both kernels on the emulator, with the same inputs.

use anyhow::{Context, ensure};
use rocke::Operand;
use rocke::fusion::{Place, StepArg};
use rocke::object::Metadata;
use rocke::runtime::{Arg, Buffer, Cache, Compiler, Profile};
use rocke::{Device, Engine, HostTensor, emu};
use rocke_benches::{Case, Number, Tensor};

use crate::Options;
use crate::report::{geometric_mean, table};
use crate::triton::Triton;

/// What the kernels of one case did, and what the first of them takes.
struct Run(Profile, Metadata);

impl Run {
    const COLUMNS: [&str; 9] = [
        "Non-matrix instructions",
        "Waits and nops",
        "Matrix",
        "Global bytes",
        "Transactions",
        "LDS conflict cycles",
        "VGPRs",
        "Scratch bytes",
        "Waves a SIMD",
    ];

    fn cells(&self) -> [u64; 9] {
        let Run(
            Profile {
                counters,
                occupancy,
                ..
            },
            metadata,
        ) = self;
        let (kinds, [loads, stores]) = (
            counters.instructions,
            [counters.global_loads, counters.global_stores],
        );
        [
            kinds.total() - kinds.matrix - kinds.wait,
            kinds.wait,
            kinds.matrix,
            loads.bytes + stores.bytes,
            loads.transactions + stores.transactions,
            counters.lds_conflict_cycles,
            metadata.vgprs.into(),
            metadata.scratch_bytes.into(),
            occupancy.waves_per_simd.into(),
        ]
    }
}

pub fn beside_triton(options: &Options, llvm: &Compiler, triton: &Triton) -> anyhow::Result<()> {
    table(
        "Emulator counters, which are not GPU time: ours, and then Triton's. The share is of non-matrix instructions",
        &[&["Target", "Kernel", "Share"][..], &Run::COLUMNS].concat(),
    );
    let engine = Engine::with_cache(Cache::in_memory(llvm.clone()));
    for target in &options.arch {
        let (device, mut shares) = (Device::open(Some(&format!("emu:{target}")))?, Vec::new());
        for case in options.cases() {
            let runs = run_both(&engine, &device, case, triton);
            let [ours, theirs] = runs
                .with_context(|| format!("{} on {target}", case.name))?
                .map(|run| run.cells());
            let share = 100.0 * ours[0] as f64 / theirs[0] as f64;
            let cells: String = ours
                .iter()
                .zip(theirs)
                .map(|(a, b)| format!(" {a}, {b} |"))
                .collect();
            println!("| {target} | {} | {share:.0}% |{cells}", case.name);
            shares.push(share);
        }
        println!(
            "| {target} | geometric mean | {:.0}% |",
            geometric_mean(&shares)
        );
    }
    Ok(())
}

/// Also checks that their results agree.
fn run_both(
    engine: &Engine,
    device: &Device,
    case: &Case,
    triton: &Triton,
) -> anyhow::Result<[Run; 2]> {
    let (graph, plan) = case.small_plan(device.arch())?;
    let family = graph.family.as_ref().expect("a case is a family's");
    let (input_operands, output_operands) = graph.operands()?;
    let stream = device.default_stream();
    let mut rng = fastrand::Rng::with_seed(1);
    let input = |input: &Operand| {
        let random = || {
            HostTensor::from_fn(input.dtype, &input.shape, |_| {
                case.spread * (rng.f64() - 0.5)
            })
        };
        device.upload(family.example(&input.name).unwrap_or_else(random).bytes())
    };
    let inputs = input_operands
        .iter()
        .map(input)
        .collect::<Result<Vec<_>, _>>()?;
    let Operand { dtype, shape, .. } = &output_operands[0];
    let unwritten = HostTensor::from_fn(*dtype, shape, |_| f64::NAN);
    let outputs = [
        device.upload(unwritten.bytes())?,
        device.upload(unwritten.bytes())?,
    ];

    let emulator = device.emulator().expect("the device was opened as one");
    emulator.set_options(emu::Options {
        profile: true,
        ..emulator.options()
    });
    let run = |metadata: &Metadata| {
        let mut profiles = emulator.take_profiles().into_iter();
        let mut total = profiles.next().context("the launch left no profile")?;
        profiles.for_each(|later| total.counters += &later.counters);
        anyhow::Ok(Run(total, metadata.clone()))
    };

    // The plan may be for a smaller GPU than the device, so its steps are launched one by one.
    let workspace = device.alloc::<u8>(plan.workspace_bytes as usize)?;
    for step in &plan.steps {
        let argument = |&arg| {
            anyhow::Ok(match arg {
                StepArg::Address(place, offset) => {
                    let buffer = match place {
                        Place::Input(index) => &inputs[index],
                        Place::Output(_) => &outputs[0],
                        Place::Workspace => &workspace,
                    };
                    buffer
                        .at(offset as usize)
                        .context("a step points outside its tensor")?
                }
                StepArg::BadIndexWord => stream.bad_index_word()?,
                StepArg::I32(value) => value.into(),
                StepArg::I64(value) => value.into(),
                StepArg::F32(value) => value.into(),
            })
        };
        let args = step
            .args
            .iter()
            .map(argument)
            .collect::<anyhow::Result<Vec<_>>>()?;
        engine
            .load(step.spec.clone(), device)?
            .launch(&stream, step.grid, &args)?;
    }
    let artifact = engine.compile(plan.steps[0].spec.clone(), device.target())?;
    let ours = run(&artifact.object().expect("the target is AMD's").kernels()[0].metadata)?;

    let peers = case.peers();
    let split_bytes = 4 * peers[0].grid[2] as usize * shape.iter().product::<u64>() as usize;
    let [split_out, split_lse] = [device.alloc::<u8>(split_bytes)?, device.alloc(split_bytes)?];
    let mut first_kernel = None;
    for peer in peers {
        let (object, lds_bytes) = triton.code(device.arch(), &peer)?;
        let kernel = &object.kernels()[0];
        let block = [kernel.metadata.max_workgroup_size, 1, 1];
        let function = device
            .load(&object)?
            .foreign_function(&kernel.name, block, lds_bytes)?;
        let tensors = peer.tensors.iter().flat_map(|tensor| match tensor {
            Tensor::Inputs => &inputs[..],
            Tensor::Output => &outputs[1..],
            Tensor::SplitOut => std::slice::from_ref(&split_out),
            Tensor::SplitLse => std::slice::from_ref(&split_lse),
        });
        let args = Number::after(tensors.map(Arg::from), peer.numbers);
        stream.launch(&function, peer.grid, &args)?;
        first_kernel.get_or_insert_with(|| kernel.metadata.clone());
    }
    let theirs = run(&first_kernel.expect("a case has a peer"))?;

    let download =
        |buffer: &Buffer| anyhow::Ok(HostTensor::from_bytes(*dtype, shape, buffer.to_vec()?)?);
    for (at, (a, b)) in download(&outputs[0])?
        .values()
        .zip(download(&outputs[1])?.values())
        .enumerate()
    {
        ensure!(
            (a - b).abs() <= 1e-2 * b.abs() + case.slack,
            "element {at} is {a}, where Triton's is {b}"
        );
    }
    Ok([ours, theirs])
}

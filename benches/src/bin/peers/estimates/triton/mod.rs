//! The kernels of `peers/triton_kernels.py`, autotuned for each shape by the timing model.
//!
//! The search is coordinate descent: every tile, then each other knob in turn, and then every tile again.

mod compiler;
mod space;

use std::collections::BTreeMap;

use anyhow::Context;
use rocke::runtime::{Arg, Buffer};
use rocke::timing::Estimates;
use rocke::{Operand, SizedGraph};
use rocke_aiter::Variant;
use rocke_benches::{Number, Tensor};

use self::compiler::Compiler;
use self::space::{Problem, Settings};
use super::comparison::{Comparison, summary};
use super::{Bench, Shapes};
use crate::report::geometric_mean;

const SHAPES_PER_KERNEL: usize = 2;

pub fn beside_best(bench: &Bench, shapes: &mut Shapes) -> anyhow::Result<()> {
    let mut compiler = Compiler::start(bench.options, bench.arch())?;
    let title = format!("On {}:", bench.arch());
    let mut comparison = Comparison::new(&title, "Triton");
    let mut speeds = BTreeMap::<_, Vec<f64>>::new();
    for case in rocke_benches::CASES {
        // They are drawn even for a kernel that is left out, so that the others' stay the same.
        let problems = [(); SHAPES_PER_KERNEL].map(|()| Problem::draw(case.name, shapes));
        if !bench.options.cases().any(|it| it.name == case.name) {
            continue;
        }
        for problem in problems {
            let name = format!("{} {}", case.name, problem.sizes);
            let settings = format!("{} {}", problem.types, problem.sizes);
            let graph = bench.family(case.family, &settings)?;
            let theirs = autotune(bench, &mut compiler, &problem, &graph).context(name.clone())?;
            let speed = comparison.row(&name, &bench.estimate(&graph)?, &[theirs]);
            let key = (problem.has_matrix_work(), case.name);
            speeds.entry(key).or_default().push(speed);
        }
    }
    comparison.finish();

    let means = speeds.iter().map(|(&key, it)| (key, geometric_mean(it)));
    let matrix = Vec::from_iter(means.clone().filter(|it| it.0.0).map(|it| it.1));
    if !matrix.is_empty() {
        println!("Over the kernels with matrix work: {}.", summary(&matrix));
    }
    // As printed, to two places.
    let behind = Vec::from_iter(means.filter(|it| it.1 < 0.995).map(|it| it.0.1));
    match behind.is_empty() {
        true => println!("rocKE is behind on no kernel."),
        false => println!("rocKE is behind on {}.", behind.join(", ")),
    }
    Ok(())
}

fn autotune(
    bench: &Bench,
    compiler: &mut Compiler,
    problem: &Problem,
    graph: &SizedGraph,
) -> anyhow::Result<Variant> {
    let tensors = Tensors::new(bench, graph)?;
    let space = problem.space(bench.arch());
    let mut times = BTreeMap::<Settings, f64>::new();
    let mut best = (space.start.clone(), f64::INFINITY);
    for axis in space.axes.iter().chain(&space.axes[..1]) {
        let centre = best.0.clone();
        for step in axis {
            let settings = centre.with(step);
            if !times.contains_key(&settings) {
                let time = estimate(bench, compiler, problem, &tensors, &settings)
                    .with_context(|| settings.to_string())?;
                times.insert(settings.clone(), time.unwrap_or(f64::INFINITY));
            }
            if times[&settings] < best.1 {
                best = (settings.clone(), times[&settings]);
            }
        }
    }
    anyhow::ensure!(best.1.is_finite(), "no candidate fits");
    Ok(Variant {
        name: format!("{}, of {}", best.0, times.len()),
        microseconds: best.1,
    })
}

/// The microseconds of a candidate, unless it does not suit the problem or needs more LDS than there is.
fn estimate(
    bench: &Bench,
    compiler: &mut Compiler,
    problem: &Problem,
    tensors: &Tensors,
    settings: &Settings,
) -> anyhow::Result<Option<f64>> {
    let Some(launches) = (problem.launches)(settings) else {
        return Ok(None);
    };
    let split_bytes = 4 * launches[0].grid[2] as usize * tensors.output.len();
    let splits = [
        bench.device.alloc(split_bytes)?,
        bench.device.alloc(split_bytes)?,
    ];
    let mut microseconds = 0.0;
    for launch in launches {
        let (object, lds_bytes) = compiler.compile(launch.kernel, &launch.settings)?;
        if lds_bytes > bench.arch().lds_bytes() {
            return Ok(None);
        }
        let kernel = &object.kernels()[0];
        let block = [kernel.metadata.max_workgroup_size, 1, 1];
        let module = bench.device.load(&object)?;
        let function = module.foreign_function(&kernel.name, block, lds_bytes)?;
        let buffers = launch.tensors.iter().flat_map(|tensor| match tensor {
            Tensor::Inputs => &tensors.inputs[..],
            Tensor::Output => std::slice::from_ref(&tensors.output),
            Tensor::SplitOut => &splits[..1],
            Tensor::SplitLse => &splits[1..],
        });
        let args = Number::after(buffers.map(Arg::from), &launch.numbers);
        let estimates = Estimates::of(launch.kernel, &bench.device, |stream| {
            Ok(stream.launch(&function, launch.grid, &args)?)
        })?;
        microseconds += estimates.microseconds();
    }
    Ok(Some(microseconds))
}

/// The tensors of our family, which Triton's kernel takes too. Lengths and tables have the values that ours is estimated with.
struct Tensors {
    inputs: Vec<Buffer>,
    output: Buffer,
}

impl Tensors {
    fn new(bench: &Bench, graph: &SizedGraph) -> anyhow::Result<Self> {
        let family = graph.family.as_ref().expect("a case is a family's");
        let buffer = |operand: &Operand| {
            let elements: u64 = operand.shape.iter().product();
            match family.example(&operand.name) {
                Some(example) => bench.device.upload(example.bytes()),
                None => bench
                    .device
                    .alloc(elements as usize * operand.dtype.bytes() as usize),
            }
        };
        let (inputs, outputs) = graph.operands()?;
        Ok(Self {
            inputs: inputs.iter().map(buffer).collect::<Result<_, _>>()?,
            output: buffer(&outputs[0])?,
        })
    }
}

//! `rocke bench`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use rocke::bench::{Stopwatch, Workload};
use rocke::{Device, Engine};
use serde_json::json;

use crate::report;
use crate::run::InputArgs;
use crate::source::{GraphArgs, TuningArgs};

#[derive(clap::Args)]
pub struct Args {
    /// The .graph file
    graph: PathBuf,
    /// hip:N or cuda:N [default: the first real GPU]
    #[arg(long)]
    device: Option<String>,
    #[command(flatten)]
    binding: GraphArgs,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    tuning: TuningArgs,
    /// Time it without first comparing with the f64 reference, which is slow for large matrix products
    #[arg(long)]
    no_check: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(mut args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    let schedule = args.binding.schedule(&args.graph)?;
    let (engine, device) = (args.tuning.apply(Engine::new())?, Device::open(args.device.as_deref())?);
    let stopwatch = Stopwatch::new(&device)?;
    let program = engine.program_with(schedule, &device, None)?;
    let graph = program.schedule().graph();
    args.inputs.random = true;
    let (sizes, inputs) = args.inputs.read(graph, args.binding.sizes()?)?;
    let launches = program.prepare(&sizes)?.steps.len();
    ensure!(launches > 0, "`{}` computes nothing at these sizes, so there is nothing to time", graph.name());
    if !args.no_check {
        for (expected, got) in
            graph.reference_on(device.arch(), &sizes, &inputs)?.iter().zip(program.run_with(&sizes, &inputs)?)
        {
            let check = expected.check(&got);
            ensure!(check.passed(), "the results differ from the reference, and were not timed\n{check}");
        }
    }

    let workload = Workload::new(&program, sizes, &inputs)?;
    let timing = stopwatch.time(|stream| workload.launch(stream))?;
    let (gb_s, copy_gb_s) = (timing.rate(workload.bytes()) / 1e9, stopwatch.copy_bandwidth()? / 1e9);
    let tflops = timing.rate(workload.flops()) / 1e12;
    // A matrix product's weights are usually a graph's largest input.
    let dtype = inputs.iter().max_by_key(|input| input.bytes().len()).map(|input| input.dtype());
    let ceiling = dtype.filter(|_| tflops > 0.0).map(|dtype| stopwatch.matrix_rate(&engine, dtype));
    let matrix_tflops = ceiling.transpose()?.flatten().map(|rate| rate / 1e12);

    let micros = |time: Duration| time.as_secs_f64() * 1e6;
    let (median, [low, high]) = (micros(timing.median), timing.spread.map(micros));
    if args.json {
        let report = json!({
            "graph": graph.name(), "device": device.name().to_string(), "product": device.product(),
            "sizes": workload.sizes, "launches": launches, "checked": !args.no_check,
            "runs": timing.runs, "median_us": median, "p10_us": low, "p90_us": high,
            "gb_s": gb_s, "copy_gb_s": copy_gb_s, "tflops": tflops, "matrix_tflops": matrix_tflops,
        });
        return report::json(out, &report);
    }
    let (launches, checked) = (
        report::counted(launches, "launch", "launches"),
        if args.no_check { "not checked" } else { "checked" },
    );
    writeln!(out, "{} on {} ({}): {launches}, {checked}", graph.name(), device.name(), device.product())?;
    writeln!(out, "time    {median:.1} us, with 80% of {} runs from {low:.1} to {high:.1}", timing.runs)?;
    writeln!(out, "memory  {gb_s:.0} GB/s, {:.0}% of a copy's {copy_gb_s:.0}", 100.0 * gb_s / copy_gb_s)?;
    if tflops > 0.0 {
        let share = |most: f64| format!(", {:.0}% of the matrix atom's {most:.0}", 100.0 * tflops / most);
        writeln!(out, "matrix  {tflops:.1} TFLOP/s{}", matrix_tflops.map(share).unwrap_or_default())?;
    }
    Ok(())
}

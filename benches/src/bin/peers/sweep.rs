//! How the compiles of a tuning sweep scale with the cores.

use std::{io, mem, thread};

use anyhow::{Context, ensure};
use rocke::runtime::Cache;
use rocke::tune::shortlist;
use rocke::{Device, Engine, SizedGraph, Target};

use crate::report::{median, table, timed};
use crate::{Options, child, compiler};

const CANDIDATES: usize = 100;
/// No one problem has that many. These are small enough for split-K to be tried.
const PROBLEMS: [&str; 2] = ["m=256 n=256 k=4096", "m=256 n=256 k=4096 dtype=bf16"];

pub fn scaling(options: &Options) -> anyhow::Result<()> {
    let (target, cores) = (
        options.arch[0].to_string(),
        thread::available_parallelism()?.get(),
    );
    let sweep = |core: Option<usize>| {
        child::number(
            child::command("sweep", "")?
                .arg(&target)
                .args(core.map(|core| core.to_string())),
        )
    };
    // Cores that share a cache or a clock slow each other down, whatever they run.
    let on_each_core = || {
        let times = thread::scope(|scope| {
            let threads: Vec<_> = (0..cores)
                .map(|core| scope.spawn(move || sweep(Some(core))))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("it does not panic"))
                .sum::<anyhow::Result<f64>>()
        });
        anyhow::Ok(times? / cores as f64)
    };
    let rounds =
        (0..options.repeats.min(3)).map(|_| Ok([sweep(Some(0))?, sweep(None)?, on_each_core()?]));
    let rounds = rounds.collect::<anyhow::Result<Vec<_>>>()?;
    let [one, all, crowded] =
        std::array::from_fn(|way| median(rounds.iter().map(|round| round[way]).collect()));

    table(
        &format!("Compiling {CANDIDATES} GEMM candidates for {target}, with starting the workers"),
        &[
            "Cores",
            "One core, ms",
            "All, ms",
            "Share of linear",
            "The same for a whole sweep on each core at once",
        ],
    );
    let shares = [one / all / cores as f64, one / crowded].map(|share| 100.0 * share);
    println!(
        "| {cores} | {one:.0} | {all:.0} | {:.0}% | {:.0}% |",
        shares[0], shares[1]
    );
    Ok(())
}

/// The milliseconds that the tuner takes to list and compile its candidates.
pub fn once(target: Target, core: Option<usize>) -> anyhow::Result<f64> {
    core.map(keep_to).transpose()?;
    let (engine, device) = (
        Engine::with_cache(Cache::in_memory(compiler("llvm"))),
        Device::open(Some(&format!("emu:{target}")))?,
    );
    let (mut wanted, mut compiled, mut total) = (CANDIDATES, 0, 0.0);
    for settings in PROBLEMS {
        let gemm = SizedGraph::family("gemm", settings.split(' '))?;
        let problem = &*gemm.operators(target.arch().into())?.remove(0);
        let candidates = problem.candidates(target.arch().into());
        let (taken, surplus) = candidates.split_at(wanted.min(candidates.len()));
        let (listed, ms) = timed(|| {
            shortlist(&engine, &device, problem, |tuning| {
                surplus.iter().any(|(other, _)| other == tuning)
            })
        });
        (wanted, compiled, total) = (wanted - taken.len(), compiled + listed?.len(), total + ms);
    }
    ensure!(wanted == 0, "{target} has too few candidates");
    ensure!(compiled > CANDIDATES / 2, "most candidates did not compile");
    Ok(total)
}

/// Keeps this process and its workers to one of the cores that it may use, counted from 0.
fn keep_to(core: usize) -> anyhow::Result<()> {
    // SAFETY: a set of zeros is empty, and each call is given its size.
    unsafe {
        let ([mut allowed, mut chosen], size) = (
            [mem::zeroed::<libc::cpu_set_t>(); 2],
            size_of::<libc::cpu_set_t>(),
        );
        ensure!(
            libc::sched_getaffinity(0, size, &mut allowed) == 0,
            io::Error::last_os_error()
        );
        let cpu = (0..8 * size)
            .filter(|&cpu| libc::CPU_ISSET(cpu, &allowed))
            .nth(core);
        libc::CPU_SET(cpu.context("there is no such core")?, &mut chosen);
        ensure!(
            libc::sched_setaffinity(0, size, &chosen) == 0,
            io::Error::last_os_error()
        );
    }
    Ok(())
}

//! The emulator's flags, and its counters as a report.

use std::io::{self, Write};

use anyhow::bail;
use rocke::arch::Occupancy;
use rocke::emu::{Options, Order, Traffic};
use rocke::runtime::{Device, Profile};
use serde_json::{Value, json};

use crate::report;

#[derive(clap::Args, Default, PartialEq)]
#[group(skip)]
#[command(next_help_heading = "Emulator")]
pub struct Args {
    /// Count instructions, memory traffic and LDS bank conflicts
    #[arg(long)]
    profile: bool,
    /// Do not look for races, missing waits and unwritten data
    #[arg(long)]
    no_checks: bool,
    /// The wave instructions that one workgroup may run before it is taken never to end
    #[arg(long, value_name = "COUNT")]
    budget: Option<u64>,
    /// Start workgroups in an order drawn from this seed
    #[arg(long, value_name = "SEED")]
    shuffle: Option<u64>,
    /// Run each workgroup to its end before the next starts
    #[arg(long, conflicts_with = "shuffle")]
    one_at_a_time: bool,
}

impl Args {
    /// Sets the options of an emulated device. A real GPU has none.
    pub fn apply(&self, device: &Device) -> anyhow::Result<()> {
        let Some(emulator) = device.emulator() else {
            if *self == Self::default() {
                return Ok(());
            }
            bail!(
                "`--profile` and the emulator's other flags do nothing on `{}`\nhelp: run with `--device emu:ARCH`",
                device.name()
            );
        };
        let usual = emulator.options();
        let in_order = if self.one_at_a_time { Order::OneAtATime } else { usual.order };
        emulator.set_options(Options {
            profile: self.profile,
            checks: !self.no_checks,
            budget: self.budget.unwrap_or(usual.budget),
            order: self.shuffle.map_or(in_order, Order::Shuffled),
        });
        Ok(())
    }
}

pub fn write_profile(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let Profile { kernel, grid, block, counters, occupancy, .. } = profile;
    writeln!(out, "{}: grid {grid:?}, block {block:?}", kernel.escape_debug())?;
    writeln!(out, "{counters}\noccupancy          {}", occupancy_text(occupancy))
}

pub fn profile_json(profile: &Profile) -> Value {
    let Profile { kernel, grid, block, counters, occupancy, .. } = profile;
    let traffic = |Traffic { bytes, transactions, least_transactions }| json!({ "bytes": bytes, "transactions": transactions, "least_transactions": least_transactions });
    json!({
        "kernel": kernel,
        "grid": grid,
        "block": block,
        "waves": counters.waves,
        "instructions": counters.instructions.total(),
        "instruction_mix": report::counts(counters.instructions.by_kind()),
        "matrix_flops": counters.matrix_flops,
        "global_loads": traffic(counters.global_loads),
        "global_stores": traffic(counters.global_stores),
        "lds_cycles": counters.lds_cycles,
        "lds_conflict_cycles": counters.lds_conflict_cycles,
        "occupancy": occupancy_json(occupancy),
    })
}

pub fn occupancy_text(occupancy: &Occupancy) -> String {
    let Occupancy { waves_per_simd, max_waves_per_simd, limiter, .. } = occupancy;
    format!("{waves_per_simd} of {max_waves_per_simd} waves per SIMD, limited by {limiter}")
}

pub fn occupancy_json(occupancy: &Occupancy) -> Value {
    let Occupancy { waves_per_simd, max_waves_per_simd, workgroups, limiter } = occupancy;
    json!({
        "waves_per_simd": waves_per_simd,
        "max_waves_per_simd": max_waves_per_simd,
        "workgroups": workgroups,
        "limited_by": limiter.to_string(),
    })
}

//! What one emulated launch cost.

use std::fmt;

use rocke_arch::Occupancy;
use rocke_emu::Traffic;
use rocke_runtime::Profile;
use serde_json::{Value, json};

use super::Report;
use super::layout::counts;

/// The counters of one emulated launch.
#[derive(Debug)]
pub struct LaunchProfile<'a>(pub &'a Profile);

impl fmt::Display for LaunchProfile<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Profile {
            kernel,
            grid,
            block,
            counters,
            occupancy,
            ..
        } = self.0;
        writeln!(
            out,
            "{}: grid {grid:?}, block {block:?}",
            kernel.escape_debug()
        )?;
        writeln!(
            out,
            "{counters}\noccupancy          {}",
            occupancy_text(occupancy)
        )
    }
}

impl Report for LaunchProfile<'_> {
    fn json(&self) -> Value {
        let Profile {
            kernel,
            grid,
            block,
            counters,
            occupancy,
            ..
        } = self.0;
        let traffic = |Traffic {
                           bytes,
                           transactions,
                           least_transactions,
                       }| json!({ "bytes": bytes, "transactions": transactions, "least_transactions": least_transactions });
        json!({
            "kernel": kernel,
            "grid": grid,
            "block": block,
            "waves": counters.waves,
            "instructions": counters.instructions.total(),
            "instruction_mix": counts(counters.instructions.by_kind()),
            "matrix_flops": counters.matrix_flops,
            "global_loads": traffic(counters.global_loads),
            "global_stores": traffic(counters.global_stores),
            "lds_cycles": counters.lds_cycles,
            "lds_conflict_cycles": counters.lds_conflict_cycles,
            "occupancy": occupancy_json(occupancy),
        })
    }
}

pub(super) fn occupancy_text(occupancy: &Occupancy) -> String {
    let Occupancy {
        waves_per_simd,
        max_waves_per_simd,
        limiter,
        ..
    } = occupancy;
    format!("{waves_per_simd} of {max_waves_per_simd} waves per SIMD, limited by {limiter}")
}

pub(super) fn occupancy_json(occupancy: &Occupancy) -> Value {
    let Occupancy {
        waves_per_simd,
        max_waves_per_simd,
        workgroups,
        limiter,
    } = occupancy;
    json!({
        "waves_per_simd": waves_per_simd,
        "max_waves_per_simd": max_waves_per_simd,
        "workgroups": workgroups,
        "limited_by": limiter.to_string(),
    })
}

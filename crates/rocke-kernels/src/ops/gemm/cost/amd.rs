//! The cost model for AMD's GPUs. It is a summary of the timing model, in closed form.
//!
//! One iteration of the workgroups that share a compute unit is bound by one of three things:
//!
//! ```text
//! core   = the busiest unit, or a lone workgroup's own chain of reads, atoms and barriers
//! power  = core^(1 - a) * energy^a                  the clock falls until the power is in its limit
//! memory = latency * bytes / what may be in flight
//!
//! round  = iterations * max(core, power, memory) + prologue + stores
//! total  = max(the busiest compute unit's rounds, streaming everything once) + launches + reduction
//! ```
//!
//! Each `max` is a soft one, as nothing hides perfectly. The constants are the GPU's [`GemmRates`].

use super::amd_work::Iteration;
use super::{GemmRates, GemmWork};
use crate::ops::gemm::stream_k::PARTIALS_AT_ONCE;

/// A split takes another kernel and scratch memory, so it must promise this much more.
const LEAST_GAIN: f64 = 1.02;

/// The least time that a split product's launches take the host, however fast the GPU is: about
/// 12 µs, as measured on NVIDIA.
const HOST_CYCLES_OF_A_SPLIT: f64 = 25_000.0;

/// The bytes of a partial sum, and those assumed of a result.
const SUM_BYTES: f64 = 4.0;
const RESULT_BYTES: f64 = 2.0;

/// One launch of a main loop.
struct Pass {
    workgroups: u64,
    /// The iterations of each workgroup.
    iterations: f64,
    /// The tiles that each visits, and the bytes that it stores for one.
    tiles: f64,
    stored_bytes: f64,
    /// The share of its loads that miss in L2.
    misses: f64,
    /// The share of those that go on to DRAM.
    from_dram: f64,
}

/// `max`, as the 8-norm.
fn soft_max<const N: usize>(values: [f64; N]) -> f64 {
    let sum: f64 = values.iter().map(|it| it.powi(8)).sum();
    sum.sqrt().sqrt().sqrt()
}

impl GemmRates {
    /// The time that `work` takes, in cycles of the peak clock.
    pub fn cycles(&self, work: &GemmWork) -> f64 {
        let GemmWork {
            counts,
            split,
            results,
            iteration,
            ..
        } = *work;
        let loaded_bytes = counts.tiles as f64 * counts.iterations as f64 * iteration.loaded_bytes;
        let from_dram =
            |misses: f64| (work.operand_bytes / (misses * loaded_bytes).max(1.0)).min(1.0);
        let whole = Pass {
            workgroups: counts.tiles - split.tiles,
            iterations: counts.iterations as f64,
            tiles: 1.0,
            stored_bytes: results * RESULT_BYTES,
            misses: work.misses,
            from_dram: from_dram(work.misses),
        };
        let each = split.iterations_per_workgroup;
        // Workgroups that are at different depths find nothing of each other's in L2.
        let (tiles, misses) = match split.iterations_per_tile.is_multiple_of(each) {
            true => (1.0, (work.misses * self.split_misses).min(1.0)),
            false => (2.0, 1.0),
        };
        let shared = Pass {
            workgroups: split.workgroups(),
            iterations: each as f64,
            tiles,
            stored_bytes: results * SUM_BYTES,
            misses,
            from_dram: from_dram(misses),
        };

        let partials = counts.iterations.div_ceil(each) as f64 + tiles - 1.0;
        let partial_bytes = split.tiles as f64 * partials * shared.stored_bytes;
        let streamed =
            work.operand_bytes + whole.workgroups as f64 * whole.stored_bytes + partial_bytes;
        let products = soft_max([
            self.pass(work, &whole) + self.pass(work, &shared),
            streamed / self.dram_bytes + self.launch,
        ]);
        match split.tiles {
            0 => products,
            _ => {
                let trips = (partials / f64::from(PARTIALS_AT_ONCE)).ceil();
                products
                    + self.reduction
                    + trips * self.reduction_trip
                    + partial_bytes / self.partial_bytes
            }
        }
    }

    /// The cycles for the host and the GPU together, and those of the GPU alone.
    pub(super) fn price(&self, work: &GemmWork) -> [f64; 2] {
        match (work.may_spill(), work.split.tiles) {
            (true, _) => [f64::INFINITY; 2],
            (false, 0) => [self.cycles(work); 2],
            (false, _) => {
                let cycles = LEAST_GAIN * self.cycles(work);
                [cycles.max(HOST_CYCLES_OF_A_SPLIT), cycles]
            }
        }
    }

    /// The rounds of the busiest compute unit.
    fn pass(&self, work: &GemmWork, pass: &Pass) -> f64 {
        if pass.workgroups == 0 {
            return 0.0;
        }
        let Iteration {
            loaded_bytes,
            ahead,
            ..
        } = work.iteration;
        let per_unit = pass.workgroups.div_ceil(work.units);
        let resident = per_unit.min(work.resident);
        // The workgroups that draw power on an average compute unit.
        let active = (pass.workgroups as f64 / work.units as f64).min(resident as f64);

        // The clock settles for the whole launch, so the last round has it too.
        let core = self.core(&work.iteration, resident as f64);
        let energy = active * self.energy(&work.iteration, pass.misses);
        let slowdown = (energy / core).max(1.0).powf(self.throttling);

        let round = |resident: u64, active: f64, is_first: bool| {
            let resident = resident as f64;
            // In the first round every XCD misses at once, and so waits for DRAM.
            let from_dram = if is_first { 1.0 } else { pass.from_dram };
            let latency = self.latency + from_dram * self.dram_latency;
            let in_flight = (resident * loaded_bytes / self.bytes_in_flight).max(1.0 / ahead);
            let missed = active * loaded_bytes * pass.misses / self.fabric_bytes;
            let core = slowdown * self.core(&work.iteration, resident);
            let epilogue =
                pass.stored_bytes / self.stored_bytes + work.accumulators / self.accumulators;
            pass.iterations * soft_max([core, latency * in_flight, missed])
                + pass.tiles * (self.prologue + resident * epilogue)
        };
        let full_rounds = (per_unit - 1) / resident;
        let left =
            (pass.workgroups - full_rounds * resident * work.units) as f64 / work.units as f64;
        let last = round(per_unit - full_rounds * resident, left, full_rounds == 0);
        let before = match full_rounds {
            0 => 0.0,
            _ => {
                round(resident, active, true)
                    + (full_rounds - 1) as f64 * round(resident, active, false)
            }
        };
        self.launch + before + last
    }

    /// One iteration of `resident` workgroups, if memory and power were no limits.
    fn core(&self, iteration: &Iteration, resident: f64) -> f64 {
        let matrix = iteration.matrix_cycles * self.matrix;
        let lds =
            iteration.read_bytes / self.read_bytes + iteration.written_bytes / self.written_bytes;
        let valu = iteration.computed / self.computed + iteration.promoted / self.promoted;
        let alone = match iteration.is_ping_pong {
            true => soft_max([matrix, self.turn_exposure * (lds + valu) + self.turns]),
            false => matrix + self.exposure * (lds + valu) + self.barriers,
        };
        soft_max([resident * matrix, resident * lds, resident * valu]).max(alone)
    }

    /// That of one workgroup's iteration, as the cycles in which the power limit allows as much.
    fn energy(&self, iteration: &Iteration, misses: f64) -> f64 {
        iteration.matrix_cycles * self.matrix_energy
            + iteration.loaded_bytes * (self.l2_energy + misses * self.fabric_energy)
            + iteration.computed * self.valu_energy
    }
}

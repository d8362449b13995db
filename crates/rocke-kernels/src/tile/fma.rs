//! The product of f32 tiles where no matrix instruction takes them: each lane multiplies a block of its own.
//!
//! For each K, a lane reads some rows of the M side and of the N side, and adds their outer product to its sums. Lanes
//! that share rows read the same addresses, which LDS serves at once. To the main loop this is an atom that is one
//! row high, four columns wide and one deep.

use rocke_arch::Scalar;
use rocke_ir::Type;

use super::product::Side;
use super::{Coords, Distribution, Reading, TileProduct};

/// The f32 in one read of LDS, and so the neighbouring rows and columns that a lane has.
pub(super) const RUN: u32 = 4;

/// The lanes down and across a wave's `share` of the result, if each gets at least a run of one row.
pub(super) fn lane_grid(share: Coords, wave_size: u32) -> Option<Coords> {
    // Eight runs fill the banks.
    let across = (share[1] / RUN).min(8);
    wave_size
        .checked_div(across)
        .filter(|&down| down <= share[0])
        .map(|down| [down, across])
}

/// Whether a lane that has so many `sums` can read its operands along K, which takes four times their registers.
pub(super) fn reads_along_k(sums: u32) -> bool {
    sums < 64
}

impl TileProduct {
    /// Like [`new`](Self::new), for waves whose share has a [`lane_grid`].
    pub(super) fn of_fmas(
        wave_size: u32,
        [m, n, k]: [u32; 3],
        waves: Coords,
        reading: Reading,
    ) -> Self {
        let share = [m / waves[0], n / waves[1]];
        let lanes = lane_grid(share, wave_size).expect("a tiling has checked its tile");
        let runs = [0, 1].map(|axis| (share[axis] / lanes[axis]).min(RUN));
        let reach = [0, 1].map(|axis| runs[axis] * lanes[axis]);

        // NVIDIA serves sixteen lanes at once only if pairs among each four share an address, so the axes take turns.
        let turns = |axis| Distribution::steps(axis, runs[axis], reach[axis]).enumerate();
        let mut threads: Vec<_> = turns(1).chain(turns(0)).collect();
        threads.sort_by_key(|&(turn, _)| turn);
        let wave_steps =
            Distribution::steps(1, share[1], n).chain(Distribution::steps(0, share[0], m));
        let threads: Vec<_> = threads
            .into_iter()
            .map(|(_, step)| step)
            .chain(wave_steps)
            .collect();

        let own = |axis| {
            Distribution::steps(axis, 1, runs[axis]).chain(Distribution::steps(
                axis,
                reach[axis],
                share[axis],
            ))
        };
        let side = |axis: usize, slots: u32| {
            let rows = Distribution {
                threads: Vec::new(),
                registers: own(axis).collect(),
            };
            Side {
                threads: threads
                    .iter()
                    .map(|step| reading.stored(axis, [step[axis], 0]))
                    .collect(),
                slots: Distribution::steps(0, 1, slots).collect(),
                repeats: rows
                    .offsets()
                    .step_by(slots as usize)
                    .map(|at| at[axis])
                    .collect(),
                width: if reading.is_transposed(axis) {
                    runs[axis]
                } else {
                    RUN
                },
            }
        };
        TileProduct {
            atom: None,
            elem: Scalar::F32,
            shape: [m, n, k],
            sum: Type::F32.with_count(RUN),
            sides: [side(0, 1), side(1, RUN)],
            n_sides: 1,
            steps: (0..k).collect(),
            result: Distribution {
                threads,
                registers: own(1).chain(own(0)).collect(),
            },
            run: RUN,
            reading,
        }
    }
}

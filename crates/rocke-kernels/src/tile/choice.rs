//! Which tile to take, and among how many workgroups to share its steps along K: whichever a model finds quickest.
//!
//! The model counts the cycles of the busiest compute unit. Its constants are fitted to timings on an H200, apart from
//! each atom's own rate. It only has to rank a few candidates.

use rocke_arch::{Caps, Resources, Scalar};

use super::tiling::{atoms, has_atoms};
use super::{Tiling, fma};
use crate::{GemmTile, Machine};

/// Up to this many rows, a product takes as long as reading B does.
pub(crate) const SKINNY: u64 = 16;

/// Parts take more kernels to compile and scratch memory, so they must promise more than the model's error.
const LEAST_GAIN: f64 = 1.1;

// In cycles.
const LATENCY: f64 = 1000.0;
const BARRIER: f64 = 70.0;
const START_AND_END: f64 = 1600.0;
const LAUNCH: f64 = 8700.0;
/// A product that is over in this long is never shared: the host takes about as long to launch it in two.
const BRIEF: f64 = 2.5 * LAUNCH;
// What one compute unit gets through in a cycle.
const MEMORY_BYTES: f64 = 16.0;
const SCRATCH_BYTES: f64 = 58.0;
const STORED_SUMS: f64 = 11.6;
const FMAS: f64 = 128.0;
const SIMDS: f64 = 4.0;

/// How the operands can be loaded, in the worse case of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loads {
    /// Less than eight bytes of LDS at a time.
    Narrow,
    /// At least eight.
    Wide,
    /// As vectors of packed values, which wait in few registers.
    Packed,
    /// Sixteen bytes, and just as they are multiplied.
    Whole,
}

/// How tiles are shared among workgroups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    /// The first tiles have a workgroup each.
    pub whole: u64,
    /// The tiles after those.
    pub shared: u64,
    /// The steps that a workgroup takes of the shared tiles.
    pub share: u64,
}

impl Split {
    pub fn none(tiles: u64) -> Split {
        Split {
            whole: tiles,
            shared: 0,
            share: 1,
        }
    }

    /// Every tile in about so many parts.
    pub fn in_parts(tiles: u64, steps: u64, parts: u64) -> Split {
        match steps.div_ceil(parts.max(1)) {
            share if share < steps => Split {
                whole: 0,
                shared: tiles,
                share,
            },
            _ => Split::none(tiles),
        }
    }

    /// The workgroups that the shared tiles take, with their steps laid end to end.
    pub fn sharers(&self, steps: u64) -> u64 {
        self.shared.saturating_mul(steps).div_ceil(self.share)
    }
}

/// Matrix products that are yet to be tiled.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub machine: Machine,
    pub dtype: Scalar,
    /// How many there are, and their M, N and K.
    pub sizes: [u64; 4],
    pub loads: Loads,
    /// Whether each has two N sides.
    pub has_twin: bool,
    /// Whether one workgroup adds all the parts of a tile.
    pub adds_by_tile: bool,
}

impl Job {
    /// The tiles that are worth considering, largest first. None spills.
    pub fn menu(&self) -> impl DoubleEndedIterator<Item = GemmTile> + Clone {
        let (arch, wave_size) = (self.machine.arch, self.machine.arch.wave_size());
        // Where lanes hold copies of the operands, half the depth fills as many registers.
        let has_copies =
            atoms(arch, self.dtype).any(|it| it.a_layout.slots() * wave_size > it.m * it.k);
        let (deep, is_skinny) = (if has_copies { 64 } else { 128 }, self.sizes[1] <= SKINNY);
        // M, N, the bytes along K, and the threads.
        let menu = match self.loads {
            Loads::Narrow if self.is_by_fmas() => vec![[64, 128, 64, 128], [64, 64, 64, 256]],
            // Each piece of a narrow load takes a register and an address of its own.
            Loads::Narrow => vec![[64, 64, 64, 256]],
            _ if is_skinny => vec![
                [16, 64, 2 * deep, 4 * wave_size],
                [16, 32, 2 * deep, 2 * wave_size],
            ],
            _ if self.is_by_fmas() => vec![
                [64, 128, 64, 128],
                [128, 64, 64, 128],
                [64, 64, 128, 128],
                [32, 64, 128, 128],
                [32, 32, 128, 64],
            ],
            // With little or nothing passing through registers, a wave can have a larger share.
            Loads::Whole if arch.has(Caps::ASYNC_COPY) => vec![
                [128, 128, 128, 128],
                [64, 128, 128, 128],
                [128, 64, 128, 128],
                [64, 64, 256, 128],
                [64, 64, 128, 128],
                [32, 64, 256, 128],
                [32, 32, 256, 128],
            ],
            Loads::Packed if arch.has(Caps::ASYNC_COPY) => {
                vec![
                    [128, 128, 128, 128],
                    [128, 64, 128, 128],
                    [64, 64, 128, 128],
                    [32, 64, 256, 128],
                ]
            }
            Loads::Whole => vec![
                [128, 128, deep, 256],
                [128, 64, deep, 256],
                [64, 64, 128, 256],
                [32, 64, 2 * deep, 256],
                [32, 64, 128, 256],
            ],
            _ => vec![
                [128, 128, deep, 256],
                [128, 64, deep, 256],
                [64, 64, 128, 256],
                [32, 64, 128, 256],
            ],
        };
        menu.into_iter().map(move |[m, n, bytes, threads]| {
            // Twins share the room that one N side would have, as long as each thread has something to load.
            let is_halved = self.has_twin
                && n / 2 * bytes >= 16 * threads
                && n / 2 * m >= 256 * threads / wave_size;
            GemmTile {
                m,
                n: n >> u32::from(is_halved),
                k: bytes / self.dtype.bytes(),
                waves: threads / wave_size,
            }
        })
    }

    /// Whether a tile is sure not to spill, because it asks no more of a thread than one of the menu does.
    pub fn fits_registers(&self, tile: GemmTile) -> bool {
        let wave_size = self.machine.arch.wave_size();
        // A thread's sums, its share of a step's loads, and a measure of the operands that its wave reads from LDS.
        let demands = |GemmTile { m, n, k, waves }: GemmTile| {
            let [m, n, k, waves] = [m, n << u32::from(self.has_twin), k, waves].map(f64::from);
            let share = (m * n / waves).sqrt();
            let wave_m = share.clamp(m / waves, m);
            [
                m * n / waves,
                (m + n) * k / waves,
                (wave_m + m * n / waves / wave_m) * k,
            ]
        };
        let wide = Job {
            sizes: [1, u64::MAX, u64::MAX, u64::MAX],
            ..*self
        };
        let asks_no_more = |known: GemmTile| {
            demands(tile)
                .into_iter()
                .zip(demands(known))
                .all(|(own, most)| own <= most)
        };
        // Beyond two waves on each SIMD, each has fewer registers.
        tile.waves * wave_size <= 512 && self.menu().chain(wide.menu()).any(asks_no_more)
    }

    /// How many tiles there are, and how many steps each has.
    pub fn counts(&self, tile: GemmTile) -> [u64; 2] {
        let [batch, m, n, k] = self.sizes;
        let tiles = m
            .div_ceil(tile.m.into())
            .saturating_mul(n.div_ceil(tile.n.into()));
        [batch.saturating_mul(tiles), k.div_ceil(tile.k.into())]
    }

    /// The quickest of `tiles`, with the quickest of the `splits` that its [`counts`](Self::counts) allow.
    pub fn quickest<S: IntoIterator<Item = Split>>(
        &self,
        tiles: impl IntoIterator<Item = GemmTile>,
        splits: impl Fn([u64; 2]) -> S,
    ) -> (GemmTile, Split) {
        let plans = tiles.into_iter().flat_map(|tile| {
            let model = self.model(tile);
            splits(self.counts(tile))
                .into_iter()
                .map(move |split| (model.cycles(split), tile, split))
        });
        let rank = |&(cycles, _, split): &(f64, _, Split)| {
            if split.shared > 0 {
                cycles.max(BRIEF)
            } else {
                cycles
            }
        };
        let (_, tile, split) = plans
            .min_by(|a, b| rank(a).total_cmp(&rank(b)).then(a.0.total_cmp(&b.0)))
            .expect("a tile was offered");
        (tile, split)
    }

    /// As many stages as leave room for the workgroups that each compute unit gets, if the operands are copied.
    pub fn stages(&self, tile: GemmTile, split: Split) -> Option<u32> {
        let model = self.model(tile);
        model
            .copies
            .then(|| model.stages(model.each(split.whole.max(split.sharers(model.steps)))))
    }

    fn is_by_fmas(&self) -> bool {
        !has_atoms(self.machine.arch, self.dtype)
    }

    fn model(&self, tile: GemmTile) -> Model<'_> {
        let (arch, bytes) = (self.machine.arch, f64::from(self.dtype.bytes()));
        let tile = GemmTile {
            n: tile.n << u32::from(self.has_twin),
            ..tile
        };
        let (threads, step_bytes) = (tile.waves * arch.wave_size(), tile.step_bytes(self.dtype));
        let [sums, k, waves] = [tile.m * tile.n, tile.k, tile.waves].map(f64::from);

        let rates =
            atoms(arch, self.dtype).map(|it| SIMDS * f64::from(it.m * it.n * it.k / it.cycles));
        let (math, lds_rate) = rates
            .reduce(f64::max)
            .map_or((FMAS, 105.0), |rate| (rate, 300.0));
        let feed_rate = match self.loads {
            Loads::Narrow => 16.0,
            Loads::Wide | Loads::Packed => 64.0,
            Loads::Whole => 200.0,
        };
        let read = 2.0 * (sums * waves).sqrt() * k * bytes;
        let step = sums * k / math + f64::from(step_bytes) / feed_rate + read / lds_rate;

        let is_read_as_it_lies =
            !self.is_by_fmas() || fma::reads_along_k(tile.m * tile.n / threads);
        let least =
            Tiling::least_stages(arch).filter(|_| self.loads == Loads::Whole && is_read_as_it_lies);
        let lds_bytes = step_bytes * least.unwrap_or(1 + u32::from(self.is_by_fmas()));
        let vgprs = (tile.m * tile.n / threads * 5 / 4 + 72).min(256);
        let residents = arch
            .occupancy(&Resources {
                vgprs,
                sgprs: 0,
                lds_bytes,
                threads,
            })
            .workgroups
            .max(1);
        Model {
            job: self,
            tile,
            steps: self.counts(tile)[1],
            step,
            residents,
            copies: least.is_some(),
        }
    }
}

#[derive(Clone, Copy)]
struct Model<'a> {
    job: &'a Job,
    /// Twins count as one N side that is twice as wide.
    tile: GemmTile,
    steps: u64,
    /// The cycles for which one step keeps a compute unit busy.
    step: f64,
    /// The most workgroups that a compute unit holds at once.
    residents: u32,
    copies: bool,
}

impl Model<'_> {
    /// How many of `workgroups` the busiest compute unit gets.
    fn each(&self, workgroups: u64) -> u64 {
        workgroups.div_ceil(self.job.machine.compute_units.max(1).into())
    }

    fn stages(&self, each: u64) -> u32 {
        let together = each.clamp(1, self.residents.into()) as u32;
        Tiling::stages_beside(self.job.machine.arch, self.tile, self.job.dtype, together)
    }

    fn cycles(&self, split: Split) -> f64 {
        let (
            Job {
                machine,
                dtype,
                sizes,
                has_twin,
                adds_by_tile,
                ..
            },
            sums,
        ) = (*self.job, f64::from(self.tile.m * self.tile.n));
        let ([batch, m, n, k], units) = (
            sizes.map(|size| size as f64),
            f64::from(machine.compute_units.max(1)),
        );
        let memory =
            batch * (m + n * f64::from(1 + u32::from(has_twin))) * k * f64::from(dtype.bytes());
        // A stretch that does not end with a tile goes on in the next, and each leaves sums that are twice as wide.
        let visits = if self.steps.is_multiple_of(split.share) {
            1.0
        } else {
            2.0
        };
        let products = self.launch(split.whole, self.steps, 1.0, sums)
            + self.launch(split.sharers(self.steps), split.share, visits, 2.0 * sums);

        let parts = self.steps.div_ceil(split.share) as f64 + visits - 1.0;
        let added = if adds_by_tile {
            self.each(split.shared) as f64
        } else {
            split.shared as f64 / units
        };
        let launches = u32::from(split.shared > 0) * (1 + u32::from(split.whole > 0));
        let adding = f64::from(launches) * LAUNCH + added * parts * 4.0 * sums / SCRATCH_BYTES;
        (products.hypot(memory / units / MEMORY_BYTES) + adding)
            * if launches > 0 { LEAST_GAIN } else { 1.0 }
    }

    /// For `workgroups` that each take so many `steps` of so many tiles, and store so many sums for each.
    fn launch(&self, workgroups: u64, steps: u64, tiles: f64, stored: f64) -> f64 {
        let (each, residents) = (self.each(workgroups), u64::from(self.residents));
        let ahead = if self.copies {
            self.stages(each) - 1
        } else {
            1
        };
        // Loads hide behind the steps ahead of them, and behind the other workgroups, but never quite.
        let round = |together: u64| {
            let step = (together as f64 * self.step + BARRIER).hypot(LATENCY / f64::from(ahead));
            steps as f64 * step + tiles * (together as f64 * stored / STORED_SUMS + START_AND_END)
        };
        (each / residents) as f64 * round(residents)
            + if each % residents > 0 {
                round(each % residents)
            } else {
                0.0
            }
    }
}

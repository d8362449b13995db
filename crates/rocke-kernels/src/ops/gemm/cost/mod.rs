//! The cost models, which rank a GEMM's tiles and stream-K splits in a few microseconds.

mod amd;
mod amd_rates;
mod amd_tables;
mod amd_work;
mod nvidia;

use rocke_arch::Vendor;
use rocke_tile::{GemmShape, TileSpace, Tiling};

pub use self::amd_rates::GemmRates;
pub use self::amd_work::GemmWork;
use crate::operator::Machine;

/// How the K iterations of the last tiles are shared among workgroups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamK {
    /// How many tiles are shared. Each of the others has a workgroup.
    pub tiles: u64,
    /// The iterations of each. Split-K pads them with empty ones, to whole shares.
    pub iterations_per_tile: u64,
    /// The iterations that a workgroup takes of those tiles, laid end to end.
    pub iterations_per_workgroup: u64,
}

/// The work that a tile size makes of a GEMM.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TileCounts {
    pub tiles: u64,
    /// Those of each tile: its K tiles.
    pub iterations: u64,
}

impl StreamK {
    pub const NONE: StreamK = StreamK {
        tiles: 0,
        iterations_per_tile: 1,
        iterations_per_workgroup: 1,
    };

    /// Split-K: every tile in about `parts` parts, which start at the same depths in each tile.
    pub fn split_k(counts: TileCounts, parts: u64) -> StreamK {
        match counts.iterations.div_ceil(parts.max(1)) {
            each if each < counts.iterations => StreamK {
                tiles: counts.tiles,
                iterations_per_tile: counts.iterations.next_multiple_of(each),
                iterations_per_workgroup: each,
            },
            _ => StreamK::NONE,
        }
    }

    /// Those of all the shared tiles.
    pub fn iterations(&self) -> u64 {
        self.tiles.saturating_mul(self.iterations_per_tile)
    }

    /// The workgroups that share them.
    pub fn workgroups(&self) -> u64 {
        self.iterations().div_ceil(self.iterations_per_workgroup)
    }
}

/// What one operand costs on its way to LDS.
#[derive(Clone, Copy)]
pub(crate) struct OperandCost {
    /// The bytes in memory of each element that is multiplied.
    pub bytes: f64,
    /// How many elements of the matrix are the same one in memory, as in an image's patches.
    pub repeats: f64,
    pub is_k_contiguous: bool,
    /// Whether each element is converted or dequantised.
    pub is_computed: bool,
    /// Whether each load works out its address anew, as a convolution's do.
    pub is_gathered: bool,
}

/// A batch of products that is yet to be tiled.
#[derive(Clone, Copy)]
pub(crate) struct CostModel {
    pub machine: Machine,
    pub tiles: TileSpace,
    pub batch: u64,
    pub shape: GemmShape<u64>,
    /// How A and B reach LDS.
    pub operands: [OperandCost; 2],
}

impl CostModel {
    pub fn is_skinny(&self) -> bool {
        self.shape.m <= TileSpace::SKINNY_ROWS
    }

    pub fn counts(&self, tiling: Tiling) -> TileCounts {
        let tile = tiling.tile();
        let per_matrix = self
            .shape
            .m
            .div_ceil(tile.m.into())
            .saturating_mul(self.shape.n.div_ceil(tile.n.into()));
        TileCounts {
            tiles: self.batch.saturating_mul(per_matrix),
            iterations: self.shape.k.div_ceil(tile.k.into()),
        }
    }

    /// The cheapest of `tilings`, with the cheapest of the `splits` that its counts allow.
    pub fn cheapest<S: IntoIterator<Item = StreamK>>(
        &self,
        tilings: Vec<Tiling>,
        splits: impl Fn(TileCounts) -> S,
    ) -> (Tiling, StreamK) {
        let rates = GemmRates::of(self.machine);
        let mut choices = Vec::new();
        for tiling in tilings {
            let splits = splits(self.counts(tiling)).into_iter();
            if let Some(rates) = rates {
                let work = GemmWork::new(self, tiling);
                choices.extend(splits.map(|it| (rates.price(&work.split(it)), tiling, it)));
            } else {
                let tile = nvidia::TileCost::new(self, tiling);
                choices.extend(splits.map(|it| (tile.price(it), tiling, it)));
            }
        }
        let cheapest = choices
            .into_iter()
            .min_by(|(a, ..), (b, ..)| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])));
        let (_, tiling, split) = cheapest.expect("a tile was offered");
        (tiling, split)
    }

    /// The stages that suit, if the operands are copied to LDS.
    pub fn stages(&self, tiling: Tiling, split: StreamK) -> Option<u32> {
        match self.machine.arch.vendor() {
            Vendor::Nvidia => nvidia::TileCost::new(self, tiling).stages_for(split),
            Vendor::Amd => amd_work::stages(self, tiling),
        }
    }
}

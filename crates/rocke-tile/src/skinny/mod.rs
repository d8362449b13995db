//! A skinny GEMM: at most 16 rows times a large matrix of weights, as in decoding.
//!
//! ```text
//! C[16, N] = A[16, K] · W[N, K]ᵀ
//! ```
//!
//! Each weight is used once, so LDS has nothing to share. Lanes load their fragments straight from
//! device memory, and dequantise them in registers. The waves of a workgroup take turns along K,
//! and add their sums in LDS at the end, so a few columns are enough to fill a compute unit:
//!
//! ```text
//!             K ─▶  step 0   step 1   step 2   step 3   step 4
//!                 ┌────────┬────────┬────────┬────────┬────────┬──
//!  wave_columns   │ wave 0 │ wave 2 │ wave 4 │ wave 0 │ wave 2 │       with waves_n = 2
//!                 ├────────┼────────┼────────┼────────┼────────┼──     and waves_k = 3
//!  wave_columns   │ wave 1 │ wave 3 │ wave 5 │ wave 1 │ wave 3 │
//!                 └────────┴────────┴────────┴────────┴────────┴──
//! ```
//!
//! A dot product may meet K in any order, so a lane takes the *run* of K that one load gives it,
//! and the same run of A. Any 16 columns can be a fragment, so where the weights are contiguous
//! along N, a lane takes neighbouring columns for its different fragments.

mod dequantize;
mod format;
mod loads;
mod main_loop;
mod sums;

pub use dequantize::halved_to_fnuz;
pub use format::{Codes, SkinnyFormat, SkinnyScales};
pub use loads::SkinnyOperand;
use rocke_arch::{Arch, Atom, Scalar};
pub use sums::SkinnySums;

use crate::ProblemError;
use crate::layout::{Coords, PIECE_BYTES, ROWS};
use crate::matrix::Side;
use crate::memory::DEPTH;

/// The rows of A, and the columns in a fragment.
const ATOM_SIDE: u32 = 16;

/// A cache line. A step takes one from each column that is contiguous along K.
const LINE_BYTES: u32 = 128;

/// How a skinny GEMM is divided among the waves of a workgroup. Each number is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SkinnyTile {
    /// The columns of the result that a wave has, from 16 to 128.
    pub wave_columns: u32,
    /// The waves that stand side by side, and find each other's A in L1.
    pub waves_n: u32,
    /// The waves that take turns along K.
    pub waves_k: u32,
    /// The steps whose loads a wave has in flight, up to 4.
    pub stages: u32,
}

impl SkinnyTile {
    /// The most columns of a workgroup.
    pub const MOST_COLUMNS: u32 = 1024;

    /// The rows of the result.
    pub const ROWS: u32 = ATOM_SIDE;

    /// The columns of the result in one workgroup.
    pub fn columns(self) -> u32 {
        self.wave_columns * self.waves_n
    }

    /// The waves in one workgroup.
    pub fn waves(self) -> u32 {
        self.waves_n * self.waves_k
    }

    fn fragments(self) -> u32 {
        self.wave_columns / ATOM_SIDE
    }
}

/// The operands of a skinny GEMM, and the atom that multiplies them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SkinnyProduct {
    arch: Arch,
    atom: &'static Atom,
    formats: [SkinnyFormat; 2],
    /// The matrices of weights: two in a gated GEMM.
    matrices: u32,
}

impl SkinnyProduct {
    /// For an A and weights in these `formats`, which meet as `dtype`. There is none if `arch`
    /// has no atom whose lanes hold one row each, or if a format cannot be decoded to `dtype`.
    pub fn new(
        arch: Arch,
        dtype: Scalar,
        formats: [SkinnyFormat; 2],
        is_gated: bool,
    ) -> Option<SkinnyProduct> {
        let [a, weights] = formats;
        let suits = |atom: &&Atom| {
            let has_copies = atom.a_layout.slots() * arch.wave_size() != atom.m * atom.k;
            let has_own_row = |lane| atom.a_layout.position(lane, 0).0 == lane % ATOM_SIDE;
            [atom.a, atom.b] == [dtype; 2]
                && atom.m == ATOM_SIDE
                && !has_copies
                && (0..arch.wave_size()).all(has_own_row)
        };
        let product = SkinnyProduct {
            arch,
            atom: arch.atoms().iter().filter(suits).max_by_key(|it| it.k)?,
            formats,
            matrices: 1 + u32::from(is_gated),
        };
        // A lane has sums of one row of A or of one column, so only one side's scales may differ
        // within a fragment.
        let shares_scales = weights.group().is_none_or(|it| it[ROWS] >= ATOM_SIDE);
        let is_possible = formats.iter().all(|format| format.decodes_to(dtype))
            && a.axis == DEPTH
            && product.group_len() >= product.slice_len()
            && (a.group().is_none() || shares_scales && weights.axis == DEPTH);
        is_possible.then_some(product)
    }

    /// The formats of A and of the weights.
    pub fn formats(&self) -> [SkinnyFormat; 2] {
        self.formats
    }

    /// The matrices of weights: two in a gated GEMM.
    pub fn matrices(&self) -> u32 {
        self.matrices
    }

    /// The type in which the operands meet.
    pub fn dtype(&self) -> Scalar {
        self.atom.a
    }

    /// That of the sums: f32, or i32 for integers that have no scales.
    pub fn sum_type(&self) -> Scalar {
        match self.has_groups() {
            true => Scalar::F32,
            false => self.atom.acc,
        }
    }

    /// How far a wave goes along K in one step.
    pub fn step_len(&self) -> u32 {
        let weights = self.formats[Side::N];
        match (weights.axis, weights.codes) {
            (DEPTH, codes) => 8 * LINE_BYTES / codes.bits(),
            (_, Codes::Numbers(_)) => 2 * self.slice_len(),
            // With 64 lanes that is the usual group, whose scales are then loaded once.
            _ => 4 * self.slice_len(),
        }
    }

    /// About how many vector instructions a wave runs in one step, for each fragment of A and of
    /// the weights.
    pub fn instructions(&self) -> [u32; 2] {
        let values = self.step_len() * ATOM_SIDE / self.arch.wave_size();
        let [of_a, of_weights] = self
            .formats
            .map(|format| values * format.instructions_for_eight(self.arch, self.dtype()) / 8);
        let atoms = self.step_len() / self.atom.k;
        let groups = u32::from(self.has_groups()) * self.step_len() / self.group_len();
        [of_a, of_weights + 2 * atoms + 12 * groups]
    }

    /// The product with this `tile`, unless that does not suit it.
    pub fn tiling(self, tile: SkinnyTile) -> Result<SkinnyTiling, ProblemError> {
        match self.fault(tile) {
            Some(fault) => Err(format!("{tile:?} does not suit this product: {fault}").into()),
            None => Ok(SkinnyTiling {
                product: self,
                tile,
            }),
        }
    }

    /// What keeps `tile` from suiting it.
    pub fn fault(&self, tile: SkinnyTile) -> Option<&'static str> {
        let weights = self.formats[Side::N];
        let is_within = |count: u32, most: u32| count.is_power_of_two() && count <= most;
        let most_waves = self.arch.max_block_threads() / self.arch.wave_size();
        Some(match weights.codes {
            _ if !is_within(tile.wave_columns, 128) || tile.wave_columns < ATOM_SIDE => {
                "a wave has 16, 32, 64 or 128 columns"
            }
            _ if !is_within(tile.stages, 4) => "there are 1, 2 or 4 stages",
            _ if !is_within(tile.waves_n, most_waves)
                || !is_within(tile.waves_k, most_waves / tile.waves_n) =>
            {
                "the waves along N and K are powers of two, which fit one workgroup"
            }
            _ if tile.wave_columns * tile.waves_n > SkinnyTile::MOST_COLUMNS => {
                "a workgroup has up to 1024 columns"
            }
            _ if self.lds_bytes(tile) > self.arch.lds_bytes() => {
                "its waves' sums do not fit in LDS, so take fewer waves or columns"
            }
            Codes::Awq if tile.wave_columns != 128 => "AWQ takes 128 columns for a wave",
            Codes::Gptq { .. } if tile.wave_columns > 64 => {
                "GPTQ takes up to 64 columns for a wave"
            }
            Codes::Numbers(_) if weights.axis == ROWS && tile.wave_columns < 32 => {
                "weights that are contiguous along N take 32 columns or more for a wave"
            }
            _ => return None,
        })
    }

    /// About how many registers a lane takes for its stages, their addresses and its sums.
    pub fn registers(&self, tile: SkinnyTile) -> u32 {
        let lanes = self.arch.wave_size();
        let [a, weights] = self.formats;
        let words = |format: SkinnyFormat, rows: u32| {
            rows * self.step_len() * format.codes.bits() / i32::BITS / lanes
        };
        let of_a = words(a, ATOM_SIDE);
        let of_weights = words(weights, tile.wave_columns);
        let scales = match weights.scaling {
            SkinnyScales::None => 0,
            SkinnyScales::Mx => tile.fragments() * self.step_len() / self.slice_len(),
            SkinnyScales::Groups { .. } => tile.fragments() * self.step_len() / self.group_len(),
        };
        let stage = of_a + self.matrices * (of_weights + scales);
        let sums = tile.wave_columns * ATOM_SIDE / lanes;
        let (words_per_load, partials) = match (weights.axis, weights.codes) {
            (DEPTH, _) => (4, 0),
            (_, Codes::Numbers(_)) => (tile.fragments() / 2, 0),
            (_, Codes::Awq) => (1, sums),
            _ => (tile.fragments(), sums),
        };
        let addresses = of_a / 4 + of_weights / words_per_load.max(1) + scales;
        tile.stages * stage + addresses + self.matrices * sums + partials
    }

    /// What the sums of a `tile`'s waves take.
    pub fn lds_bytes(&self, tile: SkinnyTile) -> u32 {
        self.matrices * tile.waves_k * ATOM_SIDE * tile.columns() * self.sum_type().bytes()
    }

    /// The neighbours along K that a lane takes together.
    fn run_len(&self) -> u32 {
        let weights = self.formats[Side::N];
        match weights.axis {
            DEPTH => 8 * PIECE_BYTES / weights.codes.bits(),
            _ => 8,
        }
    }

    /// How far one load of the weights goes along K: a run for each 16 lanes.
    pub fn slice_len(&self) -> u32 {
        self.run_len() * self.arch.wave_size() / ATOM_SIDE
    }

    fn has_groups(&self) -> bool {
        self.formats.iter().any(|format| format.group().is_some())
    }

    /// How much of a step has the same scales of sums.
    fn group_len(&self) -> u32 {
        let groups = self.formats.iter().filter_map(|format| format.group());
        groups.fold(self.step_len(), |len, group| len.min(group[DEPTH]))
    }

    /// The side of which each lane has one row or column of the result, and so one scale.
    fn side_of_lanes(&self) -> Side {
        match self.formats[Side::M].group() {
            Some(_) => Side::M,
            None => Side::N,
        }
    }
}

/// A [`SkinnyProduct`] with its tile, and so its main loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SkinnyTiling {
    product: SkinnyProduct,
    tile: SkinnyTile,
}

impl SkinnyTiling {
    /// What it multiplies.
    pub fn product(&self) -> &SkinnyProduct {
        &self.product
    }

    /// Its tile.
    pub fn tile(&self) -> SkinnyTile {
        self.tile
    }

    /// The threads of its workgroup.
    pub fn threads(&self) -> u32 {
        self.tile.waves() * self.product.arch.wave_size()
    }

    /// Among a wave's columns, the distance from one lane's to the next's, and from one
    /// fragment's to the next's.
    fn column_strides(&self) -> Coords {
        match self.product.formats[Side::N].axis {
            DEPTH => [1, ATOM_SIDE],
            _ => [self.tile.fragments(), 1],
        }
    }
}

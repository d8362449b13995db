//! How the rows are divided among waves, and how much of the other sequence one step takes.

use rocke_arch::{Arch, Atom, Caps, Scalar};

use crate::ProblemError;
use crate::tile::{RowProduct, TileProduct};

/// Registers of a thread that may be taken for the whole of the main loop. The rest serve one step.
const LASTING_REGISTERS: u32 = 128;
/// More than these leave room for only a short step, and for no operands that lanes hold copies of.
const CROWD: u32 = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tiling {
    pub atom: &'static str,
    pub waves: u32,
    /// Rows of a workgroup.
    pub rows: u32,
    /// Positions of the other sequence in one round of the main loop.
    pub step: u32,
    /// Whether the rows' own operands wait in LDS instead of registers.
    pub parked: bool,
}

/// What a kernel has to hold, and which kind of tile suits it.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub dtype: Scalar,
    pub head_size: u32,
    pub shape: Shape,
    /// Results, the rows' own operands, and streamed tiles.
    pub holds: [u32; 3],
    /// Whether the streamed tiles go to LDS without passing through registers.
    pub is_copied: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// No more rows than one atom has.
    Decode,
    /// Leaves registers for work on the scores, and for narrow loads.
    Modest,
    /// For long sequences.
    Large,
}

impl Tiling {
    /// The rows of the smallest atom.
    pub const LEAST_ROWS: u32 = 16;
    /// No tile is longer than this along either sequence.
    pub const MOST_ROWS: u32 = 128;

    pub fn choose(arch: Arch, demand: Demand) -> Result<Tiling, ProblemError> {
        let Demand {
            dtype,
            head_size,
            holds: [results, operands, streams],
            ..
        } = demand;
        let (lanes, padded) = (
            arch.wave_size(),
            head_size.next_power_of_two().max(RowProduct::GRAIN),
        );
        let is_large = demand.shape == Shape::Large && padded <= 128;
        let wave_rows = if is_large && (lanes == 64 || demand.is_copied) {
            32
        } else {
            Self::LEAST_ROWS
        };
        let fits = |atom: &&Atom| atom.a == dtype && atom.acc == Scalar::F32 && atom.m <= wave_rows;
        let atom = (arch
            .atoms()
            .iter()
            .filter(fits)
            .max_by_key(|atom| (atom.m, atom.k)))
        .ok_or_else(|| ProblemError(format!("{arch} has no matrix instruction for {dtype}")))?;
        let copies = atom.a_layout.slots() * lanes / (atom.m * atom.k);

        let result = wave_rows * head_size.next_multiple_of(RowProduct::GRAIN) / lanes;
        let in_registers = results * result + operands * copies * result / 2;
        let parked = in_registers > if copies > 1 { CROWD } else { LASTING_REGISTERS };
        let lasting = if parked && (copies == 1 || is_large) {
            results * result
        } else {
            in_registers
        };
        let least_step = TileProduct::min_depth(atom, lanes).max(atom.m);
        let mut step = match () {
            // Loads that wait in registers need room too.
            _ if lasting > CROWD && !demand.is_copied => least_step,
            _ if is_large => 64,
            _ => 32,
        };
        let mut waves = match demand.shape {
            _ if is_large => Self::MOST_ROWS / wave_rows,
            Shape::Decode if demand.is_copied => 1,
            // Each thread then has a step's tile in at most sixteen registers.
            Shape::Decode => padded.max(128) / lanes,
            _ => 4,
        };
        // Each thread has sixteen bytes of a step to load.
        waves = waves.min(step * padded / 8 / lanes);
        let lds_bytes = |waves: u32, step: u32| {
            (streams * step
                + if parked {
                    operands * waves * wave_rows
                } else {
                    0
                })
                * padded
                * dtype.bytes()
        };
        while lds_bytes(waves, step) > arch.lds_bytes() {
            if step > least_step {
                step /= 2
            } else {
                waves /= 2
            }
        }
        Ok(Tiling {
            atom: atom.name,
            waves,
            rows: waves * wave_rows,
            step,
            parked,
        })
    }
}

/// Whether a tensor that moves `width` elements at a time can be copied straight to LDS.
pub(super) fn is_copied(arch: Arch, dtype: Scalar, width: u32) -> bool {
    arch.has(Caps::ASYNC_COPY | Caps::MATRIX_LOAD) && dtype.bytes() == 2 && width == 8
}

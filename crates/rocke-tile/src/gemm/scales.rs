//! The MX exponents that a scaled atom takes beside its operands, one for each 32 values along K.
//!
//! Each lane loads its own row's, a K tile ahead, with no stop in LDS. An atom is 64 deep, and the
//! upper half of the wave gives it the second exponent:
//!
//! ```text
//! byte of the word   0         1         2         3
//! taken by           slice 0   slice 0   slice 1   slice 1
//! in the lanes       0..32     32..64    0..32     32..64
//! ```

use rocke_arch::Scalar;
use rocke_ir::{Axis, Val};

use crate::matrix::{Side, TileProduct};
use crate::memory::{Place, Source, Stored};

const EXPONENTS_PER_ATOM: u32 = 2;
const SLICES_PER_WORD: u32 = 2;

pub(super) struct Scales<'a, 'k> {
    /// For each fragment, those of the M side first: its exponents, and this lane's row of them.
    /// Operands that are not MX have none.
    rows: Vec<(&'a Stored<'a, 'k>, Place<'k>)>,
    /// The exponents of one row in one K tile.
    count: u32,
}

impl<'a, 'k> Scales<'a, 'k> {
    /// For K tiles of `len`, up to `end`.
    pub fn new(
        product: &TileProduct,
        sources: [&'a dyn Source<'k>; 2],
        end: Val<'k>,
        len: u32,
    ) -> Self {
        let mut rows = Vec::new();
        for side in Side::BOTH {
            let Some(scales) = sources[side].as_stored().and_then(Stored::scales) else {
                continue;
            };
            for row in product.fragment_rows(side, end.builder().thread_id(Axis::X)) {
                let place = Place {
                    origin: [row, row.like(0)],
                    offset: [0, 0],
                    lane_bits: [u32::MAX, 0],
                    thread_bits: [u32::MAX, 0],
                    entry: scales.look_up(row),
                    step_entry: None,
                    start: end,
                    len,
                    end,
                };
                rows.push((scales, place));
            }
        }
        Scales {
            rows,
            count: EXPONENTS_PER_ATOM * product.slices(),
        }
    }

    /// Starts the loads for the K tile at `start`, as words.
    pub fn load(&self, start: Val<'k>) -> Vec<Val<'k>> {
        let load = |(scales, at): &(&Stored<'_, 'k>, Place<'k>)| {
            let bytes = scales.load(&Place { start, ..*at }, [1, self.count]);
            start.builder().concat(&bytes).bitcast(Scalar::I32)
        };
        self.rows.iter().map(load).collect()
    }

    /// Each fragment's exponent for one K slice, in the low byte.
    pub fn of_slice(loaded: &[Val<'k>], slice: u32) -> Vec<Val<'k>> {
        let exponent = |words: &Val<'k>| {
            // Eight in the lanes from 32 on.
            let half_shift = words.builder().thread_id(Axis::X).lshr(2) & 8;
            let slice_shift = slice % SLICES_PER_WORD * EXPONENTS_PER_ATOM * 8;
            words
                .at(slice / SLICES_PER_WORD)
                .lshr(half_shift + slice_shift)
        };
        loaded.iter().map(exponent).collect()
    }
}

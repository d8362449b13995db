//! The exponents that a scaled atom takes beside its operands. Each lane loads its own, with no stop in LDS.

use rocke_arch::Scalar;
use rocke_ir::{Axis, Val};

use super::{Place, Source, Stored, TileProduct};

/// For each fragment, those of the M side first: where its exponents are, and this lane's row. Operands that are not
/// MX have none.
pub(super) struct Scales<'a, 'k> {
    rows: Vec<(&'a Stored<'a, 'k>, Place<'k>)>,
    /// The exponents of one row in one step. Each atom takes two.
    count: u32,
}

impl<'a, 'k> Scales<'a, 'k> {
    pub fn new(product: &TileProduct, sources: [&'a dyn Source<'k>; 2], end: Val<'k>) -> Self {
        let mut rows = Vec::new();
        for (side, scales) in
            (0..2).filter_map(|side| Some((side, sources[side].as_stored()?.scales()?)))
        {
            for row in product.rows(side, end.builder().thread_id(Axis::X)) {
                let (origin, entry) = ([row, row.like(0)], scales.look_up(row));
                rows.push((
                    scales,
                    Place {
                        origin,
                        offset: [0, 0],
                        entry,
                        start: end,
                        end,
                    },
                ));
            }
        }
        Scales {
            rows,
            count: 2 * product.steps.len() as u32,
        }
    }

    /// Starts the loads for the step at `start`.
    pub fn load(&self, start: Val<'k>) -> Vec<Val<'k>> {
        let load = |(scales, at): &(&Stored<'_, 'k>, Place<'k>)| {
            start
                .builder()
                .concat(&scales.load(&Place { start, ..*at }, [1, self.count]))
                .bitcast(Scalar::I32)
        };
        self.rows.iter().map(load).collect()
    }

    /// What each fragment of one atom-deep step takes of them. The wave's upper half gives the second block's.
    pub fn for_step(loaded: &[Val<'k>], step: u32) -> Vec<Val<'k>> {
        let own = |words: &Val<'k>| {
            let half = words.builder().thread_id(Axis::X).lshr(2) & 8;
            words.at(step / 2).lshr(half + step % 2 * 16)
        };
        loaded.iter().map(own).collect()
    }
}

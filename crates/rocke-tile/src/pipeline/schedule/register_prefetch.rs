//! One tile in LDS and the next in registers, as in CK's "compute v3" pipeline.
//!
//! ```text
//! barrier │ read step i, early atoms │ barrier │ write i + 1, load i + 2, between the late atoms
//!                                      release
//! ```
//!
//! Each load has a whole round to arrive, and the late atoms hide the refill.

use super::{State, Strategy};
use crate::memory::SharedTile;
use crate::workgroup::{await_last_round, pin_schedule};

pub(super) struct RegisterPrefetch;

/// How many steps beyond the current one a round's loads are.
const LOADS_AHEAD: u32 = 2;

/// Each loader's number with that of each of its blocks.
fn all_blocks(state: &State<'_, '_>) -> Vec<(usize, usize)> {
    let blocks = |loader| state.blocks(loader).map(move |block| (loader, block));
    state.loaders().flat_map(blocks).collect()
}

/// The round's progress is 0 until the release, and then one more than the blocks that are
/// refilled.
impl Strategy for RegisterPrefetch {
    /// A page table's entries come a round before the loads that need them. Loads finish in order,
    /// so to wait for newer ones would be to wait for a whole tile.
    fn lookahead(&self) -> u32 {
        LOADS_AHEAD + 1
    }

    fn prologue(&self, state: &mut State<'_, '_>) {
        await_last_round(state.k());
        let stage = state.stage(0);
        state.loaders().for_each(|loader| state.load(loader, 0));
        let mut first = state.resumed(state.in_flight.clone());
        // Loads finish in order. Unless these go out in the loop's own, its first wait must drain
        // them all.
        for (loader, block) in all_blocks(state) {
            pin_schedule(state.k());
            state.load_block(loader, block, 1);
        }
        for (loader, block) in all_blocks(state) {
            first.write_block(loader, block, 0, stage);
        }
        state
            .loaders()
            .for_each(|loader| state.copy(loader, 0, stage));
        state.commit_copies();
        state.in_flight.cursor = state
            .steps
            .counted_from_end(&state.in_flight.cursor, LOADS_AHEAD);
    }

    fn begin(&self, state: &mut State<'_, '_>, _turn: u32) {
        state.wait_for_copies(0);
        state.barrier();
    }

    fn tile<'k>(&self, state: &State<'_, 'k>, loader: usize) -> SharedTile<'k> {
        match state.progress {
            0 => state.only_tile(loader),
            _ => state
                .only_tile(loader)
                .refusing("this round has released its tiles, which are being refilled"),
        }
    }

    fn release(&self, state: &mut State<'_, '_>) {
        if state.progress == 0 {
            pin_schedule(state.k());
            state.barrier();
            state
                .loaders()
                .for_each(|loader| state.copy(loader, 1, state.stage(0)));
            state.commit_copies();
            state.progress = 1;
        }
    }

    fn prefetches(&self, state: &State<'_, '_>) -> usize {
        all_blocks(state).len()
    }

    /// Until the release there is nowhere to write.
    fn prefetch_one(&self, state: &mut State<'_, '_>) {
        let next = state
            .progress
            .checked_sub(1)
            .and_then(|done| all_blocks(state).get(done).copied());
        if let Some((loader, block)) = next {
            state.write_block(loader, block, 1, state.stage(0));
            state.load_block(loader, block, LOADS_AHEAD);
            state.progress += 1;
        }
    }

    fn end(&self, state: &mut State<'_, '_>) {
        self.release(state);
        (0..self.prefetches(state)).for_each(|_| self.prefetch_one(state));
    }
}

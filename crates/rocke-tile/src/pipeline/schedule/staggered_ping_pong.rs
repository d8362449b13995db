//! Ping-pong on CDNA, for two products with vector work between them, as in attention.
//!
//! Each SIMD has one early wave and one late wave, which runs a barrier behind. So one multiplies
//! while the other's VALU instructions issue under its MFMAs:
//!
//! ```text
//!               release        acquire(1)                release
//! early waves      │ softmax i     │ P V i,  Q Kᵀ i + 1     │ softmax i + 1
//! late waves       │ P V, Q Kᵀ i   │ softmax i              │ P V i,  Q Kᵀ i + 1
//! ```
//!
//! Each product hides a refill of the other's tile. With `S` stages, the first product of round `i`
//! refills V with step `i + S - 2`, and the second refills K with step `i + S`. Those are the
//! stages that the late waves were done with at the last barrier.
//!
//! A wave waits for its copies at each release, for all that is read before the next one.

use rocke_arch::Caps;
use rocke_ir::{Builder, Val};

use super::staggered::ONE_TILE_AT_A_TIME;
use super::{InFlight, State, Strategy};
use crate::memory::SharedTile;
use crate::workgroup::{await_last_round, first_thread, pin_schedule, threads_of};

const FIRST: usize = 0;
const SECOND: usize = 1;

// A round's progress.
const BEGUN: usize = 0;
const SECOND_IS_REFILLED: usize = 1;
const RELEASED: usize = 2;
const ACQUIRED: usize = 3;
const FIRST_IS_REFILLED: usize = 4;

pub(super) struct StaggeredPingPong {
    pub stages: u32,
}

pub(super) fn is_late(k: &Builder) -> Val<'_> {
    first_thread(k).ge(threads_of(k) / 2)
}

/// Ends a wave's turn at one kind of work. No instruction may move into the other's.
pub(super) fn take_turns(state: &State<'_, '_>) {
    let k = state.k();
    pin_schedule(k);
    state.barrier();
    pin_schedule(k);
}

/// Puts a loader's tile of the step that comes `ahead` in a `stage`, and starts its next loads.
fn refill<'k>(state: &mut State<'_, 'k>, loader: usize, ahead: u32, stage: Val<'k>) {
    state.copy(loader, ahead, stage);
    state.commit_copies();
    state.write(loader, ahead, stage);
    state.load(loader, ahead + 1);
}

impl StaggeredPingPong {
    /// How far beyond the current step the second loader's refill is.
    fn second_ahead(&self) -> u32 {
        self.stages - 2
    }

    /// Does the round's actions in order, until it has made this `progress`.
    fn advance(&self, state: &mut State<'_, '_>, progress: usize) {
        let InFlight { ready, spent, .. } = state.in_flight;
        while state.progress < progress {
            state.progress += 1;
            match state.progress {
                SECOND_IS_REFILLED => refill(state, SECOND, self.second_ahead(), spent),
                RELEASED => {
                    state.wait_for_copies(2 * self.second_ahead());
                    take_turns(state);
                }
                ACQUIRED => take_turns(state),
                _ => refill(state, FIRST, self.stages, ready),
            }
        }
    }
}

/// `spent` is the stage that the second loader refills.
impl Strategy for StaggeredPingPong {
    fn takes(&self, k: &Builder, loaders: usize) -> bool {
        let has_two_waves = |arch: rocke_arch::Arch| {
            arch.has(Caps::SCHEDULING) && threads_of(k) >= 2 * arch.wave_size()
        };
        k.require(loaders == 2 && k.arch().is_some_and(has_two_waves), || {
            "a staggered ping-pong takes two loaders, and two or more waves of an AMD GPU"
                .to_owned()
        })
    }

    fn stages(&self) -> u32 {
        self.stages
    }

    fn lookahead(&self) -> u32 {
        self.stages + 1
    }

    fn prologue(&self, state: &mut State<'_, '_>) {
        let k = state.k();
        await_last_round(k);
        // The first tile's loads wait apart from the others, so that all are in flight at once.
        state.load(FIRST, 0);
        let mut first = state.resumed(state.in_flight.clone());
        state.load(FIRST, 1);
        state.load(SECOND, 0);
        first.copy(FIRST, 0, state.stage(0));
        first.commit_copies();
        first.write(FIRST, 0, state.stage(0));
        refill(state, FIRST, 1, state.stage(1));
        for step in 0..self.second_ahead() {
            refill(state, SECOND, step, state.stage(step));
            refill(state, FIRST, step + 2, state.stage(step + 2));
        }
        state.in_flight.spent = state.stage(self.second_ahead());

        state.wait_for_copies(2 * self.second_ahead() + 1);
        take_turns(state);
        k.when(is_late(k), || state.barrier());
    }

    fn tile<'k>(&self, state: &State<'_, 'k>, loader: usize) -> SharedTile<'k> {
        let tile = state.streams[loader].tile.stage(state.in_flight.ready);
        match (loader, state.progress) {
            (FIRST, ..RELEASED) | (SECOND, ACQUIRED..) => tile,
            _ => tile.refusing(ONE_TILE_AT_A_TIME),
        }
    }

    fn acquire(&self, state: &mut State<'_, '_>, loader: usize) {
        if loader == SECOND {
            self.advance(state, ACQUIRED);
        }
    }

    fn release(&self, state: &mut State<'_, '_>) {
        self.advance(state, RELEASED);
    }

    fn prefetches(&self, _: &State<'_, '_>) -> usize {
        1
    }

    /// Each product has one.
    fn prefetch_one(&self, state: &mut State<'_, '_>) {
        if matches!(state.progress, BEGUN | ACQUIRED) {
            self.advance(state, state.progress + 1);
        }
    }

    fn end(&self, state: &mut State<'_, '_>) {
        self.advance(state, FIRST_IS_REFILLED);
        let first = state.stage(0);
        let InFlight { ready, spent, .. } = &mut state.in_flight;
        for stage in [ready, spent] {
            *stage = stage.eq(self.stages - 1).select(first, *stage + 1);
        }
    }

    fn epilogue(&self, state: &State<'_, '_>) {
        let k = state.k();
        k.when(!is_late(k), || state.barrier());
        state.wait_for_copies(0);
    }
}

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
//! Each refill is of a stage that the late waves were done with at the last barrier. In round `i`,
//! with `S` stages:
//!
//! | Stages | Under `Q Kᵀ` | Before the softmax | Under `P V` |
//! |---|---|---|---|
//! | Two, through registers | V, step `i` | | K, step `i + 2` |
//! | More, by direct copies | V, step `i + S - 2` | K, step `i + S - 1` | |
//!
//! So the softmax follows every copy. That hides most of its latency even under LLVM 20, which waits
//! for all copies before any read of LDS.
//!
//! A wave waits for its copies at each release, for all that is read before the next one.

use rocke_ir::{Builder, Val};

use super::halves::{has_halves, is_late, rejoin, take_turns};
use super::staggered::ONE_TILE_AT_A_TIME;
use super::{InFlight, State, Strategy};
use crate::memory::SharedTile;
use crate::workgroup::await_last_round;

const FIRST: usize = 0;
const SECOND: usize = 1;

/// What a round does. Its progress counts these.
#[derive(Clone, Copy, PartialEq)]
enum Action {
    RefillSecond,
    Release,
    RefillFirst,
    Acquire,
}

pub(super) struct StaggeredPingPong {
    pub stages: u32,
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

    /// Whether the first loader's refill comes before the second product, and not under it.
    fn refills_early(&self) -> bool {
        self.stages > 2
    }

    fn actions(&self) -> [Action; 4] {
        use Action::*;
        match self.refills_early() {
            true => [RefillSecond, Release, RefillFirst, Acquire],
            false => [RefillSecond, Release, Acquire, RefillFirst],
        }
    }

    fn has_done(&self, state: &State<'_, '_>, action: Action) -> bool {
        self.actions()[..state.progress].contains(&action)
    }

    fn after<'k>(&self, stage: Val<'k>) -> Val<'k> {
        stage.eq(self.stages - 1).select(stage.like(0), stage + 1)
    }

    /// Does the round's actions in order, up to the `last`.
    fn advance(&self, state: &mut State<'_, '_>, last: Action) {
        let InFlight { ready, spent, .. } = state.in_flight;
        while !self.has_done(state, last) {
            match self.actions()[state.progress] {
                Action::RefillSecond => refill(state, SECOND, self.second_ahead(), spent),
                Action::Release => {
                    state.wait_for_copies((2 * self.second_ahead()).saturating_sub(1));
                    take_turns(state);
                }
                Action::RefillFirst if self.refills_early() => {
                    refill(state, FIRST, self.stages - 1, self.after(spent))
                }
                Action::RefillFirst => refill(state, FIRST, self.stages, ready),
                Action::Acquire => take_turns(state),
            }
            state.progress += 1;
        }
    }
}

/// `spent` is the stage that the second loader refills.
impl Strategy for StaggeredPingPong {
    fn takes(&self, k: &Builder, loaders: usize) -> bool {
        k.require(loaders == 2 && has_halves(k), || {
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
        if !self.refills_early() {
            refill(state, FIRST, 1, state.stage(1));
        }
        for step in 0..self.second_ahead() {
            refill(state, SECOND, step, state.stage(step));
            refill(state, FIRST, step + 1, state.stage(step + 1));
        }
        state.in_flight.spent = state.stage(self.second_ahead());

        state.wait_for_copies((2 * self.second_ahead()).max(1));
        take_turns(state);
        k.when(is_late(k), || state.barrier());
    }

    fn tile<'k>(&self, state: &State<'_, 'k>, loader: usize) -> SharedTile<'k> {
        let tile = state.streams[loader].tile.stage(state.in_flight.ready);
        let is_held = match loader {
            FIRST => !self.has_done(state, Action::Release),
            _ => self.has_done(state, Action::Acquire),
        };
        if is_held {
            tile
        } else {
            tile.refusing(ONE_TILE_AT_A_TIME)
        }
    }

    fn acquire(&self, state: &mut State<'_, '_>, loader: usize) {
        if loader == SECOND {
            self.advance(state, Action::Acquire);
        }
    }

    fn release(&self, state: &mut State<'_, '_>) {
        self.advance(state, Action::Release);
    }

    fn prefetches(&self, _: &State<'_, '_>) -> usize {
        1
    }

    /// Does a refill, if one is due before the next barrier.
    fn prefetch_one(&self, state: &mut State<'_, '_>) {
        if let Some(&refill @ (Action::RefillFirst | Action::RefillSecond)) =
            self.actions().get(state.progress)
        {
            self.advance(state, refill);
        }
    }

    fn end(&self, state: &mut State<'_, '_>) {
        self.advance(state, self.actions()[3]);
        let InFlight { ready, spent, .. } = &mut state.in_flight;
        for stage in [ready, spent] {
            *stage = self.after(*stage);
        }
    }

    fn epilogue(&self, state: &State<'_, '_>) {
        rejoin(state);
    }
}

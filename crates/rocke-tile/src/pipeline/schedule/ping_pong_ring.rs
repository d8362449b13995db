//! [Ping-pong](super::staggered_ping_pong) for any number of tiles, which are refilled during the
//! vector work. A wave's turn at the matrix core then holds nothing but reads and atoms.
//!
//! ```text
//!               release        acquire                 release
//! early waves      │ vectors i    │ second i, first i + 1  │ vectors i + 1
//! late waves       │ …, first i   │ vectors i              │ second i, first i + 1
//! refill           │ i            │ i + 1                  │ i + 1
//! ```
//!
//! Every wave has a share in each refill, and the late waves do theirs first: a round ahead, by
//! their own count. With `S` stages, refill `i` takes the stages that all waves are done with:
//!
//! | A tile that is read by | Gets step | Which must have arrived by the end of refill |
//! |---|---|---|
//! | The first products alone | `i + S - 1` | `i + S - 2` |
//! | The second alone | `i + S - 2` | `i + S - 2` |
//! | Both | `i + S - 2` | `i + S - 3` |

use rocke_ir::{Builder, Val};

use super::halves::{has_halves, is_late, rejoin, take_turns};
use super::staggered::ONE_TILE_AT_A_TIME;
use super::{InFlight, State, Strategy};
use crate::memory::SharedTile;
use crate::pipeline::steps::Step;
use crate::workgroup::{await_last_round, pin_schedule};

// A round's progress.
const RELEASED: usize = 1;
const REFILLED: usize = 2;
const ACQUIRED: usize = 3;

/// `spent` is the stage of step `i + S - 2`, for the wave's next refill.
pub(super) struct PingPongRing {
    pub stages: u32,
    pub first_loaders: u32,
}

impl PingPongRing {
    fn is_first(&self, loader: usize) -> bool {
        loader < self.first_loaders as usize
    }

    /// How far a loader's step is beyond the number of its refill.
    fn ahead(&self, loader: usize) -> u32 {
        self.stages - 2 + u32::from(self.is_first(loader))
    }

    /// The refills whose copies may be in flight when one ends.
    fn pending(&self) -> u32 {
        self.ahead(0) - 1
    }

    fn after<'k>(&self, stage: Val<'k>) -> Val<'k> {
        stage.eq(self.stages - 1).select(stage.like(0), stage + 1)
    }

    /// `step` gives the one that is so far beyond the refill's number, if there is one.
    fn refill<'k>(&self, state: &mut State<'_, 'k>, step: impl Fn(u32) -> Option<Step<'k>>) {
        let spent = state.in_flight.spent;
        state.in_flight.spent = self.after(spent);
        let stages = [spent, state.in_flight.spent];
        let streams = state.streams.iter().enumerate();
        let fills = streams.filter_map(|(loader, stream)| {
            let stage = stages[usize::from(self.is_first(loader))];
            Some((loader, &stream.mover, step(self.ahead(loader))?, stage))
        });
        let fills = Vec::from_iter(fills);

        for &(_, mover, step, stage) in &fills {
            mover.copy(step, stage);
        }
        state.commit_copies();
        // A write waits for its load, so it must not rise into the work that hides that.
        pin_schedule(state.k());
        for (loader, mover, current, stage) in fills {
            let next = step(self.ahead(loader) + 1).expect("later steps exist too");
            for (block, loaded) in state.in_flight.loaded[loader].iter_mut().enumerate() {
                mover.write(block, current, stage, loaded);
                *loaded = mover.load(block, next);
            }
        }
    }

    /// Does the round's actions in order, until it has made this `progress`.
    fn advance(&self, state: &mut State<'_, '_>, progress: usize) {
        while state.progress < progress {
            state.progress += 1;
            match state.progress {
                RELEASED => take_turns(state),
                REFILLED => {
                    let now = state.resumed(state.in_flight.clone());
                    self.refill(state, |ahead| Some(own_step(&now, ahead)));
                }
                _ => {
                    state.wait_for_copies(self.pending());
                    take_turns(state);
                }
            }
        }
    }
}

/// The step that comes `ahead` of the current one, or for a late wave the one after that.
fn own_step<'k>(state: &State<'_, 'k>, ahead: u32) -> Step<'k> {
    let is_late = is_late(state.k());
    let [early, late] = [ahead, ahead + 1].map(|ahead| state.step(ahead));
    Step {
        start: is_late.select(late.start, early.start),
        entry: late
            .entry
            .zip(early.entry)
            .map(|(late, early)| is_late.select(late, early)),
    }
}

impl Strategy for PingPongRing {
    fn takes(&self, k: &Builder, loaders: usize) -> bool {
        k.require(loaders > 0 && has_halves(k), || {
            "a ping-pong ring takes a loader, and two or more waves of an AMD GPU".to_owned()
        })
    }

    fn stages(&self) -> u32 {
        self.stages
    }

    fn lookahead(&self) -> u32 {
        self.ahead(0) + 2
    }

    fn prologue(&self, state: &mut State<'_, '_>) {
        let k = state.k();
        await_last_round(k);
        state.loaders().for_each(|loader| state.load(loader, 0));
        let start = state.resumed(state.in_flight.clone());
        // The refills before the first round's, which have negative numbers.
        let earlier = self.ahead(0);
        state.in_flight.spent = state.stage((2 * self.stages - 2 - earlier) % self.stages);
        for before in (1..=earlier).rev() {
            self.refill(state, |ahead| Some(start.step(ahead.checked_sub(before)?)));
        }
        state.wait_for_copies(self.pending());
        take_turns(state);

        let fall_behind = || {
            let mut late = state.resumed(state.in_flight.clone());
            self.refill(&mut late, |ahead| Some(start.step(ahead)));
            late.wait_for_copies(self.pending());
            late.barrier();
            late.in_flight
        };
        state.in_flight = k
            .typed()
            .branch(is_late(k), fall_behind, || state.in_flight.clone());
    }

    fn tile<'k>(&self, state: &State<'_, 'k>, loader: usize) -> SharedTile<'k> {
        let tile = state.streams[loader].tile.stage(state.in_flight.ready);
        match (self.is_first(loader), state.progress) {
            _ if self.first_loaders == 0 => tile,
            (true, ..RELEASED) | (false, ACQUIRED..) => tile,
            _ => tile.refusing(ONE_TILE_AT_A_TIME),
        }
    }

    fn acquire(&self, state: &mut State<'_, '_>, loader: usize) {
        if !self.is_first(loader) {
            self.advance(state, ACQUIRED);
        }
    }

    fn release(&self, state: &mut State<'_, '_>) {
        self.advance(state, RELEASED);
    }

    fn prefetches(&self, _: &State<'_, '_>) -> usize {
        1
    }

    /// Until the release there is nowhere to write.
    fn prefetch_one(&self, state: &mut State<'_, '_>) {
        if state.progress == RELEASED {
            self.advance(state, REFILLED);
        }
    }

    fn end(&self, state: &mut State<'_, '_>) {
        self.advance(state, ACQUIRED);
        let InFlight { ready, .. } = &mut state.in_flight;
        *ready = self.after(*ready);
    }

    fn epilogue(&self, state: &State<'_, '_>) {
        rejoin(state);
    }
}

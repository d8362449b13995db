//! Multistage buffering, as in CUTLASS. With three stages:
//!
//! ```text
//! round      0        1        2
//! stage 0    read 0   fill 3   ·
//! stage 1    ·        read 1   fill 4
//! stage 2    fill 2   ·        read 2
//! ```
//!
//! A round's one barrier says both that its stage is full, and that the last round's is free.
//! Warpgroups may still be reading that one, and then the stage before it is filled instead.

use rocke_ir::Val;

use super::{InFlight, State, Strategy};
use crate::memory::SharedTile;
use crate::workgroup::await_last_round;

pub(super) struct Ring {
    pub stages: u32,
    pub is_unrolled: bool,
    /// For how many rounds after its own a stage may still be read.
    pub lag: u32,
}

impl Ring {
    /// How far beyond the current step a round's refill is.
    fn ahead(&self) -> u32 {
        self.stages - 1 - self.lag
    }
}

/// Finishes asking for the step that comes `ahead` steps later, and starts the loads of the one
/// after it.
fn refill<'k>(state: &mut State<'_, 'k>, ahead: u32, stage: Val<'k>) {
    state
        .loaders()
        .skip(state.progress)
        .for_each(|loader| state.copy(loader, ahead, stage));
    state.commit_copies();
    state
        .loaders()
        .for_each(|loader| state.write(loader, ahead, stage));
    // Loads go out a round before they are written. Within one, NVIDIA's compiler would sink them.
    state
        .loaders()
        .for_each(|loader| state.load(loader, ahead + 1));
}

impl Strategy for Ring {
    fn stages(&self) -> u32 {
        self.stages
    }

    fn lookahead(&self) -> u32 {
        self.ahead() + 1
    }

    fn unroll(&self) -> u32 {
        if self.is_unrolled { self.stages } else { 1 }
    }

    fn prologue(&self, state: &mut State<'_, '_>) {
        await_last_round(state.k());
        state.loaders().for_each(|loader| state.load(loader, 0));
        for stage in 0..self.ahead() {
            refill(state, stage, state.stage(stage));
        }
        state.in_flight.spent = state.stage(self.ahead());
    }

    fn begin(&self, state: &mut State<'_, '_>, turn: u32) {
        if self.is_unrolled {
            state.in_flight.ready = state.stage(turn);
            state.in_flight.spent = state.stage((turn + self.ahead()) % self.stages);
        }
        state.wait_for_copies(self.ahead() - 1);
        state.barrier();
    }

    fn tile<'k>(&self, state: &State<'_, 'k>, loader: usize) -> SharedTile<'k> {
        state.streams[loader].tile.stage(state.in_flight.ready)
    }

    fn prefetches(&self, state: &State<'_, '_>) -> usize {
        state.streams.len()
    }

    /// The round's progress is the number of loaders whose copies have started.
    fn prefetch_one(&self, state: &mut State<'_, '_>) {
        if state.progress < state.streams.len() {
            state.copy(state.progress, self.ahead(), state.in_flight.spent);
            state.progress += 1;
        }
    }

    fn end(&self, state: &mut State<'_, '_>) {
        refill(state, self.ahead(), state.in_flight.spent);
        let InFlight { ready, spent, .. } = state.in_flight;
        let first = state.stage(0);
        let [next_ready, next_spent] =
            [ready, spent].map(|stage| stage.eq(self.stages - 1).select(first, stage + 1));
        state.in_flight.ready = next_ready;
        state.in_flight.spent = if self.lag == 0 { ready } else { next_spent };
    }
}

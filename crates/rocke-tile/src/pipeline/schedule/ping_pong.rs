//! Eight-wave ping-pong, as in HipKittens. Each SIMD has a wave of each half of the workgroup, and
//! the second half runs one barrier behind. So one wave multiplies while the other moves data:
//!
//! ```text
//! waves 0-3  │ read, refill │ first turn   │ read, refill │ second turn  │ read, refill │
//! waves 4-7                 │ read, refill │ first turn   │ read, refill │ second turn  │
//! ```
//!
//! A round has two turns. The first loader's tile is read before the second turn, and all others
//! before the first. So some tile is always free, and even a single stage can be refilled:
//!
//! | Before | It reads | It refills, with `S` stages |
//! |---|---|---|
//! | The first turn | The other tiles of step `i` | The first tile, with step `i + S - 1` |
//! | The second turn | The first tile of step `i` | The others, with step `i + S` |

use std::ops::Range;

use rocke_arch::SIMDS;
use rocke_ir::{Builder, Val};

use super::halves::{has_halves, is_late, rejoin, take_turns};
use super::{State, Strategy};
use crate::memory::SharedTile;
use crate::workgroup::{await_last_round, lane_bits, pin_schedule, threads_of};

const TURNS: usize = 2;

pub(super) struct PingPong {
    pub stages: u32,
}

impl PingPong {
    /// The loaders that are refilled before a turn. With a stage to spare, the first turn takes up
    /// to half of the bytes, which keeps the loads in flight even.
    fn refilled(&self, state: &State<'_, '_>, turn: usize) -> Range<usize> {
        let bytes = |loaders: Range<usize>| -> u32 {
            loaders.map(|it| state.streams[it].tile.bytes()).sum()
        };
        let all = state.loaders();
        let is_even = |&count: &usize| self.stages > 1 && 2 * bytes(0..count) <= bytes(all.clone());
        let first = (2..all.end).rev().find(is_even).unwrap_or(1);
        if turn == 0 { 0..first } else { first..all.end }
    }

    /// Puts the step that is `ahead` into `stage`, or starts to, for one turn's loaders.
    fn refill<'k>(&self, state: &mut State<'_, 'k>, turn: usize, ahead: u32, stage: Val<'k>) {
        for loader in self.refilled(state, turn) {
            state.copy(loader, ahead, stage);
            for block in state.blocks(loader) {
                pin_schedule(state.k());
                state.write_block(loader, block, ahead, stage);
                state.load_block(loader, block, ahead + 1);
            }
        }
        state.commit_copies();
    }

    /// Moves on to the next step's stage. That is done early, as the next round's reads wait for it.
    fn rotate(&self, state: &mut State<'_, '_>) {
        if self.stages > 1 {
            let ready = state.in_flight.ready;
            state.in_flight.spent = ready;
            state.in_flight.ready = ready.eq(self.stages - 1).select(state.stage(0), ready + 1);
        }
    }

    /// Waits for this wave's part of the next step.
    fn await_next_step(&self, state: &State<'_, '_>) {
        state.wait_for_copies((2 * self.stages).saturating_sub(3));
    }
}

/// The round's progress is the number of turns that it has had.
impl Strategy for PingPong {
    fn takes(&self, k: &Builder, loaders: usize) -> bool {
        let waves = threads_of(k) >> lane_bits(k);
        k.require(has_halves(k) && waves == 2 * SIMDS && loaders >= 2, || {
            "a ping-pong pipeline takes an AMD GPU, eight waves, and two or more loaders".to_owned()
        })
    }

    fn stages(&self) -> u32 {
        self.stages
    }

    fn lookahead(&self) -> u32 {
        self.stages + 1
    }

    fn prologue(&self, state: &mut State<'_, '_>) {
        await_last_round(state.k());
        // Loads finish in order, so these go out as they would from rounds before the first.
        for turn in [1, 0] {
            self.refilled(state, turn)
                .for_each(|loader| state.load(loader, 0));
        }
        for step in 0..self.stages {
            if let Some(last) = step.checked_sub(1) {
                self.refill(state, 0, last, state.stage(last));
            }
            self.refill(state, 1, step, state.stage(step));
        }
        state.in_flight.spent = state.stage(self.stages - 1);
    }

    fn enter(&self, state: &State<'_, '_>) {
        let k = state.k();
        self.await_next_step(state);
        state.barrier();
        k.when(is_late(k), || state.barrier());
    }

    fn tile<'k>(&self, state: &State<'_, 'k>, loader: usize) -> SharedTile<'k> {
        let tile = state.streams[loader].tile.stage(state.in_flight.ready);
        if state.progress == usize::from(loader == 0) {
            return tile;
        }
        tile.refusing(
            "under ping-pong, read the first tile between the turns, and the others before them",
        )
    }

    fn take_turn(&self, state: &mut State<'_, '_>) {
        let k = state.k();
        // The body's reads go first, as the turn waits for them.
        pin_schedule(k);
        match state.progress {
            0 => self.refill(state, 0, self.stages - 1, state.in_flight.spent),
            1 => {
                self.refill(state, 1, self.stages, state.in_flight.ready);
                self.rotate(state);
                self.await_next_step(state);
            }
            _ => _ = k.require(false, || "a ping-pong round has two turns".to_owned()),
        }
        pin_schedule(k);
        k.set_priority(1);
        take_turns(state);
    }

    fn yield_turn(&self, state: &mut State<'_, '_>) {
        take_turns(state);
        state.k().set_priority(0);
        state.progress += 1;
    }

    fn end(&self, state: &mut State<'_, '_>) {
        while state.progress < TURNS {
            self.take_turn(state);
            self.yield_turn(state);
        }
    }

    fn epilogue(&self, state: &State<'_, '_>) {
        rejoin(state);
    }
}

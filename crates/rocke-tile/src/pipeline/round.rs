//! What a pipeline's body sees.

use rocke_ir::Val;

use super::schedule::{InFlight, State, Strategy};
use super::steps::Step;
use crate::memory::SharedTile;
use crate::workgroup::pin_schedule;

/// One round of a [`Pipeline`](super::Pipeline).
///
/// A body may just use its tiles, except under [`Staggered`](super::Schedule::Staggered). The other
/// methods place work that the pipeline would otherwise do after the body.
pub struct Round<'a, 'k, const N: usize> {
    /// The depth at which this step starts.
    pub start: Val<'k>,
    /// What the pipeline's [look-ahead](super::Pipeline::with_look_ahead) gave for this step.
    pub entry: Option<Val<'k>>,
    /// Each loader's tile of this step.
    pub tiles: [SharedTile<'k>; N],
    /// A sketch has none.
    running: Option<(State<'a, 'k>, &'a dyn Strategy)>,
}

impl<'a, 'k, const N: usize> Round<'a, 'k, N> {
    /// Waits for the tile of the loader with this `index`, and gives it. The body must be done with
    /// the tiles before it.
    #[track_caller]
    pub fn acquire(&mut self, index: usize) -> SharedTile<'k> {
        let k = self.start.builder();
        let _blame = k.blame_caller();
        if k.require(index < N, || {
            format!("this pipeline has {N} loaders, so none is number {index}")
        }) {
            self.with_strategy(|strategy, state| strategy.acquire(state, index));
        }
        self.tiles[index.min(N - 1)].clone()
    }

    /// Says that the body has read all that it needs of its tiles, so that they can be refilled.
    pub fn release(&mut self) {
        self.with_strategy(|strategy, state| strategy.release(state));
    }

    /// Runs `compute`, which touches no LDS. Under [`PingPong`](super::Schedule::PingPong) the other
    /// half of the waves moves data meanwhile.
    #[track_caller]
    pub fn in_turn<R>(&mut self, compute: impl FnOnce() -> R) -> R {
        let blame = self.start.builder().blame_caller();
        self.with_strategy(|strategy, state| strategy.take_turn(state));
        let result = blame.lifted(compute);
        self.with_strategy(|strategy, state| strategy.yield_turn(state));
        result
    }

    /// Starts the copies of a later step. Call it before the round's own work, which then hides
    /// their latency.
    pub fn prefetch(&mut self) {
        (0..self.prefetches()).for_each(|_| self.prefetch_one());
        pin_schedule(self.start.builder());
    }

    /// Does one of the round's [`prefetches`](Self::prefetches), so that they can be spread over
    /// it.
    pub fn prefetch_one(&mut self) {
        if let Some((state, strategy)) = &mut self.running {
            strategy.prefetch_one(state);
        }
    }

    /// Into how many parts the work for later steps falls. There is at least one.
    pub fn prefetches(&self) -> usize {
        self.running
            .as_ref()
            .map_or(1, |(state, strategy)| strategy.prefetches(state).max(1))
    }

    pub(super) fn sketched(step: Step<'k>, tiles: [SharedTile<'k>; N]) -> Self {
        Round {
            start: step.start,
            entry: step.entry,
            tiles,
            running: None,
        }
    }

    pub(super) fn begin(mut state: State<'a, 'k>, strategy: &'a dyn Strategy, turn: u32) -> Self {
        state.look_further();
        strategy.begin(&mut state, turn);
        let step = state.step(0);
        let tiles = std::array::from_fn(|index| strategy.tile(&state, index));
        Round {
            start: step.start,
            entry: step.entry,
            tiles,
            running: Some((state, strategy)),
        }
    }

    pub(super) fn end(self) -> InFlight<'k> {
        let (mut state, strategy) = self.running.expect("a sketch is never ended");
        strategy.end(&mut state);
        state.advanced()
    }

    /// Takes an action that changes which tiles may be read.
    fn with_strategy(&mut self, action: impl FnOnce(&dyn Strategy, &mut State<'a, 'k>)) {
        if let Some((state, strategy)) = &mut self.running {
            action(*strategy, state);
            self.tiles = std::array::from_fn(|index| strategy.tile(state, index));
        }
    }
}

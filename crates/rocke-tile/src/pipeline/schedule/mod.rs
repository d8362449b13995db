//! When a pipeline loads, writes and waits. Each schedule has a file, which opens with its
//! timeline.

mod halves;
mod ping_pong;
mod ping_pong_ring;
mod register_prefetch;
mod ring;
mod specialized;
mod staggered;
mod staggered_ping_pong;
mod synchronous;

use rocke_ir::{Builder, Type, Val, Visibility};

use self::specialized::Mbarriers;
use super::loader::{Stream, TensorCopy};
use super::steps::{Cursor, Step, Steps};
use crate::memory::SharedTile;
use crate::workgroup::pin_schedule;

/// The order of a [`Pipeline`](super::Pipeline)'s loads, writes, waits and barriers.
///
/// | Schedule | Tiles in LDS for each loader | Barriers in a round | Suits |
/// |---|---|---|---|
/// | `Ring` | `stages` | One | Copies that need no registers |
/// | `LaggingRing` | `stages` | One | Products that run on into the next round |
/// | `Specialized` | `stages` | None | Hopper's tensor copies |
/// | `SpecializedStaggered` | `stages` | None | The same, for products that follow each other |
/// | `PingPong` | `stages` | Four | Eight waves of a large GEMM, on CDNA |
/// | `RegisterPrefetch` | One | Two | A GEMM whose operands pass through registers |
/// | `Staggered` | One | One for each loader | Products that follow each other, as in attention |
/// | `StaggeredPingPong` | `stages` | Two | The same on CDNA, with vector work between the two |
/// | `PingPongRing` | `stages` | Two | The same with more tiles, or where both products read a tile |
/// | `Synchronous` | One | Two | A body that has no registers to spare |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Schedule {
    /// Multistage buffering: one stage is read while the others are being filled.
    Ring {
        /// From 2 to 16.
        stages: u32,
        /// Whether each pass of the loop holds a round for every stage, which makes the addresses
        /// in LDS constants. The last pass may then have rounds past the end.
        is_unrolled: bool,
    },
    /// A ring whose tiles may be read until the end of the next round, as Hopper's warpgroups do
    /// in a [`Tiling`](crate::Tiling). `dot` waits for its product, and gains nothing from this.
    LaggingRing {
        /// From 3 to 16.
        stages: u32,
    },
    /// A ring that a producer fills with [tensor copies](super::Transfer::TensorCopy). The waves
    /// are not in step, so the body may not count on a barrier between rounds.
    ///
    /// The producer is a further wave. The depths, and all control around the pipeline, may depend
    /// only on the workgroup's position, on parameters and on read-only memory.
    Specialized {
        /// Up to 16, and at least 2 if it lags.
        stages: u32,
        /// Whether a tile may be read until the next round ends or is
        /// [released](super::Round::release). The last round's then outlast the loop.
        is_lagging: bool,
    },
    /// The same, where the body uses its tiles one after another, as under
    /// [`Staggered`](Self::Staggered). Each is waited for and released by itself.
    SpecializedStaggered {
        /// Up to 16.
        stages: u32,
    },
    /// Half of the waves compute while the others move data. The body reads all tiles but the first,
    /// has a [turn](super::Round::in_turn), reads the first, and has a second turn.
    PingPong {
        /// Up to 16. Copies that need no registers take at least 2.
        stages: u32,
    },
    /// The next step is in registers, whose loads start two steps ahead. The body reads its tiles,
    /// [releases](super::Round::release) them, and spreads their refill over its remaining work.
    RegisterPrefetch,
    /// The body uses its tiles one after another, and [acquires](super::Round::acquire) each but
    /// the first. Each is refilled while the others are in use.
    Staggered,
    /// The same for two loaders on AMD, where the later half of the waves runs a barrier behind.
    /// Each half then multiplies while the other does the work between
    /// [`release`](super::Round::release) and [`acquire`](super::Round::acquire). The body may hold
    /// no barrier of its own.
    StaggeredPingPong {
        /// From 2 to 16.
        stages: u32,
    },
    /// The same ping-pong for any number of loaders, whose tiles are refilled between
    /// [`release`](super::Round::release) and [`acquire`](super::Round::acquire).
    PingPongRing {
        /// Up to 16. It takes 2 with `first_loaders` and 3 without, and copies want one more.
        stages: u32,
        /// How many loaders' tiles are read only before the release. The others are then read only
        /// once they are acquired. With 0, the body may read any tile at any time.
        first_loaders: u32,
    },
    /// Loads, waits, and then runs the body. Only other workgroups hide the latency.
    Synchronous,
}

impl Schedule {
    const MAX_STAGES: u32 = 16;

    /// The nearest schedule that is valid. If that is another, the verifier says so.
    pub(super) fn checked(mut self, k: &Builder) -> Schedule {
        let (stages, least) = match &mut self {
            Schedule::Ring { stages, .. } => (stages, 2),
            Schedule::Specialized { stages, is_lagging } => (stages, 1 + u32::from(*is_lagging)),
            Schedule::StaggeredPingPong { stages } => (stages, 2),
            Schedule::SpecializedStaggered { stages } | Schedule::PingPong { stages } => {
                (stages, 1)
            }
            Schedule::LaggingRing { stages } => (stages, 3),
            Schedule::PingPongRing {
                stages,
                first_loaders,
            } => (stages, 2 + u32::from(*first_loaders == 0)),
            _ => return self,
        };
        let most = Self::MAX_STAGES;
        k.require((least..=most).contains(stages), || {
            format!("a pipeline has {least} to {most} stages, not {stages}")
        });
        *stages = (*stages).clamp(least, most);
        self
    }

    pub(super) fn has_producer(self) -> bool {
        matches!(
            self,
            Schedule::Specialized { .. } | Schedule::SpecializedStaggered { .. }
        )
    }

    pub(super) fn strategy(self) -> Box<dyn Strategy> {
        match self {
            Schedule::Ring {
                stages,
                is_unrolled,
            } => Box::new(ring::Ring {
                stages,
                is_unrolled,
                lag: 0,
            }),
            Schedule::LaggingRing { stages } => Box::new(ring::Ring {
                stages,
                is_unrolled: false,
                lag: 1,
            }),
            Schedule::Specialized { stages, is_lagging } => Box::new(specialized::Specialized {
                stages,
                lag: is_lagging.into(),
                is_staggered: false,
            }),
            Schedule::SpecializedStaggered { stages } => Box::new(specialized::Specialized {
                stages,
                lag: 0,
                is_staggered: true,
            }),
            Schedule::PingPong { stages } => Box::new(ping_pong::PingPong { stages }),
            Schedule::RegisterPrefetch => Box::new(register_prefetch::RegisterPrefetch),
            Schedule::Staggered => Box::new(staggered::Staggered),
            Schedule::StaggeredPingPong { stages } => {
                Box::new(staggered_ping_pong::StaggeredPingPong { stages })
            }
            Schedule::PingPongRing {
                stages,
                first_loaders,
            } => Box::new(ping_pong_ring::PingPongRing {
                stages,
                first_loaders,
            }),
            Schedule::Synchronous => Box::new(synchronous::Synchronous),
        }
    }
}

/// What a schedule does at each point of the loop:
///
/// ```text
/// prologue;  enter;  loop { begin;  body;  end };  epilogue
/// ```
///
/// The body may acquire, release, prefetch and take turns.
pub(super) trait Strategy {
    /// Whether it works with this number of loaders. If not, the verifier says why.
    fn takes(&self, k: &Builder, loaders: usize) -> bool {
        k.require(loaders > 0, || "a pipeline needs a loader".to_owned())
    }

    /// The tiles that each loader has in LDS.
    fn stages(&self) -> u32 {
        1
    }

    /// How many steps beyond the current one a round asks for.
    fn lookahead(&self) -> u32 {
        1
    }

    /// The rounds in one pass of the loop.
    fn unroll(&self) -> u32 {
        1
    }

    fn prologue(&self, _state: &mut State<'_, '_>) {}

    /// Follows the prologue, and any work that hides under its loads.
    fn enter(&self, _state: &State<'_, '_>) {}

    /// `turn` counts the rounds of a pass.
    fn begin(&self, _state: &mut State<'_, '_>, _turn: u32) {}

    /// A loader's tile, as things stand.
    fn tile<'k>(&self, state: &State<'_, 'k>, loader: usize) -> SharedTile<'k> {
        state.only_tile(loader)
    }

    fn acquire(&self, _state: &mut State<'_, '_>, _loader: usize) {}

    fn release(&self, _state: &mut State<'_, '_>) {}

    fn prefetches(&self, _state: &State<'_, '_>) -> usize {
        0
    }

    fn prefetch_one(&self, _state: &mut State<'_, '_>) {}

    fn take_turn(&self, _state: &mut State<'_, '_>) {}

    fn yield_turn(&self, _state: &mut State<'_, '_>) {}

    /// Does whatever of the round's work the body has not placed.
    fn end(&self, _state: &mut State<'_, '_>) {}

    /// Copies from past the end still write their zeros, to LDS that the workgroup may soon give
    /// up.
    fn epilogue(&self, state: &State<'_, '_>) {
        state.wait_for_copies(0);
    }
}

/// What one round hands to the next.
#[derive(Clone)]
pub(super) struct InFlight<'k> {
    pub cursor: Cursor<'k>,
    /// The stage that the body reads.
    ready: Val<'k>,
    /// The stage that is being refilled.
    spent: Val<'k>,
    /// For each loader and each of its blocks, the loads that have yet to be written.
    loaded: Vec<Vec<Vec<Val<'k>>>>,
}
rocke_ir::carry!(InFlight<'k> { cursor, ready, spent, loaded });

/// A pipeline at some point of its loop, and the actions that schedules are made of. Steps are
/// named by how far `ahead` of the current one they are.
pub(super) struct State<'a, 'k> {
    steps: &'a Steps<'k>,
    streams: &'a [Stream<'a, 'k>],
    pub in_flight: InFlight<'k>,
    /// How far the round has come, in the schedule's own terms.
    progress: usize,
    /// Only a specialised schedule has them.
    mbarriers: Option<Mbarriers<'k>>,
}

impl<'a, 'k> State<'a, 'k> {
    pub fn new(
        steps: &'a Steps<'k>,
        strategy: &dyn Strategy,
        streams: &'a [Stream<'a, 'k>],
    ) -> Self {
        let k = steps.depths.end.builder();
        let in_flight = InFlight {
            cursor: steps.first(strategy.lookahead()),
            ready: k.constant(Type::I32, 0),
            spent: k.constant(Type::I32, 0),
            loaded: streams
                .iter()
                .map(|stream| vec![Vec::new(); stream.mover.blocks()])
                .collect(),
        };
        State {
            steps,
            streams,
            in_flight,
            progress: 0,
            mbarriers: None,
        }
    }

    /// At the start of a round.
    pub fn resumed(&self, in_flight: InFlight<'k>) -> Self {
        State {
            in_flight,
            progress: 0,
            ..*self
        }
    }

    pub fn look_further(&mut self) {
        self.steps.extend(&mut self.in_flight.cursor);
    }

    pub fn advanced(mut self) -> InFlight<'k> {
        self.steps.advance(&mut self.in_flight.cursor);
        self.in_flight
    }

    pub fn step(&self, ahead: u32) -> Step<'k> {
        self.steps.at(&self.in_flight.cursor, ahead)
    }

    fn k(&self) -> &'k Builder {
        self.steps.depths.end.builder()
    }

    fn loaders(&self) -> std::ops::Range<usize> {
        0..self.streams.len()
    }

    fn blocks(&self, loader: usize) -> std::ops::Range<usize> {
        0..self.streams[loader].mover.blocks()
    }

    fn stage(&self, number: u32) -> Val<'k> {
        self.k().constant(Type::I32, number)
    }

    fn barrier(&self) {
        if self.streams.iter().any(|stream| stream.tile.is_in_panels()) {
            self.k().proxy_fence();
        }
        self.k().barrier(Visibility::Lds);
    }

    fn load_block(&mut self, loader: usize, block: usize, ahead: u32) {
        self.in_flight.loaded[loader][block] =
            self.streams[loader].mover.load(block, self.step(ahead));
    }

    fn write_block(&mut self, loader: usize, block: usize, ahead: u32, stage: Val<'k>) {
        let loaded = std::mem::take(&mut self.in_flight.loaded[loader][block]);
        self.streams[loader]
            .mover
            .write(block, self.step(ahead), stage, &loaded);
    }

    fn load(&mut self, loader: usize, ahead: u32) {
        self.blocks(loader)
            .for_each(|block| self.load_block(loader, block, ahead));
    }

    fn write(&mut self, loader: usize, ahead: u32, stage: Val<'k>) {
        if !self.blocks(loader).is_empty() {
            // A write waits for its load, so it must not rise into the work that hides that.
            pin_schedule(self.k());
        }
        self.blocks(loader)
            .for_each(|block| self.write_block(loader, block, ahead, stage));
    }

    fn copy(&self, loader: usize, ahead: u32, stage: Val<'k>) {
        self.streams[loader].mover.copy(self.step(ahead), stage);
    }

    fn tensor_copies(&self) -> impl Iterator<Item = &'a TensorCopy<'a, 'k>> + use<'a, 'k> {
        self.streams
            .iter()
            .filter_map(|stream| stream.mover.as_tensor_copy())
    }

    fn has_async_copies(&self) -> bool {
        self.streams.iter().any(|stream| stream.mover.is_async())
    }

    fn commit_copies(&self) {
        if self.has_async_copies() {
            self.k().async_commit();
        }
    }

    /// Waits until at most `pending` groups of copies are in flight.
    fn wait_for_copies(&self, pending: u32) {
        if self.has_async_copies() {
            self.k().async_wait(pending);
        }
    }

    /// A loader's tile, in a schedule that has one stage.
    fn only_tile(&self, loader: usize) -> SharedTile<'k> {
        self.streams[loader].tile.clone()
    }
}

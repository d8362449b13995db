//! Loops that work on tiles in LDS while the next ones are on their way there.

use std::ops::Range;

use rocke_arch::Arch;
use rocke_ir::typed::{Carry, Int};
use rocke_ir::{Builder, Type, Val, Visibility};

use super::copier::Copier;
use super::feed::Feed;
use super::staging::{packed, unpacked};
use super::{
    SharedAccess, SharedTile, Source, Stored, Tiling, await_last_round, pin_schedule, threads_of,
};

/// A loop along the columns of some matrices, in steps. LDS is a ring of steps: one is being read, and the others
/// are on their way. Each round has one barrier.
pub struct Pipeline<'k> {
    pub(super) arch: Arch,
    pub(super) columns: Range<Val<'k>>,
    pub(super) step: u32,
    pub(super) stages: u32,
    /// Whether each pass of the loop holds a round for every stage, which makes the addresses in LDS constants. The
    /// last pass may then have rounds past the end.
    pub(super) is_unrolled: bool,
}

/// One matrix's way into LDS, which [`Pipeline::loader`] makes.
pub struct Loader<'a, 'k> {
    pub(super) pipeline: &'a Pipeline<'k>,
    pub(super) way: Way<'a, 'k>,
}

pub(super) enum Way<'a, 'k> {
    Copied(Copier<'a, 'k>),
    ThroughRegisters(Feed<'a, 'k>),
    /// The verifier will say why.
    Refused(SharedTile<'k>),
}

/// One round of a [`Pipeline`].
pub struct Round<'a, 'k, const N: usize> {
    /// The column at which this step starts.
    pub start: Val<'k>,
    /// Each loader's part of this step.
    pub tiles: [SharedTile<'k>; N],
    loaders: [&'a Loader<'a, 'k>; N],
    /// The stage that is being refilled, and the column at which its new step starts.
    refill: [Val<'k>; 2],
    /// How many of the loaders have started their copies.
    started: usize,
}

impl<'k> Pipeline<'k> {
    const MOST_STAGES: u32 = 16;

    /// Takes `step` of the `columns` in each round, and keeps from 2 to 16 `stages` of them in LDS. The first column
    /// is a multiple of the step, and the range is the same across the workgroup.
    #[track_caller]
    pub fn new<I: Int>(arch: Arch, columns: Range<Val<'k, I>>, step: u32, stages: u32) -> Self {
        let (k, most) = (columns.end.builder(), Self::MOST_STAGES);
        k.require((2..=most).contains(&stages), || {
            format!("a pipeline has 2 to {most} stages, not {stages}")
        });
        k.require(step.is_power_of_two() && columns.start.known_factor() >= step.min(16), || {
            format!(
                "the step {step} must be a power of two, and the first column known to be a multiple of it"
            )
        });
        let columns = columns.start.dynamic()..columns.end.dynamic();
        Pipeline {
            arch,
            columns,
            step,
            stages: stages.clamp(2, most),
            is_unrolled: false,
        }
    }

    /// Allocates LDS for `rows` of `source`, swizzled to suit `reads`.
    ///
    /// Where the target can copy sixteen bytes a lane to LDS, and the source has that many neighbours in a row, they
    /// do not pass through registers.
    #[track_caller]
    pub fn loader<'a>(
        &'a self,
        source: &'a Stored<'a, 'k>,
        rows: u32,
        reads: &[SharedAccess<'_>],
    ) -> Loader<'a, 'k> {
        let (k, elem, step) = (self.builder(), source.elem(), self.step);
        let (_blame, threads) = (k.blame_caller(), threads_of(k));
        let (run, bytes) = (
            16 / elem.bytes(),
            u64::from(rows).saturating_mul(u64::from(step) * u64::from(elem.bytes())),
        );
        let fits = [rows, step, threads].into_iter().all(u32::is_power_of_two)
            && rows.min(step) >= run
            && (16 * u64::from(threads)..=self.arch.lds_bytes().into()).contains(&bytes);
        let message = || {
            format!(
                "{threads} threads cannot load {rows} x {step} of {elem}: all three must be powers of two, each side \
                 and each thread's share must have sixteen bytes, and the tile must fit in LDS"
            )
        };
        if !k.require(fits, message) {
            return Loader {
                pipeline: self,
                way: Way::Refused(SharedTile::new(k, self.arch, elem, [1, 1], &[])),
            };
        }
        let copies = Tiling::least_stages(self.arch).is_some() && threads >= self.arch.wave_size();
        let way = if copies && source.axis() == 1 && source.has_whole_vectors() {
            Way::Copied(Copier::new(self, source, [rows, step], reads))
        } else {
            Way::ThroughRegisters(Feed::new(self, source, elem, [rows, step], false, reads))
        };
        Loader {
            pipeline: self,
            way,
        }
    }

    /// Runs `body` for each step, and at least once. Each round gives the next one's `carried` values, and the last
    /// one's are the result. Past the last column the tiles hold zeros. The whole workgroup must take part.
    #[track_caller]
    pub fn run<'a, C: Carry<'k>, const N: usize>(
        &self,
        loaders: [&'a Loader<'a, 'k>; N],
        carried: C,
        mut body: impl FnMut(&mut Round<'a, 'k, N>, C) -> C,
    ) -> C {
        let (
            k,
            &Pipeline {
                step,
                stages,
                columns: Range { start, end },
                ..
            },
        ) = (self.builder(), self);
        let blame = k.blame_caller();
        let is_own = loaders
            .iter()
            .all(|loader| std::ptr::eq(loader.pipeline, self));
        k.require(is_own, || {
            "a loader serves only the pipeline that made it".to_owned()
        });
        let number = |value: u32| k.constant(Type::I32, value);
        let copies = loaders
            .iter()
            .any(|loader| matches!(loader.way, Way::Copied(_)));
        let round = |start: Val<'k>, ready: Val<'k>, refill| {
            let tiles = loaders.map(|loader| loader.first().stage(ready));
            Round {
                start,
                tiles,
                loaders,
                refill,
                started: 0,
            }
        };
        let feeds: Vec<_> = loaders.iter().filter_map(|loader| loader.feed()).collect();
        let load = |start| {
            feeds
                .iter()
                .flat_map(|feed| feed.load_step(start))
                .collect::<Vec<_>>()
        };

        await_last_round(k);
        let mut arriving = load(start);
        // Loads go out a round before they are written. Within one, NVIDIA's compiler would sink them to their use.
        let finish = |mut round: Round<'a, 'k, N>, arrived: &[Vec<Val<'k>>]| {
            round.prefetch_all();
            if copies {
                k.async_commit();
            }
            let ([stage, start], mut arrived) = (round.refill, arrived.iter());
            for feed in &feeds {
                // A write waits for its load, so it must not rise into the round's work.
                round.pin_schedule();
                let tile = feed.tile.stage(stage);
                feed.places
                    .iter()
                    .zip(&mut arrived)
                    .for_each(|(at, loaded)| feed.write(&tile, at, start, loaded));
            }
            load(start + step)
        };
        for stage in 0..stages - 1 {
            arriving = finish(
                round(start, number(0), [number(stage), start + stage * step]),
                &arriving,
            );
        }
        let first = (
            [start, number(0), number(stages - 1)],
            packed(&arriving),
            carried,
        );
        let last = k.repeat(&first.flatten(), |values| {
            let ([mut start, mut ready, mut spent], mut words, mut carried) =
                first.clone().refill(values);
            for turn in 0..if self.is_unrolled { stages } else { 1 } {
                if self.is_unrolled {
                    (ready, spent) = (number(turn), number((turn + stages - 1) % stages));
                }
                if copies {
                    k.async_wait(stages - 2);
                }
                k.barrier(Visibility::Lds);
                let mut round = round(start, ready, [spent, start + (stages - 1) * step]);
                carried = blame.lifted(|| body(&mut round, carried));
                words = packed(&finish(round, &unpacked(&words, &arriving)));
                (start, ready, spent) = (
                    start + step,
                    ready.eq(stages - 1).select(number(0), ready + 1),
                    ready,
                );
            }
            (
                start.lt(end),
                ([start, ready, spent], words, carried).flatten(),
            )
        });
        if copies {
            // The copies from past the end still write their zeros, to LDS that the workgroup may soon give up.
            k.async_wait(0);
        }
        first.refill(&last).2
    }

    pub(super) fn builder(&self) -> &'k Builder {
        self.columns.end.builder()
    }
}

impl<'a, 'k> Loader<'a, 'k> {
    fn feed(&self) -> Option<&Feed<'a, 'k>> {
        if let Way::ThroughRegisters(feed) = &self.way {
            Some(feed)
        } else {
            None
        }
    }

    fn first(&self) -> &SharedTile<'k> {
        match &self.way {
            Way::Copied(Copier { first, .. })
            | Way::ThroughRegisters(Feed { tile: first, .. })
            | Way::Refused(first) => first,
        }
    }
}

impl<const N: usize> Round<'_, '_, N> {
    /// Starts the copies of a later step. Call it before the round's own work, which then hides their latency.
    pub fn prefetch(&mut self) {
        self.prefetch_all();
        self.pin_schedule();
    }

    /// Starts those of the next loader only, so that they can be spread over the round.
    pub fn prefetch_one(&mut self) {
        if let Some(Loader {
            way: Way::Copied(copier),
            ..
        }) = self.loaders.get(self.started)
        {
            copier.copy(self.refill[0], self.refill[1]);
        }
        self.started += 1;
    }

    fn prefetch_all(&mut self) {
        (0..N).for_each(|_| self.prefetch_one());
    }

    fn pin_schedule(&self) {
        if let Some(loader) = self.loaders.first() {
            pin_schedule(self.start.builder(), loader.pipeline.arch);
        }
    }
}

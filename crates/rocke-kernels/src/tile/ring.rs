//! The main loop for operands that go to LDS as they are, with no stop in registers.

use std::ops::Range;

use rocke_arch::Caps;
use rocke_ir::{Axis, Builder, Type, Val, Visibility};

use super::staged::pin_schedule;
use super::staging::as_words;
use super::{Coords, Distribution, Place, SharedAccess, SharedTile, Source, Stored, TileProduct, Tiling};

/// One operand's stages in LDS, which have the same contiguous axis as it has in device memory.
struct Ring<'a, 'k> {
    source: &'a Stored<'a, 'k>,
    first: SharedTile<'k>,
    /// The steps between threads, unless the hardware decides where each one writes.
    writers: Option<Vec<Coords>>,
    /// This thread's pieces of sixteen bytes.
    pieces: Vec<Place<'k>>,
    threads: u32,
}

impl Tiling {
    /// LDS is a ring of steps: one is being read, and the others are on their way. A step's last atoms are put off
    /// until after the next barrier, where they hide the wait for the next step's first operands.
    pub(super) fn multiply_in_ring<'k>(
        &self,
        product: &TileProduct,
        sources: [&Stored<'_, 'k>; 2],
        stages: u32,
        depths: Range<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let (k, step) = (depths.end.builder(), self.tile().k);
        let rings = [0, 1].map(|side| Ring::new(k, self, side, sources[side], product, stages, &depths));
        let number = |value: u32| k.constant(Type::I32, value);
        for stage in 0..stages - 1 {
            rings.iter().for_each(|ring| ring.copy(number(stage), depths.start + stage * step));
            k.async_commit();
        }

        // Two stages take turns in one round of the loop, which makes every address in LDS a constant.
        let turns = if stages == 2 { 2 } else { 1 };
        let words = |fragments: &[Val<'k>]| fragments.iter().copied().map(as_words).collect::<Vec<_>>();
        let typed =
            |words: &[Val<'k>]| words.iter().map(|words| words.bitcast(self.dtype())).collect::<Vec<_>>();
        let (zeros, counters) = (product.zeros(k), [depths.start, number(0), number(stages - 1)]);
        let last =
            k.repeat(&[&counters[..], &zeros, &words(&product.zero_fragments(k))].concat(), |carried| {
                let (mut start, mut ready, mut spent) = (carried[0], carried[1], carried[2]);
                let (mut sums, mut waiting) =
                    (carried[3..][..zeros.len()].to_vec(), typed(&carried[3 + zeros.len()..]));
                for turn in 0..turns {
                    if turns == stages {
                        (ready, spent) = (number(turn), number(1 - turn));
                    }
                    k.async_wait(stages - 2);
                    k.barrier(Visibility::Lds);

                    let tiles = [0, 1].map(|side| rings[side].first.stage(ready));
                    // Each of the first two sets of atoms hides one side's copies.
                    let mut copies = rings.iter().map(|ring| ring.copy(spent, start + (stages - 1) * step));
                    for fragments in product.fragments(&tiles, k.thread_id(Axis::X)) {
                        pin_schedule(k, self.arch());
                        copies.next();
                        product.accumulate(&mut sums, &product.atoms(&waiting));
                        pin_schedule(k, self.arch());
                        waiting = fragments;
                    }
                    copies.for_each(drop);
                    k.async_commit();
                    (start, ready, spent) =
                        (start + step, ready.eq(stages - 1).select(number(0), ready + 1), ready);
                }
                (start.lt(depths.end), [vec![start, ready, spent], sums, words(&waiting)].concat())
            });
        let (sums, waiting) = last[3..].split_at(zeros.len());
        let mut sums = sums.to_vec();
        product.accumulate(&mut sums, &product.atoms(&typed(waiting)));
        // The copies from past the end of K still write their zeros, to LDS that the workgroup is about to give up.
        k.async_wait(0);
        sums
    }
}

/// `[row, depth]` as a row and a column of a tile that is contiguous along `axis`, and the other way round.
fn oriented<T>(axis: usize, [row, depth]: [T; 2]) -> [T; 2] {
    if axis == 0 { [depth, row] } else { [row, depth] }
}

impl<'a, 'k> Ring<'a, 'k> {
    fn new(
        k: &'k Builder,
        tiling: &Tiling,
        side: usize,
        source: &'a Stored<'a, 'k>,
        product: &TileProduct,
        stages: u32,
        &Range { start, end }: &Range<Val<'k>>,
    ) -> Self {
        let (axis, thread, threads) = (source.axis(), k.thread_id(Axis::X), tiling.threads());
        let (shape, run) = (oriented(axis, tiling.operand_shape(side)), 16 / tiling.dtype().bytes());
        let steps = Distribution::steps(1, run, shape[1]).chain(Distribution::steps(0, 1, shape[0]));
        let dealt = Distribution::deal(steps, threads);
        let writers = tiling.arch().has(Caps::ASYNC_COPY).then(|| dealt.threads.clone());
        let writes = writers.as_ref().map(|threads| SharedAccess { threads, width: run, is_write: true });
        let accesses: Vec<_> = writes.into_iter().chain([product.reads(side)]).collect();
        let first = SharedTile::with_stages(k, tiling.arch(), tiling.dtype(), shape, &accesses, stages);

        let piece = |(index, offset): (u32, Coords)| {
            // Where lanes must write side by side, each fetches whatever the swizzle has put in its place.
            let (origin, offset) = match writers {
                Some(_) => (dealt.origin(thread), offset),
                None => first.piece_at(thread, threads, index),
            };
            let (origin, offset) = (oriented(axis, origin), oriented(axis, offset));
            Place { origin, offset, entry: source.look_up(origin[0] + offset[0]), start, end }
        };
        let pieces = (0..).zip(dealt.offsets()).map(piece).collect();
        Ring { source, first, writers, pieces, threads }
    }

    fn copy(&self, stage: Val<'k>, start: Val<'k>) {
        let (tile, thread) = (self.first.stage(stage), stage.builder().thread_id(Axis::X));
        for (index, at) in (0..).zip(&self.pieces) {
            let [buffer, bytes] = self.source.locate(&Place { start, ..*at });
            match &self.writers {
                Some(writers) => {
                    let offset = oriented(self.source.axis(), at.offset);
                    tile.pointer(writers, thread, offset).async_copy(buffer, bytes);
                }
                None => tile.piece(thread.first_lane() + index * self.threads).direct_copy(buffer, bytes, 16),
            }
        }
    }
}

//! The main loop that keeps several steps in LDS, and the copies that take an operand there with no stop in registers.

use std::ops::Range;

use rocke_arch::Caps;
use rocke_ir::{Axis, Type, Val};

use super::distribution::oriented;
use super::pipeline::Way;
use super::scales::Scales;
use super::staged::{Feed, pin_schedule};
use super::staging::as_words;
use super::{
    Coords, Distribution, Loader, Pipeline, Place, SharedAccess, SharedTile, Source, Stored, TileProduct,
    Tiling,
};

/// One operand's stages in LDS, which have the same contiguous axis as it has in device memory.
pub(super) struct Ring<'a, 'k> {
    source: &'a Stored<'a, 'k>,
    pub first: SharedTile<'k>,
    /// The steps between threads, unless the hardware decides where each one writes.
    writers: Option<Vec<Coords>>,
    /// This thread's pieces of sixteen bytes.
    pieces: Vec<Place<'k>>,
    /// The number of the wave's first thread.
    wave: Val<'k>,
    threads: u32,
}

impl Tiling {
    /// A step's last atoms are put off until after the next barrier, where they hide the wait for the next step's
    /// first operands.
    pub(super) fn multiply_in_ring<'k>(
        &self,
        product: &TileProduct,
        sources: [&dyn Source<'k>; 2],
        depths: Range<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let (k, arch, copied) = (depths.end.builder(), self.arch(), self.copied(sources));
        let stages = self.stages().filter(|_| copied.iter().any(Option::is_some)).unwrap_or(2);
        // A step of FMAs is long already.
        let is_unrolled = stages == 2 && product.atom.is_some();
        let pipeline = Pipeline { arch, columns: depths, step: self.tile().k, stages, is_unrolled };
        let loaders = [0, 1].map(|side| {
            let (shape, reads) = (self.operand_shape(side), &[product.reads(side)]);
            let way = match copied[side] {
                Some(stored) => Way::Copied(Ring::new(&pipeline, stored, shape, reads)),
                None => Way::ThroughRegisters(Feed::new(
                    &pipeline,
                    sources[side],
                    self.dtype(),
                    shape,
                    true,
                    reads,
                )),
            };
            Loader { pipeline: &pipeline, way }
        });

        let words = |fragments: Vec<Val<'k>>| fragments.into_iter().map(as_words).collect::<Vec<_>>();
        let multiply = |sums: &mut [Val<'k>], [words, scales]: &[Vec<Val<'k>>; 2]| {
            let fragments: Vec<_> = words.iter().map(|words| words.bitcast(self.dtype())).collect();
            product.accumulate_step(sums, &fragments, scales);
        };
        let scales = Scales::new(product, sources, pipeline.columns.end);
        let loaded = scales.load(pipeline.columns.start);
        let nothing = [words(product.zero_fragments(k)), vec![k.constant(Type::I32, 0); loaded.len()]];
        let (mut sums, waiting, _) = pipeline.run(
            loaders.each_ref(),
            (product.zeros(k), nothing, loaded),
            |round, (mut sums, mut waiting, loaded)| {
                let ahead = scales.load(round.start + pipeline.step);
                for (index, fragments) in
                    (0..).zip(product.fragments(&round.tiles.clone(), k.thread_id(Axis::X)))
                {
                    pin_schedule(k, arch);
                    // Each of the first two sets of atoms hides one side's copies.
                    round.prefetch_one();
                    multiply(&mut sums, &waiting);
                    pin_schedule(k, arch);
                    waiting = [words(fragments), Scales::for_step(&loaded, index)];
                }
                (sums, waiting, ahead)
            },
        );
        multiply(&mut sums, &waiting);
        if product.atom.is_none() {
            // A wide store would tie each sum to the register bank of the operand that it meets, which stalls the FMA.
            sums.iter_mut().for_each(|sum| *sum = *sum + 0.0);
        }
        sums
    }
}

impl<'a, 'k> Ring<'a, 'k> {
    pub fn new(
        pipeline: &Pipeline<'k>,
        source: &'a Stored<'a, 'k>,
        shape: Coords,
        reads: &[SharedAccess<'_>],
    ) -> Self {
        let (k, &Pipeline { arch, stages, columns: Range { start, end }, .. }) =
            (pipeline.builder(), pipeline);
        let (axis, thread, threads) = (source.axis(), k.thread_id(Axis::X), k.block_shape()[0]);
        let (shape, run) = (oriented(axis == 0, shape), 16 / source.elem().bytes());
        let steps = Distribution::steps(1, run, shape[1]).chain(Distribution::steps(0, 1, shape[0]));
        let dealt = Distribution::deal(steps, threads);
        let writers = arch.has(Caps::ASYNC_COPY).then(|| dealt.threads.clone());
        let writes = writers.as_ref().map(|threads| SharedAccess { threads, width: run, is_write: true });
        let accesses: Vec<_> = writes.into_iter().chain(reads.iter().copied()).collect();
        let first = SharedTile::with_stages(k, arch, source.elem(), shape, &accesses, stages);

        let piece = |(index, offset): (u32, Coords)| {
            // Where lanes must write side by side, each fetches whatever the swizzle has put in its place.
            let (origin, offset) = match writers {
                Some(_) => (dealt.origin(thread), offset),
                None => first.piece_at(thread, threads, index),
            };
            let (origin, offset) = (oriented(axis == 0, origin), oriented(axis == 0, offset));
            Place { origin, offset, entry: source.look_up(origin[0] + offset[0]), start, end }
        };
        let pieces = (0..).zip(dealt.offsets()).map(piece).collect();
        Ring { source, first, writers, pieces, wave: thread.first_lane(), threads }
    }

    pub fn copy(&self, stage: Val<'k>, start: Val<'k>) {
        let (tile, thread) = (self.first.stage(stage), stage.builder().thread_id(Axis::X));
        for (index, at) in (0..).zip(&self.pieces) {
            let [buffer, bytes] = self.source.locate(&Place { start, ..*at });
            match &self.writers {
                Some(writers) => {
                    let offset = oriented(self.source.axis() == 0, at.offset);
                    tile.pointer(writers, thread, offset).async_copy(buffer, bytes);
                }
                None => tile.piece(self.wave + index * self.threads).direct_copy(buffer, bytes, 16),
            }
        }
    }
}

//! An operand that is copied to LDS as it is, with no stop in registers.

use std::ops::Range;

use rocke_arch::Caps;
use rocke_ir::{Axis, Val};

use super::distribution::oriented;
use super::{Coords, Distribution, Pipeline, Place, SharedAccess, SharedTile, Source, Stored};

/// One operand's stages in LDS, which have the same contiguous axis as it has in device memory.
pub(super) struct Copier<'a, 'k> {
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

impl<'a, 'k> Copier<'a, 'k> {
    pub fn new(
        pipeline: &Pipeline<'k>,
        source: &'a Stored<'a, 'k>,
        shape: Coords,
        reads: &[SharedAccess<'_>],
    ) -> Self {
        let (
            k,
            &Pipeline {
                arch,
                stages,
                columns: Range { start, end },
                ..
            },
        ) = (pipeline.builder(), pipeline);
        let (axis, thread, threads) = (source.axis(), k.thread_id(Axis::X), k.block_shape()[0]);
        let (shape, run) = (oriented(axis == 0, shape), 16 / source.elem().bytes());
        let steps =
            Distribution::steps(1, run, shape[1]).chain(Distribution::steps(0, 1, shape[0]));
        let dealt = Distribution::deal(steps, threads);
        let writers = arch.has(Caps::ASYNC_COPY).then(|| dealt.threads.clone());
        let writes = writers.as_ref().map(|threads| SharedAccess {
            threads,
            width: run,
            is_write: true,
        });
        let accesses: Vec<_> = writes.into_iter().chain(reads.iter().copied()).collect();
        let first = SharedTile::with_stages(k, arch, source.elem(), shape, &accesses, stages);

        let piece = |(index, offset): (u32, Coords)| {
            // Where lanes must write side by side, each fetches whatever the swizzle has put in its place.
            let (origin, offset) = match writers {
                Some(_) => (dealt.origin(thread), offset),
                None => first.piece_at(thread, threads, index),
            };
            let (origin, offset) = (oriented(axis == 0, origin), oriented(axis == 0, offset));
            Place {
                origin,
                offset,
                entry: source.look_up(origin[0] + offset[0]),
                start,
                end,
            }
        };
        let pieces = (0..).zip(dealt.offsets()).map(piece).collect();
        Copier {
            source,
            first,
            writers,
            pieces,
            wave: thread.first_lane(),
            threads,
        }
    }

    pub fn copy(&self, stage: Val<'k>, start: Val<'k>) {
        let (tile, thread) = (self.first.stage(stage), stage.builder().thread_id(Axis::X));
        for (index, at) in (0..).zip(&self.pieces) {
            let [buffer, bytes] = self.source.locate(&Place { start, ..*at });
            match &self.writers {
                Some(writers) => {
                    let offset = oriented(self.source.axis() == 0, at.offset);
                    tile.pointer(writers, thread, offset)
                        .async_copy(buffer, bytes);
                }
                None => tile
                    .piece(self.wave + index * self.threads)
                    .direct_copy(buffer, bytes, 16),
            }
        }
    }
}

//! A [`Tiling`]'s two main loops: one keeps several steps in LDS, and the other keeps them in registers.
//!
//! The first source is the M side. Each of the others is an N side, with sums of its own.

use std::array::from_fn;
use std::ops::Range;

use rocke_ir::{Axis, Type, Val, Visibility};

use super::copier::Copier;
use super::feed::Feed;
use super::pipeline::Way;
use super::scales::Scales;
use super::staging::{as_words, unpacked};
use super::{
    Loader, Pipeline, Place, SharedTile, Source, TileProduct, Tiling, await_last_round,
    pin_schedule,
};

impl Tiling {
    /// A step's last atoms are put off until after the next barrier, where they hide the wait for the next step's
    /// first operands.
    pub(super) fn multiply_in_ring<'k, const N: usize>(
        &self,
        product: &TileProduct,
        sources: [&dyn Source<'k>; N],
        depths: Range<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let (k, arch, copied) = (depths.end.builder(), self.arch(), self.copied(sources));
        let stages = copied.map_or(2, |(_, stages)| stages);
        // A step of FMAs is long already.
        let is_unrolled = stages == 2 && product.atom.is_some();
        let pipeline = Pipeline {
            arch,
            columns: depths,
            step: self.tile().k,
            stages,
            is_unrolled,
        };
        let loaders: [_; N] = from_fn(|index| {
            let side = index.min(1);
            let (shape, reads) = (self.operand_shape(side), &[product.reads(side)]);
            let way = match copied {
                Some((stored, _)) => {
                    Way::Copied(Copier::new(&pipeline, stored[index], shape, reads))
                }
                None => Way::ThroughRegisters(Feed::new(
                    &pipeline,
                    sources[index],
                    self.dtype(),
                    shape,
                    true,
                    reads,
                )),
            };
            Loader {
                pipeline: &pipeline,
                way,
            }
        });

        let words =
            |fragments: Vec<Val<'k>>| fragments.into_iter().map(as_words).collect::<Vec<_>>();
        let multiply = |sums: &mut [Val<'k>], [words, scales]: &[Vec<Val<'k>>; 2]| {
            let fragments: Vec<_> = words
                .iter()
                .map(|words| words.bitcast(self.dtype()))
                .collect();
            product.accumulate_step(sums, &fragments, scales);
        };
        let scales = Scales::new(product, [sources[0], sources[1]], pipeline.columns.end);
        let loaded = scales.load(pipeline.columns.start);
        let nothing = [
            words(product.zero_fragments(k)),
            vec![k.constant(Type::I32, 0); loaded.len()],
        ];
        let (mut sums, waiting, _) = pipeline.run(
            loaders.each_ref(),
            (product.zeros(k), nothing, loaded),
            |round, (mut sums, mut waiting, loaded)| {
                let ahead = scales.load(round.start + pipeline.step);
                for (index, fragments) in
                    (0..).zip(product.fragments(&round.tiles.clone(), k.thread_id(Axis::X)))
                {
                    pin_schedule(k, arch);
                    // Each of the first sets of atoms hides one side's copies.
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

    /// Three steps are under way at once: one in LDS, one arriving in registers, and one being asked for. Once a
    /// step has been read out of LDS, the late part of its matrix work hides the refill, so each load has a
    /// whole step's time to arrive, and one LDS buffer is enough.
    pub(super) fn multiply_staged<'k, const N: usize>(
        &self,
        product: &TileProduct,
        sources: [&dyn Source<'k>; N],
        Range { start, end }: Range<Val<'k>>,
    ) -> Vec<Val<'k>> {
        let (k, step) = (end.builder(), self.tile().k);
        let pipeline = Pipeline {
            arch: self.arch(),
            columns: start..end,
            step,
            stages: 1,
            is_unrolled: false,
        };
        let sides: [_; N] = from_fn(|index| {
            let side = index.min(1);
            Feed::new(
                &pipeline,
                sources[index],
                self.dtype(),
                self.operand_shape(side),
                false,
                &[product.reads(side)],
            )
        });
        let blocks: Vec<_> = sides
            .iter()
            .flat_map(|side| side.places.iter().map(move |at| (side, at)))
            .collect();
        let load = |&(side, at): &(&Feed<'_, 'k>, &Place<'k>), start| side.load(at, start);

        await_last_round(k);
        let arrived: Vec<_> = blocks.iter().map(|block| load(block, start)).collect();
        // Loads finish in order. Unless these go out in the loop's own order, its first wait must drain them all.
        let mut arriving = Vec::new();
        for block in &blocks {
            pin_schedule(k, self.arch());
            arriving.extend(load(block, start + step).into_iter().map(as_words));
        }
        blocks
            .iter()
            .zip(&arrived)
            .for_each(|((side, at), loaded)| side.write(&side.tile, at, start, loaded));

        let (zeros, tiles) = (
            product.zeros(k),
            sides.each_ref().map(|side| side.tile.clone()),
        );
        // The counter is how far past the end the round's loads are, so its sign alone tells whether they exist.
        let mut last = k.repeat(
            &[&zeros[..], &[start + 2 * step - end], &arriving].concat(),
            |carried| {
                let (mut sums, past) = (carried[..zeros.len()].to_vec(), carried[zeros.len()]);
                let waiting = unpacked(&carried[zeros.len() + 1..], &arrived);
                k.barrier(Visibility::Lds);
                let late = self.multiply_early(product, &tiles, &mut sums);
                pin_schedule(k, self.arch());
                k.barrier(Visibility::Lds);

                let mut next = vec![past + step];
                for (index, block @ (side, at)) in blocks.iter().enumerate() {
                    side.write(&side.tile, at, end + past - step, &waiting[index]);
                    next.extend(load(block, end + past).into_iter().map(as_words));
                    let share =
                        index * late.len() / blocks.len()..(index + 1) * late.len() / blocks.len();
                    product.accumulate(&mut sums, &late[share]);
                    pin_schedule(k, self.arch());
                }
                (next[0].lt(2 * step), [sums, next].concat())
            },
        );
        last.truncate(zeros.len());
        last
    }

    /// Reads a whole step out of LDS and runs its early atoms. It gives the late ones.
    fn multiply_early<'k>(
        &self,
        product: &TileProduct,
        tiles: &[SharedTile<'k>],
        sums: &mut [Val<'k>],
    ) -> Vec<(usize, [Val<'k>; 2])> {
        let mut atoms = product.read(tiles, sums[0].builder().thread_id(Axis::X));
        // The late atoms' operands wait in registers, of which large accumulators leave few.
        let late = atoms
            .split_off(atoms.len() - atoms.len() / if self.sums_per_thread() > 64 { 4 } else { 2 });
        product.accumulate(sums, &atoms);
        late
    }
}

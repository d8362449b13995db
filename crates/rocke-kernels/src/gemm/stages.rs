//! The main loop for targets that copy to LDS asynchronously.

use rocke_ir::{Opcode, Type, Val, Visibility};

use super::Gemm;
use super::kernel::Work;
use crate::tile::{Reading, SharedAccess, SharedTile, TileProduct};

impl<'k> Work<'_, 'k> {
    /// Runs along K, and gives the accumulators.
    ///
    /// LDS is a ring of `stages` steps: one is being read, and the others are on their way. A step's last atoms are
    /// put off until after the next barrier, where they hide the wait for the next step's first operands.
    pub fn multiply_in_stages(&self, product: &TileProduct, reading: Reading, stages: u32) -> Vec<Val<'k>> {
        let (k, Gemm { tile, axes, .. }) = (self.params.k, self.design);
        let feeds = [0, 1].map(|side| self.feed(side));
        let writers = [0, 1].map(|side| {
            feeds[side]
                .staging
                .blocks
                .threads
                .iter()
                .map(|&step| reading.stored(side, step))
                .collect::<Vec<_>>()
        });
        let rings = [0, 1].map(|side| {
            let shape = reading.stored(side, [[tile.m, tile.n][side], tile.k]);
            let writes = SharedAccess { threads: &writers[side], ..feeds[side].staging.writes() };
            SharedTile::with_stages(
                k,
                self.arch,
                feeds[side].source.elem,
                shape,
                &[product.reads(side), writes],
                stages,
            )
        });
        let copy = |side: usize, stage: Val<'k>, depth: Val<'k>| {
            let (source, target) = (self.source_at(&feeds[side], depth), rings[side].stage(stage));
            for offset in feeds[side].staging.blocks.offsets() {
                source
                    .copy(offset, target.pointer(&writers[side], self.thread, reading.stored(side, offset)));
            }
        };

        let (length, number) = (self.params.size(axes.k()), |value: u32| k.constant(Type::I32, value));
        for stage in 0..stages - 1 {
            (0..2).for_each(|side| copy(side, number(stage), length.like(stage * tile.k)));
            k.effect(Opcode::AsyncCommit, &[], &[]);
        }
        let zeros = product.zeros(k);
        let start =
            [&[length.like(0), number(0), number(stages - 1)], &zeros[..], &product.zero_fragments(k)]
                .concat();
        let last = k.repeat(&start, |carried| {
            let (depth, ready, spent) = (carried[0], carried[1], carried[2]);
            let (mut sums, mut waiting) =
                (carried[3..][..zeros.len()].to_vec(), carried[3 + zeros.len()..].to_vec());
            k.effect(Opcode::AsyncWait, &[(stages - 2).into()], &[]);
            k.barrier(Visibility::Lds);

            let tiles = [0, 1].map(|side| rings[side].stage(ready));
            // There are at least two steps of atoms, and each of the first two hides one side's copies.
            for (step, fragments) in product.fragments(&tiles, self.thread).enumerate() {
                if step < 2 {
                    copy(step, spent, depth + (stages - 1) * tile.k);
                }
                product.accumulate(&mut sums, &product.atoms(&waiting));
                waiting = fragments;
            }
            k.effect(Opcode::AsyncCommit, &[], &[]);

            let (depth, next) = (depth + tile.k, ready.eq(stages - 1).select(number(0), ready + 1));
            (depth.lt(length), [vec![depth, next, ready], sums, waiting].concat())
        });
        let (sums, waiting) = last[3..].split_at(zeros.len());
        let mut sums = sums.to_vec();
        product.accumulate(&mut sums, &product.atoms(waiting));
        // The copies from past the end of K still write their zeros, to LDS that the workgroup is about to give up.
        k.effect(Opcode::AsyncWait, &[0], &[]);
        sums
    }
}

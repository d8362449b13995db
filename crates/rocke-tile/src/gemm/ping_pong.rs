//! The main loop of eight waves in [ping-pong](Schedule::PingPong). The tile is sliced along M, and
//! each turn multiplies one half of A's K tile by the whole of B's:
//!
//! ```text
//!                    B
//!            ┌───────────────┐
//!  ┌──────┐  ├───────────────┤
//!  │ top  │  │  first turn   │      read B and top │ multiply │ read bottom │ multiply
//!  ├──────┤  ├───────────────┤
//!  │bottom│  │  second turn  │
//!  └──────┘  └───────────────┘
//! ```
//!
//! A wave so holds only half of its fragments of A at once. With 128 accumulators it still fits 256
//! registers, and needs no AGPRs, whose copies LLVM handles badly.

use std::array::from_fn;
use std::ops::Range;

use rocke_arch::Atom;
use rocke_ir::{Axis, Kinds, Val};

use super::main_loop::as_operand;
use super::scales::{Scales, load_word};
use super::{Scaling, Tiling};
use crate::matrix::{AtomCall, GemmShape, Plan, Side, TileProduct};
use crate::memory::{Band, SharedTile, Source, Stored};
use crate::pipeline::{Loader, Pipeline, Schedule};
use crate::workgroup::pin_schedule;

/// An MFMA's result may be read only about this many instructions later. So that many FMAs of
/// earlier partial sums go between.
const PROMOTION_DISTANCE: u32 = 12;

/// For each K slice, a value for each of a side's fragments.
type Fragments<'k> = Vec<Vec<Val<'k>>>;

/// The top or the bottom of the tile.
struct Half<'a, 'k> {
    first_row: u32,
    source: Band<'a, 'k>,
    product: TileProduct,
}

pub(super) struct PingPongLoop<'a, 'k> {
    tiling: &'a Tiling,
    product: &'a TileProduct,
    halves: [Half<'a, 'k>; 2],
    /// B, and a gated GEMM's second.
    n_sides: &'a [&'a dyn Source<'k>],
    /// None, or those of A and of B.
    scales: Vec<Scales<'a, 'k>>,
    pipeline: Pipeline<'k>,
    is_copied: bool,
}

impl<'a, 'k> PingPongLoop<'a, 'k> {
    /// Gives the accumulators of `product`. Operands that are copied to LDS have `ring_stages`.
    pub fn multiply(
        tiling: &'a Tiling,
        product: &'a TileProduct,
        sources: &'a [&'a dyn Source<'k>],
        depths: Range<Val<'k>>,
        ring_stages: Option<u32>,
    ) -> Vec<Val<'k>> {
        let half = |rows: Range<u32>| Half {
            first_row: rows.start,
            product: Plan {
                shape: GemmShape {
                    m: rows.end - rows.start,
                    ..product.plan.shape
                },
                ..product.plan
            }
            .build(),
            source: Band::new(sources[0], rows),
        };
        let scales_of = |side: Side| {
            let source = sources[side as usize]
                .as_stored()
                .and_then(Stored::scales)?;
            let scaling = tiling.scaling()?;
            Some(Scales::new(tiling, scaling, side, source, depths.clone()))
        };
        let scales = Vec::from_iter(Side::BOTH.into_iter().filter_map(scales_of));
        let first_chunks = Vec::from_iter(scales.iter().map(Scales::load_first_chunk));
        let schedule = Schedule::PingPong {
            stages: ring_stages.unwrap_or(1),
        };
        let start = depths.start;
        let main_loop = PingPongLoop {
            tiling,
            product,
            halves: tiling.halves().map(half),
            n_sides: &sources[1..],
            scales,
            pipeline: Pipeline::with_schedule(tiling.arch(), depths, tiling.tile().k, schedule)
                .with_prologue(move || first_chunks.iter().for_each(|write| write())),
            is_copied: ring_stages.is_some(),
        };
        match main_loop.n_sides.len() {
            1 => main_loop.run::<3>(start),
            _ => main_loop.run::<4>(start),
        }
    }

    /// The loaders are those of the bottom, of the top, and of each B.
    fn run<const LOADERS: usize>(&self, start: Val<'k>) -> Vec<Val<'k>> {
        let k = self.pipeline.builder();
        let [top, bottom] = &self.halves;
        let loaders: [_; LOADERS] = from_fn(|index| match index {
            0 => self.loader(&bottom.source, &bottom.product, Side::M),
            1 => self.loader(&top.source, &top.product, Side::M),
            _ => self.loader(self.n_sides[index - 2], self.product, Side::N),
        });
        let zeros = |half: &Half<'_, 'k>| vec![half.product.zeros(k); self.n_sides.len()];
        let locate_scales = |start| Vec::from_iter(self.scales.iter().map(|it| it.locate(start)));
        let load_scales = |all: Vec<_>| Vec::from_iter(all.into_iter().map(load_word));

        let carried = (zeros(top), zeros(bottom), load_scales(locate_scales(start)));
        let (upper, lower, _) = self
            .pipeline
            .run(loaders.each_ref(), carried, |round, carried| {
                let (mut upper, mut lower, later_scales) = carried;
                let start = round.start;
                let b =
                    Vec::from_iter((2..LOADERS).map(|it| self.read_b(it - 2, &round.tiles[it])));
                let a = self.read_a(top, &round.tiles[1]);
                let scales = self.read_scales(top, start);
                let b_scales = self.scales.get(1).map(|it| it.read(self.product, 0, start));
                round.in_turn(|| {
                    self.accumulate(
                        top,
                        &mut upper,
                        &a,
                        &b,
                        scales.as_ref().zip(b_scales.as_ref()),
                    )
                });

                let a = self.read_a(bottom, &round.tiles[0]);
                let scales = self.read_scales(bottom, start);
                for (scales, word) in self.scales.iter().zip(later_scales) {
                    scales.write(start, word);
                }
                let addresses = locate_scales(start + self.tiling.tile().k);
                let later_scales = round.in_turn(|| {
                    self.accumulate(
                        bottom,
                        &mut lower,
                        &a,
                        &b,
                        scales.as_ref().zip(b_scales.as_ref()),
                    );
                    // Before the turn, the wait for copies would be one for these too.
                    load_scales(addresses)
                });
                (upper, lower, later_scales)
            });
        let stacked = |(upper, lower)| [upper, lower].concat();
        upper.into_iter().zip(lower).flat_map(stacked).collect()
    }

    fn loader<'s>(
        &self,
        source: &'s dyn Source<'k>,
        product: &TileProduct,
        side: Side,
    ) -> Loader<'s, 'k> {
        self.tiling.loader(source, product, side, self.is_copied)
    }

    fn read_a(&self, half: &Half<'_, 'k>, tile: &SharedTile<'k>) -> Fragments<'k> {
        read(&half.source, tile, &half.product, Side::M)
    }

    fn read_b(&self, index: usize, tile: &SharedTile<'k>) -> Fragments<'k> {
        read(self.n_sides[index], tile, self.product, Side::N)
    }

    /// Those of A. Their addresses are worked out while the fragments are on their way.
    fn read_scales(&self, half: &Half<'_, 'k>, start: Val<'k>) -> Option<Fragments<'k>> {
        let scales = self.scales.first()?;
        pin_schedule(start.builder());
        Some(scales.read(&half.product, half.first_row, start))
    }

    /// Adds a half's product with each B to that one's `sums`.
    fn accumulate(
        &self,
        half: &Half<'_, 'k>,
        sums: &mut [Vec<Val<'k>>],
        a: &Fragments<'k>,
        n_sides: &[Fragments<'k>],
        scales: Option<(&Fragments<'k>, &Fragments<'k>)>,
    ) {
        let product = &half.product;
        for (sums, b) in sums.iter_mut().zip(n_sides) {
            let calls = atoms(product, a, b);
            match self.tiling.scaling().zip(scales) {
                None => product.accumulate(sums, &calls),
                Some((Scaling::Mx, (of_a, of_b))) => {
                    let exponents = atoms(
                        product,
                        &self.scales[0].exponents(of_a),
                        &self.scales[1].exponents(of_b),
                    );
                    let atom = self.tiling.atom().expect("ping-pong takes an atom");
                    accumulate_mx(atom, sums, &calls, &exponents);
                }
                Some((Scaling::Blocks, (of_a, of_b))) => {
                    let factors = Vec::from_iter(of_a[0].iter().map(|&it| it * of_b[0][0]));
                    promote(product, sums, &calls, &factors);
                }
            }
        }
    }
}

fn read<'k>(
    source: &dyn Source<'k>,
    tile: &SharedTile<'k>,
    product: &TileProduct,
    side: Side,
) -> Fragments<'k> {
    let thread = tile.builder().thread_id(Axis::X);
    product
        .read_side(side, &as_operand(source, tile, product, side), thread)
        .collect()
}

/// Each atom of a K tile, slice by slice.
fn atoms<'k>(product: &TileProduct, a: &Fragments<'k>, b: &Fragments<'k>) -> Vec<AtomCall<'k>> {
    let of_slice = |(a, b): (&Vec<_>, &Vec<_>)| product.atoms(&[&a[..], b].concat());
    a.iter().zip(b).flat_map(of_slice).collect()
}

/// Runs scaled atoms, whose `exponents` are paired as their operands are.
fn accumulate_mx<'k>(
    atom: &'static Atom,
    sums: &mut [Val<'k>],
    calls: &[AtomCall<'k>],
    exponents: &[AtomCall<'k>],
) {
    let k = sums[0].builder();
    for (call, exponents) in calls.iter().zip(exponents) {
        let sum = &mut sums[call.accumulator];
        *sum = k.scaled_matrix(atom, call.operands, *sum, exponents.operands);
        // The shifts of later slices' exponents go between the first atoms.
        k.schedule_group(Kinds::MATRIX, 1);
        k.schedule_group(Kinds::VECTOR | Kinds::GLOBAL, 1);
    }
}

/// `sums += factor * (this K tile's product)`, with a factor for each row of atoms. The FMAs issue
/// under later atoms.
fn promote<'k>(
    product: &TileProduct,
    sums: &mut [Val<'k>],
    calls: &[AtomCall<'k>],
    factors: &[Val<'k>],
) {
    let k = sums[0].builder();
    let count = sums.len();
    let lag = PROMOTION_DISTANCE.div_ceil(sums[0].ty().count()) as usize;
    let mut partials = product.zeros(k);
    for next in 0..count + lag {
        if next < count {
            let own = Vec::from_iter(calls.iter().copied().skip(next).step_by(count));
            product.accumulate(&mut partials, &own);
            pin_schedule(k);
        }
        if next >= lag {
            let done = next - lag;
            let factor = factors[done * factors.len() / count];
            // Packed FMAs would not issue under an MFMA.
            let element = |at| partials[done].at(at).fma(factor, sums[done].at(at));
            sums[done] = k.concat(&Vec::from_iter((0..sums[done].ty().count()).map(element)));
        }
        pin_schedule(k);
    }
}

//! The main loops. Each runs a [`Pipeline`] along K, and they differ in what hides behind atoms.
//!
//! Operands that are copied to LDS take a ring of stages. The atoms lag one K slice
//! behind the reads, also across the barrier, so a read always has atoms to hide behind:
//!
//! ```text
//! barrier │ read 0       read 1       read 2       read 3      │ barrier │ read 0
//!         │ atoms 3'     atoms 0      atoms 1      atoms 2     │         │ atoms 3
//!         │ copy A       copy B                                │
//! ```
//!
//! Operands that pass through registers take one stage. A K tile is read whole, and its late atoms
//! hide the refill:
//!
//! ```text
//! barrier │ read all, early atoms │ barrier │ write + load, late atoms, write + load, late atoms ..
//! ```
//!
//! Hopper's warpgroups read a ring themselves. With enough stages, one K tile's products are
//! started before the last one's have ended:
//!
//! ```text
//! barrier │ start tile i, copy tile i + 2, wait for tile i - 1 │ barrier
//! ```
//!
//! With a producer there is no copy and no barrier in that loop, only the ring's mbarriers.
//!
//! The largest tiles of CDNA take [ping-pong](super::ping_pong).

use std::array::from_fn;
use std::ops::Range;

use rocke_arch::{SIMDS, Scalar};
use rocke_ir::typed::{Elem, Int};
use rocke_ir::{Axis, Builder, Val};

use super::ping_pong::PingPongLoop;
use super::{Tiling, promotion};
use crate::layout::{Coords, ROWS};
use crate::matrix::warpgroup::{self, MSide};
use crate::matrix::{Side, TileProduct};
use crate::memory::{Band, DEPTH, SharedTile, Source, Stored};
use crate::pipeline::{Loader, Pipeline, Schedule, Transfer};
use crate::registers::RegisterTile;
use crate::workgroup::pin_schedule;

/// With more accumulators than this in a thread, only a quarter of the atoms are late. Their
/// operands wait in registers.
const MAX_ACCUMULATORS_FOR_HALF_LATE: u32 = 64;

/// A thread's share of a tile of the product.
pub struct Accumulators<'k> {
    product: TileProduct,
    /// As the atoms hold them: f32, or i32 for integer operands. A gated GEMM's second product
    /// follows its first.
    pub vectors: Vec<Val<'k>>,
}

impl<'k> Accumulators<'k> {
    /// The product, for an epilogue to compute on and store.
    #[track_caller]
    pub fn tile<T: Elem>(&self) -> RegisterTile<'k, T> {
        self.product.result(&self.vectors[..self.per_product()])
    }

    /// The product, and after it a gated GEMM's second.
    pub fn tiles(&self) -> Vec<RegisterTile<'k>> {
        let products = self.vectors.chunks(self.per_product());
        products
            .map(|vectors| self.product.result(vectors))
            .collect()
    }

    /// The same sums, with eight neighbouring columns in each lane where it had only pairs, as under
    /// a producer. That takes shuffles, and suits stores that are not tensor copies.
    #[must_use]
    pub fn widened(&self) -> Accumulators<'k> {
        let sums = self.product.warpgroup_sums(&self.vectors).into_iter();
        let sums = sums.map(|sum| self.product.widened(sum)).collect();
        Accumulators {
            vectors: self.product.accumulators_of(sums),
            product: self.product.with_wide_result(),
        }
    }

    /// Where the thread's first element is in the tile.
    pub fn origin(&self) -> [Val<'k>; 2] {
        self.product
            .result_layout()
            .origin(self.vectors[0].builder().thread_id(Axis::X))
    }

    /// The product as vectors of neighbouring columns, each with its offset from the origin.
    pub fn runs(&self) -> Vec<(Coords, Val<'k>)> {
        self.tile()
            .vectors()
            .into_iter()
            .map(|(at, vector)| (at.offset, vector))
            .collect()
    }

    fn per_product(&self) -> usize {
        self.product.result_layout().vector_offsets().count()
    }
}

impl Tiling {
    /// Multiplies A by the transpose of B, over `depths` of K. A gated GEMM's second B is a third
    /// source.
    ///
    /// The whole workgroup must take part, with the same `depths`: i32 or i64, starting at a
    /// multiple of the tile's K.
    #[track_caller]
    pub fn multiply<'k, I: Int, const N: usize>(
        &self,
        sources: [&dyn Source<'k>; N],
        depths: Range<Val<'k, I>>,
    ) -> Accumulators<'k> {
        let k = depths.end.builder();
        let _blame = k.blame_caller();
        if !self.takes(k, &sources) {
            let product = self.tile_product();
            return Accumulators {
                vectors: product.zeros(k),
                product,
            };
        }
        if let Some(producer) = self.producer() {
            k.set_min_waves_per_simd(producer.resident * self.tile().waves / SIMDS);
        } else if self.is_ping_pong()
            || self.accumulators_per_thread() <= self.arch().max_vgprs() / 4
        {
            // A second wave covers the first one's barriers.
            k.set_min_waves_per_simd(2);
        }

        let ring_stages = self.stages().filter(|_| self.is_copied(&sources));
        let zeros = self.zeros(k, sources);
        let product = self.product_of(&sources);
        if self.is_ping_pong() {
            let depths = depths.start.dynamic()..depths.end.dynamic();
            let vectors = PingPongLoop::multiply(self, &product, &sources, depths, ring_stages);
            return Accumulators { product, vectors };
        }
        let by_warpgroups = ring_stages.is_some() && self.takes_warpgroups();
        let schedule = match (ring_stages, self.atom()) {
            (Some(stages), _) if self.producer().is_some() => Schedule::Specialized {
                stages,
                is_lagging: self.lags(stages),
            },
            (Some(stages), _) if self.lags(stages) => Schedule::LaggingRing { stages },
            (Some(stages), atom) => Schedule::Ring {
                stages,
                is_unrolled: stages == 2 && atom.is_some() && !by_warpgroups,
            },
            (None, Some(_)) => Schedule::RegisterPrefetch,
            // A K tile of FMAs is long already, so it is not unrolled.
            (None, None) => Schedule::Ring {
                stages: 2,
                is_unrolled: false,
            },
        };
        let pipeline = Pipeline::with_schedule(self.arch(), depths, self.tile().k, schedule);
        let band = Band::new(sources[0], 0..self.tile().m);
        let mut sources: [&dyn Source<'k>; N] = sources;
        if !self.tile().m.is_power_of_two() {
            sources[0] = &band;
        }
        let loaders: [_; N] = from_fn(|index| {
            let side = Side::from(index);
            let loader = self.loader(sources[index], &product, side, ring_stages.is_some());
            match self.producer() {
                Some(producer) => loader
                    .with_used_rows([self.tile().m, self.tile().n][side])
                    .with_multicast([1, producer.cluster][side])
                    .suiting(&pipeline),
                None if by_warpgroups => loader.with_swizzle(product.warpgroup_swizzle(side)),
                None => loader,
            }
        });
        let main_loop = MainLoop {
            tiling: self,
            product: &product,
            pipeline,
            sources,
            loaders,
        };
        let vectors = zeros.vectors;
        let vectors = match schedule {
            Schedule::RegisterPrefetch => main_loop.with_late_atoms(vectors),
            Schedule::LaggingRing { .. }
            | Schedule::Specialized {
                is_lagging: true, ..
            } => main_loop.with_warpgroups(&vectors, 1),
            _ if by_warpgroups => main_loop.with_warpgroups(&vectors, 0),
            _ => main_loop.with_lagging_atoms(vectors),
        };
        Accumulators {
            product: zeros.product,
            vectors,
        }
    }

    /// The loader of one side of `product`.
    pub(super) fn loader<'a, 'k>(
        &self,
        source: &'a dyn Source<'k>,
        product: &TileProduct,
        side: Side,
        is_copied: bool,
    ) -> Loader<'a, 'k> {
        let rows = self.rows_in_lds([product.plan.shape.m, product.plan.shape.n][side]);
        let contiguous = if product.plan.transposed[side] {
            ROWS
        } else {
            DEPTH
        };
        let loader = Loader::new(source, rows, &[product.reads(side)])
            .with_elem(self.dtype())
            .with_contiguous_axis(contiguous);
        if is_copied {
            loader
        } else {
            loader.with_transfer(Transfer::Registers)
        }
    }

    /// Zeros, laid out as [`multiply`](Self::multiply) would lay out the product of these sources.
    fn zeros<'k, const N: usize>(
        &self,
        k: &'k Builder,
        sources: [&dyn Source<'k>; N],
    ) -> Accumulators<'k> {
        let mut product = self.product_of(&sources);
        if self.is_copied(&sources) && self.takes_warpgroups() && self.producer().is_none() {
            product = product.with_wide_result();
        }
        Accumulators {
            vectors: product.zeros(k).repeat(self.operands() - 1),
            product,
        }
    }

    /// The product of one K tile of each source, as those lie in LDS.
    fn product_of(&self, sources: &[&dyn Source<'_>]) -> TileProduct {
        if !self.is_copied(sources) {
            // Atoms read along K, and FMAs along the rows.
            return self.product([self.atom().is_none(); 2]);
        }
        // A copy lies in LDS as it does in memory.
        let transposed = Side::BOTH.map(|side| sources[side as usize].axis() == ROWS);
        match self.takes_warpgroups() {
            true => self.in_warpgroups().product(transposed),
            false => self.product(transposed),
        }
    }

    /// Whether every source can be copied to LDS as it is, and read from there.
    fn is_copied(&self, sources: &[&dyn Source<'_>]) -> bool {
        let suits = |stored: &Stored<'_, '_>| {
            stored.has_whole_pieces() && self.reads_as_stored(stored.axis())
        };
        self.stages().is_some()
            && sources.len() >= 2
            && sources
                .iter()
                .all(|source| source.as_stored().is_some_and(suits))
    }

    /// Whether the workgroup and the sources suit. If not, the verifier says why.
    fn takes(&self, k: &Builder, sources: &[&dyn Source<'_>]) -> bool {
        let [threads, operands] = [self.threads() as usize, self.operands()];
        let block = k.block_shape();
        let dtype = self.dtype();
        let mut types = sources
            .iter()
            .filter_map(|source| source.as_stored())
            .map(Stored::elem);
        let scaled = sources
            .iter()
            .filter_map(|source| source.as_stored()?.scales())
            .count();
        k.require(block == [self.threads(), 1, 1], || {
            format!("this tiling takes {threads} threads, not {block:?}")
        }) && k.require(sources.len() == operands, || {
            format!("this tiling has {operands} operands, not {}", sources.len())
        }) && k.require(self.producer().is_none() || self.is_copied(sources), || {
            "this tiling has a producer, but tensor copies cannot bring these operands".to_owned()
        }) && k.require(
            scaled == if self.scaling().is_some() { 2 } else { 0 },
            || {
                "either both operands have scales and the tiling is `with_scaling`, or none of them"
                    .to_owned()
            },
        ) && types.all(|elem| {
            k.require(elem == dtype, || {
                format!("this tiling multiplies {dtype}, but an operand is {elem}")
            })
        })
    }
}

struct MainLoop<'a, 'k, const N: usize> {
    tiling: &'a Tiling,
    product: &'a TileProduct,
    pipeline: Pipeline<'k>,
    sources: [&'a dyn Source<'k>; N],
    loaders: [Loader<'a, 'k>; N],
}

impl<'k, const N: usize> MainLoop<'_, 'k, N> {
    /// The loop for a ring of stages.
    fn with_lagging_atoms(&self, zeros: Vec<Val<'k>>) -> Vec<Val<'k>> {
        let k = self.pipeline.builder();
        let product = self.product;
        // Pending fragments are i32, which the compiler carries round a loop without repacking.
        let as_words = |fragments: Vec<Val<'k>>| {
            Vec::from_iter(fragments.iter().map(|it| it.bitcast(Scalar::I32)))
        };
        let run_atoms = |accumulators: &mut [Val<'k>], pending: &[Val<'k>]| {
            let fragments = pending.iter().map(|it| it.bitcast(self.tiling.dtype()));
            product.accumulate(accumulators, &product.atoms(&Vec::from_iter(fragments)));
        };

        let nothing = as_words(product.zero_fragments(k, N - 1));
        let (mut accumulators, pending) = self.pipeline.run(
            self.loaders.each_ref(),
            (zeros, nothing),
            |round, (mut accumulators, mut pending)| {
                let tiles = self.operands(&round.tiles);
                // Taking a K slice from this reads it from LDS, while the last one's atoms run.
                for fragments in product.fragments(&tiles, k.thread_id(Axis::X)) {
                    pin_schedule(k);
                    round.prefetch_one();
                    run_atoms(&mut accumulators, &pending);
                    pin_schedule(k);
                    pending = as_words(fragments);
                }
                (accumulators, pending)
            },
        );
        run_atoms(&mut accumulators, &pending);
        if self.tiling.atom().is_none() {
            // A wide store would tie each sum to the register bank of its FMA's operand, which
            // stalls that.
            accumulators.iter_mut().for_each(|sum| *sum = *sum + 0.0);
        }
        accumulators
    }

    /// The loop for one stage, with the next K tile in registers.
    fn with_late_atoms(&self, zeros: Vec<Val<'k>>) -> Vec<Val<'k>> {
        let k = self.pipeline.builder();
        let is_crowded = self.tiling.accumulators_per_thread() > MAX_ACCUMULATORS_FOR_HALF_LATE;
        self.pipeline
            .run(self.loaders.each_ref(), zeros, |round, mut accumulators| {
                let atoms = self
                    .product
                    .read(&self.operands(&round.tiles), k.thread_id(Axis::X));
                let (early, late) =
                    atoms.split_at(atoms.len() - atoms.len() / if is_crowded { 4 } else { 2 });
                self.product.accumulate(&mut accumulators, early);
                round.release();

                let parts = round.prefetches();
                for part in 0..parts {
                    round.prefetch_one();
                    let share = part * late.len() / parts..(part + 1) * late.len() / parts;
                    self.product.accumulate(&mut accumulators, &late[share]);
                    pin_schedule(k);
                }
                accumulators
            })
    }

    /// The loop for warpgroups, each of whose rounds leaves the products of `lag` K tiles running.
    fn with_warpgroups(&self, zeros: &[Val<'k>], lag: u32) -> Vec<Val<'k>> {
        let product = self.product;
        let sums = self.pipeline.run(
            self.loaders.each_ref(),
            product.warpgroup_sums(zeros),
            |round, sums| {
                if self.tiling.dtype().is_fp8() {
                    return promotion::multiply(round, sums);
                }
                let [m_side, n_sides @ ..] = &round.tiles[..] else {
                    unreachable!("it has operands")
                };
                let sums = product.start_warpgroups(&MSide::Shared(m_side), n_sides, sums);
                round.prefetch();
                warpgroup::wait(lag, sums)
            },
        );
        let mut sums = warpgroup::wait(0, sums);
        if self.tiling.producer().is_none() {
            sums.iter_mut().for_each(|sum| *sum = product.widened(*sum));
        }
        product.accumulators_of(sums)
    }

    fn operands(&self, tiles: &[SharedTile<'k>; N]) -> [SharedTile<'k>; N] {
        from_fn(|index| {
            as_operand(
                self.sources[index],
                &tiles[index],
                self.product,
                index.into(),
            )
        })
    }
}

/// A round's tile of `source`, as one side of `product` takes it: `rows x K`, with no padding.
pub(super) fn as_operand<'k>(
    source: &dyn Source<'k>,
    tile: &SharedTile<'k>,
    product: &TileProduct,
    side: Side,
) -> SharedTile<'k> {
    let shape = product.plan.shape;
    let tile = match source.as_stored() {
        Some(stored) if stored.has_transposed_tiles() => tile.transposed(),
        _ => tile.clone(),
    };
    tile.clipped([[shape.m, shape.n][side], shape.k])
}

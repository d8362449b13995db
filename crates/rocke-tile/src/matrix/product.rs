//! A product with its instruction and layouts settled, and its parts: reading fragments from LDS,
//! and running atoms on them.

use std::collections::BTreeMap;

use rocke_arch::{Arch, Caps, Scalar};
use rocke_ir::typed::Elem;
use rocke_ir::{Builder, Type, Val};

use super::{GemmShape, MatrixStep, Side, atom, fma};
use crate::error::ProblemError;
use crate::layout::{
    COLUMNS, Coords, Layout, ROWS, SharedAccess, bits, doublings, sum, swapped_if,
};
use crate::memory::SharedTile;
use crate::registers::RegisterTile;

/// The MX exponent that scales by one.
const EXPONENT_BIAS: u32 = 127;

const LONGEST_SIDE: u32 = 1024;

/// How a workgroup multiplies an `M x K` tile by the transpose of an `N x K` tile.
///
/// [`dot`](crate::dot) infers one. Make your own to pin its atom or its waves, or to place its
/// reads and its atoms yourself.
#[derive(Clone)]
pub struct TileProduct {
    pub(crate) plan: Plan,
    pub(super) layouts: ProductLayouts,
    /// Whether `dot` is to try warpgroups first.
    pub(super) prefers_warpgroups: bool,
}

/// The choices from which a product's layouts follow.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub arch: Arch,
    pub step: MatrixStep,
    pub shape: GemmShape,
    /// The waves along M and along N.
    pub waves: Coords,
    /// The waves of the workgroup. Any beyond those of the grid compute copies.
    pub all_waves: u32,
    /// Whether the result is laid out as the next product's M side, rather than for wide stores.
    pub is_chained: bool,
    /// Whether the waves take turns along M, an atom at a time. M may then be any whole number of
    /// such turns.
    pub is_interleaved: bool,
    /// For each side, whether its tile in LDS is stored as `K x rows`.
    pub transposed: [bool; 2],
}

/// The instructions that read operands from LDS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LdsRead {
    /// Plain loads, or `transposed_load` where a tile needs it.
    Vectors,
    /// NVIDIA's `ldmatrix`.
    Matrices,
}

#[derive(Clone)]
pub(super) struct ProductLayouts {
    pub operands: [OperandLayout; 2],
    /// Where along K each K slice starts.
    pub depths: Vec<u32>,
    /// Its vectors are the accumulators.
    pub result: Layout,
}

/// One side. A *fragment* is a lane's part of one atom's operand.
#[derive(Clone)]
pub(super) struct OperandLayout {
    /// For each thread bit, how far it moves the address that is read, in the tile as it is stored.
    pub pointers: Vec<Coords>,
    /// The elements in one read.
    pub width: u32,
    /// The bases of a fragment's elements, as `[row, depth]`.
    pub slots: Vec<Coords>,
    /// The first row of each of a wave's fragments.
    pub fragment_rows: Vec<u32>,
    /// The layout whose vectors are the fragments, if the step can take this side from registers.
    pub in_registers: Option<Layout>,
}

/// One matrix instruction that is ready to run.
#[derive(Clone, Copy)]
pub struct AtomCall<'k> {
    /// The number of the accumulator that it adds to.
    pub accumulator: usize,
    /// Its A and its B.
    pub operands: [Val<'k>; 2],
}

impl Plan {
    pub fn build(self) -> TileProduct {
        let layouts = match self.step {
            MatrixStep::Atom(chosen) => atom::layouts(&self, chosen),
            MatrixStep::Fma => fma::layouts(&self),
        };
        TileProduct {
            plan: self,
            layouts,
            prefers_warpgroups: false,
        }
    }

    pub(super) fn padded(&self) -> GemmShape {
        self.shape.map(u32::next_power_of_two)
    }

    /// The rows and columns of the result in each wave.
    pub(super) fn wave_share(&self) -> Coords {
        [
            self.padded().m / self.waves[ROWS],
            self.padded().n / self.waves[COLUMNS],
        ]
    }

    /// How far each bit of the wave's number moves in the result.
    pub(super) fn wave_bases(&self) -> Vec<Coords> {
        let share = self.wave_share();
        let across = doublings(COLUMNS, share[COLUMNS], self.padded().n);
        let run = match self.step.atom() {
            Some(atom) if self.is_interleaved => atom.n,
            _ => share[ROWS],
        };
        let down = doublings(ROWS, run, run * self.waves[ROWS]);
        let mut bases = Vec::from_iter(across.chain(down));
        bases.resize(self.all_waves.ilog2() as usize, [0, 0]);
        bases
    }

    pub(super) fn lds_read(&self) -> LdsRead {
        let by_matrices = self.arch.has(Caps::MATRIX_LOAD) && self.step.dtype().bytes() == 2;
        if by_matrices {
            LdsRead::Matrices
        } else {
            LdsRead::Vectors
        }
    }

    /// Why it would not cover its shape exactly, if it would not.
    pub(super) fn fault(&self) -> Option<String> {
        let Plan {
            arch,
            step,
            shape,
            waves,
            ..
        } = *self;
        let most_waves = arch.max_block_threads() / arch.wave_size();
        if !waves.into_iter().all(u32::is_power_of_two)
            || self.all_waves > most_waves
            || shape.m.max(shape.n).max(shape.k) > LONGEST_SIDE
        {
            return Some(format!(
                "it takes a power of two of waves up to {most_waves}, and sides up to {LONGEST_SIDE}"
            ));
        }
        let Some(atom) = step.atom() else {
            let is_whole = [shape.m, shape.n, shape.k]
                .into_iter()
                .all(u32::is_power_of_two);
            let fits = fma::lane_grid(self.wave_share(), arch.wave_size()).is_some()
                && shape.k >= fma::VECTOR_LEN;
            return (!is_whole || !fits)
                .then(|| "it takes powers of two, a K of four, and four results a thread".into());
        };
        if arch.atom(atom.name) != Some(atom) {
            return Some("that atom is another architecture's".into());
        }
        if !shape.m.is_power_of_two() || shape.m < waves[ROWS] * atom.n {
            return Some(format!(
                "M must be a power of two, with at least {} rows for each wave",
                atom.n
            ));
        }
        let sides = [
            ("N", shape.n, waves[COLUMNS] * atom.m),
            ("K", shape.k, step.min_depth(arch)),
        ];
        for (name, side, least) in sides {
            if side < least {
                return Some(format!("{name} must be at least {least}"));
            }
        }
        // Only whole atoms can be left out, and the same ones in every wave.
        let layouts = self.build().layouts;
        let threads = self.all_waves * arch.wave_size();
        let operand = layouts.operands[Side::M].in_registers.as_ref();
        let fault = operand
            .into_iter()
            .chain([&layouts.result])
            .find_map(|layout| layout.fault(threads))?;
        let is_whole = shape.n.is_power_of_two() && shape.k.is_power_of_two();
        Some(if is_whole {
            fault
        } else {
            format!(
                "N and K must be powers of two, or multiples of {}",
                TileProduct::GRAIN
            )
        })
    }
}

impl TileProduct {
    /// With 16-bit operands and whole rows in each wave, N and K may be any multiple of this.
    pub const GRAIN: u32 = 32;

    /// The product of this `shape` by a grid of `waves` along M and N, or why there is none.
    ///
    /// With one wave along N, its result is laid out as the M side of any such product with the
    /// same step, M and waves. So `softmax(Q Kᵀ) V` needs no trip through LDS.
    pub fn new(
        arch: Arch,
        step: MatrixStep,
        shape: GemmShape,
        waves: Coords,
    ) -> Result<TileProduct, ProblemError> {
        let all_waves = waves[ROWS].saturating_mul(waves[COLUMNS]);
        let plan = Plan {
            arch,
            step,
            shape,
            waves,
            all_waves,
            is_chained: true,
            is_interleaved: false,
            transposed: [false; 2],
        };
        let Some(fault) = plan.fault() else {
            return Ok(plan.build());
        };
        let GemmShape { m, n, k } = shape;
        let name = step.atom().map_or("FMAs", |atom| atom.name);
        Err(format!(
            "{waves:?} waves of {arch} cannot take a product of {m}x{n}x{k} with {name}: {fault}"
        )
        .into())
    }

    /// The same product as the last of a chain, for a B that lies in LDS as `K x N` wherever the
    /// target can read it so. Its result is laid out to keep those reads free of bank conflicts.
    #[must_use]
    pub fn ending_chain(&self) -> TileProduct {
        Plan {
            is_chained: false,
            transposed: [false, self.plan.step.reads_transposed(self.plan.arch)],
            ..self.plan
        }
        .build()
    }

    /// The layout of its result, in which each vector is an accumulator.
    pub fn result_layout(&self) -> &Layout {
        &self.layouts.result
    }

    /// How a side is read, for choosing its tile's swizzle.
    pub fn reads(&self, side: impl Into<Side>) -> SharedAccess {
        let operand = &self.layouts.operands[side.into()];
        SharedAccess {
            threads: operand.pointers.clone(),
            width: operand.width,
            is_write: false,
        }
    }

    /// A thread's accumulators, all zero.
    pub fn zeros<'k>(&self, k: &'k Builder) -> Vec<Val<'k>> {
        let result = &self.layouts.result;
        let zero = k.constant(Type::Data(self.accumulator_type(), result.vector_len()), 0);
        result.vector_offsets().map(|_| zero).collect()
    }

    /// Reads the M side and the N side, and gives every atom of their product, in order along K.
    ///
    /// A further tile is a second N side, whose accumulators follow those of the first.
    #[track_caller]
    pub fn read<'k>(&self, tiles: &[SharedTile<'k>], thread: Val<'k>) -> Vec<AtomCall<'k>> {
        self.fragments(tiles, thread)
            .flat_map(|fragments| self.atoms(&fragments))
            .collect()
    }

    /// Runs some of the atoms that [`read`](Self::read) gave.
    #[track_caller]
    pub fn accumulate<'k>(&self, accumulators: &mut [Val<'k>], atoms: &[AtomCall<'k>]) {
        for &AtomCall {
            accumulator,
            operands: [a, b],
        } in atoms
        {
            let k = a.builder();
            let count = accumulators.len();
            let Some(sum) = accumulators.get_mut(accumulator) else {
                k.require(false, || {
                    format!("this product has more than {count} accumulators")
                });
                return;
            };
            *sum = match self.plan.step {
                MatrixStep::Atom(atom) if atom.scaled_format().is_some() => k.scaled_matrix(
                    atom,
                    [a, b],
                    *sum,
                    [k.constant(Type::I32, EXPONENT_BIAS); 2],
                ),
                MatrixStep::Atom(atom) => k.matrix(atom, a, b, *sum),
                MatrixStep::Fma => a.fma(b.splat(fma::VECTOR_LEN), *sum),
            };
        }
    }

    /// The tile that these accumulators hold.
    #[track_caller]
    pub fn result<'k, T: Elem>(&self, accumulators: &[Val<'k>]) -> RegisterTile<'k, T> {
        self.tile_of(accumulators).row_major().typed()
    }

    /// The same, with the accumulators left whole.
    #[track_caller]
    pub(super) fn tile_of<'k>(&self, accumulators: &[Val<'k>]) -> RegisterTile<'k> {
        let k = accumulators
            .first()
            .expect("a product has accumulators")
            .builder();
        let zeros = self.zeros(k);
        let fits = accumulators
            .iter()
            .map(|sum| sum.ty())
            .eq(zeros.iter().map(|zero| zero.ty()));
        let message = || {
            format!(
                "this product has {} accumulators of {}",
                zeros.len(),
                zeros[0].ty()
            )
        };
        let vectors = if k.require(fits, message) {
            accumulators.to_vec()
        } else {
            zeros
        };
        RegisterTile::from_vectors(self.layouts.result.clone(), vectors)
    }

    pub(super) fn accumulator_type(&self) -> Scalar {
        self.plan.step.atom().map_or(Scalar::F32, |atom| atom.acc)
    }

    /// The fragments for each K slice, those of the M side first. Each slice is read only
    /// when it is asked for.
    #[track_caller]
    pub(crate) fn fragments<'k>(
        &self,
        tiles: &[SharedTile<'k>],
        thread: Val<'k>,
    ) -> impl Iterator<Item = Vec<Val<'k>>> {
        let k = thread.builder();
        let _blame = k.blame_caller();
        let has_both = k.require(tiles.len() >= 2, || {
            format!("this product reads 2 tiles, not {}", tiles.len())
        });
        let read = |(index, tile): (usize, _)| self.read_side(index.into(), tile, thread);
        let mut sides: Vec<_> = tiles.iter().enumerate().map(read).collect();
        let slices = self.layouts.depths.iter().filter(move |_| has_both);
        slices.map(move |_| {
            sides
                .iter_mut()
                .filter_map(Iterator::next)
                .flatten()
                .collect()
        })
    }

    /// One side's fragments for each slice, from its `rows x K` tile.
    pub(crate) fn read_side<'k>(
        &self,
        side: Side,
        tile: &SharedTile<'k>,
        thread: Val<'k>,
    ) -> impl Iterator<Item = Vec<Val<'k>>> {
        let mut fragment = self.fragment_reader(side, tile, thread);
        let rows = &self.layouts.operands[side].fragment_rows;
        let slice = move |&depth: &u32| rows.iter().map(|&row| fragment([row, depth])).collect();
        self.layouts.depths.iter().map(slice)
    }

    /// What reads the fragment that starts at a row and a depth of a side's tile.
    pub(super) fn fragment_reader<'k>(
        &self,
        side: Side,
        tile: &SharedTile<'k>,
        thread: Val<'k>,
    ) -> impl FnMut(Coords) -> Val<'k> {
        let k = thread.builder();
        let is_transposed = self.plan.transposed[side];
        let tile = tile.preferring(Some(if is_transposed { ROWS } else { COLUMNS }));
        self.require_covered(side, &tile);
        tile.note_read(self.reads(side));

        let OperandLayout {
            pointers,
            width,
            slots,
            ..
        } = &self.layouts.operands[side];
        let elem = self.plan.step.dtype();
        let stored_slots = slots.iter().map(|&basis| swapped_if(is_transposed, basis));
        let neighbours = stored_slots
            .zip(doublings(COLUMNS, 1, *width))
            .take_while(|(own, wanted)| own == wanted);
        let neighbours = 1 << neighbours.count();

        // One read may serve the fragments of several slices.
        let mut loaded = BTreeMap::new();
        move |start: Coords| {
            let stored_at =
                |slot| swapped_if(is_transposed, sum(start, bits::map_coords(slot, slots)));
            let pointer = |at| tile.pointer(pointers, thread, at);
            let every = |len: u32| (0..1 << slots.len()).step_by(len as usize).map(stored_at);
            if self.plan.lds_read() == LdsRead::Matrices {
                return pointer(stored_at(0)).matrix_load(elem, is_transposed);
            }
            if is_transposed && self.plan.step != MatrixStep::Fma {
                return k.concat(&Vec::from_iter(
                    every(*width).map(|at| pointer(at).transposed_load(elem)),
                ));
            }
            let piece = |[row, column]: Coords| {
                let start = [row, column - column % width];
                let read = loaded
                    .entry(start)
                    .or_insert_with(|| pointer(start).load(Type::Data(elem, *width)));
                read.slice(column % width, neighbours)
            };
            k.concat(&Vec::from_iter(every(neighbours).map(piece)))
        }
    }

    /// Of a larger tile, or with fewer threads, only a part would be multiplied.
    fn require_covered(&self, side: Side, tile: &SharedTile<'_>) {
        let k = tile.builder();
        let Plan {
            arch,
            step,
            shape,
            all_waves,
            transposed,
            ..
        } = self.plan;
        let wanted = [[shape.m, shape.n][side], shape.k];
        k.require(tile.elem() == step.dtype() && tile.shape() == wanted, || {
            let dtype = step.dtype();
            format!("this product's {side:?} side is {dtype} in {wanted:?}, but its tile is {} in {:?}", tile.elem(), tile.shape())
        });
        k.require((tile.contiguous_axis() == ROWS) == transposed[side], || {
            format!(
                "this product's {side:?} side lies in LDS the other way round; `dot` takes either"
            )
        });
        let wanted = all_waves * arch.wave_size();
        let found = k.block_shape().into_iter().fold(1, u32::saturating_mul);
        k.require(found >= wanted, || {
            format!("this product takes {wanted} threads, but there are {found}")
        });
    }

    /// The atoms of one slice's [`fragments`](Self::fragments).
    pub(crate) fn atoms<'k>(&self, fragments: &[Val<'k>]) -> Vec<AtomCall<'k>> {
        let [rows, columns] =
            Side::BOTH.map(|side| self.layouts.operands[side].fragment_rows.len());
        let (m_side, n_sides) = fragments.split_at(rows);
        let mut atoms = Vec::new();
        for n_side in n_sides.chunks(columns) {
            for &m in m_side {
                for &n in n_side {
                    let operands = swapped_if(self.plan.lds_read() == LdsRead::Vectors, [m, n]);
                    atoms.push(AtomCall {
                        accumulator: atoms.len(),
                        operands,
                    });
                }
            }
        }
        atoms
    }

    /// A slice's fragments that add nothing, for this number of N sides.
    pub(crate) fn zero_fragments<'k>(&self, k: &'k Builder, n_sides: usize) -> Vec<Val<'k>> {
        let [m_side, n_side] = self.layouts.operands.each_ref().map(|operand| {
            let zero = k.constant(
                Type::Data(self.plan.step.dtype(), 1 << operand.slots.len()),
                0,
            );
            vec![zero; operand.fragment_rows.len()]
        });
        [m_side, n_side.repeat(n_sides)].concat()
    }

    /// The row that `thread` reads of a side's first fragment, when it reads plain vectors, and how
    /// much further each fragment's is.
    pub(crate) fn fragment_rows<'k>(&self, side: Side, thread: Val<'k>) -> (Val<'k>, &[u32]) {
        let operand = &self.layouts.operands[side];
        let first = bits::map_on_device(thread, operand.pointers.iter().map(|basis| basis[ROWS]));
        (first, &operand.fragment_rows)
    }

    /// The number of K slices, each of which is one atom deep.
    pub(crate) fn slices(&self) -> u32 {
        self.layouts.depths.len() as u32
    }
}

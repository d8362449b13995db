//! A workgroup's matrix product, as a grid of atoms in each wave.

use std::collections::BTreeMap;

use rocke_arch::{Atom, Layout, Scalar};
use rocke_ir::typed::Elem;
use rocke_ir::{Builder, Opcode, Type, Val};

use super::distribution::{map_bits, map_constant, oriented, walk};
use super::{Coords, Distribution, RegisterTile, SharedAccess, SharedTile};

/// The MX exponent that scales by one.
const EXPONENT_BIAS: u32 = 127;

/// How a workgroup multiplies an `M x K` tile by the transpose of an `N x K` tile, both in LDS.
///
/// A dot product does not care in which order it meets K, nor an atom which rows it is fed. Both freedoms are
/// used: each lane reads sixteen contiguous bytes of an operand at a time, and ends up with runs of neighbouring
/// columns of the result. For the latter, the N side is the atom's A, unless the tiles are read by matrix loads.
pub struct TileProduct {
    /// Without one, each lane runs plain FMAs.
    pub(super) atom: Option<&'static Atom>,
    pub(super) elem: Scalar,
    /// M, N and K, as the tiles in LDS have them.
    pub(super) shape: [u32; 3],
    /// The type of an accumulator.
    pub(super) sum: Type,
    /// The M side, then the N side.
    pub(super) sides: [Side; 2],
    /// How many N sides meet the one M side. The accumulators of each follow those of the one before.
    pub(super) n_sides: usize,
    /// Where along K each atom's step starts.
    pub(super) steps: Vec<u32>,
    /// The result, with its registers in the order of the accumulators' slots.
    pub(super) result: Distribution,
    pub(super) run: u32,
    pub(super) reading: Reading,
}

/// How a [`TileProduct`] gets its operands out of LDS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// With plain loads, or with `transposed_load` where 16-bit elements need it.
    Vectors {
        /// For the M side and the N side, whether its tile has K along the rows.
        transposed: [bool; 2],
    },
    /// With `matrix_load`.
    Matrices {
        /// For the M side and the N side, whether its tile has K along the rows instead.
        transposed: [bool; 2],
    },
}

pub(super) struct Side {
    /// Where each thread reads, in the tile as it is stored.
    pub threads: Vec<Coords>,
    pub slots: Vec<Coords>,
    /// The first row of each atom in a wave.
    pub repeats: Vec<u32>,
    /// Elements in one read.
    pub width: u32,
}

/// A layout's steps for each bit of the lane, and of the slot.
pub(super) fn steps_of(layout: Layout, wave_size: u32) -> [Vec<Coords>; 2] {
    let steps = |count: u32, at: &dyn Fn(u32) -> (u32, u32)| {
        (0..count.ilog2()).map(|bit| at(1 << bit).into()).collect()
    };
    [
        steps(wave_size, &|lane| layout.position(lane, 0)),
        steps(layout.slots(), &|slot| layout.position(0, slot)),
    ]
}

fn along(steps: &[Coords], axis: usize) -> impl Iterator<Item = u32> {
    steps
        .iter()
        .map(move |step| step[axis])
        .filter(|&distance| distance != 0)
}

fn powers(from: u32, to: u32) -> impl Iterator<Item = u32> {
    (from.ilog2()..to.ilog2()).map(|bit| 1 << bit)
}

/// Renumbers the bits of an index so that those `in_lane` come first, up to `run`, and then those `across_lanes`.
fn gather_bits(
    in_lane: &[u32],
    across_lanes: &[u32],
    run: u32,
    size: u32,
) -> impl Fn(u32) -> u32 + use<> {
    let (near, far) = in_lane.split_at(in_lane.len().min(run.ilog2() as usize));
    let order = [near, across_lanes, far].concat();
    let image = |bit: u32| {
        order
            .iter()
            .position(|&known| known == bit)
            .map_or(bit, |place| 1 << place)
    };
    let images: Vec<_> = powers(1, size).map(image).collect();
    move |index| map_constant(index, images.iter().copied())
}

impl Reading {
    /// Whether the M side's (0) or the N side's (1) tile has K along its rows.
    pub fn is_transposed(self, side: usize) -> bool {
        let (Reading::Vectors { transposed } | Reading::Matrices { transposed }) = self;
        transposed[side]
    }

    fn is_by_matrices(self) -> bool {
        matches!(self, Reading::Matrices { .. })
    }

    /// A side's `[row, depth]` as a row and a column of its tile.
    pub fn stored(self, side: usize, at: Coords) -> Coords {
        oriented(self.is_transposed(side), at)
    }
}

impl TileProduct {
    /// The least K for which each lane of `atom` can read sixteen bytes at a time.
    pub fn min_depth(atom: &Atom, wave_size: u32) -> u32 {
        let [lanes, _] = steps_of(atom.a_layout, wave_size);
        atom.k
            .max((16 / atom.a.bytes()) << along(&lanes, 1).count())
    }

    /// Divides `[m, n, k]` among a grid of `waves`. All are powers of two, and each wave gets whole atoms and
    /// a K of at least [`min_depth`](Self::min_depth).
    pub(crate) fn new(
        atom: &'static Atom,
        wave_size: u32,
        shape: [u32; 3],
        waves: Coords,
        reading: Reading,
    ) -> TileProduct {
        let run = if reading.is_by_matrices() && reading.is_transposed(1) {
            2
        } else {
            8
        };
        Self::with_run(atom, wave_size, shape, waves, reading, run)
    }

    /// With no more than `run` neighbouring columns of the result in a thread.
    pub(super) fn with_run(
        atom: &'static Atom,
        wave_size: u32,
        [m, n, k]: [u32; 3],
        waves: Coords,
        reading: Reading,
        run: u32,
    ) -> TileProduct {
        let (wave_m, wave_n, read_width) = (m / waves[0], n / waves[1], 16 / atom.a.bytes());
        let wave_steps = Distribution::steps(1, wave_n, n).chain(Distribution::steps(0, wave_m, m));

        let (a, b) = (atom.a_layout, atom.b_layout.transposed());
        let (m_layout, n_layout, acc_layout) = match reading {
            Reading::Vectors { .. } => (b, a, atom.acc_layout),
            Reading::Matrices { .. } => (a, b, atom.acc_layout.transposed()),
        };

        let [lanes, slots] = steps_of(a, wave_size);
        let in_lane: Vec<_> = along(&slots, 1).chain(powers(atom.k, k)).collect();
        // A matrix load deals out pairs of neighbours: along K, and when it transposes, along the rows.
        let contiguous = if reading.is_by_matrices() {
            2
        } else {
            read_width
        };
        let depth = gather_bits(
            &in_lane,
            &along(&lanes, 1).collect::<Vec<_>>(),
            contiguous,
            k,
        );

        let [acc_lanes, acc_slots] = steps_of(acc_layout, wave_size);
        let in_lane: Vec<_> = along(&acc_slots, 0).chain(powers(atom.m, wave_n)).collect();
        let run = run.min(1 << in_lane.len());
        let column = gather_bits(&in_lane, &along(&acc_lanes, 0).collect::<Vec<_>>(), run, n);

        let side = |axis: usize,
                    layout: Layout,
                    atom_rows: u32,
                    wave_rows: u32,
                    row: &dyn Fn(u32) -> u32| {
            let [mut threads, slots] = steps_of(layout, wave_size).map(|steps| {
                steps
                    .into_iter()
                    .map(|[at, k]| [row(at), depth(k)])
                    .collect::<Vec<_>>()
            });
            let mut width = read_width;
            if reading.is_by_matrices() {
                // Eight lanes point at the lines of each block, and the blocks follow the operand's registers.
                let line = |step| {
                    if reading.is_transposed(axis) {
                        [0, step]
                    } else {
                        [row(step), 0]
                    }
                };
                threads = [1, 2, 4]
                    .map(line)
                    .into_iter()
                    .chain(slots[1..].iter().copied())
                    .collect();
            } else if reading.is_transposed(axis) {
                // A lane points at four rows for one K, and gets four K of the row that its own number names.
                threads.splice(..4, [threads[2], threads[3], slots[0], slots[1]]);
                width = 4;
            }
            threads.extend(wave_steps.clone().map(|step| [step[axis], 0]));
            let threads = threads
                .into_iter()
                .map(|step| reading.stored(axis, step))
                .collect();
            let repeats = (0..wave_rows)
                .step_by(atom_rows as usize)
                .map(row)
                .collect();
            Side {
                threads,
                slots,
                repeats,
                width,
            }
        };
        let sides = [
            side(0, m_layout, atom.n, wave_m, &|row| row),
            side(1, n_layout, atom.m, wave_n, &column),
        ];

        let place = |&[n, m]: &Coords| [m, column(n)];
        let repeats = powers(atom.m, wave_n)
            .map(|n| [0, column(n)])
            .chain(Distribution::steps(0, atom.n, wave_m));
        let result = Distribution {
            threads: acc_lanes.iter().map(place).chain(wave_steps).collect(),
            registers: acc_slots.iter().map(place).chain(repeats).collect(),
        };
        let steps = (0..k).step_by(atom.k as usize).map(depth).collect();
        let sum = Type::Data(atom.acc, atom.acc_layout.slots());
        let shape = [m, n, k];
        TileProduct {
            atom: Some(atom),
            elem: atom.a,
            shape,
            sum,
            sides,
            n_sides: 1,
            steps,
            result,
            run,
            reading,
        }
    }

    /// How the M side (0) or the N side (1) is read, for choosing its tile's swizzle.
    pub fn reads(&self, side: usize) -> SharedAccess<'_> {
        SharedAccess {
            threads: &self.sides[side].threads,
            width: self.sides[side].width,
            is_write: false,
        }
    }

    /// A thread's accumulators, all zero.
    pub fn zeros<'k>(&self, k: &'k Builder) -> Vec<Val<'k>> {
        let count = self.sides[0].repeats.len() * self.sides[1].repeats.len() * self.n_sides;
        vec![k.constant(self.sum, 0); count]
    }

    /// Reads both tiles, and gives every atom that their product takes, in order along K: the accumulator that it
    /// adds to, and its two operands.
    #[track_caller]
    pub fn read<'k>(
        &self,
        tiles: &[SharedTile<'k>],
        thread: Val<'k>,
    ) -> Vec<(usize, [Val<'k>; 2])> {
        self.fragments(tiles, thread)
            .flat_map(|fragments| self.atoms(&fragments))
            .collect()
    }

    /// The operands of each atom-deep step along K, those of the M side first. Each step is read when it is asked for.
    #[track_caller]
    pub fn fragments<'k>(
        &self,
        tiles: &[SharedTile<'k>],
        thread: Val<'k>,
    ) -> impl Iterator<Item = Vec<Val<'k>>> {
        let (k, wanted) = (thread.builder(), 1 + self.n_sides);
        let _blame = k.blame_caller();
        k.require(tiles.len() == wanted, || {
            format!("this product reads {wanted} tiles, not {}", tiles.len())
        });
        let side = |(index, tile): (usize, _)| self.side_fragments(index.min(1), tile, thread);
        let mut sides: Vec<_> = tiles.iter().enumerate().map(side).collect();
        self.steps.iter().map(move |_| {
            sides
                .iter_mut()
                .filter_map(Iterator::next)
                .flatten()
                .collect()
        })
    }

    pub(super) fn side_fragments<'k>(
        &self,
        index: usize,
        tile: &SharedTile<'k>,
        thread: Val<'k>,
    ) -> impl Iterator<Item = Vec<Val<'k>>> {
        let (
            Side {
                threads,
                slots,
                repeats,
                width,
            },
            k,
        ) = (&self.sides[index], thread.builder());
        self.require_covered(index, tile, k);
        let (ty, is_transposed) = (
            Type::Data(self.elem, *width),
            self.reading.is_transposed(index),
        );
        let mut loaded = BTreeMap::new();
        let mut fragment = move |row: u32, depth: u32| {
            let place = |slot| {
                let [down, across] = walk(slots, slot);
                oriented(is_transposed, [row + down, depth + across])
            };
            let pointer = |at| tile.pointer(threads, thread, at);
            let every = |len: u32| (0..1 << slots.len()).step_by(len as usize).map(place);
            if self.reading.is_by_matrices() {
                return k.op(
                    Opcode::MatrixLoad,
                    &[is_transposed.into()],
                    &[pointer(place(0))],
                    ty,
                );
            }
            if is_transposed && self.atom.is_some() {
                let fours = every(*width).map(|at| pointer(at).transposed_load(self.elem));
                return k.concat(&fours.collect::<Vec<_>>());
            }
            let stored = slots.iter().map(|&step| oriented(is_transposed, step));
            let len = 1
                << stored
                    .zip(Distribution::steps(1, 1, *width))
                    .take_while(|(a, b)| a == b)
                    .count();
            let piece = |[row, column]: Coords| {
                let start = [row, column - column % width];
                loaded
                    .entry(start)
                    .or_insert_with(|| pointer(start).load(ty))
                    .slice(column % width, len)
            };
            k.concat(&every(len).map(piece).collect::<Vec<_>>())
        };

        self.steps
            .iter()
            .map(move |&depth| repeats.iter().map(|&row| fragment(row, depth)).collect())
    }

    /// Of a larger tile, or with fewer threads, only a part would be multiplied. A smaller one would be read twice.
    fn require_covered(&self, side: usize, tile: &SharedTile<'_>, k: &Builder) {
        let (elem, shape) = (
            self.elem,
            self.reading.stored(side, [self.shape[side], self.shape[2]]),
        );
        k.require((tile.elem, tile.shape) == (elem, shape), || {
            let name = ["M", "N"][side];
            format!(
                "this product's {name} side is {elem} in {shape:?}, but its tile is {} in {:?}",
                tile.elem, tile.shape
            )
        });
        let wanted = 1 << self.result.threads.len();
        let found = k.block_shape().into_iter().fold(1, u32::saturating_mul);
        k.require(found >= wanted, || {
            format!("this product takes {wanted} threads, but there are {found}")
        });
    }

    /// The atoms of one step's [`fragments`](Self::fragments).
    pub fn atoms<'k>(&self, fragments: &[Val<'k>]) -> Vec<(usize, [Val<'k>; 2])> {
        let (rows, columns) = fragments.split_at(self.sides[0].repeats.len());
        let operands = |m, n| {
            if self.reading.is_by_matrices() {
                [m, n]
            } else {
                [n, m]
            }
        };
        let sides = columns.chunks(self.sides[1].repeats.len());
        let grid = sides.flat_map(|side| {
            rows.iter()
                .flat_map(move |&m| side.iter().map(move |&n| operands(m, n)))
        });
        grid.enumerate().collect()
    }

    /// Fragments that add nothing.
    pub fn zero_fragments<'k>(&self, k: &'k Builder) -> Vec<Val<'k>> {
        let zeros = |side: &Side| {
            vec![k.constant(Type::Data(self.elem, 1 << side.slots.len()), 0); side.repeats.len()]
        };
        [
            zeros(&self.sides[0]),
            zeros(&self.sides[1]).repeat(self.n_sides),
        ]
        .concat()
    }

    /// Runs some of the atoms that [`read`](Self::read) gave.
    pub fn accumulate<'k>(&self, accumulators: &mut [Val<'k>], atoms: &[(usize, [Val<'k>; 2])]) {
        for &(index, [a, b]) in atoms {
            let (k, sum) = (a.builder(), accumulators[index]);
            accumulators[index] = match self.atom {
                Some(atom) if atom.scaled_format().is_some() => {
                    k.scaled_matrix(atom, [a, b], sum, [k.constant(Type::I32, EXPONENT_BIAS); 2])
                }
                Some(atom) => k.matrix(atom, a, b, sum),
                None => a.fma(b.splat(self.sum.count()), sum),
            };
        }
    }

    /// The result that these accumulators hold, for an epilogue to compute on and store.
    #[track_caller]
    pub fn result<'k, T: Elem>(&self, accumulators: &[Val<'k>]) -> RegisterTile<'k, T> {
        RegisterTile::from_runs(&self.result.threads, self.runs(accumulators))
    }

    /// Runs the atoms of one step's fragments. There may be an exponent for each, if the atom is a scaled one.
    pub(super) fn accumulate_step<'k>(
        &self,
        accumulators: &mut [Val<'k>],
        fragments: &[Val<'k>],
        scales: &[Val<'k>],
    ) {
        let Some(atom) = self.atom.filter(|_| !scales.is_empty()) else {
            return self.accumulate(accumulators, &self.atoms(fragments));
        };
        for ((index, operands), (_, scales)) in
            self.atoms(fragments).into_iter().zip(self.atoms(scales))
        {
            accumulators[index] =
                scales[0]
                    .builder()
                    .scaled_matrix(atom, operands, accumulators[index], scales);
        }
    }

    /// The row of a side's tile that this thread reads for each of its fragments, when it reads vectors.
    pub(super) fn rows<'k>(&self, side: usize, thread: Val<'k>) -> Vec<Val<'k>> {
        let first = map_bits(thread, self.sides[side].threads.iter().map(|step| step[0]));
        self.sides[side]
            .repeats
            .iter()
            .map(|&row| first + row)
            .collect()
    }

    /// Where a thread's first element of the result is.
    pub fn origin<'k>(&self, thread: Val<'k>) -> [Val<'k>; 2] {
        self.result.origin(thread)
    }

    /// Where each element of each accumulator is, from the origin.
    pub(super) fn places(&self) -> Vec<Vec<Coords>> {
        let slots: Vec<_> = self
            .result
            .offsets()
            .take(self.sum.count() as usize)
            .collect();
        let atom = |m: u32, n: u32| {
            slots
                .iter()
                .map(|[down, across]| [m + down, n + across])
                .collect()
        };
        let [rows, columns] = &self.sides;
        rows.repeats
            .iter()
            .flat_map(|&m| columns.repeats.iter().map(move |&n| atom(m, n)))
            .collect()
    }

    /// A thread's share of the result, as vectors of neighbouring columns, each with its offset from the origin.
    pub fn runs<'k>(&self, accumulators: &[Val<'k>]) -> Vec<(Coords, Val<'k>)> {
        let slots = self.sum.count();
        let elements = accumulators
            .iter()
            .flat_map(|&vector| (0..slots).map(move |slot| vector.at(slot)));
        let (offsets, elements): (Vec<_>, Vec<_>) = self
            .places()
            .into_iter()
            .flatten()
            .zip(elements)
            .collect::<BTreeMap<_, _>>()
            .into_iter()
            .unzip();
        let runs = elements
            .chunks(self.run as usize)
            .map(|run| run[0].builder().concat(run));
        offsets
            .into_iter()
            .step_by(self.run as usize)
            .zip(runs)
            .collect()
    }
}

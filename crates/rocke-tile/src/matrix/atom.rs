//! The layouts of a product by matrix instructions.
//!
//! An atom's own layouts give a lane scattered elements. But a dot product does not care in which
//! order it meets K, and an atom does not care which rows of an operand it is fed. So both indices
//! are renumbered, to bring the bits that stay within a lane to the bottom. For `mfma_32x32x8_f16`:
//!
//! ```text
//! bit of the index    1     2     4     8     16
//! K, in the atom      slot  slot  lane  step  step      a lane has 4 neighbours
//! K, renumbered       slot  slot  step  lane  step      it has 8, and reads 16 bytes for two atoms
//! N, in the atom      slot  slot  lane  slot  slot
//! N, renumbered       slot  slot  slot  lane  slot      it has 8 neighbouring columns of the result
//! ```
//!
//! An accumulator's slots go down its rows, so the N side is the atom's A: the atom computes the
//! transposed result. Both renumberings then agree, and so the result of one product is already
//! laid out as the M side of the next, as flash attention needs.
//!
//! `ldmatrix` fixes which lane gets which pair, and with it the M side is the atom's A.

use rocke_arch::Atom;

use super::product::{LdsRead, OperandLayout, Plan, ProductLayouts};
use super::{GemmShape, Side};
use crate::layout::bits::{self, powers};
use crate::layout::{Coords, Layout, PIECE_BYTES, ROWS, doublings, swapped_if};
use crate::memory::DEPTH;

/// `ldmatrix` gives each lane pairs of neighbours.
const PAIR: u32 = 2;

/// The elements that a lane gets from one of AMD's transposing reads.
const TRANSPOSED_READ_LEN: u32 = 4;

/// One of an atom's matrices, as the basis of each bit of the lane and of the slot.
struct Bases {
    lanes: Vec<Coords>,
    slots: Vec<Coords>,
}

impl Bases {
    fn of(layout: rocke_arch::Layout, wave_size: u32) -> Bases {
        Bases {
            lanes: powers(1, wave_size)
                .map(|lane| layout.position(lane, 0).into())
                .collect(),
            slots: powers(1, layout.slots())
                .map(|slot| layout.position(0, slot).into())
                .collect(),
        }
    }
}

/// How far those of `bases` move that move along `axis`.
fn distances(bases: &[Coords], axis: usize) -> impl Iterator<Item = u32> {
    bases
        .iter()
        .map(move |basis| basis[axis])
        .filter(|&distance| distance != 0)
}

/// A permutation of the bits of an index.
struct Renumbering(Vec<u32>);

impl Renumbering {
    /// For an index below `size` along `axis` of an atom's matrix, whose bits `repeats` count a
    /// wave's atoms. It gives each lane up to `neighbours` adjacent elements.
    fn new(
        bases: &Bases,
        axis: usize,
        repeats: impl Iterator<Item = u32>,
        neighbours: u32,
        size: u32,
    ) -> Self {
        let in_lane: Vec<_> = distances(&bases.slots, axis).chain(repeats).collect();
        let (low, high) = in_lane.split_at(in_lane.len().min(neighbours.ilog2() as usize));
        let order = [low, &Vec::from_iter(distances(&bases.lanes, axis)), high].concat();
        let image = |bit: u32| {
            order
                .iter()
                .position(|&known| known == bit)
                .map_or(bit, |place| 1 << place)
        };
        Renumbering(powers(1, size).map(image).collect())
    }

    fn apply(&self, index: u32) -> u32 {
        bits::map(index, self.0.iter().copied())
    }
}

pub(super) fn min_depth(atom: &Atom, wave_size: u32) -> u32 {
    let lanes_along_k = distances(&Bases::of(atom.a_layout, wave_size).lanes, DEPTH).count();
    atom.k.max((PIECE_BYTES / atom.a.bytes()) << lanes_along_k)
}

/// For how many K slices in a row a lane has neighbouring MX blocks. A fragment of fp4 is one block,
/// and so one read from LDS can bring the exponents of two.
pub(crate) fn blocks_in_a_row(atom: &Atom) -> u32 {
    if atom.scaled_format().is_some() && !atom.a.is_fp8() {
        2
    } else {
        1
    }
}

pub(super) fn layouts(plan: &Plan, atom: &Atom) -> ProductLayouts {
    let GemmShape { n, k, .. } = plan.padded();
    let [wave_m, wave_n] = plan.wave_share();
    let read = plan.lds_read();
    let bases = |layout| Bases::of(layout, plan.arch.wave_size());
    // Both operands are taken as `rows x K`, and the accumulator as `N x M`.
    let [a, b] = [atom.a_layout, atom.b_layout.transposed()];
    let (operands, accumulator) = match read {
        LdsRead::Vectors => ([bases(b), bases(a)], bases(atom.acc_layout)),
        LdsRead::Matrices => ([bases(a), bases(b)], bases(atom.acc_layout.transposed())),
    };

    let piece_len = PIECE_BYTES / atom.a.bytes();
    let k_neighbours = if read == LdsRead::Matrices {
        PAIR
    } else {
        piece_len
    };
    let n_neighbours = match read {
        _ if plan.is_chained => k_neighbours,
        // A transposing `ldmatrix` gives its pairs along N.
        LdsRead::Matrices if plan.transposed[Side::N] => PAIR,
        // With more, the lanes of a transposing read would meet only half of the banks.
        LdsRead::Vectors if plan.transposed[Side::N] && atom.m == 16 => TRANSPOSED_READ_LEN,
        _ => Layout::USUAL_VECTOR_LEN,
    };
    let k_run = k_neighbours * blocks_in_a_row(atom);
    let depth = Renumbering::new(&bases(a), DEPTH, powers(atom.k, k), k_run, k);
    let column = Renumbering::new(&accumulator, ROWS, powers(atom.m, wave_n), n_neighbours, n);
    let wave_bases = plan.wave_bases();
    // How much further apart a wave's atoms are along M, for the other waves' between them.
    let spread = if plan.is_interleaved {
        plan.waves[ROWS]
    } else {
        1
    };

    let operand = |side: Side| {
        let (atom_rows, wave_rows, rows) = match side {
            Side::M => (atom.n, wave_m, plan.shape.m),
            Side::N => (atom.m, wave_n, plan.shape.n),
        };
        let row = |row: u32| match side {
            Side::M => row % atom.n + (row - row % atom.n) * spread,
            Side::N => column.apply(row),
        };
        let renumbered = |bases: &[Coords]| {
            Vec::from_iter(
                bases
                    .iter()
                    .map(|at| [row(at[ROWS]), depth.apply(at[DEPTH])]),
            )
        };
        let lanes = renumbered(&operands[side].lanes);
        let slots = renumbered(&operands[side].slots);
        let waves: Vec<_> = wave_bases.iter().map(|basis| [basis[side], 0]).collect();

        let is_transposed = plan.transposed[side];
        let mut pointers = lanes.clone();
        let mut width = piece_len;
        if read == LdsRead::Matrices {
            // Eight lanes point at the lines of each block, and the blocks follow the registers.
            let line = |line| {
                if is_transposed {
                    [0, line]
                } else {
                    [row(line), 0]
                }
            };
            pointers = [1, 2, 4]
                .map(line)
                .into_iter()
                .chain(slots[1..].iter().copied())
                .collect();
        } else if is_transposed {
            // A lane points at four rows for one K, and gets four K of the row that its number
            // names.
            pointers.splice(..4, [lanes[2], lanes[3], slots[0], slots[1]]);
            width = TRANSPOSED_READ_LEN;
        }
        let pointers = pointers
            .iter()
            .chain(&waves)
            .map(|&basis| swapped_if(is_transposed, basis))
            .collect();

        let starts = (0..wave_rows).step_by(atom_rows as usize).map(row);
        let repeats = powers(atom_rows, wave_rows).map(|repeat| [row(repeat), 0]);
        let steps = powers(atom.k, k).map(|step| [0, depth.apply(step)]);
        let registers = slots.iter().copied().chain(repeats).chain(steps).collect();
        let fragments = Layout::new([lanes, waves].concat(), registers, 1 << slots.len());
        OperandLayout {
            pointers,
            width,
            slots,
            fragment_rows: starts.filter(|&start| start < rows).collect(),
            in_registers: Some(fragments.clipped([rows, plan.shape.k])),
        }
    };

    let in_result = |&[n, m]: &Coords| [m, column.apply(n)];
    let across = powers(atom.m, wave_n).map(|repeat| [0, column.apply(repeat)]);
    let down = doublings(ROWS, atom.n * spread, wave_m * spread);
    let result = Layout::new(
        accumulator
            .lanes
            .iter()
            .map(in_result)
            .chain(wave_bases.iter().copied())
            .collect(),
        accumulator
            .slots
            .iter()
            .map(in_result)
            .chain(across)
            .chain(down)
            .collect(),
        atom.acc_layout.slots(),
    );
    let depths = (0..k)
        .step_by(atom.k as usize)
        .map(|step| depth.apply(step));
    ProductLayouts {
        operands: Side::BOTH.map(operand),
        depths: depths.filter(|&depth| depth < plan.shape.k).collect(),
        result: result.clipped([plan.shape.m, plan.shape.n]),
    }
}

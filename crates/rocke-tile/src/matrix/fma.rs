//! The layouts of an f32 product where no matrix instruction takes it: register blocking.
//!
//! For each K, a lane reads some rows of the M side and of the N side, and adds their outer product
//! to its accumulators. Lanes that share rows read the same addresses, which LDS serves at once. To
//! the main loop this is an atom that is one row high, four columns wide and one deep:
//!
//! ```text
//!          b0 b1 b2 b3
//!     a0 [  ·  ·  ·  · ]  += a0 * b
//!     a1 [  ·  ·  ·  · ]  += a1 * b
//! ```

use super::Side;
use super::product::{OperandLayout, Plan, ProductLayouts};
use crate::layout::{COLUMNS, Coords, Layout, ROWS, doublings, swapped_if};

/// The f32 in one read of LDS, and so the neighbouring rows and columns that a lane has.
pub const VECTOR_LEN: u32 = 4;

/// So many vectors fill the banks.
const MAX_LANES_ACROSS: u32 = 8;

/// The lanes down and across a wave's `share` of the result, if each gets at least one vector.
pub fn lane_grid(share: Coords, wave_size: u32) -> Option<Coords> {
    let across = (share[COLUMNS] / VECTOR_LEN).min(MAX_LANES_ACROSS);
    let down = wave_size
        .checked_div(across)
        .filter(|&down| down <= share[ROWS])?;
    Some([down, across])
}

/// Whether a lane with this number of accumulators has room to read its operands along K, which
/// takes four times their registers.
pub fn reads_along_k(accumulators: u32) -> bool {
    accumulators < 64
}

pub(super) fn layouts(plan: &Plan) -> ProductLayouts {
    let share = plan.wave_share();
    let lanes = lane_grid(share, plan.arch.wave_size()).expect("the step was chosen to fit");
    let neighbours = [ROWS, COLUMNS].map(|axis| (share[axis] / lanes[axis]).min(VECTOR_LEN));
    let covered = [ROWS, COLUMNS].map(|axis| neighbours[axis] * lanes[axis]);

    // NVIDIA serves 16 lanes at once only if pairs in each four share an address, so the axes take
    // turns.
    let turns = |axis| doublings(axis, neighbours[axis], covered[axis]).enumerate();
    let mut lane_bases: Vec<_> = turns(COLUMNS).chain(turns(ROWS)).collect();
    lane_bases.sort_by_key(|&(turn, _)| turn);
    let threads: Vec<_> = lane_bases
        .into_iter()
        .map(|(_, basis)| basis)
        .chain(plan.wave_bases())
        .collect();
    let registers = |axis| {
        doublings(axis, 1, neighbours[axis]).chain(doublings(axis, covered[axis], share[axis]))
    };

    let operand = |side: Side| {
        let axis = side as usize;
        let fragment_len = [1, VECTOR_LEN][side];
        let is_transposed = plan.transposed[side];
        let own_rows = Layout::new(Vec::new(), registers(axis).collect(), fragment_len);
        OperandLayout {
            pointers: threads
                .iter()
                .map(|basis| swapped_if(is_transposed, [basis[axis], 0]))
                .collect(),
            width: if is_transposed {
                neighbours[axis]
            } else {
                VECTOR_LEN
            },
            slots: doublings(ROWS, 1, fragment_len).collect(),
            fragment_rows: own_rows.vector_offsets().map(|at| at[axis]).collect(),
            in_registers: None,
        }
    };
    ProductLayouts {
        operands: Side::BOTH.map(operand),
        depths: (0..plan.shape.k).collect(),
        result: Layout::new(
            threads.clone(),
            registers(COLUMNS).chain(registers(ROWS)).collect(),
            VECTOR_LEN,
        ),
    }
}

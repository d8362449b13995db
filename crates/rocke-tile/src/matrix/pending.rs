//! A product that has been started, and whose result is not needed yet.
//!
//! Warpgroups multiply while their waves go on, so one product can hide the work on another's
//! result, as in FlashAttention-3:
//!
//! ```text
//! matrix cores   │ S = Q Kᵀ │ dP = dO Vᵀ │
//! waves          │          │ P = exp(S) │ dS = P * (dP - delta)
//!                           ▲            ▲
//!             s.wait_before(&[&dp])      dp.wait()
//! ```
//!
//! Atoms hold up their wave, so they run only at the wait. Until then they take no registers.

use rocke_ir::{Axis, Builder, Val};

use super::dot::Located;
use super::{Side, TileProduct, warpgroup};
use crate::registers::RegisterTile;
use crate::workgroup::pin_schedule;

/// What [`TileProduct::start_dot`] gives. Its operands in LDS must not change until it has been
/// waited for, which must be in the same round of a loop and the same side of a branch.
#[must_use = "a product that is never waited for has no result"]
pub struct PendingDot<'k> {
    pub(super) product: TileProduct,
    pub(super) state: State<'k>,
    /// Whether it adds to an accumulator, whose vectors it then leaves whole for the next product.
    pub(super) adds: bool,
}

pub(super) enum State<'k> {
    /// Warpgroups are adding to these.
    Running { sums: Vec<Val<'k>> },
    /// Atoms will add the operands' product to the accumulators.
    Deferred {
        operands: Box<[Located<'k>; 2]>,
        accumulators: Vec<Val<'k>>,
    },
    /// The verifier will say what is wrong with the operands.
    Refused { zeros: Vec<Val<'k>> },
}

impl<'k> PendingDot<'k> {
    /// The result, once every product that has been started is done.
    #[track_caller]
    pub fn wait(self) -> RegisterTile<'k, f32> {
        self.wait_before(&[])
    }

    /// The result, while the `later` products may still be running. Each of those must have been
    /// started after this one.
    #[track_caller]
    pub fn wait_before(self, later: &[&PendingDot<'k>]) -> RegisterTile<'k, f32> {
        let _blame = self.builder().blame_caller();
        let running = later
            .iter()
            .filter(|dot| matches!(dot.state, State::Running { .. }));
        self.finish(running.count() as u32).typed()
    }

    /// The result, while the latest `pending` products by warpgroups may still be running.
    pub(super) fn finish(self, pending: u32) -> RegisterTile<'k> {
        let product = &self.product;
        let accumulators = match self.state {
            State::Running { sums } => product.accumulators_of(warpgroup::wait(pending, sums)),
            State::Deferred {
                operands,
                accumulators,
            } => by_atoms(product, &operands, accumulators),
            State::Refused { zeros } => zeros,
        };
        let tile = product.tile_of(&accumulators);
        if self.adds { tile } else { tile.row_major() }
    }

    pub(super) fn builder(&self) -> &'k Builder {
        match &self.state {
            State::Running { sums: values }
            | State::Deferred {
                accumulators: values,
                ..
            }
            | State::Refused { zeros: values } => values[0].builder(),
        }
    }
}

/// An operand's fragments for each K slice. Those in LDS are read only when they are asked for.
pub(super) fn slices_of<'a, 'k>(
    product: &'a TileProduct,
    side: Side,
    operand: &'a Located<'k>,
    thread: Val<'k>,
) -> Box<dyn Iterator<Item = Vec<Val<'k>>> + 'a> {
    match operand {
        Located::Shared(tile) => Box::new(product.read_side(side, tile, thread)),
        Located::Registers(tile) => {
            let per_slice = tile.registers().len() / product.slices() as usize;
            Box::new(tile.registers().chunks(per_slice).map(<[_]>::to_vec))
        }
    }
}

fn by_atoms<'k>(
    product: &TileProduct,
    operands: &[Located<'k>; 2],
    mut accumulators: Vec<Val<'k>>,
) -> Vec<Val<'k>> {
    let k = operands[Side::M].builder();
    let thread = k.thread_id(Axis::X);
    let [m_side, n_side] = Side::BOTH.map(|side| slices_of(product, side, &operands[side], thread));
    for (m_side, n_side) in m_side.zip(n_side) {
        product.accumulate(
            &mut accumulators,
            &product.atoms(&[m_side, n_side].concat()),
        );
        if product.plan.step.operand_copies(product.plan.arch) > 1 {
            // Fragments are twice as large here, and reading further ahead would spill.
            pin_schedule(k);
        }
    }
    accumulators
}

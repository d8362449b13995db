//! The formula, applied to the accumulators on their way out.

use super::kernel::Work;
use crate::epilogue::Epilogue;
use crate::tile::{GlobalTile, Sums};

pub(super) fn store<'k>(work: &Work<'_, 'k>, sums: &Sums<'k>) {
    let (params, class) = (work.params, work.params.class);
    let (axes, origin) = ([work.design.axes.m, work.design.axes.n()], sums.origin());
    let window = |tensor| GlobalTile {
        origin,
        ..work.window(tensor, axes, 0)
    };
    let windows: Vec<_> = (0..class.operands.len()).map(window).collect();
    let halved = work
        .design
        .factors
        .iter()
        .filter(|factor| factor.is_halved_as(work.design.tiling.dtype()));
    let (unit, mut runs) = (1 << halved.count(), sums.runs_of_each());
    runs.iter_mut()
        .flat_map(|(_, each)| each)
        .for_each(|run| *run = *run * unit);

    let of_factors: usize = work
        .design
        .factors
        .iter()
        .map(|factor| factor.parts.len() + factor.twin.iter().len())
        .sum();
    let inputs = class.inputs - of_factors - work.design.group_ends.iter().len();
    let address = |tensor: usize, offset| windows[tensor].address(offset);
    Epilogue {
        params,
        inputs,
        axes: [&axes[..1], &axes[1..]],
        address: &address,
    }
    .store(&runs);
}

//! The formula, applied to the accumulators on their way out.

use rocke_arch::Scalar;

use super::kernel::Work;
use crate::epilogue::Epilogue;
use crate::tile::{GlobalTile, Sums};

/// `products` has a second one in a GEMM with a twin.
pub(super) fn store<'k>(work: &Work<'_, 'k>, products: &[Sums<'k>]) {
    let (params, class) = (work.params, work.params.class);
    let (axes, origin) = ([work.design.axes.m, work.design.axes.n()], products[0].origin());
    let window = |tensor| GlobalTile { origin, ..work.window(tensor, axes, 0) };
    let windows: Vec<_> = (0..class.operands.len()).map(window).collect();
    let halved = work.design.factors.iter().filter(|factor| factor.is_halved_as(work.design.tiling.dtype()));
    let unit = 1 << halved.count();
    let each: Vec<_> = products.iter().map(Sums::runs).collect();
    let run = |(index, &(offset, _)): (usize, &(_, _))| {
        (offset, each.iter().map(|runs| runs[index].1.to(Scalar::F32) * unit).collect::<Vec<_>>())
    };
    let runs: Vec<_> = each[0].iter().enumerate().map(run).collect();

    let of_factors: usize =
        work.design.factors.iter().map(|factor| factor.parts.len() + factor.twin.iter().len()).sum();
    let inputs = class.inputs - of_factors - work.design.group_ends.iter().len();
    let address = |tensor: usize, offset| windows[tensor].address(offset);
    Epilogue { params, inputs, axes: [&axes[..1], &axes[1..]], address: &address }.store(&runs);
}

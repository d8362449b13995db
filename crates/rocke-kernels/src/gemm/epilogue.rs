//! The formula, applied to the accumulators on their way out.

use std::collections::BTreeMap;

use rocke_arch::Scalar;
use rocke_ir::Val;

use super::kernel::Work;
use crate::Term;
use crate::access::{narrow, widen};
use crate::class::Stride;
use crate::evaluate::Evaluation;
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

    // A bias is the same for every row, and is loaded once.
    let mut loaded = BTreeMap::new();
    let mut input = |tensor: usize, offset: [u32; 2], len: u32| {
        let moves = axes.map(|axis| u32::from(class.operands[tensor].strides[axis] != Stride::Zero));
        let offset = [offset[0] * moves[0], offset[1] * moves[1]];
        let load = || params.k.concat(&windows[tensor].load(offset, len.pow(moves[1])));
        *loaded.entry((tensor, offset)).or_insert_with(load)
    };

    // A store may alias anything, so no load moves above one. Loads go out in batches, to wait only once for each.
    const LOADS_IN_FLIGHT: usize = 8;
    let of_factors: usize =
        work.design.factors.iter().map(|factor| factor.parts.len() + factor.twin.iter().len()).sum();
    let inputs = class.inputs - of_factors - work.design.group_ends.iter().len();
    for batch in runs.chunks((LOADS_IN_FLIGHT / inputs.max(1)).max(1)) {
        let fetch = |(offset, sums): &(_, Vec<Val<'k>>)| {
            (0..inputs).map(|tensor| input(tensor, *offset, sums[0].ty().count())).collect()
        };
        let fetched: Vec<Vec<_>> = batch.iter().map(fetch).collect();
        for ((offset, sums), stored) in batch.iter().zip(fetched) {
            let mut values = Evaluation::new(params);
            for (node, term) in class.formula.terms() {
                match term {
                    Term::Product => values.set(node, sums[0]),
                    Term::TwinProduct => values.set(node, sums[1]),
                    _ => {}
                }
            }
            let results = values.compute(class.formula.outputs(), |tensor| {
                widen(stored[tensor], class.operands[tensor].dtype)
            });
            for (output, value) in class.outputs().zip(results) {
                windows[output]
                    .store(*offset, narrow(value, class.operands[output].dtype).splat(sums[0].ty().count()));
            }
        }
    }
}

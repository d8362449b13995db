//! How a GEMM's tensors lie: which axes are M and N, and how wide each tensor's accesses can be.

use rocke_arch::{Arch, Atom};

use super::factor::Factor;
use super::{Axes, Coding, GemmOptions};
use crate::GemmTile;
use crate::geometry::{Geometry, alignment};
use crate::tile::{GlobalTile, SKINNY};

/// The side that reads `tensor`, and how.
pub(super) fn side_of(factors: &[Factor; 2], tensor: usize) -> Option<(usize, Coding)> {
    let find = |side: usize| {
        let twin = factors[side].twin.map(|twin| (twin, Coding::Plain));
        factors[side]
            .parts
            .iter()
            .chain(&twin)
            .find(|part| part.0 == tensor)
            .map(|part| (side, part.1))
    };
    find(0).or_else(|| find(1))
}

/// Settles which axes are the batch, M and N, and says whether the last two have changed places.
pub(super) fn orient(
    geometry: &mut Geometry,
    factors: &mut [Factor; 2],
    options: &GemmOptions,
) -> (Axes, bool) {
    if options.is_grouped {
        return (Axes { m: 1 }, false);
    }
    let axes = fold_batch(geometry, factors);
    // Twins are N sides.
    let is_transposed = options.twin.is_none() && is_better_transposed(geometry, axes);
    if is_transposed {
        geometry.sizes.swap(axes.m, axes.n());
        geometry
            .tensors
            .iter_mut()
            .for_each(|tensor| tensor.view.strides.swap(axes.m, axes.n()));
        factors.reverse();
    }
    (axes, is_transposed)
}

/// Where both sides are in one MX format that the matrix cores take, drops their prologues and counts K in bytes.
pub(super) fn use_scaled_atoms(
    geometry: &mut Geometry,
    axes: Axes,
    factors: &mut [Factor; 2],
    arch: Arch,
) -> Option<&'static Atom> {
    let [a, b] = [
        factors[0].as_mx(geometry, axes.k())?,
        factors[1].as_mx(geometry, axes.k())?,
    ];
    let atom = arch
        .scaled_atoms()
        .iter()
        .find(|atom| (atom.a, atom.b) == (a.dtype, b.dtype))?;
    geometry.sizes[axes.k()] /= if a.dtype.is_fp8() { 1 } else { 2 };
    *factors = [a, b];
    Some(atom)
}

/// Merges the batch into M where B is shared and the rest line up, as for `x[batch, tokens, K] @ weights`.
fn fold_batch(geometry: &mut Geometry, [a, b]: &[Factor; 2]) -> Axes {
    let batch_axes = geometry.sizes.len() - 3;
    if a.parts
        .iter()
        .any(|&(tensor, coding)| coding.shifts(geometry.tensors[tensor].view.dtype)[0] > 0)
    {
        // Blocks of rows count from the first row of each matrix.
        return Axes {
            m: geometry.collapse(0..batch_axes).end,
        };
    }
    let mut m = geometry.collapse(0..batch_axes + 1).end - 1;
    if b.parts
        .iter()
        .any(|&(tensor, _)| geometry.tensors[tensor].view.strides[m] != 0)
    {
        // M was 1 and is gone, and this is a batch axis.
        m += 1;
        geometry.insert_unit_axis(m);
    }
    Axes { m }
}

/// The kernel stores runs along N, and has its thinnest tiles along M. Otherwise it computes `B^T A^T`.
fn is_better_transposed(geometry: &Geometry, axes: Axes) -> bool {
    let (strides, [m, n]) = (
        &geometry.tensors[geometry.inputs].view.strides,
        [axes.m, axes.n()],
    );
    match geometry.sizes[m].min(geometry.sizes[n]) {
        _ if geometry.general => false,
        ..=SKINNY => geometry.sizes[n] < geometry.sizes[m],
        _ => strides[m] == 1 && strides[n] != 1,
    }
}

/// How many elements each tensor moves at once, and what that takes M, N and K to be multiples of.
pub(super) fn access_widths(
    geometry: &Geometry,
    axes: Axes,
    factors: &[Factor; 2],
    is_grouped: bool,
) -> (Vec<u32>, [u32; 3]) {
    let mut multiples = [1; 3];
    let mut width = |tensor: usize| {
        let view = &geometry.tensors[tensor].view;
        let (candidates, most) = match side_of(factors, tensor) {
            Some((side, coding)) => {
                let [rows, depth] = coding.shifts(view.dtype);
                // A group may start at any row.
                let along_rows = (side == 1 || !is_grouped).then_some((axes.m + side, rows));
                ([Some((axes.k(), depth)), along_rows], 4)
            }
            None => ([Some((axes.n(), 0)), None], 3),
        };
        let Some(&(axis, shift)) = candidates
            .iter()
            .flatten()
            .find(|&&(axis, _)| view.strides[axis] == 1 && !geometry.general)
        else {
            return 1;
        };
        let others = (0..view.strides.len()).filter(|&other| other != axis);
        let whole = geometry.sizes[axis]
            .trailing_zeros()
            .min(16)
            .saturating_sub(shift);
        let width = (alignment(view, others) / view.dtype.bytes()).min(1 << whole.min(most));
        if width > 1 {
            multiples[axis - axes.m] = multiples[axis - axes.m].max(width << shift);
        }
        width
    };
    (
        (0..geometry.tensors.len()).map(&mut width).collect(),
        multiples,
    )
}

/// Whether some tensor's part of a tile is too long for 32-bit offsets.
pub(super) fn spans_too_much(geometry: &Geometry, axes: Axes, tile: GemmTile) -> bool {
    geometry.tensors.iter().any(|tensor| {
        let steps = [tile.m, tile.n, tile.k]
            .into_iter()
            .zip(&tensor.view.strides[axes.m..]);
        let elements = steps
            .map(|(size, &stride)| stride.saturating_mul(size.into()))
            .fold(16, u64::saturating_add);
        elements > GlobalTile::MAX_SPAN / u64::from(tensor.view.dtype.bytes())
    })
}

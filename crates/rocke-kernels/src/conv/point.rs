//! From coordinates along the axes to addresses.

use rocke_arch::Scalar;
use rocke_ir::Val;

use super::kernel::Kernel;
use super::{DILATION, IN, OUT, PADDING, Pass, SPAN, STRIDE, TAP};
use crate::params::Params;
use crate::tile::GlobalTile;

/// Coordinates along some axes. Several of these add up to the place of an element.
#[derive(Clone)]
pub(super) struct Point<'k>(Vec<(usize, Val<'k>)>);

impl<'k> Point<'k> {
    /// The point that has the number `index` along `axes`.
    pub fn numbered(params: &Params<'k>, mut index: Val<'k>, axes: &[usize]) -> Self {
        let mut coordinates = Vec::new();
        for &axis in axes[1..].iter().rev() {
            let (outer, coordinate) = params.divide(index, axis);
            coordinates.push((axis, coordinate));
            index = outer;
        }
        coordinates.push((axes[0], index));
        Point(coordinates)
    }

    pub fn along(axis: usize, coordinate: Val<'k>) -> Self {
        Point(vec![(axis, coordinate)])
    }

    pub fn at(&self, axis: usize) -> Val<'k> {
        let found = self.0.iter().find(|&&(own, _)| own == axis);
        found.map_or_else(
            || self.0[0].1.builder().constant(Scalar::I32, 0),
            |&(_, coordinate)| coordinate,
        )
    }

    /// Only its coordinates along axes before `end`.
    pub fn before(&self, end: usize) -> Self {
        Point(
            self.0
                .iter()
                .copied()
                .filter(|&(axis, _)| axis < end)
                .collect(),
        )
    }
}

/// Where an element is, if it is anywhere.
pub(super) struct Element<'k> {
    buffer: Val<'k>,
    bytes: Val<'k>,
    /// What must all hold for it to exist.
    pub conditions: Vec<Val<'k>>,
}

impl<'k> Element<'k> {
    /// A buffer and an offset, which is past its end if the element does not exist.
    pub fn address(&self) -> [Val<'k>; 2] {
        let guarded = |bytes, holds: &Val<'k>| holds.select(bytes, GlobalTile::NOWHERE);
        [
            self.buffer,
            self.conditions.iter().fold(self.bytes, guarded),
        ]
    }
}

impl Kernel {
    /// The element of `tensor` at the sum of `points`. With those first that a loop does not change, their share of
    /// the work is hoisted out of it.
    pub fn element<'k>(
        &self,
        params: &Params<'k>,
        tensor: usize,
        points: &[&Point<'k>],
        conditions: &[Val<'k>],
    ) -> Element<'k> {
        let stride =
            |axis| params.stride(tensor, axis) * params.class.operands[tensor].dtype.bytes();
        let zero = params.k.constant(Scalar::I32, 0);
        let bytes = |point: &&Point<'k>| {
            point
                .0
                .iter()
                .fold(zero, |sum, &(axis, at)| sum + at * stride(axis))
        };
        let (mut shares, mut conditions) = (
            points.iter().map(bytes).collect::<Vec<_>>(),
            conditions.to_vec(),
        );
        let total = |values: &[Val<'k>]| values.iter().fold(zero, |sum, &value| sum + value);

        // The windows lie on this operand, so its position follows from the other position and the tap.
        let is_windowed =
            tensor == self.operand(params, usize::from(self.pass == Pass::WeightGradient));
        for axis in (0..2).filter(|_| is_windowed) {
            let [step, padding, dilation] =
                [STRIDE, PADDING, DILATION].map(|sizes| params.size(sizes[axis]));
            let is_reversed = self.pass == Pass::DataGradient;
            let position = |point: &&Point<'k>| match is_reversed {
                true => point.at(IN[axis]) - point.at(TAP[axis]) * dilation,
                false => point.at(OUT[axis]) * step + point.at(TAP[axis]) * dilation,
            };
            let mut positions: Vec<_> = points.iter().map(position).collect();
            positions[0] = if is_reversed {
                positions[0] + padding
            } else {
                positions[0] - padding
            };
            let (along, mut position) = (
                if is_reversed { OUT[axis] } else { IN[axis] },
                total(&positions),
            );
            if self.has_holes {
                // A window starts only at every so many positions.
                let (window, beside) = params.divide(position, STRIDE[axis]);
                position = (position.ge(0) & beside.eq(0)).select(window, -1);
                shares.push(window * stride(along));
            } else {
                shares
                    .iter_mut()
                    .zip(positions)
                    .for_each(|(share, at)| *share = *share + at * stride(along));
            }
            if self.has_edges {
                conditions.push(position.ult(params.size(along)));
            }
        }
        Element {
            buffer: params.tensor(tensor).buffer(params.size(SPAN)),
            bytes: total(&shares),
            conditions,
        }
    }
}

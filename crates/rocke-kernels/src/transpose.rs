//! Pointwise work on tensors that disagree about which axis is contiguous: transposes and permutations.
//!
//! Each thread takes a square block, moves every tensor's part of it along that tensor's own contiguous axis, and
//! turns it in registers. Neighbouring threads form a square too, so that both ways fill whole cache lines.

use rocke_arch::Arch;
use rocke_ir::{Axis, Val};

use crate::access::{Chunk, Tensors, widen};
use crate::class::{Class, Design, Stride};
use crate::evaluate::Evaluation;
use crate::geometry::{Geometry, alignment};
use crate::params::{ParamList, Params};
use crate::tile::Distribution;
use crate::{Dispatch, Formula, Machine, Spec};

/// Threads along each side of a workgroup.
const SIDE: u32 = 16;

#[derive(Clone, Copy, Debug)]
struct Transpose {
    /// The first of the two last axes. Those before it are a batch, and the counts of tiles follow them.
    down: usize,
    /// Elements along each side of a thread's block.
    width: u32,
}

/// The axis other than the last along which some input is contiguous, if both are long enough to be worth tiling.
pub(crate) fn crossing_axis(geometry: &Geometry) -> Option<usize> {
    let (last, is_long) = (geometry.sizes.len() - 1, |axis: usize| {
        geometry.sizes[axis] >= SIDE.into()
    });
    let scattered = geometry.tensors[..geometry.inputs]
        .iter()
        .filter(|input| input.view.strides[last] > 1);
    let mut axes =
        scattered.filter_map(|input| input.view.strides.iter().position(|&stride| stride == 1));
    axes.find(|&axis| is_long(axis) && is_long(last) && !geometry.general)
}

pub(crate) fn dispatch(
    mut geometry: Geometry,
    formula: Formula,
    crossing: usize,
    machine: Machine,
) -> Dispatch {
    geometry.insert_unit_axis(0);
    let (down, across) = (geometry.sizes.len() - 2, geometry.sizes.len() - 1);
    geometry.sizes[crossing + 1..across].rotate_left(1);
    geometry
        .tensors
        .iter_mut()
        .for_each(|tensor| tensor.view.strides[crossing + 1..across].rotate_left(1));

    // The formula is written out for each element of the block, so a long one gets a small block.
    let widest = geometry
        .vector_width()
        .min(if formula.terms().len() <= 4 { 8 } else { 4 });
    let width = widest.min(
        1 << (geometry.sizes[down] | geometry.sizes[across])
            .trailing_zeros()
            .min(3),
    );
    let tiles = [down, across].map(|axis| geometry.sizes[axis].div_ceil((SIDE * width).into()));
    let workgroups = geometry.extent(0..down) * tiles[0] * tiles[1];
    let mut class = geometry.class(formula, 0..across + 1, workgroups);
    for (operand, tensor) in class.operands.iter_mut().zip(&geometry.tensors) {
        if let Some(axis) = [across, down]
            .into_iter()
            .find(|&axis| operand.strides[axis] == Stride::One)
        {
            let others = (0..=across).filter(|&other| other != axis);
            operand.align = alignment(&tensor.view, others).min(width * operand.dtype.bytes());
        }
    }
    geometry.sizes.extend(tiles);
    Spec::launch(
        machine.arch,
        class,
        Transpose { down, width },
        &geometry,
        workgroups,
    )
    .into()
}

impl Design for Transpose {
    fn name(&self, class: &Class) -> String {
        format!("transpose_{}", class.operands[class.inputs].dtype)
    }

    fn threads(&self, _: Arch) -> u32 {
        SIDE * SIDE
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        params.extent(0..self.down, 1, None);
        (self.down..self.down + 2).for_each(|axis| params.extent(axis..axis + 1, self.width, None));
        params.divisors(1..self.down);
        params.divisors(self.down + 2..self.down + 4);
    }

    fn build<'k>(&self, _: Arch, params: &Params<'k>) {
        let (k, class, Transpose { down, width }) = (params.k, params.class, *self);
        let (rest, column) = params.divide(params.workgroup(), down + 3);
        let (batch, row) = params.divide(rest, down + 2);
        let steps = [
            [0, 1],
            [0, 2],
            [0, 4],
            [1, 0],
            [2, 0],
            [4, 0],
            [0, 8],
            [8, 0],
        ];
        let place = Distribution::deal(steps, SIDE * SIDE).origin(k.thread_id(Axis::X));
        let corner =
            [0, 1].map(|side| ([row, column][side] * SIDE + params.index(place[side])) * width);

        // The tensors along one side of the block, so many steps along the other.
        let line = |side: usize, step: u32| {
            let origin = |tensor| {
                let along_other =
                    (corner[1 - side] + step) * params.stride(tensor, down + 1 - side);
                params.advance(
                    tensor,
                    params.tensor(tensor),
                    params.locate(tensor, batch, 0..down) + along_other,
                )
            };
            let (origins, axes) = (
                (0..class.operands.len()).map(origin).collect(),
                down + side..down + side + 1,
            );
            (
                Tensors {
                    params,
                    origins,
                    phases: Vec::new(),
                    axes,
                    chunks_wrap: false,
                },
                Chunk::new(corner[side], width),
            )
        };
        let rows_of = |input: usize| -> Vec<Val<'k>> {
            let is_turned = matches!(
                class.operands[input].strides[down..],
                [Stride::One, Stride::Any]
            );
            let lines = (0..width).map(|step| line(usize::from(!is_turned), step));
            let lines: Vec<_> = lines
                .map(|(tensors, chunk)| tensors.load(input, chunk))
                .collect();
            let row = |index| {
                k.concat(
                    &lines
                        .iter()
                        .map(|column| column.at(index))
                        .collect::<Vec<_>>(),
                )
            };
            if is_turned {
                (0..width).map(row).collect()
            } else {
                lines
            }
        };

        let is_inside = batch.lt(params.extent(0..down))
            & corner[0].lt(params.size(down))
            & corner[1].lt(params.size(down + 1));
        k.when(is_inside, || {
            let inputs: Vec<_> = (0..class.inputs).map(rows_of).collect();
            for step in 0..width {
                let input =
                    |index: usize| widen(inputs[index][step as usize], class.operands[index].dtype);
                let (results, (tensors, chunk)) = (
                    Evaluation::new(params).compute(class.formula.outputs(), input),
                    line(1, step),
                );
                class
                    .outputs()
                    .zip(results)
                    .for_each(|(output, value)| tensors.store(output, chunk, value));
            }
        });
    }
}

//! Where a workgroup's tile is in each of a GEMM's tensors.

use rocke_arch::Scalar;
use rocke_ir::Val;
use rocke_tile::{COLUMNS, GlobalTile, IndexSpace, ROWS, clamped_to_i32, storage_type};

use super::layout::Axes;
use crate::tensor::{TensorId, Tensors};

/// A tile's place in the result.
#[derive(Clone, Copy)]
pub(super) struct TilePlace<'a, 'k> {
    pub tensors: &'a Tensors<'k>,
    pub axes: Axes,
    pub batch_space: &'a IndexSpace<'k>,
    pub batch: Val<'k>,
    /// Its first row and column.
    pub corner: [Val<'k>; 2],
    /// The row and the column before which it ends, if not sooner.
    pub ends: [Val<'k>; 2],
}

impl<'k> TilePlace<'_, 'k> {
    /// A tensor's part of it, along two of M, N and K. Each element serves `1 << row_shift` points
    /// of the first.
    pub fn window(&self, id: TensorId, axes: [usize; 2], row_shift: u32) -> GlobalTile<'k> {
        let tensor = &self.tensors[id];
        let mut elements = tensor.offset_of(self.batch_space, self.batch);
        let mut limits = [None; 2];
        for (side, axis) in axes
            .into_iter()
            .enumerate()
            .filter(|&(_, axis)| axis != self.axes.k())
        {
            let start = self.corner[axis - self.axes.m];
            elements = elements
                + start.lshr(if side == ROWS { row_shift } else { 0 }) * tensor.stride(axis);
            limits[side] = Some(clamped_to_i32(self.ends[axis - self.axes.m] - start));
        }
        GlobalTile {
            corner: tensor.advanced(elements).base,
            elem: storage_type(tensor.dtype),
            strides: axes.map(|axis| tensor.stride(axis).to(Scalar::I32) * tensor.dtype.bytes()),
            origin: [self.batch.builder().constant(Scalar::I32, 0); 2],
            limits,
            exists: None,
            axis: COLUMNS,
            width: tensor.width(),
        }
    }
}

//! A tensor of `[batch, head, position, feature]`, inside a kernel.

use rocke_arch::Scalar;
use rocke_ir::Val;
use rocke_tile::{COLUMNS, GlobalTile, StridedTensor, storage_type};

#[derive(Clone, Copy)]
pub(super) struct Tensor4<'k> {
    pub base: Val<'k>,
    pub dtype: Scalar,
    /// Bytes from one element to the next along each axis, as i64.
    pub strides: [Val<'k>; 4],
    /// How many neighbours along the last axis move at once.
    pub width: u32,
}

impl<'k> From<&StridedTensor<'k>> for Tensor4<'k> {
    fn from(tensor: &StridedTensor<'k>) -> Self {
        Tensor4 {
            base: tensor.base,
            dtype: tensor.dtype,
            strides: [0, 1, 2, 3].map(|axis| tensor.stride(axis) * tensor.dtype.bytes()),
            width: tensor.width(),
        }
    }
}

impl<'k> Tensor4<'k> {
    pub const BATCH: usize = 0;
    pub const HEAD: usize = 1;
    pub const POSITION: usize = 2;
    pub const FEATURE: usize = 3;

    /// The same tensor, seen from the element whose first coordinates are these.
    pub fn at(self, coordinates: &[Val<'k>]) -> Self {
        let along = |tensor: Self, (axis, &steps)| tensor.advanced(axis, steps);
        coordinates.iter().enumerate().fold(self, along)
    }

    /// The same tensor, seen from `steps` further along `axis`.
    pub fn advanced(self, axis: usize, steps: Val<'k>) -> Self {
        Tensor4 {
            base: self
                .base
                .offset(steps.to_unsigned(Scalar::I64) * self.strides[axis]),
            ..self
        }
    }

    /// With its last two axes swapped.
    pub fn transposed(self) -> Self {
        let [batch, head, row, column] = self.strides;
        Tensor4 {
            strides: [batch, head, column, row],
            width: 1,
            ..self
        }
    }

    /// Its first element.
    pub fn load(self) -> Val<'k> {
        self.base.load(storage_type(self.dtype))
    }

    /// The tile of its last two axes that starts at its first element.
    pub fn tile(self, origin: [Val<'k>; 2], limits: [Option<Val<'k>>; 2]) -> GlobalTile<'k> {
        GlobalTile {
            corner: self.base,
            elem: storage_type(self.dtype),
            strides: [Self::POSITION, Self::FEATURE].map(|axis| self.strides[axis].to(Scalar::I32)),
            origin,
            limits,
            exists: None,
            axis: COLUMNS,
            width: self.width,
        }
    }
}

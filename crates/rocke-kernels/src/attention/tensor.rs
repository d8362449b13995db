//! Tensors of up to four axes, as arguments and inside the kernel.

use rocke_arch::{Access, ParamKind, Scalar};
use rocke_ir::Val;

use crate::access::storage_type;
use crate::call::{Call, Inputs};
use crate::tile::GlobalTile;
use crate::{Arg, View};

impl Call {
    /// A tensor whose last axis is moved `width` elements at a time. Its strides are passed in bytes.
    pub(super) fn tensor(&mut self, name: &str, view: &View, width: u32, arg: Arg) {
        let access = if matches!(arg, Arg::Input(_)) {
            Access::Read
        } else {
            Access::ReadWrite
        };
        let (elem, bytes) = (view.dtype, view.dtype.bytes());
        self.add(
            name,
            ParamKind::Pointer {
                elem,
                access,
                align: width * bytes,
            },
            arg,
        );
        let passed = view.strides.len() - usize::from(width > 1);
        for (axis, &stride) in view.strides[..passed].iter().enumerate() {
            let kind = ParamKind::Scalar {
                ty: Scalar::I64,
                multiple_of: width * bytes,
                bounds: None,
            };
            self.add(
                &format!("{name}_step{axis}"),
                kind,
                Arg::I64(stride.wrapping_mul(bytes.into()) as i64),
            );
        }
    }
}

impl<'k> Inputs<'_, 'k> {
    pub(super) fn tensor(&self, name: &str) -> Tensor<'k> {
        self.optional(name)
            .unwrap_or_else(|| panic!("the call has no tensor `{name}`"))
    }

    pub(super) fn optional(&self, name: &str) -> Option<Tensor<'k>> {
        let ParamKind::Pointer { elem, align, .. } =
            self.params.iter().find(|it| it.name == name)?.kind
        else {
            return None;
        };
        let step = |axis| self.arguments.find(&format!("{name}_step{axis}"));
        let steps = [0, 1, 2, 3]
            .map(|axis| step(axis).unwrap_or_else(|| self.k.constant(Scalar::I64, elem.bytes())));
        Some(Tensor {
            base: self.get(name),
            dtype: elem,
            steps,
            width: align / elem.bytes(),
        })
    }
}

/// A tensor of up to four axes, inside the kernel.
#[derive(Clone, Copy)]
pub(super) struct Tensor<'k> {
    pub base: Val<'k>,
    pub dtype: Scalar,
    /// Bytes from one element to the next along each axis, as i64.
    pub steps: [Val<'k>; 4],
    /// How many neighbours along the last axis move at once.
    pub width: u32,
}

impl<'k> Tensor<'k> {
    /// The same tensor, seen from the element at these unsigned coordinates.
    pub fn from(self, coordinates: &[Val<'k>]) -> Tensor<'k> {
        let distances = coordinates
            .iter()
            .zip(self.steps)
            .map(|(at, step)| at.to_unsigned(Scalar::I64) * step);
        Tensor {
            base: distances.fold(self.base, Val::offset),
            ..self
        }
    }

    /// With its last two axes swapped.
    pub fn transposed(self) -> Tensor<'k> {
        let [batch, head, row, column] = self.steps;
        Tensor {
            steps: [batch, head, column, row],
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
            strides: [2, 3].map(|axis| self.steps[axis].to(Scalar::I32)),
            origin,
            limits,
            exists: None,
            axis: 1,
            width: self.width,
        }
    }
}

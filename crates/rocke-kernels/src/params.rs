//! A library kernel's parameters. One list gives the signature, the values in the kernel and a launch's arguments.

use std::ops::Range;

use rocke_arch::{Access, Param, ParamKind, Scalar};
use rocke_ir::{Axis, Builder, Val};

use crate::Arg;
use crate::class::{Class, Skew, Stride};
use crate::geometry::Geometry;
use crate::spec::Arguments;

/// The most workgroups along X. HIP counts an axis's threads in 32 bits, so more than this go on along Y.
pub(crate) const GRID_ROW: u64 = 1 << 21;

pub(crate) fn grid(workgroups: u64) -> [u32; 3] {
    [
        workgroups.min(GRID_ROW) as u32,
        workgroups.div_ceil(GRID_ROW) as u32,
        1,
    ]
}

/// What a parameter holds.
#[derive(Clone, Debug, PartialEq)]
enum Slot {
    Tensor(usize),
    Scratch,
    BadIndexWord,
    Stride {
        tensor: usize,
        axis: usize,
    },
    Scalar(usize),
    Extent(Range<usize>),
    /// With `Shift`, turns division by an axis's size into a multiplication.
    Magic(usize),
    Shift(usize),
}

pub(crate) struct ParamList<'a> {
    class: &'a Class,
    slots: Vec<(Slot, ParamKind)>,
}

impl<'a> ParamList<'a> {
    pub fn new(class: &'a Class) -> Self {
        let mut list = ParamList {
            class,
            slots: Vec::new(),
        };
        for (tensor, operand) in class.operands.iter().enumerate() {
            let access = if tensor < class.inputs {
                Access::Read
            } else {
                Access::Write
            };
            list.add(
                Slot::Tensor(tensor),
                ParamKind::Pointer {
                    elem: operand.dtype,
                    access,
                    align: operand.align,
                },
            );
        }
        for (tensor, operand) in class.operands.iter().enumerate() {
            let multiple_of = if operand.skew == Skew::None {
                operand.align / operand.dtype.bytes()
            } else {
                1
            };
            for axis in
                (0..operand.strides.len()).filter(|&axis| operand.strides[axis] == Stride::Any)
            {
                list.add(Slot::Stride { tensor, axis }, list.index(multiple_of, None));
            }
        }
        (0..class.scalars)
            .for_each(|index| list.add(Slot::Scalar(index), ParamKind::scalar(Scalar::F32)));
        list
    }

    /// The number of points along `axes`, with what the kernel assumes about it.
    pub fn extent(&mut self, axes: Range<usize>, multiple_of: u32, bounds: Option<(i64, i64)>) {
        self.add(Slot::Extent(axes), self.index(multiple_of, bounds));
    }

    /// The dispatch's scratch memory, as f32.
    pub fn scratch(&mut self) {
        self.add(
            Slot::Scratch,
            ParamKind::pointer(Scalar::F32, Access::ReadWrite),
        );
    }

    /// Where to report a bad index.
    pub fn bad_index_word(&mut self) {
        self.add(Slot::BadIndexWord, crate::BAD_INDEX_WORD);
    }

    /// What [`Params::divide`] needs for each of `axes`.
    pub fn divisors(&mut self, axes: Range<usize>) {
        for axis in axes {
            self.extent(axis..axis + 1, 1, None);
            self.add(
                Slot::Magic(axis),
                ParamKind::scalar(self.class.index_type()),
            );
            self.add(
                Slot::Shift(axis),
                ParamKind::scalar(self.class.index_type()),
            );
        }
    }

    fn index(&self, multiple_of: u32, bounds: Option<(i64, i64)>) -> ParamKind {
        let ty = self.class.index_type();
        ParamKind::Scalar {
            ty,
            multiple_of,
            bounds: bounds.or(Some((0, ty.truncate(u64::MAX).wrapping_shr(1) as i64))),
        }
    }

    fn add(&mut self, slot: Slot, kind: ParamKind) {
        if !self.slots.iter().any(|(known, _)| *known == slot) {
            self.slots.push((slot, kind));
        }
    }

    pub fn signature(&self) -> Vec<Param> {
        let tensor_name = |tensor: usize| match tensor.checked_sub(self.class.inputs) {
            None => format!("in{tensor}"),
            Some(output) => format!("out{output}"),
        };
        let name = |slot: &Slot| match slot {
            Slot::Tensor(tensor) => tensor_name(*tensor),
            Slot::BadIndexWord => "bad_index".to_owned(),
            Slot::Scratch => "scratch".to_owned(),
            Slot::Stride { tensor, axis } => format!("{}_stride{axis}", tensor_name(*tensor)),
            Slot::Scalar(index) => format!("scalar{index}"),
            Slot::Extent(axes) if axes.len() == 1 => format!("size{}", axes.start),
            Slot::Extent(axes) => format!("size{}_to_{}", axes.start, axes.end - 1),
            Slot::Magic(axis) => format!("size{axis}_magic"),
            Slot::Shift(axis) => format!("size{axis}_shift"),
        };
        self.slots
            .iter()
            .map(|(slot, kind)| Param {
                name: name(slot),
                kind: *kind,
            })
            .collect()
    }

    pub fn arguments(&self, geometry: &Geometry) -> Vec<Arg> {
        let index = |value: u64| {
            if self.class.wide {
                Arg::I64(value as i64)
            } else {
                Arg::I32(value as i32)
            }
        };
        let divisor =
            |axis: usize| reciprocal(geometry.sizes[axis], self.class.index_type().bits());
        let argument = |(slot, _): &(Slot, ParamKind)| match slot {
            Slot::Tensor(tensor) => geometry.tensors[*tensor].arg,
            Slot::BadIndexWord => Arg::BadIndexWord,
            Slot::Scratch => Arg::Scratch(0),
            Slot::Stride { tensor, axis } => index(geometry.tensors[*tensor].view.strides[*axis]),
            Slot::Scalar(index) => Arg::F32(geometry.scalars[*index]),
            Slot::Extent(axes) => index(geometry.extent(axes.clone())),
            Slot::Magic(axis) => index(divisor(*axis).0),
            Slot::Shift(axis) => index(divisor(*axis).1.into()),
        };
        self.slots.iter().map(argument).collect()
    }

    pub fn bind(self, arguments: &Arguments<'a>) -> Params<'a> {
        let values = self
            .slots
            .into_iter()
            .map(|(slot, _)| slot)
            .zip(arguments.all())
            .collect();
        Params {
            k: arguments.k,
            class: self.class,
            values,
            first_workgroup: arguments.first_workgroup,
        }
    }
}

/// The `magic` and `shift` for which `n / divisor = (mul_hi(n, magic) + n) >> shift`, for any `n` that is not
/// negative in `bits` bits: Granlund and Montgomery's method.
fn reciprocal(divisor: u64, bits: u32) -> (u64, u32) {
    let divisor = u128::from(divisor.max(1));
    let shift = divisor.next_power_of_two().ilog2();
    (
        ((((1 << shift) - divisor) << bits) / divisor + 1) as u64,
        shift,
    )
}

/// The parameters, inside the kernel.
pub(crate) struct Params<'k> {
    pub k: &'k Builder,
    pub class: &'k Class,
    values: Vec<(Slot, Val<'k>)>,
    first_workgroup: Option<Val<'k>>,
}

impl<'k> Params<'k> {
    fn get(&self, slot: Slot) -> Val<'k> {
        self.values
            .iter()
            .find(|(known, _)| *known == slot)
            .expect("a design declares what it reads")
            .1
    }

    pub fn tensor(&self, tensor: usize) -> Val<'k> {
        self.get(Slot::Tensor(tensor))
    }

    pub fn scratch(&self) -> Val<'k> {
        self.get(Slot::Scratch)
    }

    pub fn bad_index_word(&self) -> Val<'k> {
        self.get(Slot::BadIndexWord)
    }

    pub fn scalar(&self, index: usize) -> Val<'k> {
        self.get(Slot::Scalar(index))
    }

    pub fn extent(&self, axes: Range<usize>) -> Val<'k> {
        self.get(Slot::Extent(axes))
    }

    pub fn size(&self, axis: usize) -> Val<'k> {
        self.extent(axis..axis + 1)
    }

    /// A 32-bit count as an index.
    pub fn index(&self, value: Val<'k>) -> Val<'k> {
        value.to_unsigned(self.class.index_type())
    }

    /// This workgroup's number. In a wide kernel it may be past the last one that was asked for.
    pub fn workgroup(&self) -> Val<'k> {
        let x = self.k.block_id(Axis::X);
        let x = self.index(self.first_workgroup.map_or(x, |first| x - first));
        if self.class.wide {
            self.index(self.k.block_id(Axis::Y)) * GRID_ROW + x
        } else {
            x
        }
    }

    /// Runs `body` if this workgroup is one that was asked for, which in a narrow kernel all are.
    pub fn if_asked_for(&self, is_asked_for: Val<'k>, body: impl FnOnce()) {
        if self.class.wide {
            self.k.when(is_asked_for, body)
        } else {
            body()
        }
    }

    /// The stride in elements, for any axis that is not packed.
    pub fn stride(&self, tensor: usize, axis: usize) -> Val<'k> {
        match self.class.operands[tensor].strides[axis] {
            Stride::Zero => self.k.constant(self.class.index_type(), 0),
            Stride::One => self.k.constant(self.class.index_type(), 1),
            Stride::Packed | Stride::Any => self.get(Slot::Stride { tensor, axis }),
        }
    }

    /// The quotient and the remainder by the size of `axis`.
    pub fn divide(&self, index: Val<'k>, axis: usize) -> (Val<'k>, Val<'k>) {
        let quotient =
            (index.mul_hi(self.get(Slot::Magic(axis))) + index).lshr(self.get(Slot::Shift(axis)));
        (quotient, index - quotient * self.size(axis))
    }

    /// How many elements into `tensor` the point is that has the number `index` along `axes`.
    pub fn locate(&self, tensor: usize, mut index: Val<'k>, axes: Range<usize>) -> Val<'k> {
        if self.class.operands[tensor].strides[axes.start] == Stride::Packed {
            return index;
        }
        let mut elements = index.like(0);
        for axis in (axes.start + 1..axes.end).rev() {
            let (outer, coordinate) = self.divide(index, axis);
            (index, elements) = (outer, elements + coordinate * self.stride(tensor, axis));
        }
        elements + index * self.stride(tensor, axes.start)
    }

    /// `pointer`, moved by so many elements of `tensor`.
    pub fn advance(&self, tensor: usize, pointer: Val<'k>, elements: Val<'k>) -> Val<'k> {
        pointer.offset(elements * self.class.operands[tensor].dtype.bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::reciprocal;

    #[test]
    fn multiplying_by_the_reciprocal_divides() {
        for bits in [32, 64] {
            let most = (1u64 << (bits - 1)) - 1;
            for divisor in [1, 2, 3, 7, 641, 4096, 50257, most / 2 + 1, most] {
                let (magic, shift) = reciprocal(divisor, bits);
                for n in [
                    0,
                    1,
                    divisor - 1,
                    divisor,
                    most / divisor * divisor - 1,
                    most,
                ] {
                    let high = ((u128::from(n) * u128::from(magic)) >> bits) as u64;
                    assert_eq!(
                        (high + n) >> shift,
                        n / divisor,
                        "{n} / {divisor} in {bits} bits"
                    );
                }
            }
        }
    }
}

//! Ops on the bytes and halves that are packed in a 32-bit register.

use rocke_arch::Scalar;

use crate::typed::{Byte, Elem, Half};
use crate::{Opcode, Operand, Signedness, Type, Val};

/// Byte permutes.
impl<'k, T: Elem> Val<'k, T> {
    /// Picks four of the eight bytes of `self` and `high`, each of which has 32 bits:
    /// [`Opcode::PermuteBytes`].
    ///
    /// ```text
    ///    high       self        selector        result
    /// [h g f e]  [d c b a]    0x07_00_04_01    [h a e b]
    ///  7 6 5 4    3 2 1 0
    /// ```
    ///
    /// With a table in the two operands and codes in `selector`, it looks up four codes at once.
    #[track_caller]
    pub fn permute_bytes(self, high: impl Operand<'k, T>, selector: impl Operand<'k>) -> Self {
        let k = self.builder();
        let args = [
            self.bitcast(Scalar::I32),
            self.like(high).bitcast(Scalar::I32),
            selector.into_val(k, Type::I32).bitcast(Scalar::I32),
        ];
        let picked = k.op(Opcode::PermuteBytes, &[], &args, Type::I32);
        picked.bitcast(self.ty().elem()).assume()
    }
}

/// Dot products of bytes.
impl<'k, T: Byte> Val<'k, T> {
    /// `accumulator + Σ self[i] * other[i]`, with one [`Opcode::Dot4`] for every four elements.
    /// Each side is signed unless it is of `u8`.
    ///
    /// ```
    /// rocke_ir::kernel!("dot", 1, |k, codes: u32, x: i32, out: &mut [i32]| {
    ///     out.store(0, codes.reinterpret::<u8>().dot4(x.reinterpret::<i8>(), 0));
    /// });
    /// ```
    #[track_caller]
    pub fn dot4<U: Byte>(
        self,
        other: Val<'k, U>,
        accumulator: impl Operand<'k, i32>,
    ) -> Val<'k, i32> {
        let k = self.builder();
        let mut sum = accumulator.into_val(k, Type::I32);
        if !self.require_groups("dot4", "bytes", other.ty(), 4, &[Scalar::I8]) {
            return sum;
        }
        let signs = [signedness::<T>() as u64, signedness::<U>() as u64];
        let left = self.bitcast(Scalar::I32);
        let right = other.bitcast(Scalar::I32);
        for word in 0..left.ty().count() {
            let args = [left.at(word), right.at(word), sum.dynamic()];
            sum = k.op(Opcode::Dot4, &signs, &args, Type::I32).assume();
        }
        sum
    }
}

/// The MX formats.
impl<'k> Val<'k> {
    /// These four bytes of fp8, or of E2M1 pairs if they are i8, times `scale`: [`Opcode::WidenScaled`].
    #[track_caller]
    pub fn widen_scaled(self, scale: Val<'k>, to: Scalar) -> Val<'k> {
        let len = if self.ty().elem() == Scalar::I8 { 8 } else { 4 };
        self.builder().op(
            Opcode::WidenScaled,
            &[],
            &[self, scale],
            Type::Data(to, len),
        )
    }
}

/// Dot products of 16-bit floats.
impl<'k, T: Half> Val<'k, T> {
    /// `accumulator + Σ self[i] * other[i]`, with one [`Opcode::Dot2`] for every two elements.
    #[track_caller]
    pub fn dot2(
        self,
        other: impl Operand<'k, T>,
        accumulator: impl Operand<'k, f32>,
    ) -> Val<'k, f32> {
        let k = self.builder();
        let other = self.like(other);
        let mut sum = accumulator.into_val(k, Type::F32);
        if !self.require_groups(
            "dot2",
            "f16 or bf16",
            other.ty(),
            2,
            &[Scalar::F16, Scalar::Bf16],
        ) {
            return sum;
        }
        for start in (0..self.ty().count()).step_by(2) {
            let args = [
                self.slice(start, 2).dynamic(),
                other.slice(start, 2).dynamic(),
                sum.dynamic(),
            ];
            sum = k.op(Opcode::Dot2, &[], &args, Type::F32).assume();
        }
        sum
    }
}

impl<T: Elem> Val<'_, T> {
    #[track_caller]
    fn require_groups(
        self,
        op: &str,
        what: &str,
        other: Type,
        group: u32,
        elems: &[Scalar],
    ) -> bool {
        let ty = self.ty();
        let fits = ty == other
            && ty.holds(|elem| elems.contains(&elem))
            && ty.count().is_multiple_of(group);
        self.builder().require(fits, || {
            format!(
                "`{op}` takes two vectors of {what} of one type, whose length is a multiple of \
                 {group}; but here they are {ty} and {other}"
            )
        })
    }
}

fn signedness<T: Elem>() -> Signedness {
    if T::IS_UNSIGNED {
        Signedness::Unsigned
    } else {
        Signedness::Signed
    }
}

//! Division by a number that the host knows, after Granlund and Montgomery:
//!
//! ```text
//! shift = ceil(log2(d))      magic = floor(2^bits * (2^shift - d) / d) + 1
//! n / d = (mul_hi(n, magic) + n) >> shift            for any n that is not negative
//! ```

use rocke_ir::Val;

/// A divisor with its magic number and shift, all three of them arguments of the kernel.
#[derive(Clone, Copy)]
pub struct Divisor<'k> {
    /// The divisor itself.
    pub value: Val<'k>,
    /// From [`Divisor::magic`].
    pub magic: Val<'k>,
    /// From [`Divisor::shift`].
    pub shift: Val<'k>,
}

impl<'k> Divisor<'k> {
    /// The quotient and the remainder.
    pub fn div_rem(self, n: Val<'k>) -> (Val<'k>, Val<'k>) {
        let quotient = (n.mul_hi(self.magic) + n).lshr(self.shift);
        (quotient, n - quotient * self.value)
    }

    /// The magic number for integers of 32 or 64 `bits`.
    pub fn magic(divisor: u64, bits: u32) -> u64 {
        let power = 1u128 << Self::shift(divisor);
        let divisor = u128::from(divisor.max(1));
        (((power - divisor) << bits) / divisor + 1) as u64
    }

    /// The shift.
    pub fn shift(divisor: u64) -> u32 {
        u128::from(divisor).next_power_of_two().ilog2()
    }
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn multiplying_by_the_magic_number_divides() {
        for bits in [32, 64] {
            let most = (1u64 << (bits - 1)) - 1;
            for divisor in [1, 2, 3, 7, 641, 4096, 50257, most / 2 + 1, most] {
                let magic = Divisor::magic(divisor, bits);
                for n in [
                    0,
                    1,
                    divisor - 1,
                    divisor,
                    most / divisor * divisor - 1,
                    most,
                ] {
                    let high = ((u128::from(n) * u128::from(magic)) >> bits) as u64;
                    let quotient = (high + n) >> Divisor::shift(divisor);
                    assert_eq!(quotient, n / divisor, "{n} / {divisor} in {bits} bits");
                }
            }
        }
    }
}

//! Floating-point rules, written once for f16, f32 and f64.

use std::ops::{Add, Mul, Sub};

use half::f16;

use super::value::Lane;

pub(crate) trait Float:
    Lane + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    const FRACTION_BITS: u32;
    const SIGN: u64;
    const EXPONENT: u64 = Self::SIGN - (1 << Self::FRACTION_BITS);
    const QUIET: u64 = 1 << (Self::FRACTION_BITS - 1);
    /// The integer that `ldexp` takes and `frexp_exp` gives.
    type Exponent: Lane + Into<i32>;

    fn wide(self) -> f64;
    /// Rounds once, to nearest even.
    fn narrow(value: f64) -> Self;
    fn fma(self, b: Self, c: Self) -> Self;

    #[inline(always)]
    fn nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    #[inline(always)]
    fn signalling(self) -> bool {
        self.nan() & (self.bits() & Self::QUIET == 0)
    }

    #[inline(always)]
    fn quiet(self) -> Self {
        Self::with_bits(self.bits() | Self::QUIET)
    }

    #[inline(always)]
    fn negative(self) -> bool {
        self.bits() & Self::SIGN != 0
    }

    /// The biased exponent field.
    fn exponent(self) -> i32 {
        ((self.bits() & Self::EXPONENT) >> Self::FRACTION_BITS) as i32
    }

    /// A subnormal becomes the zero of its sign.
    #[inline(always)]
    fn flushed(self) -> Self {
        if self.bits() & Self::EXPONENT == 0 {
            Self::with_bits(self.bits() & Self::SIGN)
        } else {
            self
        }
    }

    fn ldexp(self, exponent: i32) -> Self {
        Self::narrow(libm::scalbn(self.wide(), exponent))
    }
}

macro_rules! native_float {
    ($float:ident $bits:ident) => {
        impl Float for $float {
            const FRACTION_BITS: u32 = $float::MANTISSA_DIGITS - 1;
            const SIGN: u64 = 1 << ($bits::BITS - 1);
            type Exponent = i32;

            #[inline(always)]
            fn wide(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn narrow(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn fma(self, b: Self, c: Self) -> Self {
                self.mul_add(b, c)
            }
        }
    };
}

native_float!(f32 u32);
native_float!(f64 u64);

impl Float for f16 {
    const FRACTION_BITS: u32 = 10;
    const SIGN: u64 = 1 << 15;
    type Exponent = i16;

    #[inline]
    fn wide(self) -> f64 {
        widen(self).into()
    }

    /// Goes through an f32 rounded to odd, which keeps the second rounding from seeing a false tie.
    fn narrow(value: f64) -> Self {
        let nearest = value as f32;
        let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
        f16::from_f32(f32::from_bits(
            toward_zero | u32::from(f64::from(nearest) != value),
        ))
    }

    fn fma(self, b: Self, c: Self) -> Self {
        Self::narrow(self.wide() * b.wide() + c.wide())
    }
}

/// The same as `f16::to_f32`, without the run-time dispatch that keeps a loop from vectorising.
#[inline(always)]
pub(crate) fn widen(x: f16) -> f32 {
    let (sign, magnitude) = (
        u32::from(x.to_bits() & 0x8000),
        u32::from(x.to_bits() & 0x7fff),
    );
    let subnormal = (magnitude as i32 as f32 / 16_777_216.0).to_bits();
    let quiet = u32::from(magnitude > 0x7c00) << 22;
    let rebias = if magnitude >= 0x7c00 {
        255 - 31
    } else {
        127 - 15
    };
    f32::from_bits(
        sign << 16
            | if magnitude < 0x400 {
                subnormal
            } else {
                ((magnitude << 13) + (rebias << 23)) | quiet
            },
    )
}

pub(crate) fn f16_toward_zero(value: f32) -> f16 {
    let nearest = f16::from_f32(value);
    f16::from_bits(nearest.to_bits() - u16::from(nearest.to_f32().abs() > value.abs()))
}

/// What a minimum or maximum does with a NaN operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nans {
    Ignore,
    /// IEEE mode before RDNA 4: only a signalling NaN gives NaN.
    IgnoreQuiet,
    Propagate,
}

impl Nans {
    /// The greater or the lesser operand, with -0 below +0.
    #[inline(always)]
    pub fn pick<T: Float>(self, greater: bool, a: T, b: T) -> T {
        let signals = (self == Self::IgnoreQuiet) & (a.signalling() | b.signalling());
        let gives_nan =
            a.nan() & b.nan() | signals | (self == Self::Propagate) & (a.nan() | b.nan());
        let a_is_greater = (a > b) | (a == b) & b.negative();
        if gives_nan {
            if a.nan() { a.quiet() } else { b.quiet() }
        } else if b.nan() | !a.nan() & (a_is_greater == greater) {
            a
        } else {
            b
        }
    }

    pub fn median<T: Float>(self, a: T, b: T, c: T) -> T {
        let (min, max) = (|a, b| self.pick(false, a, b), |a, b| self.pick(true, a, b));
        if a.nan() || b.nan() || c.nan() {
            min(min(a, b), c)
        } else {
            max(min(a, b), min(max(a, b), c))
        }
    }
}

/// The bit that `v_cmp_class` tests.
pub(crate) fn class<T: Float>(x: T) -> u32 {
    let from_zero = match x.bits() & !T::SIGN {
        _ if x.nan() => return u32::from(!x.signalling()),
        0 => 0,
        magnitude if magnitude == T::EXPONENT => 3,
        _ => 1 + u32::from(x.exponent() > 0),
    };
    if x.negative() {
        5 - from_zero
    } else {
        6 + from_zero
    }
}

/// Stays below 1 even when `x - floor(x)` rounds up to it.
pub(crate) fn fract<T: Float>(x: T) -> T {
    let (fraction, one) = (T::narrow(x.wide() - x.wide().floor()), T::narrow(1.0));
    if fraction == one {
        T::with_bits(one.bits() - 1)
    } else {
        fraction
    }
}

/// The sine of `turns` whole turns, exact at each quarter.
pub(crate) fn sin_turns(turns: f64) -> f64 {
    let near = if turns == 0.0 {
        turns
    } else {
        turns - turns.round_ties_even()
    };
    let folded = if near.abs() > 0.25 {
        0.5f64.copysign(near) - near
    } else {
        near
    };
    (folded * std::f64::consts::TAU).sin()
}

pub(crate) fn cos_turns(turns: f64) -> f64 {
    sin_turns(0.25 - (turns - turns.round_ties_even()).abs())
}

/// The power of two by which a division's operands are moved away from the ends of the range.
fn division_scale<T: Float>() -> i32 {
    if T::TY.bits() == 64 { 128 } else { 64 }
}

/// Scales `x`, which is one of the other two, and says whether `v_div_fmas` must scale the quotient back.
///
/// Where both the reciprocal and the quotient are subnormal, the guides' pseudocode scales the denominator up.
/// That overflows; only scaling it down gives the correctly rounded division that the sequence is for.
pub(crate) fn div_scale<T: Float>(x: T, denominator: T, numerator: T) -> (T, bool) {
    let scale = division_scale::<T>();
    let (near_overflow, tiny) = if scale == 128 { (768, 53) } else { (96, 23) };
    let (n, d) = (numerator.wide(), denominator.wide());
    let is_subnormal = |value: f64| value.abs() < T::with_bits(1 << T::FRACTION_BITS).wide();
    let only = |operand: T, scale: i32| (if x == operand { x.ldexp(scale) } else { x }, true);
    if n == 0.0 || d == 0.0 {
        (T::narrow(f64::NAN), false)
    } else if numerator.exponent() - denominator.exponent() >= near_overflow {
        only(denominator, scale)
    } else if is_subnormal(d) {
        (x.ldexp(scale), false)
    } else {
        match (is_subnormal(1.0 / d), is_subnormal(n / d)) {
            (true, true) => only(denominator, -scale),
            (true, false) => (x.ldexp(-scale), false),
            (false, true) => only(numerator, scale),
            (false, false) => (
                if numerator.exponent() <= tiny {
                    x.ldexp(scale)
                } else {
                    x
                },
                false,
            ),
        }
    }
}

/// `a * b + c`, scaled back in the direction that `c` shows, and rounded once.
pub(crate) fn div_fmas<T: Float>(a: T, b: T, c: T, scaled: bool) -> T {
    let (sum, scale) = (a.fma(b, c), division_scale::<T>());
    if !scaled {
        return sum;
    } else if c.wide().abs() >= 2.0 {
        return sum.ldexp(scale);
    }
    // A subnormal result is rounded a second time. At a tie, the first rounding's error decides.
    let nearest = sum.ldexp(-scale).ldexp(scale);
    let (other, error) = (sum + (sum - nearest), a.fma(b, c - sum).wide());
    let is_tie = other != nearest && other.ldexp(-scale).ldexp(scale) == other;
    let other_is_nearer = is_tie && error != 0.0 && (error > 0.0) == (other > nearest);
    (if other_is_nearer { other } else { sum }).ldexp(-scale)
}

/// Gives a quotient its sign, and settles the cases that the iteration cannot.
pub(crate) fn div_fixup<T: Float>(quotient: T, denominator: T, numerator: T) -> T {
    let (q, d, n) = (quotient.wide(), denominator.wide(), numerator.wide());
    let is_special = |x: f64| x == 0.0 || !x.is_finite();
    // f16 is divided in f32, where it cannot leave the range.
    let out_of_range = T::TY.bits() > 16 && is_special(T::narrow(n / d).wide());
    T::narrow(if is_special(n) || is_special(d) || out_of_range {
        n / d
    } else {
        q.copysign(n / d)
    })
}

/// The first 1201 bits of 2/pi.
#[rustfmt::skip]
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9_836e_4e44_1529, 0xfc27_57d1_f534_ddc0, 0xdb62_9599_3c43_9041, 0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0, 0x0649_2eea_09d1_921c, 0xfe1d_eb1c_b129_a73e, 0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41, 0x3991_d639_8353_39f4, 0x9c84_5f8b_bdf9_283b, 0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f, 0x6d36_7ecf_27cb_09b7, 0x4f46_3f66_9e5f_ea2d, 0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea, 0x6bfb_5fb1_1f8d_5d08, 0x5603_3046_fc7b_0000,
];

/// The 53 bits of 2/pi that reducing `x` needs at this step.
pub(crate) fn trig_preop(x: f64, step: u32) -> f64 {
    let skipped = (step & 31) as i32 * 53 + (x.exponent() - 1077).max(0);
    let word =
        |ahead: usize| u128::from(*TWO_OVER_PI.get(skipped as usize / 64 + ahead).unwrap_or(&0));
    let bits = (word(0) << 64 | word(1)) << (skipped % 64) >> (128 - 53);
    (bits as f64).ldexp(if x.exponent() >= 1968 { 128 } else { 0 } - 53 - skipped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widening_agrees_with_the_half_crate() {
        for x in (0..=u16::MAX).map(f16::from_bits) {
            assert_eq!(widen(x).to_bits(), x.to_f32().to_bits());
        }
    }

    #[test]
    fn trig_preop_walks_along_two_over_pi() {
        let [first, second] = [0, 1].map(|step| trig_preop(1.0, step));
        assert_eq!(first + second, std::f64::consts::FRAC_2_PI);
        assert!(second > 0.0 && second < f64::EPSILON / 2.0);
    }
}

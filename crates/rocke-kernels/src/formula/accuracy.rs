//! How exact a formula's functions and sums are.

use rocke_arch::Scalar;

/// How exact a function has to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Accuracy {
    /// A few ulp of f32.
    Full,
    /// Enough for a result that is rounded to 16 bits.
    Fast,
    /// Like `Fast`, and a result that is subnormal in f32 may be flushed to zero.
    Flushing,
}

impl Accuracy {
    /// The least that a result of this type needs. bf16 has f32's subnormals, and f16 ends far
    /// above them.
    pub fn for_type(dtype: Scalar) -> Accuracy {
        match dtype {
            Scalar::F16 => Accuracy::Flushing,
            Scalar::Bf16 => Accuracy::Fast,
            _ => Accuracy::Full,
        }
    }
}

/// The share of an f32 sum that its additions' rounding can account for: 8 ulp.
pub const SUM_NOISE: f32 = 8.0 * f32::EPSILON;

/// How far off the f32 mean of `length` equal values of a 16-bit type can be, as a share of it.
pub fn mean_noise(dtype: Scalar, length: u64) -> f32 {
    // While the sum has bits to spare it is exact, and only the division rounds.
    let is_exact = length as f64 <= dtype.epsilon() / f64::from(f32::EPSILON);
    if is_exact { f32::EPSILON } else { SUM_NOISE }
}

//! The scalar arguments of a region.

use rocke_arch::Scalar;
use rocke_kernels::mean_noise;

use crate::size::{Size, Sizes};

/// A number that depends on sizes, and so is a kernel's argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RuntimeScalar {
    Size(Size),
    /// See [`mean_noise`].
    MeanNoise {
        length: Size,
        dtype: Scalar,
    },
    /// `1 / size`.
    OneOver(Size),
    /// `max(length - correction, 0)`. The correction is an f64's bits.
    Count {
        length: Size,
        correction: u64,
    },
}

impl RuntimeScalar {
    pub(crate) fn eval(&self, sizes: &Sizes) -> f32 {
        match self {
            Self::Size(size) => size.eval(sizes) as f32,
            Self::MeanNoise { length, dtype } => mean_noise(*dtype, length.count(sizes)),
            Self::OneOver(size) => (size.eval(sizes) as f64).recip() as f32,
            Self::Count { length, correction } => {
                (length.eval(sizes) as f64 - f64::from_bits(*correction)).max(0.0) as f32
            }
        }
    }
}

//! Tensors in host memory.

use std::fmt;

use rocke_arch::Scalar;

use crate::size::bracketed;

/// A tensor in host memory: row-major and little-endian, as a device holds it.
#[derive(Clone, PartialEq, Eq)]
pub struct HostTensor {
    dtype: Scalar,
    shape: Vec<u64>,
    bytes: Vec<u8>,
}

/// Data whose length does not match its type and shape.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{bytes} bytes of data do not make a tensor of type {dtype}{}",
    bracketed(shape)
)]
pub struct WrongLength {
    /// The element type.
    pub dtype: Scalar,
    /// The shape.
    pub shape: Vec<u64>,
    /// How much data there was.
    pub bytes: usize,
}

impl HostTensor {
    /// Takes the elements' encoded bytes.
    pub fn from_bytes(dtype: Scalar, shape: &[u64], bytes: Vec<u8>) -> Result<Self, WrongLength> {
        let needed = shape
            .iter()
            .copied()
            .fold(u64::from(dtype.bytes()), u64::saturating_mul);
        if needed != bytes.len() as u64 {
            return Err(WrongLength {
                dtype,
                shape: shape.to_vec(),
                bytes: bytes.len(),
            });
        }
        Ok(Self {
            dtype,
            shape: shape.to_vec(),
            bytes,
        })
    }

    /// Rounds each value to `dtype`.
    pub fn from_values(
        dtype: Scalar,
        shape: &[u64],
        values: impl IntoIterator<Item = impl Into<f64>>,
    ) -> Result<Self, WrongLength> {
        let width = dtype.bytes() as usize;
        let values = values.into_iter();
        let mut bytes = Vec::with_capacity(values.size_hint().0 * width);
        for (position, value) in values.enumerate() {
            rocke_arch::host::checkpoint_at(position, 1);
            bytes.extend_from_slice(&dtype.encode(value.into()).to_le_bytes()[..width]);
        }
        Self::from_bytes(dtype, shape, bytes)
    }

    /// Rounds `value(i)` to `dtype` for each row-major position `i`.
    pub fn from_fn(dtype: Scalar, shape: &[u64], value: impl FnMut(usize) -> f64) -> Self {
        let count = shape.iter().copied().fold(1, u64::saturating_mul) as usize;
        Self::from_values(dtype, shape, (0..count).map(value))
            .expect("there is a value for each element")
    }

    /// The element type.
    pub fn dtype(&self) -> Scalar {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The encoded elements.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements as numbers, in row-major order.
    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> + Clone {
        self.bytes
            .chunks_exact(self.dtype.bytes() as usize)
            .map(|element| {
                let mut bits = [0; 8];
                bits[..element.len()].copy_from_slice(element);
                self.dtype.decode(u64::from_le_bytes(bits))
            })
    }

    /// The same tensor with each element rounded to `dtype`.
    pub fn cast(&self, dtype: Scalar) -> Self {
        Self::from_values(dtype, &self.shape, self.values()).expect("the shape is unchanged")
    }

    /// The same bytes, read as elements of `dtype`. It fails unless those have the same size.
    pub fn reinterpret(self, dtype: Scalar) -> Result<Self, WrongLength> {
        Self::from_bytes(dtype, &self.shape, self.bytes)
    }

    /// Whether values of type `given` may stand for ones of `wanted`, as f32 does for the types
    /// that NumPy lacks.
    pub fn may_stand_in(given: Scalar, wanted: Scalar) -> bool {
        given == Scalar::F32 && (matches!(wanted, Scalar::Bf16 | Scalar::F8E8M0) || wanted.is_fp8())
    }

    /// The tensor of type `wanted` that this [may stand in](Self::may_stand_in) for, if every value
    /// is exact in that.
    pub fn standing_for(&self, wanted: Scalar) -> Option<Self> {
        let is_exact = |value: f64| value.is_nan() || wanted.round(value) == value;
        (Self::may_stand_in(self.dtype, wanted) && self.values().all(is_exact))
            .then(|| self.cast(wanted))
    }
}

/// The type and shape, as in `f16[100, 512]`.
impl fmt::Display for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, bracketed(&self.shape))
    }
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let more = if self.values().len() > SHOWN {
            " ..."
        } else {
            ""
        };
        write!(
            f,
            "{self} {:?}{more}",
            self.values().take(SHOWN).collect::<Vec<_>>()
        )
    }
}

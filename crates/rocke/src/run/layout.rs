//! How a caller's tensor lies in memory.

use std::fmt;

use rocke_arch::Scalar;
use rocke_fusion::HostTensor;
use smallvec::SmallVec;

use crate::Operand;

/// The element type, the shape and the strides of a tensor.
///
/// ```
/// use rocke::{Layout, Scalar};
///
/// let columns = Layout::strided(Scalar::F16, &[3, 2], &[1, 8]);
/// assert_eq!((columns.is_row_major(), columns.span_bytes()), (false, 22));
/// assert_eq!(Layout::strided(Scalar::F16, &[1, 2], &[99, 1]), Layout::new(Scalar::F16, &[1, 2]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    dtype: Scalar,
    shape: SmallVec<[u64; 4]>,
    /// Absent if it is row-major. Zero along an axis of size one.
    strides: Option<Box<[u64]>>,
}

impl Layout {
    /// A row-major tensor.
    #[inline]
    pub fn new(dtype: Scalar, shape: &[u64]) -> Self {
        Self {
            dtype,
            shape: SmallVec::from_slice(shape),
            strides: None,
        }
    }

    /// A tensor whose elements lie `strides` elements apart along each axis.
    ///
    /// # Panics
    ///
    /// Unless there is a stride for each axis.
    #[inline]
    pub fn strided(dtype: Scalar, shape: &[u64], strides: &[u64]) -> Self {
        assert_eq!(
            shape.len(),
            strides.len(),
            "there is a stride for each axis"
        );
        let axes = shape.iter().zip(strides);
        let mut dense = 1u64;
        let is_dense = axes.clone().rev().all(|(&size, &stride)| {
            let inner = dense;
            dense = dense.saturating_mul(size);
            size == 1 || stride == inner
        });
        let strides = || {
            axes.map(|(&size, &stride)| if size == 1 { 0 } else { stride })
                .collect()
        };
        Self {
            strides: (!is_dense && !shape.contains(&0)).then(strides),
            ..Self::new(dtype, shape)
        }
    }

    /// The element type.
    pub fn dtype(&self) -> Scalar {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// Whether its elements follow each other, with the last axis changing fastest.
    pub fn is_row_major(&self) -> bool {
        self.strides.is_none()
    }

    /// Whether it is row-major, with the type and the shape of `operand`.
    pub fn is(&self, operand: &Operand) -> bool {
        self.is_row_major() && operand.takes(self.dtype, self.shape())
    }

    /// The memory from its first element to the end of its last. It saturates.
    #[inline]
    pub fn span_bytes(&self) -> u64 {
        self.span().saturating_mul(self.dtype.bytes().into())
    }

    /// A row-major copy of the tensor that lies so in `span`.
    ///
    /// # Panics
    ///
    /// Unless `span` has [`span_bytes`](Self::span_bytes).
    pub fn gather(&self, span: &[u8]) -> HostTensor {
        let width = self.dtype.bytes() as usize;
        let bytes = self.strides().map_or_else(
            || span.to_vec(),
            |strides| {
                let element = |mut position: u64| {
                    let mut at = 0;
                    for (size, stride) in self.shape.iter().zip(strides).rev() {
                        (at, position) = (at + position % size * stride, position / size);
                    }
                    &span[at as usize * width..][..width]
                };
                (0..self.shape.iter().product())
                    .flat_map(element)
                    .copied()
                    .collect()
            },
        );
        HostTensor::from_bytes(self.dtype, &self.shape, bytes).expect("the span is this tensor's")
    }

    pub(crate) fn strides(&self) -> Option<&[u64]> {
        self.strides.as_deref()
    }

    /// In elements.
    #[inline]
    pub(crate) fn span(&self) -> u64 {
        let sizes = self.shape.iter().copied();
        match self.strides() {
            Some(strides) => sizes
                .zip(strides)
                .map(|(size, &stride)| (size - 1).saturating_mul(stride))
                .fold(1, u64::saturating_add),
            None => sizes.fold(1, u64::saturating_mul),
        }
    }
}

/// As in `f16[3, 2] with strides [1, 8]`.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape())?;
        self.strides()
            .map_or(Ok(()), |strides| write!(f, " with strides {strides:?}"))
    }
}

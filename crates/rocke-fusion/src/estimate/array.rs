//! Dense arrays of estimates.

use std::borrow::Cow;

use rocke_arch::{Scalar, host};

use super::Estimate;

/// A tensor of the reference.
#[derive(Clone, Debug, Default)]
pub struct Array {
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// In row-major order.
    pub items: Vec<Estimate>,
}

/// The position of each element of `shape`, in row-major order.
pub(super) fn positions(
    shape: &[usize],
    strides: Vec<usize>,
) -> impl Iterator<Item = usize> + use<> {
    let shape = shape.to_vec();
    // An odometer, and the position that it stands for.
    let mut index = vec![0; shape.len()];
    let mut next = 0;
    (0..shape.iter().product()).map(move |count: usize| {
        host::checkpoint_at(count, 1);
        let position = next;
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            if index[axis] < shape[axis] {
                next += strides[axis];
                break;
            }
            next -= strides[axis] * (shape[axis] - 1);
            index[axis] = 0;
        }
        position
    })
}

/// The strides with which a row-major array of this shape is broadcast to `rank` axes.
pub(super) fn strides(shape: &[usize], rank: usize) -> Vec<usize> {
    let stride = |axis: usize| {
        if shape[axis] == 1 {
            0
        } else {
            shape[axis + 1..].iter().product()
        }
    };
    std::iter::repeat_n(0, rank - shape.len())
        .chain((0..shape.len()).map(stride))
        .collect()
}

impl Array {
    /// The array with `item(index)` at each index of `shape`.
    pub fn from_fn(shape: Vec<usize>, mut item: impl FnMut(&[usize]) -> Estimate) -> Self {
        let mut index = vec![0; shape.len()];
        let at = |mut position: usize| {
            host::checkpoint_at(position, 1);
            for (coordinate, size) in index.iter_mut().zip(&shape).rev() {
                *coordinate = position % size;
                position /= size;
            }
            item(&index)
        };
        Self {
            items: (0..shape.iter().product()).map(at).collect(),
            shape,
        }
    }

    /// The element at `index`.
    pub fn at(&self, index: &[usize]) -> Estimate {
        self.items[index
            .iter()
            .zip(&self.shape)
            .fold(0, |position, (at, size)| position * size + at)]
    }

    /// Allows for one rounding of each element to `dtype`.
    pub fn round_to(&mut self, dtype: Scalar) {
        self.items
            .iter_mut()
            .for_each(|item| *item = item.rounded(dtype));
    }

    /// Applies `f` to the elements of `arrays`, broadcast to `shape`.
    pub fn zip<const N: usize>(
        shape: Vec<usize>,
        arrays: [&Self; N],
        f: impl Fn([Estimate; N]) -> Estimate,
    ) -> Self {
        let mut sources = arrays.map(|array| {
            positions(&shape, strides(&array.shape, shape.len()))
                .map(move |position| array.items[position])
        });
        let next = |_| {
            f(sources
                .each_mut()
                .map(|source| source.next().expect("each covers the shape")))
        };
        Self {
            items: (0..shape.iter().product::<usize>()).map(next).collect(),
            shape,
        }
    }

    /// See [`Estimate::usable_as`].
    pub(crate) fn usable_as(&self, dtype: Scalar) -> Cow<'_, Self> {
        match self.items.iter().any(|item| item.may_overflow(dtype)) {
            true => Cow::Owned(Self::zip(self.shape.clone(), [self], |[item]| {
                item.usable_as(dtype)
            })),
            false => Cow::Borrowed(self),
        }
    }

    /// Puts the axes in this order.
    pub fn permute(&self, order: &[usize]) -> Self {
        let own = strides(&self.shape, order.len());
        let shape = order.iter().map(|&axis| self.shape[axis]).collect();
        let strides = order.iter().map(|&axis| own[axis]).collect();
        self.gather(shape, strides, 0)
    }

    /// The elements from `first` along `dim`, `step` apart, that fill `shape`.
    pub fn slice(&self, dim: usize, first: usize, step: usize, shape: Vec<usize>) -> Self {
        let mut strides = strides(&self.shape, shape.len());
        let start = first.saturating_mul(strides[dim]);
        strides[dim] = step.saturating_mul(strides[dim]);
        self.gather(shape, strides, start)
    }

    pub(crate) fn gather(&self, shape: Vec<usize>, strides: Vec<usize>, start: usize) -> Self {
        Self {
            items: positions(&shape, strides)
                .map(|position| self.items[start + position])
                .collect(),
            shape,
        }
    }

    /// Joins `parts` along `dim`, into `shape`.
    pub fn cat(parts: &[&Self], dim: usize, shape: Vec<usize>) -> Self {
        let mut items = Vec::new();
        for outer in 0..shape[..dim].iter().product() {
            for part in parts {
                let length: usize = part.shape[dim..].iter().product();
                items.extend_from_slice(&part.items[outer * length..][..length]);
            }
        }
        Self { shape, items }
    }

    /// The order of axes that puts `dims` last.
    fn rows_last(&self, dims: &[usize]) -> Vec<usize> {
        (0..self.shape.len())
            .filter(|axis| !dims.contains(axis))
            .chain(dims.iter().copied())
            .collect()
    }

    fn row_length(&self, dims: &[usize]) -> usize {
        dims.iter().map(|&axis| self.shape[axis]).product()
    }

    /// Turns each row along `dims` into one element of an array of `shape`.
    pub fn fold_rows(
        &self,
        dims: &[usize],
        shape: Vec<usize>,
        f: impl Fn(&[Estimate]) -> Estimate,
    ) -> Self {
        let rows = self.permute(&self.rows_last(dims));
        let length = self.row_length(dims);
        let items = (0..shape.iter().product()).map(|row: usize| {
            host::checkpoint_at(row * length, length);
            f(&rows.items[row * length..][..length])
        });
        Self {
            items: items.collect(),
            shape,
        }
    }

    /// Replaces each row along `dims`.
    pub fn map_rows(&self, dims: &[usize], f: impl Fn(&[Estimate]) -> Vec<Estimate>) -> Self {
        let order = self.rows_last(dims);
        let mut rows = self.permute(&order);
        let length = self.row_length(dims).max(1);
        let replace = |(index, row): (usize, &[Estimate])| {
            host::checkpoint_at(index * length, length);
            f(row)
        };
        rows.items = rows
            .items
            .chunks(length)
            .enumerate()
            .flat_map(replace)
            .collect();
        let mut inverse: Vec<_> = (0..order.len()).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        rows.permute(&inverse)
    }
}

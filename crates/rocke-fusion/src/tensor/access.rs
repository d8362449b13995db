//! Views as index arithmetic.

use rocke_arch::Scalar;
use smallvec::{SmallVec, smallvec};

use super::MAX_RANK;
use crate::size::Size;

/// A size or a stride for each axis. Scheduling makes several for each node, so the usual ranks take no allocation.
pub(crate) type Shape = SmallVec<[Size; 4]>;
/// Something small for each axis.
pub(crate) type Axes<T = usize> = SmallVec<[T; MAX_RANK]>;

/// Which element of a buffer belongs to each point of some shape. The shape is its user's to know.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub buffer: usize,
    /// The buffer's own type, except where indices are read in parts. The strides count these.
    pub dtype: Scalar,
    /// Zero along every axis that is known to have size one, so that equal accesses compare equal.
    pub strides: Shape,
    pub offset: Size,
}

/// Another way to index the same elements.
#[derive(Debug)]
pub(crate) enum Reindex<'a> {
    /// Each new axis is an old one, or else repeats the elements.
    Axes(Axes<Option<usize>>),
    /// The same order in this shape, followed by `repeats` axes that repeat the elements.
    Reshape { shape: &'a [Size], repeats: usize },
    Slice {
        dim: usize,
        first: &'a Size,
        step: i64,
    },
    /// Each new axis takes steps of this length along the only old one.
    Steps(&'a [Size]),
}

/// The axes that are not known to have size one.
pub(crate) fn real_axes(shape: &[Size]) -> impl DoubleEndedIterator<Item = usize> {
    (0..shape.len()).filter(|&axis| shape[axis] != Size::ONE)
}

pub(crate) fn row_major(shape: &[Size]) -> Shape {
    let (mut strides, mut stride): (Shape, _) = (smallvec![Size::ZERO; shape.len()], Size::ONE);
    for axis in real_axes(shape).rev() {
        strides[axis] = stride.clone();
        // A zero stride would read as a broadcast.
        if shape[axis] != Size::ZERO && axis > 0 {
            stride = &stride * &shape[axis];
        }
    }
    strides
}

impl Access {
    pub(crate) fn whole(buffer: usize, dtype: Scalar, shape: &[Size]) -> Self {
        Self {
            buffer,
            dtype,
            strides: row_major(shape),
            offset: Size::ZERO,
        }
    }

    /// The same elements as their 16-bit parts, the lowest first.
    pub(crate) fn as_i16(&self) -> impl Iterator<Item = Self> {
        let parts = i64::from(self.dtype.bytes() / Scalar::I16.bytes());
        let scaled = move |size: &Size| size * &parts.into();
        (0..parts).map(move |part| Self {
            buffer: self.buffer,
            dtype: Scalar::I16,
            strides: self.strides.iter().map(scaled).collect(),
            offset: &scaled(&self.offset) + &part.into(),
        })
    }

    pub(crate) fn repeats_along(&self, axis: usize) -> bool {
        self.strides[axis] == Size::ZERO
    }

    /// Whether each point of `shape` has an element of its own.
    pub(crate) fn is_dense(&self, shape: &[Size]) -> bool {
        real_axes(shape).all(|axis| !self.repeats_along(axis))
    }

    /// This access over `old`, as one over `new`. Only a reshape can fail, and never that of a row-major access.
    pub(crate) fn reindexed(&self, how: &Reindex<'_>, old: &[Size], new: &[Size]) -> Option<Self> {
        let mut offset = self.offset.clone();
        let mut strides: Shape = match how {
            Reindex::Axes(axes) => axes
                .iter()
                .map(|axis| axis.map_or(Size::ZERO, |axis| self.strides[axis].clone()))
                .collect(),
            Reindex::Reshape { shape, repeats } => {
                let mut strides = self.reshaped(old, shape)?;
                strides.resize(shape.len() + repeats, Size::ZERO);
                strides
            }
            Reindex::Slice { dim, first, step } => {
                let mut strides = self.strides.clone();
                offset = &offset + &(&strides[*dim] * first);
                strides[*dim] = &strides[*dim] * &Size::from(*step);
                strides
            }
            Reindex::Steps(steps) => steps.iter().map(|step| step * &self.strides[0]).collect(),
        };
        strides
            .iter_mut()
            .zip(new)
            .filter(|(_, size)| **size == Size::ONE)
            .for_each(|(it, _)| *it = Size::ZERO);
        Some(Self {
            strides,
            offset,
            ..*self
        })
    }

    /// Splits `old` into runs of axes that step evenly through memory, and deals the new axes out among them.
    fn reshaped(&self, old: &[Size], new: &[Size]) -> Option<Shape> {
        if old.contains(&Size::ZERO) {
            return Some(row_major(new));
        }
        // The length and the stride of each, innermost first.
        let mut runs = Axes::<(Size, &Size)>::new();
        for axis in real_axes(old).rev() {
            match runs.last_mut() {
                Some((length, stride)) if &*length * *stride == self.strides[axis] => {
                    *length = &*length * &old[axis]
                }
                _ => runs.push((old[axis].clone(), &self.strides[axis])),
            }
        }
        let mut strides: Shape = smallvec![Size::ZERO; new.len()];
        let (mut run, mut dealt) = (0, Size::ONE);
        for axis in real_axes(new).rev() {
            let Some((length, stride)) = runs.get(run) else {
                break;
            };
            strides[axis] = &dealt * *stride;
            dealt = &dealt * &new[axis];
            // The last run takes what is left: the graph has required the totals to agree.
            if dealt == *length && run + 1 < runs.len() {
                (run, dealt) = (run + 1, Size::ONE);
            }
        }
        (run + 1 >= runs.len()).then_some(strides)
    }
}

impl<'a> Reindex<'a> {
    /// NumPy's broadcast of `old` to `rank` axes.
    pub(crate) fn broadcast(old: &[Size], rank: usize) -> Self {
        Self::Axes(
            (0..rank)
                .map(|axis| (axis + old.len()).checked_sub(rank))
                .collect(),
        )
    }

    /// Whether it changes nothing, where it keeps the shape.
    pub(crate) fn keeps_order(&self) -> bool {
        matches!(self, Self::Axes(axes) if (0..).zip(axes).all(|(new, &old)| old == Some(new)))
    }

    pub(crate) fn permute(order: &[usize]) -> Self {
        Self::Axes(order.iter().copied().map(Some).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape;

    fn reshape(access: &Access, old: &[Size], new: &[Size]) -> Option<String> {
        let reshaped = access.reindexed(
            &Reindex::Reshape {
                shape: new,
                repeats: 0,
            },
            old,
            new,
        )?;
        Some(crate::size::bracketed(reshaped.strides))
    }

    #[test]
    fn reshapes_split_and_merge_only_even_runs() {
        let (stored, turned) = (shape!["M", 12], shape![12, "M"]);
        let rows = Access::whole(0, Scalar::F32, &stored);
        let columns = rows
            .reindexed(&Reindex::permute(&[1, 0]), &stored, &turned)
            .unwrap();
        let flat = [Size::product(&stored)];
        assert_eq!(reshape(&rows, &stored, &flat).unwrap(), "[1]");
        assert_eq!(
            reshape(&rows, &stored, &shape![3, "M", 1, 4]).unwrap(),
            "[4*M, 4, 0, 1]"
        );
        assert_eq!(
            reshape(&columns, &turned, &shape![3, 4, "M"]).unwrap(),
            "[4, 1, 12]"
        );
        assert_eq!(reshape(&columns, &turned, &flat), None);
    }
}

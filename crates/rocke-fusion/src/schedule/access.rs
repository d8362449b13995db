//! Views as index arithmetic.

use crate::Size;

/// Which element of a buffer belongs to each point of some shape. The shape is its user's to know.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub buffer: usize,
    /// Zero along every axis that is known to have size one, so that equal accesses compare equal.
    pub strides: Vec<Size>,
    pub offset: Size,
}

/// Another way to index the same elements.
#[derive(Debug)]
pub(super) enum Reindex<'a> {
    /// Each new axis is an old one, or else repeats the elements.
    Axes(Vec<Option<usize>>),
    /// The same order in this shape, followed by `repeats` axes that repeat the elements.
    Reshape {
        shape: &'a [Size],
        repeats: usize,
    },
    Slice {
        dim: usize,
        first: &'a Size,
        step: i64,
    },
    /// Each new axis takes steps of this length along the only old one.
    Steps(&'a [Size]),
}

/// The axes that are not known to have size one.
pub(super) fn real_axes(shape: &[Size]) -> impl DoubleEndedIterator<Item = usize> {
    (0..shape.len()).filter(|&axis| shape[axis] != Size::ONE)
}

impl Access {
    pub(super) fn row_major(buffer: usize, shape: &[Size]) -> Self {
        let (mut strides, mut stride) = (vec![Size::ZERO; shape.len()], Size::ONE);
        for axis in real_axes(shape).rev() {
            strides[axis] = stride.clone();
            // A zero stride would read as a broadcast.
            if shape[axis] != Size::ZERO {
                stride = &stride * &shape[axis];
            }
        }
        Self { buffer, strides, offset: Size::ZERO }
    }

    pub(super) fn repeats_along(&self, axis: usize) -> bool {
        self.strides[axis] == Size::ZERO
    }

    /// Whether each point of `shape` has an element of its own.
    pub(super) fn is_dense(&self, shape: &[Size]) -> bool {
        real_axes(shape).all(|axis| !self.repeats_along(axis))
    }

    /// This access over `old`, as one over `new`. Only a reshape can fail, and never that of a row-major access.
    pub(super) fn reindexed(&self, how: &Reindex<'_>, old: &[Size], new: &[Size]) -> Option<Self> {
        let mut offset = self.offset.clone();
        let mut strides = match how {
            Reindex::Axes(axes) => {
                axes.iter().map(|axis| axis.map_or(Size::ZERO, |axis| self.strides[axis].clone())).collect()
            }
            Reindex::Reshape { shape, repeats } => {
                [self.reshaped(old, shape)?, vec![Size::ZERO; *repeats]].concat()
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
        Some(Self { buffer: self.buffer, strides, offset })
    }

    /// Splits `old` into runs of axes that step evenly through memory, and deals the new axes out among them.
    fn reshaped(&self, old: &[Size], new: &[Size]) -> Option<Vec<Size>> {
        if old.contains(&Size::ZERO) {
            return Some(Self::row_major(self.buffer, new).strides);
        }
        // The length and the stride of each, innermost first.
        let mut runs: Vec<(Size, &Size)> = Vec::new();
        for axis in real_axes(old).rev() {
            match runs.last_mut() {
                Some((length, stride)) if &*length * *stride == self.strides[axis] => {
                    *length = &*length * &old[axis]
                }
                _ => runs.push((old[axis].clone(), &self.strides[axis])),
            }
        }
        let mut strides = vec![Size::ZERO; new.len()];
        let (mut run, mut dealt) = (0, Size::ONE);
        for axis in real_axes(new).rev() {
            let Some((length, stride)) = runs.get(run) else { break };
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

impl Reindex<'_> {
    /// NumPy's broadcast of `old` to `rank` axes.
    pub(super) fn broadcast(old: &[Size], rank: usize) -> Self {
        Self::Axes((0..rank).map(|axis| (axis + old.len()).checked_sub(rank)).collect())
    }

    pub(super) fn permute(order: &[usize]) -> Self {
        Self::Axes(order.iter().copied().map(Some).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape;

    fn reshape(access: &Access, old: &[Size], new: &[Size]) -> Option<String> {
        let reshaped = access.reindexed(&Reindex::Reshape { shape: new, repeats: 0 }, old, new)?;
        Some(crate::size::bracketed(reshaped.strides))
    }

    #[test]
    fn reshapes_split_and_merge_only_even_runs() {
        let (stored, turned) = (shape!["M", 12], shape![12, "M"]);
        let rows = Access::row_major(0, &stored);
        let columns = rows.reindexed(&Reindex::permute(&[1, 0]), &stored, &turned).unwrap();
        let flat = [Size::product(&stored)];
        assert_eq!(reshape(&rows, &stored, &flat).unwrap(), "[1]");
        assert_eq!(reshape(&rows, &stored, &shape![3, "M", 1, 4]).unwrap(), "[4*M, 4, 0, 1]");
        assert_eq!(reshape(&columns, &turned, &shape![3, 4, "M"]).unwrap(), "[4, 1, 12]");
        assert_eq!(reshape(&columns, &turned, &flat), None);
    }
}

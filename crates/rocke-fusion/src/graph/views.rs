//! The types of the operations that only move elements, by PyTorch's rules.

use super::compute::widen;
use super::{Graph, Node, NodeId, Op, Slice, Typed};
use crate::size::{Size, bracketed};
use crate::tensor::access::Reindex;
use crate::tensor::{MAX_ELEMENTS, check_shape};

/// What a slice such as `-1:` makes of a named axis that is too short for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OneElement {
    Clamped,
    Required,
}

impl Graph {
    /// How a node that [is a view](Op::is_view) indexes its operand.
    pub(crate) fn view_indexing<'a>(&self, node: &'a Node) -> Reindex<'a> {
        let old = self.shape(node.args[0]);
        let new = &node.ty.shape[..];
        match &node.op {
            Op::Reshape => Reindex::reshape(new),
            Op::Contiguous | Op::Expand => {
                let source = |axis: usize| {
                    let source = (axis + old.len()).checked_sub(new.len())?;
                    (old[source] == new[axis] || !self.is_at_most_one(&old[source]))
                        .then_some(source)
                };
                Reindex::Axes((0..new.len()).map(source).collect())
            }
            Op::Permute(order) => Reindex::permute(order),
            Op::Slice(slice) => Reindex::Slice {
                dim: slice.dim,
                first: &slice.first,
                step: slice.step,
            },
            Op::Strided(steps) => Reindex::AsStrided(steps),
            op => unreachable!("`{}` is no view", op.name()),
        }
    }

    /// One size may be -1, which stands for whatever remains.
    pub(crate) fn reshape(&mut self, x: NodeId, mut shape: Vec<Size>) -> Typed {
        check_shape(&shape)?;
        // Only an inferred first axis, or one that is named, can take up a slice that may be empty.
        let is_open = shape.first() == Some(&Size::from(-1))
            || Size::product(&shape) == Size::product(self.shape(x));
        let x = if is_open { x } else { self.not_empty(x)? };
        let (count, asked) = (Size::product(self.shape(x)), shape.clone());
        if let Some(free) = shape.iter().position(|size| size.known() == Some(-1)) {
            shape[free] = Size::ONE;
            if shape.contains(&Size::from(-1)) {
                return Err(format!("only one size of {} can be -1", bracketed(asked)));
            }
            if shape.contains(&Size::from(0)) {
                return Err(format!(
                    "beside a size of 0, the -1 in {} could be anything",
                    bracketed(asked)
                ));
            }
            shape[free] = count.quotient(&Size::product(&shape));
        }
        self.require_valid_sizes(&shape)?;
        let new_count = Size::product(&shape);
        self.require_equal(&count, &new_count, |graph| {
            let (ty, asked) = (graph.ty(x), bracketed(asked));
            format!("cannot reshape {ty} to {asked}: it has {count} elements, not {new_count}")
        })?;
        self.push(Op::Reshape, &[x], self.ty(x).dtype, shape)
    }

    /// `x`, with each axis of at most one element required to have that one.
    fn not_empty(&mut self, x: NodeId) -> Typed {
        let settled = |size: &Size| {
            if self.is_at_most_one(size) {
                Size::ONE
            } else {
                size.clone()
            }
        };
        let shape: Vec<_> = self.shape(x).iter().map(settled).collect();
        if shape == self.shape(x) {
            Ok(x)
        } else {
            self.expand(x, shape)
        }
    }

    pub(crate) fn contiguous(&mut self, x: NodeId) -> Typed {
        let ty = self.ty(x).clone();
        if self.node(x).op.is_view() {
            self.push(Op::Contiguous, &[x], ty.dtype, ty.shape)
        } else {
            Ok(x)
        }
    }

    pub(crate) fn unsqueeze(&mut self, x: NodeId, dim: i64) -> Typed {
        let mut shape = self.shape(x).to_vec();
        shape.insert(Self::axis(dim, shape.len() + 1)?, Size::ONE);
        self.reshape(x, shape)
    }

    /// Removes the axis if its size is one.
    pub(crate) fn squeeze(&mut self, x: NodeId, dim: i64) -> Typed {
        let mut shape = self.shape(x).to_vec();
        let size = shape.remove(Self::axis(dim, shape.len())?);
        match size.known() {
            Some(1) => self.reshape(x, shape),
            Some(_) => Ok(x),
            None if self.is_at_most_one(&size) => {
                let mut settled = self.shape(x).to_vec();
                settled[Self::axis(dim, shape.len() + 1)?] = Size::ONE;
                let x = self.expand(x, settled)?;
                self.reshape(x, shape)
            }
            None => Err(format!(
                "cannot squeeze an axis of size {size}: the rank would depend on its value"
            )),
        }
    }

    pub(crate) fn flatten(&mut self, x: NodeId, start: i64, end: i64) -> Typed {
        let mut shape = self.shape(x).to_vec();
        if shape.is_empty() {
            shape.push(Size::ONE);
        }
        let merged = Self::axis(start, shape.len())?..=Self::axis(end, shape.len())?;
        if merged.is_empty() {
            return Err(format!("start_dim {start} comes after end_dim {end}"));
        }
        let size = Size::product(&shape[merged.clone()]);
        shape.splice(merged, [size]);
        self.reshape(x, shape)
    }

    /// A size of -1 keeps the axis as it is.
    pub(crate) fn expand(&mut self, x: NodeId, mut shape: Vec<Size>) -> Typed {
        let (ty, asked) = (self.ty(x).clone(), shape.clone());
        let refuse = |_: &Self| {
            format!(
                "cannot expand {ty} to {}: only axes of size 1 can grow",
                bracketed(&asked)
            )
        };
        if shape.len() < ty.shape.len() {
            return Err(refuse(self));
        }
        for (new, old) in shape.iter_mut().rev().zip(ty.shape.iter().rev()) {
            if new.known() == Some(-1) {
                *new = old.clone();
            } else if new != old && self.is_at_most_one(old) {
                self.require_element(old, new)?;
            } else if *old != Size::ONE {
                self.require_equal(old, new, refuse)?;
            }
        }
        self.require_valid_sizes(&shape)?;
        self.push(Op::Expand, &[x], ty.dtype, shape)
    }

    pub(crate) fn permute(&mut self, x: NodeId, dims: &[i64]) -> Typed {
        let ty = self.ty(x);
        if dims.len() != ty.shape.len() {
            return Err(format!(
                "{} does not name each axis of {ty}",
                bracketed(dims)
            ));
        }
        let order = Self::axes(dims, dims.len())?;
        let shape = order.iter().map(|&axis| ty.shape[axis].clone()).collect();
        self.push(Op::Permute(order), &[x], ty.dtype, shape)
    }

    pub(crate) fn transpose(&mut self, x: NodeId, a: i64, b: i64) -> Typed {
        let rank = self.shape(x).len();
        let mut dims: Vec<_> = (0..rank as i64).collect();
        dims.swap(Self::axis(a, rank)?, Self::axis(b, rank)?);
        self.permute(x, &dims)
    }

    /// `.T`.
    pub(crate) fn reverse_axes(&mut self, x: NodeId) -> Typed {
        self.permute(
            x,
            &(0..self.shape(x).len() as i64).rev().collect::<Vec<_>>(),
        )
    }

    /// Python's `start:stop:step` along one axis.
    ///
    /// Bounds are clamped to the axis as in Python. That would hide the length between named bounds from later
    /// operations, so those must be in range instead.
    pub(crate) fn slice(
        &mut self,
        x: NodeId,
        dim: i64,
        bounds: [Option<Size>; 2],
        step: i64,
    ) -> Typed {
        self.slice_with(x, dim, bounds, step, OneElement::Clamped)
    }

    /// A slice for an operation that needs a single element to exist.
    fn part(&mut self, x: NodeId, dim: i64, bounds: [Option<Size>; 2]) -> Typed {
        self.slice_with(x, dim, bounds, 1, OneElement::Required)
    }

    fn slice_with(
        &mut self,
        x: NodeId,
        dim: i64,
        bounds: [Option<Size>; 2],
        step: i64,
        one: OneElement,
    ) -> Typed {
        let mut ty = self.ty(x).clone();
        let dim = Self::axis(dim, ty.shape.len())?;
        if step <= 0 {
            return Err(format!("a slice's step must be positive, not {step}"));
        }
        bounds
            .iter()
            .flatten()
            .try_for_each(|bound| self.require_declared(bound))?;
        let size = ty.shape[dim].clone();
        // PyTorch writes a missing stop as the greatest integer.
        let most = MAX_ELEMENTS as i64;
        let clamp = |bound: Size| {
            bound
                .known()
                .map_or(bound, |at| at.clamp(-most, most).into())
        };
        let [start, stop] = bounds.map(|bound| bound.map(clamp));
        let bounds = [start, stop.filter(|stop| stop.known() < Some(most))];
        if bounds == [None, None] && step == 1 {
            return Ok(x);
        }
        let from_end = bounds.each_ref().map(|bound| {
            bound
                .as_ref()
                .and_then(Size::known)
                .is_some_and(|at| at < 0)
        });
        let place = |which: usize, default: &Size| match &bounds[which] {
            Some(bound) if from_end[which] => &size + bound,
            bound => bound.as_ref().unwrap_or(default).clone(),
        };
        let (start, stop) = (place(0, &Size::ZERO), place(1, &size));
        let span = &stop - &start;

        let is_named = bounds.iter().flatten().any(|bound| bound.known().is_none());
        let is_single = span == Size::ONE && size.known().is_none();
        let is_required = is_single && !is_named && one == OneElement::Required;
        let (first, span) = if is_named || is_required {
            for slack in [start.clone(), span.clone(), &size - &stop] {
                self.require_not_negative(slack, || {
                    format!("{start}:{stop} is outside axis {dim} of {ty}")
                })?;
            }
            (start, span)
        } else if from_end[0] && bounds[1].is_none() {
            (start.at_least_zero(), span.smaller(&size))
        } else {
            let first = start.at_least_zero();
            let end = if from_end[1] {
                stop
            } else {
                stop.smaller(&size)
            };
            let span = (&end - &first).at_least_zero();
            (first, span)
        };
        // Any longer step picks the same single element, and would overflow a stride.
        let step = step.min(most);
        ty.shape[dim] = if is_single {
            span
        } else {
            (&span + &Size::from(step - 1)).quotient(&step.into())
        };
        if is_single && ty.shape[dim].known().is_none() {
            self.note_at_most_one(ty.shape[dim].clone());
        }
        self.push(
            Op::Slice(Box::new(Slice {
                dim,
                bounds,
                first,
                step,
                is_required,
            })),
            &[x],
            ty.dtype,
            ty.shape,
        )
    }

    /// `length` elements from `start` along one axis, which must all be there.
    pub(crate) fn narrow(&mut self, x: NodeId, dim: i64, start: Size, length: &Size) -> Typed {
        let stop = &start + length;
        let reaches_end = stop == Size::ZERO && start != Size::ZERO;
        let part = self.part(
            x,
            dim,
            [Some(start.clone()), (!reaches_end).then_some(stop)],
        )?;
        let found = self.shape(part)[Self::axis(dim, self.shape(x).len())?].clone();
        self.require_equal(&found, length, |graph| {
            format!(
                "axis {dim} of {} does not have {length} elements from {start}",
                graph.ty(x)
            )
        })?;
        Ok(part)
    }

    /// Picks one position along an axis, and removes the axis.
    pub(crate) fn index(&mut self, x: NodeId, dim: i64, index: Size) -> Typed {
        let ty = self.ty(x).clone();
        let size = &ty.shape[Self::axis(dim, ty.shape.len())?];
        if index
            .known()
            .zip(size.known())
            .is_some_and(|(index, size)| !(-size..size).contains(&index))
        {
            return Err(format!("index {index} is outside axis {dim} of {ty}"));
        }
        let one = self.narrow(x, dim, index, &Size::ONE)?;
        self.squeeze(one, dim)
    }

    /// Consecutive slices with these sizes, which must cover the axis.
    pub(crate) fn split(&mut self, x: NodeId, sizes: &[Size], dim: i64) -> Typed<Vec<NodeId>> {
        let whole = self.shape(x)[Self::axis(dim, self.shape(x).len())?].clone();
        let (mut start, mut parts) = (Size::ZERO, Vec::new());
        for size in sizes {
            self.require_valid_sizes(std::slice::from_ref(size))?;
            let stop = &start + size;
            check_shape(std::slice::from_ref(&stop))?;
            parts.push(self.part(x, dim, [Some(start), Some(stop.clone())])?);
            start = stop;
        }
        self.require_equal(&start, &whole, |_| {
            format!("the parts add up to {start}, but the axis has {whole}")
        })?;
        Ok(parts)
    }

    /// `chunks` equal slices.
    pub(crate) fn chunk(&mut self, x: NodeId, chunks: i64, dim: i64) -> Typed<Vec<NodeId>> {
        if !(1..=super::MAX_NODES as i64).contains(&chunks) {
            return Err(format!("cannot make {chunks} chunks"));
        }
        let size = self.shape(x)[Self::axis(dim, self.shape(x).len())?].quotient(&chunks.into());
        self.split(x, &vec![size; chunks as usize], dim)
    }

    pub(crate) fn cat(&mut self, parts: &[NodeId], dim: i64) -> Typed {
        let first = self
            .ty(*parts.first().ok_or("there is nothing to concatenate")?)
            .clone();
        let dim = Self::axis(dim, first.shape.len())?;
        let mut joined = first.clone();
        for &part in &parts[1..] {
            let ty = self.ty(part).clone();
            let refuse = |_: &Self| format!("cannot concatenate {first} and {ty} along axis {dim}");
            if ty.shape.len() != first.shape.len() {
                return Err(refuse(self));
            }
            for axis in (0..ty.shape.len()).filter(|&axis| axis != dim) {
                self.require_equal(&first.shape[axis], &ty.shape[axis], refuse)?;
            }
            joined.dtype = widen(joined.dtype, ty.dtype);
            joined.shape[dim] = &joined.shape[dim] + &ty.shape[dim];
            check_shape(&joined.shape)?;
        }
        self.push(Op::Cat { dim }, parts, joined.dtype, joined.shape)
    }

    /// `x` with `start:stop` along one axis replaced by `value`, which is broadcast and cast to fit.
    pub(crate) fn slice_scatter(
        &mut self,
        x: NodeId,
        value: NodeId,
        dim: i64,
        [start, stop]: [Option<Size>; 2],
    ) -> Typed {
        let replaced = self.part(x, dim, [start.or(Some(Size::ZERO)), stop])?;
        let Op::Slice(slice) = &self.node(replaced).op else {
            unreachable!("it was just added")
        };
        let (ty, first) = (self.ty(replaced).clone(), slice.first.clone());
        let end = &first + &ty.shape[slice.dim];
        let value = if self.ty(value).dtype == ty.dtype {
            value
        } else {
            self.cast(value, ty.dtype)?
        };
        let value = self.expand(value, ty.shape)?;
        let (before, after) = (
            self.part(x, dim, [None, Some(first)])?,
            self.part(x, dim, [Some(end), None])?,
        );
        let joined = self.cat(&[before, value, after], dim)?;
        // The sizes of the parts add up to that of `x`, though not always in a form that shows it.
        let shape = self.shape(x).to_vec();
        if self.shape(joined) == shape {
            Ok(joined)
        } else {
            self.expand(joined, shape)
        }
    }

    pub(crate) fn stack(&mut self, parts: &[NodeId], dim: i64) -> Typed {
        let parts = parts
            .iter()
            .map(|&part| self.unsqueeze(part, dim))
            .collect::<Typed<Vec<_>>>()?;
        self.cat(&parts, dim)
    }
}

//! Slices, and what is written with them.
//!
//! Python clamps a slice to its axis. On an axis of symbolic size `N`, that gives:
//!
//! ```text
//! x[2:5]      first 2                length max(min(5, N) − 2, 0)
//! x[-4:]      first max(N − 4, 0)    length min(4, N)
//! x[P:P + T]  first P                length T, with the guard P + T ≤ N
//! ```
//!
//! Clamping would hide the length between symbolic bounds from later operations, so those must be
//! in range instead.

use crate::graph::{Bounds, Graph, MAX_NODES, NodeId, Op, Slice, Typed};
use crate::size::Size;
use crate::tensor::{MAX_ELEMENTS, check_shape};

/// No axis is longer, so bounds and steps are cut to this, and strides cannot overflow.
const MAX_BOUND: i64 = MAX_ELEMENTS as i64;

/// What a slice such as `-1:` makes of a named axis that is too short for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OneElement {
    Clamped,
    Required,
}

impl Graph {
    /// Python's `start:stop:step` along one axis.
    pub(crate) fn slice(&mut self, x: NodeId, dim: i64, bounds: Bounds, step: i64) -> Typed {
        self.slice_with(x, dim, bounds, step, OneElement::Clamped)
    }

    /// A slice for an operation that needs a single element to exist.
    pub(super) fn strict_slice(&mut self, x: NodeId, dim: i64, bounds: Bounds) -> Typed {
        self.slice_with(x, dim, bounds, 1, OneElement::Required)
    }

    fn slice_with(
        &mut self,
        x: NodeId,
        dim: i64,
        bounds: Bounds,
        step: i64,
        one: OneElement,
    ) -> Typed {
        let mut ty = self.ty(x).clone();
        let dim = Self::axis(dim, ty.shape.len())?;
        if step <= 0 {
            return Err(format!("a slice's step must be positive, not {step}"));
        }
        for bound in bounds.iter() {
            self.require_declared(bound)?;
        }
        let step = step.min(MAX_BOUND);
        let bounds = bounds.within_limits();
        if bounds == Bounds::default() && step == 1 {
            return Ok(x);
        }

        let size = &ty.shape[dim];
        let (start, stop) = bounds.positions(size);
        let span = &stop - &start;
        let is_symbolic = bounds.iter().any(|bound| bound.known().is_none());
        let is_single = span == Size::ONE && size.known().is_none();
        let is_required = is_single && !is_symbolic && one == OneElement::Required;
        let (first, span) = if is_symbolic || is_required {
            let message = || format!("{start}:{stop} is outside axis {dim} of {ty}");
            for slack in [start.clone(), span.clone(), size - &stop] {
                self.require_not_negative(slack, message)?;
            }
            (start, span)
        } else {
            bounds.clamped(size)
        };

        ty.shape[dim] = match is_single {
            true => span,
            false => (&span + &Size::from(step - 1)).quotient(&step.into()),
        };
        if is_single && ty.shape[dim].known().is_none() {
            self.note_at_most_one(ty.shape[dim].clone());
        }
        let slice = Slice {
            dim,
            bounds,
            first,
            step,
            is_required,
        };
        self.push(Op::Slice(Box::new(slice)), &[x], ty.dtype, ty.shape)
    }

    /// `length` elements from `start` along one axis, which must all be there.
    pub(crate) fn narrow(&mut self, x: NodeId, dim: i64, start: Size, length: &Size) -> Typed {
        let stop = &start + length;
        let reaches_end = stop == Size::ZERO && start != Size::ZERO;
        let part = self.strict_slice(
            x,
            dim,
            Bounds::new(Some(start.clone()), (!reaches_end).then_some(stop)),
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
        let mut start = Size::ZERO;
        let mut parts = Vec::new();
        for size in sizes {
            self.require_valid_sizes(std::slice::from_ref(size))?;
            let stop = &start + size;
            check_shape(std::slice::from_ref(&stop))?;
            parts.push(self.strict_slice(x, dim, Bounds::new(Some(start), Some(stop.clone())))?);
            start = stop;
        }
        self.require_equal(&start, &whole, |_| {
            format!("the parts add up to {start}, but the axis has {whole}")
        })?;
        Ok(parts)
    }

    /// `chunks` equal slices.
    pub(crate) fn chunk(&mut self, x: NodeId, chunks: i64, dim: i64) -> Typed<Vec<NodeId>> {
        if !(1..=MAX_NODES as i64).contains(&chunks) {
            return Err(format!("cannot make {chunks} chunks"));
        }
        let size = self.shape(x)[Self::axis(dim, self.shape(x).len())?].quotient(&chunks.into());
        self.split(x, &vec![size; chunks as usize], dim)
    }
}

impl Bounds {
    fn iter(&self) -> impl Iterator<Item = &Size> {
        self.start.iter().chain(&self.stop)
    }

    fn within_limits(self) -> Self {
        let limit = |bound: Size| match bound.known() {
            Some(at) => at.clamp(-MAX_BOUND, MAX_BOUND).into(),
            None => bound,
        };
        // PyTorch writes a missing stop as the greatest integer.
        let is_stop = |stop: &Size| stop.known() != Some(MAX_BOUND);
        Self::new(self.start.map(limit), self.stop.map(limit).filter(is_stop))
    }

    /// The start and the stop on an axis of this `size`, counted from its beginning.
    fn positions(&self, size: &Size) -> (Size, Size) {
        let position = |bound: &Size| match counts_from_end(bound) {
            true => size + bound,
            false => bound.clone(),
        };
        let start = self.start.as_ref().map_or(Size::ZERO, position);
        let stop = self.stop.as_ref().map_or_else(|| size.clone(), position);
        (start, stop)
    }

    /// The first position and the span, once Python has clamped them to an axis of this `size`.
    fn clamped(&self, size: &Size) -> (Size, Size) {
        let (start, stop) = self.positions(size);
        let first = start.at_least_zero();
        let span = match (&self.start, &self.stop) {
            (Some(bound), None) if counts_from_end(bound) => (&stop - &start).smaller(size),
            (_, Some(bound)) if counts_from_end(bound) => (&stop - &first).at_least_zero(),
            _ => (&stop.smaller(size) - &first).at_least_zero(),
        };
        (first, span)
    }
}

fn counts_from_end(bound: &Size) -> bool {
    bound.known().is_some_and(|at| at < 0)
}

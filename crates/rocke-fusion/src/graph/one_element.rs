//! Slices of one element of a named axis, such as the last token's `x[:, -1:]`.
//!
//! Such a slice has the length `min(1, N)`, since it is empty when the axis is. It broadcasts as 1
//! does. Once a graph uses it as exactly one element, as `x[:, -1:].view(B, D)` does, no binding
//! may leave it empty. The scheduler then takes the length as 1 in every node, and so sees which
//! reshapes and joins need no copy.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Graph, Typed};
use crate::size::Size;

/// The lengths of a graph's slices of one element.
#[derive(Clone, Debug, Default)]
pub(super) struct Lengths {
    at_most_one: FxHashSet<Size>,
    /// Those of them that a guard holds to 1.
    exactly_one: FxHashSet<Size>,
}

impl Graph {
    pub(super) fn note_at_most_one(&mut self, length: Size) {
        self.slice_lengths.at_most_one.insert(length);
    }

    pub(crate) fn is_at_most_one(&self, size: &Size) -> bool {
        self.slice_lengths.at_most_one.contains(size)
    }

    /// Requires a slice of this `length` to have its element, unless it is to fill an axis that is
    /// empty too.
    pub(super) fn require_element(&mut self, length: &Size, to_fill: &Size) -> Typed<()> {
        let needed = Size::ONE.smaller(to_fill);
        if needed == Size::ONE && !self.slice_lengths.exactly_one.insert(length.clone()) {
            return Ok(());
        }
        self.require_not_negative(length - &needed, || {
            format!("a slice of length {length} is empty, and is used as one element")
        })
    }

    /// The length of a slice whose having its element is all that makes `difference` zero.
    pub(super) fn length_that_cancels(&self, difference: &Size) -> Option<Size> {
        let cancels = |length: &Size| difference.with_ones(|it| it == length) == Size::ZERO;
        difference
            .unknowns()
            .find(|unknown| self.is_at_most_one(unknown) && cancels(unknown))
    }

    /// The same nodes, with 1 for each length that can only be that.
    pub(crate) fn with_unit_lengths(&self) -> Cow<'_, Self> {
        let ones = &self.slice_lengths.exactly_one;
        if ones.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut graph = self.clone();
        for size in Arc::make_mut(&mut graph.nodes)
            .iter_mut()
            .flat_map(|node| &mut node.ty.shape)
        {
            *size = size.with_ones(|unknown| ones.contains(unknown));
        }
        Cow::Owned(graph)
    }
}

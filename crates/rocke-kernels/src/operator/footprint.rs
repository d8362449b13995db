//! An operator's tensors, as a tuner must make them.

use std::ops::Range;

use rocke_arch::Scalar;

use crate::kernel::Arg;
use crate::tensor::{Elementwise, Tensor};

/// One of an operator's tensors.
#[derive(Clone, Debug, PartialEq)]
pub struct Footprint {
    /// What the operator calls it.
    pub name: String,
    /// What its launches call it.
    pub id: Arg,
    /// The element type.
    pub dtype: Scalar,
    /// No kernel goes past this many elements.
    pub elements: u64,
    /// What makes sense in it.
    pub contents: Contents,
}

/// Values that make sense in a tensor, and that keep the kernels as busy as real ones would.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    /// Numbers near one.
    Any,
    /// Whole numbers in this range, as indices and packed codes are.
    Integers(Range<i64>),
    /// `(first + step * position) % limit`, as offsets and page tables are.
    Ramp {
        /// The first element.
        first: u64,
        /// From one element to the next.
        step: u64,
        /// No element is as much as this.
        limit: u64,
    },
}

impl Contents {
    /// Indices into so many things.
    pub fn below(count: u64) -> Contents {
        Contents::Integers(0..count.clamp(1, i64::MAX as u64) as i64)
    }
}

impl Footprint {
    /// A tensor that may hold any numbers.
    pub fn new(name: impl Into<String>, id: Arg, dtype: Scalar, elements: u64) -> Footprint {
        Footprint {
            name: name.into(),
            id,
            dtype,
            elements,
            contents: Contents::Any,
        }
    }

    /// That of a `tensor` with this `shape`.
    pub fn of(name: impl Into<String>, tensor: &Tensor, shape: &[u64]) -> Footprint {
        Footprint::new(name, tensor.id, tensor.view.dtype, tensor.view.span(shape))
    }

    /// The same with other contents.
    #[must_use]
    pub fn holding(self, contents: Contents) -> Footprint {
        Footprint { contents, ..self }
    }

    /// Such as `x f16[4096]`.
    pub(super) fn detail(&self) -> String {
        format!("{} {}[{}]", self.name, self.dtype, self.elements)
    }
}

impl Elementwise {
    /// Those of its inputs and outputs, over this `shape`.
    pub(crate) fn footprints(&self, shape: &[u64]) -> Vec<Footprint> {
        let named = |prefix: &'static str| {
            move |(index, tensor): (usize, &Tensor)| {
                Footprint::of(format!("{prefix}{index}"), tensor, shape)
            }
        };
        let inputs = self.inputs.iter().enumerate().map(named("in"));
        inputs
            .chain(self.outputs.iter().enumerate().map(named("out")))
            .collect()
    }
}

//! An operator's tensors, as a tuner must make them.

use std::collections::HashSet;
use std::ops::Range;

use rocke_arch::Scalar;

use crate::formula::Term;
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
    /// For an output, the coarsest type to which its intermediates are rounded, if candidates may
    /// round them differently. A tuner allows for that beside the rounding to `dtype`.
    pub intermediate: Option<Scalar>,
}

/// Values that make sense in a tensor, and that keep the kernels as busy as real ones would.
#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    /// Floats in -1..1, small whole numbers, or bools that are mostly true.
    Any,
    /// Floats in this range, where others would overflow or have no meaning.
    Floats(Range<f64>),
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
    /// Indices in `0..count`.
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
            intermediate: None,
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

    /// The same, for an output with an [`intermediate`](Self::intermediate) of this type.
    #[must_use]
    pub fn rounded_through(self, dtype: Scalar) -> Footprint {
        let coarser = self
            .intermediate
            .filter(|known| known.epsilon() > dtype.epsilon());
        Footprint {
            intermediate: coarser.or(Some(dtype)),
            ..self
        }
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
        let outputs = self.outputs.iter().enumerate().map(named("out"));
        let roundings = self.roundings_of_sums();
        let rounded = |output| {
            roundings
                .iter()
                .copied()
                .fold(output, Footprint::rounded_through)
        };
        inputs.chain(outputs.map(rounded)).collect()
    }

    /// The 16-bit types to which it rounds what depends on a sum. Another order of summing can tip
    /// such a rounding by a whole step.
    fn roundings_of_sums(&self) -> Vec<Scalar> {
        let mut from_sums = HashSet::new();
        let mut dtypes = Vec::new();
        for (node, term) in self.formula.terms() {
            let is_sum = matches!(term, Term::Reduce(..) | Term::Product | Term::SecondProduct);
            if is_sum || term.operands().any(|operand| from_sums.contains(&operand)) {
                from_sums.insert(node);
                if let Term::Round(dtype @ (Scalar::F16 | Scalar::Bf16), _) = term {
                    dtypes.push(dtype);
                }
            }
        }
        dtypes
    }
}

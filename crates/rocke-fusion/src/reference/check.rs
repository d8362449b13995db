//! Comparing a result with the reference.

use std::fmt;
use std::ops::Add;

use rocke_arch::Scalar;

use crate::estimate::{Array, Estimate, distance};
use crate::size::bracketed;
use crate::tensor::HostTensor;

/// Repeated, these bytes are a NaN in every float type, with a payload that no arithmetic produces,
/// and are not a truth value.
const POISON: [u8; 2] = [0xa5, 0xff];

/// The greatest share of the values that a tolerance may be, for a pass to mean something.
const CONCLUSIVE: f64 = 0.1;
/// The greatest tolerance that says as much, where all the values are zero.
const CONCLUSIVE_AT_ZERO: f64 = 1e-6;

/// What one output of a graph should be.
#[derive(Clone, Debug)]
pub struct Expected {
    name: String,
    dtype: Scalar,
    array: Array,
}

/// How one output compared with what was [`Expected`].
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// The output's name.
    pub name: String,
    /// How many elements it has.
    pub elements: usize,
    /// How many are outside their tolerance.
    pub wrong: usize,
    /// How many of those still hold what [`HostTensor::poisoned`] put there.
    pub unwritten: usize,
    /// How many could not be judged, because rounding alone can take them anywhere.
    pub unjudged: usize,
    /// The mean magnitude of the finite expected values.
    pub mean_value: f64,
    /// The mean of their tolerances.
    pub mean_tolerance: f64,
    /// The element that used the greatest share of its tolerance.
    pub worst: Option<Mismatch>,
}

/// One element that differs from the reference.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    /// Where it is.
    pub index: Vec<usize>,
    /// Its value.
    pub got: f64,
    /// The reference's value.
    pub expected: f64,
    /// How far apart they may be.
    pub tolerance: f64,
}

impl HostTensor {
    /// What to fill an output with before a run, so that [`Expected::check`] finds elements left
    /// unwritten.
    pub fn poisoned(dtype: Scalar, shape: &[u64]) -> Self {
        let length = (shape.iter().product::<u64>() * u64::from(dtype.bytes())) as usize;
        let mut bytes = POISON.repeat(length.div_ceil(POISON.len()));
        bytes.truncate(length);
        Self::from_bytes(dtype, shape, bytes).expect("the length fits the shape")
    }
}

impl Expected {
    pub(super) fn new(name: &str, dtype: Scalar, array: Array) -> Self {
        Self {
            name: name.to_owned(),
            dtype,
            array,
        }
    }

    /// The exact values, in row-major order.
    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> {
        self.array.items.iter().map(|item| item.value)
    }

    /// Compares every element. Against a tensor of another type or shape, all of them are wrong.
    pub fn check(&self, got: &HostTensor) -> Check {
        let items = &self.array.items;
        let mut check = self.empty_check();
        let shape = got.shape().iter().map(|&size| size as usize);
        if got.dtype() != self.dtype || !shape.eq(self.array.shape.iter().copied()) {
            check.wrong = items.len().max(1);
            return check;
        }

        let mut worst_share = 0.0;
        let encoded = got.bytes().chunks_exact(self.dtype.bytes() as usize);
        for (position, ((&item, got), bytes)) in
            items.iter().zip(got.values()).zip(encoded).enumerate()
        {
            rocke_arch::host::checkpoint_at(position, 1);
            let is_unwritten = is_poison(self.dtype, bytes);
            let share = if is_unwritten {
                f64::INFINITY
            } else {
                self.share_of_tolerance(item, got)
            };
            check.wrong += usize::from(share > 1.0);
            check.unwritten += usize::from(is_unwritten);
            check.unjudged += usize::from(item.is_undetermined() && share == 0.0);
            if share > worst_share {
                worst_share = share;
                let index = self.index_of(position);
                check.worst = Some(Mismatch {
                    index,
                    got,
                    expected: item.value,
                    tolerance: item.radius,
                });
            }
        }
        check
    }

    /// A check with the figures that depend on the reference alone.
    fn empty_check(&self) -> Check {
        let items = &self.array.items;
        let is_measurable = |item: &&Estimate| item.value.is_finite() && !item.is_undetermined();
        let measurable = || items.iter().filter(is_measurable);
        let count = measurable().count().max(1) as f64;
        let mean = |of: fn(&Estimate) -> f64| measurable().map(of).fold(0.0, f64::add) / count;
        Check {
            name: self.name.clone(),
            elements: items.len(),
            wrong: 0,
            unwritten: 0,
            unjudged: 0,
            mean_value: mean(|item| item.value.abs()),
            mean_tolerance: mean(|item| item.radius),
            worst: None,
        }
    }

    /// `|got − exact| / tolerance`, which is over 1 for a wrong element.
    fn share_of_tolerance(&self, item: Estimate, got: f64) -> f64 {
        let error = distance(got, item.value);
        if error == 0.0 {
            return 0.0;
        }
        if item.value.is_finite() && !got.is_finite() {
            // However wide the tolerance, only a value at the end of its type's range may leave
            // that.
            let allowed = Estimate {
                radius: item.radius.min(item.value.abs() * CONCLUSIVE),
                ..item
            };
            let overflow = self.dtype.round(f64::INFINITY.copysign(item.value));
            let has_overflowed = allowed.may_overflow(self.dtype) && distance(got, overflow) == 0.0;
            return if has_overflowed { 0.0 } else { f64::INFINITY };
        }
        if item.is_undetermined() {
            0.0
        } else {
            error / item.radius
        }
    }

    fn index_of(&self, position: usize) -> Vec<usize> {
        let shape = &self.array.shape;
        (0..shape.len())
            .map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis])
            .collect()
    }
}

/// Whether an element still holds what [`HostTensor::poisoned`] put there.
fn is_poison(dtype: Scalar, bytes: &[u8]) -> bool {
    match dtype {
        Scalar::Bool => bytes[0] > 1,
        _ => dtype.is_float() && bytes.chunks(POISON.len()).all(|pair| pair == POISON),
    }
}

impl Check {
    /// Whether every element is within its tolerance.
    pub fn passed(&self) -> bool {
        self.wrong == 0
    }

    /// Whether a pass is evidence: most elements were judged, by tolerances under a tenth of their
    /// values.
    pub fn is_conclusive(&self) -> bool {
        let limit = if self.mean_value == 0.0 {
            CONCLUSIVE_AT_ZERO
        } else {
            self.mean_value * CONCLUSIVE
        };
        self.unjudged <= self.elements / 2 && self.mean_tolerance < limit
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            elements,
            wrong,
            unwritten,
            unjudged,
            mean_value,
            mean_tolerance,
            worst,
        } = self;
        match (self.passed(), self.is_conclusive()) {
            (true, true) => write!(f, "{name}: ok, {elements} elements")?,
            (true, false) => write!(
                f,
                "{name}: inconclusive, as rounding alone can swamp these {elements} elements"
            )?,
            (false, _) => write!(
                f,
                "{name}: FAILED, {wrong} of {elements} elements are wrong"
            )?,
        }
        for (count, what) in [
            (unwritten, "never written"),
            (unjudged, "too ill-conditioned to judge"),
        ] {
            if *count > 0 {
                write!(f, ", {count} {what}")?;
            }
        }
        if unjudged < elements {
            write!(
                f,
                "; mean magnitude {mean_value:.2e}, mean tolerance {mean_tolerance:.1e}"
            )?;
        }
        let Some(Mismatch {
            index,
            got,
            expected,
            tolerance,
        }) = worst
        else {
            return Ok(());
        };
        let index = bracketed(index);
        let got = *got as f32;
        let expected = *expected as f32;
        if !got.is_finite() && expected.is_finite() {
            return write!(f, "; worst at {index}: {got:?} for {expected:?}");
        }
        write!(
            f,
            "; worst at {index}: {got:?} for {expected:?}, where {tolerance:.1e} is allowed"
        )
    }
}

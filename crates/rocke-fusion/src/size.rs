//! Symbolic integers, like PyTorch's `SymInt`, as polynomials in a normal form.
//!
//! ```text
//! 4·M·N + 6·M  =  2 · (3·M + 2·M·N)        a scale, times a primitive polynomial
//! ```
//!
//! The variables are names, and the quotients, minima and maxima that do not simplify. None is ever
//! negative, so the signs of the coefficients can prove the sign of the whole.

mod arithmetic;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

pub(crate) use text::{bracketed, joined};

/// The value of each named size.
pub type Sizes = BTreeMap<String, u64>;

/// An integer that may depend on named sizes, such as `512`, `M` or `2*N + 1`.
///
/// It is kept as a polynomial in normal form, so sizes that compare equal are equal for every
/// binding. Arithmetic saturates, and a graph refuses sizes long before that point.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size {
    /// What `scale` multiplies, unless that is the whole value. Most arithmetic is with a plain
    /// number, and so changes only the scale and allocates nothing.
    unknown: Option<Arc<Polynomial>>,
    /// Not zero beside an unknown.
    scale: i64,
}

/// Sorted by factors, with at least one factor somewhere. The coefficients are not zero and have no
/// common divisor, and the last is positive.
type Polynomial = SmallVec<[Monomial; 1]>;

/// `coefficient · Π factors`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Monomial {
    /// Sorted.
    factors: SmallVec<[Factor; 2]>,
    coefficient: i64,
}

/// A variable of a polynomial. It is never negative.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Factor {
    Name(Arc<str>),
    Quotient(Size, Size),
    Min(Size, Size),
    AtLeastZero(Size),
}

impl Size {
    pub(crate) const ZERO: Self = Self {
        unknown: None,
        scale: 0,
    };
    pub(crate) const ONE: Self = Self {
        unknown: None,
        scale: 1,
    };

    /// The value, if it depends on no name.
    pub fn known(&self) -> Option<i64> {
        self.unknown.is_none().then_some(self.scale)
    }

    /// The name, if this size is just a name.
    pub fn name(&self) -> Option<&str> {
        let (1, [term]) = (self.scale, self.unscaled()) else {
            return None;
        };
        let [Factor::Name(name)] = &term.factors[..] else {
            return None;
        };
        Some(name)
    }

    /// The value under `sizes`, in which a missing name counts as zero.
    pub fn eval(&self, sizes: &Sizes) -> i64 {
        if self.unknown.is_none() {
            return self.scale;
        }
        let factor = |factor: &Factor| match factor {
            Factor::Name(name) => sizes
                .get(&**name)
                .map_or(0, |&n| i64::try_from(n).unwrap_or(i64::MAX)),
            Factor::Quotient(a, b) => a.eval(sizes).checked_div(b.eval(sizes)).unwrap_or(0),
            Factor::Min(a, b) => a.eval(sizes).min(b.eval(sizes)),
            Factor::AtLeastZero(a) => a.eval(sizes).max(0),
        };
        self.terms()
            .map(|(coefficient, factors)| {
                factors
                    .iter()
                    .map(factor)
                    .fold(coefficient, i64::saturating_mul)
            })
            .fold(0, i64::saturating_add)
    }

    /// The value of a size, stride or offset. These are negative only where there is no element to
    /// count.
    pub(crate) fn count(&self, sizes: &Sizes) -> u64 {
        self.eval(sizes).max(0) as u64
    }

    pub(crate) fn eval_all(list: &[Self], sizes: &Sizes) -> Vec<u64> {
        list.iter().map(|size| size.count(sizes)).collect()
    }

    /// Where this is `a*X + b` for one unbound name `X`, binds that so as to bring it nearest to
    /// `value`.
    pub(crate) fn solve(&self, value: u64, sizes: &mut Sizes) {
        let mut unbound = Vec::new();
        self.for_each_name(&mut |name| {
            unbound.extend((!sizes.contains_key(name)).then(|| name.to_owned()))
        });
        let [name] = &unbound[..] else { return };
        if !self.is_polynomial() {
            return;
        }
        let value = i64::try_from(value).unwrap_or(i64::MAX);
        // An unbound name counts as zero, so the values at 0 and 1 give `b` and `a`.
        let b = self.eval(sizes);
        sizes.insert(name.clone(), 1);
        let a = self.eval(sizes).saturating_sub(b);
        match value.saturating_sub(b).checked_div(a) {
            Some(solution) => sizes.insert(name.clone(), solution.max(0) as u64),
            None => sizes.remove(name),
        };
    }

    pub(crate) fn is_never_negative(&self) -> bool {
        self.terms().all(|(coefficient, _)| coefficient >= 0)
    }

    pub(crate) fn is_never_positive(&self) -> bool {
        self.terms().all(|(coefficient, _)| coefficient <= 0)
    }

    /// Whether it holds no quotient, minimum or maximum. Two such sizes that are written
    /// differently differ for almost every binding.
    pub(crate) fn is_polynomial(&self) -> bool {
        self.factors()
            .all(|factor| matches!(factor, Factor::Name(_)))
    }

    pub(crate) fn term_count(&self) -> usize {
        self.unscaled().len().max(1)
    }

    /// How many names and operations it takes to write down.
    pub(crate) fn length(&self) -> usize {
        let length = |factor: &Factor| match factor {
            Factor::Name(_) => 1,
            Factor::Quotient(a, b) | Factor::Min(a, b) => 1 + a.length() + b.length(),
            Factor::AtLeastZero(a) => 1 + a.length(),
        };
        self.factors().map(length).sum()
    }

    pub(crate) fn for_each_name(&self, visit: &mut impl FnMut(&str)) {
        for factor in self.factors() {
            match factor {
                Factor::Name(name) => visit(name),
                Factor::Quotient(a, b) | Factor::Min(a, b) => {
                    a.for_each_name(visit);
                    b.for_each_name(visit);
                }
                Factor::AtLeastZero(a) => a.for_each_name(visit),
            }
        }
    }

    /// The names, quotients, minima and maxima that it is a polynomial of, perhaps with repeats.
    pub(crate) fn unknowns(&self) -> impl Iterator<Item = Self> {
        self.factors().map(|factor| factor.clone().into())
    }

    /// With 1 in place of some of its [`unknowns`](Self::unknowns), which may not be plain names.
    pub(crate) fn with_ones(&self, is_one: impl Fn(&Self) -> bool) -> Self {
        let term = |(coefficient, factors): (i64, &[Factor])| {
            let kept = factors
                .iter()
                .filter(|&factor| !is_one(&factor.clone().into()));
            Monomial {
                factors: kept.cloned().collect(),
                coefficient,
            }
        };
        if self.is_polynomial() {
            self.clone()
        } else {
            Self::sum(self.terms().map(term).collect())
        }
    }

    fn factors(&self) -> impl Iterator<Item = &Factor> {
        self.unscaled().iter().flat_map(|term| &term.factors)
    }

    fn unscaled(&self) -> &[Monomial] {
        self.unknown.as_deref().map_or(&[], SmallVec::as_slice)
    }

    /// The coefficient and the factors of each term. A plain number is one term.
    fn terms(&self) -> impl Iterator<Item = (i64, &[Factor])> {
        let scaled = self
            .unscaled()
            .iter()
            .map(|it| (it.coefficient.saturating_mul(self.scale), &it.factors[..]));
        scaled.chain(self.known().map(|value| (value, &[][..])))
    }

    fn with_scale(&self, scale: i64) -> Self {
        if scale == 0 {
            Self::ZERO
        } else {
            Self {
                unknown: self.unknown.clone(),
                scale,
            }
        }
    }

    /// The normal form of any terms.
    fn sum(mut terms: Polynomial) -> Self {
        terms.sort();
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        let Some(last) = terms.last() else {
            return Self::ZERO;
        };
        if last.factors.is_empty() {
            return Self::from(last.coefficient);
        }
        let common = terms
            .iter()
            .map(|term| term.coefficient.saturating_abs())
            .fold(0, gcd);
        let scale = common * last.coefficient.signum();
        terms
            .iter_mut()
            .for_each(|term| term.coefficient = term.coefficient.saturating_div(scale));
        Self {
            unknown: Some(terms.into()),
            scale,
        }
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self {
            unknown: None,
            scale: value,
        }
    }
}

impl From<&str> for Size {
    fn from(name: &str) -> Self {
        Factor::Name(name.into()).into()
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}

impl From<Factor> for Size {
    fn from(factor: Factor) -> Self {
        Self::sum(smallvec![Monomial {
            factors: smallvec![factor],
            coefficient: 1
        }])
    }
}

/// A list of [`Size`]s from numbers, names and sizes: `shape!["M", 512]`.
#[macro_export]
macro_rules! shape {
    ($($size:expr),* $(,)?) => { [$($crate::Size::from($size)),*] };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_polynomials_have_one_form() {
        let [m, n, one] = shape!["M", "N", 1];
        assert_eq!(&(&m + &one) * &(&m - &one), &(&m * &m) - &one);
        assert_eq!((&m * &n).quotient(&n), m);
        assert_eq!(&(&m + &n) - &n, m);
        let minus_four = Size::from(-4);
        assert_eq!(
            &(&m - &n) * &minus_four,
            &(&m * &minus_four) - &(&n * &minus_four)
        );
        assert_eq!((&(&m - &n) * &minus_four).to_string(), "-4*M + 4*N");
    }

    #[test]
    fn inexact_operations_wait_for_a_binding() {
        let [m, two, four] = shape!["M", 2, 4];
        let sizes = Sizes::from([("M".to_owned(), 3)]);
        let cases = [
            (m.quotient(&two), "(M // 2)", 1),
            (m.smaller(&four), "min(4, M)", 3),
        ];
        for (size, text, value) in
            cases
                .into_iter()
                .chain([((&m - &four).at_least_zero(), "max(M - 4, 0)", 0)])
        {
            assert_eq!(
                (size.to_string().as_str(), size.eval(&sizes)),
                (text, value)
            );
        }
    }
}

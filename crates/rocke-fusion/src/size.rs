//! Symbolic sizes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

/// The value of each named size.
pub type Sizes = BTreeMap<String, u64>;

/// An integer that may depend on named sizes, such as `512`, `M` or `2*N + 1`.
///
/// It is kept as a polynomial in normal form, so sizes that compare equal are equal for every binding.
/// Arithmetic saturates, and a graph refuses sizes long before that point.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(Repr);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Known(i64),
    /// Sorted by factors, with no zero coefficient and at least one factor somewhere.
    Sum(Arc<[Term]>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    factors: Vec<Factor>,
    coefficient: i64,
}

/// An unknown that is never negative.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Factor {
    Name(Arc<str>),
    Quotient(Size, Size),
    Min(Size, Size),
    AtLeastZero(Size),
}

impl Size {
    pub(crate) const ZERO: Self = Self(Repr::Known(0));
    pub(crate) const ONE: Self = Self(Repr::Known(1));

    /// The value, if it depends on no name.
    pub fn known(&self) -> Option<i64> {
        match self.0 {
            Repr::Known(value) => Some(value),
            Repr::Sum(_) => None,
        }
    }

    /// The name, if this size is just a name.
    pub fn name(&self) -> Option<&str> {
        let Repr::Sum(terms) = &self.0 else { return None };
        let [Term { factors, coefficient: 1 }] = &terms[..] else { return None };
        let [Factor::Name(name)] = &factors[..] else { return None };
        Some(name)
    }

    /// The value under `sizes`, in which a missing name counts as zero.
    pub fn eval(&self, sizes: &Sizes) -> i64 {
        let factor = |factor: &Factor| match factor {
            Factor::Name(name) => sizes.get(&**name).map_or(0, |&n| i64::try_from(n).unwrap_or(i64::MAX)),
            Factor::Quotient(a, b) => a.eval(sizes).checked_div(b.eval(sizes)).unwrap_or(0),
            Factor::Min(a, b) => a.eval(sizes).min(b.eval(sizes)),
            Factor::AtLeastZero(a) => a.eval(sizes).max(0),
        };
        match &self.0 {
            Repr::Known(value) => *value,
            Repr::Sum(terms) => terms
                .iter()
                .map(|term| term.factors.iter().map(factor).fold(term.coefficient, i64::saturating_mul))
                .fold(0, i64::saturating_add),
        }
    }

    /// The value of a size, stride or offset. These are negative only where there is no element to count.
    pub(crate) fn count(&self, sizes: &Sizes) -> u64 {
        self.eval(sizes).max(0) as u64
    }

    pub(crate) fn eval_all(list: &[Self], sizes: &Sizes) -> Vec<u64> {
        list.iter().map(|size| size.count(sizes)).collect()
    }

    /// Where this is `a*X + b` for one unbound name `X`, the binding that brings it nearest to `value`.
    pub(crate) fn solve(&self, value: u64, sizes: &Sizes) -> Option<(String, u64)> {
        let mut unbound = Vec::new();
        self.for_each_name(&mut |name| unbound.extend((!sizes.contains_key(name)).then(|| name.to_owned())));
        let [name] = <[String; 1]>::try_from(unbound).ok().filter(|_| self.is_polynomial())?;
        let mut at_one = sizes.clone();
        at_one.insert(name.clone(), 1);
        let (b, value) = (self.eval(sizes), i64::try_from(value).unwrap_or(i64::MAX));
        let solution = value.saturating_sub(b).checked_div(self.eval(&at_one).saturating_sub(b))?;
        Some((name, solution.max(0) as u64))
    }

    /// The product of all these.
    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes.into_iter().fold(Self::ONE, |product, size| &product * size)
    }

    /// `self / divisor`, rounded down. Neither may be negative, and dividing by zero gives zero.
    pub fn quotient(&self, divisor: &Self) -> Self {
        if let (Some(a), Some(b)) = (self.known(), divisor.known()) {
            return Self::from(a.checked_div(b).unwrap_or(0));
        }
        self.exact_quotient(divisor).unwrap_or_else(|| Factor::Quotient(self.clone(), divisor.clone()).into())
    }

    fn exact_quotient(&self, divisor: &Self) -> Option<Self> {
        if self == divisor {
            return Some(Self::ONE);
        }
        let [by] = &*divisor.terms() else { return None };
        let divide = |mut term: Term| {
            for factor in &by.factors {
                term.factors.remove(term.factors.iter().position(|own| own == factor)?);
            }
            let exact = term.coefficient.checked_rem(by.coefficient)? == 0;
            exact.then(|| Term { coefficient: term.coefficient / by.coefficient, ..term })
        };
        self.terms().iter().cloned().map(divide).collect::<Option<_>>().map(Self::from_terms)
    }

    /// The smaller of two sizes, neither of which may be negative.
    pub(crate) fn smaller(&self, other: &Self) -> Self {
        if (other - self).is_never_negative() {
            self.clone()
        } else if (self - other).is_never_negative() {
            other.clone()
        } else {
            Factor::Min(self.min(other).clone(), self.max(other).clone()).into()
        }
    }

    pub(crate) fn at_least_zero(&self) -> Self {
        if self.is_never_negative() {
            self.clone()
        } else if self.is_never_positive() {
            Self::ZERO
        } else {
            Factor::AtLeastZero(self.clone()).into()
        }
    }

    pub(crate) fn is_never_negative(&self) -> bool {
        self.terms().iter().all(|term| term.coefficient >= 0)
    }

    pub(crate) fn is_never_positive(&self) -> bool {
        self.terms().iter().all(|term| term.coefficient <= 0)
    }

    /// Whether it holds no quotient, minimum or maximum. Two such sizes that are written differently
    /// differ for almost every binding.
    pub(crate) fn is_polynomial(&self) -> bool {
        self.factors().all(|factor| matches!(factor, Factor::Name(_)))
    }

    pub(crate) fn term_count(&self) -> usize {
        match &self.0 {
            Repr::Known(_) => 1,
            Repr::Sum(terms) => terms.len(),
        }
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

    fn is_one_factor(&self) -> bool {
        matches!(&self.terms()[..], [term] if term.factors.len() + usize::from(term.coefficient != 1) <= 1)
    }

    fn factors(&self) -> impl Iterator<Item = &Factor> {
        let terms = match &self.0 {
            Repr::Known(_) => &[][..],
            Repr::Sum(terms) => terms,
        };
        terms.iter().flat_map(|term| &term.factors)
    }

    fn terms(&self) -> Cow<'_, [Term]> {
        match &self.0 {
            Repr::Known(value) => Cow::Owned(vec![Term { factors: Vec::new(), coefficient: *value }]),
            Repr::Sum(terms) => Cow::Borrowed(terms),
        }
    }

    fn from_terms(mut terms: Vec<Term>) -> Self {
        terms.sort();
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        match &terms[..] {
            [] => Self::ZERO,
            [term] if term.factors.is_empty() => Self::from(term.coefficient),
            _ => Self(Repr::Sum(terms.into())),
        }
    }
}

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self(Repr::Known(value))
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
        Self(Repr::Sum(Arc::new([Term { factors: vec![factor], coefficient: 1 }])))
    }
}

impl Add for &Size {
    type Output = Size;

    fn add(self, other: Self) -> Size {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => Size::from(a.saturating_add(b)),
            (_, Some(0)) => self.clone(),
            _ => Size::from_terms([&*self.terms(), &*other.terms()].concat()),
        }
    }
}

impl Sub for &Size {
    type Output = Size;

    fn sub(self, other: Self) -> Size {
        self + &(other * &Size::from(-1))
    }
}

impl Mul for &Size {
    type Output = Size;

    fn mul(self, other: Self) -> Size {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => Size::from(a.saturating_mul(b)),
            (Some(1), _) => other.clone(),
            (_, Some(1)) => self.clone(),
            _ => {
                let (left, right) = (self.terms(), other.terms());
                let times = |a: &Term, b: &Term| {
                    let mut factors = [&a.factors[..], &b.factors[..]].concat();
                    factors.sort();
                    Term { factors, coefficient: a.coefficient.saturating_mul(b.coefficient) }
                };
                Size::from_terms(left.iter().flat_map(|a| right.iter().map(move |b| times(a, b))).collect())
            }
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut terms = self.terms().into_owned();
        terms.sort_by_key(|term| term.factors.is_empty());
        for (index, Term { factors, coefficient }) in terms.iter().enumerate() {
            f.write_str(match (index, *coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let magnitude = coefficient.unsigned_abs();
            let number = (magnitude != 1 || factors.is_empty()).then(|| magnitude.to_string());
            let parts: Vec<_> = number.into_iter().chain(factors.iter().map(Factor::to_string)).collect();
            f.write_str(&parts.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grouped = |size: &Size| match size.is_one_factor() {
            true => size.to_string(),
            false => format!("({size})"),
        };
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Quotient(a, b) => write!(f, "({} // {})", grouped(a), grouped(b)),
            Self::Min(a, b) => write!(f, "min({a}, {b})"),
            Self::AtLeastZero(a) => write!(f, "max({a}, 0)"),
        }
    }
}

/// A list of [`Size`]s from numbers, names and sizes: `shape!["M", 512]`.
#[macro_export]
macro_rules! shape {
    ($($size:expr),* $(,)?) => { [$($crate::Size::from($size)),*] };
}

/// Writes a list as `[a, b]`.
pub(crate) fn bracketed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", joined(items))
}

/// Writes a list as `a, b`.
pub(crate) fn joined<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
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
    }

    #[test]
    fn inexact_operations_wait_for_a_binding() {
        let [m, two, four] = shape!["M", 2, 4];
        let sizes = Sizes::from([("M".to_owned(), 3)]);
        let cases = [(m.quotient(&two), "(M // 2)", 1), (m.smaller(&four), "min(4, M)", 3)];
        for (size, text, value) in
            cases.into_iter().chain([((&m - &four).at_least_zero(), "max(M - 4, 0)", 0)])
        {
            assert_eq!((size.to_string().as_str(), size.eval(&sizes)), (text, value));
        }
    }
}

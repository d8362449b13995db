//! Arithmetic on sizes. What cannot be simplified becomes a new [`Factor`].

use std::ops::{Add, Mul, Sub};

use smallvec::SmallVec;

use super::{Factor, Monomial, Size};

impl Size {
    /// The product of all these.
    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes
            .into_iter()
            .fold(Self::ONE, |product, size| &product * size)
    }

    /// `self / divisor`, rounded down. Neither may be negative, and dividing by zero gives zero.
    pub fn quotient(&self, divisor: &Self) -> Self {
        if let (Some(a), Some(b)) = (self.known(), divisor.known()) {
            return Self::from(a.checked_div(b).unwrap_or(0));
        }
        self.exact_quotient(divisor)
            .unwrap_or_else(|| Factor::Quotient(self.clone(), divisor.clone()).into())
    }

    fn exact_quotient(&self, divisor: &Self) -> Option<Self> {
        if self.unknown == divisor.unknown && self.scale.checked_rem(divisor.scale) == Some(0) {
            return Some(Self::from(self.scale / divisor.scale));
        }
        let (by, common) = divisor
            .terms()
            .next()
            .filter(|_| divisor.term_count() == 1)?;
        let divide = |(coefficient, factors): (i64, &[Factor])| {
            let mut factors = SmallVec::from(factors);
            for factor in common {
                factors.remove(factors.iter().position(|own| own == factor)?);
            }
            (coefficient.checked_rem(by)? == 0).then(|| Monomial {
                factors,
                coefficient: coefficient / by,
            })
        };
        self.terms()
            .map(divide)
            .collect::<Option<_>>()
            .map(Self::sum)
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
}

impl Add for &Size {
    type Output = Size;

    fn add(self, other: Self) -> Size {
        match (self.known(), other.known()) {
            (Some(0), _) => other.clone(),
            (_, Some(0)) => self.clone(),
            _ if self.unknown == other.unknown => {
                self.with_scale(self.scale.saturating_add(other.scale))
            }
            _ => {
                let term = |(coefficient, factors): (i64, &[Factor])| Monomial {
                    factors: factors.into(),
                    coefficient,
                };
                Size::sum(self.terms().chain(other.terms()).map(term).collect())
            }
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
        let scale = self.scale.saturating_mul(other.scale);
        match (&self.unknown, &other.unknown) {
            (_, None) => self.with_scale(scale),
            (None, _) => other.with_scale(scale),
            _ => {
                let times = |(a, left): (i64, &[Factor]), (b, right): (i64, &[Factor])| {
                    let mut factors: SmallVec<_> = left.iter().chain(right).cloned().collect();
                    factors.sort();
                    Monomial {
                        factors,
                        coefficient: a.saturating_mul(b),
                    }
                };
                Size::sum(
                    self.terms()
                        .flat_map(|a| other.terms().map(move |b| times(a, b)))
                        .collect(),
                )
            }
        }
    }
}

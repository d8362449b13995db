//! Sizes and lists as text.

use std::fmt;

use super::{Factor, Size};

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut terms: Vec<_> = self.terms().collect();
        terms.sort_by_key(|(_, factors)| factors.is_empty());
        for (index, (coefficient, factors)) in terms.iter().enumerate() {
            f.write_str(match (index, *coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let magnitude = coefficient.unsigned_abs();
            let number = (magnitude != 1 || factors.is_empty()).then(|| magnitude.to_string());
            let parts: Vec<_> = number
                .into_iter()
                .chain(factors.iter().map(Factor::to_string))
                .collect();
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

impl Size {
    fn is_one_factor(&self) -> bool {
        self.known().is_some()
            || (self.scale, self.term_count(), self.factors().count()) == (1, 1, 1)
    }
}

/// Writes a list as `[a, b]`.
pub(crate) fn bracketed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", joined(items))
}

/// Writes a list as `a, b`.
pub(crate) fn joined<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

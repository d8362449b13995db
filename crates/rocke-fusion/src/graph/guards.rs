//! Guards: conditions on symbolic sizes, as in TorchDynamo.
//!
//! A condition that the form of the sizes proves is dropped, and one that it refutes is an error at
//! once. Any other is kept, and checked when the sizes are [bound](super::bind).

use std::sync::Arc;

use super::{Graph, Typed};
use crate::size::{Size, Sizes};
use crate::tensor::check_shape;

/// `slack >= 0`, or `slack == 0`.
#[derive(Clone, Debug)]
pub(super) struct Guard {
    pub slack: Size,
    is_equality: bool,
    /// What to say if it fails.
    pub message: String,
}

impl Guard {
    pub fn holds(&self, sizes: &Sizes) -> bool {
        let slack = self.slack.eval(sizes);
        slack == 0 || (slack > 0 && !self.is_equality)
    }
}

impl Graph {
    /// Requires `a == b`.
    pub(super) fn require_equal(
        &mut self,
        a: &Size,
        b: &Size,
        message: impl FnOnce(&Self) -> String,
    ) -> Typed<()> {
        if a == b {
            return Ok(());
        }
        let message = message(self);
        if a.is_polynomial() && b.is_polynomial() {
            return Err(message);
        }
        let slack = a - b;
        if let Some(length) = self.length_that_cancels(&slack) {
            return self.require_element(&length, &Size::ONE);
        }
        Arc::make_mut(&mut self.guards).push(Guard {
            slack,
            is_equality: true,
            message,
        });
        Ok(())
    }

    /// Requires `slack >= 0`.
    pub(crate) fn require_not_negative(
        &mut self,
        slack: Size,
        message: impl FnOnce() -> String,
    ) -> Typed<()> {
        if slack.is_never_negative() {
            return Ok(());
        }
        let message = message();
        if slack.is_never_positive() {
            return Err(message);
        }
        Arc::make_mut(&mut self.guards).push(Guard {
            slack,
            is_equality: false,
            message,
        });
        Ok(())
    }

    pub(super) fn require_declared(&self, size: &Size) -> Typed<()> {
        let mut unknown = None;
        size.for_each_name(&mut |name| {
            if !self.size_names.contains(name) {
                unknown = Some(format!(
                    "the size `{name}` is not declared, and is in no input's shape"
                ));
            }
        });
        unknown.map_or(Ok(()), Err)
    }

    pub(super) fn require_valid_sizes(&mut self, shape: &[Size]) -> Typed<()> {
        check_shape(shape)?;
        shape.iter().try_for_each(|size| {
            self.require_declared(size)?;
            self.require_not_negative(size.clone(), || format!("the size {size} is negative"))
        })
    }
}

//! The library's [`Operation`](crate::operation::Operation)s. Each has a file, which registers its functions.

use crate::operation::Registry;

/// What adds each file's functions.
pub(crate) const LIBRARY: &[fn(&mut Registry)] = &[];

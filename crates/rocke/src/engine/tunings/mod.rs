//! The results of tuning: their keys, their file, and how an engine applies them.

mod file;
mod key;
mod usage;
mod version1;

pub use file::{Outcome, Record, Tunings};
pub use key::Key;
pub(crate) use usage::Tuner;
pub use usage::Usage;

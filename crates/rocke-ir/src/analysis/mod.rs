//! Facts about a kernel's values, kept in side tables. The verifier, the passes and the back ends share them.

mod per_thread;
mod uniformity;

pub(crate) use per_thread::PerThread;
pub use uniformity::{Uniformity, UniformityTable};

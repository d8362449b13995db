//! Long work inside someone else's process: it shows progress, stops when told to, and lets the process fork.
//!
//! The emulator, the compilers and the reference all call [`checkpoint`] as they go, which is why this module is in
//! the one crate that they share.
//!
//! ```
//! use rocke_arch::host::{self, Interruption, Observer};
//!
//! struct Impatient;
//!
//! impl Observer for Impatient {
//!     fn poll(&self) -> Result<(), Interruption> {
//!         Err("enough".into())
//!     }
//! }
//!
//! let endless = || host::on_threads(2, || std::iter::repeat(()).for_each(|()| host::checkpoint()));
//! assert_eq!(host::observe(&Impatient, endless).unwrap_err().to_string(), "enough");
//! ```

pub mod fork;
mod observer;
mod threads;

pub use observer::{
    Interruption, Observer, POLL_INTERVAL, checkpoint, checkpoint_at, observe, progress,
};
pub use threads::{cores, on_threads};

//! rocKE's C interface. C programs include `include/rocke.h`, which is generated from this crate, and link
//! `librocke`. These are the same calls from Rust:
//!
//! ```
//! use std::ptr::{null, null_mut};
//!
//! use rocke_capi::*;
//!
//! let (mut engine, mut source, mut device, mut softmax) = (null_mut(), null_mut(), null_mut(), null_mut());
//! // SAFETY: each pointer is null, a live handle, or points to what the call expects.
//! unsafe {
//!     assert_eq!(rocke_engine_new(null(), &mut engine), rocke_status::Ok);
//!     assert_eq!(rocke_source_family(c"softmax".as_ptr(), null(), 0, &mut source), rocke_status::Ok);
//!     assert_eq!(rocke_device_open(c"emu:gfx942".as_ptr(), &mut device), rocke_status::Ok);
//!     assert_eq!(rocke_load(engine, source, device, &mut softmax), rocke_status::Ok);
//!
//!     // A mistake is a code and a message.
//!     assert_eq!(rocke_launch(softmax, null(), null(), 0, null(), 0), rocke_status::InvalidArgument);
//!     assert_eq!(std::ffi::CStr::from_ptr(rocke_last_error()), c"`stream` is null");
//! }
//! ```
//!
//! # Invariants
//!
//! - No panic crosses the boundary, and nothing here decides anything that the `rocke` crate does not.
//! - Null, a handle of another kind and text that is not UTF-8 are refused.
//! - The library exports only symbols that start with `rocke_`.
//!
//! # Safety
//!
//! Every function asks the same of its caller. Each pointer is null or valid for what its type and count say, text
//! ends in a NUL, and a handle came from this library and has not been freed.

#![allow(non_camel_case_types, reason = "types have their names in C")]
#![allow(
    clippy::missing_safety_doc,
    reason = "the one contract is above, and in the header"
)]

mod boundary;
mod description;
mod device;
mod engine;
mod executable;
mod operands;
mod source;
mod status;
mod warning;

pub use description::*;
pub use device::*;
pub use engine::*;
pub use executable::*;
pub use operands::*;
pub use source::*;
pub use status::*;
pub use warning::*;

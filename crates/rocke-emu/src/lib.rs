//! Executes AMDGPU code objects on the CPU.
//!
//! Landing next, in `kernel.rs` (re-exported here):
//!
//! ```text
//! Kernel::decode(object: &rocke_object::CodeObject, name: &str, disassembler: &dyn Disassembler)
//!     -> Result<Kernel, DecodeError>                       // Kernel: Send + Sync
//! kernel.launch(memory: &Memory, launch: &Launch, options: &Options) -> Result<Counters, LaunchError>
//! kernel.occupancy(threads: u32, dynamic_lds: u32) -> rocke_arch::Occupancy
//! ```

#![forbid(unsafe_code)]
#![allow(dead_code)]

mod counters;
mod disassembler;
mod fault;
mod memory;
mod options;

pub use counters::{Counters, Instructions, Traffic};
pub use disassembler::{Disassembled, Disassembler};
pub use fault::{Fault, FaultKind, LaunchError, Site, Space};
pub use memory::device::{Memory, MemoryError};
pub use options::{Launch, Options, Order};

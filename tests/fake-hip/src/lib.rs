//! A shared library with HIP's ABI that runs kernels on the emulator, and the means to install a copy for a test.
//!
//! ```
//! use rocke_fake_hip::{Config, FakeHip};
//!
//! let hip = FakeHip::install(&Config::with(&["gfx942:sramecc+:xnack-"]));
//! assert_eq!(hip.driver().open(0)?.arch().name(), "gfx942");
//! # Ok::<(), rocke_runtime::DeviceError>(())
//! ```
//!
//! It is as unkind as HIP's contract allows:
//!
//! - Work runs as late as it may, so a missing wait gives a wrong result.
//! - What some release of HIP answers with a crash, an abort or silently skipped work is a *breach*. The library
//!   names it and aborts the process.
//! - Its constants and struct offsets are its own, not those of `rocke-sys`, so that one checks the other.
//!
//! It also answers the few calls in which the CUDA driver differs from HIP.

mod abi;
mod cuda;
mod install;
mod queue;
mod state;

use serde::{Deserialize, Serialize};

pub use install::FakeHip;

/// What one copy of the library pretends to be. It reads this from [`CONFIG_FILE`], in its own directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    /// Each device's `gcnArchName`. With none, the library behaves as HIP does without a GPU.
    pub devices: Vec<String>,
    /// What `hipRuntimeGetVersion` gives.
    pub version: i32,
    /// The largest allocation that succeeds.
    pub max_allocation: u64,
    /// `hipInit` and `hipRuntimeGetVersion` never return, as with a wedged driver.
    pub hangs: bool,
    /// Launches, fills and copies on the device do nothing, so that a benchmark sees only the caller's share.
    pub ignores_launches: bool,
    /// Fills of more bytes than this do nothing. A stopwatch flushes the caches with one that takes seconds here.
    pub largest_fill: usize,
    /// A breach is only reported and fails its call. This is for tests of the library itself.
    pub survives_breaches: bool,
    /// Exports that this copy lacks.
    pub lacks: Vec<String>,
}

impl Config {
    /// HIP 6.3 with these devices.
    pub fn with(devices: &[&str]) -> Self {
        Self {
            devices: devices.iter().map(|&arch| arch.into()).collect(),
            version: 60_342_134,
            max_allocation: 192 << 30,
            hangs: false,
            ignores_launches: false,
            largest_fill: usize::MAX,
            survives_breaches: false,
            lacks: Vec::new(),
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::with(&[])
    }
}

/// The name of the file that holds a copy's [`Config`].
pub const CONFIG_FILE: &str = "fake-hip.json";

/// What one copy of the library has seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// How often each function was called.
    pub calls: std::collections::BTreeMap<String, usize>,
    /// Allocations, modules, streams, events and graphs that were made and not given back.
    pub live: usize,
    /// The breaches that it survived.
    pub breaches: Vec<String>,
}

impl Report {
    /// How often `function` was called.
    pub fn count(&self, function: &str) -> usize {
        self.calls.get(function).copied().unwrap_or(0)
    }
}

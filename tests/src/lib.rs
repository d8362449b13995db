//! Support shared by the tests that span crates.

use rocke_arch::{Vendor, known_arches};
use rocke_runtime::Device;

/// The devices that numeric tests run on: those that `ROCKE_TEST_DEVICE` lists with commas between them, such as
/// `hip:0`, and otherwise the emulator of every AMD architecture.
pub fn devices() -> Vec<Device> {
    let emulated =
        known_arches().iter().filter(|arch| arch.vendor() == Vendor::Amd).map(|arch| format!("emu:{arch}"));
    let names = std::env::var("ROCKE_TEST_DEVICE").unwrap_or_else(|_| emulated.collect::<Vec<_>>().join(","));
    names.split(',').map(|name| Device::open(Some(name)).unwrap_or_else(|error| panic!("{error}"))).collect()
}

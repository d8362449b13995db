//! Support shared by the tests that span crates.

use rocke_arch::{Vendor, known_arches};
use rocke_fake_hip::{Config, FakeHip};
use rocke_runtime::{Compiler, Device, Environment};

/// Opens a device by its name, or for `fake-hip:ARCH` one that goes through the HIP code path to the test library.
pub fn open(name: &str) -> Device {
    let opened = match name.trim().strip_prefix("fake-hip:") {
        Some(arch) => FakeHip::unlisted(&Config::with(&[arch])).driver().open(0),
        None => Device::open(Some(name)),
    };
    opened.unwrap_or_else(|error| panic!("{error}"))
}

/// The devices that numeric tests run on: those that `ROCKE_TEST_DEVICE` lists with commas between them, such as
/// `hip:0`, and otherwise the emulator of every AMD architecture.
pub fn devices() -> Vec<Device> {
    let emulated =
        known_arches().iter().filter(|arch| arch.vendor() == Vendor::Amd).map(|arch| format!("emu:{arch}"));
    let names = std::env::var("ROCKE_TEST_DEVICE").unwrap_or_else(|_| emulated.collect::<Vec<_>>().join(","));
    names.split(',').map(open).collect()
}

/// Whether a test of AMD code is to be skipped, which this then says: on a GPU host that has no compiler for it.
pub fn lacks_amd_compiler() -> bool {
    let compiles = || Compiler::new(Environment::current()).flavor("gfx942".parse().unwrap()).is_ok();
    let lacks = std::env::var_os("ROCKE_TEST_DEVICE").is_some() && !compiles();
    if lacks {
        eprintln!("skipped: this host has no compiler for AMD code");
    }
    lacks
}

//! Support shared by the tests that span crates.
//!
//! A test never returns early to skip itself. One that needs more than Rust and the checkout is
//! `#[ignore = "needs ..."]`, and fails if it is run without that. In the suites that `cargo xtask pack` takes to a
//! GPU host, one that compiles AMD code whatever the test device is ignored under the feature `packed`.

use rocke_arch::{Vendor, known_arches};
use rocke_fake_hip::{Config, FakeHip};
use rocke_runtime::Device;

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
    match std::env::var("ROCKE_TEST_DEVICE") {
        Ok(names) => names.split(',').map(open).collect(),
        Err(_) => emulator_names().map(|name| open(&name)).collect(),
    }
}

/// Those of [`devices`] that suit a test, or if none does, the first emulator that does. So the test always runs.
pub fn devices_where(suits: impl Fn(&Device) -> bool) -> Vec<Device> {
    let mut chosen: Vec<_> = devices().into_iter().filter(&suits).collect();
    if chosen.is_empty() {
        let mut emulators = emulator_names().map(|name| open(&name));
        chosen.push(
            emulators
                .find(suits)
                .expect("no architecture suits this test"),
        );
    }
    chosen
}

fn emulator_names() -> impl Iterator<Item = String> {
    known_arches()
        .iter()
        .filter(|arch| arch.vendor() == Vendor::Amd)
        .map(|arch| format!("emu:{arch}"))
}

/// A variable that an ignored test cannot run without.
pub fn required(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("this test needs {variable}; see docs/environment.md"))
}

//! Which HIP a whole process ends up with. Each test starts a process, whose half is the function below it.

use std::path::PathBuf;

use rocke_fake_hip::{Config, FakeHip};
use rocke_runtime::{Device, DeviceError, get_device_arch};

use crate::{Axpy, assert_refused, in_child, is_child};

#[test]
fn the_hosts_own_hip_gets_every_call_and_no_second_one_is_mapped() {
    if is_child() {
        return child_with_a_hip_of_its_own();
    }
    for loaded_as in ["lib/libamdhip64.so.7", "torch/lib/libamdhip64.so"] {
        let host = FakeHip::install_as(loaded_as, &Config::with(&["gfx942"]));
        let other = FakeHip::install_as("lib/libamdhip64.so", &Config::with(&["gfx90a"]));
        in_child(|child| {
            let child = child
                .env_remove("ROCKE_HIP_LIB")
                .env("HOST_HIP", host.path());
            child
                .env("ROCM_PATH", other.root())
                .env("LD_LIBRARY_PATH", other.root().join("lib"))
        });
    }
}

fn child_with_a_hip_of_its_own() {
    let host = PathBuf::from(std::env::var_os("HOST_HIP").unwrap());
    // SAFETY: the test library has no initialisers of its own.
    let library = unsafe { libloading::Library::new(&host) }.unwrap();
    crate::hip::launch_on_borrowed(&library, &Device::open(None).unwrap());
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let mut copies = maps.lines().filter(|line| line.contains("libamdhip64"));
    assert!(
        copies.all(|line| line.ends_with(host.to_str().unwrap())),
        "{maps}"
    );
}

#[test]
fn streams_are_refused_once_the_host_maps_a_second_hip() {
    if is_child() {
        return child_that_maps_a_hip_late();
    }
    let ours = FakeHip::install(&Config::with(&["gfx942"]));
    let hosts = FakeHip::install_as("torch/lib/libamdhip64.so", &Config::with(&["gfx942"]));
    in_child(|child| {
        child
            .env("ROCKE_HIP_LIB", ours.path())
            .env("LATE_HIP", hosts.path())
    });
}

fn child_that_maps_a_hip_late() {
    let late = std::env::var("LATE_HIP").unwrap();
    let device = Device::open(None).unwrap();
    // SAFETY: every device has the null stream.
    let borrow = || unsafe { device.borrow_stream(std::ptr::null_mut()) };
    borrow().unwrap();
    // SAFETY: the test library has no initialisers of its own.
    let _library = unsafe { libloading::Library::new(&late) }.unwrap();
    assert_refused(
        borrow(),
        &format!("rocKE uses {}", std::env::var("ROCKE_HIP_LIB").unwrap()),
    );
    assert_refused(borrow(), &format!("the other is {late}"));
    device.stream().unwrap().synchronize().unwrap();
}

/// Nothing here has /dev/kfd or a KFD topology, as under WSL: HIP's word is all that counts.
#[test]
fn the_first_gpu_is_the_one_that_hip_reports() {
    if is_child() {
        return child_with_one_gfx1151();
    }
    let hip = FakeHip::install(&Config::with(&["gfx1151"]));
    in_child(|child| {
        child
            .env_remove("ROCKE_HIP_LIB")
            .env("ROCM_PATH", hip.root())
    });
}

fn child_with_one_gfx1151() {
    assert_eq!(get_device_arch().as_deref(), Some("gfx1151"));
    let device = Device::open(None).unwrap();
    let y = device.upload(&[2.0]).unwrap();
    Axpy::load(&device)
        .queue(&device.default_stream(), 3.0, &y, &y)
        .unwrap();
    assert_eq!(
        (device.name().to_string(), y.to_vec().unwrap()),
        ("hip:0".into(), vec![8.0])
    );
}

#[test]
fn without_a_gpu_the_emulator_is_offered_but_not_chosen() {
    if is_child() {
        return child_without_a_gpu();
    }
    let hip = FakeHip::install(&Config::with(&[]));
    in_child(|child| {
        child
            .env("ROCKE_HIP_LIB", hip.path())
            .env("CUDA_VISIBLE_DEVICES", "")
    });
}

fn child_without_a_gpu() {
    assert_eq!(get_device_arch(), None);
    assert!(matches!(Device::open(None), Err(DeviceError::NoGpu { .. })));
    assert_refused(Device::open(None), "--device emu:ARCH");
    assert_refused(
        Device::open(Some("hip:0")),
        "HIP is not usable: it finds no GPU",
    );
}

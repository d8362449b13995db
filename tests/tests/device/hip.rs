//! The HIP code path, where it differs from the emulator's. The test library aborts on any breach of contract.

use std::ffi::{c_int, c_void};
use std::time::Duration;

use rocke_arch::ArchError;
use rocke_fake_hip::{Config, FakeHip};
use rocke_object::CodeObject;
use rocke_runtime::DeviceError;

use crate::{Axpy, MI300, assert_refused, axpy_signature, fake_gpu, kernels};

const PATIENT: Duration = Duration::from_secs(60);

#[test]
fn properties_are_read_in_the_layout_of_the_symbol_that_exists() {
    for lacks in ["hipGetDevicePropertiesR0600", "hipGetDeviceProperties"] {
        let hip = FakeHip::install(&Config {
            lacks: vec![lacks.into()],
            ..Config::with(&["gfx1100"])
        });
        let [info] = &hip.driver().devices().unwrap()[..] else {
            panic!("not one device")
        };
        assert_eq!(
            (&*info.arch, info.wave_size, info.compute_units),
            ("gfx1100", 32, 48)
        );
        assert_eq!(info.product, "Emulated AMD GPU");
        assert_eq!(hip.report().count(lacks), 0);
    }
}

#[test]
fn a_library_that_lacks_a_call_is_refused_by_its_name() {
    let hip = FakeHip::install(&Config {
        lacks: vec!["hipGraphLaunch".into()],
        ..Config::with(&[MI300])
    });
    // SAFETY: as far as it goes, the library implements HIP.
    assert_refused(
        unsafe { rocke_runtime::Driver::load_hip(hip.path()) },
        "does not export `hipGraphLaunch`",
    );
}

#[test]
fn no_architecture_is_assumed_when_detection_fails() {
    let open = |devices| {
        let hip = FakeHip::install(&Config::with(devices));
        (
            hip.driver().device_arch(PATIENT),
            hip.driver().open_first().unwrap_err(),
        )
    };
    assert!(matches!(open(&[]), (None, DeviceError::Unavailable { .. })));
    assert!(matches!(
        open(&[""]),
        (None, DeviceError::Arch(ArchError::Missing))
    ));
    assert!(matches!(
        open(&["gfx9999"]),
        (Some(_), DeviceError::Arch(ArchError::Unknown { .. }))
    ));
}

#[test]
fn a_wedged_driver_does_not_hang_detection() {
    let hip = FakeHip::install(&Config {
        hangs: true,
        ..Config::with(&[MI300])
    });
    assert_eq!(hip.driver().device_arch(Duration::from_millis(50)), None);
}

#[test]
fn an_integrated_gpu_that_we_cannot_build_for_does_not_hide_the_next() {
    let hip = FakeHip::install(&Config::with(&["gfx1036", "gfx1201"]));
    let driver = hip.driver();
    assert_eq!(driver.open_first().unwrap().name().to_string(), "hip:1");
    assert_eq!(driver.device_arch(PATIENT).as_deref(), Some("gfx1201"));
    assert_refused(driver.open(0), "unknown GPU architecture `gfx1036`");
    assert_refused(
        driver.open(2),
        "there is no device `hip:2`: the driver reports 2",
    );
}

#[test]
fn a_version_6_object_needs_hip_6_3_and_a_generic_target_6_4() {
    let load = |object: &CodeObject, version| {
        let hip = FakeHip::install(&Config {
            version,
            ..Config::with(&["gfx1151"])
        });
        hip.driver().open(0).unwrap().load(object)
    };
    let generic = kernels("gfx11-generic");
    assert_eq!(generic.bytes()[8], 4);
    assert_refused(
        load(&generic, 60_342_134),
        "gfx11-generic needs HIP 6.4 or newer, but this is HIP 6.3",
    );
    load(&generic, 60_443_482).unwrap();

    let mut bytes = kernels("gfx1151").bytes().to_vec();
    bytes[8] = 4;
    let own = CodeObject::parse(bytes).unwrap();
    assert_refused(
        load(&own, 60_241_134),
        "version 6 needs HIP 6.3 or newer, but this is HIP 6.2",
    );
    load(&own, 60_342_134).unwrap();
}

#[test]
fn the_small_apus_open_and_run_their_own_and_generic_code() {
    for arch in ["gfx1103", "gfx1152", "gfx1153"] {
        let hip = FakeHip::install(&Config {
            version: 70_125_424,
            ..Config::with(&[arch])
        });
        let device = hip.driver().open_first().unwrap();
        let y = device.upload(&[1.0]).unwrap();
        for code in [arch, "gfx11-generic"] {
            let axpy = Axpy(
                device
                    .load(&kernels(code))
                    .unwrap()
                    .function(&axpy_signature())
                    .unwrap(),
            );
            axpy.queue(&device.default_stream(), 2.0, &y, &y).unwrap();
        }
        assert_eq!(y.to_vec().unwrap(), [9.0]);
    }
}

#[test]
fn a_fill_stays_out_of_graphs_on_hip_7_0_alone() {
    for (version, graph_launches) in [(60_443_482, 1), (70_051_831, 0), (70_125_424, 1)] {
        let hip = FakeHip::install(&Config {
            version,
            ..Config::with(&[MI300])
        });
        let device = hip.driver().open(0).unwrap();
        let (axpy, y) = (Axpy::load(&device), device.upload(&[1.0]).unwrap());
        let pipeline = device.record(|stream| {
            stream.fill(&y, 5.0)?;
            axpy.queue(stream, 1.0, &y, &y)
        });
        device
            .stream()
            .unwrap()
            .run(&pipeline.unwrap().capture().unwrap())
            .unwrap();
        assert_eq!(
            hip.report().count("hipGraphLaunch"),
            graph_launches,
            "{version}"
        );
        assert_eq!(y.to_vec().unwrap(), [10.0]);
    }
}

#[test]
fn a_fill_is_refused_on_hip_7_0_while_a_streams_owner_captures_it() {
    let hip = FakeHip::install(&Config {
        version: 70_051_831,
        ..Config::with(&[MI300])
    });
    let device = hip.driver().open(0).unwrap();
    let y = device.upload(&[1.0]).unwrap();
    let mut raw = std::ptr::null_mut();
    // SAFETY: these are HIP's prototypes, and the stream is never destroyed.
    let (stream, begin, end) = unsafe {
        let library = hip.library();
        let create = library
            .get::<extern "C" fn(&mut *mut c_void, u32) -> c_int>(b"hipStreamCreateWithFlags");
        assert_eq!(create.unwrap()(&mut raw, 1), 0);
        let begin =
            library.get::<extern "C" fn(*mut c_void, c_int) -> c_int>(b"hipStreamBeginCapture");
        let end =
            library.get::<extern "C" fn(*mut c_void, &mut usize) -> c_int>(b"hipStreamEndCapture");
        (
            device.borrow_stream(raw).unwrap(),
            begin.unwrap(),
            end.unwrap(),
        )
    };
    assert_eq!(begin(raw, 0), 0);
    assert_refused(
        stream.fill(&y, 5.0),
        "HIP 7.0 replays such a fill with wrong data",
    );
    assert_eq!(end(raw, &mut 0), 0);
    stream.fill(&y, 5.0).unwrap();
}

#[test]
fn code_for_the_other_xnack_mode_is_refused() {
    let (_hip, device) = fake_gpu();
    assert_refused(
        device.load(&kernels("gfx942:xnack+")),
        "code for gfx942:xnack+ cannot run on `hip:0`",
    );
}

#[test]
fn modules_and_buffers_outlive_their_handles_and_their_queued_work() {
    let (hip, device) = fake_gpu();
    // The code object and the module handle are both gone once this returns.
    let axpy = Axpy::load(&device);
    let (stream, y) = (device.stream().unwrap(), device.upload(&[0.0; 5]).unwrap());
    for _ in 0..2 {
        axpy.queue(&stream, 1.0, &device.upload(&[3.0; 5]).unwrap(), &y)
            .unwrap();
    }
    axpy.queue(&stream, 1.0, &y, &y).unwrap();
    assert_eq!(hip.report().count("hipModuleUnload"), 0);
    drop((axpy, stream));
    assert_eq!(hip.report().count("hipModuleUnload"), 1);
    assert_eq!(y.to_vec().unwrap(), [12.0; 5]);
}

#[test]
fn events_order_streams_and_measure_the_work_between() {
    let (_hip, device) = fake_gpu();
    let (first, second, x) = (
        device.stream().unwrap(),
        device.stream().unwrap(),
        device.upload(&[0]).unwrap(),
    );
    let read = || {
        let mut value = [0];
        second.download(&mut value, &x).unwrap();
        value[0]
    };
    let start = first.mark().unwrap();
    first.fill(&x, 7).unwrap();
    let end = first.mark().unwrap();
    assert_eq!(
        read(),
        0,
        "the test library runs nothing that is not waited for"
    );
    second.wait(&end).unwrap();
    assert_eq!(read(), 7);
    assert!(end.is_done().unwrap());
    assert_eq!(end.since(&start).unwrap(), Duration::from_millis(2));
    assert!(!first.mark().unwrap().is_done().unwrap());
}

#[test]
fn an_event_keeps_its_stream() {
    let (hip, device) = fake_gpu();
    let event = device.stream().unwrap().mark().unwrap();
    event.synchronize().unwrap();
    drop(event);
    assert_eq!(hip.report().live, 0);
}

#[test]
fn a_captured_pipeline_is_one_call() {
    let (hip, device) = fake_gpu();
    let (axpy, y) = (Axpy::load(&device), device.upload(&[1.0]).unwrap());
    let graph = device.record(|stream| (0..3).try_for_each(|_| axpy.queue(stream, 1.0, &y, &y)));
    let graph = graph.unwrap().capture().unwrap();
    (0..2).for_each(|_| device.default_stream().run(&graph).unwrap());
    assert_eq!(y.to_vec().unwrap(), [64.0]);
    let report = hip.report();
    assert_eq!(
        (
            report.count("hipModuleLaunchKernel"),
            report.count("hipGraphLaunch")
        ),
        (3, 2)
    );
}

#[test]
fn the_default_stream_is_usable_while_another_thread_captures() {
    let (_hip, device) = fake_gpu();
    let (x, y) = (device.upload(&[1]).unwrap(), device.upload(&[2]).unwrap());
    let long = device
        .record(|stream| (0..20_000).try_for_each(|_| stream.fill(&y, 3)))
        .unwrap();
    std::thread::scope(|scope| {
        let capturing = scope.spawn(|| long.capture().unwrap());
        while !capturing.is_finished() {
            device.default_stream().fill(&x, 4).unwrap();
            x.write(&[5]).unwrap();
            assert_eq!(x.to_vec().unwrap(), [5]);
        }
    });
}

#[test]
fn several_devices_leave_the_threads_current_device_alone() {
    let hip = FakeHip::install(&Config::with(&[MI300, "gfx90a", "gfx950"]));
    let (driver, library) = (hip.driver(), hip.library());
    // SAFETY: these are HIP's prototypes.
    let (set_device, get_device) = unsafe {
        let set = library.get::<extern "C" fn(c_int) -> c_int>(b"hipSetDevice");
        (
            set.unwrap(),
            library
                .get::<extern "C" fn(&mut c_int) -> c_int>(b"hipGetDevice")
                .unwrap(),
        )
    };
    set_device(2);

    let devices = [0, 1].map(|ordinal| driver.open(ordinal).unwrap());
    let functions = devices.each_ref().map(Axpy::load);
    let streams = devices.each_ref().map(|device| device.stream().unwrap());
    let buffers = devices
        .each_ref()
        .map(|device| device.upload(&[1.0]).unwrap());
    for at in [0, 1, 1] {
        functions[at]
            .queue(&streams[at], 1.0, &buffers[at], &buffers[at])
            .unwrap();
        streams[1 - at].wait(&streams[at].mark().unwrap()).unwrap();
    }
    assert_eq!(
        buffers.each_ref().map(|buffer| buffer.to_vec().unwrap()[0]),
        [2.0, 4.0]
    );
    assert_refused(
        functions[0].queue(&streams[1], 1.0, &buffers[0], &buffers[0]),
        "function belongs to `hip:0`",
    );
    assert_refused(
        streams[0].fill(&buffers[1], 0.0),
        "buffer belongs to `hip:1`",
    );
    driver
        .open(1)
        .unwrap()
        .default_stream()
        .fill(&buffers[1], 0.0)
        .unwrap();

    let mut current = -1;
    get_device(&mut current);
    assert_eq!(current, 2);
}

/// Makes a stream and a buffer as PyTorch would, through `library`, and has `device` compute with them.
pub fn launch_on_borrowed(library: &libloading::Library, device: &rocke_runtime::Device) {
    let (mut raw_stream, mut address) = (std::ptr::null_mut(), 0);
    // SAFETY: these are HIP's prototypes, and what they make is never destroyed.
    let (stream, y) = unsafe {
        let create = library
            .get::<extern "C" fn(&mut *mut c_void, u32) -> c_int>(b"hipStreamCreateWithFlags");
        let malloc = library.get::<extern "C" fn(&mut u64, usize) -> c_int>(b"hipMalloc");
        assert_eq!(
            (
                create.unwrap()(&mut raw_stream, 1),
                malloc.unwrap()(&mut address, 8)
            ),
            (0, 0)
        );
        (
            device.borrow_stream(raw_stream).unwrap(),
            device.borrow_buffer(address, 2),
        )
    };
    let mut values = [1.0, 2.0];
    stream.upload(&y, &values).unwrap();
    Axpy::load(device).queue(&stream, 2.0, &y, &y).unwrap();
    stream.download(&mut values, &y).unwrap();
    assert_eq!(values, [3.0, 6.0]);
}

#[test]
fn borrowed_streams_and_memory_are_used_but_never_freed() {
    let (hip, device) = fake_gpu();
    launch_on_borrowed(hip.library(), &device);
    assert_eq!(hip.report().live, 2);
}

#[test]
fn a_borrowed_stream_keeps_the_workspaces_that_a_graph_may_use() {
    let (hip, device) = fake_gpu();
    let mut raw = std::ptr::null_mut();
    // SAFETY: this is HIP's prototype, and the stream is never destroyed.
    let borrowed = unsafe {
        let create = hip
            .library()
            .get::<extern "C" fn(&mut *mut c_void, u32) -> c_int>(b"hipStreamCreateWithFlags");
        assert_eq!(create.unwrap()(&mut raw, 1), 0);
        device.borrow_stream(raw).unwrap()
    };
    let frees_while_growing = |stream: &rocke_runtime::Stream| {
        let before = hip.report().count("hipFree");
        (1..=8).for_each(|pages| drop(stream.workspace(pages << 12).unwrap()));
        hip.report().count("hipFree") - before
    };
    assert_eq!(frees_while_growing(&borrowed), 0);
    assert_eq!(hip.report().count("hipMalloc"), 4);
    assert_eq!(frees_while_growing(&device.stream().unwrap()), 7);
}

#[test]
fn a_kernels_fault_surfaces_at_the_next_wait() {
    let (_hip, device) = fake_gpu();
    let (axpy, stream) = (Axpy::load(&device), device.stream().unwrap());
    let (short, long) = (
        device.upload(&[0.0; 1]).unwrap(),
        device.upload(&[0.0; 2]).unwrap(),
    );
    axpy.queue(&stream, 1.0, &short, &long).unwrap();
    assert_refused(
        stream.synchronize(),
        "hipStreamSynchronize failed with hipErrorIllegalAddress (700)",
    );
}

#[test]
fn our_failures_are_not_left_for_the_host_to_find() {
    let (hip, device) = fake_gpu();
    // SAFETY: these are HIP's prototypes.
    let (set_device, last_error) = unsafe {
        let set = hip
            .library()
            .get::<extern "C" fn(c_int) -> c_int>(b"hipSetDevice");
        (
            set.unwrap(),
            hip.library()
                .get::<extern "C" fn() -> c_int>(b"hipGetLastError")
                .unwrap(),
        )
    };
    assert_refused(device.alloc::<u8>(1 << 39), "out of memory");
    assert_eq!(last_error(), 0);

    let hosts_own = set_device(7);
    assert!(!device.default_stream().mark().unwrap().is_done().unwrap());
    assert_eq!(last_error(), hosts_own);
}

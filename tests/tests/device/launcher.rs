//! What every kind of device does alike. Each test runs on the emulator and through HIP.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rocke_arch::{Access, ParamKind, Scalar};
use rocke_runtime::{Arg, Device, DeviceError};

use crate::{Axpy, assert_refused, axpy_signature, fake_gpu, kernels, signature};

/// Runs `test` on both devices, and checks that everything was given back to HIP.
fn on_both(test: impl Fn(&Device)) {
    test(&Device::open(Some("emu:gfx942")).unwrap());
    let (hip, device) = fake_gpu();
    test(&device);
    assert_eq!(hip.report().live, 0);
}

#[test]
fn a_kernel_runs_on_any_length() {
    on_both(|device| {
        let (axpy, stream) = (Axpy::load(device), device.stream().unwrap());
        for len in [0, 1, 131] {
            let x = device
                .upload(&Vec::from_iter((0..len).map(|i| i as f32)))
                .unwrap();
            let y = device.upload(&vec![1.0; len]).unwrap();
            axpy.queue(&stream, 2.0, &x, &y).unwrap();
            assert_eq!(
                y.to_vec().unwrap(),
                Vec::from_iter((0..len).map(|i| 2.0 * i as f32 + 1.0))
            );
        }
    });
}

#[test]
fn arguments_are_packed_where_the_metadata_has_them() {
    let object = kernels("gfx942");
    let offsets: Vec<_> = object
        .kernel("echo")
        .unwrap()
        .metadata
        .explicit_args()
        .map(|arg| arg.offset)
        .collect();
    assert_eq!(offsets, [0, 8, 16, 24, 32]);
    let [int, byte, long] = [Scalar::I32, Scalar::I8, Scalar::I64].map(ParamKind::scalar);
    let longs = ParamKind::pointer(Scalar::I64, Access::Write);
    let echo = signature(
        "echo",
        1,
        &[
            ("a", int),
            ("out", longs),
            ("b", byte),
            ("c", long),
            ("d", int),
        ],
    );
    on_both(|device| {
        let module = device.load(&object).unwrap();
        for function in [
            module.function(&echo),
            module.foreign_function("echo", [1; 3], 0),
        ] {
            let out = device.alloc::<i64>(4).unwrap();
            let args = [
                (-1).into(),
                (&out).into(),
                (-2i8).into(),
                (3i64 << 40).into(),
                4.into(),
            ];
            device
                .default_stream()
                .launch(&function.unwrap(), [1; 3], &args)
                .unwrap();
            assert_eq!(out.to_vec().unwrap(), [-1, -2, 3 << 40, 4]);
        }
        let stream = device.default_stream();
        stream
            .launch(
                &module.foreign_function("idle", [1; 3], 0).unwrap(),
                [1; 3],
                &[],
            )
            .unwrap();
        stream.synchronize().unwrap();
    });
}

#[test]
fn arguments_that_do_not_fit_are_refused() {
    let mut strict = axpy_signature();
    strict.params[0].kind = ParamKind::Pointer {
        elem: Scalar::F32,
        access: Access::Read,
        align: 16,
    };
    strict.params[3].kind = ParamKind::Scalar {
        ty: Scalar::I32,
        multiple_of: 4,
        bounds: Some((0, 64)),
    };
    let elsewhere = Device::open(Some("emu:gfx942"))
        .unwrap()
        .alloc::<f32>(8)
        .unwrap();
    on_both(|device| {
        let module = device.load(&kernels("gfx942")).unwrap();
        let floats = device.upload(&[0.0f32; 8]).unwrap();
        let (ints, odd) = (floats.cast::<i32>().unwrap(), floats.slice(1..).unwrap());
        let good = [(&floats).into(), (&floats).into(), 1.0f32.into(), 8.into()];
        let launch = |function, at: usize, arg| {
            let mut args: [Arg; 4] = good;
            args[at] = arg;
            device.default_stream().launch(function, [1; 3], &args)
        };
        let ours = module.function(&strict).unwrap();
        assert_refused(
            launch(&ours, 0, (&ints).into()),
            "1 (`x`) must be a buffer of f32, but is a buffer of i32",
        );
        assert_refused(
            launch(&ours, 0, (&odd).into()),
            "must be aligned to 16 bytes",
        );
        assert_refused(
            launch(&ours, 1, (&elsewhere).into()),
            "lives on another device",
        );
        assert_refused(
            launch(&ours, 2, 1.0f64.into()),
            "must be of type f32, but is of type f64",
        );
        assert_refused(
            launch(&ours, 3, 7.into()),
            "must be a multiple of 4, but is 7",
        );
        assert_refused(
            launch(&ours, 3, (-4).into()),
            "must be from 0 to 64, but is -4",
        );
        assert_refused(
            device.default_stream().launch(&ours, [1; 3], &good[..3]),
            "takes 4 arguments",
        );

        let foreign = module.foreign_function("axpy", [64, 1, 1], 0).unwrap();
        assert_refused(
            launch(&foreign, 0, 0i64.into()),
            "must be a buffer, but is of type i64",
        );
        assert_refused(
            launch(&foreign, 3, 8i64.into()),
            "must be a value of 4 bytes",
        );
        assert_refused(launch(&foreign, 3, Arg::NULL), "but is a null pointer");
        launch(&foreign, 3, Arg::bytes(&[8, 0, 0, 0])).unwrap();
    });
}

#[test]
fn functions_that_do_not_fit_the_code_or_the_device_are_refused() {
    on_both(|device| {
        let module = device.load(&kernels("gfx942")).unwrap();
        assert_refused(
            module.foreign_function("apxy", [1; 3], 0),
            "it has: axpy, echo, idle",
        );
        for block in [[257, 1, 1], [0, 1, 1], [1 << 16, 1 << 16, 1]] {
            assert_refused(
                module.foreign_function("axpy", block, 0),
                "from 1 to 256 threads",
            );
        }
        assert_refused(
            module.foreign_function("axpy", [1; 3], 65537),
            "65537 bytes of LDS, but gfx942 has 65536",
        );
        let mut wide = axpy_signature();
        wide.params[3].kind = ParamKind::scalar(Scalar::I64);
        assert_refused(module.function(&wide), "but the code reads");

        assert_refused(
            device.load(&kernels("gfx90a")),
            "code for gfx90a cannot run on",
        );
        assert_refused(
            device.load(rocke_runtime::Code::Ptx("".into())),
            "code for NVIDIA GPUs cannot run on",
        );
        assert_refused(
            device.build_target(Some("gfx950")),
            "code for gfx950 cannot run on",
        );
        assert_eq!(device.build_target(None).unwrap(), device.target());
    });
}

#[test]
fn a_grid_of_more_than_32_bits_of_work_items_is_refused_even_in_a_capture() {
    on_both(|device| {
        let idle = device
            .load(&kernels("gfx942"))
            .unwrap()
            .foreign_function("idle", [256, 1, 1], 0)
            .unwrap();
        let record = |grid| {
            device
                .record(|stream| stream.launch(&idle, grid, &[]))?
                .capture()
        };
        for grid in [[1 << 24, 1, 1], [1, 65536, 1], [1, 1, 65536]] {
            assert!(matches!(
                device.default_stream().launch(&idle, grid, &[]),
                Err(DeviceError::Grid { .. })
            ));
            assert!(matches!(record(grid), Err(DeviceError::Grid { .. })));
        }
        record([(1 << 24) - 1, 1, 1]).unwrap();
    });
}

#[test]
fn fills_and_copies_of_every_width() {
    on_both(|device| {
        let stream = device.stream().unwrap();
        let longs = device.alloc::<u64>(11).unwrap();
        let expect = |expected: [u64; 11]| assert_eq!(longs.to_vec().unwrap(), expected);
        stream.fill(&longs.cast::<u8>().unwrap(), 7).unwrap();
        expect([0x0707_0707_0707_0707; 11]);
        stream.fill(&longs.cast::<u16>().unwrap(), 0x102).unwrap();
        expect([0x0102_0102_0102_0102; 11]);
        stream.fill(&longs.cast::<u32>().unwrap(), 5).unwrap();
        expect([5 << 32 | 5; 11]);
        stream.fill(&longs, 9).unwrap();
        stream.fill(&longs.slice(..2).unwrap(), 0).unwrap();
        stream
            .copy(&longs.slice(8..).unwrap(), &longs.slice(..3).unwrap())
            .unwrap();
        expect([0, 0, 9, 9, 9, 9, 9, 9, 0, 0, 9]);

        assert_refused(
            stream.copy(&longs.slice(1..4).unwrap(), &longs.slice(..3).unwrap()),
            "overlap",
        );
        assert_refused(longs.write(&[1, 2]), "cannot copy 2 elements into 11");
        assert_refused(longs.slice(5..=11), "5..12 is outside its 11 elements");
        assert_refused(
            longs
                .cast::<u8>()
                .unwrap()
                .slice(1..5)
                .unwrap()
                .cast::<u32>(),
            "multiple of 4",
        );
        assert_refused(device.alloc::<u64>(usize::MAX), "out of memory");
        assert_refused(device.alloc::<u8>(1 << 60), "out of memory");
    });
}

#[test]
fn a_pipeline_outlives_its_handles_and_runs_many_times() {
    on_both(|device| {
        for captured in [false, true] {
            let (axpy, x, y) = (
                Axpy::load(device),
                device.upload(&[1.0; 3]),
                device.upload(&[0.0; 3]),
            );
            let (x, y) = (x.unwrap(), y.unwrap());
            let pipeline = device.record(|stream| {
                // The second workspace is larger, so the first is of no more use to the pool.
                [3, 300].into_iter().try_for_each(|len| {
                    let sum = stream.workspace(4 * len)?.cast()?.slice(..3)?;
                    stream.fill(&sum, 10.0)?;
                    axpy.queue(stream, 2.0, &x, &sum)?;
                    axpy.queue(stream, 0.5, &sum, &y)
                })
            });
            drop((axpy, x));
            let pipeline = if captured {
                pipeline.unwrap().capture()
            } else {
                pipeline
            }
            .unwrap();
            assert_eq!(y.to_vec().unwrap(), [0.0; 3]);
            let stream = device.stream().unwrap();
            stream.run(&pipeline).unwrap();
            stream.run(&pipeline).unwrap();
            drop(pipeline);
            assert_eq!(y.to_vec().unwrap(), [24.0; 3]);
            assert_refused(
                device.record(|stream| stream.upload(&y, &[0.0; 3])),
                "cannot record an upload",
            );
        }
    });
}

#[test]
fn workspaces_are_reused_but_never_shared() {
    on_both(|device| {
        let stream = device.stream().unwrap();
        let first = stream.workspace(1000).unwrap();
        let (address, view) = (first.address(), first.slice(10..).unwrap());
        drop(first);
        assert_ne!(stream.workspace(1000).unwrap().address(), address);
        drop(view);
        let again = stream.workspace(1010).unwrap();
        assert_eq!((again.address(), again.len()), (address, 1010));
        assert!(stream.workspace(0).unwrap().is_empty());
    });
}

#[test]
fn threads_share_a_device_while_others_capture_and_free() {
    on_both(|device| {
        let axpy = Axpy::load(device);
        let work = |a: f32| -> Result<_, DeviceError> {
            let (stream, y) = (device.stream()?, device.upload(&[0.0; 70])?);
            for _ in 0..10 {
                let x = device.upload(&[1.0; 70])?;
                stream.run(
                    &device
                        .record(|stream| axpy.queue(stream, a, &x, &y))?
                        .capture()?,
                )?;
            }
            y.to_vec()
        };
        std::thread::scope(|scope| {
            for a in [1.0, 2.0, 3.0, 4.0] {
                scope.spawn(move || assert_eq!(work(a).unwrap(), [10.0 * a; 70]));
            }
        });
    });
}

#[test]
fn the_emulator_reports_faults_and_counters() {
    let device = Device::open(Some("emu:gfx942")).unwrap();
    let (axpy, stream, emulator) = (
        Axpy::load(&device),
        device.default_stream(),
        device.emulator().unwrap(),
    );
    let (short, long) = (
        device.upload(&[0.0; 64]).unwrap(),
        device.upload(&[0.0; 65]).unwrap(),
    );
    let Err(DeviceError::Fault(fault)) = axpy.queue(&stream, 1.0, &short, &long) else {
        panic!("no fault")
    };
    assert_eq!(
        (&*fault.kernel, fault.workgroup, fault.lane),
        ("axpy", [1, 0, 0], 0)
    );
    assert!(
        fault.at.offset > 0 && fault.at.instruction.starts_with("global_load"),
        "{fault}"
    );

    emulator.set_options(rocke_emu::Options {
        profile: true,
        ..emulator.options()
    });
    axpy.queue(&stream, 1.0, &long, &short).unwrap();
    let [profile] = &emulator.take_profiles()[..] else {
        panic!("not one profile")
    };
    assert_eq!(
        (
            profile.counters.global_loads.bytes,
            profile.counters.global_stores.bytes
        ),
        (512, 256)
    );
    assert_refused(
        stream.mark().unwrap().since(&stream.mark().unwrap()),
        "keeps no GPU time",
    );
}

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

/// Counts this binary's allocations. The HIP test library has an allocator of its own.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[test]
fn a_launch_allocates_nothing() {
    let (_hip, device) = fake_gpu();
    let (axpy, stream, y) = (
        Axpy::load(&device),
        device.stream().unwrap(),
        device.upload(&[1.0]).unwrap(),
    );
    let pipeline = device
        .record(|stream| axpy.queue(stream, 1.0, &y, &y))
        .unwrap();
    drop(stream.workspace(4).unwrap());

    let before = ALLOCATIONS.get();
    let x = stream.workspace(4).unwrap().cast().unwrap();
    stream.fill(&x, 1.0).unwrap();
    axpy.queue(&stream, 1.0, &x, &y).unwrap();
    axpy.queue(&device.default_stream(), 1.0, &x, &y).unwrap();
    stream.run(&pipeline).unwrap();
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(y.to_vec().unwrap(), [6.0]);
}

//! The host's time for one call of an executable, from Rust and through the C interface.
//!
//! Both launch into a HIP library that returns at once.

use std::ffi::CString;
use std::ptr::{null, null_mut, without_provenance_mut};

use criterion::Criterion;
use rocke::runtime::Buffer;
use rocke::{Device, Engine, Operand};
use rocke_capi::*;
use rocke_fake_hip::{Config, FakeHip};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    // Discovery takes the HIP that the process has loaded.
    let hip = FakeHip::install(&Config { ignores_launches: true, ..Config::with(&["gfx942"]) });
    hip.library();
    let device = Device::open(Some("hip:0")).unwrap();
    if Engine::new().compiler().flavor(device.target()).is_err() {
        return eprintln!("call: skipped, as this machine has no compiler for AMD code");
    }
    for family in ["softmax", "gemm", "attention_backward"] {
        let (executable, stream) =
            (Engine::new().family(family, [], &device).unwrap(), device.default_stream());
        let allocate = |operand: &Operand| device.alloc::<u8>(operand.bytes() as usize).unwrap();
        let buffers =
            [executable.inputs(), executable.outputs()].map(|all| Vec::from_iter(all.iter().map(allocate)));
        let mut group = criterion.benchmark_group(format!("call/{family}"));
        group.bench_function("rust", |b| {
            b.iter(|| executable.launch(&stream, &buffers[0], &buffers[1]).unwrap())
        });

        let raw = |it: &Buffer| rocke_buffer {
            address: without_provenance_mut(it.address() as usize),
            bytes: it.bytes(),
        };
        let ([inputs, outputs], name) = (
            buffers.each_ref().map(|all| Vec::from_iter(all.iter().map(raw))),
            CString::new(family).unwrap(),
        );
        let (mut engine, mut source, mut device, mut stream, mut executable) =
            (null_mut(), null_mut(), null_mut(), null_mut(), null_mut());
        let ok = |status| assert_eq!(status, rocke_status::Ok);
        // SAFETY: each pointer is a live handle or points to a local, and the buffers outlive the calls.
        unsafe {
            ok(rocke_engine_new(null(), &mut engine));
            ok(rocke_source_family(name.as_ptr(), null(), 0, &mut source));
            ok(rocke_device_open(c"hip:0".as_ptr(), &mut device));
            ok(rocke_stream_borrow(device, null_mut(), &mut stream));
            ok(rocke_load(engine, source, device, &mut executable));
            let call = || {
                rocke_launch(
                    executable,
                    stream,
                    inputs.as_ptr(),
                    inputs.len(),
                    outputs.as_ptr(),
                    outputs.len(),
                )
            };
            group.bench_function("c", |b| b.iter(|| ok(call())));
        }
    }
    criterion.final_summary();
}

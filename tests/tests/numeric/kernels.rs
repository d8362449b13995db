//! An author's own kernels, through the engine.

use rocke::arch::{Access, ParamKind};
use rocke::ir::{Axis, Builder, Kernel};
use rocke::{Error, Scalar};

use crate::harness::{ENGINE, devices_for};

/// `y[i] = factor * x[i]` for 64 threads, and the line of its store.
fn scale(factor: f32) -> (Kernel, u32) {
    let k = Builder::new("scale", [64, 1, 1]);
    let x = k.param("x", ParamKind::pointer(Scalar::F32, Access::Read));
    let y = k.param("y", ParamKind::pointer(Scalar::F32, Access::Write));
    let i = k.thread_id(Axis::X);
    let scaled = x.element(Scalar::F32, i).load(Scalar::F32) * factor;
    y.element(Scalar::F32, i).store(scaled);
    (k.finish(), line!() - 1)
}

#[test]
fn kernels_of_one_name_are_told_apart_by_their_code() {
    for device in devices_for("authored") {
        let (x, y) = (
            device.upload(&[1.5f32; 64]).unwrap(),
            device.alloc::<f32>(64).unwrap(),
        );
        for factor in [2.0, 3.0] {
            let kernel = ENGINE.load(scale(factor).0, device).unwrap();
            kernel
                .launch(
                    &device.default_stream(),
                    [1, 1, 1],
                    &[(&x).into(), (&y).into()],
                )
                .unwrap();
            assert_eq!(y.to_vec().unwrap(), [1.5 * factor; 64]);
        }
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn an_emulators_finding_names_the_authors_line() {
    let device = &rocke_tests::devices_where(|device| device.emulator().is_some())[0];
    let (x, short) = (
        device.upload(&[1.5f32; 64]).unwrap(),
        device.alloc::<f32>(63).unwrap(),
    );
    let (kernel, line) = scale(2.0);
    let kernel = ENGINE.load(kernel, device).unwrap();
    let error = kernel
        .launch(
            &device.default_stream(),
            [1, 1, 1],
            &[(&x).into(), (&short).into()],
        )
        .unwrap_err();
    assert!(
        matches!(&error, Error::Fault { fault, .. } if fault.wave * device.arch().wave_size() + fault.lane == 63)
    );
    assert!(
        error
            .to_string()
            .contains(&format!("--> {}:{line}:", file!())),
        "{error}"
    );
}

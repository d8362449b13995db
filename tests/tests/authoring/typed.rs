//! Typed values, memory, control flow and launches.

use rocke::ir::{AtomicOp, Ordering, Scope};
use rocke::prelude::*;
use rocke::{Error, Scalar};

use crate::{complaint, devices, load};

#[test]
fn numbers_go_on_either_side() -> Result<(), Error> {
    let kernel = kernel!("sides", 1, |k, x: f32, h: f16, n: i32, out: &mut [f32]| {
        let ints = [(10 - n).max(0), 1 << n, 7 % n, (64u32 / n) & 0xf, -n].map(Val::cast::<f32>);
        let floats = [
            (1.0 - x).abs(),
            3.0 / x,
            2 * x + 1,
            (0.5 * h).cast(),
            x.lt(0).select(x, k.constant(9)),
        ];
        (0..)
            .zip([ints, floats].concat())
            .for_each(|(index, value)| out.store(index, value));
    });
    for device in devices() {
        let mut out = device.alloc(10)?;
        load(&kernel, &device).launch_over(
            &device.default_stream(),
            1,
            (4.0, f16::from_f32(3.0), 3, &mut out),
        )?;
        assert_eq!(
            out.to_vec()?,
            [7.0, 8.0, 1.0, 5.0, -3.0, 3.0, 0.75, 9.0, 1.5, 9.0]
        );
    }
    Ok(())
}

#[test]
fn a_slice_has_nothing_outside_it() -> Result<(), Error> {
    let kernel = kernel!("gather", 32, |k, at: &[i64], x: &[i32], out: &mut [i32]| {
        let i = k.global_id(Axis::X);
        out.store(i, x.load(at.load(i)) + x.load(at.load(i).cast::<i32>() + 1));
    });
    for device in devices() {
        // In bytes, or cut to 32 bits, the large ones would wrap round to an element.
        let (at, x) = (
            device.upload(&[1, 2, -1, 1 << 30, 1 << 32])?,
            device.upload(&[10, 200, 3000])?,
        );
        let (whole, kernel, stream) = (
            device.upload(&[7; 6])?,
            load(&kernel, &device),
            device.default_stream(),
        );
        kernel.launch_over(&stream, 5, (&at, &x, &mut whole.slice(..5)?))?;
        assert_eq!(
            whole.to_vec()?,
            [3200, 3000, 10, 0, 200, 7],
            "{}",
            device.name()
        );
        kernel.launch_over(&stream, 1, (&at, &device.alloc(0)?, &mut whole.slice(..1)?))?;
        assert_eq!(whole.to_vec()?[..2], [0, 3000]);
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_pointer_reaches_past_four_gibibytes() -> Result<(), Error> {
    let kernel = kernel!("far", 4, |k, x: *mut i32, start: i64| x
        .at(start)
        .slice(2)
        .store(k.thread_id(Axis::X), 5));
    let device = Device::open(Some("emu:gfx942"))?;
    let mut x = device.alloc((1 << 30) + 4)?;
    let end = x.slice(1 << 30..)?;
    end.write(&[0; 4])?;
    load(&kernel, &device).launch_over(&device.default_stream(), 4, (&mut x, (1 << 30) + 1))?;
    assert_eq!(end.to_vec()?, [0, 5, 5, 0]);
    Ok(())
}

#[test]
fn control_flow_carries_tuples_arrays_and_pointers() -> Result<(), Error> {
    let kernel = kernel!("carry", 1, |k, x: *const f32, n: i32, out: *mut f32| {
        let (zero, one) = (k.constant::<f32>(0), k.constant::<i64>(1));
        let start = (x, zero, [one, one]);
        let (_, sum, [fibonacci, _]) = k.for_range(0, n, 1, start, |_, (x, sum, [a, b])| {
            (x.at(1), sum + x.load(0), [b, a + b])
        });
        let (halvings, _) = k.repeat((zero, sum), |(count, left)| {
            (left.ge(2), (count + 1, left / 2))
        });
        let picked = k.branch(n.gt(3), || vec![sum, halvings], || vec![zero, zero]);
        out.store(0, k.concat(&picked));
        out.at(2).atomic(
            AtomicOp::Add,
            fibonacci.cast::<f32>(),
            Ordering::Relaxed,
            Scope::Device,
        );
    });
    for device in devices() {
        let (x, mut out) = (
            device.upload(&[1.0, 2.0, 3.0, 4.0, 5.0])?,
            device.upload(&[0.5; 3])?,
        );
        load(&kernel, &device).launch_over(&device.default_stream(), 1, (&x, 5, &mut out))?;
        assert_eq!(out.to_vec()?, [15.0, 4.0, 8.5]);
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_launch_checks_what_the_types_promise() -> Result<(), Error> {
    let kernel = kernel!(
        "promises",
        1,
        |_k, x: Aligned<&[f32]>, n: MultipleOf<4>, out: Aligned<*mut f32>| {
            out.store(0, x.as_ptr().load_vector(n, 4));
        }
    );
    let device = Device::open(Some("emu:gfx942"))?;
    let (kernel, x, mut out) = (
        load(&kernel, &device),
        device.upload(&[1.0; 8])?,
        device.alloc(4)?,
    );
    let mut launch = |x, n| {
        kernel
            .launch_over(&device.default_stream(), 1, (&x, n, &mut out))
            .map_err(|e| e.to_string())
    };
    assert_eq!(launch(x.clone(), 4), Ok(()));
    assert!(
        launch(x.clone(), 2)
            .unwrap_err()
            .contains("(`n`) must be a multiple of 4")
    );
    assert!(
        launch(x.slice(1..)?, 0)
            .unwrap_err()
            .contains("(`x`) must be aligned to 16")
    );
    assert!(
        launch(device.alloc(1 << 30)?, 0)
            .unwrap_err()
            .contains("(`x__len`) must be from 0 to 1073741820")
    );
    Ok(())
}

#[test]
fn what_rust_cannot_check_is_reported_at_its_line() {
    let wrong = kernel!("wrong", 1, |_k, x: f32| {
        _ = x.to(Scalar::F16).typed::<f32>();
    });
    assert_eq!(
        complaint(&wrong, line!() - 3),
        "this value is f16, but is taken for f32"
    );
    let long = kernel!("long", 1, |_k, x: &[f32]| _ = x.load_vector(0, 129));
    assert!(complaint(&long, line!() - 1).contains("1 to 128 elements, not 129"));
    let grows = kernel!("grows", 1, |k, n: i32| {
        k.for_range(0, n, 1, vec![n], |_, _| vec![n, n]);
    });
    assert!(complaint(&grows, line!() - 2).contains("yields (i32, i32)"));
}

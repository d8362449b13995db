//! `print` and `assert`, which run on the emulator and nowhere else.

use rocke::emu::{FaultKind, Options, Order, Printout};
use rocke::ir::typed::Parameters;
use rocke::ir::{Kernel, verify};
use rocke::lower::{Flavor, llvm_ir, ptx};
use rocke::prelude::*;
use rocke::{Argument, Error, Scalar};

use crate::mistakes::emulators;
use crate::{complaint, load};

/// A launch's outcome, and what it printed.
fn run<P: Parameters + Argument>(
    kernel: &Definition<P>,
    device: &Device,
    grid: [u32; 3],
    args: P::Host<'_>,
) -> (Result<(), Error>, Option<Printout>) {
    let printed = device.emulator().unwrap().capture_prints();
    let outcome = load(kernel, device).launch(&device.default_stream(), grid, args);
    (outcome, printed.try_recv().ok())
}

fn texts(printout: &Option<Printout>) -> Vec<&str> {
    let lines = printout.iter().flat_map(|printout| &printout.lines);
    lines.map(|line| line.text.as_str()).collect()
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn active_threads_print_once_and_in_order() -> Result<(), Error> {
    let kernel = kernel!("order", [32, 3], |k, x: &mut [i32]| {
        let row = k.thread_id(Axis::Y);
        let i = k.block_id(Axis::Y) * 3 + row;
        let is_chosen = k.thread_id(Axis::X).eq(5) & row.ne(1);
        k.when(is_chosen, || {
            k.for_range(0, row, 1, (), |round, ()| k.print("round {}", round));
            x.store(i, x.load(i) + 10);
        });
        k.barrier(Visibility::All);
        k.when(is_chosen, || k.print("x[{}] is {}", (i, x.load(i))));
    });
    let expected = "`order` printed:
workgroup [0, 0, 0], thread [5, 0, 0]: x[0] is 10
workgroup [0, 0, 0], thread [5, 2, 0]: round 0
workgroup [0, 0, 0], thread [5, 2, 0]: round 1
workgroup [0, 0, 0], thread [5, 2, 0]: x[2] is 12
workgroup [0, 1, 0], thread [5, 0, 0]: x[3] is 13
workgroup [0, 1, 0], thread [5, 2, 0]: round 0
workgroup [0, 1, 0], thread [5, 2, 0]: round 1
workgroup [0, 1, 0], thread [5, 2, 0]: x[5] is 15
";
    for device in emulators() {
        for (order, checks) in [
            (Order::Parallel, true),
            (Order::Shuffled(1), true),
            (Order::Shuffled(2), false),
        ] {
            device.emulator().unwrap().set_options(Options {
                order,
                checks,
                ..Options::default()
            });
            let mut x = device.upload(&[0, 1, 2, 3, 4, 5])?;
            let (outcome, printout) = run(&kernel, &device, [1, 2, 1], (&mut x,));
            outcome?;
            assert_eq!(
                printout.unwrap().to_string(),
                expected,
                "on {}",
                device.name()
            );
            assert_eq!(x.to_vec()?, [10, 1, 12, 13, 4, 15]);
        }
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn every_type_prints() -> Result<(), Error> {
    let kernel = kernel!("types", 1, |k, n: i32, x: f32| {
        k.print(
            "{} {} {} {}",
            (n.cast::<i8>(), n.cast::<i16>(), n, n.cast::<i64>() << 32),
        );
        k.print(
            "{} {} {} {}",
            (
                n.cast::<u8>(),
                n.cast::<u16>(),
                n.cast::<u32>(),
                n.cast::<u64>(),
            ),
        );
        k.print(
            "{} {} {} {}",
            (
                x.cast::<f16>(),
                x.cast::<bf16>(),
                x / 0.0,
                x.cast::<f64>() / 9.0,
            ),
        );
        let formats = Scalar::ALL.into_iter().filter(|it| it.is_fp8());
        k.print("{} {} {} {}", Vec::from_iter(formats.map(|it| x.to(it))));
        let vector = k.concat(&[n, n + 2, -n]);
        k.print("{} {} {}", (vector, vector.lt(0), vector.cast::<f64>()));
        k.print(
            "{:x} {:x} {:u} {:.2}",
            (n.cast::<i16>(), x, n.cast::<i8>(), x.splat(2)),
        );
        k.print("{{{}}} }}{{", k.constant::<u8>(200));
        k.print("", ());
    });
    let expected = [
        "-2 -2 -2 -8589934592",
        "254 65534 4294967294 18446744073709551614",
        "1.5 1.5 inf 0.16666666666666666",
        "1.5 1.5 1.5 1.5",
        "[-2, 0, 2] [true, false, false] [-2.0, 0.0, 2.0]",
        "fffe 3fc00000 254 [1.50, 1.50]",
        "{200} }{",
        "",
    ];
    for device in emulators() {
        let (outcome, printout) = run(&kernel, &device, [1; 3], (-2, 1.5));
        outcome?;
        assert_eq!(texts(&printout), expected, "on {}", device.name());
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_launch_prints_its_first_mebibyte() -> Result<(), Error> {
    let kernel = kernel!("flood", 128, |k, rounds: i32| {
        k.for_range(0, rounds, 1, (), |round, ()| k.print("{}", round));
    });
    let (outcome, printout) = run(&kernel, &emulators()[0], [2, 1, 1], (300,));
    outcome?;
    let printout = printout.unwrap();
    for (index, line) in (0..).zip(&printout.lines) {
        assert_eq!(line.workgroup, [0; 3]);
        assert_eq!(line.thread, [index / 300, 0, 0]);
        assert_eq!(line.text, (index % 300).to_string());
    }
    assert_eq!(
        printout.lines.len() as u64 + printout.omitted,
        2 * 128 * 300
    );
    let text = printout.to_string();
    assert!(text.len().abs_diff(Printout::MAX_BYTES) < 200);
    assert!(text.contains("more are left out"));
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_failed_assertion_says_where_and_why() -> Result<(), Error> {
    let line = line!() + 5;
    let kernel = kernel!("bounded", [16, 8], |k, limit: i32, out: *mut i32| {
        let i = k.global_id(Axis::Y) * 16 + k.thread_id(Axis::X);
        k.when((i % 128).eq(0), || k.print("start", ()));
        out.store(i, 1);
        k.assert_with(i.lt(limit), "{} is below {}", (i, limit));
    });
    for device in emulators() {
        let mut out = device.upload(&[0; 384])?;
        let (outcome, printout) = run(&kernel, &device, [1, 3, 1], (227, &mut out));
        let error = outcome.unwrap_err().to_string();
        for part in [
            "assertion failed in thread [3, 6, 0]: 227 is below 227",
            "workgroup [0, 1, 0]",
            &format!("--> {}:{line}:", file!()),
        ] {
            assert!(error.contains(part), "{error}");
        }
        assert_eq!(texts(&printout), ["start"; 2]);
        assert_eq!(out.to_vec()?, [0; 384]);
        run(&kernel, &device, [1, 3, 1], (384, &mut out)).0?;

        device.emulator().unwrap().set_options(Options {
            checks: false,
            ..Options::default()
        });
        let (outcome, printout) = run(&kernel, &device, [1, 3, 1], (227, &mut out));
        outcome?;
        assert_eq!(texts(&printout), ["start"; 3]);
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_bad_access_keeps_what_was_printed_and_hides_no_assertion() -> Result<(), Error> {
    let line = line!() + 4;
    let kernel = kernel!("stray", 1, |k, x: *mut i32, stored: i32, asserted: i32| {
        k.print("before", ());
        x.store(stored, 1);
        k.assert(x.load(asserted).ge(0), "it is not negative");
    });
    let device = &emulators()[0];
    let mut x = device.upload(&[0; 4])?;
    for (stored, asserted, line) in [(4, 0, line - 1), (0, 4, line)] {
        let (outcome, printout) = run(&kernel, device, [1; 3], (&mut x, stored, asserted));
        assert_eq!(texts(&printout), ["before"]);
        let Err(Error::Fault {
            fault,
            at: Some(at),
            ..
        }) = outcome
        else {
            panic!("{outcome:?}")
        };
        assert_eq!(
            matches!(fault.kind, FaultKind::OnlyInRehearsal(_)),
            asserted == 4,
            "{fault}"
        );
        assert!(at.contains(&format!("printing.rs:{line}:")), "{at}");
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn an_operation_of_a_graph_prints_and_asserts() -> Result<(), Error> {
    let device = &emulators()[0];
    let printed = device.emulator().unwrap().capture_prints();
    crate::unsigned::halve(device, Scalar::U8, [1.0, 255.0, 2.0])?;
    assert_eq!(texts(&printed.try_recv().ok()), ["x[1] is 255"]);
    let error = crate::unsigned::halve(device, Scalar::U8, [1.0, 2.0, 13.0])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("thread [2, 0, 0]: no byte is 13") && error.contains("unsigned.rs:"),
        "{error}"
    );
    assert!(printed.try_recv().is_err());
    Ok(())
}

#[test]
fn the_code_that_ships_has_no_trace_of_them() -> Result<(), Error> {
    let build = |debugs: bool| {
        let kernel = kernel!("scale", 64, |k, x: &mut [f32], n: i32| {
            let i = k.global_id(Axis::X);
            let value = x.load(i);
            if debugs {
                let sum = k.for_range(0, n, 1, value, |j, sum| sum + x.load(j).exp());
                k.when(i.lt(n), || k.print("{} {}", (sum, value.shuffle_xor(1))));
                k.assert(sum.gt(0), "the sum is positive");
            }
            x.store(i, value * 3.0);
        });
        (**kernel.kernel()).clone()
    };
    let [amd, nvidia] = ["gfx942", "sm_90"].map(|name| rocke::target(Some(name)).unwrap().arch());
    let code = |debugs| -> Result<_, Error> {
        let for_amd = verify(build(debugs), amd)?.optimize();
        let for_nvidia = verify(build(debugs), nvidia)?.optimize();
        Ok([llvm_ir(&for_amd, &Flavor::LLVM22), ptx(&for_nvidia)])
    };
    assert_eq!(code(true)?, code(false)?);
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_format_stays_text() -> Result<(), Error> {
    const TEXT: &str = "\"] %n # $0 \\n\n\ts_endpgm größer %s";
    let kernel = kernel!("text", 1, |k, n: u32| k.print(&format!("{TEXT} {{}}"), n));
    let reread: Kernel = kernel.kernel().to_string().parse().unwrap();
    let device = &emulators()[0];
    let printed = device.emulator().unwrap().capture_prints();
    Engine::new().load(reread, device)?.launch(
        &device.default_stream(),
        [1; 3],
        &[u32::MAX.into()],
    )?;
    assert_eq!(
        texts(&printed.try_recv().ok()),
        [format!("{TEXT} 4294967295")]
    );
    Ok(())
}

#[test]
fn a_format_must_suit_its_values() {
    for (format, expected) in [
        ("{} {}", "has 2 `{}`, but is given 1 value:"),
        ("none", "has 0 `{}`"),
        ("{", "has no partner"),
        ("{x}", "`{x}` cannot show this f32"),
        ("{:u}", "`{:u}` cannot show this f32"),
    ] {
        let kernel = kernel!("format", 1, |k, x: f32| k.print(format, x));
        let found = complaint(&kernel, line!() - 1);
        assert!(found.contains(expected), "{found}");
    }
    let vector = kernel!("vector", 1, |k, n: i32| k.assert(n.splat(2).lt(0), ""));
    assert!(complaint(&vector, line!() - 1).contains("for one bool"));
}

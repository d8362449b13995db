//! Integer ops at the values that random programs avoid, or would never meet.

use rocke_arch::Scalar::{Bf16, I8, I16, I32, I64};
use rocke_ir::{Axis, Opcode, Type};
use rocke_runtime::{CompileOptions, Compiler, Environment};
use rocke_tests::devices;

use crate::{kernel, run, run_with, verified};

#[test]
fn dividing_by_zero_spoils_only_the_quotient() {
    let divisions = [Opcode::Udiv, Opcode::Sdiv, Opcode::Urem, Opcode::Srem];
    let kernel = kernel(2, |k, input, output| {
        let thread = k.thread_id(Axis::X);
        for (place, (elem, op)) in (0u32..).zip(
            [I32, I64]
                .into_iter()
                .flat_map(|it| divisions.map(|op| (it, op))),
        ) {
            let divisor = input.element(I64, thread + 2 * place).load(elem);
            let result = divisor.like(100).binary(op, divisor);
            output
                .element(I32, thread + 2 * place)
                .store(divisor.ne(0).select(result, -1).to(I32));
        }
    });
    let options = CompileOptions {
        passes: Some("instsimplify".into()),
        ..CompileOptions::default()
    };
    let optimiser = Compiler::with_options(Environment::current(), options);
    for device in devices() {
        let results: Vec<i32> = run_with(
            &optimiser,
            &device,
            &verified(&kernel, &device).optimize(),
            1,
            &[[0i64, 7]; 8],
            16,
        );
        assert_eq!(
            results,
            [-1, 14, -1, 14, -1, 2, -1, 2].repeat(2),
            "on {}",
            device.name()
        );
    }
}

#[test]
fn an_i64_is_rounded_to_bf16_only_once() {
    let (low, step) = (1i64 << 60, 1 << 53);
    let (tie, high) = (low + step / 2, low + step);
    let cases = [
        (tie, low),
        (tie + 1, high),
        (tie + step - 1, high),
        (257, 256),
    ];
    let kernel = kernel(4, |k, input, output| {
        let x = input.element(I64, k.thread_id(Axis::X)).load(Type::I64);
        let rounded = [
            x.to(Bf16),
            x.to_unsigned(Bf16),
            -(-x).to(Bf16),
            (x << 3).to_unsigned(Bf16) / 8,
        ];
        output
            .element(I16, k.thread_id(Axis::X) * 4)
            .store(k.concat(&rounded));
    });
    let expected = cases.map(|(_, rounded)| [Bf16.encode(rounded as f64) as u16; 4]);
    for device in devices() {
        let results: Vec<[u16; 4]> = run(
            &device,
            &verified(&kernel, &device).optimize(),
            1,
            &cases.map(|(x, _)| x),
            4,
        );
        assert_eq!(results, expected, "on {}", device.name());
    }
}

#[test]
fn a_byte_has_at_most_eight_leading_zeros() {
    let kernel = kernel(4, |k, input, output| {
        let thread = k.thread_id(Axis::X);
        output
            .offset(thread)
            .store(input.offset(thread).load(I8).clz());
    });
    for device in devices() {
        let counts: Vec<u8> = run(
            &device,
            &verified(&kernel, &device).optimize(),
            1,
            &[0u8, 1, 2, 255],
            4,
        );
        assert_eq!(counts, [8, 7, 6, 0], "on {}", device.name());
    }
}

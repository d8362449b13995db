//! Every fp8 format converts on every device as it does on the host, with or without instructions for it.

use rocke_arch::Scalar::{self, F32, I8};
use rocke_ir::{Axis, Type};
use rocke_tests::devices;

use crate::{kernel, run, verified};

/// Each value of each format, the ties between them and their neighbours, and what lies past them all.
fn arguments(formats: &[Scalar]) -> Vec<f32> {
    let ties = formats.iter().flat_map(|format| {
        (1..128).flat_map(|code| {
            let (value, step) = (
                format.decode(code),
                format.decode(code) - format.decode(code - 1),
            );
            [value - step / 2.0, value, value + step / 2.0].map(|x| x as f32)
        })
    });
    let special = [0.0, 1e-45, 1e-30, 1e6, f32::MAX, f32::INFINITY, f32::NAN];
    let near = ties
        .chain(special)
        .flat_map(|x| [x.next_down(), x, x.next_up()]);
    let mut values: Vec<_> = near.flat_map(|x| [x, -x]).collect();
    values.resize(values.len().next_multiple_of(256 * 8), 1.0);
    values
}

#[test]
fn fp8_converts_as_on_the_host() {
    let formats: Vec<_> = Scalar::ALL
        .into_iter()
        .filter(|format| format.is_fp8())
        .collect();
    let values = arguments(&formats);
    // A thread's eight values convert as one, two, one and four. It stores them rounded, then eight codes decoded.
    let kernel = kernel(256, |k, input, output| {
        let first = (k.block_id(Axis::X) * 256 + k.thread_id(Axis::X)) * 8;
        let x = input.element(F32, first).load(Type::Data(F32, 8));
        let codes = k.concat(&(0..8).map(|step| (first + step).to(I8)).collect::<Vec<_>>());
        for (place, &format) in (0..).zip(&formats) {
            let pieces = [(0, 1), (1, 2), (3, 1), (4, 4)];
            let encoded =
                pieces.map(|(at, len)| x.slice(at, len).to(format).bitcast(I8).to_unsigned(F32));
            let decoded = pieces.map(|(at, len)| codes.slice(at, len).bitcast(format).to(F32));
            for (half, results) in (0..).zip([encoded, decoded]) {
                output
                    .element(F32, first + (2 * place + half) * values.len() as u32)
                    .store(k.concat(&results));
            }
        }
    });

    let is_same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    for device in devices() {
        let (kernel, count) = (verified(&kernel, &device).optimize(), values.len());
        let results: Vec<f32> = run(
            &device,
            &kernel,
            count as u32 / 2048,
            &values,
            2 * formats.len() * count,
        );
        for (format, results) in formats.iter().zip(results.chunks(2 * count)) {
            for (index, &x) in values.iter().enumerate() {
                let (rounded, decoded) =
                    (format.decode(results[index] as u64), results[count + index]);
                let name = device.name();
                assert!(
                    is_same(rounded, format.round(x.into())),
                    "on {name}, {x:e} is {rounded:e} in {format}"
                );
                let code = index as u64 % 256;
                assert!(
                    is_same(decoded.into(), format.decode(code)),
                    "on {name}, {format} {code:#x} is {decoded}"
                );
            }
        }
    }
}

//! Each math op keeps the bound that the op table states for it.

use fastrand::Rng;
use rocke_arch::Scalar::F32;
use rocke_ir::{Axis, Opcode, Rule, Type};
use rocke_tests::devices;

use crate::{kernel, run, verified};

fn exact(op: Opcode, x: f64, y: f64) -> f64 {
    match op {
        Opcode::FastRecip => x.recip(),
        Opcode::FastRsqrt | Opcode::Rsqrt => x.sqrt().recip(),
        Opcode::FastExp2 | Opcode::Exp2 => x.exp2(),
        Opcode::Exp => x.exp(),
        Opcode::Expm1 => x.exp_m1(),
        Opcode::Log => x.ln(),
        Opcode::Log2 => x.log2(),
        Opcode::Log1p => x.ln_1p(),
        Opcode::Tanh => x.tanh(),
        Opcode::Erf => libm::erf(x),
        Opcode::Sin => x.sin(),
        Opcode::Cos => x.cos(),
        Opcode::Pow => x.powf(y),
        _ => panic!("{op:?} has no reference"),
    }
}

/// The error that the op's documentation allows.
fn allowed(op: Opcode, x: f64, y: f64, exact: f64) -> f64 {
    let doc = op.info().doc;
    let ulps = match op {
        Opcode::Pow => 4.0 + 4.0 * (y * x.abs().log2()).abs(),
        _ => doc
            .split_once("within ")
            .unwrap()
            .1
            .split(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap(),
    };
    let ulp = (exact.abs().log2().floor().max(-126.0) - 23.0).exp2();
    (ulps * ulp).max(if doc.contains("or 1e-11") { 1e-11 } else { 0.0 })
}

/// Every pair of special values, then every magnitude, then the ranges where the functions bend.
fn arguments() -> Vec<[f32; 2]> {
    let special = [
        0.0,
        1.0,
        0.5,
        2.0,
        3.0,
        88.72,
        103.9,
        1e-45,
        f32::MIN_POSITIVE,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    let special: Vec<_> = special.into_iter().flat_map(|x| [x, -x]).collect();
    let mut pairs: Vec<_> = special
        .iter()
        .flat_map(|&x| special.iter().map(move |&y| [x, y]))
        .collect();
    let mut rng = Rng::with_seed(7);
    while pairs.len() < 1 << 14 {
        let [x, y] = [(); 2].map(|()| rng.f32() * 2.0 - 1.0);
        let x = [
            f32::from_bits(rng.u32(..)),
            x,
            1.0 + x / 64.0,
            5.0 * x,
            150.0 * x,
        ][pairs.len() % 5];
        pairs.push([
            x,
            if rng.bool() {
                (y * 8.0).round()
            } else {
                y * 8.0
            },
        ]);
    }
    pairs
}

#[test]
fn math_ops_keep_their_bounds() {
    let pairs = arguments();
    let ops: Vec<_> = Opcode::table()
        .iter()
        .filter(|op| matches!(op.rule, Rule::MathUnary | Rule::MathBinary))
        .collect();
    let kernel = kernel(256, |k, input, output| {
        let index = k.block_id(Axis::X) * 256 + k.thread_id(Axis::X);
        let pair = input.element(F32, index * 2).load(Type::Data(F32, 2));
        for (place, op) in (0..).zip(&ops) {
            let args = &[pair.at(0), pair.at(1)][..if op.rule == Rule::MathUnary { 1 } else { 2 }];
            output
                .element(F32, index * ops.len() as u32 + place)
                .store(k.op(op.opcode, &[], args, Type::F32));
        }
    });

    for device in devices() {
        let kernel = verified(&kernel, &device).optimize();
        let results: Vec<f32> = run(
            &device,
            &kernel,
            pairs.len() as u32 / 256,
            &pairs,
            pairs.len() * ops.len(),
        );
        for (pair, results) in pairs.iter().zip(results.chunks(ops.len())) {
            for (op, &found) in ops.iter().zip(results) {
                let [x, y] = pair.map(f64::from);
                let exact = exact(op.opcode, x, y);
                let is_tiny = |value: f64| value != 0.0 && value.abs() < f32::MIN_POSITIVE.into();
                if !op.opcode.is_composite() && (is_tiny(x) || is_tiny(exact)) {
                    continue;
                }
                // Just short of overflow, infinity is the next value after the greatest.
                let distance =
                    (f64::from(found).clamp(-(2f64.powi(128)), 2f64.powi(128)) - exact).abs();
                let is_right = found.to_bits() == (exact as f32).to_bits()
                    || found.is_nan() && exact.is_nan()
                    || exact != 0.0
                        && exact.is_finite()
                        && distance <= allowed(op.opcode, x, y, exact);
                assert!(
                    is_right,
                    "on {}, {}({x:e}, {y:e}) is {found:e}, not {exact:e}",
                    device.name(),
                    op.name
                );
            }
        }
    }
}

//! LLVM's division and square root sequences round correctly, at the ends of the range too.

use rocke_arch::Scalar;

use crate::harness::{ALL, OUTPUT_WORDS, Test};

const PAIRS: usize = OUTPUT_WORDS / 2;

/// Floats with exponents near the ends of the range, and few or many bits in the fraction.
fn hard_floats(ty: Scalar, fraction_bits: u32, seed: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let top = (1 << (ty.bits() - 1 - fraction_bits)) - 1;
    let float = |_| {
        let near = random
            .choice([0, 0, top / 4, top / 2, top / 2, top - 4, top - 4])
            .unwrap();
        let exponent = if random.bool() {
            near + random.u64(..5)
        } else {
            random.u64(..=top)
        };
        let dropped = random.u32(..=fraction_bits);
        let fraction =
            random.u64(..1 << fraction_bits) >> dropped << if random.bool() { dropped } else { 0 };
        u64::from(random.bool()) << (ty.bits() - 1) | exponent << fraction_bits | fraction
    };
    (0..2 * PAIRS).map(float).collect()
}

fn check(
    ty: Scalar,
    llvm_type: &str,
    fraction_bits: u32,
    operation: &str,
    reference: fn(f64, f64) -> f64,
) {
    let ir = format!(
        "define amdgpu_kernel void @test(ptr addrspace(1) %in, ptr addrspace(1) %out) {{
            %thread = call i32 @llvm.amdgcn.workitem.id.x()
            %from_a = getelementptr [2 x i64], ptr addrspace(1) %in, i32 %thread, i32 0
            %from_b = getelementptr [2 x i64], ptr addrspace(1) %in, i32 %thread, i32 1
            %a = load {llvm_type}, ptr addrspace(1) %from_a
            %b = load {llvm_type}, ptr addrspace(1) %from_b
            %result = {operation}
            %to = getelementptr i64, ptr addrspace(1) %out, i32 %thread
            store {llvm_type} %result, ptr addrspace(1) %to
            ret void
        }}"
    );
    for name in ALL {
        let test = Test {
            threads: PAIRS as u32,
            ..Test::ir(name, &ir)
        };
        for seed in 0..16 {
            let floats = hard_floats(ty, fraction_bits, seed);
            let output = test.run(
                &floats
                    .iter()
                    .flat_map(|&bits| [bits as u32, (bits >> 32) as u32])
                    .collect::<Vec<_>>(),
            );
            for (pair, words) in floats.chunks(2).zip(output.chunks(2)) {
                let got = ty.truncate(u64::from(words[1]) << 32 | u64::from(words[0]));
                let want = reference(ty.decode(pair[0]), ty.decode(pair[1]));
                let agrees = if want.is_nan() {
                    ty.decode(got).is_nan()
                } else {
                    got == ty.encode(want)
                };
                assert!(
                    agrees,
                    "{name}: `{operation}` of {pair:x?} gave {got:x}, not {:x}",
                    ty.encode(want)
                );
            }
        }
    }
}

#[test]
fn division() {
    check(Scalar::F16, "half", 10, "fdiv half %a, %b", |a, b| a / b);
    check(Scalar::F32, "float", 23, "fdiv float %a, %b", |a, b| a / b);
    check(Scalar::F64, "double", 52, "fdiv double %a, %b", |a, b| {
        a / b
    });
}

#[test]
fn square_root() {
    check(
        Scalar::F32,
        "float",
        23,
        "call float @llvm.sqrt.f32(float %a)",
        |a, _| a.sqrt(),
    );
}

//! Byte permutes and dot products, and a quantised product that is built from them.

use rocke::arch::{Caps, MatrixAccuracy, known_arches};
use rocke::ir::typed::{Half, Known};
use rocke::ir::{Opcode, verify};
use rocke::prelude::*;
use rocke::runtime::Element;
use rocke::{Error, Scalar, Stage};

use crate::{complaint, devices, load};

fn random_words(count: usize, seed: u64) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.u32(..)).collect()
}

const SELECTOR: u32 = 0x0700_0c01;
const NIBBLES: u32 = 0x0f0f_0f0f;

fn integer_ops<'k>([a, b, c]: [Val<'k, u32>; 3]) -> [Val<'k, i32>; 8] {
    let signed = |word: Val<'k, u32>| word.reinterpret::<i8>();
    let unsigned = |word: Val<'k, u32>| word.reinterpret::<u8>();
    let sum = c.cast::<i32>();
    [
        a.permute_bytes(b, c).cast(),
        a.permute_bytes(b, SELECTOR).cast(),
        signed(a).dot4(signed(b), sum),
        signed(a).dot4(unsigned(b), sum),
        unsigned(a).dot4(signed(b), sum),
        unsigned(a).dot4(unsigned(b), sum),
        unsigned(a & NIBBLES).dot4(signed(b), sum),
        unsigned(a).dot4(signed(a.like(u32::MAX)), 0),
    ]
}

fn integer_reference([a, b, c]: [u32; 3]) -> [i32; 8] {
    let signed = |word: u32| word.to_le_bytes().map(|byte| i32::from(byte as i8));
    let unsigned = |word: u32| word.to_le_bytes().map(i32::from);
    let dot =
        |x: [i32; 4], y: [i32; 4]| (0..4).fold(c as i32, |sum, i| sum.wrapping_add(x[i] * y[i]));
    let table = [a.to_le_bytes(), b.to_le_bytes()].concat();
    let permute = |selector: u32| {
        i32::from_le_bytes(selector.to_le_bytes().map(|at| table[usize::from(at % 8)]))
    };
    [
        permute(c),
        permute(SELECTOR),
        dot(signed(a), signed(b)),
        dot(signed(a), unsigned(b)),
        dot(unsigned(a), signed(b)),
        dot(unsigned(a), unsigned(b)),
        dot(unsigned(a & NIBBLES), signed(b)),
        -unsigned(a).iter().sum::<i32>(),
    ]
}

fn integer_cases() -> Vec<[u32; 3]> {
    let mut cases = random_words(3 * 61, 1).as_chunks().0.to_vec();
    // The largest products, with sums that wrap.
    cases.extend([
        [0x8080_8080, 0x8080_8080, 0x7fff_ffff],
        [!0, !0, !0],
        [!0, 0x8080_8080, 1 << 31],
    ]);
    cases
}

fn integers() -> Definition<(&'static [u32], &'static mut [i32])> {
    kernel!("integers", 64, |k, x: &[u32], out: &mut [i32]| {
        let i = k.global_id(Axis::X);
        let results = integer_ops([0, 1, 2].map(|at| x.load(3 * i + at)));
        out.store(8 * i, k.concat(&results));
    })
}

#[test]
fn permutes_and_byte_products_are_exact() -> Result<(), Error> {
    let cases = integer_cases();
    let expected: Vec<_> = cases.iter().copied().flat_map(integer_reference).collect();
    for device in devices() {
        let mut out = device.alloc(expected.len())?;
        let args = (&device.upload(cases.as_flattened())?, &mut out);
        load(&integers(), &device).launch_over(&device.default_stream(), cases.len(), args)?;
        assert_eq!(out.to_vec()?, expected, "on {}", device.name());
    }
    Ok(())
}

#[test]
fn constants_fold_to_the_same_results() -> Result<(), Error> {
    for case in integer_cases() {
        let kernel = kernel!("constants", 1, |k, out: *mut i32| {
            for result in integer_ops(case.map(|word| k.constant(word))) {
                out.store(0, result);
            }
        });
        // One of these expands mixed signs before it folds them.
        for arch in ["gfx942", "gfx1201"] {
            let arch = rocke::target(Some(arch)).unwrap().arch();
            let folded = verify((**kernel.kernel()).clone(), arch)?.optimize();
            let folded = folded.kernel();
            let stores = folded.walk().filter(|inst| inst.op == Opcode::Store);
            let stored: Vec<_> = stores.map(|store| folded.constant(store.args[1])).collect();
            assert_eq!(
                stored,
                integer_reference(case).map(|it| Some(u64::from(it as u32)))
            );
        }
    }
    Ok(())
}

/// Each thread has four elements of `x` and of `y`, and gives `5 + x·y` and the sum of its `x`.
fn halves<T: Half + Known>() -> Definition<(&'static [T], &'static [T], &'static mut [f32])> {
    kernel!("halves", 64, |k, x: &[T], y: &[T], out: &mut [f32]| {
        let i = k.global_id(Axis::X);
        let [x, y] = [x, y].map(|it| it.load_vector(4 * i, 4));
        out.store(2 * i, k.concat(&[x.dot2(y, 5.0), x.dot2(1.0, 0.0)]));
    })
}

fn run_halves<T: Half + Known + Element>(
    device: &Device,
    x: &[T],
    y: &[T],
) -> Result<Vec<f32>, Error> {
    let mut out = device.alloc(x.len() / 2)?;
    let args = (&device.upload(x)?, &device.upload(y)?, &mut out);
    load(&halves::<T>(), device).launch_over(&device.default_stream(), x.len() / 4, args)?;
    Ok(out.to_vec()?)
}

fn check_halves<T: Half + Known + Element + Into<f64>>(round: fn(f32) -> T) -> Result<(), Error> {
    let mut rng = fastrand::Rng::with_seed(2);
    // Their products would overflow f16.
    let mut random = || Vec::from_iter((0..256).map(|_| round(1000.0 * rng.f32() - 500.0)));
    let [x, y] = [random(), random()];
    for device in devices() {
        let results = run_halves(&device, &x, &y)?;
        for ((x, y), found) in x.chunks(4).zip(y.chunks(4)).zip(results.chunks(2)) {
            let products = x.iter().zip(y).map(|(&x, &y)| x.into() * y.into());
            let terms = [
                products.chain([5.0]).collect(),
                Vec::from_iter(x.iter().map(|&x| x.into())),
            ];
            for (terms, &found) in terms.iter().zip(found) {
                let magnitude: f64 = terms.iter().map(|term| term.abs()).sum();
                let error = (f64::from(found) - terms.iter().sum::<f64>()).abs();
                assert!(
                    error <= 4.0 * magnitude * f64::from(f32::EPSILON),
                    "{terms:?} gave {found} on {}",
                    device.name()
                );
            }
        }
    }
    Ok(())
}

#[test]
fn pairs_of_halves_are_multiplied_in_f32() -> Result<(), Error> {
    check_halves(f16::from_f32)?;
    check_halves(bf16::from_f32)
}

/// The compiler may fold these into the instruction's modifiers.
#[test]
fn halves_may_be_repeated_swapped_and_negated() -> Result<(), Error> {
    let kernel = kernel!("modified", 1, |k, x: Aligned<&[f16]>, out: &mut [f32]| {
        let [a, b] = [0, 2].map(|at| x.as_ptr().at(k.lane_id() * 4).load_vector(at, 2));
        let forms = [
            a.at(0).splat(2),
            a.at(1).splat(2),
            k.concat(&[a.at(1), a.at(0)]),
            -a,
            k.concat(&[a.at(0), -a.at(1)]),
        ];
        out.store(
            0,
            k.concat(&forms.map(|a| a.dot2(b, -b.at(0).cast::<f32>()))),
        );
    });
    for device in devices() {
        let x = device.upload(&[2.0, 3.0, 10.0, 100.0].map(f16::from_f32))?;
        let mut out = device.alloc(5)?;
        load(&kernel, &device).launch(&device.default_stream(), [1; 3], (&x, &mut out))?;
        for (found, expected) in out
            .to_vec()?
            .into_iter()
            .zip([210.0, 320.0, 220.0, -330.0, -290.0])
        {
            let error = f64::from(found) - expected;
            assert!(
                error.abs() < MatrixAccuracy::INTEGER_TOLERANCE,
                "{found} is not {expected} on {}",
                device.name()
            );
        }
    }
    Ok(())
}

#[test]
fn only_cdna2_flushes_subnormal_halves() -> Result<(), Error> {
    let tiny = f16::MIN_POSITIVE_SUBNORMAL;
    for device in devices() {
        let flushes = MatrixAccuracy::of(device.arch(), Scalar::F16).flushes_f16;
        let sum = run_halves(&device, &[tiny; 4], &[f16::ZERO; 4])?[1];
        assert_eq!(
            sum,
            if flushes { 0.0 } else { 4.0 * tiny.to_f32() },
            "on {}",
            device.name()
        );
    }
    Ok(())
}

/// LLVM aborts on an intrinsic that the processor lacks, so this also holds the table to LLVM's.
#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn each_target_uses_the_instructions_that_it_has() -> Result<(), Error> {
    let engine = Engine::new();
    for &arch in known_arches()
        .iter()
        .filter(|arch| arch.has(Caps::DOT2_F16))
    {
        let target = rocke::target(Some(arch.name())).unwrap();
        let text = engine.emit(&(&integers()).into(), target, Stage::Asm)?;
        assert!(
            text.contains("v_perm_b32") && text.contains("v_dot4_u32_u8"),
            "{text}"
        );
        assert_eq!(
            text.contains("neg_lo:[0,1,0]"),
            arch.has(Caps::DOT4_MIXED),
            "{text}"
        );
        let text = engine.emit(&(&halves::<f16>()).into(), target, Stage::Asm)?;
        assert!(text.contains("dot2"), "{text}");
        let text = engine.emit(&(&halves::<bf16>()).into(), target, Stage::Asm)?;
        if !engine.compiler().flavor(target)?.predates_llvm22() {
            assert_eq!(text.contains("dot2"), arch.has(Caps::DOT2_BF16), "{text}");
        }
    }
    Ok(())
}

#[test]
fn a_dot_product_takes_whole_groups() {
    let bytes = kernel!("bytes", 1, |_k, x: u8| _ = x.splat(4).dot4(x.splat(8), 0));
    assert!(complaint(&bytes, line!() - 1).contains("here they are i8x4 and i8x8"));
    let odd = kernel!("odd", 1, |_k, x: f16| _ = x.splat(3).dot2(x, 0));
    assert!(complaint(&odd, line!() - 1).contains("a multiple of 2"));
}

/// A block of GGUF's Q4_K has 256 weights, in eight groups of 32:
///
/// ```text
/// | d: f16 | dmin: f16 | 8 scales and 8 mins of 6 bits | 256 codes of 4 bits |
/// weight = d · scale[group] · code − dmin · min[group]
/// ```
///
/// Groups `2j` and `2j + 1` are the low and the high nibbles of the same 32 bytes.
const BLOCK_WORDS: usize = 36;

fn dequantise(block: &[u8]) -> impl Iterator<Item = f64> {
    let [d, dmin] = [0, 2].map(|at| f16::from_le_bytes([block[at], block[at + 1]]).to_f64());
    let (packed, codes) = block[4..].split_at(12);
    (0..256).map(move |index| {
        let group = index / 32;
        let [scale, min] = if group < 4 {
            [packed[group] & 63, packed[group + 4] & 63]
        } else {
            [
                (packed[group + 4] & 15) | ((packed[group - 4] >> 6) << 4),
                (packed[group + 4] >> 4) | ((packed[group] >> 6) << 4),
            ]
        };
        let code = (codes[group / 2 * 32 + index % 32] >> (group % 2 * 4)) & 15;
        d * f64::from(scale) * f64::from(code) - dmin * f64::from(min)
    })
}

#[test]
fn q4_k_blocks_times_a_vector_of_bytes() -> Result<(), Error> {
    // Eight threads share a block, with a group each.
    let kernel =
        kernel!("q4_k", 64, |k,
                             blocks: Aligned<&[u32]>,
                             x: Aligned<&[i8]>,
                             y: &mut [f32]| {
            let thread = k.global_id(Axis::X).cast::<u32>();
            let row = thread / 8;
            let group = thread % 8;
            let block = row * BLOCK_WORDS as u32;

            let header = blocks.load_vector(block, 4);
            let factors = header.at(0).reinterpret::<f16>().cast::<f32>();
            // Groups 0 to 3 have six bits of a byte. The rest have its top two, and a nibble.
            let six_bits = |bytes, nibbles| -> Val<f32> {
                let [bytes, nibbles]: [Val<u32>; 2] = [bytes, nibbles];
                let late = (nibbles & NIBBLES) | ((bytes >> 2) & 0x3030_3030);
                (bytes & 0x3f3f_3f3f)
                    .permute_bytes(late, group)
                    .cast::<u8>()
                    .cast()
            };
            let scale = factors.at(0) * six_bits(header.at(1), header.at(3));
            let min = factors.at(1) * six_bits(header.at(2), header.at(3) >> 4);

            let words = blocks.load_vector(block + 4 + group / 2 * 8, 8);
            let codes = ((words >> (group % 2 * 4)) & NIBBLES).reinterpret::<u8>();
            let x = x.load_vector(group * 32, 32);
            let ones = k.constant::<u32>(0x0101_0101).splat(8).reinterpret::<u8>();
            let mut sum =
                scale * codes.dot4(x, 0).cast::<f32>() - min * ones.dot4(x, 0).cast::<f32>();
            for mask in [1, 2, 4] {
                sum = sum + sum.shuffle_xor(mask);
            }
            k.when(group.eq(0), || y.store(row, sum));
        });

    const ROWS: usize = 11;
    let mut blocks = random_words(ROWS * BLOCK_WORDS, 3);
    for block in blocks.chunks_mut(BLOCK_WORDS) {
        // Both factors are from 2⁻⁷ to 2⁻⁶.
        block[0] = (block[0] & 0x03ff_03ff) | 0x2000_2000;
    }
    // The vector ends within a chunk, and is taken to go on with zeros.
    let x: Vec<_> = random_words(250, 4)
        .iter()
        .map(|&word| word as i8)
        .collect();
    for device in devices() {
        let mut y = device.alloc(ROWS)?;
        let args = (&device.upload(&blocks)?, &device.upload(&x)?, &mut y);
        load(&kernel, &device).launch_over(&device.default_stream(), 8 * ROWS, args)?;
        for (block, found) in blocks.chunks(BLOCK_WORDS).zip(y.to_vec()?) {
            let weights = dequantise(bytemuck::cast_slice(block));
            let terms: Vec<_> = weights
                .zip(&x)
                .map(|(weight, &x)| weight * f64::from(x))
                .collect();
            let expected: f64 = terms.iter().sum();
            let magnitude: f64 = terms.iter().map(|term| term.abs()).sum();
            assert!(
                (f64::from(found) - expected).abs() < 1e-6 * magnitude,
                "{found} is not {expected} on {}",
                device.name()
            );
        }
    }
    Ok(())
}

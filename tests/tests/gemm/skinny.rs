//! The kernel for 16 rows or fewer, in each format and with each kind of tile.

use rocke::arch::{Isa, validate_arch};
use rocke::kernels::{Config, GemmConfig, GemmOperand, Operator, Weights};
use rocke::{Device, Scalar, Scalar::*, SizedGraph};

use crate::harness::{DEVICES, ENGINE, Product, Tensor, dot, pick, small};
use crate::quantised::{mx_element, mx_value, packed, scale, weighted};

fn devices() -> impl Iterator<Item = &'static Device> {
    DEVICES
        .iter()
        .filter(|device| !matches!(device.arch().isa(), Isa::Rdna3 | Isa::Hopper))
}

fn config([wave_columns, waves_n, waves_k, stages, parts]: [u32; 5]) -> GemmConfig {
    GemmConfig {
        wave_columns: Some(wave_columns),
        waves_n: Some(waves_n),
        waves_k: Some(waves_k),
        stages: Some(stages),
        parts: Some(parts),
        ..GemmConfig::default()
    }
}

/// Runs it on each device, with the default tile and with `tile`.
fn check(product: Product, tile: [u32; 5], expected: impl Fn([u64; 3]) -> f64) {
    for config in [GemmConfig::default(), config(tile)] {
        let product = Product {
            config,
            ..product.clone()
        };
        for device in devices() {
            let names = product.gives(device, &expected);
            assert!(names[0].starts_with("gemm_skinny"), "{names:?}");
        }
    }
}

#[test]
fn plain_operands() {
    let cases = [
        ([Bf16; 2], [1, 16, 100, 1096], "ntn", [64, 1, 4, 2, 1]),
        ([F16; 2], [3, 2, 40, 512], "ntt", [16, 2, 2, 1, 3]),
        ([Bf16; 2], [2, 5, 136, 328], "nnn", [32, 2, 2, 4, 2]),
        ([F16; 2], [1, 90, 7, 256], "ntn", [16, 1, 1, 2, 1]),
        ([I8; 2], [1, 9, 72, 784], "ntn", [128, 1, 2, 1, 2]),
        ([F8E4M3; 2], [1, 13, 48, 656], "ntn", [32, 1, 8, 2, 1]),
        ([Bf16, I8], [1, 4, 33, 272], "ntn", [16, 4, 1, 1, 1]),
        ([F16, U8], [1, 4, 33, 272], "ntn", [32, 1, 2, 2, 1]),
        ([F8E5M2, Bf16], [1, 2, 20, 144], "ntn", [16, 1, 2, 1, 1]),
    ];
    for (dtypes, sizes @ [batch, _, n, k], layouts, tile) in cases {
        let weight = |at| small(2)(at) + if dtypes[1] == U8 { 200.0 } else { 0.0 };
        let mut product = Product::new(dtypes, sizes, layouts, 16);
        product.inputs[1] =
            Tensor::new(dtypes[1], [batch, k, n], layouts.as_bytes()[1], 16, weight);
        check(product, tile, dot(sizes, small(1), weight));
    }
}

/// Each row of A picks one row of B, which has the codes along its columns.
#[test]
fn every_fp8_code_counts() {
    for (a_dtype, dtype) in [(Bf16, F8E4M3), (F16, F8E4M3Fnuz), (F8E4M3, F8E4M3)] {
        let code = |at: [u64; 3]| dtype.decode(at[2]);
        let inputs = vec![
            Tensor::dense(a_dtype, [1, 16, 16], |at| f64::from(at[1] == at[2])),
            Tensor::new(dtype, [1, 16, 256], b't', 0, code),
        ];
        let product = Product {
            inputs,
            ..Product::new([a_dtype, dtype], [1, 16, 256, 16], "ntn", 0)
        };
        check(product, [64, 1, 1, 1, 1], code);
    }
}

#[test]
fn gptq_and_awq() {
    let gptq = |bits, group| Weights::Gptq { bits, group };
    let cases = [
        (F16, gptq(4, 32), [1, 16, 72, 416], [64, 1, 2, 2, 1]),
        (Bf16, gptq(4, 256), [1, 3, 40, 768], [16, 2, 2, 1, 2]),
        (Bf16, gptq(8, 64), [1, 7, 68, 320], [32, 1, 4, 2, 1]),
        (
            F16,
            Weights::Awq { group: 128 },
            [1, 9, 264, 384],
            [128, 2, 2, 2, 1],
        ),
        (
            Bf16,
            Weights::Awq { group: 32 },
            [1, 1, 72, 352],
            [128, 1, 1, 1, 2],
        ),
    ];
    for (dtype, weights, sizes, tile) in cases {
        let (bits, group, order) = match weights {
            Weights::Gptq { bits, group } => (bits, group, Vec::from_iter(0..u64::from(32 / bits))),
            Weights::Awq { group } => (4, group, vec![0, 2, 4, 6, 1, 3, 5, 7]),
            _ => unreachable!(),
        };
        let is_gptq = matches!(weights, Weights::Gptq { .. });
        let level = |k, n| pick(6, [0, k, n], 1 << bits);
        let stored_zero = |group, n| pick(7, [0, group, n], 1 << bits);
        let places = |word: u64| {
            order
                .iter()
                .map(move |place| word * u64::from(32 / bits) + place)
        };
        let product = weighted(dtype, sizes, weights, |tensor, row, column| match tensor {
            0 if is_gptq => packed(bits, places(row).map(|k| level(k, column))),
            0 => packed(bits, places(column).map(|n| level(row, n))),
            1 => scale([0, row, column]),
            _ => packed(bits, places(column).map(|n| stored_zero(row, n))),
        });
        let weight = |[_, k, n]: [u64; 3]| {
            let zero = (stored_zero(k / group, n) + u64::from(is_gptq)) % (1 << bits);
            (level(k, n) as f64 - zero as f64) * scale([0, k / group, n])
        };
        check(product, tile, dot(sizes, small(1), weight));
    }
}

/// Stores the A of `product` as `weights` are, from its `elements` by tensor, row and place.
fn quantize_input(
    product: &mut Product,
    dtype: Scalar,
    weights: Weights,
    elements: impl Fn(usize, u64, u64) -> f64,
) {
    let [_, m, _, k] = product.sizes;
    let [values, scales] = [0, 1].map(|tensor| {
        let (dtype, [_, places]) = weights.tensors(dtype, [k, m]).unwrap()[tensor];
        Tensor::dense(dtype, [1, m, places], |[_, row, place]| {
            elements(tensor, row, place)
        })
    });
    let GemmOperand { matrix, prologue } = weights.input(dtype, [m, k], &[1], true, 0).unwrap();
    product.inputs[1] = Tensor {
        view: matrix.view,
        ..values
    };
    product.prologues[0] = prologue;
    product.inputs.insert(0, scales);
}

#[test]
fn mx_on_one_side_and_on_both() {
    let cases = [
        (Bf16, Weights::MxFp4, [1, 16, 72, 800], [32, 1, 2, 2, 1]),
        (F16, Weights::MxFp4, [1, 2, 20, 512], [16, 1, 1, 1, 2]),
        (
            Bf16,
            Weights::MxFp8(F8E4M3),
            [1, 9, 40, 416],
            [16, 2, 2, 2, 1],
        ),
    ];
    for (dtype, weights, sizes, tile) in cases {
        let weight = |[_, k, n]: [u64; 3]| mx_value(1, n, k);
        let mut product = weighted(dtype, sizes, weights, |tensor, n, place| {
            mx_element(weights, 1, tensor, n, place)
        });
        check(product.clone(), tile, dot(sizes, small(1), weight));
        quantize_input(&mut product, dtype, weights, |tensor, row, place| {
            mx_element(weights, 0, tensor, row, place)
        });
        check(
            product,
            tile,
            dot(sizes, |[_, m, k]| mx_value(0, m, k), weight),
        );
    }
}

#[test]
fn blocks_on_one_side_and_on_both() {
    for (dtype, group, tile) in [(F8E4M3, 128, [64, 4, 1, 2, 1]), (I8, 64, [32, 1, 2, 1, 2])] {
        let sizes = [1, 11, 272, 464];
        let weights = Weights::Blocks {
            dtype,
            columns: group,
            group,
        };
        let weight = |at: [u64; 3]| small(2)(at) * scale([0, at[1] / group, at[2] / group]);
        let mut product = weighted(Bf16, sizes, weights, |tensor, n, k| {
            [small(2)([0, k, n]), scale([0, k, n])][tensor]
        });
        check(product.clone(), tile, dot(sizes, small(1), weight));
        quantize_input(&mut product, Bf16, weights, |tensor, row, place| {
            [small(1)([0, row, place]), scale([1, row, place])][tensor]
        });
        let input = |at: [u64; 3]| small(1)(at) * scale([1, at[1], at[2] / group]);
        check(product, tile, dot(sizes, input, weight));
    }
}

#[test]
fn gated_grouped_and_shuffled_products_with_their_epilogues() {
    let cases = [
        "dtype=bf16 m=6 n=72 k=328 gated=true activation=silu bias=true",
        "dtype=bf16 m=16 n=16 k=8192 gated=true activation=silu bias=true",
        "dtype=bf16 m=40 n=48 k=256 grouped=true batch=3 bias=true",
        "dtype=bf16 m=3 n=48 k=320 grouped=true batch=5 weights=mxfp4",
        "dtype=bf16 m=9 n=80 k=400 shuffled=true weights=blocks scaled_input=true",
    ];
    for (settings, device) in cases
        .iter()
        .flat_map(|it| devices().map(move |device| (it, device)))
    {
        let gemm = SizedGraph::family("gemm", settings.split(' ')).unwrap();
        let plan = gemm.plan(device.arch().into(), false).unwrap();
        assert!(
            plan.steps[0].spec.name().starts_with("gemm_skinny"),
            "{settings}"
        );
        let program = ENGINE.program_of(&gemm, device, None).unwrap();
        let inputs = program.at(&gemm.sizes).unwrap().example_inputs(0).unwrap();
        let checked = program.run_and_check(&gemm.sizes, &inputs).unwrap();
        checked
            .require()
            .unwrap_or_else(|error| panic!("{settings}: {error}"));
    }
}

#[test]
fn a_tile_that_does_not_suit_is_refused_with_the_reason() {
    let machine = validate_arch(Some("gfx942")).unwrap().arch().into();
    let gemm = Product::new([F16; 2], [1, 4, 64, 256], "nnn", 0).problem();
    for (tile, reason) in [
        ([48, 1, 4, 1, 1], "16, 32, 64 or 128 columns"),
        ([16, 1, 4, 1, 1], "32 columns or more"),
        ([32, 0, 4, 1, 1], "powers of two"),
        ([32, 8, 4, 1, 1], "fit one workgroup"),
        ([128, 2, 8, 1, 1], "do not fit in LDS"),
    ] {
        let refused = gemm.dispatch_tuned(machine, &config(tile).to_tuning());
        let error = refused.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

//! Prologues, and weights that are packed here as their checkpoints' own tools pack them.

use rocke::Device;
use rocke::Scalar::*;
use rocke::kernels::{
    BinaryOp, Encoding, Formula, GemmConfig, GemmOperand, Prologue, QuantFormat, Term, Weights,
};

use crate::harness::{DEVICES, Product, Tensor, devices_for, dot, pick, small};

/// A half, one or two.
pub fn scale(at: [u64; 3]) -> f64 {
    2f64.powi(pick(5, at, 3) as i32 - 1)
}

/// The product of [`Product::new`]'s A and some weights, whose tensors `elements` gives by number and position.
pub fn weighted(
    dtype: rocke::Scalar,
    sizes: [u64; 4],
    weights: Weights,
    elements: impl Fn(usize, u64, u64) -> f64,
) -> Product {
    let ([_, _, n, k], mut product) = (sizes, Product::new([dtype; 2], sizes, "ntn", 0));
    let tensor = |(index, (dtype, [rows, columns])): (_, (_, [u64; 2]))| {
        Tensor::dense(dtype, [1, rows, columns], |[_, row, column]| {
            elements(index, row, column)
        })
    };
    let mut tensors: Vec<_> = weights
        .tensors(dtype, [k, n])
        .unwrap()
        .into_iter()
        .enumerate()
        .map(tensor)
        .collect();
    let GemmOperand { matrix, prologue } = weights.matrix(dtype, [k, n], &[1], true, 0).unwrap();
    let b = Tensor {
        view: matrix.view,
        ..tensors.remove(0)
    };
    tensors.extend([product.inputs.remove(0), b]);
    product.prologues[1] = prologue;
    Product {
        inputs: tensors,
        ..product
    }
}

pub fn packed(bits: u32, values: impl Iterator<Item = u64>) -> f64 {
    values
        .enumerate()
        .map(|(place, value)| value << (place as u32 * bits))
        .sum::<u64>() as f64
}

#[test]
fn gptq() {
    let cases = [
        (4, 32, [1, 70, 72, 192], None),
        (8, 128, [1, 1, 68, 256], None),
        (4, 200, [1, 9, 40, 200], None),
        (4, 64, [1, 3, 64, 512], Some(2)),
    ];
    for (case, (bits, group, sizes, parts)) in cases.into_iter().enumerate() {
        let (count, top) = (u64::from(32 / bits), 1 << bits);
        let (level, zero) = (
            |k, n| pick(6, [0, k, n], top),
            |group, n| pick(7, [0, group, n], top),
        );
        let product = weighted(
            F16,
            sizes,
            Weights::Gptq { bits, group },
            |tensor, row, column| match tensor {
                0 => packed(
                    bits,
                    (0..count).map(|place| level(row * count + place, column)),
                ),
                1 => scale([0, row, column]),
                _ => packed(
                    bits,
                    (0..count).map(|place| zero(row, column * count + place)),
                ),
            },
        );
        let product = Product {
            config: GemmConfig {
                parts,
                ..GemmConfig::default()
            },
            ..product
        };
        let weight = |[_, k, n]: [u64; 3]| {
            (level(k, n) as f64 - ((zero(k / group, n) + 1) % top) as f64)
                * scale([0, k / group, n])
        };
        devices_for(case)
            .iter()
            .for_each(|device| _ = product.gives(device, dot(sizes, small(1), weight)));
    }
}

#[test]
fn awq() {
    for (case, (group, sizes, general)) in [
        (64, [1, 40, 96, 192], false),
        (32, [1, 2, 72, 96], false),
        (32, [1, 5, 24, 64], true),
    ]
    .into_iter()
    .enumerate()
    {
        let (level, zero) = (
            |k, n| pick(6, [0, k, n], 16),
            |group, n| pick(7, [0, group, n], 16),
        );
        let columns = |word: u64| {
            [0, 2, 4, 6, 1, 3, 5, 7]
                .into_iter()
                .map(move |column| 8 * word + column)
        };
        let product = weighted(
            Bf16,
            sizes,
            Weights::Awq { group },
            |tensor, row, column| match tensor {
                0 => packed(4, columns(column).map(|column| level(row, column))),
                1 => scale([0, row, column]),
                _ => packed(4, columns(column).map(|column| zero(row, column))),
            },
        );
        let product = Product { general, ..product };
        let weight = |[_, k, n]: [u64; 3]| {
            (level(k, n) as f64 - zero(k / group, n) as f64) * scale([0, k / group, n])
        };
        devices_for(case + 1)
            .iter()
            .for_each(|device| _ = product.gives(device, dot(sizes, small(1), weight)));
    }
}

#[test]
fn block_scales_on_both_sides() {
    let sizes @ [_, m, _, k] = [1, 36, 160, 320];
    let weights = Weights::Blocks {
        dtype: F8E4M3,
        columns: 128,
        group: 128,
    };
    let mut product = weighted(Bf16, sizes, weights, |tensor, n, k| {
        [small(2)([0, k, n]), scale([0, k, n])][tensor]
    });
    let scales = Tensor::dense(F32, [1, m, k.div_ceil(128)], scale);
    let inputs = vec![(
        scales.view.clone().input(0),
        QuantFormat::Blocks {
            shape: [1, 128],
            encoding: Encoding::Number,
        },
    )];
    product.prologues[0] = Some(Prologue {
        inputs,
        ..product.prologues[1].clone().unwrap()
    });
    product.inputs[1] = Tensor::dense(F8E4M3, [1, m, k], small(1));
    product.inputs.insert(0, scales);

    let a = |at: [u64; 3]| small(1)(at) * scale([0, at[1], at[2] / 128]);
    let b = |at: [u64; 3]| small(2)(at) * scale([0, at[1] / 128, at[2] / 128]);
    devices_for(1)
        .iter()
        .for_each(|device| _ = product.gives(device, dot(sizes, a, b)));
}

pub fn fp4(code: u64) -> f64 {
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code as usize % 8] * if code < 8 { 1.0 } else { -1.0 }
}

/// An element of the values (0) or of the exponents (1) of one side. One block of each has the scale NaN.
pub fn mx_element(weights: Weights, side: u64, tensor: usize, line: u64, place: u64) -> f64 {
    let code = |depth| pick(side, [0, line, depth], 16);
    match (tensor, weights) {
        (0, Weights::MxFp4) => packed(4, [code(2 * place), code(2 * place + 1)].into_iter()),
        (0, _) => fp4(code(place)),
        _ if (line, place) == (7, 2) => 255.0,
        _ => (126 + pick(side + 2, [0, line, place], 3)) as f64,
    }
}

pub fn mx_value(side: u64, line: u64, depth: u64) -> f64 {
    let element = |tensor, place| mx_element(Weights::MxFp8(F8E4M3), side, tensor, line, place);
    element(0, depth)
        * if element(1, depth / 32) == 255.0 {
            f64::NAN
        } else {
            (element(1, depth / 32) - 127.0).exp2()
        }
}

#[test]
fn mx_weights() {
    let sizes = [1, 33, 48, 160];
    for (case, weights) in [Weights::MxFp4, Weights::MxFp8(F8E4M3)]
        .into_iter()
        .enumerate()
    {
        let product = weighted(Bf16, sizes, weights, |tensor, n, place| {
            mx_element(weights, 1, tensor, n, place)
        });
        let expected = dot(sizes, small(1), |[_, k, n]| mx_value(1, n, k));
        devices_for(case + 3)
            .iter()
            .for_each(|device| _ = product.gives(device, &expected));
    }
}

/// A product whose A is stored like its weights. `elements` goes by the side, and then as for [`weighted`].
pub fn both_quantised(
    sizes @ [_, m, _, k]: [u64; 4],
    weights: Weights,
    elements: impl Fn(u64, usize, u64, u64) -> f64,
) -> Product {
    let mut product = weighted(Bf16, sizes, weights, |tensor, n, place| {
        elements(1, tensor, n, place)
    });
    let GemmOperand { matrix, prologue } = weights.input(Bf16, [m, k], &[1], true, 0).unwrap();
    let [values, scales] = [0, 1].map(|tensor| {
        let (dtype, [_, columns]) = weights.tensors(Bf16, [k, m]).unwrap()[tensor];
        Tensor::dense(dtype, [1, m, columns], |[_, row, place]| {
            elements(0, tensor, row, place)
        })
    });
    product.inputs[1] = Tensor {
        view: matrix.view,
        ..values
    };
    product.prologues[0] = prologue;
    product.inputs.insert(0, scales);
    product
}

#[test]
fn mx_on_both_sides_takes_the_scaled_atoms_where_there_are_some() {
    let cases = [
        (Weights::MxFp4, [1, 70, 72, 768], Some(1), None),
        (Weights::MxFp8(F8E4M3), [1, 3, 96, 640], None, Some(2)),
        (Weights::MxFp8(F8E5M2), [1, 40, 33, 256], None, None),
    ];
    for (case, (weights, sizes @ [_, m, ..], compute_units, parts)) in cases.into_iter().enumerate()
    {
        let product = both_quantised(sizes, weights, |side, tensor, row, place| {
            mx_element(weights, side, tensor, row, place)
        });
        let product = Product {
            compute_units,
            config: GemmConfig {
                parts,
                ..GemmConfig::default()
            },
            ..product
        };

        let expected = dot(
            sizes,
            |[_, m, k]| mx_value(0, m, k),
            |[_, k, n]| mx_value(1, n, k),
        );
        let has_atoms = |device: &&Device| !device.arch().scaled_atoms().is_empty();
        for device in DEVICES
            .iter()
            .filter(has_atoms)
            .chain(devices_for(case + 3).iter().filter(|it| !has_atoms(it)))
        {
            assert_eq!(
                product.gives(device, &expected)[0].contains("mx"),
                has_atoms(&device) && m > 16
            );
        }
    }
}

/// Neither prologue keeps zero at zero, so what is past the end of K must be masked after them.
#[test]
fn pointwise_prologues() {
    let cases = [
        ([2, 40, 24, 100], "ntn"),
        ([1, 48, 64, 128], "tnt"),
        ([1, 1, 50, 72], "ntn"),
        ([1, 21, 3, 37], "nnn"),
    ];
    for (case, (sizes @ [batch, m, _, k], layouts)) in cases.into_iter().enumerate() {
        let prologue = |other, inputs| {
            let mut formula = Formula::default();
            let [own, other, three] =
                [Term::Input(0), other, Term::Scalar(0)].map(|term| formula.push(term));
            let scaled = formula.binary(BinaryOp::Mul, own, other);
            let shifted = formula.binary(BinaryOp::Add, scaled, three);
            formula.output(shifted);
            Some(Prologue {
                formula,
                dtype: F16,
                format: QuantFormat::Plain,
                inputs,
            })
        };
        let other = match case % 2 {
            0 => Tensor::dense(F32, [batch, 1, k], small(4)).repeated_along(1),
            _ => Tensor::dense(Bf16, [batch, m, k], small(4)),
        };
        let mut product = Product::new([F16, I8], sizes, layouts, 0);
        let inputs = vec![(other.view.clone().input(0), QuantFormat::Plain)];
        product.prologues = [
            prologue(Term::Input(1), inputs),
            prologue(Term::Scalar(0), Vec::new()),
        ];
        product.inputs.insert(0, other.clone());
        let expected = dot(
            sizes,
            |at| small(1)(at) * other.get(at) + 3.0,
            |at| small(2)(at) * 3.0 + 3.0,
        );
        devices_for(case)
            .iter()
            .for_each(|device| _ = product.gives(device, &expected));
    }
}

//! Split-K, stream-K and groups.

use rocke::Scalar::{self, *};
use rocke::kernels::{BinaryOp, Formula, GemmConfig, GemmTile, Term};

use crate::harness::{Product, Tensor, devices_for, dot, small};

/// Adds a bias for each column, which must come in once however many parts there are.
fn with_bias(mut product: Product) -> Product {
    let [batch, _, n, _] = product.sizes;
    let mut formula = Formula::default();
    let [sum, bias] = [Term::Product, Term::Input(0)].map(|term| formula.push(term));
    let biased = formula.binary(BinaryOp::Add, sum, bias);
    formula.output(biased);
    product.inputs.insert(
        0,
        Tensor::dense(F16, [batch, 1, n], small(3)).repeated_along(1),
    );
    Product {
        formula,
        epilogue_inputs: 1,
        ..product
    }
}

fn biased(sizes: [u64; 4]) -> impl Fn([u64; 3]) -> f64 {
    let sum = dot(sizes, small(1), small(2));
    move |at| sum(at) + small(3)([at[0], 0, at[2]])
}

#[test]
fn parts_add_up_whether_or_not_they_end_with_their_tiles() {
    let cases: [(Scalar, _, _); 5] = [
        (F16, [1, 70, 72, 512], 4),
        (Bf16, [2, 40, 65, 440], 3),
        (I8, [1, 18, 70, 2816], 11),
        (F16, [1, 33, 8, 331], 2),
        (F8E4M3, [1, 48, 48, 640], 2),
    ];
    for (case, (dtype, sizes, parts)) in cases.into_iter().enumerate() {
        let config = GemmConfig {
            parts: Some(parts),
            ..GemmConfig::default()
        };
        let product = Product {
            config,
            ..with_bias(Product::new([dtype; 2], sizes, "ntn", 0))
        };
        for device in devices_for(case) {
            let names = product.gives(device, biased(sizes));
            assert!(
                names[0].contains("stream_k") && names[1].contains("_reduce"),
                "{names:?}"
            );
        }
    }
}

#[test]
fn only_the_last_round_of_tiles_is_shared() {
    let sizes = [17, 2, 8, 4800];
    for device in devices_for(1) {
        let tile = Some(GemmTile {
            m: 64,
            n: 64,
            k: 32,
            waves: 256 / device.arch().wave_size(),
        });
        let (config, plain) = (
            GemmConfig {
                tile,
                ..GemmConfig::default()
            },
            Product::new([F32; 2], sizes, "ntn", 0),
        );
        let product = Product {
            compute_units: Some(8),
            config,
            ..with_bias(plain)
        };
        assert_eq!(product.gives(device, biased(sizes)).len(), 3);
    }
}

fn grouped(dtypes: [Scalar; 2], layouts: &str, m: u64, ends: &[i32]) -> Product {
    let (groups, n, k) = (ends.len() as u64, if ends.len() > 8 { 8 } else { 72 }, 128);
    let mut product = with_bias(Product::new(dtypes, [groups, m, n, k], layouts, 0));
    product.inputs[1].view.strides[0] = 0;
    product.inputs.insert(
        1,
        Tensor::dense(I32, [1, 1, groups], |at| ends[at[2] as usize].into()),
    );
    product.output = Tensor::dense(F32, [1, m, n], |_| 12345.0).repeated_along(0);
    product.is_grouped = true;
    product
}

#[test]
fn groups_may_be_empty_uneven_or_stop_short() {
    let many: Vec<_> = (0..70).map(|group| group * group / 170).collect();
    let cases: [(_, _, _, &[i32]); 5] = [
        ([F16; 2], "ntn", 200, &[0, 3, 3, 150, 200, 200]),
        ([Bf16; 2], "tnn", 136, &[65, 129]),
        ([F16, I8], "nnn", 24, &[1, 2, 4, 4, 9, 20, 21]),
        ([F8E4M3; 2], "ntn", 70, &[64]),
        ([F16; 2], "ntn", 30, &many),
    ];
    for (case, (dtypes, layouts, m, ends)) in cases.into_iter().enumerate() {
        let product = grouped(dtypes, layouts, m, ends);
        let sum = dot(
            product.sizes,
            |[_, row, depth]| small(1)([0, row, depth]),
            small(2),
        );
        let expected = |[_, row, column]: [u64; 3]| match ends
            .iter()
            .position(|&end| row < end as u64)
        {
            Some(group) => sum([group as u64, row, column]) + small(3)([group as u64, 0, column]),
            None => small(3)([ends.len() as u64 - 1, 0, column]),
        };
        devices_for(case)
            .iter()
            .for_each(|device| assert_eq!(product.gives(device, expected).len(), 1));
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn bad_ends_are_reported_and_not_followed() {
    let emulators = rocke_tests::devices_where(|device| device.emulator().is_some());
    for (case, (ends, bad)) in [
        (&[-1, 5][..], -1),
        (&[3, i32::MAX], i32::MAX),
        (&[41], 41),
        (&[20, 19, 40], 19),
    ]
    .into_iter()
    .enumerate()
    {
        // A device of its own keeps the report from the tests that run beside this one.
        let name = emulators[case % emulators.len()].name();
        let device = rocke::Device::named(name).unwrap();
        let error = grouped([F16; 2], "ntn", 40, ends)
            .run(&device)
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.contains(&format!("the offset or length {bad} is out of range")),
            "{error}"
        );
    }
}

//! CDNA's eight waves in ping-pong, tiles whose height is no power of two, and the choice of atom.

use rocke::Scalar::{self, *};
use rocke::arch::validate_arch;
use rocke::kernels::{Config, GemmConfig, Machine, Operator, Weights};
use rocke::{Device, SizedGraph};

use crate::harness::{DEVICES, Product, Tensor, dot, small};
use crate::quantised::{both_quantised, mx_element, mx_value, scale};

fn cdna() -> impl Iterator<Item = &'static Device> {
    DEVICES.iter().filter(|it| it.arch().isa().is_cdna())
}

fn tuned(product: Product, settings: &str) -> Product {
    let config = GemmConfig::from_tuning(&settings.parse().unwrap()).unwrap();
    Product {
        config,
        compute_units: Some(4),
        ..product
    }
}

#[test]
fn every_height_layout_and_loop_gives_the_product() {
    let cases: [(&str, [Scalar; 2], &str, [u64; 4]); 12] = [
        (
            "tile=256x256x64x8 parts=1",
            [Bf16; 2],
            "ntn",
            [1, 270, 264, 200],
        ),
        (
            "tile=224x256x64x8 parts=1",
            [F16; 2],
            "tnn",
            [1, 232, 136, 192],
        ),
        (
            "tile=160x128x64x8 parts=3",
            [Bf16; 2],
            "nnn",
            [2, 170, 72, 584],
        ),
        (
            "tile=192x128x64x8 stream_k=1",
            [F16; 2],
            "ntn",
            [1, 400, 40, 704],
        ),
        (
            "tile=96x128x64x8 stages=3 parts=1",
            [Bf16; 2],
            "ntn",
            [1, 200, 130, 64],
        ),
        (
            "tile=128x128x128x8 parts=1",
            [I8; 2],
            "ntn",
            [1, 129, 129, 656],
        ),
        (
            "tile=160x128x64x8 parts=1",
            [Bf16, I8],
            "ttn",
            [1, 168, 40, 208],
        ),
        (
            "tile=128x128x64x8 atom=32 parts=1",
            [F16; 2],
            "ntn",
            [1, 130, 70, 328],
        ),
        (
            "tile=192x128x64x8 ping_pong=false parts=1",
            [F16; 2],
            "ntn",
            [1, 200, 70, 200],
        ),
        (
            "tile=48x64x64x4 parts=1",
            [Bf16; 2],
            "tnn",
            [1, 104, 72, 200],
        ),
        (
            "tile=80x64x64x4 parts=2",
            [Bf16; 2],
            "ntn",
            [1, 90, 70, 516],
        ),
        (
            "tile=128x128x64x8 parts=1",
            [Bf16; 2],
            "ntn",
            [1, 40, 40, 0],
        ),
    ];
    for (settings, dtypes, layouts, sizes) in cases {
        let product = tuned(Product::new(dtypes, sizes, layouts, 0), settings);
        let tile = product.config.tile.unwrap();
        for device in cdna() {
            let names = product.is_right(device);
            let sides = format!("_{}x{}x{}", tile.m, tile.n, tile.k);
            assert!(names[0].ends_with(&sides), "{names:?} for {settings}");
        }
    }
}

/// K spans several chunks of scales and ends inside one, and a split starts inside one.
#[test]
fn scales_reach_their_k_tiles_across_chunks() {
    let sizes = [1, 98, 130, 9 * 256];
    let check = |device, product: Product, expected: &dyn Fn([u64; 3]) -> f64, name| {
        for settings in [
            "tile=160x128x128x8 parts=1",
            "tile=64x256x128x8 parts=2 transpose_scales=true",
            "tile=128x128x128x8 atom=32 parts=1",
        ] {
            let names = tuned(product.clone(), settings).gives(device, expected);
            assert!(names.iter().any(|it| it.contains(name)), "{names:?}");
        }
    };
    let tabulated = |exact: &dyn Fn([u64; 3]) -> f64| {
        let table = Tensor::dense(F32, [1, sizes[1], sizes[2]], exact);
        move |at| table.get(at)
    };

    let mx = tabulated(&dot(
        sizes,
        |[_, m, k]| mx_value(0, m, k),
        |[_, k, n]| mx_value(1, n, k),
    ));
    for device in cdna().filter(|it| !it.arch().scaled_atoms().is_empty()) {
        for weights in [Weights::MxFp4, Weights::MxFp8(F8E4M3)] {
            let element = |side, tensor, row, place| mx_element(weights, side, tensor, row, place);
            check(device, both_quantised(sizes, weights, element), &mx, "_mx_");
        }
    }

    let element = |side: u64, tensor, row, place| match tensor {
        0 => small(side)([0, row, place]),
        _ => scale([side, row, place]),
    };
    let blocks = tabulated(&dot(
        sizes,
        |[_, m, k]| element(0, 0, m, k) * element(0, 1, m, k / 128),
        |[_, k, n]| element(1, 0, n, k) * element(1, 1, n / 128, k / 128),
    ));
    for (device, dtype) in cdna().flat_map(|it| [(it, F8E4M3), (it, F8E4M3Fnuz)]) {
        if device.arch().converts(dtype) {
            let weights = Weights::Blocks {
                dtype,
                columns: 128,
                group: 128,
            };
            check(
                device,
                both_quantised(sizes, weights, element),
                &blocks,
                "_blocks_",
            );
        }
    }
}

#[test]
fn a_setting_that_does_not_suit_names_its_cause() {
    let gemm = Product::new([F16; 2], [1, 512, 512, 512], "ntn", 0).problem();
    for (arch, settings, cause) in [
        (
            "gfx942",
            "tile=128x128x64x4 ping_pong=true",
            "CDNA and eight waves",
        ),
        ("gfx1201", "ping_pong=true", "CDNA and eight waves"),
        ("gfx942", "atom=8", "no 8x8 matrix instruction"),
        ("gfx950", "tile=160x256x64x8 atom=32", "rows for each wave"),
        ("gfx950", "tile=100x256x64x8", "any multiple of 16"),
        ("sm_90", "tile=96x128x64x4", "powers of two"),
    ] {
        let machine = Machine::from(validate_arch(Some(arch)).unwrap().arch());
        let error = gemm
            .dispatch_tuned(machine, &settings.parse().unwrap())
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{settings}: {error}");
    }
}

/// A column-major result makes the weights A, whose scales then serve blocks of 128 rows.
#[test]
fn no_tile_cuts_through_a_block_of_scales() {
    let plan = |arch: &str, settings: &str| {
        let machine = Machine::from(validate_arch(Some(arch)).unwrap().arch());
        let settings = format!("dtype=bf16 weights=blocks layout=ntt m=128 k=128 {settings}");
        SizedGraph::family("gemm", settings.split(' '))?.plan(machine, false)
    };
    for arch in ["gfx942", "gfx950"] {
        for n in (4..64).map(|it| it * 1024) {
            let name = plan(arch, &format!("n={n}")).unwrap().steps[0].spec.name();
            let height = name.rsplit('_').next().unwrap().split('x').next().unwrap();
            assert!(height.parse::<u32>().unwrap().is_power_of_two(), "{name}");
        }
        let error = plan(arch, "n=384 tile=96x128x64").unwrap_err().to_string();
        assert!(
            error.contains("blocks of rows that share a scale"),
            "{error}"
        );
    }
}

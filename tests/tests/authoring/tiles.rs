//! Register tiles, reductions and scans.

use rocke::arch::validate_arch;
use rocke::prelude::*;
use rocke::tile::{GemmShape, MatrixStep, RowThreads, SharedTile, TileProduct, reduce_lanes};
use rocke::{Error, Scalar};

use crate::{complaint, devices, load};

#[test]
fn a_register_tile_hangs_over_the_edges_of_its_matrix() -> Result<(), Error> {
    let (rows, columns) = (11, 1000);
    let input: Vec<_> = (0..rows * columns)
        .map(|index| f16::from_f32((index % 37) as f32))
        .collect();
    let bias: Vec<_> = (0..columns).map(|column| column as f32).collect();
    let expected = input.chunks(columns).enumerate().flat_map(|(index, row)| {
        let sum: f32 = row.iter().map(|value| value.to_f32()).sum();
        row.iter().enumerate().map(move |(column, value)| {
            sum + value.to_f32() * column as f32 + (index ^ column) as f32
        })
    });
    for device in devices() {
        let arch = device.arch();
        let kernel = kernel!(
            "tile",
            256,
            |k, x: Aligned<&[f16]>, bias: &[f32], m: i32, n: MultipleOf<8>, out: &mut [f32]| {
                k.for_range(0, m, 4, (), |row, ()| {
                    let corner = [row, k.constant(0)];
                    let x = RegisterTile::load(&TensorView::new(x, &[m, n]), corner, [4, 1024])
                        .map(Val::cast::<f32>);
                    let bias = x.load_alike(&TensorView::strided(bias, &[m, n], &[0, 1]), corner);
                    let tile = x
                        .zip(&bias, |x, bias| x * bias)
                        .zip(&x.reduce_rows(arch, ReduceOp::Sum), |x, sum| x + sum);
                    let tile = tile.map_at(corner, |[row, columns], x| {
                        x + (row ^ columns).cast::<f32>()
                    });
                    tile.store(&TensorView::new(out, &[m, n]), corner);
                });
            }
        );
        let (x, bias, mut out) = (
            device.upload(&input)?,
            device.upload(&bias)?,
            device.alloc(input.len())?,
        );
        let args = (&x, &bias, rows as i32, columns as i32, &mut out);
        load(&kernel, &device).launch(&device.default_stream(), [1, 1, 1], args)?;
        assert!(
            out.to_vec()?.into_iter().eq(expected.clone()),
            "{}",
            device.name()
        );
    }
    Ok(())
}

/// A pair of 16-bit numbers is the function `a * x + b`. Composing those is associative, and does not commute.
#[test]
fn a_scan_keeps_the_order_of_the_threads() -> Result<(), Error> {
    macro_rules! compose {
        ($f:expr, $g:expr, $times:expr) => {
            $times($f >> 16, $g >> 16) << 16
                | ($times($f & 0xffff, $g >> 16) & 0xffff) + ($g & 0xffff) & 0xffff
        };
    }
    const IDENTITY: u32 = 1 << 16;
    for (device, threads) in devices()
        .into_iter()
        .flat_map(|device| [20, 192].map(|threads| (device.clone(), threads)))
    {
        let kernel = kernel!("scan", threads, |k, x: &[i32], out: &mut [i32]| {
            k.for_range(0, x.len(), threads, (), |start, ()| {
                let at = start + k.thread_id(Axis::X);
                let scan = scan_workgroup(device.arch(), x.load(at), IDENTITY, |f, g| {
                    compose!(f, g, std::ops::Mul::mul)
                });
                (0..)
                    .zip([scan.before, scan.through, scan.total])
                    .for_each(|(index, value)| out.store(at * 3 + index, value));
            });
        });
        let input: Vec<u32> = (0..2 * threads)
            .map(|index| index.wrapping_mul(0x9e37_79b9) | IDENTITY)
            .collect();
        let fold = |values: &[u32]| {
            values
                .iter()
                .fold(IDENTITY, |f, &g| compose!(f, g, u32::wrapping_mul))
        };
        let expected = input.chunks(threads as usize).flat_map(|round| {
            (0..round.len()).flat_map(move |thread| {
                [thread, thread + 1, round.len()].map(|end| fold(&round[..end]))
            })
        });
        let (x, mut out) = (
            device.upload(&input)?.cast()?,
            device.alloc(3 * input.len())?,
        );
        load(&kernel, &device).launch(&device.default_stream(), [1, 1, 1], (&x, &mut out))?;
        assert!(
            out.cast::<u32>()?.to_vec()?.into_iter().eq(expected),
            "{threads} on {}",
            device.name()
        );
    }
    Ok(())
}

#[test]
fn misuse_is_reported_at_its_line() {
    let arch = validate_arch(Some("gfx942")).unwrap().arch();
    // Each use must stay on one line, and rustfmt does not break those in braces.
    macro_rules! refused {
        ($message:literal, $block:expr, |$x:ident, $tile:ident| $body:expr) => {
            let kernel = kernel!("misuse", $block, |k, x: &[f32]| {
                let ($x, $tile) = (x.load(0), |shape| {
                    RegisterTile::load(&TensorView::new(x, &[9, 9]), [k.lane_id(); 2], shape)
                });
                let _: &dyn Fn([u32; 2]) -> _ = &$tile;
                _ = $body;
            });
            let found = complaint(&kernel, line!());
            assert!(found.contains($message), "{found}");
        };
    }
    let three = RowThreads {
        per_row: 64,
        rows: 3,
        interleaved: false,
    };
    refused! { "make its sides powers of two", 64, |_x, tile| tile([24, 24]).reduce_rows(arch, ReduceOp::Max) }
    refused! { "is too large for 64 threads", 64, |_x, tile| tile([512, 512]) }
    refused! { "cannot be broadcast", 64, |_x, tile| tile([8, 8]).zip(&tile([4, 16]), |a, _| a) }
    refused! { "has 1 elements, not 2", 64, |_x, tile| tile([8, 32]).map(|run| run.splat(2)) }
    refused! { "and a power of two", 192, |x, _t| reduce_workgroup(arch, ReduceOp::Sum, x) }
    refused! { "3 elements are not", 64, |x, _t| reduce_workgroup(arch, ReduceOp::Sum, x.splat(3)) }
    refused! { "one axis", [8, 8], |x, _t| reduce_workgroup(arch, ReduceOp::Sum, x) }
    refused! { "not whole waves", 100, |x, _t| scan_workgroup(arch, x, 0, |a, b| a + b) }
    refused! { "not f32 in 0", 64, |x, _t| reduce_lanes(arch, ReduceOp::Sum, x.into(), 0) }
    refused! { "3 rows of 64", 64, |x, _t| three.reduce(arch, &[(ReduceOp::Sum, x.into())]) }
}

#[test]
fn a_product_covers_its_shape_exactly_or_refuses_it() {
    let sides = [0, 8, 16, 24, 32, 48, 64, 96, 128, u32::MAX];
    let mut covered = 0;
    for &arch in rocke::arch::known_arches() {
        for atom in arch.atoms().iter().filter(|atom| atom.a == Scalar::F16) {
            for ([m, n], waves) in sides
                .iter()
                .flat_map(|&m| sides.map(|n| [m, n]))
                .zip([1, 2, 3].iter().cycle())
            {
                let Ok(product) = TileProduct::new(
                    arch,
                    MatrixStep::Atom(atom),
                    GemmShape { m, n, k: 64 },
                    [*waves, 1],
                ) else {
                    continue;
                };
                let layout = product.result_layout();
                let sums = layout.vector_offsets().count() as u32
                    * layout.vector_len()
                    * waves
                    * arch.wave_size();
                assert_eq!(sums, m * n, "{m} x {n} in {waves} waves of {arch}");
                covered += 1;
            }
        }
    }
    assert!(covered > 100, "{covered}");

    let arch = validate_arch(Some("gfx942")).unwrap().arch();
    let atom = arch
        .atoms()
        .iter()
        .find(|atom| atom.a == Scalar::F16 && atom.m == 16)
        .unwrap();
    let refusal = |m, n, k| {
        TileProduct::new(arch, MatrixStep::Atom(atom), GemmShape { m, n, k }, [2, 1])
            .err()
            .unwrap()
            .to_string()
    };
    assert!(refusal(96, 64, 64).contains("M must be a power of two"));
    assert!(refusal(64, 8, 64).contains("N must be at least 16"));
    assert!(refusal(64, 64, 48).contains("multiples of 32"));
}

#[test]
fn a_product_refuses_operands_of_another_shape() {
    let arch = validate_arch(Some("gfx942")).unwrap().arch();
    let atom = arch
        .atoms()
        .iter()
        .find(|atom| atom.a == Scalar::F16 && atom.m == 16)
        .unwrap();
    let product = TileProduct::new(
        arch,
        MatrixStep::Atom(atom),
        GemmShape {
            m: 32,
            n: 64,
            k: 32,
        },
        [2, 1],
    )
    .unwrap();
    // Each use must stay on one line, and rustfmt does not break those in braces.
    macro_rules! refused {
        ($message:literal, $threads:literal, |$k:ident, $tile:ident, $thread:ident| $body:expr) => {
            let kernel = kernel!("misuse", $threads, |$k, _n: i32| {
                let $tile = |shape| SharedTile::new($k, arch, Scalar::F16, shape, &[]);
                let $thread = $k.thread_id(Axis::X).dynamic();
                _ = $body;
            });
            let found = complaint(&kernel, line!());
            assert!(found.contains($message), "{found}");
        };
    }
    let (m_side, n_side, deep) = ([32, 32], [64, 32], [64, 64]);
    refused! { "is f16 in [64, 64]", 128, |k, tile, t| product.read(&[m_side, deep].map(tile), t) }
    refused! { "takes 128 threads", 64, |k, tile, t| product.read(&[m_side, n_side].map(tile), t) }
    refused! { "reads 2 tiles, not 1", 128, |k, tile, t| product.read(&[tile(m_side)], t) }
    refused! { "B must be f16 in [32, 64]", 128, |k, tile, _t| product.dot(&tile(m_side), &tile(n_side)) }
}

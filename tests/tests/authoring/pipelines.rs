//! Loaders and pipelines, with and without matrix work.

use rocke::arch::{Arch, validate_arch};
use rocke::kernels::GemmTile;
use rocke::prelude::*;
use rocke::tile::{Pipeline, Round, Schedule, SharedTile, Source, Tiling};
use rocke::{Error, Scalar};

use crate::{complaint, devices, load};

/// One matrix is aligned, and the other is transposed and is not, so they take different ways into LDS.
#[test]
fn a_pipeline_brings_each_step_in_turn() -> Result<(), Error> {
    let (rows, columns) = (21, 72);
    let input: Vec<_> = (0..rows * columns).map(|index| index as f32).collect();
    let sum = |index: usize| input[index] + 2.0 * input[index % columns * rows + index / columns];
    for (device, stages) in devices().into_iter().zip([2, 3, 4].into_iter().cycle()) {
        let kernel = kernel!(
            "steps",
            64,
            |k, x: Aligned<&[f32]>, m: i32, n: MultipleOf<4>, out: &mut [f32]| {
                k.for_range(0, m, 16, (), |first, ()| {
                    let straight = TensorView::new(x, &[m, n]).rows_from(first);
                    let transposed = TensorView::new(x, &[n, m])
                        .permute(&[1, 0])
                        .rows_from(first);
                    let pipeline = Pipeline::new(device.arch(), k.constant(0)..n, 16, stages);
                    let loaders =
                        [&straight, &transposed].map(|source| pipeline.loader(source, 16, &[]));
                    pipeline.run(loaders.each_ref(), (), |round, ()| {
                        round.prefetch_one();
                        let [a, b] = round.tiles.each_ref().map(RegisterTile::<f32>::read);
                        a.zip(&b, |a, b| a + 2 * b)
                            .store(&TensorView::new(out, &[m, n]), [first, round.start.typed()]);
                    });
                });
            }
        );
        let (x, mut out) = (device.upload(&input)?, device.alloc(input.len())?);
        load(&kernel, &device).launch(
            &device.default_stream(),
            [1, 1, 1],
            (&x, rows as i32, columns as i32, &mut out),
        )?;
        assert_eq!(
            out.to_vec()?,
            (0..input.len()).map(sum).collect::<Vec<_>>(),
            "{}",
            device.name()
        );
    }
    Ok(())
}

const TILE: GemmTile = GemmTile {
    m: 32,
    n: 32,
    k: 64,
    waves: 1,
};

/// The weights are `[taps * channels, filters]`, so that operand is contiguous along its rows.
#[test]
fn a_view_makes_a_convolution_of_a_gemm() -> Result<(), Error> {
    let (length, channels, filters) = (40, 24, 16);
    let values = |count: i32, seed: i32| {
        (0..count)
            .map(|index| f16::from_f32((index * seed % 11 - 5) as f32))
            .collect()
    };
    let (x, w): (Vec<_>, Vec<_>) = (
        values(length * channels, 3),
        values(3 * channels * filters, 7),
    );
    let term = |position: i32, filter: i32, at: i32| {
        let input = x
            .get(((position - 1) * channels + at) as usize)
            .map_or(0.0, |x| x.to_f32());
        input * w[(at * filters + filter) as usize].to_f32()
    };
    let expected: Vec<f32> = (0..length * filters)
        .map(|out| {
            (0..3 * channels)
                .map(|at| term(out / filters, out % filters, at))
                .sum()
        })
        .collect();
    for device in devices() {
        let tiling = Tiling::new(device.arch(), Scalar::F16, TILE).unwrap();
        let kernel = kernel!(
            "conv",
            tiling.threads(),
            |k, x: Aligned<&[f16]>, w: Aligned<&[f16]>, out: &mut [f32]| {
                let (zero, depth) = (k.constant::<i32>(0), k.constant::<i32>(3 * channels));
                let patches = TensorView::new(x, &[length, channels])
                    .pad(0, 1, 1)
                    .embed(0, &[length, 3], &[1, 1])
                    .merge(1..3);
                let weights = TensorView::new(w, &[3 * channels, filters])
                    .permute(&[1, 0])
                    .rows_from(zero);
                k.for_range(0, k.constant::<i32>(length), TILE.m, (), |first, ()| {
                    let sums = tiling.multiply([&patches.rows_from(first), &weights], zero..depth);
                    sums.tile()
                        .store(&TensorView::new(out, &[length, filters]), [first, zero]);
                });
            }
        );
        let (x, w, mut out) = (
            device.upload(&x)?,
            device.upload(&w)?,
            device.alloc(expected.len())?,
        );
        load(&kernel, &device).launch(&device.default_stream(), [1, 1, 1], (&x, &w, &mut out))?;
        assert_eq!(out.to_vec()?, expected, "{}", device.name());
    }
    Ok(())
}

#[track_caller]
fn in_ping_pong<'k>(
    arch: Arch,
    source: &dyn Source<'k>,
    end: Val<'k, i32>,
    body: impl Fn(&mut Round<'_, 'k, 2>),
) {
    let schedule = Schedule::PingPong { stages: 1 };
    let pipeline = Pipeline::with_schedule(arch, end.like(0)..end.like(64), 64, schedule);
    let loader = pipeline.loader(source, 64, &[]);
    pipeline.run([&loader; 2], (), |round, ()| body(round));
}

#[test]
fn misuse_is_reported_at_its_line() {
    let arch = validate_arch(Some("gfx942")).unwrap().arch();
    let tiling = Tiling::new(arch, Scalar::Bf16, TILE).unwrap();
    // Each use must stay on one line, and rustfmt does not break those in braces.
    macro_rules! refused {
        ($message:literal, $threads:literal, |$x:ident, $pipeline:ident, $n:ident| $body:expr) => {
            let kernel = kernel!("misuse", $threads, |k, x: Aligned<&[f16]>, $n: i32| {
                let $x = TensorView::new(x, &[64, 64]).rows_from($n);
                let $pipeline = Pipeline::new(arch, k.constant(0)..$n, 32, 2);
                _ = $body;
            });
            let found = complaint(&kernel, line!());
            assert!(found.contains($message), "{found}");
        };
    }
    refused! { "2 to 16 stages, not 0", 64, |_x, _p, n| Pipeline::new(arch, n..n, 32, 0) }
    refused! { "known to be a multiple", 64, |x, _p, n| Pipeline::new(arch, n..n, 32, 2).loader(&x, 32, &[]) }
    refused! { "cannot load 48 x 32", 64, |x, p, _n| p.run([&p.loader(&x, 48, &[])], (), |_, ()| ()) }
    refused! { "cannot load 8 x 32", 64, |x, p, _n| p.run([&p.loader(&x, 8, &[])], (), |_, ()| ()) }
    refused! { "a multiple of 8", 64, |x, p, _n| p.run([&p.loader(&x, 32, &[])], (), |_, ()| ()) }
    refused! { "eight waves", 64, |x, _p, n| in_ping_pong(arch, &x, n, |_| ()) }
    refused! { "between the turns", 512, |x, _p, n| in_ping_pong(arch, &x, n, |it| _ = RegisterTile::<f16>::read(&it.tiles[0])) }
    refused! { "has two turns", 512, |x, _p, n| in_ping_pong(arch, &x, n, |it| (0..3).for_each(|_| it.in_turn(|| ()))) }
    refused! { "takes 64 threads", 128, |x, _p, n| tiling.multiply([&x, &x], n..n) }
    refused! { "an operand is f16", 64, |x, _p, n| tiling.multiply([&x, &x], n..n) }
    refused! { "powers of two", 64, |_x, _p, n| SharedTile::new(n.builder(), arch, Scalar::F16, [0, 24], &[]) }
}

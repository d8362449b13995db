//! The tile language's operations, each against the same formula on the host.

use rocke::ir::typed::{Elem, Known};
use rocke::prelude::*;
use rocke::tile::{COLUMNS, Coords, Layout, OnlineSoftmax, Pipeline, ROWS, Schedule, Transfer};

use crate::mistakes::emulators;
use crate::{complaint, devices, load};

const THREADS: u32 = 128;

/// Small integers, so that every sum is exact.
fn element(row: usize, column: usize) -> f32 {
    ((row * 7 + column * 13 + row * column) % 9) as f32 - 4.0
}

fn matrix([rows, columns]: Coords, element: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    let columns = columns as usize;
    Vec::from_iter((0..rows as usize * columns).map(|at| element(at / columns, at % columns)))
}

/// Requires that `compute` makes `expected` of the matrix of [`element`]s with this `shape`.
#[track_caller]
fn gives(
    device: &Device,
    shape: Coords,
    compute: impl for<'k> Fn(&'k Thread, TensorView<'k, f32>) -> RegisterTile<'k, f32>,
    expected: impl Fn(usize, usize) -> f32,
) {
    let mut result_shape = [0; 2];
    let kernel = kernel!(
        "language",
        THREADS,
        |k, x: Aligned<&[f32]>, out: Aligned<&mut [f32]>| {
            k.set_arch(device.arch());
            let result = compute(k, TensorView::new(x, &shape));
            result_shape = result.shape();
            result.store(&TensorView::new(out, &result_shape), [k.constant(0); 2]);
        }
    );
    let expected = matrix(result_shape, expected);
    let x = device.upload(&matrix(shape, element)).unwrap();
    let mut out = device.upload(&vec![f32::NAN; expected.len()]).unwrap();
    load(&kernel, device)
        .launch(&device.default_stream(), [1; 3], (&x, &mut out))
        .unwrap();
    // RDNA 3's matrix cores add even integers inexactly.
    for (at, (found, expected)) in out.to_vec().unwrap().into_iter().zip(expected).enumerate() {
        assert!(
            (found - expected).abs() < 0.01,
            "{found} for {expected} at {at} on {}",
            device.name()
        );
    }
}

fn whole<'k, T: Known>(k: &'k Thread, x: &TensorView<'k, T>, shape: Coords) -> RegisterTile<'k, T> {
    RegisterTile::load(x, [k.constant(0); 2], shape)
}

/// The same tile, which can no longer be loaded again and so has to move.
fn computed<'k, T: Elem>(tile: RegisterTile<'k, T>) -> RegisterTile<'k, T> {
    tile.map(|x| x)
}

/// Any valid layout of `shape`, sometimes with threads that hold copies.
fn random_layout(rng: &mut fastrand::Rng, shape: Coords) -> Layout {
    let rows = (0..shape[ROWS].ilog2()).map(|bit| [1 << bit, 0]);
    let mut bases =
        Vec::from_iter(rows.chain((0..shape[COLUMNS].ilog2()).map(|bit| [0, 1 << bit])));
    rng.shuffle(&mut bases);
    let thread_bits = THREADS.ilog2() as usize;
    let registers = bases.split_off(bases.len().min(thread_bits - rng.usize(..3)));
    bases.resize(thread_bits, [0, 0]);
    rng.shuffle(&mut bases);
    let vector_len = 1 << rng.usize(..=registers.len().min(2));
    Layout::new(bases, registers, vector_len)
}

#[test]
fn conversions_reductions_and_scans_work_in_any_layout() {
    let devices = devices();
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let shape @ [rows, columns] =
            [[32, 32], [4, 256], [64, 8], [2, 16], [64, 64]][seed as usize / 5 % 5];
        let [first, second] = [(); 2].map(|()| random_layout(&mut rng, shape));
        let row = |row| (0..columns as usize).map(move |column| element(row, column));
        let column = |column| (0..rows as usize).map(move |row| element(row, column));
        gives(
            &devices[seed as usize % devices.len()],
            shape,
            |k, x| {
                let x = computed(whole(k, &x, shape).in_layout(&first));
                let moved = x.in_layout(&second);
                match seed % 3 {
                    0 => moved + x.row_sum() + x.column_max() * 2.0,
                    1 => x.cumsum(COLUMNS) + moved.row_min(),
                    _ => moved.cumsum(ROWS) - x.column_sum(),
                }
            },
            |i, j| match seed % 3 {
                0 => element(i, j) + row(i).sum::<f32>() + column(j).fold(f32::MIN, f32::max) * 2.0,
                1 => row(i).take(j + 1).sum::<f32>() + row(i).fold(f32::MAX, f32::min),
                _ => column(j).take(i + 1).sum::<f32>() - column(j).sum::<f32>(),
            },
        );
    }
}

#[test]
fn a_transpose_meets_its_own_tile_and_vectors_make_an_outer_product() {
    for device in &devices() {
        gives(
            device,
            [64, 64],
            |k, x| {
                let x = computed(whole(k, &x, [64, 64]));
                let iota = RegisterTile::iota(k, 64).cast::<f32>();
                x.transposed() * 3.0 - &x + iota.transposed() * (iota + 1.0)
            },
            |i, j| element(j, i) * 3.0 - element(i, j) + (i * (j + 1)) as f32,
        );
    }
}

#[test]
fn a_loaded_vector_is_still_a_vector_when_it_is_loaded_again() {
    for device in devices() {
        gives(
            &device,
            [32, 32],
            |k, x| {
                let y = computed(whole(k, &x, [32, 32]));
                y.transposed() + whole(k, &x, [1, 32]).in_layout(y.layout())
            },
            |i, j| element(j, i) + element(0, j),
        );
    }
}

#[test]
fn a_tile_that_several_waves_hold_can_be_updated_in_place() -> Result<(), rocke::Error> {
    for device in devices() {
        let kernel = kernel!("in_place", 256, |k, x: &mut [f32]| {
            k.set_arch(device.arch());
            let x = TensorView::new(x, &[1, 16]);
            let corner = [k.constant(0); 2];
            (RegisterTile::load(&x, corner, [1, 16]) + 1.0).store(&x, corner);
        });
        let mut x = device.upload(&matrix([1, 16], element))?;
        load(&kernel, &device).launch(&device.default_stream(), [1; 3], (&mut x,))?;
        assert_eq!(x.to_vec()?, matrix([1, 16], |i, j| element(i, j) + 1.0));
    }
    Ok(())
}

#[test]
fn a_scan_down_long_columns_takes_little_lds() {
    let arch = rocke::arch::validate_arch(Some("gfx942")).unwrap().arch();
    let kernel = kernel!("scan", 256, |k, x: Aligned<&mut [f32]>| {
        k.set_arch(arch);
        let x = TensorView::new(x, &[256, 128]);
        let corner = [k.constant(0); 2];
        let sums = RegisterTile::load(&x, corner, [256, 128]).cumsum(ROWS);
        sums.store(&x, corner);
    });
    assert_eq!(kernel.kernel().lds_bytes(), 8 << 10);
}

#[test]
fn an_online_softmax_takes_tiles_of_different_widths() {
    for device in devices() {
        gives(
            &device,
            [32, 64],
            |k, x| {
                let mut softmax = OnlineSoftmax::new([32, 1], k.constant(1.0));
                for width in [1, 64, 8] {
                    let exponents = softmax.update_max(&computed(whole(k, &x, [32, width])));
                    softmax.probabilities::<f32>(&exponents);
                }
                softmax.row_max() + softmax.row_sum().log()
            },
            |i, _| {
                let columns = (0..1).chain(0..64).chain(0..8);
                columns.map(|j| element(i, j).exp()).sum::<f32>().ln()
            },
        );
    }
}

/// The scores of row 0 grow with each step, so only its wave rescales. They are loaded, so their
/// rows lie in other waves than those of the product.
#[test]
fn an_online_softmax_rescales_rows_that_other_waves_hold() {
    const KEYS: usize = 128;
    const STEP: usize = 32;
    let score = |i, key| element(i, key) + if i == 0 { key / STEP * 16 } else { 0 } as f32;
    for device in devices() {
        gives(
            &device,
            [128, 128],
            |k, x| {
                let zero = k.constant(0);
                let start = OnlineSoftmax::new([64, 32], k.constant(1.0));
                let end = k.constant::<i32>(KEYS as i32);
                let softmax = k.for_range(0, end, STEP as i32, start, |key, mut softmax| {
                    let scores = RegisterTile::load(&x, [zero, key], [64, 32]);
                    let bonus = RegisterTile::splat((key / 2).cast::<f32>(), [1, 1]);
                    let scores = &scores + scores.row_indices().eq(0).select(&bonus, 0);
                    let exponents = softmax.update_max(&computed(scores));
                    let probabilities = softmax.probabilities::<f16>(&exponents);
                    let values = RegisterTile::load(&x, [key, zero], [32, 32]).cast::<f16>();
                    softmax.output = dot_add(&probabilities, &values, softmax.output);
                    softmax
                });
                softmax.finish()
            },
            |i, j| {
                let weights = (0..KEYS).map(|key| score(i, key).exp());
                let weighted = weights.clone().zip(0..).map(|(p, key)| p * element(key, j));
                weighted.sum::<f32>() / weights.sum::<f32>()
            },
        );
    }
}

#[test]
fn a_scan_of_tiles_keeps_its_order() {
    // The last element that is not zero. That does not commute.
    let latest = |i: usize, j: usize| {
        (0..=j)
            .rev()
            .map(|j| element(i, j))
            .find(|&x| x != 0.0)
            .unwrap_or(0.0)
    };
    for device in &devices() {
        gives(
            device,
            [2, 512],
            |k, x| whole(k, &x, [2, 512]).scan(COLUMNS, |a, b| b.eq(0).select(a, b)),
            latest,
        );
    }
}

#[test]
fn a_masked_load_has_another_value_where_it_reads_nothing() {
    for device in &devices() {
        gives(
            device,
            [13, 30],
            |k, x| {
                let columns = RegisterTile::iota(k, 32);
                let rows = RegisterTile::iota(k, 16).transposed();
                RegisterTile::load_where(&x, [k.constant(0); 2], &columns.le(rows * 3), 9.0)
            },
            |i, j| {
                if i < 13 && j < 30 && j <= 3 * i {
                    element(i, j)
                } else {
                    9.0
                }
            },
        );
    }
}

#[test]
fn a_masked_store_leaves_the_rest() -> Result<(), rocke::Error> {
    for device in &devices() {
        let kernel = kernel!("masked", THREADS, |k, x: &mut [f32]| {
            let x = TensorView::new(x, &[16, 32]);
            let corner = [k.constant(0); 2];
            let tile = RegisterTile::load(&x, corner, [16, 32]);
            (&tile * 10.0).store_where(&x, corner, &tile.gt(1.0));
        });
        let mut x = device.upload(&matrix([16, 32], element))?;
        load(&kernel, device).launch(&device.default_stream(), [1; 3], (&mut x,))?;
        let scaled = |i, j| element(i, j) * if element(i, j) > 1.0 { 10.0 } else { 1.0 };
        assert_eq!(x.to_vec()?, matrix([16, 32], scaled));
    }
    Ok(())
}

#[test]
fn one_product_feeds_the_next_on_either_side() {
    let square = |i, j| {
        (0..32)
            .map(|k| element(i, k) * element(j, k))
            .sum::<f32>()
            .clamp(-8.0, 8.0)
    };
    let square = matrix([32, 32], square);
    let square = |i: usize, j: usize| square[i * 32 + j];
    let expected = |i, j| {
        (0..32)
            .map(|k| square(i, k) * element(k, j) + element(i, k) * square(k, j))
            .sum()
    };
    fn chain<'k, T: Known>(k: &'k Thread, x: TensorView<'k, f32>) -> RegisterTile<'k, f32> {
        let x = whole(k, &x, [32, 32]).cast::<T>();
        let square = dot(&x, &x.transposed()).max(-8.0).min(8.0).cast::<T>();
        dot_add(&x, &square, dot(&square, &x))
    }
    for device in &devices() {
        gives(device, [32, 32], chain::<f16>, expected);
        gives(device, [32, 32], chain::<bf16>, expected);
        gives(device, [32, 32], chain::<f32>, expected);
    }
}

#[test]
fn integer_products_add_in_i32() {
    for device in &devices() {
        gives(
            device,
            [32, 64],
            |k, x| {
                let x = whole(k, &x, [32, 64]).cast::<i8>();
                dot_add(
                    &x,
                    &x.transposed(),
                    RegisterTile::<i32>::full(k, [32, 32], 5),
                )
                .cast()
            },
            |i, j| (0..64).map(|k| element(i, k) * element(j, k)).sum::<f32>() + 5.0,
        );
    }
}

#[test]
fn any_transfer_works_under_any_schedule_and_steps_can_be_skipped() {
    let ring = |stages, is_unrolled| Schedule::Ring {
        stages,
        is_unrolled,
    };
    let schedules = [
        ring(3, false),
        ring(2, true),
        Schedule::RegisterPrefetch,
        Schedule::Staggered,
        Schedule::Synchronous,
    ];
    for device in &devices() {
        let arch = device.arch();
        let transfers = [Transfer::Registers, Transfer::RegisterLoop]
            .into_iter()
            .chain(Transfer::copy_on(arch));
        for (case, (transfer, schedule)) in transfers
            .flat_map(|it| schedules.map(|schedule| (it, schedule)))
            .enumerate()
        {
            // Every other case takes only the steps that start at a multiple of 32.
            let period = [16, 32][case % 2];
            let rows = || (0..100).filter(|row| row % period < 16);
            gives(
                device,
                [100, 64],
                |k, x| {
                    let mut pipeline = Pipeline::with_schedule(
                        arch,
                        k.constant::<i32>(0)..k.constant(100),
                        16,
                        schedule,
                    );
                    if period > 16 {
                        pipeline = pipeline.skipping(|start| (start + 31) & !31);
                    }
                    let sources = [0, 32].map(|first| x.columns_from(first));
                    let loaders = sources
                        .each_ref()
                        .map(|it| pipeline.loader(it, 32, &[]).with_transfer(transfer));
                    let zeros = RegisterTile::zeros(k, [16, 32]);
                    let sums = pipeline.run(loaders.each_ref(), zeros, |round, sums| {
                        let left = RegisterTile::<f32>::read(&round.tiles[0]);
                        sums + left * RegisterTile::<f32>::read(&round.acquire(1))
                    });
                    sums.column_sum()
                },
                |_, j| rows().map(|i| element(i, j) * element(i, j + 32)).sum(),
            );
        }
    }
}

#[test]
fn unsigned_tiles_compare_and_convert_as_in_rust() {
    for device in &devices() {
        gives(
            device,
            [8, 64],
            |k, x| (whole(k, &x, [8, 64]).cast::<i32>().cast::<u32>().max(2u32) >> 28u32).cast(),
            |i, j| ((element(i, j) as i32 as u32).max(2) >> 28) as f32,
        );
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_tile_prints_each_element_once_and_asserts_with_its_place() {
    let device = &emulators()[0];
    let kernel = kernel!("debug", THREADS, |k, x: Aligned<&[f32]>| {
        let tile = whole(k, &TensorView::new(x, &[2, 2]), [2, 2]);
        tile.print("{x}");
        tile.lt(3.5).assert("x is small");
    });
    let printed = device.emulator().unwrap().capture_prints();
    let x = device.upload(&[1.0, 2.0, 4.0, 3.0]).unwrap();
    let error = load(&kernel, device)
        .launch(&device.default_stream(), [1; 3], (&x,))
        .unwrap_err();
    assert!(
        error.to_string().contains("x is small, at [1, 0]"),
        "{error}"
    );
    let lines = Vec::from_iter(
        printed
            .try_recv()
            .unwrap()
            .lines
            .into_iter()
            .map(|line| line.text),
    );
    assert_eq!(
        lines,
        [
            "{x}[0, 0] = 1.0",
            "{x}[0, 1] = 2.0",
            "{x}[1, 0] = 4.0",
            "{x}[1, 1] = 3.0"
        ]
    );
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn rows_that_are_not_aligned_still_coalesce() {
    const COLUMN_COUNT: u32 = 50257;
    let device = Device::named(emulators()[0].name()).unwrap();
    let emulator = device.emulator().unwrap();
    emulator.set_options(rocke::emu::Options {
        profile: true,
        ..emulator.options()
    });
    gives(
        &device,
        [2, COLUMN_COUNT],
        |k, x| RegisterTile::load(&x, [k.constant(1), k.constant(0)], [1, 4096]),
        |_, j| element(1, j),
    );
    let loads = emulator.take_profiles()[0].counters.global_loads;
    // A wave's 256 bytes start inside a cache line, and so reach into one more.
    assert!(
        2 * loads.transactions <= 3 * loads.least_transactions,
        "{loads:?}"
    );
}

#[test]
fn misuse_is_reported_at_its_line() {
    let arch = rocke::arch::validate_arch(Some("gfx942")).unwrap().arch();
    // Each use must stay on one line, and rustfmt does not break those in braces.
    macro_rules! refused {
        ($message:literal, |$k:ident, $tile:ident, $x:ident| $body:expr) => {
            let kernel = kernel!("misuse", 64, |$k, x: Aligned<&[f16]>| {
                let $x = TensorView::new(x, &[64, 64]);
                let $tile = |shape| RegisterTile::load(&$x, [$k.constant(0); 2], shape);
                let _: &dyn Fn(Coords) -> _ = &$tile;
                _ = $body;
            });
            let found = complaint(&kernel, line!());
            assert!(found.contains($message), "{found}");
        };
    }
    let with_arch = |k: &Thread| k.set_arch(arch);
    let twice = Layout::new(vec![[0, 1]; 6], vec![], 1);
    refused! { "k.set_arch(arch)", |k, tile, _x| dot(&tile([32, 32]), &tile([32, 32])) }
    refused! { "cannot multiply 4x32x32", |k, tile, _x| (with_arch(k), dot(&tile([4, 32]), &tile([32, 32]))) }
    refused! { "[32, 32] cannot multiply one of [64, 32]", |k, tile, _x| (with_arch(k), dot(&tile([32, 32]), &tile([64, 32]))) }
    refused! { "once each", |k, tile, _x| tile([1, 2]).in_layout(&twice) }
    refused! { "[8, 8] and [8, 16] cannot be broadcast", |k, tile, _x| tile([8, 8]) + tile([8, 16]) }
    refused! { "cannot be broadcast", |k, tile, _x| tile([1, 1]).broadcast([1, u32::MAX]).row_indices() }
    refused! { "does not divide a tile of [3, 64]", |k, tile, _x| tile([3, 64]) }
    refused! { "32-bit elements, not f16", |k, tile, _x| tile([8, 8]).cumsum(ROWS) }
    refused! { "use `dot_add`", |k, tile, _x| dot(&tile([64, 64]).cast::<i8>(), &tile([64, 64]).cast::<i8>()) }
    refused! { "shape [8, 1] on one path", |k, tile, _x| k.for_range(0, k.constant::<i32>(2), 1, tile([8, 1]), |_, sum| sum + tile([8, 8])) }
}

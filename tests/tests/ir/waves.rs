//! Ops across lanes and waves.

use rocke::kernels::ReduceOp;
use rocke::tile::RowThreads;
use rocke_arch::Scalar::{F32, I32, I64};
use rocke_ir::Axis;
use rocke_tests::devices;

use crate::{kernel, run, verified};

#[test]
fn shuffles_reach_the_right_lane() {
    for device in devices() {
        let wave = device.arch().wave_size();
        let kernel = kernel(2 * wave, |k, _, output| {
            let thread = k.thread_id(Axis::X);
            let mut results: Vec<_> = (0..wave).map(|mask| thread.shuffle_xor(mask)).collect();
            let votes = (thread % 3).eq(0).ballot();
            results.extend([
                thread.shuffle((k.lane_id() + 5) % wave),
                thread.first_lane(),
                k.grid_size(Axis::X),
            ]);
            results.extend([votes.to(I32), (votes >> k.constant(I64, 32)).to(I32)]);
            for (place, result) in (0..).zip(results) {
                output
                    .element(I32, thread * (wave + 5) + place)
                    .store(result);
            }
        });
        let expected = (0..2 * wave).flat_map(|thread| {
            let first = thread / wave * wave;
            let votes: u64 = (0..wave)
                .filter(|lane| (first + lane) % 3 == 0)
                .map(|lane| 1 << lane)
                .sum();
            let rest = [
                first + (thread + 5) % wave,
                first,
                1,
                votes as u32,
                (votes >> 32) as u32,
            ];
            (0..wave).map(move |mask| thread ^ mask).chain(rest)
        });
        let expected: Vec<u32> = expected.collect();
        let found: Vec<u32> = run(
            &device,
            &verified(&kernel, &device).optimize(),
            1,
            &[0u8],
            expected.len(),
        );
        assert_eq!(found, expected, "{}", device.name());
    }
}

#[test]
fn a_team_of_64_reduces_on_any_wave_size() {
    for device in devices() {
        let kernel = kernel(64, |k, input, output| {
            let (thread, group) = (k.thread_id(Axis::X), k.block_id(Axis::X));
            let value = input.element(F32, group * 64 + thread).load(F32);
            let values = [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min].map(|op| (op, value));
            let totals = RowThreads {
                per_row: 64,
                rows: 1,
                interleaved: false,
            }
            .reduce(device.arch(), &values);
            k.when(thread.eq(63), || {
                (0..)
                    .zip(totals)
                    .for_each(|(place, total)| output.element(F32, group * 3 + place).store(total));
            });
        });
        let counting = || (1..=64).map(|number| number as f32);
        let with_nan =
            |nan: f32| counting().map(move |number| if number == 40.0 { nan } else { number });
        let input: Vec<_> = counting()
            .chain(counting().map(|x| -x))
            .chain(with_nan(f32::NAN))
            .chain(with_nan(-f32::NAN))
            .collect();
        let found: Vec<f32> = run(
            &device,
            &verified(&kernel, &device).optimize(),
            4,
            &input,
            12,
        );
        assert_eq!(
            found[..6],
            [2080.0, 64.0, 1.0, -2080.0, -1.0, -64.0],
            "{}",
            device.name()
        );
        assert!(
            found[6..].iter().all(|total| total.is_nan()),
            "{}: {found:?}",
            device.name()
        );
    }
}

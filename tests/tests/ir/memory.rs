//! Buffers, atomics and LDS.

use rocke_arch::Scalar::{F32, I32};
use rocke_ir::{AtomicOp, Axis, Keyword, Ordering, Scope, Type, Visibility};
use rocke_tests::devices;

use crate::{kernel, run, verified};

#[test]
fn a_buffer_reads_zeros_and_drops_writes_past_its_end() {
    let kernel = kernel(8, |k, input, output| {
        let offset = k.thread_id(Axis::X) * 8;
        let pair = input.buffer(16).buffer_load(offset, Type::Data(I32, 2), 8);
        output.buffer(32).buffer_store(offset, pair + 100, 8);
    });
    for device in devices() {
        let found: Vec<i32> = run(
            &device,
            &verified(&kernel, &device),
            1,
            &[1, 2, 3, 4, 5, 6],
            10,
        );
        assert_eq!(
            found,
            [101, 102, 103, 104, 100, 100, 100, 100, 0, 0],
            "{}",
            device.name()
        );
    }
}

#[test]
fn atomics_lose_no_update() {
    let kernel = kernel(128, |k, _, output| {
        let thread = k.block_id(Axis::X) * 128 + k.thread_id(Axis::X);
        for (place, &op) in (0..).zip(AtomicOp::ALL) {
            let value = if op == AtomicOp::Exchange {
                thread.like(7)
            } else {
                thread - 3
            };
            output
                .offset(4 * place)
                .atomic(op, value, Ordering::Relaxed, Scope::Device);
        }
        output.offset(36).atomic(
            AtomicOp::Add,
            k.constant(F32, 0.5),
            Ordering::Relaxed,
            Scope::Device,
        );
        k.repeat(&[thread.like(0)], |guess| {
            let seen = output.offset(40).compare_swap(
                guess[0],
                guess[0] + 2,
                Ordering::Relaxed,
                Scope::Device,
            );
            (seen.ne(guess[0]), vec![seen])
        });
    });
    let (sum, xor) = ((-3..253).sum(), (-3..253).fold(0, |all, value| all ^ value));
    for device in devices() {
        let found: Vec<i32> = run(
            &device,
            &verified(&kernel, &device).optimize(),
            2,
            &[0u8],
            11,
        );
        assert_eq!(
            found,
            [
                sum,
                0,
                -1,
                xor,
                -3,
                252,
                0,
                -1,
                7,
                128f32.to_bits() as i32,
                512
            ],
            "{}",
            device.name()
        );
    }
}

#[test]
fn a_barrier_orders_lds_between_waves() {
    for visibility in [Visibility::All, Visibility::Lds] {
        let kernel = kernel(256, |k, _, output| {
            let (thread, lds) = (k.thread_id(Axis::X), k.lds(I32, 256));
            lds.element(I32, thread).store(thread);
            k.barrier(visibility);
            output
                .element(I32, thread)
                .store(lds.element(I32, thread ^ 255).load(I32));
        });
        for device in devices() {
            let found: Vec<i32> = run(
                &device,
                &verified(&kernel, &device).optimize(),
                1,
                &[0u8],
                256,
            );
            assert!(found.into_iter().eq((0..256).rev()), "{}", device.name());
        }
    }
}

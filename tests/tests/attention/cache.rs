//! Decoding: splits, pages, fp8, and the append.

use rocke::Scalar::{self, Bf16, F8E4M3, F8E5M2Fnuz, F16};
use rocke::kernels::attention::{AppendKv, Attention, KvStorage, Window};
use rocke::kernels::{Operator, View};

use crate::case::{Case, permuted, points};
use crate::forward::{causal, packed};
use crate::harness::{ENGINE, Tensor, devices, in_turn, run};

const PAGES: u64 = 40;

pub fn paged(problem: Attention, dtype: Scalar, page_size: u32, lengths: &[usize]) -> Case {
    let sizes = problem.sizes;
    let k = permuted(
        dtype,
        &[PAGES, sizes.kv_heads, page_size.into(), sizes.head_size],
        &[0, 2, 1, 3],
    );
    let problem = Attention {
        v: k.clone(),
        k,
        storage: KvStorage::Paged {
            pages: PAGES,
            page_size,
        },
        ..problem
    };
    Case::with_lengths(
        problem,
        &lengths
            .iter()
            .map(|&keys| [sizes.queries as usize, keys])
            .collect::<Vec<_>>(),
    )
}

#[test]
fn decoding_splits_a_slice_of_a_cache() {
    let k = View::contiguous(Bf16, &[1, 3, 4096, 64]);
    let case = Case::new(Attention {
        v: k.clone(),
        k,
        ..causal(Bf16, [1, 9, 3, 1, 3777, 64])
    });
    for device in in_turn(1) {
        let dispatch = case.dispatch(&device);
        assert_eq!(dispatch.launches.len(), 2);
        case.passes_with(&device, &dispatch);
    }
}

#[test]
fn splits_may_be_empty_and_share_one_sink() {
    let window = Window {
        before: Some(150),
        after: Some(0),
    };
    let (storage, base) = (KvStorage::Partial, causal(F16, [3, 6, 2, 7, 300, 20]));
    let problem = Attention {
        sinks: true,
        alibi: true,
        window,
        storage,
        ..base
    };
    Case::with_lengths(problem, &[[7, 300], [7, 0], [7, 5]])
        .in_splits(11)
        .passes(&in_turn(2));
}

#[test]
fn thirty_two_thousand_keys_stay_accurate() {
    let mut case = Case::new(causal(F16, [1, 1, 1, 2, 32768, 8])).in_splits(1);
    // Values of one sign do not cancel, so the bound is relative to the result itself.
    let v = case.filled(&case.problem.v, 1, |[_, _, key, at]| {
        ((key * 7 + at) % 13) as f64
    });
    case.tensors.insert("v", v);
    case.problem.scale = 0.1;
    case.passes(&in_turn(0));
}

#[test]
fn many_small_weights_add_up_beside_a_large_one() {
    let mut case = Case::new(Attention {
        scale: 1.0,
        ..causal(F16, [1, 1, 1, 1, 4096, 8])
    })
    .in_splits(1);
    let q = case.filled(&case.problem.q, 0, |[.., at]| f64::from(at == 0));
    let k = case.filled(
        &case.problem.k,
        1,
        |[_, _, key, _]| if key == 0 { 10.0 } else { 0.0 },
    );
    let v = case.filled(&case.problem.v, 1, |[_, _, key, _]| f64::from(key > 0));
    case.tensors.extend([("q", q), ("k", k), ("v", v)]);
    case.passes(&in_turn(0));
}

#[test]
fn paged_decoding_on_every_instruction_set() {
    let problem = causal(Bf16, [3, 8, 2, 1, 200, 128]);
    paged(problem, Bf16, 16, &[200, 0, 33])
        .in_splits(2)
        .passes(&devices());
}

#[test]
fn paged_prefill_and_fp8() {
    paged(causal(F16, [2, 1, 1, 70, 300, 64]), F16, 128, &[300, 129]).passes(&in_turn(3));
    paged(causal(F16, [2, 1, 1, 70, 150, 32]), F16, 16, &[150, 70]).passes(&in_turn(0));
    for (turn, dtype) in [(1, F8E4M3), (4, F8E4M3), (2, F8E5M2Fnuz)] {
        let problem = Attention {
            value_scale: 0.5,
            ..causal([F16, Bf16][turn % 2], [2, 4, 1, 2, 100, 64])
        };
        paged(problem, dtype, 32, &[100, 31]).passes(&in_turn(turn));
    }
}

#[test]
fn paged_prefill_through_a_ring() {
    let mut case = paged(
        causal(Bf16, [2, 2, 1, 140, 300, 128]),
        Bf16,
        16,
        &[300, 150],
    );
    case.config.stages = Some(2);
    case.passes(&in_turn(2));
}

#[test]
fn pages_past_four_gibibytes() {
    const GAP: u64 = 1 << 27;
    let case = paged(causal(F16, [1, 1, 1, 2, 640, 32]), F16, 16, &[640]);
    let k = View {
        strides: vec![GAP / 2, 32, 32, 1],
        ..case.problem.k.clone()
    };
    let spread = Attention {
        v: k.clone(),
        k,
        log_sum_exp: None,
        ..case.problem.clone()
    };
    for device in in_turn(1) {
        let mut inputs: Vec<_> = case
            .inputs()
            .iter()
            .map(|tensor| device.upload(&tensor.bytes).unwrap())
            .collect();
        // The values lie between the keys.
        let cache = device.alloc::<u8>((PAGES * GAP) as usize).unwrap();
        for (index, name) in [(1, "k"), (2, "v")] {
            inputs[index] = cache.slice(index * 4096..).unwrap();
            for (page, bytes) in case.tensors[name].bytes.chunks(1024).enumerate() {
                let start = page * GAP as usize;
                inputs[index]
                    .slice(start..start + 1024)
                    .unwrap()
                    .write(bytes)
                    .unwrap();
            }
        }
        let expected = case
            .passes_with(&device, &case.dispatch(&device))
            .remove(0)
            .bytes;
        let out = device.alloc::<u8>(expected.len()).unwrap();
        let launches = ENGINE
            .launches(spread.dispatch(device.arch().into()).unwrap(), &device)
            .unwrap();
        launches
            .run(
                &device.default_stream(),
                &inputs.iter().collect::<Vec<_>>(),
                &[&out],
            )
            .unwrap();
        assert_eq!(out.to_vec().unwrap(), expected);
    }
}

fn append(
    dtype: Scalar,
    head_size: u64,
    slots: &[i32],
    turn: usize,
) -> Vec<Result<(), rocke::Error>> {
    let (shape, cache_shape) = ([slots.len() as u64, 3, head_size], [4, 3, 16, head_size]);
    let (new, cache) = (
        View::contiguous(F16, &shape),
        permuted(dtype, &cache_shape, &[0, 2, 1, 3]),
    );
    let (mut tensors, scales) = ([(); 2].map(|()| Tensor::new(&new, &shape)), [0.5, 2.0]);
    let mut expected = [(); 2].map(|()| Tensor::new(&cache, &cache_shape));
    let (blank, mut rng) = (expected.clone(), fastrand::Rng::with_seed(1));
    for [which, token, head, at] in points([2, shape[0], 3, head_size]) {
        let value = f64::from(rng.i32(-400..400));
        tensors[which].set(&[token, head, at], value);
        if let slot @ 0..64 = slots[token] as usize {
            let most = if dtype == F8E4M3 { 448.0 } else { f64::MAX };
            expected[which].set(
                &[slot / 16, head, slot % 16, at],
                (value / f64::from(scales[which])).clamp(-most, most),
            );
        }
    }
    let (new, caches) = ([new.clone(), new], [cache.clone(), cache]);
    let problem = AppendKv {
        tokens: shape[0],
        heads: 3,
        head_size,
        pages: 4,
        page_size: 16,
        new,
        caches,
        scales,
    };
    let on_device = |device: rocke::Device| {
        let (dispatch, mut caches) = (
            problem.dispatch(device.arch().into()).unwrap(),
            blank.clone(),
        );
        let outcome = run(
            &device,
            &dispatch,
            &[&tensors[0], &tensors[1], &Tensor::integers(slots)],
            &mut caches,
        );
        assert!(
            (0..2).all(|which| caches[which].bytes == expected[which].bytes),
            "{dtype} on {}",
            device.name()
        );
        outcome
    };
    in_turn(turn).into_iter().map(on_device).collect()
}

#[test]
fn appending_fills_the_slots_and_nothing_else() {
    for (turn, (dtype, head_size)) in [(F16, 256), (F8E4M3, 64), (F16, 5)].into_iter().enumerate() {
        append(dtype, head_size, &[17, 0, -1, 63, 16], 2 * turn)
            .into_iter()
            .for_each(Result::unwrap);
    }
}

#[test]
fn wrong_tables_stay_inside_and_are_reported() {
    let problem = causal(F16, [2, 2, 1, 3, 100, 32]);
    let pages = || paged(problem.clone(), F16, 16, &[100, 40]).in_splits(2);
    let sequences = || packed(problem.clone(), &[[3, 100], [2, 40]]).in_splits(2);
    let mistakes: [(Case, &str, &[usize], i32); 9] = [
        (pages(), "page_table", &[0, 0], PAGES as i32),
        (pages(), "page_table", &[0, 6], -1),
        (pages(), "page_table", &[1, 2], i32::MAX),
        (pages(), "key_lengths", &[1], 101),
        (pages(), "key_lengths", &[0], i32::MIN),
        (sequences(), "query_offsets", &[2], 6),
        (sequences(), "query_offsets", &[0], -2),
        (sequences(), "key_offsets", &[2], 99),
        (sequences(), "key_offsets", &[1], 101),
    ];
    for (mut case, name, at, value) in mistakes {
        case.tensors.get_mut(name).unwrap().set(at, value.into());
        for device in in_turn(1 + 3 * usize::from(name.ends_with("offsets"))) {
            // An access outside a buffer would be another error, and from the launch.
            let error = case
                .run(&device, &case.dispatch(&device))
                .1
                .unwrap_err()
                .to_string();
            assert!(
                error.contains(&format!(" {value} is out of range")),
                "{name}{at:?}: {error}"
            );
            device.default_stream().synchronize().unwrap();
        }
    }
    for slot in [64, -2] {
        for outcome in append(F16, 256, &[3, slot], 0) {
            assert!(
                outcome
                    .unwrap_err()
                    .to_string()
                    .contains(&format!("slot number {slot} is out of range"))
            );
        }
    }
}

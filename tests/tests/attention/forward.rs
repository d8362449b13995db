//! The forward pass over dense and packed sequences.

use rocke::Scalar::{self, Bf16, Bool, F16, F32};
use rocke::arch::validate_arch;
use rocke::kernels::attention::{Attention, BlockMask, KeyFilter, KvStorage, ScoreChange, Window};
use rocke::kernels::{Machine, Operator, View};

use crate::case::{Case, permuted, points, problem};
use crate::harness::{devices, in_turn};

pub fn causal(dtype: Scalar, sizes: [u64; 6]) -> Attention {
    Attention {
        window: Window::CAUSAL,
        ..problem(dtype, sizes)
    }
}

/// Sequences of these lengths, end to end and with their heads interleaved.
pub fn packed(problem: Attention, lengths: &[[usize; 2]]) -> Case {
    let ([queries, keys], sizes) = (
        [0, 1].map(|side| lengths.iter().map(|pair| pair[side] as u64).sum()),
        problem.sizes,
    );
    let view = |heads, total| {
        permuted(
            problem.q.dtype,
            &[1, heads, total, sizes.head_size],
            &[0, 2, 1, 3],
        )
    };
    let (q, k) = (view(sizes.heads, queries), view(sizes.kv_heads, keys));
    let log_sum_exp = Some(View::contiguous(F32, &[1, sizes.heads, queries]));
    let (packed_queries, storage) = (Some(queries), KvStorage::Packed { total: keys });
    let problem = Attention {
        out: q.clone(),
        q,
        v: k.clone(),
        k,
        log_sum_exp,
        packed_queries,
        storage,
        ..problem
    };
    Case::with_lengths(problem, lengths)
}

/// A change and a filter that depend on the place.
pub fn with_closures(problem: Attention) -> Case {
    let change = ScoreChange::new(|score, at| {
        score * score * 0.125 + (at.head + at.query % 3).to(F32) * score * 0.25
    })
    .with_derivative(|score, at| (score + (at.head + at.query % 3).to(F32)) * 0.25);
    let filter = KeyFilter::new(|at| (at.key >> 4).eq(at.query >> 4) | (at.key & 3).eq(1));
    let on_host =
        |score: f64, [head, query, key]: [usize; 3]| match key / 16 == query / 16 || key % 4 == 1 {
            true => score * score / 8.0 + (head + query % 3) as f64 * score / 4.0,
            false => f64::NEG_INFINITY,
        };
    Case {
        change: on_host,
        ..Case::new(Attention {
            change: Some(change),
            filter: Some(filter),
            ..problem
        })
    }
}

pub fn with_blocks(problem: Attention, size: [u32; 2]) -> Attention {
    let sizes = problem.sizes;
    let shape = [
        sizes.batch,
        sizes.heads,
        sizes.queries.div_ceil(size[0].into()),
        sizes.keys.div_ceil(size[1].into()),
    ];
    Attention {
        blocks: Some(BlockMask {
            size,
            view: View::contiguous(Bool, &shape),
        }),
        ..problem
    }
}

#[test]
fn causal_attention_over_several_tiles_on_every_instruction_set() {
    Case::new(causal(Bf16, [1, 2, 1, 150, 211, 128])).passes(&devices());
}

#[test]
fn every_head_size() {
    for (turn, head_size) in [32, 64, 80, 96, 160, 256, 40, 7].into_iter().enumerate() {
        Case::new(problem(
            [F16, Bf16][turn % 2],
            [1, 1, 1, 70, 133, head_size],
        ))
        .passes(&in_turn(turn));
    }
}

#[test]
fn rows_with_no_visible_key_are_zero() {
    for (turn, [queries, keys]) in [[4, 2], [200, 30], [5, 0]].into_iter().enumerate() {
        let case = Case::new(causal(F16, [2, 2, 2, queries, keys, 32]));
        for device in in_turn(turn) {
            let outputs = case.passes_with(&device, &case.dispatch(&device));
            assert_eq!(
                [outputs[0].get(&[1, 1, 1, 9]), outputs[1].get(&[1, 1, 1])],
                [0.0, f64::NEG_INFINITY]
            );
        }
    }
}

#[test]
fn scores_that_climb_fall_or_are_huge() {
    let heights: [fn(usize) -> f64; 4] = [
        |key| key as f64 / 4.0,
        |key| -(key as f64),
        |key| (key * 37 % 101) as f64 * 512.0,
        |_| -60000.0,
    ];
    for (turn, height) in heights.into_iter().enumerate() {
        let mut case = Case::new(causal(F16, [1, 1, 1, 80, 300, 32]));
        let steepness = |query: usize| if turn < 2 { (query % 5) as f64 } else { 4096.0 };
        let q = case.filled(&case.problem.q, 0, |[_, _, query, at]| {
            if at == 3 { steepness(query) } else { 0.0 }
        });
        let k = case.filled(&case.problem.k, 1, |[_, _, key, _]| height(key));
        case.tensors.extend([("q", q), ("k", k)]);
        case.passes(&in_turn(turn + 1));
    }
}

#[test]
fn a_nan_reaches_its_own_row_alone() {
    let mut case = Case::new(problem(Bf16, [1, 1, 1, 70, 70, 32]));
    case.tensors
        .get_mut("q")
        .unwrap()
        .set(&[0, 0, 33, 5], f64::NAN);
    case.passes(&[in_turn(1), in_turn(4)].concat());
}

#[test]
fn any_strides() {
    let (queries, keys) = ([2, 4, 37, 48], [2, 2, 70, 48]);
    let base = causal(F16, [2, 4, 2, 37, 70, 48]);
    let interleaved = Attention {
        q: permuted(F16, &queries, &[2, 0, 1, 3]),
        k: permuted(F16, &keys, &[0, 2, 1, 3]),
        v: View {
            strides: vec![0, 56 * 90, 56, 1],
            ..base.v.clone()
        },
        out: permuted(F32, &queries, &[0, 2, 1, 3]),
        ..base.clone()
    };
    Case::new(interleaved).passes(&in_turn(0));

    let transposed = |shape: &[u64]| permuted(F16, shape, &[0, 1, 3, 2]);
    let v = View {
        strides: vec![2 * 70 * 49, 70 * 49, 49, 1],
        ..base.v.clone()
    };
    let case = Case::new(Attention {
        q: transposed(&queries),
        k: transposed(&keys),
        v,
        out: transposed(&queries),
        ..base
    });
    case.passes(&in_turn(3));
    for device in in_turn(2) {
        case.passes_with(
            &device,
            &case.problem.dispatch_general(device.arch().into()).unwrap(),
        );
    }
}

#[test]
fn windows_slopes_caps_and_sinks() {
    let base = |before, after| Attention {
        window: Window { before, after },
        ..problem(F16, [1, 2, 1, 140, 270, 32])
    };
    let variants = [
        Attention {
            sinks: true,
            ..base(Some(70), Some(0))
        },
        Attention {
            alibi: true,
            ..base(Some(0), Some(33))
        },
        Attention {
            soft_cap: Some(2.5),
            ..base(Some(100), None)
        },
        Attention {
            scale: -0.2,
            value_scale: 3.0,
            ..base(None, Some(1))
        },
    ];
    variants
        .into_iter()
        .enumerate()
        .for_each(|(turn, problem)| Case::new(problem).passes(&in_turn(turn + 4)));
}

#[test]
fn masks_of_bools_and_of_floats() {
    for (turn, (dtype, queries, keys)) in [(Bool, 50, 72), (F16, 50, 71), (F32, 3, 72)]
        .into_iter()
        .enumerate()
    {
        let mut mask = View::contiguous(dtype, &[2, 2, queries, keys]);
        mask.strides[turn % 2] = 0;
        Case::new(Attention {
            mask: Some(mask),
            ..problem(F16, [2, 2, 1, queries, keys, 32])
        })
        .passes(&in_turn(turn + 2));
    }
}

#[test]
fn a_mask_of_the_lowest_float_weighs_keys_alike() {
    let mask = Some(View::contiguous(F32, &[1, 1, 3, 72]));
    let mut case = Case::new(Attention {
        mask,
        ..problem(F16, [1, 1, 1, 3, 72, 32])
    });
    points([72]).for_each(|[key]| {
        case.tensors
            .get_mut("mask")
            .unwrap()
            .set(&[0, 0, 1, key], f32::MIN.into())
    });
    case.passes(&in_turn(0));
}

#[test]
fn closures_change_scores_and_hide_keys() {
    with_closures(problem(F16, [1, 2, 1, 70, 90, 32])).passes(&in_turn(1));
}

#[test]
fn hidden_blocks_are_skipped() {
    Case::new(with_blocks(causal(F16, [1, 2, 1, 300, 330, 32]), [128, 64])).passes(&in_turn(2));

    // More hidden steps in a row than a wave has lanes.
    let mut case =
        Case::new(with_blocks(problem(F16, [1, 1, 1, 5, 2500, 8]), [64, 64])).in_splits(1);
    points([40]).for_each(|[at]| {
        case.tensors
            .get_mut("block_mask")
            .unwrap()
            .set(&[0, 0, 0, at], f64::from(at % 38 == 1))
    });
    case.passes(&in_turn(3));
}

#[test]
fn sequences_of_different_lengths() {
    let lengths = [[130, 130], [0, 9], [1, 77], [40, 0], [70, 20]];
    packed(causal(Bf16, [5, 2, 1, 130, 130, 64]), &lengths).passes(&in_turn(4));
    let split = Attention {
        sinks: true,
        ..causal(F16, [3, 2, 1, 4, 130, 32])
    };
    packed(split, &[[4, 130], [0, 5], [1, 3]])
        .in_splits(2)
        .passes(&in_turn(0));
}

#[test]
fn lengths_are_arguments() {
    let machine = Machine::from(validate_arch(Some("gfx942")).unwrap().arch());
    let kernels = |queries, keys| {
        let launches = causal(F16, [1, 9, 3, queries, keys, 64])
            .dispatch(machine)
            .unwrap()
            .launches;
        launches
            .into_iter()
            .map(|launch| launch.spec)
            .collect::<Vec<_>>()
    };
    assert_eq!(kernels(200, 200), kernels(1025, 5000));
    assert_eq!(kernels(1, 2), kernels(1, 511));
    assert_eq!(kernels(1, 6000), kernels(2, 100_000));
}

#[test]
fn what_the_kernels_cannot_take_is_refused() {
    let machine = Machine::from(validate_arch(Some("gfx942")).unwrap().arch());
    let base = problem(F16, [1, 4, 2, 8, 8, 64]);
    let refusals = [
        (
            problem(F32, [1, 4, 2, 8, 8, 64]),
            "`q` is f32; cast it to f16 or bf16",
        ),
        (
            problem(F16, [1, 4, 3, 8, 8, 64]),
            "no multiple of its 3 heads",
        ),
        (
            problem(F16, [1, 4, 0, 8, 8, 64]),
            "no multiple of its 0 heads",
        ),
        (problem(F16, [1, 4, 2, 8, 8, 512]), "up to 256, not 512"),
        (
            problem(F16, [1, 4, 2, 8, u64::MAX, 64]),
            "takes sizes up to",
        ),
        (
            Attention {
                soft_cap: Some(0.0),
                ..base.clone()
            },
            "positive",
        ),
        (
            Attention {
                storage: KvStorage::Paged {
                    pages: 4,
                    page_size: 24,
                },
                ..base.clone()
            },
            "power of two",
        ),
        (with_blocks(base, [32, 64]), "multiples of 64"),
    ];
    for (problem, cause) in refusals {
        let error = problem.dispatch(machine).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn sections_of_heads_cover_every_block() {
    let mut case = Case::new(causal(F16, [2, 4, 2, 150, 150, 16]));
    // Sections of one, with heads left over, with none left, and of more heads than there are.
    for heads in [1, 3, 4, 9] {
        case.config.heads_in_section = Some(heads);
        case.passes(&in_turn(1));
    }
}

#[test]
fn default_blocks_divide_those_of_a_mask() {
    for (turn, size) in [[128, 64], [64, 128], [128, 192]].into_iter().enumerate() {
        Case::new(with_blocks(problem(Bf16, [1, 1, 1, 200, 400, 64]), size)).passes(&in_turn(turn));
    }
}

//! How AMD's forward kernels divide their work: keys among a workgroup's waves, GQA packing in
//! prefill, and compact grids for mixed batches.

use rocke::Scalar::{Bf16, F8E4M3, F8E4M3Fnuz, F16};
use rocke::arch::{Vendor, validate_arch};
use rocke::kernels::attention::{Attention, AttentionConfig, KvStorage, Window};
use rocke::kernels::{Dispatch, Operator, View};
use rocke::{Device, Scalar};

use crate::cache::paged;
use crate::case::{Case, problem};
use crate::forward::{causal, packed};
use crate::harness::{Tensor, devices};
use crate::ping_pong::cdna;

fn amd() -> Vec<Device> {
    let mut devices = devices();
    devices.retain(|device| device.arch().vendor() == Vendor::Amd);
    devices
}

fn on_gfx950(attention: &Attention) -> Dispatch {
    let arch = validate_arch(Some("gfx950")).unwrap().arch();
    attention.dispatch(arch.into()).unwrap()
}

fn with_split_waves(mut case: Case, waves: u32) -> Case {
    case.config = AttentionConfig {
        split_waves: Some(true),
        register_prefetch: Some(true),
        waves: Some(waves),
        block_n: Some(32 * waves),
        ..case.config
    };
    case
}

#[test]
fn waves_merge_their_keys_though_some_have_none() {
    for (waves, splits) in [(2, 1), (4, 2)] {
        let case = paged(
            causal(Bf16, [3, 6, 2, 2, 300, 128]),
            Bf16,
            16,
            &[300, 0, 33],
        );
        with_split_waves(case.in_splits(splits), waves).passes(&cdna());
    }
}

#[test]
fn waves_whose_maxima_are_far_apart() {
    let mut case = Case::new(problem(F16, [1, 1, 1, 5, 200, 64])).in_splits(1);
    let q = case.filled(&case.problem.q, 0, |[_, _, query, at]| {
        f64::from(at == 3) * [-4096.0, -1.0, 0.0, 1.0, 4096.0][query]
    });
    let k = case.filled(&case.problem.k, 1, |[_, _, key, _]| (key * 37 % 101) as f64);
    case.tensors.extend([("q", q), ("k", k)]);
    with_split_waves(case, 4).passes(&cdna());
}

#[test]
fn decoding_with_a_window_slopes_sinks_and_fp8() {
    let attention = Attention {
        window: Window {
            before: Some(150),
            after: Some(0),
        },
        alibi: true,
        sinks: true,
        ..causal(Bf16, [2, 4, 1, 2, 400, 80])
    };
    let types: [Scalar; 2] = [F8E4M3Fnuz, F8E4M3];
    for (device, dtype) in amd().into_iter().zip(types.into_iter().cycle()) {
        paged(attention.clone(), dtype, 16, &[400, 70]).passes(&[device]);
    }
}

#[test]
fn decoding_many_rows_or_wide_heads() {
    paged(causal(F16, [2, 8, 1, 5, 200, 128]), F16, 32, &[200, 40]).passes(&cdna());
    paged(causal(F16, [1, 2, 1, 1, 100, 256]), F16, 16, &[100]).passes(&cdna());
}

#[test]
fn decoding_is_split_only_where_a_second_launch_pays() {
    let launches = |batch, keys| {
        on_gfx950(&causal(Bf16, [batch, 64, 8, 1, keys, 128]))
            .launches
            .len()
    };
    assert_eq!(
        [launches(1, 256), launches(32, 2048), launches(1, 8192)],
        [1, 1, 2]
    );
}

#[test]
fn prefill_packs_a_group_along_its_rows() {
    let mut case = Case::new(causal(Bf16, [1, 6, 2, 100, 170, 64]));
    case.config.block_m = Some(256);
    case.passes(&amd());
}

fn mixed_batch(decodes: usize) -> Case {
    let mut lengths = vec![[1, 9]; decodes];
    lengths.insert(decodes / 2, [300, 310]);
    lengths.insert(3, [0, 5]);
    packed(
        causal(Bf16, [lengths.len() as u64, 2, 1, 300, 310, 32]),
        &lengths,
    )
}

#[test]
fn a_mixed_batch_finds_each_block() {
    // More sequences than a wave has lanes take a second round of the search.
    let devices = devices();
    mixed_batch(70).passes(&[devices[0].clone(), devices[devices.len() - 1].clone()]);
}

#[test]
fn a_mixed_batch_launches_few_idle_workgroups() {
    let total = 255 + 8192;
    let sizes = problem(Bf16, [256, 32, 8, 8192, 8192, 128]);
    let one = problem(Bf16, [1, 32, 8, total, total, 128]);
    let mixed = Attention {
        sizes: sizes.sizes,
        window: Window::CAUSAL,
        packed_queries: Some(total),
        storage: KvStorage::Packed { total },
        ..one
    };
    let with_rows = 8 * (255 + 8192 * 4 / 256);
    let launched = on_gfx950(&mixed).launches[0].grid[0];
    assert!(
        (with_rows..with_rows + with_rows / 50).contains(&launched),
        "{launched}"
    );
}

#[test]
fn a_bad_offset_in_a_compact_grid_is_reported() {
    for (device, bad) in amd().iter().cycle().zip([-5, 1 << 20, 0]) {
        let mut case = mixed_batch(8);
        let offsets = &case.tensors["query_offsets"];
        let mut offsets = Vec::from_iter((0..=10).map(|at| offsets.get(&[at]) as i32));
        offsets[8] = bad;
        case.tensors
            .insert("query_offsets", Tensor::integers(&offsets));
        let error = case.run(device, &case.dispatch(device)).1.unwrap_err();
        assert!(error.to_string().contains("offset"), "{error}");
    }
}

/// LLVM drops the wait of a fence at the head of this loop.
#[test]
fn a_loop_that_opens_with_a_barrier_waits_for_lds() {
    let k = View::contiguous(F8E4M3Fnuz, &[3, 1, 600, 256]);
    let attention = Attention {
        v: k.clone(),
        k,
        alibi: true,
        ..problem(F16, [3, 1, 1, 5, 600, 256])
    };
    Case::new(attention).passes(&cdna());
}

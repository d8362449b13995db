//! The large blocks of CDNA: two groups of waves a barrier apart, with pinned reads of LDS.

use rocke::Device;
use rocke::Scalar::{Bf16, F16};
use rocke::arch::validate_arch;
use rocke::kernels::attention::{Attention, AttentionConfig, Window};
use rocke::kernels::{Config, Operator};

use crate::cache::paged;
use crate::case::{Case, problem};
use crate::forward::{causal, packed};
use crate::harness::devices;

pub fn cdna() -> Vec<Device> {
    let mut devices = devices();
    devices.retain(|device| device.arch().isa().is_cdna());
    devices
}

#[track_caller]
fn passes_in_256_rows(mut case: Case) {
    case.config.block_m = Some(256);
    case.config.ping_pong = Some(true);
    for device in cdna() {
        let dispatch = case.dispatch(&device);
        let name = dispatch.launches[0].spec.name();
        assert!(name.contains("_256x"), "{name}");
        case.passes_with(&device, &dispatch);
    }
}

#[test]
fn the_stages_wrap_round_under_a_causal_mask() {
    passes_in_256_rows(Case::new(causal(Bf16, [1, 1, 1, 500, 600, 128])));
}

#[test]
fn one_step_or_none_is_enough() {
    for keys in [0, 30] {
        passes_in_256_rows(Case::new(problem(F16, [1, 1, 1, 250, keys, 64])));
    }
}

#[test]
fn windows_varlen_and_pages() {
    let window = Window {
        before: Some(70),
        after: Some(0),
    };
    let windowed = Attention {
        window,
        ..problem(F16, [3, 1, 1, 250, 400, 80])
    };
    passes_in_256_rows(packed(windowed, &[[250, 400], [0, 3], [9, 200]]));
    passes_in_256_rows(paged(
        causal(Bf16, [2, 1, 1, 250, 330, 64]),
        Bf16,
        16,
        &[330, 250],
    ));
}

#[test]
fn scores_that_climb_or_are_huge() {
    type Height = fn(usize) -> f64;
    let heights: [(Height, f64); 2] = [
        (|key| key as f64 / 4.0, 1.0),
        (|key| (key * 37 % 101) as f64 * 512.0, 1024.0),
    ];
    for (height, steepness) in heights {
        let mut case = Case::new(causal(F16, [1, 1, 1, 250, 300, 64]));
        let q = case.filled(&case.problem.q, 0, |[_, _, query, at]| {
            f64::from(at == 3) * (query % 5) as f64 * steepness
        });
        let k = case.filled(&case.problem.k, 1, |[_, _, key, _]| height(key));
        case.tensors.extend([("q", q), ("k", k)]);
        passes_in_256_rows(case);
    }
}

#[test]
fn the_blocks_follow_the_grid() {
    let gfx950 = validate_arch(Some("gfx950")).unwrap().arch();
    let rows_and_threads = |batch, heads, len| {
        let attention = causal(Bf16, [batch, heads, heads, len, len, 128]);
        let dispatch = attention.dispatch(gfx950.into()).unwrap();
        let kernel = dispatch.launches[0].spec.build();
        let signature = kernel.signature();
        (signature.name.ends_with("256x64"), signature.block[0])
    };
    assert_eq!(rows_and_threads(4, 32, 4096), (true, 512));
    assert_eq!(rows_and_threads(1, 8, 1024), (false, 512));
    assert_eq!(rows_and_threads(64, 32, 300), (false, 256));
}

#[test]
fn ping_pong_is_refused_where_it_cannot_run() {
    let config = AttentionConfig {
        ping_pong: Some(true),
        ..AttentionConfig::default()
    };
    let gfx1201 = validate_arch(Some("gfx1201")).unwrap().arch();
    let attention = causal(Bf16, [1, 1, 1, 500, 500, 128]);
    let refusal = attention.dispatch_tuned(gfx1201.into(), &config.to_tuning());
    assert!(refusal.unwrap_err().to_string().contains("for CDNA"));
}

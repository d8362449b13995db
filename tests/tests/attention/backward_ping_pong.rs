//! The gradients' large blocks on CDNA, and groups of heads that are split among workgroups.

use rocke::Scalar::Bf16;
use rocke::arch::validate_arch;
use rocke::kernels::attention::{Attention, AttentionBackward, AttentionConfig, Window};
use rocke::kernels::{Config, Dispatch, Operator};

use crate::case::{Case, problem};
use crate::forward::{causal, packed};
use crate::ping_pong::cdna;

fn has_gradients_in(block_m: u32, splits: u32, mut case: Case) {
    case.config = AttentionConfig {
        ping_pong: Some(true),
        block_m: Some(block_m),
        splits: Some(splits),
        ..AttentionConfig::default()
    };
    case.has_gradients(&cdna());
}

fn dispatch(arch: &str, forward: Attention, config: AttentionConfig) -> Result<Dispatch, String> {
    let arch = validate_arch(Some(arch)).unwrap().arch();
    AttentionBackward::new(forward)
        .dispatch_tuned(arch.into(), &config.to_tuning())
        .map_err(|error| error.to_string())
}

#[test]
fn the_stages_wrap_round_for_each_head_of_a_group() {
    has_gradients_in(256, 1, Case::new(causal(Bf16, [1, 2, 1, 170, 290, 128])));
}

#[test]
fn the_parts_of_a_group_add_up() {
    has_gradients_in(128, 3, Case::new(problem(Bf16, [2, 6, 2, 130, 131, 40])));
}

#[test]
fn windows_and_varlen() {
    let windowed = Attention {
        window: Window {
            before: Some(70),
            after: Some(5),
        },
        value_scale: 2.0,
        sinks: true,
        ..problem(Bf16, [4, 1, 1, 270, 200, 80])
    };
    let lengths = [[270, 200], [0, 3], [9, 0], [20, 150]];
    for block_m in [128, 256] {
        has_gradients_in(block_m, 1, packed(windowed.clone(), &lengths));
    }
}

/// Every score of a query is the same, and for some so large that its log-sum-exp has lost `log(keys)`.
#[test]
fn a_huge_log_sum_exp_is_corrected() {
    let forward = Attention {
        scale: 2f32.powi(30),
        ..causal(Bf16, [1, 1, 1, 140, 150, 64])
    };
    let mut case = Case::new(forward);
    let q = case.filled(&case.problem.q, 0, |[_, _, query, at]| {
        f64::from(at == 3 && query > 70 && query % 3 == 0)
    });
    let k = case.filled(&case.problem.k, 1, |[_, _, key, at]| match at {
        3 => 1.0,
        _ => (key % 7) as f64 / 8.0,
    });
    case.tensors.extend([("q", q), ("k", k)]);
    has_gradients_in(256, 1, case);
}

#[test]
fn the_blocks_and_the_parts_follow_the_grid() {
    let names = |batch, kv_heads, len| {
        let forward = causal(Bf16, [batch, 32, kv_heads, len, len, 128]);
        let launches = dispatch("gfx950", forward, AttentionConfig::default())
            .unwrap()
            .launches;
        Vec::from_iter(launches.iter().map(|launch| launch.spec.name()))
    };
    let [dq, dk_dv] = ["q", "kv"].map(|it| format!("attention_grad_{it}_bf16_d128_256x32"));
    assert_eq!(names(4, 32, 4096), [dq.as_str(), &dk_dv]);
    assert_eq!(
        names(1, 2, 8192),
        [dq.as_str(), &dk_dv, "pointwise_bf16", "pointwise_bf16"]
    );
    assert!(
        names(1, 32, 512)
            .iter()
            .all(|name| name.ends_with("128x64"))
    );
}

#[test]
fn ping_pong_is_refused_where_it_cannot_run() {
    let config = AttentionConfig {
        ping_pong: Some(true),
        ..AttentionConfig::default()
    };
    for (arch, head_size) in [("gfx1201", 128), ("gfx950", 256)] {
        let refusal = dispatch(arch, causal(Bf16, [1, 1, 1, 500, 500, head_size]), config);
        assert!(refusal.unwrap_err().contains("is for CDNA"));
    }
}

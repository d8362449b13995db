//! The counters, on access patterns whose cost is known.

use rocke_emu::{Counters, Instructions, Options, Traffic};

use crate::harness::{Test, counting};

fn profile(name: &str, body: &str) -> Counters {
    let test = Test {
        lds: 32 << 10,
        ..Test::asm(name, body)
    };
    test.options(Options {
        profile: true,
        ..Options::default()
    })
    .try_run(&counting(4096))
    .unwrap()
    .1
}

#[test]
fn instructions_are_counted_by_kind() {
    let body = "s_mov_b32 s8, 3; again: v_nop; s_sub_u32 s8, s8, 1; s_cmp_lg_u32 s8, 0; s_cbranch_scc1 again; s_barrier";
    let counters = Test::asm("gfx942", body)
        .waves(2)
        .groups(5)
        .try_run(&[])
        .unwrap()
        .1;
    let expected = Instructions {
        vector: 40,
        scalar: 70,
        scalar_memory: 10,
        branch: 40,
        barrier: 10,
        wait: 20,
        ..Instructions::default()
    };
    assert_eq!((counters.waves, counters.instructions), (10, expected));
    assert!(
        counters.to_string().contains("wave instructions  190\n"),
        "{counters}"
    );
}

#[test]
fn transactions_are_set_against_the_least_needed() {
    let loads = |stride: u32, offset: u32| {
        profile(
            "gfx942",
            &format!(
                "v_mul_u32_u24 v2, {stride}, v0; global_load_dword v2, v2, s[4:5] offset:{offset}"
            ),
        )
        .global_loads
    };
    let traffic = |transactions, least_transactions| Traffic {
        bytes: 256,
        transactions,
        least_transactions,
    };
    assert_eq!(loads(4, 0), traffic(2, 2));
    assert_eq!(loads(4, 4), traffic(3, 2));
    assert_eq!(loads(128, 0), traffic(64, 2));
    assert_eq!(loads(0, 0), traffic(1, 1));
    assert_eq!(
        profile("gfx942", "global_store_dword v1, v0, s[6:7]").global_stores,
        traffic(2, 2)
    );
}

#[test]
fn bank_conflicts_follow_the_architecture() {
    let cycles = |name: &str, instruction: &str, stride: u32| {
        let counters = profile(
            name,
            &format!("v_mul_u32_u24 v2, {stride}, v0; {instruction}"),
        );
        (counters.lds_cycles, counters.lds_conflict_cycles)
    };
    let (narrow, wide) = ("ds_read_b32 v4, v2", "ds_read_b128 v[4:7], v2");
    assert_eq!(cycles("gfx942", narrow, 4), (2, 0));
    assert_eq!(cycles("gfx942", narrow, 0), (2, 0));
    assert_eq!(cycles("gfx942", narrow, 128), (64, 62));
    assert_eq!(cycles("gfx942", narrow, 132), (2, 0));
    assert_eq!(cycles("gfx942", wide, 16), (8, 0));
    assert_eq!(cycles("gfx942", wide, 128), (64, 56));
    assert_eq!(cycles("gfx950", wide, 16), (4, 0));
    assert_eq!(cycles("gfx950", wide, 128), (32, 28));
    assert_eq!(cycles("gfx1201", narrow, 8), (2, 1));
    assert_eq!(cycles("gfx942", "ds_add_u32 v2, v0", 0), (64, 62));
}

//! Inactive lanes, DPP and the other ways between lanes.

use crate::harness::{ALL, CDNA, RDNA, in_lanes};

/// What v2 holds before.
const OLD: u32 = 999;

/// Runs `body` with v3 = 100 + lane and v4 = 200 + lane, and checks v2.
#[track_caller]
fn check(arches: &[&str], body: &str, expected: impl Fn(u32) -> u32) {
    for arch in arches {
        let got: Vec<u32> = in_lanes(arch, "", body, |lane| [OLD, 100 + lane, 200 + lane, 0])
            .iter()
            .map(|lane| lane[0])
            .collect();
        assert_eq!(
            got,
            (0..got.len() as u32).map(&expected).collect::<Vec<_>>(),
            "{arch}: {body}"
        );
    }
}

/// Switches off lane 0 and lane 5.
const HOLES: &str = "s_andn2_MASK EXEC, EXEC, 33";

fn unless_hole(lane: u32, value: u32) -> u32 {
    if lane == 0 || lane == 5 { OLD } else { value }
}

#[test]
fn inactive_lanes_keep_their_registers_and_clear_their_mask_bits() {
    check(ALL, &format!("{HOLES}; v_mov_b32 v2, v3"), |lane| {
        unless_hole(lane, 100 + lane)
    });
    let compare =
        format!("s_mov_MASK VCC, -1; {HOLES}; v_cmp_eq_u32 VCC, v3, v3; s_mov_MASK EXEC, -1");
    check(
        ALL,
        &format!("{compare}; v_cndmask_b32 v2, v2, v3, VCC"),
        |lane| unless_hole(lane, 100 + lane),
    );
    check(CDNA, "v_cmpx_gt_u32 vcc, 3, v0; v_mov_b32 v2, 7", |lane| {
        if lane < 3 { 7 } else { OLD }
    });
    check(RDNA, "v_cmpx_gt_u32 3, v0; v_mov_b32 v2, 7", |lane| {
        if lane < 3 { 7 } else { OLD }
    });
    check(
        ALL,
        "v_mbcnt_lo_u32_b32 v2, -1, 0; v_mbcnt_hi_u32_b32 v2, -1, v2",
        |lane| lane,
    );
}

#[test]
fn single_lanes_ignore_exec() {
    let broadcast = "s_mov_MASK EXEC, -1; v_mov_b32 v2, s8";
    check(
        ALL,
        &format!("{HOLES}; v_readfirstlane_b32 s8, v3; {broadcast}"),
        |_| 101,
    );
    check(
        ALL,
        &format!("s_mov_MASK EXEC, 0; v_readfirstlane_b32 s8, v3; {broadcast}"),
        |_| 100,
    );
    check(
        ALL,
        &format!("{HOLES}; v_readlane_b32 s8, v3, 5; {broadcast}"),
        |_| 105,
    );
    check(ALL, &format!("{HOLES}; v_writelane_b32 v2, 7, 5"), |lane| {
        if lane == 5 { 7 } else { OLD }
    });
}

#[test]
fn dpp_patterns() {
    let mov = |pattern: &str| format!("v_mov_b32_dpp v2, v3 {pattern}");
    check(ALL, &mov("quad_perm:[3,3,0,1]"), |lane| {
        100 + lane / 4 * 4 + [3, 3, 0, 1][lane as usize % 4]
    });
    check(ALL, &mov("row_shl:3"), |lane| {
        if lane % 16 < 13 { 103 + lane } else { OLD }
    });
    check(ALL, &mov("row_shr:3 bound_ctrl:1"), |lane| {
        if lane % 16 >= 3 { 97 + lane } else { 0 }
    });
    check(ALL, &mov("row_ror:1"), |lane| {
        if lane % 16 == 0 {
            115 + lane
        } else {
            99 + lane
        }
    });
    check(ALL, &mov("row_mirror"), |lane| {
        100 + lane / 16 * 16 + 15 - lane % 16
    });
    check(ALL, &mov("row_half_mirror"), |lane| {
        100 + lane / 8 * 8 + 7 - lane % 8
    });
    check(CDNA, &mov("row_bcast:15 row_mask:0xa"), |lane| {
        [OLD, 115, OLD, 147][lane as usize / 16]
    });
    check(CDNA, &mov("row_bcast:31 row_mask:0xc"), |lane| {
        if lane < 32 { OLD } else { 131 }
    });
    check(CDNA, &mov("wave_shr:1"), |lane| {
        if lane == 0 { OLD } else { 99 + lane }
    });
    check(CDNA, &mov("wave_rol:1"), |lane| 100 + (lane + 1) % 64);
    check(CDNA, &mov("row_newbcast:2"), |lane| 102 + lane / 16 * 16);
    check(RDNA, &mov("row_share:2"), |lane| 102 + lane / 16 * 16);
    check(RDNA, &mov("row_xmask:5"), |lane| 100 + (lane ^ 5));
    check(RDNA, &mov("dpp8:[7,0,0,0,0,0,0,1]"), |lane| {
        100 + lane / 8 * 8 + [7, 0, 0, 0, 0, 0, 0, 1][lane as usize % 8]
    });
}

#[test]
fn dpp_masks_and_inactive_sources() {
    let add = "v_add_u32_dpp v2, v3, v4 quad_perm:[1,0,3,2]";
    let sum = |lane: u32| 300 + lane + (lane ^ 1);
    check(CDNA, &format!("{add} bank_mask:0x5"), |lane| {
        if lane / 4 % 2 == 0 { sum(lane) } else { OLD }
    });
    check(CDNA, &format!("{HOLES}; {add}"), |lane| {
        unless_hole(lane, unless_hole(lane ^ 1, sum(lane)))
    });
    check(CDNA, &format!("{HOLES}; {add} bound_ctrl:1"), |lane| {
        unless_hole(
            lane,
            if lane == 1 || lane == 4 {
                200 + lane
            } else {
                sum(lane)
            },
        )
    });
    let fetch = format!("{HOLES}; v_add_nc_u32_dpp v2, v3, v4 quad_perm:[1,0,3,2] fi:1");
    check(RDNA, &fetch, |lane| unless_hole(lane, sum(lane)));
    check(
        ALL,
        "v_mov_b32 v2, v3; v_mov_b32_dpp v2, v2 row_shr:1",
        |lane| 100 + lane - u32::from(lane % 16 > 0),
    );
}

#[test]
fn permutes_and_swizzles() {
    let backward = "v_xor_b32 v5, 4, v1; ds_bpermute_b32 v2, v5, v3";
    check(ALL, &format!("{HOLES}; {backward}"), |lane| {
        unless_hole(
            lane,
            if lane == 1 || lane == 4 {
                0
            } else {
                100 + (lane ^ 1)
            },
        )
    });
    check(CDNA, "ds_bpermute_b32 v2, v1, v3 offset:132", |lane| {
        100 + (lane + 33) % 64
    });
    check(RDNA, "ds_bpermute_b32 v2, v1, v3 offset:132", |lane| {
        100 + (lane + 1) % 32
    });
    check(CDNA, "ds_permute_b32 v2, v1, v3 offset:4", |lane| {
        100 + (lane + 63) % 64
    });
    // The offset holds masks to AND, OR and XOR with the lane, from the lowest bit up.
    for (and, or, xor) in [
        (31, 0, 16),
        (31, 0, 7),
        (24, 3, 0),
        (13, 2, 4),
        (0, 0, 0),
        (31, 1, 1),
    ] {
        let body = format!("ds_swizzle_b32 v2, v3 offset:{}", and | or << 5 | xor << 10);
        check(ALL, &body, |lane| {
            100 + (lane & 32) + ((lane & and | or) ^ xor)
        });
    }
    check(ALL, "ds_swizzle_b32 v2, v3 offset:0x801b", |lane| {
        100 + (lane ^ 3)
    });
}

#[test]
fn permlanes() {
    let selects = "s_mov_b32 s8, 0x89abcdef; s_mov_b32 s9, 0x01234567";
    check(
        RDNA,
        &format!("{selects}; v_permlane16_b32 v2, v3, s8, s9"),
        |lane| 100 + (lane ^ 15),
    );
    let across = format!("{selects}; {HOLES}; v_permlanex16_b32 v2, v3, s8, s9");
    check(RDNA, &across, |lane| {
        unless_hole(lane, unless_hole(lane ^ 31, 100 + (lane ^ 31)))
    });
    check(RDNA, &format!("{across} op_sel:[1,0]"), |lane| {
        unless_hole(lane, 100 + (lane ^ 31))
    });
    for block in [16, 32] {
        let swap = format!("v_permlane{block}_swap_b32 v3, v4");
        check(&["gfx950"], &format!("{swap}; v_mov_b32 v2, v3"), |lane| {
            if lane & block == 0 {
                100 + lane
            } else {
                200 + lane - block
            }
        });
        check(&["gfx950"], &format!("{swap}; v_mov_b32 v2, v4"), |lane| {
            if lane & block == 0 {
                100 + lane + block
            } else {
                200 + lane
            }
        });
    }
}

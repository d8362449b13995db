//! Direct copies, transposed reads, waits, scheduling hints and inline assembly.

use rocke::{Engine, Error, Stage};
use rocke_arch::Scalar::{F16, I16, I32};
use rocke_arch::{Caps, Vendor, validate_arch};
use rocke_ir::{
    Axis, Builder, CacheHint, Counter, Kernel, Keyword, Kinds, Type, Val, Visibility, verify,
};
use rocke_runtime::Device;
use rocke_tests::devices_where;

use crate::{kernel, run, verified};

const THREADS: u32 = 128;
const STEPS: u32 = 5;

fn devices_with(caps: Caps) -> Vec<Device> {
    devices_where(|device| device.arch().has(caps))
}

fn refusal(kernel: Kernel, arch: &str) -> String {
    verify(kernel, validate_arch(Some(arch)).unwrap().arch())
        .unwrap_err()
        .to_string()
}

/// Sums, for each thread, the first word that its mirror image copied in each step. LDS is a ring of three steps,
/// each in two allocations, and `pending` groups are left in flight at each barrier.
fn ring(bytes: u32, pending: u32) -> Kernel {
    kernel(THREADS, |k, input, output| {
        let (thread, half) = (k.thread_id(Axis::X), THREADS * bytes);
        let (lds, wave) = (
            [0, 1].map(|_| k.lds(I32, 3 * half / 4)),
            (thread >> 6).first_lane(),
        );
        // The last step is past the end, and so is zeros.
        let source = input.buffer((STEPS - 1) * 2 * half);
        let stage = |step, part: u32| lds[part as usize].offset(Val::urem(step, 3) * half);
        let copy = |step| {
            for part in [0, 1] {
                let to = stage(step, part).offset(wave * (64 * bytes));
                to.direct_copy(
                    source,
                    step * (2 * half) + thread * bytes + part * half,
                    bytes,
                );
            }
            k.async_commit();
        };
        (0..2).for_each(|step| copy(thread.like(step)));
        let sum = k.for_range(0, thread.like(STEPS), 1, &[thread.like(0)], |step, sum| {
            k.async_wait(pending);
            k.barrier(Visibility::Lds);
            copy(step + 2);
            let read = |part| {
                stage(step, part)
                    .offset((thread ^ (THREADS - 1)) * bytes)
                    .load(I32)
            };
            vec![sum[0] + read(0) + read(1)]
        });
        output.element(I32, thread).store(sum[0]);
    })
}

fn launch(device: &Device, kernel: Kernel) -> Result<(), Error> {
    let (input, output) = (
        device.upload(&[1u8; 1 << 14])?,
        device.alloc::<u8>(1 << 12)?,
    );
    let kernel = Engine::new().load(kernel, device)?;
    kernel.launch(
        &device.default_stream(),
        [1, 1, 1],
        &[(&input).into(), (&output).into()],
    )
}

fn emulator(arch: &str) -> Device {
    Device::open(Some(&format!("emu:{arch}"))).unwrap()
}

fn sum_through_the_ring(bytes: u32, caps: Caps) {
    let half = THREADS * bytes / 4;
    let input: Vec<u32> = (0..STEPS * 2 * half).collect();
    let sum = |thread: u32| {
        (0..2 * (STEPS - 1))
            .map(|part| part * half + (THREADS - 1 - thread) * bytes / 4)
            .sum()
    };
    for device in devices_with(caps) {
        let kernel = verified(&ring(bytes, 1), &device).optimize();
        let found: Vec<u32> = run(&device, &kernel, 1, &input, THREADS as usize);
        assert_eq!(
            found,
            (0..THREADS).map(sum).collect::<Vec<u32>>(),
            "{}",
            device.name()
        );
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn direct_copies_arrive_before_their_barrier() {
    sum_through_the_ring(4, Caps::DIRECT_TO_LDS);
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn gfx950s_wide_direct_copies_arrive_before_their_barrier() {
    sum_through_the_ring(16, Caps::WIDE_DIRECT_TO_LDS);
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn the_next_step_stays_in_flight_and_the_barrier_follows_its_wait() {
    let (engine, target) = (Engine::new(), validate_arch(Some("gfx942")).unwrap());
    let assembly = engine.emit(&ring(4, 1).into(), target, Stage::Asm).unwrap();
    let (before, after) = assembly.split_once("s_barrier").unwrap();
    let wait = before.rsplit_once("vmcnt(").unwrap().1;
    assert!(
        !wait.contains(" lds") && !wait.contains(".LBB"),
        "{assembly}"
    );
    assert!(wait.starts_with("2)"), "{assembly}");
    // Before LLVM 22, each read of LDS waits for every copy.
    if !engine.compiler().flavor(target).unwrap().predates_llvm22() {
        assert!(
            !after.split_once("s_cbranch").unwrap().0.contains("vmcnt"),
            "{assembly}"
        );
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_wait_counts_the_path_with_the_fewest_copies() {
    let kernel = kernel(64, |k, input, _| {
        let (lds, thread) = (k.lds(I32, 64), k.thread_id(Axis::X));
        let group = |copies| {
            (0..copies).for_each(|_| lds.direct_copy(input.buffer(256), thread * 4, 4));
            k.async_commit();
        };
        [1, 5].into_iter().for_each(group);
        k.async_wait(1);
        k.for_range(0, k.block_id(Axis::X), 1, &[], |_, _| {
            k.async_wait(1);
            k.when(k.block_id(Axis::Y).eq(0), || {
                lds.direct_copy(input.buffer(256), thread * 4, 4)
            });
            group(2);
            Vec::new()
        });
        [2, 1, 0]
            .into_iter()
            .for_each(|pending| k.async_wait(pending));
    });
    let text = rocke_lower::llvm_ir(
        &verified(&kernel, &emulator("gfx942")),
        &rocke_arch::Flavor::LLVM22,
    );
    let counts = text
        .split("s.waitcnt(i32 ")
        .skip(1)
        .map(|rest| rest.split_once(')').unwrap().0.parse::<u32>().unwrap());
    assert_eq!(
        counts
            .map(|packed| packed & 15 | packed >> 14 << 4)
            .collect::<Vec<_>>(),
        [5, 2, 4, 2, 0]
    );
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_wait_that_is_too_lax_is_found_at_its_line() {
    let error = launch(&emulator("gfx942"), ring(4, 2))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("vmcnt") && error.contains(file!()),
        "{error}"
    );
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn gfx950_widens_and_scales_every_mx_code() {
    use rocke_arch::Scalar::{Bf16, F8E4M3, F8E5M2, F32, I8};
    const FP4: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let fp4 = |code: u8| FP4[usize::from(code % 8)] * if code & 8 == 0 { 1.0 } else { -1.0 };
    let input: Vec<u8> = (0..=255).collect();
    for (from, to) in [(I8, Bf16), (I8, F16), (F8E4M3, Bf16), (F8E5M2, F16)] {
        let kernel = kernel(64, |k, input, output| {
            let lane = k.thread_id(Axis::X);
            let codes = input.offset(lane * 4).load(Type::Data(from, 4));
            // Only the exponent counts.
            let values = codes.widen_scaled(k.constant(F32, 0.375), to);
            output.offset(lane * values.ty().bytes()).store(values);
        });
        let values = |&code: &u8| match from {
            I8 => vec![fp4(code & 15), fp4(code >> 4)],
            _ => vec![from.decode(code.into())],
        };
        let expected = Vec::from_iter(input.iter().flat_map(values).map(|value| value / 4.0));
        for device in devices_with(Caps::SCALED_CONVERT) {
            let kernel = verified(&kernel, &device).optimize();
            let found = run::<_, u16>(&device, &kernel, 1, &input, expected.len());
            for (bits, expected) in found.into_iter().zip(&expected) {
                let found = to.decode(bits.into());
                assert!(found == *expected || found.is_nan() && expected.is_nan());
            }
        }
        assert!(refusal(kernel, "gfx942").contains("gfx942 has no `widen_scaled`"));
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn gfx950s_transposed_load_gives_each_lane_a_column() {
    let kernel = kernel(64, |k, input, output| {
        let (lane, lds) = (k.thread_id(Axis::X), k.lds(F16, 256));
        lds.offset(lane * 8)
            .store(input.offset(lane * 8).load(Type::Data(F16, 4)));
        k.barrier(Visibility::Lds);
        output
            .offset(lane * 8)
            .store(lds.offset(lane * 8).transposed_load(F16));
    });
    let expected: Vec<u16> = (0..256)
        .map(|at| at / 64 * 64 + at % 4 * 16 + at % 64 / 4)
        .collect();
    for device in devices_with(Caps::TRANSPOSED_LDS_READ) {
        let input: Vec<u16> = (0..256).collect();
        assert_eq!(
            run::<_, u16>(
                &device,
                &verified(&kernel, &device).optimize(),
                1,
                &input,
                256
            ),
            expected
        );
    }
    assert!(refusal(kernel, "gfx942").contains("gfx942 has no `transposed_load`"));
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn hints_change_no_result() {
    let kernel = kernel(64, |k, input, output| {
        let offset = k.thread_id(Axis::X) * 4;
        k.set_priority(3);
        let value = input
            .buffer(256)
            .buffer_load_with(offset, Type::I32, 4, CacheHint::Streaming);
        k.schedule_group(Kinds::GLOBAL_LOAD, 1);
        k.schedule_barrier(Kinds::VECTOR | Kinds::SCALAR);
        Counter::ALL
            .iter()
            .for_each(|&counter| k.wait_count(counter, 40));
        output
            .buffer(256)
            .buffer_store_with(offset, value + 1, 4, CacheHint::Streaming);
    });
    for device in devices_with(Caps::SCHEDULING) {
        assert_eq!(
            run::<_, i32>(
                &device,
                &verified(&kernel, &device).optimize(),
                1,
                &[6; 64],
                64
            ),
            [7; 64]
        );
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn each_counter_has_its_own_field() {
    let waits = [
        (
            "gfx942",
            ["vmcnt(17)", "vmcnt(18)", "lgkmcnt(3)", "lgkmcnt(4)"],
        ),
        (
            "gfx1100",
            ["vmcnt(17)", "vscnt null, 18", "lgkmcnt(3)", "lgkmcnt(4)"],
        ),
        (
            "gfx1201",
            ["loadcnt 0x11", "storecnt 0x12", "dscnt 0x3", "kmcnt 0x4"],
        ),
    ];
    let kernel = kernel(64, |k, _, _| {
        for (&counter, pending) in Counter::ALL.iter().zip([17, 18, 3, 4]) {
            k.wait_count(counter, pending);
            k.asm_effect("s_nop 0", &[]);
        }
    });
    for (arch, expected) in waits {
        let target = validate_arch(Some(arch)).unwrap();
        let assembly = Engine::new()
            .emit(&kernel.clone().into(), target, Stage::Asm)
            .unwrap();
        let found: Vec<_> = assembly
            .lines()
            .filter(|line| line.contains("s_wait"))
            .collect();
        assert!(
            found.len() == 4
                && found
                    .iter()
                    .zip(expected)
                    .all(|(line, end)| line.ends_with(end)),
            "{assembly}"
        );
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn assembly_runs_and_its_text_stays_text() {
    let text =
        "v_xor_b32 {0}, {2:s}, {1} ; \"$0\" ${{1}} \\22 %x # größer\n\tv_lshlrev_b32 {0}, 1, {0}";
    let kernel = kernel(32, |k, _, output| {
        let thread = k.thread_id(Axis::X);
        k.asm_effect(
            "; {0} {1} {2} {3}",
            &[output, output.buffer(thread), k.lds(I32, 1), thread.to(I16)],
        );
        output
            .element(I32, thread)
            .store(k.asm(text, I32, &[thread, thread + 5]));
    });
    let printed = kernel.to_string();
    let parsed: Kernel = printed.parse().unwrap();
    assert!(parsed.to_string() == printed && parsed.symbol(1) == text);
    for device in devices_where(|device| device.arch().vendor() == Vendor::Amd) {
        let found: Vec<i32> = run(
            &device,
            &verified(&parsed, &device).optimize(),
            1,
            &[0u8],
            32,
        );
        assert!(
            found
                .into_iter()
                .eq((0..32).map(|thread| (thread ^ 5) << 1)),
            "{}",
            device.name()
        );
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_hazard_in_assembly_is_repaired() {
    let text = "v_mov_b32 {0}, {1}\nv_mov_b32_dpp {0}, {0} row_mirror row_mask:0xf bank_mask:0xf";
    let kernel = kernel(64, |k, _, output| {
        let mirrored = k.asm(text, I32, &[k.lane_id()]);
        output.element(I32, k.lane_id()).store(mirrored);
    });
    // The emulator faults at a hazard.
    let device = emulator("gfx942");
    let found: Vec<i32> = run(
        &device,
        &verified(&kernel, &device).optimize(),
        1,
        &[0u8],
        64,
    );
    assert_eq!(found, Vec::from_iter((0..64).map(|lane| lane ^ 15)));
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn what_a_target_cannot_do_is_refused() {
    let asm = |text: &'static str| {
        move |k: &Builder| k.asm_effect(text, &[k.lane_id(), k.lane_id().to(I16)])
    };
    let copy = |k: &Builder, bytes| {
        let pointer = k.param(
            "p",
            rocke_arch::ParamKind::pointer(I32, rocke_arch::Access::Read),
        );
        k.lds(I32, 256)
            .direct_copy(pointer.buffer(4), k.lane_id(), bytes);
    };
    type Build<'a> = &'a dyn Fn(&Builder);
    let cases: [(Build<'_>, _, _); 9] = [
        (
            &|k| copy(k, 16),
            "gfx942",
            "copies 4 bytes a lane to LDS, not 16",
        ),
        (&|k| copy(k, 4), "gfx1201", "has no `direct_copy`"),
        (
            &|k| k.wait_count(Counter::Lds, 0),
            "sm_90",
            "has no `wait_count`",
        ),
        (&asm(""), "sm_90", "AMD assembly"),
        (&asm("{2}"), "gfx942", "none of the 2 values"),
        (&asm("{0"), "gfx942", "no partner"),
        (&asm("{0} {0:s}"), "gfx942", "pass the value twice"),
        (&asm("{1:s}"), "gfx942", "takes 32 bits"),
        (&asm("\0"), "gfx942", "cannot hold"),
    ];
    for (build, arch, expected) in cases {
        let error = refusal(kernel(64, |k, _, _| build(k)), arch);
        assert!(error.contains(expected), "{error}");
    }
    let error = Engine::new().load(
        kernel(64, |k, _, _| k.asm_effect("v_frobnicate", &[])),
        &emulator("gfx942"),
    );
    assert!(
        error
            .unwrap_err()
            .to_string()
            .contains("invalid instruction")
    );
}

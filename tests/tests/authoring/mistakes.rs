//! Mistakes that would pass in silence on a GPU, and the correct kernels that look like them.

use rocke::emu::FaultKind;
use rocke::ir::typed::{Ptr, Writable};
use rocke::ir::{AtomicOp, Ordering, Scope};
use rocke::kernels::tile::reduce_lanes;
use rocke::prelude::*;
use rocke::{Error, Scalar};

use crate::{complaint, load};

/// Each kernel here takes 512 floats, which count from 1, and a number.
type Sample = Definition<(*mut f32, i32)>;

pub fn emulators() -> Vec<Device> {
    let mut seen = std::collections::HashSet::new();
    let mut emulators = rocke_tests::devices_where(|device| device.emulator().is_some());
    emulators.retain(|device| seen.insert(device.arch().isa()));
    emulators
}

fn gfx942() -> Arch {
    rocke::arch::validate_arch(Some("gfx942")).unwrap().arch()
}

fn run(kernel: &Sample, device: &Device, n: i32) -> Result<Vec<f32>, Error> {
    let mut x = device.upload(&(1..=512u16).map(f32::from).collect::<Vec<_>>())?;
    load(kernel, device).launch(&device.default_stream(), [1; 3], (&mut x, n))?;
    Ok(x.to_vec()?)
}

/// The first line below the caller's that ends with a `blamed` comment.
#[track_caller]
fn next_blamed_line() -> u32 {
    let caller = std::panic::Location::caller().line();
    let mut lines = (1..).zip(include_str!("mistakes.rs").lines());
    let found = lines.find(|&(line, text)| line > caller && text.ends_with("// blamed"));
    found.expect("a line is marked").0
}

/// The emulator's finding, which must point at `line` of this file.
#[track_caller]
fn fault(kernel: &Sample, device: &Device, n: i32, line: u32) -> FaultKind {
    let error = run(kernel, device, n)
        .err()
        .unwrap_or_else(|| panic!("no fault on {}", device.name()));
    let Error::Fault {
        fault,
        at: Some(at),
        ..
    } = &error
    else {
        panic!("{error}")
    };
    assert!(
        at.contains(&format!("mistakes.rs:{line}:")),
        "on {}: {error}",
        device.name()
    );
    fault.kind.clone()
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn waves_race_in_global_memory_unless_a_barrier_parts_them() -> Result<(), Error> {
    let line = next_blamed_line();
    let halve = |barrier: Option<Visibility>| {
        kernel!("halve", 256, |k, x: *mut f32, n: i32| {
            let t = k.thread_id(Axis::X);
            x.store(t, x.load(t) * 0.5); // blamed
            barrier
                .into_iter()
                .for_each(|visibility| k.barrier(visibility));
            k.when(t.eq(0), || x.store(n, x.load(n) - 1.0));
        })
    };
    for device in emulators() {
        assert!(matches!(
            fault(&halve(None), &device, 200, line),
            FaultKind::WaveRace { other_wave: 0, .. }
        ));
        assert_eq!(
            run(&halve(None), &device, 20)?[20],
            9.5,
            "a wave is in order with itself"
        );
        assert_eq!(run(&halve(Some(Visibility::All)), &device, 200)?[200], 99.5);
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_write_races_with_another_waves_read_or_write() {
    let line = next_blamed_line();
    let shift = kernel!("shift", 256, |k, x: *mut f32, n: i32| {
        let t = k.thread_id(Axis::X);
        k.when(t.ne(n), || x.store(t % n, x.load(t + 256 - n % 256))); // blamed
    });
    for device in emulators() {
        // All the waves write the first 64 places, and then each reads the place after its last.
        for n in [64, 511] {
            assert!(matches!(
                fault(&shift, &device, n, line),
                FaultKind::WaveRace { .. }
            ));
        }
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn waves_may_share_a_word_store_one_value_and_signal_with_atomics() -> Result<(), Error> {
    let neighbours = kernel!("neighbours", 256, |k, x: *mut f32, _n: i32| {
        let halves = Ptr::<f16, Writable>::new(x.dynamic());
        let t = k.thread_id(Axis::X);
        halves.store(t + 1, halves.load(t + 1) * 0.5);
    });
    let same = kernel!("same", 256, |k, x: *mut f32, n: i32| {
        x.store(0, 7.0);
        x.store(k.thread_id(Axis::X) + 1, x.load(n));
    });
    let last_wave = kernel!("last_wave", 256, |k, x: *mut f32, _n: i32| {
        let count = k.lds::<i32>(1);
        let t = k.thread_id(Axis::X);
        k.when(t.eq(0), || count.store(0, 0));
        k.barrier(Visibility::Lds);
        x.store(t, 2.0);
        let before = count.atomic(AtomicOp::Add, 1, Ordering::AcqRel, Scope::Workgroup);
        k.when(before.eq(255), || {
            x.store(300, x.load(0) + x.load(100) + x.load(255))
        });
    });
    for device in emulators() {
        run(&neighbours, &device, 0)?;
        assert_eq!(run(&same, &device, 0)?[..257], [7.0; 257]);
        assert_eq!(run(&last_wave, &device, 0)?[300], 6.0);
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn atomics_race_with_another_waves_plain_write_whichever_runs_first() -> Result<(), Error> {
    let count = |barrier: Option<Visibility>| {
        kernel!("count", 256, |k, x: *mut f32, n: i32| {
            k.when(k.thread_id(Axis::X).eq(n), || x.store(0, 0.0));
            barrier
                .into_iter()
                .for_each(|visibility| k.barrier(visibility));
            for _ in 0..2 {
                x.atomic(AtomicOp::Add, 1.0, Ordering::Relaxed, Scope::Device);
            }
        })
    };
    let last_resets = kernel!("last_resets", 256, |k, x: *mut f32, _n: i32| {
        let before = x.atomic(AtomicOp::Add, 1.0, Ordering::AcqRel, Scope::Device);
        k.when(before.eq(256.0), || x.store(0, 0.0));
    });
    for device in emulators() {
        for clearing_thread in [0, 255] {
            let error = run(&count(None), &device, clearing_thread).unwrap_err();
            let is_race = matches!(&error, Error::Fault { fault, .. } if matches!(fault.kind, FaultKind::WaveRace { .. }));
            assert!(is_race, "on {}: {error}", device.name());
            assert_eq!(
                run(&count(Some(Visibility::All)), &device, clearing_thread)?[0],
                512.0
            );
        }
        assert_eq!(run(&last_resets, &device, 0)?[0], 0.0);
    }
    Ok(())
}

#[test]
fn the_verifier_refuses_what_is_sure_to_diverge() {
    // Each use must stay on one line, and rustfmt does not break those in braces.
    macro_rules! refused {
        ($message:literal, $block:expr, |$k:ident, $t:ident, $n:ident| $body:expr) => {
            let kernel = kernel!("diverges", $block, |$k, $n: i32| {
                let $t = $k.thread_id(Axis::X);
                _ = $n;
                $body;
            });
            let found = complaint(&kernel, line!());
            assert!(found.contains($message), "{found}");
        };
    }
    let arch = gfx942();
    let lds = Visibility::Lds;
    refused! { "36 of the 64 lanes of wave 1", 256, |k, t, n| k.when(t.lt(100), || k.barrier(lds)) }
    refused! { "wave 0 reaches it without wave 2", 256, |k, t, n| k.when(t.lt(128), || k.barrier(lds)) }
    refused! { "wave 2 reaches", 256, |k, t, n| k.when((t / 64).ge(2) & n.gt(0), || k.barrier(lds)) }
    refused! { "16 of", [16, 4], |k, _t, n| k.when(k.thread_id(Axis::Y).eq(3), || k.barrier(lds)) }
    let line = next_blamed_line();
    let strided = kernel!("strided", 256, |k, x: *const f32| {
        k.for_range(
            k.thread_id(Axis::X),
            k.constant::<i32>(320),
            256,
            (),
            |i, ()| {
                reduce_workgroup(arch, ReduceOp::Sum, x.load(i)); // blamed
            },
        );
    });
    let found = complaint(&strided, line);
    assert!(
        found.contains("wave 0 reaches it without wave 1 in the last round"),
        "{found}"
    );
    let line = next_blamed_line();
    let most = kernel!("most", 64, |k, x: f32| {
        k.when(k.lane_id().lt(20), || {
            _ = reduce_lanes(arch, ReduceOp::Max, x.dynamic(), 32); // blamed
        });
    });
    let found = complaint(&most, line);
    assert!(
        found.contains("lane 23 of its wave, which is inactive because of the branch"),
        "{found}"
    );
    refused! { "reads lane 40", 64, |k, t, n| k.when(t.lt(20) & t.lt(n), || _ = t.shuffle(40)) }
    refused! { "not a whole number of waves", 48, |k, t, n| t.shuffle_xor(16) }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn what_may_be_right_is_left_to_the_emulator() -> Result<(), Error> {
    for device in emulators() {
        let arch = device.arch();
        let line = next_blamed_line();
        let sum = kernel!("sum", 256, |k, x: *mut f32, n: i32| {
            let t = k.thread_id(Axis::X);
            let total = k.for_range(t, n, 256, k.constant::<f32>(0), |i, total| {
                total + reduce_workgroup(arch, ReduceOp::Sum, x.load(i)) // blamed
            });
            k.barrier(Visibility::All);
            x.store(t, total);
        });
        assert_eq!(run(&sum, &device, 512)?[0], 131328.0);
        for (n, why) in [(320, "reaches it less often"), (500, "does not reach it")] {
            let found = fault(&sum, &device, n, line);
            assert!(
                matches!(&found, FaultKind::DivergentBarrier(reason) if reason.contains(why)),
                "{found}"
            );
        }

        let early = kernel!("early", 256, |k, _x: *mut f32, n: i32| {
            k.when(k.thread_id(Axis::X).lt(n), || k.barrier(Visibility::All));
            k.barrier(Visibility::All);
        });
        let found = fault(&early, &device, 128, line!() - 3);
        assert!(
            found.to_string().contains("reaches it less often"),
            "{found}"
        );
        for n in [0, 256] {
            run(&early, &device, n)?;
        }

        let line = next_blamed_line();
        let most = kernel!("most", 64, |k, x: *mut f32, n: i32| {
            let t = k.thread_id(Axis::X);
            k.when(t.lt(n), || {
                let value = (-x.load(t)).dynamic();
                let most = reduce_lanes(arch, ReduceOp::Max, value, 16); // blamed
                x.store(t, most.typed());
            });
        });
        assert_eq!(
            fault(&most, &device, 20, line),
            FaultKind::InactiveLane { lane: 23 }
        );
        assert_eq!(run(&most, &device, 32)?[31], -17.0);
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn divergence_that_harms_nothing_is_valid() -> Result<(), Error> {
    for device in emulators() {
        let kernel = kernel!("harmless", 256, |k, x: *mut f32, n: i32| {
            let t = k.thread_id(Axis::X);
            k.when(t.lt(256), || k.barrier(Visibility::Lds));
            k.when(t.lt(0), || k.barrier(Visibility::Lds));
            k.for_range(t, k.constant::<i32>(512), 256, (), |_, ()| {
                k.barrier(Visibility::Lds)
            });
            k.for_range(t, k.constant::<i32>(320), 256, (), |i, ()| {
                k.when(i.lt(n), || k.barrier(Visibility::Lds))
            });
            k.when((t + 2).cast::<bool>(), || k.barrier(Visibility::Lds));
            k.when(t.ge(n), || {
                k.for_range(t, k.constant::<i32>(257), 256, (), |i, ()| {
                    _ = i.shuffle_xor(1)
                })
            });
            k.when(t.lt(20), || x.store(t, x.load(t).shuffle_xor(3)));
        });
        assert_eq!(
            run(&kernel, &device, 256)?[16..21],
            [20.0, 19.0, 18.0, 17.0, 21.0]
        );
    }
    Ok(())
}

/// Lanes 16 to 19 would read inactive ones, but they have left the loop by the round that shuffles.
#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_shuffle_is_not_judged_by_lanes_that_have_left_its_loop() -> Result<(), Error> {
    let kernel = kernel!("late", 64, |k, x: *mut f32, _n: i32| {
        let t = k.thread_id(Axis::X);
        k.when(t.lt(20), || {
            let rounds = t.lt(16).cast::<i32>() + 1;
            let swap = |round: Val<i32>, mask| {
                k.when(round.eq(1), || x.store(t, x.load(t).shuffle_xor(mask)))
            };
            k.for_range(0, rounds, 1, (), |round, ()| swap(round, 4));
            k.repeat(k.constant::<i32>(0), |round| {
                swap(round, 8);
                ((round + 1).lt(rounds), round + 1)
            });
        });
    });
    for device in emulators() {
        assert_eq!(run(&kernel, &device, 0)?[14..18], [3.0, 4.0, 17.0, 18.0]);
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn waves_may_meet_at_different_barriers_if_their_totals_agree() -> Result<(), Error> {
    let lds = Visibility::Lds;
    let sides = kernel!("sides", 256, |k, x: *mut f32, n: i32| {
        let passed = k.lds::<f32>(128);
        let t = k.thread_id(Axis::X);
        k.when(t.ge(128), || {
            passed.store(t - 128, x.load(t));
            k.for_range(0, n, 1, (), |_, ()| k.barrier(lds));
        });
        k.when(t.lt(128), || {
            k.barrier(lds);
            x.store(t, passed.load(t));
        });
    });
    let line = line!() - 7;
    let made_up = kernel!("made_up", 256, |k, _x: *mut f32, n: i32| {
        let t = k.thread_id(Axis::X);
        k.for_range(t, k.constant::<i32>(320), 256, (), |_, ()| k.barrier(lds));
        k.when(t.ge(64), || k.barrier(lds));
        k.when(t.lt(100) & t.lt(n), || k.barrier(lds));
        k.when(t.ge(n), || k.barrier(lds));
    });
    for device in emulators() {
        assert_eq!(run(&sides, &device, 1)?[..2], [129.0, 130.0]);
        assert!(matches!(
            fault(&sides, &device, 2, line),
            FaultKind::DivergentBarrier(_)
        ));
        run(&made_up, &device, 64)?;
    }
    Ok(())
}

/// The waves that run behind find the flag cleared, and so skip the two barriers that make up the totals.
#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn staggered_waves_may_load_different_values_from_one_address() -> Result<(), Error> {
    let lds = Visibility::Lds;
    let kernel = kernel!("flagged", 128, |k, x: *mut f32, _n: i32| {
        let flag = k.lds::<i32>(1);
        let t = k.thread_id(Axis::X);
        k.when(t.eq(0), || flag.store(0, 1));
        k.barrier(lds);
        k.when(t.ge(64), || (0..2).for_each(|_| k.barrier(lds)));
        k.when(flag.load(0).ne(0), || {
            k.barrier(lds);
            k.when(t.eq(0), || flag.store(0, 0));
            k.barrier(lds);
            x.store(t, 0.0);
        });
    });
    for device in emulators() {
        assert_eq!(run(&kernel, &device, 0)?[63..65], [0.0, 65.0]);
    }
    Ok(())
}

#[test]
fn the_verifier_refuses_a_stagger_that_is_never_made_up() {
    let unclosed = kernel!("unclosed", 512, |k, n: i32| {
        k.when(k.thread_id(Axis::X).ge(256), || k.barrier(Visibility::Lds));
        k.for_range(0, n, 1, (), |_, ()| k.barrier(Visibility::Lds));
    });
    let found = complaint(&unclosed, line!() - 3);
    assert!(
        found.contains("wave 4 reaches it without wave 0 because of the branch"),
        "{found}"
    );
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn an_atom_needs_every_lane() -> Result<(), Error> {
    for device in emulators() {
        let atom = device
            .arch()
            .atoms()
            .iter()
            .find(|atom| atom.a == Scalar::F16)
            .unwrap();
        let line = next_blamed_line();
        let product = |limit: Option<i32>| {
            kernel!("atom", 64, |k, x: *mut f32, n: i32| {
                let a = k.constant::<f16>(1).splat(atom.a_layout.slots()).dynamic();
                let c = k
                    .constant::<f32>(0)
                    .splat(atom.acc_layout.slots())
                    .dynamic();
                let t = k.thread_id(Axis::X);
                let multiply = || x.store(t, k.matrix(atom, a, a, c).at(0).typed::<f32>()); // blamed
                k.when(t.lt(limit.map_or(n, |limit| k.constant(limit))), multiply);
            })
        };
        assert_eq!(run(&product(None), &device, 64)?[63], atom.k as f32);
        assert_eq!(
            fault(&product(None), &device, 20, line),
            FaultKind::InactiveLane { lane: 20 }
        );
        assert!(matches!(
            Engine::new().load_typed(&product(Some(20)), &device),
            Err(Error::Verify(_))
        ));
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_direct_copy_has_one_pointer_and_fits_its_allocation() -> Result<(), Error> {
    let line = next_blamed_line();
    let kernel = kernel!("copy", 64, |k, x: *mut f32, n: i32| {
        let lds = k.lds::<f32>(80);
        let t = k.thread_id(Axis::X);
        let to = lds.at(n.lt(0).select(t / 32, n)).dynamic();
        to.direct_copy(x.dynamic().buffer(256), (t * 4).dynamic(), 4); // blamed
        k.async_commit();
        k.async_wait(0);
        x.store(t + 64, lds.load(t + n));
    });
    let device = Device::open(Some("emu:gfx942"))?;
    assert_eq!(run(&kernel, &device, 16)?[127], 64.0);
    let outside = FaultKind::OutsideAllocation {
        offset: 320,
        bytes: 4,
        size: 320,
    };
    assert_eq!(fault(&kernel, &device, 17, line), outside);
    assert_eq!(
        fault(&kernel, &device, -1, line),
        FaultKind::DivergentPointer {
            offset: 4,
            first_offset: 0
        }
    );
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn an_access_to_lds_stays_in_its_own_allocation() -> Result<(), Error> {
    let line = next_blamed_line();
    let kernel = kernel!("two", 256, |k, x: *mut f32, n: i32| {
        let [first, second] = [(); 2].map(|()| k.lds::<f32>(256));
        let t = k.thread_id(Axis::X);
        first.store(t, x.load(t));
        second.store(t, x.load(t + 256));
        k.barrier(Visibility::All);
        k.for_range(
            0,
            k.constant::<i32>(2),
            1,
            (first, second),
            |round, (now, next)| {
                let value = now.load(round.eq(n & 1).select(n >> 1, t)); // blamed
                x.store(round * 256 + t, value);
                (next, now)
            },
        );
    });
    for device in emulators() {
        assert_eq!(run(&kernel, &device, 2 * 255)?[255..257], [256.0, 257.0]);
        for (n, offset) in [(2 * 256, 1024), (2 * 256 + 1, 1024), (-2, -4), (-1, -4)] {
            assert_eq!(
                fault(&kernel, &device, n, line),
                FaultKind::OutsideAllocation {
                    offset,
                    bytes: 4,
                    size: 1024
                }
            );
        }
    }
    Ok(())
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_vector_access_keeps_its_promised_alignment() -> Result<(), Error> {
    let global_line = next_blamed_line();
    let global = kernel!("global", 1, |_k, x: *mut f32, n: i32| {
        x.store(8, x.load_vector(n, 4)); // blamed
    });
    let stored_line = next_blamed_line();
    let stored = kernel!("stored", 1, |k, x: *mut f32, n: i32| {
        x.store(n, k.constant::<f32>(0).splat(4)); // blamed
    });
    let shared_line = next_blamed_line();
    let shared = kernel!("lds", 1, |k, _x: *mut f32, n: i32| {
        k.lds::<i32>(16).store(n, n.splat(4)); // blamed
    });
    let buffer_line = next_blamed_line();
    let buffer = kernel!("buffer", 1, |_k, x: *mut f32, n: i32| {
        let buffer = x.dynamic().buffer(24);
        buffer.buffer_store((n * 4).dynamic(), n.splat(4).dynamic(), 16); // blamed
    });
    for device in emulators() {
        for (kernel, line) in [
            (&global, global_line),
            (&stored, stored_line),
            (&shared, shared_line),
            (&buffer, buffer_line),
        ] {
            assert_eq!(
                fault(kernel, &device, 1, line),
                FaultKind::Misaligned {
                    align: 16,
                    excess: 4
                }
            );
            run(kernel, &device, 0)?;
        }
        run(&buffer, &device, 7)?;
        let straddles = FaultKind::StraddlesBuffer {
            offset: 16,
            bytes: 16,
            size: 24,
        };
        assert_eq!(fault(&buffer, &device, 4, buffer_line), straddles);

        // It is the address that counts, and not the index.
        let x = device.upload(&[0.0; 16])?;
        let stream = device.default_stream();
        let global = load(&stored, &device);
        global.launch(&stream, [1; 3], (&mut x.slice(1..)?, 3))?;
        assert!(matches!(
            global.launch(&stream, [1; 3], (&mut x.slice(1..)?, 0)),
            Err(Error::Fault { .. })
        ));
    }
    Ok(())
}

/// Here an assertion depends on what the kernel has stored, so the rehearsal does all the work too.
#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_rehearsal_sees_its_own_stores_and_leaves_none() -> Result<(), Error> {
    let line = next_blamed_line();
    let kernel = kernel!("chase", 1, |k, x: *mut f32, n: i32| {
        x.at(3).atomic(
            AtomicOp::Add,
            n.cast::<f32>(),
            Ordering::Relaxed,
            Scope::Device,
        );
        k.barrier(Visibility::All);
        let index = x.load(3).cast::<i32>();
        x.store(8, x.load_vector(index, 4) + x.load(0)); // blamed
    });
    for device in emulators() {
        assert_eq!(
            run(&kernel, &device, 12)?[3..9],
            [16.0, 5.0, 6.0, 7.0, 8.0, 18.0]
        );
        assert_eq!(
            fault(&kernel, &device, 2, line),
            FaultKind::Misaligned {
                align: 16,
                excess: 8
            }
        );
    }
    Ok(())
}

#[test]
fn a_kernel_whose_promises_are_proved_is_not_rehearsed() {
    let saxpy = kernel!(
        "saxpy",
        256,
        |k, a: f32, x: &[f32], y: Aligned<*mut f32>| {
            let i = k.global_id(Axis::X);
            y.store(4 * i, a * x.load(i) + y.load_vector(4 * i, 4));
        }
    );
    assert!(
        rocke::ir::verify((**saxpy.kernel()).clone(), gfx942())
            .unwrap()
            .optimize()
            .asserting()
            .is_none()
    );
}

#[test]
fn nothing_is_written_through_a_read_only_parameter() {
    let line = next_blamed_line();
    let kernel = kernel!("sneaky", 1, |k, x: *const f32, n: i32| {
        k.for_range(0, n, 1, x, |_, x| {
            Ptr::<f32, Writable>::new(x.dynamic()).store(n, 1.0); // blamed
            x.at(1)
        });
    });
    assert!(complaint(&kernel, line).contains("writes through `x`, which is read-only"));
}

#[test]
fn operators_on_integers_mean_what_they_do_in_rust() -> Result<(), Error> {
    macro_rules! results {
        ($a:expr, $b:expr) => {
            [
                $a >> 1,
                $a >> $b,
                $a << $b,
                $a / $b,
                $a % $b,
                $b / $a,
                $a.min($b),
                $a.max($b),
                !$a,
                -$a,
            ]
        };
    }
    let kernel =
        kernel!("signs", 1, |_k,
                             a: i32,
                             b: i32,
                             narrow: i8,
                             wide: i64,
                             out: &mut [i32]| {
            let others = [
                (narrow >> 2).cast(),
                (wide >> 40).cast(),
                a.cast::<i8>().cast(),
                a.lt(b).cast(),
                a.lshr(1),
            ];
            (0..)
                .zip(results!(a, b).into_iter().chain(others))
                .for_each(|(index, value)| out.store(index, value));
        });
    for device in crate::devices() {
        for (a, b) in [(-256i32, 3i32), (-7, 2), (1000, 5)] {
            let mut out = device.alloc(15)?;
            load(&kernel, &device).launch_over(
                &device.default_stream(),
                1,
                (a, b, -100, -5 << 40, &mut out),
            )?;
            let others = [
                -25,
                -5,
                a as i8 as i32,
                i32::from(a < b),
                (a as u32 >> 1) as i32,
            ];
            assert_eq!(out.to_vec()?, [&results!(a, b)[..], &others].concat());
        }
    }
    Ok(())
}

#[test]
fn floats_round_as_in_pytorch_and_cast_as_in_rust() -> Result<(), Error> {
    let kernel = kernel!("rounds", 32, |k, x: &[f32], out: &mut [f32]| {
        let i = k.global_id(Axis::X);
        let value = x.load(i);
        let results = [
            value.round(),
            value.cast::<i32>().cast(),
            value.cast::<i8>().cast(),
        ];
        (0..)
            .zip(results)
            .for_each(|(place, result)| out.store(3 * i + place, result));
    });
    let x = [
        2.5f32,
        -2.5,
        0.5,
        0.49999997,
        -0.25,
        8388609.0,
        3e9,
        -300.7,
        f32::NEG_INFINITY,
    ];
    let expected =
        x.map(|x| [x.round_ties_even(), x as i32 as f32, f32::from(x as i8)].map(f32::to_bits));
    for device in crate::devices() {
        let mut out = device.alloc(3 * x.len())?;
        load(&kernel, &device).launch_over(
            &device.default_stream(),
            x.len(),
            (&device.upload(&x)?, &mut out),
        )?;
        assert_eq!(
            Vec::from_iter(out.to_vec()?.into_iter().map(f32::to_bits)),
            expected.as_flattened()
        );
    }
    Ok(())
}

#[test]
fn a_number_is_not_wrapped_in_silence() {
    let wide = kernel!("wide", 1, |_k, n: i32| _ = n * (1i64 << 32));
    assert!(complaint(&wide, line!() - 1).contains("4294967296 does not fit in i32"));
    let signed = kernel!("signed", 1, |_k, n: i8| _ = n.lt(200));
    assert!(complaint(&signed, line!() - 1).contains("200 would be -56"));
    let left = kernel!("left", 1, |_k, n: i32| {
        _ = 3_000_000_000u32 / n.to(Scalar::I32);
    });
    assert!(complaint(&left, line!() - 2).contains("would be -1294967296"));
    let masks = kernel!("masks", 1, |_k, n: i8| _ = (n & 0xf0).ult(200));
    assert!(rocke::ir::verify((**masks.kernel()).clone(), gfx942()).is_ok());
}

/// Taken for a caller's own, the library's kernels are rehearsed too. So they keep their promises, and the assertions
/// hold up on large kernels that are right.
#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn the_librarys_kernels_pass_their_rehearsals() -> Result<(), Error> {
    let engine = Engine::new();
    for device in emulators() {
        for (family, settings) in [
            ("gemm", "m=70 n=136 k=200"),
            (
                "attention",
                "batch=1 heads=2 queries=70 keys=90 head_size=64 causal=true",
            ),
            ("softmax", "rows=3 cols=5000"),
            ("top_k", "rows=2 cols=3000 k=5"),
        ] {
            // Each of these graphs is one operator.
            let graph = rocke::SizedGraph::family(family, settings.split(' '))?;
            let mut dispatch = rocke::kernels::Dispatch::default();
            graph
                .schedule
                .plan_with(&graph.sizes, device.arch().into(), |operator| {
                    dispatch = operator.dispatch(device.arch().into())?;
                    Ok(dispatch.clone())
                })?;
            for launch in &mut dispatch.launches {
                launch.spec =
                    rocke::kernels::Spec::authored(device.arch(), launch.spec.build().into())?;
            }
            let library = engine.family(family, settings.split(' '), &device)?;
            let inputs = library.example_inputs(0)?;
            let expected = library.run(&inputs)?;

            let inputs = inputs
                .iter()
                .map(|it| device.upload(it.bytes()))
                .collect::<Result<Vec<_>, _>>()?;
            let outputs = expected
                .iter()
                .map(|it| device.alloc(it.bytes().len()))
                .collect::<Result<Vec<_>, _>>()?;
            let [inputs, outputs] =
                [&inputs, &outputs].map(|buffers| buffers.iter().collect::<Vec<_>>());
            engine
                .launches(dispatch, &device)?
                .run(&device.default_stream(), &inputs, &outputs)?;
            assert!(
                outputs[0].to_vec()? == expected[0].bytes(),
                "{family} on {}",
                device.name()
            );
        }
    }
    Ok(())
}

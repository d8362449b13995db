//! Staggered ("ping-pong") barriers, which a compiler must neither merge, move nor run in waves that skip them.

use rocke::ir::verify;
use rocke::prelude::*;
use rocke_runtime::{Cache, CompileError, Compiler};

use crate::support::target;

/// Two halves of a workgroup add to the same sums in LDS by turns, the second half one barrier behind the first.
/// Each half reads what the other has just written, so the result is right only if the stagger holds.
fn ping_pong(is_scalar: bool, visibility: Visibility) -> Definition<(*mut f32, i32)> {
    kernel!("ping_pong", 512, |k, x: *mut f32, n: i32| {
        let (sums, t) = (k.lds::<f32>(256), k.thread_id(Axis::X));
        let half = if is_scalar {
            (t / 256).first_lane()
        } else {
            t / 256
        };
        let slot = (t + half * 64) % 256;
        k.when(half.eq(0), || sums.store(t, x.load(t)));
        k.barrier(visibility);
        k.when(half.eq(1), || k.barrier(visibility));
        k.for_range(0, n, 1, (), |_, ()| {
            sums.store(slot, sums.load(slot) * 2.0 + half.cast::<f32>());
            k.barrier(visibility);
            k.barrier(visibility);
        });
        k.when(half.eq(0), || k.barrier(visibility));
        x.store(t, sums.load(t % 256));
    })
}

/// On each generation that `compiler` serves.
pub fn waves_pass_data_through_lds(compiler: &Compiler) {
    let engine = Engine::with_cache(Cache::in_memory(compiler.clone()));
    let input: Vec<_> = (1..=512u16).map(f32::from).collect();
    // Each of three rounds takes `x` to `4 x + 1`.
    let expected: Vec<_> = (0..512).map(|t| input[t % 256] * 64.0 + 21.0).collect();
    for id in ["gfx942", "gfx950", "gfx1100", "gfx1201"] {
        if id != "gfx942"
            && matches!(
                compiler.backend(target(id)),
                Err(CompileError::NoCompiler { .. })
            )
        {
            continue;
        }
        let device = Device::open(Some(&format!("emu:{id}"))).unwrap();
        for is_scalar in [false, true] {
            for visibility in [Visibility::Lds, Visibility::All] {
                let kernel = engine
                    .load_typed(&ping_pong(is_scalar, visibility), &device)
                    .unwrap();
                let mut x = device.upload(&input).unwrap();
                let launched = kernel.launch(&device.default_stream(), [1; 3], (&mut x, 3));
                launched.unwrap_or_else(|error| panic!("on {id}: {error}"));
                assert_eq!(x.to_vec().unwrap(), expected, "on {id}");
            }
        }
    }
}

#[test]
fn nvidia_needs_every_thread_at_the_same_barrier() {
    let kernel = ping_pong(false, Visibility::Lds);
    let error = verify((**kernel.kernel()).clone(), target("sm_90").arch()).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("256 of the workgroup's 512 threads reach it"),
        "{error}"
    );
}

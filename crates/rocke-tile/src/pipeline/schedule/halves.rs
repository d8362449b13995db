//! What the ping-pong schedules share: the *late* half of the waves runs one barrier behind the
//! early half.

use rocke_arch::{Arch, Caps};
use rocke_ir::{Builder, Val};

use super::State;
use crate::workgroup::{first_thread, pin_schedule, threads_of};

/// Whether the workgroup has two halves, whose waves may wait at different barriers.
pub(super) fn has_halves(k: &Builder) -> bool {
    let suits = |arch: Arch| arch.has(Caps::SCHEDULING) && threads_of(k) >= 2 * arch.wave_size();
    k.arch().is_some_and(suits)
}

pub(super) fn is_late(k: &Builder) -> Val<'_> {
    first_thread(k).ge(threads_of(k) / 2)
}

/// Ends a wave's turn at one kind of work. No instruction may move into the other's.
pub(super) fn take_turns(state: &State<'_, '_>) {
    pin_schedule(state.k());
    state.barrier();
    pin_schedule(state.k());
}

/// After the loop, brings the halves back into step, and waits for the copies from past its end.
pub(super) fn rejoin(state: &State<'_, '_>) {
    let k = state.k();
    k.when(!is_late(k), || state.barrier());
    state.wait_for_copies(0);
}

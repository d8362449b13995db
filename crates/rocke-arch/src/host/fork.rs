//! A gate that makes `fork` wait until no other thread is changing data that the child will need.
//!
//! A child has only the thread that forked. A lock that another thread held stays locked in it for ever, over data
//! that may be half changed. Data that cannot be rebuilt, such as the emulator's memory, is therefore changed only
//! while [holding off](holding_off) forks. Caches use the runtime's `ForkSafe` instead, which is free until a fork.
//!
//! The runtime gives [`prepare`] and [`finish`] to `pthread_atfork`.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Read by those who hold off forks, and written across one.
static GATE: RwLock<()> = RwLock::new(());
static WAITING_FORKS: AtomicU32 = AtomicU32::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);

// These have no destructors, so they still work while a thread's other locals are being dropped.
thread_local! {
    static HOLD: Cell<Option<ManuallyDrop<RwLockReadGuard<'static, ()>>>> = const { Cell::new(None) };
    static FORKING: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, ()>>>> = const { Cell::new(None) };
}

/// Runs `work`, and makes any fork wait for its end or its next [`checkpoint`](super::checkpoint). Calls may nest.
///
/// `work` must not wait for anything that is outside such a call: a `ForkSafe` lock, a process or Python's GIL.
pub fn holding_off<T>(work: impl FnOnce() -> T) -> T {
    let _restore = Restore(set_hold(true));
    work()
}

/// Runs a part of [`holding_off`]'s work during which the process may fork after all.
pub fn allowing<T>(work: impl FnOnce() -> T) -> T {
    let _restore = Restore(set_hold(false));
    work()
}

pub(super) fn is_held_off() -> bool {
    let hold = HOLD.take();
    let is_held = hold.is_some();
    HOLD.set(hold);
    is_held
}

/// Lets a fork that is waiting go ahead.
pub(super) fn give_way() {
    if WAITING_FORKS.load(Relaxed) > 0 {
        allowing(|| ());
    }
}

/// Gives what it was before.
fn set_hold(is_wanted: bool) -> bool {
    let hold = HOLD.take().map(ManuallyDrop::into_inner);
    let was_held = hold.is_some();
    if is_wanted {
        let hold = hold.unwrap_or_else(|| GATE.read().unwrap_or_else(PoisonError::into_inner));
        HOLD.set(Some(ManuallyDrop::new(hold)));
    }
    was_held
}

struct Restore(bool);

impl Drop for Restore {
    fn drop(&mut self) {
        set_hold(self.0);
    }
}

/// How many forks lie between the first process and this one.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Waits until no thread holds off forks, and keeps it so until this thread calls [`finish`].
pub fn prepare() {
    WAITING_FORKS.fetch_add(1, Relaxed);
    FORKING.set(Some(ManuallyDrop::new(
        GATE.write().unwrap_or_else(PoisonError::into_inner),
    )));
}

/// Ends what [`prepare`] began, on one side of the fork.
pub fn finish(is_child: bool) {
    if is_child {
        GENERATION.fetch_add(1, Relaxed);
        WAITING_FORKS.store(0, Relaxed);
    } else {
        WAITING_FORKS.fetch_sub(1, Relaxed);
    }
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

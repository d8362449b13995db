//! Work on several threads, with no pool to outlive a call or to be lost in a fork.

use std::cell::RefCell;
use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use super::{POLL_INTERVAL, checkpoint, fork};

thread_local! {
    /// On a helper thread, whether the thread that started it has unwound.
    static ABANDONED: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

pub(super) fn is_abandoned() -> bool {
    let is_set = |flag: &RefCell<Option<Arc<AtomicBool>>>| {
        flag.borrow().as_ref().is_some_and(|it| it.load(Relaxed))
    };
    ABANDONED.try_with(is_set).unwrap_or(false)
}

/// The cores that this process may use, after its affinity mask and its cgroup's quota.
pub fn cores() -> usize {
    // A `LazyLock` that another thread was filling at a fork would hang the child.
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        CORES.store(
            thread::available_parallelism().map_or(1, NonZero::get),
            Relaxed,
        );
    }
    CORES.load(Relaxed)
}

/// Runs `work` once on each of `threads` threads, one of which is the caller's.
///
/// They must share out the work among themselves, since a thread may fail to start. If the caller is interrupted,
/// the others stop at their next [`checkpoint`]. If it is [holding off forks](fork::holding_off), so do they.
pub fn on_threads(threads: usize, work: impl Fn() + Sync) {
    struct SetOnDrop(Arc<AtomicBool>);

    impl Drop for SetOnDrop {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    if threads <= 1 {
        return work();
    }
    let holds_off_forks = fork::is_held_off();
    let work = &|| {
        if holds_off_forks {
            fork::holding_off(&work)
        } else {
            work()
        }
    };
    // Helpers pause for a fork, so whoever waits for them must not hold it up.
    fork::allowing(|| {
        thread::scope(|scope| {
            let abandoned = SetOnDrop(Arc::default());
            let (sender, outcomes) = mpsc::channel();
            for _ in 1..threads {
                let sender = sender.clone();
                let flag = abandoned.0.clone();
                let _ = thread::Builder::new().spawn_scoped(scope, move || {
                    ABANDONED.set(Some(flag));
                    let _ = sender.send(panic::catch_unwind(AssertUnwindSafe(work)));
                });
            }
            drop(sender);
            work();
            loop {
                match outcomes.recv_timeout(POLL_INTERVAL) {
                    Ok(outcome) => outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)),
                    Err(RecvTimeoutError::Timeout) => checkpoint(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })
    })
}

//! Progress and interruption.
//!
//! Interrupted work unwinds to [`observe`], as a cancelled query does in salsa. It never looks like a failure on the
//! way, so no cache can remember it as one.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use super::{fork, threads};

/// How often an [`Observer`] is polled. Code that waits wakes this often, to call [`checkpoint`].
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// An observer's reason for stopping the work.
pub type Interruption = Box<dyn std::error::Error + Send + Sync>;

/// Watches the work inside [`observe`]. It is called only on the thread that called that.
pub trait Observer: Sync {
    /// Is called every [`POLL_INTERVAL`] or so while long work runs. An error stops the work.
    fn poll(&self) -> Result<(), Interruption>;

    /// Hears that `done` of the `total` parts of a task are complete. It may be called every few microseconds.
    fn progress(&self, _task: fmt::Arguments<'_>, _done: u64, _total: u64) {}
}

thread_local! {
    static OBSERVER: Cell<Option<&'static dyn Observer>> = const { Cell::new(None) };
    static LAST_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// What interrupted work unwinds with.
struct Stopped(Interruption);

/// Runs `work` under an observer, which may stop it unless the program was built with `panic = "abort"`.
///
/// Engines, devices and programs stay usable after an interruption. The outputs of a launch are then partly written.
#[inline]
pub fn observe<T>(
    observer: &'static dyn Observer,
    work: impl FnOnce() -> T,
) -> Result<T, Interruption> {
    let outer = OBSERVER.replace(Some(observer));
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    OBSERVER.set(outer);
    outcome.map_err(|payload| match payload.downcast::<Stopped>() {
        Ok(stopped) => stopped.0,
        Err(other) => panic::resume_unwind(other),
    })
}

/// A place where long work may be stopped, or paused for a fork. No shared data may be half changed here.
pub fn checkpoint() {
    fork::give_way();
    if thread::panicking() {
        return;
    }
    if threads::is_abandoned() {
        panic::resume_unwind(Box::new(Stopped("its caller has stopped".into())));
    }
    let is_due = || {
        LAST_POLL
            .get()
            .is_none_or(|last| last.elapsed() >= POLL_INTERVAL)
    };
    let Some(observer) = OBSERVER.get().filter(|_| is_due()) else {
        return;
    };
    // The observer may call back into rocKE, or wait for a thread that is about to fork, as taking Python's GIL does.
    OBSERVER.set(None);
    let verdict = fork::allowing(|| observer.poll());
    OBSERVER.set(Some(observer));
    LAST_POLL.set(Some(Instant::now()));
    if let Err(reason) = verdict {
        panic::resume_unwind(Box::new(Stopped(reason)));
    }
}

/// For a loop that has done `done` small pieces of work, and does `step` more in each round: a [`checkpoint`] once
/// in so many pieces that it costs nothing.
#[inline]
pub fn checkpoint_at(done: usize, step: usize) {
    const PIECES: usize = 1 << 14;
    if done % PIECES + step >= PIECES {
        checkpoint();
    }
}

/// A [`checkpoint`] that also says how far a task has come.
pub fn progress(task: fmt::Arguments<'_>, done: u64, total: u64) {
    if let Some(observer) = OBSERVER.get() {
        observer.progress(task, done, total);
    }
    checkpoint();
}

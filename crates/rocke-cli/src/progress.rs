//! A progress bar on standard error, for work that turns out to be long.

use std::fmt::{self, Write};
use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use rocke::arch::host::{self, Interruption, Observer};

/// Work that ends sooner than this shows nothing.
const DELAY: Duration = Duration::from_millis(500);

struct Progress(Mutex<State>);

struct State {
    task: String,
    done: u64,
    total: u64,
    /// When the work since the last output began.
    since: Option<Instant>,
    bar: Option<ProgressBar>,
}

static PROGRESS: Progress = Progress(Mutex::new(State {
    task: String::new(),
    done: 0,
    total: 0,
    since: None,
    bar: None,
}));

/// Runs `work`, and shows its progress if standard error is a terminal.
pub fn shown<T>(work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let result = host::observe(&PROGRESS, work).expect("a progress bar stops no work");
    clear();
    result
}

/// Takes the bar away, before something else is printed.
pub fn clear() {
    let mut state = PROGRESS.state();
    state.since = None;
    state.bar.take().inspect(ProgressBar::finish_and_clear);
}

impl Progress {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Progress {
    fn progress(&self, task: fmt::Arguments<'_>, done: u64, total: u64) {
        let mut state = self.state();
        state.task.clear();
        write!(state.task, "{task}").expect("a string takes any text");
        state.done = done;
        state.total = total;
    }

    fn poll(&self) -> Result<(), Interruption> {
        let State {
            task,
            done,
            total,
            since,
            bar,
        } = &mut *self.state();
        if since.get_or_insert_with(Instant::now).elapsed() >= DELAY && !task.is_empty() {
            let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
            let bar = bar.get_or_insert_with(|| {
                ProgressBar::new(*total)
                    .with_style(style)
                    .with_elapsed(DELAY)
            });
            bar.update(|shown| {
                shown.set_len(*total);
                shown.set_pos(*done);
            });
            bar.set_message(task.clone());
        }
        Ok(())
    }
}

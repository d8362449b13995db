//! Warm workers for one compiler, at most one for each core.

use std::process;
use std::sync::{Condvar, Mutex};

use rocke_arch::host::{self, POLL_INTERVAL};
use rocke_sys::protocol::Request;

use super::CompileError;
use super::spawn::Recipe;
use super::worker::{Answer, Worker};
use crate::lock;
use crate::sync::ForkSafe;

#[derive(Debug)]
pub struct Pool {
    pub recipe: Recipe,
    state: ForkSafe<Mutex<State>>,
    freed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    idle: Vec<Worker>,
    busy: usize,
    host: u32,
}

impl State {
    fn new(idle: Option<Worker>) -> Self {
        Self {
            idle: idle.into_iter().collect(),
            busy: 0,
            host: process::id(),
        }
    }
}

/// The use of one core, which ends however the job does.
struct Turn<'a>(&'a Pool);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).busy -= 1;
        self.0.freed.notify_one();
    }
}

impl Pool {
    pub fn new(recipe: Recipe, first: Option<Worker>) -> Self {
        Self {
            recipe,
            state: Mutex::new(State::new(first)).into(),
            freed: Condvar::new(),
        }
    }

    pub fn ask(&self, request: &Request) -> Result<Answer, CompileError> {
        let (_turn, worker) = self.take_turn();
        let mut worker = worker.map_or_else(|| self.start(), Ok)?;
        let answer = worker.ask(request, &self.recipe)?;
        lock(&self.state).idle.push(worker);
        Ok(answer)
    }

    /// Waits until a core is free, and gives the worker that ran last, whose memory is warmest.
    fn take_turn(&self) -> (Turn<'_>, Option<Worker>) {
        let mut state = lock(&self.state);
        if state.host != process::id() {
            // A fork that talked to its parent's workers would be handed the parent's kernels.
            *state = State::new(None);
        }
        while state.busy > 0 && state.busy >= host::cores() {
            drop(self.freed.wait_timeout(state, POLL_INTERVAL));
            host::checkpoint();
            state = lock(&self.state);
        }
        state.busy += 1;
        let worker = std::iter::from_fn(|| state.idle.pop())
            .find_map(|mut worker| worker.is_ready().then_some(worker));
        (Turn(self), worker)
    }

    fn start(&self) -> Result<Worker, CompileError> {
        let (worker, answer) = Worker::start(&self.recipe)?;
        answer.reply.map_err(|reason| CompileError::Unusable {
            library: self.recipe.library.clone(),
            reason,
        })?;
        Ok(worker)
    }
}

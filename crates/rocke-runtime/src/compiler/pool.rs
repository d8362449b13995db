//! Warm workers for one compiler, at most one for each core.

use std::process;
use std::sync::{Condvar, Mutex, PoisonError};

use rocke_sys::protocol::Request;

use super::CompileError;
use super::spawn::Recipe;
use super::worker::{Answer, Worker};
use crate::lock;
use crate::parallel::CORES;

#[derive(Debug)]
pub struct Pool {
    pub recipe: Recipe,
    state: Mutex<State>,
    freed: Condvar,
}

#[derive(Debug)]
struct State {
    idle: Vec<Worker>,
    busy: usize,
    host: u32,
}

impl State {
    fn new(idle: Option<Worker>) -> Self {
        Self { idle: idle.into_iter().collect(), busy: 0, host: process::id() }
    }
}

impl Pool {
    pub fn new(recipe: Recipe, first: Option<Worker>) -> Self {
        Self { recipe, state: Mutex::new(State::new(first)), freed: Condvar::new() }
    }

    pub fn ask(&self, request: &Request) -> Result<Answer, CompileError> {
        let worker = self.take_turn().map_or_else(|| self.start(), Ok);
        let outcome = worker.and_then(|mut worker| Ok((worker.ask(request, &self.recipe)?, worker)));
        let mut state = lock(&self.state);
        state.busy -= 1;
        self.freed.notify_one();
        let (answer, worker) = outcome?;
        state.idle.push(worker);
        Ok(answer)
    }

    /// Waits until a core is free, and gives the worker that ran last, whose memory is warmest.
    fn take_turn(&self) -> Option<Worker> {
        let mut state = lock(&self.state);
        if state.host != process::id() {
            // A fork that talked to its parent's workers would be handed the parent's kernels.
            *state = State::new(None);
        }
        let is_full = |state: &mut State| state.busy > 0 && state.busy >= *CORES;
        state = self.freed.wait_while(state, is_full).unwrap_or_else(PoisonError::into_inner);
        state.busy += 1;
        std::iter::from_fn(|| state.idle.pop()).find_map(|mut worker| worker.is_ready().then_some(worker))
    }

    fn start(&self) -> Result<Worker, CompileError> {
        let (worker, answer) = Worker::start(&self.recipe)?;
        answer
            .reply
            .map_err(|reason| CompileError::Unusable { library: self.recipe.library.clone(), reason })?;
        Ok(worker)
    }
}

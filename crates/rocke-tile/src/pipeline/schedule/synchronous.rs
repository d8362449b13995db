//! No overlap within a workgroup, and so nothing in flight while the body runs.
//!
//! ```text
//! barrier │ load and write step i │ barrier │ body
//! ```

use super::{State, Strategy};

pub(super) struct Synchronous;

impl Strategy for Synchronous {
    fn begin(&self, state: &mut State<'_, '_>, _turn: u32) {
        let stage = state.stage(0);
        state.barrier();
        for loader in state.loaders() {
            state.copy(loader, 0, stage);
            state.load(loader, 0);
            state.write(loader, 0, stage);
        }
        state.commit_copies();
        state.wait_for_copies(0);
        state.barrier();
    }

    fn epilogue(&self, _state: &State<'_, '_>) {}
}

//! Building somewhere other than at the end of the open region, as layout inference needs.
//!
//! The open regions are a stack of frames. A loop joins the frame around it only once it is closed,
//! so what is appended to an outer frame meanwhile comes before that loop.

use rocke_arch::Scalar;

use super::{Builder, Frame};
use crate::{Space, Type, Val};

impl Builder {
    /// Runs `build`, and throws its instructions away.
    ///
    /// This is a dry run, to learn the layouts that some code would choose. The values that it makes
    /// may not be used.
    pub fn sketch<R>(&self, build: impl FnOnce() -> R) -> R {
        let overlay = self.state.borrow().overlay;
        self.state.borrow_mut().frames.push(Frame {
            is_sketch: true,
            ..Frame::default()
        });
        let result = build();
        let state = &mut *self.state.borrow_mut();
        state.frames.pop();
        state.overlay = overlay;
        result
    }

    /// Builds ahead of the enclosing loops that do not change `inputs`, but never outside a branch.
    ///
    /// `build` may use only values that were in scope when the last of `inputs` was made.
    pub fn hoisted<R>(&self, inputs: &[Val<'_>], build: impl FnOnce() -> R) -> R {
        let depth = {
            let state = self.state.borrow();
            let made = inputs.iter().map(|input| state.depth[input.id()] as usize);
            let branch = state.frames.iter().rposition(|frame| !frame.repeats);
            made.chain(branch).max().unwrap_or(0)
        };
        self.in_frame(depth, build)
    }

    /// At least `bytes` of LDS, which all callers share. Each must hold a barrier before it writes
    /// there, and be done with it before the next one starts.
    #[track_caller]
    pub fn scratch_lds(&self, bytes: u32) -> Val<'_> {
        if self
            .state
            .borrow()
            .frames
            .iter()
            .any(|frame| frame.is_sketch)
        {
            return self.lds(Scalar::I8, bytes);
        }
        if self.state.borrow().scratch.is_none() {
            let overlay = self.state.borrow_mut().overlay.take();
            let memory = self.in_frame(0, || self.lds(Scalar::I8, 0));
            let state = &mut *self.state.borrow_mut();
            state.overlay = overlay;
            state.scratch = Some(memory.id());
        }
        let state = &mut *self.state.borrow_mut();
        let memory = state.scratch.expect("it was just allocated");
        let allocation = state.kernel.values[memory].def;
        let size =
            &mut state.kernel.insts[allocation.expect("an instruction allocates it")].imms[0];
        *size = u64::max(*size, bytes.into());
        Val::new(self, memory, Type::Ptr(Space::Lds))
    }

    fn in_frame<R>(&self, depth: usize, build: impl FnOnce() -> R) -> R {
        let kept = self.state.borrow().frames.len().min(depth + 1);
        let mut inner = self.state.borrow_mut().frames.split_off(kept);
        let result = build();
        self.state.borrow_mut().frames.append(&mut inner);
        result
    }
}

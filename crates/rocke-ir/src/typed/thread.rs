//! The builder, with types on what it takes and gives.

use std::cell::OnceCell;
use std::ops::Deref;

use bytemuck::TransparentWrapper;

use super::{Carry, Elem, Int, Known, Ptr, Truth, Writable};
use crate::{Axis, Builder, Operand, Val};

/// The thread whose code is being written: the `k` of [`kernel!`](crate::kernel!).
///
/// It is a [`Builder`] too, whose barriers, waits and hints need no types.
#[derive(TransparentWrapper)]
#[repr(transparent)]
pub struct Thread(pub(super) Builder);

impl Deref for Thread {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.0
    }
}

impl Builder {
    /// The same builder with types, whose loops and branches take any [`Carry`].
    pub fn typed(&self) -> &Thread {
        Thread::wrap_ref(self)
    }
}

impl Thread {
    /// Its position in its workgroup.
    #[track_caller]
    pub fn thread_id(&self, axis: Axis) -> Val<'_, i32> {
        self.0.thread_id(axis).assume()
    }

    /// Its workgroup's position in the grid.
    #[track_caller]
    pub fn block_id(&self, axis: Axis) -> Val<'_, i32> {
        self.0.block_id(axis).assume()
    }

    /// Its position among all the threads of the grid.
    #[track_caller]
    pub fn global_id(&self, axis: Axis) -> Val<'_, i32> {
        self.block_id(axis) * self.block_shape()[axis as usize] + self.thread_id(axis)
    }

    /// The grid's size, in workgroups.
    #[track_caller]
    pub fn grid_size(&self, axis: Axis) -> Val<'_, i32> {
        self.0.grid_size(axis).assume()
    }

    /// Its position in its wave.
    #[track_caller]
    pub fn lane_id(&self) -> Val<'_, i32> {
        self.0.lane_id().assume()
    }

    /// A number as a `T`.
    #[track_caller]
    pub fn constant<'k, T: Known>(&'k self, number: impl Operand<'k, T>) -> Val<'k, T> {
        number.into_val(self, T::ELEM.into())
    }

    /// Allocates LDS for `count` elements, aligned for the widest access.
    #[track_caller]
    pub fn lds<T: Known>(&self, count: u32) -> Ptr<'_, T, Writable> {
        Ptr::new(self.0.lds(T::ELEM, count))
    }

    /// Joins scalars and vectors into one vector.
    #[track_caller]
    pub fn concat<'k, T: Elem>(&'k self, pieces: &[Val<'k, T>]) -> Val<'k, T> {
        self.0.concat(&pieces.to_vec().flatten()).assume()
    }

    /// Runs `then` in the threads where `condition` holds.
    #[track_caller]
    pub fn when<'k>(&'k self, condition: Val<'k, impl Truth>, then: impl FnOnce()) {
        self.0.when(condition.dynamic(), then);
    }

    /// Runs one of two closures in each thread, and gives that one's values.
    #[track_caller]
    pub fn branch<'k, C: Carry<'k>>(
        &'k self,
        condition: Val<'k, impl Truth>,
        then: impl FnOnce() -> C,
        otherwise: impl FnOnce() -> C,
    ) -> C {
        let blame = self.blame_caller();
        let nesting = OnceCell::new();
        let values = self.0.branch(
            condition.dynamic(),
            || {
                nesting
                    .get_or_init(|| laid_out(blame.lifted(then)))
                    .flatten()
            },
            || {
                let like = nesting.get().expect("`then` runs first");
                flatten_like(blame.lifted(otherwise), like)
            },
        );
        let nesting = nesting.into_inner().expect("both closures run on the host");
        nesting.refill(&values)
    }

    /// Runs `body` with a counter from `start`, while below `end`, by `step`. Each round gives the
    /// next one's `carried` values, and the last one's are the result.
    #[track_caller]
    pub fn for_range<'k, I: Int, C: Carry<'k>>(
        &'k self,
        start: impl Operand<'k, I>,
        end: Val<'k, I>,
        step: impl Operand<'k, I>,
        carried: C,
        mut body: impl FnMut(Val<'k, I>, C) -> C,
    ) -> C {
        let blame = self.blame_caller();
        let mut body = |index, carried| blame.lifted(|| body(index, carried));
        let start = end.like(start);
        let step = end.like(step).dynamic();
        // A sketch's counter must be known to be as aligned as the loop's own.
        let second = || start + step.assume::<I>();
        let carried = self.infer_layouts(carried, |carried| body(second(), carried));
        let round = |index: Val<'k>, values: &[_]| {
            flatten_like(
                body(
                    flip_if_unsigned(index.assume()),
                    carried.clone().refill(values),
                ),
                &carried,
            )
        };
        let last = self.0.for_range(
            flip_if_unsigned(start).dynamic(),
            flip_if_unsigned(end).dynamic(),
            step,
            &carried.flatten(),
            round,
        );
        carried.refill(&last)
    }

    /// Runs `body` at least once. It gives whether to go on, and the next `carried` values or else
    /// the result.
    #[track_caller]
    pub fn repeat<'k, B: Truth, C: Carry<'k>>(
        &'k self,
        carried: C,
        mut body: impl FnMut(C) -> (Val<'k, B>, C),
    ) -> C {
        let blame = self.blame_caller();
        let mut body = |carried| blame.lifted(|| body(carried));
        let carried = self.infer_layouts(carried, |carried| body(carried).1);
        let last = self.0.repeat(&carried.flatten(), |values| {
            let (again, next) = body(carried.clone().refill(values));
            (again.dynamic(), flatten_like(next, &carried))
        });
        carried.refill(&last)
    }

    /// Gives what a loop carries the layouts that one `round` leaves it in, so that no round has to
    /// convert it back. Unless it [has them](Carry::has_layout) already, this sketches a round.
    pub fn infer_layouts<'k, C: Carry<'k>>(
        &'k self,
        mut carried: C,
        round: impl FnOnce(C) -> C,
    ) -> C {
        if !carried.has_layout() {
            carried.conform(&self.sketch(|| round(carried.clone())));
        }
        laid_out(carried)
    }
}

/// The IR's loops compare signed numbers. Flipping the top bit puts unsigned ones in that order,
/// and commutes with adding a step.
#[track_caller]
fn flip_if_unsigned<I: Int>(counter: Val<'_, I>) -> Val<'_, I> {
    if I::IS_UNSIGNED {
        counter ^ (1u64 << (counter.ty().elem().bits() - 1))
    } else {
        counter
    }
}

/// Whatever has no layout takes its default when it is first visited.
fn laid_out<'k, C: Carry<'k>>(mut carried: C) -> C {
    carried.visit(&mut |_| {});
    carried
}

#[track_caller]
fn flatten_like<'k, C: Carry<'k>>(mut carried: C, like: &C) -> Vec<Val<'k>> {
    carried.conform(like);
    carried.flatten()
}

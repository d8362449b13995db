//! Which of a workgroup's accesses to global memory come before those that its waves make now.
//!
//! Time is the workgroup's epoch, which [`global_races`](super::global_races) records with each access. Two things put
//! one wave's access before another's:
//!
//! ```text
//! access ─▶ barrier ─▶ access              access ─▶ atomic    atomic ─▶ access
//! ```
//!
//! Which address the atomics had is not tracked, so the check errs toward silence.

/// A workgroup has at most 1024 threads, in waves of at least 32.
const MOST_WAVES: usize = 32;

#[derive(Default)]
pub(crate) struct WaveOrder {
    /// In RDNA's WGP mode the waves run on two compute units, each with a cache of its own. A barrier then shows a store
    /// to the others only if its wave has waited for it.
    stores_need_wait: bool,
    /// The last epoch before the latest barrier.
    barrier: u32,
    waves: [Progress; MOST_WAVES],
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The last epoch whose stores a barrier has shown to the other waves.
    published: u32,
    /// Whether it came to the barrier that is filling with its stores unfinished.
    holds_back_stores: bool,
    /// The last epochs before its latest atomic or coherent write, and its latest such read.
    signalled: u32,
    observed: u32,
}

impl WaveOrder {
    pub fn new(stores_need_wait: bool) -> Self {
        Self {
            stores_need_wait,
            ..Self::default()
        }
    }

    /// A wave reaches a barrier, or ends.
    pub fn arrive(&mut self, wave: u32, stores_are_done: bool) {
        self.waves[wave as usize].holds_back_stores = self.stores_need_wait && !stores_are_done;
    }

    pub fn complete_barrier(&mut self, epoch: u32) {
        self.barrier = epoch;
        self.waves
            .iter_mut()
            .filter(|wave| !wave.holds_back_stores)
            .for_each(|wave| wave.published = epoch);
    }

    pub fn signal(&mut self, wave: u32, epoch: u32) {
        self.waves[wave as usize].signalled = epoch;
    }

    pub fn observe(&mut self, wave: u32, epoch: u32) {
        self.waves[wave as usize].observed = epoch;
    }

    /// Whether a barrier has shown the other waves what `wave` stored in `epoch`.
    #[inline]
    pub fn is_published(&self, wave: u32, epoch: u32) -> bool {
        epoch <= self.waves[wave as usize].published
    }

    /// Whether what `earlier_wave` did in `epoch` comes before what `wave` does now.
    #[inline]
    pub fn precedes(&self, earlier_wave: u32, epoch: u32, is_write: bool, wave: u32) -> bool {
        let by_barrier = if is_write {
            self.is_published(earlier_wave, epoch)
        } else {
            epoch <= self.barrier
        };
        by_barrier
            || epoch
                <= self.waves[earlier_wave as usize]
                    .signalled
                    .min(self.waves[wave as usize].observed)
    }
}

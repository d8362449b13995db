//! How many threads share a row on AMD. The thresholds come from estimates for gfx942 and gfx950.
//!
//! Starting a wave takes about as long as a compute unit needs to stream 1 KiB, and each further
//! wave of a row adds to its exchanges. So a row has as few threads as hold it in registers, unless
//! there are too few rows to fill the GPU that way.

use crate::operator::Machine;

/// The threads that keep a compute unit's share of memory busy: two waves on each SIMD of CDNA.
const THREADS_PER_UNIT: u64 = 512;

/// The most threads of a row, unless its length takes more. Each then has half the registers.
const USUAL_MOST_THREADS: u32 = 512;

/// The fewest, whose accesses are two cache lines.
const FEWEST_THREADS: u64 = 16;

const MOST_VECTORS: u64 = 8;

/// The vectors of 16 bytes that a thread has registers for, with two waves on its SIMD.
const ROOM: u64 = 48;

/// Rows that are loaded as vectors.
pub(super) struct AmdRows {
    pub machine: Machine,
    pub rows: u64,
    /// The inputs that change along a row.
    pub inputs: u64,
}

impl AmdRows {
    /// The fewest rounds of 256 threads for which a row is split. No workgroup's registers hold it.
    pub const LEAST_ROUNDS_TO_SPLIT: u64 = 33;

    /// The threads for a row of this many `vectors`.
    pub fn threads(&self, vectors: u64) -> u32 {
        let filling = self.machine.units() * THREADS_PER_UNIT / self.rows.max(1);
        let wanted = 1
            << filling
                .clamp(FEWEST_THREADS, USUAL_MOST_THREADS.into())
                .ilog2();
        let mut threads = vectors.next_power_of_two().min(wanted) as u32;
        while threads < self.machine.arch.max_block_threads()
            && vectors > u64::from(threads) * self.most_vectors(threads)
        {
            threads *= 2;
        }
        threads
    }

    /// The most vectors that each of a row's `threads` keeps. One takes room for its inputs, and
    /// for its values in f32.
    pub fn most_vectors(&self, threads: u32) -> u64 {
        let room = if threads > USUAL_MOST_THREADS {
            ROOM / 2
        } else {
            ROOM
        };
        (room / (self.inputs + 2)).clamp(1, MOST_VECTORS)
    }
}

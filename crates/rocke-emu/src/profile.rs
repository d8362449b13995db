//! Counts global transactions and LDS bank cycles.

use rocke_arch::Isa;

use crate::decode::Machine;
use crate::registers::ones;
use crate::{Counters, Traffic};

/// The L2 cache line of every architecture that the emulator runs.
const LINE: u64 = 128;

/// Counts one instruction, given the address and size of each lane's access.
pub(crate) fn count_global(traffic: &mut Traffic, accesses: impl Iterator<Item = (u64, u64)>) {
    let mut accesses: Vec<_> = accesses.collect();
    accesses.sort_unstable();
    let (mut covered, mut distinct) = (0u64, 0);
    for (address, bytes) in accesses {
        let (start, end) = (address.max(covered), (address + bytes).max(covered));
        traffic.bytes += bytes;
        traffic.transactions += end.div_ceil(LINE) - (start / LINE).max(covered.div_ceil(LINE));
        distinct += end - start;
        covered = end;
    }
    traffic.least_transactions += distinct.div_ceil(LINE);
}

#[derive(Clone, Copy)]
pub(crate) struct LdsShape {
    pub bytes: u32,
    pub writes: bool,
    pub is_atomic: bool,
}

/// Counts one address of one instruction.
///
/// The banks serve a wave in phases, each of as many lanes as they have words for. A phase takes one cycle for
/// each distinct word in its busiest bank. Lanes that share a word are served together, except by atomics.
pub(crate) fn count_lds(
    counters: &mut Counters,
    machine: &Machine,
    shape: LdsShape,
    lanes: u64,
    addresses: &[u64; 64],
) {
    // CDNA 4's second set of 32 banks serves only reads.
    let banks = if shape.writes { 32 } else { machine.arch.lds_banks() as usize };
    let words = shape.bytes.div_ceil(4).next_power_of_two() as usize;
    let phase_of = |lane: usize| {
        let (half, quad) = (lane / 32, lane / 4 % 8);
        // 16-byte reads interleave their quads: lanes 0-3 go with 20-23, and with 64 banks 12-15 and 24-27 too.
        match machine.isa() {
            _ if shape.writes || shape.bytes != 16 => lane / (banks / words),
            Isa::Cdna4 => 2 * half + quad.count_ones() as usize % 2,
            Isa::Rdna4 => lane / 8,
            _ => 4 * half + if quad < 4 { quad } else { (quad - 4) ^ 1 },
        }
    };
    let touched = |lane: usize| addresses[lane] / 4..(addresses[lane] + u64::from(shape.bytes)).div_ceil(4);
    let mut requests: Vec<_> = ones(lanes)
        .flat_map(|lane| touched(lane).map(move |word| (phase_of(lane), word as usize % banks, word)))
        .collect();
    requests.sort_unstable();
    if !shape.is_atomic {
        requests.dedup();
    }
    for phase in requests.chunk_by(|a, b| a.0 == b.0) {
        let cycles = phase.chunk_by(|a, b| a.1 == b.1).map(<[_]>::len).max().unwrap_or(1) as u64;
        counters.lds_cycles += cycles;
        counters.lds_conflict_cycles += cycles - 1;
    }
}

//! The constants of the cost model for AMD's GPUs.

use rocke_arch::Isa;

use super::amd_tables::{MI300X, MI308X, MI355X, RX_7900_XTX, RX_9070_XT};
use crate::operator::Machine;

/// gfx942 with any other count is an MI300X, or a share of one.
const UNITS_OF_MI308X: u32 = 80;

macro_rules! rates {
    ($(#[doc = $doc:literal] $name:ident,)*) => {
        /// One AMD GPU's constants, for choosing a GEMM's tile and split.
        ///
        /// Times are in cycles of the peak clock, and rates are for one compute unit in one cycle.
        /// They are fitted together, so none is a measurement of its part.
        #[derive(Clone, Copy, Debug)]
        pub struct GemmRates {
            $(#[doc = $doc] pub(super) $name: f64),*
        }

        impl GemmRates {
            /// Each constant with its name, for fitting them.
            pub fn constants(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name)),*]
            }
        }
    };
}

rates! {
    /// The time that a launch adds.
    launch,
    /// A round's time before its first atom, and from its last store to the next round.
    prologue,
    /// The least time of the launch that adds a split's partial sums.
    reduction,
    /// What each trip of its loop adds.
    reduction_trip,
    /// The cycles that an atom takes for each that it keeps the matrix core busy.
    matrix,
    /// What an iteration's barriers add, without ping-pong.
    barriers,
    /// The share of the work of LDS and the VALUs that atoms then do not hide.
    exposure,
    /// The least time of an iteration under ping-pong.
    turns,
    /// What a cycle of LDS or the VALUs adds to that.
    turn_exposure,
    /// The bytes of fragments that are read from LDS.
    read_bytes,
    /// The bytes that are written there from registers.
    written_bytes,
    /// The elements that are converted on their way there.
    computed,
    /// The partial sums that block scales are applied to.
    promoted,
    /// The bytes that an epilogue stores.
    stored_bytes,
    /// The accumulators that are cleared, and that the epilogue converts.
    accumulators,
    /// The time of a load that the last-level cache serves.
    latency,
    /// What DRAM adds to that.
    dram_latency,
    /// The bytes of loads that a compute unit may have in flight.
    bytes_in_flight,
    /// The bytes that may miss in L2.
    fabric_bytes,
    /// How many times as often split-K misses there.
    split_misses,
    /// The bytes that the whole GPU streams.
    dram_bytes,
    /// The bytes of partial sums that the whole GPU adds.
    partial_bytes,
    /// The `a` with which the time grows as `power^a`, past the limit.
    throttling,
    /// The energy of a cycle of the matrix cores. The power limit is 1.
    matrix_energy,
    /// That of a byte from L2.
    l2_energy,
    /// What a miss there adds.
    fabric_energy,
    /// That of converting an element.
    valu_energy,
}

impl GemmRates {
    /// Those of an AMD machine. One that the timing model lacks takes its nearest relative's.
    pub fn of(machine: Machine) -> Option<&'static GemmRates> {
        match machine.arch.isa() {
            Isa::Cdna3 if machine.compute_units == UNITS_OF_MI308X => Some(&MI308X),
            Isa::Cdna2 => Some(&MI308X),
            Isa::Cdna3 => Some(&MI300X),
            Isa::Cdna4 => Some(&MI355X),
            Isa::Rdna3 => Some(&RX_7900_XTX),
            Isa::Rdna4 => Some(&RX_9070_XT),
            Isa::Hopper => None,
        }
    }
}

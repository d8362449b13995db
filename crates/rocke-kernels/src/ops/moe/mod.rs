//! Sorting the choices of a mixture of experts, so that a grouped GEMM can take them.

mod kernel;

use rocke_arch::Scalar;

use self::kernel::SortKernel;
use super::{WORKGROUP_SIZES, workgroup_size};
use crate::error::{Result, require};
use crate::kernel::Arg;
use crate::operator::{Contents, Dispatcher, Footprint, Machine, OperatorDef};

const DEFAULT_THREADS: u32 = 512;
const DEFAULT_UNROLL: u32 = 4;
const MAX_ROWS: u64 = 1 << 30;

/// Gives a row to each choice that a token has made: those of one expert together, in the order of
/// the tokens.
///
/// The input is the experts that were chosen, as a row-major `[tokens, choices]`. The outputs are
/// i32:
///
/// 1. for each expert, the row before which it ends;
/// 2. for each row, its token;
/// 3. for each row, its expert;
/// 4. for each choice, its row.
///
/// A choice of an expert that does not exist is reported at the next wait. Its row lies after the
/// last expert's, and names the expert 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertSort {
    /// How many tokens there are.
    pub tokens: u64,
    /// How many experts each has chosen.
    pub choices: u64,
    /// How many experts there are: from one to [`MAX_EXPERTS`](Self::MAX_EXPERTS).
    pub experts: u64,
    /// The input's type: i32 or i64.
    pub dtype: Scalar,
}

crate::config! {
    /// The choices for an [`ExpertSort`]. Each is moved to the nearest value that works.
    pub struct ExpertSortConfig {
        /// The threads of a workgroup.
        threads: u32,
        /// The loads that each thread has in flight.
        unroll: u32,
    }
}

impl ExpertSort {
    /// Each expert has a workgroup, which reads all the choices.
    pub const MAX_EXPERTS: u64 = 4096;

    fn rows(&self) -> u64 {
        self.tokens.saturating_mul(self.choices)
    }
}

impl OperatorDef for ExpertSort {
    type Config = ExpertSortConfig;

    fn operands(&self) -> Vec<Footprint> {
        let output = |name, number, elements| {
            Footprint::new(name, Arg::Output(number), Scalar::I32, elements)
        };
        vec![
            Footprint::new("chosen", Arg::Input(0), self.dtype, self.rows())
                .holding(Contents::below(self.experts)),
            output("ends", 0, self.experts),
            output("row_tokens", 1, self.rows()),
            output("row_experts", 2, self.rows()),
            output("places", 3, self.rows()),
        ]
    }

    fn problem(&self) -> String {
        format!(
            "moe_sort [{}, {}] experts={}",
            self.tokens, self.choices, self.experts
        )
    }

    fn configs(&self, _: Machine) -> Vec<ExpertSortConfig> {
        let with_threads = |threads| {
            [1, 4, 8]
                .map(Some)
                .map(|unroll| ExpertSortConfig { threads, unroll })
        };
        WORKGROUP_SIZES
            .map(Some)
            .into_iter()
            .flat_map(with_threads)
            .collect()
    }

    fn launch(&self, config: &ExpertSortConfig, out: &mut Dispatcher) -> Result {
        let ExpertSort { experts, dtype, .. } = *self;
        require(matches!(dtype, Scalar::I32 | Scalar::I64), || {
            format!("an index is i32 or i64, not {dtype}")
        })?;
        require(
            (1..=Self::MAX_EXPERTS).contains(&experts) && self.rows() <= MAX_ROWS,
            || {
                let [most, rows] = [Self::MAX_EXPERTS, self.rows()];
                format!(
                    "there may be 1 to {most} experts and 2^30 choices in all, not {experts} and {rows}"
                )
            },
        )?;
        let kernel = SortKernel {
            dtype,
            threads: workgroup_size(out.machine.arch, config.threads.unwrap_or(DEFAULT_THREADS)),
            unroll: config.unroll.unwrap_or(DEFAULT_UNROLL).clamp(1, 8),
        };
        // One more workgroup takes the bad choices.
        out.launch(kernel, self, experts + 1);
        Ok(())
    }
}

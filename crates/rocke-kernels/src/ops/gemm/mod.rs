//! GEMM, with pointwise prologues and an epilogue:
//!
//! ```text
//! outputs = epilogue(prologue(A) · prologue(B), inputs)
//! ```
//!
//! | File | Decides or does |
//! |---|---|
//! | `operands`, `quantization`, `weights` | What A and B are made of, and the type in which they meet |
//! | `layout` | Which axes are M and N, and how wide each access is |
//! | `scaling` | Quantised operands that the matrix cores take as they are stored |
//! | `padding` | Copies of large operands that are unaligned, or narrower than they are multiplied |
//! | `unfused` | A second kernel for an epilogue that reads several matrices |
//! | `plan` | Which kind of kernel it takes |
//! | `choice`, `cost` | The tile, the stages and any stream-K |
//! | `kernel` | Which tile a workgroup takes, and its epilogue |
//! | `source` | Loading and dequantising, for the main loop of [`Tiling`](rocke_tile::Tiling) |
//! | `window` | Where a tile is in each tensor |
//! | `skinny` | The kernel for 16 rows or fewer, which has no tiles in LDS |
//! | `stream_k` | The kernels that share a tile's K among workgroups |

pub(super) mod candidates;
mod choice;
pub(super) mod cost;
mod kernel;
mod layout;
mod operands;
mod padding;
pub(super) mod patches;
mod plan;
mod quantization;
mod scaling;
mod skinny;
mod source;
mod specialized;
mod store;
mod stream_k;
mod unfused;
mod weights;
mod window;

use rocke_arch::Scalar;
use rocke_tile::{GemmShape, GemmTile};

pub use self::cost::{GemmRates, GemmWork};
pub use self::operands::{GemmOperand, Prologue};
use self::patches::Patches;
use self::plan::Problem;
pub use self::quantization::{Encoding, QuantFormat};
pub use self::weights::Weights;
use crate::error::Result;
use crate::formula::Term;
use crate::kernel::Arg;
use crate::operator::{
    Contents, Dispatcher, Footprint, FormulaKind, FormulaSummary, Machine, MatrixSummary,
    OperatorDef,
};
use crate::tensor::{Elementwise, Facts, Tensor};

/// A batch of matrix products, each with an epilogue.
///
/// ```
/// use rocke_arch::{Scalar, validate_arch};
/// use rocke_kernels::{Gemm, GemmShape, Operator, View};
///
/// let shape = GemmShape { m: 1000, n: 512, k: 256 };
/// let matrix = |rows, columns| View::contiguous(Scalar::F16, &[rows, columns]);
/// let a = matrix(shape.m, shape.k).input(0);
/// let b = matrix(shape.k, shape.n).input(1);
/// let gemm = Gemm::new(shape, a, b, matrix(shape.m, shape.n).output(0));
/// let dispatch = gemm.dispatch(validate_arch(Some("gfx942"))?.arch().into())?;
/// assert!(dispatch.launches[0].spec.name().starts_with("gemm_f16"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Gemm {
    /// The sizes of the batch's axes, if it has any.
    pub batch: Vec<u64>,
    /// The sizes of each product. Any may be zero.
    pub shape: GemmShape<u64>,
    /// With strides for `[batch.., M, K]`.
    pub a: GemmOperand,
    /// With strides for `[batch.., K, N]`.
    pub b: GemmOperand,
    /// Makes it a gated (dual) GEMM. This has the type and the strides of B, and its product with A
    /// is `Term::SecondProduct`. So the gate and the up projection of a SwiGLU meet in registers.
    ///
    /// B may then have no prologue, and be neither grouped nor shuffled.
    pub second_b: Option<Tensor>,
    /// Whether B is stored as `[N / 16, K / v, 16, v]`, where `v` elements fill 16 bytes. Its view
    /// is still that of a row-major `[N, K]`.
    pub is_shuffled: bool,
    /// Makes the one batch axis a choice among groups of rows, as in `torch._grouped_mm`. This
    /// tensor holds an i32 for each group: the row before which it ends.
    ///
    /// A group is multiplied only over its own rows, so A and the outputs have the stride zero from
    /// one group to the next. The product is zero in the rows after the last group. An end that
    /// falls, or lies outside M, is not followed, and is reported.
    pub group_ends: Option<Arg>,
    /// `Term::Product` is the product. Its tensors have strides for `[batch.., M, N]`.
    pub epilogue: Elementwise,
}

crate::config! {
    /// The choices for a [`Gemm`].
    pub struct GemmConfig {
        /// A workgroup's tile. One that does not suit is an error, which names the nearest that
        /// does.
        tile: GemmTile,
        /// Split-K: the workgroups among which each tile is split, or the nearest number that
        /// works.
        parts: u32,
        /// Stream-K instead: the workgroups of each compute unit that share the last wave's tiles.
        stream_k: u32,
        /// The K tiles that LDS holds, where the operands are copied there.
        stages: u32,
        /// The side of the matrix instruction's result: on CDNA, 16 or 32.
        atom: u32,
        /// Whether the halves of eight waves take turns to multiply, on CDNA.
        ping_pong: bool,
        /// Whether a first launch transposes the exponents, where both sides are MX.
        transpose_scales: bool,
        /// Whether persistent workgroups load by tensor copy, where the target and the operands
        /// allow that.
        tensor_copies: bool,
        /// The workgroups, 1 or 2, that then share the loads of B.
        cluster: u32,
        /// The threads that share a column, where there is only one row and so no tile.
        threads: u32,
        /// The columns of one wave, in the [skinny](rocke_tile::SkinnyTile) kernel.
        wave_columns: u32,
        /// Its waves that stand side by side.
        waves_n: u32,
        /// Its waves that take turns along K.
        waves_k: u32,
    }
}

impl Gemm {
    /// One plain product, which is stored as it is.
    pub fn new(shape: GemmShape<u64>, a: Tensor, b: Tensor, out: Tensor) -> Gemm {
        Gemm {
            batch: Vec::new(),
            shape,
            a: a.into(),
            b: b.into(),
            second_b: None,
            is_shuffled: false,
            group_ends: None,
            epilogue: Elementwise::storing(Term::Product, out),
        }
    }

    /// Every tile and split that dispatch chooses among for an AMD `machine`, with the work by which
    /// its [`GemmRates`] rank them.
    pub fn choices(&self, machine: Machine) -> Vec<(GemmConfig, GemmWork)> {
        let problem = Problem::new(self, Facts::Known).ok().flatten();
        problem.map_or_else(Vec::new, |problem| problem.choices(machine))
    }

    /// Launches it with `patches` for one operand, and says whether tensor copies could do that.
    pub(super) fn launch_on_patches(
        &self,
        patches: Patches,
        config: &GemmConfig,
        out: &mut Dispatcher,
    ) -> Result<bool> {
        Problem::on_patches(self, patches)?.launch_if_copied(config, out)
    }

    /// The batch's axes, and then two more.
    fn batched(&self, matrix: [u64; 2]) -> Vec<u64> {
        [&self.batch[..], &matrix].concat()
    }

    fn summary(&self) -> FormulaSummary {
        let GemmShape { m, n, k } = self.shape;
        let operands = [&self.a, &self.b].map(|operand| MatrixSummary {
            stored: (&operand.matrix.view).into(),
            computed: operand
                .prologue
                .as_ref()
                .map(|prologue| prologue.dtype.to_string()),
        });
        let kind = FormulaKind::Gemm {
            k,
            operands,
            is_gated: self.second_b.is_some(),
            is_shuffled: self.is_shuffled,
        };
        let mut summary = FormulaSummary::new(kind, &self.batched([m, n]), &self.epilogue);
        for prologue in [&self.a, &self.b]
            .into_iter()
            .flat_map(|operand| &operand.prologue)
        {
            summary.inputs.extend(
                prologue
                    .inputs
                    .iter()
                    .map(|(tensor, _)| (&tensor.view).into()),
            );
            summary.add_functions(&prologue.formula);
        }
        summary
    }
}

impl OperatorDef for Gemm {
    type Config = GemmConfig;

    fn operands(&self) -> Vec<Footprint> {
        let GemmShape { m, n, k } = self.shape;
        let mut operands = self.a.footprints("a", |[rows, depth]| {
            self.batched([m.div_ceil(rows), k.div_ceil(depth)])
        });
        operands.extend(self.b.footprints("b", |[columns, depth]| {
            self.batched([k.div_ceil(depth), n.div_ceil(columns)])
        }));
        operands.extend(
            self.second_b
                .iter()
                .map(|tensor| Footprint::of("second_b", tensor, &self.batched([k, n]))),
        );
        if let (Some(ends), &[groups @ (1..)]) = (self.group_ends, &self.batch[..]) {
            let even = Contents::Ramp {
                first: m / groups + m % groups,
                step: m / groups,
                limit: m.saturating_add(1),
            };
            operands.push(Footprint::new("group_ends", ends, Scalar::I32, groups).holding(even));
        }
        // One candidate may round dequantised elements, where another scales their products.
        let prologues = self.a.prologue.iter().chain(&self.b.prologue);
        let roundings = prologues
            .map(|prologue| prologue.dtype)
            .filter(|dtype| matches!(dtype, Scalar::F16 | Scalar::Bf16));
        let rounded = |tensor: Footprint| match tensor.id {
            Arg::Output(_) => roundings.clone().fold(tensor, Footprint::rounded_through),
            _ => tensor,
        };
        let epilogue = self.epilogue.footprints(&self.batched([m, n]));
        operands.extend(epilogue.into_iter().map(rounded));
        operands
    }

    fn problem(&self) -> String {
        self.summary().problem()
            + if self.group_ends.is_some() {
                " grouped"
            } else {
                ""
            }
    }

    fn details(&self) -> Vec<String> {
        self.summary().details()
    }

    fn configs(&self, machine: Machine) -> Vec<GemmConfig> {
        let problem = Problem::new(self, Facts::Known).ok().flatten();
        problem.map_or_else(Vec::new, |problem| candidates::configs(&problem, machine))
    }

    fn launch(&self, config: &GemmConfig, out: &mut Dispatcher) -> Result {
        let mut problem = Problem::new(self, out.facts)?;
        if let Some(dtype) = unfused::product_type(self, out) {
            return unfused::launch(self, dtype, config, out);
        }
        if let Some(dtype) = problem
            .as_ref()
            .filter(|problem| problem.fp8(config, out.machine).is_none())
            .map(|problem| problem.dtype(out.machine.arch))
            && !out.is_general()
            && padding::pays(self, dtype)
        {
            problem = Problem::new(&padding::launch(self, dtype, out)?, out.facts)?;
        }
        problem.map_or(Ok(()), |problem| problem.launch(config, out))
    }

    fn shared_config(&self, machine: Machine) -> Option<GemmConfig> {
        let problem = Problem::new(self, Facts::Known).ok()??;
        let is_padded = padding::pays(self, problem.dtype(machine.arch));
        let tiling = problem.default_tiling(machine).filter(|_| !is_padded)?;
        Some(GemmConfig {
            tile: Some(tiling.tile()),
            stages: tiling.stages(),
            ..GemmConfig::default()
        })
    }
}

//! Quantised weights, as checkpoints store them.

use rocke_arch::Scalar;
use rocke_tile::{DEPTH, ROWS};

use super::{Encoding, GemmOperand, Prologue, QuantFormat};
use crate::error::Result;
use crate::formula::{BinaryOp, Formula, Term};
use crate::tensor::View;

/// The side of a block that spans a whole axis.
const WHOLE_AXIS: u64 = 1 << 30;

/// A way to store the right matrix of a GEMM, which has K rows and N columns, in a few row-major
/// tensors.
///
/// `group` neighbours along K share a scale. That number is a power of two, or all of K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Weights {
    /// `qweight: i32[K * bits / 32, N]`, `scales[K / group, N]` and
    /// `qzeros: i32[K / group, N * bits / 32]`, which holds one less than each zero point, modulo
    /// `2^bits`. K is in its own order, without `desc_act`.
    Gptq {
        /// 4 or 8.
        bits: u32,
        /// The size of a group.
        group: u64,
    },
    /// `qweight: i32[K, N / 8]`, `scales[K / group, N]` and `qzeros: i32[K / group, N / 8]`.
    Awq {
        /// The size of a group.
        group: u64,
    },
    /// `weight[N, K]` of fp8 or i8, and `scales: f32[N / columns, K / group]`.
    Blocks {
        /// The type of the weights.
        dtype: Scalar,
        /// The columns that share a scale: a power of two.
        columns: u64,
        /// The size of a group.
        group: u64,
    },
    /// `weight[N, K]` of this fp8 type, and exponents as `scales: i8[N, K / 32]`.
    MxFp8(Scalar),
    /// `weight: i8[N, K / 2]` with two E2M1 values in each, and exponents as
    /// `scales: i8[N, K / 32]`.
    MxFp4,
}

/// One of the tensors of some [`Weights`].
struct Part {
    dtype: Scalar,
    shape: [u64; 2],
    format: QuantFormat,
}

impl Weights {
    /// The elements along K that share an exponent in the OCP microscaling (MX) formats.
    pub const MX_BLOCK: u32 = 32;

    /// The format called `gptq4`, `gptq8`, `awq`, `blocks`, `mxfp8` or `mxfp4`. The blocks are
    /// square, and they and `mxfp8` hold `stored`. An MX group is always 32.
    pub fn named(name: &str, stored: Scalar, group: u64) -> Result<Weights> {
        let known = [
            ("gptq4", Weights::Gptq { bits: 4, group }),
            ("gptq8", Weights::Gptq { bits: 8, group }),
            ("awq", Weights::Awq { group }),
            (
                "blocks",
                Weights::Blocks {
                    dtype: stored,
                    columns: group,
                    group,
                },
            ),
            ("mxfp8", Weights::MxFp8(stored)),
            ("mxfp4", Weights::MxFp4),
        ];
        let found = known
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|&(_, weights)| weights).ok_or_else(|| {
            let names = known.map(|(name, _)| name).join(", ");
            format!("there are no weights called `{name}`; the formats are {names}").into()
        })
    }

    /// The type and the shape of each tensor, for a `k x n` matrix that is multiplied in `dtype`.
    /// Quotients round up.
    pub fn tensors(self, dtype: Scalar, [k, n]: [u64; 2]) -> Result<Vec<(Scalar, [u64; 2])>> {
        Ok(self
            .parts(dtype, [k, n])?
            .into_iter()
            .map(|part| (part.dtype, part.shape))
            .collect())
    }

    /// B, for a GEMM with these `batch` axes. Its tensors are the caller's inputs from
    /// `first_input` on. Unless the batch `shares` the weights, each tensor has those axes in
    /// front.
    pub fn matrix(
        self,
        dtype: Scalar,
        [k, n]: [u64; 2],
        batch: &[u64],
        shares: bool,
        first_input: usize,
    ) -> Result<GemmOperand> {
        let tensor = |(number, part): (usize, Part)| {
            let mut view = View::contiguous(part.dtype, &[batch, &part.shape].concat());
            if !self.has_k_first() {
                view.strides.swap(batch.len(), batch.len() + 1);
            }
            if shares {
                view.strides[..batch.len()].fill(0);
            }
            (view.input(number), part.format)
        };
        let mut inputs: Vec<_> = (first_input..)
            .zip(self.parts(dtype, [k, n])?)
            .map(tensor)
            .collect();
        let (matrix, format) = inputs.remove(0);
        Ok(GemmOperand {
            matrix,
            prologue: Some(Prologue {
                formula: self.formula(),
                dtype,
                format,
                inputs,
            }),
        })
    }

    /// Like [`matrix`](Self::matrix), for an `m x k` A. Its rows are stored as the columns of these
    /// weights are, each with scales of its own.
    pub fn input(
        self,
        dtype: Scalar,
        [m, k]: [u64; 2],
        batch: &[u64],
        shares: bool,
        first_input: usize,
    ) -> Result<GemmOperand> {
        let by_rows = match self {
            _ if self.has_k_first() => return Err("GPTQ and AWQ quantise only the weights".into()),
            Weights::Blocks { dtype, group, .. } => Weights::Blocks {
                dtype,
                columns: 1,
                group,
            },
            mx => mx,
        };
        let mut operand = by_rows.matrix(dtype, [k, m], batch, shares, first_input)?;
        operand
            .tensors_mut()
            .for_each(|tensor| tensor.view.strides.swap(batch.len(), batch.len() + 1));
        Ok(operand)
    }

    /// `(value - zero point) * scale`, of the tensors in their order. Only GPTQ and AWQ have a zero
    /// point.
    pub(super) fn formula(self) -> Formula {
        let mut formula = Formula::default();
        let [mut value, scale] = [0, 1].map(|input| formula.push(Term::Input(input)));
        if self.has_k_first() {
            let mut zero_point = formula.push(Term::Input(2));
            if let Weights::Gptq { bits, .. } = self {
                // A zero point of 0 is stored as -1, which is all ones.
                let [all_ones, one, zero] =
                    [2f32.powi(bits as i32) - 1.0, 1.0, 0.0].map(|it| formula.constant(it));
                let wraps = formula.binary(BinaryOp::Eq, zero_point, all_ones);
                let next = formula.binary(BinaryOp::Add, zero_point, one);
                zero_point = formula.push(Term::Select(wraps, zero, next));
            }
            value = formula.binary(BinaryOp::Sub, value, zero_point);
        }
        value = formula.binary(BinaryOp::Mul, value, scale);
        formula.output(value);
        formula
    }

    fn has_k_first(self) -> bool {
        matches!(self, Weights::Gptq { .. } | Weights::Awq { .. })
    }

    fn parts(self, dtype: Scalar, [k, n]: [u64; 2]) -> Result<Vec<Part>> {
        use Scalar::{F32, I8, I32};

        let part = |dtype: Scalar, [columns, group]: [u64; 2], encoding| {
            let side = |size: u64, axis: u64| {
                let side = if size >= axis.max(2) {
                    WHOLE_AXIS
                } else {
                    size
                };
                u32::try_from(side).unwrap_or(0)
            };
            let format = QuantFormat::Blocks {
                shape: [side(columns, n), side(group, k)],
                encoding,
            };
            if let Some(fault) = format.fault(dtype) {
                return Err(format!("the weights {self:?} are not valid: {fault}").into());
            }
            let [n, k] =
                [ROWS, DEPTH].map(|axis| [n, k][axis].div_ceil(1 << format.shifts(dtype)[axis]));
            Ok(Part {
                dtype,
                shape: if self.has_k_first() { [k, n] } else { [n, k] },
                format,
            })
        };
        let parts = match self {
            Weights::Gptq { bits, group } => vec![
                part(I32, [1, 1], Encoding::Unsigned { bits, axis: DEPTH }),
                part(dtype, [1, group], Encoding::Number),
                part(I32, [1, group], Encoding::Unsigned { bits, axis: ROWS }),
            ],
            Weights::Awq { group } => vec![
                part(I32, [1, 1], Encoding::Interleaved),
                part(dtype, [1, group], Encoding::Number),
                part(I32, [1, group], Encoding::Interleaved),
            ],
            Weights::Blocks {
                dtype,
                columns,
                group,
            } => {
                vec![
                    part(dtype, [1, 1], Encoding::Number),
                    part(F32, [columns, group], Encoding::Number),
                ]
            }
            Weights::MxFp8(other) if !other.is_fp8() => {
                return Err(
                    format!("mxfp8 weights are of an fp8 type, and {other} is not one").into(),
                );
            }
            Weights::MxFp8(fp8) => {
                vec![
                    part(fp8, [1, 1], Encoding::Number),
                    part(I8, [1, Self::MX_BLOCK.into()], Encoding::Exponent),
                ]
            }
            Weights::MxFp4 => vec![
                part(I8, [1, 1], Encoding::Fp4),
                part(I8, [1, Self::MX_BLOCK.into()], Encoding::Exponent),
            ],
        };
        parts.into_iter().collect()
    }
}

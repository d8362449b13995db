//! `quantized_matmul`: matrix products with weights as quantised checkpoints store them.
//!
//! ```text
//! y = input @ B          B[k, n] = (code[k, n] − zero[k / group, n]) · scale[k / group, n]
//! ```
//!
//! Only GPTQ and AWQ have zero points. With block scales, MXFP8 and MXFP4, the input may be
//! quantised too (W8A8, W4A4). The reference spells out how each format packs its codes.

mod infer;
mod reference;
mod text;

use std::ops::Range;

use rocke_arch::Scalar;
use rocke_kernels::{Arg, Gemm, GemmOperand, Operator, ProblemError, Weights};

pub(super) use self::text::register;
use super::product;
use crate::TensorType;
use crate::graph::Typed;
use crate::operation::{Array, Binding, Draw, Given, Layout, Operation, Require};

// The positions of the operands. No format has both zero points and scales for the input.
const INPUT: usize = 0;
const WEIGHT: usize = 1;
const SCALES: usize = 2;
const ZEROS: usize = 3;
const INPUT_SCALES: usize = 3;

/// `input[.., K]` times quantised weights.
///
/// The operands are the input, the tensors of the [`Weights`], the input's scales if it has any,
/// and `offs` if it is grouped. The weights' tensors may have the input's batch axes in front.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedMatmul {
    /// The format.
    pub weights: Weights,
    /// If the input is stored like the weights, with scales for each row: the type that both are
    /// dequantised to, which is also the result's.
    pub scaled_input: Option<Scalar>,
    /// Whether 8-bit weights are stored as those of a [`ShuffledMatmul`](super::ShuffledMatmul)
    /// are.
    pub is_shuffled: bool,
    /// Whether each group of rows has its own weights, as in a
    /// [`GroupedMatmul`](super::GroupedMatmul).
    pub is_grouped: bool,
}

impl QuantizedMatmul {
    /// A plain input times these weights.
    pub fn new(weights: Weights) -> Self {
        QuantizedMatmul {
            weights,
            scaled_input: None,
            is_shuffled: false,
            is_grouped: false,
        }
    }

    fn has_zeros(self) -> bool {
        matches!(self.weights, Weights::Gptq { .. } | Weights::Awq { .. })
    }

    fn operand_names(self) -> Vec<&'static str> {
        let mut names = vec!["input", "weight", "scales"];
        names.extend(self.has_zeros().then_some("zeros"));
        names.extend(self.scaled_input.map(|_| "input_scales"));
        names.extend(self.is_grouped.then_some("offs"));
        names
    }

    /// The position of `offs`.
    fn offs(self) -> Option<usize> {
        self.is_grouped.then(|| self.operand_names().len() - 1)
    }

    /// The format of an input that is stored as `stored`, if it is quantised.
    fn input_format(self, stored: Scalar) -> Option<Weights> {
        self.scaled_input.map(|_| match self.weights {
            Weights::Blocks { group, .. } => Weights::Blocks {
                dtype: stored,
                columns: 1,
                group,
            },
            _ if stored.is_fp8() => Weights::MxFp8(stored),
            _ => Weights::MxFp4,
        })
    }

    /// K, for an input with rows of `length` elements of `stored`.
    fn k(self, stored: Scalar, length: u64) -> u64 {
        match self.input_format(stored) {
            // Two codes share a byte.
            Some(Weights::MxFp4) => 2 * length,
            _ => length,
        }
    }

    fn bound_k(self, bound: &Binding<'_>) -> u64 {
        let input = &bound.inputs[INPUT];
        self.k(input.view.dtype, input.shape[input.shape.len() - 1])
    }
}

impl Operation for QuantizedMatmul {
    fn name(&self) -> &'static str {
        "quantized_matmul"
    }

    fn arguments(&self, operands: &[&str]) -> String {
        self.print(operands)
    }

    fn infer(&self, operands: &[TensorType], require: &mut Require<'_>) -> Typed<Vec<TensorType>> {
        Ok(vec![self.result_type(operands, require)?])
    }

    fn lower(&self, bound: &Binding<'_>) -> Typed<Box<dyn Operator>> {
        let input = &bound.inputs[INPUT];
        let dtype = self.scaled_input.unwrap_or(input.view.dtype);
        let k = self.bound_k(bound);
        let result = &bound.outputs[0].shape;
        let (input_batch, &[m, n]) = result.split_last_chunk().expect("it is a matrix");

        // A format gives the strides and the decoding. Types and alignments are the operands' own.
        let of_operands = |format: Result<GemmOperand, ProblemError>, operands: &[usize]| {
            let mut matrix = format.map_err(|error| error.to_string())?;
            for (tensor, &operand) in matrix.tensors_mut().zip(operands) {
                tensor.id = Arg::Input(operand);
                tensor.view.dtype = bound.inputs[operand].view.dtype;
                tensor.view.align = bound.inputs[operand].view.align;
            }
            Ok::<_, String>(matrix)
        };
        let a = match self.input_format(input.view.dtype) {
            Some(format) => of_operands(
                format.input(dtype, [m, k], input_batch, false, INPUT),
                &[INPUT, INPUT_SCALES],
            )?,
            None => bound.input(INPUT).into(),
        };
        let scales = &bound.inputs[SCALES].shape;
        let weight_batch = &scales[..scales.len() - 2];
        let is_shared = weight_batch.is_empty();
        let batch = if is_shared { input_batch } else { weight_batch };
        let b = self.weights.matrix(dtype, [k, n], batch, is_shared, WEIGHT);
        let b = of_operands(b, &[WEIGHT, SCALES, ZEROS])?;
        let gemm = product::gemm(bound, a, b, k, self.offs());
        Ok(Box::new(Gemm {
            is_shuffled: self.is_shuffled,
            ..gemm
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Typed<Vec<Array>> {
        reference::evaluate(*self, given)
    }

    fn operand_layout(&self, operand: usize) -> Layout {
        match operand {
            INPUT if self.scaled_input.is_none() => Layout::Strided,
            _ => Layout::RowMajor,
        }
    }

    fn takes_epilogue(&self) -> bool {
        true
    }

    fn unpacks_integers(&self) -> bool {
        !matches!(self.weights, Weights::Blocks { .. })
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        /// The E8M0 codes of 2⁻⁴ to 2⁻¹.
        const MX_SCALES: Range<i64> = 123..127;
        /// 8-bit codes are large, so their scales are drawn as for sums that are longer by this.
        const GPTQ8_TERMS_FACTOR: u64 = 1 << 12;

        let &[rows, terms] = shapes[INPUT].last_chunk()?;
        let is_mx = matches!(self.weights, Weights::MxFp4 | Weights::MxFp8(_));
        match (operand, self.weights) {
            _ if Some(operand) == self.offs() => Some(Draw::Ends(rows)),
            (WEIGHT | ZEROS, _) if self.has_zeros() => {
                Some(Draw::Integers(i32::MIN.into()..i32::MAX.into()))
            }
            (SCALES | INPUT_SCALES, _) if is_mx => Some(Draw::Integers(MX_SCALES)),
            (SCALES, Weights::Gptq { bits: 8, .. }) => {
                Some(Draw::weights(terms * GPTQ8_TERMS_FACTOR))
            }
            (SCALES, _) => Some(Draw::weights(terms)),
            _ => None,
        }
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        product::flops(bound, self.bound_k(bound))
    }
}

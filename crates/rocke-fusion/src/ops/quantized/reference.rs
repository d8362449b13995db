//! Quantised matrices by the definitions of their formats.

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, Weights};

use super::{INPUT, INPUT_SCALES, QuantizedMatmul, SCALES, WEIGHT};
use crate::operation::{Array, Estimate, Given};
use crate::ops::product;

pub(super) fn evaluate(op: QuantizedMatmul, given: &Given<'_>) -> Result<Vec<Array>, String> {
    let input = given.operands[INPUT];
    let dtype = op.scaled_input.unwrap_or(given.dtypes[INPUT]);
    let &[m, length] = input.shape.last_chunk().expect("it is a matrix");
    let k = op.k(given.dtypes[INPUT], length as u64) as usize;
    let n = *given.shapes[0].last().expect("it is a matrix");

    let unshuffled = op
        .is_shuffled
        .then(|| product::unshuffled(given.operands[WEIGHT]));
    let mut tensors = given.operands[WEIGHT..].to_vec();
    tensors[0] = unshuffled.as_ref().unwrap_or(tensors[0]);
    let weights = Quantized {
        format: op.weights,
        tensors: &tensors,
        scale_type: given.dtypes[SCALES],
    };
    let scaled_input = op.input_format(given.dtypes[INPUT]).map(|format| {
        let input = Quantized {
            format,
            tensors: &[input, given.operands[INPUT_SCALES]],
            scale_type: given.dtypes[INPUT_SCALES],
        };
        product::transposed(&input.dequantized(dtype, k, m))
    });
    product::reference(
        given,
        scaled_input.as_ref().unwrap_or(input),
        &weights.dequantized(dtype, k, n),
        op.offs().map(|offs| given.operands[offs]),
    )
}

struct Quantized<'a> {
    format: Weights,
    /// The values, the scales and any zero points, each with the batch axes in front.
    tensors: &'a [&'a Array],
    scale_type: Scalar,
}

impl Quantized<'_> {
    /// The matrices `[batch.., k, n]`, rounded to `dtype`.
    fn dequantized(&self, dtype: Scalar, k: usize, n: usize) -> Array {
        let stored = &self.tensors[0].shape;
        let batch = &stored[..stored.len() - 2];
        Array::from_fn([batch, &[k, n]].concat(), |at| {
            let (at_batch, &[k, n]) = at.split_last_chunk().expect("it is a matrix");
            let matrix = at_batch
                .iter()
                .zip(batch)
                .fold(0, |matrix, (at, size)| matrix * size + at);
            self.element(matrix, k, n).rounded(dtype)
        })
    }

    fn element(&self, matrix: usize, k: usize, n: usize) -> Estimate {
        let stored = |tensor: usize, [row, column]: [usize; 2]| {
            let Array { shape, items } = self.tensors[tensor];
            let &[rows, columns] = shape.last_chunk().expect("it is a matrix");
            items[(matrix * rows + row) * columns + column]
        };
        let field = |tensor: usize, at: [usize; 2], bits: usize, place: usize| {
            let word = stored(tensor, at).value as i32 as u32;
            f64::from(word >> (bits * place) & ((1 << bits) - 1))
        };
        let mx_scale = || match self.scale_type {
            Scalar::F8E8M0 => stored(1, [n, k / 32]),
            _ => Estimate::exact(Scalar::F8E8M0.decode(field(1, [n, k / 32], 8, 0) as u64)),
        };
        let (value, scale) = match self.format {
            Weights::Gptq { bits, group } => {
                let bits = bits as usize;
                let per_word = 32 / bits;
                let group = k / group as usize;
                let zero = field(2, [group, n / per_word], bits, n % per_word);
                let zero = (zero + 1.0) % f64::from(1 << bits);
                let level = field(0, [k / per_word, n], bits, k % per_word) - zero;
                (Estimate::exact(level), stored(1, [group, n]))
            }
            Weights::Awq { group } => {
                let place = [0, 4, 1, 5, 2, 6, 3, 7][n % 8];
                let group = k / group as usize;
                let level = field(0, [k, n / 8], 4, place) - field(2, [group, n / 8], 4, place);
                (Estimate::exact(level), stored(1, [group, n]))
            }
            Weights::Blocks { columns, group, .. } => (
                stored(0, [n, k]),
                stored(1, [n / columns as usize, k / group as usize]),
            ),
            Weights::MxFp8(_) => (stored(0, [n, k]), mx_scale()),
            Weights::MxFp4 => {
                let code = field(0, [n, k / 2], 4, k % 2) as usize;
                let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code % 8];
                let value = if code < 8 { magnitude } else { -magnitude };
                (Estimate::exact(value), mx_scale())
            }
        };
        value.binary(BinaryOp::Mul, scale)
    }
}

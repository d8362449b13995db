//! Quantised matrices by the definitions of their formats.
//!
//! | Format | Codes                          | Scales                     | Zero points           |
//! |--------|--------------------------------|----------------------------|-----------------------|
//! | GPTQ   | `[K · bits / 32, N]`, in i32   | `[K / group, N]`           | packed along N, − 1   |
//! | AWQ    | `[K, N / 8]`, in i32           | `[K / group, N]`           | packed like the codes |
//! | blocks | `[N, K]`                       | `[N / columns, K / group]` |                       |
//! | MXFP8  | `[N, K]`                       | `[N, K / 32]`, E8M0        |                       |
//! | MXFP4  | `[N, K / 2]`, low nibble first | `[N, K / 32]`, E8M0        |                       |

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, Weights};

use super::{INPUT, INPUT_SCALES, QuantizedMatmul, SCALES, WEIGHT, ZEROS};
use crate::operation::{Array, Estimate, Given};
use crate::ops::product;

/// The nibble of an i32 in which AWQ keeps each of eight columns.
const AWQ_ORDER: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// The value of each FP4 (E2M1) code.
const E2M1: [f64; 16] = [
    0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0,
];

pub(super) fn evaluate(op: QuantizedMatmul, given: &Given<'_>) -> Result<Vec<Array>, String> {
    let input = given.operands[INPUT];
    let dtype = op.scaled_input.unwrap_or(given.dtypes[INPUT]);
    let &[m, length] = input.shape.last_chunk().expect("it is a matrix");
    let k = op.k(given.dtypes[INPUT], length as u64) as usize;
    let n = *given.shapes[0].last().expect("it is a matrix");

    let unshuffled = op
        .is_shuffled
        .then(|| product::unshuffled(given.operands[WEIGHT]));
    let weights = Quantized {
        format: op.weights,
        codes: unshuffled.as_ref().unwrap_or(given.operands[WEIGHT]),
        scales: given.operands[SCALES],
        zeros: op.has_zeros().then(|| given.operands[ZEROS]),
        scale_type: given.dtypes[SCALES],
    };
    let scaled_input = op.input_format(given.dtypes[INPUT]).map(|format| {
        let input = Quantized {
            format,
            codes: input,
            scales: given.operands[INPUT_SCALES],
            zeros: None,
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

/// Each tensor has the batch axes in front.
struct Quantized<'a> {
    format: Weights,
    codes: &'a Array,
    scales: &'a Array,
    zeros: Option<&'a Array>,
    scale_type: Scalar,
}

impl Quantized<'_> {
    /// The matrices `[batch.., k, n]`, rounded to `dtype`.
    fn dequantized(&self, dtype: Scalar, k: usize, n: usize) -> Array {
        let stored = &self.codes.shape;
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

    /// `B[k, n]` of one matrix in the batch.
    fn element(&self, matrix: usize, k: usize, n: usize) -> Estimate {
        let read = |tensor: &Array, row: usize, column: usize| {
            let &[rows, columns] = tensor.shape.last_chunk().expect("it is a matrix");
            tensor.items[(matrix * rows + row) * columns + column]
        };
        let zeros = || self.zeros.expect("the format has zero points");
        let mx_scale = || {
            let stored = read(self.scales, n, k / Weights::MX_BLOCK as usize);
            match self.scale_type {
                Scalar::F8E8M0 => stored,
                _ => Estimate::exact(Scalar::F8E8M0.decode(unpack(stored, 8, 0).into())),
            }
        };
        let (value, scale) = match self.format {
            Weights::Gptq { bits, group } => {
                let bits = bits as usize;
                let per_word = i32::BITS as usize / bits;
                let group = k / group as usize;
                let code = unpack(read(self.codes, k / per_word, n), bits, k % per_word);
                let zero = unpack(read(zeros(), group, n / per_word), bits, n % per_word);
                // GPTQ stores a zero point less one, which wraps.
                let zero = (zero + 1) % (1 << bits);
                (difference(code, zero), read(self.scales, group, n))
            }
            Weights::Awq { group } => {
                let word = n / AWQ_ORDER.len();
                let nibble = AWQ_ORDER[n % AWQ_ORDER.len()];
                let group = k / group as usize;
                let code = unpack(read(self.codes, k, word), 4, nibble);
                let zero = unpack(read(zeros(), group, word), 4, nibble);
                (difference(code, zero), read(self.scales, group, n))
            }
            Weights::Blocks { columns, group, .. } => (
                read(self.codes, n, k),
                read(self.scales, n / columns as usize, k / group as usize),
            ),
            Weights::MxFp8(_) => (read(self.codes, n, k), mx_scale()),
            Weights::MxFp4 => {
                let code = unpack(read(self.codes, n, k / 2), 4, k % 2);
                (Estimate::exact(E2M1[code as usize]), mx_scale())
            }
        };
        value.binary(BinaryOp::Mul, scale)
    }
}

/// Field number `index` of an integer that packs fields of `bits` bits, lowest first.
fn unpack(word: Estimate, bits: usize, index: usize) -> u32 {
    ((word.value as i32 as u32) >> (bits * index)) & ((1 << bits) - 1)
}

fn difference(code: u32, zero: u32) -> Estimate {
    Estimate::exact(f64::from(code) - f64::from(zero))
}

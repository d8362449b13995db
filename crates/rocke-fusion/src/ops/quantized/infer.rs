//! Checks a quantised product's tensors against the shapes and types that their format gives.

use rocke_arch::Scalar::{self, Bf16, F8E8M0, F16, F32, I8, U8};
use rocke_kernels::Weights;

use super::{INPUT, INPUT_SCALES, QuantizedMatmul, SCALES, WEIGHT};
use crate::graph::Typed;
use crate::operation::Require;
use crate::ops::product;
use crate::{Size, TensorType};

// The last two axes of a tensor.
const ROWS: usize = 0;
const COLUMNS: usize = 1;

impl QuantizedMatmul {
    pub(super) fn result_type(
        self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Typed<TensorType> {
        let names = self.operand_names();
        if operands.len() != names.len() || (self.has_zeros() && self.scaled_input.is_some()) {
            return Err("`quantized_matmul` takes an input, weights, their scales, \
                 and for GPTQ and AWQ `zeros`"
                .into());
        }
        let mut operands = operands.to_vec();
        if self.is_shuffled {
            if !matches!(self.weights, Weights::Blocks { .. } | Weights::MxFp8(_)) {
                return Err("only the formats blocks and mxfp8 can be shuffled".into());
            }
            operands[WEIGHT] = product::unshuffled_type(&operands[WEIGHT], require)?;
        }
        let input = &operands[INPUT];
        let dtype = self.scaled_input.unwrap_or(input.dtype);
        if !matches!(dtype, F16 | Bf16 | F32) {
            return Err(format!(
                "`quantized_matmul` multiplies in f16, bf16 or f32, not {dtype}; \
                 cast the input, or give its `input_scales`"
            ));
        }

        // GPTQ and AWQ pack along K or N, so only their scales have a column for each of B's.
        let (n_operand, n_axis) = if self.has_zeros() {
            (SCALES, COLUMNS)
        } else {
            (WEIGHT, ROWS)
        };
        let known_size = |operand: usize, axis: usize| {
            let matrix: Option<&[Size; 2]> = operands[operand].shape.last_chunk();
            let size = matrix.and_then(|matrix| matrix[axis].known());
            size.ok_or("`quantized_matmul` takes matrices, whose K and N are not named sizes")
        };
        let length = known_size(INPUT, COLUMNS)? as u64;
        let n = known_size(n_operand, n_axis)? as u64;
        let k = self.k(input.dtype, length);
        let rows = &input.shape[..input.shape.len() - 1];
        let batch = &operands[n_operand].shape[..operands[n_operand].shape.len() - 2];
        product::check_batch(input, batch, self.offs().map(|it| &operands[it]), require)?;

        let size = |value: u64| Size::from(value as i64);
        let tensors = |format: Weights| format.tensors(dtype, [k, n]).map_err(|it| it.to_string());
        let mut check = |operand: usize, stored: Scalar, shape: &[Size]| {
            let name = names[operand];
            require
                .shaped(
                    name,
                    &operands[operand],
                    &storage_types(name, stored),
                    shape,
                )
                .map_err(|why| format!("{why}, for K = {k} and N = {n}"))
        };
        let weight_tensors = tensors(self.weights)?;
        let input_tensors = match self.input_format(input.dtype) {
            Some(format) => tensors(format)?,
            None => Vec::new(),
        };
        for (operand, (stored, shape)) in (WEIGHT..).zip(weight_tensors) {
            check(operand, stored, &[batch, &shape.map(size)].concat())?;
        }
        for (operand, (stored, shape)) in [INPUT, INPUT_SCALES].into_iter().zip(input_tensors) {
            check(operand, stored, &[rows, &[size(shape[COLUMNS])]].concat())?;
        }
        Ok(TensorType {
            dtype,
            shape: [rows, &[size(n)]].concat(),
        })
    }
}

/// The types that may hold a tensor which its format gives as `dtype`.
fn storage_types(name: &str, dtype: Scalar) -> Vec<Scalar> {
    let is_scales = name.ends_with("scales");
    match dtype {
        I8 if is_scales => vec![F8E8M0, U8, I8],
        _ if is_scales => vec![F16, Bf16, F32, F8E8M0],
        I8 => vec![U8, I8],
        _ => vec![dtype],
    }
}

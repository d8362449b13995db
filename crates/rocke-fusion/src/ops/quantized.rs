//! Matrix products with weights as quantised checkpoints store them.

mod reference;

use rocke_arch::Scalar::{self, Bf16, F8E8M0, F16, F32, I8, U8};
use rocke_kernels::{Arg, Gemm, GemmOperand, Operator, ProblemError, Weights};

use super::product;
use crate::operation::{Array, Binding, Draw, Given, Layout, NodeId, Operation, Registry, Require};
use crate::{Size, TensorType};

pub(super) fn register(registry: &mut Registry) {
    const PARAMS: &[&str] = &[
        "input",
        "weight",
        "scales",
        "zeros",
        "input_scales",
        "format",
        "group",
        "offs",
        "shuffled",
        "dtype",
    ];
    registry.register("quantized_matmul", PARAMS, |call| {
        let mut operands = vec![call.get("input")?, call.get("weight")?, call.get("scales")?];
        let format: String = call.get("format")?;
        let group = match call.get_or::<i64>("group", 128)? {
            // GPTQ's configurations write -1 for all of K.
            -1 => u64::MAX,
            group => group.max(0) as u64,
        };
        let weights = Weights::named(&format, call.ty(operands[WEIGHT]).dtype, group);
        let weights = weights.or_else(|error| call.refuse(error.to_string()))?;
        let zeros = call.optional::<NodeId>("zeros")?;
        let input_scales = call.optional::<NodeId>("input_scales")?;
        let offs = call.optional::<NodeId>("offs")?;
        let dtype = call.optional("dtype")?;
        let operation = QuantizedMatmul {
            weights,
            scaled_input: input_scales.map(|_| dtype.unwrap_or(Bf16)),
            is_shuffled: call.get_or("shuffled", false)?,
            is_grouped: offs.is_some(),
        };
        if zeros.is_some() && !operation.has_zeros() {
            return call.refuse(format!("the format {format} has no `zeros`"));
        }
        if input_scales.is_some() && operation.has_zeros() {
            return call.refuse(format!("the format {format} has no `input_scales`"));
        }
        if dtype.is_some() && input_scales.is_none() {
            return call
                .refuse("`dtype` goes with `input_scales`; otherwise it is the input's type");
        }
        operands.extend([zeros, input_scales, offs].into_iter().flatten());
        call.apply(operation, &operands)
    });
}

// The positions of the operands. No format has both zero points and scales for the input.
const INPUT: usize = 0;
const WEIGHT: usize = 1;
const SCALES: usize = 2;
const ZEROS: usize = 3;
const INPUT_SCALES: usize = 3;

/// `input[.., K]` times quantised weights.
///
/// The operands are the input, the tensors of the [`Weights`], the input's scales if it has any, and
/// `offs` if it is grouped. The weights' tensors may have the input's batch axes in front.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedMatmul {
    /// The format.
    pub weights: Weights,
    /// If the input is stored like the weights, with scales for each row: the type that both are
    /// dequantised to, which is also the result's.
    pub scaled_input: Option<Scalar>,
    /// Whether 8-bit weights are stored as those of a [`ShuffledMatmul`](super::ShuffledMatmul) are.
    pub is_shuffled: bool,
    /// Whether each group of rows has its own weights, as in a [`GroupedMatmul`](super::GroupedMatmul).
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
        let optional = [
            self.has_zeros().then_some("zeros"),
            self.scaled_input.map(|_| "input_scales"),
            self.is_grouped.then_some("offs"),
        ];
        ["input", "weight", "scales"]
            .into_iter()
            .chain(optional.into_iter().flatten())
            .collect()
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
            Some(Weights::MxFp4) => 2 * length,
            _ => length,
        }
    }

    fn bound_k(self, bound: &Binding<'_>) -> u64 {
        let input = &bound.inputs[INPUT];
        self.k(input.view.dtype, input.shape[input.shape.len() - 1])
    }
}

/// The types that may hold a tensor which its format gives as `dtype`.
fn storage_types(name: &str, dtype: Scalar) -> Vec<Scalar> {
    match (dtype, name.ends_with("scales")) {
        (I8, true) => vec![F8E8M0, U8, I8],
        (_, true) => vec![F16, Bf16, F32, F8E8M0],
        (I8, false) => vec![U8, I8],
        (_, false) => vec![dtype],
    }
}

impl Operation for QuantizedMatmul {
    fn name(&self) -> &'static str {
        "quantized_matmul"
    }

    fn arguments(&self, operands: &[&str]) -> String {
        let (format, group) = match self.weights {
            Weights::Gptq { bits, group } => (format!("gptq{bits}"), group),
            Weights::Awq { group } => ("awq".to_owned(), group),
            Weights::Blocks { group, .. } => ("blocks".to_owned(), group),
            Weights::MxFp8(_) => ("mxfp8".to_owned(), 32),
            Weights::MxFp4 => ("mxfp4".to_owned(), 32),
        };
        let mut arguments = vec![operands[..=SCALES].join(", ")];
        let named = self.operand_names().into_iter().zip(operands);
        arguments.extend(
            named
                .skip(SCALES + 1)
                .map(|(key, it)| format!("{key}={it}")),
        );
        arguments.push(format!("format=\"{format}\", group={}", group as i64));
        arguments.extend(self.is_shuffled.then(|| "shuffled=true".into()));
        let dtype = self.scaled_input.filter(|&dtype| dtype != Bf16);
        arguments.extend(dtype.map(|dtype| format!("dtype=\"{dtype}\"")));
        arguments.join(", ")
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let names = self.operand_names();
        if operands.len() != names.len() || (self.has_zeros() && self.scaled_input.is_some()) {
            return Err(
                "`quantized_matmul` takes an input, weights, their scales, and for GPTQ and AWQ `zeros`"
                    .into(),
            );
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
            (SCALES, 1)
        } else {
            (WEIGHT, 0)
        };
        let matrix_side = |operand: usize, axis: usize| {
            let matrix: &[Size; 2] = operands[operand].shape.last_chunk()?;
            Some(matrix[axis].known()? as u64)
        };
        let (Some(length), Some(n)) = (matrix_side(INPUT, 1), matrix_side(n_operand, n_axis))
        else {
            return Err(
                "`quantized_matmul` takes matrices, whose K and N are not named sizes".into(),
            );
        };
        let k = self.k(input.dtype, length);
        let rows = &input.shape[..input.shape.len() - 1];
        let batch = &operands[n_operand].shape[..operands[n_operand].shape.len() - 2];
        product::check_batch(input, batch, self.offs().map(|it| &operands[it]), require)?;

        let size = |value: u64| Size::from(value as i64);
        let tensors = |format: Weights| format.tensors(dtype, [k, n]).map_err(|it| it.to_string());
        let mut expected = Vec::new();
        for (operand, (stored, shape)) in (WEIGHT..).zip(tensors(self.weights)?) {
            expected.push((operand, stored, [batch, &shape.map(size)].concat()));
        }
        if let Some(format) = self.input_format(input.dtype) {
            for (operand, (stored, shape)) in
                [INPUT, INPUT_SCALES].into_iter().zip(tensors(format)?)
            {
                expected.push((operand, stored, [rows, &[size(shape[1])]].concat()));
            }
        }
        for (operand, stored, shape) in expected {
            let name = names[operand];
            require
                .shaped(
                    name,
                    &operands[operand],
                    &storage_types(name, stored),
                    &shape,
                )
                .map_err(|why| format!("{why}, for K = {k} and N = {n}"))?;
        }
        Ok(vec![TensorType {
            dtype,
            shape: [rows, &[size(n)]].concat(),
        }])
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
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
        let b = match &bound.inputs[SCALES].shape[..] {
            [batch @ .., _, _] if !batch.is_empty() => {
                self.weights.matrix(dtype, [k, n], batch, false, WEIGHT)
            }
            _ => self
                .weights
                .matrix(dtype, [k, n], input_batch, true, WEIGHT),
        };
        let b = of_operands(b, &[WEIGHT, SCALES, ZEROS])?;
        let gemm = product::gemm(bound, a, b, k, self.offs());
        Ok(Box::new(Gemm {
            is_shuffled: self.is_shuffled,
            ..gemm
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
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
        let &[rows, terms] = shapes[INPUT].last_chunk()?;
        let is_mx = matches!(self.weights, Weights::MxFp4 | Weights::MxFp8(_));
        match (operand, self.weights) {
            _ if Some(operand) == self.offs() => Some(Draw::Ends(rows)),
            (WEIGHT | ZEROS, _) if self.has_zeros() => {
                Some(Draw::Integers(i32::MIN.into()..i32::MAX.into()))
            }
            (SCALES | INPUT_SCALES, _) if is_mx => Some(Draw::Integers(123..127)),
            (SCALES, Weights::Gptq { bits: 8, .. }) => Some(Draw::weights(terms << 12)),
            (SCALES, _) => Some(Draw::weights(terms)),
            _ => None,
        }
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        product::flops(bound, self.bound_k(bound))
    }
}

//! Matrix products with weights as quantised checkpoints store them.

use rocke_arch::Scalar;
use rocke_kernels::{GemmOptions, Kind, Operator, Prologue, View, Weights};

use super::matmul::Product;
use crate::operation::{
    Array, Binding, Draw, Estimate, Given, NodeId, Operation, Registry, Require,
};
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
    ];
    registry.register("quantized_matmul", PARAMS, |call| {
        let mut operands = vec![call.get("input")?, call.get("weight")?, call.get("scales")?];
        let (format, group): (String, i64) = (call.get("format")?, call.get_or("group", 128)?);
        // GPTQ's configurations write -1 for all of K.
        let group = if group == -1 {
            u64::MAX
        } else {
            group.max(0) as u64
        };
        let weights = Weights::named(&format, call.ty(operands[1]).dtype, group);
        let operation = QuantizedMatmul(weights.or_else(|error| call.refuse(error.to_string()))?);
        let (fourth, other) = if operation.has_zeros() {
            ("zeros", "input_scales")
        } else {
            ("input_scales", "zeros")
        };
        if call.optional::<NodeId>(other)?.is_some() {
            return call.refuse(format!("the format {format} has no `{other}`"));
        }
        operands.extend(call.optional::<NodeId>(fourth)?);
        call.apply(operation, &operands)
    });
}

/// `input[.., K]` times quantised weights. The operands are the input and then the tensors of the [`Weights`].
///
/// Where the weights have no zero points, a fourth operand may hold scales for the input. That is then a matrix
/// stored like the weights, with each row scaled alone, and the result is bf16.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedMatmul(pub Weights);

impl QuantizedMatmul {
    fn has_zeros(self) -> bool {
        matches!(self.0, Weights::Gptq { .. } | Weights::Awq { .. })
    }

    /// How the input is quantised, if it is.
    fn input(self, operands: usize, stored: Scalar) -> Option<Weights> {
        match self.0 {
            _ if operands < 4 || self.has_zeros() => None,
            Weights::Blocks { group, .. } => Some(Weights::Blocks {
                dtype: stored,
                columns: 1,
                group,
            }),
            _ if stored.is_fp8() => Some(Weights::MxFp8(stored)),
            _ => Some(Weights::MxFp4),
        }
    }

    /// K and N, from the length of the input's rows and the shapes of the weights and their scales.
    fn sizes(
        self,
        input: Option<Weights>,
        length: u64,
        weight: &[u64],
        scales: &[u64],
    ) -> [u64; 2] {
        let k = if input == Some(Weights::MxFp4) {
            2 * length
        } else {
            length
        };
        [
            k,
            if self.has_zeros() {
                scales[1]
            } else {
                weight[0]
            },
        ]
    }
}

impl Operation for QuantizedMatmul {
    fn name(&self) -> &'static str {
        "quantized_matmul"
    }

    fn arguments(&self, operands: &[&str]) -> String {
        let (format, group) = match self.0 {
            Weights::Gptq { bits, group } => (format!("gptq{bits}"), group),
            Weights::Awq { group } => ("awq".to_owned(), group),
            Weights::Blocks { group, .. } => ("blocks".to_owned(), group),
            Weights::MxFp8(_) => ("mxfp8".to_owned(), 32),
            Weights::MxFp4 => ("mxfp4".to_owned(), 32),
        };
        let key = if self.has_zeros() {
            "zeros"
        } else {
            "input_scales"
        };
        let fourth: String = operands[3..]
            .iter()
            .map(|name| format!(", {key}={name}"))
            .collect();
        format!(
            "{}{fourth}, format=\"{format}\", group={}",
            operands[..3].join(", "),
            group as i64
        )
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        if !(3 + usize::from(self.has_zeros())..=4).contains(&operands.len()) {
            return Err(
                "`quantized_matmul` takes an input, weights, their scales, and for GPTQ and AWQ `zeros`"
                    .into(),
            );
        }
        let (x, input) = (&operands[0], self.input(operands.len(), operands[0].dtype));
        let fixed = |ty: &TensorType| -> Option<[u64; 2]> {
            let known = ty.shape.iter().map(|size| Some(size.known()? as u64));
            known.collect::<Option<Vec<_>>>()?.try_into().ok()
        };
        let length = x
            .shape
            .last()
            .and_then(Size::known)
            .filter(|_| x.shape.len() >= 2);
        let (Some(length), Some(weight), Some(scales)) =
            (length, fixed(&operands[1]), fixed(&operands[2]))
        else {
            return Err(
                "`quantized_matmul` takes matrices, in which only the input's rows may be a named size"
                    .into(),
            );
        };
        let dtype = if input.is_some() {
            Scalar::Bf16
        } else {
            x.dtype
        };
        if !matches!(dtype, Scalar::F16 | Scalar::Bf16) {
            return Err(format!(
                "`quantized_matmul` takes an input of f16 or bf16, or one with scales, not {x}"
            ));
        }

        let [k, n] = self.sizes(input, length as u64, &weight, &scales);
        let mut check = |name: &str,
                         ty: &TensorType,
                         (dtype, shape): (Scalar, [u64; 2]),
                         rows: Option<&Size>| {
            use Scalar::{Bf16, F8E8M0, F16, F32, I8, U8};
            let dtypes: &[Scalar] = match (dtype, name.ends_with("scales")) {
                (I8, true) => &[F8E8M0, U8, I8],
                (_, true) => &[F16, Bf16, F32, F8E8M0],
                (I8, false) => &[U8, I8],
                (_, false) => &[dtype],
            };
            let (found, [first, second]) = (
                require.tensor::<2>(name, ty, dtypes)?,
                shape.map(|size| Size::from(size as i64)),
            );
            let what = format!("the sizes of `{name}` and those for K = {k} and N = {n}");
            require.equal(&found[0], rows.unwrap_or(&first), &what)?;
            require.equal(&found[1], &second, &what)
        };
        let tensors = |weights: Weights| {
            weights
                .tensors(dtype, [k, n])
                .map_err(|error| error.to_string())
        };
        for ((name, ty), wanted) in ["weight", "scales", "zeros"]
            .into_iter()
            .zip(&operands[1..])
            .zip(tensors(self.0)?)
        {
            check(name, ty, wanted, None)?;
        }
        if let Some(input) = input {
            for ((name, ty), wanted) in [("input", x), ("input_scales", &operands[3])]
                .into_iter()
                .zip(tensors(input)?)
            {
                check(name, ty, wanted, Some(&x.shape[0]))?;
            }
        }
        Ok(vec![TensorType {
            dtype,
            shape: [&x.shape[..x.shape.len() - 1], &[Size::from(n as i64)]].concat(),
        }])
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let (tensors, x) = (&bound.inputs, &bound.inputs[0]);
        let (input, rank) = (self.input(tensors.len(), x.view.dtype), x.shape.len());
        let [k, n] = self.sizes(
            input,
            x.shape[rank - 1],
            &tensors[1].shape,
            &tensors[2].shape,
        );
        let dtype = if input.is_some() {
            Scalar::Bf16
        } else {
            x.view.dtype
        };
        // The types and alignments are the operands' own.
        let of_operands = |(mut view, mut prologue): (View, Prologue), operands: &[usize]| {
            let views = [&mut view]
                .into_iter()
                .chain(prologue.inputs.iter_mut().map(|(view, _)| view));
            for (view, &operand) in views.zip(operands) {
                (view.dtype, view.align) =
                    (tensors[operand].view.dtype, tensors[operand].view.align);
            }
            (view, Some(prologue))
        };
        let scaled = input
            .map(|input| input.input(dtype, [x.shape[0], k], &[], true))
            .transpose();
        let weights = self.0.matrix(dtype, [k, n], &x.shape[..rank - 2], true);
        let (a, left) = scaled
            .map_err(|error| error.to_string())?
            .map_or((x.view.clone(), None), |a| of_operands(a, &[0, 3]));
        let (b, right) = of_operands(weights.map_err(|error| error.to_string())?, &[1, 2, 3]);
        let options = GemmOptions {
            prologues: [left, right],
            ..GemmOptions::default()
        };
        let added = if input.is_some() {
            vec![3, 2]
        } else {
            (2..tensors.len()).collect()
        };
        Ok(Box::new(Product::new(
            bound,
            Kind::Gemm {
                k,
                a,
                b,
                tile: None,
                options,
            },
            added,
        )))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let (operands, shape) = (given.operands, given.shapes[0].clone());
        let (input, length) = (
            self.input(operands.len(), given.dtypes[0]),
            operands[0].shape[shape.len() - 1],
        );
        let (k, n) = (
            if input == Some(Weights::MxFp4) {
                2 * length
            } else {
                length
            },
            shape[shape.len() - 1],
        );
        let dtype = if input.is_some() {
            Scalar::Bf16
        } else {
            given.dtypes[0]
        };
        let b = Array::from_fn(vec![k, n], |at| {
            dequantised(self.0, &operands[1..], given.dtypes[2], at[0], at[1]).rounded(dtype)
        });
        let scaled = input.map(|input| {
            let value = |at: &[usize]| {
                dequantised(
                    input,
                    &[operands[0], operands[3]],
                    given.dtypes[3],
                    at[1],
                    at[0],
                )
                .rounded(dtype)
            };
            Array::from_fn(vec![shape[0], k], value)
        });
        Ok(vec![scaled.as_ref().unwrap_or(operands[0]).matmul(
            &b,
            shape,
            given.matrix_accuracy(given.dtypes[0]),
        )])
    }

    fn takes_epilogue(&self) -> bool {
        true
    }

    fn unpacks_integers(&self) -> bool {
        !matches!(self.0, Weights::Blocks { .. })
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        let (terms, is_mx) = (
            *shapes[0].last()?,
            matches!(self.0, Weights::MxFp4 | Weights::MxFp8(_)),
        );
        match (operand, self.0) {
            (1 | 3, _) if self.has_zeros() => {
                Some(Draw::Integers(i32::MIN.into()..i32::MAX.into()))
            }
            (2 | 3, _) if is_mx => Some(Draw::Integers(123..127)),
            (2, Weights::Gptq { bits: 8, .. }) => Some(Draw::weights(terms << 12)),
            (2, _) => Some(Draw::weights(terms)),
            _ => None,
        }
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        let (x, [weight, scales]) = (
            &bound.inputs[0],
            [1, 2].map(|operand| &bound.inputs[operand].shape),
        );
        let [k, n] = self.sizes(
            self.input(bound.inputs.len(), x.view.dtype),
            x.shape[x.shape.len() - 1],
            weight,
            scales,
        );
        super::flops(x.shape[..x.shape.len() - 1].iter().chain([&k, &n]))
    }
}

/// One weight, by the definition of its format.
fn dequantised(
    weights: Weights,
    tensors: &[&Array],
    scale_type: Scalar,
    k: usize,
    n: usize,
) -> Estimate {
    use rocke_kernels::BinaryOp::Mul;

    let field = |tensor: usize, at: [usize; 2], bits: usize, place: usize| {
        f64::from(tensors[tensor].at(&at).value as i32 as u32 >> (bits * place) & ((1 << bits) - 1))
    };
    let exponent = || match scale_type {
        Scalar::F8E8M0 => tensors[1].at(&[n, k / 32]),
        _ => Estimate::exact(Scalar::F8E8M0.decode(field(1, [n, k / 32], 8, 0) as u64)),
    };
    let (value, scale) = match weights {
        Weights::Gptq { bits, group } => {
            let (bits, count, group) = (bits as usize, 32 / bits as usize, k / group as usize);
            let zero = (field(2, [group, n / count], bits, n % count) + 1.0) % f64::from(1 << bits);
            (
                Estimate::exact(field(0, [k / count, n], bits, k % count) - zero),
                tensors[1].at(&[group, n]),
            )
        }
        Weights::Awq { group } => {
            let (place, group) = ([0, 4, 1, 5, 2, 6, 3, 7][n % 8], k / group as usize);
            let level = field(0, [k, n / 8], 4, place) - field(2, [group, n / 8], 4, place);
            (Estimate::exact(level), tensors[1].at(&[group, n]))
        }
        Weights::Blocks { columns, group, .. } => (
            tensors[0].at(&[n, k]),
            tensors[1].at(&[n / columns as usize, k / group as usize]),
        ),
        Weights::MxFp8(_) => (tensors[0].at(&[n, k]), exponent()),
        Weights::MxFp4 => {
            let code = field(0, [n, k / 2], 4, k % 2) as usize;
            let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code % 8];
            (
                Estimate::exact(if code < 8 { magnitude } else { -magnitude }),
                exponent(),
            )
        }
    };
    value.binary(Mul, scale)
}

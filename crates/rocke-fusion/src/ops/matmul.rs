//! The matrix products that `@` cannot say: over groups of rows, and with shuffled weights.

use rocke_arch::Scalar;
use rocke_kernels::{
    Arg, Dispatch, GemmOptions, Kind, Machine, Operator, Problem, ProblemError, Tuning, View,
};

use super::{exactly, flops};
use crate::operation::{
    Array, Binding, Draw, Epilogue, Estimate, Given, Layout, Operation, Registry, Require,
};
use crate::{Size, TensorType};

pub(super) fn register(registry: &mut Registry) {
    registry.register("shuffled_matmul", &["input", "weight"], |call| {
        let operands = [call.get("input")?, call.get("weight")?];
        call.apply(ShuffledMatmul, &operands)
    });
    registry.register("grouped_mm", &["mat_a", "mat_b", "offs"], |call| {
        let operands = [call.get("mat_a")?, call.get("mat_b")?, call.get("offs")?];
        call.apply(GroupedMatmul, &operands)
    });
}

/// `mat_a[M, K]` times `mat_b[groups, K, N]`, where `offs: i32[groups]` holds the row before which each group ends. The
/// rows after the last group are zero.
#[derive(Clone, Copy, Debug)]
pub struct GroupedMatmul;

impl Operation for GroupedMatmul {
    fn name(&self) -> &'static str {
        "grouped_mm"
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let [a, b, ends] = exactly(self.name(), operands)?;
        let [m, k] = require.tensor("mat_a", a, &or_bytes(&[Scalar::F16, Scalar::Bf16]))?;
        let [groups, depth, n] = require.tensor("mat_b", b, &or_bytes(&[a.dtype]))?;
        let [count] = require.tensor("offs", ends, &[Scalar::I32])?;
        require.equal(&k, &depth, "the inner sizes")?;
        require.equal(&groups, &count, "the groups of `mat_b` and `offs`")?;
        require.positive(&groups, "the number of groups")?;
        Ok(vec![result(a, m, n)])
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let (a, b) = (&bound.inputs[0], &bound.inputs[1]);
        let (options, mut left) = (
            GemmOptions {
                is_grouped: true,
                ..GemmOptions::default()
            },
            a.view.clone(),
        );
        left.strides.insert(0, 0);
        let kind = Kind::Gemm {
            k: a.shape[1],
            a: left,
            b: b.view.clone(),
            tile: None,
            options,
        };
        let mut product = Product::new(bound, kind, vec![2]);
        let Problem {
            shape,
            inputs,
            outputs,
            ..
        } = &mut product.problem;
        shape.insert(0, b.shape[0]);
        inputs
            .iter_mut()
            .chain(outputs)
            .for_each(|view| view.strides.insert(0, 0));
        Ok(Box::new(product))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let ([a, b, ends], shape) = (
            [0, 1, 2].map(|operand| given.operands[operand]),
            given.shapes[0].clone(),
        );
        let (mut items, mut start) = (Vec::new(), 0);
        for (group, end) in ends.items.iter().enumerate() {
            if !(start as f64..=shape[0] as f64).contains(&end.value) {
                return Err(format!(
                    "`offs[{group}]` is {}, not from {start} to {}",
                    end.value, shape[0]
                ));
            }
            let (rows, k, n) = (end.value as usize - start, a.shape[1], shape[1]);
            let weights = Array {
                shape: vec![k, n],
                ..b.slice(0, group, 1, vec![1, k, n])
            };
            items.extend(
                a.slice(0, start, 1, vec![rows, k])
                    .matmul(
                        &weights,
                        vec![rows, n],
                        given.matrix_accuracy(given.dtypes[0]),
                    )
                    .items,
            );
            start += rows;
        }
        items.resize(shape[0] * shape[1], Estimate::exact(0.0));
        Ok(vec![Array { shape, items }])
    }

    fn operand_layout(&self, operand: usize) -> Layout {
        if operand < 2 {
            Layout::Strided
        } else {
            Layout::RowMajor
        }
    }

    fn takes_epilogue(&self) -> bool {
        true
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        [
            None,
            Some(Draw::weights(shapes[0][1])),
            Some(Draw::Ends(shapes[0][0])),
        ][operand]
            .clone()
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        flops(
            bound.inputs[0]
                .shape
                .iter()
                .chain(&bound.inputs[1].shape[2..]),
        )
    }
}

/// `input[M, K]` times the transpose of weights that are stored as `[N / 16, K / run, 16, run]`, in runs of 16 bytes.
#[derive(Clone, Copy, Debug)]
pub struct ShuffledMatmul;

impl Operation for ShuffledMatmul {
    fn name(&self) -> &'static str {
        "shuffled_matmul"
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let [a, b] = exactly(self.name(), operands)?;
        let [m, k] = require.tensor("input", a, &or_bytes(&[Scalar::F16, Scalar::Bf16]))?;
        let [blocks, runs, rows, run] = require.tensor("weight", b, &or_bytes(&[a.dtype]))?;
        require.equal(
            &rows,
            &16.into(),
            "the third size of `weight` and the rows of a block",
        )?;
        require.equal(
            &run,
            &i64::from(16 / b.dtype.bytes()).into(),
            "the last size of `weight` and the elements in 16 bytes",
        )?;
        require.equal(&k, &(&runs * &run), "the inner sizes")?;
        Ok(vec![result(a, m, &blocks * &rows)])
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let (a, k) = (bound.inputs[0].view.clone(), bound.inputs[0].shape[1]);
        let b = View {
            strides: vec![1, k],
            ..bound.inputs[1].view.clone()
        };
        let options = GemmOptions {
            is_shuffled: true,
            ..GemmOptions::default()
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
            Vec::new(),
        )))
    }

    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let (a, shape) = (given.operands[0], given.shapes[0].clone());
        let b = Array {
            shape: vec![a.shape[1], shape[1]],
            ..given.operands[1].permute(&[1, 3, 0, 2])
        };
        Ok(vec![a.matmul(
            &b,
            shape,
            given.matrix_accuracy(given.dtypes[0]),
        )])
    }

    fn takes_epilogue(&self) -> bool {
        true
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        (operand == 1).then(|| Draw::weights(shapes[0][1]))
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        flops(
            bound.inputs[0].shape[..1]
                .iter()
                .chain(&bound.inputs[1].shape),
        )
    }
}

/// These types, and the 8-bit numbers.
fn or_bytes(wide: &[Scalar]) -> Vec<Scalar> {
    let bytes = View::DTYPES.iter().filter(|&&dtype| {
        (matches!(dtype, Scalar::U8 | Scalar::I8) || dtype.is_fp8()) && !wide.contains(&dtype)
    });
    wide.iter().chain(bytes).copied().collect()
}

fn result(left: &TensorType, m: Size, n: Size) -> TensorType {
    TensorType {
        dtype: if left.dtype.bytes() == 1 {
            Scalar::F32
        } else {
            left.dtype
        },
        shape: vec![m, n],
    }
}

/// A GEMM whose tensors are numbered as an operation's are: A, B, the other operands, and the epilogue's inputs.
#[derive(Debug)]
pub(super) struct Product {
    problem: Problem,
    /// The operands that are the inputs which the GEMM's options add.
    added: Vec<usize>,
}

impl Product {
    pub fn new(bound: &Binding<'_>, kind: Kind, added: Vec<usize>) -> Product {
        let Epilogue {
            formula,
            inputs,
            scalars,
        } = bound.epilogue.clone().expect("it takes one");
        let outputs = bound
            .outputs
            .iter()
            .map(|output| output.view.clone())
            .collect();
        let shape = bound.outputs[0].shape.clone();
        Product {
            problem: Problem {
                kind,
                shape,
                inputs,
                outputs,
                scalars,
                formula,
            },
            added,
        }
    }

    fn renumbered(&self, mut dispatch: Dispatch) -> Dispatch {
        let own = self.problem.inputs.len();
        for arg in dispatch
            .launches
            .iter_mut()
            .flat_map(|launch| &mut launch.args)
        {
            *arg = match *arg {
                Arg::A => Arg::Input(0),
                Arg::B => Arg::Input(1),
                Arg::Input(index) if index < own => Arg::Input(2 + self.added.len() + index),
                Arg::Input(index) => Arg::Input(self.added[index - own]),
                other => other,
            };
        }
        dispatch
    }
}

impl Operator for Product {
    fn dispatch_as(&self, machine: Machine, general: bool) -> Result<Dispatch, ProblemError> {
        self.problem
            .dispatch_as(machine, general)
            .map(|dispatch| self.renumbered(dispatch))
    }

    fn dispatch_tuned(&self, machine: Machine, tuning: Tuning) -> Result<Dispatch, ProblemError> {
        self.problem
            .dispatch_tuned(machine, tuning)
            .map(|dispatch| self.renumbered(dispatch))
    }
}

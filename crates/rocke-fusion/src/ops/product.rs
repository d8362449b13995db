//! What the grouped, shuffled and quantised products share: batches and groups of rows.
//!
//! ```text
//! shared weights    a[.., M, K] @ b[K, N]
//! a batch           a[B.., M, K] @ b[B.., K, N]
//! groups of rows    a[offs[g - 1]:offs[g]] @ b[g]      for each g, with a[M, K] and b[G, K, N]
//! ```

use rocke_arch::Scalar;
use rocke_kernels::{
    Arg, Dispatch, GemmOptions, Kind, Machine, Operator, Problem, ProblemError, Tuning, View,
};

use crate::operation::{Array, Binding, Epilogue, Estimate, Given, Require};
use crate::size::bracketed;
use crate::{Size, TensorType};

/// Shuffled weights are stored in pieces of this many columns of B, by this many bytes along K.
pub(crate) const SHUFFLE_COLUMNS: u32 = 16;
pub(crate) const SHUFFLE_BYTES: u32 = 16;

/// A 16-bit float keeps its type beside itself or an 8-bit number. Any other product is f32.
pub(crate) fn product_type(a: Scalar, b: Scalar) -> Scalar {
    match [a, b] {
        [wide @ (Scalar::F16 | Scalar::Bf16), other]
        | [other, wide @ (Scalar::F16 | Scalar::Bf16)]
            if other == wide || other.bytes() == 1 =>
        {
            wide
        }
        _ => Scalar::F32,
    }
}

/// Checks the axes in front of the weights' matrices, against the input's or against `offs`.
pub(super) fn check_batch(
    input: &TensorType,
    batch: &[Size],
    offs: Option<&TensorType>,
    require: &mut Require<'_>,
) -> Result<(), String> {
    let input_batch = &input.shape[..input.shape.len() - 2];
    match (offs, batch) {
        (Some(offs), [groups]) if input_batch.is_empty() => {
            let [count] = require.tensor("offs", offs, &[Scalar::I32])?;
            require.equal(groups, &count, "the groups of the weights and of `offs`")?;
            require.positive(groups, "the number of groups")
        }
        (Some(_), _) => Err(
            "with `offs`, the input is one matrix and the weights have one axis for the groups"
                .into(),
        ),
        (None, []) => Ok(()),
        (None, _) if batch.len() == input_batch.len() => {
            batch.iter().zip(input_batch).try_for_each(|(own, input)| {
                require.equal(own, input, "the batches of the weights and the input")
            })
        }
        (None, _) => Err(format!(
            "the weights have the batch {}, but the input is {input}; \
             give both the same batch, or pass `offs`",
            bracketed(batch)
        )),
    }
}

/// The `[.., N, K]` that weights of the shape `[.., N / 16, K / run, 16, run]` stand for.
pub(super) fn unshuffled_type(
    weight: &TensorType,
    require: &mut Require<'_>,
) -> Result<TensorType, String> {
    let [batch @ .., pieces_of_n, pieces_of_k, columns, run] = &weight.shape[..] else {
        return Err(format!(
            "a shuffled `weight` is [N / 16, K / run, 16, run], with 16 bytes in a run, not {weight}"
        ));
    };
    require.shaped("weight", weight, View::DTYPES, &weight.shape)?;
    require.equal(
        columns,
        &i64::from(SHUFFLE_COLUMNS).into(),
        "the last size but one of `weight` and the rows of a block",
    )?;
    require.equal(
        run,
        &i64::from(SHUFFLE_BYTES / weight.dtype.bytes()).into(),
        "the last size of `weight` and the elements in 16 bytes",
    )?;
    Ok(TensorType {
        dtype: weight.dtype,
        shape: [batch, &[pieces_of_n * columns, pieces_of_k * run]].concat(),
    })
}

/// The same for values.
pub(super) fn unshuffled(weight: &Array) -> Array {
    let (batch, &[pieces_of_n, pieces_of_k, columns, run]) =
        weight.shape.split_last_chunk().expect("it was checked");
    let mut order = Vec::from_iter(0..weight.shape.len());
    order.swap(batch.len() + 1, batch.len() + 2);
    Array {
        shape: [batch, &[pieces_of_n * columns, pieces_of_k * run]].concat(),
        ..weight.permute(&order)
    }
}

/// Exchanges the last two axes.
pub(super) fn transposed(matrices: &Array) -> Array {
    let rank = matrices.shape.len();
    let mut order = Vec::from_iter(0..rank);
    order.swap(rank - 2, rank - 1);
    matrices.permute(&order)
}

/// The result of an operation that multiplies `a[.., M, K]` by `b[.., K, N]`.
pub(super) fn reference(
    given: &Given<'_>,
    a: &Array,
    b: &Array,
    offs: Option<&Array>,
) -> Result<Vec<Array>, String> {
    let shape = given.shapes[0].clone();
    let accuracy = given.matrix_accuracy(given.dtypes[0]);
    let Some(offs) = offs else {
        return Ok(vec![a.matmul(b, shape, accuracy)]);
    };
    let [m, n, k] = [shape[0], shape[1], a.shape[1]];
    let mut items = Vec::new();
    let mut start = 0;
    for (group, end) in offs.items.iter().map(|end| end.value).enumerate() {
        if !(start as f64..=m as f64).contains(&end) {
            return Err(format!("`offs[{group}]` is {end}, not from {start} to {m}"));
        }
        let count = end as usize - start;
        let rows = a.slice(0, start, 1, vec![count, k]);
        let weights = Array {
            shape: vec![k, n],
            ..b.slice(0, group, 1, vec![1, k, n])
        };
        items.extend(rows.matmul(&weights, vec![count, n], accuracy).items);
        start += count;
    }
    items.resize(m * n, Estimate::exact(0.0));
    Ok(vec![Array { shape, items }])
}

/// Each element of the result is a sum of `k` products.
pub(super) fn flops(bound: &Binding<'_>, k: u64) -> u64 {
    super::flops(bound.outputs[0].shape.iter().chain([&k]))
}

/// What an operation multiplies. A is its first operand, and B its second.
pub(super) struct Factors {
    pub a: View,
    pub b: View,
    pub k: u64,
    pub options: GemmOptions,
    /// The operands that A's prologue reads, and then those that B's does.
    pub prologue_operands: Vec<usize>,
    /// The operand that says where each group of rows ends. Only B has an axis for the groups.
    pub offs: Option<usize>,
}

/// A GEMM whose tensors are numbered as an operation's are: A, B, the other operands, and the
/// epilogue's inputs.
#[derive(Debug)]
pub(super) struct Product {
    problem: Problem,
    /// The operands that are the inputs which the GEMM's options add.
    added: Vec<usize>,
}

impl Product {
    pub fn new(bound: &Binding<'_>, factors: Factors) -> Product {
        let Factors {
            mut a,
            b,
            k,
            mut options,
            prologue_operands: mut added,
            offs,
        } = factors;
        let Epilogue {
            formula,
            mut inputs,
            scalars,
        } = bound.epilogue.clone().expect("it takes one");
        let mut outputs = Vec::from_iter(bound.outputs.iter().map(|output| output.view.clone()));
        let mut shape = bound.outputs[0].shape.clone();
        if let Some(offs) = offs {
            // The groups are a batch axis, along which only B moves.
            options.is_grouped = true;
            added.push(offs);
            shape.insert(0, bound.inputs[offs].shape[0]);
            let a_scales = options.prologues[0]
                .iter_mut()
                .flat_map(|prologue| &mut prologue.inputs)
                .map(|(view, _)| view);
            let shared = inputs.iter_mut().chain(&mut outputs).chain(a_scales);
            for view in shared.chain([&mut a]) {
                view.strides.insert(0, 0);
            }
        }
        let problem = Problem {
            kind: Kind::Gemm {
                k,
                a,
                b,
                tile: None,
                options,
            },
            shape,
            inputs,
            outputs,
            scalars,
            formula,
        };
        Product { problem, added }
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

    fn as_problem(&self) -> Option<&Problem> {
        Some(&self.problem)
    }
}

//! What the grouped, shuffled and quantised products share: batches and groups of rows.
//!
//! ```text
//! shared weights    a[.., M, K] @ b[K, N]
//! a batch           a[B.., M, K] @ b[B.., K, N]
//! groups of rows    a[offs[g - 1]:offs[g]] @ b[g]      for each g, with a[M, K] and b[G, K, N]
//! ```

use rocke_arch::Scalar;
use rocke_kernels::{Arg, Gemm, GemmOperand, GemmShape, View};

use crate::operation::{Array, Binding, Estimate, Given, Require};
use crate::size::bracketed;
use crate::{Size, TensorType};

/// Shuffled weights are stored in pieces: `SHUFFLE_COLUMNS` of B, by `SHUFFLE_BYTES` along K.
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
            "a shuffled `weight` is [N / 16, K / run, 16, run], \
             with 16 bytes in a run, not {weight}"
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
    let m = shape[0];
    let n = shape[1];
    let k = a.shape[1];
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

/// The GEMM of an operation that takes an epilogue. The operand `offs` says where each group of
/// rows ends, and then only `b` has an axis for the groups.
pub(super) fn gemm(
    bound: &Binding<'_>,
    a: GemmOperand,
    b: GemmOperand,
    k: u64,
    offs: Option<usize>,
) -> Gemm {
    let (batch, &[m, n]) = bound.outputs[0]
        .shape
        .split_last_chunk()
        .expect("it is a matrix");
    let mut gemm = Gemm {
        batch: batch.to_vec(),
        shape: GemmShape { m, n, k },
        a,
        b,
        second_b: None,
        is_shuffled: false,
        group_ends: offs.map(Arg::Input),
        epilogue: bound.elementwise().expect("it takes one"),
    };
    if let Some(offs) = offs {
        // The groups are a batch axis, along which only B moves.
        gemm.batch = bound.inputs[offs].shape.clone();
        let shared = gemm
            .epilogue
            .inputs
            .iter_mut()
            .chain(&mut gemm.epilogue.outputs);
        shared
            .chain(gemm.a.tensors_mut())
            .for_each(|tensor| tensor.view.strides.insert(0, 0));
    }
    gemm
}

//! Each pass as im2col and a GEMM for each group, in f64. `C` and `K` count one group's channels.
//!
//! ```text
//! fprop    y[NPQ, K]  = im2col(x)[NPQ, CRS]  @ weight[CRS, K]
//! dgrad    dx[NHW, C] = im2col(dy)[NHW, KRS] @ weight[KRS, C]       with transposed windows
//! wgrad    dw[K, CRS] = dy[K, NPQ]           @ im2col(x)[NPQ, CRS]
//! ```

use super::{Conv2d, Wanted};
use crate::operation::{Array, Given};
use crate::ops::window::{Windows, four_axes};

pub(super) fn evaluate(op: &Conv2d, given: &Given<'_>) -> Array {
    let first = given.operands[0];
    let second = given.operands[1];
    let shapes = op.by_role([&first.shape, &second.shape], &given.shapes[0]);
    let groups = op.groups as usize;
    let [n, _, h, w] = four_axes(shapes.input);
    let [filters, c, r, s] = four_axes(shapes.weight);
    let [_, _, p, q] = four_axes(shapes.output);
    let k = filters / groups;
    let windows = Windows::new(&op.sliding, shapes.input, [r, s], shapes.output);

    let accuracy = given.matrix_accuracy(given.dtypes[0]);
    let gemm = |a: &Array, b: &Array| a.matmul(b, vec![groups, a.shape[1], b.shape[2]], accuracy);
    let to_nchw = |product: Array, pixels: usize, channels: usize| {
        reshaped(&product, &[groups, n, pixels, channels]).permute(&[1, 0, 3, 2])
    };
    let result = match op.wanted {
        Wanted::Features => {
            let x = windows.im2col(first, groups);
            let weight = reshaped(second, &[groups, k, c * r * s]).permute(&[0, 2, 1]);
            to_nchw(gemm(&x, &weight), p * q, k)
        }
        Wanted::InputGradient(_) => {
            let dy = windows.transposed(h, w).im2col(first, groups);
            let weight = reshaped(second, &[groups, k, c, r * s]).permute(&[0, 1, 3, 2]);
            let weight = reshaped(&weight, &[groups, k * r * s, c]);
            to_nchw(gemm(&dy, &weight), h * w, c)
        }
        Wanted::WeightGradient(_) => {
            let dy = reshaped(first, &[n, filters, p * q]).permute(&[1, 0, 2]);
            let dy = reshaped(&dy, &[groups, k, n * p * q]);
            gemm(&dy, &windows.im2col(second, groups))
        }
    };
    Array {
        shape: given.shapes[0].clone(),
        ..result
    }
}

fn reshaped(array: &Array, shape: &[usize]) -> Array {
    Array {
        shape: shape.to_vec(),
        items: array.items.clone(),
    }
}

//! What convolution and pooling share: a window that slides over images.
//!
//! Along the height, and likewise along the width:
//!
//! ```text
//! windows = (H + 2 · padding − ((R − 1) · dilation + 1)) / stride + 1
//! tap r of window p reads the row p · stride + r · dilation − padding
//! ```

use rocke_kernels::{Convolution, Operator, Pass, Sliding};

use crate::Size;
use crate::operation::{
    Arguments, Array, Binding, Diagnostic, Epilogue, Estimate, Require, Strided,
};

/// The axis of the height in NCHW and KCRS. The width follows it.
const HEIGHT: usize = 2;

/// A setting that is one number for both directions, or a list of two.
pub(super) fn pair(
    call: &mut Arguments<'_, '_>,
    param: &str,
    default: Option<[u64; 2]>,
) -> Result<[u64; 2], Diagnostic> {
    let given: Vec<i64> = match default {
        Some(default) => call.get_or(param, default.map(|value| value as i64).to_vec())?,
        None => call.get(param)?,
    };
    match given[..] {
        [both] if both >= 0 => Ok([both as u64; 2]),
        [down, across] if down.min(across) >= 0 => Ok([down as u64, across as u64]),
        _ => call.refuse(format!(
            "`{param}` is one number or two, none negative, not {given:?}"
        )),
    }
}

/// Reads `stride`, `padding` and `dilation`.
pub(super) fn sliding(
    call: &mut Arguments<'_, '_>,
    default_stride: [u64; 2],
) -> Result<Sliding, Diagnostic> {
    Ok(Sliding {
        stride: pair(call, "stride", Some(default_stride))?,
        padding: pair(call, "padding", Some([0; 2]))?,
        dilation: pair(call, "dilation", Some([1; 2]))?,
    })
}

/// Prints what [`sliding`] reads.
pub(super) fn sliding_arguments(sliding: &Sliding) -> String {
    format!(
        "stride={:?}, padding={:?}, dilation={:?}",
        sliding.stride, sliding.padding, sliding.dilation
    )
}

pub(super) fn four_axes<T: Copy>(shape: &[T]) -> [T; 4] {
    shape.try_into().expect("the rank was checked")
}

/// `[N, channels, P, Q]`, with an element for each window.
pub(super) fn output_shape(
    image: &[Size; 4],
    channels: &Size,
    window: [&Size; 2],
    sliding: &Sliding,
    require: &mut Require<'_>,
) -> Result<Vec<Size>, String> {
    sliding.check().map_err(|error| error.to_string())?;
    let mut shape = vec![image[0].clone(), channels.clone()];
    for (axis, name) in ["height", "width"].into_iter().enumerate() {
        let stride = Size::from(sliding.stride[axis] as i64);
        let padding = Size::from(sliding.padding[axis] as i64);
        let dilation = Size::from(sliding.dilation[axis] as i64);
        let padded = &image[HEIGHT + axis] + &(&padding + &padding);
        let dilated = &(&(window[axis] - &Size::ONE) * &dilation) + &Size::ONE;
        require.positive(window[axis], format_args!("the window's {name}"))?;
        require.at_most(
            &dilated,
            &padded,
            format!("the window's {name}, with its dilation,"),
        )?;
        shape.push(&(&padded - &dilated).quotient(&stride) + &Size::ONE);
    }
    Ok(shape)
}

/// The library has one operator for every pass of convolution and pooling.
pub(super) fn operator(
    bound: &Binding<'_>,
    pass: Pass,
    image: [u64; 4],
    filter: [u64; 4],
    groups: u64,
    sliding: Sliding,
) -> Box<dyn Operator> {
    let Epilogue {
        formula,
        inputs,
        scalars,
    } = bound.epilogue.clone().expect("it takes one");
    let views = |tensors: &[Strided]| tensors.iter().map(|it| it.view.clone()).collect();
    Box::new(Convolution {
        pass,
        image,
        filter,
        groups,
        sliding,
        operands: views(&bound.inputs),
        formula,
        inputs,
        scalars,
        outputs: views(&bound.outputs),
    })
}

/// For the references: where each tap of each window reads.
pub(super) struct Windows {
    pub rows: Taps,
    pub columns: Taps,
}

/// The windows along one axis of the image.
pub(super) struct Taps {
    /// `reads[window][tap]` is a position in the image, or `None` in the padding.
    pub reads: Vec<Vec<Option<usize>>>,
    per_window: usize,
}

impl Windows {
    /// `image` and `output` are NCHW shapes, and `window` is `[R, S]`.
    pub fn new(sliding: &Sliding, image: &[usize], window: [usize; 2], output: &[usize]) -> Self {
        let along = |axis: usize| {
            let stride = sliding.stride[axis] as usize;
            let padding = sliding.padding[axis] as usize;
            let dilation = sliding.dilation[axis] as usize;
            let per_window = window[axis];
            let read = |window: usize, tap: usize| {
                let position = (window * stride + tap * dilation).checked_sub(padding)?;
                (position < image[HEIGHT + axis]).then_some(position)
            };
            let taps = |window| (0..per_window).map(|tap| read(window, tap)).collect();
            Taps {
                reads: (0..output[HEIGHT + axis]).map(taps).collect(),
                per_window,
            }
        };
        Windows {
            rows: along(0),
            columns: along(1),
        }
    }

    /// The windows of the transposed convolution, which has one for each pixel of the image.
    pub fn transposed(&self, height: usize, width: usize) -> Self {
        Windows {
            rows: self.rows.transposed(height),
            columns: self.columns.transposed(width),
        }
    }

    /// For each group, a matrix with a row for each window and a column for each channel and tap.
    pub fn im2col(&self, x: &Array, groups: usize) -> Array {
        let Windows { rows, columns } = self;
        let batch = x.shape[0];
        let channels = x.shape[1] / groups;
        let [p, q] = [rows, columns].map(|taps| taps.reads.len());
        let [r, s] = [rows, columns].map(|taps| taps.per_window);
        let patches = Array::from_fn(vec![groups, batch, p, q, channels, r, s], |at| {
            let [group, n, p, q, c, r, s] = at.try_into().expect("it has seven axes");
            match (rows.reads[p][r], columns.reads[q][s]) {
                (Some(h), Some(w)) => x.at(&[n, group * channels + c, h, w]),
                _ => Estimate::exact(0.0),
            }
        });
        Array {
            shape: vec![groups, batch * p * q, channels * r * s],
            ..patches
        }
    }
}

impl Taps {
    /// For each of `positions` and each tap, the window whose tap reads it.
    fn transposed(&self, positions: usize) -> Self {
        let mut reads = vec![vec![None; self.per_window]; positions];
        for (window, taps) in self.reads.iter().enumerate() {
            for (tap, &position) in taps.iter().enumerate() {
                if let Some(position) = position {
                    reads[position][tap] = Some(window);
                }
            }
        }
        Taps { reads, ..*self }
    }
}

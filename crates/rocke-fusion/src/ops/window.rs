//! What convolution and pooling share: a window that slides over images.

use rocke_kernels::{Convolution, Operator, Pass, Sliding};

use crate::Size;
use crate::operation::{Arguments, Array, Binding, Diagnostic, Epilogue, Estimate, Require};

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

pub(super) fn four<T: Copy>(shape: &[T]) -> [T; 4] {
    shape.try_into().expect("the rank was checked")
}

/// The shape that has an element for each window and each of `channels`.
pub(super) fn features(
    image: &[Size; 4],
    channels: &Size,
    window: [&Size; 2],
    sliding: &Sliding,
    require: &mut Require<'_>,
) -> Result<Vec<Size>, String> {
    sliding.check().map_err(|error| error.to_string())?;
    let mut shape = vec![image[0].clone(), channels.clone()];
    for (axis, name) in ["height", "width"].into_iter().enumerate() {
        let [stride, padding, dilation] = [sliding.stride, sliding.padding, sliding.dilation]
            .map(|pair| Size::from(pair[axis] as i64));
        let padded = &image[2 + axis] + &(&padding + &padding);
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

pub(super) fn operator(
    bound: &Binding<'_>,
    pass: Pass,
    [image, filter]: [[u64; 4]; 2],
    groups: u64,
    sliding: Sliding,
) -> Box<dyn Operator> {
    let Epilogue {
        formula,
        inputs,
        scalars,
    } = bound.epilogue.clone().expect("it takes one");
    let [operands, outputs] = [&bound.inputs, &bound.outputs]
        .map(|tensors| tensors.iter().map(|it| it.view.clone()).collect());
    Box::new(Convolution {
        pass,
        image,
        filter,
        groups,
        sliding,
        operands,
        formula,
        inputs,
        scalars,
        outputs,
    })
}

/// Down and across, for each window and each of its taps, the position in the image that it reads.
pub(super) struct Windows {
    pub reads: [Vec<Vec<Option<usize>>>; 2],
    taps: [usize; 2],
}

impl Windows {
    pub fn new(sliding: &Sliding, [image, filter, features]: [[usize; 4]; 3]) -> Self {
        let along = |axis: usize| {
            let [stride, padding, dilation] =
                [sliding.stride, sliding.padding, sliding.dilation].map(|pair| pair[axis] as usize);
            let read = |window: usize, tap: usize| {
                (window * stride + tap * dilation)
                    .checked_sub(padding)
                    .filter(|&at| at < image[2 + axis])
            };
            let taps = |window| (0..filter[2 + axis]).map(|tap| read(window, tap)).collect();
            (0..features[2 + axis]).map(taps).collect()
        };
        Windows {
            reads: [0, 1].map(along),
            taps: [filter[2], filter[3]],
        }
    }

    /// For each position in an image of this size and each tap, the window that reads it there.
    pub fn reversed(&self, image: [usize; 2]) -> Self {
        let along = |axis: usize| {
            let mut readers = vec![vec![None; self.taps[axis]]; image[axis]];
            for (window, taps) in self.reads[axis].iter().enumerate() {
                for (tap, &position) in taps.iter().enumerate() {
                    position
                        .into_iter()
                        .for_each(|position| readers[position][tap] = Some(window));
                }
            }
            readers
        };
        Windows {
            reads: [0, 1].map(along),
            ..*self
        }
    }

    /// For each group a matrix, with a row for each window and a column for each channel and tap.
    pub fn patches(&self, x: &Array, groups: usize) -> Array {
        let (
            Windows {
                reads: [rows, columns],
                taps: [r, s],
            },
            batch,
            channels,
        ) = (self, x.shape[0], x.shape[1] / groups);
        let all = Array::from_fn(
            vec![groups, batch, rows.len(), columns.len(), channels, *r, *s],
            |at| {
                let position = rows[at[2]][at[5]].zip(columns[at[3]][at[6]]);
                position.map_or(Estimate::exact(0.0), |(y, column)| {
                    x.at(&[at[1], at[0] * channels + at[4], y, column])
                })
            },
        );
        Array {
            shape: vec![groups, batch * rows.len() * columns.len(), channels * r * s],
            ..all
        }
    }
}

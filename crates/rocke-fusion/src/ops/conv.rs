//! `conv2d`, its two gradients, and pooling.

use rocke_kernels::{BinaryOp, Convolution, Operator, Pass, ReduceOp, Sliding};

use crate::operation::{
    Arguments, Array, Binding, Draw, Epilogue, Estimate, Given, Layout, Mistake, NodeId, Operation, Registry,
    Require,
};
use crate::size::bracketed;
use crate::{Size, TensorType};

pub(super) fn register(registry: &mut Registry) {
    registry.register(
        "conv2d",
        &["input", "weight", "bias", "stride", "padding", "dilation", "groups"],
        |call| {
            let (operands, bias) =
                ([call.get("input")?, call.get("weight")?], call.optional::<NodeId>("bias")?);
            let features = Conv2d::apply(call, Wanted::Features, operands)?[0];
            let Some(bias) = bias else { return Ok(vec![features]) };
            let channels = call.ty(features).shape[1].clone();
            if call.ty(bias).shape.len() != 1 {
                return call
                    .refuse(format!("`bias` must have the shape [{channels}], but is {}", call.ty(bias)));
            }
            call.build(|graph| {
                let bias = graph.reshape(bias, vec![channels, Size::ONE, Size::ONE])?;
                Ok(vec![graph.binary(BinaryOp::Add, features, bias)?])
            })
        },
    );
    const OF_INPUT: &[&str] =
        &["input_size", "weight", "grad_output", "stride", "padding", "dilation", "groups"];
    registry.register("conv2d_input", OF_INPUT, |call| {
        let (shape, operands) = (call.get("input_size")?, [call.get("grad_output")?, call.get("weight")?]);
        Conv2d::apply(call, Wanted::InputGradient(shape), operands)
    });
    const OF_WEIGHT: &[&str] =
        &["input", "weight_size", "grad_output", "stride", "padding", "dilation", "groups"];
    registry.register("conv2d_weight", OF_WEIGHT, |call| {
        let (shape, operands) = (call.get("weight_size")?, [call.get("grad_output")?, call.get("input")?]);
        Conv2d::apply(call, Wanted::WeightGradient(shape), operands)
    });
    registry.register(
        "max_pool2d",
        &["input", "kernel_size", "stride", "padding", "dilation", "ceil_mode"],
        |call| {
            let dilation = pair(call, "dilation", Some([1; 2]))?;
            Pool2d::apply(call, Pooling::Max, dilation)
        },
    );
    registry.register(
        "avg_pool2d",
        &["input", "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad"],
        |call| {
            let counts_padding = call.get_or("count_include_pad", true)?;
            Pool2d::apply(call, Pooling::Mean { counts_padding }, [1; 2])
        },
    );
}

/// A setting that is one number for both directions, or a list of two.
fn pair(call: &mut Arguments<'_, '_>, param: &str, default: Option<[u64; 2]>) -> Result<[u64; 2], Mistake> {
    let given: Vec<i64> = match default {
        Some(default) => call.get_or(param, default.map(|value| value as i64).to_vec())?,
        None => call.get(param)?,
    };
    match given[..] {
        [both] if both >= 0 => Ok([both as u64; 2]),
        [down, across] if down.min(across) >= 0 => Ok([down as u64, across as u64]),
        _ => call.refuse(format!("`{param}` is one number or two, none negative, not {given:?}")),
    }
}

/// A convolution or one of its gradients, with PyTorch's axes whatever the strides are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conv2d {
    /// What it computes.
    pub wanted: Wanted,
    /// How the filter moves.
    pub sliding: Sliding,
    /// How many groups the channels are divided into.
    pub groups: i64,
}

/// The result of a [`Conv2d`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// The convolution. The operands are the input and the weights.
    Features,
    /// The gradient of an input of this shape. The operands are the features' gradient and the weights.
    InputGradient(Vec<Size>),
    /// The gradient of weights of this shape. The operands are the features' gradient and the input.
    WeightGradient(Vec<Size>),
}

impl Default for Conv2d {
    fn default() -> Self {
        Conv2d { wanted: Wanted::Features, sliding: Sliding::default(), groups: 1 }
    }
}

impl Conv2d {
    fn apply(
        call: &mut Arguments<'_, '_>,
        wanted: Wanted,
        operands: [NodeId; 2],
    ) -> Result<Vec<NodeId>, Mistake> {
        let sliding = Sliding {
            stride: pair(call, "stride", Some([1; 2]))?,
            padding: pair(call, "padding", Some([0; 2]))?,
            dilation: pair(call, "dilation", Some([1; 2]))?,
        };
        let groups = call.get_or("groups", 1)?;
        call.apply(Conv2d { wanted, sliding, groups }, &operands)
    }

    /// The two operands and the result, in the order input, weights, features.
    fn by_role<T>(&self, [first, second, result]: [T; 3]) -> [T; 3] {
        match self.wanted {
            Wanted::Features => [first, second, result],
            Wanted::InputGradient(_) => [result, second, first],
            Wanted::WeightGradient(_) => [second, result, first],
        }
    }

    fn shapes(&self, Binding { inputs, outputs, .. }: &Binding<'_>) -> [[u64; 4]; 3] {
        self.by_role([&inputs[0], &inputs[1], &outputs[0]].map(|tensor| four(&tensor.shape)))
    }
}

impl Operation for Conv2d {
    fn name(&self) -> &'static str {
        match self.wanted {
            Wanted::Features => "conv2d",
            Wanted::InputGradient(_) => "conv2d_input",
            Wanted::WeightGradient(_) => "conv2d_weight",
        }
    }

    fn arguments(&self, operands: &[&str]) -> String {
        let (Sliding { stride, padding, dilation }, first, second) = (self.sliding, operands[0], operands[1]);
        let tensors = match &self.wanted {
            Wanted::Features => format!("{first}, {second}"),
            Wanted::InputGradient(shape) => format!("{}, {second}, {first}", bracketed(shape)),
            Wanted::WeightGradient(shape) => format!("{second}, {}, {first}", bracketed(shape)),
        };
        format!(
            "{tensors}, stride={stride:?}, padding={padding:?}, dilation={dilation:?}, groups={}",
            self.groups
        )
    }

    fn infer(&self, operands: &[TensorType], require: &mut Require<'_>) -> Result<Vec<TensorType>, String> {
        let [first, second] = super::exactly(self.name(), operands)?;
        let (dtype, names) = (first.dtype, ["input", "weight", "grad_output"]);
        if self.groups < 1 {
            return Err(format!("`groups` must be at least 1, but is {}", self.groups));
        }
        let given = match &self.wanted {
            Wanted::Features => None,
            Wanted::InputGradient(shape) | Wanted::WeightGradient(shape) => {
                Some(TensorType { dtype, shape: shape.clone() })
            }
        };
        let mut shapes = Vec::new();
        for (name, ty) in names.into_iter().zip(self.by_role([Some(first), Some(second), given.as_ref()])) {
            let dtypes = if Convolution::DTYPES.contains(&dtype) { &[dtype] } else { Convolution::DTYPES };
            shapes.extend(ty.map(|ty| require.tensor::<4>(name, ty, dtypes)).transpose()?);
        }

        let (image, [filters, per_group, down, across], groups) =
            (&shapes[0], &shapes[1], self.groups.into());
        require.equal(
            &image[1],
            &(per_group * &groups),
            "the channels of `input`, and `groups` times those of `weight`",
        )?;
        require.multiple(filters, &groups, "the number of filters")?;
        let features = features(image, filters, [down, across], &self.sliding, require)?;
        for (found, expected) in shapes[2..].iter().flatten().zip(&features) {
            require.equal(found, expected, "the sizes of `grad_output` and of the convolution")?;
        }
        Ok(vec![given.unwrap_or(TensorType { dtype, shape: features })])
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let pass = match self.wanted {
            Wanted::Features => Pass::Forward,
            Wanted::InputGradient(_) => Pass::DataGradient,
            Wanted::WeightGradient(_) => Pass::WeightGradient,
        };
        let [image, filter, _] = self.shapes(bound);
        Ok(operator(bound, pass, [image, filter], self.groups as u64, self.sliding))
    }

    /// Writes out the matrix of patches, and multiplies it.
    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let (Given { operands, shapes, .. }, flushes) = (given, given.flushes(given.dtypes[0]));
        let [image, filter, features] =
            self.by_role([&operands[0].shape, &operands[1].shape, &shapes[0]].map(|shape| four(shape)));
        let (groups, [batch, _, p, q], [_, c, r, s]) = (self.groups as usize, features, filter);
        let (o, windows) = (filter[0] / groups, Windows::new(&self.sliding, [image, filter, features]));
        let shaped =
            |array: &Array, shape: &[usize]| Array { shape: shape.to_vec(), items: array.items.clone() };
        // The product of patches and filters, from `[groups, N * height * width, channels]` to PyTorch's axes.
        let convolved = |patches: Array, filters: Array, [n, channels, height, width]: [usize; 4]| {
            let product =
                patches.matmul(&filters, vec![groups, n * height * width, channels / groups], flushes);
            shaped(&product, &[groups, n, height * width, channels / groups]).permute(&[1, 0, 3, 2])
        };
        let result = match self.wanted {
            Wanted::Features => {
                let filters = shaped(operands[1], &[groups, o, c * r * s]).permute(&[0, 2, 1]);
                convolved(windows.patches(operands[0], groups), filters, features)
            }
            Wanted::InputGradient(_) => {
                let filters = shaped(operands[1], &[groups, o, c, r * s]).permute(&[0, 1, 3, 2]);
                let patches = windows.reversed([image[2], image[3]]).patches(operands[0], groups);
                convolved(patches, shaped(&filters, &[groups, o * r * s, c]), image)
            }
            Wanted::WeightGradient(_) => {
                let gradient = shaped(operands[0], &[batch, groups * o, p * q]).permute(&[1, 0, 2]);
                let patches = windows.patches(operands[1], groups);
                shaped(&gradient, &[groups, o, batch * p * q]).matmul(
                    &patches,
                    vec![groups, o, c * r * s],
                    flushes,
                )
            }
        };
        Ok(vec![Array { shape: shapes[0].clone(), ..result }])
    }

    fn operand_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }

    fn takes_epilogue(&self) -> bool {
        true
    }

    fn draw(&self, operand: usize, shapes: &[Vec<u64>]) -> Option<Draw> {
        let (first, second) = (&shapes[0], &shapes[1]);
        (operand == 1).then(|| {
            Draw::weights(match self.wanted {
                Wanted::Features => second[1] * second[2] * second[3],
                Wanted::InputGradient(_) => second[0] / self.groups as u64 * second[2] * second[3],
                Wanted::WeightGradient(_) => first[0] * first[2] * first[3],
            })
        })
    }

    fn matrix_flops(&self, bound: &Binding<'_>) -> u64 {
        let [_, filter, features] = self.shapes(bound);
        super::flops(features.iter().chain(&filter[1..]))
    }
}

/// Reduces each window of `[N, C, H, W]`, channel by channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool2d {
    /// What it takes from a window.
    pub pooling: Pooling,
    /// The height and the width of a window.
    pub window: [u64; 2],
    /// How that moves. A mean has no dilation.
    pub sliding: Sliding,
}

/// What a [`Pool2d`] takes from a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The greatest element, keeping NaN.
    Max,
    /// The mean.
    Mean {
        /// Whether the padding counts as zeros, or not at all.
        counts_padding: bool,
    },
}

impl Pool2d {
    fn apply(
        call: &mut Arguments<'_, '_>,
        pooling: Pooling,
        dilation: [u64; 2],
    ) -> Result<Vec<NodeId>, Mistake> {
        if call.get_or("ceil_mode", false)? {
            return call.refuse("`ceil_mode` must be false; pad the input to whole windows instead");
        }
        let (x, window) = (call.get("input")?, pair(call, "kernel_size", None)?);
        let (stride, padding) = (pair(call, "stride", Some(window))?, pair(call, "padding", Some([0; 2]))?);
        call.apply(Pool2d { pooling, window, sliding: Sliding { stride, padding, dilation } }, &[x])
    }
}

impl Operation for Pool2d {
    fn name(&self) -> &'static str {
        if self.pooling == Pooling::Max { "max_pool2d" } else { "avg_pool2d" }
    }

    fn arguments(&self, operands: &[&str]) -> String {
        let Sliding { stride, padding, dilation } = self.sliding;
        let last = match self.pooling {
            Pooling::Max => format!("dilation={dilation:?}"),
            Pooling::Mean { counts_padding } => format!("count_include_pad={counts_padding}"),
        };
        format!("{}, {:?}, stride={stride:?}, padding={padding:?}, {last}", operands[0], self.window)
    }

    fn infer(&self, operands: &[TensorType], require: &mut Require<'_>) -> Result<Vec<TensorType>, String> {
        let ([x], Self { window, sliding, .. }) = (super::exactly(self.name(), operands)?, self);
        let image: [Size; 4] = require.tensor("input", x, Convolution::DTYPES)?;
        if !(0..2).all(|axis| {
            (1..=Sliding::MAX).contains(&window[axis]) && sliding.padding[axis] <= window[axis] / 2
        }) {
            return Err(format!(
                "`kernel_size` must be from 1 to {} and at least twice the padding {:?}, but is {window:?}",
                Sliding::MAX,
                sliding.padding
            ));
        }
        if self.pooling != Pooling::Max && sliding.dilation != [1; 2] {
            return Err("`avg_pool2d` has no dilation".into());
        }
        let window = window.map(|size| Size::from(size as i64));
        Ok(vec![TensorType {
            dtype: x.dtype,
            shape: features(&image, &image[1], window.each_ref(), sliding, require)?,
        }])
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let pass = match self.pooling {
            Pooling::Max => Pass::MaxPool,
            Pooling::Mean { counts_padding } => Pass::AvgPool { counts_padding },
        };
        let image = four(&bound.inputs[0].shape);
        Ok(operator(
            bound,
            pass,
            [image, [image[1], 1, self.window[0], self.window[1]]],
            image[1],
            self.sliding,
        ))
    }

    fn reference(&self, Given { operands, shapes, .. }: &Given<'_>) -> Result<Vec<Array>, String> {
        let (x, [r, s]) = (operands[0], self.window.map(|size| size as usize));
        let windows = Windows::new(&self.sliding, [four(&x.shape), [1, 1, r, s], four(&shapes[0])]);
        Ok(vec![Array::from_fn(shapes[0].clone(), |at| {
            let (rows, columns) = (&windows.0[0][at[2]], &windows.0[1][at[3]]);
            let row = |&y| columns.iter().flatten().map(move |&column| x.at(&[at[0], at[1], y, column]));
            let items: Vec<_> = rows.iter().flatten().flat_map(row).collect();
            let Pooling::Mean { counts_padding } = self.pooling else {
                return Estimate::reduce(ReduceOp::Max, &items);
            };
            let count = if counts_padding { r * s } else { items.len() };
            Estimate::reduce(ReduceOp::Sum, &items).step(BinaryOp::Div, Estimate::exact(count as f64))
        })])
    }

    fn operand_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }

    fn takes_epilogue(&self) -> bool {
        true
    }
}

fn four<T: Copy>(shape: &[T]) -> [T; 4] {
    shape.try_into().expect("the rank was checked")
}

/// The shape that has an element for each window and each of `channels`.
fn features(
    image: &[Size; 4],
    channels: &Size,
    window: [&Size; 2],
    sliding: &Sliding,
    require: &mut Require<'_>,
) -> Result<Vec<Size>, String> {
    sliding.check().map_err(|error| error.to_string())?;
    let mut shape = vec![image[0].clone(), channels.clone()];
    for (axis, name) in ["height", "width"].into_iter().enumerate() {
        let [stride, padding, dilation] =
            [sliding.stride, sliding.padding, sliding.dilation].map(|pair| Size::from(pair[axis] as i64));
        let padded = &image[2 + axis] + &(&padding + &padding);
        let dilated = &(&(window[axis] - &Size::ONE) * &dilation) + &Size::ONE;
        require.positive(window[axis], format_args!("the window's {name}"))?;
        require.at_most(&dilated, &padded, format!("the window's {name}, with its dilation,"))?;
        shape.push(&(&padded - &dilated).quotient(&stride) + &Size::ONE);
    }
    Ok(shape)
}

fn operator(
    bound: &Binding<'_>,
    pass: Pass,
    [image, filter]: [[u64; 4]; 2],
    groups: u64,
    sliding: Sliding,
) -> Box<dyn Operator> {
    let Epilogue { formula, inputs, scalars } = bound.epilogue.clone().expect("it takes one");
    let [operands, outputs] =
        [&bound.inputs, &bound.outputs].map(|tensors| tensors.iter().map(|it| it.view.clone()).collect());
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
struct Windows([Vec<Vec<Option<usize>>>; 2], [usize; 2]);

impl Windows {
    fn new(sliding: &Sliding, [image, filter, features]: [[usize; 4]; 3]) -> Self {
        let along = |axis: usize| {
            let [stride, padding, dilation] =
                [sliding.stride, sliding.padding, sliding.dilation].map(|pair| pair[axis] as usize);
            let read = |window: usize, tap: usize| {
                (window * stride + tap * dilation).checked_sub(padding).filter(|&at| at < image[2 + axis])
            };
            let taps = |window| (0..filter[2 + axis]).map(|tap| read(window, tap)).collect();
            (0..features[2 + axis]).map(taps).collect()
        };
        Windows([0, 1].map(along), [filter[2], filter[3]])
    }

    /// For each position in an image of this size and each tap, the window that reads it there.
    fn reversed(&self, image: [usize; 2]) -> Self {
        let along = |axis: usize| {
            let mut readers = vec![vec![None; self.1[axis]]; image[axis]];
            for (window, taps) in self.0[axis].iter().enumerate() {
                for (tap, &position) in taps.iter().enumerate() {
                    position.into_iter().for_each(|position| readers[position][tap] = Some(window));
                }
            }
            readers
        };
        Windows([0, 1].map(along), self.1)
    }

    /// For each group a matrix, with a row for each window and a column for each channel and tap.
    fn patches(&self, x: &Array, groups: usize) -> Array {
        let (Windows([rows, columns], [r, s]), batch, channels) = (self, x.shape[0], x.shape[1] / groups);
        let all = Array::from_fn(vec![groups, batch, rows.len(), columns.len(), channels, *r, *s], |at| {
            let position = rows[at[2]][at[5]].zip(columns[at[3]][at[6]]);
            position.map_or(Estimate::exact(0.0), |(y, column)| {
                x.at(&[at[1], at[0] * channels + at[4], y, column])
            })
        });
        Array { shape: vec![groups, batch * rows.len() * columns.len(), channels * r * s], ..all }
    }
}

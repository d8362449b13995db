//! `max_pool2d` and `avg_pool2d`.

use rocke_kernels::{BinaryOp, Convolution, Operator, Pass, ReduceOp, Sliding};

use super::window::{Windows, features, four, operator, pair};
use crate::operation::{
    Arguments, Array, Binding, Diagnostic, Estimate, Given, Layout, NodeId, Operation, Registry,
    Require,
};
use crate::{Size, TensorType};

pub(super) fn register(registry: &mut Registry) {
    registry.register(
        "max_pool2d",
        &[
            "input",
            "kernel_size",
            "stride",
            "padding",
            "dilation",
            "ceil_mode",
        ],
        |call| Pool2d::apply(call, Pooling::Max),
    );
    registry.register(
        "avg_pool2d",
        &[
            "input",
            "kernel_size",
            "stride",
            "padding",
            "ceil_mode",
            "count_include_pad",
            "dilation",
        ],
        |call| {
            let counts_padding = call.get_or("count_include_pad", true)?;
            Pool2d::apply(call, Pooling::Mean { counts_padding })
        },
    );
}

/// Reduces each window of `[N, C, H, W]`, channel by channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool2d {
    /// What it takes from a window.
    pub pooling: Pooling,
    /// The height and the width of a window.
    pub window: [u64; 2],
    /// How that moves.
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
    fn apply(call: &mut Arguments<'_, '_>, pooling: Pooling) -> Result<Vec<NodeId>, Diagnostic> {
        if call.get_or("ceil_mode", false)? {
            return call
                .refuse("`ceil_mode` must be false; pad the input to whole windows instead");
        }
        let x = call.get("input")?;
        let window = pair(call, "kernel_size", None)?;
        let stride = pair(call, "stride", Some(window))?;
        let padding = pair(call, "padding", Some([0; 2]))?;
        let dilation = pair(call, "dilation", Some([1; 2]))?;
        call.apply(
            Pool2d {
                pooling,
                window,
                sliding: Sliding {
                    stride,
                    padding,
                    dilation,
                },
            },
            &[x],
        )
    }
}

impl Operation for Pool2d {
    fn name(&self) -> &'static str {
        if self.pooling == Pooling::Max {
            "max_pool2d"
        } else {
            "avg_pool2d"
        }
    }

    fn arguments(&self, operands: &[&str]) -> String {
        let Sliding {
            stride,
            padding,
            dilation,
        } = self.sliding;
        let last = match self.pooling {
            Pooling::Max => String::new(),
            Pooling::Mean { counts_padding } => format!(", count_include_pad={counts_padding}"),
        };
        format!(
            "{}, {:?}, stride={stride:?}, padding={padding:?}, dilation={dilation:?}{last}",
            operands[0], self.window
        )
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let [x] = super::exactly(self.name(), operands)?;
        let Self {
            window, sliding, ..
        } = self;
        let image: [Size; 4] = require.tensor("input", x, Convolution::DTYPES)?;
        let is_valid = |axis: usize| {
            let dilated = || {
                (window[axis] - 1)
                    .saturating_mul(sliding.dilation[axis])
                    .saturating_add(1)
            };
            (1..=Sliding::MAX).contains(&window[axis]) && sliding.padding[axis] <= dilated() / 2
        };
        if !(0..2).all(is_valid) {
            return Err(format!(
                "`kernel_size` must be from 1 to {} and, once dilated, at least twice the padding {:?}, but is {window:?}",
                Sliding::MAX,
                sliding.padding
            ));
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

    fn reference(
        &self,
        Given {
            operands, shapes, ..
        }: &Given<'_>,
    ) -> Result<Vec<Array>, String> {
        let (x, [r, s]) = (operands[0], self.window.map(|size| size as usize));
        let windows = Windows::new(
            &self.sliding,
            [four(&x.shape), [1, 1, r, s], four(&shapes[0])],
        );
        Ok(vec![Array::from_fn(shapes[0].clone(), |at| {
            let (rows, columns) = (&windows.reads[0][at[2]], &windows.reads[1][at[3]]);
            let row = |&y| {
                columns
                    .iter()
                    .flatten()
                    .map(move |&column| x.at(&[at[0], at[1], y, column]))
            };
            let items: Vec<_> = rows.iter().flatten().flat_map(row).collect();
            let Pooling::Mean { counts_padding } = self.pooling else {
                return Estimate::reduce(ReduceOp::Max, &items);
            };
            let count = if counts_padding { r * s } else { items.len() };
            Estimate::reduce(ReduceOp::Sum, &items)
                .step(BinaryOp::Div, Estimate::exact(count as f64))
        })])
    }

    fn operand_layout(&self, _: usize) -> Layout {
        Layout::Strided
    }

    fn takes_epilogue(&self) -> bool {
        true
    }
}

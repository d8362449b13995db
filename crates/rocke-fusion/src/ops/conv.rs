//! `conv2d` and its two gradients.

use rocke_kernels::{Convolution, Operator, Pass, Sliding};

use super::window::{Windows, features, four, operator, pair};
use crate::operation::{
    Arguments, Array, Binding, Diagnostic, Draw, Given, Layout, NodeId, Operation, Registry,
    Require,
};
use crate::size::bracketed;
use crate::{Size, TensorType};

pub(super) fn register(registry: &mut Registry) {
    registry.register(
        "conv2d",
        &[
            "input", "weight", "bias", "stride", "padding", "dilation", "groups",
        ],
        |call| {
            let (operands, bias) = (
                [call.get("input")?, call.get("weight")?],
                call.optional::<NodeId>("bias")?,
            );
            let features = Conv2d::apply(call, Wanted::Features, operands)?[0];
            let Some(bias) = bias else {
                return Ok(vec![features]);
            };
            let channels = call.ty(features).shape[1].clone();
            if call.ty(bias).shape.len() != 1 {
                return call.refuse(format!(
                    "`bias` must have the shape [{channels}], but is {}",
                    call.ty(bias)
                ));
            }
            call.build(|graph| {
                let bias = graph.reshape(bias, vec![channels, Size::ONE, Size::ONE])?;
                Ok(vec![graph.add_bias(features, bias)?])
            })
        },
    );
    const OF_INPUT: &[&str] = &[
        "input_size",
        "weight",
        "grad_output",
        "stride",
        "padding",
        "dilation",
        "groups",
    ];
    registry.register("conv2d_input", OF_INPUT, |call| {
        let (shape, operands) = (
            call.get("input_size")?,
            [call.get("grad_output")?, call.get("weight")?],
        );
        Conv2d::apply(call, Wanted::InputGradient(shape), operands)
    });
    const OF_WEIGHT: &[&str] = &[
        "input",
        "weight_size",
        "grad_output",
        "stride",
        "padding",
        "dilation",
        "groups",
    ];
    registry.register("conv2d_weight", OF_WEIGHT, |call| {
        let (shape, operands) = (
            call.get("weight_size")?,
            [call.get("grad_output")?, call.get("input")?],
        );
        Conv2d::apply(call, Wanted::WeightGradient(shape), operands)
    });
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
        Conv2d {
            wanted: Wanted::Features,
            sliding: Sliding::default(),
            groups: 1,
        }
    }
}

impl Conv2d {
    fn apply(
        call: &mut Arguments<'_, '_>,
        wanted: Wanted,
        operands: [NodeId; 2],
    ) -> Result<Vec<NodeId>, Diagnostic> {
        let sliding = Sliding {
            stride: pair(call, "stride", Some([1; 2]))?,
            padding: pair(call, "padding", Some([0; 2]))?,
            dilation: pair(call, "dilation", Some([1; 2]))?,
        };
        let groups = call.get_or("groups", 1)?;
        call.apply(
            Conv2d {
                wanted,
                sliding,
                groups,
            },
            &operands,
        )
    }

    /// The two operands and the result, in the order input, weights, features.
    fn by_role<T>(&self, [first, second, result]: [T; 3]) -> [T; 3] {
        match self.wanted {
            Wanted::Features => [first, second, result],
            Wanted::InputGradient(_) => [result, second, first],
            Wanted::WeightGradient(_) => [second, result, first],
        }
    }

    fn shapes(
        &self,
        Binding {
            inputs, outputs, ..
        }: &Binding<'_>,
    ) -> [[u64; 4]; 3] {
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
        let (
            Sliding {
                stride,
                padding,
                dilation,
            },
            first,
            second,
        ) = (self.sliding, operands[0], operands[1]);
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

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let [first, second] = super::exactly(self.name(), operands)?;
        let (dtype, names) = (first.dtype, ["input", "weight", "grad_output"]);
        if self.groups < 1 {
            return Err(format!(
                "`groups` must be at least 1, but is {}",
                self.groups
            ));
        }
        let given = match &self.wanted {
            Wanted::Features => None,
            Wanted::InputGradient(shape) | Wanted::WeightGradient(shape) => Some(TensorType {
                dtype,
                shape: shape.clone(),
            }),
        };
        let mut shapes = Vec::new();
        for (name, ty) in
            names
                .into_iter()
                .zip(self.by_role([Some(first), Some(second), given.as_ref()]))
        {
            let dtypes = if Convolution::DTYPES.contains(&dtype) {
                &[dtype]
            } else {
                Convolution::DTYPES
            };
            shapes.extend(
                ty.map(|ty| require.tensor::<4>(name, ty, dtypes))
                    .transpose()?,
            );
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
            require.equal(
                found,
                expected,
                "the sizes of `grad_output` and of the convolution",
            )?;
        }
        Ok(vec![given.unwrap_or(TensorType {
            dtype,
            shape: features,
        })])
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let pass = match self.wanted {
            Wanted::Features => Pass::Forward,
            Wanted::InputGradient(_) => Pass::DataGradient,
            Wanted::WeightGradient(_) => Pass::WeightGradient,
        };
        let [image, filter, _] = self.shapes(bound);
        Ok(operator(
            bound,
            pass,
            [image, filter],
            self.groups as u64,
            self.sliding,
        ))
    }

    /// Writes out the matrix of patches, and multiplies it.
    fn reference(&self, given: &Given<'_>) -> Result<Vec<Array>, String> {
        let Given {
            operands, shapes, ..
        } = given;
        let accuracy = given.matrix_accuracy(given.dtypes[0]);
        let [image, filter, features] = self
            .by_role([&operands[0].shape, &operands[1].shape, &shapes[0]].map(|shape| four(shape)));
        let (groups, [batch, _, p, q], [_, c, r, s]) = (self.groups as usize, features, filter);
        let (o, windows) = (
            filter[0] / groups,
            Windows::new(&self.sliding, [image, filter, features]),
        );
        let shaped = |array: &Array, shape: &[usize]| Array {
            shape: shape.to_vec(),
            items: array.items.clone(),
        };
        // The product of patches and filters, from `[groups, N * height * width, channels]` to PyTorch's axes.
        let convolved = |patches: Array,
                         filters: Array,
                         [n, channels, height, width]: [usize; 4]| {
            let product = patches.matmul(
                &filters,
                vec![groups, n * height * width, channels / groups],
                accuracy,
            );
            shaped(&product, &[groups, n, height * width, channels / groups]).permute(&[1, 0, 3, 2])
        };
        let result = match self.wanted {
            Wanted::Features => {
                let filters = shaped(operands[1], &[groups, o, c * r * s]).permute(&[0, 2, 1]);
                convolved(windows.patches(operands[0], groups), filters, features)
            }
            Wanted::InputGradient(_) => {
                let filters = shaped(operands[1], &[groups, o, c, r * s]).permute(&[0, 1, 3, 2]);
                let patches = windows
                    .reversed([image[2], image[3]])
                    .patches(operands[0], groups);
                convolved(patches, shaped(&filters, &[groups, o * r * s, c]), image)
            }
            Wanted::WeightGradient(_) => {
                let gradient = shaped(operands[0], &[batch, groups * o, p * q]).permute(&[1, 0, 2]);
                let patches = windows.patches(operands[1], groups);
                shaped(&gradient, &[groups, o, batch * p * q]).matmul(
                    &patches,
                    vec![groups, o, c * r * s],
                    accuracy,
                )
            }
        };
        Ok(vec![Array {
            shape: shapes[0].clone(),
            ..result
        }])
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

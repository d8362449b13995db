//! Convolution, its two gradients, and pooling.
//!
//! All are sums over the same axes. The image, the filter and the features each have some of those, and a pass
//! computes one of the three from the other two. So one implicit GEMM serves every pass, and another kernel
//! serves what has too few channels to fill a tile.

mod choice;
mod kernel;
mod point;

use rocke_arch::Scalar;

use crate::geometry::{Geometry, Tensor, check_layout, check_terms, require};
use crate::small::require_dtype;
use crate::tile::GlobalTile;
use crate::{Arg, Dispatch, Formula, Kind, Machine, Operator, ProblemError, Tuning, View};

/// A window that slides over images, with a formula applied to each result before anything is stored.
///
/// Whatever their strides, the tensors have PyTorch's axes: the image is `[N, C, H, W]`, the filter is
/// `[O, C / groups, R, S]`, and the features are `[N, O, P, Q]`. Its inputs are the operands and then the formula's.
#[derive(Clone, Debug, PartialEq)]
pub struct Convolution {
    /// What is computed.
    pub pass: Pass,
    /// The shape of the image.
    pub image: [u64; 4],
    /// The shape of the filter. In pooling it is `[C, 1, R, S]`, and there are `C` groups.
    pub filter: [u64; 4],
    /// How many groups the channels are divided into.
    pub groups: u64,
    /// How the window moves.
    pub sliding: Sliding,
    /// Those that the pass names, all f16, all bf16 or all f32.
    pub operands: Vec<View>,
    /// `Term::Product` is the result of the pass.
    pub formula: Formula,
    /// What `Term::Input` reads, over the result's shape.
    pub inputs: Vec<View>,
    /// What `Term::Scalar` reads.
    pub scalars: Vec<f32>,
    /// Where the formula's outputs go, over the result's shape.
    pub outputs: Vec<View>,
}

/// What a [`Convolution`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// The features, from the image and the filter.
    Forward,
    /// The image's gradient, from the features' gradient and the filter.
    DataGradient,
    /// The filter's gradient, from the features' gradient and the image.
    WeightGradient,
    /// The greatest element of the image in each window, keeping NaN.
    MaxPool,
    /// The mean of the image in each window.
    AvgPool {
        /// Whether the padding counts as zeros, or not at all.
        counts_padding: bool,
    },
}

/// How a window moves down and across an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sliding {
    /// From one window to the next.
    pub stride: [u64; 2],
    /// What is added on both sides of the image.
    pub padding: [u64; 2],
    /// From one tap of a window to the next.
    pub dilation: [u64; 2],
}

impl Default for Sliding {
    fn default() -> Self {
        Sliding {
            stride: [1; 2],
            padding: [0; 2],
            dilation: [1; 2],
        }
    }
}

impl Sliding {
    /// The greatest stride, padding or dilation.
    pub const MAX: u64 = 1 << 20;

    /// Refuses a setting that is out of range.
    pub fn check(&self) -> Result<(), ProblemError> {
        let settings = [
            ("stride", self.stride, 1),
            ("padding", self.padding, 0),
            ("dilation", self.dilation, 1),
        ];
        settings.into_iter().try_for_each(|(name, pair, least)| {
            require(
                pair.iter().all(|value| (least..=Self::MAX).contains(value)),
                || {
                    format!(
                        "the {name} must be from {least} to {}, but is {pair:?}",
                        Self::MAX
                    )
                },
            )
        })
    }
}

// The axes along which tensors have strides. Channels count within a group.
const GROUP: usize = 0;
const BATCH: usize = 1;
const IN: [usize; 2] = [2, 3];
const OUT: [usize; 2] = [4, 5];
const TAP: [usize; 2] = [6, 7];
const IN_CHANNEL: usize = 8;
const OUT_CHANNEL: usize = 9;
/// The stretches into which a long sum is divided among workgroups.
const PART: usize = 10;
const RANK: usize = 11;

// The sizes that follow them.
/// The tiles down and across a product.
const TILES: [usize; 2] = [11, 12];
/// The points of each [`kernel::Kernel::sides`].
const POINTS: [usize; 3] = [13, 14, 15];
/// The terms in one part.
const SHARE: usize = 16;
const WORKGROUPS: usize = 17;
/// The bytes that a kernel can reach from the start of a tensor.
const SPAN: usize = 18;
const STRIDE: [usize; 2] = [19, 20];
const PADDING: [usize; 2] = [21, 22];
const DILATION: [usize; 2] = [23, 24];

/// Keeps every index within 32 bits.
const MAX_POINTS: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Image,
    Filter,
    Features,
}

impl Role {
    /// The axes behind the tensor's four, and which of those also counts the groups.
    fn axes(self) -> ([usize; 4], usize) {
        match self {
            Role::Image => ([BATCH, IN_CHANNEL, IN[0], IN[1]], 1),
            Role::Filter => ([OUT_CHANNEL, IN_CHANNEL, TAP[0], TAP[1]], 0),
            Role::Features => ([BATCH, OUT_CHANNEL, OUT[0], OUT[1]], 1),
        }
    }
}

impl Pass {
    /// The operands, and the result.
    fn roles(self) -> (&'static [Role], Role) {
        match self {
            Pass::Forward => (&[Role::Image, Role::Filter], Role::Features),
            Pass::DataGradient => (&[Role::Features, Role::Filter], Role::Image),
            Pass::WeightGradient => (&[Role::Features, Role::Image], Role::Filter),
            Pass::MaxPool | Pass::AvgPool { .. } => (&[Role::Image], Role::Features),
        }
    }

    fn is_pooling(self) -> bool {
        self.roles().0.len() == 1
    }

    /// The axes that make up the rows, the columns and the depth of the pass as a matrix product.
    fn sides(self) -> [&'static [usize]; 3] {
        const WINDOWS: &[usize] = &[BATCH, OUT[0], OUT[1]];
        const PATCH: &[usize] = &[TAP[0], TAP[1], IN_CHANNEL];
        match self {
            Pass::DataGradient => [
                &[BATCH, IN[0], IN[1]],
                &[IN_CHANNEL],
                &[TAP[0], TAP[1], OUT_CHANNEL],
            ],
            Pass::WeightGradient => [&[OUT_CHANNEL], PATCH, WINDOWS],
            _ => [WINDOWS, &[OUT_CHANNEL], PATCH],
        }
    }
}

impl Convolution {
    /// The element types of operands.
    pub const DTYPES: &[Scalar] = &[Scalar::F16, Scalar::Bf16, Scalar::F32];

    /// The shape of the features, or why the image and the filter do not fit.
    pub fn features(&self) -> Result<[u64; 4], ProblemError> {
        let Self {
            image,
            filter,
            groups,
            sliding,
            ..
        } = self;
        sliding.check()?;
        let divides =
            filter[1].checked_mul(*groups) == Some(image[1]) && filter[0].is_multiple_of(*groups);
        require(
            divides && (!self.pass.is_pooling() || filter[..2] == [*groups, 1]),
            || {
                format!(
                    "the filter {filter:?} does not suit {} channels in {groups} groups",
                    image[1]
                )
            },
        )?;
        let windows = |axis: usize| {
            let reach = filter[2 + axis]
                .checked_sub(1)?
                .checked_mul(sliding.dilation[axis])?;
            let padded = image[2 + axis].checked_add(2 * sliding.padding[axis])?;
            Some(padded.checked_sub(reach)?.checked_sub(1)? / sliding.stride[axis] + 1)
        };
        let (down, across) = windows(0).zip(windows(1)).ok_or_else(|| {
            let (window, image) = (&filter[2..], &image[2..]);
            format!(
                "the window {window:?} is empty, or once dilated is larger than the padded image {image:?}"
            )
        })?;
        Ok([image[0], filter[0], down, across])
    }

    fn shape(&self, role: Role) -> Result<[u64; 4], ProblemError> {
        self.features().map(|features| match role {
            Role::Image => self.image,
            Role::Filter => self.filter,
            Role::Features => features,
        })
    }

    fn check(&self) -> Result<(), ProblemError> {
        let (operands, outputs) = (self.pass.roles().0.len(), self.formula.outputs().len());
        require(
            self.operands.len() == operands && self.outputs.len() == outputs,
            || {
                format!(
                    "{:?} with this formula takes {operands} operands and {outputs} outputs",
                    self.pass
                )
            },
        )?;
        let first = &self.operands[0];
        require_dtype("an operand", first, Self::DTYPES)?;
        require_dtype(
            "the last operand",
            &self.operands[operands - 1],
            &[first.dtype],
        )?;
        let mut others = self.inputs.iter().chain(&self.outputs);
        others.try_for_each(|view| require_dtype("a tensor of the formula", view, View::DTYPES))?;
        let (a, b, options) = (first.clone(), first.clone(), Default::default());
        let product = Kind::Gemm {
            k: 0,
            a,
            b,
            tile: None,
            options,
        };
        check_terms(
            &self.formula,
            &product,
            self.inputs.len(),
            self.scalars.len(),
        )
    }

    /// The formula's inputs, the operands and the outputs, laid over all the axes.
    fn geometry(&self, general: bool) -> Result<Geometry, ProblemError> {
        self.check()?;
        let mut sizes = vec![1; DILATION[1] + 1];
        for role in [Role::Image, Role::Filter, Role::Features] {
            let ((axes, grouped), mut shape) = (role.axes(), self.shape(role)?);
            shape[grouped] /= self.groups.max(1);
            axes.into_iter()
                .zip(shape)
                .for_each(|(axis, size)| sizes[axis] = size);
        }
        let Sliding {
            stride,
            padding,
            dilation,
        } = self.sliding;
        sizes[STRIDE[0]..].copy_from_slice([stride, padding, dilation].as_flattened());
        (sizes[GROUP], sizes[SPAN]) = (self.groups, GlobalTile::MAX_SPAN);

        let ((roles, result), first_input) = (self.pass.roles(), self.operands.len());
        let inputs = (first_input..)
            .zip(&self.inputs)
            .map(|(index, view)| (Arg::Input(index), view, result));
        let operands = (0..)
            .zip(&self.operands)
            .map(|(index, view)| (Arg::Input(index), view, roles[index]));
        let outputs = (0..)
            .zip(&self.outputs)
            .map(|(index, view)| (Arg::Output(index), view, result));
        let mut tensors = Vec::new();
        for (arg, view, role) in inputs.chain(operands).chain(outputs) {
            let (mut tensor, shape) = (
                Tensor {
                    arg,
                    view: view.clone(),
                },
                self.shape(role)?,
            );
            check_layout(&tensor, 4)?;
            if !is_within_limits(shape, view) {
                // A general kernel is also asked for at made-up sizes. The bounds of this one refuse the launch.
                sizes[SPAN] = i32::MAX as u64;
                require(general, || {
                    format!(
                        "a tensor of a convolution or pooling must span less than 2 GiB and have at most 2^30 \
                         elements, but one is {}{shape:?}; split the batch",
                        view.dtype
                    )
                })?;
            }
            let ((axes, grouped), mut strides) = (role.axes(), vec![0; RANK]);
            axes.into_iter()
                .zip(&view.strides)
                .for_each(|(axis, &stride)| strides[axis] = stride);
            strides[GROUP] = view.strides[grouped].saturating_mul(sizes[axes[grouped]]);
            // An axis with one point may have any stride.
            tensor.view.strides = (0..RANK)
                .map(|axis| strides[axis] * u64::from(sizes[axis] > 1))
                .collect();
            tensors.push(tensor);
        }
        let (inputs, scalars) = (tensors.len() - self.outputs.len(), self.scalars.clone());
        Ok(Geometry {
            sizes,
            tensors,
            inputs,
            scalars,
            general,
            tuning: Tuning::default(),
            streamed: None,
        })
    }
}

fn is_within_limits(shape: [u64; 4], view: &View) -> bool {
    let points = shape
        .iter()
        .fold(1u64, |product, &size| product.saturating_mul(size.max(1)));
    // One that is broadcast spans more once it has been repacked.
    let bytes = view
        .span(&shape)
        .max(points)
        .saturating_mul(view.dtype.bytes().into());
    bytes <= GlobalTile::MAX_SPAN && points <= MAX_POINTS
}

impl Operator for Convolution {
    fn dispatch_as(&self, machine: Machine, general: bool) -> Result<Dispatch, ProblemError> {
        choice::dispatch(
            self.pass,
            self.geometry(general)?,
            self.formula.pruned(),
            machine,
        )
    }
}

//! A problem's sizes and strides, checked, and reduced to the fewest axes.

use std::ops::Range;

use rocke_arch::Scalar;
use rocke_ir::CacheHint;

use crate::class::{Class, Operand, Skew, Stride};
use crate::{Arg, Formula, Kind, Problem, ProblemError, Term, Tuning, View};

/// Past this many points or twice as many bytes, indices are 64 bits wide.
const NARROW_LIMIT: u64 = 1 << 30;
/// More than any device holds. It keeps every product of sizes and strides far from overflow.
const SIZE_LIMIT: u64 = 1 << 44;

#[derive(Clone)]
pub(crate) struct Tensor {
    pub arg: Arg,
    pub view: View,
}

/// The values that a launch's arguments are drawn from.
///
/// A GEMM's axes are `[batch.., M, N, K]`, and its A and B are the last two inputs.
#[derive(Clone)]
pub(crate) struct Geometry {
    /// One for each axis. A family may append sizes of its own, along which nothing has a stride.
    pub sizes: Vec<u64>,
    /// The inputs, then the outputs.
    pub tensors: Vec<Tensor>,
    pub inputs: usize,
    pub scalars: Vec<f32>,
    /// Whether the choice of kernel may not depend on sizes, strides or alignment.
    pub general: bool,
    pub tuning: Tuning,
    /// An input that is read once, and so should not push anything out of the caches.
    pub streamed: Option<usize>,
}

pub(crate) fn require(holds: bool, message: impl FnOnce() -> String) -> Result<(), ProblemError> {
    if holds {
        Ok(())
    } else {
        Err(ProblemError(message()))
    }
}

fn tensors(views: &[View], arg: fn(usize) -> Arg) -> Vec<Tensor> {
    views
        .iter()
        .enumerate()
        .map(|(index, view)| Tensor {
            arg: arg(index),
            view: view.clone(),
        })
        .collect()
}

impl Geometry {
    pub fn of(problem: &Problem, general: bool, tuning: Tuning) -> Result<Geometry, ProblemError> {
        check_formula(problem)?;
        let (mut sizes, rank) = (problem.shape.clone(), problem.shape.len());
        let mut tensors = [
            tensors(&problem.inputs, Arg::Input),
            tensors(&problem.outputs, Arg::Output),
        ]
        .concat();
        tensors
            .iter()
            .try_for_each(|tensor| check_view(tensor, rank))?;
        match &problem.kind {
            Kind::Pointwise => {}
            Kind::Rows { axes } => require(*axes <= rank, || {
                format!("a row has {axes} axes, but the shape has {rank}")
            })?,
            Kind::Gemm {
                k, a, b, options, ..
            } => {
                sizes.push(*k);
                tensors
                    .iter_mut()
                    .for_each(|tensor| tensor.view.strides.push(0));
                tensors.splice(
                    problem.inputs.len()..problem.inputs.len(),
                    options.tensors(problem, *k, [a, b])?,
                );
            }
        }
        let count = tensors.len() - problem.outputs.len();
        let geometry = Geometry {
            sizes,
            tensors,
            inputs: count,
            scalars: problem.scalars.clone(),
            general,
            tuning,
            streamed: None,
        };
        geometry.within_limit(0..rank)
    }

    /// For an operator that is no formula, and checks its own element types. Points are numbered from `first_axis` on.
    pub fn of_views(
        sizes: Vec<u64>,
        inputs: &[View],
        outputs: &[View],
        first_axis: usize,
        general: bool,
    ) -> Result<Geometry, ProblemError> {
        let tensors = [tensors(inputs, Arg::Input), tensors(outputs, Arg::Output)].concat();
        tensors
            .iter()
            .try_for_each(|tensor| check_layout(tensor, sizes.len()))?;
        let (inputs, axes, (scalars, tuning)) =
            (inputs.len(), first_axis..sizes.len(), Default::default());
        Geometry {
            sizes,
            tensors,
            inputs,
            scalars,
            general,
            tuning,
            streamed: None,
        }
        .within_limit(axes)
    }

    fn within_limit(self, axes: Range<usize>) -> Result<Geometry, ProblemError> {
        require(self.reach(axes.clone()) <= SIZE_LIMIT, || {
            format!(
                "the shape {:?} with its strides reaches past the limit of 2^44 elements",
                &self.sizes[axes]
            )
        })?;
        Ok(self)
    }

    /// How many points there are along `axes`.
    pub fn extent(&self, axes: Range<usize>) -> u64 {
        self.sizes[axes]
            .iter()
            .fold(1, |product, &size| product.saturating_mul(size))
    }

    /// The greatest of the points along `axes` and the pairs of bytes that any tensor spans.
    fn reach(&self, axes: Range<usize>) -> u64 {
        let points = self.sizes[axes]
            .iter()
            .fold(1u64, |product, &size| product.saturating_mul(size.max(1)));
        let span = |view: &View| {
            view.span(&self.sizes)
                .saturating_mul(view.dtype.bytes().into())
                / 2
        };
        let longest = self.sizes.iter().copied().fold(points, u64::max);
        self.tensors
            .iter()
            .map(|tensor| span(&tensor.view))
            .fold(longest, u64::max)
    }

    /// Drops the axes of size one in `axes`, merges neighbours that every tensor walks as one, and gives what is
    /// left, which is at least one axis.
    pub fn collapse(&mut self, axes: Range<usize>) -> Range<usize> {
        let Range { start, mut end } = axes;
        for axis in (start..if self.general { start } else { end }).rev() {
            let follows = |view: &View| {
                view.strides[axis + 1].checked_mul(self.sizes[axis + 1]) == Some(view.strides[axis])
            };
            let merges = axis + 1 < end
                && self.sizes[axis + 1] > 0
                && self.tensors.iter().all(|tensor| follows(&tensor.view));
            if merges {
                self.sizes[axis + 1] *= self.sizes[axis];
            }
            if merges || self.sizes[axis] == 1 {
                self.sizes.remove(axis);
                self.tensors
                    .iter_mut()
                    .for_each(|tensor| _ = tensor.view.strides.remove(axis));
                end -= 1;
            }
        }
        if start == end {
            self.insert_unit_axis(start);
        }
        start..end.max(start + 1)
    }

    pub fn insert_unit_axis(&mut self, axis: usize) {
        self.sizes.insert(axis, 1);
        self.tensors
            .iter_mut()
            .for_each(|tensor| tensor.view.strides.insert(axis, 0));
    }

    /// The class of these tensors, with nothing yet assumed about vectors. Points are numbered along `indexed`.
    pub fn class(&self, formula: Formula, indexed: Range<usize>, workgroups: u64) -> Class {
        let operand = |(index, tensor): (usize, &Tensor)| {
            let stride = |&stride: &u64| match stride {
                _ if self.general => Stride::Any,
                0 => Stride::Zero,
                1 => Stride::One,
                _ => Stride::Any,
            };
            let View { dtype, strides, .. } = &tensor.view;
            Operand {
                dtype: *dtype,
                align: dtype.bytes(),
                strides: strides.iter().map(stride).collect(),
                skew: Skew::None,
                hint: if self.streamed == Some(index) {
                    CacheHint::Streaming
                } else {
                    CacheHint::Cached
                },
            }
        };
        let wide = self.general
            || self.reach(indexed) > NARROW_LIMIT
            || workgroups > crate::params::GRID_ROW;
        Class {
            formula,
            operands: self.tensors.iter().enumerate().map(operand).collect(),
            inputs: self.inputs,
            scalars: self.scalars.len(),
            wide,
        }
    }

    /// How many neighbours along the last axis a thread should take at once: sixteen bytes of the narrowest float.
    pub fn vector_width(&self) -> u32 {
        let contiguous = self
            .tensors
            .iter()
            .filter(|tensor| tensor.view.strides.last() == Some(&1));
        let narrowest = contiguous
            .map(|tensor| tensor.view.dtype.bytes().max(2))
            .min();
        narrowest
            .filter(|_| !self.general)
            .map_or(1, |bytes| 16 / bytes)
    }

    /// Notes in `class` which tensors are contiguous over `axes`, and which of them have aligned vectors there.
    pub fn classify_vectors(&self, class: &mut Class, axes: Range<usize>, width: u32) {
        let last = axes.end - 1;
        for (operand, Tensor { view, .. }) in class.operands.iter_mut().zip(&self.tensors) {
            if operand.strides[last] != Stride::One {
                continue;
            }
            if (axes.start..last).all(|axis| view.strides[axis] == self.extent(axis + 1..axes.end))
            {
                operand.strides[axes.start..last].fill(Stride::Packed);
            }
            let others = (0..last).filter(|&axis| operand.strides[axis] != Stride::Packed);
            let wanted = view.vector_bytes(width);
            if alignment(view, others) >= wanted {
                operand.align = wanted;
            }
        }
    }

    /// Notes in `class` how each tensor's vectors lie, when those along the last axis are aligned for `leader`.
    pub fn classify_skew(&self, class: &mut Class, leader: usize, width: u32) {
        for (tensor, operand) in class.operands.iter_mut().enumerate() {
            let view = &self.tensors[tensor].view;
            (operand.skew, operand.align) = match view.has_aligned_start(width) {
                true if view.is_in_step(&self.tensors[leader].view, width) => {
                    (Skew::InStep, view.vector_bytes(width))
                }
                true if tensor < self.inputs => (Skew::Shifted, view.vector_bytes(width)),
                _ => (Skew::None, view.dtype.bytes()),
            };
        }
    }
}

impl View {
    /// The elements from its first to its last, with an empty axis counted as one.
    pub(crate) fn span(&self, sizes: &[u64]) -> u64 {
        let steps = self
            .strides
            .iter()
            .zip(sizes)
            .map(|(stride, size)| stride.saturating_mul(size.saturating_sub(1)));
        steps.fold(1, u64::saturating_add)
    }

    /// The size of one access to a vector of `width` elements.
    pub(crate) fn vector_bytes(&self, width: u32) -> u32 {
        (width * self.dtype.bytes()).min(16)
    }

    /// Whether each of its rows starts as far into a vector as `other`'s does.
    pub(crate) fn is_in_step(&self, other: &View, width: u32) -> bool {
        self.strides
            .iter()
            .zip(&other.strides)
            .all(|(own, other)| own.abs_diff(*other).is_multiple_of(width.into()))
    }

    /// Whether it has vectors along its last axis, of which the very first is aligned.
    pub(crate) fn has_aligned_start(&self, width: u32) -> bool {
        self.strides.last() == Some(&1) && self.align >= self.vector_bytes(width)
    }
}

/// The greatest power of two, up to 16, that divides the address after any steps along `axes`.
pub(crate) fn alignment(view: &View, axes: impl Iterator<Item = usize>) -> u32 {
    let steps = axes.map(|axis| view.strides[axis].wrapping_mul(view.dtype.bytes().into()));
    1 << steps
        .fold(u64::from(view.align) | 16, |all, step| all | step)
        .trailing_zeros()
}

fn check_view(tensor: &Tensor, rank: usize) -> Result<(), ProblemError> {
    let dtype = &tensor.view.dtype;
    require(View::DTYPES.contains(dtype), || {
        let names: Vec<_> = View::DTYPES.iter().copied().map(Scalar::name).collect();
        format!(
            "the library's kernels do not take {dtype}; they take {}",
            names.join(", ")
        )
    })?;
    check_layout(tensor, rank)
}

pub(crate) fn check_layout(Tensor { arg, view }: &Tensor, rank: usize) -> Result<(), ProblemError> {
    let View {
        dtype,
        strides,
        align,
    } = view;
    require(strides.len() == rank, || {
        format!(
            "{arg:?} has {} strides, but the shape has {rank} axes",
            strides.len()
        )
    })?;
    require(align.is_power_of_two() && *align >= dtype.bytes(), || {
        format!("{arg:?} has the alignment {align}, which is not a power of two that suits {dtype}")
    })
}

fn check_formula(
    Problem {
        kind,
        inputs,
        outputs,
        scalars,
        formula,
        ..
    }: &Problem,
) -> Result<(), ProblemError> {
    let (stored, views) = (formula.outputs().len(), outputs.len());
    require(stored == views, || {
        format!("the formula has {stored} outputs, but the problem has {views}")
    })?;
    check_terms(formula, kind, inputs.len(), scalars.len())
}

pub(crate) fn check_terms(
    formula: &Formula,
    kind: &Kind,
    inputs: usize,
    scalars: usize,
) -> Result<(), ProblemError> {
    let count = formula.terms().len();
    require(
        formula.outputs().iter().all(|node| node.index() < count),
        || "an output is from another formula".into(),
    )?;
    formula.terms().try_for_each(|(node, term)| {
        let (holds, fault) = match term {
            _ if term.operands().any(|operand| operand >= node) => {
                (false, "reads a term of another formula")
            }
            Term::Input(index) => (index < inputs, "reads an input that the problem lacks"),
            Term::Scalar(index) => (index < scalars, "reads a scalar that the problem lacks"),
            Term::Product => (
                matches!(kind, Kind::Gemm { .. }),
                "is a matrix product, which only a GEMM has",
            ),
            Term::TwinProduct => {
                let has_twin = matches!(kind, Kind::Gemm { options, .. } if options.twin.is_some());
                (
                    has_twin,
                    "is the product with a twin, which the problem lacks",
                )
            }
            Term::Reduce(..) => (
                matches!(kind, Kind::Rows { .. }),
                "is a reduction, which only rows have",
            ),
            Term::Round(dtype, _) => (
                View::DTYPES.contains(&dtype),
                "rounds to a type that the kernels do not take",
            ),
            _ => (true, ""),
        };
        require(holds, || format!("the term {node} {fault}"))
    })
}

//! What a tuning result holds for.
//!
//! A key has two parts, so that it outlives a release that rewrites a formula or fuses a graph another way:
//!
//! - The *problem* is what decides the best configuration, and must match: the sizes, and the layout of the tensors
//!   that the main loop walks. A GEMM's epilogue is no part of it, and nor is a row's formula.
//! - The *details* are the tensors, reductions and functions. They choose among the entries of one problem.
//!
//! Files that users keep hold this text, so it is written out by hand. A change to it needs a migration.

use std::cmp::Reverse;

use rocke_kernels::{Formula, Kind, Problem, Term, View};

use crate::{Device, Engine, Result};

/// What a result holds for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// The product, its architecture and its compute units.
    pub device: String,
    /// The compiler that made the code. Its patch version need not match.
    pub compiler: String,
    /// The sizes and the main layouts, such as `rows [512, 4096] axes=1 in=[4096, 1]@16 out=rows`.
    pub problem: String,
    /// Each tensor, reduction and function, such as `in f16[4096, 1]`, `sum` and `exp`, in sorted order.
    pub details: Vec<String>,
}

impl Key {
    /// The key of `problem` on `device`, with the compiler that `engine` would use.
    pub fn new(engine: &Engine, device: &Device, problem: &Problem) -> Result<Key> {
        let product = format!(
            "{}, {}, {} compute units",
            device.product(),
            device.arch(),
            device.compute_units()
        );
        Ok(Summary::of(problem).key(
            single_spaced(&product),
            engine.compiler_name(device.target())?,
        ))
    }

    /// Whether the compilers differ at most in their patch versions.
    pub(super) fn has_compiler_of(&self, other: &Key) -> bool {
        self.compiler
            .split('.')
            .take(2)
            .eq(other.compiler.split('.').take(2))
    }

    /// How many details only one of the two has, or `None` if a result for one says nothing about the other.
    ///
    /// A release may change an intermediate's type, but keys that share no tensor at all are for other work.
    pub(super) fn distance(&self, other: &Key) -> Option<usize> {
        if self.device != other.device
            || self.problem != other.problem
            || !self.has_compiler_of(other)
        {
            return None;
        }
        let mut unmatched: Vec<_> = other.details.iter().collect();
        let mut shared = Vec::new();
        for detail in &self.details {
            if let Some(position) = unmatched.iter().position(|it| *it == detail) {
                shared.push(unmatched.swap_remove(position));
            }
        }
        let shares_a_tensor = shared.iter().any(|detail| detail.ends_with(']'));
        shares_a_tensor.then_some(self.details.len() - shared.len() + unmatched.len())
    }
}

/// Spacing is no part of a key, whether a driver pads a product's name or an editor changes a file.
pub(super) fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The facts that a key is made from, whether they come from a [`Problem`] or from an older file's text.
pub(super) struct Summary {
    pub kind: SummaryKind,
    pub shape: Vec<u64>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// The names of its reductions and of its functions of one value. Arithmetic and rounding cost next to nothing.
    pub functions: Vec<String>,
}

pub(super) enum SummaryKind {
    Pointwise,
    Rows {
        axes: usize,
    },
    Gemm {
        k: u64,
        operands: [MatrixOperand; 2],
        has_twin: bool,
        is_shuffled: bool,
    },
}

/// A or B.
pub(super) struct MatrixOperand {
    pub stored: Tensor,
    /// The type that a prologue computes from it, if there is one.
    pub computed: Option<String>,
}

pub(super) struct Tensor {
    pub dtype: String,
    pub strides: Vec<u64>,
    pub align: u32,
}

impl From<&View> for Tensor {
    fn from(view: &View) -> Tensor {
        Tensor {
            dtype: view.dtype.to_string(),
            strides: view.strides.clone(),
            align: view.align,
        }
    }
}

fn functions(formula: &Formula) -> impl Iterator<Item = String> {
    formula.terms().filter_map(|(_, term)| match term {
        Term::Unary(op, _) | Term::FastUnary(_, op, _) => Some(op.name().to_owned()),
        Term::Reduce(op, _) => Some(op.name().to_owned()),
        _ => None,
    })
}

impl Summary {
    fn of(problem: &Problem) -> Summary {
        let mut inputs: Vec<_> = problem.inputs.iter().map(Tensor::from).collect();
        let mut names: Vec<_> = functions(&problem.formula).collect();
        let kind = match &problem.kind {
            Kind::Pointwise => SummaryKind::Pointwise,
            &Kind::Rows { axes } => SummaryKind::Rows { axes },
            Kind::Gemm {
                k, a, b, options, ..
            } => {
                for prologue in options.prologues.iter().flatten() {
                    inputs.extend(prologue.inputs.iter().map(|(view, _)| Tensor::from(view)));
                    names.extend(functions(&prologue.formula));
                }
                let operands = [(a, &options.prologues[0]), (b, &options.prologues[1])].map(
                    |(view, prologue)| MatrixOperand {
                        stored: view.into(),
                        computed: prologue.as_ref().map(|it| it.dtype.to_string()),
                    },
                );
                SummaryKind::Gemm {
                    k: *k,
                    operands,
                    has_twin: options.twin.is_some(),
                    is_shuffled: options.is_shuffled,
                }
            }
        };
        let outputs = problem.outputs.iter().map(Tensor::from).collect();
        Summary {
            kind,
            shape: problem.shape.clone(),
            inputs,
            outputs,
            functions: names,
        }
    }

    pub fn key(&self, device: String, compiler: String) -> Key {
        let detail = |role: &str, tensor: &Tensor| {
            format!(
                "{role} {}{:?}",
                tensor.dtype,
                self.squeezed(&tensor.strides)
            )
        };
        let mut details = self.functions.clone();
        details.extend(self.inputs.iter().map(|tensor| detail("in", tensor)));
        details.extend(self.outputs.iter().map(|tensor| detail("out", tensor)));
        if let SummaryKind::Gemm { operands, .. } = &self.kind {
            details.extend(operands.iter().map(|operand| detail("in", &operand.stored)));
        }
        details.sort();
        Key {
            device,
            compiler,
            problem: self.problem(),
            details,
        }
    }

    fn problem(&self) -> String {
        let shape = self.squeezed(&self.shape);
        let input = self.layout_of_largest(&self.inputs);
        match &self.kind {
            SummaryKind::Pointwise => format!("pointwise {shape:?} in={input}"),
            SummaryKind::Rows { axes } => {
                let varies_along_row =
                    |tensor: &Tensor| tensor.strides.iter().rev().take(*axes).any(|&it| it != 0);
                let output = if self.outputs.iter().any(varies_along_row) {
                    "rows"
                } else {
                    "reduced"
                };
                format!("rows {shape:?} axes={axes} in={input} out={output}")
            }
            SummaryKind::Gemm {
                k,
                operands,
                has_twin,
                is_shuffled,
            } => {
                // What a prologue decodes is known by its strides, whatever type holds the bits.
                let [a, b] = operands
                    .each_ref()
                    .map(|MatrixOperand { stored, computed }| match computed {
                        Some(dtype) => format!("prologue:{dtype}{}", self.layout(stored)),
                        None => format!("{}{}", stored.dtype, self.layout(stored)),
                    });
                let output = self.layout_of_largest(&self.outputs);
                let twin = if *has_twin { " twin" } else { "" };
                let shuffled = if *is_shuffled { " shuffled" } else { "" };
                format!("gemm {shape:?} k={k} a={a} b={b} out={output}{twin}{shuffled}")
            }
        }
    }

    /// Sizes or strides without the leading axes of size 1, which a family has and a graph does not.
    fn squeezed<'a>(&self, values: &'a [u64]) -> &'a [u64] {
        let inner_axes = match self.kind {
            SummaryKind::Pointwise => 0,
            SummaryKind::Rows { axes } => axes,
            SummaryKind::Gemm { .. } => 2,
        };
        let ones = self.shape.iter().take_while(|&&size| size == 1).count();
        values
            .get(ones.min(self.shape.len().saturating_sub(inner_axes))..)
            .unwrap_or_default()
    }

    fn layout(&self, tensor: &Tensor) -> String {
        format!("{:?}@{}", self.squeezed(&tensor.strides), tensor.align)
    }

    /// The layout of the tensor with the most elements. The order of the tensors plays no part.
    fn layout_of_largest(&self, tensors: &[Tensor]) -> String {
        let elements = |tensor: &Tensor| {
            let sizes = self
                .shape
                .iter()
                .zip(&tensor.strides)
                .filter(|(_, stride)| **stride != 0);
            sizes.fold(1u64, |product, (&size, _)| product.saturating_mul(size))
        };
        let largest = tensors
            .iter()
            .max_by_key(|tensor| (elements(tensor), &tensor.strides, Reverse(tensor.align)));
        largest.map_or("none".to_owned(), |tensor| self.layout(tensor))
    }
}

//! A region with its sizes bound, as work for the kernel library.

use rocke_arch::Scalar;
use rocke_kernels::{
    Coding, Formula, GemmOptions, Kind, Operator, Problem, ProblemError, Prologue, SideBySide, View,
};

use super::TENSOR_ALIGN;
use super::authored::Checked;
use crate::operation::{Binding, Epilogue, Layout, Strided};
use crate::schedule::{CallTensor, CustomCall, Gemm, GemmOperand, Region, RegionKind};
use crate::size::{Size, Sizes};
use crate::tensor::access::Access;

/// Gives sizes their values.
#[derive(Clone, Copy)]
pub(super) struct Binder<'a> {
    pub sizes: &'a Sizes,
    /// Whether to take every unknown size as 2, for kernels that are the same for all sizes.
    pub is_general: bool,
}

impl<'a> Binder<'a> {
    pub fn new(sizes: &'a Sizes) -> Self {
        Self {
            sizes,
            is_general: false,
        }
    }

    pub fn operator(self, region: &Region) -> Result<Box<dyn Operator>, ProblemError> {
        Ok(match &region.kind {
            RegionKind::Call(call) => Checked::lower(&*call.operation, self.binding(region, call))?,
            RegionKind::Copy => Box::new(in_halves(self.problem(region))),
            _ if region.horizontal.is_empty() => Box::new(self.problem(region)),
            _ => Box::new(SideBySide(
                region.members().map(|part| self.problem(part)).collect(),
            )),
        })
    }

    pub fn binding(self, region: &Region, call: &CustomCall) -> Binding<'a> {
        let (this, operation) = (
            Self {
                is_general: false,
                ..self
            },
            &call.operation,
        );
        let strided = |CallTensor { access, shape }: &CallTensor, layout| {
            let (shape, mut view) = (Size::eval_all(shape, self.sizes), this.view(access));
            match layout {
                Layout::RowMajor => view.strides = View::contiguous(view.dtype, &shape).strides,
                Layout::UnitLast => view
                    .strides
                    .iter_mut()
                    .rev()
                    .take(1)
                    .for_each(|stride| *stride = 1),
                Layout::Strided => {}
            }
            Strided { shape, view }
        };
        let Problem {
            shape,
            inputs,
            outputs,
            scalars,
            formula,
            ..
        } = this.problem(region);
        let results = (0..)
            .zip(&call.results)
            .map(|(index, it)| strided(it, operation.result_layout(index)));
        Binding {
            inputs: (0..)
                .zip(&call.operands)
                .map(|(index, it)| strided(it, operation.operand_layout(index)))
                .collect(),
            outputs: results
                .chain(outputs.into_iter().map(|view| Strided {
                    shape: shape.clone(),
                    view,
                }))
                .collect(),
            epilogue: operation.takes_epilogue().then_some(Epilogue {
                formula,
                inputs,
                scalars,
            }),
            sizes: self.sizes,
        }
    }

    /// The pointwise work of a region, without those fused horizontally, and any reduction or matrix product.
    pub fn problem(self, region: &Region) -> Problem {
        Problem {
            kind: match &region.kind {
                RegionKind::Pointwise | RegionKind::Copy | RegionKind::Call(_) => Kind::Pointwise,
                RegionKind::Rows { axes } => Kind::Rows { axes: *axes },
                RegionKind::Gemm(product) => self.gemm(product),
            },
            shape: region.shape.iter().map(|size| self.eval(size)).collect(),
            inputs: region
                .inputs
                .iter()
                .map(|access| self.view(access))
                .collect(),
            outputs: region
                .outputs
                .iter()
                .map(|access| self.view(access))
                .collect(),
            scalars: region
                .scalars
                .iter()
                .map(|scalar| scalar.eval(self.sizes))
                .collect(),
            formula: Formula::clone(&region.formula),
        }
    }

    fn gemm(self, Gemm { k, a, b, gate_b }: &Gemm) -> Kind {
        let factors = [a, b];
        let prologue = |factor: &GemmOperand| {
            let (formula, dtype) = factor.prologue.clone()?;
            let inputs = factor.loads[1..]
                .iter()
                .map(|access| (self.view(access), Coding::Plain))
                .collect();
            Some(Prologue {
                formula,
                dtype,
                coding: Coding::Plain,
                inputs,
            })
        };
        let (prologues, twin) = (
            factors.map(prologue),
            gate_b.as_ref().map(|twin| self.view(twin)),
        );
        let [a, b] = factors.map(|factor| self.view(&factor.loads[0]));
        Kind::Gemm {
            k: self.eval(k),
            a,
            b,
            tile: None,
            options: GemmOptions {
                prologues,
                twin,
                ..GemmOptions::default()
            },
        }
    }

    fn view(self, access: &Access) -> View {
        let dtype = access.dtype;
        let offset =
            self.eval(&access.offset).wrapping_mul(dtype.bytes().into()) | u64::from(TENSOR_ALIGN);
        // A stride is zero by accident where an inner size is, and must not pass for a broadcast then.
        let stride = |stride: &Size| self.eval(stride).max((*stride != Size::ZERO).into());
        View {
            dtype,
            strides: access.strides.iter().map(stride).collect(),
            align: 1 << offset.trailing_zeros(),
        }
    }

    fn eval(self, size: &Size) -> u64 {
        if self.is_general && size.known().is_none() {
            2
        } else {
            size.count(self.sizes)
        }
    }
}

/// Formulas work in f32, which holds 16 bits of an integer exactly. So a copy of wider ones moves such pieces.
pub(super) fn in_halves(mut copy: Problem) -> Problem {
    let pieces = u64::from(copy.outputs[0].dtype.bytes() / Scalar::I16.bytes());
    copy.shape.push(pieces);
    for view in copy.inputs.iter_mut().chain(&mut copy.outputs) {
        view.strides = view
            .strides
            .iter()
            .map(|stride| stride * pieces)
            .chain([1])
            .collect();
        view.dtype = Scalar::I16;
    }
    copy
}

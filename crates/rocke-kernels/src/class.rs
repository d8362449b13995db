//! The class of problems that one formula's kernel serves.

use std::fmt;
use std::ops::Range;

use rocke_arch::{Arch, Scalar, Signature};
use rocke_ir::CacheHint;

use crate::geometry::Geometry;
use crate::params::{self, ParamList, Params};
use crate::spec::{Arguments, Recipe};
use crate::{Formula, Launch, Spec, Tuning};

/// What every family's kernel assumes about its tensors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub formula: Formula,
    /// The inputs, then the outputs.
    pub operands: Vec<Operand>,
    pub inputs: usize,
    pub scalars: usize,
    /// Whether indices need 64 bits.
    pub wide: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub dtype: Scalar,
    /// Divides the address of every vector that the kernel moves.
    pub align: u32,
    pub strides: Vec<Stride>,
    pub skew: Skew,
    pub hint: CacheHint,
}

/// How a tensor's vectors lie, in a kernel that starts each row's vectors at a place of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Skew {
    /// The kernel does not, or the tensor has no aligned vectors.
    None,
    /// They are aligned, whatever the strides are.
    InStep,
    /// Each is cut out of the aligned ones around it.
    Shifted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stride {
    Zero,
    One,
    /// The tensor is contiguous from this axis on.
    Packed,
    /// An argument.
    Any,
}

impl Operand {
    /// The elements in one of its vectors.
    pub fn width(&self) -> u32 {
        self.align / self.dtype.bytes()
    }

    pub fn is_fixed(&self, axes: Range<usize>) -> bool {
        self.strides[axes]
            .iter()
            .all(|&stride| stride == Stride::Zero)
    }
}

impl Class {
    pub fn index_type(&self) -> Scalar {
        if self.wide { Scalar::I64 } else { Scalar::I32 }
    }

    pub fn outputs(&self) -> Range<usize> {
        self.inputs..self.operands.len()
    }
}

/// One family's kernel, with its own choices made.
pub(crate) trait Design: fmt::Debug + Send + Sync + 'static {
    fn name(&self, class: &Class) -> String;
    fn threads(&self, arch: Arch) -> u32;
    /// Adds the parameters that it needs besides the tensors, their strides and the scalars.
    fn sizes(&self, params: &mut ParamList<'_>);
    fn build(&self, arch: Arch, params: &Params<'_>);

    fn tiling(&self) -> Option<Tuning> {
        None
    }
}

/// A kernel that evaluates a formula.
pub(crate) struct FormulaKernel {
    class: Class,
    design: Box<dyn Design>,
}

impl Spec {
    /// A launch of a formula's kernel over so many workgroups.
    pub(crate) fn launch(
        arch: Arch,
        class: Class,
        design: impl Design,
        geometry: &Geometry,
        workgroups: u64,
    ) -> Launch {
        let kernel = FormulaKernel {
            class,
            design: Box::new(design),
        };
        let args = kernel.params().arguments(geometry);
        Launch {
            spec: Spec::new(arch, kernel),
            grid: params::grid(workgroups),
            args,
        }
    }
}

impl Recipe for FormulaKernel {
    fn signature(&self, arch: Arch) -> Signature {
        let (params, block) = (self.params().signature(), [self.design.threads(arch), 1, 1]);
        Signature {
            name: self.design.name(&self.class),
            params,
            block,
            dynamic_lds_bytes: 0,
        }
    }

    fn build(&self, arch: Arch, arguments: &Arguments<'_>) {
        self.design.build(arch, &self.params().bind(arguments));
    }

    fn tiling(&self) -> Option<Tuning> {
        self.design.tiling()
    }
}

impl FormulaKernel {
    fn params(&self) -> ParamList<'_> {
        let mut params = ParamList::new(&self.class);
        self.design.sizes(&mut params);
        params
    }
}

impl fmt::Debug for FormulaKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class @ Class {
            formula,
            operands,
            inputs,
            scalars,
            wide: _,
        } = &self.class;
        write!(
            f,
            "{:?} index={} scalars={scalars}",
            self.design,
            class.index_type()
        )?;
        for (
            index,
            Operand {
                dtype,
                align,
                strides,
                skew,
                hint,
            },
        ) in operands.iter().enumerate()
        {
            write!(
                f,
                " {}={dtype}@{align}{strides:?}",
                if index < *inputs { "in" } else { "out" }
            )?;
            if *skew != Skew::None {
                write!(f, "{skew:?}")?;
            }
            if *hint != CacheHint::Cached {
                write!(f, "{hint:?}")?;
            }
        }
        write!(f, " {formula}")
    }
}

//! The class of problems that one kernel serves.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rocke_arch::{Arch, Scalar, Signature};
use rocke_ir::{Builder, Kernel};

use crate::gemm::Gemm;
use crate::geometry::Geometry;
use crate::params::{self, ParamList, Params};
use crate::pointwise::Pointwise;
use crate::rows::Rows;
use crate::{Formula, Launch};

/// Everything that decides a library kernel's code. Its `Display` text tells it from every other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec(Arc<(Arch, Class, Variant)>);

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
    pub fn is_fixed(&self, axes: Range<usize>) -> bool {
        self.strides[axes].iter().all(|&stride| stride == Stride::Zero)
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
pub(crate) trait Design: fmt::Debug {
    fn name(&self, class: &Class) -> String;
    fn threads(&self, arch: Arch) -> u32;
    /// Adds the parameters that it needs besides the tensors, their strides and the scalars.
    fn sizes(&self, params: &mut ParamList<'_>);
    fn build(&self, arch: Arch, params: &Params<'_>);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Variant {
    Pointwise(Pointwise),
    Rows(Rows),
    Gemm(Gemm),
}

impl Spec {
    /// A launch of this kernel over so many workgroups.
    pub(crate) fn launch(
        arch: Arch,
        class: Class,
        variant: Variant,
        geometry: &Geometry,
        workgroups: u64,
    ) -> Launch {
        let spec = Spec(Arc::new((arch, class, variant)));
        let args = spec.params().arguments(geometry);
        Launch { spec, grid: params::grid(workgroups), args }
    }

    /// The architecture that it is built for.
    pub fn arch(&self) -> Arch {
        self.0.0
    }

    /// The kernel's symbol, such as `gemm_f16_128x128x64`. Different specs can share one.
    pub fn name(&self) -> String {
        self.design().name(&self.0.1)
    }

    /// The signature of the kernel, without building it.
    pub fn signature(&self) -> Signature {
        let (params, block) = (self.params().signature(), [self.design().threads(self.arch()), 1, 1]);
        Signature { name: self.name(), params, block, dynamic_lds_bytes: 0 }
    }

    /// The kernel.
    pub fn build(&self) -> Kernel {
        let builder = Builder::new(&self.name(), [self.design().threads(self.arch()), 1, 1]);
        self.design().build(self.arch(), &self.params().declare(&builder));
        builder.finish()
    }

    fn design(&self) -> &dyn Design {
        match &self.0.2 {
            Variant::Pointwise(design) => design,
            Variant::Rows(design) => design,
            Variant::Gemm(design) => design,
        }
    }

    fn params(&self) -> ParamList<'_> {
        let mut params = ParamList::new(&self.0.1);
        self.design().sizes(&mut params);
        params
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class @ Class { formula, operands, inputs, scalars, wide: _ } = &self.0.1;
        write!(f, "{} {:?} index={} scalars={scalars}", self.arch(), self.design(), class.index_type())?;
        for (index, Operand { dtype, align, strides }) in operands.iter().enumerate() {
            write!(f, " {}={dtype}@{align}{strides:?}", if index < *inputs { "in" } else { "out" })?;
        }
        write!(f, " {formula}")
    }
}

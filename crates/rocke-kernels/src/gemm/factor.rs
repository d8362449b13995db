//! A and B as dispatch sees them: the tensors behind each, and the type in which they meet.

use rocke_arch::{Arch, Scalar};

use super::{Axes, Coding, Format, Weights};
use crate::geometry::{Geometry, alignment};
use crate::tile::{Loads, Tiling};
use crate::{BinaryOp, Formula, Node, ReduceOp, Term};

/// One side of the product.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Factor {
    /// The tensors that it reads, the matrix first.
    pub parts: Vec<(usize, Coding)>,
    pub formula: Option<Formula>,
    /// The type of its values.
    pub dtype: Scalar,
    pub is_shuffled: bool,
    /// The tensor that takes the place of the matrix in a second product.
    pub twin: Option<usize>,
}

impl Factor {
    pub fn matrix(&self) -> usize {
        self.parts[0].0
    }

    /// Itself, as a factor of the second product.
    pub fn second(&self) -> Factor {
        let parts = self
            .twin
            .map_or_else(|| self.parts.clone(), |twin| vec![(twin, Coding::Plain)]);
        Factor {
            parts,
            ..self.clone()
        }
    }

    /// Whether a stride for each axis finds every value.
    pub fn is_strided(&self) -> bool {
        !self.is_shuffled
            && self
                .parts
                .iter()
                .all(|&(_, coding)| coding == Coding::Plain)
    }

    /// Whether the matrix cores can take it as it is stored.
    pub fn is_stored_as(&self, dtype: Scalar) -> bool {
        self.formula.is_none() && self.dtype == dtype
    }

    pub fn runs_along_k(&self, geometry: &Geometry, axes: Axes) -> bool {
        geometry.tensors[self.matrix()].view.strides[axes.k()] == 1
    }

    /// How it can be loaded for atoms of `dtype`, when its matrix has vectors of `width`.
    pub fn loads(&self, geometry: &Geometry, axes: Axes, width: u32, dtype: Scalar) -> Loads {
        // Only 16-bit elements can be transposed as they are read from LDS.
        let can_be_read = dtype.bytes() == 2 || self.runs_along_k(geometry, axes);
        let is_packed = self.parts[0].1.format().packing().is_some() && !geometry.general;
        match width * dtype.bytes() {
            16 if self.is_stored_as(dtype) && can_be_read => Loads::Whole,
            ..8 if !is_packed => Loads::Narrow,
            8.. if is_packed => Loads::Packed,
            _ => Loads::Wide,
        }
    }

    /// Whether its second part goes to a scaled atom.
    pub fn has_exponents(&self) -> bool {
        self.formula.is_none() && self.parts.len() > 1
    }

    /// Whether its OCP bytes are fed to FNUZ atoms, which read them as half their value.
    pub fn is_halved_as(&self, dtype: Scalar) -> bool {
        (self.dtype, dtype) == (Scalar::F8E4M3, Scalar::F8E4M3Fnuz)
    }

    /// The same bytes as a scaled atom takes them, if they are MX and each step of 128 has aligned vectors.
    pub fn as_mx(&self, geometry: &Geometry, k_axis: usize) -> Option<Factor> {
        let &[
            (matrix, values),
            (
                exponents,
                Coding::Blocks {
                    shape: [1, 32],
                    format: Format::Exponent,
                },
            ),
        ] = &self.parts[..]
        else {
            return None;
        };
        let dtype = geometry.tensors[matrix].view.dtype;
        let (dtype, block) = match (values.format(), values.shifts(dtype)) {
            (Format::Number, [0, 0]) if dtype.is_fp8() => (dtype, 32),
            // The atoms call a pair of E2M1 values an i8, whichever byte type the tensor has.
            (Format::Fp4, [0, 1]) => (Scalar::I8, 16),
            _ => return None,
        };
        let has_vectors = |tensor: usize, bytes: u32| {
            let view = &geometry.tensors[tensor].view;
            view.strides[k_axis] == 1 && alignment(view, 0..k_axis) >= bytes
        };
        let k = geometry.sizes[k_axis];
        let is_whole = k > 0
            && k.is_multiple_of((128 * 32 / block).into())
            && has_vectors(matrix, 16)
            && has_vectors(exponents, 128 / block);
        let is_plain = self.formula == Some(Weights::MxFp4.formula())
            && matches!(self.dtype, Scalar::Bf16 | Scalar::F32);
        let parts = vec![
            (matrix, Coding::Plain),
            (
                exponents,
                Coding::Blocks {
                    shape: [1, block],
                    format: Format::Exponent,
                },
            ),
        ];
        (is_whole && is_plain).then(|| Factor {
            parts,
            formula: None,
            dtype,
            ..self.clone()
        })
    }

    /// Adds its value to `target`, whose inputs are the geometry's.
    fn splice(&self, target: &mut Formula) -> Node {
        let Some(formula) = &self.formula else {
            return target.push(Term::Input(self.matrix()));
        };
        let mut nodes = Vec::new();
        for (_, term) in formula.terms() {
            nodes.push(target.push(match term {
                Term::Input(part) => Term::Input(self.parts[part].0),
                _ => term.map_operands(|operand| nodes[operand.index()]),
            }));
        }
        target.push(Term::Round(self.dtype, nodes[formula.outputs()[0].index()]))
    }
}

/// The narrowest type that `arch` multiplies in which both sides are exact, over sums of up to `k` products.
pub(super) fn common_type(arch: Arch, factors: &[Factor; 2], k: u64) -> Scalar {
    use Scalar::*;

    let holds = |wide: Scalar, factor: &Factor| match (factor.dtype, wide) {
        // This many products of -128 would overflow the i32 sum.
        (I8, I8) => k < 1 << 17,
        (Bool | U8 | I8 | F8E4M3 | F8E4M3Fnuz, F16 | Bf16) | (F8E5M2 | F8E5M2Fnuz, Bf16) => true,
        // CDNA 2 would flush the smallest of these, so they take f16 only to meet an f16.
        (F8E5M2 | F8E5M2Fnuz, F16) => factors.iter().any(|factor| factor.dtype == F16),
        (own, _) => own == wide || factor.is_halved_as(wide),
    };
    [I8, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F16, Bf16]
        .into_iter()
        .find(|&dtype| {
            Tiling::exists(arch, dtype) && factors.iter().all(|factor| holds(dtype, factor))
        })
        .unwrap_or(F32)
}

/// The same problem as a sum over rows of length K, which takes any strides.
pub(super) fn as_reduction(formula: &Formula, factors: &[Factor; 2]) -> Formula {
    formula.rewritten(|formula, term| {
        let [a, b] = match term {
            Term::Product => factors.each_ref().map(|factor| factor.splice(formula)),
            Term::TwinProduct => factors
                .each_ref()
                .map(|factor| factor.second().splice(formula)),
            _ => return formula.push(term),
        };
        let product = formula.binary(BinaryOp::Mul, a, b);
        formula.reduce(ReduceOp::Sum, product)
    })
}

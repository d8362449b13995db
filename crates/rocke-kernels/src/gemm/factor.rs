//! A and B as dispatch sees them: the tensors behind each, and the type in which they meet.

use rocke_arch::{Arch, Scalar};

use super::Axes;
use super::options::{Coding, Format, GemmOptions, Prologue};
use super::weights::scaled_formula;
use crate::geometry::{Geometry, Tensor, alignment, check_layout, check_terms, require};
use crate::tile::{Loads, Tiling};
use crate::{Arg, BinaryOp, Formula, Kind, Node, Problem, ProblemError, ReduceOp, Term, View};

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

impl GemmOptions {
    /// The tensors that follow a problem's own inputs, checked and laid over `[batch.., M, N, K]`. A and B are last.
    pub(crate) fn tensors(
        &self,
        problem: &Problem,
        k: u64,
        [a, b]: [&View; 2],
    ) -> Result<Vec<Tensor>, ProblemError> {
        let rank = problem.shape.len();
        require(rank >= 2, || {
            format!("a GEMM's shape ends in M and N, but this one is {:?}", problem.shape)
        })?;
        let laid = |side: usize, arg: Arg, view: &View, coding: Coding| {
            let mut tensor = Tensor { arg, view: view.clone() };
            if let Some(fault) = coding.fault(view.dtype) {
                return Err(ProblemError(format!("{arg:?} cannot be read from {}: {fault}", view.dtype)));
            }
            check_layout(&tensor, rank)?;
            require(side == 1 || !self.is_grouped || coding.shifts(view.dtype)[0] == 0, || {
                format!("{arg:?} has elements that serve several rows, but a group may start at any row")
            })?;
            if side == 1 {
                tensor.view.strides.swap(rank - 2, rank - 1);
            }
            tensor.view.strides.insert(rank - 1 - side, 0);
            Ok(tensor)
        };

        let mut tensors = Vec::new();
        let next = |tensors: &[Tensor]| Arg::Input(problem.inputs.len() + tensors.len());
        // Twins move through the same code, so each is taken to be no better aligned than the other.
        let b =
            &View { align: self.twin.as_ref().map_or(b.align, |twin| twin.align.min(b.align)), ..b.clone() };
        if let Some(twin) = &self.twin {
            let is_plain = self.prologues[1].is_none() && !self.is_grouped && !self.is_shuffled;
            require(is_plain && (twin.dtype, &twin.strides) == (b.dtype, &b.strides), || {
                "a twin needs a plain B, and has its type and strides".to_owned()
            })?;
            tensors.push(laid(1, next(&tensors), b, Coding::Plain)?);
        }
        for (side, prologue) in self.prologues.iter().enumerate() {
            let Some(prologue) = prologue else { continue };
            prologue.check(problem)?;
            for (view, coding) in &prologue.inputs {
                tensors.push(laid(side, next(&tensors), view, *coding)?);
            }
        }
        if self.is_grouped {
            let stays = |view: &View| view.strides.first() == Some(&0);
            require(rank == 3 && problem.outputs.iter().chain([a]).all(stays), || {
                "a grouped GEMM has the shape [groups, M, N], and the same A and outputs for every group"
                    .to_owned()
            })?;
            let view = View { dtype: Scalar::I32, strides: vec![1, 0, 0, 0], align: 4 };
            tensors.push(Tensor { arg: next(&tensors), view });
        }
        for (side, (arg, view)) in [(Arg::A, a), (Arg::B, b)].into_iter().enumerate() {
            tensors.push(laid(side, arg, view, self.coding(side))?);
        }
        if self.is_shuffled {
            let (n, run) = (problem.shape[rank - 1], u64::from(16 / b.dtype.bytes()));
            let is_whole =
                n.is_multiple_of(16) && k.is_multiple_of(run) && self.coding(1).shifts(b.dtype) == [0, 0];
            require(is_whole && b.strides[rank - 2..] == [1, k], || {
                format!(
                    "a shuffled B is an unpacked, row-major [N, K] with N a multiple of 16 and K of {run}"
                )
            })?;
        }
        Ok(tensors)
    }

    fn coding(&self, side: usize) -> Coding {
        self.prologues[side].as_ref().map_or(Coding::Plain, |prologue| prologue.coding)
    }

    /// The two sides, in a geometry that has the [`tensors`](Self::tensors).
    pub(super) fn factors(&self, geometry: &Geometry) -> [Factor; 2] {
        let added: usize = self.prologues.iter().flatten().map(|prologue| prologue.inputs.len()).sum();
        let mut numbers = geometry.inputs - 2 - usize::from(self.is_grouped) - added..;
        let twin = self.twin.as_ref().map(|_| numbers.start - 1);
        [0, 1].map(|side| {
            let (matrix, prologue) = (geometry.inputs - 2 + side, self.prologues[side].as_ref());
            let codings = prologue.iter().flat_map(|prologue| &prologue.inputs).map(|&(_, coding)| coding);
            let others = codings.zip(&mut numbers).map(|(coding, tensor)| (tensor, coding));
            Factor {
                parts: [(matrix, self.coding(side))].into_iter().chain(others).collect(),
                formula: prologue.map(|prologue| prologue.formula.pruned()),
                dtype: prologue.map_or(geometry.tensors[matrix].view.dtype, |prologue| prologue.dtype),
                is_shuffled: side == 1 && self.is_shuffled,
                twin: twin.filter(|_| side == 1),
            }
        })
    }
}

impl Prologue {
    fn check(&self, problem: &Problem) -> Result<(), ProblemError> {
        require(self.formula.outputs().len() == 1 && View::DTYPES.contains(&self.dtype), || {
            "a prologue has one output, of a type that the library's kernels take".to_owned()
        })?;
        check_terms(&self.formula, &Kind::Pointwise, 1 + self.inputs.len(), problem.scalars.len())
    }
}

impl Factor {
    pub fn matrix(&self) -> usize {
        self.parts[0].0
    }

    /// Itself, as a factor of the second product.
    pub fn second(&self) -> Factor {
        let parts = self.twin.map_or_else(|| self.parts.clone(), |twin| vec![(twin, Coding::Plain)]);
        Factor { parts, ..self.clone() }
    }

    /// Whether a stride for each axis finds every value.
    pub fn is_strided(&self) -> bool {
        !self.is_shuffled && self.parts.iter().all(|&(_, coding)| coding == Coding::Plain)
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
        let &[(matrix, values), (exponents, Coding::Blocks { shape: [1, 32], format: Format::Exponent })] =
            &self.parts[..]
        else {
            return None;
        };
        let dtype = geometry.tensors[matrix].view.dtype;
        let block = match (values.format(), values.shifts(dtype)) {
            (Format::Number, [0, 0]) if dtype.is_fp8() => 32,
            (Format::Fp4, [0, 1]) => 16,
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
        let is_plain =
            self.formula == Some(scaled_formula(None)) && matches!(self.dtype, Scalar::Bf16 | Scalar::F32);
        let parts = vec![
            (matrix, Coding::Plain),
            (exponents, Coding::Blocks { shape: [1, block], format: Format::Exponent }),
        ];
        (is_whole && is_plain).then(|| Factor { parts, formula: None, dtype, ..self.clone() })
    }

    /// Adds its value to `target`, whose inputs are the geometry's.
    fn splice(&self, target: &mut Formula) -> Node {
        let Some(formula) = &self.formula else { return target.push(Term::Input(self.matrix())) };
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
        (Bool | I8 | F8E4M3 | F8E4M3Fnuz, F16 | Bf16) | (F8E5M2 | F8E5M2Fnuz, Bf16) => true,
        // CDNA 2 would flush the smallest of these, so they take f16 only to meet an f16.
        (F8E5M2 | F8E5M2Fnuz, F16) => factors.iter().any(|factor| factor.dtype == F16),
        (own, _) => own == wide || factor.is_halved_as(wide),
    };
    [I8, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F16, Bf16]
        .into_iter()
        .find(|&dtype| Tiling::exists(arch, dtype) && factors.iter().all(|factor| holds(dtype, factor)))
        .unwrap_or(F32)
}

/// The same problem as a sum over rows of length K, which takes any strides.
pub(super) fn as_reduction(formula: &Formula, factors: &[Factor; 2]) -> Formula {
    formula.rewritten(|formula, term| {
        let [a, b] = match term {
            Term::Product => factors.each_ref().map(|factor| factor.splice(formula)),
            Term::TwinProduct => factors.each_ref().map(|factor| factor.second().splice(formula)),
            _ => return formula.push(term),
        };
        let product = formula.binary(BinaryOp::Mul, a, b);
        formula.reduce(ReduceOp::Sum, product)
    })
}

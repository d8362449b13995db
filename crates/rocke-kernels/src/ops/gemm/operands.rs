//! A and B: the tensors behind each, and the type in which they meet.

use rocke_arch::{Access, Arch, Scalar};
use rocke_tile::MatrixStep;

use super::quantization::{Encoding, QuantFormat};
use crate::error::{Result, require};
use crate::formula::{Formula, Node, Term};
use crate::operator::{Contents, Footprint};
use crate::tensor::{Space, Supplies, Tensor, TensorId, View, check_terms};

/// The K at which a sum of -128 · -128 overflows an i32.
const MAX_I8_DEPTH: u64 = 1 << 17;

/// A or B.
#[derive(Clone, Debug, PartialEq)]
pub struct GemmOperand {
    /// The matrix in memory.
    pub matrix: Tensor,
    /// How its elements are computed, unless they are multiplied as they are stored.
    pub prologue: Option<Prologue>,
}

impl From<Tensor> for GemmOperand {
    fn from(matrix: Tensor) -> GemmOperand {
        GemmOperand {
            matrix,
            prologue: None,
        }
    }
}

/// Computes each element of A or B on its way to the matrix cores, as dequantising does.
#[derive(Clone, Debug, PartialEq)]
pub struct Prologue {
    /// It has one output. `Term::Input(0)` is the matrix, the [`inputs`](Self::inputs) count from
    /// 1, and scalars are the epilogue's.
    pub formula: Formula,
    /// The type that the result is rounded to.
    pub dtype: Scalar,
    /// How the matrix itself is stored.
    pub format: QuantFormat,
    /// The other tensors, such as scales, each with strides for the same axes as the matrix has.
    pub inputs: Vec<(Tensor, QuantFormat)>,
}

impl GemmOperand {
    /// The matrix, and then the prologue's inputs.
    pub fn tensors(&self) -> impl Iterator<Item = (&Tensor, QuantFormat)> {
        let format = self
            .prologue
            .as_ref()
            .map_or(QuantFormat::Plain, |prologue| prologue.format);
        let others = self.prologue.iter().flat_map(|prologue| &prologue.inputs);
        [(&self.matrix, format)]
            .into_iter()
            .chain(others.map(|(tensor, format)| (tensor, *format)))
    }

    /// The same, to be changed.
    pub fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        let others = self
            .prologue
            .iter_mut()
            .flat_map(|prologue| &mut prologue.inputs);
        [&mut self.matrix]
            .into_iter()
            .chain(others.map(|(tensor, _)| tensor))
    }

    /// `shape` gives that of a tensor, from the points that each of its elements serves.
    pub(super) fn footprints(
        &self,
        name: &str,
        shape: impl Fn([u64; 2]) -> Vec<u64>,
    ) -> Vec<Footprint> {
        let footprint = |(index, (tensor, format)): (usize, (&Tensor, QuantFormat))| {
            let dtype = tensor.view.dtype;
            let shifts = if format.fault(dtype).is_none() {
                format.shifts(dtype)
            } else {
                [0, 0]
            };
            let contents = match format.encoding() {
                Encoding::Number => Contents::Any,
                Encoding::Exponent => Contents::Integers(123..127),
                _ => Contents::Integers(i32::MIN.into()..i32::MAX.into()),
            };
            Footprint::of(
                part_name(name, index),
                tensor,
                &shape(shifts.map(|shift| 1 << shift)),
            )
            .holding(contents)
        };
        self.tensors().enumerate().map(footprint).collect()
    }

    /// Checks it, and adds its tensors, whose strides are for `axes`.
    pub(super) fn bind(&self, name: &str, space: &mut Space, axes: &[usize]) -> Result<Operand> {
        if let Some(Prologue {
            formula,
            dtype,
            inputs,
            ..
        }) = &self.prologue
        {
            require(
                formula.outputs().len() == 1 && View::DTYPES.contains(dtype),
                || {
                    "a prologue has one output, of a type that the library's kernels take"
                        .to_owned()
                },
            )?;
            check_terms(
                formula,
                Supplies::Nothing,
                1 + inputs.len(),
                space.scalars.len(),
            )?;
        }
        let add = |(index, (tensor, format)): (usize, (&Tensor, QuantFormat))| {
            let name = part_name(name, index);
            if let Some(fault) = format.fault(tensor.view.dtype) {
                return Err(format!(
                    "`{name}` cannot be read from {}: {fault}",
                    tensor.view.dtype
                )
                .into());
            }
            Ok(Part {
                id: space.add_along(&name, tensor, Access::Read, axes)?,
                format,
            })
        };
        Ok(Operand {
            parts: self.tensors().enumerate().map(add).collect::<Result<_>>()?,
            prologue: self
                .prologue
                .as_ref()
                .map(|prologue| prologue.formula.pruned()),
            dtype: self
                .prologue
                .as_ref()
                .map_or(self.matrix.view.dtype, |prologue| prologue.dtype),
            is_shuffled: false,
        })
    }
}

fn part_name(operand: &str, index: usize) -> String {
    if index == 0 {
        operand.to_owned()
    } else {
        format!("{operand}_in{index}")
    }
}

/// A [`GemmOperand`] whose tensors are in a [`Space`].
#[derive(Clone, Debug, Hash)]
pub(super) struct Operand {
    /// The matrix comes first.
    pub parts: Vec<Part>,
    pub prologue: Option<Formula>,
    /// The type of its values.
    pub dtype: Scalar,
    pub is_shuffled: bool,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Part {
    pub id: TensorId,
    pub format: QuantFormat,
}

impl Operand {
    pub fn matrix(&self) -> TensorId {
        self.parts[0].id
    }

    /// Whether a stride for each axis finds every value.
    pub fn is_strided(&self) -> bool {
        !self.is_shuffled
            && self
                .parts
                .iter()
                .all(|part| part.format == QuantFormat::Plain)
    }

    /// Whether the matrix cores can take it as it is stored.
    pub fn is_stored_as(&self, dtype: Scalar) -> bool {
        self.prologue.is_none() && self.dtype == dtype
    }

    /// Whether its OCP bytes are fed to FNUZ atoms, which read them as half their value.
    pub fn is_halved_as(&self, dtype: Scalar) -> bool {
        self.dtype == Scalar::F8E4M3 && dtype == Scalar::F8E4M3Fnuz
    }

    /// Adds its value to `target`. Its tensors join those `inputs`, unless they are there.
    pub fn splice(&self, target: &mut Formula, inputs: &mut Vec<TensorId>) -> Node {
        let mut input = |part: usize| {
            let id = self.parts[part].id;
            Term::Input(
                inputs
                    .iter()
                    .position(|&known| known == id)
                    .unwrap_or_else(|| {
                        inputs.push(id);
                        inputs.len() - 1
                    }),
            )
        };
        let Some(prologue) = &self.prologue else {
            return target.push(input(0));
        };
        let mut nodes = Vec::new();
        for (_, term) in prologue.terms() {
            nodes.push(target.push(match term {
                Term::Input(part) => input(part),
                _ => term.map_operands(|operand| nodes[operand.index()]),
            }));
        }
        target.push(Term::Round(
            self.dtype,
            nodes[prologue.outputs()[0].index()],
        ))
    }
}

/// The narrowest type that `arch` multiplies in which both operands are exact, for a K of up to
/// `depth`.
pub(super) fn common_type(arch: Arch, operands: [&Operand; 2], depth: u64) -> Scalar {
    use Scalar::*;
    let holds = |wide: Scalar, operand: &Operand| match (operand.dtype, wide) {
        (I8, I8) => depth < MAX_I8_DEPTH,
        (Bool | U8 | I8 | F8E4M3 | F8E4M3Fnuz, F16 | Bf16) | (F8E5M2 | F8E5M2Fnuz, Bf16) => true,
        // CDNA 2 would flush the smallest of these, so they take f16 only to meet an f16.
        (F8E5M2 | F8E5M2Fnuz, F16) => operands.iter().any(|operand| operand.dtype == F16),
        (own, _) => own == wide || operand.is_halved_as(wide),
    };
    [I8, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F16, Bf16]
        .into_iter()
        .find(|&dtype| {
            MatrixStep::exists(arch, dtype) && operands.iter().all(|operand| holds(dtype, operand))
        })
        .unwrap_or(F32)
}

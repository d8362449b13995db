//! What a GEMM can have besides two plain matrices.

use rocke_arch::Scalar;

use super::Coding;
use super::factor::Factor;
use crate::geometry::{Geometry, Tensor, check_layout, check_terms, require};
use crate::{Arg, Formula, Kind, Problem, ProblemError, View};

/// The less common parts of a [`Kind::Gemm`](crate::Kind::Gemm).
///
/// The tensors that they add are numbered as [`Arg::Input`](crate::Arg::Input) after the problem's own inputs: the twin,
/// those of A's prologue, those of B's, and then the ends of the groups.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GemmOptions {
    /// How the elements of A and of B are computed, where they are not multiplied as they are stored.
    pub prologues: [Option<Prologue>; 2],
    /// Makes the one batch axis a choice among groups of rows, as in `torch._grouped_mm`.
    ///
    /// One more input holds an i32 for each group: the row before which it ends. A group is multiplied only over
    /// its own rows, so A and the outputs have the stride zero from one group to the next. The product is zero in the
    /// rows after the last group. An end that falls, or lies outside M, is not followed, and is reported.
    pub is_grouped: bool,
    /// Whether B is stored as `[N / 16, K / run, 16, run]`, where `run` elements fill sixteen bytes. Its view is
    /// still that of a row-major `[N, K]`.
    pub is_shuffled: bool,
    /// A second B, with the type and strides of the first, whose product with A is `Term::TwinProduct`. So the gate
    /// and up projections of a SwiGLU meet in registers. Neither B may have a prologue, be grouped or be shuffled.
    pub twin: Option<View>,
}

/// Computes each element of A or B on its way to the matrix cores.
#[derive(Clone, Debug, PartialEq)]
pub struct Prologue {
    /// It has one output. `Term::Input(0)` is the matrix, the [`inputs`](Self::inputs) count from 1, and scalars are
    /// the problem's.
    pub formula: Formula,
    /// The type that the result is rounded to.
    pub dtype: Scalar,
    /// How the matrix itself is stored.
    pub coding: Coding,
    /// The other tensors, each with strides for the same axes as the matrix has.
    pub inputs: Vec<(View, Coding)>,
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
            format!(
                "a GEMM's shape ends in M and N, but this one is {:?}",
                problem.shape
            )
        })?;
        let laid = |side: usize, arg: Arg, view: &View, coding: Coding| {
            let mut tensor = Tensor {
                arg,
                view: view.clone(),
            };
            if let Some(fault) = coding.fault(view.dtype) {
                return Err(ProblemError(format!(
                    "{arg:?} cannot be read from {}: {fault}",
                    view.dtype
                )));
            }
            check_layout(&tensor, rank)?;
            require(
                side == 1 || !self.is_grouped || coding.shifts(view.dtype)[0] == 0,
                || {
                    format!(
                        "{arg:?} has elements that serve several rows, but a group may start at any row"
                    )
                },
            )?;
            if side == 1 {
                tensor.view.strides.swap(rank - 2, rank - 1);
            }
            tensor.view.strides.insert(rank - 1 - side, 0);
            Ok(tensor)
        };

        let mut tensors = Vec::new();
        let next = |tensors: &[Tensor]| Arg::Input(problem.inputs.len() + tensors.len());
        // Twins move through the same code, so each is taken to be no better aligned than the other.
        let b = &View {
            align: self
                .twin
                .as_ref()
                .map_or(b.align, |twin| twin.align.min(b.align)),
            ..b.clone()
        };
        if let Some(twin) = &self.twin {
            let is_plain = self.prologues[1].is_none() && !self.is_grouped && !self.is_shuffled;
            require(
                is_plain && (twin.dtype, &twin.strides) == (b.dtype, &b.strides),
                || "a twin needs a plain B, and has its type and strides".to_owned(),
            )?;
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
            require(
                rank == 3 && problem.outputs.iter().chain([a]).all(stays),
                || {
                    "a grouped GEMM has the shape [groups, M, N], and the same A and outputs for every group"
                    .to_owned()
                },
            )?;
            let view = View {
                dtype: Scalar::I32,
                strides: vec![1, 0, 0, 0],
                align: 4,
            };
            tensors.push(Tensor {
                arg: next(&tensors),
                view,
            });
        }
        for (side, (arg, view)) in [(Arg::A, a), (Arg::B, b)].into_iter().enumerate() {
            tensors.push(laid(side, arg, view, self.coding(side))?);
        }
        if self.is_shuffled {
            let (n, run) = (problem.shape[rank - 1], u64::from(16 / b.dtype.bytes()));
            let is_whole = n.is_multiple_of(16)
                && k.is_multiple_of(run)
                && self.coding(1).shifts(b.dtype) == [0, 0];
            require(is_whole && b.strides[rank - 2..] == [1, k], || {
                format!(
                    "a shuffled B is an unpacked, row-major [N, K] with N a multiple of 16 and K of {run}"
                )
            })?;
        }
        Ok(tensors)
    }

    fn coding(&self, side: usize) -> Coding {
        self.prologues[side]
            .as_ref()
            .map_or(Coding::Plain, |prologue| prologue.coding)
    }

    /// The two sides, in a geometry that has the [`tensors`](Self::tensors).
    pub(super) fn factors(&self, geometry: &Geometry) -> [Factor; 2] {
        let added: usize = self
            .prologues
            .iter()
            .flatten()
            .map(|prologue| prologue.inputs.len())
            .sum();
        let mut numbers = geometry.inputs - 2 - usize::from(self.is_grouped) - added..;
        let twin = self.twin.as_ref().map(|_| numbers.start - 1);
        [0, 1].map(|side| {
            let (matrix, prologue) = (geometry.inputs - 2 + side, self.prologues[side].as_ref());
            let codings = prologue
                .iter()
                .flat_map(|prologue| &prologue.inputs)
                .map(|&(_, coding)| coding);
            let others = codings
                .zip(&mut numbers)
                .map(|(coding, tensor)| (tensor, coding));
            Factor {
                parts: [(matrix, self.coding(side))]
                    .into_iter()
                    .chain(others)
                    .collect(),
                formula: prologue.map(|prologue| prologue.formula.pruned()),
                dtype: prologue.map_or(geometry.tensors[matrix].view.dtype, |prologue| {
                    prologue.dtype
                }),
                is_shuffled: side == 1 && self.is_shuffled,
                twin: twin.filter(|_| side == 1),
            }
        })
    }
}

impl Prologue {
    fn check(&self, problem: &Problem) -> Result<(), ProblemError> {
        require(
            self.formula.outputs().len() == 1 && View::DTYPES.contains(&self.dtype),
            || "a prologue has one output, of a type that the library's kernels take".to_owned(),
        )?;
        check_terms(
            &self.formula,
            &Kind::Pointwise,
            1 + self.inputs.len(),
            problem.scalars.len(),
        )
    }
}

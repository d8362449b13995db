//! The families that are a [`Formula`] over a matrix.

use rocke_arch::Scalar;

use super::{COLS, DTYPE, Family, FamilyProblem, Operand, ROWS, Setting, Settings, setting};
use crate::{
    Accuracy, BinaryOp, Formula, Kind, Node, Problem, ProblemError, ReduceOp, Term, UnaryOp, View,
    mean_noise,
};

const EPS: Setting = setting("eps", "1e-5", "added to the variance");

pub(crate) const POINTWISE: Family = Family::new(
    "pointwise",
    "op(activation(x), y); by default, silu(x) * y",
    &[
        DTYPE,
        ROWS,
        COLS,
        setting("activation", "silu", "a function of one value, or none"),
        setting("op", "mul", "a function of two values"),
        setting("broadcast", "false", "whether y is one row"),
    ],
    &[
        "",
        "dtype=bf16 activation=gelu op=add broadcast=true",
        "dtype=f32 activation=sin rows=3 cols=1001",
    ],
    pointwise,
);

pub(crate) const REDUCE: Family = Family::new(
    "reduce",
    "one value for each row",
    &[
        DTYPE,
        ROWS,
        COLS,
        setting("op", "sum", "sum, prod, amax or amin"),
    ],
    &["", "dtype=f32 op=amax cols=33"],
    reduce,
);

pub(crate) const SOFTMAX: Family = Family::new(
    "softmax",
    "the softmax of each row",
    &[DTYPE, ROWS, COLS],
    &["", "dtype=bf16 cols=50257"],
    softmax,
);

pub(crate) const RMS_NORM: Family = Family::new(
    "rms_norm",
    "each row over its root mean square, times a weight",
    &[DTYPE, ROWS, COLS, EPS],
    &["dtype=bf16", "cols=512"],
    rms_norm,
);

pub(crate) const LAYER_NORM: Family = Family::new(
    "layer_norm",
    "each row standardised, times a weight, plus a bias",
    &[DTYPE, ROWS, COLS, EPS],
    &["cols=768", "dtype=f32 cols=1000000"],
    layer_norm,
);

pub(crate) const TRANSPOSE: Family = Family::new(
    "transpose",
    "a matrix with its axes exchanged",
    &[DTYPE, ROWS, COLS],
    &["", "dtype=f32 rows=67 cols=130"],
    transpose,
);

fn transpose(settings: &Settings<'_>) -> Result<FamilyProblem, ProblemError> {
    let mut rows = RowProblem::new(settings, Kind::Pointwise)?;
    rows.problem.shape.reverse();
    rows.problem.inputs[0].strides.reverse();
    let x = rows.x;
    rows.finish(x, Extent::Matrix)
}

/// A problem over a matrix `x`, which is its first input.
struct RowProblem {
    problem: Problem,
    operands: Vec<Operand>,
    dtype: Scalar,
    x: Node,
}

/// The axes of the matrix that a tensor has.
#[derive(Clone, Copy)]
enum Extent {
    Matrix,
    Row,
    Column,
}

impl RowProblem {
    fn new(settings: &Settings<'_>, kind: Kind) -> Result<RowProblem, ProblemError> {
        let (dtype, shape) = (
            settings.get("dtype")?,
            vec![settings.get("rows")?, settings.get("cols")?],
        );
        let mut formula = Formula::default();
        let (x, inputs) = (
            formula.push(Term::Input(0)),
            vec![View::contiguous(dtype, &shape)],
        );
        let operands = vec![Operand::new("x", dtype, shape.clone())];
        let problem = Problem {
            kind,
            shape,
            inputs,
            outputs: Vec::new(),
            scalars: Vec::new(),
            formula,
        };
        Ok(RowProblem {
            problem,
            operands,
            dtype,
            x,
        })
    }

    fn tensor(&self, name: &str, extent: Extent) -> (View, Operand) {
        let shape = &self.problem.shape[..];
        let (strides, stored) = match extent {
            Extent::Matrix => (vec![shape[1], 1], shape),
            Extent::Row => (vec![0, 1], &shape[1..]),
            Extent::Column => (vec![1, 0], &shape[..1]),
        };
        (
            View {
                strides,
                ..View::contiguous(self.dtype, &[])
            },
            Operand::new(name, self.dtype, stored),
        )
    }

    fn input(&mut self, name: &str, extent: Extent) -> Node {
        let (view, operand) = self.tensor(name, extent);
        self.problem.inputs.push(view);
        self.operands.push(operand);
        self.problem
            .formula
            .push(Term::Input(self.problem.inputs.len() - 1))
    }

    fn scalar(&mut self, value: f32) -> Node {
        self.problem.scalars.push(value);
        self.problem
            .formula
            .push(Term::Scalar(self.problem.scalars.len() - 1))
    }

    fn binary(&mut self, op: BinaryOp, a: Node, b: Node) -> Node {
        self.problem.formula.binary(op, a, b)
    }

    /// `sum(x)`, and that over the row's length.
    fn sum_and_mean(&mut self, x: Node, one_over_count: Node) -> [Node; 2] {
        let sum = self.problem.formula.reduce(ReduceOp::Sum, x);
        [sum, self.binary(BinaryOp::Mul, sum, one_over_count)]
    }

    /// `x / sqrt(squares / count + eps) * weight`.
    fn normalise(&mut self, x: Node, squares: Node, one_over_count: Node, eps: f32) -> Node {
        let mean_square = self.binary(BinaryOp::Mul, squares, one_over_count);
        let padding = self.scalar(eps);
        let variance = self.binary(BinaryOp::Add, mean_square, padding);
        let scale = self.problem.formula.unary(UnaryOp::Rsqrt, variance);
        let scaled = self.binary(BinaryOp::Mul, x, scale);
        let weight = self.input("weight", Extent::Row);
        self.binary(BinaryOp::Mul, scaled, weight)
    }

    /// `x - mean` and the sum of its squares, where a mean that only noise tells from a value of `x`'s type is that value.
    fn centre_by_snapping(&mut self, mean: Node) -> [Node; 2] {
        let share = self.scalar(mean_noise(self.dtype, self.problem.shape[1]));
        let formula = &mut self.problem.formula;
        let rounded = formula.push(Term::Round(self.dtype, mean));
        let change = formula.binary(BinaryOp::Sub, rounded, mean);
        let [change, size] = [change, mean].map(|it| formula.unary(UnaryOp::Abs, it));
        let noise = formula.binary(BinaryOp::Mul, size, share);
        let is_noise = formula.binary(BinaryOp::Le, change, noise);
        let snapped = formula.push(Term::Select(is_noise, rounded, mean));
        let centred = formula.binary(BinaryOp::Sub, self.x, snapped);
        [centred, self.sum_of_squares(centred)]
    }

    /// The same by the corrected two-pass algorithm: the deviations from a first mean say how far off that was.
    fn centre_by_correcting(&mut self, pivot: Node, one_over_count: Node) -> [Node; 2] {
        let deviation = self.binary(BinaryOp::Sub, self.x, pivot);
        let [residue, shift] = self.sum_and_mean(deviation, one_over_count);
        let about_pivot = self.sum_of_squares(deviation);
        let formula = &mut self.problem.formula;
        let excess = formula.binary(BinaryOp::Mul, residue, shift);
        // Where both overflow, their difference must be infinite rather than NaN.
        let greatest = formula.constant(f32::MAX);
        let excess = formula.binary(BinaryOp::Minimum, excess, greatest);
        let squares = formula.binary(BinaryOp::Sub, about_pivot, excess);
        let mean = formula.binary(BinaryOp::Add, pivot, shift);
        [
            formula.binary(BinaryOp::Sub, self.x, mean),
            formula.unary(UnaryOp::Abs, squares),
        ]
    }

    fn sum_of_squares(&mut self, x: Node) -> Node {
        let square = self.binary(BinaryOp::Mul, x, x);
        self.problem.formula.reduce(ReduceOp::Sum, square)
    }

    fn one_over_count(&mut self) -> Node {
        self.scalar(1.0 / self.problem.shape[1] as f32)
    }

    fn finish(mut self, value: Node, extent: Extent) -> Result<FamilyProblem, ProblemError> {
        let (view, operand) = self.tensor("out", extent);
        self.problem.outputs.push(view);
        self.problem.formula.output(value);
        Ok(FamilyProblem::new(
            self.problem,
            self.operands.into_iter().chain([operand.written()]),
        ))
    }
}

fn pointwise(settings: &Settings<'_>) -> Result<FamilyProblem, ProblemError> {
    let mut rows = RowProblem::new(settings, Kind::Pointwise)?;
    let y = rows.input(
        "y",
        if settings.get("broadcast")? {
            Extent::Row
        } else {
            Extent::Matrix
        },
    );
    let activated = settings.activation(&mut rows.problem.formula, rows.x, rows.dtype)?;
    let value = rows.binary(
        settings.choice("op", BinaryOp::ALL, BinaryOp::name)?,
        activated,
        y,
    );
    rows.finish(value, Extent::Matrix)
}

fn reduce(settings: &Settings<'_>) -> Result<FamilyProblem, ProblemError> {
    let mut rows = RowProblem::new(settings, Kind::Rows { axes: 1 })?;
    let value = rows.problem.formula.reduce(
        settings.choice("op", ReduceOp::ALL, ReduceOp::name)?,
        rows.x,
    );
    rows.finish(value, Extent::Column)
}

fn softmax(settings: &Settings<'_>) -> Result<FamilyProblem, ProblemError> {
    let mut rows = RowProblem::new(settings, Kind::Rows { axes: 1 })?;
    let formula = &mut rows.problem.formula;
    let max = formula.reduce(ReduceOp::Max, rows.x);
    let shifted = formula.binary(BinaryOp::Sub, rows.x, max);
    let exp = formula.push(Term::unary(
        UnaryOp::Exp,
        shifted,
        Accuracy::for_type(rows.dtype),
    ));
    let sum = formula.reduce(ReduceOp::Sum, exp);
    let scale = formula.unary(UnaryOp::Reciprocal, sum);
    let value = formula.binary(BinaryOp::Mul, exp, scale);
    rows.finish(value, Extent::Matrix)
}

fn rms_norm(settings: &Settings<'_>) -> Result<FamilyProblem, ProblemError> {
    let mut rows = RowProblem::new(settings, Kind::Rows { axes: 1 })?;
    let squares = rows.sum_of_squares(rows.x);
    let one_over_count = rows.one_over_count();
    let value = rows.normalise(rows.x, squares, one_over_count, settings.get("eps")?);
    rows.finish(value, Extent::Matrix)
}

/// A mean that is an ulp off would make ±1 of equal values. This finds it as a graph's `layer_norm` does.
fn layer_norm(settings: &Settings<'_>) -> Result<FamilyProblem, ProblemError> {
    let mut rows = RowProblem::new(settings, Kind::Rows { axes: 1 })?;
    let one_over_count = rows.one_over_count();
    let [_, pivot] = rows.sum_and_mean(rows.x, one_over_count);
    let [centred, squares] = match rows.dtype {
        Scalar::F16 | Scalar::Bf16 => rows.centre_by_snapping(pivot),
        _ => rows.centre_by_correcting(pivot, one_over_count),
    };
    let scaled = rows.normalise(centred, squares, one_over_count, settings.get("eps")?);
    let bias = rows.input("bias", Extent::Row);
    let value = rows.binary(BinaryOp::Add, scaled, bias);
    rows.finish(value, Extent::Matrix)
}

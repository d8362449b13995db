//! The small operators as named families.

use rocke_arch::Scalar;

use super::{Cumsum, Gather, TopK};
use crate::View;
use crate::family::{COLS, DTYPE, Family, FamilyProblem, Operand, ROWS, setting};

pub(crate) const GATHER: Family = Family::new(
    "gather",
    "the rows of a table that i32 indices pick",
    &[
        DTYPE,
        ROWS,
        COLS,
        setting("choices", "32000", "the rows of the table"),
    ],
    &["", "dtype=f32 cols=1"],
    |settings| {
        let (dtype, shape) = (
            settings.get("dtype")?,
            vec![settings.get("rows")?, settings.get("cols")?],
        );
        let (choices, output) = (settings.get("choices")?, View::contiguous(dtype, &shape));
        let source = View {
            strides: vec![shape[1], 0, 1],
            ..output.clone()
        };
        let indices = View {
            strides: vec![1, 0],
            ..View::contiguous(Scalar::I32, &[])
        };
        let operands = [
            Operand::new("table", dtype, [choices, shape[1]]),
            Operand::new("indices", Scalar::I32, [shape[0]]).below(choices),
            Operand::new("out", dtype, shape.clone()).written(),
        ];
        let [table, picks, out] = operands.each_ref().map(Operand::bytes);
        let gather = Gather {
            shape,
            choices,
            source,
            indices,
            output,
        };
        Ok(FamilyProblem::new(gather, operands).moving(&[table.min(out), picks, out]))
    },
);

pub(crate) const CUMSUM: Family = Family::new(
    "cumsum",
    "the running sum along each row",
    &[DTYPE, ROWS, COLS],
    &["", "dtype=f32 cols=7"],
    |settings| {
        let shape = vec![settings.get("rows")?, settings.get("cols")?];
        let input = View::contiguous(settings.get("dtype")?, &shape);
        let [x, out] = ["x", "out"].map(|name| Operand::new(name, input.dtype, shape.clone()));
        Ok(FamilyProblem::new(
            Cumsum {
                shape,
                output: input.clone(),
                input,
            },
            [x, out.written()],
        ))
    },
);

pub(crate) const TOP_K: Family = Family::new(
    "top_k",
    "the indices and values of each row's largest elements",
    &[DTYPE, ROWS, COLS, setting("k", "8", "how many")],
    &["", "dtype=bf16 cols=50257 k=1"],
    |settings| {
        let (dtype, shape, k) = (
            settings.get("dtype")?,
            vec![settings.get("rows")?, settings.get("cols")?],
            settings.get("k")?,
        );
        let [indices, values] =
            [Scalar::I64, dtype].map(|dtype| View::contiguous(dtype, &[shape[0], k]));
        let input = View::contiguous(dtype, &shape);
        let operands = [
            Operand::new("x", dtype, shape.clone()),
            Operand::new("values", dtype, [shape[0], k]).written(),
            Operand::new("indices", Scalar::I64, [shape[0], k]).written(),
        ];
        let top = TopK {
            shape,
            k,
            largest: true,
            nan_wins: true,
            input,
            indices,
            values: Some(values),
        };
        Ok(FamilyProblem::new(top, operands))
    },
);

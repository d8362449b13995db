//! A graph's text while a family writes it.

use std::fmt::Display;

use rocke_arch::Scalar;
use rocke_kernels::Tuning;

#[derive(Default)]
pub(super) struct Template {
    inputs: Vec<String>,
    statements: Vec<String>,
    pub tuning: Tuning,
    pub ramps: Vec<Ramp>,
}

/// An input whose examples hold `first + step * position`.
#[derive(Clone, Debug)]
pub(super) struct Ramp {
    pub input: &'static str,
    pub first: u64,
    pub step: u64,
}

impl Template {
    /// Declares the next input. `shape` is what stands between its brackets.
    pub fn input(&mut self, name: &str, dtype: Scalar, shape: impl Display) {
        self.inputs.push(format!("{name}: {dtype}[{shape}]"));
    }

    /// Declares an input of offsets, lengths or indices, whose examples are a [`Ramp`].
    pub fn ramp(&mut self, input: &'static str, shape: impl Display, first: u64, step: u64) {
        self.input(input, Scalar::I32, shape);
        self.ramps.push(Ramp { input, first, step });
    }

    pub fn assign(&mut self, names: &str, expression: impl Display) {
        self.statements.push(format!("{names} = {expression}"));
    }

    /// Ends the graph with these outputs.
    pub fn returning(mut self, names: &str, expression: impl Display) -> Template {
        self.assign(names, expression);
        self.statements.push(format!("return {names}"));
        self
    }

    pub fn text(&self, name: &str) -> String {
        let inputs = self.inputs.join(",\n    ");
        let statements = self.statements.join("\n    ");
        format!("graph {name}(\n    {inputs},\n) {{\n    {statements}\n}}\n")
    }
}

/// Whether arithmetic on this type gives this type. The others are for storage.
pub(super) fn is_arithmetic(dtype: Scalar) -> bool {
    matches!(dtype, Scalar::F16 | Scalar::Bf16 | Scalar::F32)
}

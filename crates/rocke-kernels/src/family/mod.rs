//! The named kernel families: problems that are described by a few settings.

mod formulas;
mod operands;

use std::str::FromStr;

pub use self::operands::{Example, FamilyProblem, Operand};
use rocke_arch::Scalar;

use crate::{Accuracy, Formula, Node, ProblemError, Term, UnaryOp};

/// A kind of problem that has a name, such as `gemm`.
#[derive(Debug)]
pub struct Family {
    /// What the command line calls it.
    pub name: &'static str,
    /// What it computes.
    pub about: &'static str,
    /// What can be set.
    pub settings: &'static [Setting],
    gate_cases: &'static [&'static str],
    problem: Describe,
}

type Describe = fn(&Settings<'_>) -> Result<FamilyProblem, ProblemError>;

/// One knob of a [`Family`].
#[derive(Debug)]
pub struct Setting {
    /// The key in `key=value`.
    pub name: &'static str,
    /// The value when none is given.
    pub default: &'static str,
    /// What it means.
    pub about: &'static str,
}

pub(crate) const DTYPE: Setting = setting("dtype", "f16", "the element type");
pub(crate) const ROWS: Setting = setting("rows", "4096", "how many rows");
pub(crate) const COLS: Setting = setting("cols", "4096", "the length of a row");

static FAMILIES: &[Family] = &[
    crate::gemm::GEMM,
    crate::conv::family::CONV,
    crate::conv::family::POOL,
    crate::moe::MOE_SORT,
    formulas::POINTWISE,
    formulas::REDUCE,
    formulas::SOFTMAX,
    formulas::RMS_NORM,
    formulas::LAYER_NORM,
    formulas::TRANSPOSE,
    crate::small::family::GATHER,
    crate::small::family::CUMSUM,
    crate::small::family::TOP_K,
    crate::attention::family::ATTENTION,
    crate::attention::family::ATTENTION_BACKWARD,
    crate::attention::family::APPEND_KV,
];

/// Every family.
pub fn families() -> &'static [Family] {
    FAMILIES
}

impl Family {
    /// Fails to compile for a family without gate cases.
    pub(crate) const fn new(
        name: &'static str,
        about: &'static str,
        settings: &'static [Setting],
        gate_cases: &'static [&'static str],
        problem: Describe,
    ) -> Family {
        assert!(!gate_cases.is_empty(), "a family needs gate cases");
        Family {
            name,
            about,
            settings,
            gate_cases,
            problem,
        }
    }

    /// The family called `name`.
    pub fn named(name: &str) -> Option<&'static Family> {
        FAMILIES.iter().find(|family| family.name == name)
    }

    /// The problem that `key=value` settings describe.
    pub fn problem<'a>(
        &self,
        settings: impl IntoIterator<Item = &'a str>,
    ) -> Result<FamilyProblem, ProblemError> {
        let mut values: Vec<_> = self
            .settings
            .iter()
            .map(|setting| (setting.name, setting.default))
            .collect();
        for setting in settings {
            let (key, value) = setting.split_once('=').ok_or_else(|| {
                ProblemError(format!(
                    "the setting `{setting}` has no value; write `key=value`"
                ))
            })?;
            let Some(slot) = values
                .iter_mut()
                .find(|(name, _)| name.eq_ignore_ascii_case(key.trim()))
            else {
                let names: Vec<_> = self.settings.iter().map(|setting| setting.name).collect();
                let message = format!(
                    "`{}` has no setting `{key}`; it has {}",
                    self.name,
                    names.join(", ")
                );
                return Err(ProblemError(message));
            };
            slot.1 = value.trim();
        }
        let changed = values
            .iter()
            .zip(self.settings)
            .filter(|((_, value), setting)| *value != setting.default);
        let settings = changed
            .map(|((key, value), _)| format!("{key}={value}"))
            .collect();
        let mut problem = (self.problem)(&Settings(values))?;
        problem.settings = settings;
        problem.name = self.name;
        Ok(problem)
    }

    /// The configurations whose emitted bytes are gated, each as space-separated settings. There is at least one.
    pub fn gate_cases(&self) -> &'static [&'static str] {
        self.gate_cases
    }
}

pub(crate) struct Settings<'a>(Vec<(&'static str, &'a str)>);

impl Settings<'_> {
    /// These, and the defaults of any of `others` that they lack.
    pub fn or_defaults(&self, others: &[Setting]) -> Self {
        Settings(
            self.0
                .iter()
                .copied()
                .chain(others.iter().map(|it| (it.name, it.default)))
                .collect(),
        )
    }

    pub fn text(&self, key: &str) -> &str {
        self.0
            .iter()
            .find(|(name, _)| *name == key)
            .expect("a family reads only its own settings")
            .1
    }

    pub fn invalid(&self, key: &str, fix: impl std::fmt::Display) -> ProblemError {
        ProblemError(format!("`{key}={}` is not valid: {fix}", self.text(key)))
    }

    pub fn get<T: FromStr<Err: std::fmt::Display>>(&self, key: &str) -> Result<T, ProblemError> {
        self.text(key)
            .parse()
            .map_err(|error| self.invalid(key, error))
    }

    pub fn choice<T: Copy>(
        &self,
        key: &str,
        choices: &[T],
        name: fn(T) -> &'static str,
    ) -> Result<T, ProblemError> {
        choices
            .iter()
            .copied()
            .find(|&choice| name(choice) == self.text(key))
            .ok_or_else(|| {
                let names: Vec<_> = choices.iter().map(|&choice| name(choice)).collect();
                self.invalid(key, format!("choose from {}", names.join(", ")))
            })
    }

    pub fn activation(
        &self,
        formula: &mut Formula,
        x: Node,
        dtype: Scalar,
    ) -> Result<Node, ProblemError> {
        Ok(match self.text("activation") {
            "none" => x,
            _ => {
                let op = self.choice("activation", UnaryOp::ALL, UnaryOp::name)?;
                formula.push(Term::unary(op, x, Accuracy::for_type(dtype)))
            }
        })
    }
}

pub(crate) const fn setting(
    name: &'static str,
    default: &'static str,
    about: &'static str,
) -> Setting {
    Setting {
        name,
        default,
        about,
    }
}

//! Any operator's configuration, as text.

use std::fmt;
use std::str::FromStr;

use indexmap::{IndexMap, IndexSet};
use rocke_tile::ProblemError;

use super::Operator;
use crate::error::{Result, require};

/// Settings that override an operator's own choices, such as `tile=128x128x64x4 stages=3`.
///
/// This is how tuning files and the command line hold a [`Config`](super::Config). With no settings
/// its text is `default`. Their order does not matter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning(IndexMap<String, String>);

impl Tuning {
    /// Whether it leaves every choice to the operator.
    pub fn is_default(&self) -> bool {
        self.0.is_empty()
    }

    /// The text of a setting, if it has that one.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Adds a setting, or replaces it.
    pub fn set(&mut self, name: &str, value: String) {
        self.0.insert(name.to_owned(), value);
    }

    /// The names of its settings.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The part of it that `operator` has settings for. This is how operators share one tuning.
    #[must_use]
    pub fn for_operator(&self, operator: &dyn Operator) -> Tuning {
        let mut settings = self.0.clone();
        settings.retain(|name, _| operator.setting_names().contains(&name.as_str()));
        Tuning(settings)
    }

    /// Refuses a setting whose name is not `known`. The message calls those the settings of
    /// `owner`.
    pub fn check_names(&self, known: &[&str], owner: &str) -> Result {
        let is_unknown = |(name, _): &(&String, _)| !known.contains(&name.as_str());
        let Some((name, value)) = self.0.iter().find(is_unknown) else {
            return Ok(());
        };
        let note = match Vec::from_iter(IndexSet::<&str>::from_iter(known.iter().copied())) {
            names if names.is_empty() => "it has no settings".to_owned(),
            names => format!("its settings are {}", names.join(", ")),
        };
        Err(format!("`{name}={value}` is not a setting of {owner}\nnote: {note}").into())
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings: Vec<_> = self
            .0
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        f.pad(&if self.is_default() {
            "default".to_owned()
        } else {
            settings.join(" ")
        })
    }
}

impl FromStr for Tuning {
    type Err = ProblemError;

    /// A name alone stands for `name=true`.
    fn from_str(text: &str) -> Result<Tuning> {
        let mut tuning = Tuning::default();
        for setting in text.split_whitespace().filter(|&word| word != "default") {
            let (name, value) = setting.split_once('=').unwrap_or((setting, "true"));
            require(!name.is_empty() && !value.is_empty(), || {
                format!("`{setting}` is not a setting; write `name=value`")
            })?;
            require(tuning.get(name).is_none(), || {
                format!("`{name}` is set twice in `{text}`")
            })?;
            tuning.set(name, value.to_owned());
        }
        Ok(tuning)
    }
}

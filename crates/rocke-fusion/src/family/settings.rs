//! A family's `key=value` settings.

use std::fmt::Display;
use std::str::FromStr;

use rocke_kernels::{ProblemError, UnaryOp};

use super::{Family, Result};
use crate::size::joined;

/// Splits `key=value`, and drops the spaces around both parts.
pub fn key_value(text: &str) -> Result<(&str, &str), String> {
    let (key, value) = text
        .split_once('=')
        .ok_or_else(|| format!("`{text}` has no value; write `key=value`"))?;
    Ok((key.trim(), value.trim()))
}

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

pub(super) const fn setting(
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

pub(super) const DTYPE: Setting = setting("dtype", "f16", "the element type");
pub(super) const ROWS: Setting = setting("rows", "4096", "how many rows");
pub(super) const COLS: Setting = setting("cols", "4096", "the length of a row");

/// A value for each setting of a family.
///
/// A template puts in its graph only what it has parsed, and so never a user's own text.
pub(super) struct Settings<'a>(Vec<(&'static Setting, &'a str)>);

impl<'a> Settings<'a> {
    pub fn parse(family: &Family, given: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut values = Vec::from_iter(family.settings.iter().map(|it| (it, it.default)));
        for text in given {
            let (key, value) = key_value(text)?;
            let found = values
                .iter_mut()
                .find(|(setting, _)| setting.name.eq_ignore_ascii_case(key));
            let Some((_, slot)) = found else {
                let keys = joined(family.settings.iter().map(|setting| setting.name));
                let message = format!("`{}` has no setting `{key}`; it has {keys}", family.name);
                return Err(message.into());
            };
            *slot = value;
        }
        Ok(Settings(values))
    }

    /// Those that differ from their defaults, as `key=value`.
    pub fn changed(&self) -> Vec<String> {
        self.0
            .iter()
            .filter(|(setting, value)| *value != setting.default)
            .map(|(setting, value)| format!("{}={value}", setting.name))
            .collect()
    }

    pub fn text(&self, key: &str) -> &str {
        let found = self.0.iter().find(|(setting, _)| setting.name == key);
        found.expect("a family reads only its own settings").1
    }

    pub fn invalid(&self, key: &str, fix: impl Display) -> ProblemError {
        format!("`{key}={}` is not valid: {fix}", self.text(key)).into()
    }

    pub fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T> {
        self.text(key)
            .parse()
            .map_err(|error| self.invalid(key, error))
    }

    /// The value, unless it is the word `absent`, such as `none` or `auto`.
    pub fn unless<T: FromStr<Err: Display>>(&self, key: &str, absent: &str) -> Result<Option<T>> {
        (self.text(key) != absent)
            .then(|| self.get(key))
            .transpose()
    }

    /// The one of `choices` that it names.
    pub fn choice(
        &self,
        key: &str,
        choices: impl IntoIterator<Item = &'static str> + Clone,
    ) -> Result<&'static str> {
        let found = choices.clone().into_iter().find(|&it| it == self.text(key));
        found.ok_or_else(|| self.invalid(key, format!("choose from {}", joined(choices))))
    }

    /// The expression `x` under the setting `activation`.
    pub fn activated(&self, x: &str) -> Result<String> {
        let functions = UnaryOp::ALL.iter().map(|op| op.name());
        Ok(
            match self.choice("activation", functions.chain(["none"]))? {
                "none" => x.to_owned(),
                function => format!("{function}({x})"),
            },
        )
    }
}

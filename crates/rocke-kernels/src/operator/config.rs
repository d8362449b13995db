//! An operator's configuration, with types.

use std::fmt;

use rocke_tile::GemmTile;

use super::Tuning;
use crate::error::Result;

/// The choices that can be made for one kind of operator. [`config!`](crate::config!) defines one.
pub trait Config: Clone + Default + fmt::Debug {
    /// Reads its own settings, and passes over any others.
    fn from_tuning(tuning: &Tuning) -> Result<Self>;

    /// Those that are set.
    fn to_tuning(&self) -> Tuning;

    /// The names of its settings.
    const NAMES: &[&str];
}

/// For an operator that has no choices.
impl Config for () {
    const NAMES: &[&str] = &[];

    fn from_tuning(_: &Tuning) -> Result {
        Ok(())
    }

    fn to_tuning(&self) -> Tuning {
        Tuning::default()
    }
}

/// For an operator that hands its configuration on to its [members](crate::OperatorDef::members).
impl Config for Tuning {
    const NAMES: &[&str] = &[];

    fn from_tuning(tuning: &Tuning) -> Result<Tuning> {
        Ok(tuning.clone())
    }

    fn to_tuning(&self) -> Tuning {
        self.clone()
    }
}

/// The type of one of a [`Config`]'s settings.
pub trait Setting: Sized {
    /// How a value is written, for messages.
    const FORM: &str;

    /// The value with this text, if there is one.
    fn parse(text: &str) -> Option<Self>;

    /// Its text, which has no white space.
    fn text(&self) -> String;

    /// The setting called `name`, if `tuning` has it.
    fn read(tuning: &Tuning, name: &str) -> Result<Option<Self>> {
        let parse = |text| {
            Self::parse(text)
                .ok_or_else(|| format!("`{name}={text}` is not valid: write {}", Self::FORM))
        };
        Ok(tuning.get(name).map(parse).transpose()?)
    }
}

macro_rules! parsed_settings {
    ($($ty:ty: $form:literal),*) => {$(
        impl Setting for $ty {
            const FORM: &str = $form;

            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }

            fn text(&self) -> String {
                self.to_string()
            }
        }
    )*};
}
parsed_settings!(u32: "a whole number below 2^32", bool: "true or false");

impl Setting for GemmTile {
    const FORM: &str = "MxNxKxWAVES, such as 128x128x64x4";

    fn parse(text: &str) -> Option<Self> {
        let numbers: Option<Vec<_>> = text.split('x').map(u32::parse).collect();
        let [m, n, k, waves] = numbers?.try_into().ok()?;
        Some(GemmTile { m, n, k, waves })
    }

    fn text(&self) -> String {
        format!("{}x{}x{}x{}", self.m, self.n, self.k, self.waves)
    }
}

/// Defines a [`Config`]. Each field becomes an `Option` of its [`Setting`], where `None` leaves the
/// choice to the operator. [`OperatorDef`](crate::OperatorDef) has an example.
#[macro_export]
macro_rules! config {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field:ident: $ty:ty),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        $vis struct $name {
            $($(#[$field_meta])* pub $field: Option<$ty>),+
        }

        impl $crate::Config for $name {
            const NAMES: &[&str] = &[$(stringify!($field)),+];

            fn from_tuning(
                tuning: &$crate::Tuning,
            ) -> ::std::result::Result<Self, $crate::ProblemError> {
                Ok($name { $($field: $crate::Setting::read(tuning, stringify!($field))?),+ })
            }

            fn to_tuning(&self) -> $crate::Tuning {
                let mut tuning = $crate::Tuning::default();
                $(if let Some(value) = &self.$field {
                    tuning.set(stringify!($field), $crate::Setting::text(value));
                })+
                tuning
            }
        }
    };
}

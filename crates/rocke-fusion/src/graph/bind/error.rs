//! Why a binding fails.

use rocke_arch::Scalar;

use crate::size::{Sizes, bracketed, joined};
use crate::tensor::TensorType;

/// Why sizes or tensors do not suit a graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BindError {
    /// A size, input or output that the graph does not have.
    #[error(
        "the graph has no {what} `{name}`; its {what}s are {}",
        bracketed(known)
    )]
    Unknown {
        /// `size`, `input` or `output`.
        what: &'static str,
        /// The name that was given.
        name: String,
        /// The names that exist.
        known: Vec<String>,
    },
    /// A size that nothing gave a value.
    #[error("the size `{0}` has no value\nhelp: give it one, as with `--dim {0}=512`")]
    Unbound(String),
    /// An input that was not given.
    #[error(
        "no tensor was given for the input `{0}`\nhelp: pass `--input {0}=FILE`, or `--random`"
    )]
    Missing(String),
    /// A tensor whose type or shape is not the declared one.
    #[error(
        "`{name}` is declared as {declared}{}, but the tensor given is {dtype}{}",
        with_values(sizes),
        bracketed(shape)
    )]
    Mismatch {
        /// The input.
        name: String,
        /// Its type in the graph.
        declared: TensorType,
        /// The values of the sizes that this mentions.
        sizes: Sizes,
        /// The element type of the tensor.
        dtype: Scalar,
        /// Its shape.
        shape: Box<[u64]>,
    },
    /// Sizes for which the host has no room.
    #[error("{what} would take {} MiB of host memory, which is not available", bytes >> 20)]
    TooLarge {
        /// What the memory is for.
        what: &'static str,
        /// How much is needed.
        bytes: u64,
    },
    /// Sizes for which some operation has no meaning.
    #[error("{problem}{}", with_values(sizes))]
    Impossible {
        /// What cannot be done.
        problem: String,
        /// The values of the sizes involved.
        sizes: Sizes,
    },
}

/// As in " (with M = 2, N = 3)".
fn with_values(sizes: &Sizes) -> String {
    match sizes.is_empty() {
        true => String::new(),
        false => format!(
            " (with {})",
            joined(
                sizes
                    .iter()
                    .map(|(name, value)| format!("{name} = {value}"))
            )
        ),
    }
}

impl BindError {
    /// Asks the allocator for `bytes` and gives them back, as a failed allocation would end the
    /// process.
    pub fn unless_room_for(what: &'static str, bytes: u64) -> Result<(), Self> {
        let mut probe = Vec::<u8>::new();
        let granted = probe.try_reserve_exact(usize::try_from(bytes).unwrap_or(usize::MAX));
        std::hint::black_box(probe);
        granted.map_err(|_| Self::TooLarge { what, bytes })
    }

    pub(super) fn unknown<'a>(
        what: &'static str,
        name: &str,
        known: impl Iterator<Item = &'a String>,
    ) -> Self {
        Self::Unknown {
            what,
            name: name.to_owned(),
            known: known.cloned().collect(),
        }
    }
}

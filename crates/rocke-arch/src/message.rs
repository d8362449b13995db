//! The text of a kernel's `print` or `assert`, with places for one thread's values.

use std::fmt::{self, Display, Formatter};

use crate::Scalar;

/// A format whose places have been matched with the types of their values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(pub Vec<MessagePiece>);

/// Part of a [`Message`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MessagePiece {
    /// Text that is shown as it is.
    Text(String),
    /// A scalar, or a vector in square brackets.
    Value {
        /// The type of its elements.
        elem: Scalar,
        /// How many there are.
        len: u32,
        /// How each is written.
        notation: Notation,
    },
}

/// How an element is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// `{}`: a signed integer, a truth value, or a float with the digits that identify it.
    Plain,
    /// `{:u}`: an unsigned integer.
    Unsigned,
    /// `{:x}`: the bits, in hexadecimal.
    Hex,
    /// `{:.3}`: a float with this many decimals.
    Decimals(u8),
}

impl Message {
    /// The text with one thread's values. Each element takes one of `words`, or if it has 64 bits
    /// two, with the low half first.
    pub fn display(&self, words: impl Iterator<Item = u32> + Clone) -> impl Display {
        fmt::from_fn(move |f| {
            let mut words = words.clone();
            self.0
                .iter()
                .try_for_each(|piece| piece.write(f, &mut words))
        })
    }
}

impl MessagePiece {
    fn write(&self, f: &mut Formatter<'_>, words: &mut impl Iterator<Item = u32>) -> fmt::Result {
        let (elem, len, notation) = match *self {
            Self::Text(ref text) => return f.write_str(text),
            Self::Value {
                elem,
                len,
                notation,
            } => (elem, len, notation),
        };
        let mut next_element = || {
            let halves = words.take(elem.bytes().div_ceil(4) as usize);
            let bits = halves
                .zip([0, 32])
                .map(|(half, shift)| u64::from(half) << shift)
                .sum();
            fmt::from_fn(move |f| notation.write(f, elem, bits))
        };
        if len == 1 {
            return next_element().fmt(f);
        }
        f.debug_list()
            .entries((0..len).map(|_| next_element()))
            .finish()
    }
}

impl Notation {
    fn write(self, f: &mut Formatter<'_>, elem: Scalar, bits: u64) -> fmt::Result {
        match (self, elem) {
            (Self::Hex, _) => write!(f, "{bits:x}"),
            (Self::Unsigned, _) => write!(f, "{bits}"),
            (Self::Decimals(count), _) => write!(f, "{:.*}", count.into(), elem.decode(bits)),
            (Self::Plain, Scalar::Bool) => write!(f, "{}", bits != 0),
            (Self::Plain, Scalar::F64) => write!(f, "{:?}", elem.decode(bits)),
            (Self::Plain, _) if elem.is_float() => write!(f, "{:?}", elem.decode(bits) as f32),
            (Self::Plain, _) => write!(f, "{}", elem.sign_extend(bits)),
        }
    }
}

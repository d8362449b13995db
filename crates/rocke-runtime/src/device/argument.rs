//! Kernel arguments, and how each is checked against the slot that it fills.

use std::fmt;
use std::sync::Arc;

use rocke_arch::{ParamKind, Scalar};

use super::{Buffer, Device, Element, Owned};

/// One argument of a launch. Make it with `into()` from a number or a `&Buffer`.
#[derive(Clone, Copy, Debug)]
pub struct Arg<'a>(Value<'a>);

#[derive(Clone, Copy, Debug)]
enum Value<'a> {
    Pointer { address: u64, element: Option<Scalar>, memory: Option<&'a Arc<Owned>> },
    Number { ty: Scalar, bits: u64 },
    Bytes(&'a [u8]),
}

impl<'a> Arg<'a> {
    /// The null pointer.
    pub const NULL: Self = Self(Value::Pointer { address: 0, element: None, memory: None });

    /// A number whose type is known only at run time, from the low bits of `bits`.
    #[inline]
    pub const fn scalar(ty: Scalar, bits: u64) -> Self {
        Self(Value::Number { ty, bits })
    }

    /// A struct that a foreign kernel takes by value.
    pub const fn bytes(bytes: &'a [u8]) -> Self {
        Self(Value::Bytes(bytes))
    }

    /// The allocation that it points into.
    pub(super) fn memory(&self) -> Option<&'a Arc<Owned>> {
        match self.0 {
            Value::Pointer { memory, .. } => memory,
            _ => None,
        }
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Arg<'a> {
    #[inline]
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self(Value::Pointer { address: buffer.address(), element: T::SCALAR, memory: Some(&buffer.memory) })
    }
}

impl<T: Element> Buffer<T> {
    /// An argument that points at element `index`, or at the end. Unlike a slice, it only borrows.
    #[inline]
    pub fn at(&self, index: usize) -> Option<Arg<'_>> {
        (index <= self.len()).then(|| {
            let address = self.address() + (index * size_of::<T>()) as u64;
            Arg(Value::Pointer { address, element: T::SCALAR, memory: Some(&self.memory) })
        })
    }
}

impl From<bool> for Arg<'_> {
    fn from(value: bool) -> Self {
        Self::scalar(Scalar::Bool, value.into())
    }
}

/// One place in a kernel's argument block.
#[derive(Debug)]
pub(super) struct Slot {
    pub name: Option<String>,
    pub offset: usize,
    pub expects: Expects,
}

/// What a slot takes. A signature gives types and assumptions; a foreign kernel's metadata gives only sizes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Expects {
    Param(ParamKind),
    Pointer,
    Bytes(usize),
}

impl Expects {
    pub fn size(self) -> usize {
        match self {
            Self::Param(kind) => kind.bytes() as usize,
            Self::Pointer => 8,
            Self::Bytes(size) => size,
        }
    }
}

impl Slot {
    /// Writes `arg` into the argument block, or says why it does not fit.
    #[inline]
    pub fn pack(&self, arg: &Arg<'_>, device: &Device, block: &mut [u8]) -> Result<(), String> {
        self.check(arg.0)?;
        if let Some(home) = arg.memory().map(|memory| &memory.device).filter(|&home| home != device) {
            return Err(format!("lives on another device, `{}`", home.name()));
        }
        let place = &mut block[self.offset..][..self.expects.size()];
        match (arg.0, place.len()) {
            (Value::Bytes(bytes), _) => place.copy_from_slice(bytes),
            // The common sizes are spelt out so that they compile to one store.
            (Value::Pointer { address: bits, .. } | Value::Number { bits, .. }, size) => match size {
                8 => place.copy_from_slice(&bits.to_le_bytes()),
                4 => place.copy_from_slice(&(bits as u32).to_le_bytes()),
                _ => place.copy_from_slice(&bits.to_le_bytes()[..size]),
            },
        }
        Ok(())
    }

    #[inline]
    fn check(&self, value: Value<'_>) -> Result<(), String> {
        match (self.expects, value) {
            (
                Expects::Param(ParamKind::Pointer { elem, align, .. }),
                Value::Pointer { address, element, .. },
            ) if element.is_none_or(|element| element == elem) => {
                if address & u64::from(align.saturating_sub(1)) != 0 {
                    return Err(format!("must be aligned to {align} bytes, but is at {address:#x}"));
                }
            }
            (
                Expects::Param(ParamKind::Scalar { ty, multiple_of, bounds }),
                Value::Number { ty: given, bits },
            ) if given == ty => {
                let number = ty.sign_extend(bits);
                if multiple_of > 1 && number % i64::from(multiple_of) != 0 {
                    return Err(format!("must be a multiple of {multiple_of}, but is {number}"));
                }
                if let Some((least, most)) = bounds.filter(|&(least, most)| number < least || number > most) {
                    return Err(format!("must be from {least} to {most}, but is {number}"));
                }
            }
            (Expects::Pointer, Value::Pointer { .. }) => {}
            (Expects::Bytes(size), Value::Number { ty, .. }) if ty.bytes() as usize == size => {}
            (Expects::Bytes(size), Value::Bytes(bytes)) if bytes.len() == size => {}
            (expects, value) => return Err(format!("must be {expects}, but is {value}")),
        }
        Ok(())
    }
}

impl fmt::Display for Expects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Param(ParamKind::Pointer { elem, .. }) => write!(f, "a buffer of {elem}"),
            Self::Param(ParamKind::Scalar { ty, .. }) => write!(f, "of type {ty}"),
            Self::Pointer => write!(f, "a buffer"),
            Self::Bytes(size) => write!(f, "a value of {size} bytes"),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pointer { element: Some(element), .. } => write!(f, "a buffer of {element}"),
            Self::Pointer { memory: Some(_), .. } => write!(f, "a buffer"),
            Self::Pointer { .. } => write!(f, "a null pointer"),
            Self::Number { ty, .. } => write!(f, "of type {ty}"),
            Self::Bytes(bytes) => write!(f, "a value of {} bytes", bytes.len()),
        }
    }
}

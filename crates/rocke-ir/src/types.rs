//! The types of values.

use std::fmt;
use std::str::FromStr;

use rocke_arch::{ParamKind, Scalar};

/// The type of a value in one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// So many elements; one is a scalar. Integers have no sign of their own: each op says how it reads them.
    Data(Scalar, u32),
    /// The address of a byte.
    Ptr(Space),
    /// A range of global memory whose accesses are checked against its size.
    Buffer,
}

/// Where a pointer points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// Device memory.
    Global,
    /// The workgroup's own memory.
    Lds,
}

impl Type {
    /// The most elements in a vector.
    pub const MAX_LEN: u32 = 128;
    /// One truth value.
    pub const BOOL: Type = Type::Data(Scalar::Bool, 1);
    /// One 32-bit integer.
    pub const I32: Type = Type::Data(Scalar::I32, 1);
    /// One 64-bit integer.
    pub const I64: Type = Type::Data(Scalar::I64, 1);
    /// One `f32`.
    pub const F32: Type = Type::Data(Scalar::F32, 1);

    /// The element type. An address counts as an integer of its width, and a buffer as one of 64 bits.
    pub fn elem(self) -> Scalar {
        match self {
            Type::Data(elem, _) => elem,
            Type::Ptr(Space::Lds) => Scalar::I32,
            Type::Ptr(Space::Global) | Type::Buffer => Scalar::I64,
        }
    }

    /// How many elements there are.
    pub fn count(self) -> u32 {
        if let Type::Data(_, len) = self {
            len
        } else {
            1
        }
    }

    /// The size in memory.
    pub fn bytes(self) -> u32 {
        self.elem().bytes().saturating_mul(self.count())
    }

    /// As many elements, of another type.
    pub fn with_elem(self, elem: Scalar) -> Type {
        Type::Data(elem, self.count())
    }

    /// Another number of the same elements.
    pub fn with_count(self, len: u32) -> Type {
        Type::Data(self.elem(), len)
    }

    /// Whether this is a scalar or vector of elements that pass `test`.
    pub fn holds(self, test: impl FnOnce(Scalar) -> bool) -> bool {
        matches!(self, Type::Data(elem, _) if test(elem))
    }
}

impl From<Scalar> for Type {
    fn from(elem: Scalar) -> Type {
        Type::Data(elem, 1)
    }
}

impl From<ParamKind> for Type {
    fn from(kind: ParamKind) -> Type {
        match kind {
            ParamKind::Pointer { .. } => Type::Ptr(Space::Global),
            ParamKind::Scalar { ty, .. } => ty.into(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Data(elem, 1) => write!(f, "{elem}"),
            Type::Data(elem, len) => write!(f, "{elem}x{len}"),
            Type::Ptr(Space::Global) => f.write_str("ptr"),
            Type::Ptr(Space::Lds) => f.write_str("lds_ptr"),
            Type::Buffer => f.write_str("buffer"),
        }
    }
}

impl FromStr for Type {
    type Err = rocke_arch::UnknownScalar;

    fn from_str(text: &str) -> Result<Type, Self::Err> {
        let vector = text
            .rsplit_once('x')
            .and_then(|(elem, len)| Some((elem, len.parse().ok()?)));
        Ok(match (text, vector) {
            ("ptr", _) => Type::Ptr(Space::Global),
            ("lds_ptr", _) => Type::Ptr(Space::Lds),
            ("buffer", _) => Type::Buffer,
            (_, Some((elem, len))) => Type::Data(elem.parse()?, len),
            (_, None) => Type::Data(text.parse()?, 1),
        })
    }
}

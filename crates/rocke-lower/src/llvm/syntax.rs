//! How LLVM spells types, constants and strings.

use std::fmt::{self, Display, Formatter, Write};

use rocke_arch::Scalar;
use rocke_ir::{Space, Type};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Elem {
    Int(u32),
    Half,
    Bfloat,
    Float,
    Double,
    /// A pointer into this address space.
    Ptr(u32),
}

/// A scalar, or a vector of `len` of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ty {
    pub elem: Elem,
    pub len: u32,
}

impl Ty {
    pub const I1: Ty = Ty::one(Elem::Int(1));
    pub const I16: Ty = Ty::one(Elem::Int(16));
    pub const I32: Ty = Ty::one(Elem::Int(32));
    pub const I64: Ty = Ty::one(Elem::Int(64));
    pub const LDS: Ty = Ty::one(Elem::Ptr(3));
    pub const BUFFER: Ty = Ty::one(Elem::Ptr(8));

    pub const fn one(elem: Elem) -> Ty {
        Ty { elem, len: 1 }
    }

    pub fn with(self, elem: Elem) -> Ty {
        Ty { elem, ..self }
    }

    pub fn elem_bits(self) -> u32 {
        match self.elem {
            Elem::Int(bits) => bits,
            Elem::Half | Elem::Bfloat => 16,
            Elem::Float => 32,
            Elem::Double | Elem::Ptr(_) => 64,
        }
    }

    /// The same bits as 32-bit words, or as one smaller integer.
    pub fn as_words(self) -> Ty {
        let bits = self.elem_bits() * self.len;
        Ty {
            elem: Elem::Int(bits.min(32)),
            len: bits.div_ceil(32),
        }
    }

    /// The type as it appears in the name of an overloaded intrinsic.
    pub fn mangled(self) -> impl Display {
        fmt::from_fn(move |f| {
            if self.len > 1 {
                write!(f, "v{}", self.len)?;
            }
            match self.elem {
                Elem::Int(bits) => write!(f, "i{bits}"),
                Elem::Bfloat => f.write_str("bf16"),
                Elem::Half | Elem::Float | Elem::Double => write!(f, "f{}", self.elem_bits()),
                Elem::Ptr(space) => write!(f, "p{space}"),
            }
        })
    }
}

/// bf16 and fp8 travel as integers: LLVM has no fp8, and its `bfloat` conversions differ between versions.
impl From<Scalar> for Elem {
    fn from(scalar: Scalar) -> Elem {
        match scalar {
            Scalar::F16 => Elem::Half,
            Scalar::F32 => Elem::Float,
            Scalar::F64 => Elem::Double,
            _ => Elem::Int(scalar.bits()),
        }
    }
}

impl From<Type> for Ty {
    fn from(ty: Type) -> Ty {
        match ty {
            Type::Data(elem, len) => Ty {
                elem: elem.into(),
                len,
            },
            Type::Ptr(Space::Global) => Ty::one(Elem::Ptr(1)),
            Type::Ptr(Space::Lds) => Ty::LDS,
            Type::Buffer => Ty::BUFFER,
        }
    }
}

/// A part of a line. The commonest lines are put together from these, which takes half the time of `write!`.
pub(super) trait Piece: Copy {
    fn write(self, out: &mut impl Write) -> fmt::Result;
}

/// Writes [`Piece`]s one after another.
macro_rules! pieces {
    ($out:expr, $($piece:expr),+) => {
        Ok(())$(.and($crate::llvm::syntax::Piece::write($piece, $out)))+
    };
}

pub(super) use pieces;

impl Piece for &str {
    #[inline]
    fn write(self, out: &mut impl Write) -> fmt::Result {
        out.write_str(self)
    }
}

impl Piece for fmt::Arguments<'_> {
    fn write(self, out: &mut impl Write) -> fmt::Result {
        out.write_fmt(self)
    }
}

impl Piece for u32 {
    fn write(self, out: &mut impl Write) -> fmt::Result {
        if self >= 10 {
            (self / 10).write(out)?;
        }
        out.write_char(char::from(b'0' + (self % 10) as u8))
    }
}

impl Piece for Ty {
    fn write(self, out: &mut impl Write) -> fmt::Result {
        match self.elem {
            _ if self.len > 1 => pieces!(out, "<", self.len, " x ", Ty::one(self.elem), ">"),
            Elem::Int(bits) => pieces!(out, "i", bits),
            Elem::Half => out.write_str("half"),
            Elem::Bfloat => out.write_str("bfloat"),
            Elem::Float => out.write_str("float"),
            Elem::Double => out.write_str("double"),
            Elem::Ptr(space) => pieces!(out, "ptr addrspace(", space, ")"),
        }
    }
}

impl Display for Ty {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f)
    }
}

/// A value. `{}` prints it bare, and `{:#}` after its type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Operand {
    pub ty: Ty,
    pub repr: Repr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repr {
    /// LLVM reads a value faster when it has no name, and then wants the numbers in the order of the text.
    Register(u32),
    /// These bits in every element.
    Constant(u64),
    Lds(u32),
    Poison,
}

pub(super) fn i32_const(value: u64) -> Operand {
    Operand::constant(Ty::I32, value)
}

impl Operand {
    pub fn constant(ty: Ty, bits: u64) -> Operand {
        Operand {
            ty,
            repr: Repr::Constant(bits),
        }
    }

    pub fn poison(ty: Ty) -> Operand {
        Operand {
            ty,
            repr: Repr::Poison,
        }
    }

    pub fn like(self, bits: u64) -> Operand {
        Operand::constant(self.ty, bits)
    }
}

/// Bare, without its type.
impl Piece for Operand {
    fn write(self, out: &mut impl Write) -> fmt::Result {
        match (self.repr, self.ty.elem) {
            (Repr::Register(number), _) => pieces!(out, "%", number),
            (Repr::Lds(number), _) => pieces!(out, "@lds.", number),
            (Repr::Poison, _) => out.write_str("poison"),
            (Repr::Constant(0), _) if self.ty.len > 1 => out.write_str("zeroinitializer"),
            (Repr::Constant(bits), elem) if self.ty.len > 1 => {
                let element = format!("{:#}", Operand::constant(Ty::one(elem), bits));
                (0..self.ty.len).try_for_each(|index| {
                    pieces!(out, if index == 0 { "<" } else { ", " }, &*element)
                })?;
                out.write_str(">")
            }
            (Repr::Constant(bits), Elem::Int(1)) => {
                out.write_str(if bits != 0 { "true" } else { "false" })
            }
            (Repr::Constant(bits @ ..0x8000_0000), Elem::Int(_) | Elem::Ptr(_)) => {
                (bits as u32).write(out)
            }
            (Repr::Constant(bits), Elem::Int(32)) => write!(out, "{}", bits as i32),
            (Repr::Constant(bits), Elem::Int(_) | Elem::Ptr(_)) => write!(out, "{}", bits as i64),
            (Repr::Constant(bits), Elem::Half) => write!(out, "0xH{bits:04X}"),
            (Repr::Constant(bits), Elem::Bfloat) => write!(out, "0xR{bits:04X}"),
            (Repr::Constant(bits), Elem::Float) => write!(out, "0x{:016X}", widened(bits)),
            (Repr::Constant(bits), Elem::Double) => write!(out, "0x{bits:016X}"),
        }
    }
}

/// Each after its type, with commas between.
impl Piece for &[Operand] {
    fn write(self, out: &mut impl Write) -> fmt::Result {
        let typed = |(index, it): (_, &Operand)| {
            pieces!(out, if index == 0 { "" } else { ", " }, it.ty, " ", *it)
        };
        self.iter().enumerate().try_for_each(typed)
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            pieces!(f, self.ty, " ", *self)
        } else {
            self.write(f)
        }
    }
}

/// A `float` is written as the `double` of the same value. The host's conversion would not pin down a NaN's bits.
fn widened(bits: u64) -> u64 {
    let value = f32::from_bits(bits as u32);
    if value.is_nan() {
        (bits >> 31) << 63 | 0x7ff << 52 | (bits & 0x7f_ffff) << 29
    } else {
        f64::from(value).to_bits()
    }
}

/// The items with commas between them, each in its typed form.
pub(super) fn list<T: Display>(items: impl Iterator<Item = T> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        items
            .clone()
            .enumerate()
            .try_for_each(|(index, item)| match index {
                0 => write!(f, "{item:#}"),
                _ => write!(f, ", {item:#}"),
            })
    })
}

/// Any text, safe between double quotes.
pub(super) fn escaped(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        text.bytes().try_for_each(|byte| match byte {
            b'"' | b'\\' | ..b' ' | 0x7f.. => write!(f, "\\{byte:02X}"),
            _ => write!(f, "{}", char::from(byte)),
        })
    })
}

//! What an expression evaluates to while a file is read, and the operators on it.

use std::rc::Rc;

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, UnaryOp};

use crate::graph::{Graph, NodeId, Typed};
use crate::size::Size;
use crate::tensor::check_shape;

#[derive(Clone, Debug)]
pub(super) enum Value {
    Tensor(NodeId),
    Size(Size),
    Float(f64),
    Bool(bool),
    Text(Rc<str>),
    Dtype(Scalar),
    /// Holds no list, so that a short file cannot build a huge value.
    List(Rc<[Value]>),
    None,
}

/// What an infix operator does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Infix {
    Pointwise(BinaryOp),
    /// `&` or `|`, by the operation that it is on truth values.
    Logical(BinaryOp),
    FloorDiv,
    Matmul,
}

impl Value {
    pub fn expected<T>(&self, wanted: &str) -> Typed<T> {
        let found = match self {
            Self::Tensor(_) => "a tensor".into(),
            Self::Size(size) => format!("`{size}`"),
            Self::Float(value) => format!("`{value:?}`"),
            Self::Bool(value) => format!("`{value}`"),
            Self::Text(text) => format!("{text:?}"),
            Self::Dtype(dtype) => format!("the type {dtype}"),
            Self::List(items) => format!("a list of {}", items.len()),
            Self::None => "`none`".into(),
        };
        Err(format!("expected {wanted}, found {found}"))
    }

    pub fn tensor(&self, graph: &mut Graph) -> Typed {
        match self {
            Self::Tensor(id) => Ok(*id),
            Self::Size(size) => graph.size_value(size.clone()),
            Self::Float(value) => graph.constant(*value),
            _ => self.expected("a tensor or a number"),
        }
    }

    pub fn size(&self) -> Typed<Size> {
        match self {
            Self::Size(size) => Ok(size.clone()),
            _ => self.expected("a whole number or a size (divide those with `//`)"),
        }
    }

    pub fn integer(&self) -> Typed<i64> {
        self.size()
            .ok()
            .and_then(|size| size.known())
            .map_or_else(|| self.expected("a whole number"), Ok)
    }

    pub fn sizes(&self) -> Typed<Vec<Size>> {
        self.items().iter().map(Self::size).collect()
    }

    pub fn integers(&self) -> Typed<Vec<i64>> {
        self.items().iter().map(Self::integer).collect()
    }

    pub fn text(&self) -> Typed<String> {
        match self {
            Self::Text(text) => Ok(text.to_string()),
            _ => self.expected("a text"),
        }
    }

    pub fn number(&self) -> Typed<f64> {
        match self {
            Self::Float(value) => Ok(*value),
            _ => self
                .integer()
                .map(|value| value as f64)
                .or_else(|_| self.expected("a number")),
        }
    }

    pub fn flag(&self) -> Typed<bool> {
        match self {
            Self::Bool(value) => Ok(*value),
            _ => self.expected("`true` or `false`"),
        }
    }

    pub fn dtype(&self) -> Typed<Scalar> {
        match self {
            Self::Dtype(dtype) => Ok(*dtype),
            Self::Text(text) => text.parse().map_err(|error| format!("{error}")),
            _ => self.expected("an element type, such as f32"),
        }
    }

    /// The items of a list. Any other value is a list of one.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn list(items: Vec<Self>) -> Typed<Self> {
        match items.iter().any(|item| matches!(item, Self::List(_))) {
            true => Err("a list cannot hold a list".into()),
            false => Ok(Self::List(items.into())),
        }
    }

    pub fn negate(&self, graph: &mut Graph) -> Typed<Self> {
        match self {
            Self::Size(size) => Ok(Self::Size(&Size::ZERO - size)),
            Self::Float(value) => Ok(Self::Float(-value)),
            _ => self
                .tensor(graph)
                .and_then(|x| graph.unary(UnaryOp::Neg, x))
                .map(Self::Tensor),
        }
    }

    /// Sizes stay sizes and numbers stay numbers where they can, so that they can be arguments.
    pub fn combine(&self, infix: Infix, other: &Self, graph: &mut Graph) -> Typed<Self> {
        use BinaryOp::*;
        if let (Self::Size(a), Self::Size(b)) = (self, other)
            && let Some(size) = combine_sizes(a, infix, b, graph)?
        {
            check_shape(std::slice::from_ref(&size))?;
            return Ok(Self::Size(size));
        }
        // Constant folding.
        match (self.number(), infix, other.number()) {
            (Ok(a), Infix::Pointwise(Add), Ok(b)) => return Ok(Self::Float(a + b)),
            (Ok(a), Infix::Pointwise(Sub), Ok(b)) => return Ok(Self::Float(a - b)),
            (Ok(a), Infix::Pointwise(Mul), Ok(b)) => return Ok(Self::Float(a * b)),
            (Ok(a), Infix::Pointwise(Div), Ok(b)) => return Ok(Self::Float(a / b)),
            (Ok(a), Infix::Pointwise(Pow), Ok(b)) => return Ok(Self::Float(libm::pow(a, b))),
            _ => {}
        }
        let a = self.tensor(graph)?;
        let b = other.tensor(graph)?;
        Ok(Self::Tensor(match infix {
            Infix::Pointwise(op) => graph.binary(op, a, b)?,
            Infix::Matmul => graph.matmul(a, b)?,
            Infix::Logical(op) if [a, b].iter().all(|&id| graph.ty(id).dtype == Scalar::Bool) => {
                graph.binary(op, a, b)?
            }
            Infix::Logical(_) => {
                return Err("`&` and `|` take bool tensors; put comparisons in brackets".into());
            }
            Infix::FloorDiv => {
                return Err("`//` divides sizes; for tensors, write `floor(a / b)`".into());
            }
        }))
    }
}

/// `a infix b`, if that is a size.
fn combine_sizes(a: &Size, infix: Infix, b: &Size, graph: &mut Graph) -> Typed<Option<Size>> {
    Ok(Some(match infix {
        Infix::Pointwise(BinaryOp::Add) => a + b,
        Infix::Pointwise(BinaryOp::Sub) => a - b,
        Infix::Pointwise(BinaryOp::Mul) => a * b,
        Infix::Pointwise(BinaryOp::Maximum) => b + &(a - b).at_least_zero(),
        Infix::Pointwise(BinaryOp::Minimum) if a.is_never_negative() && b.is_never_negative() => {
            a.smaller(b)
        }
        Infix::Pointwise(BinaryOp::Minimum) => a - &(a - b).at_least_zero(),
        Infix::FloorDiv => {
            for slack in [a.clone(), b - &Size::ONE] {
                graph
                    .require_not_negative(slack, || format!("cannot divide the size {a} by {b}"))?;
            }
            a.quotient(b)
        }
        _ => return Ok(None),
    }))
}

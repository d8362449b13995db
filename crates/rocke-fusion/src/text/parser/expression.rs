//! Python's expressions, by precedence climbing.
//!
//! ```text
//! expression = prefixed (infix prefixed)*
//! prefixed   = ("-" | "+" | "~")* suffixed
//! suffixed   = atom ("." name arguments? | "[" subscript,* "]")*
//! atom       = number | text | name arguments? | "(" expression,* ")" | "[" expression,* "]"
//! ```

use std::ops::Range;

use rocke_arch::Scalar;
use rocke_kernels::BinaryOp;

use super::Parser;
use crate::graph::Typed;
use crate::text::call::Argument;
use crate::text::lexer::Token;
use crate::text::value::{Infix, Value};
use crate::text::{At, Parsed, functions, suggestion};

/// The deepest that the expressions of a `.graph` file nest.
pub const MAX_NESTING: usize = 100;

// Precedences, from the loosest.
const COMPARISON: u8 = 1;
const OR: u8 = 2;
const AND: u8 = 3;
const SUM: u8 = 4;
const PRODUCT: u8 = 5;
const POWER: u8 = 6;

/// The precedence and the meaning of an infix operator.
fn infix_operator(symbol: &str) -> Option<(u8, Infix)> {
    Some(match symbol {
        "==" => (COMPARISON, Infix::Pointwise(BinaryOp::Eq)),
        "!=" => (COMPARISON, Infix::Pointwise(BinaryOp::Ne)),
        "<" => (COMPARISON, Infix::Pointwise(BinaryOp::Lt)),
        "<=" => (COMPARISON, Infix::Pointwise(BinaryOp::Le)),
        ">" => (COMPARISON, Infix::Pointwise(BinaryOp::Gt)),
        ">=" => (COMPARISON, Infix::Pointwise(BinaryOp::Ge)),
        "|" => (OR, Infix::Logical(BinaryOp::Maximum)),
        "&" => (AND, Infix::Logical(BinaryOp::Minimum)),
        "+" => (SUM, Infix::Pointwise(BinaryOp::Add)),
        "-" => (SUM, Infix::Pointwise(BinaryOp::Sub)),
        "*" => (PRODUCT, Infix::Pointwise(BinaryOp::Mul)),
        "/" => (PRODUCT, Infix::Pointwise(BinaryOp::Div)),
        "//" => (PRODUCT, Infix::FloorDiv),
        "@" => (PRODUCT, Infix::Matmul),
        "**" => (POWER, Infix::Pointwise(BinaryOp::Pow)),
        _ => return None,
    })
}

impl<'t> Parser<'t> {
    pub(super) fn expression(&mut self) -> Parsed<Value> {
        self.climb(COMPARISON)
    }

    /// An expression, converted.
    pub(super) fn expression_as<T>(&mut self, convert: fn(&Value) -> Typed<T>) -> Parsed<T> {
        let start = self.span.start;
        convert(&self.expression()?).at(&self.since(start))
    }

    /// An expression whose operators have at `least` this precedence.
    fn climb(&mut self, least: u8) -> Parsed<Value> {
        if self.depth == MAX_NESTING {
            return Err(format!(
                "this is nested past the limit of {MAX_NESTING} levels"
            ))
            .at(&self.span);
        }
        self.depth += 1;
        let mut left = self.prefixed()?;
        let mut compared = false;
        while let Some((precedence, infix)) = infix_operator(self.text())
            && precedence >= least
        {
            let span = self.advance();
            if precedence == COMPARISON && std::mem::replace(&mut compared, true) {
                return Err("comparisons do not chain; write `(a < b) & (b < c)`").at(&span);
            }
            // Only `**` associates to the right.
            let right = self.climb((precedence + 1).min(POWER))?;
            left = left.combine(infix, &right, &mut self.graph).at(&span)?;
        }
        self.depth -= 1;
        Ok(left)
    }

    fn prefixed(&mut self) -> Parsed<Value> {
        let sign = self.text();
        if !matches!(sign, "-" | "+" | "~") {
            return self.suffixed();
        }
        let span = self.advance();
        let value = self.climb(POWER)?;
        match (sign, &value) {
            ("+", _) => Ok(value),
            ("-", _) => value.negate(&mut self.graph),
            (_, &Value::Tensor(x)) if self.graph.ty(x).dtype == Scalar::Bool => self
                .graph
                .with_number(BinaryOp::Eq, x, 0.0)
                .map(Value::Tensor),
            _ => Err("`~` takes a bool tensor".into()),
        }
        .at(&span)
    }

    fn suffixed(&mut self) -> Parsed<Value> {
        let start = self.span.start;
        let mut value = self.atom()?;
        loop {
            let receiver = self.since(start);
            let bracket = self.span.start;
            value = if self.eat(".") {
                let span = self.span.clone();
                let name = self.name("a method's name")?;
                match self.text() {
                    "(" => self.call(
                        name,
                        span,
                        Some(Argument {
                            keyword: None,
                            value,
                            span: receiver,
                        }),
                    )?,
                    _ => self.attribute(&value, name).at(&span)?,
                }
            } else if self.eat("[") {
                let subscripts = self.separated("]", Self::subscript)?;
                self.subscripted(&value, subscripts)
                    .at(&self.since(bracket))?
            } else {
                return Ok(value);
            };
        }
    }

    fn atom(&mut self) -> Parsed<Value> {
        self.skip_modules();
        let token = self.token;
        let text = self.text();
        let start = self.span.start;
        if !matches!(
            token,
            Token::Name | Token::Integer | Token::Float | Token::Text
        ) && !matches!(text, "(" | "[")
        {
            return self.unexpected("a value");
        }
        let span = self.advance();
        let digits = || text.replace('_', "");
        match (token, text) {
            (Token::Integer, _) if let Ok(value) = digits().parse::<i64>() => {
                Ok(Value::Size(value.into()))
            }
            (Token::Integer | Token::Float, _) => digits()
                .parse()
                .map(Value::Float)
                .map_err(|_| "this is not a number")
                .at(&span),
            (Token::Text, _) => Ok(Value::Text(text[1..text.len() - 1].into())),
            (Token::Name, _) if self.text() == "(" => self.call(text, span, None),
            (Token::Name, _) => self.lookup(text).at(&span),
            _ => {
                let mut items =
                    self.separated(if text == "(" { ")" } else { "]" }, Self::expression)?;
                match text == "(" && items.len() == 1 {
                    true => Ok(items.remove(0)),
                    false => Value::list(items).at(&self.since(start)),
                }
            }
        }
    }

    fn lookup(&self, name: &str) -> Typed<Value> {
        Ok(match name {
            _ if let Some(value) = self.variables.get(name) => value.clone(),
            _ if self.in_header || self.graph.size_names.contains(name) => Value::Size(name.into()),
            "true" | "True" => Value::Bool(true),
            "false" | "False" => Value::Bool(false),
            "none" | "None" => Value::None,
            "inf" => Value::Float(f64::INFINITY),
            "nan" | "NaN" => Value::Float(f64::NAN),
            "pi" => Value::Float(std::f64::consts::PI),
            _ => Value::Dtype(name.parse().map_err(|_| {
                let known = self
                    .variables
                    .keys()
                    .copied()
                    .chain(self.graph.size_names());
                format!("`{name}` is not defined{}", suggestion(name, known))
            })?),
        })
    }

    fn call(
        &mut self,
        name: &str,
        span: Range<usize>,
        receiver: Option<Argument<'t>>,
    ) -> Parsed<Value> {
        self.expect("(")?;
        let mut arguments = self.separated(")", Self::argument)?;
        if let Some(receiver) = receiver {
            arguments = functions::with_receiver(name, receiver, arguments);
        }
        functions::call(&mut self.graph, self.registry, name, span, arguments)
    }

    pub(super) fn argument(&mut self) -> Parsed<Argument<'t>> {
        let keyword = (self.token == Token::Name && self.peek() == "=").then(|| self.text());
        if keyword.is_some() {
            self.advance();
            self.advance();
        }
        let start = self.span.start;
        Ok(Argument {
            keyword,
            value: self.expression()?,
            span: self.since(start),
        })
    }

    fn attribute(&mut self, value: &Value, name: &str) -> Typed<Value> {
        let x = value.tensor(&mut self.graph)?;
        match name {
            "T" => self.graph.reverse_axes(x).map(Value::Tensor),
            "mT" => self.graph.transpose(x, -2, -1).map(Value::Tensor),
            "dtype" => Ok(Value::Dtype(self.graph.ty(x).dtype)),
            "shape" => Value::list(
                self.graph
                    .shape(x)
                    .iter()
                    .cloned()
                    .map(Value::Size)
                    .collect(),
            ),
            _ => Err(format!(
                "a tensor has `.T`, `.mT`, `.shape` and `.dtype`, but no `.{name}`"
            )),
        }
    }
}

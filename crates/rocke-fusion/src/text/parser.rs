//! Reads a `.graph` file in one pass, adding each operation to the graph as it is met.

use std::ops::Range;

use logos::Logos;
use rocke_arch::Scalar;
use rocke_kernels::BinaryOp;
use rustc_hash::FxHashMap;

use super::functions::{self, Argument};
use super::lexer::Token;
use super::value::{Infix, Value};
use super::{At, Diagnostic, Parsed, Registry, suggestion};
use crate::graph::{Graph, NodeId, Typed, is_identifier};
use crate::size::Size;

/// The deepest that the expressions of a `.graph` file nest.
pub const MAX_NESTING: usize = 100;

/// Prefixes that are ignored, so that `F.gelu(x)` and `torch.float16` can be pasted in.
const MODULES: [&str; 7] = ["torch", "nn", "functional", "F", "math", "np", "numpy"];

/// Python's operators, with how tightly each binds.
const INFIX: [(&str, u8, Infix); 15] = [
    ("==", COMPARISON, Infix::Pointwise(BinaryOp::Eq)),
    ("!=", COMPARISON, Infix::Pointwise(BinaryOp::Ne)),
    ("<", COMPARISON, Infix::Pointwise(BinaryOp::Lt)),
    ("<=", COMPARISON, Infix::Pointwise(BinaryOp::Le)),
    (">", COMPARISON, Infix::Pointwise(BinaryOp::Gt)),
    (">=", COMPARISON, Infix::Pointwise(BinaryOp::Ge)),
    ("|", 2, Infix::Logical(BinaryOp::Maximum)),
    ("&", 3, Infix::Logical(BinaryOp::Minimum)),
    ("+", 4, Infix::Pointwise(BinaryOp::Add)),
    ("-", 4, Infix::Pointwise(BinaryOp::Sub)),
    ("*", 5, Infix::Pointwise(BinaryOp::Mul)),
    ("/", 5, Infix::Pointwise(BinaryOp::Div)),
    ("//", 5, Infix::FloorDiv),
    ("@", 5, Infix::Matmul),
    ("**", POWER, Infix::Pointwise(BinaryOp::Pow)),
];
const COMPARISON: u8 = 1;
const POWER: u8 = 6;

pub(super) fn parse(text: &str, registry: &Registry) -> Parsed<Graph> {
    let mut parser = Parser {
        lexer: Token::lexer(text),
        registry,
        token: Token::End,
        span: 0..0,
        previous_end: 0,
        graph: Graph::new(""),
        variables: FxHashMap::default(),
        in_header: true,
        depth: 0,
    };
    parser.advance();
    parser.file()?;
    Ok(parser.graph)
}

struct Parser<'t> {
    lexer: logos::Lexer<'t, Token>,
    registry: &'t Registry,
    token: Token,
    span: Range<usize>,
    previous_end: usize,
    graph: Graph,
    variables: FxHashMap<&'t str, Value>,
    /// Whether the inputs are being declared, where a new name is a size.
    in_header: bool,
    depth: usize,
}

/// One part of `x[...]`.
enum Subscript {
    Index(Size),
    Slice([Option<Size>; 2], i64),
    NewAxis,
    Ellipsis,
}

impl<'t> Parser<'t> {
    fn file(&mut self) -> Parsed<()> {
        self.expect("graph")?;
        self.graph.name = self.new_name()?.to_owned();
        self.expect("(")?;
        self.separated(")", Self::input)?;
        self.in_header = false;
        self.expect("{")?;
        while !self.eat("return") {
            if self.token != Token::Name {
                return self.unexpected("an assignment or `return`");
            }
            self.assignment()?;
            self.eat(";");
        }
        self.outputs()?;
        self.eat(";");
        self.expect("}")?;
        if self.token == Token::End {
            Ok(())
        } else {
            self.unexpected("the end of the file")
        }
    }

    fn input(&mut self) -> Parsed<()> {
        let name_span = self.span.clone();
        let name = self.new_name()?;
        self.expect(":")?;
        if self.eat("size") {
            return self.graph.add_size(name).at(&name_span);
        }
        self.skip_modules();
        let dtype_span = self.span.clone();
        let dtype = self
            .name("an element type")?
            .parse::<Scalar>()
            .map_err(|error| error.to_string());
        let dtype = dtype.at(&dtype_span)?;
        let shape = if self.eat("[") {
            self.separated("]", |this| this.typed(Value::size))?
        } else {
            Vec::new()
        };
        let id = self
            .graph
            .add_input(name, dtype, shape)
            .at(&self.since(name_span.start))?;
        self.variables.insert(name, Value::Tensor(id));
        Ok(())
    }

    fn assignment(&mut self) -> Parsed<()> {
        let start = self.span.start;
        let mut names = vec![self.new_name()?];
        while self.eat(",") {
            names.push(self.new_name()?);
        }
        let targets = self.since(start);
        if self.text() == "[" {
            return Err(
                "write `x = slice_scatter(x, value, dim, start, end)` to replace part of a tensor",
            )
            .at(&self.span);
        }
        self.expect("=")?;
        let value = self.expression()?;
        let values = if names.len() == 1 {
            std::slice::from_ref(&value)
        } else {
            value.items()
        };
        if values.len() != names.len() {
            return value
                .expected(&format!("a list of {}", names.len()))
                .at(&targets);
        }
        for (name, value) in names.into_iter().zip(values) {
            if self.graph.size_names.contains(name) {
                return Err(format!("`{name}` is a size, and cannot be assigned to")).at(&targets);
            }
            if let Value::Tensor(id) = value {
                self.graph.set_name(*id, name);
            }
            self.variables.insert(name, value.clone());
        }
        Ok(())
    }

    fn outputs(&mut self) -> Parsed<()> {
        loop {
            let Argument {
                keyword,
                value,
                span,
            } = self.argument()?;
            let written = &self.lexer.source()[span.clone()];
            let names: Vec<_> = written
                .trim_matches(['(', ')'])
                .split(',')
                .map(str::trim)
                .collect();
            let are_names =
                names.iter().all(|name| is_identifier(name)) && names.len() == value.items().len();
            for (index, item) in value.items().iter().enumerate() {
                let numbered = format!("out{}", self.graph.outputs.len());
                let name = keyword.unwrap_or(if are_names { names[index] } else { &numbered });
                let id = item.tensor(&mut self.graph).at(&span)?;
                self.graph.add_output(name, id).at(&span)?;
            }
            if self.graph.outputs.is_empty() {
                return Err("a graph needs an output").at(&span);
            }
            if !self.eat(",") || self.text() == "}" {
                return Ok(());
            }
        }
    }

    fn expression(&mut self) -> Parsed<Value> {
        self.binding_at_least(COMPARISON)
    }

    /// An expression, converted.
    fn typed<T>(&mut self, convert: fn(&Value) -> Typed<T>) -> Parsed<T> {
        let start = self.span.start;
        convert(&self.expression()?).at(&self.since(start))
    }

    fn binding_at_least(&mut self, least: u8) -> Parsed<Value> {
        if self.depth == MAX_NESTING {
            return Err(format!(
                "this is nested past the limit of {MAX_NESTING} levels"
            ))
            .at(&self.span);
        }
        self.depth += 1;
        let mut left = self.prefixed()?;
        let mut compared = false;
        while let Some(&(_, power, infix)) =
            INFIX.iter().find(|it| it.0 == self.text() && it.1 >= least)
        {
            let span = self.advance();
            if power == COMPARISON && std::mem::replace(&mut compared, true) {
                return Err("comparisons do not chain; write `(a < b) & (b < c)`").at(&span);
            }
            let right = self.binding_at_least(if power == POWER { power } else { power + 1 })?;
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
        let value = self.binding_at_least(POWER)?;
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
            let (receiver, bracket) = (self.since(start), self.span.start);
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
        let (token, text, start) = (self.token, self.text(), self.span.start);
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

    fn argument(&mut self) -> Parsed<Argument<'t>> {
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

    fn subscript(&mut self) -> Parsed<Subscript> {
        if self.eat("...") {
            return Ok(Subscript::Ellipsis);
        }
        if self.eat("None") || self.eat("none") {
            return Ok(Subscript::NewAxis);
        }
        let start = self.optional(Value::size)?;
        if !self.eat(":") {
            return start.map_or_else(
                || self.unexpected("an index or a slice"),
                |at| Ok(Subscript::Index(at)),
            );
        }
        let stop = self.optional(Value::size)?;
        let step = if self.eat(":") {
            self.optional(Value::integer)?
        } else {
            None
        };
        Ok(Subscript::Slice([start, stop], step.unwrap_or(1)))
    }

    /// One of the three parts of a slice.
    fn optional<T>(&mut self, convert: fn(&Value) -> Typed<T>) -> Parsed<Option<T>> {
        (!matches!(self.text(), ":" | "," | "]"))
            .then(|| self.typed(convert))
            .transpose()
    }

    fn subscripted(&mut self, value: &Value, subscripts: Vec<Subscript>) -> Typed<Value> {
        if let (Value::List(items), [Subscript::Index(index)]) = (value, &subscripts[..]) {
            let count = items.len() as i64;
            let index = index
                .known()
                .filter(|index| (-count..count).contains(index));
            let item = index.map(|index| items[index.rem_euclid(count) as usize].clone());
            return item.ok_or_else(|| format!("this index is outside a list of {count}"));
        }
        let &Value::Tensor(mut x) = value else {
            return value.expected("a tensor");
        };
        let used = subscripts
            .iter()
            .filter(|it| matches!(it, Subscript::Index(_) | Subscript::Slice(..)))
            .count();
        let ty = self.graph.ty(x);
        let spare = ty
            .shape
            .len()
            .checked_sub(used)
            .ok_or_else(|| format!("{ty} has fewer than {used} axes"))?;
        let (mut spare, mut dim) = (Some(spare as i64), 0);
        for subscript in subscripts {
            let (next, passed): (NodeId, i64) = match subscript {
                Subscript::Index(index) => (self.graph.index(x, dim, index)?, 0),
                Subscript::Slice([None, None], 1) => (x, 1),
                Subscript::Slice(bounds, step) => (self.graph.slice(x, dim, bounds, step)?, 1),
                Subscript::NewAxis => (self.graph.unsqueeze(x, dim)?, 1),
                Subscript::Ellipsis => (x, spare.take().ok_or("there can be only one `...`")?),
            };
            (x, dim) = (next, dim + passed);
        }
        Ok(Value::Tensor(x))
    }

    /// Items with commas between them, and perhaps after them, up to and including `close`.
    fn separated<T>(
        &mut self,
        close: &str,
        item: impl Fn(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && self.text() != close {
                return self.unexpected(&format!("`,` or `{close}`"));
            }
        }
        Ok(items)
    }

    fn skip_modules(&mut self) {
        let is_taken = |this: &Self| this.variables.contains_key(this.text());
        while MODULES.contains(&self.text()) && !is_taken(self) && self.peek() == "." {
            self.advance();
            self.advance();
        }
    }

    fn name(&mut self, what: &str) -> Parsed<&'t str> {
        let text = self.text();
        if self.token != Token::Name {
            return self.unexpected(what);
        }
        self.advance();
        Ok(text)
    }

    fn new_name(&mut self) -> Parsed<&'t str> {
        if is_identifier(self.text()) {
            self.name("a name")
        } else {
            self.unexpected("a name")
        }
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) {
            Ok(())
        } else {
            self.unexpected(&format!("`{text}`"))
        }
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.text() == text;
        if found {
            self.advance();
        }
        found
    }

    fn unexpected<T>(&self, wanted: &str) -> Parsed<T> {
        let message = match (self.token, self.text().chars().next()) {
            (_, None) => format!("expected {wanted}, found the end of the file"),
            (Token::Stray, Some('"' | '\'')) => "this quotation has no end".into(),
            (Token::Stray, Some(stray)) if !stray.is_ascii_graphic() => format!(
                "expected {wanted}, found `{}` (U+{:04X}); outside comments, a graph is plain ASCII",
                stray.escape_debug(),
                stray as u32
            ),
            (_, _) => {
                let hint = if self.text() == "//" {
                    "; a comment starts with `#`"
                } else {
                    ""
                };
                format!("expected {wanted}, found `{:.40}`{hint}", self.text())
            }
        };
        Err(Diagnostic {
            message,
            span: self.span.clone(),
        })
    }

    fn text(&self) -> &'t str {
        &self.lexer.source()[self.span.clone()]
    }

    /// The text of the token after this one.
    fn peek(&self) -> &'t str {
        let mut lexer = self.lexer.clone();
        lexer.next();
        lexer.slice()
    }

    /// Moves on, and returns the span of the token that it leaves.
    fn advance(&mut self) -> Range<usize> {
        self.previous_end = self.span.end;
        let (token, span) = match self.lexer.next() {
            Some(token) => (token.unwrap_or(Token::Stray), self.lexer.span()),
            None => (Token::End, self.previous_end..self.previous_end),
        };
        self.token = token;
        std::mem::replace(&mut self.span, span)
    }

    fn since(&self, start: usize) -> Range<usize> {
        start..self.previous_end
    }
}

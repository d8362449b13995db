//! A recursive-descent parser. There is no syntax tree: each operation is added to the graph as it
//! is met.
//!
//! ```text
//! file       = "graph" name "(" input,* ")" "{" assignment* "return" output,+ "}"
//! input      = name ":" ("size" | dtype ("[" expression,* "]")?)
//! assignment = name,+ "=" expression
//! output     = (name "=")? expression
//! ```

mod cursor;
mod expression;
mod subscript;

use std::ops::Range;

use logos::Logos;
use rocke_arch::Scalar;
use rustc_hash::FxHashMap;

pub use expression::MAX_NESTING;

use super::call::Argument;
use super::lexer::Token;
use super::value::Value;
use super::{At, Parsed, Registry};
use crate::graph::{Graph, is_identifier};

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
    /// The next token, which is at `span`.
    token: Token,
    span: Range<usize>,
    /// Where the token before it ends.
    previous_end: usize,
    graph: Graph,
    variables: FxHashMap<&'t str, Value>,
    /// Whether the inputs are being declared, where a new name is a size.
    in_header: bool,
    /// How deep the current expression is nested.
    depth: usize,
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
            self.separated("]", |this| this.expression_as(Value::size))?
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
            // An output is named by its keyword, else by its variable, else by its position.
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
}

//! The parser's cursor over the tokens.

use std::ops::Range;

use super::Parser;
use crate::graph::is_identifier;
use crate::text::lexer::Token;
use crate::text::{Diagnostic, Parsed};

/// Prefixes that are ignored, so that `F.gelu(x)` and `torch.float16` can be pasted in.
const MODULES: [&str; 7] = ["torch", "nn", "functional", "F", "math", "np", "numpy"];

impl<'t> Parser<'t> {
    /// Items with commas between them, and perhaps after them, up to and including `close`.
    pub(super) fn separated<T>(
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

    pub(super) fn skip_modules(&mut self) {
        let is_taken = |this: &Self| this.variables.contains_key(this.text());
        while MODULES.contains(&self.text()) && !is_taken(self) && self.peek() == "." {
            self.advance();
            self.advance();
        }
    }

    pub(super) fn name(&mut self, what: &str) -> Parsed<&'t str> {
        let text = self.text();
        if self.token != Token::Name {
            return self.unexpected(what);
        }
        self.advance();
        Ok(text)
    }

    pub(super) fn new_name(&mut self) -> Parsed<&'t str> {
        if is_identifier(self.text()) {
            self.name("a name")
        } else {
            self.unexpected("a name")
        }
    }

    pub(super) fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) {
            Ok(())
        } else {
            self.unexpected(&format!("`{text}`"))
        }
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        let found = self.text() == text;
        if found {
            self.advance();
        }
        found
    }

    pub(super) fn unexpected<T>(&self, wanted: &str) -> Parsed<T> {
        let message = match (self.token, self.text().chars().next()) {
            (_, None) => format!("expected {wanted}, found the end of the file"),
            (Token::Stray, Some('"' | '\'')) => "this quotation has no end".into(),
            (Token::Stray, Some(stray)) if !stray.is_ascii_graphic() => format!(
                "expected {wanted}, found `{}` (U+{:04X}); \
                 outside comments, a graph is plain ASCII",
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

    pub(super) fn text(&self) -> &'t str {
        &self.lexer.source()[self.span.clone()]
    }

    /// The text of the token after this one.
    pub(super) fn peek(&self) -> &'t str {
        let mut lexer = self.lexer.clone();
        lexer.next();
        lexer.slice()
    }

    /// Moves on, and returns the span of the token that it leaves.
    pub(super) fn advance(&mut self) -> Range<usize> {
        self.previous_end = self.span.end;
        let (token, span) = match self.lexer.next() {
            Some(token) => (token.unwrap_or(Token::Stray), self.lexer.span()),
            None => (Token::End, self.previous_end..self.previous_end),
        };
        self.token = token;
        std::mem::replace(&mut self.span, span)
    }

    /// The span from `start` to the end of the last token that was taken.
    pub(super) fn since(&self, start: usize) -> Range<usize> {
        start..self.previous_end
    }
}

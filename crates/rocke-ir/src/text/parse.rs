//! Text to kernel. Names are resolved here; types are the verifier's business.

use std::fmt::Display;
use std::str::FromStr;

use logos::{Lexer, Logos};
use rocke_arch::{Access, Param, ParamKind, Signature};
use rustc_hash::FxHashMap;

use super::{ACCESS_WORDS, FORMAT_VERSION, literal};
use crate::kernel::{Imms, InstId, Values};
use crate::{ImmKind, Inst, Kernel, Opcode, Region, SourceLoc, Type, Value};

const MAX_BYTES: usize = 64 << 20;
/// Parsing and every pass recurse into regions.
const MAX_NESTING: usize = 64;

/// Why text is not a kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct ParseError {
    /// From 1.
    pub line: u32,
    /// From 1.
    pub column: u32,
    /// What is wrong there.
    pub message: String,
}

type Result<T> = std::result::Result<T, ParseError>;

#[derive(Logos, Clone, Copy, PartialEq)]
#[logos(skip r"[ \t\x0c\u{a0}\u{feff}]+|(#|//)[^\r\n]*")]
enum Token {
    #[regex(r"\r\n?|\n")]
    Newline,
    #[regex("%[A-Za-z0-9_]+")]
    Name,
    /// Keywords, types and numbers alike.
    #[regex(r"[A-Za-z0-9_.+-]+")]
    Word,
    #[regex(r"[(){}\[\],:=]")]
    Punctuation,
    #[token("\"", |lexer| literal::text_len(lexer.remainder()).map(|len| lexer.bump(len)))]
    Text,
    Unknown,
    End,
}

impl FromStr for Kernel {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Kernel> {
        let loc = SourceLoc {
            file: None,
            line: 1,
            column: 1,
        };
        let signature = Signature {
            name: String::new(),
            params: Vec::new(),
            block: [1; 3],
            dynamic_lds_bytes: 0,
        };
        let mut parser = Parser {
            lexer: Token::lexer(text),
            token: Token::Unknown,
            loc,
            line_start: 0,
            kernel: Kernel::empty(signature, loc),
            scopes: vec![FxHashMap::default()],
        };
        if text.len() > MAX_BYTES {
            return Err(parser.error(format!(
                "the text is larger than the limit of {} MiB",
                MAX_BYTES >> 20
            )));
        }
        parser.advance();
        parser.file()?;
        Ok(parser.kernel)
    }
}

struct Parser<'a> {
    lexer: Lexer<'a, Token>,
    token: Token,
    loc: SourceLoc,
    line_start: usize,
    kernel: Kernel,
    scopes: Vec<FxHashMap<&'a str, Value>>,
}

/// A name that is about to be defined.
struct Declared<'a> {
    name: &'a str,
    loc: SourceLoc,
    ty: Type,
}

fn error_at(loc: SourceLoc, message: String) -> ParseError {
    ParseError {
        line: loc.line,
        column: loc.column,
        message,
    }
}

impl<'a> Parser<'a> {
    fn file(&mut self) -> Result<()> {
        self.skip_newlines();
        if !self.eat("rir") {
            return Err(self.unexpected(format_args!(
                "`rir {FORMAT_VERSION}`, with which a kernel file starts"
            )));
        }
        self.word(
            format_args!("format version {FORMAT_VERSION}; a newer one needs a newer rocKE"),
            |word| (word.parse() == Ok(FORMAT_VERSION)).then_some(()),
        )?;
        self.skip_newlines();
        self.kernel.loc = self.loc;
        self.expect("kernel")?;
        self.kernel.signature.name = self.word("the kernel's name", Some)?.to_owned();
        let params = self.enclosed("(", ")", Self::param)?;

        self.skip_newlines();
        let at = self.loc;
        self.expect("block")?;
        self.kernel.signature.block = match self.enclosed("(", ")", Self::number)?[..] {
            [x] => [x, 1, 1],
            [x, y] => [x, y, 1],
            [x, y, z] => [x, y, z],
            _ => return Err(error_at(at, "a block has one to three sizes".to_owned())),
        };
        self.kernel.min_waves_per_simd = self.attribute("occupancy")?;
        self.kernel.body = self.block(params)?;
        self.skip_newlines();
        if self.token == Token::End {
            Ok(())
        } else {
            Err(self.unexpected("the end: a file holds one kernel"))
        }
    }

    fn param(&mut self) -> Result<Value> {
        let declared = self.declared()?;
        let kind = match declared.ty {
            Type::Data(ty, 1) => {
                let multiple_of = self.attribute("multiple_of")?.unwrap_or(1);
                let at = self.loc;
                let bounds = match self
                    .eat("bounds")
                    .then(|| self.enclosed("(", ")", Self::number))
                    .transpose()?
                    .as_deref()
                {
                    None => None,
                    Some(&[least, most]) => Some((least, most)),
                    Some(_) => {
                        return Err(error_at(at, "write `bounds(least, greatest)`".to_owned()));
                    }
                };
                ParamKind::Scalar {
                    ty,
                    multiple_of,
                    bounds,
                }
            }
            Type::Ptr(crate::Space::Global) => {
                self.expect("(")?;
                let elem: rocke_arch::Scalar = self.parsed("an element type")?;
                self.expect(")")?;
                let access = ACCESS_WORDS
                    .iter()
                    .find(|(word, _)| self.eat(word))
                    .map_or(Access::ReadWrite, |found| found.1);
                ParamKind::Pointer {
                    elem,
                    access,
                    align: self.attribute("align")?.unwrap_or(elem.bytes()),
                }
            }
            ty => {
                return Err(error_at(
                    declared.loc,
                    format!("a parameter is a scalar or a `ptr(..)`, not {ty}"),
                ));
            }
        };
        self.kernel.signature.params.push(Param {
            name: declared.name[1..].to_owned(),
            kind,
        });
        self.define_param(&declared)
    }

    fn block(&mut self, params: Vec<Value>) -> Result<Region> {
        let mut region = Region {
            params,
            ..Region::default()
        };
        self.skip_newlines();
        self.expect("{")?;
        loop {
            self.skip_newlines();
            if self.eat("yield") {
                region.yields = self.operands()?.into_vec();
                self.skip_newlines();
                return self.expect("}").map(|()| region);
            } else if self.eat("}") {
                return Ok(region);
            }
            region.insts.push(self.inst()?);
        }
    }

    fn region(&mut self) -> Result<Region> {
        if self.scopes.len() > MAX_NESTING {
            return Err(self.error(format!(
                "regions nest deeper than the limit of {MAX_NESTING}"
            )));
        }
        self.scopes.push(FxHashMap::default());
        let param = |parser: &mut Self| {
            parser
                .declared()
                .and_then(|declared| parser.define_param(&declared))
        };
        let params = if self.at("(") {
            self.enclosed("(", ")", param)?
        } else {
            Vec::new()
        };
        let region = self.block(params);
        self.scopes.pop();
        region
    }

    fn inst(&mut self) -> Result<InstId> {
        let loc = self.loc;
        let mut results = Vec::new();
        while self.token == Token::Name {
            results.push(self.declared()?);
            if !self.eat(",") {
                self.expect("=")?;
                break;
            }
        }
        let op = self.opcode()?;
        let imms = self.immediates(op, results.first().map_or(Type::I64, |result| result.ty))?;
        let args = self.operands()?;
        let mut regions = Vec::new();
        if op.info().effect == crate::Effect::Nested {
            regions.push(self.region()?);
        } else if self.token != Token::Newline && !self.at("}") {
            return Err(self.unexpected("the end of the line"));
        }
        if op == Opcode::If {
            self.skip_newlines();
            regions.push(if self.eat("else") {
                self.region()?
            } else {
                Region::default()
            });
        }

        let inst = Inst {
            op,
            imms,
            args,
            results: Values::new(),
            regions,
            loc,
        };
        let id = self
            .kernel
            .new_inst(inst, results.iter().map(|result| result.ty));
        for (index, declared) in results.iter().enumerate() {
            self.define(declared, self.kernel.insts[id].results[index])?;
        }
        Ok(id)
    }

    fn opcode(&mut self) -> Result<Opcode> {
        let loc = self.loc;
        let name = self.word("an instruction or `}`", Some)?;
        Opcode::from_name(name).ok_or_else(|| {
            let names = Opcode::table()
                .iter()
                .map(|info| info.name)
                .filter(|_| name.len() < 32);
            let nearest = names
                .map(|known| (strsim::osa_distance(known, name), known))
                .min()
                .filter(|near| near.0 <= 2);
            let hint = nearest
                .map(|(_, known)| format!("; did you mean `{known}`?"))
                .unwrap_or_default();
            error_at(loc, format!("there is no op `{name:.40}`{hint}"))
        })
    }

    fn immediates(&mut self, op: Opcode, result: Type) -> Result<Imms> {
        let mut imms = Imms::new();
        for (index, kind) in op.info().imms.iter().enumerate() {
            let opener = if index == 0 { "[" } else { "," };
            if !self.eat(opener) {
                return Err(self.unexpected(format_args!("`{opener}` and {kind}")));
            }
            imms.push(match kind {
                ImmKind::Literal => self.word(kind, |word| literal::parse(word, result.elem()))?,
                ImmKind::Number(..) | ImmKind::Align => self.word(kind, literal::unsigned)?,
                ImmKind::Word(words) => {
                    self.word(kind, |word| words.iter().position(|&known| known == word))? as u64
                }
                ImmKind::Symbol => self.word(kind, Some).map(|name| self.kernel.intern(name))?,
                ImmKind::Text => self.text().map(|text| self.kernel.intern(&text))?,
            });
        }
        if imms.is_empty() {
            Ok(imms)
        } else {
            self.expect("]").map(|()| imms)
        }
    }

    fn operands(&mut self) -> Result<Values> {
        let mut values = Values::new();
        let mut more = self.token == Token::Name;
        while more {
            let loc = self.loc;
            let name = self.name()?;
            let value = self.scopes.iter().rev().find_map(|scope| scope.get(name));
            values.push(
                *value.ok_or_else(|| error_at(loc, format!("`{name:.40}` is not defined here")))?,
            );
            more = self.eat(",");
        }
        Ok(values)
    }

    fn declared(&mut self) -> Result<Declared<'a>> {
        let loc = self.loc;
        let name = self.name()?;
        if !self.eat(":") {
            return Err(self.unexpected(format_args!("`:` and the type of `{name:.40}`")));
        }
        Ok(Declared {
            name,
            loc,
            ty: self.parsed("a type")?,
        })
    }

    fn define_param(&mut self, declared: &Declared<'a>) -> Result<Value> {
        let value = self.kernel.new_param(declared.ty);
        self.define(declared, value).map(|()| value)
    }

    fn define(&mut self, &Declared { name, loc, .. }: &Declared<'a>, value: Value) -> Result<()> {
        if self.scopes.iter().any(|scope| scope.contains_key(name)) {
            return Err(error_at(
                loc,
                format!("`{name:.40}` is already defined; give each value its own name"),
            ));
        }
        self.scopes
            .last_mut()
            .expect("the kernel's scope stays open")
            .insert(name, value);
        Ok(())
    }

    /// `name(number)`, if it comes next.
    fn attribute(&mut self, name: &str) -> Result<Option<u32>> {
        if !self.eat(name) {
            return Ok(None);
        }
        self.expect("(")?;
        let number = self.number()?;
        self.expect(")").map(|()| Some(number))
    }

    /// A list that may span lines and end with a comma.
    fn enclosed<T>(
        &mut self,
        open: &str,
        close: &str,
        item: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        loop {
            self.skip_newlines();
            if self.eat(close) {
                return Ok(items);
            }
            items.push(item(self)?);
            self.skip_newlines();
            if !self.eat(",") && !self.at(close) {
                return Err(self.unexpected(format_args!("`,` or `{close}`")));
            }
        }
    }

    fn number<T: FromStr>(&mut self) -> Result<T> {
        self.word("a whole number in range", |word| word.parse().ok())
    }

    fn parsed<T: FromStr<Err: Display>>(&mut self, expected: &str) -> Result<T> {
        let loc = self.loc;
        self.word(expected, Some)?
            .parse()
            .map_err(|error| error_at(loc, format!("{error}")))
    }

    fn name(&mut self) -> Result<&'a str> {
        if self.token == Token::Name {
            Ok(self.advance())
        } else {
            Err(self.unexpected("a value such as `%x`"))
        }
    }

    fn text(&mut self) -> Result<String> {
        let text = (self.token == Token::Text)
            .then(|| literal::parse_text(self.lexer.slice()))
            .flatten();
        let expected =
            r#"text in double quotes, on one line, whose only escapes are \" \\ \n \r and \t"#;
        let text = text.ok_or_else(|| self.unexpected(expected))?;
        self.advance();
        Ok(text)
    }

    fn word<T>(
        &mut self,
        expected: impl Display,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T> {
        let value = (self.token == Token::Word)
            .then(|| read(self.lexer.slice()))
            .flatten();
        let value = value.ok_or_else(|| self.unexpected(expected))?;
        self.advance();
        Ok(value)
    }

    fn at(&self, text: &str) -> bool {
        self.lexer.slice() == text
    }

    fn eat(&mut self, text: &str) -> bool {
        self.at(text).then(|| self.advance()).is_some()
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) {
            Ok(())
        } else {
            Err(self.unexpected(format_args!("`{text}`")))
        }
    }

    fn skip_newlines(&mut self) {
        while self.token == Token::Newline {
            self.advance();
        }
    }

    /// Moves on, and gives the text of the token that was passed.
    fn advance(&mut self) -> &'a str {
        let passed = self.lexer.slice();
        if self.token == Token::Newline {
            (self.loc.line, self.line_start) = (self.loc.line + 1, self.lexer.span().end);
        }
        self.token = self
            .lexer
            .next()
            .map_or(Token::End, |token| token.unwrap_or(Token::Unknown));
        self.loc.column = (self.lexer.span().start - self.line_start) as u32 + 1;
        passed
    }

    fn unexpected(&self, expected: impl Display) -> ParseError {
        self.error(match self.token {
            Token::End => format!("found the end of the text, but expected {expected}"),
            Token::Newline => format!("found the end of the line, but expected {expected}"),
            _ => format!(
                "found `{:.40}`, but expected {expected}",
                self.lexer.slice().escape_debug().to_string()
            ),
        })
    }

    fn error(&self, message: String) -> ParseError {
        error_at(self.loc, message)
    }
}

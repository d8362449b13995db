//! Errors in a `.graph` file, with the span of text that each is about.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// A longer name gets no suggestion, as edit distance takes quadratic time.
const MAX_SUGGESTED_BYTES: usize = 63;
/// A suggestion's length differs from the name's by at most this.
const MAX_LENGTH_DIFFERENCE: usize = 2;
/// A suggestion may need one edit for this many bytes of the name.
const BYTES_PER_TYPO: usize = 3;

/// An error in a `.graph` file. It is displayed with the line that it is on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    /// What is wrong.
    pub message: String,
    /// The line, from 1.
    pub line: usize,
    /// The character in that line, from 1.
    pub column: usize,
    file: String,
    source_line: String,
    /// The bytes of `source_line` to underline.
    span: Range<usize>,
}

/// A message about some bytes of the text.
#[derive(Debug)]
pub struct Diagnostic {
    pub(super) message: String,
    pub(super) span: Range<usize>,
}

pub(super) type Parsed<T> = Result<T, Diagnostic>;

/// Attaches a span to an error message.
pub(super) trait At<T> {
    fn at(self, span: &Range<usize>) -> Parsed<T>;
}

impl<T, E: Into<String>> At<T> for Result<T, E> {
    fn at(self, span: &Range<usize>) -> Parsed<T> {
        self.map_err(|message| Diagnostic {
            message: message.into(),
            span: span.clone(),
        })
    }
}

/// "; did you mean `x`?", if one of `known` is close to `name`.
pub(super) fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let near = known.into_iter().filter(|known| {
        name.len() <= MAX_SUGGESTED_BYTES
            && known.len().abs_diff(name.len()) <= MAX_LENGTH_DIFFERENCE
    });
    let typos = |known: &str| strsim::osa_distance(&name.to_lowercase(), &known.to_lowercase());
    let best = near
        .map(|known| (typos(known), known))
        .min()
        .filter(|&(typos, _)| typos <= name.len() / BYTES_PER_TYPO);
    best.map_or(String::new(), |(_, known)| {
        format!("; did you mean `{known}`?")
    })
}

impl ParseError {
    pub(super) fn new(text: &str, Diagnostic { message, span }: Diagnostic) -> Self {
        const LINE_ENDS: [char; 2] = ['\r', '\n'];
        let before = &text[..span.start];
        let line_start = before.rfind(LINE_ENDS).map_or(0, |end| end + 1);
        let source_line = text[line_start..]
            .split(LINE_ENDS)
            .next()
            .unwrap_or_default()
            .to_owned();
        Self {
            message,
            line: 1 + before.matches(LINE_ENDS).count() - before.matches("\r\n").count(),
            column: 1 + before[line_start..].chars().count(),
            file: "graph".into(),
            span: span.start - line_start..source_line.len().min(span.end - line_start),
            source_line,
        }
    }

    /// Names the file in the displayed message.
    pub fn in_file(self, file: impl fmt::Display) -> Self {
        Self {
            file: file.to_string(),
            ..self
        }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let snippet = Snippet::source(&self.source_line)
            .line_start(self.line)
            .path(&self.file);
        let underlined = snippet.annotation(AnnotationKind::Primary.span(self.span.clone()));
        let report = Level::ERROR
            .no_name()
            .primary_title(&self.message)
            .element(underlined);
        f.write_str(&Renderer::plain().render(&[report]))
    }
}

impl std::error::Error for ParseError {}

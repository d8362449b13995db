//! The `.graph` text form.

mod call;
mod diagnostic;
mod functions;
mod lexer;
mod parser;
mod printer;
mod registry;
mod value;

pub use diagnostic::{Diagnostic, ParseError};
pub use parser::MAX_NESTING;
pub use registry::{Arguments, FromArgument, Registry};

use crate::graph::Graph;
use diagnostic::{At, Parsed, suggestion};

impl Graph {
    /// Like [`parse`](Self::parse), with the caller's operations.
    pub fn parse_with(text: &str, registry: &Registry) -> Result<Graph, ParseError> {
        let text = text.trim_start_matches('\u{feff}');
        parser::parse(text, registry).map_err(|diagnostic| ParseError::new(text, diagnostic))
    }
}

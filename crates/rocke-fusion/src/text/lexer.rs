//! The tokens of a `.graph` file. Line ends are plain space, since no statement can be read in two
//! ways.

use logos::Logos;

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[\s\u{feff}]+")]
#[logos(skip r"#[^\r\n]*")]
pub(super) enum Token {
    #[regex("[A-Za-z_][A-Za-z0-9_]*")]
    Name,
    #[regex("[0-9][0-9_]*")]
    Integer,
    #[regex(
        r"([0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][+-]?[0-9]+)?|[0-9][0-9_]*[eE][+-]?[0-9]+"
    )]
    Float,
    #[regex(r#""[^"\r\n]*"|'[^'\r\n]*'"#)]
    Text,
    #[regex(r"[-+*/@&|~<>=(){}\[\],:;.]|\*\*|//|<=|>=|==|!=|\.\.\.")]
    Symbol,
    /// A character that belongs to no token.
    Stray,
    End,
}

//! The `.rir` text form. Printing a valid kernel and parsing it back loses only its source locations.

mod literal;
mod parse;
mod print;

pub use parse::ParseError;
pub(crate) use print::Printer;
use rocke_arch::Access;

/// The number after `rir` at the top of a file.
pub const FORMAT_VERSION: u32 = 1;

const ACCESS_WORDS: [(&str, Access); 3] = [
    ("read", Access::Read),
    ("write", Access::Write),
    ("read_write", Access::ReadWrite),
];

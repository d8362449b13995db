//! The text of inline assembly, and the places in it that stand for operands.

use crate::template::{self, Piece};
use crate::{Inst, Kernel, Type};

/// The text of an `asm` instruction, split at its operands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AsmTemplate<'a> {
    /// The text, in order.
    pub pieces: Vec<AsmPiece<'a>>,
    /// For the result and then each operand, whether it is in scalar registers.
    pub is_scalar: Vec<bool>,
}

/// Part of an [`AsmTemplate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsmPiece<'a> {
    /// Text that goes to the assembler as it is.
    Text(&'a str),
    /// The registers of the result or of an operand.
    Registers(usize),
}

impl<'a> AsmTemplate<'a> {
    /// Reads the text of `inst`, which is an `asm`, or says what is wrong with it.
    pub fn of(kernel: &'a Kernel, inst: &Inst) -> Result<Self, String> {
        let text = kernel.symbol(inst.imms[0]);
        if let Some(control) = text
            .chars()
            .find(|c| c.is_control() && !c.is_ascii_whitespace())
        {
            return Err(format!("assembly cannot hold the character {control:?}"));
        }
        let types: Vec<_> = inst
            .results
            .iter()
            .chain(&inst.args)
            .map(|&value| kernel.ty(value))
            .collect();
        let mut pieces = Vec::new();
        let mut named_scalar = vec![None; types.len()];
        for piece in template::split(text, "assembly")? {
            let name = match piece {
                Piece::Place(name) => name,
                Piece::Text(text) => {
                    pieces.push(AsmPiece::Text(text));
                    continue;
                }
            };
            let (number, is_scalar) = name
                .strip_suffix(":s")
                .map_or((name, false), |number| (number, true));
            let index = number.parse().ok().filter(|&index: &usize| index < types.len()).ok_or_else(|| {
                let count = types.len();
                format!("`{{{name:.20}}}` is none of the {count} values of this assembly, which count from `{{0}}`")
            })?;
            if is_scalar && !matches!(types[index], Type::Buffer) && types[index].bytes() != 4 {
                return Err(format!(
                    "`{{{name}}}` is {}, but a scalar register takes 32 bits",
                    types[index]
                ));
            }
            if named_scalar[index].replace(is_scalar) == Some(!is_scalar) {
                return Err(format!(
                    "this assembly has both `{{{index}}}` and `{{{index}:s}}`: pass the value twice"
                ));
            }
            pieces.push(AsmPiece::Registers(index));
        }
        let is_scalar = types
            .iter()
            .zip(named_scalar)
            .map(|(&ty, named)| ty == Type::Buffer || named == Some(true));
        Ok(AsmTemplate {
            pieces,
            is_scalar: is_scalar.collect(),
        })
    }
}

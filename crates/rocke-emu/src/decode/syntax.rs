//! Splits LLVM's text for one instruction into a mnemonic, operands and modifiers.
//!
//! Decoders take what they understand. Whatever is left over makes the instruction unsupported, so no modifier
//! is ever ignored by accident.

use std::collections::VecDeque;

use super::Decoded;
use crate::memory::{LDS_APERTURE, SCRATCH_APERTURE};
use crate::registers::{EXEC, M0, SCC, TTMP, VCC};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value {
    Scalar {
        first: u8,
        count: u8,
    },
    Vector {
        first: u16,
        count: u8,
        accumulator: bool,
    },
    /// A number printed in decimal: an inline constant, or an immediate field.
    Integer(i64),
    /// A number printed in hexadecimal.
    Literal(u64),
    Float(f64),
    Null,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Operand {
    pub value: Value,
    /// The `.h` of a 16-bit register.
    pub high_half: bool,
    pub neg: bool,
    pub abs: bool,
    pub sext: bool,
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self {
            value,
            high_half: false,
            neg: false,
            abs: false,
            sext: false,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Line<'a> {
    pub mnemonic: &'a str,
    pub operands: VecDeque<Operand>,
    /// `name`, `name:value` and `name(value)`.
    modifiers: Vec<(&'a str, &'a str)>,
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut depth = 0;
        let separates = |c: char| {
            depth += i32::from(matches!(c, '(' | '[')) - i32::from(matches!(c, ')' | ']'));
            depth == 0 && (c == ',' || c.is_whitespace())
        };
        let mut tokens = text.split(separates).filter(|token| !token.is_empty());
        let mnemonic = tokens.next().unwrap_or_default();
        let mut line = Self {
            mnemonic,
            operands: VecDeque::new(),
            modifiers: Vec::new(),
        };
        for token in tokens {
            match operand(token) {
                Some(operand) => line.operands.push_back(operand),
                None => line.modifiers.push(modifier(token)),
            }
        }
        line
    }

    pub fn operand(&mut self) -> Decoded<Operand> {
        self.operands
            .pop_front()
            .ok_or_else(|| "these operands".into())
    }

    /// Takes the next operand if it is `off` or `null`.
    pub fn absent(&mut self) -> bool {
        self.operands
            .pop_front_if(|operand| matches!(operand.value, Value::Off | Value::Null))
            .is_some()
    }

    pub fn immediate(&mut self) -> Decoded<i64> {
        match self.operand()?.value {
            Value::Integer(value) => Ok(value),
            Value::Literal(value) => Ok(value as i64),
            _ => Err("these operands".into()),
        }
    }

    pub fn take(&mut self, name: &str) -> Option<&'a str> {
        let at = self
            .modifiers
            .iter()
            .position(|modifier| modifier.0 == name)?;
        Some(self.modifiers.remove(at).1)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.take(name).is_some()
    }

    pub fn number(&mut self, name: &str) -> Decoded<Option<i64>> {
        self.take(name).map(number).transpose()
    }

    /// A modifier such as `op_sel:[0,1]`.
    pub fn list(&mut self, name: &str) -> Decoded<Option<Vec<i64>>> {
        self.take(name)
            .map(|list| {
                list.trim_matches(['[', ']'])
                    .split(',')
                    .map(number)
                    .collect()
            })
            .transpose()
    }

    /// A list of zeros and ones, as a function of the position.
    pub fn switches(
        &mut self,
        name: &str,
        default: bool,
    ) -> Decoded<impl Fn(usize) -> bool + use<>> {
        let list = self.list(name)?.unwrap_or_default();
        Ok(move |at: usize| list.get(at).map_or(default, |&switch| switch != 0))
    }

    /// Drops everything, for an instruction that has no effect whatever it says.
    pub fn discard(&mut self) {
        self.operands.clear();
        self.modifiers.clear();
    }

    pub fn finish(&self) -> Decoded<()> {
        match self.modifiers.first() {
            Some((name, _)) => Err(format!("`{name}`")),
            None if self.operands.is_empty() => Ok(()),
            None => Err("these operands".into()),
        }
    }
}

pub(crate) fn number(text: &str) -> Decoded<i64> {
    let text = text.trim();
    let (sign, digits) = text
        .strip_prefix('-')
        .map_or((1, text), |digits| (-1, digits));
    let magnitude = digits
        .strip_prefix("0x")
        .map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    magnitude
        .map(|magnitude| (magnitude as i64).wrapping_mul(sign))
        .map_err(|_| format!("`{text}`"))
}

pub(crate) fn inside<'a>(text: &'a str, open: &str, close: char) -> Option<&'a str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

fn modifier(token: &str) -> (&str, &str) {
    let (name, rest) = token.split_at(token.find([':', '(']).unwrap_or(token.len()));
    (
        name,
        rest.strip_prefix(':')
            .or_else(|| inside(rest, "(", ')'))
            .unwrap_or(rest),
    )
}

fn operand(token: &str) -> Option<Operand> {
    if let Some(value) = value(token) {
        Some(value.into())
    } else if let Some(inner) = token
        .strip_prefix('-')
        .or_else(|| inside(token, "neg(", ')'))
    {
        Some(Operand {
            neg: true,
            ..operand(inner)?
        })
    } else if let Some(inner) = inside(token, "|", '|') {
        Some(Operand {
            abs: true,
            ..operand(inner)?
        })
    } else if let Some(inner) = inside(token, "sext(", ')') {
        Some(Operand {
            sext: true,
            ..operand(inner)?
        })
    } else if let Some(inner) = token.strip_suffix(".h") {
        Some(Operand {
            high_half: true,
            ..operand(inner)?
        })
    } else {
        operand(
            token
                .strip_suffix(".l")
                .or_else(|| inside(token, "lit(", ')'))?,
        )
    }
}

fn value(token: &str) -> Option<Value> {
    let scalar = |first, count| Some(Value::Scalar { first, count });
    match token {
        "null" => return Some(Value::Null),
        "off" => return Some(Value::Off),
        "m0" => return scalar(M0, 1),
        "src_scc" => return scalar(SCC, 1),
        "src_shared_base" => return Some(Value::Integer(LDS_APERTURE as i64)),
        "src_private_base" => return Some(Value::Integer(SCRATCH_APERTURE as i64)),
        _ => {}
    }
    for (name, first) in [("vcc", VCC), ("exec", EXEC), ("flat_scratch", 102)] {
        match token.strip_prefix(name) {
            Some("") => return scalar(first, 2),
            Some("_lo") => return scalar(first, 1),
            Some("_hi") => return scalar(first + 1, 1),
            _ => {}
        }
    }
    if token
        .trim_start_matches('-')
        .starts_with(|c: char| c.is_ascii_digit())
    {
        return match number(token) {
            Ok(value) if token.starts_with("0x") => Some(Value::Literal(value as u64)),
            Ok(value) => Some(Value::Integer(value)),
            Err(_) => token.parse().ok().map(Value::Float),
        };
    }
    let (file, range) = token.split_at(token.find(|c: char| !c.is_ascii_alphabetic())?);
    let (first, last) =
        inside(range, "[", ']').map_or(Some((range, range)), |range| range.split_once(':'))?;
    let (first, last) = (first.parse::<u8>().ok()?, last.parse::<u8>().ok()?);
    let count = last.checked_sub(first)?.checked_add(1)?;
    match file {
        "s" if last < VCC => scalar(first, count),
        "ttmp" if last < 16 => scalar(TTMP + first, count),
        "v" | "a" => Some(Value::Vector {
            first: first.into(),
            count,
            accumulator: file == "a",
        }),
        _ => None,
    }
}

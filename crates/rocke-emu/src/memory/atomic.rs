//! What each atomic instruction does to the value in memory.

use half::{bf16, f16};

use crate::alu::float::{Float, Nans};
use crate::alu::value::Lane;

#[derive(Clone, Copy)]
pub(super) struct Atomic {
    rule: Rule,
    pub bytes: u32,
}

#[derive(Clone, Copy)]
enum Rule {
    /// Takes the old value and the operand.
    Plain(fn(u64, u64) -> u64),
    CompareSwap,
    MaskOr,
}

fn add<T: Float>(old: u64, data: u64) -> u64 {
    (T::with_bits(old) + T::with_bits(data)).bits()
}

fn add_pairs<T: Lane + std::ops::Add<Output = T>>(old: u64, data: u64) -> u64 {
    let half =
        |shift: u32| (T::with_bits(old >> shift) + T::with_bits(data >> shift)).bits() << shift;
    half(0) | half(16)
}

fn pick<T: Float, const GREATER: bool>(old: u64, data: u64) -> u64 {
    Nans::Ignore
        .pick(GREATER, T::with_bits(old), T::with_bits(data))
        .bits()
}

impl Atomic {
    /// Reads a mnemonic that has lost its family and `atomic_`, such as `smax_x2` or `max_rtn_i64`.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.replace("_rtn", "").replace("_num", "");
        let (stem, ty) = match name.rsplit_once('_') {
            Some((stem, "x2")) => (stem, "b64"),
            Some(split) => split,
            None => (name.as_str(), "b32"),
        };
        let bytes = if ty.ends_with("64") { 8 } else { 4 };
        let class = if matches!(stem, "smin" | "smax") {
            "i"
        } else {
            ty.trim_end_matches(|c: char| c.is_ascii_digit())
        };
        let rule = Rule::Plain(match (stem, class, bytes) {
            ("cmpswap" | "cmpst" | "cmpstore", "b", _) => {
                return Some(Self {
                    rule: Rule::CompareSwap,
                    bytes,
                });
            }
            ("mskor", ..) => {
                return Some(Self {
                    rule: Rule::MaskOr,
                    bytes,
                });
            }
            ("add", "f", 4) => add::<f32>,
            ("add", "f", _) => add::<f64>,
            ("min", "f", 4) => pick::<f32, false>,
            ("min", "f", _) => pick::<f64, false>,
            ("max", "f", 4) => pick::<f32, true>,
            ("max", "f", _) => pick::<f64, true>,
            ("pk_add", "f", _) => add_pairs::<f16>,
            ("pk_add", "bf", _) => add_pairs::<bf16>,
            ("min" | "smin", "i", 4) => |old, data| (old as i32).min(data as i32) as u64,
            ("min" | "smin", "i", _) => |old, data| (old as i64).min(data as i64) as u64,
            ("max" | "smax", "i", 4) => |old, data| (old as i32).max(data as i32) as u64,
            ("max" | "smax", "i", _) => |old, data| (old as i64).max(data as i64) as u64,
            ("min" | "umin", ..) => u64::min,
            ("max" | "umax", ..) => u64::max,
            ("swap" | "wrxchg" | "storexchg", ..) => |_, data| data,
            ("add", ..) => u64::wrapping_add,
            ("sub", ..) => u64::wrapping_sub,
            ("rsub", ..) => |old, data| data.wrapping_sub(old),
            ("csub" | "sub_clamp", ..) => u64::saturating_sub,
            ("cond_sub", ..) => |old, data| old.checked_sub(data).unwrap_or(old),
            ("and", ..) => |old, data| old & data,
            ("or", ..) => |old, data| old | data,
            ("xor", ..) => |old, data| old ^ data,
            ("inc", ..) => |old, data| if old >= data { 0 } else { old + 1 },
            ("dec", ..) => |old, data| {
                if old == 0 || old > data {
                    data
                } else {
                    old - 1
                }
            },
            _ => return None,
        });
        Some(Self { rule, bytes })
    }

    pub fn has_second_operand(self) -> bool {
        !matches!(self.rule, Rule::Plain(_))
    }

    pub fn is_compare_swap(self) -> bool {
        matches!(self.rule, Rule::CompareSwap)
    }

    /// The new value. A 32-bit atomic takes its values extended with zeros.
    pub fn apply(self, old: u64, data: u64, second: u64) -> u64 {
        match self.rule {
            Rule::Plain(rule) => rule(old, data),
            Rule::CompareSwap if old == second => data,
            Rule::CompareSwap => old,
            Rule::MaskOr => old & !data | second,
        }
    }
}

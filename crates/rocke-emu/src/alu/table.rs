//! What each vector operation computes in one lane, for every generation.
//!
//! To add an instruction, add a row under its mnemonic, less the `v_` and the encoding suffix. The closure's
//! types give the operands' widths, constants, modifiers and denormal handling; a `bool` is a bit of a lane mask.
//! The packed, dual-issue, DPP, SDWA and scalar forms all come from the same row.

use half::{bf16, f16};
use rocke_arch::{Caps, MatrixAccuracy, Scalar};

use super::float::{self, Float, Nans};
use super::value::{Lane, LaneId, Operation, Ty, op};
use crate::decode::{Decoded, Decoder, Traits, UNKNOWN};
use crate::registers::{Mode, join};

/// The operation called `name`. An integer operation takes the `clamp` modifier here, as it changes the result.
pub(super) fn lookup(decoder: &mut Decoder, name: &str) -> Decoded<Operation> {
    let name = name.replace("_nc_", "_");
    let (stem, ty) = name.rsplit_once('_').ok_or(UNKNOWN)?;
    let by_type = match ty {
        "f16" => floating::<f16>(decoder, stem),
        "f32" => floating::<f32>(decoder, stem),
        "f64" => floating::<f64>(decoder, stem),
        "b16" | "u16" | "i16" | "b32" | "u32" | "i32" => integer(decoder, stem, ty)?,
        "b64" | "u64" | "i64" => long(stem, ty == "i64"),
        _ => None,
    };
    if let Some(operation) = by_type
        .or_else(|| conversion(decoder, &name))
        .or_else(|| other(&name))
    {
        return Ok(operation);
    }
    dot(decoder, &name)
}

/// Which of less, equal, greater and unordered make a comparison true.
pub(super) fn predicate(name: &str) -> Option<[bool; 4]> {
    let truth = match name {
        "f" => 0,
        "lt" => 1,
        "eq" => 2,
        "le" => 3,
        "gt" => 4,
        "lg" | "ne" => 5,
        "ge" => 6,
        "o" => 7,
        "u" => 8,
        "t" | "tru" => 15,
        _ => return Some(predicate(name.strip_prefix('n')?)?.map(|holds| !holds)),
    };
    Some([1, 2, 4, 8].map(|bit| truth & bit != 0))
}

fn compare<T: Lane + PartialOrd>(stem: &str) -> Option<Operation> {
    let [less, equal, greater, unordered] = predicate(stem.strip_prefix("cmp_")?)?;
    Some(op(move |a: T, b: T| {
        let (lt, eq, gt) = (a < b, a == b, a > b);
        lt & less | eq & equal | gt & greater | !(lt | eq | gt) & unordered
    }))
}

fn floating<T: Float>(decoder: &mut Decoder, stem: &str) -> Option<Operation> {
    let unary = |function: fn(f64) -> f64| op(move |a: T| T::narrow(function(a.wide())));
    let mut transcendental = |function: fn(f64) -> f64, flushes: bool| {
        decoder.traits |= Traits::TRANSCENDENTAL;
        let flush = move |x: T| {
            if flushes && T::TY == Ty::F32 {
                x.flushed()
            } else {
                x
            }
        };
        op(move |a: T| flush(T::narrow(function(flush(a).wide()))))
    };
    Some(match stem {
        "add" => op(|a: T, b: T| a + b),
        "sub" => op(|a: T, b: T| a - b),
        "subrev" => op(|a: T, b: T| b - a),
        "mul" => op(|a: T, b: T| a * b),
        "fma" => op(|a: T, b: T, c: T| a.fma(b, c)),
        "mad" => {
            op(|a: T, b: T, c: T| ((a.flushed() * b.flushed()).flushed() + c.flushed()).flushed())
        }
        "floor" => unary(f64::floor),
        "ceil" => unary(f64::ceil),
        "trunc" => unary(f64::trunc),
        "rndne" => unary(f64::round_ties_even),
        "fract" => op(float::fract::<T>),
        "ldexp" => op(|a: T, b: T::Exponent| a.ldexp(b.into())),
        "frexp_mant" => unary(|x| libm::frexp(x).0),
        "frexp_exp_i16" | "frexp_exp_i32" => {
            op(|a: T| T::Exponent::with_bits(libm::frexp(a.wide()).1 as u64))
        }
        "rcp" | "rcp_iflag" => transcendental(f64::recip, true),
        "rsq" => transcendental(|x| x.sqrt().recip(), true),
        "sqrt" => transcendental(f64::sqrt, true),
        "exp" => transcendental(f64::exp2, true),
        "log" => transcendental(f64::log2, true),
        "sin" => transcendental(float::sin_turns, false),
        "cos" => transcendental(float::cos_turns, false),
        "div_scale" => op(float::div_scale::<T>),
        "div_fixup" => op(float::div_fixup::<T>),
        "div_fmas" => {
            decoder.traits |= Traits::DIV_FMAS;
            op(float::div_fmas::<T>).keeping_subnormal_inputs()
        }
        "cmp_class" => {
            op(|a: T, classes: u16| classes >> float::class(a) & 1 == 1).keeping_subnormal_inputs()
        }
        _ => return compare::<T>(stem).or_else(|| extremum::<T>(decoder.machine.mode, stem)),
    })
}

fn extremum<T: Float>(mode: Mode, stem: &str) -> Option<Operation> {
    let (stem, nans) = match stem.strip_suffix("_num") {
        Some(stem) => (stem.into(), Nans::Ignore),
        None if stem.contains("imum") => (stem.replace("imum", ""), Nans::Propagate),
        None => (
            stem.into(),
            if mode.0 & Mode::IEEE == 0 {
                Nans::Ignore
            } else {
                Nans::IgnoreQuiet
            },
        ),
    };
    let (first, second) = (
        stem.starts_with("max"),
        stem.ends_with("max") || stem == "max3",
    );
    Some(match stem.as_str() {
        "min" | "max" => op(move |a: T, b: T| nans.pick(first, a, b)),
        "min3" | "max3" | "minmax" | "maxmin" => {
            op(move |a: T, b: T, c: T| nans.pick(second, nans.pick(first, a, b), c))
        }
        "med3" => op(move |a: T, b: T, c: T| nans.median(a, b, c)),
        _ => return None,
    })
}

/// Operations on 16 or 32 bits. The narrow ones run at 32 bits on extended operands.
fn integer(decoder: &mut Decoder, stem: &str, ty: &str) -> Decoded<Option<Operation>> {
    let (signed, bits) = (
        ty.starts_with('i'),
        if ty.ends_with("16") { 16 } else { 32 },
    );
    let shift = bits - 1;
    // Flipping the sign bit lets unsigned comparisons order signed numbers.
    let bias = u32::from(signed) << 31;
    let pick = move |greater: bool, a: u32, b: u32| {
        if (a ^ bias > b ^ bias) == greater {
            a
        } else {
            b
        }
    };
    let (first, second) = (
        stem.starts_with("max"),
        stem.ends_with("max") || stem == "max3",
    );
    let extend = move |x: u32| i64::from(x ^ bias) - i64::from(bias);
    let least = -(i64::from(signed) << shift);
    let saturate = move |x: i64| x.clamp(least, least + (1 << bits) - 1) as u32;
    let clamp = matches!(stem, "add" | "sub" | "subrev" | "mad") && decoder.line.flag("clamp");

    let mut operation = match stem {
        "add" if clamp => op(move |a, b| saturate(extend(a) + extend(b))),
        "sub" if clamp => op(move |a, b| saturate(extend(a) - extend(b))),
        "subrev" if clamp => op(move |a, b| saturate(extend(b) - extend(a))),
        "mad" if clamp => {
            op(move |a, b, c| saturate(extend(a).wrapping_mul(extend(b)) + extend(c)))
        }
        "add" => op(u32::wrapping_add),
        "sub" => op(u32::wrapping_sub),
        "subrev" => op(|a: u32, b: u32| b.wrapping_sub(a)),
        "mul_lo" => op(u32::wrapping_mul),
        "mul_hi" => op(move |a, b| (extend(a).wrapping_mul(extend(b)) >> 32) as u32),
        "mad" => op(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c)),
        "min" | "max" => op(move |a, b| pick(first, a, b)),
        "min3" | "max3" | "minmax" | "maxmin" => {
            op(move |a, b, c| pick(second, pick(first, a, b), c))
        }
        "med3" => {
            op(move |a, b, c| pick(true, pick(false, a, b), pick(false, pick(true, a, b), c)))
        }
        "mov" | "accvgpr_read" | "accvgpr_write" | "accvgpr_mov" | "movrels" | "movreld" => {
            op(|a: u32| a)
        }
        "cndmask" => op(|a: u32, b: u32, take_b: bool| if take_b { b } else { a }),
        "not" => op(|a: u32| !a),
        "and" => op(|a: u32, b: u32| a & b),
        "or" => op(|a: u32, b: u32| a | b),
        "xor" => op(|a: u32, b: u32| a ^ b),
        "xnor" => op(|a: u32, b: u32| !(a ^ b)),
        "lshlrev" => op(move |a: u32, b: u32| b.wrapping_shl(a & shift)),
        "lshrrev" => op(move |a: u32, b: u32| b.wrapping_shr(a & shift)),
        "ashrrev" => op(move |a: u32, b: i32| b.wrapping_shr(a & shift)),
        "bitop3" => {
            let truth = decoder.line.number("bitop3")?.unwrap_or(0);
            let row: [u32; 8] = std::array::from_fn(|row| (truth >> row & 1).wrapping_neg() as u32);
            op(move |a, b, c| {
                let given_a = |at: usize| {
                    mux(
                        b,
                        mux(c, row[at + 3], row[at + 2]),
                        mux(c, row[at + 1], row[at]),
                    )
                };
                mux(a, given_a(4), given_a(0))
            })
        }
        _ => match if signed {
            compare::<i32>(stem)
        } else {
            compare::<u32>(stem)
        } {
            Some(operation) => operation,
            None => return Ok(None),
        },
    };
    if bits == 16 {
        for ty in operation
            .inputs
            .iter_mut()
            .chain(&mut operation.value)
            .filter(|ty| **ty != Ty::Mask)
        {
            *ty = if signed { Ty::I16 } else { Ty::U16 };
        }
    }
    Ok(Some(operation))
}

#[inline(always)]
fn mux(select: u32, ones: u32, zeros: u32) -> u32 {
    select & ones | !select & zeros
}

fn long(stem: &str, signed: bool) -> Option<Operation> {
    Some(match stem {
        "mov" => op(|a: u64| a),
        "lshlrev" => op(|a: u32, b: u64| b.wrapping_shl(a)),
        "lshrrev" => op(|a: u32, b: u64| b.wrapping_shr(a)),
        "ashrrev" => op(|a: u32, b: i64| b.wrapping_shr(a)),
        "lshl_add" => op(|a: u64, b: u32, c: u64| (a << (b & 7)).wrapping_add(c)),
        _ if signed => return compare::<i64>(stem),
        _ => return compare::<u64>(stem),
    })
}

fn conversion(decoder: &Decoder, name: &str) -> Option<Operation> {
    let name = name.strip_prefix("cvt_")?;
    let fp8 = match (
        name.contains("fp8"),
        decoder.machine.arch.has(Caps::FP8_FNUZ),
    ) {
        (true, true) => Scalar::F8E4M3Fnuz,
        (true, false) => Scalar::F8E4M3,
        (false, true) => Scalar::F8E5M2Fnuz,
        (false, false) => Scalar::F8E5M2,
    };
    let from_fp8 = move |bits: u16| fp8.decode(bits.into()) as f32;
    let halves = |low: u16, high: u16| u32::from(high) << 16 | u32::from(low);
    let to_i16 = |x: i32| x.clamp(i16::MIN.into(), i16::MAX.into()) as u16;
    Some(match name {
        "f32_f16" => op(float::widen),
        "hi_f32_f16" => op(|a: [f16; 2]| a[1].to_f32()),
        "f32_bf16" => op(bf16::to_f32),
        "f32_f64" => op(|a: f64| a as f32),
        "f32_i32" => op(|a: i32| a as f32),
        "f32_u32" => op(|a: u32| a as f32),
        "f16_f32" => op(f16::from_f32),
        "f16_i16" => op(|a: i16| f16::from_f32(a.into())),
        "f16_u16" => op(|a: u16| f16::from_f32(a.into())),
        "f64_f32" => op(|a: f32| f64::from(a)),
        "f64_i32" => op(|a: i32| f64::from(a)),
        "f64_u32" => op(|a: u32| f64::from(a)),
        "i32_f32" => op(|a: f32| a as i32),
        "u32_f32" => op(|a: f32| a as u32),
        "i32_f64" => op(|a: f64| a as i32),
        "u32_f64" => op(|a: f64| a as u32),
        "i16_f16" => op(|a: f16| a.to_f32() as i16),
        "u16_f16" => op(|a: f16| a.to_f32() as u16),
        "i32_i16" => op(|a: i16| i32::from(a)),
        "u32_u16" => op(|a: u16| u32::from(a)),
        "flr_i32_f32" | "floor_i32_f32" => op(|a: f32| a.floor() as i32),
        "rpi_i32_f32" | "nearest_i32_f32" => op(|a: f32| (a + 0.5).floor() as i32),
        "pk_f16_f32" => op(|a: f32, b: f32| [a, b].map(f16::from_f32)),
        "pk_bf16_f32" => op(|a: f32, b: f32| [a, b].map(bf16::from_f32)),
        "pkrtz_f16_f32" | "pk_rtz_f16_f32" => {
            op(|a: f32, b: f32| [a, b].map(float::f16_toward_zero))
        }
        "pk_i16_f32" => op(move |a: f32, b: f32| halves(a as i16 as u16, b as i16 as u16)),
        "pk_u16_f32" => op(move |a: f32, b: f32| halves(a as u16, b as u16)),
        "pk_i16_i32" => op(move |a, b| halves(to_i16(a), to_i16(b))),
        "pk_u16_u32" => {
            op(move |a: u32, b: u32| halves(a.min(0xffff) as u16, b.min(0xffff) as u16))
        }
        "f32_fp8" | "f32_bf8" => op(from_fp8),
        "pk_f32_fp8" | "pk_f32_bf8" => {
            op(move |a: u16| join(from_fp8(a).to_bits(), from_fp8(a >> 8).to_bits()))
        }
        "pk_fp8_f32" | "pk_bf8_f32" => {
            op(move |a: f32, b: f32| (fp8.encode(b.into()) << 8 | fp8.encode(a.into())) as u16)
        }
        _ => {
            let byte: u32 = name.strip_prefix("f32_ubyte")?.parse().ok()?;
            op(move |a: u32| f32::from(a.wrapping_shr(8 * byte) as u8))
        }
    })
}

fn other(name: &str) -> Option<Operation> {
    let u24 = |x: u32| u64::from(x & 0xff_ffff);
    let i24 = |x: i32| i64::from(x << 8 >> 8);
    let below = |width: u32| 1u32.wrapping_shl(width) - 1;
    let or_none = |found: bool, position: u32| if found { position } else { u32::MAX };
    let zero_wins = |a: f32, b: f32| {
        if a == 0.0 || b == 0.0 {
            (0.0, 0.0)
        } else {
            (a, b)
        }
    };
    Some(match name {
        "add_co_u32" => op(u32::overflowing_add),
        "sub_co_u32" => op(u32::overflowing_sub),
        "subrev_co_u32" => op(|a: u32, b: u32| b.overflowing_sub(a)),
        "addc_co_u32" | "add_co_ci_u32" => op(u32::carrying_add),
        "subb_co_u32" | "sub_co_ci_u32" => op(u32::borrowing_sub),
        "subbrev_co_u32" | "subrev_co_ci_u32" => {
            op(|a: u32, b: u32, c: bool| b.borrowing_sub(a, c))
        }
        "add3_u32" => op(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "add_lshl_u32" => op(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c)),
        "lshl_add_u32" => op(|a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c)),
        "lshl_or_b32" => op(|a: u32, b: u32, c: u32| a.wrapping_shl(b) | c),
        "and_or_b32" => op(|a: u32, b: u32, c: u32| a & b | c),
        "or3_b32" => op(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => op(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "xad_u32" => op(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "sad_u32" => op(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "sad_u8" => op(|a: u32, b: u32, c: u32| {
            let differences = a
                .to_le_bytes()
                .into_iter()
                .zip(b.to_le_bytes())
                .map(|(a, b)| a.abs_diff(b));
            differences.fold(c, |sum, difference| sum.wrapping_add(difference.into()))
        }),
        "mul_u32_u24" => op(move |a, b| (u24(a) * u24(b)) as u32),
        "mul_i32_i24" => op(move |a, b| (i24(a) * i24(b)) as i32),
        "mul_hi_u32_u24" => op(move |a, b| ((u24(a) * u24(b)) >> 32) as u32),
        "mul_hi_i32_i24" => op(move |a, b| ((i24(a) * i24(b)) >> 32) as i32),
        "mad_u32_u24" => op(move |a, b, c: u32| c.wrapping_add((u24(a) * u24(b)) as u32)),
        "mad_i32_i24" => op(move |a, b, c: i32| c.wrapping_add((i24(a) * i24(b)) as i32)),
        "mad_u32_u16" => op(|a: u16, b: u16, c: u32| c.wrapping_add(u32::from(a) * u32::from(b))),
        "mad_i32_i16" => op(|a: i16, b: i16, c: i32| c.wrapping_add(i32::from(a) * i32::from(b))),
        "mad_u64_u32" | "mad_co_u64_u32" => {
            op(|a: u32, b: u32, c: u64| c.overflowing_add(u64::from(a) * u64::from(b)))
        }
        "mad_i64_i32" | "mad_co_i64_i32" => op(|a: i32, b: i32, c: i64| {
            let sum = i128::from(a) * i128::from(b) + i128::from(c);
            (sum as i64, sum < 0)
        }),
        "bfe_u32" => op(move |a: u32, b: u32, c| a.wrapping_shr(b) & below(c)),
        "bfe_i32" => op(|a: i32, b: u32, c: u32| match c & 31 {
            0 => 0,
            width => a.wrapping_shr(b) << (32 - width) >> (32 - width),
        }),
        "bfi_b32" => op(mux),
        "bfm_b32" => op(move |a, b: u32| below(a).wrapping_shl(b)),
        "bfrev_b32" => op(u32::reverse_bits),
        "bcnt_u32_b32" => op(|a: u32, b: u32| b.wrapping_add(a.count_ones())),
        "ffbh_u32" | "clz_i32_u32" => op(move |a: u32| or_none(a != 0, a.leading_zeros())),
        "ffbl_b32" | "ctz_i32_b32" => op(move |a: u32| or_none(a != 0, a.trailing_zeros())),
        "ffbh_i32" | "cls_i32" => {
            op(move |a: i32| or_none(a != a >> 31, (a ^ a >> 31).leading_zeros()))
        }
        "mbcnt_lo_u32_b32" | "mbcnt_hi_u32_b32" => {
            let half = if name.contains("hi") { 32 } else { 0 };
            op(move |a: u32, b: u32, LaneId(lane)| {
                b.wrapping_add((u64::from(a) << half & ((1 << lane) - 1)).count_ones())
            })
        }
        "alignbit_b32" => op(|a: u32, b: u32, c: u16| (join(b, a) >> (c & 31)) as u32),
        "alignbyte_b32" => op(|a: u32, b: u32, c: u16| (join(b, a) >> (8 * (c & 3))) as u32),
        "perm_b32" => op(|a: u32, b: u32, c: u32| {
            u32::from_le_bytes(c.to_le_bytes().map(|select| match select {
                0..8 => (join(b, a) >> (8 * select)) as u8,
                8..12 => ((join(b, a) >> (16 * (select - 8) + 8)) as i8 >> 7) as u8,
                12 => 0,
                _ => 0xff,
            }))
        }),
        "pack_b32_f16" => op(|a: f16, b: f16| [a, b]),
        "sat_pk_u8_i16" => {
            op(|a: i32| ((a >> 16).clamp(0, 255) << 8 | (a << 16 >> 16).clamp(0, 255)) as u16)
        }
        "ashr_pk_i8_i32" | "ashr_pk_u8_i32" => {
            let least = if name.contains("i8") { -128 } else { 0 };
            let byte = move |x: i32, shift: u32| {
                u16::from(x.wrapping_shr(shift).clamp(least, least + 255) as u8)
            };
            op(move |a, b, shift| byte(b, shift) << 8 | byte(a, shift))
        }
        "mul_legacy_f32" | "mul_dx9_zero_f32" => op(move |a, b| {
            let (a, b) = zero_wins(a, b);
            a * b
        }),
        "fma_dx9_zero_f32" => op(move |a, b, c: f32| {
            let (a, b) = zero_wins(a, b);
            a.mul_add(b, c)
        }),
        "trig_preop_f64" => op(float::trig_preop),
        "fma_mix_f32" => op(f32::mul_add),
        "fma_mixlo_f16" | "fma_mixhi_f16" => {
            op(|a: f32, b: f32, c: f32| f16::from_f32(a.mul_add(b, c)))
        }
        _ => return None,
    })
}

/// As in a packed instruction, modifiers pick and negate the half that each product takes. On the
/// addend, `neg_hi` takes the absolute value.
fn dot2_f32(decoder: &mut Decoder, elem: Scalar) -> Decoded<Operation> {
    let mut switches = |name, default| {
        decoder
            .line
            .switches(name, default)
            .map(|on| [0, 1, 2].map(on))
    };
    let takes_high = [switches("op_sel", false)?, switches("op_sel_hi", true)?];
    let negates = [switches("neg_lo", false)?, switches("neg_hi", false)?];
    let flushes = MatrixAccuracy::of(decoder.machine.arch, elem).flushes_f16;
    let least_kept = if flushes {
        f16::MIN_POSITIVE.into()
    } else {
        0.0
    };
    let negate_if = |negates: bool, x: f64| if negates { -x } else { x };
    let sum = move |pairs: [[f64; 2]; 2], c: f32| {
        let factor = |product: usize, operand: usize| {
            let x = pairs[operand][usize::from(takes_high[product][operand])];
            negate_if(
                negates[product][operand],
                if x.abs() < least_kept { 0.0 } else { x },
            )
        };
        let c = if negates[1][2] { c.abs() } else { c };
        let products = factor(0, 0) * factor(0, 1) + factor(1, 0) * factor(1, 1);
        (products + negate_if(negates[0][2], c.into())) as f32
    };
    Ok(match elem {
        Scalar::F16 => {
            op(move |a: [f16; 2], b: [f16; 2], c| sum([a, b].map(|it| it.map(f64::from)), c))
        }
        _ => op(move |a: [bf16; 2], b: [bf16; 2], c| sum([a, b].map(|it| it.map(f64::from)), c)),
    })
}

fn dot(decoder: &mut Decoder, name: &str) -> Decoded<Operation> {
    decoder.traits |= Traits::DOT;
    let (bits, signed) = match name {
        "dot2_f32_f16" => return dot2_f32(decoder, Scalar::F16),
        "dot2_f32_bf16" => return dot2_f32(decoder, Scalar::Bf16),
        "dot2_f16_f16" => {
            return Ok(op(|a: [f16; 2], b: [f16; 2], c: f16| {
                let product = |half: usize| a[half].to_f64() * b[half].to_f64();
                f16::narrow(product(0) + product(1) + c.to_f64())
            }));
        }
        "dot2_i32_i16" | "dot2_u32_u16" => (16, name.contains('i')),
        "dot4_i32_i8" | "dot4_u32_u8" | "dot4_i32_iu8" => (8, name.contains('i')),
        "dot8_i32_i4" | "dot8_u32_u4" | "dot8_i32_iu4" => (4, name.contains('i')),
        _ => return Err(UNKNOWN.into()),
    };
    let operands_signed = if name.contains("_iu") {
        [0, 1].map(decoder.line.switches("neg_lo", false)?)
    } else {
        [signed; 2]
    };
    let clamp = decoder.line.flag("clamp");
    let field = |x: u32, at: u32, bits: u32, signed: bool| {
        let top = x << (32 - bits - at);
        (if signed {
            i64::from(top as i32)
        } else {
            i64::from(top)
        }) >> (32 - bits)
    };
    Ok(op(move |a: u32, b: u32, c: u32| {
        let product =
            |at| field(a, at, bits, operands_signed[0]) * field(b, at, bits, operands_signed[1]);
        let total =
            field(c, 0, 32, signed) + (0..32).step_by(bits as usize).map(product).sum::<i64>();
        let least = -(i64::from(signed) << 31);
        (if clamp {
            total.clamp(least, least + i64::from(u32::MAX))
        } else {
            total
        }) as u32
    }))
}

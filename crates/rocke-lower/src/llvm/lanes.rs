//! Ops that involve the whole wave.

use rocke_arch::{Arch, Atom, Flavor, Scalar};

use super::syntax::{Elem, Operand, Repr, Ty, i32_const};
use super::writer::Writer;

const FALSE: Operand = Operand {
    ty: Ty::I1,
    repr: Repr::Constant(0),
};
const TRUE: Operand = Operand {
    ty: Ty::I1,
    repr: Repr::Constant(1),
};

pub(super) fn lane_id(out: &mut Writer, arch: Arch) -> Operand {
    let all = i32_const(u32::MAX.into());
    let low = out.call(Ty::I32, "amdgcn.mbcnt.lo", &[all, i32_const(0)]);
    if arch.wave_size() == 32 {
        low
    } else {
        out.call(Ty::I32, "amdgcn.mbcnt.hi", &[all, low])
    }
}

/// Moves any 32 bits with an intrinsic that takes an `i32`.
pub(super) fn as_word(
    out: &mut Writer,
    value: Operand,
    apply: impl FnOnce(&mut Writer, Operand) -> Operand,
) -> Operand {
    let word = out.cast("bitcast", value, Ty::I32);
    let moved = apply(out, word);
    out.cast("bitcast", moved, value.ty)
}

/// A shuffle whose `lane` is the same across the wave, which needs no trip through the LDS crossbar.
pub(super) fn read_lane(out: &mut Writer, word: Operand, lane: Operand) -> Operand {
    out.call(Ty::I32, "amdgcn.readlane", &[word, lane])
}

pub(super) fn shuffle(out: &mut Writer, word: Operand, lane: Operand) -> Operand {
    let address = out.binary("shl", lane, i32_const(2));
    out.call(Ty::I32, "amdgcn.ds.bpermute", &[address, word])
}

/// Picks the cheapest way: DPP rides on an ALU instruction, while the `ds` forms pass through the LDS crossbar.
pub(super) fn shuffle_xor(out: &mut Writer, arch: Arch, word: Operand, mask: u64) -> Operand {
    const ROW_ROTATE_8: u64 = 0x128;
    const ROW_MIRROR: u64 = 0x140;
    const ROW_HALF_MIRROR: u64 = 0x141;
    const ROW_XMASK: u64 = 0x160;
    let selectors = |bits: u64, lanes: std::ops::Range<u64>| {
        lanes
            .enumerate()
            .map(|(field, lane)| (lane ^ mask & 15) << (bits * field as u64))
            .sum::<u64>()
    };
    let (poison, is_rdna) = (Operand::poison(Ty::I32), !arch.isa().is_cdna());
    let control = match mask {
        0..4 => selectors(2, 0..4),
        7 => ROW_HALF_MIRROR,
        8 => ROW_ROTATE_8,
        15 => ROW_MIRROR,
        4..16 if is_rdna => ROW_XMASK + mask,
        16..32 if is_rdna => {
            let [low, high] = [0..8, 8..16].map(|lanes| i32_const(selectors(4, lanes)));
            let moved = out.call(
                Ty::I32,
                "amdgcn.permlanex16",
                &[poison, word, low, high, FALSE, TRUE],
            );
            // LLVM 20 and older sink this instruction into a divergent branch that uses its result, where the
            // lanes that it reads are off. A convergent use, which emits nothing, holds it here.
            return out.value(
                Ty::I32,
                format_args!("call i32 asm \"\", \"=v,0\"({moved:#}) convergent"),
            );
        }
        4..32 => {
            return out.call(
                Ty::I32,
                "amdgcn.ds.swizzle",
                &[word, i32_const(mask << 10 | 0x1f)],
            );
        }
        _ => unreachable!("expanded"),
    };
    let all = i32_const(0xf);
    out.call(
        Ty::I32,
        "amdgcn.update.dpp.i32",
        &[poison, word, i32_const(control), all, all, TRUE],
    )
}

pub(super) fn ballot(out: &mut Writer, arch: Arch, condition: Operand) -> Operand {
    let ty = Ty::one(Elem::Int(arch.wave_size()));
    let bits = out.call(ty, &format!("amdgcn.ballot.{ty}"), &[condition]);
    out.cast("zext", bits, Ty::I64)
}

pub(super) fn matrix(
    out: &mut Writer,
    arch: Arch,
    flavor: &Flavor,
    atom: &Atom,
    args: &[Operand],
) -> Operand {
    let (is_mfma, given, c) = (arch.isa().is_cdna(), args[0].ty, args[2]);
    let ty = match atom.a {
        Scalar::Bf16 if is_mfma && given.len == 8 => given.with(Elem::Bfloat),
        elem if elem.bytes() > 1 => given,
        _ if is_mfma && given.len == 8 => Ty::I64,
        _ => given.as_words(),
    };
    let [a, b] = [args[0], args[1]].map(|operand| out.cast("bitcast", operand, ty));
    if let Some(format) = atom.scaled_format() {
        let (format, low_byte) = (i32_const(format.into()), i32_const(0));
        let name = format!(
            "amdgcn.{}.{words}.{words}",
            atom.intrinsic,
            words = ty.mangled()
        );
        let [of_a, of_b] = scales(out, flavor, [args[3], args[4]]);
        return out.call(
            c.ty,
            &name,
            &[a, b, c, format, format, low_byte, of_a, low_byte, of_b],
        );
    }
    if is_mfma {
        let no_broadcast = i32_const(0);
        return out.call(
            c.ty,
            &format!("amdgcn.{}", atom.intrinsic),
            &[a, b, c, no_broadcast, no_broadcast, no_broadcast],
        );
    }
    let name = format!(
        "amdgcn.{}.{}.{}",
        atom.intrinsic,
        c.ty.mangled(),
        ty.mangled()
    );
    // Integer operands each say that they are signed, and the result that it wraps.
    out.call(
        c.ty,
        &name,
        &if atom.a.is_int() {
            vec![TRUE, a, TRUE, b, c, FALSE]
        } else {
            vec![a, b, c]
        },
    )
}

/// The hardware reads a scale from a VGPR's low byte, but from bits 23 to 30 of an SGPR or a constant, which LLVM
/// before 22 may choose. So it goes in both places. Two constant zeros ask LLVM for the instruction that does not scale.
fn scales(out: &mut Writer, flavor: &Flavor, given: [Operand; 2]) -> [Operand; 2] {
    const BOTH_PLACES: u64 = 1 << 23 | 1;
    const UNREAD_BIT: u64 = 1 << 8;
    if given.iter().all(|scale| scale.repr == Repr::Constant(127)) {
        return [i32_const(0); 2];
    }
    given.map(|scale| match scale.repr {
        Repr::Constant(bits) => scale.like(((bits & 0xff) * BOTH_PLACES) | UNREAD_BIT),
        _ if flavor.predates_llvm22() => {
            let byte = out.binary("and", scale, scale.like(0xff));
            out.binary("mul", byte, scale.like(BOTH_PLACES))
        }
        _ => scale,
    })
}

//! Byte permutes and dot products.

use rocke_arch::{Arch, Caps, Flavor, Isa};
use rocke_ir::Signedness::{self, Signed, Unsigned};

use super::syntax::{Elem, Operand, Repr, Ty};
use super::writer::Writer;

/// The instructions of `arch` that this dialect cannot be sure to name.
///
/// LLVM 19 changed the bf16 dot product's operands from `i16` to `bfloat`, and a flavor does not
/// tell 18 from 19. The other targets that have the instruction need LLVM 19 or newer anyway.
pub(super) fn unreachable_caps(arch: Arch, flavor: &Flavor) -> Caps {
    if arch.isa() == Isa::Rdna3 && flavor.predates_llvm22() {
        Caps::DOT2_BF16
    } else {
        Caps::empty()
    }
}

/// `v_perm_b32` takes the high bytes first, and gives selectors above 7 other meanings.
pub(super) fn permute_bytes(out: &mut Writer, args: &[Operand]) -> Operand {
    const INDEX_BITS: u64 = 0x0707_0707;
    let selector = args[2];
    let selector = match selector.repr {
        Repr::Constant(bits) => selector.like(bits & INDEX_BITS),
        _ => out.binary("and", selector, selector.like(INDEX_BITS)),
    };
    out.call(Ty::I32, "amdgcn.perm", &[args[1], args[0], selector])
}

pub(super) fn dot4(out: &mut Writer, signs: [Signedness; 2], args: &[Operand]) -> Operand {
    let [a, b, c] = [args[0], args[1], args[2]];
    let clamp = flag(false);
    match signs {
        [Signed, Signed] => out.call(Ty::I32, "amdgcn.sdot4", &[a, b, c, clamp]),
        [Unsigned, Unsigned] => out.call(Ty::I32, "amdgcn.udot4", &[a, b, c, clamp]),
        _ => {
            let [a_is_signed, b_is_signed] = signs.map(|sign| flag(sign == Signed));
            out.call(
                Ty::I32,
                "amdgcn.sudot4",
                &[a_is_signed, a, b_is_signed, b, c, clamp],
            )
        }
    }
}

pub(super) fn dot2(out: &mut Writer, args: &[Operand]) -> Operand {
    // bf16 travels as integers.
    let (name, elem) = match args[0].ty.elem {
        Elem::Half => ("amdgcn.fdot2", Elem::Half),
        _ => ("amdgcn.fdot2.f32.bf16", Elem::Bfloat),
    };
    let [a, b] = [args[0], args[1]].map(|pair| out.cast("bitcast", pair, pair.ty.with(elem)));
    let clamp = flag(false);
    out.call(args[2].ty, name, &[a, b, args[2], clamp])
}

fn flag(is_set: bool) -> Operand {
    Operand::constant(Ty::I1, is_set.into())
}

//! Inline assembly.

use rocke_arch::Arch;
use rocke_ir::{AsmPiece, AsmTemplate, Inst, Kernel};

use super::syntax::{Elem, Operand, Ty, escaped, list};
use super::writer::Writer;

pub(super) fn call(
    out: &mut Writer,
    arch: Arch,
    kernel: &Kernel,
    inst: &Inst,
    args: &[Operand],
) -> Option<Operand> {
    let template = AsmTemplate::of(kernel, inst).expect("verified to be well formed");
    let spell = |piece: &AsmPiece<'_>| match piece {
        AsmPiece::Text(text) => text.replace('$', "$$"),
        AsmPiece::Registers(index) => format!("${{{index}}}"),
    };
    // The compiler does not look into the text, so it leaves no wait states after filling a scalar operand.
    let classes = &template.is_scalar[inst.results.len()..];
    let settle = if arch.isa().is_cdna() && classes.contains(&true) {
        "s_nop 4\n"
    } else {
        ""
    };
    let text = settle.to_owned() + &template.pieces.iter().map(spell).collect::<String>();

    // The result gets registers of its own, as the text may write it before it has read every operand.
    let constraints = template
        .is_scalar
        .iter()
        .enumerate()
        .map(|(index, &is_scalar)| {
            format!(
                "{}{},",
                if index < inst.results.len() { "=&" } else { "" },
                if is_scalar { "s" } else { "v" }
            )
        });
    let constraints = constraints.collect::<String>() + "~{memory},~{vcc},~{scc}";
    let args: Vec<_> = args
        .iter()
        .zip(classes)
        .map(|(&arg, &is_scalar)| operand(out, arg, is_scalar))
        .collect();
    let call = format!(
        "asm sideeffect \"{}\", \"{constraints}\"({}) convergent",
        escaped(&text),
        list(args.iter())
    );

    let Some(ty) = inst
        .results
        .first()
        .map(|&result| Ty::from(kernel.ty(result)))
    else {
        out.line(format_args!("call void {call}"));
        return None;
    };
    let result = out.value(
        in_registers(ty),
        format_args!("call {} {call}", in_registers(ty)),
    );
    Some(out.cast(
        if is_pointer(ty) {
            "inttoptr"
        } else {
            "bitcast"
        },
        result,
        ty,
    ))
}

fn is_pointer(ty: Ty) -> bool {
    matches!(ty.elem, Elem::Ptr(_))
}

/// A type of the same size that every register class takes.
fn in_registers(ty: Ty) -> Ty {
    match ty {
        Ty::LDS => Ty::I32,
        Ty::BUFFER => Ty::one(Elem::Int(128)),
        _ if is_pointer(ty) => Ty::I64,
        _ => ty.as_words(),
    }
}

fn operand(out: &mut Writer, value: Operand, is_scalar: bool) -> Operand {
    let bits = out.cast(
        if is_pointer(value.ty) {
            "ptrtoint"
        } else {
            "bitcast"
        },
        value,
        in_registers(value.ty),
    );
    if !is_scalar {
        return bits;
    }
    let words = out.cast("bitcast", bits, bits.ty.as_words());
    let first_lane = |index| {
        let word = out.slice(words, index, 1);
        out.call(Ty::I32, "amdgcn.readfirstlane", &[word])
    };
    let uniform: Vec<_> = (0..words.ty.len).map(first_lane).collect();
    out.concat(&uniform)
}

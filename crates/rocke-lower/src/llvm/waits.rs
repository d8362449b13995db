//! Waits on the counters of unfinished memory operations.

use rocke_arch::{Arch, Isa};
use rocke_ir::Counter;

use super::syntax::{Operand, Ty, i32_const};
use super::writer::Writer;

/// Keeps the compiler from moving memory accesses across this point. It takes no instruction.
pub(super) fn keep_order(out: &mut Writer) {
    out.line(format_args!("fence syncscope(\"singlethread\") acq_rel"));
}

/// LLVM takes a wait for an instruction that touches no memory, so it stands between fences.
pub(super) fn wait(out: &mut Writer, arch: Arch, counter: Counter, pending: u64) {
    keep_order(out);
    match (arch.isa(), counter) {
        (Isa::Rdna4, _) => {
            let name = ["loadcnt", "storecnt", "dscnt", "kmcnt"][counter as usize];
            let pending = if counter == Counter::Scalar {
                pending.min(31)
            } else {
                pending
            };
            out.call_void(
                &format!("amdgcn.s.wait.{name}"),
                &[Operand::constant(Ty::I16, pending)],
            );
        }
        // No intrinsic reaches this one.
        (Isa::Rdna3, Counter::Store) => {
            out.line(format_args!(
                "call void asm sideeffect \"s_waitcnt_vscnt null, {pending}\", \"\"()"
            ));
        }
        (isa, _) => out.call_void(
            "amdgcn.s.waitcnt",
            &[i32_const(packed(isa, counter, pending))],
        ),
    }
    keep_order(out);
}

/// The operand of `s_waitcnt`, in which a field of all ones does not wait.
fn packed(isa: Isa, counter: Counter, pending: u64) -> u64 {
    let is_memory = matches!(counter, Counter::Load | Counter::Store);
    let (vmcnt, lgkmcnt) = if is_memory {
        (pending, 63)
    } else {
        (63, pending)
    };
    if isa.is_cdna() {
        (vmcnt >> 4) << 14 | lgkmcnt.min(15) << 8 | 7 << 4 | vmcnt & 15
    } else {
        vmcnt << 10 | lgkmcnt << 4 | 7
    }
}

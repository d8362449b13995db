//! Loads, stores, atomics, buffers and the ordering between them.

use std::fmt::{self, Display};

use rocke_arch::{Arch, Flavor, Isa};
use rocke_ir::{AtomicOp, Axis, CacheHint, Counter, Inst, Ordering, Scope, Visibility};

use super::syntax::{Elem, Operand, Ty, i32_const};
use super::writer::Writer;
use super::{LDS_ONLY_NODE, STREAMING_NODE, copies, waits};

/// The hidden arguments of code object 5 and later start with the three workgroup counts.
pub(super) fn grid_size(out: &mut Writer, axis: Axis) -> Operand {
    let hidden = out.call(Ty::one(Elem::Ptr(4)), "amdgcn.implicitarg.ptr", &[]);
    let count = offset(out, hidden, Operand::constant(Ty::I64, 4 * axis as u64));
    out.value(Ty::I32, format_args!("load i32, {count:#}, align 4"))
}

pub(super) fn offset(out: &mut Writer, pointer: Operand, bytes: Operand) -> Operand {
    let bytes = if pointer.ty == Ty::LDS {
        bytes
    } else {
        out.cast("zext", bytes, Ty::I64)
    };
    out.value(
        pointer.ty,
        format_args!("getelementptr i8, {pointer:#}, {bytes:#}"),
    )
}

fn access_suffix(inst: &Inst) -> impl Display {
    fmt::from_fn(|f| match inst.keyword(1) {
        CacheHint::Cached => write!(f, "align {}", inst.imms[0]),
        CacheHint::Streaming => write!(f, "align {}, !nontemporal !{STREAMING_NODE}", inst.imms[0]),
    })
}

pub(super) fn load(out: &mut Writer, inst: &Inst, pointer: Operand, ty: Ty) -> Operand {
    let scopes = copies::independence(out, pointer);
    out.value(
        ty,
        format_args!("load {ty}, {pointer:#}, {}{scopes}", access_suffix(inst)),
    )
}

pub(super) fn transposed_load(out: &mut Writer, pointer: Operand, ty: Ty) -> Operand {
    const NAME: &str = "amdgcn.ds.read.tr16.b64.v4i16";
    let (halves, scopes) = (ty.with(Elem::Int(16)), copies::independence(out, pointer));
    out.declare(format_args!("{halves}"), NAME, &[pointer]);
    let read = out.value(
        halves,
        format_args!("call {halves} @llvm.{NAME}({pointer:#}){scopes}"),
    );
    out.cast("bitcast", read, ty)
}

pub(super) fn store(out: &mut Writer, inst: &Inst, pointer: Operand, value: Operand) {
    let scopes = copies::independence(out, pointer);
    out.line(format_args!(
        "store {value:#}, {pointer:#}, {}{scopes}",
        access_suffix(inst)
    ));
}

fn synchronisation(ordering: Ordering, scope: Scope) -> String {
    let scope = match scope {
        Scope::Workgroup => "syncscope(\"workgroup\") ",
        Scope::Device => "syncscope(\"agent\") ",
        Scope::System => "",
    };
    format!(
        "{scope}{}",
        if ordering == Ordering::Relaxed {
            "monotonic"
        } else {
            ordering.name()
        }
    )
}

pub(super) fn atomic(out: &mut Writer, inst: &Inst, pointer: Operand, value: Operand) -> Operand {
    let op = match inst.keyword(0) {
        AtomicOp::Add if value.ty.elem == Elem::Float => "fadd",
        AtomicOp::Smin => "min",
        AtomicOp::Smax => "max",
        AtomicOp::Exchange => "xchg",
        op => op.name(),
    };
    let order = synchronisation(inst.keyword(1), inst.keyword(2));
    // Few atomics cross PCIe. Unless it is told that this one need not, LLVM 22 makes a loop of the others.
    let near = if inst.keyword::<Scope>(2) == Scope::System {
        ""
    } else {
        ", !amdgpu.no.remote.memory !{}"
    };
    out.value(
        value.ty,
        format_args!("atomicrmw {op} {pointer:#}, {value:#} {order}{near}"),
    )
}

pub(super) fn compare_swap(out: &mut Writer, inst: &Inst, args: &[Operand]) -> Operand {
    let (ty, order) = (
        args[1].ty,
        synchronisation(inst.keyword(0), inst.keyword(1)),
    );
    let on_failure = if matches!(inst.keyword(0), Ordering::Acquire | Ordering::AcqRel) {
        "acquire"
    } else {
        "monotonic"
    };
    let pair = out.value(
        ty,
        format_args!(
            "cmpxchg {:#}, {:#}, {:#} {order} {on_failure}",
            args[0], args[1], args[2]
        ),
    );
    out.value(ty, format_args!("extractvalue {{ {ty}, i1 }} {pair}, 0"))
}

pub(super) fn fence(out: &mut Writer, ordering: Ordering, scope: Scope) {
    out.line(format_args!("fence {}", synchronisation(ordering, scope)));
}

/// LLVM 18 drops the `s_cbranch_execz` around a short block, even one with an `s_barrier`. That instruction ignores
/// EXEC, so waves that should skip it arrive too. The branch stays if the block has assembly, which may be empty.
pub(super) fn keep_skip_branch(out: &mut Writer) {
    out.line(format_args!(
        "call void asm sideeffect \"\", \"\"() convergent"
    ));
}

/// `s_barrier` orders no memory by itself: without the fences, LLVM moves LDS accesses across it.
pub(super) fn barrier(out: &mut Writer, arch: Arch, visibility: Visibility) {
    if visibility == Visibility::Lds && out.has_direct_copies {
        // From LLVM 22 a workgroup's fence also waits for every direct copy, so its one wait is spelt out.
        waits::wait(out, arch, Counter::Lds, 0);
        out.call_void("amdgcn.s.barrier", &[]);
        return waits::keep_order(out);
    }
    let only = if visibility == Visibility::Lds {
        format!(", !mmra !{LDS_ONLY_NODE}")
    } else {
        String::new()
    };
    out.line(format_args!(
        "fence {}{only}",
        synchronisation(Ordering::Release, Scope::Workgroup)
    ));
    // LLVM may drop a fence's wait at the head of a loop, as the way in needs none, and forget the way round.
    waits::wait(out, arch, Counter::Lds, 0);
    out.call_void("amdgcn.s.barrier", &[]);
    out.line(format_args!(
        "fence {}{only}",
        synchronisation(Ordering::Acquire, Scope::Workgroup)
    ));
}

pub(super) fn buffer(
    out: &mut Writer,
    arch: Arch,
    flavor: &Flavor,
    base: Operand,
    bytes: Operand,
) -> Operand {
    // Word 3 of the descriptor: a 32-bit format, and on RDNA the plain range check. The wrong one reads zeros.
    let format = i32_const(if arch.isa().is_cdna() {
        0x0002_7000
    } else {
        0x3101_4000
    });
    let bytes = out.cast("zext", bytes, Ty::one(Elem::Int(flavor.buffer_size_bits)));
    // LLVM 21 added the result to the name's suffix, and renames this spelling as it reads it.
    out.call(
        Ty::BUFFER,
        "amdgcn.make.buffer.rsrc.p1",
        &[base, Operand::constant(Ty::I16, 0), bytes, format],
    )
}

/// The scalar offset stays zero, because the generations disagree on whether the range check covers it.
fn buffer_operands(arch: Arch, inst: &Inst, args: &[Operand]) -> [Operand; 4] {
    let policy = match inst.keyword(1) {
        CacheHint::Cached => 0,
        CacheHint::Streaming if arch.isa() == Isa::Rdna4 => 1,
        CacheHint::Streaming => 2,
    };
    [args[0], args[1], i32_const(0), i32_const(policy)]
}

pub(super) fn buffer_load(
    out: &mut Writer,
    arch: Arch,
    inst: &Inst,
    args: &[Operand],
    ty: Ty,
) -> Operand {
    let name = format!("amdgcn.raw.ptr.buffer.load.{}", ty.as_words().mangled());
    let words = out.call(ty.as_words(), &name, &buffer_operands(arch, inst, args));
    out.cast("bitcast", words, ty)
}

pub(super) fn buffer_store(out: &mut Writer, arch: Arch, inst: &Inst, args: &[Operand]) {
    let words = out.cast("bitcast", args[2], args[2].ty.as_words());
    let name = format!("amdgcn.raw.ptr.buffer.store.{}", words.ty.mangled());
    out.call_void(
        &name,
        &[&[words], &buffer_operands(arch, inst, args)[..]].concat(),
    );
}

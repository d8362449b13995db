//! Loads, stores and atomics. A buffer is an address and a size, and its accesses are predicated.

use std::fmt::{self, Display};

use rocke_arch::Scalar;
use rocke_ir::{AtomicOp, CacheHint, Inst, Opcode, Ordering, Scope, Type};

use super::values::Held;
use super::writer::{Class, Reg, Writer, emit, list};

pub(super) fn offset(out: &mut Writer, pointer: Reg, bytes: Reg) -> Reg {
    match (pointer.class, bytes.class) {
        (Class::B32, _) => emit!(out, Class::B32 => "add.s32", "{pointer}, {bytes}"),
        (_, Class::B64) => emit!(out, Class::B64 => "add.s64", "{pointer}, {bytes}"),
        _ => {
            let wide = emit!(out, Class::B64 => "cvt.u64.u32", "{bytes}");
            offset(out, pointer, wide)
        }
    }
}

/// Where an access goes, and whether it happens.
pub(super) struct Place {
    address: Reg,
    guard: Option<Reg>,
}

impl Place {
    pub fn at(pointer: &Held) -> Place {
        Place {
            address: pointer.reg(),
            guard: None,
        }
    }

    pub fn in_buffer(out: &mut Writer, buffer: &Held, bytes: &Held) -> Place {
        let guard =
            emit!(out, Class::Pred => "setp.lt.u32", "{}, {}", bytes.reg(), buffer.parts[1].reg);
        Place {
            address: offset(out, buffer.reg(), bytes.reg()),
            guard: Some(guard),
        }
    }

    pub fn load(&self, out: &mut Writer, inst: &Inst, ty: Type) -> Held {
        let (piece, pieces) = split(inst, ty);
        let mut parts = Vec::new();
        for index in 0..pieces {
            let regs = Held::registers(out, piece);
            if self.guard.is_some() {
                regs.iter().for_each(|reg| emit!(out, "mov.b32 {reg}, 0"));
            }
            let (op, address) = (self.instruction("ld", inst, piece), self.address);
            emit!(
                out,
                "{op} {{{}}}, [{address}+{}]",
                list(&regs),
                index * piece.bytes()
            );
            parts.extend(Held::from_packed(piece, &regs).parts);
        }
        Held::new(piece.with_count(pieces * piece.count()), parts).bitcast(out, ty)
    }

    pub fn store(&self, out: &mut Writer, inst: &Inst, value: &Held) {
        let (piece, pieces) = split(inst, value.ty);
        let whole = value.bitcast(out, piece.with_count(pieces * piece.count()));
        for index in 0..pieces {
            let regs = whole
                .slice(index * piece.count(), piece.count())
                .packed(out);
            let (op, address) = (self.instruction("st", inst, piece), self.address);
            emit!(
                out,
                "{op} [{address}+{}], {{{}}}",
                index * piece.bytes(),
                list(&regs)
            );
        }
    }

    fn space(&self) -> &'static str {
        if self.address.class == Class::B64 {
            "global"
        } else {
            "shared"
        }
    }

    fn instruction(&self, name: &'static str, inst: &Inst, piece: Type) -> impl Display {
        let streams =
            inst.keyword::<CacheHint>(1) == CacheHint::Streaming && self.space() == "global";
        fmt::from_fn(move |f| {
            if let Some(guard) = self.guard {
                write!(f, "@{guard} ")?;
            }
            write!(
                f,
                "{name}.{}{}",
                self.space(),
                if streams { ".cs" } else { "" }
            )?;
            if piece.count() > 1 {
                write!(f, ".v{}", piece.count())?;
            }
            write!(f, ".u{}", piece.elem().bits())
        })
    }
}

/// The type that one instruction moves, and how many instructions it takes: each must be aligned to its size.
fn split(inst: &Inst, ty: Type) -> (Type, u32) {
    let piece = match ty.bytes().min(inst.imms[0] as u32).min(16) {
        1 => Scalar::I8.into(),
        2 => Scalar::I16.into(),
        bytes => Type::Data(Scalar::I32, bytes / 4),
    };
    (piece, ty.bytes() / piece.bytes())
}

pub(super) fn async_copy(out: &mut Writer, to: &Held, buffer: &Held, bytes: &Held) {
    let is_outside =
        emit!(out, Class::Pred => "setp.ge.u32", "{}, {}", bytes.reg(), buffer.parts[1].reg);
    let from = offset(out, buffer.reg(), bytes.reg());
    emit!(
        out,
        "cp.async.cg.shared.global [{}], [{from}], 16, {is_outside}",
        to.reg()
    );
}

pub(super) fn cluster_store(out: &mut Writer, pointer: &Held, workgroup: &Held, value: &Held) {
    let address = emit!(out, Class::B32 => "mapa.shared::cluster.u32", "{}, {}", pointer.reg(), workgroup.reg());
    let word = value.packed(out)[0];
    emit!(out, "st.shared::cluster.u32 [{address}], {word}");
}

pub(super) fn scope(scope: Scope) -> &'static str {
    match scope {
        Scope::Workgroup => "cta",
        Scope::Device => "gpu",
        Scope::System => "sys",
    }
}

pub(super) fn atomic(out: &mut Writer, inst: &Inst, args: &[Held]) -> Held {
    let (place, ty) = (Place::at(&args[0]), args[1].ty);
    let name = match (inst.op == Opcode::Atomic).then(|| inst.keyword(0)) {
        None => "cas.b",
        Some(AtomicOp::Add) if ty == Type::F32 => "add.f",
        Some(AtomicOp::Add) => "add.u",
        Some(AtomicOp::And) => "and.b",
        Some(AtomicOp::Or) => "or.b",
        Some(AtomicOp::Xor) => "xor.b",
        Some(AtomicOp::Smin) => "min.s",
        Some(AtomicOp::Smax) => "max.s",
        Some(AtomicOp::Umin) => "min.u",
        Some(AtomicOp::Umax) => "max.u",
        Some(AtomicOp::Exchange) => "exch.b",
    };
    let last = inst.imms.len() - 1;
    let (ordering, scope) = (
        inst.keyword::<Ordering>(last - 1).name(),
        scope(inst.keyword(last)),
    );
    let (space, bits) = (place.space(), ty.elem().bits());
    let operands: Vec<_> = args[1..].iter().map(Held::reg).collect();
    let old = emit!(out, operands[0].class => "atom.{ordering}.{scope}.{space}.{name}{bits}",
        "[{}], {}", place.address, list(&operands));
    Held::of(ty, [old])
}

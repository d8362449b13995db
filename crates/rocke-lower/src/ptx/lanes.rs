//! Ops that involve the whole wave.

use std::fmt::{self, Display};

use rocke_arch::Atom;
use rocke_ir::Type;

use super::values::Held;
use super::writer::{Class, Reg, Writer, emit, list};

/// The lanes that take part in a wave's op.
///
/// NVIDIA's lanes are scheduled independently, so the hardware's own `activemask` may miss some that the
/// structure of the code has active. Branches and loops therefore keep track of them.
#[derive(Clone, Copy)]
pub(super) enum Active {
    All,
    Mask(Reg),
}

impl Display for Active {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Active::All => f.write_str("0xffffffff"),
            Active::Mask(reg) => reg.fmt(f),
        }
    }
}

impl Active {
    /// A bit for each of these lanes in which `condition` holds.
    pub fn ballot(self, out: &mut Writer, condition: impl Display) -> Reg {
        emit!(out, Class::B32 => "vote.sync.ballot.b32", "{condition}, {self}")
    }
}

pub(super) fn shuffle(
    out: &mut Writer,
    active: Active,
    mode: &str,
    value: &Held,
    lane: impl Display,
) -> Held {
    let word = value.packed(out)[0];
    let moved = emit!(out, Class::B32 => "shfl.sync.{mode}.b32", "{word}, {lane}, 31, {active}");
    Held::from_packed(value.ty, &[moved])
}

pub(super) fn first_lane(out: &mut Writer, active: Active, value: &Held) -> Held {
    let Active::Mask(mask) = active else {
        return shuffle(out, active, "idx", value, 0);
    };
    let reversed = emit!(out, Class::B32 => "brev.b32", "{mask}");
    let first = emit!(out, Class::B32 => "clz.b32", "{reversed}");
    shuffle(out, active, "idx", value, first)
}

/// One `mma.sync` for the left eight columns and one for the right.
pub(super) fn matrix(out: &mut Writer, atom: &Atom, args: &[Held]) -> Held {
    let [a, b, c] = [0, 1, 2].map(|index| args[index].packed(out));
    let d = Held::registers(out, args[2].ty);
    for ((d, b), c) in d.chunks(4).zip(b.chunks(2)).zip(c.chunks(4)) {
        let shape = atom.intrinsic;
        emit!(
            out,
            "mma.sync.aligned.{shape} {{{}}}, {{{}}}, {{{}}}, {{{}}}",
            list(d),
            list(&a),
            list(b),
            list(c)
        );
    }
    Held::from_packed(args[2].ty, &d)
}

pub(super) fn matrix_load(out: &mut Writer, row: &Held, transposed: bool, ty: Type) -> Held {
    let (regs, form) = (
        Held::registers(out, ty),
        if transposed { ".trans" } else { "" },
    );
    emit!(
        out,
        "ldmatrix.sync.aligned.m8n8.x4{form}.shared.b16 {{{}}}, [{}]",
        list(&regs),
        row.reg()
    );
    Held::from_packed(ty, &regs)
}

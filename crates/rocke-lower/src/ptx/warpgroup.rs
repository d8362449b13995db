//! `wgmma`, which finds its operands in LDS through 64-bit *matrix descriptors*:
//!
//! | Bits | Hold | Here |
//! |---|---|---|
//! | 0 to 13 | The address, in units of 16 bytes | The operand's pointer |
//! | 16 to 29 | The leading dimension's byte offset, likewise | From one panel to the next |
//! | 32 to 45 | The stride dimension's byte offset, likewise | From eight rows to the next eight |
//! | 62 and 63 | The swizzle | 1, for 128 bytes |

use rocke_ir::{Inst, Opcode, Space, Type, WarpgroupElem};

use super::values::Held;
use super::writer::{Class, Reg, Writer, emit, list};

const UNIT_BYTES: u64 = 16;
const EIGHT_ROWS_BYTES: u64 = 8 * 128;
const SWIZZLE_128_BYTES: u64 = 1 << 62;
const ADDRESS_BITS: u32 = 14;

/// A fence or a product, whose last operand is the sum.
///
/// `wgmma` adds in place, so the sum is copied first unless this `is_last_use`. The driver's compiler
/// would wait for every product in flight before such a copy, which is why the fence makes it.
pub(super) fn in_place(out: &mut Writer, inst: &Inst, args: &[Held], is_last_use: bool) -> Held {
    let sum = &args[args.len() - 1];
    let mut result = sum.packed(out);
    if !is_last_use {
        result.iter_mut().for_each(|reg| *reg = out.duplicate(*reg));
    }
    match inst.op {
        Opcode::WarpgroupFence => emit!(out, "wgmma.fence.sync.aligned"),
        _ => multiply(out, inst, &args[0], &args[1], &result),
    }
    Held::from_packed(sum.ty, &result)
}

fn multiply(out: &mut Writer, inst: &Inst, a: &Held, b: &Held, sum: &[Reg]) {
    let elem = inst.keyword::<WarpgroupElem>(0).name();
    let panel_bytes = [inst.imms[1], inst.imms[2]];
    let transposes = panel_bytes.map(|bytes| u8::from(bytes != 0));
    // Only an operand in LDS says whether it is transposed.
    let (a, transposes) = match a.ty {
        Type::Ptr(Space::Lds) => (
            descriptor(out, a.reg(), panel_bytes[0]).to_string(),
            &transposes[..],
        ),
        _ => (format!("{{{}}}", list(&a.packed(out))), &transposes[1..]),
    };
    let b = descriptor(out, b.reg(), panel_bytes[1]);
    let columns = 2 * sum.len();
    // The ones say to add to the sum, and to negate neither operand.
    emit!(
        out,
        "wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{elem}.{elem} {{{}}}, {a}, {b}, 1, 1, 1, {}",
        list(sum),
        list(transposes)
    );
}

fn descriptor(out: &mut Writer, pointer: Reg, panel_bytes: u64) -> Reg {
    let fixed = SWIZZLE_128_BYTES
        | (EIGHT_ROWS_BYTES / UNIT_BYTES) << 32
        | (panel_bytes / UNIT_BYTES).max(1) << 16;
    let unit_bits = UNIT_BYTES.ilog2();
    let units = emit!(out, Class::B32 => "bfe.u32", "{pointer}, {unit_bits}, {ADDRESS_BITS}");
    let address = emit!(out, Class::B64 => "cvt.u64.u32", "{units}");
    emit!(out, Class::B64 => "or.b64", "{address}, {fixed:#x}")
}

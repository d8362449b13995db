//! Ops on constants. Only those whose result is exactly specified are evaluated, so folding changes no bit.

use rocke_arch::Scalar;

use crate::{FloatCond, IntCond, Keyword, Opcode, Signedness};

/// One element of `op(args)`, where the operands are of type `from` and the result of type `to`.
pub(crate) fn evaluate(
    op: Opcode,
    imms: &[u64],
    args: &[u64],
    from: Scalar,
    to: Scalar,
) -> Option<u64> {
    let arg = |index: usize| args.get(index).copied().unwrap_or(0);
    let [a, b] = [arg(0), arg(1)];
    let [signed_a, signed_b] = [a, b].map(|bits| from.sign_extend(bits));
    let [x, y] = [a, b].map(|bits| from.decode(bits));
    let shift = b as u32 % from.bits();
    let sign = 1 << (from.bits() - 1);
    // An f64 result, rounded again, is right for the basic ops on any narrower float. NaN payloads are not ours to pick.
    let float = |value: f64| (!value.is_nan()).then(|| to.encode(value));

    use Opcode::*;
    Some(match op {
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul => a.wrapping_mul(b),
        MulHi => ((u128::from(a) * u128::from(b)) >> from.bits()) as u64,
        Sdiv => signed_a.checked_div(signed_b)? as u64,
        Udiv => a.checked_div(b)?,
        Srem => signed_a.checked_rem(signed_b)? as u64,
        Urem => a.checked_rem(b)?,
        Smin => signed_a.min(signed_b) as u64,
        Smax => signed_a.max(signed_b) as u64,
        Umin => a.min(b),
        Umax => a.max(b),
        Shl => a << shift,
        Lshr => a >> shift,
        Ashr => (signed_a >> shift) as u64,
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Popcount => a.count_ones().into(),
        Clz => (a.leading_zeros() - (64 - from.bits())).into(),
        Icmp => u64::from(match IntCond::ALL[imms[0] as usize] {
            IntCond::Eq => a == b,
            IntCond::Ne => a != b,
            IntCond::Slt => signed_a < signed_b,
            IntCond::Sle => signed_a <= signed_b,
            IntCond::Ult => a < b,
            IntCond::Ule => a <= b,
        }),

        PermuteBytes => {
            let bytes = (b << 32 | a).to_le_bytes();
            let selector = (arg(2) as u32).to_le_bytes();
            u32::from_le_bytes(selector.map(|index| bytes[usize::from(index & 7)])).into()
        }
        Dot4 => {
            let left = bytes_of(a, Signedness::ALL[imms[0] as usize]);
            let right = bytes_of(b, Signedness::ALL[imms[1] as usize]);
            arg(2).wrapping_add_signed((0..4).map(|index| left[index] * right[index]).sum())
        }

        Fadd => float(x + y)?,
        Fsub => float(x - y)?,
        Fmul => float(x * y)?,
        Fdiv => float(x / y)?,
        Sqrt => float(x.sqrt())?,
        Fma => match to {
            Scalar::F64 => float(x.mul_add(y, to.decode(arg(2))))?,
            Scalar::F32 => float(
                (x as f32)
                    .mul_add(y as f32, to.decode(arg(2)) as f32)
                    .into(),
            )?,
            _ => return None,
        },
        Fneg => a ^ sign,
        Fabs => a & !sign,
        CopySign => a & !sign | b & sign,
        // Which of two zeros is the lesser is up to the target.
        Fmin | FminNum => float(x.min(y)).filter(|_| x < y || y < x)?,
        Fmax | FmaxNum => float(x.max(y)).filter(|_| x < y || y < x)?,
        Floor => float(x.floor())?,
        Ceil => float(x.ceil())?,
        Trunc => float(x.trunc())?,
        Round => float(x.round_ties_even())?,
        Fcmp => u64::from(match FloatCond::ALL[imms[0] as usize] {
            FloatCond::Eq => x == y,
            FloatCond::Ne => x != y,
            FloatCond::Lt => x < y,
            FloatCond::Le => x <= y,
            FloatCond::Unordered => x.is_nan() || y.is_nan(),
        }),

        Convert if from.is_int() && to.is_int() => signed_a as u64,
        ConvertUnsigned if from.is_int() && to.is_int() => a,
        // An i64 would be rounded twice on its way through f64.
        Convert | ConvertUnsigned if from == Scalar::I64 => return None,
        ConvertUnsigned if from.is_int() => float(a as f64)?,
        ConvertUnsigned if to.is_int() => (x as u64).min(to.truncate(u64::MAX)),
        Convert | ConvertUnsigned => float(x)?,
        Bitcast if from.bits() == to.bits() || a == 0 => a,
        Splat | Slice => a,
        Concat if args.iter().all(|&piece| piece == a) => a,

        // Approximate, or not a function of constants alone.
        FastRecip | FastRsqrt | FastExp2 | Rsqrt | Exp2 | Exp | Expm1 | Log | Log2 | Log1p
        | Tanh | Erf | Sin | Cos | Pow | Dot2 | WidenScaled | Const | ThreadId | BlockId
        | GridSize | LaneId | Select | Bitcast | Concat | Lds | Offset | Load | Store | Atomic
        | CompareSwap | Fence | Buffer | BufferLoad | BufferStore | Barrier | Shuffle
        | ShuffleXor | FirstLane | Ballot | Matrix | ScheduleBarrier | ScheduleGroup
        | AsyncCopy | DirectCopy | AsyncCommit | AsyncWait | ClusterBarrier | ClusterStore
        | MatrixLoad | WarpgroupMatrix | WarpgroupFence | WarpgroupCommit | WarpgroupWait
        | ProxyFence | Mbarriers | MbarrierArrive | MbarrierExpect | MbarrierWait | TensorLoad
        | Im2colLoad | TensorStore | TensorStoreWait | Tick | TransposedLoad | WaitCount | Asm
        | Print | Assert | Mistake | SetPriority | If | For | Loop => {
            return None;
        }
    })
}

fn bytes_of(word: u64, signedness: Signedness) -> [i64; 4] {
    (word as u32).to_le_bytes().map(|byte| match signedness {
        Signedness::Signed => byte.cast_signed().into(),
        Signedness::Unsigned => byte.into(),
    })
}

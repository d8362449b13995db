//! The typing rules, and what single ops ask of the target.

use std::fmt::Write;

use rocke_arch::{Arch, Caps, Scalar, TensorMapNote, Vendor};
use smallvec::SmallVec;

use super::tensor_copies;
use crate::debug::message_of;
use crate::{
    AsmTemplate, AtomicOp, Inst, Kernel, Opcode, Ordering, Rule, Space, Type, Value, WarpgroupElem,
};

type Types = SmallVec<[Type; 4]>;

/// Checks an instruction whose immediates are valid.
pub(super) fn check(
    kernel: &Kernel,
    arch: Arch,
    cluster_size: Option<u64>,
    inst: &Inst,
) -> Result<(), String> {
    let types = |values: &[Value]| {
        values
            .iter()
            .map(|&value| kernel.ty(value))
            .collect::<Types>()
    };
    let args = types(&inst.args);
    let results = types(&inst.results);
    let regions: Vec<_> = inst
        .regions
        .iter()
        .map(|region| (types(&region.params), types(&region.yields)))
        .collect();
    let info = inst.op.info();

    let fits = if regions.is_empty() {
        plain(inst, &args, &results)
    } else {
        nested(info.rule, &args, &results, &regions)
    };
    if !fits {
        let mut found = format!("({}) -> ({})", list(&args), list(&results));
        for (params, yields) in &regions {
            write!(
                found,
                ", with a region that takes ({}) and yields ({})",
                list(params),
                list(yields)
            )
            .unwrap();
        }
        return Err(format!(
            "`{}` is {}; but here it is {found}",
            info.name,
            info.rule.shape()
        ));
    }
    match inst.op {
        Opcode::Matrix => matrix(arch, kernel.symbol(inst.imms[0]), &args),
        Opcode::Mistake => Err(kernel.symbol(inst.imms[0]).to_owned()),
        Opcode::Asm if arch.vendor() != Vendor::Amd => {
            Err(format!("`asm` is AMD assembly, which {arch} does not run"))
        }
        Opcode::Asm => AsmTemplate::of(kernel, inst).map(drop),
        Opcode::Print | Opcode::Assert => message_of(kernel, inst).map(drop),
        Opcode::DirectCopy if arch.has(Caps::DIRECT_TO_LDS) => direct_copy(arch, inst.imms[0]),
        Opcode::WarpgroupMatrix if arch.has(Caps::WARPGROUP_MATRIX) => {
            warpgroup_matrix(kernel, inst, args[0])
        }
        Opcode::ShuffleXor if inst.imms[0] >= arch.wave_size().into() => Err(format!(
            "the mask {} reaches past a wave of {arch}, which has {} lanes",
            inst.imms[0],
            arch.wave_size()
        )),
        Opcode::ClusterBarrier if inst.imms[0] == 0 || cluster_size != Some(inst.imms[0]) => Err(
            "a kernel has one size of cluster, from 1 up: give every `cluster_barrier` the same"
                .to_owned(),
        ),
        Opcode::Mbarriers if inst.imms.contains(&0) => {
            Err("`mbarriers` takes a count, arrivals and workgroups from 1 up".to_owned())
        }
        Opcode::Mbarriers
            if inst
                .cluster_size()
                .is_some_and(|own| Some(own) != cluster_size) =>
        {
            Err("a kernel has one size of cluster, and these mbarriers name another".to_owned())
        }
        Opcode::MbarrierArrive | Opcode::TensorLoad | Opcode::Im2colLoad
            if inst.imms.last() == Some(&1) && cluster_size.is_none() =>
        {
            Err("this kernel has no cluster: give its size to `mbarriers`".to_owned())
        }
        op if op.is_tensor_copy() => tensor_copies::check_copy(kernel, inst),
        Opcode::Tick if inst.imms[0] == 0 => Err("a period is at least 1".to_owned()),
        Opcode::ClusterStore if cluster_size.is_none() => Err(
            "this kernel has no cluster: put a `cluster_barrier` before and after the store"
                .to_owned(),
        ),
        Opcode::Fence if inst.keyword::<Ordering>(0) == Ordering::Relaxed => {
            Err("a relaxed fence orders nothing: use acquire, release or acq_rel".to_owned())
        }
        Opcode::For
            if kernel
                .def(inst.args[2])
                .is_some_and(|step| is_not_positive(step, args[2])) =>
        {
            Err("this loop would never end: its step must be positive".to_owned())
        }
        _ => Ok(()),
    }
}

fn warpgroup_matrix(kernel: &Kernel, inst: &Inst, a: Type) -> Result<(), String> {
    const THREADS: u32 = 128;
    const EIGHT_ROWS_BYTES: u64 = 1024;
    let threads = kernel
        .signature
        .block
        .into_iter()
        .fold(1, u32::saturating_mul);
    let elem = inst.keyword::<WarpgroupElem>(0);
    if !threads.is_multiple_of(THREADS) {
        return Err(format!(
            "a warpgroup has {THREADS} threads, so the workgroup needs a multiple of that, not {threads}"
        ));
    }
    if !inst.imms[1..]
        .iter()
        .all(|bytes| bytes.is_multiple_of(EIGHT_ROWS_BYTES))
    {
        return Err(format!(
            "panel bytes must be a multiple of {EIGHT_ROWS_BYTES}"
        ));
    }
    if elem.is_fp8() && inst.imms[1..] != [0, 0] {
        return Err("K must run along the rows of fp8 operands, so their panel bytes are 0".into());
    }
    match a {
        Type::Data(found, _) if WarpgroupElem::of(found) != Some(elem) => {
            Err(format!("this multiplies {}, but A is {found}", elem.name()))
        }
        _ => Ok(()),
    }
}

fn direct_copy(arch: Arch, bytes: u64) -> Result<(), String> {
    match (bytes, arch.has(Caps::WIDE_DIRECT_TO_LDS)) {
        (4, _) | (16, true) => Ok(()),
        (_, true) => Err(format!(
            "{arch} copies 4 or 16 bytes a lane to LDS, not {bytes}"
        )),
        (_, false) => Err(format!("{arch} copies 4 bytes a lane to LDS, not {bytes}")),
    }
}

fn is_not_positive(def: &Inst, ty: Type) -> bool {
    def.op == Opcode::Const
        && def
            .imms
            .first()
            .is_some_and(|&bits| ty.elem().sign_extend(bits) <= 0)
}

fn list(types: &[Type]) -> String {
    types
        .iter()
        .map(Type::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

fn matrix(arch: Arch, name: &str, args: &[Type]) -> Result<(), String> {
    let atom = arch.atom(name).ok_or_else(|| {
        let names: Vec<_> = arch.atoms().iter().map(|atom| atom.name).collect();
        format!("{arch} has no atom `{name}`; it has {}", names.join(", "))
    })?;
    let operands = [
        (atom.a, atom.a_layout),
        (atom.b, atom.b_layout),
        (atom.acc, atom.acc_layout),
    ];
    let mut expected = operands
        .map(|(elem, layout)| Type::Data(elem, layout.slots()))
        .to_vec();
    expected.extend(atom.scaled_format().map_or(&[][..], |_| &[Type::I32; 2]));
    if args == expected {
        return Ok(());
    }
    Err(format!(
        "on {arch}, `{name}` takes ({}); but here it has ({})",
        list(&expected),
        list(args)
    ))
}

fn plain(inst: &Inst, args: &[Type], results: &[Type]) -> bool {
    use Type::{Buffer, Data, Ptr};

    let int = |ty: Type| ty.holds(Scalar::is_int);
    let float = |ty: Type| ty.holds(|elem| elem.is_float() && elem.bytes() > 1);
    let math = |ty: Type| float(ty) && ty.elem() != Scalar::F64;
    let boolean = |ty: Type| ty.holds(|elem| elem == Scalar::Bool);
    let number = |ty: Type| ty.holds(|_| true);
    let bytes = |ty: Type| ty.holds(|elem| elem != Scalar::Bool);
    let storable = |ty: Type| bytes(ty) && ty.count().is_power_of_two();
    let word = |ty: Type| bytes(ty) && ty.bytes() == 4;
    let counter = |ty: Type| ty == Type::I32 || ty == Type::I64;
    let tensor = |operands: &[Type]| match operands {
        [Ptr(Space::Global), axes @ ..] => {
            let (axes, rest) = axes.as_chunks();
            let is_axis = |&[start, size, stride]: &[Type; 3]| {
                start == Type::I32 && counter(size) && counter(stride)
            };
            let fits = (2..=TensorMapNote::MAX_AXES).contains(&axes.len());
            fits && rest.is_empty() && axes.iter().all(is_axis)
        }
        _ => false,
    };

    match (inst.op.info().rule, args, results) {
        (Rule::Const, [], [Data(..)])
        | (Rule::Index, [], [Type::I32])
        | (Rule::Nullary, [], []) => true,
        (Rule::IntUnary, &[a], &[out]) => int(a) && a == out,
        (Rule::IntBinary, &[a, b], &[out]) => int(a) && a == b && a == out,
        (Rule::Bitwise, &[a, b], &[out]) => (int(a) || boolean(a)) && a == b && a == out,
        (Rule::IntCompare, &[a, b], &[out]) => int(a) && a == b && out == a.with_elem(Scalar::Bool),
        (Rule::FloatUnary, &[a], &[out]) => float(a) && a == out,
        (Rule::FloatBinary, &[a, b], &[out]) => float(a) && a == b && a == out,
        (Rule::FloatTernary, &[a, b, c], &[out]) => float(a) && a == b && a == c && a == out,
        (Rule::FloatCompare, &[a, b], &[out]) => {
            float(a) && a == b && out == a.with_elem(Scalar::Bool)
        }
        (Rule::MathUnary, &[a], &[out]) => math(a) && a == out,
        (Rule::MathBinary, &[a, b], &[out]) => math(a) && a == b && a == out,
        (Rule::Words, [Type::I32, Type::I32, Type::I32], [Type::I32]) => true,
        (Rule::Dot2, &[a @ Data(Scalar::F16 | Scalar::Bf16, 2), b, Type::F32], [Type::F32]) => {
            a == b
        }
        (
            Rule::WidenScaled,
            &[Data(from, 4), Type::F32],
            &[Data(Scalar::F16 | Scalar::Bf16, len)],
        ) => {
            matches!(
                (from, len),
                (Scalar::F8E4M3 | Scalar::F8E5M2, 4) | (Scalar::I8, 8)
            )
        }
        (Rule::Print, values, []) | (Rule::Assert, [Type::BOOL, values @ ..], []) => {
            values.iter().all(|&ty| number(ty))
        }
        (Rule::Select, &[Data(Scalar::Bool, len), a, b], &[out]) => {
            a == b && a == out && (len == 1 || len == a.count())
        }
        (Rule::Convert, &[a], &[out]) => number(a) && number(out) && a.count() == out.count(),
        (Rule::Bitcast, &[a], &[out]) => bytes(a) && bytes(out) && a.bytes() == out.bytes(),
        (Rule::Splat, &[Data(elem, 1)], &[Data(out, _)]) => elem == out,
        (Rule::Concat, pieces, &[Data(out, len)]) => {
            let total: u64 = pieces.iter().map(|piece| u64::from(piece.count())).sum();
            total == len.into() && pieces.iter().all(|piece| piece.holds(|elem| elem == out))
        }
        (Rule::Slice, &[Data(elem, len)], &[Data(out, taken)]) => {
            elem == out && inst.imms[0] + u64::from(taken) <= len.into()
        }
        (Rule::Lds, [], [Ptr(Space::Lds)]) => true,
        (Rule::Offset, &[ptr @ Ptr(space), by], &[out]) => {
            ptr == out && (by == Type::I32 || by == Type::I64 && space == Space::Global)
        }
        (Rule::Load, [Ptr(_)], &[ty]) | (Rule::Store, &[Ptr(_), ty], []) => storable(ty),
        (Rule::Atomic, &[Ptr(_), ty], &[out]) => {
            let takes_floats = matches!(inst.keyword(0), AtomicOp::Add | AtomicOp::Exchange);
            ty == out && (counter(ty) || ty == Type::F32 && takes_floats)
        }
        (Rule::CompareSwap, &[Ptr(_), a, b], &[out]) => counter(a) && a == b && a == out,
        (Rule::Buffer, [Ptr(Space::Global), Type::I32], [Buffer]) => true,
        (Rule::BufferLoad, [Buffer, Type::I32], &[ty])
        | (Rule::BufferStore, &[Buffer, Type::I32, ty], []) => storable(ty) && ty.bytes() <= 16,
        (Rule::AsyncCopy, [Ptr(Space::Lds), Buffer, Type::I32], []) => true,
        (Rule::ClusterStore, &[Ptr(Space::Lds), Type::I32, ty], []) => word(ty),
        (Rule::MatrixLoad, [Ptr(Space::Lds)], &[Data(elem, 8)]) => elem.bytes() == 2,
        (Rule::TransposedLoad, [Ptr(Space::Lds)], &[Data(elem, 4)]) => elem.bytes() == 2,
        (Rule::Asm, _, [] | [Data(..) | Ptr(_)]) => args.iter().chain(results).all(|&ty| {
            !boolean(ty) && ty.bytes().is_power_of_two() && (2..=64).contains(&ty.bytes())
        }),
        (Rule::Lane, &[a], &[out]) | (Rule::Shuffle, &[a, Type::I32], &[out]) => {
            word(a) && a == out
        }
        (Rule::Ballot, [Type::BOOL], [Type::I64]) => true,
        (Rule::WarpgroupMatrix, &[a, Ptr(Space::Lds), sum @ Data(Scalar::F32, len)], &[out]) => {
            let is_operand = matches!(a, Ptr(Space::Lds) | Data(Scalar::F16 | Scalar::Bf16, 8));
            is_operand && sum == out && len.is_multiple_of(4)
        }
        (Rule::WarpgroupSum, &[sum @ Data(Scalar::F32, _)], &[out]) => sum == out,
        (Rule::Mbarrier, [Ptr(Space::Lds)], [])
        | (Rule::MbarrierWait, [Ptr(Space::Lds), Type::I32], []) => true,
        (Rule::TensorLoad, [Ptr(Space::Lds), Ptr(Space::Lds), rest @ ..], [])
        | (Rule::TensorStore, [Ptr(Space::Lds), rest @ ..], []) => tensor(rest),
        (Rule::Im2colLoad, [Ptr(Space::Lds), Ptr(Space::Lds), rest @ ..], []) => {
            rest.split_last_chunk().is_some_and(|(image, windows)| {
                image.len() == 1 + 3 * 4 && tensor(image) && *windows == [Type::I32; 8]
            })
        }
        (Rule::Matrix, &[_, _, c, ..], &[out]) => c == out,
        _ => false,
    }
}

fn nested(rule: Rule, args: &[Type], results: &[Type], regions: &[(Types, Types)]) -> bool {
    match (rule, args, regions) {
        (Rule::If, [Type::BOOL], [_, _]) => regions
            .iter()
            .all(|(params, yields)| params.is_empty() && yields[..] == *results),
        (
            Rule::For,
            [start @ (Type::I32 | Type::I64), end, step, carried @ ..],
            [(params, yields)],
        ) => {
            let bounds_agree = start == end && start == step;
            bounds_agree
                && carried == results
                && params.split_first() == Some((start, results))
                && yields[..] == *results
        }
        (Rule::Loop, carried, [(params, yields)]) => {
            carried == results
                && params[..] == *results
                && yields.split_first() == Some((&Type::BOOL, results))
        }
        _ => false,
    }
}

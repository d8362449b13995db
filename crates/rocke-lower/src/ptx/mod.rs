//! The PTX module around a kernel, and the choice of lowering for each op.
//!
//! The driver's compiler allocates registers and removes copies, so this prints plainly and leaves
//! both to it. The exception is [warpgroups' sums](lifetimes).

mod arithmetic;
mod control;
mod convert;
mod entry;
mod lanes;
mod lifetimes;
mod memory;
mod tensor_copy;
mod values;
mod warpgroup;
mod writer;

use std::collections::BTreeMap;

use cranelift_entity::SecondaryMap;
use rocke_arch::{Arch, Caps, ParamKind, PtxNotes, SIMDS, Vendor};
use rocke_ir::analysis::UniformityTable;
use rocke_ir::{Axis, Inst, Kernel, Opcode, Ordering, Region, Role, Value, Verified};

use self::entry::PRODUCER_THREADS;
use self::lanes::Active;
use self::lifetimes::Lifetimes;
use self::values::Held;
use self::writer::{Class, Reg, Writer, emit, list};

/// The kernel as a PTX module, for the CUDA driver to compile.
///
/// # Panics
///
/// If the kernel was not verified for an NVIDIA architecture.
pub fn ptx(kernel: &Verified) -> String {
    let verified = kernel.expanded();
    let kernel = verified.kernel();
    let arch = verified.arch();
    assert_eq!(
        arch.vendor(),
        Vendor::Nvidia,
        "PTX is for NVIDIA architectures, and {arch} is not one"
    );
    let parts = kernel
        .has_producer()
        .then(|| [Role::Consumer, Role::Producer].map(|role| verified.part_of(role)));
    let mut lowerer = Lowerer {
        kernel,
        arch,
        uniformity: verified.uniformity(),
        out: Writer::default(),
        values: SecondaryMap::new(),
        active: Active::All,
        lifetimes: None,
        first_of_loop: None,
        cluster_size: kernel.cluster_size(),
        lds_starts: BTreeMap::new(),
        counters: BTreeMap::new(),
        notes: PtxNotes {
            producer_threads: if parts.is_some() { PRODUCER_THREADS } else { 0 },
            may_start_early: true,
            ..PtxNotes::default()
        },
    };

    let signature = kernel.signature();
    let mut params = Vec::new();
    for (index, (&value, param)) in kernel
        .body()
        .params
        .iter()
        .zip(&signature.params)
        .enumerate()
    {
        let ty = kernel.ty(value);
        let bits = 8 * param.kind.bytes();
        let out = &mut lowerer.out;
        params.push(format!("\n  .param .u{bits} $p{index}"));
        let mut reg = emit!(out, Class::of(ty.elem()) => "ld.param.u{bits}", "[$p{index}]");
        if matches!(param.kind, ParamKind::Pointer { .. }) {
            reg = emit!(out, Class::B64 => "cvta.to.global.u64", "{reg}");
        }
        lowerer.define(value, Held::of(ty, [reg]));
    }
    let resident = resident_workgroups(kernel, arch).or(parts.as_ref().map(|_| 1));
    let has = |wanted| kernel.holds(kernel.body(), |op| op == wanted);
    lowerer.enter();
    match parts.as_ref().zip(resident) {
        Some((parts, resident)) => lowerer.specialize(parts, resident),
        None => lowerer.body(kernel),
    }
    lowerer.leave(has);

    let Lowerer { out, mut notes, .. } = lowerer;
    let maps = 0..notes.tensor_maps.len();
    params.extend(maps.map(|number| format!("\n  .param .align 64 .b8 $map{number}[128]")));
    let shared;
    (shared, notes.dynamic_lds_bytes) = out.shared_array();
    let mut block = signature.block;
    block[0] += notes.producer_threads;
    // Instructions that later GPUs will not run need the architecture-specific target.
    let is_specific = parts.is_some()
        || kernel.holds(kernel.body(), |op| op.info().caps == Caps::WARPGROUP_MATRIX);
    let suffix = if is_specific { "a" } else { "" };
    format!(
        ".version 8.0\n.target {arch}{suffix}\n.address_size 64\n\n{notes}{shared}\n\
         .visible .entry {name}({params}\n)\n.reqntid {block}\n{occupancy}{cluster}{{\n{body}  ret;\n}}\n",
        name = signature.name,
        params = params.join(","),
        block = list(&block),
        occupancy = resident
            .map(|workgroups| format!(".minnctapersm {workgroups}\n"))
            .unwrap_or_default(),
        cluster = kernel
            .cluster_size()
            .map(|size| format!(".reqnctapercluster {size}\n"))
            .unwrap_or_default(),
        body = out.finish(),
    )
}

/// How many workgroups the kernel wants a multiprocessor to hold, if it says.
fn resident_workgroups(kernel: &Kernel, arch: Arch) -> Option<u32> {
    let threads: u32 = kernel.signature().block.iter().product();
    let waves = kernel.min_waves_per_simd()? * SIMDS;
    Some(waves.div_ceil(threads.div_ceil(arch.wave_size())))
}

struct Lowerer<'a> {
    kernel: &'a Kernel,
    arch: Arch,
    uniformity: UniformityTable,
    out: Writer,
    values: SecondaryMap<Value, Option<Held>>,
    /// The lanes that run the region being lowered.
    active: Active,
    /// Only a kernel with warpgroups' sums needs them.
    lifetimes: Option<Lifetimes>,
    /// The first 32-bit register that the innermost loop has made.
    first_of_loop: Option<Reg>,
    cluster_size: Option<u64>,
    /// Where each allocation is in LDS. The producer and the consumers must agree on that.
    lds_starts: BTreeMap<Value, u64>,
    /// The register in which each `tick` counts.
    counters: BTreeMap<Value, Reg>,
    notes: PtxNotes,
}

impl<'a> Lowerer<'a> {
    /// Lowers a whole kernel, or one role's part of it.
    fn body(&mut self, kernel: &'a Kernel) {
        self.kernel = kernel;
        let has_sums = kernel.holds(kernel.body(), |op| op == Opcode::WarpgroupMatrix);
        self.lifetimes = has_sums.then(|| Lifetimes::of(kernel));
        self.region(kernel.body());
    }

    fn define(&mut self, value: Value, held: Held) {
        if let Some(lifetimes) = &mut self.lifetimes {
            lifetimes.define(value, &held);
        }
        self.values[value] = Some(held);
    }

    fn operands(&self, values: &[Value]) -> Vec<Held> {
        values
            .iter()
            .map(|&value| {
                self.values[value]
                    .clone()
                    .expect("verified to be defined first")
            })
            .collect()
    }

    /// Lowers the region's code, and gives what it yields.
    fn region(&mut self, region: &Region) -> Vec<Held> {
        for inst in self.kernel.insts(region) {
            let args = self.operands(&inst.args);
            match inst.results[..] {
                [result] if matches!(inst.op, Opcode::WarpgroupMatrix | Opcode::WarpgroupFence) => {
                    let held = self.in_place(inst, &args);
                    self.define(result, held);
                }
                [result] if inst.regions.is_empty() => {
                    let held = self.expression(inst, &args);
                    self.define(result, held);
                }
                _ => self.statement(inst, &args),
            }
        }
        self.operands(&region.yields)
    }

    fn expression(&mut self, inst: &Inst, args: &[Held]) -> Held {
        use Opcode::*;

        let ty = self.kernel.ty(inst.results[0]);
        let out = &mut self.out;
        let active = self.active;
        let mut index = |name| {
            let axis = inst.keyword::<Axis>(0).name();
            Held::of(ty, [emit!(out, Class::B32 => "mov.u32", "%{name}.{axis}")])
        };
        match inst.op {
            Const => Held::constant(out, ty, inst.imms[0]),
            ThreadId => index("tid"),
            BlockId => index("ctaid"),
            GridSize => index("nctaid"),
            LaneId => Held::of(ty, [emit!(out, Class::B32 => "mov.u32", "%laneid")]),

            Add | Sub | Mul | MulHi | Sdiv | Udiv | Srem | Urem | Smin | Smax | Umin | Umax => {
                arithmetic::integer(out, inst.op, args)
            }
            Shl | Lshr | Ashr => arithmetic::shift(out, inst.op, &args[0], &args[1]),
            And | Or | Xor => arithmetic::bitwise(out, inst.op, args),
            Popcount | Clz => arithmetic::count_bits(out, inst.op, &args[0]),
            Icmp => arithmetic::compare_integers(out, inst.keyword(0), args),
            Fadd | Fsub | Fmul | Fdiv | Fma | Sqrt | Fneg | Fabs | CopySign | Fmin | Fmax
            | FminNum | FmaxNum | Floor | Ceil | Trunc | Round | FastRecip | FastRsqrt
            | FastExp2 => arithmetic::float(out, inst.op, args),
            Fcmp => arithmetic::compare_floats(out, inst.keyword(0), args),

            PermuteBytes => arithmetic::permute_bytes(out, args),
            Dot4 => arithmetic::dot4(out, [inst.keyword(0), inst.keyword(1)], args),

            Select => arithmetic::select(out, &args[0], &args[1], &args[2]),
            Convert | ConvertUnsigned => convert::convert(out, &args[0], ty, inst.op == Convert),
            Bitcast => args[0].bitcast(out, ty),
            Splat => Held::new(ty, vec![args[0].parts[0]; ty.count() as usize]),
            Concat => Held::new(
                ty,
                args.iter()
                    .flat_map(|piece| piece.parts.iter().copied())
                    .collect(),
            ),
            Slice => args[0].slice(inst.imms[0] as u32, ty.count()),

            Lds | Mbarriers => {
                Held::of(ty, [out.shared_address(self.lds_starts[&inst.results[0]])])
            }
            Tick => Held::of(ty, [self.tick(inst)]),
            Offset => Held::of(ty, [memory::offset(out, args[0].reg(), args[1].reg())]),
            Load => memory::Place::at(&args[0]).load(out, inst, ty),
            Atomic | CompareSwap => memory::atomic(out, inst, args),
            Buffer => Held::of(ty, [args[0].reg(), args[1].reg()]),
            BufferLoad => memory::Place::in_buffer(out, &args[0], &args[1]).load(out, inst, ty),

            Shuffle => lanes::shuffle(out, active, "idx", &args[0], args[1].reg()),
            ShuffleXor => lanes::shuffle(out, active, "bfly", &args[0], inst.imms[0]),
            FirstLane => lanes::first_lane(out, active, &args[0]),
            Ballot => {
                let bits = active.ballot(out, args[0].reg());
                Held::of(ty, [emit!(out, Class::B64 => "cvt.u64.u32", "{bits}")])
            }
            Matrix => {
                let atom = self
                    .arch
                    .atom(self.kernel.symbol(inst.imms[0]))
                    .expect("verified to exist");
                lanes::matrix(out, atom, args)
            }
            MatrixLoad => lanes::matrix_load(out, &args[0], inst.imms[0] == 1, ty),
            WarpgroupMatrix | WarpgroupFence => unreachable!("lowered in place"),
            WarpgroupWait => {
                emit!(out, "wgmma.wait_group.sync.aligned {}", inst.imms[0]);
                args[0].clone()
            }

            Rsqrt | Exp2 | Exp | Expm1 | Log | Log2 | Log1p | Tanh | Erf | Sin | Cos | Pow
            | Dot2 => {
                unreachable!("expanded")
            }
            Print | Assert => unreachable!("dropped"),
            DirectCopy | TransposedLoad | WidenScaled | ScheduleBarrier | ScheduleGroup
            | SetPriority | WaitCount | Asm | Mistake => unreachable!("verified to be absent"),
            Store | BufferStore | ClusterStore | ClusterBarrier | AsyncCopy | AsyncCommit
            | AsyncWait | WarpgroupCommit | ProxyFence | MbarrierArrive | MbarrierExpect
            | MbarrierWait | TensorLoad | Im2colLoad | TensorStore | TensorStoreWait | Fence
            | Barrier | If | For | Loop => {
                unreachable!("lowered as a statement")
            }
        }
    }

    fn statement(&mut self, inst: &Inst, args: &[Held]) {
        let out = &mut self.out;
        match inst.op {
            Opcode::Store => memory::Place::at(&args[0]).store(out, inst, &args[1]),
            Opcode::BufferStore => {
                memory::Place::in_buffer(out, &args[0], &args[1]).store(out, inst, &args[2])
            }
            Opcode::AsyncCopy => memory::async_copy(out, &args[0], &args[1], &args[2]),
            Opcode::AsyncCommit => emit!(out, "cp.async.commit_group"),
            Opcode::AsyncWait => emit!(out, "cp.async.wait_group {}", inst.imms[0]),
            Opcode::WarpgroupCommit => emit!(out, "wgmma.commit_group.sync.aligned"),
            Opcode::ProxyFence => emit!(out, "fence.proxy.async.shared::cta"),
            Opcode::Fence => emit!(out, "fence.acq_rel.{}", memory::scope(inst.keyword(1))),
            Opcode::MbarrierArrive | Opcode::MbarrierExpect | Opcode::MbarrierWait => {
                self.mbarrier(inst, args)
            }
            Opcode::TensorLoad | Opcode::Im2colLoad => self.tensor_load(inst, args),
            Opcode::TensorStore => self.tensor_store(inst, args),
            Opcode::TensorStoreWait => self.tensor_store_wait(inst.imms[0]),
            Opcode::Barrier if self.notes.producer_threads > 0 => {
                emit!(out, "bar.sync 0, {}", self.kernel.signature().block[0])
            }
            Opcode::Barrier => emit!(out, "bar.sync 0"),
            Opcode::ClusterBarrier => {
                let order = if inst.keyword::<Ordering>(1) == Ordering::Relaxed {
                    "relaxed"
                } else {
                    "release"
                };
                emit!(out, "barrier.cluster.arrive.{order}");
                emit!(out, "barrier.cluster.wait");
            }
            Opcode::ClusterStore => memory::cluster_store(out, &args[0], &args[1], &args[2]),
            Opcode::If => self.branch(inst, &args[0]),
            Opcode::For => self.counted_loop(inst, args),
            Opcode::Loop => self.open_loop(inst, args),
            op => unreachable!("`{}` is not a statement of this target", op.info().name),
        }
    }
}

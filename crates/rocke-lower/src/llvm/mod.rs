//! The module around a kernel, and the choice of lowering for each op.

mod arithmetic;
mod assembly;
mod control;
mod convert;
mod copies;
mod lanes;
mod lines;
mod memory;
mod packed;
mod syntax;
mod waits;
mod writer;

use std::fmt::Write;

use cranelift_entity::SecondaryMap;
use rocke_arch::{Access, Arch, Caps, Flavor, Isa, ParamKind};
use rocke_ir::{Axis, Counter, Inst, Kernel, Keyword, Opcode, Region, Rule, Value, Verified};
use smallvec::SmallVec;

use self::copies::Copies;
use self::lines::Lines;
use self::syntax::{Operand, Repr, Ty, i32_const};
use self::writer::Writer;

/// The kernel as a module of LLVM IR in the dialect `flavor`. It names no processor: the compiler is told that.
pub fn llvm_ir(kernel: &Verified, flavor: &Flavor) -> String {
    lower(kernel, flavor, None)
}

/// Like [`llvm_ir`], with a line table that leads from machine code back to the author's source.
pub fn llvm_ir_with_lines(kernel: &Verified, flavor: &Flavor) -> String {
    lower(kernel, flavor, Some(Lines::default()))
}

// Metadata nodes have fixed numbers, and those of the line table follow them.
const VERSION_NODE: u32 = 0;
const BLOCK_NODE: u32 = 1;
const STREAMING_NODE: u32 = 2;
/// Fences that order only LDS. LLVM 22 renamed the tag, and each version passes over the other's.
const LDS_ONLY_NODE: u32 = 3;
/// The alias scopes of kernels with direct copies take five.
const FIRST_SCOPE_NODE: u32 = 6;
const FIRST_FREE_NODE: u32 = FIRST_SCOPE_NODE + 5;

fn lower(verified: &Verified, flavor: &Flavor, lines: Option<Lines>) -> String {
    let arch = verified.arch();
    let verified = verified.expanded_without(packed::unreachable_caps(arch, flavor));
    let kernel = verified.kernel();
    let copies = Copies::of(kernel);
    let guards_barriers = flavor.predates_llvm22()
        && kernel.walk().any(|inst| inst.op == Opcode::Barrier)
        && verified
            .uniformity()
            .has_divergent_barrier(kernel, kernel.body());
    let mut lowerer = Lowerer {
        kernel,
        arch,
        flavor,
        out: Writer::default(),
        values: SecondaryMap::new(),
        lines,
        copies,
        guards_barriers,
    };
    lowerer.out.has_direct_copies = lowerer.copies.exist();
    lowerer.out.widens_high_fp8_only = arch.isa() == Isa::Rdna4 && flavor.predates_llvm22();

    let signature = kernel.signature();
    let mut params = Vec::new();
    for (&value, param) in kernel.body().params.iter().zip(&signature.params) {
        let operand = lowerer.out.fresh(kernel.ty(value).into());
        lowerer.define(value, operand);
        params.push(match param.kind {
            ParamKind::Pointer { access, align, .. } => {
                let access = if access == Access::Read {
                    " readonly"
                } else {
                    ""
                };
                format!("{}{access} align {align} {operand}", operand.ty)
            }
            ParamKind::Scalar { .. } => format!("{operand:#}"),
        });
    }
    lowerer.region(kernel.body());
    lowerer.out.line(format_args!("ret void"));

    let Lowerer {
        out:
            Writer {
                body,
                globals,
                declarations,
                has_direct_copies,
                ..
            },
        lines,
        ..
    } = lowerer;
    let [x, y, z] = signature.block;
    let mut module = format!(
        "target datalayout = \"{layout}\"\ntarget triple = \"amdgcn-amd-amdhsa\"\n\n{globals}\
         define protected amdgpu_kernel void @{name}({params}) #0 !reqd_work_group_size !{BLOCK_NODE}{scope} {{\n\
         b0:\n{body}}}\n\n{declarations}\n\
         attributes #0 = {{ {attributes} }}\n\n\
         !llvm.module.flags = !{{!{VERSION_NODE}{line_flags}}}\n\
         !{VERSION_NODE} = !{{i32 1, !\"amdhsa_code_object_version\", i32 {version}00}}\n\
         !{BLOCK_NODE} = !{{i32 {x}, i32 {y}, i32 {z}}}\n\
         !{STREAMING_NODE} = !{{i32 1}}\n\
         !{LDS_ONLY_NODE} = !{{!4, !5}}\n\
         !4 = !{{!\"amdgpu-synchronize-as\", !\"local\"}}\n\
         !5 = !{{!\"amdgpu-as\", !\"local\"}}\n",
        layout = syntax::escaped(&flavor.data_layout),
        name = signature.name,
        params = params.join(", "),
        scope = lines
            .as_ref()
            .map(Lines::function_attachment)
            .unwrap_or_default(),
        attributes = attributes(kernel, arch, flavor),
        line_flags = lines.as_ref().map(Lines::module_flags).unwrap_or_default(),
        version = arch.code_object_version(),
    );
    if has_direct_copies {
        copies::write_scopes(&mut module);
    }
    if let Some(lines) = lines {
        lines.write_nodes(&mut module, &signature.name);
    }
    module
}

/// Every input that is not ruled out here costs registers and set-up code.
fn attributes(kernel: &Kernel, arch: Arch, flavor: &Flavor) -> String {
    let used: Vec<_> = (kernel.walk())
        .filter(|inst| matches!(inst.op.info().rule, Rule::Index | Rule::Matrix))
        .map(|inst| (inst.op, inst.imms.first().copied()))
        .collect();
    let uses = |op| used.iter().any(|&(known, _)| known == op);

    let threads: u32 = kernel.signature().block.iter().product();
    let mut text = format!(
        "convergent nounwind \"amdgpu-flat-work-group-size\"=\"{threads},{threads}\" \"uniform-work-group-size\"=\"true\""
    );
    if let Some(waves) = kernel.min_waves_per_simd() {
        write!(text, " \"amdgpu-waves-per-eu\"=\"{waves}\"").unwrap();
    }
    // LLVM 21 began to use the halves of RDNA's registers, but packs the wrong ones and omits waits for them.
    if !arch.isa().is_cdna() && flavor.predates_llvm22() {
        text.push_str(" \"target-features\"=\"-real-true16\"");
    }
    if arch.isa().is_cdna() && !arch.has(Caps::PACKED_F32) {
        text.push_str(" \"target-features\"=\"-packed-fp32-ops\"");
    }
    // From two waves up, ordinary registers can hold the whole budget, and accumulators in them need no copying.
    if !uses(Opcode::Matrix) || kernel.min_waves_per_simd() >= Some(2) {
        text.push_str(" \"amdgpu-agpr-alloc\"=\"0\" \"amdgpu-no-agpr\"");
    }

    let mut unused =
        |input: &str, axis: &str| write!(text, " \"amdgpu-no-{input}{axis}\"").unwrap();
    for input in [
        "completion-action",
        "default-queue",
        "dispatch-id",
        "dispatch-ptr",
        "flat-scratch-init",
        "heap-ptr",
        "hostcall-ptr",
        "lds-kernel-id",
        "multigrid-sync-arg",
        "queue-ptr",
    ] {
        unused(input, "");
    }
    if !uses(Opcode::GridSize) {
        unused("implicitarg-ptr", "");
    }
    for &axis in &Axis::ALL[1..] {
        if !used.contains(&(Opcode::ThreadId, Some(axis as u64))) {
            unused("workitem-id-", axis.name());
        }
        // LLVM 22 enables a workgroup id unless its cluster id is ruled out too.
        if !used.contains(&(Opcode::BlockId, Some(axis as u64))) {
            unused("workgroup-id-", axis.name());
            unused("cluster-id-", axis.name());
        }
    }
    text
}

struct Lowerer<'a> {
    kernel: &'a Kernel,
    arch: Arch,
    flavor: &'a Flavor,
    out: Writer,
    values: SecondaryMap<Value, Option<Operand>>,
    lines: Option<Lines>,
    copies: Copies,
    /// Whether waves may be staggered, and the compiler may be one that needs [`memory::keep_skip_branch`].
    guards_barriers: bool,
}

impl Lowerer<'_> {
    fn define(&mut self, value: Value, operand: Operand) {
        self.values[value] = Some(operand);
    }

    fn operands(&self, values: &[Value]) -> SmallVec<[Operand; 4]> {
        values
            .iter()
            .map(|&value| self.values[value].expect("verified to be defined first"))
            .collect()
    }

    /// Lowers the region's code, and gives what it yields.
    fn region(&mut self, region: &Region) -> Vec<Operand> {
        let outer = self.out.location;
        for inst in self.kernel.insts(region) {
            self.out.location = self.lines.as_mut().map(|lines| lines.node(inst.loc));
            let args = self.operands(&inst.args);
            if let Some(result) = self.inst(inst, &args) {
                self.define(inst.results[0], result);
            }
        }
        self.out.location = outer;
        self.operands(&region.yields).into_vec()
    }

    /// An `icmp` whose vectors of constants are spelt out. Where several comparisons read such a
    /// vector from another block, upstream LLVM 18 never leaves `SIFoldOperands`.
    fn compare_literals(&mut self, inst: &Inst, args: &[Operand], result: Ty) -> Operand {
        let kernel = self.kernel;
        let is_number =
            |&value: &Value| kernel.constant(value).is_some() && kernel.ty(value).count() == 1;
        let [a, b] = [0, 1].map(|side| match kernel.def(inst.args[side]) {
            Some(def)
                if def.op == Opcode::Concat && result.len > 1 && def.args.iter().all(is_number) =>
            {
                let elements = self.operands(&def.args);
                format!("<{:#}>", syntax::list(elements.iter()))
            }
            _ => args[side].to_string(),
        });
        let (cond, ty) = (inst.keyword::<rocke_ir::IntCond>(0).name(), args[0].ty);
        self.out
            .value(result, format_args!("icmp {cond} {ty} {a}, {b}"))
    }

    /// Gives the result of an op that has exactly one. Control flow defines its own.
    fn inst(&mut self, inst: &Inst, args: &[Operand]) -> Option<Operand> {
        use Opcode::*;

        let result = inst.results.first().map(|&value| self.kernel.ty(value));
        let Some(ty) = result.filter(|_| inst.regions.is_empty()) else {
            self.statement(inst, args);
            return None;
        };
        let out = &mut self.out;
        Some(match inst.op {
            Const => Operand::constant(ty.into(), inst.imms[0]),
            ThreadId => out.call(
                Ty::I32,
                &format!("amdgcn.workitem.id.{}", inst.keyword::<Axis>(0).name()),
                &[],
            ),
            BlockId => out.call(
                Ty::I32,
                &format!("amdgcn.workgroup.id.{}", inst.keyword::<Axis>(0).name()),
                &[],
            ),
            GridSize => memory::grid_size(out, inst.keyword(0)),
            LaneId => lanes::lane_id(out, self.arch),

            Fsub if matches!(args[0].repr, Repr::Constant(0)) => {
                arithmetic::from_zero(out, args[1])
            }
            Add | Sub | Mul | And | Or | Xor | Fadd | Fsub | Fmul | Fdiv => {
                out.binary(inst.op.info().name, args[0], args[1])
            }
            Smin | Smax | Umin | Umax | Fma | Sqrt | Fabs | CopySign | Floor | Ceil | Trunc => {
                out.overloaded(inst.op.info().name, args)
            }
            Sdiv | Udiv | Srem | Urem => {
                arithmetic::divide(out, inst.op.info().name, args[0], args[1])
            }
            Shl | Lshr | Ashr => arithmetic::shift(out, inst.op.info().name, args[0], args[1]),
            MulHi => arithmetic::mul_hi(out, args[0], args[1]),
            Popcount => out.overloaded("ctpop", args),
            Clz => arithmetic::leading_zeros(out, args[0]),
            Fneg => out.value(ty.into(), format_args!("fneg {:#}", args[0])),
            Fmin => out.overloaded("minimum", args),
            Fmax => out.overloaded("maximum", args),
            FminNum => out.overloaded("minnum", args),
            FmaxNum => out.overloaded("maxnum", args),
            Round => out.overloaded("roundeven", args),
            Icmp if self.flavor.predates_llvm22() => self.compare_literals(inst, args, ty.into()),
            Icmp => out.compare(
                format_args!("icmp {}", inst.keyword::<rocke_ir::IntCond>(0).name()),
                args[0],
                args[1],
            ),
            Fcmp => arithmetic::compare_floats(out, inst.keyword(0), args[0], args[1]),
            FastRecip => arithmetic::each_element(out, "amdgcn.rcp", args[0]),
            FastRsqrt => arithmetic::each_element(out, "amdgcn.rsq", args[0]),
            FastExp2 => arithmetic::each_element(out, "amdgcn.exp2", args[0]),

            PermuteBytes => packed::permute_bytes(out, args),
            Dot4 => packed::dot4(out, [inst.keyword(0), inst.keyword(1)], args),
            Dot2 => packed::dot2(out, args),
            WidenScaled => {
                let from = self.kernel.ty(inst.args[0]).elem();
                convert::widen_scaled(out, self.flavor, args, from, ty.elem())
            }

            Select => out.select(args[0], args[1], args[2]),
            Convert | ConvertUnsigned => {
                let from = self.kernel.ty(inst.args[0]).elem();
                convert::convert(out, self.arch, args[0], from, ty.elem(), inst.op == Convert)
            }
            Bitcast => out.cast("bitcast", args[0], ty.into()),
            Splat => out.concat(&vec![args[0]; ty.count() as usize]),
            Concat => out.concat(args),
            Slice => out.slice(args[0], inst.imms[0] as u32, ty.count()),

            Lds => out.lds(inst.imms[0], inst.imms[1]),
            Offset => memory::offset(out, args[0], args[1]),
            Load => memory::load(out, inst, args[0], ty.into()),
            Atomic => memory::atomic(out, inst, args[0], args[1]),
            CompareSwap => memory::compare_swap(out, inst, args),
            Buffer => memory::buffer(out, self.arch, self.flavor, args[0], args[1]),
            BufferLoad => memory::buffer_load(out, self.arch, inst, args, ty.into()),

            TransposedLoad => memory::transposed_load(out, args[0], ty.into()),
            Asm => return assembly::call(out, self.arch, self.kernel, inst, args),

            Shuffle
                if self
                    .kernel
                    .def(inst.args[1])
                    .is_some_and(|def| matches!(def.op, Const | FirstLane)) =>
            {
                lanes::as_word(out, args[0], |out, word| {
                    lanes::read_lane(out, word, args[1])
                })
            }
            Shuffle => lanes::as_word(out, args[0], |out, word| lanes::shuffle(out, word, args[1])),
            ShuffleXor => lanes::as_word(out, args[0], |out, word| {
                lanes::shuffle_xor(out, self.arch, word, inst.imms[0])
            }),
            FirstLane => lanes::as_word(out, args[0], |out, word| {
                out.call(Ty::I32, "amdgcn.readfirstlane", &[word])
            }),
            Ballot => lanes::ballot(out, self.arch, args[0]),
            Matrix => {
                let atom = self
                    .arch
                    .atom(self.kernel.symbol(inst.imms[0]))
                    .expect("verified to exist");
                lanes::matrix(out, self.arch, self.flavor, atom, args)
            }

            Rsqrt | Exp2 | Exp | Expm1 | Log | Log2 | Log1p | Tanh | Erf | Sin | Cos | Pow => {
                unreachable!("expanded")
            }
            Print | Assert => unreachable!("dropped"),
            AsyncCopy | MatrixLoad | ClusterBarrier | ClusterStore | WarpgroupMatrix
            | WarpgroupFence | WarpgroupCommit | WarpgroupWait | ProxyFence | Mbarriers
            | MbarrierArrive | MbarrierExpect | MbarrierWait | TensorLoad | Im2colLoad
            | TensorStore | TensorStoreWait | Tick | Mistake => {
                unreachable!("verified to be absent")
            }
            Store | BufferStore | DirectCopy | AsyncCommit | AsyncWait | WaitCount | Fence
            | Barrier | ScheduleBarrier | ScheduleGroup | SetPriority | If | For | Loop => {
                unreachable!("lowered as a statement")
            }
        })
    }

    fn statement(&mut self, inst: &Inst, args: &[Operand]) {
        let out = &mut self.out;
        let imm = |index: usize| i32_const(inst.imms[index]);
        match inst.op {
            Opcode::Store => memory::store(out, inst, args[0], args[1]),
            Opcode::BufferStore => memory::buffer_store(out, self.arch, inst, args),
            Opcode::Fence => memory::fence(out, inst.keyword(0), inst.keyword(1)),
            Opcode::Barrier => {
                if self.guards_barriers {
                    memory::keep_skip_branch(out);
                }
                memory::barrier(out, self.arch, inst.keyword(0))
            }
            Opcode::DirectCopy => copies::copy(out, inst, args),
            Opcode::AsyncCommit => waits::keep_order(out),
            Opcode::AsyncWait => waits::wait(
                out,
                self.arch,
                Counter::Load,
                self.copies.issued_after(inst),
            ),
            Opcode::WaitCount => waits::wait(out, self.arch, inst.keyword(0), inst.imms[1]),
            Opcode::Asm => drop(assembly::call(out, self.arch, self.kernel, inst, args)),
            Opcode::ScheduleBarrier => out.call_void("amdgcn.sched.barrier", &[imm(0)]),
            Opcode::ScheduleGroup => out.call_void(
                "amdgcn.sched.group.barrier",
                &[imm(0), imm(1), i32_const(0)],
            ),
            Opcode::SetPriority => out.call_void(
                "amdgcn.s.setprio",
                &[Operand::constant(Ty::I16, inst.imms[0])],
            ),
            Opcode::If => self.branch(inst, args[0]),
            Opcode::For => self.counted_loop(inst, args),
            Opcode::Loop => self.open_loop(inst, args),
            op => unreachable!("`{}` has a result", op.info().name),
        }
    }
}

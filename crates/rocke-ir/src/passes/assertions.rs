//! A kernel's promises as code that tests them, for the emulator.
//!
//! Machine code does not say which allocation an LDS address belongs to, how an access was promised to be aligned, or
//! which lanes were meant to be active. So the emulator first rehearses a launch with this version of the kernel, whose
//! stores it throws away, and then runs the code that ships.
//!
//! Each pointer and buffer gets two companions, which follow it through offsets, selects, branches and loops:
//!
//! | | `position` | `size` |
//! |---|---|---|
//! | `lds_ptr` | Bytes into its allocation | The allocation's |
//! | `ptr` | The low bits of its address | Unused |
//! | `buffer` | The low bits of its first address | Its own |
//!
//! The author's own `assert`s and `print`s become traps in the same way.
//!
//! What is proved needs no assertion, and many kernels need none. Unless an assertion depends on memory, all the work
//! is then dropped, and only the addresses and the control flow are left.

use cranelift_entity::SecondaryMap;
use rocke_arch::{Assertion, ParamKind, Scalar, Vendor};

use super::{Purpose, dead_code, fold};
use crate::analysis::{Uniformity, UniformityTable};
use crate::debug::{message_of, shown_values};
use crate::{
    Builder, Inst, Kernel, Opcode, Region, Rule, SourceLoc, Space, Type, Val, Value, Verified,
};

/// A kernel with assertions, which takes the same arguments as the one that it was made from.
#[derive(Clone, Debug)]
pub struct Asserting {
    /// It stops at `s_trap` where an assertion fails: see [`Assertion`].
    pub kernel: Verified,
    /// In the order of their traps, each with the line that made the promise.
    pub assertions: Vec<(Assertion, SourceLoc)>,
}

impl Verified {
    /// The kernel with its `print`s, and a test of each promise that is not sure to hold. There is
    /// none if that leaves nothing to do, or for NVIDIA.
    pub fn asserting(&self) -> Option<Asserting> {
        if self.arch.vendor() != Vendor::Amd {
            return None;
        }
        let source = self.copy(Purpose::Rehearse, self.arch.into());
        if !self.kernel.holds(&self.kernel.body, |op| op == Opcode::Asm) {
            let bare = rebuild(&source, Work::Dropped)?;
            let rest = &bare.kernel.kernel;
            if !rest.holds(&rest.body, reads_memory) {
                return Some(bare);
            }
        }
        rebuild(&source, Work::Kept)
    }
}

fn reads_memory(op: Opcode) -> bool {
    use Rule::*;
    matches!(
        op.info().rule,
        Load | BufferLoad | MatrixLoad | TransposedLoad | WarpgroupMatrix | Atomic | CompareSwap
    )
}

/// What becomes of a kernel's stores and other effects.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Dropped,
    Kept,
}

fn rebuild(source: &Verified, work: Work) -> Option<Asserting> {
    let old = &source.kernel;
    let uniformity = source.uniformity();
    let k = Builder::rebuilding(old, true);
    k.set_loc(old.loc);
    let threads: u32 = old.signature.block.iter().product();
    let mut asserter = Asserter {
        old,
        k: &k,
        work,
        wave_size: source.arch.wave_size(),
        has_partial_wave: !threads.is_multiple_of(source.arch.wave_size()),
        marks_barriers: uniformity.has_divergent_barrier(old, &old.body),
        uniformity,
        control: Uniformity::Workgroup,
        launched_lanes: k.constant(Type::BOOL, 1).ballot(),
        copies: SecondaryMap::new(),
        assertions: Vec::new(),
    };
    for (&value, param) in old.body.params.iter().zip(&old.signature.params) {
        let copy = k.param(&param.name, param.kind);
        asserter.copies[value] = match param.kind {
            ParamKind::Pointer { align, .. } => {
                vec![
                    copy,
                    low_bits(copy) & !(align - 1),
                    k.constant(Type::I32, 0),
                ]
            }
            ParamKind::Scalar { .. } => vec![copy],
        };
    }
    asserter.inline(&old.body);
    let assertions = asserter.assertions;
    let mut kernel = k.finish();
    dead_code::remove(&mut kernel);
    (!assertions.is_empty()).then_some(Asserting {
        kernel: Verified {
            kernel,
            arch: source.arch,
        },
        assertions,
    })
}

/// The IR has no op that reads a pointer's bits, since no kernel should depend on them.
fn low_bits(pointer: Val<'_>) -> Val<'_> {
    match pointer.ty() {
        Type::Ptr(Space::Lds) => pointer
            .builder()
            .asm("v_mov_b32 {0}, {1}", Type::I32, &[pointer]),
        _ => pointer
            .builder()
            .asm("v_lshlrev_b64 {0}, 0, {1}", Type::I64, &[pointer])
            .to(Scalar::I32),
    }
}

fn has_companions(ty: Type) -> bool {
    !matches!(ty, Type::Data(..))
}

struct Asserter<'k> {
    old: &'k Kernel,
    k: &'k Builder,
    work: Work,
    wave_size: u32,
    has_partial_wave: bool,
    /// Whether waves could pass different numbers of barriers, so that each must say which it is.
    marks_barriers: bool,
    uniformity: UniformityTable,
    /// The threads that are sure to run the current region together.
    control: Uniformity,
    launched_lanes: Val<'k>,
    /// Each value's copy, and then its companions.
    copies: SecondaryMap<Value, Vec<Val<'k>>>,
    assertions: Vec<(Assertion, SourceLoc)>,
}

/// Copying.
impl<'k> Asserter<'k> {
    fn inline(&mut self, region: &'k Region) {
        for inst in self.old.insts(region) {
            self.k.set_loc(inst.loc);
            if inst.op.is_debug() {
                self.debug(inst);
            } else if inst.regions.is_empty() {
                self.check_access(inst);
                self.check_lanes(inst);
                self.plain(inst);
            } else {
                self.nested(inst);
            }
        }
    }

    fn plain(&mut self, inst: &Inst) {
        let k = self.k;
        let args: Vec<_> = inst.args.iter().map(|&arg| self.copies[arg][0]).collect();
        let Some(&result) = inst.results.first() else {
            if inst.op == Opcode::Barrier && self.marks_barriers {
                self.barrier(inst);
            } else if self.work == Work::Kept {
                k.effect(inst.op, &inst.imms, &args);
            }
            return;
        };
        let copy = k.op(inst.op, &inst.imms, &args, self.old.ty(result));
        let of = |arg: usize| &self.copies[inst.args[arg]];
        let number = |value: u64| k.constant(Type::I32, value);
        self.copies[result] = match inst.op {
            _ if !has_companions(copy.ty()) => vec![copy],
            Opcode::Lds => vec![copy, number(0), number(inst.imms[0])],
            Opcode::Offset => vec![copy, of(0)[1] + args[1].to(Scalar::I32), of(0)[2]],
            Opcode::Buffer => vec![copy, of(0)[1], args[1]],
            Opcode::Select => {
                vec![
                    copy,
                    args[0].select(of(1)[1], of(2)[1]),
                    args[0].select(of(1)[2], of(2)[2]),
                ]
            }
            // Assembly can point anywhere.
            _ => vec![copy, low_bits(copy), number(u32::MAX.into())],
        };
    }

    fn nested(&mut self, inst: &'k Inst) {
        let k = self.k;
        let args = self.flattened(&inst.args);
        let outer = self.control;
        self.control = outer.max(self.uniformity.of_control(inst));
        let body = &inst.regions[0];
        let results = match inst.op {
            Opcode::If => {
                let regions: Vec<_> = inst
                    .regions
                    .iter()
                    .map(|region| k.region(&[], false, |_| self.region(region, &[])))
                    .collect();
                let types: Vec<_> = regions[0]
                    .yields
                    .iter()
                    .map(|&value| k.kernel().ty(value))
                    .collect();
                k.push(Opcode::If, &[], &args, regions, &types)
            }
            Opcode::For => {
                k.for_range(args[0], args[1], args[2], &args[3..], |counter, carried| {
                    self.region(body, &[&[counter], carried].concat())
                })
            }
            _ => k.repeat(&args, |carried| {
                let mut yields = self.region(body, carried);
                (yields.remove(0), yields)
            }),
        };
        self.control = outer;
        self.define(&inst.results, &results);
    }

    fn region(&mut self, region: &'k Region, params: &[Val<'k>]) -> Vec<Val<'k>> {
        self.define(&region.params, params);
        self.inline(region);
        self.flattened(&region.yields)
    }

    fn flattened(&self, values: &[Value]) -> Vec<Val<'k>> {
        values
            .iter()
            .flat_map(|&value| &self.copies[value])
            .copied()
            .collect()
    }

    fn define(&mut self, values: &[Value], flattened: &[Val<'k>]) {
        let mut flattened = flattened.iter().copied();
        for &value in values {
            let count = if has_companions(self.old.ty(value)) {
                3
            } else {
                1
            };
            self.copies[value] = flattened.by_ref().take(count).collect();
        }
    }
}

/// Asserting.
impl<'k> Asserter<'k> {
    fn check_access(&mut self, inst: &Inst) {
        use Opcode::*;
        let data_bytes = || {
            self.old
                .ty(*inst
                    .results
                    .first()
                    .unwrap_or(&inst.args[inst.args.len() - 1]))
                .bytes()
        };
        let (bytes, align) = match inst.op {
            Load | Store | BufferLoad | BufferStore => (data_bytes(), inst.imms[0] as u32),
            Atomic | CompareSwap | TransposedLoad => (data_bytes(), data_bytes()),
            DirectCopy => (inst.imms[0] as u32, inst.imms[0] as u32),
            _ => return,
        };
        let place = usize::from(inst.op == DirectCopy);
        if let [buffer, start, size] = self.copies[inst.args[place]][..]
            && buffer.ty() == Type::Buffer
        {
            // Past the end nothing is accessed, so nothing is promised.
            let offset = self.copies[inst.args[place + 1]][0];
            self.check_align(inst, start + offset, align, offset.ult(size));
            if offset.known_factor().min(size.known_factor()) < bytes {
                let straddles = offset.ult(size) & (size - offset).ult(bytes);
                self.fail_if(
                    inst,
                    straddles,
                    Assertion::InBuffer { bytes },
                    [offset, size],
                );
            }
        }
        let [pointer, mut position, size] = self.copies[inst.args[0]][..] else {
            unreachable!("it is an address")
        };
        if inst.op == DirectCopy {
            if self.uniformity.of(inst.args[0]) == Uniformity::Divergent {
                let first = position.first_lane();
                self.fail_if(
                    inst,
                    position.ne(first),
                    Assertion::UniformPointer,
                    [position, first],
                );
            }
            position = position + self.k.lane_id() * bytes;
        }
        if pointer.ty() == Type::Ptr(Space::Lds) {
            let is_outside = size.ult(bytes) | (size - bytes).ult(position);
            self.fail_if(
                inst,
                is_outside,
                Assertion::InAllocation { bytes },
                [position, size],
            );
        }
        if pointer.ty() != Type::Buffer {
            self.check_align(inst, position, align, self.k.constant(Type::BOOL, 1));
        }
    }

    fn check_align(&mut self, inst: &Inst, position: Val<'k>, align: u32, is_accessed: Val<'k>) {
        if position.known_factor() < align {
            let excess = position & (align - 1);
            self.fail_if(
                inst,
                is_accessed & excess.ne(0),
                Assertion::Aligned { align },
                [excess; 2],
            );
        }
    }

    fn check_lanes(&mut self, inst: &Inst) {
        if !inst.op.reads_other_lanes()
            || (self.control < Uniformity::Divergent && !self.has_partial_wave)
        {
            return;
        }
        let active = self.active_lanes();
        let last_lane = self.wave_size - 1;
        let lane = match inst.op {
            Opcode::Shuffle => self.copies[inst.args[1]][0] & last_lane,
            Opcode::ShuffleXor => self.k.lane_id() ^ inst.imms[0],
            // The others read every lane, so try the first that is inactive.
            _ => lowest_bit(!active).umin(last_lane),
        };
        let is_inactive = (active.lshr(lane.to(Scalar::I64)) & 1).eq(0);
        self.fail_if(inst, is_inactive, Assertion::ActiveLane, [lane; 2]);
    }

    fn barrier(&mut self, inst: &Inst) {
        if self.control == Uniformity::Divergent {
            let absent = self.launched_lanes ^ self.active_lanes();
            self.fail_if(
                inst,
                absent.ne(0),
                Assertion::WholeWaveAtBarrier,
                [lowest_bit(absent); 2],
            );
        }
        match self.next_trap(inst, Assertion::EqualBarrierCounts) {
            Some(trap) => self.k.asm_effect(&format!("s_trap {trap}"), &[]),
            None => self.k.effect(inst.op, &inst.imms, &[]),
        }
    }

    /// An author's `print` or `assert`.
    fn debug(&mut self, inst: &Inst) {
        let k = self.k;
        let message = message_of(self.old, inst).expect("verified to be well formed");
        let (reports, assertion) = match inst.op {
            Opcode::Print => (k.constant(Type::BOOL, 1), Assertion::Print(message)),
            _ => (!self.copies[inst.args[0]][0], Assertion::Authored(message)),
        };
        if fold::constant(reports) == Some(0) {
            return;
        }
        let Some(trap) = self.next_trap(inst, assertion) else {
            return;
        };
        let send_word = format!("v_mov_b32 {{0}}, {{0}}\ns_trap {}", Assertion::WORD_TRAP);
        k.when(reports, || {
            for &value in shown_values(inst) {
                for word in words_of(self.copies[value][0]) {
                    k.asm_effect(&send_word, &[word]);
                }
            }
            k.asm_effect(&format!("s_trap {trap}"), &[]);
        });
    }

    fn active_lanes(&self) -> Val<'k> {
        self.k.constant(Type::BOOL, 1).ballot()
    }

    fn fail_if(
        &mut self,
        inst: &Inst,
        fails: Val<'k>,
        assertion: Assertion,
        operands: [Val<'k>; 2],
    ) {
        if fold::constant(fails) != Some(0)
            && let Some(trap) = self.next_trap(inst, assertion)
        {
            let text = format!("s_mov_b32 m0, {{0:s}}\ns_mov_b32 vcc_lo, {{1:s}}\ns_trap {trap}");
            self.k.when(fails, || self.k.asm_effect(&text, &operands));
        }
    }

    /// A kernel that has more assertions than there are traps gets only the first ones.
    fn next_trap(&mut self, inst: &Inst, assertion: Assertion) -> Option<u16> {
        let trap = u16::try_from(self.assertions.len())
            .ok()?
            .checked_add(Assertion::FIRST_TRAP)?;
        self.assertions.push((assertion, inst.loc));
        Some(trap)
    }
}

/// A value as a [`Message`](rocke_arch::Message) takes it.
fn words_of(value: Val<'_>) -> impl Iterator<Item = Val<'_>> {
    (0..value.ty().count()).flat_map(move |index| {
        let element = value.at(index);
        let words = match element.ty().elem().bits() {
            1 => element.select(value.builder().constant(Type::I32, 1), 0),
            8 => element.bitcast(Scalar::I8).to_unsigned(Scalar::I32),
            16 => element.bitcast(Scalar::I16).to_unsigned(Scalar::I32),
            _ => element.bitcast(Scalar::I32),
        };
        (0..words.ty().count()).map(move |half| words.at(half))
    })
}

/// The position of the lowest bit that is set in an i64.
fn lowest_bit(bits: Val<'_>) -> Val<'_> {
    (!bits & (bits - 1)).popcount().to(Scalar::I32)
}

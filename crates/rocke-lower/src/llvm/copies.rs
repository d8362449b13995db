//! Direct copies to LDS.
//!
//! The hardware has no groups, only a count of unfinished loads, which finish in order. So to wait for a group is
//! to wait until no more loads are unfinished than were surely issued after it, on whichever path the wave came.
//! Ordinary loads are not counted, since the compiler may move or drop them: they only make a wait stricter.

use std::fmt::{self, Display, Write};

use indexmap::IndexMap;
use rocke_ir::{Inst, Kernel, Opcode, Region};

use super::FIRST_SCOPE_NODE;
use super::syntax::{Operand, Ty, i32_const, list};
use super::writer::Writer;

/// The counter goes no higher, so a wait for this many is no wait.
const MOST: u8 = 63;

/// For the latest group, the one before it and so on: the fewest copies that were started after it.
type Since = [u8; 64];

pub(super) struct Copies {
    exist: bool,
    /// What holds at each wait, and at the head of each loop.
    at: IndexMap<*const Inst, Since>,
    changed: bool,
}

impl Copies {
    pub fn of(kernel: &Kernel) -> Copies {
        let has = |op| kernel.walk().any(|inst| inst.op == op);
        let mut copies = Copies {
            exist: has(Opcode::DirectCopy),
            at: IndexMap::new(),
            changed: has(Opcode::AsyncWait),
        };
        while std::mem::take(&mut copies.changed) {
            copies.follow(kernel, kernel.body(), [MOST; _]);
        }
        copies
    }

    pub fn exist(&self) -> bool {
        self.exist
    }

    /// How many loads an `async_wait` may leave unfinished.
    pub fn issued_after(&self, wait: &Inst) -> u64 {
        self.at[&std::ptr::from_ref(wait)][wait.imms[0] as usize].into()
    }

    fn follow(&mut self, kernel: &Kernel, region: &Region, mut since: Since) -> Since {
        for inst in kernel.insts(region) {
            since = match inst.op {
                Opcode::DirectCopy => since.map(|count| MOST.min(count + 1)),
                Opcode::AsyncCommit => {
                    std::array::from_fn(|age| if age == 0 { 0 } else { since[age - 1] })
                }
                Opcode::AsyncWait => self.reach(inst, since),
                Opcode::If => fewest(
                    self.follow(kernel, &inst.regions[0], since),
                    self.follow(kernel, &inst.regions[1], since),
                ),
                Opcode::For | Opcode::Loop => {
                    let head = self.reach(inst, since);
                    let end = self.follow(kernel, &inst.regions[0], head);
                    let head = self.reach(inst, end);
                    if inst.op == Opcode::For { head } else { end }
                }
                _ => continue,
            };
        }
        since
    }

    /// Notes one more way to `inst`, and gives what holds on all of them.
    fn reach(&mut self, inst: &Inst, since: Since) -> Since {
        let known = self.at.entry(inst).or_insert(since);
        let merged = fewest(*known, since);
        self.changed |= std::mem::replace(known, merged) != merged;
        merged
    }
}

fn fewest(a: Since, b: Since) -> Since {
    std::array::from_fn(|age| a[age].min(b[age]))
}

const COPIES: u32 = FIRST_SCOPE_NODE;
const ACCESSES: u32 = FIRST_SCOPE_NODE + 1;

pub(super) fn copy(out: &mut Writer, inst: &Inst, args: &[Operand]) {
    const NAME: &str = "amdgcn.raw.ptr.buffer.load.lds";
    let zero = i32_const(0);
    let operands = [
        args[1],
        args[0],
        i32_const(inst.imms[0]),
        args[2],
        zero,
        zero,
        zero,
    ];
    out.declare(format_args!("void"), NAME, &operands);
    out.line(format_args!(
        "call void @llvm.{NAME}({}), !alias.scope !{COPIES}",
        list(operands.iter())
    ));
}

/// LLVM waits for every copy before an access to LDS, unless it is told that they do not meet. Ours meet only across
/// an `async_wait`, which holds the access back by itself.
pub(super) fn independence(out: &Writer, pointer: Operand) -> impl Display + use<> {
    let applies = out.has_direct_copies && pointer.ty == Ty::LDS;
    fmt::from_fn(move |f| {
        if applies {
            write!(f, ", !alias.scope !{ACCESSES}, !noalias !{COPIES}")
        } else {
            Ok(())
        }
    })
}

pub(super) fn write_scopes(module: &mut String) {
    let [copies, accesses, domain] = [2, 3, 4].map(|offset| FIRST_SCOPE_NODE + offset);
    writeln!(
        module,
        "!{COPIES} = !{{!{copies}}}\n\
         !{ACCESSES} = !{{!{accesses}}}\n\
         !{copies} = !{{!\"direct copies\", !{domain}}}\n\
         !{accesses} = !{{!\"accesses\", !{domain}}}\n\
         !{domain} = !{{!\"lds\"}}"
    )
    .unwrap();
}

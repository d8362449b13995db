//! Runs a version of a kernel that has assertions, and leaves memory as it was.

use rocke_arch::Assertion;

use crate::control::Control;
use crate::decode::Op;
use crate::dispatch::Dispatch;
use crate::fault::{Fault, FaultKind};
use crate::registers::{M0, Registers, VCC};
use crate::{Kernel, Launch, Memory, Options, schedule};

/// A kernel that was built to test the promises which its machine code does not show: see [`Assertion`].
///
/// It is run before the kernel that it was made from, with the same launch.
#[derive(Debug)]
pub struct Rehearsal(Kernel);

impl Rehearsal {
    /// `assertions` are in the order of the kernel's traps, each with its place in the source.
    pub fn new(kernel: Kernel, assertions: Vec<(Assertion, String)>) -> Self {
        Self(Kernel {
            assertions,
            ..kernel
        })
    }

    /// Gives the first assertion that fails. Whatever else is wrong, the launch proper will find.
    pub fn run(
        &self,
        memory: &Memory,
        launch: &Launch,
        options: &Options,
    ) -> Result<(), Box<Fault>> {
        let options = Options {
            checks: false,
            profile: false,
            ..*options
        };
        let Ok(dispatch) = Dispatch::new(&self.0, memory, launch, options) else {
            return Ok(());
        };
        schedule::run(&dispatch)
            .err()
            .filter(|fault| fault.at.source.is_some())
            .map_or(Ok(()), Err)
    }
}

impl Kernel {
    pub(crate) fn is_rehearsal(&self) -> bool {
        !self.assertions.is_empty()
    }

    /// The assertion whose trap is the instruction at `index`.
    pub(crate) fn assertion_at(&self, index: u32) -> Option<&(Assertion, String)> {
        let Op::Control(Control::Trap { id }) = self.program[index].op else {
            return None;
        };
        self.assertions
            .get(usize::from(id.checked_sub(Assertion::FIRST_TRAP)?))
    }
}

/// What it means that a wave has reached the trap of `assertion`. For a barrier's, nothing so far.
pub(crate) fn failure(assertion: Assertion, registers: &Registers) -> Option<FaultKind> {
    let [first, second] = [M0, VCC].map(|register| registers.get(register));
    Some(match assertion {
        Assertion::Aligned { align } => FaultKind::Misaligned {
            align,
            excess: first,
        },
        Assertion::InAllocation { bytes } => FaultKind::OutsideAllocation {
            offset: first as i32,
            bytes,
            size: second,
        },
        Assertion::InBuffer { bytes } => FaultKind::StraddlesBuffer {
            offset: first,
            bytes,
            size: second,
        },
        Assertion::UniformPointer => FaultKind::DivergentPointer {
            offset: first,
            first_offset: second,
        },
        Assertion::ActiveLane => FaultKind::InactiveLane { lane: first },
        Assertion::WholeWaveAtBarrier => {
            FaultKind::DivergentBarrier(format!("lane {first} does not reach it"))
        }
        Assertion::EqualBarrierCounts => return None,
    })
}

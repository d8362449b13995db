//! Runs a version of a kernel that has assertions and prints, and leaves memory as it was.

use std::sync::Mutex;

use rocke_arch::{Assertion, Message};

use crate::control::Control;
use crate::decode::Op;
use crate::dispatch::Dispatch;
use crate::fault::{Fault, FaultKind, Step};
use crate::printout::Collector;
use crate::registers::{M0, Row, VCC, ones};
use crate::wave::Wave;
use crate::workgroup::Shared;
use crate::{Kernel, Launch, Memory, Options, PrintedLine, Printout, lock, schedule};

/// A kernel that was built to print, and to test the promises which its machine code does not show:
/// see [`Assertion`].
///
/// It is run before the kernel that it was made from, with the same launch.
#[derive(Debug)]
pub struct Rehearsal(Kernel);

/// What came of a [`Rehearsal`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Rehearsed {
    /// What it printed before it ended or failed, if anything.
    pub printout: Option<Printout>,
    /// The first assertion that failed.
    pub failure: Option<Box<Fault>>,
    /// Any other fault that kept it from the author's `print`s and `assert`s. The launch proper
    /// should find that too, and place it better. If not, this is the error to report.
    pub interruption: Option<Box<Fault>>,
}

impl Rehearsal {
    /// `assertions` are in the order of the kernel's traps, each with its place in the source.
    pub fn new(kernel: Kernel, assertions: Vec<(Assertion, String)>) -> Self {
        Self(Kernel {
            assertions,
            ..kernel
        })
    }

    /// Runs it. With [`Options::checks`] off, it only prints.
    pub fn run(&self, memory: &Memory, launch: &Launch, options: &Options) -> Rehearsed {
        let kernel = &self.0;
        let prints = kernel
            .assertions
            .iter()
            .any(|(it, _)| matches!(it, Assertion::Print(_)));
        if !options.checks && !prints {
            return Rehearsed::default();
        }
        let unchecked = Options {
            checks: false,
            profile: false,
            ..*options
        };
        let Ok(mut dispatch) = Dispatch::new(kernel, memory, launch, unchecked) else {
            return Rehearsed::default();
        };
        dispatch.asserts = options.checks;
        dispatch.printed = prints.then(Mutex::<Collector>::default);
        let fault = schedule::run(&dispatch).err();

        let printed = dispatch
            .printed
            .map(|printed| std::mem::take(&mut *lock(&printed)));
        let mut rehearsed = Rehearsed {
            printout: printed.and_then(|printed| printed.finish(kernel.name())),
            ..Rehearsed::default()
        };
        match fault {
            Some(fault) if fault.at.source.is_some() => rehearsed.failure = Some(fault),
            Some(fault) => rehearsed.interruption = self.blame_next_message(fault),
            None => {}
        }
        rehearsed
    }

    /// Code that only a rehearsal has computes the values of a `print` or an `assert`, most likely
    /// those of the next one.
    fn blame_next_message(&self, mut fault: Box<Fault>) -> Option<Box<Fault>> {
        let kernel = &self.0;
        let has_message = |&index: &u32| {
            matches!(
                kernel.assertion_at(index),
                Some((Assertion::Print(_) | Assertion::Authored(_), _))
            )
        };
        let indices = 0..kernel.program.instructions.len() as u32;
        let mut sites = indices.filter(has_message).map(|index| kernel.site(index));
        let next = sites.clone().find(|site| site.offset > fault.at.offset);
        fault.at = next.or_else(|| sites.next_back())?;
        fault.kind = FaultKind::OnlyInRehearsal(fault.kind.into());
        Some(fault)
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

/// What a wave does after a trap that did not fail.
pub(crate) enum AfterTrap {
    Continue,
    WaitAtBarrier,
}

/// Runs `s_trap id`.
pub(crate) fn trap(id: u16, wave: &mut Wave, shared: &Shared) -> Step<AfterTrap> {
    let dispatch = shared.dispatch;
    if id == Assertion::WORD_TRAP && dispatch.kernel.is_rehearsal() {
        let writer = &dispatch.program[wave.pc.saturating_sub(1)];
        let register = writer.writes.iter().find_map(|it| it.vector_index());
        let word = wave.registers.vector[register.ok_or(FaultKind::Trap)?];
        wave.message_words.push(word);
        return Ok(AfterTrap::Continue);
    }
    let (assertion, _) = dispatch
        .kernel
        .assertion_at(wave.pc)
        .ok_or(FaultKind::Trap)?;
    let words = std::mem::take(&mut wave.message_words);
    match (assertion, &dispatch.printed) {
        // The compiler does not branch round a short block that no lane runs.
        _ if wave.registers.exec() == 0 => {}
        (Assertion::EqualBarrierCounts, _) => return Ok(AfterTrap::WaitAtBarrier),
        (Assertion::Print(message), Some(printed)) => {
            let mut printed = lock(printed);
            for lane in ones(wave.registers.exec()) {
                let thread = wave.thread(lane);
                printed.add(shared.workgroup, thread, || PrintedLine {
                    workgroup: dispatch.grid.position(shared.workgroup),
                    thread: dispatch.block.position(thread),
                    text: text_for_lane(message, &words, lane),
                });
            }
        }
        _ if dispatch.asserts => failure(assertion, wave, &words, dispatch).map_or(Ok(()), Err)?,
        _ => {}
    }
    Ok(AfterTrap::Continue)
}

fn text_for_lane(message: &Message, words: &[Row], lane: usize) -> String {
    message
        .display(words.iter().map(|word| word[lane]))
        .to_string()
}

/// What is wrong, if a wave has reached the trap of `assertion`.
fn failure(
    assertion: &Assertion,
    wave: &Wave,
    words: &[Row],
    dispatch: &Dispatch,
) -> Option<FaultKind> {
    let [first, second] = [M0, VCC].map(|register| wave.registers.get(register));
    Some(match *assertion {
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
        Assertion::Authored(ref message) => {
            let lane = wave.registers.exec().trailing_zeros() as usize;
            FaultKind::AssertionFailed {
                thread: dispatch.block.position(wave.thread(lane)),
                message: text_for_lane(message, words, lane),
            }
        }
        Assertion::EqualBarrierCounts | Assertion::Print(_) => return None,
    })
}

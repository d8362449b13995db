//! Finds global data that passes between the workgroups of a launch without agent-scope release and acquire.
//!
//! Each word remembers a writer and a reader, and the epoch of its workgroup in which each came. A workgroup
//! *signals* when it makes a store that could be a flag, which logs how far its writes have been released. It
//! *observes* every signal so far when it reads coherently, and *acquires* them by invalidating its cache.
//! Which flag was read is not tracked, so the check errs toward silence.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rocke_arch::{Arch, Isa};

use crate::dispatch::Grid;
use crate::fault::{FaultKind, Step};
use crate::lock;

/// How far an access's effect is sure to carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Plain,
    Coherent,
    /// Atomics race with nothing: a compare-and-swap loop starts from a plain read by design.
    Atomic,
}

/// What is remembered of one word.
#[derive(Default)]
pub(crate) struct Shadow {
    writer: AtomicU64,
    reader: AtomicU64,
}

/// An access in 64 bits. From the bottom: the word's bytes (4), whether it was coherent (1), the epoch (17), the
/// instruction (18) and the workgroup (24). Zero is no access.
#[derive(Clone, Copy)]
struct Record(u64);

impl Record {
    const LAST_EPOCH: u32 = (1 << 17) - 1;
    const LAST_INSTRUCTION: u32 = (1 << 18) - 1;
    const WORKGROUPS: u64 = 1 << 24;

    fn new(workgroup: u32, instruction: u32, epoch: u32, coherent: bool) -> Self {
        let instruction = u64::from(instruction.min(Self::LAST_INSTRUCTION));
        Self(
            u64::from(workgroup) << 40 | instruction << 22 | u64::from(epoch) << 5 | u64::from(coherent) << 4,
        )
    }

    /// One bit for each byte of a mask.
    #[inline(always)]
    fn bytes_of(mask: u32) -> u64 {
        ((mask & 0x0804_0201).wrapping_mul(0x0101_0101) >> 24).into()
    }

    fn bytes(self) -> u64 {
        self.0 & 0xf
    }

    fn coherent(self) -> bool {
        self.0 & 0x10 != 0
    }

    fn epoch(self) -> u32 {
        (self.0 >> 5) as u32 & Self::LAST_EPOCH
    }

    fn instruction(self) -> u32 {
        (self.0 >> 22) as u32 & Self::LAST_INSTRUCTION
    }

    fn workgroup(self) -> u32 {
        (self.0 >> 40) as u32
    }
}

/// The signals of a launch.
pub(crate) struct Signals {
    log: Mutex<Log>,
    grid: Grid,
    /// With an L2 for each chiplet, a release must write it back.
    needs_write_back: bool,
    /// Before CDNA 3 and RDNA 4, an agent-scope atomic store is the same instruction as a plain one.
    stores_show_scope: bool,
}

#[derive(Default)]
struct Log {
    clock: u64,
    by_workgroup: HashMap<u32, Vec<Signal>>,
}

struct Signal {
    time: u64,
    /// The last epoch before it, and the last whose writes were released.
    accessed: u32,
    released: u32,
}

impl Signals {
    pub fn new(arch: Arch, grid: Grid) -> Self {
        let stores_show_scope = !matches!(arch.isa(), Isa::Cdna2 | Isa::Rdna3);
        Self { log: Mutex::default(), grid, needs_write_back: arch.chiplets() > 1, stores_show_scope }
    }

    /// Workgroups past what a record can name go unwatched.
    pub fn agent(&self, workgroup: u64) -> Option<Agent<'_>> {
        (workgroup < Record::WORKGROUPS).then_some(Agent {
            signals: self,
            workgroup: workgroup as u32,
            epoch: 1,
            epoch_is_closed: false,
            written_back: 0,
            released: 0,
            signalled: (0, 0),
            observed: 0,
            acquired: 0,
        })
    }
}

/// One workgroup's part in the protocol.
pub(crate) struct Agent<'a> {
    signals: &'a Signals,
    workgroup: u32,
    epoch: u32,
    /// Something has covered the current epoch, so the next access starts another.
    epoch_is_closed: bool,
    written_back: u32,
    released: u32,
    signalled: (u32, u32),
    observed: u64,
    acquired: u64,
}

impl<'a> Agent<'a> {
    pub fn write_back(&mut self) {
        self.written_back = self.close_epoch();
    }

    pub fn observe(&mut self) {
        self.observed = lock(&self.signals.log).clock;
    }

    pub fn acquire(&mut self) {
        self.acquired = self.observed;
    }

    fn close_epoch(&mut self) -> u32 {
        self.epoch_is_closed = true;
        self.epoch
    }

    pub fn access(&mut self, instruction: u32, reach: Reach) -> GlobalAccess<'a> {
        if std::mem::take(&mut self.epoch_is_closed) {
            self.epoch = (self.epoch + 1).min(Record::LAST_EPOCH);
        }
        let this = Record::new(self.workgroup, instruction, self.epoch, reach != Reach::Plain);
        GlobalAccess { signals: self.signals, this, reach, observed: self.observed, acquired: self.acquired }
    }

    /// An access that writes, from a wave that may have waited for all its earlier stores.
    pub fn storing(&mut self, instruction: u32, reach: Reach, stores_are_done: bool) -> GlobalAccess<'a> {
        if stores_are_done {
            self.released =
                if self.signals.needs_write_back { self.written_back } else { self.close_epoch() };
        }
        let access = self.access(instruction, reach);
        if reach != Reach::Plain || !self.signals.stores_show_scope {
            let (accessed, released) = (self.close_epoch(), self.released);
            if std::mem::replace(&mut self.signalled, (accessed, released)) != (accessed, released) {
                let mut log = lock(&self.signals.log);
                log.clock += 1;
                let signal = Signal { time: log.clock, accessed, released };
                log.by_workgroup.entry(self.workgroup).or_default().push(signal);
            }
        }
        access
    }
}

/// One instruction's view of its workgroup.
pub(crate) struct GlobalAccess<'a> {
    signals: &'a Signals,
    this: Record,
    reach: Reach,
    observed: u64,
    acquired: u64,
}

impl GlobalAccess<'_> {
    #[inline(always)]
    fn is_foreign(&self, other: Record, bytes: u64) -> bool {
        other.bytes() & bytes != 0 && other.workgroup() != self.this.workgroup()
    }

    /// This access, with the bytes of its workgroup's earlier one.
    #[inline(always)]
    fn after(&self, earlier: Record, bytes: u64) -> u64 {
        let own = if earlier.workgroup() == self.this.workgroup() { earlier.bytes() } else { 0 };
        self.this.0 | own | bytes
    }

    #[inline(always)]
    pub fn read(&self, shadow: &Shadow, address: u64, mask: u32) -> Step {
        let (bytes, writer) = (Record::bytes_of(mask), Record(shadow.writer.load(Relaxed)));
        if self.is_foreign(writer, bytes) {
            match self.reach {
                Reach::Plain => self.require(writer, !writer.coherent(), self.acquired, address)?,
                _ => self.require_for_coherent(writer, address)?,
            }
        }
        // The first reader stays, so that threads do not fight over data that all workgroups read.
        let reader = Record(shadow.reader.load(Relaxed));
        if self.reach == Reach::Plain && (reader.0 == 0 || reader.workgroup() == self.this.workgroup()) {
            shadow.reader.store(self.after(reader, bytes), Relaxed);
        }
        Ok(())
    }

    /// A write that changes nothing can spoil no earlier access.
    #[inline(always)]
    pub fn write(&self, shadow: &Shadow, address: u64, mask: u32, changed: bool) -> Step {
        let bytes = Record::bytes_of(mask);
        let [writer, reader] = [&shadow.writer, &shadow.reader].map(|record| Record(record.load(Relaxed)));
        if changed && self.is_foreign(writer, bytes) {
            match self.reach {
                Reach::Plain => self.require(writer, self.needs_release(writer), self.observed, address)?,
                _ => self.require_for_coherent(writer, address)?,
            }
        }
        if changed && self.reach == Reach::Plain && self.is_foreign(reader, bytes) {
            self.require(reader, false, self.observed, address)?;
        }
        shadow.writer.store(if self.reach == Reach::Atomic { 0 } else { self.after(writer, bytes) }, Relaxed);
        Ok(())
    }

    /// Whether a write can linger where coherent accesses do not see it.
    fn needs_release(&self, writer: Record) -> bool {
        !writer.coherent() && self.signals.stores_show_scope
    }

    fn require_for_coherent(&self, writer: Record, address: u64) -> Step {
        if self.needs_release(writer) { self.require(writer, true, u64::MAX, address) } else { Ok(()) }
    }

    /// Requires a signal, no later than `time`, that follows the `other` access and perhaps its release.
    #[inline(never)]
    fn require(&self, other: Record, released: bool, time: u64, address: u64) -> Step {
        let log = lock(&self.signals.log);
        let signals = log.by_workgroup.get(&other.workgroup()).map_or(&[][..], Vec::as_slice);
        let latest = signals[..signals.partition_point(|signal| signal.time <= time)].last();
        if latest
            .is_some_and(|signal| other.epoch() <= if released { signal.released } else { signal.accessed })
        {
            return Ok(());
        }
        let other_workgroup = self.signals.grid.position(other.workgroup().into());
        Err(FaultKind::GlobalRace { address, other_workgroup }.after(other.instruction()))
    }
}

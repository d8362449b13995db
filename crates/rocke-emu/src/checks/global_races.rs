//! Finds global data that passes between the workgroups of a launch without agent-scope release and acquire, or between
//! the waves of one workgroup without a barrier.
//!
//! Each word remembers a writer and a reader, and the epoch of its workgroup in which each came. A workgroup
//! *signals* when it makes a store that could be a flag, which logs how far its writes have been released. It
//! *observes* every signal so far when it reads coherently, and *acquires* them by invalidating its cache.
//! Which flag was read is not tracked, so the check errs toward silence. [`WaveOrder`] does the same for waves.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rocke_arch::{Arch, Isa};

use super::wave_order::WaveOrder;
use crate::dispatch::Grid;
use crate::fault::{FaultKind, Finding, Step};
use crate::lock;
use crate::wave::Wave;

/// How far an access's effect is sure to carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Plain,
    Coherent,
    /// An atomic races only with a plain write: a compare-and-swap loop starts from a plain read by design.
    Atomic,
}

/// What is remembered of one word.
#[derive(Default)]
pub(crate) struct Shadow {
    writer: AtomicU64,
    reader: AtomicU64,
}

/// An access in 64 bits. Zero is no access. From the bottom:
///
/// | Bits | Hold |
/// |---|---|
/// | 4 | The word's bytes that the workgroup has touched. An atomic clears them |
/// | 4 | Those that this wave has, since it last had to do with the others |
/// | 1 | Whether it was coherent |
/// | 5 | The wave |
/// | 15 | The epoch |
/// | 15 | The instruction |
/// | 20 | The workgroup |
#[derive(Clone, Copy)]
struct Record(u64);

impl Record {
    const LAST_EPOCH: u32 = (1 << 15) - 1;
    /// It stands for every later one too.
    const LAST_INSTRUCTION: u32 = (1 << 15) - 1;
    const WORKGROUPS: u64 = 1 << 20;

    fn new(workgroup: u32, wave: &Wave, epoch: u32, coherent: bool) -> Self {
        let fields = [
            (workgroup, 44),
            (wave.pc.min(Self::LAST_INSTRUCTION), 29),
            (epoch, 14),
            (wave.index, 9),
            (coherent.into(), 8),
        ];
        Self(
            fields
                .into_iter()
                .fold(0, |bits, (field, shift)| bits | u64::from(field) << shift),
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

    fn wave_bytes(self) -> u64 {
        self.0 >> 4 & 0xf
    }

    fn with_bytes(self, bytes: u64, wave_bytes: u64) -> Self {
        Self(self.0 & !0xff | wave_bytes << 4 | bytes)
    }

    fn coherent(self) -> bool {
        self.0 & 0x100 != 0
    }

    fn is_atomic(self) -> bool {
        self.coherent() && self.bytes() == 0
    }

    fn wave(self) -> u32 {
        (self.0 >> 9) as u32 & 31
    }

    fn epoch(self) -> u32 {
        (self.0 >> 14) as u32 & Self::LAST_EPOCH
    }

    fn workgroup(self) -> u32 {
        (self.0 >> 44) as u32
    }

    /// A fault whose earlier instruction is this access.
    fn blame(self, kind: FaultKind) -> Box<Finding> {
        let instruction = (self.0 >> 29) as u32 & Self::LAST_INSTRUCTION;
        if instruction < Self::LAST_INSTRUCTION {
            kind.after(instruction)
        } else {
            kind.into()
        }
    }
}

/// The signals of a launch.
pub(crate) struct Signals {
    log: Mutex<Log>,
    grid: Grid,
    /// With an L2 for each XCD, a release must write it back.
    needs_write_back: bool,
    /// Before CDNA 3 and RDNA 4, an agent-scope atomic store is the same instruction as a plain one.
    stores_show_scope: bool,
    is_wgp_mode: bool,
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
    pub fn new(arch: Arch, grid: Grid, is_wgp_mode: bool) -> Self {
        let stores_show_scope = !matches!(arch.isa(), Isa::Cdna2 | Isa::Rdna3);
        Self {
            log: Mutex::default(),
            grid,
            needs_write_back: arch.xcds() > 1,
            stores_show_scope,
            is_wgp_mode,
        }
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
            order: WaveOrder::new(self.is_wgp_mode),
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
    order: WaveOrder,
}

impl Agent<'_> {
    pub fn write_back(&mut self) {
        self.written_back = self.close_epoch();
    }

    pub fn observe(&mut self, wave: u32) {
        self.observed = lock(&self.signals.log).clock;
        let epoch = self.close_epoch();
        self.order.observe(wave, epoch);
    }

    /// Waves can signal each other through LDS too.
    pub fn lds_atomic(&mut self, wave: u32) {
        let epoch = self.close_epoch();
        self.order.signal(wave, epoch);
        self.order.observe(wave, epoch);
    }

    pub fn arrive(&mut self, wave: u32, stores_are_done: bool) {
        self.order.arrive(wave, stores_are_done);
    }

    pub fn complete_barrier(&mut self) {
        let epoch = self.close_epoch();
        self.order.complete_barrier(epoch);
    }

    pub fn acquire(&mut self) {
        self.acquired = self.observed;
    }

    fn close_epoch(&mut self) -> u32 {
        self.epoch_is_closed = true;
        self.epoch
    }

    fn open_epoch(&mut self) {
        if std::mem::take(&mut self.epoch_is_closed) {
            self.epoch = (self.epoch + 1).min(Record::LAST_EPOCH);
        }
    }

    fn view(&self, wave: &Wave, reach: Reach) -> GlobalAccess<'_> {
        let Agent {
            signals,
            ref order,
            observed,
            acquired,
            ..
        } = *self;
        let this = Record::new(self.workgroup, wave, self.epoch, reach != Reach::Plain);
        GlobalAccess {
            signals,
            order,
            this,
            reach,
            observed,
            acquired,
        }
    }

    pub fn access(&mut self, wave: &Wave, reach: Reach) -> GlobalAccess<'_> {
        self.open_epoch();
        self.view(wave, reach)
    }

    /// An access that writes, from a wave that may have waited for all its earlier stores.
    pub fn storing(&mut self, wave: &Wave, reach: Reach) -> GlobalAccess<'_> {
        if wave.waits.stores_are_done() {
            self.released = if self.signals.needs_write_back {
                self.written_back
            } else {
                self.close_epoch()
            };
        }
        self.open_epoch();
        if reach != Reach::Plain {
            self.order.signal(wave.index, self.epoch);
        }
        if reach != Reach::Plain || !self.signals.stores_show_scope {
            let (accessed, released) = (self.close_epoch(), self.released);
            if std::mem::replace(&mut self.signalled, (accessed, released)) != (accessed, released)
            {
                let mut log = lock(&self.signals.log);
                log.clock += 1;
                let signal = Signal {
                    time: log.clock,
                    accessed,
                    released,
                };
                log.by_workgroup
                    .entry(self.workgroup)
                    .or_default()
                    .push(signal);
            }
        }
        self.view(wave, reach)
    }
}

/// One instruction's view of its workgroup.
pub(crate) struct GlobalAccess<'a> {
    signals: &'a Signals,
    order: &'a WaveOrder,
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

    /// Whether `other` is an access of this workgroup's that no barrier or atomic has put before this one.
    #[inline(always)]
    fn is_unordered(&self, other: Record, is_write: bool) -> bool {
        other.workgroup() == self.this.workgroup()
            && !self
                .order
                .precedes(other.wave(), other.epoch(), is_write, self.this.wave())
    }

    /// Whether `other` is such an access to any of these bytes, by another wave.
    #[inline(always)]
    fn is_siblings(&self, other: Record, is_write: bool, bytes: u64) -> bool {
        other.wave_bytes() & bytes != 0
            && other.wave() != self.this.wave()
            && self.is_unordered(other, is_write)
    }

    /// Coherent accesses are atomic loads and stores, which may meet.
    #[inline(always)]
    fn require_after_siblings(
        &self,
        other: Record,
        is_write: bool,
        bytes: u64,
        address: u64,
    ) -> Step {
        if self.is_siblings(other, is_write, bytes) && !(other.coherent() && self.this.coherent()) {
            return Err(other.blame(FaultKind::WaveRace {
                address,
                other_wave: other.wave(),
            }));
        }
        Ok(())
    }

    /// This access, with the bytes of its workgroup's earlier one.
    #[inline(always)]
    fn after(&self, earlier: Record, is_write: bool, bytes: u64) -> Record {
        if bytes == 0xf || earlier.workgroup() != self.this.workgroup() {
            return self.this.with_bytes(bytes, bytes);
        }
        let continues = earlier.wave() == self.this.wave() && self.is_unordered(earlier, is_write);
        self.this.with_bytes(
            earlier.bytes() | bytes,
            if continues {
                earlier.wave_bytes() | bytes
            } else {
                bytes
            },
        )
    }

    #[inline(always)]
    pub fn read(&self, shadow: &Shadow, address: u64, mask: u32) -> Step {
        let (bytes, writer) = (Record::bytes_of(mask), Record(shadow.writer.load(Relaxed)));
        if self.is_foreign(writer, bytes) {
            match self.reach {
                Reach::Plain => self.require(writer, !writer.coherent(), self.acquired, address)?,
                _ => self.require_for_coherent(writer, address)?,
            }
        } else if self.reach != Reach::Atomic && !writer.is_atomic() {
            self.require_after_siblings(writer, true, bytes, address)?;
        }
        // The first workgroup to read stays, so that threads do not fight over data that all read. So does its first wave
        // since a barrier: waves run in turn, so it is a later one whose write could race with that.
        let reader = Record(shadow.reader.load(Relaxed));
        if self.reach == Reach::Plain
            && (reader.0 == 0 || reader.workgroup() == self.this.workgroup())
        {
            let record = match self.is_siblings(reader, false, 0xf) {
                true => reader.with_bytes(reader.bytes() | bytes, reader.wave_bytes()),
                false => self.after(reader, false, bytes),
            };
            shadow.reader.store(record.0, Relaxed);
        }
        Ok(())
    }

    /// A write that changes nothing can spoil no earlier access.
    #[inline(always)]
    pub fn write(&self, shadow: &Shadow, address: u64, mask: u32, changed: bool) -> Step {
        let bytes = Record::bytes_of(mask);
        let [writer, reader] =
            [&shadow.writer, &shadow.reader].map(|record| Record(record.load(Relaxed)));
        if changed && self.is_foreign(writer, bytes) {
            match self.reach {
                Reach::Plain => {
                    self.require(writer, self.needs_release(writer), self.observed, address)?
                }
                _ => self.require_for_coherent(writer, address)?,
            }
        }
        if changed && self.reach == Reach::Plain && self.is_foreign(reader, bytes) {
            self.require(reader, false, self.observed, address)?;
        }
        let mut record = self.after(writer, true, bytes);
        if changed {
            // An atomic does not linger in a compute unit's cache, so like a read it needs no wait before a barrier.
            self.require_after_siblings(writer, !writer.is_atomic(), bytes, address)?;
            if self.reach == Reach::Plain {
                self.require_after_siblings(reader, false, bytes, address)?;
            }
        } else if self.repeats_siblings(writer, bytes) {
            // Each of the waves that wrote this value may read it back.
            record = record.with_bytes(record.bytes(), 0);
        }
        if self.reach == Reach::Atomic {
            record = self.after_atomic(writer, bytes, changed);
        }
        shadow.writer.store(record.0, Relaxed);
        Ok(())
    }

    /// A word's writer after this atomic, which only the workgroup's own waves can race with.
    ///
    /// A plain write stays on record until a barrier, since every other wave's atomic must come after it too.
    fn after_atomic(&self, writer: Record, bytes: u64, changed: bool) -> Record {
        let is_pending = !writer.coherent()
            && writer.workgroup() == self.this.workgroup()
            && !self.order.is_published(writer.wave(), writer.epoch());
        if is_pending || !changed {
            writer.with_bytes(0, writer.wave_bytes())
        } else {
            self.this.with_bytes(0, bytes)
        }
    }

    /// Whether `writer` stands for one or more other waves that wrote these bytes since the last barrier.
    #[inline(always)]
    fn repeats_siblings(&self, writer: Record, bytes: u64) -> bool {
        let is_own = writer.wave() == self.this.wave() && writer.wave_bytes() != 0;
        writer.bytes() & bytes != 0 && !is_own && self.is_unordered(writer, true)
    }

    /// Whether a write can linger where coherent accesses do not see it.
    fn needs_release(&self, writer: Record) -> bool {
        !writer.coherent() && self.signals.stores_show_scope
    }

    fn require_for_coherent(&self, writer: Record, address: u64) -> Step {
        if self.needs_release(writer) {
            self.require(writer, true, u64::MAX, address)
        } else {
            Ok(())
        }
    }

    /// Requires a signal, no later than `time`, that follows the `other` access and perhaps its release.
    #[inline(never)]
    fn require(&self, other: Record, released: bool, time: u64, address: u64) -> Step {
        let log = lock(&self.signals.log);
        let signals = log
            .by_workgroup
            .get(&other.workgroup())
            .map_or(&[][..], Vec::as_slice);
        let latest = signals[..signals.partition_point(|signal| signal.time <= time)].last();
        if latest.is_some_and(|signal| {
            other.epoch()
                <= if released {
                    signal.released
                } else {
                    signal.accessed
                }
        }) {
            return Ok(());
        }
        let other_workgroup = self.signals.grid.position(other.workgroup().into());
        Err(other.blame(FaultKind::GlobalRace {
            address,
            other_workgroup,
        }))
    }
}

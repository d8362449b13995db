//! The words in which kernels report a bad index, and who reads each of them.
//!
//! A kernel is given the word of whatever launched it, so a report cannot reach anything else:
//!
//! | Launched | Word | Read |
//! |---|---|---|
//! | On a stream | The stream's | At its next wait or download |
//! | Inside [`Stream::checked`] | That call's | When the call ends |
//! | In a pipeline | The pipeline's, as a graph's arguments are fixed | At the next wait of the stream that ran it |
//!
//! [`Buffer::read`] has no stream of its own, so it also reads the word of the stream that wrote the buffer.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

use rocke_arch::BadIndex;

use super::backend::{Address, Command, Handle, NULL_STREAM};
#[cfg(doc)]
use super::{Buffer, Stream};
use super::{Device, DeviceError, Result};
use crate::lock;
use crate::sync::ForkSafe;

const WORD_BYTES: usize = size_of::<i64>();

/// Words are allocated a page at a time, and never freed.
const WORDS_IN_A_PAGE: usize = 512;

/// How many streams can take their first word after a load without calling the driver, as a capture requires.
const RESERVED_WORDS: usize = 64;

/// One device's supply of words.
#[derive(Debug, Default)]
pub(super) struct Words {
    free: ForkSafe<Mutex<FreeWords>>,
    /// Those of the null stream and of borrowed streams, for which many [`Stream`]s may stand.
    by_handle: ForkSafe<Mutex<HashMap<Handle, Arc<Reports>>>>,
}

#[derive(Debug, Default)]
struct FreeWords {
    zeroed: Vec<Address>,
    /// Queued kernels may still write these.
    retired: Vec<Address>,
}

impl Words {
    /// All handles to one GPU share its streams, and so its words.
    pub fn of_gpu(identity: (usize, u32)) -> Arc<Self> {
        type ByGpu = BTreeMap<(usize, u32), Arc<Words>>;
        static GPUS: Mutex<ByGpu> = Mutex::new(BTreeMap::new());
        crate::sync::holding_off_forks(|| lock(&GPUS).entry(identity).or_default().clone())
    }

    pub fn reports_of(self: &Arc<Self>, stream: Handle) -> Arc<Reports> {
        lock(&self.by_handle)
            .entry(stream)
            .or_insert_with(|| Reports::new(self))
            .clone()
    }

    pub fn existing_reports_of(&self, stream: Handle) -> Option<Arc<Reports>> {
        lock(&self.by_handle).get(&stream).cloned()
    }
}

impl FreeWords {
    fn refill(&mut self, device: &Device) -> Result<()> {
        let backend = device.backend();
        let clear = |to, words: usize| {
            backend.submit(
                NULL_STREAM,
                &Command::Fill {
                    to,
                    pattern: 0,
                    width: 4,
                    count: words * WORD_BYTES / 4,
                },
            )
        };
        let words: Vec<_> = if self.retired.len() >= RESERVED_WORDS {
            // The null stream runs after the work of the streams that retired them.
            self.retired.iter().try_for_each(|&word| clear(word, 1))?;
            mem::take(&mut self.retired)
        } else {
            let page = backend.allocate(WORDS_IN_A_PAGE * WORD_BYTES)?;
            clear(page, WORDS_IN_A_PAGE)?;
            (page..).step_by(WORD_BYTES).take(WORDS_IN_A_PAGE).collect()
        };
        backend.synchronize(NULL_STREAM)?;
        self.zeroed.extend(words);
        Ok(())
    }
}

impl Device {
    /// Sets memory aside so that [`Stream::bad_index_word`] need not call the driver, even on a stream that is new.
    ///
    /// Call it before a stream's owner captures such a launch. Loading a library kernel that follows indices does.
    pub fn reserve_bad_index_words(&self) -> Result<()> {
        let mut free = lock(&self.0.words.free);
        if free.zeroed.len() < RESERVED_WORDS {
            free.refill(self)
        } else {
            Ok(())
        }
    }

    /// Fails, once for each, if a kernel on a borrowed stream has met a bad index. It does not wait for them.
    ///
    /// It is for streams whose owner does the waiting, so that no [`Stream::synchronize`] ever reports.
    pub fn check_borrowed_streams(&self) -> Result<()> {
        let mut streams = lock(&self.0.words.by_handle).clone();
        streams.remove(&NULL_STREAM);
        streams
            .values()
            .try_for_each(|reports| reports.check(self, NULL_STREAM))
    }
}

/// The reports of one stream, call or pipeline.
#[derive(Debug)]
pub(super) struct Reports {
    supply: Weak<Words>,
    /// Zero until a launch needs it.
    word: AtomicU64,
    /// Whether anything that can report has been launched.
    is_used: AtomicBool,
    /// Held while the word is read and cleared. For a pipeline, it has the stream whose run is still unread.
    reader: ForkSafe<Mutex<Option<Weak<Reports>>>>,
    from_pipelines: ForkSafe<Mutex<FromPipelines>>,
}

#[derive(Debug, Default)]
struct FromPipelines {
    /// Those that have run here since the last wait.
    unread: Vec<Arc<Reports>>,
    /// What one of them had reported by the time that it moved on to another stream.
    left_behind: Option<BadIndex>,
}

impl Reports {
    pub fn new(supply: &Arc<Words>) -> Arc<Self> {
        Arc::new(Self {
            supply: Arc::downgrade(supply),
            word: AtomicU64::new(0),
            is_used: AtomicBool::new(false),
            reader: ForkSafe::default(),
            from_pipelines: ForkSafe::default(),
        })
    }

    #[inline]
    pub fn is_used(&self) -> bool {
        self.is_used.load(Acquire)
    }

    #[inline]
    pub fn word(&self, device: &Device) -> Result<Address> {
        match self.word.load(Acquire) {
            0 => self.take_word(device),
            word => Ok(word),
        }
    }

    #[cold]
    fn take_word(&self, device: &Device) -> Result<Address> {
        let mut free = lock(&device.0.words.free);
        if self.word.load(Acquire) == 0 {
            if free.zeroed.is_empty() {
                free.refill(device)?;
            }
            self.is_used.store(true, Release);
            self.word
                .store(free.zeroed.pop().expect("it was just refilled"), Release);
        }
        Ok(self.word.load(Acquire))
    }

    /// Fails, and clears the report, if work that `stream` waits for has made one.
    pub fn check(self: &Arc<Self>, device: &Device, stream: Handle) -> Result<()> {
        if !self.is_used() {
            return Ok(());
        }
        let mut found = {
            let _reader = lock(&self.reader);
            self.read_and_clear(device, stream)?
        };
        let pipelines = mem::take(&mut lock(&self.from_pipelines).unread);
        for pipeline in pipelines {
            let mut reader = lock(&pipeline.reader);
            if reader
                .take_if(|reader| reader.as_ptr() == Arc::as_ptr(self))
                .is_some()
            {
                found = found.or(pipeline.read_and_clear(device, stream)?);
            }
        }
        let left_behind = lock(&self.from_pipelines).left_behind.take();
        left_behind
            .or(found)
            .map_or(Ok(()), |index| Err(DeviceError::BadIndex(index)))
    }

    /// The last [`check`](Self::check), after which its word can serve another at once.
    pub fn finish(self: &Arc<Self>, device: &Device, stream: Handle) -> Result<()> {
        let checked = self.check(device, stream);
        if matches!(checked, Ok(()) | Err(DeviceError::BadIndex(_))) {
            let word = self.word.swap(0, Relaxed);
            lock(&device.0.words.free)
                .zeroed
                .extend((word != 0).then_some(word));
        }
        checked
    }

    /// Calls `submit`, which queues a run of `pipeline` on `stream`, and makes that run's report this one's.
    pub fn adopt(
        self: &Arc<Self>,
        pipeline: &Arc<Self>,
        device: &Device,
        stream: Handle,
        submit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut reader = lock(&pipeline.reader);
        if reader
            .as_ref()
            .is_none_or(|reader| reader.as_ptr() != Arc::as_ptr(self))
        {
            // Runs may not overlap, so the caller has ordered this stream after the other stream's run.
            if let Some(earlier) = &*reader
                && let Some(index) = pipeline.read_and_clear(device, stream)?
                && let Some(earlier) = earlier.upgrade()
            {
                lock(&earlier.from_pipelines)
                    .left_behind
                    .get_or_insert(index);
            }
            *reader = Some(Arc::downgrade(self));
            self.is_used.store(true, Release);
            let unread = &mut lock(&self.from_pipelines).unread;
            if !unread.iter().any(|known| Arc::ptr_eq(known, pipeline)) {
                unread.push(pipeline.clone());
            }
        }
        submit()
    }

    fn read_and_clear(&self, device: &Device, stream: Handle) -> Result<Option<BadIndex>> {
        let word = self.word.load(Acquire);
        let mut bytes = [0; WORD_BYTES];
        if word != 0 {
            device.backend().download(stream, &mut bytes, word)?;
        }
        if bytes != [0; WORD_BYTES] {
            device.backend().upload(stream, word, &[0; WORD_BYTES])?;
        }
        Ok(BadIndex::decode(i64::from_le_bytes(bytes)))
    }
}

impl Drop for Reports {
    fn drop(&mut self) {
        let word = *self.word.get_mut();
        if let Some(supply) = self.supply.upgrade().filter(|_| word != 0) {
            lock(&supply.free).retired.push(word);
        }
    }
}

/// The stream or pipeline that last wrote an allocation, among those that have followed indices.
#[derive(Debug, Default)]
pub(super) struct Writer {
    /// The address of `reports`, which spares a launch the lock unless the writer changes.
    id: AtomicUsize,
    reports: ForkSafe<Mutex<Option<Arc<Reports>>>>,
}

impl Writer {
    #[inline]
    pub fn set(&self, reports: &Arc<Reports>) {
        let id = Arc::as_ptr(reports).addr();
        if self.id.load(Relaxed) != id {
            let mut writer = lock(&self.reports);
            *writer = Some(reports.clone());
            self.id.store(id, Relaxed);
        }
    }

    pub fn check(&self, device: &Device) -> Result<()> {
        let reports = lock(&self.reports).clone();
        reports.map_or(Ok(()), |reports| reports.check(device, NULL_STREAM))
    }
}

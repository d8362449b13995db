//! The word in which kernels report a bad index, and its check whenever the host waits.

use std::sync::{Arc, Mutex, Weak};

use rocke_arch::BadIndex;

use super::backend::Handle;
use super::{Buffer, Device, DeviceError, Owned, Result};
use crate::lock;

/// Each lives for as long as someone who launches with it holds it.
static WORDS: Mutex<Vec<(Weak<Owned>, u64)>> = Mutex::new(Vec::new());

impl Device {
    /// The word to give to kernels that report a [`BadIndex`].
    ///
    /// While anyone holds it, each wait or download on this device reads it too, and fails once for a report.
    pub fn bad_index_word(&self) -> Result<Buffer<i64>> {
        if let Some((memory, address)) = self.held_words().next() {
            return Ok(Buffer::shared(memory, address, 1));
        }
        let word = self.upload(&[0])?;
        let mut words = lock(&WORDS);
        words.retain(|(memory, _)| memory.strong_count() > 0);
        words.push((Arc::downgrade(&word.memory), word.address()));
        Ok(word)
    }

    /// There is more than one only if threads raced to make the first.
    fn held_words(&self) -> impl Iterator<Item = (Arc<Owned>, u64)> {
        let held: Vec<_> =
            lock(&WORDS).iter().filter_map(|(memory, at)| Some((memory.upgrade()?, *at))).collect();
        held.into_iter().filter(move |(memory, _)| memory.device == *self)
    }

    /// Fails, and clears the report, if work on `stream` or before it has made one.
    pub(super) fn check_indices(&self, stream: Handle) -> Result<()> {
        for (_held, address) in self.held_words() {
            let mut word = [0; 8];
            self.backend().download(stream, &mut word, address)?;
            if let Some(index) = BadIndex::decode(i64::from_le_bytes(word)) {
                self.backend().upload(stream, address, &[0; 8])?;
                return Err(DeviceError::BadIndex(index));
            }
        }
        Ok(())
    }
}

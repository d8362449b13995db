//! The word in which kernels report a bad index, and its check whenever the host waits.

use std::sync::{Arc, Mutex};

use rocke_arch::BadIndex;

use super::backend::Handle;
use super::{Buffer, Device, DeviceError, Result};
use crate::lock;

/// One for each device. It outlives whoever launched with it, so that no report goes unread.
static WORDS: Mutex<Vec<Buffer<i64>>> = Mutex::new(Vec::new());

impl Device {
    /// The word to give to kernels that report a [`BadIndex`].
    ///
    /// From now on, each download from this device, and each wait for one of its streams, reads it too, and fails
    /// once for a report.
    pub fn bad_index_word(&self) -> Result<Buffer<i64>> {
        let mut words = lock(&WORDS);
        // A word holds its device, which is let go once nothing else does.
        words.retain(|word| Arc::strong_count(&word.memory) > 1 || Arc::strong_count(&word.device().0) > 1);
        if let Some(word) = words.iter().find(|word| word.device() == self) {
            return Ok(word.clone());
        }
        let word = self.upload(&[0])?;
        words.push(word.clone());
        Ok(word)
    }

    /// Fails, and clears the report, if work on `stream` or before it has made one.
    pub(super) fn check_indices(&self, stream: Handle) -> Result<()> {
        let Some(word) = lock(&WORDS).iter().find(|word| word.device() == self).cloned() else {
            return Ok(());
        };
        let mut bytes = [0; 8];
        self.backend().download(stream, &mut bytes, word.address())?;
        let Some(index) = BadIndex::decode(i64::from_le_bytes(bytes)) else { return Ok(()) };
        self.backend().upload(stream, word.address(), &[0; 8])?;
        Err(DeviceError::BadIndex(index))
    }
}

//! Locks that suit a library in someone else's process, which may fork or be interrupted at any time.

use std::fs::File;
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, RwLock, TryLockError};
use std::time::Duration;
use std::{mem, thread};

use rocke_arch::host::{self, fork};

use crate::lock;

/// Runs `work` so that no fork sees it half done. See [`fork::holding_off`] for what it must not do.
pub fn holding_off_forks<T>(work: impl FnOnce() -> T) -> T {
    watch_forks();
    fork::holding_off(work)
}

#[inline]
fn watch_forks() {
    extern "C" fn prepare() {
        fork::prepare();
    }
    extern "C" fn in_parent() {
        fork::finish(false);
    }
    extern "C" fn in_child() {
        fork::finish(true);
    }
    extern "C" fn register() {
        // SAFETY: the handlers last as long as this library, and the C library forgets them when that is unloaded.
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    }
    // Unlike the standard library's `Once`, this one starts again in a child that was forked in the middle of it.
    static ONCE: AtomicI32 = AtomicI32::new(libc::PTHREAD_ONCE_INIT);
    // SAFETY: nothing else touches the control word.
    unsafe { libc::pthread_once(ONCE.as_ptr(), register) };
}

/// A `Mutex` or `RwLock` around a cache. If another thread held it at a fork, the child gets an empty one instead.
///
/// It dereferences to the lock, for the cost of one comparison.
#[derive(Debug)]
pub struct ForkSafe<L: Lock> {
    lock: L,
    /// The last [generation](fork::generation) of the process in which no lost thread held the lock.
    sound_in: AtomicU32,
    replacement: OnceLock<Box<Self>>,
}

/// What [`ForkSafe`] needs of a lock.
pub trait Lock: Default {
    /// Whether any thread holds it.
    fn is_held(&self) -> bool;
}

impl<T: Default> Lock for Mutex<T> {
    fn is_held(&self) -> bool {
        matches!(self.try_lock(), Err(TryLockError::WouldBlock))
    }
}

impl<T: Default> Lock for RwLock<T> {
    fn is_held(&self) -> bool {
        matches!(self.try_write(), Err(TryLockError::WouldBlock))
    }
}

impl<L: Lock> ForkSafe<L> {
    /// For a `static`. It starts in no generation, so that its first use starts the watch for forks.
    pub(crate) const fn in_static(lock: L) -> Self {
        Self {
            lock,
            sound_in: AtomicU32::new(u32::MAX),
            replacement: OnceLock::new(),
        }
    }

    #[inline]
    fn is_sound(&self) -> bool {
        self.sound_in.load(Ordering::Acquire) == fork::generation()
    }

    /// No live thread gets the lock before it is found sound, so one that holds it now was lost in the fork.
    #[cold]
    fn after_fork(&self) -> &L {
        static TURN: Mutex<()> = Mutex::new(());
        if self.replacement.get().is_none() {
            holding_off_forks(|| {
                let _turn = lock(&TURN);
                if !self.is_sound() && self.lock.is_held() {
                    self.replacement.get_or_init(Box::default);
                } else if self.replacement.get().is_none() {
                    self.sound_in.store(fork::generation(), Ordering::Release);
                }
            });
        }
        self.replacement
            .get()
            .map_or(&self.lock, |replacement| replacement)
    }
}

impl<L: Lock> From<L> for ForkSafe<L> {
    #[inline]
    fn from(lock: L) -> Self {
        watch_forks();
        Self {
            lock,
            sound_in: fork::generation().into(),
            replacement: OnceLock::new(),
        }
    }
}

impl<L: Lock> Default for ForkSafe<L> {
    #[inline]
    fn default() -> Self {
        L::default().into()
    }
}

impl<L: Lock> Deref for ForkSafe<L> {
    type Target = L;

    #[inline]
    fn deref(&self) -> &L {
        if self.is_sound() {
            &self.lock
        } else {
            self.after_fork()
        }
    }
}

impl<L: Lock> Drop for ForkSafe<L> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_sound() && self.lock.is_held() {
            // Its contents may be half changed, and so cannot even be freed.
            mem::forget(mem::take(&mut self.lock));
        }
    }
}

/// Takes a lock that another thread may hold for a whole compile, and can be interrupted meanwhile.
pub(crate) fn lock_interruptibly<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    /// Most holders only look something up, and are gone by then.
    const TRIES_BEFORE_SLEEPING: u32 = 100;
    let mut tries = 0;
    loop {
        match mutex.try_lock() {
            Ok(guard) => return guard,
            Err(TryLockError::Poisoned(poisoned)) => return poisoned.into_inner(),
            Err(TryLockError::WouldBlock) if tries < TRIES_BEFORE_SLEEPING => {
                tries += 1;
                thread::yield_now();
            }
            Err(TryLockError::WouldBlock) => {
                host::checkpoint();
                thread::sleep(Duration::from_micros(250));
            }
        }
    }
}

/// A turn at changing a folder's files, among all processes. Where the file system has no locks, it does nothing.
#[derive(Debug)]
pub struct FolderLock(Option<File>);

impl FolderLock {
    /// Waits for the turn.
    pub fn new(folder: &Path) -> Self {
        Self(
            File::open(folder)
                .ok()
                .filter(|folder| folder.lock().is_ok()),
        )
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing the file is not enough: a child that was forked meanwhile has it open too.
        let _ = self.0.as_ref().map(File::unlock);
    }
}

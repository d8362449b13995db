//! Numbered jobs on every core.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rocke_arch::host;

use crate::lock;

/// `work` of each number below `count`, in order, on at most so many `threads`. The caller's is one of them.
///
/// `task` says what is being done, to whoever shows progress.
pub fn map<T: Send>(
    task: &str,
    count: usize,
    threads: usize,
    work: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let results = Mutex::new(Vec::with_capacity(count));
    let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < count);
    host::on_threads(
        if threads > 1 {
            threads.min(host::cores())
        } else {
            1
        },
        || {
            for index in std::iter::from_fn(claim) {
                let done = lock(&results).len();
                host::progress(format_args!("{task}"), done as u64, count as u64);
                let result = work(index);
                lock(&results).push((index, result));
            }
        },
    );
    let mut results = std::mem::take(&mut *lock(&results));
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

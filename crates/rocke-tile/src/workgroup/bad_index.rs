//! Indices that come from device memory, and so cannot be checked before the launch.

use rocke_arch::{Access, BadIndex, IndexKind, ParamKind, Scalar};
use rocke_ir::{AtomicOp, Ordering, Scope, Val};

/// The parameter that takes the device's word for reporting a bad index.
pub const BAD_INDEX_WORD: ParamKind = ParamKind::pointer(Scalar::I64, Access::ReadWrite);

/// Where `is_bad` holds, makes the host's next wait fail with `index`. The kernel must still not
/// follow it.
#[track_caller]
pub fn report_bad_index<'k>(word: Val<'k>, is_bad: Val<'k>, kind: IndexKind, index: Val<'k>) {
    word.builder().when(is_bad, || {
        let most = (1i64 << (BadIndex::VALUE_BITS - 1)) - 1;
        let mut value = index.to(Scalar::I64);
        if index.ty() == value.ty() {
            value = value.min(most).max(!most);
        }
        let report = value & (2 * most + 1) | (kind as i64) << BadIndex::VALUE_BITS;
        // Of several reports the greatest stays, so the message is the same on every run.
        word.atomic(AtomicOp::Umax, report, Ordering::Relaxed, Scope::Device);
    });
}

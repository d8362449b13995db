//! Which tile a workgroup takes.

use rocke_arch::Arch;
use rocke_ir::Val;

/// Renumbers `count` workgroups so that those of one XCD, which share its L2 cache, are neighbours.
///
/// ```text
/// workgroup   0 1 2 3 4 5 6 7        the hardware hands them to the XCDs in turn
/// XCD         a b a b a b a b
/// result      0 4 1 5 2 6 3 7
/// ```
pub fn xcd_order<'k>(arch: Arch, workgroup: Val<'k>, count: Val<'k>) -> Val<'k> {
    let xcds = arch.xcds();
    if xcds == 1 {
        return workgroup;
    }
    let xcd = workgroup.urem(xcds);
    // The first `count % xcds` of them have one workgroup more.
    let first = xcd * count.udiv(xcds) + xcd.umin(count.urem(xcds));
    first + workgroup.udiv(xcds)
}

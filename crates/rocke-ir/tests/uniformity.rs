//! The uniformity analysis. In each kernel, a value's name starts with its level: `g`roup, `w`ave or `d`ivergent.

use rocke_arch::validate_arch;
use rocke_ir::analysis::Uniformity;
use rocke_ir::{Kernel, verify};

#[track_caller]
fn check(block: &str, body: &str) {
    let text = format!("rir 1\nkernel k(%p: ptr(i32), %n: i32) block({block}) {{\n{body}\n}}");
    let arch = validate_arch(Some("gfx942")).unwrap().arch();
    let verified =
        verify(text.parse::<Kernel>().unwrap(), arch).unwrap_or_else(|error| panic!("{error}"));
    let table = verified.uniformity();
    for inst in verified.kernel().walk() {
        let line = text.lines().nth(inst.loc.line as usize - 1).unwrap();
        // The results come first in a line, and a loop's parameters last.
        let names: Vec<_> = line
            .split('%')
            .skip(1)
            .filter(|name| name.contains(':'))
            .collect();
        let params = inst.regions.iter().flat_map(|region| &region.params);
        let values: Vec<_> = inst.results.iter().chain(params).collect();
        assert_eq!(names.len(), values.len(), "{line}");
        for (name, &value) in names.into_iter().zip(values) {
            let expected = match &name[..1] {
                "g" => Uniformity::Workgroup,
                "w" => Uniformity::Wave,
                _ => Uniformity::Divergent,
            };
            assert_eq!(table.of(value), expected, "%{name} in {line}");
        }
    }
}

#[test]
fn levels_follow_operands_and_the_shape_of_the_workgroup() {
    check(
        "128, 2",
        "%dx: i32 = thread_id[x]
         %wy: i32 = thread_id[y]
         %gz: i32 = thread_id[z]
         %g5: i32 = const[5]
         %g6: i32 = const[6]
         %g64: i32 = const[64]
         %w1: i32 = lshr %dx, %g6
         %d1: i32 = lshr %dx, %g5
         %w2: i32 = udiv %dx, %g64
         %d2: i32 = urem %dx, %g64
         %w3: bool = icmp[slt] %dx, %g64
         %d3: bool = icmp[sle] %dx, %g64
         %w4: bool = icmp[sle] %g64, %dx
         %d4: bool = icmp[eq] %dx, %g64
         %g1: i32 = load[4, cached] %p
         %w5: i32 = first_lane %dx
         %w6: i32 = shuffle %dx, %n
         %d6: i32 = shuffle_xor[1] %dx
         %d7: i32 = atomic[add, relaxed, device] %p, %n",
    );
    check(
        "96, 2",
        "%dx: i32 = thread_id[x]
         %dy: i32 = thread_id[y]
         %g6: i32 = const[6]
         %d1: i32 = lshr %dx, %g6",
    );
}

#[test]
fn what_leaves_a_branch_or_a_loop_depends_on_its_control() {
    check(
        "256",
        "%dx: i32 = thread_id[x]
         %g1: i32 = const[1]
         %dc: bool = icmp[slt] %dx, %n
         %d1: i32 = if %dc {
             %g2: i32 = add %n, %g1
             yield %g2
         } else {
             yield %n
         }
         %d2: i32 = for %g1, %dx, %g1, %n (%gi: i32, %gsum: i32) {
             %g3: i32 = add %gsum, %gi
             yield %g3
         }
         %g4: i32 = loop %n (%gleft: i32) {
             %g5: i32 = sub %gleft, %g1
             %gc: bool = icmp[slt] %g1, %g5
             yield %gc, %g5
         }
         %d3: i32 = loop %n (%gcount: i32) {
             %g6: i32 = add %gcount, %g1
             %dmore: bool = icmp[slt] %g6, %dx
             yield %dmore, %g6
         }",
    );
}

#[test]
fn a_back_edge_raises_what_came_before_it() {
    check(
        "256",
        "%dx: i32 = thread_id[x]
         %g1: i32 = const[1]
         %d1: i32, %d2: i32, %w1: i32 = for %g1, %n, %g1, %n, %n, %n (%gi: i32, %da: i32, %db: i32, %wc: i32) {
             %d3: i32 = for %g1, %da, %g1, %wc (%gj: i32, %winner: i32) {
                 %w2: i32 = add %winner, %gj
                 yield %w2
             }
             %w3: i32 = first_lane %d3
             yield %db, %dx, %w3
         }",
    );
}

//! IR text, through the verifier, printing, the passes and lowering.

use rocke::arch::{Flavor, Scalar, Vendor};
use rocke::ir::{Kernel, Opcode, Verified, verify};

pub fn run(data: &[u8]) {
    let Ok(kernel) = String::from_utf8_lossy(data).parse::<Kernel>() else {
        return;
    };
    let verified = match verify(kernel, crate::arch_for(data)) {
        Ok(verified) => verified,
        Err(error) => return drop(error.to_string()),
    };
    lower(&verified);
    let optimised = verified.optimize();
    lower(&optimised);
    verify(optimised.kernel().clone(), optimised.arch()).unwrap_or_else(|error| panic!("{error}"));
}

fn lower(kernel: &Verified) {
    let text = kernel.kernel().to_string();
    assert_eq!(
        text.parse::<Kernel>()
            .unwrap_or_else(|error| panic!("{error}\n{text}"))
            .to_string(),
        text
    );
    match kernel.arch().vendor() {
        Vendor::Amd => rocke::lower::llvm_ir(kernel, &Flavor::LLVM22),
        Vendor::Nvidia => rocke::lower::ptx(kernel),
    };
}

/// Each is the body of a kernel.
const BODIES: &[&str] = &[
    "%a: f32x4 = load[16, cached] %p\n%b: f32x4 = pow %a, %a\n%c: f8e4m3x4 = convert %b\nstore[4, streaming] %p, %c",
    "%a: bf16x2 = const[1.5]\n%b: bf16x2 = fma %a, %a, %a\n%c: i16x2 = convert_unsigned %b\nstore[2, cached] %p, %c",
    "%a: i32 = const[-7]\n%b: i32 = sdiv %n, %a\n%c: i32 = shl %b, %a\n%d: i32 = atomic[add, acq_rel, device] %p, %c",
    "%a: i64x3 = const[9]\n%b: i64x3 = urem %a, %a\n%c: i64 = slice[1] %b\n%d: f64 = bitcast %c\nstore[8, cached] %p, %d",
    "%l: lds_ptr = lds[64, 16]\n%a: i32 = shuffle_xor[1] %n\nstore[4, cached] %l, %a\nbarrier[lds]\nfence[release, system]",
    "%b: buffer = buffer %p, %n\n%a: f16x8 = buffer_load[16, cached] %b, %n\nbuffer_store[2, cached] %b, %n, %a",
    "%t: i32 = thread_id[x]\n%c: bool = icmp[slt] %t, %n\n%a: i32 = if %c {\nyield %t\n} else {\nyield %n\n}\nstore[4, cached] %p, %a",
    "%a: i32 = loop %n (%i: i32) {\n%j: i32 = clz %i\n%c: bool = icmp[ne] %i, %j\nyield %c, %j\n}\nstore[4, cached] %p, %a",
    "%a: i32x2 = splat %n\n%b: i32x3 = concat %a, %n\n%c: boolx3 = convert %b\n%d: i32x3 = select %c, %b, %b\n%e: i32x2 = slice[1] %d\nstore[4, cached] %p, %e",
    "%a: i32 = asm[\"v_add_u32 {0}, {2:s}, {1}\"] %n, %n\nwait_count[load, 0]\nschedule_group[8, 1]\nset_priority[1]",
    "%a: f16x4 = const[1]\n%c: f32x4 = const[0]\n%d: f32x4 = matrix[mfma_16x16x16_f16] %a, %a, %c\nstore[16, cached] %p, %d",
    "%l: lds_ptr = lds[1024, 16]\n%b: buffer = buffer %p, %n\ndirect_copy[4] %l, %b, %n\nasync_commit\nasync_wait[0]",
    "%l: lds_ptr = lds[16, 16]\ncluster_barrier[2, relaxed]\ncluster_store %l, %n, %n\n%a: f16x8 = matrix_load[1] %l",
];

pub fn seeds() -> Vec<Vec<u8>> {
    let header =
        "rir 1\nkernel k(%p: ptr(f32) align(16), %n: i32 multiple_of(4) bounds(0, 64)) block(64)";
    let short = BODIES.iter().map(|body| format!("{header} {{\n{body}\n}}"));
    let others = [
        crate::examples("rir 1\n"),
        crate::project_files("crates/rocke-ir/tests/cases", "rir"),
    ];
    // Each op and type stands where it would in code, for the mutator to take.
    let ops = Opcode::table()
        .iter()
        .map(|op| format!("# = {}\n", op.name))
        .collect::<String>();
    let types = Scalar::ALL
        .map(|ty| format!("# : {ty} : {ty}x2 : {ty}x5 : {ty}x64\n"))
        .concat();
    // The length chooses the architecture.
    let for_each_arch =
        |text: String| (0..6).map(move |extra| (text.clone() + &"\n".repeat(extra)).into_bytes());
    short
        .chain(others.concat())
        .chain([ops, types])
        .flat_map(for_each_arch)
        .collect()
}

//! Prints a kernel's LLVM IR, with no compiler, driver or ROCm: `emit KERNEL.rir ARCH FLAVOR`.

use rocke_ir::{Kernel, verify};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [path, arch, flavor] = &args[..] else {
        return Err("usage: emit KERNEL.rir ARCH FLAVOR".into());
    };

    let kernel: Kernel = std::fs::read_to_string(path)?.parse()?;
    let arch = rocke_arch::validate_arch(Some(arch))?.arch();
    print!(
        "{}",
        rocke_lower::llvm_ir(&verify(kernel, arch)?.optimize(), &flavor.parse()?)
    );
    Ok(())
}

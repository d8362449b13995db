//! The IR's ops and passes, compiled and run on each test device, against references computed on the host.

mod fp8;
mod hardware;
mod integers;
mod math;
mod memory;
mod program;
mod random;
mod waves;

use std::sync::LazyLock;

use rocke_arch::{Access, ParamKind, Scalar};
use rocke_ir::{Builder, Kernel, Val, Verified, verify};
use rocke_runtime::{Arg, Code, Compiler, Device, Environment};

static COMPILER: LazyLock<Compiler> = LazyLock::new(|| Compiler::new(Environment::current()));

/// A kernel whose only parameters are two pointers to bytes: one that it reads, and one that it writes.
fn kernel(threads: u32, body: impl for<'k> FnOnce(&'k Builder, Val<'k>, Val<'k>)) -> Kernel {
    let k = Builder::new("test", [threads, 1, 1]);
    let pointer = |access| ParamKind::Pointer {
        elem: Scalar::I8,
        access,
        align: 16,
    };
    body(
        &k,
        k.param("input", pointer(Access::Read)),
        k.param("output", pointer(Access::ReadWrite)),
    );
    k.finish()
}

fn verified(kernel: &Kernel, device: &Device) -> Verified {
    verify(kernel.clone(), device.arch()).unwrap_or_else(|error| panic!("{error}"))
}

/// Runs a [`kernel`], whose output starts as zeros.
fn run<I, O>(device: &Device, kernel: &Verified, groups: u32, input: &[I], outputs: usize) -> Vec<O>
where
    I: bytemuck::Pod,
    O: bytemuck::Pod,
{
    run_with(&COMPILER, device, kernel, groups, input, outputs)
}

fn run_with<I: bytemuck::Pod, O: bytemuck::Pod>(
    compiler: &Compiler,
    device: &Device,
    kernel: &Verified,
    groups: u32,
    input: &[I],
    outputs: usize,
) -> Vec<O> {
    let code = match device.arch().vendor() {
        rocke_arch::Vendor::Nvidia => Code::Ptx(rocke_lower::ptx(kernel).into()),
        rocke_arch::Vendor::Amd => {
            let text = rocke_lower::llvm_ir(kernel, &compiler.flavor(device.target()).unwrap());
            (&compiler
                .compile(&text, device.target())
                .unwrap_or_else(|error| panic!("{error}\n{text}")))
                .into()
        }
    };
    let function = device
        .load(code)
        .unwrap()
        .function(kernel.kernel().signature())
        .unwrap();
    let input = device.upload::<u8>(bytemuck::cast_slice(input)).unwrap();
    let output = device.upload(&vec![0u8; outputs * size_of::<O>()]).unwrap();
    let args: [Arg<'_>; 2] = [(&input).into(), (&output).into()];
    let bytes = device
        .default_stream()
        .launch(&function, [groups, 1, 1], &args)
        .and_then(|()| output.to_vec());
    let bytes =
        bytes.unwrap_or_else(|error| panic!("on {}: {error}\n{}", device.name(), kernel.kernel()));
    bytes
        .chunks(size_of::<O>())
        .map(bytemuck::pod_read_unaligned)
        .collect()
}

//! Support shared by the benchmarks.

mod cases;
mod gpu_cases;
pub mod llvm;

pub use cases::{CASES, Case, Number, Peer, SOFTMAX_SCALE, Tensor};
pub use gpu_cases::{GpuCase, gpu_cases};
use rocke::runtime::Buffer;
use rocke::{Device, HostTensor};

/// So many bytes of `pattern`, over and over.
pub fn repeated(device: &Device, pattern: &HostTensor, bytes: u64) -> anyhow::Result<Buffer> {
    let buffer = device.alloc(bytes as usize)?;
    let mut done = pattern.bytes().len().min(buffer.len());
    buffer.slice(..done)?.write(&pattern.bytes()[..done])?;
    while done < buffer.len() {
        let more = done.min(buffer.len() - done);
        device
            .default_stream()
            .copy(&buffer.slice(done..done + more)?, &buffer.slice(..more)?)?;
        done += more;
    }
    Ok(buffer)
}

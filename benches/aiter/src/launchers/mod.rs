//! The grids and arguments with which aiter launches its kernels.

mod attention;
mod gemm;
mod paged;

use rocke_emu::Memory;

pub use self::gemm::tile;
use crate::{Problem, object_name};

/// A pointer or a number that the kernel does not use.
const UNUSED: u64 = 0;

/// A launch that is ready to be traced.
pub struct Call {
    pub grid: [u64; 3],
    pub threads: u32,
    arguments: Vec<u64>,
}

impl Call {
    /// Every argument has 16 bytes to itself. A kernel has only as many of its family's arguments as it uses.
    pub fn argument_bytes(&self, len: usize) -> Vec<u8> {
        let slots = self.arguments.iter();
        let bytes = slots.flat_map(|&it| u128::from(it).to_le_bytes());
        bytes.chain(std::iter::repeat(0)).take(len).collect()
    }
}

/// Allocates the problem's tensors in `memory`.
pub fn call(object: &str, problem: Problem, memory: &Memory) -> anyhow::Result<Call> {
    let name = object_name(object);
    match problem {
        Problem::Gemm(problem) => gemm::call(name, problem, memory),
        Problem::Paged(problem) => paged::call(problem, memory),
        Problem::Attention(problem) => match name {
            _ if name.starts_with("fwd") => attention::forward(problem, memory),
            _ if name.contains("_odo") => attention::delta(problem, memory),
            _ if name.contains("_dq_") => attention::convert_dq(name, problem, memory),
            _ => attention::backward(object, problem, memory),
        },
    }
}

fn float(value: f32) -> u64 {
    value.to_bits().into()
}

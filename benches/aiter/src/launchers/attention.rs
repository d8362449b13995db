//! Flash attention. The tensors are `[batch, position, head, dim]`, as in aiter's table of times, and strides are in bytes.
//!
//! The backward pass takes three launches:
//!
//! ```text
//! odo          D = rowsum(dO ∘ O)
//! main         a workgroup owns a tile of keys: it stores their dK and dV for each head of queries, and adds to dQ with atomics
//! dq_convert   rounds that sum of f32 (`a32`) to bf16. For a sum of bf16 (`a16`), gfx950 has `dq_shuffle` and gfx942 nothing
//! ```

use std::f32::consts::LOG2_E;

use rocke_emu::Memory;

use super::{Call, UNUSED, float};
use crate::{Attention, HEAD_DIM};

const HEAD_BYTES: u64 = 2 * HEAD_DIM;

/// A tensor's address and strides.
struct Tensor {
    address: u64,
    head: u64,
    batch: u64,
    position: u64,
}

impl Attention {
    /// In bf16, with the heads innermost.
    fn tensor(self, heads: u64, memory: &Memory) -> anyhow::Result<Tensor> {
        let position = heads * HEAD_BYTES;
        Ok(Tensor {
            address: memory.allocate(self.batch * self.len * position)?,
            head: HEAD_BYTES,
            batch: self.len * position,
            position,
        })
    }

    /// As `[batch, head, position]`, with `position` bytes in each: LSE, D and the sum of dQ.
    fn by_head(self, position: u64, memory: &Memory) -> anyhow::Result<Tensor> {
        let head = self.len * position;
        Ok(Tensor {
            address: memory.allocate(self.batch * self.heads * head)?,
            head,
            batch: self.heads * head,
            position,
        })
    }

    fn grid(self, tile: u64) -> [u64; 3] {
        [self.len.div_ceil(tile), self.heads, self.batch]
    }

    /// A causal workgroup takes a tile from each end.
    fn balanced_grid(self, tile: u64) -> [u64; 3] {
        self.grid(tile << u8::from(self.is_causal))
    }
}

pub fn softmax_scale() -> f32 {
    (HEAD_DIM as f32).sqrt().recip()
}

pub fn forward(problem: Attention, memory: &Memory) -> anyhow::Result<Call> {
    const TILE: u64 = 256;
    /// How workgroups are dealt to tiles: aiter's choice for up to 16,384 keys and a multiple of 8 heads.
    const ORDER: u64 = 5;
    let Attention { heads, len, .. } = problem;
    let out = problem.tensor(heads, memory)?;
    let q = problem.tensor(heads, memory)?;
    let k = problem.tensor(problem.kv_heads, memory)?;
    let v = problem.tensor(problem.kv_heads, memory)?;
    let lse = problem.by_head(4, memory)?;
    #[rustfmt::skip]
    let arguments = vec![
        out.address, q.address, k.address, v.address, lse.address,
        float(softmax_scale()), len,
        q.position, TILE * q.position, q.head, q.batch,
        heads / problem.kv_heads,
        k.position, k.head, k.batch,
        ORDER, 1, // it stores the LSE
        len, HEAD_DIM, HEAD_DIM, heads,
        v.position, v.head, v.batch,
        out.position, out.head, out.batch,
        UNUSED, UNUSED, lse.head,
    ];
    Ok(Call {
        grid: problem.balanced_grid(TILE),
        threads: 512,
        arguments,
    })
}

pub fn delta(problem: Attention, memory: &Memory) -> anyhow::Result<Call> {
    let out = problem.tensor(problem.heads, memory)?;
    let d_out = problem.tensor(problem.heads, memory)?;
    let d = problem.by_head(4, memory)?;
    #[rustfmt::skip]
    let arguments = vec![
        out.address, d_out.address, d.address,
        out.head, out.batch, out.position,
        d_out.head, d_out.batch, d_out.position,
        d.head, d.batch, d.position,
        problem.len, HEAD_DIM,
    ];
    Ok(Call {
        grid: problem.grid(128),
        threads: 256,
        arguments,
    })
}

pub fn backward(object: &str, problem: Attention, memory: &Memory) -> anyhow::Result<Call> {
    let tile = if object.contains("gfx950") { 256 } else { 192 };
    let Attention { heads, len, .. } = problem;
    let sum_bytes = if object.contains("_a32") { 4 } else { 2 };
    let dq = problem.by_head(sum_bytes * HEAD_DIM, memory)?;
    let dk = problem.tensor(heads, memory)?;
    let dv = problem.tensor(heads, memory)?;
    let q = problem.tensor(heads, memory)?;
    let k = problem.tensor(problem.kv_heads, memory)?;
    let v = problem.tensor(problem.kv_heads, memory)?;
    let d_out = problem.tensor(heads, memory)?;
    let lse = problem.by_head(4, memory)?;
    let d = problem.by_head(4, memory)?;
    #[rustfmt::skip]
    let arguments = vec![
        dq.address, dk.address, dv.address, q.address, k.address, v.address, d_out.address, lse.address, d.address,
        float(softmax_scale()), float(LOG2_E), len, tile * k.position,
        q.head, q.batch, q.position,
        heads / problem.kv_heads,
        k.head, k.batch, k.position,
        dk.position, len, HEAD_DIM, HEAD_DIM, heads,
        v.head, v.batch, v.position,
        d_out.head, d_out.batch, d_out.position,
        dk.head, dk.batch,
        dv.head, dv.batch, dv.position,
        lse.head,
        UNUSED, UNUSED, UNUSED, UNUSED, // varlen
        len,
    ];
    Ok(Call {
        grid: problem.balanced_grid(tile),
        threads: 256,
        arguments,
    })
}

pub fn convert_dq(name: &str, problem: Attention, memory: &Memory) -> anyhow::Result<Call> {
    let sum_bytes = if name.contains("shuffle") { 2 } else { 4 };
    let sum = problem.by_head(sum_bytes * HEAD_DIM, memory)?;
    let dq = problem.tensor(problem.heads, memory)?;
    #[rustfmt::skip]
    let arguments = vec![
        sum.address, dq.address,
        sum.head, sum.batch, sum.position,
        dq.head, dq.batch, dq.position,
        problem.len, HEAD_DIM,
    ];
    Ok(Call {
        grid: problem.grid(64),
        threads: 256,
        arguments,
    })
}

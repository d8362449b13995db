//! Paged attention: a workgroup takes one sequence's head of keys. The pages lie in order, as in our family's example.

use std::f32::consts::LOG2_E;

use rocke_emu::Memory;

use super::attention::softmax_scale;
use super::{Call, float};
use crate::{HEAD_DIM, PAGE_SIZE, Paged};

pub fn call(problem: Paged, memory: &Memory) -> anyhow::Result<Call> {
    let Paged {
        batch,
        heads,
        kv_heads,
        keys,
        is_fp8,
    } = problem;
    let table_width = keys.div_ceil(PAGE_SIZE);
    let pages = batch * table_width;
    let head_bytes = PAGE_SIZE * HEAD_DIM * if is_fp8 { 1 } else { 2 };
    let query_bytes = 2 * heads * HEAD_DIM;

    let queries = || memory.allocate(batch * query_bytes);
    let cache = || memory.allocate(pages * kv_heads * head_bytes);
    let scales = || memory.allocate(4 * pages * kv_heads * PAGE_SIZE);
    let indices = |count: u64, value: &dyn Fn(u64) -> u64| {
        let bytes = Vec::from_iter((0..count).flat_map(|it| (value(it) as u32).to_le_bytes()));
        let address = memory.allocate(bytes.len() as u64)?;
        memory.write(address, &bytes)?;
        anyhow::Ok(address)
    };
    #[rustfmt::skip]
    let arguments = vec![
        queries()?, queries()?, cache()?, cache()?,
        indices(pages, &|page| page)?, indices(batch, &|_| keys)?,
        scales()?, scales()?,
        float(softmax_scale() * LOG2_E), table_width, kv_heads,
        query_bytes, kv_heads * head_bytes, head_bytes, // strides
        0, // the speculated tokens
        heads / kv_heads,
    ];
    Ok(Call {
        grid: [kv_heads, batch, 1],
        threads: 256,
        arguments,
    })
}

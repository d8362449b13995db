//! The GEMMs: bf16, MXFP4, int8 and block-scaled fp8.

use anyhow::{Context, bail};
use rocke_emu::Memory;

use super::{Call, UNUSED, float};
use crate::Gemm;

/// The rows and columns of a name that has `_64x128` in it.
pub fn tile(name: &str) -> Option<(u64, u64)> {
    name.split(['_', '.']).find_map(|word| {
        let (rows, columns) = word.split_once('x')?;
        Some((rows.parse().ok()?, columns.parse().ok()?))
    })
}

pub fn call(name: &str, gemm: Gemm, memory: &Memory) -> anyhow::Result<Call> {
    let (tile_m, tile_n) = tile(name).context("its name has no tile")?;
    let Gemm {
        m,
        n,
        k,
        split_k,
        has_bias,
        out_bytes,
    } = gemm;
    let (columns, rows) = (n.div_ceil(tile_n), m.div_ceil(tile_m));
    let buffer = |bytes| memory.allocate(bytes);
    let (out, one) = (buffer(m * n * out_bytes)?, float(1.0));

    #[rustfmt::skip]
    let (grid, arguments) = match name.split('_').next() {
        Some("bf16gemm") => {
            let split_k = split_k.min(16).min(k / 64);
            let arguments = vec![
                out, UNUSED, buffer(2 * m * k)?, buffer(2 * n * k)?,
                one, 0, // alpha and beta
                out_bytes * n, UNUSED, out_bytes * n, UNUSED, 2 * k, UNUSED, 2 * k, UNUSED, // strides in bytes
                m, n, k, split_k, (out_bytes == 2).into(),
                buffer(4 * n)?, has_bias.into(), buffer(4096)?, // the last is the splits' semaphores
            ];
            ([columns, rows, split_k], arguments)
        }
        Some("f4gemm") => {
            let blocks = (k / 32).next_multiple_of(8);
            let scales = |rows: u64| buffer(rows.next_multiple_of(256) * blocks);
            let arguments = vec![
                out, UNUSED, buffer(m * k / 2)?, buffer(n * k / 2)?,
                one, 0, // alpha and beta
                UNUSED, UNUSED, n, UNUSED, k, UNUSED, k, UNUSED, // strides in elements
                m, n, k,
                scales(m)?, scales(n)?, blocks, UNUSED, blocks, UNUSED,
                split_k.ilog2().into(),
            ];
            ([columns, rows, k.div_ceil((k / split_k).next_multiple_of(256))], arguments)
        }
        Some(family @ ("I8gemm" | "fp8gemm")) => {
            const BLOCK: u64 = 128;
            let (a_scales, b_scales) = if family == "I8gemm" { (m, n) } else { (m * k / BLOCK, n / BLOCK * k / BLOCK) };
            let arguments = vec![
                out, buffer(m * k)?, buffer(n * k)?, buffer(4 * a_scales)?, buffer(4 * b_scales)?, buffer(4 * n)?,
                m, n, k,
                k, k, 2 * n, // strides in bytes
                split_k, m, n.div_ceil(BLOCK), k.div_ceil(BLOCK),
            ];
            // aiter clears the result before a split. The recorded times are too short to have that fill in them.
            ([columns * split_k, rows, 1], arguments)
        }
        _ => bail!("its launcher is not known"),
    };
    Ok(Call {
        grid,
        threads: 256,
        arguments,
    })
}

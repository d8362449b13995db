//! Chunked linear attention: `linear_attention [DEVICE]`.
//!
//! With no softmax, `out[i] = sum over j <= i of (q[i] . k[j]) v[j]`. So all earlier chunks fit in
//! one `HEAD x HEAD` state, and a chunk needs the causal mask only within itself:
//!
//! ```text
//! O = Q S + tril(Q Kᵀ) V        S' = S + Kᵀ V
//! ```
//!
//! A workgroup takes one head, and keeps `S` in registers.

use rocke::prelude::*;
use rocke::tile::Pipeline;

const HEAD: u32 = 64;
const CHUNK: u32 = 32;

type Input = Aligned<&'static [f16]>;
type LinearAttention = Definition<(Input, Input, Input, Aligned<&'static mut [f32]>, i32)>;

/// Each tensor is `[heads, length, HEAD]`.
fn linear_attention(arch: Arch) -> LinearAttention {
    kernel!(
        "linear_attention",
        128,
        |k,
         queries: Aligned<&[f16]>,
         keys: Aligned<&[f16]>,
         values: Aligned<&[f16]>,
         out: Aligned<&mut [f32]>,
         length: i32| {
            let zero = k.constant::<i32>(0);
            let head = k.block_id(Axis::X);
            let shape = [k.grid_size(Axis::X), length, k.constant(HEAD)];
            let out = TensorView::new(out, &shape).index(0, head);
            let sources = [queries, keys, values].map(|tensor| {
                TensorView::new(tensor, &shape)
                    .index(0, head)
                    .columns_from(0)
            });

            let pipeline = Pipeline::new(arch, zero..length, CHUNK, 2);
            let loaders = sources
                .each_ref()
                .map(|source| pipeline.loader(source, HEAD, &[]));
            let state = RegisterTile::<f32>::zeros(k, [HEAD, HEAD]);
            pipeline.run(loaders.each_ref(), state, |round, state| {
                round.prefetch();
                let [queries, keys, values] = &round.tiles;
                let scores = dot(queries, &keys.transposed());
                let is_visible = scores.column_indices().le(scores.row_indices());
                let within = dot(&is_visible.select(&scores, 0.0).cast::<f16>(), values);
                dot_add(queries, &state.cast::<f16>(), within)
                    .store(&out, [round.start.typed(), zero]);
                dot_add(&keys.transposed(), values, state)
            });
        }
    )
}

/// Runs it on small integers, for which every sum is exact, and compares with the formula.
pub fn run(device: &Device) -> Result<(), rocke::Error> {
    const HEADS: usize = 2;
    const LENGTH: usize = 75;
    let features = HEAD as usize;
    let tensor = |seed: usize| {
        Vec::from_iter(
            (0..HEADS * LENGTH * features).map(|index| (index * seed % 251 % 3) as f32 - 1.0),
        )
    };
    let [q, k, v] = [7, 11, 13].map(tensor);
    let upload =
        |values: &[f32]| device.upload(&Vec::from_iter(values.iter().copied().map(f16::from_f32)));

    let kernel = Engine::new().load_typed(&linear_attention(device.arch()), device)?;
    let mut out = device.alloc(q.len())?;
    let args = (
        &upload(&q)?,
        &upload(&k)?,
        &upload(&v)?,
        &mut out,
        LENGTH as i32,
    );
    kernel.launch(&device.default_stream(), [HEADS as u32, 1, 1], args)?;

    for (i, found) in out.to_vec()?.chunks(features).enumerate() {
        let mut expected = vec![0.0; features];
        for j in i - i % LENGTH..=i {
            let score: f32 = (0..features)
                .map(|d| q[i * features + d] * k[j * features + d])
                .sum();
            (0..features).for_each(|d| expected[d] += score * v[j * features + d]);
        }
        // RDNA 3's matrix cores add even integers inexactly.
        assert!(
            found
                .iter()
                .zip(expected)
                .all(|(found, expected)| (found - expected).abs() < 0.01),
            "row {i}"
        );
    }
    println!("{} rows agree", HEADS * LENGTH);
    Ok(())
}

fn main() -> Result<(), rocke::Error> {
    run(&Device::open(std::env::args().nth(1).as_deref())?)
}

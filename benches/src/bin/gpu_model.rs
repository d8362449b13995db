//! SmolLM2-135M's shapes with random weights, on a GPU. Prints one JSON line, as `peers/model_peer.py` does.
//!
//! The argument names the device. Without one, it is the first GPU.

#[allow(dead_code)]
#[path = "../../../crates/rocke/examples/llama/model.rs"]
mod model;
#[path = "../../../crates/rocke/examples/llama/rotary.rs"]
mod rotary;

use std::time::{Duration, Instant};

use rocke::runtime::{Cache, Compiler, Environment};
use rocke::{Device, Engine, HostTensor, Sizes};

use crate::model::Model;

const PROMPT: u32 = 32;
const STEPS: u32 = 200;
const CAPACITY: u64 = 256;

fn main() -> anyhow::Result<()> {
    // SAFETY: there is no other thread yet. This keeps NVIDIA's driver from finding compiled code of its own.
    unsafe { std::env::set_var("CUDA_CACHE_DISABLE", "1") };
    let name = std::env::args().nth(1);
    let device = match Device::open(name.as_deref()) {
        Err(error) if name.is_none() => {
            eprintln!("skipped: {error}");
            return Ok(());
        }
        device => device?,
    };
    let config = serde_json::from_str(include_str!("../../peers/smollm2.json"))?;
    let engine = Engine::with_cache(Cache::in_memory(Compiler::new(Environment::current())));
    let (mut rng, mut drawing, start) =
        (fastrand::Rng::with_seed(0), Duration::ZERO, Instant::now());
    let mut model = Model::new(&engine, &device, &config, CAPACITY, |_, ty| {
        // Magnitudes from 2^-7 to 2^-5.
        let (start, count) = (Instant::now(), ty.bytes(&Sizes::new()) / 2);
        let bytes = (0..count)
            .flat_map(|_| (rng.u16(..) & 0x80ff | 0x3c00).to_le_bytes())
            .collect();
        drawing += start.elapsed();
        Ok(HostTensor::from_bytes(
            ty.dtype,
            &ty.concrete_shape(&Sizes::new()),
            bytes,
        )?)
    })?;

    let mut token = model.feed(&(0..PROMPT).collect::<Vec<_>>())?;
    // This counts building the graph and uploading the weights, which the peer's figure leaves out.
    let first_token = start.elapsed() - drawing;
    token = model.feed(&[token])?;
    let second_token = start.elapsed() - drawing;
    let mut times = Vec::new();
    for _ in 0..STEPS {
        let start = Instant::now();
        token = model.feed(&[token])?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    let [launches, kernels] = model.counts()?;
    let report = serde_json::json!({
        "system": "rocke",
        "device": device.product(),
        "first_token_s": first_token.as_secs_f64(),
        "second_token_s": second_token.as_secs_f64(),
        "token_ms": times[times.len() / 2].as_secs_f64() * 1e3,
        "launches": launches,
        "kernels": kernels,
    });
    println!("{report}");
    Ok(())
}

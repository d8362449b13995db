//! Chats with a Llama-style checkpoint, such as HuggingFaceTB/SmolLM2-135M-Instruct, on rocKE's
//! kernels alone.
//!
//! ```sh
//! hf download HuggingFaceTB/SmolLM2-135M-Instruct --include '*.json' \
//!     --include model.safetensors --local-dir smollm
//! cargo run --release --example llama -- smollm "What is the capital of France?"
//! ```

mod model;
mod rotary;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use rocke::files::{Checkpoint, TensorFiles, read_text};
use rocke::{Device, Engine, HostTensor, Scalar};
use tokenizers::{DecodeOptions, EncodeOptions};

use crate::model::{Config, Model};

/// Answers a prompt, taking the likeliest token each time.
#[derive(Parser)]
struct Args {
    /// A folder with config.json, tokenizer.json and model.safetensors or its shards
    checkpoint: PathBuf,
    /// What to ask
    prompt: String,
    /// hip:N, cuda:N or emu:ARCH [default: the first GPU]
    #[arg(long)]
    device: Option<String>,
    /// The most tokens to add
    #[arg(long, default_value_t = 64)]
    tokens: u32,
    /// Continue the prompt as it is, and do not put it in a chat
    #[arg(long)]
    raw: bool,
    /// Write the prompt's tokens, the new ones and their logits to this .safetensors file
    #[arg(long)]
    trace: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let device = Device::open(args.device.as_deref())?;
    let file = |name| args.checkpoint.join(name);
    let config: Config = serde_json::from_str(&read_text(&file("config.json"))?)
        .context("cannot read config.json")?;
    let tokenizer = tokenizers::from_str(&read_text(&file("tokenizer.json"))?);
    let tokenizer = tokenizer
        .map_err(Error::from_boxed)
        .context("cannot read tokenizer.json")?;
    let chat = format!(
        "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
        args.prompt
    );
    let encoded = tokenizer.encode(
        if args.raw { &*args.prompt } else { &chat },
        &EncodeOptions::default(),
    );
    let prompt = encoded.wait().map_err(Error::from_boxed)?[0].ids().to_vec();

    let style = ProgressStyle::with_template("{msg:10} {bar:30} {pos}/{len} tokens, {elapsed}")?;
    let progress = ProgressBar::new(args.tokens.into())
        .with_style(style)
        .with_message("loading");
    progress.enable_steady_tick(std::time::Duration::from_millis(200));
    let weights = Checkpoint::open(&args.checkpoint)?;
    let capacity = prompt.len() as u64 + u64::from(args.tokens);
    let mut model = Model::new(&Engine::new(), &device, &config, capacity, |name, ty| {
        Ok(weights.read(name)?.convert(ty.dtype)?)
    })?;

    progress.set_message("prefill");
    let mut answer = Vec::new();
    let mut logits = Vec::new();
    while answer.len() < args.tokens as usize
        && !answer.last().is_some_and(|&last| config.ends_text(last))
    {
        answer.push(model.feed(answer.last().map_or(&prompt, std::slice::from_ref))?);
        if args.trace.is_some() {
            logits.extend(model.logits()?);
        }
        progress.set_message("decoding");
        progress.inc(1);
    }
    progress.finish_and_clear();
    println!(
        "{}",
        tokenizer
            .decode(&answer, &DecodeOptions::default())
            .map_err(Error::from_boxed)?
    );
    let [launches, kernels] = model.counts()?;
    eprintln!(
        "{} tokens on {}: {launches} launches for each, {kernels} kernels in all",
        answer.len(),
        device.name()
    );

    let Some(path) = &args.trace else {
        return Ok(());
    };
    let logits = HostTensor::from_values(
        Scalar::F32,
        &[answer.len() as u64, config.vocab_size],
        logits,
    )?;
    write_trace(path, &prompt, &answer, logits)
}

fn write_trace(path: &Path, prompt: &[u32], answer: &[u32], logits: HostTensor) -> Result<()> {
    let list = |tokens: &[u32]| {
        HostTensor::from_values(Scalar::I64, &[tokens.len() as u64], tokens.to_vec())
    };
    let tensors = HashMap::from([
        ("prompt", list(prompt)?),
        ("answer", list(answer)?),
        ("logits", logits),
    ]);
    let mut files = TensorFiles::default();
    tensors
        .keys()
        .try_for_each(|name| files.reserve(path, name))?;
    Ok(files.write(|name| &tensors[name])?)
}

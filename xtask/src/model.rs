//! Runs the `llama` example on a real checkpoint, beside the transformers library.

use std::path::PathBuf;

use xshell::{Shell, cmd};

const CHECKPOINT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Checks a real model's logits and greedy tokens against the transformers library's.
#[derive(clap::Args)]
pub struct Model {
    /// A Python that has torch and transformers. Without one, they are installed under `target/`.
    #[arg(long)]
    python: Option<PathBuf>,
    /// A folder with the checkpoint. Without one, SmolLM2-135M-Instruct is downloaded to `target/`.
    #[arg(long)]
    checkpoint: Option<PathBuf>,
    /// The device to run on.
    #[arg(long, default_value = "emu:gfx942")]
    device: String,
    /// How many tokens to compare.
    #[arg(long, default_value = "8")]
    tokens: String,
    /// Cargo's profile for the example.
    #[arg(long, default_value = "release")]
    profile: String,
}

impl Model {
    pub fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let Self {
            python,
            checkpoint,
            device,
            tokens,
            profile,
        } = self;
        let python = crate::python(shell, python, "model", &["torch", "transformers"])?;
        let folder = match checkpoint {
            Some(folder) => std::path::absolute(folder)?,
            None => {
                let download = "import sys, huggingface_hub as hub; hub.snapshot_download(sys.argv[1], \
                                local_dir='target/smollm', allow_patterns=['*.json', 'model.safetensors'])";
                cmd!(shell, "{python} -c {download} {CHECKPOINT}").run()?;
                "target/smollm".into()
            }
        };
        let (scratch, prompt) = (shell.create_temp_dir()?, "What is the capital of France?");
        let trace = scratch.path().join("trace.safetensors");
        let example = cmd!(
            shell,
            "cargo run --quiet --profile {profile} --package rocke --example llama --"
        );
        example
            .arg(&folder)
            .args([prompt, "--device", &device, "--tokens", &tokens, "--trace"])
            .arg(&trace)
            .run()?;
        Ok(cmd!(
            shell,
            "{python} benches/peers/model_check.py {folder} {trace}"
        )
        .run()?)
    }
}

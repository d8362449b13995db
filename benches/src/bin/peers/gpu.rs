//! The benchmarks that need a GPU, each followed by PyTorch's time for the same cases.

use std::process::Command;

use anyhow::ensure;
use rocke::Device;

use crate::Options;

/// What is timed, our benchmarks with their filters, and the script in `peers/`.
const PAIRS: [(&str, &[&[&str]], &str); 4] = [
    ("Launches, fused kernels and GEMM", &[&["launch", "--", "launch/gpu"], &["gpu"]], "torch_peer.py"),
    ("Attention", &[&["gpu_attention"]], "torch_attention.py"),
    ("Convolutions and mixtures of experts", &[], LAYERS),
    ("A language model", &[&["gpu_model"]], "model_peer.py"),
];
/// This one times our side too, through the `rocke` command.
const LAYERS: &str = "torch_layers.py";

pub fn beside_torch(options: &Options) -> anyhow::Result<()> {
    let Ok(device) = Device::open(None) else {
        println!("\nSkipped the GPU rows, as this machine has no GPU that rocKE knows.");
        return Ok(());
    };
    let probe =
        Command::new(&options.torch).args(["-c", "import torch; assert torch.cuda.is_available()"]).output();
    let has_torch = probe.is_ok_and(|output| output.status.success());
    for (title, benchmarks, script) in PAIRS {
        println!("\n{title}, on {}\n", device.product());
        for &benchmark in benchmarks {
            run(Command::new("cargo")
                .args(["bench", "--quiet", "--package", "rocke-benches", "--bench"])
                .args(benchmark))?;
        }
        if has_torch {
            let rocke = std::env::current_exe()?.with_file_name("rocke");
            run(Command::new(&options.torch)
                .arg(format!("{}/peers/{script}", env!("CARGO_MANIFEST_DIR")))
                .args((script == LAYERS).then_some(rocke)))?;
        } else {
            println!(
                "Skipped {script}, as {} has no PyTorch for this GPU. Name another with --torch.",
                options.torch.display()
            );
        }
    }
    Ok(())
}

fn run(command: &mut Command) -> anyhow::Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}

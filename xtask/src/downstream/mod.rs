//! Uses rocKE as others do: installed outside the checkout, through each of its front doors.

mod c;
mod cli;
mod job;
mod outside;
mod rust;
mod wheel;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use clap::ValueEnum;
use xshell::Shell;

use self::outside::Outside;

/// Installs the packages outside the checkout, and runs the README's main job with each.
#[derive(clap::Args)]
pub struct Downstream {
    /// Take only these steps.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Step>,
    /// A ROCm with comgr, to try on a node that has no Rust.
    #[arg(long)]
    rocm: Option<PathBuf>,
    /// A Python with torch, transformers, torchvision and pytest, in which to test the wheel again. It is not changed.
    #[arg(long)]
    torch: Option<PathBuf>,
    /// Work in this new folder and keep it. A later run there builds only what has changed.
    #[arg(long)]
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Step {
    /// `cargo install` from the packaged crates, and its result with no Rust.
    Cli,
    /// `cargo install` from a git URL.
    Git,
    /// Lowering with three crates, and launching with one.
    Layers,
    /// Compiling in a build script.
    AheadOfTime,
    /// Launching through another binding of HIP.
    OwnHip,
    /// C programs, linked both ways.
    C,
    /// The wheel, without torch.
    Wheel,
}

impl Downstream {
    pub fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let (start, scratch) = (Instant::now(), shell.create_temp_dir()?);
        let outside = Outside::prepare(
            shell,
            self.dir.as_deref().unwrap_or(scratch.path()),
            self.rocm,
            self.torch,
        )?;
        for step in Step::value_variants()
            .iter()
            .filter(|step| self.only.is_empty() || self.only.contains(step))
        {
            println!("downstream [{}s]: {step:?}", start.elapsed().as_secs());
            let run = match step {
                Step::Cli => cli::from_packages,
                Step::Git => cli::from_git,
                Step::Layers => rust::layers,
                Step::AheadOfTime => rust::ahead_of_time,
                Step::OwnHip => rust::own_hip,
                Step::C => c::run,
                Step::Wheel => wheel::run,
            };
            run(&outside).with_context(|| format!("the step {step:?} failed"))?;
        }
        println!("downstream [{}s]: passed", start.elapsed().as_secs());
        if outside.rocm.is_none() {
            println!("downstream: ignored comgr on a node with no Rust, which needs --rocm");
        }
        if outside.torch.is_none() {
            println!("downstream: ignored the wheel beside torch, which needs --torch");
        }
        Ok(())
    }
}

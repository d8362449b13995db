//! Sets up the peers, and runs the comparison with them.

use std::path::PathBuf;

use xshell::{Shell, cmd};

/// Prints compile times and emulator counters for our kernels beside Triton's, from one run.
#[derive(clap::Args)]
pub struct Peers {
    /// A Python that has Triton. Without one, Triton is installed under `target/`.
    #[arg(long)]
    python: Option<PathBuf>,
    /// The architectures to compare on.
    #[arg(long, num_args = 1.., default_values = ["gfx942", "gfx950", "gfx1201"])]
    arch: Vec<String>,
}

impl Peers {
    pub fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let python = crate::python(shell, self.python, "peers", &["triton~=3.9.0"])?;
        let arches = self.arch;
        Ok(cmd!(
            shell,
            "cargo run --release --quiet --package rocke-benches --bin peers -- {python} {arches...}"
        )
        .run()?)
    }
}

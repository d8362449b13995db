//! Sets up the peers, and runs the comparison with them.

use std::path::PathBuf;

use xshell::{Shell, cmd};

/// Prints every comparison with a peer, from one run. `cargo xtask peers -- --help` lists the options that select.
#[derive(clap::Args)]
pub struct Peers {
    /// A Python that has Triton. Without one, Triton is installed under `target/`.
    #[arg(long)]
    python: Option<PathBuf>,
    /// The comparison's own options, such as `--arch gfx942 --only compile --chart FILE`.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<String>,
}

impl Peers {
    pub fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let (python, options) =
            (crate::python(shell, self.python, "peers", &["triton~=3.9.0"])?, self.options);
        // It times the `rocke` command too, and looks for that beside itself.
        cmd!(shell, "cargo build --release --quiet --package rocke-cli --bin rocke").run()?;
        let peers = cmd!(shell, "cargo run --release --quiet --package rocke-benches --bin peers --");
        Ok(peers.arg("--python").arg(python).args(options).run()?)
    }
}

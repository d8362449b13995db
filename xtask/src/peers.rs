//! Sets up the peers, and runs the comparison with them.

use std::path::PathBuf;

use xshell::{Shell, cmd};

/// Prints every comparison with a peer, from one run. `cargo xtask peers -- --help` lists the options that select.
#[derive(clap::Args)]
pub struct Peers {
    /// A Python that has Triton and NumPy. Without one, they are installed under `target/`.
    #[arg(long)]
    python: Option<PathBuf>,
    /// Only the comparisons by estimate. They time nothing on the host, so a dev build serves.
    #[arg(long)]
    estimates: bool,
    /// The comparison's own options, such as `--arch gfx942 --only compile --chart FILE`.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<String>,
}

impl Peers {
    pub fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let python = crate::python(shell, self.python, "peers", &["triton~=3.9.0", "numpy"])?;
        let options = self.options;
        if self.estimates {
            // With the whole workspace's features, it shares the tests' build.
            cmd!(shell, "cargo build --workspace --bin peers").run()?;
            let peers = std::env::current_exe()?.with_file_name("peers");
            return Ok(cmd!(shell, "{peers} --estimates --python {python} {options...}").run()?);
        }
        let folder = shell.current_dir().join("target/pack");
        crate::pack::fill(shell, &folder, "release", &[crate::pack::BENCHMARKS])?;
        Ok(cmd!(shell, "{folder}/run peers --python {python} {options...}").run()?)
    }
}

//! Packs the tests and benchmarks that use a GPU, for a host that has only its driver.

use std::path::PathBuf;

use anyhow::Context;
use serde_json::Value;
use xshell::{Shell, cmd};

/// What to ask Cargo for, and the names of the targets to keep from each build.
const BUILDS: [(&str, &[&str]); 3] = [
    (
        "--package rocke-tests --test ir --test numeric --test gemm --test attention --test authoring",
        &["ir", "numeric", "gemm", "attention", "authoring"],
    ),
    (
        "--package rocke-benches --bench gpu --bench gpu_attention --bench gpu_model --bench launch",
        &["gpu", "gpu_attention", "gpu_model", "launch", "rocke_fake_hip"],
    ),
    ("--package rocke-cli --bin rocke", &["rocke"]),
];

/// Builds a folder of tests and benchmarks to copy to a GPU host, which needs no toolchain.
#[derive(clap::Args)]
pub struct Pack {
    /// The folder to fill.
    #[arg(long, short, default_value = "target/pack")]
    output: PathBuf,
    /// Cargo's profile.
    #[arg(long, default_value = "release")]
    profile: String,
}

impl Pack {
    pub fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let (folder, profile) = (shell.create_dir(self.output)?, self.profile);
        // One build for all, since apart they would differ in their dependencies' features.
        let targets = BUILDS.iter().flat_map(|(flags, _)| flags.split(' '));
        let build = cmd!(shell, "cargo build --profile {profile} --message-format json-render-diagnostics");
        let messages: Vec<Value> =
            build.args(targets).read()?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;

        for &name in BUILDS.iter().flat_map(|(_, names)| *names) {
            let of_target = messages.iter().filter(|message| message["target"]["name"] == name);
            let files = of_target.flat_map(|message| message["filenames"].as_array()).flatten();
            let mut loadable = files
                .filter_map(Value::as_str)
                .filter(|file| !file.contains(".rlib") && !file.contains(".rmeta"));
            let file = loadable.next().with_context(|| format!("Cargo built nothing for `{name}`"))?;
            let copy = folder.join(if file.ends_with(".so") { format!("lib{name}.so") } else { name.into() });
            cmd!(shell, "strip -o {copy} {file}").quiet().run()?;
        }
        for file in [
            "xtask/src/pack/run",
            "benches/peers/model_peer.py",
            "benches/peers/smollm2.json",
            "benches/peers/torch_peer.py",
            "benches/peers/torch_attention.py",
        ] {
            shell.copy_file(file, &folder)?;
        }
        println!("Copy {} to the GPU host, and there use its `run`.", folder.display());
        Ok(())
    }
}

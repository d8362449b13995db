//! Packs the tests and the benchmarks, for a host that has only a GPU's driver.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;
use xshell::{Shell, cmd};

/// What to ask Cargo for, and the names of the targets to keep.
type Build = (&'static str, &'static [&'static str]);

const TESTS: Build = (
    "--package rocke-tests --features rocke-tests/packed --test ir --test numeric --test gemm --test attention \
     --test authoring",
    &["ir", "numeric", "gemm", "attention", "authoring"],
);
pub const BENCHMARKS: Build = (
    "--package rocke-benches --package rocke-cli --package rocke-capi --package rocke-py --features rocke-py/python \
     --bins --lib",
    &[
        "peers",
        "gpu",
        "gpu_attention",
        "gpu_model",
        "launch",
        "rocke",
        "rocke_capi",
        "_rocke",
        "rocke_fake_hip",
    ],
);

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
        fill(shell, &self.output, &self.profile, &[BENCHMARKS, TESTS])?;
        println!(
            "Copy {} to the GPU host, and there use its `run`.",
            self.output.display()
        );
        Ok(())
    }
}

pub fn fill(shell: &Shell, folder: &Path, profile: &str, builds: &[Build]) -> anyhow::Result<()> {
    let folder = shell.create_dir(folder)?;
    // One build for all, since apart they would differ in their dependencies' features.
    let targets = builds.iter().flat_map(|(flags, _)| flags.split(' '));
    let build = cmd!(
        shell,
        "cargo build --profile {profile} --message-format json-render-diagnostics"
    );
    // As under maturin, the Python module must not link to one interpreter.
    let messages = build
        .args(targets)
        .env("PYO3_BUILD_EXTENSION_MODULE", "1")
        .read()?;
    let messages: Vec<Value> = messages
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?;

    for &name in builds.iter().flat_map(|(_, names)| *names) {
        let of_target = messages
            .iter()
            .filter(|message| message["target"]["name"] == name);
        let files = of_target
            .flat_map(|message| message["filenames"].as_array())
            .flatten();
        let is_loadable = |file: &&str| {
            Path::new(file)
                .extension()
                .is_none_or(|extension| extension == "so")
        };
        let file = files.filter_map(Value::as_str).find(is_loadable);
        let file = file.with_context(|| format!("Cargo built nothing for `{name}`"))?;
        let copy = folder.join(if file.ends_with(".so") {
            format!("lib{name}.so")
        } else {
            name.into()
        });
        cmd!(shell, "strip -o {copy} {file}").quiet().run()?;
    }
    let sources = [
        "benches/peers",
        "benches/hosts",
        "crates/rocke-capi/include",
        "crates/rocke-py/tests",
    ];
    cmd!(shell, "cp --recursive --parents {sources...} {folder}")
        .quiet()
        .run()?;
    shell.copy_file("xtask/src/pack/run", &folder)?;
    python_package(shell, &folder)
}

/// Lays the package out in `site` as pip would, from the module that was built with everything else.
fn python_package(shell: &Shell, folder: &Path) -> anyhow::Result<()> {
    let (site, version) = (
        shell.create_dir(folder.join("site"))?,
        env!("CARGO_PKG_VERSION"),
    );
    cmd!(shell, "cp --recursive crates/rocke-py/python/rocke {site}")
        .quiet()
        .run()?;
    std::fs::rename(
        folder.join("lib_rocke.so"),
        site.join("rocke/_rocke.abi3.so"),
    )?;
    let record = site.join(format!("rocke-{version}.dist-info"));
    shell.write_file(
        record.join("METADATA"),
        format!("Name: rocke\nVersion: {version}\n"),
    )?;
    let entry_points = "[torch_dynamo_backends]\nrocke = rocke.torch:backend\n";
    Ok(shell.write_file(record.join("entry_points.txt"), entry_points)?)
}

//! Installs the C library.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;
use xshell::{Shell, cmd};

/// Builds the C library, and installs it with its header and its pkg-config file. It needs binutils.
#[derive(clap::Args)]
pub struct InstallC {
    /// The folder that gets `include` and `lib`.
    #[arg(long)]
    pub prefix: PathBuf,
    /// Cargo's profile.
    #[arg(long, default_value = "release")]
    pub profile: String,
}

impl InstallC {
    /// `source` is the folder of the crate rocke-capi.
    pub fn run(self, shell: &Shell, source: &Path) -> anyhow::Result<()> {
        let (prefix, profile) = (std::path::absolute(self.prefix)?, self.profile);
        let build = "build --locked --message-format=json-render-diagnostics --profile".split(' ');
        let messages = cmd!(
            shell,
            "cargo {build...} {profile} --manifest-path {source}/Cargo.toml"
        )
        .read()?;
        let messages = messages
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<Vec<Value>, _>>()?;
        let files = messages
            .iter()
            .filter_map(|message| message["filenames"].as_array())
            .flatten();
        let built = |name| {
            let found = files
                .clone()
                .filter_map(Value::as_str)
                .find(|file| file.ends_with(name));
            found.with_context(|| format!("Cargo did not build {name}"))
        };
        let (shared, archive) = (built("/librocke_capi.so")?, built("/librocke_capi.a")?);

        // Localising all but the interface lets a program link other Rust libraries, or its own BLAKE3, beside ours.
        let scratch = shell.create_temp_dir()?;
        let (object, localised) = (
            scratch.path().join("rocke.o"),
            scratch.path().join("librocke.a"),
        );
        let roots = exports(shell, shared.as_ref())?
            .into_iter()
            .map(|name| format!("--undefined={name}"));
        cmd!(
            shell,
            "ld --relocatable --gc-sections --force-group-allocation {roots...} -o {object} {archive}"
        )
        .quiet()
        .run()?;
        let keep = [
            "--wildcard",
            "--keep-global-symbol=rocke_*",
            "--remove-section=.llvm*",
        ];
        cmd!(shell, "objcopy {keep...} {object}").quiet().run()?;
        cmd!(shell, "ar crsD {localised} {object}").quiet().run()?;

        let version = env!("CARGO_PKG_VERSION");
        let soname = concat!(
            "librocke.so.",
            env!("CARGO_PKG_VERSION_MAJOR"),
            ".",
            env!("CARGO_PKG_VERSION_MINOR")
        );
        let package = scratch.path().join("rocke.pc");
        shell.write_file(
            &package,
            shell
                .read_file(source.join("rocke.pc.in"))?
                .replace("@VERSION@", version),
        )?;
        // `install` replaces a file, where a copy would write into a library that is in use.
        cmd!(shell, "install -D -m755 {shared} {prefix}/lib/{soname}")
            .quiet()
            .run()?;
        cmd!(shell, "ln -sf {soname} {prefix}/lib/librocke.so")
            .quiet()
            .run()?;
        for (file, folder) in [
            (localised, "lib"),
            (package, "lib/pkgconfig"),
            (source.join("include/rocke.h"), "include"),
        ] {
            cmd!(shell, "install -D -m644 -t {prefix}/{folder} {file}")
                .quiet()
                .run()?;
        }
        println!("installed rocKE's C library in {}", prefix.display());
        Ok(())
    }
}

/// The symbols that a shared library or an archive offers to a program.
pub fn exports(shell: &Shell, library: &Path) -> anyhow::Result<Vec<String>> {
    let table = if library.extension() == Some("a".as_ref()) {
        "--extern-only"
    } else {
        "--dynamic"
    };
    let names = cmd!(
        shell,
        "nm {table} --defined-only --format=just-symbols {library}"
    )
    .read()?;
    Ok(names
        .lines()
        .filter(|line| !line.is_empty() && !line.ends_with(':'))
        .map(String::from)
        .collect())
}

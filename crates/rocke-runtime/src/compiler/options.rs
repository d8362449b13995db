//! What a caller or the environment can choose about compiling.

use std::time::Duration;

use rocke_arch::Flavor;

use crate::{Environment, Library, SettingError};

/// The caller's choices. What is left as `None` comes from the environment, else from the default.
#[derive(Clone, Debug, Default)]
pub struct CompileOptions {
    /// The dialect to emit IR in (`ROCKE_LLVM_FLAVOR`). By default, the compiler's own.
    pub flavor: Option<Flavor>,
    /// LLVM passes to run before code generation, as `opt -passes` takes them (`ROCKE_LLVM_PASSES`). By default
    /// none. comgr takes no pipeline, so there any value runs its whole optimiser.
    pub passes: Option<String>,
    /// Options for LLVM's code generator, as `llc` takes them (`ROCKE_LLVM_OPTIONS`). They follow rocKE's own, and
    /// so override them.
    pub llvm_options: Option<String>,
    /// How long loading a compiler, or one compile, may take (`ROCKE_COMPILE_SECONDS`). By default 60 s.
    pub timeout: Option<Duration>,
    /// How much memory a worker may use, in MiB (`ROCKE_COMPILE_MIB`). By default 4096.
    pub memory_mib: Option<u64>,
}

/// The options, with the environment and the defaults filled in.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The compilers that may be used, best first.
    pub compilers: &'static [Library],
    pub flavor: Option<Flavor>,
    pub passes: String,
    pub llvm_options: String,
    pub timeout: Duration,
    pub memory_bytes: u64,
}

impl Settings {
    pub fn new(options: CompileOptions, environment: &Environment) -> Result<Self, SettingError> {
        let compilers =
            environment.setting("ROCKE_COMPILER", "comgr or llvm", |name| match name {
                "comgr" => Some(&[Library::Comgr][..]),
                "llvm" => Some(&[Library::Llvm]),
                _ => None,
            })?;
        let flavors = format!(
            "one of {}",
            Flavor::PRESETS.map(|(name, _)| name).join(", ")
        );
        let flavor = match options.flavor {
            None => environment.setting("ROCKE_LLVM_FLAVOR", &flavors, |name| name.parse().ok())?,
            chosen => chosen,
        };
        let text = |variable| {
            environment
                .var(variable)
                .unwrap_or_default()
                .to_string_lossy()
                .trim()
                .to_owned()
        };
        let positive = |variable| {
            environment.setting(variable, "a whole number above 0", |text| {
                text.parse::<u32>().ok().filter(|&n| n > 0)
            })
        };
        let seconds = positive("ROCKE_COMPILE_SECONDS")?.unwrap_or(60);
        let memory_mib = positive("ROCKE_COMPILE_MIB")?.unwrap_or(4096);
        Ok(Self {
            compilers: compilers.unwrap_or(&[Library::Comgr, Library::Llvm]),
            flavor,
            passes: options.passes.unwrap_or_else(|| text("ROCKE_LLVM_PASSES")),
            llvm_options: options
                .llvm_options
                .unwrap_or_else(|| text("ROCKE_LLVM_OPTIONS")),
            timeout: options
                .timeout
                .unwrap_or(Duration::from_secs(seconds.into())),
            memory_bytes: options
                .memory_mib
                .unwrap_or(memory_mib.into())
                .saturating_mul(1 << 20),
        })
    }
}

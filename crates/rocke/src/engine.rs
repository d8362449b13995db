//! From kernels to code.

use std::path::PathBuf;
use std::sync::Arc;

use rocke_arch::{Target, Vendor};
use rocke_runtime::{Artifact, Bundle, Cache, Compiler, Environment, Function};

use crate::tune::Tunings;
use crate::{Error, KernelSource, Result, Stage, warning};

/// Compiles kernels, each once, and loads them and graphs onto devices.
///
/// Creating one does no work. Clones share their cache and compile workers, and any thread may use them.
#[derive(Clone, Debug)]
pub struct Engine {
    cache: Arc<Cache>,
    bundle: Option<Arc<Bundle>>,
    pub(crate) tunings: Option<Arc<Tunings>>,
    pub(crate) passes: bool,
}

impl Default for Engine {
    fn default() -> Self {
        Self::new()
    }
}

impl Engine {
    /// An engine with the compiler and the disk cache that this process's environment leads to.
    pub fn new() -> Self {
        Self::with_cache(Cache::new(Compiler::new(Environment::current())))
    }

    /// An engine with the caller's choice of cache, and so of compiler.
    pub fn with_cache(cache: Cache) -> Self {
        Self { cache: cache.into(), bundle: None, tunings: None, passes: true }
    }

    /// An engine that takes all its code from a bundle, and never loads a compiler.
    pub fn from_bundle(bundle: Bundle) -> Self {
        Self { bundle: Some(bundle.into()), ..Self::new() }
    }

    /// Makes programs use the winners of `rocke tune`, for the devices and problems that have one.
    #[must_use]
    pub fn with_tunings(self, tunings: Tunings) -> Self {
        Self { tunings: Some(tunings.into()), ..self }
    }

    /// Skips our optimisation passes. Results must not change, which makes this a test of the passes.
    #[must_use]
    pub fn without_passes(self) -> Self {
        Self { passes: false, ..self }
    }

    /// The compiler that serves cache misses.
    pub fn compiler(&self) -> &Compiler {
        self.cache.compiler()
    }

    /// The code of one kernel.
    pub fn compile(&self, kernel: impl Into<KernelSource>, target: Target) -> Result<Artifact> {
        Ok(self.compile_all(&[(kernel.into(), target)])?.remove(0))
    }

    /// The code of many kernels, compiled on every core. One that spills gives a [`Warning`](crate::Warning).
    pub fn compile_all(&self, kernels: &[(KernelSource, Target)]) -> Result<Vec<Artifact>> {
        let artifacts = self.compile_each(kernels)?.into_iter().collect::<Result<Vec<_>>>()?;
        artifacts.iter().for_each(warning::report_spills);
        Ok(artifacts)
    }

    /// Like [`compile_all`](Self::compile_all), with an outcome for each kernel and no warnings.
    pub(crate) fn compile_each(&self, kernels: &[(KernelSource, Target)]) -> Result<Vec<Result<Artifact>>> {
        let keys = self.keys(kernels)?;
        let Some(bundle) = &self.bundle else {
            let lower = |index: usize, flavor: &_| {
                let (kernel, target) = &kernels[index];
                kernel.lowered(target.arch(), self.passes, flavor)
            };
            return Ok(self.cache.get_all(&keys, lower));
        };
        let find = |((key, target), (kernel, _)): (&(String, Target), &(KernelSource, _))| {
            let missing = || Error::NotInBundle { kernel: kernel.signature().name, target: *target };
            bundle.get(key, *target)?.ok_or_else(missing)
        };
        Ok(keys.iter().zip(kernels).map(find).collect())
    }

    /// Compiles kernels and adds them to the bundle in `dir`. If any fails to compile, nothing is written.
    pub fn write_bundle(
        &self,
        kernels: &[(KernelSource, Target)],
        dir: impl Into<PathBuf>,
    ) -> Result<Bundle> {
        let (keys, artifacts) = (self.keys(kernels)?, self.compile_all(kernels)?);
        Ok(Bundle::write(dir, keys.iter().map(|(key, _)| key.as_str()).zip(&artifacts))?)
    }

    /// A kernel's text at one stage. LLVM IR is in the compiler's flavor.
    pub fn emit(&self, kernel: &KernelSource, target: Target, stage: Stage) -> Result<String> {
        let arch = target.arch();
        let llvm_ir = || kernel.lowered(arch, self.passes, &self.compiler().flavor(target)?);
        match (stage, arch.vendor()) {
            (Stage::Ir, _) => Ok(kernel.verified(arch, self.passes)?.kernel().to_string()),
            (Stage::Llvm, Vendor::Amd) => llvm_ir(),
            (Stage::Asm, Vendor::Amd) => Ok(self.compiler().assembly(&llvm_ir()?, target)?),
            (Stage::Ptx, Vendor::Nvidia) => Ok(rocke_lower::ptx(&kernel.verified(arch, self.passes)?)),
            _ => Err(Error::NoSuchStage { stage, arch }),
        }
    }

    /// On the emulator, has each launch of a caller's own kernel rehearsed by a version with assertions. That takes a
    /// compiler, which an engine with a bundle must not load.
    pub(crate) fn rehearse(&self, kernel: &KernelSource, target: Target, function: &Function) -> Result<()> {
        let Some(emulator) =
            function.device().emulator().filter(|_| kernel.is_authored() && self.bundle.is_none())
        else {
            return Ok(());
        };
        let Some(asserting) = kernel.verified(target.arch(), self.passes)?.asserting() else { return Ok(()) };
        let key = format!("{} assertions", kernel.key(target.arch(), self.passes)?);
        let artifact = self
            .cache
            .get(&key, target, |flavor| Ok::<_, Error>(rocke_lower::llvm_ir(&asserting.kernel, flavor)))?;
        let assertions = asserting.assertions.iter().map(|(assertion, loc)| (*assertion, loc.to_string()));
        let object = artifact.object().expect("the emulator runs code objects");
        Ok(emulator.rehearse(function, object, assertions.collect())?)
    }

    /// The target whose code to run on a device: its own, unless the bundle has only generic code for it.
    pub(crate) fn target_for(&self, device: Target) -> Target {
        let entries = self.bundle.iter().flat_map(|bundle| bundle.entries());
        let runnable =
            entries.filter_map(|entry| entry.target.parse().ok()).filter(|&code| device.runs(code));
        let best = runnable.min_by_key(|code: &Target| code.arch() != device.arch());
        best.filter(|code| code.arch() != device.arch()).unwrap_or(device)
    }

    /// Whether it can supply this kernel's code.
    pub(crate) fn offers(&self, kernel: &KernelSource, target: Target) -> bool {
        self.bundle.as_ref().is_none_or(|bundle| {
            let key = kernel.key(target.arch(), self.passes);
            key.is_ok_and(|key| !matches!(bundle.get(&key, target), Ok(None)))
        })
    }

    fn keys(&self, kernels: &[(KernelSource, Target)]) -> Result<Vec<(String, Target)>> {
        kernels
            .iter()
            .map(|(kernel, target)| Ok((kernel.key(target.arch(), self.passes)?, *target)))
            .collect()
    }
}

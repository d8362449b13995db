//! Launches the assembly kernels of AMD's aiter in the timing model, as aiter's host code would on a GPU.
//!
//! `cargo xtask timing` holds the model to their measured times, and `cargo xtask peers` compares our kernels with them.
//!
//! ```no_run
//! use rocke_aiter::{Aiter, Format};
//!
//! let aiter = Aiter::open("../aiter".as_ref())?;
//! let best = &aiter.gemms(&rocke_timing::gpu::MI355X, Format::Bf16, 8192, 8192, 8192)?[0];
//! println!("{}: {:.0} µs", best.name, best.microseconds);
//! # anyhow::Ok(())
//! ```
//!
//! The arguments are those of ROCm/aiter at e4048607. No result is computed, so only tables and lengths are written.

mod launchers;
mod problem;
mod variants;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use rocke_emu::{Kernel, Launch, Memory};
use rocke_object::CodeObject;
use rocke_timing::{Estimate, Gpu, Sample};

pub use self::launchers::tile;
pub use self::problem::{Attention, Gemm, HEAD_DIM, PAGE_SIZE, Paged, Problem};
pub use self::variants::{Format, Listed, Variant};

/// A checkout of aiter, and the kernels that have been decoded from it.
pub struct Aiter {
    root: PathBuf,
    kernels: Mutex<HashMap<String, Arc<Kernel>>>,
}

impl Aiter {
    /// Only the checkout's `hsa` folder is read.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        ensure!(
            root.join("hsa").is_dir(),
            "{} has no `hsa` folder, so it is no checkout of aiter",
            root.display()
        );
        Ok(Aiter {
            root: root.into(),
            kernels: Mutex::default(),
        })
    }

    /// Estimates one launch of the code object at this path in the checkout.
    pub fn estimate(&self, object: &str, problem: Problem, gpu: &Gpu) -> anyhow::Result<Estimate> {
        self.launch(object, problem, gpu, rocke_timing::estimate)
    }

    /// Only traces it, which is quicker and gives its time.
    pub fn sample(&self, object: &str, problem: Problem, gpu: &Gpu) -> anyhow::Result<Sample> {
        self.launch(object, problem, gpu, Sample::take)
    }

    fn launch<T>(
        &self,
        object: &str,
        problem: Problem,
        gpu: &Gpu,
        run: impl Fn(&Kernel, &Memory, &Launch, &Gpu) -> Result<T, rocke_timing::Error>,
    ) -> anyhow::Result<T> {
        let attempt = || {
            let kernel = self.kernel(object)?;
            let memory = Memory::new();
            let call = launchers::call(object, problem, &memory)?;
            let launch = Launch {
                grid: call.grid.map(|it| it as u32),
                block: [call.threads, 1, 1],
                dynamic_lds: 0,
                arguments: &call.argument_bytes(kernel.argument_bytes()),
            };
            anyhow::Ok(run(&kernel, &memory, &launch, gpu)?)
        };
        attempt().with_context(|| format!("{object} on {problem}"))
    }

    fn kernel(&self, path: &str) -> anyhow::Result<Arc<Kernel>> {
        let mut kernels = self.kernels.lock().expect("decoding does not panic");
        if !kernels.contains_key(path) {
            let object = CodeObject::parse(std::fs::read(self.root.join(path))?)?;
            let name = &object.kernels().first().context("it has no kernel")?.name;
            kernels.insert(path.into(), Kernel::decode(&object, name)?.into());
        }
        Ok(kernels[path].clone())
    }
}

/// A code object's name, without its folder and its extension. It says how the kernel was configured.
pub fn object_name(path: &str) -> &str {
    let file = path.rsplit('/').next().unwrap_or_default();
    file.trim_end_matches(".co")
}

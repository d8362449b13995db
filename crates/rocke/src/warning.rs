//! What a user should hear of, although the work goes on.

use std::collections::BTreeSet;
use std::fmt;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};

use rocke_arch::Target;
use rocke_runtime::Artifact;

/// Something that gives right results, but is not what its author can have wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// A kernel needs more registers than there are, and keeps the rest in memory.
    Spills {
        /// The kernel's name.
        kernel: String,
        /// What it was compiled for.
        target: Target,
        /// The vector registers that spill.
        registers: u32,
        /// The scratch memory that each thread takes.
        scratch_bytes: u32,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Spills {
            kernel,
            target,
            registers,
            scratch_bytes,
        } = self;
        write!(
            f,
            "`{kernel}` spills {registers} registers on {target}, to {scratch_bytes} bytes of scratch memory a thread, \
             which is slow\nhelp: give each thread less to hold, with a smaller tile, more waves or less unrolling"
        )
    }
}

type Handler = Arc<dyn Fn(&Warning) + Send + Sync>;

struct Warnings {
    handler: Option<Handler>,
    /// The hashes of the code that has been warned of.
    reported: BTreeSet<[u8; 32]>,
}

fn with_warnings<T>(work: impl FnOnce(&mut Warnings) -> T) -> T {
    static WARNINGS: Mutex<Warnings> = Mutex::new(Warnings {
        handler: None,
        reported: BTreeSet::new(),
    });
    rocke_runtime::sync::holding_off_forks(|| {
        work(&mut WARNINGS.lock().unwrap_or_else(PoisonError::into_inner))
    })
}

/// Gives this process's warnings to `handler`. Until then they go to standard error.
///
/// Each comes once, on the thread whose call first needs the kernel, whether that is compiled or
/// found in a cache. The handler must not call back into the program or executable that is being
/// loaded.
///
/// ```
/// rocke::set_warning_handler(|warning| eprintln!("my_app: {warning}"));
/// ```
pub fn set_warning_handler(handler: impl Fn(&Warning) + Send + Sync + 'static) {
    let _old = with_warnings(|warnings| warnings.handler.replace(Arc::new(handler)));
}

/// Registers that only move to other registers cost little, and are not reported.
pub(crate) fn report_spills(artifact: &Artifact) {
    for kernel in artifact.object().iter().flat_map(|object| object.kernels()) {
        let registers = kernel.metadata.vgpr_spills;
        let scratch_bytes = kernel.metadata.scratch_bytes;
        if registers > 0 && scratch_bytes > 0 {
            let warning = Warning::Spills {
                kernel: kernel.name.clone(),
                target: artifact.target(),
                registers,
                scratch_bytes,
            };
            report_once(artifact, &warning);
        }
    }
}

fn report_once(artifact: &Artifact, warning: &Warning) {
    let hash = blake3::hash(artifact.code().bytes()).into();
    let (is_new, handler) =
        with_warnings(|warnings| (warnings.reported.insert(hash), warnings.handler.clone()));
    if !is_new {
        return;
    }
    match handler {
        Some(handler) => handler(warning),
        // A closed standard error is no reason to fail.
        None => drop(writeln!(std::io::stderr(), "warning: {warning}")),
    }
}

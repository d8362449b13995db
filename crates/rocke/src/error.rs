//! What can go wrong between a graph and its results.

use rocke_arch::{Arch, Target};
use rocke_emu::Fault;
use rocke_fusion::{BindError, PlanError};
use rocke_ir::VerifyError;
use rocke_runtime::{BundleError, CompileError, DeviceError};

use crate::Stage;

/// Why a kernel or a graph could not be compiled or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// The sizes or the tensors do not suit the graph.
    #[error(transparent)]
    Bind(#[from] BindError),
    /// Part of the graph has no kernel.
    #[error(transparent)]
    Plan(PlanError),
    /// A problem has no kernel.
    #[error(transparent)]
    Problem(#[from] rocke_kernels::ProblemError),
    /// A kernel is not valid for its target.
    #[error(transparent)]
    Verify(#[from] VerifyError),
    /// The compiler is missing, or failed.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// A bundle cannot be read or written.
    #[error(transparent)]
    Bundle(#[from] BundleError),
    /// The device refused something.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// The emulator found a bug in a kernel. The places in its source are those of the fault's two instructions.
    #[error(
        "{fault}{}{}",
        at.iter().map(|at| format!("\n  --> {at}")).collect::<String>(),
        earlier.iter().map(|at| format!("\n  --> {at} (the earlier instruction)")).collect::<String>()
    )]
    Fault { fault: Box<Fault>, at: Option<String>, earlier: Option<String> },
    /// An engine that may not compile was asked for a kernel that its bundle lacks.
    #[error(
        "the bundle has no kernel `{kernel}` that runs on {target}\n\
         help: make it with `rocke compile --arch {}`, from the same source and with this build of rocKE",
        target.arch()
    )]
    NotInBundle { kernel: String, target: Target },
    /// The architecture's code does not pass through this stage.
    #[error(
        "code for {arch} has no `{stage}` stage\nhelp: AMD's stages are ir, llvm and asm; NVIDIA's are ir and ptx"
    )]
    NoSuchStage { stage: Stage, arch: Arch },
    /// The buffers given to a [`Program`](crate::Program) do not fit it.
    #[error("cannot run `{graph}`: {problem}")]
    Buffers { graph: String, problem: String },
}

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::Bind(error) => Self::Bind(error),
            error => Self::Plan(error),
        }
    }
}

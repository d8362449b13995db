//! What can go wrong between a graph and its results.

use std::path::PathBuf;

use rocke_arch::{Arch, Target};
use rocke_emu::Fault;
use rocke_fusion::{BindError, ParseError, PlanError};
use rocke_ir::VerifyError;
use rocke_runtime::{BundleError, CompileError, DeviceError};

use crate::Stage;
use crate::files::FileError;

/// Why a kernel or a graph could not be compiled or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// A file cannot be read.
    #[error(transparent)]
    File(#[from] FileError),
    /// A graph's text has a mistake.
    #[error(transparent)]
    Parse(#[from] ParseError),
    /// A kernel's text has a mistake.
    #[error("{0}")]
    Text(String),
    /// No family has this name.
    #[error("there is no family `{}`\nnote: the families are {}", .0.escape_debug(), family_names())]
    UnknownFamily(String),
    /// A path names nothing that can be compiled.
    #[error(
        "`{}` is not a .graph file, a .rir file or a family\nnote: the families are {}",
        .0.display(), family_names()
    )]
    UnknownSource(PathBuf),
    /// A kernel was given where a graph is needed.
    #[error(
        "`{0}` is a lone kernel, which does not say what grid or tensors it takes\nhelp: use a graph or a family"
    )]
    LoneKernel(String),
    /// The sizes or the tensors do not suit the graph.
    #[error(transparent)]
    Bind(#[from] BindError),
    /// Part of the graph has no kernel.
    #[error(transparent)]
    Plan(PlanError),
    /// A family's settings have a mistake, or an operator has no kernel.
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
    /// The emulator found a bug in a kernel. The places in its source are those of the fault's two
    /// instructions.
    #[error(
        "{fault}{}{}",
        at.iter().map(|at| format!("\n  --> {at}")).collect::<String>(),
        earlier.iter().map(|at| format!("\n  --> {at} (the earlier instruction)")).collect::<String>()
    )]
    Fault {
        fault: Box<Fault>,
        at: Option<String>,
        earlier: Option<String>,
    },
    /// An engine that may not compile was asked for a kernel that its bundle lacks.
    #[error(
        "the bundle has no kernel `{kernel}` that runs on {target}\n\
         help: make it with `rocke compile --arch {}`, from the same source, and pass contiguous tensors",
        target.arch()
    )]
    NotInBundle { kernel: String, target: Target },
    /// Another build of rocKE wrote the bundle, a kernel has changed since, and it cannot be
    /// compiled again here.
    #[error(
        "the bundle `{}` is from another build of rocKE, and its kernels cannot be compiled again here: {cause}\n\
         help: migrate it on a machine that has a compiler, with\n  {command}",
        dir.display()
    )]
    StaleBundle {
        dir: PathBuf,
        command: String,
        cause: Box<CompileError>,
    },
    /// The architecture's code does not pass through this stage.
    #[error(
        "code for {arch} has no `{stage}` stage\nhelp: AMD's stages are ir, llvm and asm; NVIDIA's are ir and ptx"
    )]
    NoSuchStage { stage: Stage, arch: Arch },
    /// The buffers given to an [`Executable`](crate::Executable) do not fit it.
    #[error("cannot run `{name}`: {problem}")]
    Buffers { name: String, problem: String },
}

fn family_names() -> String {
    rocke_fusion::families()
        .iter()
        .map(|family| family.name)
        .collect::<Vec<_>>()
        .join(", ")
}

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::Bind(error) => Self::Bind(error),
            error => Self::Plan(error),
        }
    }
}

//! Work described by its sizes and layouts, and the launches that do it.

use rocke_arch::{Arch, Scalar};

use crate::geometry::Geometry;
use crate::{Formula, GemmOptions, Operator, Spec, gemm, pointwise, rows};

/// A [`Formula`] to evaluate at every point of a shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// What happens beside the pointwise work.
    pub kind: Kind,
    /// The points. A size may be zero.
    pub shape: Vec<u64>,
    /// What `Term::Input` reads.
    pub inputs: Vec<View>,
    /// Where the formula's outputs go. They may not overlap the inputs or each other.
    pub outputs: Vec<View>,
    /// What `Term::Scalar` reads.
    pub scalars: Vec<f32>,
    /// The computation.
    pub formula: Formula,
}

/// The kinds of [`Problem`].
#[derive(Clone, Debug, PartialEq)]
#[allow(
    clippy::large_enum_variant,
    reason = "problems are few, and are written as literals"
)]
pub enum Kind {
    /// Each point stands alone.
    Pointwise,
    /// The last `axes` axes form a row, which `Term::Reduce` combines.
    ///
    /// An output whose strides along the row are all zero is stored once a row, even an empty one. Its value
    /// must then be the same all along the row.
    Rows {
        /// How many axes.
        axes: usize,
    },
    /// The shape is `[batch.., M, N]`, and `Term::Product` is the matrix product of two inputs.
    Gemm {
        /// The length of the dot products.
        k: u64,
        /// The left matrix, with strides for `[batch.., M, K]`.
        a: View,
        /// The right matrix, with strides for `[batch.., K, N]`.
        b: View,
        /// The tiling, where the caller does not leave the choice to [`Operator::dispatch`].
        tile: Option<GemmTile>,
        /// Prologues, groups and shuffled weights.
        options: GemmOptions,
    },
}

/// How a GEMM is divided among workgroups and waves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemmTile {
    /// Rows of the result in one workgroup.
    pub m: u32,
    /// Columns of the result in one workgroup.
    pub n: u32,
    /// How far one step of the main loop goes along K.
    pub k: u32,
    /// Waves in a workgroup.
    pub waves: u32,
}

/// How a tensor is laid over a problem's shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The element type: one of [`View::DTYPES`].
    pub dtype: Scalar,
    /// Elements from one point to the next along each axis. Zero broadcasts.
    pub strides: Vec<u64>,
    /// A power of two that divides the address of the first element.
    pub align: u32,
}

impl View {
    /// The element types that kernels load and store: those whose every value is exact in f32.
    pub const DTYPES: &[Scalar] = {
        use Scalar::*;
        &[
            F32, F16, Bf16, Bool, U8, I8, I16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F8E8M0,
        ]
    };

    /// A row-major tensor at the start of an allocation.
    pub fn contiguous(dtype: Scalar, shape: &[u64]) -> View {
        let mut strides = vec![1u64; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
        }
        View {
            dtype,
            strides,
            align: 16,
        }
    }
}

/// What a problem will run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    /// The architecture.
    pub arch: Arch,
    /// How many compute units there are to fill.
    pub compute_units: u32,
}

impl From<Arch> for Machine {
    fn from(arch: Arch) -> Machine {
        Machine {
            arch,
            compute_units: arch.typical_compute_units(),
        }
    }
}

/// Wishes that override the choices of [`Operator::dispatch`], for sweeps and tests. Each is moved to the nearest
/// value that works, or passed over by a kernel that has no such choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    /// The threads that share a row.
    pub threads: Option<u32>,
    /// The vectors that a thread asks device memory for at once.
    pub unroll: Option<u32>,
    /// The LDS to keep a row in, instead of registers.
    pub lds_bytes: Option<u32>,
    /// Whether to start each row's vectors at an aligned address even on a target that does not need that.
    pub align_rows: bool,
    /// The workgroups that keep a row between them, on a target with clusters.
    pub cluster: Option<u32>,
    /// The workgroups among which each row is split, or each tile of a GEMM along K.
    pub parts: Option<u32>,
    /// The tile of a GEMM that names none. One that does not suit is an error.
    pub tile: Option<GemmTile>,
    /// The steps along K that a GEMM holds in LDS, on a target with asynchronous copies.
    pub stages: Option<u32>,
}

/// The launches that solve a [`Problem`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dispatch {
    /// They run in this order. A problem with nothing to store has none.
    pub launches: Vec<Launch>,
    /// Device memory that they pass between them, aligned to 16 bytes and with any contents.
    pub scratch_bytes: u64,
}

/// One run of one kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// The kernel.
    pub spec: Spec,
    /// Workgroups along each axis.
    pub grid: [u32; 3],
    /// One for each parameter of the kernel's signature.
    pub args: Vec<Arg>,
}

/// A kernel argument. Tensors are passed as the address of their view's first element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arg {
    /// One of [`Problem::inputs`].
    Input(usize),
    /// One of [`Problem::outputs`].
    Output(usize),
    /// A GEMM's left matrix.
    A,
    /// A GEMM's right matrix.
    B,
    /// The scratch memory, from this many bytes in.
    Scratch(u64),
    /// The device's word for [reporting a bad index](crate::report_bad_index).
    BadIndexWord,
    /// A 32-bit integer.
    I32(i32),
    /// A 64-bit integer.
    I64(i64),
    /// A float.
    F32(f32),
}

/// Why a problem cannot be dispatched.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProblemError(pub(crate) String);

impl From<String> for ProblemError {
    fn from(reason: String) -> Self {
        Self(reason)
    }
}

/// The general kernels are the same for every problem of one kind, rank, formula and element types.
impl Operator for Problem {
    fn dispatch_as(&self, machine: Machine, general: bool) -> Result<Dispatch, ProblemError> {
        self.launches(machine, general, Tuning::default())
    }

    fn as_problem(&self) -> Option<&Problem> {
        Some(self)
    }
}

impl Problem {
    /// Like [`Operator::dispatch`], with some of the choices made by the caller.
    pub fn dispatch_tuned(
        &self,
        machine: Machine,
        tuning: Tuning,
    ) -> Result<Dispatch, ProblemError> {
        self.launches(machine, false, tuning)
    }

    fn launches(
        &self,
        machine: Machine,
        general: bool,
        tuning: Tuning,
    ) -> Result<Dispatch, ProblemError> {
        let (geometry, formula) = (Geometry::of(self, general, tuning)?, self.formula.pruned());
        let kept_axes = self.shape.len()
            - if let Kind::Rows { axes } = self.kind {
                axes
            } else {
                0
            };
        if self.shape[..kept_axes].contains(&0) || self.outputs.is_empty() {
            return Ok(Dispatch::default());
        }
        match self.kind {
            Kind::Pointwise => Ok(pointwise::dispatch(geometry, formula, machine)),
            Kind::Rows { axes } => rows::dispatch(geometry, formula, axes, machine),
            Kind::Gemm {
                tile, ref options, ..
            } => gemm::dispatch(
                geometry,
                formula,
                tile.filter(|_| !general),
                options,
                machine,
            ),
        }
    }
}

impl From<Launch> for Dispatch {
    fn from(launch: Launch) -> Dispatch {
        Dispatch {
            launches: vec![launch],
            scratch_bytes: 0,
        }
    }
}

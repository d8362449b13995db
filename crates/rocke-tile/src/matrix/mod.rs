//! The matrix step: a workgroup's product of two tiles.
//!
//! A [`TileProduct`] divides the result among the waves, and each wave's share into instructions:
//!
//! ```text
//!                 N side, N x K
//!                ┌───────┬───────┐
//!        K       │       │       │
//!    ┌───────┐   ├───┬───┼───────┤
//!    │ M side│   │ ▪ │ ▪ │ wave 1│      ▪ is an atom: one MFMA, WMMA or mma.sync for each
//!    │       │   ├───┼───┤       │        part of K, whose accumulator is a vector in each lane
//!    │ M x K │   │ ▪ │ ▪ │       │
//!    │       │   ├───┴───┼───────┤
//!    │       │   │ wave 2│ wave 3│
//!    └───────┘   └───────┴───────┘
//! ```
//!
//! Which instruction that is, is a strategy: a [`MatrixStep`]. Each has a file that derives its
//! layouts.

mod atom;
mod dot;
pub(crate) mod fma;
mod pending;
mod product;
mod read_ahead;
pub(crate) mod warpgroup;

pub(crate) use atom::blocks_in_a_row;
pub use dot::{DotOperand, Multiplies, dot, dot_add};
pub use pending::PendingDot;
pub(crate) use product::Plan;
pub use product::{AtomCall, TileProduct};
pub use read_ahead::Milestone;
use rocke_arch::{Arch, Atom, Caps, Scalar};

/// The sizes of a product: `M x K` times `K x N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemmShape<T = u32> {
    /// The rows of the result.
    pub m: T,
    /// Its columns.
    pub n: T,
    /// The length of each dot product.
    pub k: T,
}

impl<T> GemmShape<T> {
    /// Applies `change` to M, N and K.
    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> GemmShape<U> {
        GemmShape {
            m: change(self.m),
            n: change(self.n),
            k: change(self.k),
        }
    }
}

/// An operand of a product. Both are seen as `rows x K`, so the N side is B transposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// A, which has the rows of the result.
    M,
    /// B, which has its columns.
    N,
}

impl Side {
    /// Both, in the order of the result's axes.
    pub const BOTH: [Side; 2] = [Side::M, Side::N];
}

/// The side of a main loop's tile with this index: the M side comes first, and then each N side.
impl From<usize> for Side {
    fn from(index: usize) -> Side {
        if index == 0 { Side::M } else { Side::N }
    }
}

impl<T> std::ops::Index<Side> for [T; 2] {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}

/// The instruction that multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixStep {
    /// A matrix instruction, which one wave runs.
    Atom(&'static Atom),
    /// Plain f32 FMAs, on a block of its own in each lane.
    Fma,
}

impl MatrixStep {
    /// The atoms with which `arch` multiplies two operands of `dtype`.
    pub fn atoms(arch: Arch, dtype: Scalar) -> impl Iterator<Item = &'static Atom> {
        // With exponents of zero a scaled atom takes plain fp8, at twice the rate of the others.
        let scaled = arch.scaled_atoms().iter().filter(|atom| atom.a.is_fp8());
        arch.atoms()
            .iter()
            .chain(scaled)
            .filter(move |atom| atom.a == dtype && atom.b == dtype)
    }

    /// Whether `arch` has any such atom.
    pub fn has_atoms(arch: Arch, dtype: Scalar) -> bool {
        Self::atoms(arch, dtype).next().is_some()
    }

    /// Whether `arch` can multiply operands of `dtype`: with an atom, or f32 with FMAs.
    pub fn exists(arch: Arch, dtype: Scalar) -> bool {
        dtype == Scalar::F32 || Self::has_atoms(arch, dtype)
    }

    /// The fastest step for a wave whose share of a product is `share`, if any fits.
    pub(crate) fn fitting(arch: Arch, dtype: Scalar, share: GemmShape) -> Option<MatrixStep> {
        if dtype == Scalar::F32 && !Self::has_atoms(arch, dtype) {
            let fits = fma::lane_grid([share.m, share.n], arch.wave_size()).is_some()
                && share.k >= fma::VECTOR_LEN;
            return fits.then_some(MatrixStep::Fma);
        }
        let fits = |atom: &&'static Atom| {
            atom.n <= share.m
                && atom.m <= share.n
                && MatrixStep::Atom(atom).min_depth(arch) <= share.k
        };
        Self::atoms(arch, dtype)
            .filter(fits)
            .max_by_key(|atom| (atom.m, atom.k))
            .map(MatrixStep::Atom)
    }

    /// The element type of its operands.
    pub fn dtype(self) -> Scalar {
        self.atom().map_or(Scalar::F32, |atom| atom.a)
    }

    /// The atom, unless it is FMAs.
    pub fn atom(self) -> Option<&'static Atom> {
        match self {
            MatrixStep::Atom(atom) => Some(atom),
            MatrixStep::Fma => None,
        }
    }

    /// The least K for which each lane can read 16 bytes of an operand at a time.
    pub fn min_depth(self, arch: Arch) -> u32 {
        self.atom().map_or(fma::VECTOR_LEN, |atom| {
            atom::min_depth(atom, arch.wave_size())
        })
    }

    /// Whether it can read an operand from LDS in which K is not the contiguous axis.
    pub fn reads_transposed(self, arch: Arch) -> bool {
        let has_instruction = arch
            .caps()
            .intersects(Caps::MATRIX_LOAD | Caps::TRANSPOSED_LDS_READ);
        self.atom()
            .is_none_or(|atom| has_instruction && atom.a.bytes() == 2)
    }

    /// How many lanes hold each element of an operand: two in RDNA 3's WMMA, and else one.
    pub fn operand_copies(self, arch: Arch) -> u32 {
        self.atom().map_or(1, |atom| {
            atom.a_layout.slots() * arch.wave_size() / (atom.m * atom.k)
        })
    }
}

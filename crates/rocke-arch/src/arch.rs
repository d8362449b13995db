//! The handle through which every architecture fact is read.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::table::{ARCHES, Facts};
use crate::{Atom, Occupancy, Resources, Scalar};

/// Every architecture that rocKE compiles for.
pub fn known_arches() -> &'static [Arch] {
    ARCHES
}

/// One GPU architecture. Get it from [`validate_arch`](crate::validate_arch) or [`known_arches`].
#[derive(Clone, Copy)]
pub struct Arch(pub(crate) &'static Facts);

/// Who makes a GPU, and so which back end and driver serve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vendor {
    /// LLVM IR, code objects and HIP.
    Amd,
    /// PTX and the CUDA driver.
    Nvidia,
}

/// An instruction set generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// MI200.
    Cdna2,
    /// MI300.
    Cdna3,
    /// MI350.
    Cdna4,
    /// RDNA 3 and 3.5.
    Rdna3,
    /// RDNA 4.
    Rdna4,
    /// H100 and H200.
    Hopper,
}

impl Isa {
    /// Whether this is one of the gfx9 data centre generations.
    pub fn is_cdna(self) -> bool {
        matches!(self, Isa::Cdna2 | Isa::Cdna3 | Isa::Cdna4)
    }
}

bitflags::bitflags! {
    /// Optional hardware features.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Caps: u32 {
        /// Buffer accesses are range-checked by the hardware, at no cost.
        const BUFFERS = 1 << 0;
        /// Hints that steer the compiler's instruction scheduler, and wave priorities.
        const SCHEDULING = 1 << 1;
        /// Four-byte copies from global memory to LDS that bypass the registers.
        const DIRECT_TO_LDS = 1 << 2;
        /// The same with sixteen bytes a lane.
        const WIDE_DIRECT_TO_LDS = 1 << 3;
        /// LDS reads that transpose 16-bit elements across lanes.
        const TRANSPOSED_LDS_READ = 1 << 4;
        /// Conversions to and from the FNUZ fp8 formats.
        const FP8_FNUZ = 1 << 5;
        /// Conversions to and from the OCP fp8 formats.
        const FP8_OCP = 1 << 6;
        /// One instruction rounds f32 to bf16.
        const BF16_CONVERT = 1 << 7;
        /// One instruction takes an f32 maximum or minimum that propagates NaN.
        const NAN_MIN_MAX = 1 << 8;
        /// One instruction does two f32 additions, multiplications or FMAs.
        ///
        /// gfx950 has these, but not this feature: it is reported to drop the low half of a `v_pk_fma_f32` with
        /// `op_sel:[0,1,0]` at times (ROCm/rocMLIR#2459).
        const PACKED_F32 = 1 << 9;
        /// Wide global accesses need only their element's alignment.
        const UNALIGNED_ACCESS = 1 << 10;
        /// The target id takes `xnack+` or `xnack-`.
        const XNACK = 1 << 11;
        /// The target id takes `sramecc+` or `sramecc-`.
        const SRAMECC = 1 << 12;
        /// Copies from global memory to any place in LDS, which run while the thread goes on: `cp.async`.
        const ASYNC_COPY = 1 << 13;
        /// One instruction reads a 16-bit atom's operand from LDS, transposed or not: `ldmatrix`.
        const MATRIX_LOAD = 1 << 14;
        /// Up to eight workgroups run at the same time as a cluster, and can write each other's LDS.
        const CLUSTERS = 1 << 15;
        /// A global access adds a 24-bit constant to its scalar base and its 32-bit offset, for free.
        const FAR_OFFSETS = 1 << 16;
        /// One instruction adds two f16 products to an f32: `v_dot2_f32_f16`, LLVM's `dot10-insts`.
        /// [`MatrixAccuracy`](crate::MatrixAccuracy) says how exact it is.
        const DOT2_F16 = 1 << 17;
        /// The same for bf16: `v_dot2_f32_bf16`, LLVM's `dot12-insts`.
        const DOT2_BF16 = 1 << 18;
        /// One instruction adds four products of a signed and an unsigned byte: `v_dot4_i32_iu8`
        /// (LLVM's `dot8-insts`) or `dp4a`. Every target has one for bytes of the same sign.
        const DOT4_MIXED = 1 << 19;
        /// Four waves multiply tiles straight from LDS, while they go on: `wgmma`.
        const WARPGROUP_MATRIX = 1 << 20;
        /// An engine copies boxes of a tensor to and from LDS, and signals an `mbarrier`: TMA. A
        /// wave that only starts such copies can give its registers to the others.
        const TENSOR_COPY = 1 << 21;
        /// The scalar unit has f32 and f16 arithmetic, from RDNA 3.5 on.
        const SCALAR_FLOAT = 1 << 22;
        /// One instruction widens two fp4 or fp8 values to 16 bits, and scales them: `v_cvt_scalef32_pk_*`.
        const SCALED_CONVERT = 1 << 23;
    }
}

impl Arch {
    /// The processor's name as compilers spell it, such as `gfx942`.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// The best-known products of this architecture.
    pub fn products(self) -> &'static [&'static str] {
        self.0.products
    }

    /// The instruction set generation.
    pub fn isa(self) -> Isa {
        self.0.isa
    }

    /// The maker.
    pub fn vendor(self) -> Vendor {
        if self.isa() == Isa::Hopper {
            Vendor::Nvidia
        } else {
            Vendor::Amd
        }
    }

    /// Lanes in a wave.
    pub fn wave_size(self) -> u32 {
        self.0.wave_size
    }

    /// The most threads in one workgroup.
    pub fn max_block_threads(self) -> u32 {
        1024
    }

    /// The most LDS that one workgroup can have.
    pub fn lds_bytes(self) -> u32 {
        self.0.lds_bytes
    }

    /// Four-byte LDS banks that serve one access.
    pub fn lds_banks(self) -> u32 {
        self.0.lds_banks
    }

    /// The most vector registers that one thread can have, accumulation registers included.
    pub fn max_vgprs(self) -> u32 {
        self.0.max_vgprs
    }

    /// The most waves that one SIMD holds.
    pub fn max_waves_per_simd(self) -> u32 {
        self.0.unit.waves_per_simd
    }

    /// Compute units of the flagship product, for choosing configurations when no device is at hand.
    ///
    /// They are counted as HIP counts them. On RDNA each is a workgroup processor, which AMD's data sheets call two.
    pub fn typical_compute_units(self) -> u32 {
        self.0.typical_compute_units
    }

    /// XCDs: dies with an L2 cache of their own. Consecutive workgroups go to them in turn.
    pub fn xcds(self) -> u32 {
        self.0.xcds
    }

    /// All optional features.
    pub fn caps(self) -> Caps {
        self.0.caps
    }

    /// Whether every one of `caps` is present.
    pub fn has(self, caps: Caps) -> bool {
        self.0.caps.contains(caps)
    }

    /// Whether instructions convert between f32 and this fp8 format.
    pub fn converts(self, fp8: Scalar) -> bool {
        self.has(if matches!(fp8, Scalar::F8E4M3 | Scalar::F8E5M2) {
            Caps::FP8_OCP
        } else {
            Caps::FP8_FNUZ
        })
    }

    /// The matrix instructions.
    pub fn atoms(self) -> &'static [Atom] {
        self.0.atoms
    }

    /// The matrix instructions for the MX formats, in which 32 neighbours along K share an 8-bit exponent.
    ///
    /// Their `k` counts bytes, and an `I8` holds two E2M1 values. Each takes two more operands, whose low bytes are the
    /// exponents for A and for B: a lane gives the one for its own line, and for its half of K.
    pub fn scaled_atoms(self) -> &'static [Atom] {
        if self.isa() == Isa::Cdna4 {
            crate::atom::CDNA4_SCALED
        } else {
            &[]
        }
    }

    /// The matrix instruction that kernels call `name`.
    pub fn atom(self, name: &str) -> Option<&'static Atom> {
        self.atoms()
            .iter()
            .chain(self.scaled_atoms())
            .find(|atom| atom.name == name)
    }

    /// How many waves of a kernel are resident at once.
    pub fn occupancy(self, resources: &Resources) -> Occupancy {
        self.0.unit.occupancy(self.wave_size(), resources)
    }

    /// Whether this stands for a family of processors, like `gfx11-generic`.
    pub fn is_generic(self) -> bool {
        self.0.generic.is_some_and(|generic| generic == self.name())
    }

    /// Whether a device of this architecture runs code that was built for `code`.
    pub fn runs(self, code: Arch) -> bool {
        self == code || self.0.generic == Some(code.name())
    }

    /// The code object version to build: 5 loads on every ROCm from 6.0, but generic targets need 6.
    pub fn code_object_version(self) -> u32 {
        if self.is_generic() { 6 } else { 5 }
    }
}

impl PartialEq for Arch {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Arch {}

impl Hash for Arch {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

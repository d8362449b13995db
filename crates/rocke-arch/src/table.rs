//! The facts themselves, from the ISA guides, LLVM's AMDGPU usage notes and the CUDA programming guide.

use crate::atom::{self, Atom};
use crate::occupancy::Unit;
use crate::{Arch, Caps, Isa};

pub(crate) struct Facts {
    pub name: &'static str,
    pub products: &'static [&'static str],
    pub isa: Isa,
    /// The generic target whose code this processor runs.
    pub generic: Option<&'static str>,
    pub wave_size: u32,
    pub lds_bytes: u32,
    pub lds_banks: u32,
    pub max_vgprs: u32,
    /// How many of `unit` the flagship has.
    pub typical_compute_units: u32,
    pub xcds: u32,
    pub unit: Unit,
    pub caps: Caps,
    pub atoms: &'static [Atom],
}

pub(crate) static ARCHES: &[Arch] = &[
    Arch(&GFX90A),
    Arch(&GFX942),
    Arch(&GFX950),
    Arch(&GFX1100),
    Arch(&Facts {
        products: &["RX 7800 XT", "RX 7700 XT"],
        ..GFX1100.sibling("gfx1101", 30)
    }),
    Arch(&Facts {
        products: &["RX 7600"],
        unit: SMALL_WGP,
        ..GFX1100.sibling("gfx1102", 16)
    }),
    Arch(&Facts {
        products: &["Radeon 780M", "Radeon 760M"],
        unit: SMALL_WGP,
        ..GFX1100.sibling("gfx1103", 6)
    }),
    Arch(&Facts {
        products: &["Radeon 890M"],
        unit: SMALL_WGP,
        ..RDNA_3_5.sibling("gfx1150", 8)
    }),
    Arch(&Facts {
        products: &["Radeon 8060S"],
        ..RDNA_3_5.sibling("gfx1151", 20)
    }),
    Arch(&Facts {
        products: &["Radeon 860M"],
        unit: SMALL_WGP,
        ..RDNA_3_5.sibling("gfx1152", 4)
    }),
    Arch(&Facts {
        products: &["Radeon 820M"],
        unit: SMALL_WGP,
        ..RDNA_3_5.sibling("gfx1153", 1)
    }),
    Arch(&Facts {
        products: &["RX 9060 XT"],
        ..GFX1201.sibling("gfx1200", 16)
    }),
    Arch(&GFX1201),
    Arch(&Facts {
        unit: SMALL_WGP,
        ..GFX1100.sibling("gfx11-generic", 30)
    }),
    Arch(&GFX1201.sibling("gfx12-generic", 32)),
    Arch(&SM_90),
];

const KIB: u32 = 1024;

const AMD: Caps = Caps::BUFFERS
    .union(Caps::SCHEDULING)
    .union(Caps::UNALIGNED_ACCESS)
    .union(Caps::DOT2_F16);
const RDNA: Caps = AMD.union(Caps::DOT2_BF16).union(Caps::DOT4_MIXED);
const CDNA: Caps = AMD
    .union(Caps::DIRECT_TO_LDS)
    .union(Caps::PACKED_F32)
    .union(Caps::XNACK)
    .union(Caps::SRAMECC);

const CU: Unit = Unit {
    waves_per_simd: 8,
    vgprs: 512,
    vgpr_granule: 8,
    sgprs: Some(800),
    lds_bytes: 64 * KIB,
    lds_granule: 512,
    workgroups: 16,
};

/// RDNA schedules a workgroup on a pair of compute units, which share their LDS. HIP counts these pairs.
const WGP: Unit = Unit {
    waves_per_simd: 16,
    vgprs: 1536,
    vgpr_granule: 24,
    sgprs: None,
    lds_bytes: 128 * KIB,
    lds_granule: 512,
    workgroups: 32,
};

const SMALL_WGP: Unit = Unit {
    vgprs: 1024,
    vgpr_granule: 16,
    ..WGP
};

const GFX90A: Facts = Facts {
    name: "gfx90a",
    products: &["MI210", "MI250", "MI250X"],
    isa: Isa::Cdna2,
    generic: None,
    wave_size: 64,
    lds_bytes: 64 * KIB,
    lds_banks: 32,
    max_vgprs: 512,
    typical_compute_units: 110,
    xcds: 1,
    unit: CU,
    caps: CDNA,
    atoms: atom::CDNA2,
};

const GFX942: Facts = Facts {
    products: &["MI300A", "MI300X", "MI325X"],
    isa: Isa::Cdna3,
    xcds: 8,
    caps: CDNA.union(Caps::FP8_FNUZ),
    atoms: atom::CDNA3,
    ..GFX90A.sibling("gfx942", 304)
};

const GFX950: Facts = Facts {
    products: &["MI350X", "MI355X"],
    isa: Isa::Cdna4,
    lds_bytes: 160 * KIB,
    lds_banks: 64,
    unit: Unit {
        lds_bytes: 160 * KIB,
        lds_granule: 1280,
        ..CU
    },
    caps: CDNA
        .difference(Caps::PACKED_F32)
        .union(Caps::WIDE_DIRECT_TO_LDS)
        .union(Caps::TRANSPOSED_LDS_READ)
        .union(Caps::SCALED_CONVERT)
        .union(Caps::DOT2_BF16)
        .union(Caps::FP8_OCP)
        .union(Caps::BF16_CONVERT)
        .union(Caps::NAN_MIN_MAX),
    atoms: atom::CDNA4,
    ..GFX942.sibling("gfx950", 256)
};

const GFX1100: Facts = Facts {
    name: "gfx1100",
    products: &["RX 7900 XTX", "RX 7900 XT", "W7900"],
    isa: Isa::Rdna3,
    generic: Some("gfx11-generic"),
    wave_size: 32,
    lds_bytes: 64 * KIB,
    lds_banks: 32,
    max_vgprs: 256,
    typical_compute_units: 48,
    xcds: 1,
    unit: WGP,
    caps: RDNA,
    atoms: atom::RDNA3,
};

const RDNA_3_5: Facts = Facts {
    caps: RDNA.union(Caps::SCALAR_FLOAT),
    ..GFX1100
};

const GFX1201: Facts = Facts {
    products: &["RX 9070 XT", "RX 9070", "R9700"],
    isa: Isa::Rdna4,
    generic: Some("gfx12-generic"),
    caps: RDNA
        .union(Caps::SCALAR_FLOAT)
        .union(Caps::FP8_OCP)
        .union(Caps::NAN_MIN_MAX)
        .union(Caps::FAR_OFFSETS),
    atoms: atom::RDNA4,
    ..GFX1100.sibling("gfx1201", 32)
};

const SM_90: Facts = Facts {
    name: "sm_90",
    products: &["H100", "H200"],
    isa: Isa::Hopper,
    generic: None,
    wave_size: 32,
    lds_bytes: 227 * KIB,
    lds_banks: 32,
    max_vgprs: 255,
    typical_compute_units: 132,
    xcds: 1,
    unit: Unit {
        waves_per_simd: 16,
        vgprs: 512,
        vgpr_granule: 8,
        sgprs: None,
        lds_bytes: 228 * KIB,
        lds_granule: 128,
        workgroups: 32,
    },
    caps: Caps::FP8_OCP
        .union(Caps::BF16_CONVERT)
        .union(Caps::NAN_MIN_MAX)
        .union(Caps::ASYNC_COPY)
        .union(Caps::MATRIX_LOAD)
        .union(Caps::WARPGROUP_MATRIX)
        .union(Caps::TENSOR_COPY)
        .union(Caps::DOT4_MIXED)
        .union(Caps::CLUSTERS),
    atoms: atom::HOPPER,
};

impl Facts {
    const fn sibling(self, name: &'static str, typical_compute_units: u32) -> Facts {
        Facts {
            name,
            products: &[],
            typical_compute_units,
            ..self
        }
    }
}

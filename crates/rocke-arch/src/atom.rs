//! Matrix instructions, and where they keep each element.

use crate::Scalar::{self, Bf16, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F16, F32, I8, I32};

/// One matrix instruction: a wave computes `D = A * B + C`, with A `m` x `k` and B `k` x `n`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Atom {
    /// What kernels call it, such as `mfma_16x16x16_f16`.
    pub name: &'static str,
    /// What the disassembler calls it.
    pub mnemonic: &'static str,
    /// What the back end calls it: the LLVM intrinsic's name after `llvm.amdgcn.`, or the PTX instruction's
    /// shape and types.
    pub intrinsic: &'static str,
    /// Rows of A and D.
    pub m: u32,
    /// Columns of B and D.
    pub n: u32,
    /// The length of each dot product.
    pub k: u32,
    /// The element type of A.
    pub a: Scalar,
    /// The element type of B.
    pub b: Scalar,
    /// The element type of C and D.
    pub acc: Scalar,
    /// Where A's elements are.
    pub a_layout: Layout,
    /// Where B's elements are.
    pub b_layout: Layout,
    /// Where the elements of C and D are.
    pub acc_layout: Layout,
    /// Cycles for which it holds the matrix unit.
    pub cycles: u32,
    /// Where the layouts come from.
    pub evidence: Evidence,
}

/// The outside source of an atom's layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Evidence {
    /// Checked, element by element, against the tables of AMD's Matrix Instruction Calculator.
    VendorTable,
    /// Taken from the ISA guide. A product that Triton built with it gives right results under them.
    ForeignCode,
    /// Taken from the ISA guide, for a target whose tests run on the hardware.
    IsaGuide,
}

impl Atom {
    /// For one of [`Arch::scaled_atoms`](crate::Arch::scaled_atoms), the instruction's code for its operands' format.
    pub fn scaled_format(&self) -> Option<u32> {
        let mut formats = [(F8E4M3, 0), (F8E5M2, 1), (I8, 4)]
            .into_iter()
            .filter(|_| self.name.contains("_scale_"));
        formats.find_map(|(element, code)| (element == self.a).then_some(code))
    }
}

/// Which element of a matrix each lane holds in each slot of its operand vector.
///
/// Every hardware layout is linear in the bits of the lane and the slot: each bit moves a fixed number of rows or
/// of columns. A bit that moves nowhere means that the lanes hold copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    lane_bits: &'static [Step],
    slot_bits: &'static [Step],
    transposed: bool,
}

type Step = (u32, u32);

impl Layout {
    /// Elements in each lane.
    pub fn slots(&self) -> u32 {
        1 << self.slot_bits.len()
    }

    /// The `(row, column)` that `lane` holds in `slot`.
    pub fn position(&self, lane: u32, slot: u32) -> (u32, u32) {
        let walk = |start: Step, bits: &[Step], index: u32| {
            let taken = bits
                .iter()
                .enumerate()
                .filter(|(bit, _)| index >> bit & 1 == 1);
            taken.fold(start, |(row, col), (_, step)| (row + step.0, col + step.1))
        };
        let (row, col) = walk(walk((0, 0), self.lane_bits, lane), self.slot_bits, slot);
        if self.transposed {
            (col, row)
        } else {
            (row, col)
        }
    }

    /// The same registers, read as the transposed matrix.
    pub const fn transposed(self) -> Layout {
        Layout {
            transposed: !self.transposed,
            ..self
        }
    }
}

const fn r(rows: u32) -> Step {
    (rows, 0)
}

const fn c(columns: u32) -> Step {
    (0, columns)
}

const COPY: Step = (0, 0);

macro_rules! layouts {
    ($($name:ident: [$($lane:expr),*] [$($slot:expr),*];)*) => {
        $(const $name: Layout = Layout { lane_bits: &[$($lane),*], slot_bits: &[$($slot),*], transposed: false };)*
    };
}

layouts! {
    A16X4: [r(1), r(2), r(4), r(8), c(1), c(2)] [];
    A16X16: [r(1), r(2), r(4), r(8), c(4), c(8)] [c(1), c(2)];
    A16X32: [r(1), r(2), r(4), r(8), c(8), c(16)] [c(1), c(2), c(4)];
    A16X64: [r(1), r(2), r(4), r(8), c(16), c(32)] [c(1), c(2), c(4), c(8)];
    A16X128: [r(1), r(2), r(4), r(8), c(16), c(32)] [c(1), c(2), c(4), c(8), c(64)];
    D16: [c(1), c(2), c(4), c(8), r(4), r(8)] [r(1), r(2)];
    A32X2: [r(1), r(2), r(4), r(8), r(16), c(1)] [];
    A32X8: [r(1), r(2), r(4), r(8), r(16), c(4)] [c(1), c(2)];
    A32X16: [r(1), r(2), r(4), r(8), r(16), c(8)] [c(1), c(2), c(4)];
    A32X32: [r(1), r(2), r(4), r(8), r(16), c(16)] [c(1), c(2), c(4), c(8)];
    A32X64: [r(1), r(2), r(4), r(8), r(16), c(16)] [c(1), c(2), c(4), c(8), c(32)];
    D32: [c(1), c(2), c(4), c(8), c(16), r(4)] [r(1), r(2), r(8), r(16)];
    RDNA3_A: [r(1), r(2), r(4), r(8), COPY] [c(1), c(2), c(4), c(8)];
    RDNA3_D: [c(1), c(2), c(4), c(8), r(1)] [r(2), r(4), r(8)];
    RDNA4_A16: [r(1), r(2), r(4), r(8), c(4)] [c(1), c(2), c(8)];
    RDNA4_A8: [r(1), r(2), r(4), r(8), c(8)] [c(1), c(2), c(4)];
    RDNA4_D: [c(1), c(2), c(4), c(8), r(8)] [r(1), r(2), r(4)];
    MMA_16: [c(2), c(4), r(1), r(2), r(4)] [c(1), r(8), c(8)];
    MMA_B16: [c(2), c(4), r(1), r(2), r(4)] [c(1), c(8), r(8)];
    MMA_B32: [c(4), c(8), r(1), r(2), r(4)] [c(1), c(2), c(16), r(8)];
    MMA_32: [c(4), c(8), r(1), r(2), r(4)] [c(1), c(2), r(8), c(16)];
}

/// AMD's atoms are square, and hold B as they hold A, transposed.
macro_rules! amd_atoms {
    ($($name:literal $mnemonic:literal $intrinsic:literal
       $m:literal x $k:literal $input:ident $acc:ident $a:ident $d:ident $cycles:literal $evidence:ident;)*) => {
        &[$(Atom {
            name: $name, mnemonic: $mnemonic, intrinsic: $intrinsic,
            m: $m, n: $m, k: $k, a: $input, b: $input, acc: $acc,
            a_layout: $a, b_layout: $a.transposed(), acc_layout: $d,
            cycles: $cycles, evidence: Evidence::$evidence,
        }),*]
    };
}

pub(crate) const CDNA2: &[Atom] = amd_atoms! {
    "mfma_16x16x4_f32" "v_mfma_f32_16x16x4f32" "mfma.f32.16x16x4f32" 16 x 4 F32 F32 A16X4 D16 32 VendorTable;
    "mfma_32x32x2_f32" "v_mfma_f32_32x32x2f32" "mfma.f32.32x32x2f32" 32 x 2 F32 F32 A32X2 D32 64 VendorTable;
    "mfma_16x16x16_f16" "v_mfma_f32_16x16x16f16" "mfma.f32.16x16x16f16" 16 x 16 F16 F32 A16X16 D16 32 VendorTable;
    "mfma_32x32x8_f16" "v_mfma_f32_32x32x8f16" "mfma.f32.32x32x8f16" 32 x 8 F16 F32 A32X8 D32 64 VendorTable;
    "mfma_16x16x16_bf16" "v_mfma_f32_16x16x16bf16_1k" "mfma.f32.16x16x16bf16.1k" 16 x 16 Bf16 F32 A16X16 D16 32 VendorTable;
    "mfma_32x32x8_bf16" "v_mfma_f32_32x32x8bf16_1k" "mfma.f32.32x32x8bf16.1k" 32 x 8 Bf16 F32 A32X8 D32 64 VendorTable;
    "mfma_16x16x16_i8" "v_mfma_i32_16x16x16i8" "mfma.i32.16x16x16i8" 16 x 16 I8 I32 A16X16 D16 32 VendorTable;
    "mfma_32x32x8_i8" "v_mfma_i32_32x32x8i8" "mfma.i32.32x32x8i8" 32 x 8 I8 I32 A32X8 D32 64 VendorTable;
};

/// CDNA 4 keeps CDNA 3's atoms, and reads their fp8 as OCP instead of FNUZ.
macro_rules! cdna3_atoms {
    ($fp8:ident $bf8:ident $($more:tt)*) => { amd_atoms! {
        "mfma_16x16x4_f32" "v_mfma_f32_16x16x4_f32" "mfma.f32.16x16x4f32" 16 x 4 F32 F32 A16X4 D16 32 VendorTable;
        "mfma_32x32x2_f32" "v_mfma_f32_32x32x2_f32" "mfma.f32.32x32x2f32" 32 x 2 F32 F32 A32X2 D32 64 VendorTable;
        "mfma_16x16x16_f16" "v_mfma_f32_16x16x16_f16" "mfma.f32.16x16x16f16" 16 x 16 F16 F32 A16X16 D16 16 VendorTable;
        "mfma_32x32x8_f16" "v_mfma_f32_32x32x8_f16" "mfma.f32.32x32x8f16" 32 x 8 F16 F32 A32X8 D32 32 VendorTable;
        "mfma_16x16x16_bf16" "v_mfma_f32_16x16x16_bf16" "mfma.f32.16x16x16bf16.1k" 16 x 16 Bf16 F32 A16X16 D16 16 VendorTable;
        "mfma_32x32x8_bf16" "v_mfma_f32_32x32x8_bf16" "mfma.f32.32x32x8bf16.1k" 32 x 8 Bf16 F32 A32X8 D32 32 VendorTable;
        "mfma_16x16x32_i8" "v_mfma_i32_16x16x32_i8" "mfma.i32.16x16x32.i8" 16 x 32 I8 I32 A16X32 D16 16 VendorTable;
        "mfma_32x32x16_i8" "v_mfma_i32_32x32x16_i8" "mfma.i32.32x32x16.i8" 32 x 16 I8 I32 A32X16 D32 32 VendorTable;
        "mfma_16x16x32_fp8" "v_mfma_f32_16x16x32_fp8_fp8" "mfma.f32.16x16x32.fp8.fp8" 16 x 32 $fp8 F32 A16X32 D16 16 VendorTable;
        "mfma_32x32x16_fp8" "v_mfma_f32_32x32x16_fp8_fp8" "mfma.f32.32x32x16.fp8.fp8" 32 x 16 $fp8 F32 A32X16 D32 32 VendorTable;
        "mfma_16x16x32_bf8" "v_mfma_f32_16x16x32_bf8_bf8" "mfma.f32.16x16x32.bf8.bf8" 16 x 32 $bf8 F32 A16X32 D16 16 VendorTable;
        "mfma_32x32x16_bf8" "v_mfma_f32_32x32x16_bf8_bf8" "mfma.f32.32x32x16.bf8.bf8" 32 x 16 $bf8 F32 A32X16 D32 32 VendorTable;
        $($more)*
    } };
}

pub(crate) const CDNA3: &[Atom] = cdna3_atoms!(F8E4M3Fnuz F8E5M2Fnuz);

pub(crate) const CDNA4: &[Atom] = cdna3_atoms! {
    F8E4M3 F8E5M2
    "mfma_16x16x32_f16" "v_mfma_f32_16x16x32_f16" "mfma.f32.16x16x32.f16" 16 x 32 F16 F32 A16X32 D16 16 ForeignCode;
    "mfma_32x32x16_f16" "v_mfma_f32_32x32x16_f16" "mfma.f32.32x32x16.f16" 32 x 16 F16 F32 A32X16 D32 32 ForeignCode;
    "mfma_16x16x32_bf16" "v_mfma_f32_16x16x32_bf16" "mfma.f32.16x16x32.bf16" 16 x 32 Bf16 F32 A16X32 D16 16 ForeignCode;
    "mfma_32x32x16_bf16" "v_mfma_f32_32x32x16_bf16" "mfma.f32.32x32x16.bf16" 32 x 16 Bf16 F32 A32X16 D32 32 ForeignCode;
    "mfma_16x16x64_i8" "v_mfma_i32_16x16x64_i8" "mfma.i32.16x16x64.i8" 16 x 64 I8 I32 A16X64 D16 16 ForeignCode;
    "mfma_32x32x32_i8" "v_mfma_i32_32x32x32_i8" "mfma.i32.32x32x32.i8" 32 x 32 I8 I32 A32X32 D32 32 ForeignCode;
};

pub(crate) const CDNA4_SCALED: &[Atom] = amd_atoms! {
    "mfma_scale_32x32x64_fp8" "v_mfma_scale_f32_32x32x64_f8f6f4" "mfma.scale.f32.32x32x64.f8f6f4" 32 x 64 F8E4M3 F32 A32X64 D32 64 ForeignCode;
    "mfma_scale_32x32x64_bf8" "v_mfma_scale_f32_32x32x64_f8f6f4" "mfma.scale.f32.32x32x64.f8f6f4" 32 x 64 F8E5M2 F32 A32X64 D32 64 ForeignCode;
    "mfma_scale_32x32x64_fp4" "v_mfma_scale_f32_32x32x64_f8f6f4" "mfma.scale.f32.32x32x64.f8f6f4" 32 x 32 I8 F32 A32X32 D32 32 ForeignCode;
    "mfma_scale_16x16x128_fp8" "v_mfma_scale_f32_16x16x128_f8f6f4" "mfma.scale.f32.16x16x128.f8f6f4" 16 x 128 F8E4M3 F32 A16X128 D16 32 ForeignCode;
    "mfma_scale_16x16x128_bf8" "v_mfma_scale_f32_16x16x128_f8f6f4" "mfma.scale.f32.16x16x128.f8f6f4" 16 x 128 F8E5M2 F32 A16X128 D16 32 ForeignCode;
    "mfma_scale_16x16x128_fp4" "v_mfma_scale_f32_16x16x128_f8f6f4" "mfma.scale.f32.16x16x128.f8f6f4" 16 x 64 I8 F32 A16X64 D16 16 ForeignCode;
};

pub(crate) const RDNA3: &[Atom] = amd_atoms! {
    "wmma_16x16x16_f16" "v_wmma_f32_16x16x16_f16" "wmma.f32.16x16x16.f16" 16 x 16 F16 F32 RDNA3_A RDNA3_D 32 VendorTable;
    "wmma_16x16x16_bf16" "v_wmma_f32_16x16x16_bf16" "wmma.f32.16x16x16.bf16" 16 x 16 Bf16 F32 RDNA3_A RDNA3_D 32 VendorTable;
    "wmma_16x16x16_i8" "v_wmma_i32_16x16x16_iu8" "wmma.i32.16x16x16.iu8" 16 x 16 I8 I32 RDNA3_A RDNA3_D 32 VendorTable;
};

pub(crate) const RDNA4: &[Atom] = amd_atoms! {
    "wmma_16x16x16_f16" "v_wmma_f32_16x16x16_f16" "wmma.f32.16x16x16.f16" 16 x 16 F16 F32 RDNA4_A16 RDNA4_D 16 VendorTable;
    "wmma_16x16x16_bf16" "v_wmma_f32_16x16x16_bf16" "wmma.f32.16x16x16.bf16" 16 x 16 Bf16 F32 RDNA4_A16 RDNA4_D 16 VendorTable;
    "wmma_16x16x16_i8" "v_wmma_i32_16x16x16_iu8" "wmma.i32.16x16x16.iu8" 16 x 16 I8 I32 RDNA4_A8 RDNA4_D 8 VendorTable;
    "wmma_16x16x16_fp8" "v_wmma_f32_16x16x16_fp8_fp8" "wmma.f32.16x16x16.fp8.fp8" 16 x 16 F8E4M3 F32 RDNA4_A8 RDNA4_D 8 VendorTable;
    "wmma_16x16x16_bf8" "v_wmma_f32_16x16x16_bf8_bf8" "wmma.f32.16x16x16.bf8.bf8" 16 x 16 F8E5M2 F32 RDNA4_A8 RDNA4_D 8 VendorTable;
};

/// `mma.sync` makes 16 x 8 results. Each atom is two of them side by side, so that one `ldmatrix` fills its B.
const fn mma(
    name: &'static str,
    mnemonic: &'static str,
    intrinsic: &'static str,
    input: Scalar,
) -> Atom {
    let (k, acc, a_layout, b) = if input.is_int() {
        (32, I32, MMA_32, MMA_B32)
    } else {
        (16, F32, MMA_16, MMA_B16)
    };
    let (b_layout, acc_layout, evidence) = (b.transposed(), MMA_16, Evidence::IsaGuide);
    Atom {
        name,
        mnemonic,
        intrinsic,
        m: 16,
        n: 16,
        k,
        a: input,
        b: input,
        acc,
        a_layout,
        b_layout,
        acc_layout,
        cycles: 8,
        evidence,
    }
}

pub(crate) const HOPPER: &[Atom] = &[
    mma(
        "mma_16x16x16_f16",
        "HMMA.16816.F32",
        "m16n8k16.row.col.f32.f16.f16.f32",
        F16,
    ),
    mma(
        "mma_16x16x16_bf16",
        "HMMA.16816.F32.BF16",
        "m16n8k16.row.col.f32.bf16.bf16.f32",
        Bf16,
    ),
    mma(
        "mma_16x16x32_i8",
        "IMMA.16832.S8.S8",
        "m16n8k32.row.col.s32.s8.s8.s32",
        I8,
    ),
];

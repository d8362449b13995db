//! Probes a compiler for known faults in its handling of hardware hazards, and mends the one that can be mended.
//!
//! Code with such a fault is wrong only at times, and only on the GPU. A version number does not say who has one,
//! since AMD's builds carry some fixes before upstream does, so each is judged from the code for a small kernel.
//!
//! | Target | Fault | Fixed by | Then |
//! |---|---|---|---|
//! | gfx12 | No `s_wait_alu` in the VALU read SGPR hazard | llvm/llvm-project#100067 | The compiler is passed over |
//! | gfx950 | An MFMA's result gets gfx942's wait states, one too few | llvm/llvm-project#126132 | The compiler is passed over |
//! | gfx950 | The scan for hazards looks back 19 wait states, and a 16-pass MFMA needs 20 | llvm/llvm-project#222040 | [`pad_long_mfmas`] |

use std::sync::OnceLock;

use rocke_arch::{Arch, Flavor, Isa};
use serde::{Deserialize, Serialize};

/// The wait states between gfx950's 16-pass MFMA and the first use of its result.
const LONG_MFMA_WAIT_STATES: u32 = 20;
/// Both the name of its intrinsic and its mnemonics hold this.
const LONG_MFMA_SHAPE: &str = "32x32x64";

/// What a compiler's code for one instruction set is fit for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fitness {
    Fit,
    /// It is right after [`pad_long_mfmas`].
    NeedsPadding,
    Unfit(HazardFault),
}

/// A fault for which a compiler is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum HazardFault {
    /// gfx12 may read a stale SGPR unless the compiler waits for the write.
    #[error(
        "it emits no `s_wait_alu` between a write to an SGPR and its use, so its code can read stale values \
         (mended in ROCm 6.4 and LLVM 20)"
    )]
    NoWaitAlu,
    /// gfx950 needs one more wait state after an MFMA than gfx942 does.
    #[error(
        "it leaves one wait state too few after an MFMA, so its code can read unfinished sums \
         (mended in ROCm 7.0 and LLVM 20.1)"
    )]
    ShortMfmaWait,
}

/// What the probes have found out about one compiler. Each runs when its instruction set is first compiled for.
#[derive(Debug, Default)]
pub struct Findings {
    cdna4: OnceLock<Fitness>,
    rdna4: OnceLock<Fitness>,
}

impl Findings {
    /// Where the finding for `isa` is kept, if it has a probe.
    pub fn slot(&self, isa: Isa) -> Option<&OnceLock<Fitness>> {
        match isa {
            Isa::Cdna4 => Some(&self.cdna4),
            Isa::Rdna4 => Some(&self.rdna4),
            _ => None,
        }
    }
}

/// The module whose code [`judge`] reads, for an architecture that has a [slot](Findings::slot).
pub fn probe(arch: Arch, flavor: &Flavor) -> String {
    let kernels = match arch.isa() {
        Isa::Cdna4 => {
            let read_at_once = mfma_kernel("read_at_once", 0);
            let read_late = mfma_kernel("read_late", LONG_MFMA_WAIT_STATES - 1);
            format!("{read_at_once}{read_late}{MFMA_DECLARATIONS}")
        }
        _ => SGPR_KERNEL.into(),
    };
    format!(
        "target datalayout = \"{layout}\"\ntarget triple = \"amdgcn-amd-amdhsa\"\n{kernels}\n\
         declare void @llvm.amdgcn.sched.barrier(i32)\n\
         !llvm.module.flags = !{{!0}}\n!0 = !{{i32 1, !\"amdhsa_code_object_version\", i32 {version}00}}\n",
        layout = flavor.data_layout,
        version = arch.code_object_version(),
    )
}

/// The VALU reads s4, the SALU overwrites it, and the VALU reads it again.
const SGPR_KERNEL: &str = r#"
define amdgpu_kernel void @reread_sgpr() {
  %lane = call i32 asm sideeffect "", "=v"()
  %old = call i32 asm sideeffect "", "={s4}"()
  %first = add i32 %lane, %old
  call void asm sideeffect "", "v"(i32 %first)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %new = mul i32 %old, %old
  %second = xor i32 %first, %new
  call void asm sideeffect "", "v,{s4}"(i32 %second, i32 %new)
  ret void
}"#;

const MFMA_DECLARATIONS: &str = "
declare <16 x float> @llvm.amdgcn.mfma.scale.f32.32x32x64.f8f6f4.v8i32.v8i32(
  <8 x i32>, <8 x i32>, <16 x float>, i32, i32, i32, i32, i32, i32)
declare void @llvm.amdgcn.s.nop(i16)";

/// A 16-pass MFMA, `gap` wait states, and then a read of its result.
fn mfma_kernel(name: &str, gap: u32) -> String {
    let nops = "  call void @llvm.amdgcn.s.nop(i16 0)\n".repeat(gap as usize);
    format!(
        r#"
define amdgpu_kernel void @{name}(<8 x i32> %a) {{
  %sums = call <16 x float> @llvm.amdgcn.mfma.scale.f32.32x32x64.f8f6f4.v8i32.v8i32(
    <8 x i32> %a, <8 x i32> %a, <16 x float> zeroinitializer, i32 0, i32 0, i32 0, i32 0, i32 0, i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
{nops}  call void @llvm.amdgcn.sched.barrier(i32 0)
  %sum = extractelement <16 x float> %sums, i32 0
  %square = fmul float %sum, %sum
  call void asm sideeffect "", "v"(float %square)
  ret void
}}"#
    )
}

/// Judges the assembly of a [`probe`]. It is `None` if that does not hold what the probe asked for.
pub fn judge(isa: Isa, assembly: &str) -> Option<Fitness> {
    if isa != Isa::Cdna4 {
        let waits = assembly
            .split_once("s_mul_i32")?
            .1
            .split_once("v_xor_b32")?
            .0
            .contains("s_wait_alu");
        return Some(if waits {
            Fitness::Fit
        } else {
            Fitness::Unfit(HazardFault::NoWaitAlu)
        });
    }
    let after_mfmas = assembly.split(LONG_MFMA_SHAPE).skip(1);
    let [at_once, late] = after_mfmas
        .map(wait_states_before_read)
        .collect::<Option<Vec<_>>>()?[..]
    else {
        return None;
    };
    Some(if at_once < LONG_MFMA_WAIT_STATES {
        Fitness::Unfit(HazardFault::ShortMfmaWait)
    } else if late < LONG_MFMA_WAIT_STATES {
        Fitness::NeedsPadding
    } else {
        Fitness::Fit
    })
}

/// The wait states that `s_nop`s give between the MFMA on the first line and the read of its result.
fn wait_states_before_read(assembly: &str) -> Option<u32> {
    let mut wait_states = 0;
    for line in assembly.lines().map(str::trim) {
        if line.starts_with("v_mul_f32") || line.starts_with("v_accvgpr_read") {
            return Some(wait_states);
        }
        if let Some(count) = line.strip_prefix("s_nop ") {
            wait_states += count.parse::<u32>().ok()? + 1;
        }
    }
    None
}

/// Whether a module's code may hold something for [`pad_long_mfmas`].
pub fn may_have_long_mfmas(ir: &str) -> bool {
    ir.contains(LONG_MFMA_SHAPE)
}

/// Puts one wait state after each 16-pass MFMA.
///
/// The compiler pads every use that it finds fewer than 19 wait states away, and misses one at exactly 19. One more
/// makes that 20 on every path. It issues while the MFMA holds the matrix unit for its 64 cycles.
pub fn pad_long_mfmas(assembly: &str) -> String {
    let mut padded = String::with_capacity(assembly.len());
    for line in assembly.lines() {
        padded.extend([line, "\n"]);
        let mnemonic = line.split_whitespace().next().unwrap_or_default();
        // With fp4 on both sides, the same instruction takes eight passes.
        let is_fp4 = line.contains("cbsz:4 blgp:4");
        if mnemonic.starts_with("v_mfma") && mnemonic.contains(LONG_MFMA_SHAPE) && !is_fp4 {
            padded.push_str("\ts_nop 0\n");
        }
    }
    padded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gfx950_is_judged_by_both_gaps() {
        let kernel = |nops: &[u32]| {
            let nops: String = nops
                .iter()
                .map(|count| format!("\ts_nop {count}\n"))
                .collect();
            format!(
                "\ts_nop 1\n\tv_mfma_f32_32x32x64_f8f6f4 v[0:15]\n{nops}\tv_mul_f32_e32 v0, v0, v0\n"
            )
        };
        let judged = |at_once, late| judge(Isa::Cdna4, &(kernel(at_once) + &kernel(late)));
        assert_eq!(
            judged(&[7, 7, 2], &[0; 19]),
            Some(Fitness::Unfit(HazardFault::ShortMfmaWait))
        );
        assert_eq!(judged(&[15, 3], &[0; 19]), Some(Fitness::NeedsPadding));
        assert_eq!(judged(&[15, 3], &[0; 20]), Some(Fitness::Fit));
        assert_eq!(judge(Isa::Cdna4, &kernel(&[15, 3])), None);
    }
}

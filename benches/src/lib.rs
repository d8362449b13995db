//! Support shared by the benchmarks.

use rocke::ir::{Verified, verify};
use rocke::kernels::{Family, FamilyProblem, Spec};
use rocke::runtime::Buffer;
use rocke::{Device, HostTensor, Target};

/// One of our kernels that does the same work as one of Triton's in `peers/triton_peer.py`.
pub struct Case {
    /// The name of Triton's kernel.
    pub name: &'static str,
    family: &'static str,
    settings: &'static str,
}

const GEMM: &str = "m=256 n=256 k=4096 bias=true activation=gelu_tanh";

const ATTENTION: &str = "dtype=bf16 heads=1 queries=2048 keys=2048 head_size=128 causal=true";

/// The kernels that are compared with Triton's.
pub const CASES: &[Case] = &[
    Case { name: "silu_mul", family: "pointwise", settings: "rows=16 cols=4096" },
    Case { name: "softmax", family: "softmax", settings: "rows=1024 cols=4096" },
    Case { name: "rmsnorm", family: "rms_norm", settings: "rows=1024 cols=4096 dtype=bf16" },
    Case { name: "gemm128", family: "gemm", settings: GEMM },
    Case { name: "gemm256", family: "gemm", settings: GEMM },
    Case { name: "attention", family: "attention", settings: ATTENTION },
];

impl Case {
    /// The problem, with Triton's tile.
    pub fn operator(&self, target: Target) -> FamilyProblem {
        let (tile, threads) =
            if self.name == "gemm256" { ("tile=256x256x64", 512) } else { ("tile=128x128x64", 256) };
        let waves = format!("waves={}", threads / target.arch().wave_size());
        let tile = [tile, &waves].into_iter().filter(|_| self.family == "gemm");
        let family = Family::named(self.family).expect("the family exists");
        family.problem(self.settings.split(' ').chain(tile)).expect("the settings are valid")
    }

    /// The options of Triton's best build that does not spill, as JSON.
    pub fn triton_options(&self, arch: &str) -> &'static str {
        match (self.name, arch) {
            ("gemm256", "gfx950") => r#"{"matrix_instr_nonkdim": 16}"#,
            ("gemm256", "gfx1201") => r#"{"num_warps": 16}"#,
            ("attention", "gfx1201") => r#"{"num_warps": 8}"#,
            _ => "{}",
        }
    }

    /// The kernel that solves it.
    pub fn spec(&self, target: Target) -> Spec {
        self.operator(target)
            .dispatch(target.arch().into())
            .expect("the problem is valid")
            .launches
            .remove(0)
            .spec
    }
}

/// Builds, verifies and optimises a kernel.
pub fn build(spec: &Spec) -> Verified {
    verify(spec.build(), spec.arch()).expect("library kernels are valid").optimize()
}

/// So many bytes of `pattern`, over and over.
pub fn repeated(device: &Device, pattern: &HostTensor, bytes: u64) -> anyhow::Result<Buffer> {
    let buffer = device.alloc(bytes as usize)?;
    let mut done = pattern.bytes().len().min(buffer.len());
    buffer.slice(..done)?.write(&pattern.bytes()[..done])?;
    while done < buffer.len() {
        let more = done.min(buffer.len() - done);
        device.default_stream().copy(&buffer.slice(done..done + more)?, &buffer.slice(..more)?)?;
        done += more;
    }
    Ok(buffer)
}

//! Support shared by the benchmarks.

use rocke::Target;
use rocke::ir::{Verified, verify};
use rocke::kernels::{Family, Problem, Spec};

/// One of our kernels that does the same work as one of Triton's in `peers/triton_peer.py`.
pub struct Case {
    /// The name of Triton's kernel.
    pub name: &'static str,
    family: &'static str,
    settings: &'static str,
}

const GEMM: &str = "m=256 n=256 k=4096 bias=true activation=gelu_tanh";

/// The kernels that are compared with Triton's.
pub const CASES: &[Case] = &[
    Case { name: "silu_mul", family: "pointwise", settings: "rows=16 cols=4096" },
    Case { name: "softmax", family: "softmax", settings: "rows=1024 cols=4096" },
    Case { name: "rmsnorm", family: "rms_norm", settings: "rows=1024 cols=4096 dtype=bf16" },
    Case { name: "gemm128", family: "gemm", settings: GEMM },
    Case { name: "gemm256", family: "gemm", settings: GEMM },
];

impl Case {
    /// The problem, with Triton's tile.
    pub fn problem(&self, target: Target) -> Problem {
        let (tile, threads) =
            if self.name == "gemm256" { ("tile=256x256x64", 512) } else { ("tile=128x128x64", 256) };
        let waves = format!("waves={}", threads / target.arch().wave_size());
        let tile = [tile, &waves].into_iter().filter(|_| self.family == "gemm");
        let family = Family::named(self.family).expect("the family exists");
        let operator = family.problem(self.settings.split(' ').chain(tile)).expect("the settings are valid");
        operator.as_problem().expect("a formula describes it").clone()
    }

    /// The options of Triton's best build that does not spill, as JSON.
    pub fn triton_options(&self, arch: &str) -> &'static str {
        match (self.name, arch) {
            ("gemm256", "gfx950") => r#"{"matrix_instr_nonkdim": 16}"#,
            ("gemm256", "gfx1201") => r#"{"num_warps": 16}"#,
            _ => "{}",
        }
    }

    /// The kernel that solves it.
    pub fn spec(&self, target: Target) -> Spec {
        self.problem(target)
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

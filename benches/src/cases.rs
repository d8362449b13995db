//! Our kernels that do the same work as those in `peers/triton_kernels.py`, and how Triton's are launched.

use rocke::Scalar;
use rocke::arch::Arch;
use rocke::kernels::{Dispatch, Family, FamilyProblem, Machine};

use self::Number::{Float, Int};

/// One piece of work, for both.
pub struct Case {
    /// The name of Triton's kernel.
    pub name: &'static str,
    /// Our family.
    pub family: &'static str,
    settings: &'static str,
    /// For a GEMM, the threads of Triton's workgroup on a target with waves of 64.
    threads: Option<u32>,
    /// How many times smaller than a real one the problem is, so that the emulator can run it. Dispatch is told of a
    /// GPU that is smaller by as much, and so chooses the real one's kernel.
    shrunk: u32,
    /// The width of the inputs' range.
    pub spread: f64,
    /// How far apart small results may be.
    pub slack: f64,
    /// The workgroups of Triton's kernel.
    pub grid: [u32; 2],
    /// Its arguments after the tensors.
    pub numbers: &'static [Number],
}

/// An argument that is not a tensor.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Number {
    Int(i32),
    Float(f32),
}

const fn case(name: &'static str, family: &'static str, settings: &'static str) -> Case {
    Case {
        name,
        family,
        settings,
        threads: None,
        shrunk: 1,
        spread: 1.0,
        slack: 1e-5,
        grid: [1024, 1],
        numbers: &[],
    }
}

const GEMM_SIZES: &[Number] = &[Int(256), Int(256), Int(4096), Int(4096), Int(4096), Int(256)];
const ROW_AND_EPS: &[Number] = &[Int(4096), Float(1e-5)];
/// One over the root of the head size.
const SCALE: Number = Float(0.088_388_346);

/// The kernels that are compared with Triton's. The GEMMs have its tiles.
pub const CASES: &[Case] = &[
    Case { grid: [32, 1], numbers: &[Int(65536)], ..case("silu_mul", "pointwise", "rows=16 cols=4096") },
    Case { numbers: &[Int(4096)], ..case("softmax", "softmax", "rows=1024 cols=4096") },
    Case { numbers: ROW_AND_EPS, ..case("rmsnorm", "rms_norm", "rows=1024 cols=4096 dtype=bf16") },
    Case { numbers: ROW_AND_EPS, ..case("layernorm", "layer_norm", "rows=1024 cols=4096") },
    Case {
        threads: Some(256),
        grid: [4, 1],
        numbers: GEMM_SIZES,
        ..case("gemm128", "gemm", "m=256 n=256 k=4096 bias=true activation=gelu_tanh tile=128x128x64")
    },
    Case {
        threads: Some(512),
        grid: [1, 1],
        numbers: GEMM_SIZES,
        ..case("gemm256", "gemm", "m=256 n=256 k=4096 bias=true activation=gelu_tanh tile=256x256x64")
    },
    Case {
        threads: Some(256),
        slack: 1e-3,
        grid: [4, 1],
        numbers: GEMM_SIZES,
        ..case("gemm_fp8", "gemm", "dtype=fp8 out_dtype=bf16 m=256 n=256 k=4096 bias=true tile=128x128x128")
    },
    // Our attention's work depends on the scores, which with this spread have a standard deviation of 3.
    Case {
        spread: 6.0,
        slack: 2e-2,
        grid: [16, 1],
        numbers: &[Int(2048 * 128), Int(128), SCALE],
        ..case("attention", "attention", "dtype=bf16 heads=1 queries=2048 keys=2048 causal=true")
    },
    Case {
        spread: 6.0,
        slack: 2e-2,
        grid: [8, 2],
        numbers: &[Int(2048 / 16), SCALE],
        ..case(
            "paged_decode",
            "attention",
            "dtype=bf16 batch=2 heads=32 kv_heads=8 queries=1 keys=2048 page_size=16 splits=1",
        )
    },
    Case {
        shrunk: 32,
        slack: 1e-3,
        grid: [13, 1],
        numbers: &[Int(2), Int(28), Int(28), Int(128), Int(128)],
        ..case("conv", "conv", "batch=2 side=28 channels=128 filters=128 window=3 bias=true activation=relu")
    },
    Case {
        threads: Some(256),
        slack: 1e-3,
        grid: [1, 15],
        numbers: &[Int(128), Int(4096)],
        ..case("moe", "gemm", "dtype=bf16 grouped=true batch=8 m=1000 n=128 k=4096 tile=128x128x64")
    },
];

impl Case {
    /// The family's `key=value` settings.
    pub fn settings(&self, arch: Arch) -> Vec<String> {
        let fp8 = if arch.converts(Scalar::F8E4M3) { Scalar::F8E4M3 } else { Scalar::F8E4M3Fnuz };
        let waves = self.threads.map(|threads| format!("waves={}", threads / arch.wave_size()));
        self.settings.split(' ').map(|setting| setting.replace("fp8", fp8.name())).chain(waves).collect()
    }

    /// The problem, and its one launch.
    pub fn dispatch(&self, arch: Arch) -> anyhow::Result<(FamilyProblem, Dispatch)> {
        let family = Family::named(self.family).expect("the family exists");
        let problem = family.problem(self.settings(arch).iter().map(String::as_str))?;
        let dispatch = problem
            .dispatch(Machine { arch, compute_units: (arch.typical_compute_units() / self.shrunk).max(1) })?;
        anyhow::ensure!(dispatch.launches.len() == 1, "{} is no longer one launch on {arch}", self.name);
        Ok((problem, dispatch))
    }
}

//! Our kernels that do the same work as those in `peers/triton_kernels.py`, and how Triton's are launched.
//!
//! Ours are the kernels that dispatch picks for a problem of a real size. They run on a smaller one, which the emulator
//! can take. Triton keeps the tiles in that file, since it takes only powers of two.

use anyhow::{Context, ensure};
use rocke::arch::Arch;
use rocke::fusion::{Plan, Step};
use rocke::kernels::Machine;
use rocke::runtime::Arg;
use rocke::{Scalar, SizedGraph};

use self::Number::{Float, Int};

/// One piece of work, for both.
pub struct Case {
    /// The name of Triton's kernel.
    pub name: &'static str,
    /// Our family.
    pub family: &'static str,
    settings: &'static str,
    /// The settings that make it a problem of a real size.
    real: &'static str,
    /// Dispatch is told of a GPU that is this many times smaller, so that it chooses the real
    /// problem's kernel. A GEMM or a convolution is told the tile as well.
    shrunk: u32,
    /// The width of the inputs' range.
    pub spread: f64,
    /// How far apart small results may be.
    pub slack: f64,
    /// The workgroups of Triton's kernel.
    grid: [u32; 3],
    /// Its arguments after the tensors.
    numbers: &'static [Number],
}

/// An argument that is not a tensor.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Number {
    Int(i32),
    Float(f32),
}

impl Number {
    /// All the arguments of one of Triton's kernels.
    pub fn after<'a>(tensors: impl Iterator<Item = Arg<'a>>, numbers: &[Number]) -> Vec<Arg<'a>> {
        let numbers = numbers.iter().map(|&number| match number {
            Int(value) => Arg::from(value),
            Float(value) => Arg::from(value),
        });
        // Triton adds two pointers to scratch memory, which these kernels do not use.
        tensors.chain(numbers).chain([Arg::NULL; 2]).collect()
    }
}

/// One launch of one of Triton's kernels.
pub struct Peer {
    /// Its name in `peers/triton_kernels.py`.
    pub kernel: &'static str,
    /// Its workgroups.
    pub grid: [u32; 3],
    /// Its first arguments.
    pub tensors: &'static [Tensor],
    /// Its other arguments.
    pub numbers: &'static [Number],
}

/// What a [`Peer`] points to.
#[derive(Clone, Copy)]
pub enum Tensor {
    /// Each of the family's inputs.
    Inputs,
    /// Its output.
    Output,
    /// Each split's result, in f32.
    SplitOut,
    /// Each split's log-sum-exp.
    SplitLse,
}

const fn case(
    name: &'static str,
    family: &'static str,
    settings: &'static str,
    real: &'static str,
) -> Case {
    Case {
        name,
        family,
        settings,
        real,
        shrunk: 1,
        spread: 1.0,
        slack: 1e-5,
        grid: [1024, 1, 1],
        numbers: &[],
    }
}

/// The rows of Triton's tiles, and the columns of its GEMMs'.
const TILE: u32 = 128;
const GEMM_TILES: u32 = (256 / TILE).pow(2);
const GEMM_SIZES: &[Number] = &[
    Int(256),
    Int(256),
    Int(4096),
    Int(4096),
    Int(4096),
    Int(256),
];
const ROW_AND_EPS: &[Number] = &[Int(4096), Float(1e-5)];
/// One over the root of the head size.
pub const SOFTMAX_SCALE: Number = Float(0.088_388_346);

/// The kernels that are compared with Triton's.
pub const CASES: &[Case] = &[
    Case {
        shrunk: 16,
        grid: [2048, 1, 1],
        numbers: &[Int(1024 * 4096)],
        ..case("silu_mul", "pointwise", "rows=1024 cols=4096", "rows=16384")
    },
    Case {
        shrunk: 16,
        numbers: &[Int(4096)],
        ..case("softmax", "softmax", "rows=1024 cols=4096", "rows=16384")
    },
    Case {
        shrunk: 16,
        numbers: ROW_AND_EPS,
        ..case(
            "rmsnorm",
            "rms_norm",
            "rows=1024 cols=4096 dtype=bf16",
            "rows=16384",
        )
    },
    Case {
        shrunk: 16,
        numbers: ROW_AND_EPS,
        ..case(
            "layernorm",
            "layer_norm",
            "rows=1024 cols=4096",
            "rows=16384",
        )
    },
    Case {
        shrunk: 256,
        grid: [GEMM_TILES, 1, 1],
        numbers: GEMM_SIZES,
        ..case(
            "gemm128",
            "gemm",
            "m=256 n=256 k=4096 bias=true activation=gelu_tanh",
            "m=4096 n=4096",
        )
    },
    Case {
        shrunk: 256,
        slack: 1e-3,
        grid: [GEMM_TILES, 1, 1],
        numbers: GEMM_SIZES,
        ..case(
            "gemm_fp8",
            "gemm",
            "dtype=fp8 out_dtype=bf16 m=256 n=256 k=4096 bias=true",
            "m=4096 n=4096",
        )
    },
    // Attention's work depends on the scores, which with this spread have a standard deviation of 3.
    Case {
        shrunk: 32,
        spread: 6.0,
        slack: 2e-2,
        grid: [2048 / TILE, 1, 1],
        numbers: &[Int(2048 * 128), Int(128), SOFTMAX_SCALE],
        ..case(
            "attention",
            "attention",
            "dtype=bf16 heads=1 queries=2048 keys=2048 causal=true",
            "heads=32",
        )
    },
    Case {
        spread: 6.0,
        slack: 2e-2,
        grid: [8, 2, 8],
        numbers: &[Int(2048 / 16), SOFTMAX_SCALE],
        ..case(
            "paged_decode",
            "attention",
            "dtype=bf16 batch=2 heads=32 kv_heads=8 queries=1 keys=2048 page_size=16",
            "batch=2",
        )
    },
    Case {
        shrunk: 32,
        slack: 1e-3,
        grid: [u32::div_ceil(2 * 28 * 28, TILE), 1, 1],
        numbers: &[Int(2), Int(28), Int(28), Int(128), Int(128)],
        ..case(
            "conv",
            "conv",
            "batch=2 side=28 channels=128 filters=128 window=3 bias=true activation=relu",
            "batch=64",
        )
    },
    Case {
        shrunk: 256,
        slack: 1e-3,
        grid: [1, 1000 / TILE + 8, 1],
        numbers: &[Int(128), Int(4096)],
        ..case(
            "moe",
            "gemm",
            "dtype=bf16 grouped=true batch=8 m=1000 n=128 k=4096",
            "m=8192 n=4096",
        )
    },
];

/// The sides in a kernel's name, such as `gemm_f16_128x128x64`.
fn tile(launch: &Step) -> anyhow::Result<Vec<u32>> {
    let name = launch.spec.name();
    let sides = |part: &str| {
        part.split('x')
            .map(str::parse)
            .collect::<Result<Vec<_>, _>>()
            .ok()
    };
    name.split('_')
        .filter_map(sides)
        .find(|sides| sides.len() > 1)
        .with_context(|| format!("`{name}` names no tile"))
}

impl Case {
    fn plan_with(
        &self,
        settings: &[String],
        machine: Machine,
    ) -> anyhow::Result<(SizedGraph, Plan)> {
        let graph = SizedGraph::family(self.family, settings.iter().map(String::as_str))?;
        let plan = graph.plan(machine, false)?;
        Ok((graph, plan))
    }

    /// The family's `key=value` settings for the problem of a real size.
    pub fn real_settings(&self, arch: Arch) -> Vec<String> {
        self.small_settings(arch)
            .into_iter()
            .chain(self.real.split(' ').map(String::from))
            .collect()
    }

    fn small_settings(&self, arch: Arch) -> Vec<String> {
        let fp8 = if arch.converts(Scalar::F8E4M3) {
            Scalar::F8E4M3
        } else {
            Scalar::F8E4M3Fnuz
        };
        self.settings
            .split(' ')
            .map(|setting| setting.replace("fp8", fp8.name()))
            .collect()
    }

    /// The launches of the problem of a real size.
    pub fn real_plan(&self, arch: Arch) -> anyhow::Result<Plan> {
        Ok(self.plan_with(&self.real_settings(arch), arch.into())?.1)
    }

    /// The smaller problem, and its launches of the same kernels.
    pub fn small_plan(&self, arch: Arch) -> anyhow::Result<(SizedGraph, Plan)> {
        let real = self.real_plan(arch)?;
        let mut settings = self.small_settings(arch);
        if matches!(self.family, "gemm" | "conv") {
            let sides: Vec<_> = tile(&real.steps[0])?.iter().map(u32::to_string).collect();
            let waves = real.steps[0].spec.signature().block[0] / arch.wave_size();
            settings.extend([
                format!("tile={}", sides.join("x")),
                format!("waves={waves}"),
            ]);
        }
        let machine = Machine {
            arch,
            compute_units: (arch.typical_compute_units() / self.shrunk).max(1),
        };
        let (problem, small) = self.plan_with(&settings, machine)?;
        let [ours, wanted] =
            [&small, &real].map(|it| Vec::from_iter(it.steps.iter().map(|launch| &launch.spec)));
        ensure!(
            ours == wanted,
            "{} runs other kernels than at a real size:\n{ours:?}\n{wanted:?}",
            self.name
        );
        Ok((problem, small))
    }

    /// Triton's launches for the smaller problem.
    pub fn peers(&self) -> Vec<Peer> {
        let first = Peer {
            kernel: self.name,
            grid: self.grid,
            tensors: &[Tensor::Inputs, Tensor::Output],
            numbers: self.numbers,
        };
        if self.name != "paged_decode" {
            return vec![first];
        }
        let split = Peer {
            tensors: &[Tensor::Inputs, Tensor::SplitOut, Tensor::SplitLse],
            ..first
        };
        let combine = Peer {
            kernel: "combine",
            grid: [2 * 32, 1, 1],
            tensors: &[Tensor::SplitOut, Tensor::SplitLse, Tensor::Output],
            numbers: &[],
        };
        vec![split, combine]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_case_runs_the_kernels_of_a_real_size() {
        for arch in ["gfx942", "gfx950", "gfx1201"] {
            let arch = rocke::arch::validate_arch(Some(arch)).unwrap().arch();
            for case in super::CASES {
                let (_, small) = case.small_plan(arch).unwrap();
                assert_eq!(
                    small.steps[0].spec,
                    case.real_plan(arch).unwrap().steps[0].spec
                );
            }
        }
    }
}

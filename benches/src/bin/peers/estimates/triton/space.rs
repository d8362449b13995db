//! Each peer kernel's shapes, its launches, and the knobs that it is tuned over.

use std::collections::BTreeMap;
use std::fmt;

use rocke::arch::Arch;
use rocke_benches::Number::{self, Float, Int};
use rocke_benches::{SOFTMAX_SCALE, Tensor};

use super::Shapes;

/// A kernel's constants, which are in capitals, and the compiler's options.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Settings(BTreeMap<&'static str, u64>);

/// The values that some settings take together.
type Axis = Vec<Settings>;

pub struct Space {
    pub start: Settings,
    /// The first is the tile.
    pub axes: Vec<Axis>,
}

pub struct Launch {
    pub kernel: &'static str,
    pub settings: Settings,
    pub grid: [u32; 3],
    pub tensors: &'static [Tensor],
    pub numbers: Vec<Number>,
}

/// A candidate's launches, or `None` if its tile does not suit the sizes.
type Launcher = Box<dyn Fn(&Settings) -> Option<Vec<Launch>>>;

pub struct Problem {
    kernel: &'static str,
    /// Our family's settings that are the same for every shape.
    pub types: &'static str,
    /// The others.
    pub sizes: String,
    pub launches: Launcher,
}

/// The row kernels take one power of two as a row's length.
const COLS: u64 = 4096;

impl Problem {
    /// The sizes keep to what the kernel's comment asks for, and each tensor is under 2 GiB.
    pub fn draw(kernel: &'static str, shapes: &mut Shapes) -> Self {
        let single = move |settings: &Settings, [x, y]: [u64; 2], numbers: Vec<Number>| {
            Some(vec![Launch {
                kernel,
                settings: settings.clone(),
                grid: [x as u32, y as u32, 1],
                tensors: &[Tensor::Inputs, Tensor::Output],
                numbers,
            }])
        };
        let (types, sizes, launches): (_, _, Launcher) = match kernel {
            "silu_mul" | "softmax" | "rmsnorm" | "layernorm" => {
                let rows = shapes.size(2048..=32768, 1);
                let launches = move |it: &Settings| match kernel {
                    "silu_mul" => {
                        let blocks = (rows * COLS).div_ceil(it.get("BLOCK"));
                        single(it, [blocks, 1], ints(&[rows * COLS]))
                    }
                    "softmax" => single(it, [rows, 1], ints(&[COLS])),
                    _ => single(it, [rows, 1], vec![Int(COLS as i32), Float(1e-5)]),
                };
                let types = if kernel == "rmsnorm" {
                    "dtype=bf16"
                } else {
                    ""
                };
                (
                    types,
                    format!("rows={rows} cols={COLS}"),
                    Box::new(launches),
                )
            }
            "gemm128" | "gemm_fp8" => {
                let [m, n, k] = [16, 256, 256].map(|unit| shapes.size(2048..=12288, unit));
                let launches = move |it: &Settings| {
                    let tiles = m.div_ceil(it.get("BM")) * n.div_ceil(it.get("BN"));
                    single(it, [tiles, 1], ints(&[m, n, k, k, k, n]))
                };
                let types = match kernel {
                    "gemm128" => "bias=true activation=gelu_tanh",
                    _ => "dtype=fp8 out_dtype=bf16 bias=true",
                };
                (types, format!("m={m} n={n} k={k}"), Box::new(launches))
            }
            "attention" => {
                let (heads, len) = (shapes.size(32..=128, 8), shapes.size(2048..=8192, 256));
                let launches = move |it: &Settings| {
                    let numbers = [ints(&[len * 128, 128]), vec![SOFTMAX_SCALE]].concat();
                    single(it, [len / it.get("BM"), heads], numbers)
                };
                let sizes = format!("heads={heads} queries={len} keys={len}");
                ("dtype=bf16 causal=true", sizes, Box::new(launches))
            }
            "paged_decode" => {
                let (batch, keys) = (shapes.size(4..=64, 1), shapes.size(1024..=8192, 1));
                let types = "dtype=bf16 heads=32 kv_heads=8 queries=1 page_size=16";
                let launches = move |it: &Settings| Some(paged_decode(it, batch, keys));
                (
                    types,
                    format!("batch={batch} keys={keys}"),
                    Box::new(launches),
                )
            }
            "conv" => {
                let (batch, side) = (shapes.size(32..=128, 1), shapes.size(14..=56, 1));
                let [channels, filters] = [(); 2].map(|()| shapes.size(128..=512, 128));
                let launches = move |it: &Settings| {
                    let rows = (batch * side * side).div_ceil(it.get("BM"));
                    let numbers = ints(&[batch, side, side, channels, filters]);
                    single(it, [rows, filters / it.get("BN")], numbers)
                        .filter(|_| filters.is_multiple_of(it.get("BN")))
                };
                let sizes =
                    format!("batch={batch} side={side} channels={channels} filters={filters}");
                (
                    "window=3 bias=true activation=relu",
                    sizes,
                    Box::new(launches),
                )
            }
            "moe" => {
                const EXPERTS: u64 = 8;
                let m = shapes.size(2048..=16384, EXPERTS);
                let [n, k] = [(); 2].map(|()| shapes.size(2048..=8192, 256));
                let launches = move |it: &Settings| {
                    let grid = [n / it.get("BN"), m / it.get("BM") + EXPERTS];
                    single(it, grid, ints(&[n, k]))
                };
                let types = "dtype=bf16 grouped=true batch=8";
                (types, format!("m={m} n={n} k={k}"), Box::new(launches))
            }
            _ => unreachable!("`{kernel}` is a case with no shapes"),
        };
        Self {
            kernel,
            types,
            sizes,
            launches,
        }
    }

    pub fn has_matrix_work(&self) -> bool {
        !matches!(
            self.kernel,
            "silu_mul" | "softmax" | "rmsnorm" | "layernorm"
        )
    }

    pub fn space(&self, arch: Arch) -> Space {
        let mut axes = match self.kernel {
            "silu_mul" => vec![
                knob("BLOCK", &[1024, 2048, 4096, 8192]),
                knob("num_warps", &[2, 4, 8]),
            ],
            "softmax" | "rmsnorm" | "layernorm" => vec![knob("num_warps", &[1, 2, 4, 8, 16])],
            "attention" => vec![
                axis(
                    ["BM", "BN", "num_warps"],
                    &[
                        [128, 64, 4],
                        [256, 64, 8],
                        [128, 32, 4],
                        [128, 32, 8],
                        [64, 32, 4],
                    ],
                ),
                knob("num_stages", &[1, 2]),
                knob("LAZY", &[0, 1]),
            ],
            "paged_decode" => vec![
                axis(
                    ["BN", "num_warps"],
                    &[[32, 1], [32, 2], [64, 2], [64, 4], [128, 4]],
                ),
                knob("SPLITS", &[1, 2, 4, 8, 16]),
                knob("num_stages", &[1, 2]),
            ],
            _ => {
                // A step takes the same bytes of a row in either type.
                let k = if self.kernel == "gemm_fp8" { 128 } else { 64 };
                #[rustfmt::skip]
                let tiles = [
                    [128, 128, k, 4], [256, 128, k, 8], [128, 256, k, 8], [256, 256, k, 8],
                    [256, 128, k / 2, 4], [128, 128, k / 2, 4], [128, 64, k, 4],
                ];
                vec![
                    axis(["BM", "BN", "BK", "num_warps"], &tiles),
                    knob("num_stages", &[1, 2, 3]),
                    knob("num_warps", &[4, 8]),
                ]
            }
        };
        if self.kernel.starts_with("gemm") {
            axes.push(knob("GROUP", &[1, 4, 8]));
        }

        // The search starts from the options that usually win.
        let mut start = Settings::default();
        let mut option = |name, values: &[u64]| {
            start.0.insert(name, values[0]);
            axes.push(knob(name, values));
        };
        if self.has_matrix_work() {
            if arch.isa().is_cdna() {
                let sides = match self.kernel {
                    "attention" => &[32, 16][..],
                    "paged_decode" => &[16],
                    _ => &[16, 32],
                };
                option("matrix_instr_nonkdim", sides);
            }
            // Triton ignores it on the other targets.
            if arch.name() == "gfx942" {
                option("kpack", &[2, 1]);
            }
            option("waves_per_eu", &[0, 2, 3]);
        }
        Space { start, axes }
    }
}

/// 32 heads of queries over 8 of keys, and then the kernel that joins the splits.
fn paged_decode(settings: &Settings, batch: u64, keys: u64) -> Vec<Launch> {
    let splits = Settings([("SPLITS", 8)].into())
        .with(settings)
        .get("SPLITS");
    let splits_alone = Settings([("SPLITS", splits)].into());
    vec![
        Launch {
            kernel: "paged_decode",
            settings: settings.with(&splits_alone),
            grid: [8, batch as u32, splits as u32],
            tensors: &[Tensor::Inputs, Tensor::SplitOut, Tensor::SplitLse],
            numbers: vec![Int(keys.div_ceil(16) as i32), SOFTMAX_SCALE],
        },
        Launch {
            kernel: "combine",
            settings: splits_alone,
            grid: [32 * batch as u32, 1, 1],
            tensors: &[Tensor::SplitOut, Tensor::SplitLse, Tensor::Output],
            numbers: Vec::new(),
        },
    ]
}

fn axis<const N: usize>(names: [&'static str; N], values: &[[u64; N]]) -> Axis {
    let settings = |values: &[u64; N]| Settings(names.into_iter().zip(*values).collect());
    values.iter().map(settings).collect()
}

fn knob(name: &'static str, values: &[u64]) -> Axis {
    axis([name], values.as_chunks().0)
}

fn ints(values: &[u64]) -> Vec<Number> {
    values.iter().map(|&it| Int(it as i32)).collect()
}

impl Settings {
    pub fn with(&self, changes: &Settings) -> Settings {
        let entries = self.0.iter().chain(&changes.0);
        Settings(entries.map(|(&name, &value)| (name, value)).collect())
    }

    fn get(&self, name: &str) -> u64 {
        self.0[name]
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.0.iter().map(|(name, value)| format!("{name}={value}"));
        f.write_str(&Vec::from_iter(entries).join(" "))
    }
}

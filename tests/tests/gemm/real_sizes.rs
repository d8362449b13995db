//! Every kernel that real sizes choose for a product, a convolution or a mixture of experts, run at small sizes.
//!
//! Small problems take small tiles, so the other tests seldom meet the code that a model runs. Here each graph is
//! planned at real sizes for every architecture. Each kernel that this finds, known by the type, tile and schedule in
//! its name, is reached again at small sizes, by pinning its tile or by shrinking the machine. It then runs with all of the emulator's
//! checks, and is compared with the reference.
//!
//! By default the graphs go to the instruction sets in turn, in an order that gives gfx950 its scaled atoms. `.ci/run`
//! names a device of each, and so runs every graph on all of them.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use rocke::arch::{Arch, Isa, Signature, known_arches, validate_arch};
use rocke::fusion::{Place, Plan, Schedule, StepArg};
use rocke::kernels::{Config, GemmConfig, GemmTile, Machine, Spec};
use rocke::runtime::{Arg, Buffer};
use rocke::{Device, Fusion, Graph, HostTensor, Sizes};

use crate::harness::{ENGINE, devices_for};

/// The sizes to try: each `M` with each `[N, K]`.
struct Sweep {
    m: &'static [u64],
    n_and_k: &'static [[u64; 2]],
}

/// From decoding to training, over the projections of a small and a large model, and a narrow adapter.
const REAL_PRODUCTS: Sweep = Sweep {
    m: &[1, 8, 32, 128, 512, 2048, 8192],
    n_and_k: &[
        [768, 1024],
        [4096, 4096],
        [14336, 4096],
        [4096, 14336],
        [128, 8192],
    ],
};
const SMALL_PRODUCTS: Sweep = Sweep {
    m: &[1, 8, 32, 64, 128, 256],
    n_and_k: &[
        [64, 256],
        [64, 384],
        [64, 768],
        [64, 1280],
        [128, 128],
        [128, 256],
        [128, 384],
        [128, 768],
        [128, 1280],
        [256, 256],
        [256, 384],
        [256, 768],
        [256, 1280],
    ],
};

#[test]
fn plain_products() {
    let types = [
        "f16",
        "f8e4m3fnuz",
        "f8e4m3",
        "f32",
        "f8e5m2",
        "i8",
        "f8e5m2fnuz",
        "bf16",
    ];
    let mut graphs = Vec::from(types.map(|ty| {
        let result = if ty.contains('8') {
            "bfloat16(a @ b.T)"
        } else {
            "a @ b.T"
        };
        format!("(a: {ty}[M, $K], b: {ty}[$N, $K]) {{ return {result}")
    }));
    graphs.extend(
        [
            "(a: bf16[M, $K], b: bf16[$K, $N]) { return a @ b",
            "(a: bf16[$K, M], b: bf16[$K, $N]) { return a.T @ b",
            "(a: bf16[M, $K], g: bf16[$N, $K], u: bf16[$N, $K]) { return silu(a @ g.T) * (a @ u.T)",
            "(a: f8e4m3[M, $K], b: f8e4m3[$N/16, $K/16, 16, 16]) { return bfloat16(shuffled_matmul(a, b))",
            "(a: bf16[M, $K], b: i8[$N, $K], s: bf16[$N]) { return a @ b.T * s",
        ]
        .map(String::from),
    );
    cover(&graphs, &REAL_PRODUCTS, &SMALL_PRODUCTS);
}

#[test]
fn quantised_products() {
    let graphs = [
        (
            "gptq4",
            "a: f16[M, $K], b: i32[$K/8, $N], s: f16[$K/128, $N], z: i32[$K/128, $N/8]",
        ),
        (
            "blocks",
            "a: f8e4m3[M, $K], t: f32[M, $K/128], b: f8e4m3[$N, $K], s: f32[$N/128, $K/128]",
        ),
        (
            "mxfp8",
            "a: f8e4m3[M, $K], t: f8e8m0[M, $K/32], b: f8e4m3[$N, $K], s: f8e8m0[$N, $K/32]",
        ),
        (
            "gptq8",
            "a: f16[M, $K], b: i32[$K/4, $N], s: f16[$K/128, $N], z: i32[$K/128, $N/4]",
        ),
        (
            "awq",
            "a: f16[M, $K], b: i32[$K, $N/8], s: f16[$K/128, $N], z: i32[$K/128, $N/8]",
        ),
        (
            "mxfp8",
            "a: bf16[M, $K], b: f8e4m3[$N, $K], s: f8e8m0[$N, $K/32]",
        ),
        (
            "mxfp4",
            "a: bf16[M, $K], b: u8[$N, $K/2], s: f8e8m0[$N, $K/32]",
        ),
        (
            "mxfp4",
            "a: u8[M, $K/2], t: f8e8m0[M, $K/32], b: u8[$N, $K/2], s: f8e8m0[$N, $K/32]",
        ),
        (
            "blocks",
            "a: bf16[M, $K], b: f8e4m3[$N, $K], s: f32[$N/128, $K/128]",
        ),
        (
            "mxfp8",
            "a: f8e5m2[M, $K], t: f8e8m0[M, $K/32], b: f8e5m2[$N, $K], s: f8e8m0[$N, $K/32]",
        ),
    ];
    let graphs = graphs.map(|(format, inputs)| {
        let zeros = if inputs.contains(" z:") { "z, " } else { "" };
        let input_scales = if inputs.contains(" t:") { "input_scales=t, " } else { "" };
        format!("({inputs}) {{ return quantized_matmul(a, b, s, {zeros}{input_scales}format=\"{format}\")")
    });
    cover(&graphs, &REAL_PRODUCTS, &SMALL_PRODUCTS);
}

/// `M` counts patches of 8 x 8 pixels, `N` filters and `K` channels. Tensors are NHWC.
#[test]
fn convolutions() {
    let passes = [
        (
            "x: T[M, 8, 8, $K], y: T[$N, 3, 3, $K]",
            "conv2d(a, b, padding=1)",
        ),
        (
            "x: T[$N, 3, 3, $K], y: T[M, 8, 8, $N]",
            "conv2d_input([M, $K, 8, 8], a, b, padding=1)",
        ),
        (
            "x: T[M, 8, 8, $K], y: T[M, 8, 8, $N]",
            "conv2d_weight(a, [$N, $K, 3, 3], b, padding=1)",
        ),
    ];
    let graphs = ["f16", "bf16", "f32"].map(|ty| {
        passes.map(|(inputs, result)| {
            let views = "a = permute(x, [0, 3, 1, 2])\nb = permute(y, [0, 3, 1, 2])";
            format!(
                "({}) {{\n{views}\nreturn permute({result}, [0, 2, 3, 1])",
                inputs.replace('T', ty)
            )
        })
    });
    let real = Sweep {
        m: &[1, 12, 49, 392, 3136],
        n_and_k: &[[64, 64], [128, 128], [256, 256], [512, 512]],
    };
    let small = Sweep {
        m: &[1, 2, 4, 16],
        n_and_k: &[[32, 64], [64, 64], [128, 64], [64, 128], [128, 128]],
    };
    cover(graphs.as_flattened(), &real, &small);
}

/// `moe` is three such products. `M` counts the rows of two experts, which stand for many: a tile follows from the rows
/// that each gets, and from the tiles in all.
#[test]
fn mixtures_of_experts() {
    let graphs = ["f16", "f8e4m3fnuz", "f8e4m3", "bf16"].map(|ty| {
        let product = "grouped_mm(x, transpose(w, 1, 2), ends)";
        let result = if ty.contains('8') { format!("bfloat16({product} * scale)") } else { product.into() };
        format!(
            "(x: {ty}[M, $K], w: {ty}[2, $N, $K], ends: i32[2], scale: f32[M, 1]) {{ return silu({result})"
        )
    });
    let real = Sweep {
        m: &[2, 16, 64, 256, 1024, 8192],
        n_and_k: &[[768, 2048], [2048, 7168], [14336, 4096]],
    };
    cover(&graphs, &real, &SMALL_PRODUCTS);
}

/// One of the library's tiled kernels. Its name says its family, schedule, type and tile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Tiled {
    name: String,
    tile: GemmTile,
    /// Whether it shares a tile's steps along K among workgroups.
    is_split: bool,
}

/// The settings of a skinny kernel, whose name ends like `c64_n1_k8_s2`.
fn skinny_config(name: &str) -> Option<GemmConfig> {
    let mut numbers = name.strip_prefix("gemm_skinny")?.rsplit('_');
    let mut next = || numbers.next()?[1..].parse().ok();
    Some(GemmConfig {
        stages: next(),
        waves_k: next(),
        waves_n: next(),
        wave_columns: next(),
        ..GemmConfig::default()
    })
}

impl Tiled {
    /// The kernel that adds up a split product is left out: it runs wherever that does.
    fn of(spec: &Spec) -> Option<Self> {
        let Signature { name, block, .. } = spec.signature();
        if skinny_config(&name).is_some() {
            // Its settings are pinned, so this only says how large a problem to take.
            let tile = GemmTile {
                m: 16,
                n: 64,
                k: 256,
                waves: 1,
            };
            return Some(Self {
                tile,
                is_split: name.contains("split_k"),
                name,
            });
        }
        let sides: Vec<u32> = name
            .rsplit('_')
            .next()?
            .split('x')
            .map_while(|side| side.parse().ok())
            .collect();
        let [m, n, k] = sides
            .try_into()
            .ok()
            .filter(|_| !name.contains("_reduce"))?;
        let tile = GemmTile {
            m,
            n,
            k,
            waves: block[0] / spec.arch().wave_size(),
        };
        Some(Self {
            tile,
            is_split: name.contains("stream_k"),
            name,
        })
    }
}

fn cover(graphs: &[String], real: &Sweep, small: &Sweep) {
    for (case, graph) in graphs.iter().enumerate() {
        let (real_problems, small_problems) = (problems(graph, real), problems(graph, small));
        let reached = |arch: Arch| {
            let kernels = chosen_kernels(&real_problems, arch.isa()).into_iter();
            Vec::from_iter(kernels.map(|kernel| {
                reach(&kernel, &small_problems, arch).unwrap_or_else(|| {
                    panic!("no small sizes reach {kernel:?} on {arch}; widen their sweep\n{graph}")
                })
            }))
        };
        // No emulator runs Hopper's kernels, but that they can be reached shows without a GPU.
        reached(validate_arch(Some("sm_90")).unwrap().arch());
        for device in devices_for(case) {
            for (problem, plan) in reached(device.arch()) {
                check(problem.schedule.graph(), &problem.sizes(), &plan, device);
            }
        }
    }
}

/// A graph at some sizes.
struct Problem {
    schedule: Rc<Schedule>,
    m: u64,
    n: u64,
    k: u64,
}

impl Problem {
    fn sizes(&self) -> Sizes {
        Sizes::from_iter([("M".to_owned(), self.m)])
    }
}

/// The graph at each of the sizes, the smallest first. In its text, `$N` stands for N and `$N/8` for N / 8 rounded up.
fn problems(graph: &str, sweep: &Sweep) -> Vec<Problem> {
    let mut problems = Vec::new();
    for &[n, k] in sweep.n_and_k {
        let mut text = format!("graph g{graph}\n}}");
        for (name, size) in [("$N", n), ("$K", k)] {
            for divisor in [128, 32, 16, 8, 4, 2] {
                text = text.replace(
                    &format!("{name}/{divisor}"),
                    &size.div_ceil(divisor).to_string(),
                );
            }
            text = text.replace(name, &size.to_string());
        }
        let graph = Graph::parse(&text).unwrap_or_else(|error| panic!("{error}"));
        let schedule = Rc::new(graph.schedule(Fusion::On));
        problems.extend(sweep.m.iter().map(|&m| Problem {
            schedule: schedule.clone(),
            m,
            n,
            k,
        }));
    }
    problems.sort_by_key(|problem| problem.m * problem.n * problem.k);
    problems
}

/// The kernels that any architecture of `isa` chooses.
fn chosen_kernels(problems: &[Problem], isa: Isa) -> Vec<Tiled> {
    let arches = known_arches().iter().filter(|arch| arch.isa() == isa);
    let machines: BTreeMap<_, _> = arches
        .map(|&arch| (arch.typical_compute_units(), arch.into()))
        .collect();
    let mut specs = HashSet::new();
    for problem in problems {
        for &machine in machines.values() {
            let plan = problem.schedule.plan(&problem.sizes(), machine).unwrap();
            // A large product may first be copied to f16 or bf16, and then runs the kernels of that type's graph.
            let names = Vec::from_iter(plan.steps.iter().map(|step| step.spec.name()));
            let has = |prefix| names.iter().any(|it| it.starts_with(prefix));
            if !names[0].starts_with("gemm") && (has("gemm_f16") || has("gemm_bf16")) {
                continue;
            }
            specs.extend(plan.steps.into_iter().map(|step| step.spec));
        }
    }
    let mut kernels: Vec<_> = specs.iter().filter_map(Tiled::of).collect();
    kernels.sort_by_key(|it| (it.name.clone(), it.tile.waves));
    kernels.dedup();
    assert!(!kernels.is_empty());
    kernels
}

/// The smallest problem that can be steered to `kernel`, and its plan.
fn reach<'a>(kernel: &Tiled, problems: &'a [Problem], arch: Arch) -> Option<(&'a Problem, Plan)> {
    let Tiled { tile, is_split, .. } = *kernel;
    // A product fills a tile, and has the steps to go round its main loop. A skinny tile is for eight rows.
    let steps = if is_split { 5 } else { 3 };
    let fills = |it: &&Problem| {
        let rows = if tile.m == 16 { 8 } else { tile.m };
        it.m >= rows.into() && it.n >= tile.n.into() && it.k >= steps * u64::from(tile.k)
    };
    // Where a tile cannot be pinned, it follows the machine's size.
    let unpinned = GemmConfig {
        parts: Some(1 + u32::from(is_split)),
        ..GemmConfig::default()
    };
    let pinned = match skinny_config(&kernel.name) {
        Some(skinny) => GemmConfig {
            parts: unpinned.parts,
            ..skinny
        },
        None => GemmConfig {
            tile: Some(tile),
            ..unpinned
        },
    };
    let steerings = [
        (pinned, 1),
        (unpinned, 1),
        (unpinned, 2),
        (unpinned, 4),
        (unpinned, 9),
        (unpinned, 16),
        (unpinned, 64),
    ];

    // With one row, an A is contiguous along K whichever way it is stored.
    let with_one_row = |it: &&Problem| it.m == 1 && skinny_config(&kernel.name).is_some();
    for problem in problems
        .iter()
        .filter(|it| kernel.name.starts_with("conv") || fills(it))
        .chain(problems.iter().filter(with_one_row))
    {
        for (tuning, compute_units) in steerings {
            let machine = Machine {
                arch,
                compute_units,
            };
            let plan = problem.schedule.plan_with(&problem.sizes(), machine, |it| {
                it.dispatch_tuned(machine, &tuning.to_tuning().for_operator(it))
            });
            let has_it = |plan: &Plan| {
                plan.steps
                    .iter()
                    .any(|it| Tiled::of(&it.spec).as_ref() == Some(kernel))
            };
            if let Some(plan) = plan.ok().filter(has_it) {
                return Some((problem, plan));
            }
        }
    }
    None
}

/// Runs a plan, and compares its results with the reference.
fn check(graph: &Graph, sizes: &Sizes, plan: &Plan, device: &Device) {
    let context = format!("{graph}with {sizes:?} on {}", device.name());
    let inputs = graph.random_inputs(sizes, 0, |_| None).unwrap();
    let blank: Vec<_> = graph
        .outputs()
        .map(|(_, ty)| HostTensor::poisoned(ty.dtype, &ty.concrete_shape(sizes)))
        .collect();
    let upload = |tensors: &[HostTensor]| -> Vec<Buffer> {
        tensors
            .iter()
            .map(|tensor| device.upload(tensor.bytes()).unwrap())
            .collect()
    };
    let (input_buffers, output_buffers) = (upload(&inputs), upload(&blank));
    let workspace: Buffer = device.alloc(plan.workspace_bytes as usize).unwrap();
    let bad_index_word = device.upload(&[0i64]).unwrap();

    let buffer = |place| match place {
        Place::Input(index) => &input_buffers[index],
        Place::Output(index) => &output_buffers[index],
        Place::Workspace => &workspace,
    };
    let argument = |arg: &StepArg| match *arg {
        StepArg::Address(place, offset) => buffer(place).at(offset as usize).unwrap(),
        StepArg::BadIndexWord => Arg::from(&bad_index_word),
        StepArg::I32(value) => value.into(),
        StepArg::I64(value) => value.into(),
        StepArg::F32(value) => value.into(),
    };
    for step in &plan.steps {
        let args: Vec<_> = step.args.iter().map(argument).collect();
        let kernel = ENGINE.load(step.spec.clone(), device);
        let launched =
            kernel.and_then(|kernel| kernel.launch(&device.default_stream(), step.grid, &args));
        launched.unwrap_or_else(|error| panic!("{error}\n{context}"));
    }
    assert_eq!(bad_index_word.to_vec().unwrap(), [0], "{context}");

    let download = |(blank, buffer): (&HostTensor, &Buffer)| {
        HostTensor::from_bytes(blank.dtype(), blank.shape(), buffer.to_vec().unwrap()).unwrap()
    };
    let outputs: Vec<_> = blank.iter().zip(&output_buffers).map(download).collect();
    let expected = graph.reference_on(device.arch(), sizes, &inputs).unwrap();
    for check in expected
        .iter()
        .zip(&outputs)
        .map(|(expected, got)| expected.check(got))
    {
        assert!(
            check.passed() && check.is_conclusive(),
            "{check}\n{context}"
        );
    }
}

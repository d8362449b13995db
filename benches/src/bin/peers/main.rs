//! rocKE beside its peers, as Markdown tables from one run. `cargo xtask peers` builds and starts it.

mod chart;
mod child;
mod comgr;
mod compile;
mod counters;
mod estimates;
mod fused;
mod gpu;
mod interfaces;
mod passes;
mod problems;
mod report;
mod startup;
mod sweep;
mod triton;

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};
use rocke::Target;
use rocke::runtime::{Compiler, Environment};
use rocke_benches::{CASES, Case};

use crate::child::Child;
use crate::triton::Triton;

/// Prints every comparison with a peer.
#[derive(Parser)]
struct Options {
    /// A Python that has Triton and the rocke package
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// A Python that has PyTorch, transformers, torchvision and the rocke package, for the rows that need a GPU
    #[arg(long, default_value = "python3")]
    torch: PathBuf,
    /// The checkout's `benches` folder, or a copy of it
    #[arg(long, default_value = env!("CARGO_MANIFEST_DIR"), hide_default_value = true)]
    sources: PathBuf,
    /// The architectures. The passes, the start, the sweep and the interfaces are timed on the first
    #[arg(long, value_delimiter = ',', default_value = "gfx942,gfx950,gfx1201")]
    arch: Vec<Target>,
    /// The kernels [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(CASES.iter().map(|case| case.name)))]
    kernel: Vec<String>,
    /// The comparisons [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Section>,
    /// Only the comparisons by estimate, which are the sections from `gemm` to `dispatch`
    #[arg(long, conflicts_with = "only")]
    estimates: bool,
    /// A checkout of ROCm/aiter at e4048607, for the comparisons with its code objects
    #[arg(long, value_name = "FOLDER")]
    aiter: Option<PathBuf>,
    /// Draws the shapes of the comparisons by estimate [default: a new one]
    #[arg(long)]
    seed: Option<u64>,
    /// How many runs each time is the median of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// Also draw the compile times, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Cold compile time beside Triton's
    Compile,
    /// The emulator's counters beside Triton's
    Counters,
    /// Our compile time, stage by stage and down to LLVM's passes
    Split,
    /// The comgr path beside the LLVM path, and beside comgr's usual three actions
    Comgr,
    /// A new process's first code object beside Triton's, and a warm `rocke compile`
    Startup,
    /// 100 GEMM candidates on one core and on all
    Sweep,
    /// The host's time and memory for every family at three sizes, through Rust, C, Python and the CLI
    Interfaces,
    /// Large GEMMs by estimate, beside aiter's or a published rate
    Gemm,
    /// The matrix unit's busy share in a large GEMM's main loop, by estimate
    MainLoop,
    /// Attention's forward pass by estimate, beside aiter's
    Attention,
    /// Attention's backward pass by estimate, beside aiter's
    Backward,
    /// A gated MLP with its norm and residual by estimate, beside aiter's GEMMs with separate pointwise kernels
    Mlp,
    /// Products with up to 16 rows by estimate, beside streaming bandwidth and aiter's
    Decode,
    /// Paged attention by estimate, beside streaming bandwidth and aiter's
    Paged,
    /// The peer kernels by estimate, beside Triton's best of an autotuning space
    Triton,
    /// The default beside the best tuning candidate, by estimate
    Dispatch,
    /// The GPU's time for the problems of `interfaces`
    GpuFamilies,
    /// Launches, fused kernels and GEMM beside PyTorch's
    GpuFused,
    /// Attention beside PyTorch's default back end and FlashAttention-2
    GpuAttention,
    /// Convolutions and mixtures of experts beside PyTorch's
    GpuLayers,
    /// A language model beside PyTorch's
    GpuModel,
    /// A call from Python beside Triton's launch, and `torch.compile` beside Inductor
    GpuPython,
    /// The wide benchmark: `torch.compile` beside eager and Inductor, at sizes from a new seed
    GpuWide,
}

impl Section {
    fn title(self) -> String {
        self.to_possible_value()
            .and_then(|value| value.get_help().map(ToString::to_string))
            .unwrap_or_default()
    }
}

impl Options {
    fn wants(&self, section: Section) -> bool {
        match self.estimates {
            true => estimates::SECTIONS.iter().any(|(it, _)| *it == section),
            false => self.only.is_empty() || self.only.contains(&section),
        }
    }

    fn cases(&self) -> impl Iterator<Item = &'static Case> + Clone {
        CASES.iter().filter(|case| {
            self.kernel.is_empty() || self.kernel.iter().any(|name| name == case.name)
        })
    }
}

/// A compiler of one kind, `llvm` or `comgr`.
fn compiler(kind: &str) -> Compiler {
    Compiler::new(Environment::current().with_var("ROCKE_COMPILER", kind))
}

/// Something that was built along with this program.
fn sibling(name: &str) -> std::io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if let Some(child) = options.child {
        return child.run();
    }
    let (llvm, triton) = (compiler("llvm"), Triton::new(&options)?);
    if options.wants(Section::Compile) || options.chart.is_some() {
        let times = compile::beside_triton(&options, &llvm, &triton)?;
        if let Some(file) = &options.chart {
            std::fs::write(file, chart::svg(&times))?;
        }
    }
    if options.wants(Section::Counters) {
        counters::beside_triton(&options, &llvm, &triton)?;
    }
    if options.wants(Section::Split) {
        compile::split(&options, &llvm)?;
        passes::split(&options, &llvm)?;
    }
    if options.wants(Section::Comgr) {
        comgr::beside_llvm(&options, &llvm)?;
    }
    if options.wants(Section::Startup) {
        startup::beside_triton(&options, &triton)?;
    }
    if options.wants(Section::Sweep) {
        sweep::scaling(&options)?;
    }
    if options.wants(Section::Interfaces) {
        interfaces::through_each(&options)?;
    }
    estimates::beside_peers(&options)?;
    gpu::beside_torch(&options)
}

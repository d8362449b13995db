//! The comparisons by estimate: our kernels and the peers' in the same timing model, at shapes that are drawn from a seed.

mod attention;
mod comparison;
mod decode;
mod dispatch;
mod gemm;
mod shapes;
mod triton;

use anyhow::{Context, ensure};
use rocke::arch::Arch;
use rocke::runtime::{Cache, Compiler, Environment};
use rocke::timing::{Estimates, Gpu};
use rocke::{Device, Engine, Scalar, SizedGraph};
use rocke_aiter::Aiter;

use self::shapes::Shapes;
use crate::{Options, Section};

/// Prints a section's tables for one target, if it has any there.
type Compare = fn(&Bench, &mut Shapes) -> anyhow::Result<()>;

pub const SECTIONS: &[(Section, Compare)] = &[
    (Section::Gemm, gemm::large),
    (Section::MainLoop, gemm::main_loop),
    (Section::Attention, attention::forward),
    (Section::Backward, attention::backward),
    (Section::Mlp, gemm::gated_mlp),
    (Section::Decode, decode::products),
    (Section::Paged, decode::paged_attention),
    (Section::Triton, triton::beside_best),
    (Section::Dispatch, dispatch::beside_best),
];

/// One target, and what estimates for it.
pub struct Bench<'a> {
    options: &'a Options,
    engine: &'a Engine,
    device: Device,
    gpu: Gpu,
    aiter: Option<&'a Aiter>,
}

pub fn beside_peers(options: &Options) -> anyhow::Result<()> {
    let sections = Vec::from_iter(SECTIONS.iter().filter(|(it, _)| options.wants(*it)));
    if sections.is_empty() {
        return Ok(());
    }
    let aiter = options.aiter.as_deref().map(Aiter::open).transpose()?;
    let engine = Engine::with_cache(Cache::in_memory(Compiler::new(Environment::current())));
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("\nThese are estimates, not measurements, at the shapes of `--seed {seed}`.");

    for (section, compare) in sections {
        let has_own_peer = matches!(
            section,
            Section::MainLoop | Section::Triton | Section::Dispatch
        );
        if !has_own_peer && aiter.is_none() {
            let help = "give a checkout of ROCm/aiter at e4048607 as `--aiter FOLDER`";
            ensure!(options.only.is_empty(), "{}: {help}", section.title());
            println!("\nSkipped: {}. To run it, {help}.", section.title());
            continue;
        }
        println!("\n### {}", section.title());
        for target in &options.arch {
            let device = Device::open(Some(&format!("emu:{target}")))?;
            let bench = Bench {
                options,
                engine: &engine,
                gpu: device.timing_model()?,
                device,
                aiter: aiter.as_ref(),
            };
            // A section's shapes are the same on every target, whichever other sections run.
            let mut shapes = Shapes::new(seed, &section.title());
            compare(&bench, &mut shapes)
                .with_context(|| format!("{} on {target}", section.title()))?;
        }
    }
    Ok(())
}

impl Bench<'_> {
    fn arch(&self) -> Arch {
        self.device.arch()
    }

    /// aiter, if it has kernels for this target.
    fn aiter(&self) -> Option<&Aiter> {
        self.aiter
            .filter(|_| self.is("gfx942") || self.is("gfx950"))
    }

    fn is(&self, processor: &str) -> bool {
        self.gpu.processor == processor
    }

    /// A family with these settings, in which the type `fp8` is the target's E4M3.
    fn family(&self, name: &str, settings: &str) -> anyhow::Result<SizedGraph> {
        let fp8 = match self.arch().converts(Scalar::F8E4M3) {
            true => Scalar::F8E4M3,
            false => Scalar::F8E4M3Fnuz,
        };
        let settings = settings.replace("=fp8", &format!("={}", fp8.name()));
        Ok(SizedGraph::family(name, settings.split_whitespace())?)
    }

    /// Our default for a family.
    fn ours(&self, family: &str, settings: &str) -> anyhow::Result<Estimates> {
        self.estimate(&self.family(family, settings)?)
            .with_context(|| format!("{family} {settings}"))
    }

    fn estimate(&self, graph: &SizedGraph) -> anyhow::Result<Estimates> {
        let program = self.engine.program_of(graph, &self.device, None)?;
        Ok(program.estimate(&graph.sizes, Default::default())?)
    }
}

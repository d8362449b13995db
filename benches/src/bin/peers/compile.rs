//! Cold compiles: from a family's settings to the linked code object, with no cache, in a warm process.

use rocke::Target;
use rocke::ir::{Verified, verify};
use rocke::isa::InstructionSet;
use rocke::isa::hazard::{Code, Hazard};
use rocke::isa::registers::RegisterFile;
use rocke::lower::llvm_ir;
use rocke::object::{CodeObject, link};
use rocke::runtime::Compiler;
use rocke_benches::Case;

use crate::Options;
use crate::report::{geometric_mean, median, median_ms, table, timed};
use crate::triton::Triton;

/// The milliseconds of each kernel on one target.
pub struct Times {
    pub target: Target,
    /// Its name, and then our time and Triton's.
    pub kernels: Vec<(&'static str, [f64; 2])>,
}

impl Times {
    pub fn ratios(&self) -> Vec<f64> {
        self.kernels
            .iter()
            .map(|(_, [ours, theirs])| theirs / ours)
            .collect()
    }
}

/// A case's main kernel.
fn build(case: &Case, target: Target) -> anyhow::Result<Verified> {
    let plan = case.real_plan(target.arch())?;
    Ok(verify(plan.steps[0].spec.build(), target.arch())?)
}

/// What `compiler` is given for a case's main kernel.
pub fn lowered(case: &Case, target: Target, compiler: &Compiler) -> anyhow::Result<String> {
    Ok(llvm_ir(
        &build(case, target)?.optimize(),
        &compiler.flavor(target)?,
    ))
}

/// Compiles each of a case's kernels, one after the other as Triton does.
fn compile_all(case: &Case, target: Target, llvm: &Compiler) -> anyhow::Result<()> {
    for launch in case.real_plan(target.arch())?.steps {
        let kernel = verify(launch.spec.build(), target.arch())?.optimize();
        llvm.compile(&llvm_ir(&kernel, &llvm.flavor(target)?), target)?;
    }
    Ok(())
}

pub fn beside_triton(
    options: &Options,
    llvm: &Compiler,
    triton: &Triton,
) -> anyhow::Result<Vec<Times>> {
    let title = format!(
        "Cold compile through {}, median of {}",
        llvm.backend(options.arch[0])?.name(),
        options.repeats
    );
    table(
        &title,
        &["Target", "Kernel", "rocKE, ms", "Triton, ms", "Ratio"],
    );
    let on_target = |&target: &Target| {
        let mut times = Times {
            target,
            kernels: Vec::new(),
        };
        for case in options.cases() {
            let peers = case.peers();
            let theirs = peers
                .iter()
                .map(|peer| triton.cold_ms(target.arch(), peer, options.repeats));
            let theirs = theirs.sum::<anyhow::Result<f64>>()?;
            let ours = median_ms(options.repeats, || compile_all(case, target, llvm))?;
            println!(
                "| {target} | {} | {ours:.1} | {theirs:.0} | {:.1}x |",
                case.name,
                theirs / ours
            );
            times.kernels.push((case.name, [ours, theirs]));
        }
        println!(
            "| {target} | geometric mean | | | {:.1}x |",
            geometric_mean(&times.ratios())
        );
        Ok(times)
    };
    options.arch.iter().map(on_target).collect()
}

/// What a compile does to find hazards, done again.
fn scan(object: &CodeObject, target: Target) -> Vec<Hazard> {
    let set = InstructionSet::new(target.arch(), target.arch().wave_size()).expect("it is AMD's");
    let listing = set.listing(object.code(&object.kernels()[0])).collect();
    Code::new(listing, RegisterFile::default()).scan()
}

/// Each stage is timed inside whole compiles, and so finds the processor's caches as LLVM has left them.
pub fn split(options: &Options, llvm: &Compiler) -> anyhow::Result<()> {
    table(
        "Our stages. Build is from the settings to verified IR, and the share is that of all before LLVM. LLVM's time includes the scan",
        &[
            "Target",
            "Kernel",
            "Build, µs",
            "Passes, µs",
            "Lower, µs",
            "LLVM, ms",
            "Link, µs",
            "Share",
            "Hazard scan, µs",
            "Its share",
        ],
    );
    for &target in &options.arch {
        let flavor = llvm.flavor(target)?;
        for case in options.cases() {
            let once = |_| {
                let (kernel, building) = timed(|| build(case, target));
                let (kernel, passes) = timed(|| kernel.map(|kernel| kernel.optimize()));
                let (text, lowering) = timed(|| kernel.map(|kernel| llvm_ir(&kernel, &flavor)));
                let (object, generating) = timed(|| anyhow::Ok(llvm.relocatable(&text?, target)?));
                let (linked, linking) =
                    timed(|| anyhow::Ok(link(&object?).and_then(CodeObject::parse)?));
                let linked = linked?;
                let (_, scanning) = timed(|| scan(&linked, target));
                Ok([building, passes, lowering, generating, linking, scanning])
            };
            let runs = (0..=options.repeats)
                .map(once)
                .collect::<anyhow::Result<Vec<_>>>()?;
            let stages: [f64; 6] = std::array::from_fn(|stage| {
                median(runs[1..].iter().map(|run| run[stage]).collect())
            });
            let whole: f64 = stages[..5].iter().sum();
            let [share, scan_share] =
                [stages[..3].iter().sum(), stages[5]].map(|ms: f64| 100.0 * ms / whole);
            let ([building, passes, lowering, _, linking, scanning], name) =
                (stages.map(|ms| ms * 1e3), case.name);
            println!(
                "| {target} | {name} | {building:.0} | {passes:.0} | {lowering:.0} | {:.1} | {linking:.0} | {share:.1}% | {scanning:.0} | {scan_share:.1}% |",
                stages[3]
            );
        }
    }
    Ok(())
}

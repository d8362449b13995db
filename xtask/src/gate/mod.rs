//! The gate on emitted code: its bytes, and its registers, LDS and instructions.

mod case;
mod cost;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use rayon::prelude::*;
use rocke_arch::{Flavor, Vendor, known_arches};
use rocke_runtime::{Compiler, Environment};
use xshell::{Shell, cmd};

use self::case::{Case, Emission};
use self::cost::Record;

const DIGESTS: &str = "tests/gate.txt";
const COSTS: &str = "tests/gate-costs.txt";
/// One change tends to touch hundreds of cases in the same way.
const DIFFS_SHOWN: usize = 3;

/// Checks that every case emits the bytes that were last blessed, and that they compile to the recorded costs.
#[derive(clap::Args)]
pub struct Gate {
    /// Records what is emitted now as right.
    #[arg(long)]
    bless: bool,
    /// Takes only the cases whose name, such as `softmax()/gfx942/llvm22`, contains this.
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    only: String,
    /// Prints the digests or the text, and checks nothing.
    #[arg(long, value_parser = ["digests", "text"], conflicts_with = "bless")]
    print: Option<String>,
}

type Digests = BTreeMap<String, String>;

fn digests(emissions: &[Emission]) -> Digests {
    let digest = |text: &str| blake3::hash(text.as_bytes()).to_hex()[..16].to_owned();
    emissions
        .iter()
        .map(|emission| (emission.name.clone(), digest(&emission.text)))
        .collect()
}

fn format(digests: &Digests) -> String {
    digests
        .iter()
        .map(|(name, digest)| format!("{digest} {name}\n"))
        .collect()
}

fn parse(text: &str) -> Digests {
    text.lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(digest, name)| (name.into(), digest.into()))
        .collect()
}

/// The names that are in only one of them, or have different digests.
fn differences<'a>(a: &'a Digests, b: &'a Digests) -> Vec<&'a str> {
    let names: BTreeSet<_> = a.keys().chain(b.keys()).collect();
    names
        .into_iter()
        .filter(|&name| a.get(name) != b.get(name))
        .map(String::as_str)
        .collect()
}

impl Gate {
    pub fn run(&self, shell: &Shell) -> anyhow::Result<()> {
        let only = &self.only;
        let cases: Vec<_> = case::all()
            .filter(|case| case.dialects().iter().any(|(name, _)| name.contains(only)))
            .collect();
        ensure!(
            !cases.is_empty(),
            "no case's name contains `{only}`; the names are in {DIGESTS}"
        );
        let emit = |through_text| {
            let all = cases
                .par_iter()
                .map(|case| case.emit(through_text))
                .collect::<Result<Vec<_>, _>>()?;
            anyhow::Ok(
                all.into_iter()
                    .flatten()
                    .filter(|emission| emission.name.contains(only))
                    .collect::<Vec<_>>(),
            )
        };
        let emissions = emit(false)?;
        let current = digests(&emissions);
        if let Some(what) = &self.print {
            let text = || {
                emissions
                    .iter()
                    .map(|emission| emission.text.as_str())
                    .collect()
            };
            print!(
                "{}",
                if what == "text" {
                    text()
                } else {
                    format(&current)
                }
            );
            return Ok(());
        }

        let this = std::env::current_exe()?;
        let second_process =
            parse(&cmd!(shell, "{this} gate --print digests --only={only}").read()?);
        for (way, other) in [
            ("after a trip through the text form", digests(&emit(true)?)),
            ("in a second process", second_process),
        ] {
            let unstable = differences(&current, &other);
            ensure!(
                unstable.is_empty(),
                "these cases emit other bytes {way}:\n  {}",
                unstable.join("\n  ")
            );
        }
        let costs = compile(&cases)?;
        let changed_costs = self.compare_costs(shell, &cases, costs)?;

        let stored = if shell.path_exists(DIGESTS) {
            parse(&shell.read_file(DIGESTS)?)
        } else {
            Digests::new()
        };
        let (blessed, mut others): (Digests, Digests) = stored
            .into_iter()
            .partition(|(name, _)| name.contains(only));
        let changed = differences(&current, &blessed);
        if self.bless {
            println!(
                "gate: blessed {} cases, of which {} changed",
                current.len(),
                changed.len()
            );
            others.extend(current.clone());
            return Ok(shell.write_file(DIGESTS, format(&others))?);
        }
        if changed.is_empty() {
            ensure!(
                changed_costs == 0,
                "{changed_costs} kernels differ from {COSTS}; if that is meant, run `cargo xtask gate --bless`"
            );
            println!(
                "gate: {} cases match, from the builder, through the text form and in a second process",
                current.len()
            );
            return Ok(());
        }
        let altered = emissions
            .iter()
            .filter(|new| changed.contains(&&*new.name) && blessed.contains_key(&new.name));
        for emission in altered.take(DIFFS_SHOWN) {
            eprintln!(
                "{}",
                diff(shell, emission)
                    .unwrap_or_else(|error| format!("no diff can be shown: {error:#}"))
            );
        }
        bail!(
            "these cases differ from {DIGESTS}:\n  {}\nif that is meant, run `cargo xtask gate --bless`",
            changed.join("\n  ")
        )
    }

    /// Prints each kernel whose costs differ from the record, and gives their number. With `--bless` it records them.
    fn compare_costs(
        &self,
        shell: &Shell,
        cases: &[Case],
        current: Record,
    ) -> anyhow::Result<usize> {
        let stored = Record::parse(&shell.read_file(COSTS).unwrap_or_default());
        if stored.compiler != current.compiler && !stored.lines.is_empty() {
            println!(
                "gate: costs are not compared, as {COSTS} is for {}; to start anew, delete it and bless",
                stored.compiler
            );
            return Ok(0);
        }
        let names: BTreeSet<_> = cases.iter().map(Case::name).collect();
        let is_taken = |launch: &str| {
            self.only.is_empty()
                || launch
                    .rsplit_once('/')
                    .is_some_and(|(case, _)| names.contains(case))
        };
        let (blessed, mut others): (BTreeMap<_, _>, BTreeMap<_, _>) = stored
            .lines
            .into_iter()
            .partition(|(launch, _)| is_taken(launch));
        let changed = differences(&current.lines, &blessed);
        for &launch in &changed {
            let [old, new] = [&blessed, &current.lines]
                .map(|it| it.get(launch).map_or("nothing", String::as_str));
            println!("{launch}\n  - {old}\n  + {new}");
        }
        let count = changed.len();
        if self.bless {
            others.extend(current.lines);
            shell.write_file(
                COSTS,
                Record {
                    lines: others,
                    ..current
                }
                .to_string(),
            )?;
        }
        Ok(count)
    }
}

/// Stable bytes can be stably wrong, so they must also get through a real compiler.
fn compile(cases: &[Case]) -> anyhow::Result<Record> {
    let compiler = Compiler::new(Environment::current());
    let outcomes: Vec<_> = cases.par_iter().map(|case| case.costs(&compiler)).collect();
    let mut lines = BTreeMap::new();
    let mut faults = Vec::new();
    for (case, outcome) in cases.iter().zip(outcomes) {
        match outcome {
            Ok(costs) => {
                let line =
                    |(launch, cost)| (format!("{}/{launch}", case.name()), format!("{cost}"));
                lines.extend(costs.iter().enumerate().map(line));
            }
            Err(error) => faults.push(format!("{}: {error:#}", case.name())),
        }
    }
    ensure!(
        faults.is_empty(),
        "these cases do not compile cleanly:\n  {}",
        faults.join("\n  ")
    );

    let mut compiled = BTreeMap::<_, usize>::new();
    for case in cases
        .iter()
        .filter(|case| case.arch.vendor() == Vendor::Amd)
    {
        let target = case.arch.into();
        *compiled
            .entry((
                compiler.backend(target)?.name().to_owned(),
                compiler.flavor(target)?.to_string(),
            ))
            .or_default() += 1;
    }
    for ((backend, flavor), count) in &compiled {
        println!("gate: compiled and linked {count} cases with {backend}, in the flavor {flavor}");
    }
    let presets = Flavor::PRESETS
        .map(|(name, _)| name)
        .into_iter()
        .chain(["ptx"]);
    let hashed: Vec<_> = presets
        .filter(|name| compiled.keys().all(|(_, flavor)| flavor != name))
        .collect();
    println!("gate: only hashed {}", hashed.join(", "));

    // The record names a compiler even when only PTX was asked for.
    let amd = known_arches()
        .iter()
        .filter(|arch| arch.vendor() == Vendor::Amd);
    let backends = amd.map(|&arch| Ok(compiler.backend(arch.into())?.name().to_owned()));
    let backends = backends.collect::<anyhow::Result<BTreeSet<_>>>()?;
    Ok(Record {
        compiler: Vec::from_iter(backends).join(", "),
        lines,
    })
}

/// Builds the commit that last touched the digests, and compares what it emits.
fn diff(shell: &Shell, new: &Emission) -> anyhow::Result<String> {
    let commit = cmd!(shell, "git log -1 --format=%h -- {DIGESTS}").read()?;
    let folder = shell.create_dir("target/gate")?;
    let (source, archive) = (folder.join(&commit), folder.join("source.tar"));
    if !source.exists() {
        cmd!(
            shell,
            "git archive --prefix={commit}/ --output {archive} {commit}"
        )
        .quiet()
        .run()?;
        // With today's times on the files, cargo does not mistake another commit's build for this one's.
        cmd!(
            shell,
            "tar --extract --touch --file {archive} --directory {folder}"
        )
        .quiet()
        .run()?;
    }
    let (_inside, name) = (shell.push_dir(source), &new.name);
    let old = cmd!(shell, "cargo xtask gate --print text --only={name}")
        .env("CARGO_TARGET_DIR", folder.join("build"))
        .read()?;
    let diff = similar::TextDiff::from_lines(old.trim_end(), new.text.trim_end());
    Ok(diff
        .unified_diff()
        .header(&format!("{name} at {commit}"), &format!("{name} now"))
        .to_string())
}

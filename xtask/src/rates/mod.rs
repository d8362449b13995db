//! Derives the constants with which GEMM's dispatch ranks its choices on each AMD GPU.
//!
//! The timing model estimates the likeliest choices for products of random sizes. With `error = ln(cost / estimate)`:
//!
//! ```text
//! minimise  Σ huber(error − its product's mean)  +  SCALE² · Σ huber(that mean)  +  PRIOR² · Σ ln(constant / its last value)²
//! ```
//!
//! Only the first sum bears on which choice wins. The second keeps the constants in real units.

mod problems;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Context;
use rayon::prelude::*;
use rocke::tune::{self, Outcome};
use rocke::{Device, Engine};
use rocke_kernels::{Config, Gemm, GemmConfig, GemmRates, GemmWork, Machine};
use rocke_timing::{Gpu, gpu};
use xshell::Shell;

use crate::least_squares::{huber, minimise};

const TABLES: &str = "crates/rocke-kernels/src/ops/gemm/cost/amd_tables.rs";

/// How many choices are estimated for each product: those that the constants as they are rank first.
const CHOICES: usize = 12;
/// No tile gives more of them than this, so that others have their chance.
const CHOICES_OF_A_TILE: usize = 2;
/// A choice counts as good if its time is at most this many times the best.
const NEAR: f64 = 1.05;

const HUBER: f64 = 0.04;
const SCALE: f64 = 0.5;
const PRIOR: f64 = 0.06;
const PROBE: f64 = 0.02;
const ITERATIONS: usize = 40;

/// Fits the constants of GEMM's dispatch to the timing model, for each AMD GPU, and writes their tables.
#[derive(clap::Args)]
pub struct Rates {
    /// Takes only the GPUs whose name contains this. The others keep their tables.
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    only: String,
    /// How many products are drawn for each. Every fourth is left out of the fit, and only reports its quality.
    #[arg(long, default_value_t = 80)]
    products: usize,
    /// The seed of their sizes.
    #[arg(long, default_value_t = 19)]
    seed: u64,
    /// Keeps the estimates in this file, and reuses those that it has. Delete it when a kernel changes.
    #[arg(long, value_name = "FILE")]
    estimates: Option<PathBuf>,
}

/// Microseconds, or none for a choice that spills.
type Estimates = BTreeMap<String, Option<f64>>;

/// One product's choices, each with its estimate in cycles of the peak clock.
type Trials = Vec<(GemmWork, f64)>;

impl Rates {
    pub fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let mut estimates: Estimates = match self.estimates.as_ref().filter(|it| it.exists()) {
            Some(file) => serde_json::from_str(&shell.read_file(file)?)?,
            None => Estimates::new(),
        };
        let mut tables = String::from(
            "//! Each AMD GPU's constants, which `cargo xtask rates` derives from the timing model and writes here.\n\n\
             use super::GemmRates;\n",
        );
        for gpu in gpu::ALL {
            let machine = Machine {
                arch: gpu.arch(),
                compute_units: gpu.compute_units,
            };
            let mut rates = *GemmRates::of(machine).context("it is an AMD GPU")?;
            if gpu.name.contains(&self.only) {
                rates = self.derive(gpu, machine, rates, &mut estimates)?;
                if let Some(file) = &self.estimates {
                    shell.write_file(file, serde_json::to_string_pretty(&estimates)?)?;
                }
            }
            write_table(&mut tables, gpu, rates)?;
        }
        Ok(shell.write_file(TABLES, tables)?)
    }

    fn derive(
        &self,
        gpu: &Gpu,
        machine: Machine,
        old: GemmRates,
        estimates: &mut Estimates,
    ) -> anyhow::Result<GemmRates> {
        let device = Device::open(Some(&format!("emu:{}", gpu.processor)))?
            .with_compute_units(gpu.compute_units)?;
        let engine = Engine::new();
        let [mut fitted, mut left_out] = [Vec::new(), Vec::new()];
        for (number, (name, gemm)) in problems::draw(machine.arch, self.seed, self.products)?
            .iter()
            .enumerate()
        {
            let estimate = |(config, work): (GemmConfig, GemmWork)| {
                let tuning = config.to_tuning();
                let key = format!("{} {name} {tuning}", gpu.name);
                let microseconds = match estimates.get(&key) {
                    Some(&known) => known,
                    None => match tune::estimate(&engine, &device, gemm, &tuning)
                        .with_context(|| key.clone())?
                        .outcome
                    {
                        Outcome::Microseconds(microseconds) => Some(microseconds),
                        _ => None,
                    },
                };
                anyhow::Ok((key, work, microseconds))
            };
            let found: Vec<_> = likeliest(gemm, machine, &old)
                .into_par_iter()
                .map(estimate)
                .collect::<Result<_, _>>()?;
            let mut trials = Trials::new();
            for (key, work, microseconds) in found {
                estimates.insert(key, microseconds);
                trials.extend(microseconds.map(|it| (work, it * 1e3 * gpu.power.peak_ghz)));
            }
            if number % 4 == 3 {
                &mut left_out
            } else {
                &mut fitted
            }
            .push(trials);
        }

        let new = fit(old, &fitted);
        println!("{}", gpu.name);
        println!(
            "  before, on all: {}",
            quality(&old, &[&fitted[..], &left_out].concat())
        );
        println!("  fitted:         {}", quality(&new, &fitted));
        println!("  left out:       {}", quality(&new, &left_out));
        Ok(new)
    }
}

fn likeliest(gemm: &Gemm, machine: Machine, rates: &GemmRates) -> Vec<(GemmConfig, GemmWork)> {
    let mut choices = gemm.choices(machine);
    choices.sort_by(|a, b| rates.cycles(&a.1).total_cmp(&rates.cycles(&b.1)));
    let mut taken: Vec<(GemmConfig, GemmWork)> = Vec::new();
    for choice in choices {
        let alike = Vec::from_iter(taken.iter().filter(|it| it.0.tile == choice.0.tile));
        if taken.len() < CHOICES
            && alike.len() < CHOICES_OF_A_TILE
            && alike.iter().all(|it| it.0 != choice.0)
        {
            taken.push(choice);
        }
    }
    taken
}

fn fit(old: GemmRates, products: &[Trials]) -> GemmRates {
    let scaled = |logs: &[f64]| {
        let mut rates = old;
        for ((_, constant), log) in rates.constants().into_iter().zip(logs) {
            *constant *= log.exp();
        }
        rates
    };
    let residuals = |logs: &[f64]| {
        let rates = scaled(logs);
        let mut residuals = Vec::from_iter(logs.iter().map(|log| PRIOR * log));
        for trials in products {
            let errors = Vec::from_iter(
                trials
                    .iter()
                    .map(|(work, cycles)| (rates.cycles(work) / cycles).ln()),
            );
            let mean = errors.iter().sum::<f64>() / errors.len() as f64;
            residuals.extend(errors.iter().map(|error| huber(error - mean, HUBER)));
            residuals.push(SCALE * huber(mean, HUBER));
        }
        residuals
    };
    let unchanged = vec![0.0; old.clone().constants().len()];
    scaled(&minimise(unchanged, PROBE, ITERATIONS, residuals))
}

/// How the choice that `rates` rank first compares with the best.
fn quality(rates: &GemmRates, products: &[Trials]) -> String {
    let regret = |trials: &Trials| {
        let chosen = trials
            .iter()
            .min_by(|a, b| rates.cycles(&a.0).total_cmp(&rates.cycles(&b.0)))?;
        Some(chosen.1 / trials.iter().map(|it| it.1).reduce(f64::min)?)
    };
    let regrets = Vec::from_iter(products.iter().filter_map(regret));
    format!(
        "{} of {} are within {:.0}% of the best choice, and the worst takes {:.2} times as long",
        regrets.iter().filter(|&&it| it <= NEAR).count(),
        regrets.len(),
        100.0 * (NEAR - 1.0),
        regrets.iter().copied().fold(1.0, f64::max),
    )
}

fn write_table(tables: &mut String, gpu: &Gpu, mut rates: GemmRates) -> anyhow::Result<()> {
    writeln!(
        tables,
        "\npub(super) const {}: GemmRates = GemmRates {{",
        gpu.name.replace(' ', "_")
    )?;
    for (name, constant) in rates.constants() {
        let rounded: f64 = format!("{constant:.2e}").parse()?;
        writeln!(tables, "    {name}: {rounded:?},")?;
    }
    Ok(writeln!(tables, "}};")?)
}

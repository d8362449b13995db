//! Holds the timing model to times that AMD measured for aiter's kernels, and fits its constants to them.

mod cases;
mod chart;
mod fit;
mod ranking;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rayon::prelude::*;
use rocke_timing::Estimate;
use xshell::Shell;

use self::cases::{Case, Half};

/// The error is also given for the rows that take longer than this, in which the launch is a small part.
const LONG_MICROSECONDS: f64 = 50.0;

/// Prints the timing model's estimates against the times that AMD measured for aiter's kernels.
#[derive(clap::Args)]
pub struct Timing {
    /// A checkout of ROCm/aiter at e4048607, of which the code objects under `hsa/` are used.
    aiter: PathBuf,
    /// The folder with `aiter-gemm.csv` and `aiter-attention.csv`.
    #[arg(long, value_name = "FOLDER", default_value = "../shared/amd-timings")]
    times: PathBuf,
    /// Takes only these cases. Work on the model with `fitted` alone.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "fitted,left-out,attention"
    )]
    cases: Vec<Half>,
    /// Takes only the cases whose GPU or code object contains this.
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// Takes one case in so many.
    #[arg(long, value_name = "N", default_value = "1")]
    every: std::num::NonZeroUsize,
    /// Prints each case, and not only each code object's summary.
    #[arg(long)]
    each: bool,
    /// Draws estimated against measured in this SVG file.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Instead, checks that aiter's choice of kernel for each shape is also nearly the model's.
    #[arg(long, conflicts_with = "chart")]
    ranking: bool,
    /// Instead, fits the constants to the `fitted` cases, and prints them.
    #[arg(long, conflicts_with_all = ["chart", "ranking", "cases"])]
    fit: bool,
    /// Fits to each half of those in turn, and prints the error on the other.
    #[arg(long, requires = "fit")]
    cross_validate: bool,
}

/// A case, and what the model makes of it.
struct Outcome<'a> {
    case: &'a Case,
    microseconds: f64,
    remark: String,
}

impl Outcome<'_> {
    fn ratio(&self) -> f64 {
        self.microseconds / self.case.microseconds
    }
}

impl Timing {
    pub fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let mut cases = cases::read(&shell.current_dir().join(&self.times))?;
        let halves = if self.fit {
            &[Half::Fitted][..]
        } else {
            &self.cases
        };
        cases.retain(|it| {
            halves.contains(&it.half)
                && format!("{} {}", it.gpu.name, it.object).contains(&self.only)
        });
        let cases = Vec::from_iter(cases.into_iter().step_by(self.every.get()));
        let aiter = rocke_aiter::Aiter::open(&self.aiter)?;
        if self.fit {
            return fit::run(&aiter, &cases, self.cross_validate);
        }
        if self.ranking {
            return ranking::run(&aiter, &cases, self.each);
        }

        let outcome = |case| {
            let Case {
                object,
                problem,
                gpu,
                ..
            }: &Case = case;
            let estimate = aiter.estimate(object, *problem, gpu)?;
            Ok(Outcome {
                case,
                microseconds: estimate.microseconds(),
                remark: remark(&estimate),
            })
        };
        let outcomes: Vec<_> = cases
            .par_iter()
            .map(outcome)
            .collect::<anyhow::Result<_>>()?;
        if self.each {
            print_each(&outcomes);
        }
        summarise(&outcomes, |it| {
            vec![format!(
                "{}, {}, {}",
                it.half,
                it.gpu.name,
                it.object_name()
            )]
        });
        summarise(&outcomes, |it| {
            let mut groups = vec![format!("{}, {}", it.half, it.gpu.name)];
            if it.half != Half::Attention {
                groups.push(format!("{}, all", it.half));
                groups.extend(
                    (it.microseconds > LONG_MICROSECONDS)
                        .then(|| format!("{}, above {LONG_MICROSECONDS} µs", it.half)),
                );
            }
            groups
        });
        self.chart.map_or(Ok(()), |file| {
            Ok(shell.write_file(file, chart::scatter(&outcomes))?)
        })
    }
}

fn remark(estimate: &Estimate) -> String {
    let busiest = estimate.utilisation.iter().filter(|it| it.1 > 0.2);
    let busiest = Vec::from_iter(
        busiest.map(|(resource, share)| format!("{resource} {:.0}%", 100.0 * share)),
    );
    format!(
        "{:.2} | {:.2} | {} | {}",
        estimate.rounds,
        estimate.ghz,
        estimate.bound,
        busiest.join(", ")
    )
}

fn print_each(outcomes: &[Outcome]) {
    println!(
        "\n| GPU | Code object | Problem | Measured, µs | Estimated, µs | Ratio | Rounds | GHz | Bound by | Busy |"
    );
    println!("|---|---|---|--:|--:|--:|--:|--:|---|---|");
    for outcome @ Outcome {
        case,
        microseconds,
        remark,
    } in outcomes
    {
        println!(
            "| {} | {} | {} | {:.1} | {microseconds:.1} | {:.2} | {remark} |",
            case.gpu.name,
            case.object_name(),
            case.problem,
            case.microseconds,
            outcome.ratio()
        );
    }
}

/// One row for each of the groups that the cases are in.
fn summarise(outcomes: &[Outcome], groups_of: impl Fn(&Case) -> Vec<String>) {
    let mut groups = BTreeMap::<_, Vec<f64>>::new();
    for outcome in outcomes {
        for group in groups_of(outcome.case) {
            groups.entry(group).or_default().push(outcome.ratio());
        }
    }
    println!(
        "\n| Cases | Rows | Median error | 90th percentile | Median of estimated / measured |\n|---|--:|--:|--:|--:|"
    );
    for (group, ratios) in groups {
        println!("| {group} | {} |", errors(&ratios));
    }
}

/// The cells of a summary, from the ratios of estimated to measured.
fn errors(ratios: &[f64]) -> String {
    let percentile = |mut values: Vec<f64>, percent: usize| {
        values.sort_by(f64::total_cmp);
        values[(values.len() * percent).div_ceil(100) - 1]
    };
    let error =
        |percent| 100.0 * percentile(ratios.iter().map(|it| (it - 1.0).abs()).collect(), percent);
    format!(
        "{} | {:.1}% | {:.1}% | {:.2}",
        ratios.len(),
        error(50),
        error(90),
        percentile(ratios.to_vec(), 50)
    )
}

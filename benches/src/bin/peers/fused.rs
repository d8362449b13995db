//! The fused kernels' times beside PyTorch's, and their mean over the shapes that chose no default.

use std::fmt::Write;

use anyhow::Context;
use rocke_benches::GpuCase;
use serde_json::Value;

use crate::report::geometric_mean;

/// A Markdown table, from the JSON lines of the `gpu` benchmark and of `peers/torch_peer.py`.
pub fn comparison(cases: &[GpuCase], ours: &str, theirs: &str) -> anyhow::Result<String> {
    let mut table =
        "| Case | Held out | rocKE, µs | Share of copy | Eager, µs | `torch.compile`, µs | Speed-up |\n"
            .to_owned();
    writeln!(table, "|{}", "---|".repeat(7))?;
    let mut held_out = Vec::new();
    for case in cases {
        let our_us =
            field(ours, case, "us").with_context(|| format!("rocKE has no time for {case}"))?;
        let share = field(ours, case, "percent_of_copy").unwrap_or(f64::NAN);
        let eager_us = field(theirs, case, "eager_us")
            .with_context(|| format!("PyTorch has no time for {case}"))?;
        let compiled_us = field(theirs, case, "compiled_us");
        let speed_up = eager_us.min(compiled_us.unwrap_or(f64::INFINITY)) / our_us;

        let compiled = compiled_us.map(|us| us.to_string()).unwrap_or_default();
        let mark = if case.is_held_out { "yes" } else { "no" };
        writeln!(
            table,
            "| {case} | {mark} | {our_us} | {share:.0}% | {eager_us} | {compiled} | {speed_up:.2} |"
        )?;
        held_out.extend(case.is_held_out.then_some(speed_up));
    }
    writeln!(
        table,
        "\nOver the {} held-out cases, against the faster of eager and `torch.compile`: a geometric mean of {:.2}, from \
         {:.2} to {:.2}. rocKE is slower in {}.",
        held_out.len(),
        geometric_mean(&held_out),
        held_out.iter().copied().fold(f64::INFINITY, f64::min),
        held_out.iter().copied().fold(0.0, f64::max),
        held_out.iter().filter(|&&speed_up| speed_up < 1.0).count(),
    )?;
    Ok(table)
}

fn field(lines: &str, case: &GpuCase, name: &str) -> Option<f64> {
    let mut reports = lines.lines().filter_map(|line| line.parse::<Value>().ok());
    reports.find(|it| it["case"] == case.workload && it["shape"] == Value::from(&case.shape[..]))?
        [name]
        .as_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_is_over_held_out_shapes_against_the_faster_peer() {
        let cases = [(1, true), (2, true), (3, false)].map(|(size, is_held_out)| GpuCase {
            workload: "w",
            shape: vec![size],
            is_held_out,
        });
        let lines = |fields: [&str; 3]| {
            (1..)
                .zip(fields)
                .map(|(size, it)| format!(r#"{{"case": "w", "shape": [{size}], {it}}}"#))
                .collect::<Vec<_>>()
                .join("\n")
        };
        let ours = lines([r#""us": 10"#; 3]);
        let theirs = lines([
            r#""eager_us": 5, "compiled_us": 90"#,
            r#""eager_us": 90, "compiled_us": 80"#,
            r#""eager_us": 990"#,
        ]);
        let table = comparison(&cases, &ours, &theirs).unwrap();
        assert!(
            table.contains("mean of 2.00, from 0.50 to 8.00. rocKE is slower in 1."),
            "{table}"
        );
        // A case that failed may not drop out of the mean.
        assert!(comparison(&cases, "", &theirs).is_err());
    }
}

//! Statistics and tables.

use std::time::Instant;

/// Starts a Markdown table. Rows are printed as they are measured.
pub fn table(title: &str, columns: &[&str]) {
    println!(
        "\n{title}\n\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// What `work` gives, and the milliseconds that it took.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64() * 1e3)
}

/// The median milliseconds of `work`, after one run to warm up.
pub fn median_ms<T>(
    repeats: u32,
    mut work: impl FnMut() -> anyhow::Result<T>,
) -> anyhow::Result<f64> {
    work()?;
    let once = |_| {
        let (outcome, ms) = timed(&mut work);
        outcome.map(|_| ms)
    };
    Ok(median((0..repeats).map(once).collect::<Result<_, _>>()?))
}

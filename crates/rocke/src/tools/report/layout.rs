//! How reports write numbers and tables.

use std::fmt;

/// Rows that display with their columns lined up.
#[derive(Debug)]
pub struct Table<const N: usize>(pub Vec<[String; N]>);

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; N] = std::array::from_fn(|column| {
            self.0
                .iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        });
        self.0.iter().try_for_each(|row| {
            let cells: Vec<_> = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}"))
                .collect();
            writeln!(out, "{}", cells.join("  ").trim_end())
        })
    }
}

pub(super) fn table<const N: usize>(
    out: &mut fmt::Formatter<'_>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> fmt::Result {
    write!(out, "{}", Table(rows.into_iter().collect()))
}

/// `1 launch`, `2 launches`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// A number of bytes as people read it, such as `1.5 MiB`.
pub(super) fn bytes(count: u64) -> String {
    let power = count.max(1).ilog(1024).min(4);
    let scaled = format!("{:.1}", count as f64 / 1024f64.powi(power as i32));
    format!(
        "{} {}",
        scaled.trim_end_matches(".0"),
        ["B", "KiB", "MiB", "GiB", "TiB"][power as usize]
    )
}

/// Named counts as a JSON object, with keys in snake case.
pub(super) fn counts<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> serde_json::Value {
    counts
        .into_iter()
        .map(|(name, count)| (name.to_lowercase().replace(' ', "_"), count))
        .collect()
}

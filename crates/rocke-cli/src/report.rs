//! What the commands' reports share.

use std::io::{self, ErrorKind, Write};

/// Standard output, which discards what follows once its reader has left. A command that is piped into `head`
/// therefore still finishes its work, and its status still tells how that went.
pub struct Stdout;

fn unless_closed<T>(result: io::Result<T>, discarded: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(discarded),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))),
        written => written,
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

/// Says something on standard error that is no part of the report.
pub fn note(message: &str) {
    // A note that nobody reads is no reason to fail.
    let _ = writeln!(io::stderr(), "note: {message}");
}

/// `1 launch`, `2 launches`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Writes a report for `--json`.
pub fn json(out: &mut dyn Write, report: &serde_json::Value) -> anyhow::Result<()> {
    Ok(writeln!(out, "{report:#}")?)
}

/// Writes rows with their columns lined up.
pub fn table<const N: usize>(
    out: &mut dyn Write,
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in rows {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}

/// A number of bytes as people read it, such as `1.5 MiB`.
pub fn bytes(count: u64) -> String {
    let power = count.max(1).ilog(1024).min(4);
    let scaled = format!("{:.1}", count as f64 / 1024f64.powi(power as i32));
    format!("{} {}", scaled.trim_end_matches(".0"), ["B", "KiB", "MiB", "GiB", "TiB"][power as usize])
}

/// Named counts as a JSON object, with keys in snake case.
pub fn counts<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> serde_json::Value {
    counts.into_iter().map(|(name, count)| (name.to_lowercase().replace(' ', "_"), count)).collect()
}

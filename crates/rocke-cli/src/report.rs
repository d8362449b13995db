//! What the commands' reports share.

use std::io::{self, ErrorKind, Write};

pub use rocke::report::counted;
use rocke::report::{Report, Table};

/// Standard output, which discards what follows once its reader has left. A command that is piped
/// into `head` therefore still finishes its work, and its status still tells how that went.
pub struct Stdout;

fn unless_closed<T>(result: io::Result<T>, discarded: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(discarded),
        Err(error) => Err(io::Error::new(
            error.kind(),
            format!("cannot write to standard output: {error}"),
        )),
        written => written,
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        crate::progress::clear();
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

/// Says something on standard error that is no part of the report.
pub fn note(message: &str) {
    remark("note", message);
}

/// Shows one of the library's warnings, clear of the progress bar.
pub fn warn(warning: &rocke::Warning) {
    remark("warning", &warning.to_string());
}

fn remark(kind: &str, message: &str) {
    crate::progress::clear();
    // A remark that nobody reads is no reason to fail.
    let _ = writeln!(io::stderr(), "{kind}: {message}");
}

/// Writes a report for `--json`.
pub fn json(out: &mut dyn Write, report: &serde_json::Value) -> anyhow::Result<()> {
    Ok(writeln!(out, "{report:#}")?)
}

/// Writes a report as text, or for `--json`.
pub fn print(out: &mut dyn Write, report: &dyn Report, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        json(out, &report.json())
    } else {
        Ok(write!(out, "{report}")?)
    }
}

/// Writes rows with their columns lined up.
pub fn table<const N: usize>(
    out: &mut dyn Write,
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    write!(out, "{}", Table(rows.into_iter().collect()))
}

//! The lines that a launch prints.

use std::collections::BTreeMap;
use std::fmt;

/// What one launch printed: by workgroup, then by thread, then in the order of that thread's
/// `print`s. So the order depends neither on the wave size nor on how waves were scheduled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Printout {
    /// The kernel's name.
    pub kernel: String,
    /// The first lines, up to [`MAX_BYTES`](Self::MAX_BYTES).
    pub lines: Vec<PrintedLine>,
    /// How many more there were.
    pub omitted: u64,
}

/// What one thread printed with one `print`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PrintedLine {
    /// The workgroup's position in the grid.
    pub workgroup: [u32; 3],
    /// The thread's position in its workgroup.
    pub thread: [u32; 3],
    /// The format, with the thread's values.
    pub text: String,
}

impl Printout {
    /// The most that one launch prints, counting each line with its workgroup and thread.
    pub const MAX_BYTES: usize = 1 << 20;
}

impl fmt::Display for PrintedLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "workgroup {:?}, thread {:?}: {}",
            self.workgroup, self.thread, self.text
        )
    }
}

impl fmt::Display for Printout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "`{}` printed:", self.kernel)?;
        self.lines
            .iter()
            .try_for_each(|line| writeln!(f, "{line}"))?;
        if self.omitted > 0 {
            writeln!(
                f,
                "note: {} more are left out, as a launch prints at most {} MiB\n\
                 help: print under a condition that picks a workgroup or a thread",
                self.omitted,
                Self::MAX_BYTES >> 20
            )?;
        }
        Ok(())
    }
}

/// A line's place in a [`Printout`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    workgroup: u64,
    thread: u64,
    arrival: u64,
}

/// Lines arrive wave by wave. This sorts them, and keeps as many of the first as fit the limit.
#[derive(Default)]
pub(crate) struct Collector {
    lines: BTreeMap<Rank, PrintedLine>,
    bytes: usize,
    arrived: u64,
    /// No line from here on is kept.
    first_omitted: Option<Rank>,
}

impl Collector {
    /// `workgroup` and `thread` are flat indices. A line that cannot be kept is never made.
    pub fn add(&mut self, workgroup: u64, thread: u64, line: impl FnOnce() -> PrintedLine) {
        let rank = Rank {
            workgroup,
            thread,
            arrival: self.arrived,
        };
        self.arrived += 1;
        if self.first_omitted.is_some_and(|first| rank > first) {
            return;
        }
        let size = |line: &PrintedLine| line.to_string().len() + 1;
        let line = line();
        self.bytes += size(&line);
        self.lines.insert(rank, line);
        while self.bytes > Printout::MAX_BYTES
            && let Some((rank, last)) = self.lines.pop_last()
        {
            self.bytes -= size(&last);
            self.first_omitted = Some(rank);
        }
    }

    /// Nothing, if no thread printed.
    pub fn finish(self, kernel: &str) -> Option<Printout> {
        (self.arrived > 0).then(|| Printout {
            kernel: kernel.to_owned(),
            omitted: self.arrived - self.lines.len() as u64,
            lines: self.lines.into_values().collect(),
        })
    }
}

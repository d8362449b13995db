//! Tuning files.

use std::collections::BTreeMap;
use std::path::Path;

use rocke_arch::Vendor;
use rocke_kernels::{GemmOptions, Kind, Problem, Prologue, Tuning, View};
use serde::{Deserialize, Serialize};

use crate::files::{FileError, read_json, write_json};
use crate::{Device, Engine, Result};

const VERSION: u32 = 1;

/// What a result holds for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    /// The product, its architecture and its compute units.
    pub device: String,
    /// The compiler that made the code.
    pub compiler: String,
    /// The sizes, layouts and formula.
    pub problem: String,
}

/// What became of one candidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It was right, and took this long.
    Microseconds(f64),
    /// It was wrong, faulted or hung.
    Failed(String),
}

/// The candidates that have been tried, by their text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record(BTreeMap<String, Outcome>);

/// The results of tuning, for any number of devices and problems.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tunings(BTreeMap<Key, Record>);

#[derive(Serialize, Deserialize)]
struct File<Entries> {
    version: u32,
    entries: Entries,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: Key,
    trials: Record,
}

impl Key {
    /// The key of `problem` on `device`, with the compiler that `engine` would use.
    pub fn new(engine: &Engine, device: &Device, problem: &Problem) -> Result<Key> {
        let compiler = match device.arch().vendor() {
            Vendor::Amd => engine.compiler().backend(device.target())?.name().to_owned(),
            Vendor::Nvidia => "driver".to_owned(),
        };
        let device =
            format!("{}, {}, {} compute units", device.product(), device.arch(), device.compute_units());
        Ok(Key { device, compiler, problem: describe(problem) })
    }
}

/// Written out by hand, because files that users keep depend on this text.
fn describe(Problem { kind, shape, inputs, outputs, formula, .. }: &Problem) -> String {
    let views = |first: &[&View]| describe_views(first.iter().copied().chain(inputs).chain(outputs));
    match kind {
        Kind::Pointwise => format!("pointwise {shape:?}{} {formula}", views(&[])),
        Kind::Rows { axes } => format!("rows {shape:?} axes={axes}{} {formula}", views(&[])),
        Kind::Gemm { k, a, b, options, .. } => {
            format!("gemm {shape:?} k={k}{} {formula}{}", views(&[a, b]), describe_options(options))
        }
    }
}

fn describe_views<'a>(views: impl Iterator<Item = &'a View>) -> String {
    views.map(|View { dtype, strides, align }| format!(" {dtype}{strides:?}@{align}")).collect()
}

/// A twin shows in the formula, and grouped products are not tuned.
fn describe_options(options: &GemmOptions) -> String {
    let prologues = ["a", "b"].into_iter().zip(&options.prologues).filter_map(|(side, prologue)| {
        let Prologue { formula, dtype, inputs, .. } = prologue.as_ref()?;
        Some(format!(" {side}={dtype}{} {formula}", describe_views(inputs.iter().map(|(view, _)| view))))
    });
    prologues.chain(options.is_shuffled.then(|| " shuffled".to_owned())).collect()
}

impl Record {
    /// What became of `tuning`, if it was tried.
    pub fn get(&self, tuning: &Tuning) -> Option<&Outcome> {
        self.0.get(&tuning.to_string())
    }

    /// Notes a trial.
    pub fn insert(&mut self, tuning: &Tuning, outcome: Outcome) {
        self.0.insert(tuning.to_string(), outcome);
    }

    /// The fastest candidate that was right, and its microseconds.
    pub fn best(&self) -> Option<(Tuning, f64)> {
        let timed = self.0.iter().filter_map(|(text, outcome)| match outcome {
            Outcome::Microseconds(time) => Some((text.parse().ok()?, *time)),
            Outcome::Failed(_) => None,
        });
        timed.min_by(|a, b| a.1.total_cmp(&b.1))
    }
}

impl Tunings {
    /// Reads a tuning file.
    pub fn read(path: &Path) -> Result<Tunings, FileError> {
        read_json(path, |File { version, entries }: File<serde_json::Value>| {
            if version != VERSION {
                return Err(format!(
                    "it is a tuning file of version {version}, and this rocKE reads version {VERSION}"
                ));
            }
            let entries = Vec::<Entry>::deserialize(entries).map_err(|error| error.to_string())?;
            Ok(Tunings(entries.into_iter().map(|entry| (entry.key, entry.trials)).collect()))
        })
    }

    /// Writes the file whole, or not at all.
    pub fn write(&self, path: &Path) -> Result<(), FileError> {
        let entries = self.0.iter().map(|(key, record)| Entry { key: key.clone(), trials: record.clone() });
        write_json(path, &File { version: VERSION, entries: entries.collect::<Vec<_>>() })
    }

    /// The trials for `key`, which start as none.
    pub fn record(&mut self, key: Key) -> &mut Record {
        self.0.entry(key).or_default()
    }

    /// The winner for `key`, if it was tuned.
    pub fn best(&self, key: &Key) -> Option<Tuning> {
        Some(self.0.get(key)?.best()?.0)
    }
}

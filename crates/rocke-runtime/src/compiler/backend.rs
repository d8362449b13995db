//! One compiler library: what is known about it, and the workers that run it.

use std::ffi::OsStr;
use std::path::Path;

use rocke_arch::Flavor;
use rocke_sys::protocol::{LEAN_OPTIONS, Request};

use super::CompileError;
use super::interview::{Facts, Record, interview};
use super::pool::Pool;
use super::spawn::Recipe;
use super::worker::Answer;
use crate::Library;
use crate::discovery::resolved;
use crate::store::{FileIdentity, Key, Store};

/// Variables that change which code a compiler runs, or what it writes.
const VARIABLES_THAT_MATTER: [&str; 3] = ["LD_LIBRARY_PATH", "LLVM_PATH", "AMD_COMGR_DRIVER_OPTIONS_APPEND"];

/// A compiler that loads.
#[derive(Debug)]
pub struct Backend {
    name: String,
    processors: Vec<String>,
    flavor: Flavor,
    /// The options of ours that it takes.
    pub(super) lean_options: &'static str,
    /// Stands for the compiler in cache keys.
    pub(crate) identity: String,
    pool: Pool,
    store: Store,
    record_key: Key,
}

/// What a job gave, and what the compiler logged.
pub struct Output {
    pub bytes: Vec<u8>,
    pub log: String,
}

impl Backend {
    /// Its name and version, such as `comgr 2.8` or `LLVM 22.1.2`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its library.
    pub fn path(&self) -> &Path {
        &self.pool.recipe.library
    }

    /// Whether it is comgr or LLVM.
    pub fn kind(&self) -> Library {
        self.pool.recipe.kind
    }

    /// The dialect of IR that it reads.
    pub fn flavor(&self) -> &Flavor {
        &self.flavor
    }

    /// Whether it generates code for a processor, such as `gfx950`.
    pub fn knows(&self, processor: &str) -> bool {
        self.processors.iter().any(|known| known == processor)
    }

    /// `fallback` is the flavor to assume if the compiler cannot be asked.
    pub(super) fn load(
        recipe: Recipe,
        store: &Store,
        fallback: impl FnOnce() -> Option<Flavor>,
    ) -> Result<Self, CompileError> {
        let variables = VARIABLES_THAT_MATTER.map(|name| recipe.vars.get(OsStr::new(name)));
        let question = format!("{:?} {:?} {variables:?}", recipe.kind, resolved(&recipe.library));
        let record_key = Key::of(&[b"compiler", question.as_bytes()]);
        let remembered = store
            .get_json(record_key)
            .filter(|record: &Record| record.files.iter().all(FileIdentity::is_current));
        let (record, worker) = match remembered {
            Some(record) => (record, None),
            None => {
                let (record, worker) = interview(&recipe)?;
                if record.is_lasting() {
                    store.put_json(record_key, &record);
                }
                (record, Some(worker))
            }
        };

        let unusable = |reason| CompileError::Unusable { library: recipe.library.clone(), reason };
        let Facts { version, processors, dialect, takes_lean_options } = record.facts.map_err(unusable)?;
        let asked =
            dialect.map(|(layout, buffer_size_bits)| Flavor { data_layout: layout.into(), buffer_size_bits });
        // The same library is the same compiler whichever library path found its dependencies.
        let identity = format!("{version} {:?} {:?}", record.files, &variables[1..]);
        Ok(Self {
            name: format!("{} {version}", if recipe.kind == Library::Comgr { "comgr" } else { "LLVM" }),
            processors,
            flavor: asked.or_else(fallback).ok_or_else(|| {
                unusable(
                    "neither it nor its installation says which LLVM IR it reads; set ROCKE_LLVM_FLAVOR"
                        .into(),
                )
            })?,
            lean_options: if takes_lean_options { LEAN_OPTIONS } else { "" },
            identity,
            pool: Pool::new(recipe, worker),
            store: store.clone(),
            record_key,
        })
    }

    pub(super) fn run(&self, request: &Request) -> Result<Output, CompileError> {
        let Answer { reply, log } = self.pool.ask(request).inspect_err(|error| {
            if matches!(error, CompileError::Unusable { .. } | CompileError::Spawn(_)) {
                // It no longer loads, so the next process should search again.
                self.store.remove(self.record_key);
            }
        })?;
        match reply {
            Ok(bytes) => Ok(Output { bytes, log }),
            Err(reason) => Err(CompileError::Rejected { compiler: self.name.clone(), log: log + &reason }),
        }
    }
}

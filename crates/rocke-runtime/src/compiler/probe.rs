//! Asks a compiler what it is, which processors it knows and which IR it reads.

use rocke_arch::known_arches;
use rocke_sys::protocol::{Job, LEAN_OPTIONS, Reply, Request};
use serde::{Deserialize, Serialize};

use super::CompileError;
use super::spawn::Recipe;
use super::worker::{Answer, Worker};
use crate::discovery::resolved;
use crate::store::FileIdentity;

/// What asking a library found out. It is kept on disk, so that a cache hit starts no worker.
#[derive(Serialize, Deserialize)]
pub struct Record {
    /// The library and all that it loads. The record holds while none of them changes.
    pub files: Vec<FileIdentity>,
    /// An error is the reason why the library was refused.
    pub facts: Result<Facts, String>,
}

#[derive(Serialize, Deserialize)]
pub struct Facts {
    pub version: String,
    pub processors: Vec<String>,
    /// The data layout and the width of buffer sizes, if it could be asked.
    pub dialect: Option<(String, u32)>,
    pub takes_lean_options: bool,
}

impl Record {
    /// A library that did not load may load once something is installed, and a probe that failed may work later.
    pub fn is_lasting(&self) -> bool {
        !self.files.is_empty() && !matches!(self.facts, Ok(Facts { dialect: None, .. }))
    }
}

/// Starts a worker and questions it. The worker comes back too, warm.
pub fn probe_compiler(recipe: &Recipe) -> Result<(Record, Worker), CompileError> {
    let (mut worker, hello) = Worker::start(recipe)?;
    let mut libraries = worker.libraries();
    let library = resolved(&recipe.library);
    if !libraries.contains(&library) {
        if hello.reply.is_ok() {
            libraries.push(library)
        } else {
            libraries.clear()
        }
    }
    let files = libraries
        .iter()
        .filter_map(|path| FileIdentity::of(path))
        .collect();
    let version = match hello.reply {
        Ok(version) => String::from_utf8_lossy(&version).into_owned(),
        Err(reason) => {
            return Ok((
                Record {
                    files,
                    facts: Err(reason),
                },
                worker,
            ));
        }
    };

    let text = |reply: Reply| String::from_utf8_lossy(&reply.unwrap_or_default()).into_owned();
    let Answer { reply, log: logged } =
        worker.ask(&Request::new(Job::Processors, "", &[]), recipe)?;
    let listed = text(reply);
    let words = listed.split_whitespace().chain(logged.split_whitespace());
    let processors: Vec<_> = words
        .filter(|word| word.starts_with("gfx"))
        .map(String::from)
        .collect();
    // The dialect is the same for all processors, so any will do.
    let any = known_arches()
        .iter()
        .map(|arch| arch.name())
        .find(|name| processors.iter().any(|known| known == name));
    let mut dialect = None;
    let mut takes_lean_options = true;
    if let Some(processor) = any {
        let plain = Request::new(Job::Dialect, processor, &[]);
        let lean = Request {
            options: LEAN_OPTIONS.into(),
            ..plain.clone()
        };
        let answer = match ask_unless_refused(&mut worker, &lean, recipe)? {
            Some(answer) => answer,
            None => {
                takes_lean_options = false;
                worker.ask(&plain, recipe)?
            }
        };
        dialect = dialect_of(&text(answer.reply));
    }
    Ok((
        Record {
            files,
            facts: Ok(Facts {
                version,
                processors,
                dialect,
                takes_lean_options,
            }),
        },
        worker,
    ))
}

/// The answer, or `None` if the compiler refuses the request, as comgr does by exiting on an option that it lacks.
///
/// A refusal is remembered for good, so it must not be an accident: it has to happen twice, and a worker that was
/// killed has refused nothing. Each failure leaves a fresh `worker`.
fn ask_unless_refused(
    worker: &mut Worker,
    request: &Request,
    recipe: &Recipe,
) -> Result<Option<Answer>, CompileError> {
    let mut killed = None;
    for _ in 0..2 {
        match worker.ask(request, recipe) {
            Ok(answer) if answer.reply.is_ok() => return Ok(Some(answer)),
            Err(error @ CompileError::Died { .. }) if worker.ended_by_signal() => {
                killed = Some(error)
            }
            Ok(_) | Err(CompileError::Died { .. }) => {}
            Err(error) => return Err(error),
        }
        *worker = Worker::start(recipe)?.0;
    }
    killed.map_or(Ok(None), Err)
}

fn dialect_of(module: &str) -> Option<(String, u32)> {
    let (layout, _) = module
        .split_once("target datalayout = \"")?
        .1
        .split_once('"')?;
    let declaration = module
        .lines()
        .find(|line| line.starts_with("declare") && line.contains("make.buffer.rsrc"));
    let is_wide = declaration.is_some_and(|line| line.contains(", i64"));
    Some((layout.into(), if is_wide { 64 } else { 32 }))
}

//! The engine, and compiling ahead of time.

use std::ffi::c_char;

use rocke::runtime::{Bundle, DeviceError};
use rocke::tune::Tunings;
use rocke::{Engine, Target};

use crate::boundary::{Handle, Kind, create, free, handle, optional, path, put, texts};
use crate::status::{Result, guard, invalid};
use crate::{rocke_source, rocke_status};

/// Compiles kernels, each once. It holds the cache and the compile workers.
pub struct rocke_engine(pub(crate) Engine);

impl Handle for rocke_engine {
    const KIND: Kind = Kind::Engine;
}

/// Where an engine gets its code and its choices. A null member is left out.
#[repr(C)]
pub struct rocke_engine_options {
    /// A bundle's folder. All code then comes from there, unless another build wrote it and a kernel has changed.
    pub bundle: *const c_char,
    /// A file from `rocke tune`, whose winners are used.
    pub tunings: *const c_char,
}

/// Makes an engine, with the compiler and the disk cache that the environment now leads to. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_engine_new(
    options: *const rocke_engine_options,
    out: *mut *mut rocke_engine,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        create(out, || {
            let Some(&rocke_engine_options { bundle, tunings }) = optional(options, "options")?
            else {
                return Ok(rocke_engine(Engine::new()));
            };
            let mut engine = match bundle.is_null() {
                true => Engine::new(),
                false => Engine::from_bundle(Bundle::open(path(bundle, "bundle")?)?),
            };
            if !tunings.is_null() {
                engine = engine.with_tunings(Tunings::read(path(tunings, "tunings")?)?);
            }
            Ok(rocke_engine(engine))
        })
    }
}

/// Frees an engine. Its workers end once the executables that it loaded are freed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_engine_free(engine: *mut rocke_engine) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { free(engine, "engine") }
}

/// Says how many entries the engine's tuning file has, and how many have applied to what it has loaded so far.
///
/// With no tuning file, both are 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_engine_tuning_usage(
    engine: *const rocke_engine,
    entries: *mut usize,
    applied: *mut usize,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    guard(|| unsafe {
        let usage = handle(engine, "engine")?
            .0
            .tuning_usage()
            .unwrap_or_default();
        put(entries, usage.entries)?;
        put(applied, usage.applied)
    })
}

/// Compiles a source for each target, such as "gfx942", and adds it to the bundle in `folder`.
///
/// With `general`, it adds the kernels that serve every other size and alignment too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_bundle(
    engine: *const rocke_engine,
    source: *const rocke_source,
    targets: *const *const c_char,
    target_count: usize,
    general: bool,
    folder: *const c_char,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    guard(|| unsafe {
        let (engine, source) = (handle(engine, "engine")?, handle(source, "source")?);
        let targets = texts(targets, target_count, "targets")?
            .into_iter()
            .map(parse_target);
        let targets = targets.collect::<Result<Vec<_>>>()?;
        if targets.is_empty() {
            return Err(invalid(
                "`targets` is empty, and no architecture is assumed",
            ));
        }
        engine
            .0
            .bundle(&source.0, &targets, general, path(folder, "folder")?)?;
        Ok(())
    })
}

pub(crate) fn parse_target(id: &str) -> Result<Target> {
    Ok(id.parse().map_err(DeviceError::Arch)?)
}

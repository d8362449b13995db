//! Graphs and kernels, before they are compiled.

use std::ffi::{CString, c_char};
use std::sync::LazyLock;

use rocke::fusion::families;
use rocke::{Fusion, Graph, Sizes, Source};

use crate::boundary::{self, Handle, Kind, array, create, free, texts};
use crate::rocke_status;
use crate::status::{Result, invalid};

/// Something to compile: a graph at some sizes, such as a family's, or one kernel.
pub struct rocke_source(pub(crate) Source);

impl Handle for rocke_source {
    const KIND: Kind = Kind::Source;
}

/// The value of one of a graph's named sizes.
#[repr(C)]
pub struct rocke_size {
    /// Its name, such as "M".
    pub name: *const c_char,
    /// Its value.
    pub value: u64,
}

pub(crate) unsafe fn named_sizes(sizes: *const rocke_size, count: usize) -> Result<Sizes> {
    let mut named = Sizes::new();
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        for (index, &rocke_size { name, value }) in array(sizes, count, "sizes")?.iter().enumerate()
        {
            let name = boundary::text(name, &format!("sizes[{index}].name"))?;
            if let Some(other) = named
                .insert(name.into(), value)
                .filter(|&other| other != value)
            {
                return Err(invalid(format!(
                    "`sizes` gives `{name}` two values, {other} and {value}"
                )));
            }
        }
    }
    Ok(named)
}

/// Parses and fuses a graph, from the text of a .graph file.
///
/// To load or describe it, every named size needs a value. In a bundle, typical values stand in for the others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_source_graph(
    text: *const c_char,
    sizes: *const rocke_size,
    size_count: usize,
    out: *mut *mut rocke_source,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        create(out, || {
            let graph = Graph::parse(boundary::text(text, "text")?)?;
            Ok(rocke_source(Source::graph(
                &graph,
                &named_sizes(sizes, size_count)?,
            )?))
        })
    }
}

/// Like `rocke_source_graph`, from a .graph file. It also reads a .rir kernel, which can only go in a bundle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_source_read(
    path: *const c_char,
    sizes: *const rocke_size,
    size_count: usize,
    out: *mut *mut rocke_source,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        create(out, || {
            let (path, sizes) = (
                boundary::path(path, "path")?,
                named_sizes(sizes, size_count)?,
            );
            Ok(rocke_source(Source::read(path, &sizes, Fusion::On)?))
        })
    }
}

/// Makes the graph of the family `name`, such as "gemm", from settings such as "m=64". `rocke kernels` lists them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_source_family(
    name: *const c_char,
    settings: *const *const c_char,
    setting_count: usize,
    out: *mut *mut rocke_source,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        create(out, || {
            let (name, settings) = (
                boundary::text(name, "name")?,
                texts(settings, setting_count, "settings")?,
            );
            Ok(rocke_source(Source::family(name, settings)?))
        })
    }
}

/// Frees a source.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_source_free(source: *mut rocke_source) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { free(source, "source") }
}

/// The name of a family, counting from 0, or null past the last. It lasts as long as the process.
#[unsafe(no_mangle)]
pub extern "C" fn rocke_family_name(index: usize) -> *const c_char {
    static NAMES: LazyLock<Vec<CString>> = LazyLock::new(|| {
        families()
            .iter()
            .flat_map(|family| CString::new(family.name))
            .collect()
    });
    rocke::runtime::sync::holding_off_forks(|| NAMES.get(index))
        .map_or(std::ptr::null(), |name| name.as_ptr())
}

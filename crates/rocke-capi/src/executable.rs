//! Loading and launching.

use std::sync::Arc;

use rocke::{Executable, Program, Sizes, Source};

use crate::boundary::{Handle, Kind, Lent, array, create, free, handle, put};
use crate::source::named_sizes;
use crate::status::{Result, guard, invalid};
use crate::{
    rocke_buffer, rocke_device, rocke_engine, rocke_operands, rocke_size, rocke_source,
    rocke_status, rocke_stream,
};

/// A graph at some sizes, such as a family's, ready to launch on one device.
pub struct rocke_executable {
    executable: Arc<Executable>,
    /// A graph's, which has the kernels that its other sizes share.
    program: Option<Arc<Program>>,
    operands: rocke_operands,
    _lent: Lent,
}

impl Handle for rocke_executable {
    const KIND: Kind = Kind::Executable;
}

impl rocke_executable {
    fn new(executable: Arc<Executable>, program: Option<Arc<Program>>) -> Self {
        let mut lent = Lent::default();
        let operands = rocke_operands::new(
            executable.inputs(),
            executable.outputs(),
            executable.updates(),
            &mut lent,
        );
        Self {
            executable,
            program,
            operands,
            _lent: lent,
        }
    }

    fn of_graph(program: Arc<Program>, sizes: &Sizes) -> Result<Self> {
        let executable = program.at(sizes)?;
        executable.plan()?;
        Ok(Self::new(executable, Some(program)))
    }
}

/// Compiles a graph for a device, and loads it there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_load(
    engine: *const rocke_engine,
    source: *const rocke_source,
    device: *const rocke_device,
    out: *mut *mut rocke_executable,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        create(out, || {
            let (engine, source) = (&handle(engine, "engine")?.0, &handle(source, "source")?.0);
            let device = &handle(device, "device")?.device;
            match source {
                Source::Graph(graph) if graph.assumed.is_empty() && graph.family.is_none() => {
                    let program = engine.program_with(graph.schedule.clone(), device, None)?;
                    rocke_executable::of_graph(program.into(), &graph.sizes)
                }
                _ => Ok(rocke_executable::new(
                    engine.executable(source, device)?.into(),
                    None,
                )),
            }
        })
    }
}

/// Makes another executable of the same graph, given all its sizes anew.
///
/// The two share their kernels, so this compiles and loads only for a class of sizes that is new.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_executable_resize(
    executable: *const rocke_executable,
    sizes: *const rocke_size,
    size_count: usize,
    out: *mut *mut rocke_executable,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        create(out, || {
            let program = handle(executable, "executable")?.program.clone();
            let program = program.ok_or_else(|| {
                invalid("a family's sizes are its settings; make another source and load that")
            })?;
            rocke_executable::of_graph(program, &named_sizes(sizes, size_count)?)
        })
    }
}

/// Gives the tensors that an executable takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_executable_operands(
    executable: *const rocke_executable,
    out: *mut rocke_operands,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    guard(|| unsafe { put(out, handle(executable, "executable")?.operands) })
}

/// Frees an executable. Unloading its code waits for the device's queued work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_executable_free(executable: *mut rocke_executable) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { free(executable, "executable") }
}

/// Queues a run on row-major tensors, which must stay allocated until it is done.
///
/// Their number, sizes and overlaps are checked first. If one does not start at a multiple of 16 bytes, slower
/// kernels run, which compile at their first use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_launch(
    executable: *const rocke_executable,
    stream: *const rocke_stream,
    inputs: *const rocke_buffer,
    input_count: usize,
    outputs: *const rocke_buffer,
    output_count: usize,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract, and the one above.
    guard(|| unsafe {
        let rocke_executable {
            executable,
            operands,
            ..
        } = handle(executable, "executable")?;
        let stream = handle(stream, "stream")?;
        // A wrong count may be longer than its array, so it is refused before anything is read.
        if (input_count, output_count) != (operands.input_count, operands.output_count) {
            return Err(invalid(format!(
                "`{}` has {} inputs and {} outputs, not {input_count} and {output_count}",
                executable.name(),
                operands.input_count,
                operands.output_count
            )));
        }
        let mut views = stream.views(input_count + output_count);
        let (read, written) = views[..input_count + output_count].split_at_mut(input_count);
        for (views, start, name) in [
            (&mut *read, inputs, "inputs"),
            (&mut *written, outputs, "outputs"),
        ] {
            for (index, (buffer, view)) in array(start, views.len(), name)?
                .iter()
                .zip(views)
                .enumerate()
            {
                let (address, bytes) = buffer.span(|| format!("{name}[{index}]"))?;
                view.borrow_instead(address, bytes);
            }
        }
        Ok(executable.launch(&stream.queue, read, written)?)
    })
}

//! Code and launches, for a caller with its own driver binding and allocator.

use std::ffi::{c_char, c_void};

use rocke::arch::BadIndex;
use rocke::fusion::{Place, StepArg};
use rocke::runtime::DeviceError;
use rocke::{ArgumentDescription, DescribeOptions, LaunchDescription};

use crate::boundary::{Handle, Kind, Lent, create, free, handle, optional, put, text};
use crate::engine::parse_target;
use crate::status::guard;
use crate::{rocke_engine, rocke_operands, rocke_source, rocke_status};

/// Compiled code, and all that it takes to launch it without rocKE.
pub struct rocke_description {
    plan: rocke_plan,
    _lent: Lent,
}

impl Handle for rocke_description {
    const KIND: Kind = Kind::Description;
}

/// What a description may assume. All zeros are the defaults.
#[repr(C)]
pub struct rocke_describe_options {
    /// The compute units to fill, or 0 for those of the architecture's typical device.
    pub compute_units: u32,
    /// Whether a tensor may start at any multiple of its element's size, and not only of 16 bytes. That is slower.
    pub unaligned: bool,
}

/// What a description holds. Its arrays belong to the description.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rocke_plan {
    /// The tensors. Before the launches, copy each update's input to its output, unless they are one buffer.
    pub operands: rocke_operands,
    /// Device memory that the launches pass between them, aligned to 16 bytes and with any contents.
    pub workspace_bytes: u64,
    /// The launches, which run in this order on one stream.
    pub steps: *const rocke_step,
    /// How many launches there are.
    pub step_count: usize,
}

/// One launch of one kernel.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rocke_step {
    /// The image to load: a code object, or PTX. A NUL follows it.
    pub code: *const c_void,
    /// Its size, without that NUL.
    pub code_bytes: usize,
    /// The kernel's symbol in it.
    pub kernel: *const c_char,
    /// Workgroups along each axis.
    pub grid: [u32; 3],
    /// Threads along each axis of a workgroup.
    pub block: [u32; 3],
    /// The LDS to ask for at the launch.
    pub dynamic_lds_bytes: u32,
    /// The LDS that the code object declares, which the driver adds by itself.
    pub static_lds_bytes: u32,
    /// The size of the argument block.
    pub argument_bytes: u32,
    /// What the block holds.
    pub arguments: *const rocke_argument,
    /// How many arguments there are.
    pub argument_count: usize,
}

/// What an argument is.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum rocke_argument_kind {
    /// A number, whose bits are the low end of `value`.
    Number = 0,
    /// The address `value` bytes into the input at `index`.
    Input = 1,
    /// The address `value` bytes into the output at `index`.
    Output = 2,
    /// The address `value` bytes into the workspace.
    Workspace = 3,
    /// The address of an int64_t that starts at zero. Once the work is done, give it to `rocke_check_index`.
    BadIndexWord = 4,
}

/// One argument of a step.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rocke_argument {
    /// The parameter's name.
    pub name: *const c_char,
    /// Where it starts in the argument block.
    pub offset: u32,
    /// Its size.
    pub bytes: u32,
    /// What it is.
    pub kind: rocke_argument_kind,
    /// Which input or output it points into.
    pub index: usize,
    /// A number's bits, or the bytes to add to an address.
    pub value: u64,
}

/// Compiles a graph for a target, such as "gfx942". `options` may be null.
///
/// It opens no device, and does not load HIP.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_describe(
    engine: *const rocke_engine,
    source: *const rocke_source,
    target: *const c_char,
    options: *const rocke_describe_options,
    out: *mut *mut rocke_description,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe {
        create(out, || {
            let (engine, source) = (handle(engine, "engine")?, handle(source, "source")?);
            let options = optional(options, "options")?.map(|options| DescribeOptions {
                compute_units: Some(options.compute_units).filter(|&units| units > 0),
                unaligned: options.unaligned,
            });
            let target = parse_target(text(target, "target")?)?;
            let it = engine
                .0
                .describe(&source.0, target, options.unwrap_or_default())?;

            let mut lent = Lent::default();
            let steps = it
                .launches
                .iter()
                .map(|launch| step(launch, &mut lent))
                .collect();
            let plan = rocke_plan {
                operands: rocke_operands::new(&it.inputs, &it.outputs, &it.updates, &mut lent),
                workspace_bytes: it.workspace_bytes,
                steps: lent.array(steps),
                step_count: it.launches.len(),
            };
            Ok(rocke_description { plan, _lent: lent })
        })
    }
}

fn step(launch: &LaunchDescription, lent: &mut Lent) -> rocke_step {
    let code = launch.code.code().bytes();
    let arguments = launch
        .arguments
        .iter()
        .map(|it| argument(it, lent))
        .collect();
    rocke_step {
        code: lent.array([code, &[0]].concat()).cast(),
        code_bytes: code.len(),
        kernel: lent.text(&launch.kernel),
        grid: launch.grid,
        block: launch.block,
        dynamic_lds_bytes: launch.dynamic_lds_bytes,
        static_lds_bytes: launch.static_lds_bytes,
        argument_bytes: launch.argument_bytes,
        arguments: lent.array(arguments),
        argument_count: launch.arguments.len(),
    }
}

fn argument(argument: &ArgumentDescription, lent: &mut Lent) -> rocke_argument {
    use rocke_argument_kind::*;
    let (kind, index, value) = match argument.value {
        StepArg::Address(Place::Input(index), offset) => (Input, index, offset),
        StepArg::Address(Place::Output(index), offset) => (Output, index, offset),
        StepArg::Address(Place::Workspace, offset) => (Workspace, 0, offset),
        StepArg::BadIndexWord => (BadIndexWord, 0, 0),
        StepArg::I32(value) => (Number, 0, value as u64),
        StepArg::I64(value) => (Number, 0, value as u64),
        StepArg::F32(value) => (Number, 0, value.to_bits().into()),
    };
    let &ArgumentDescription { offset, bytes, .. } = argument;
    rocke_argument {
        name: lent.text(&argument.name),
        offset,
        bytes,
        kind,
        index,
        value,
    }
}

/// Gives what a description holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_description_plan(
    description: *const rocke_description,
    out: *mut rocke_plan,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    guard(|| unsafe { put(out, handle(description, "description")?.plan) })
}

/// Frees a description, and the arrays of its plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_description_free(
    description: *mut rocke_description,
) -> rocke_status {
    // SAFETY: the caller keeps the crate's contract.
    unsafe { free(description, "description") }
}

/// Fails, and says which index was out of range, if a kernel has left a report in the bad-index word.
#[unsafe(no_mangle)]
pub extern "C" fn rocke_check_index(word: i64) -> rocke_status {
    guard(|| {
        BadIndex::decode(word).map_or(Ok(()), |index| Err(DeviceError::BadIndex(index).into()))
    })
}

//! The exported functions. Each trusts its pointers as far as HIP's own does, and no further.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::sync::{Arc, OnceLock};

use rocke_arch::validate_arch;
use rocke_object::CodeObject;

use crate::queue::Op;
use crate::state::Refusal::{Breach, Status};
use crate::state::{
    CONFIG, CURRENT, Capture, Function, Handle, Module, Object, Result, STATE, State, require,
    wrong_kind,
};

const INVALID_VALUE: c_int = 1;
const OUT_OF_MEMORY: c_int = 2;
const NO_DEVICE: c_int = 100;
const INVALID_DEVICE: c_int = 101;
const NO_BINARY_FOR_GPU: c_int = 209;
const NOT_FOUND: c_int = 500;
const NOT_READY: c_int = 600;

thread_local! {
    /// As in HIP 7, a call that succeeds leaves it alone.
    static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
}

/// Runs the body of the export `name`, and turns its outcome into a status.
pub fn enter(name: &str, body: impl FnOnce(&mut State) -> Result) -> c_int {
    let mut state = STATE.lock().unwrap();
    *state.report.calls.entry(name.into()).or_default() += 1;
    match if CONFIG.devices.is_empty() {
        Err(Status(NO_DEVICE))
    } else {
        body(&mut state)
    } {
        Ok(()) => 0,
        Err(Status(NOT_READY)) => NOT_READY,
        Err(Status(status)) => {
            LAST_ERROR.set(status);
            status
        }
        Err(Breach(what)) if CONFIG.survives_breaches => {
            state.report.breaches.push(format!("{name}: {what}"));
            INVALID_VALUE
        }
        Err(Breach(what)) => {
            eprintln!("fake HIP: breach of contract in {name}: {what}");
            std::process::abort()
        }
    }
}

macro_rules! exports {
    ($(fn $name:ident($state:pat $(, $arg:ident: $ty:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($arg: $ty),*) -> c_int {
            enter(stringify!($name), |$state| { $body; Ok(()) })
        }
    )*};
}

pub(crate) use exports;

#[unsafe(no_mangle)]
extern "C" fn fakeHipReport() -> *mut c_char {
    let state = STATE.lock().unwrap();
    let objects = state
        .objects
        .values()
        .filter(|(_, object)| !matches!(object, Object::Function(_)));
    let report = crate::Report {
        live: objects.count() + state.allocations.len(),
        ..state.report.clone()
    };
    CString::new(serde_json::to_vec(&report).unwrap())
        .unwrap()
        .into_raw()
}

/// Whichever call comes first starts the driver.
fn start() {
    if CONFIG.hangs {
        std::thread::sleep(std::time::Duration::MAX);
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipInit(flags: c_uint) -> c_int {
    start();
    enter("hipInit", |_| require(flags == 0, "the flags must be zero"))
}

#[unsafe(no_mangle)]
extern "C" fn hipRuntimeGetVersion(version: &mut c_int) -> c_int {
    start();
    *version = CONFIG.version;
    0
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(status: c_int) -> *const c_char {
    let name = match status {
        INVALID_VALUE => c"hipErrorInvalidValue",
        NO_DEVICE => c"hipErrorNoDevice",
        700 => c"hipErrorIllegalAddress",
        _ => c"hipErrorUnknown",
    };
    name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> c_int {
    LAST_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetDevice(ordinal: &mut c_int) -> c_int {
    *ordinal = CURRENT.get() as c_int;
    0
}

/// Writes a struct that is junk but for the name, and the three fields at these offsets.
fn properties(out: &mut [u8], ordinal: c_int, [arch_name, warp_size, units]: [usize; 3]) -> Result {
    let arch = CONFIG
        .devices
        .get(ordinal as usize)
        .ok_or(Status(INVALID_DEVICE))?;
    out.fill(b'#');
    let mut put = |at: usize, bytes: &[u8]| out[at..at + bytes.len()].copy_from_slice(bytes);
    put(0, b"Emulated AMD GPU\0");
    put(arch_name, format!("{arch}\0").as_bytes());
    put(
        warp_size,
        &if arch.starts_with("gfx9") { 64i32 } else { 32 }.to_le_bytes(),
    );
    put(
        units,
        &validate_arch(Some(arch))
            .map_or(1, |target| target.arch().typical_compute_units())
            .to_le_bytes(),
    );
    Ok(())
}

fn device_arch() -> Result<rocke_arch::Target> {
    validate_arch(Some(&CONFIG.devices[CURRENT.get()])).map_err(|_| Status(NO_BINARY_FOR_GPU))
}

fn fill(state: &mut State, to: u64, pattern: &[u8], count: usize, stream: Handle) -> Result {
    require(
        to.is_multiple_of(pattern.len() as u64),
        "the address is not aligned for the pattern",
    )?;
    let is_captured = state.stream(stream)?.1.is_some();
    require(
        !is_captured || CONFIG.version / 100_000 != 700,
        "HIP 7.0 replays a captured fill with wrong data",
    )?;
    let count = if count * pattern.len() > CONFIG.largest_fill {
        0
    } else {
        count
    };
    state
        .submit(
            stream,
            Op::Fill {
                to,
                pattern: pattern.into(),
                count,
            },
            None,
        )
        .map(drop)
}

/// The marker of an event's last recording, and whether it has a timestamp.
fn recorded(state: &mut State, event: Handle) -> Result<(u64, bool)> {
    match *state.get(event)? {
        Object::Event {
            work: Some(work),
            timed,
            stream,
        } => {
            require(
                stream == 0 || state.objects.contains_key(&stream),
                "the event's stream was destroyed",
            )?;
            Ok((work, timed))
        }
        Object::Event { .. } => Err(Breach("the event was never recorded".into())),
        _ => wrong_kind(),
    }
}

exports! {
    fn hipGetDeviceCount(_, count: &mut c_int) {
        *count = CONFIG.devices.len() as c_int;
    }
    fn hipSetDevice(_, ordinal: c_int) {
        CONFIG.devices.get(ordinal as usize).ok_or(Status(INVALID_DEVICE))?;
        CURRENT.set(ordinal as usize);
    }
    fn hipGetDevicePropertiesR0600(_, out: &mut [u8; 1472], ordinal: c_int) {
        properties(out, ordinal, [1160, 308, 388])?;
    }
    fn hipGetDeviceProperties(_, out: &mut [u8; 792], ordinal: c_int) {
        properties(out, ordinal, [396, 276, 336])?;
    }
    fn hipDeviceSynchronize(state) {
        state.synchronize_device()?;
    }

    fn hipMalloc(state, address: &mut u64, bytes: u64) {
        state.check_not_capturing()?;
        let allocated = (bytes <= CONFIG.max_allocation).then(|| state.memory.allocate(bytes).ok());
        *address = allocated.flatten().ok_or(Status(OUT_OF_MEMORY))?;
        state.allocations.insert(*address, CURRENT.get());
    }
    fn hipFree(state, address: u64) {
        state.synchronize_device()?;
        require(state.allocations.remove(&address).is_some(), "the address is not that of a live allocation")?;
        state.memory.free(address).unwrap();
    }
    fn hipMemcpyHtoDAsync(state, to: u64, from: usize, bytes: usize, stream: Handle) {
        state.submit(stream, Op::Upload { to, from, bytes }, None)?;
    }
    fn hipMemcpyDtoHAsync(state, to: usize, from: u64, bytes: usize, stream: Handle) {
        state.submit(stream, Op::Download { to, from, bytes }, None)?;
    }
    fn hipMemcpyDtoDAsync(state, to: u64, from: u64, bytes: usize, stream: Handle) {
        require(to.abs_diff(from) >= bytes as u64, "the ranges overlap")?;
        state.submit(stream, Op::Copy { to, from, bytes }, None)?;
    }
    fn hipMemsetD8Async(state, to: u64, value: u8, count: usize, stream: Handle) {
        fill(state, to, &[value], count, stream)?;
    }
    fn hipMemsetD16Async(state, to: u64, value: u16, count: usize, stream: Handle) {
        fill(state, to, &value.to_le_bytes(), count, stream)?;
    }
    fn hipMemsetD32Async(state, to: u64, value: u32, count: usize, stream: Handle) {
        fill(state, to, &value.to_le_bytes(), count, stream)?;
    }

    fn hipModuleLoadData(state, module: &mut Handle, image: *const u8) {
        state.check_not_capturing()?;
        // SAFETY: like HIP, take the header's word for where the section table, and so the image, ends.
        let bytes = unsafe {
            let (table, sections) = (image.add(40).cast::<usize>(), image.add(60).cast::<u16>());
            std::slice::from_raw_parts(image, table.read_unaligned() + 64 * usize::from(sections.read_unaligned()))
        };
        let object = CodeObject::parse(bytes).map_err(|error| Breach(error.to_string()))?;
        require(object.version() < 6 || CONFIG.version >= 60_300_000, "this HIP predates code object version 6")?;
        let is_generic = object.target().processor.ends_with("generic");
        require(!is_generic || CONFIG.version >= 60_400_000, "this HIP predates generic targets")?;
        let device = device_arch()?;
        if !validate_arch(Some(&object.target().to_string())).is_ok_and(|code| device.runs(code)) {
            return Err(Status(NO_BINARY_FOR_GPU));
        }
        *module = state.add(Object::Module(Arc::new(Module { object, image: image as usize })));
    }
    fn hipModuleGetFunction(state, function: &mut Handle, module: Handle, name: *const c_char) {
        let Object::Module(module) = state.get(module)? else { return wrong_kind() };
        module.check_image()?;
        // SAFETY: the name is a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
        module.object.kernel(&name).map_err(|_| Status(NOT_FOUND))?;
        let found = Function { module: module.clone(), name, decoded: OnceLock::new() };
        *function = state.add(Object::Function(Arc::new(found)));
    }
    fn hipModuleUnload(state, handle: Handle) {
        let Object::Module(module) = state.get(handle)? else { return wrong_kind() };
        let module = module.clone();
        module.check_image()?;
        require(!state.queue.pending.iter().any(|work| work.op.uses(&module)), "queued work uses the module")?;
        let replays = |object: &Object| matches!(object, Object::Executable(ops) if ops.iter().any(|op| op.uses(&module)));
        require(!state.objects.values().any(|(_, object)| replays(object)), "a graph uses the module")?;
        state.objects.remove(&handle);
        state.objects.retain(|_, (_, object)| !matches!(object, Object::Function(f) if Arc::ptr_eq(&f.module, &module)));
    }

    fn hipStreamCreateWithFlags(state, stream: &mut Handle, flags: c_uint) {
        require(flags <= 1, "the flags are unknown")?;
        *stream = state.add(Object::Stream { blocking: flags == 0, capture: None });
    }
    fn hipStreamDestroy(state, stream: Handle) {
        require(state.stream(stream)?.1.is_none(), "the stream is capturing")?;
        state.remove(stream, |object| matches!(object, Object::Stream { .. }))?;
    }
    fn hipStreamSynchronize(state, stream: Handle) {
        let marker = state.submit(stream, Op::Marker, None)?;
        state.queue.run(&state.memory, |work| Some(work.number) == marker)?;
    }
    fn hipStreamWaitEvent(state, stream: Handle, event: Handle, flags: c_uint) {
        require(flags == 0, "the flags must be zero")?;
        let (work, _) = recorded(state, event)?;
        state.submit(stream, Op::Marker, Some(work))?;
    }

    fn hipEventCreateWithFlags(state, event: &mut Handle, flags: c_uint) {
        *event = state.add(Object::Event { timed: flags & 2 == 0, work: None, stream: 0 });
    }
    fn hipEventDestroy(state, event: Handle) {
        state.remove(event, |object| matches!(object, Object::Event { .. }))?;
    }
    fn hipEventRecord(state, event: Handle, stream: Handle) {
        let marker = state.submit(stream, Op::Marker, None)?;
        let Object::Event { work, stream: recorded_on, .. } = state.get(event)? else { return wrong_kind() };
        (*work, *recorded_on) = (marker, stream);
    }
    fn hipEventQuery(state, event: Handle) {
        let (marker, _) = recorded(state, event)?;
        // Polling makes progress, or a caller that only polls would never end.
        if state.queue.is_pending(marker) {
            state.queue.run(&state.memory, |work| work.number == marker)?;
            return Err(Status(NOT_READY));
        }
    }
    fn hipEventSynchronize(state, event: Handle) {
        let (marker, _) = recorded(state, event)?;
        state.queue.run(&state.memory, |work| work.number == marker)?;
    }
    fn hipEventElapsedTime(state, milliseconds: &mut f32, start: Handle, end: Handle) {
        let ((start, start_timed), (end, end_timed)) = (recorded(state, start)?, recorded(state, end)?);
        require(start_timed && end_timed, "an event was created without timing")?;
        if state.queue.is_pending(start) || state.queue.is_pending(end) {
            return Err(Status(NOT_READY));
        }
        // The clock ticks one millisecond for each piece of work queued.
        *milliseconds = end as f32 - start as f32;
    }

    fn hipStreamBeginCapture(state, stream: Handle, mode: c_int) {
        require(stream != 0 && (0..=2).contains(&mode), "the stream is null, or the mode is unknown")?;
        let Object::Stream { capture, .. } = state.get(stream)? else { return wrong_kind() };
        require(capture.is_none(), "the stream is already capturing")?;
        *capture = Some(Capture { thread: std::thread::current().id(), global: mode == 0, ops: Vec::new() });
    }
    fn hipStreamIsCapturing(state, stream: Handle, status: &mut c_int) {
        *status = state.stream(stream)?.1.is_some().into();
    }
    fn hipStreamEndCapture(state, stream: Handle, graph: &mut Handle) {
        let Object::Stream { capture, .. } = state.get(stream)? else { return wrong_kind() };
        let ours = capture.take_if(|capture| capture.thread == std::thread::current().id());
        let ops = ours.ok_or_else(|| Breach("this thread began no capture on the stream".into()))?.ops;
        *graph = state.add(Object::Graph(ops));
    }
    fn hipGraphInstantiateWithFlags(state, executable: &mut Handle, graph: Handle, flags: u64) {
        require(flags == 0, "the flags must be zero")?;
        let Object::Graph(ops) = state.get(graph)? else { return wrong_kind() };
        let ops = ops.clone();
        *executable = state.add(Object::Executable(ops));
    }
    fn hipGraphDestroy(state, graph: Handle) {
        state.remove(graph, |object| matches!(object, Object::Graph(_)))?;
    }
    fn hipGraphLaunch(state, executable: Handle, stream: Handle) {
        let Object::Executable(ops) = state.get(executable)? else { return wrong_kind() };
        for op in ops.clone() {
            state.submit(stream, op, None)?;
        }
    }
    fn hipGraphExecDestroy(state, executable: Handle) {
        state.remove(executable, |object| matches!(object, Object::Executable(_)))?;
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipModuleLaunchKernel(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    dynamic_lds: c_uint,
    stream: Handle,
    params: usize,
    extra: Option<&[usize; 5]>,
) -> c_int {
    if CONFIG.ignores_launches {
        return 0;
    }
    enter("hipModuleLaunchKernel", |state| {
        let Object::Function(function) = state.get(function)? else {
            return wrong_kind();
        };
        let function = function.clone();
        function.module.check_image()?;
        let kernel = &function
            .module
            .object
            .kernel(&function.name)
            .unwrap()
            .metadata;

        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let counts = |axis: usize| {
            grid[axis]
                .checked_mul(block[axis])
                .is_some_and(|items| items > 0)
        };
        require(
            (0..3).all(counts),
            "the work-items along an axis are none, or do not fit 32 bits",
        )?;
        require(
            grid_x < 1 << 31 && grid_y.max(grid_z) <= 65536,
            "the grid is past an old runtime's limits",
        )?;
        let threads: u128 = block.map(u128::from).iter().product();
        require(
            threads <= kernel.max_workgroup_size.into(),
            "the block is larger than the kernel allows",
        )?;
        let lds = kernel.lds_bytes.saturating_add(dynamic_lds);
        require(
            lds <= device_arch()?.arch().lds_bytes(),
            "the device has less LDS",
        )?;

        require(params == 0, "`kernelParams` must be null")?;
        let needed = kernel
            .explicit_args()
            .map(|arg| (arg.offset + arg.size) as usize)
            .max()
            .unwrap_or(0);
        let given = match extra {
            None => &[][..],
            // SAFETY: the markers say that these are the block and its size.
            Some(&[1, buffer, 2, size, 3]) => unsafe {
                std::slice::from_raw_parts(buffer as _, *(size as *const usize))
            },
            Some(_) => return Err(Breach("`extra` is not [1, buffer, 2, &size, 3]".into())),
        };
        require(
            given.len() >= needed,
            "old runtimes would read arguments past the end of the block",
        )?;
        require(
            needed > 0 || given.is_empty(),
            "new runtimes refuse a block for a kernel without arguments",
        )?;
        let arguments = given[..needed].to_vec();
        state
            .submit(
                stream,
                Op::Launch {
                    function,
                    grid,
                    block,
                    dynamic_lds,
                    arguments,
                },
                None,
            )
            .map(drop)
    })
}

//! The part of HIP's runtime API that rocKE calls. All of it exists from ROCm 5 on.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use crate::symbols::symbols;

/// `hipError_t`, and the CUDA driver's `CUresult`, which shares the numbers below.
pub type Status = c_int;
/// An opaque stream, event, module, function, graph or context. It is a pointer that we never follow.
pub type Handle = usize;
/// `hipDeviceptr_t`: an address in device memory.
pub type Address = u64;

/// `hipSuccess`.
pub const SUCCESS: Status = 0;
/// `hipErrorOutOfMemory`.
pub const OUT_OF_MEMORY: Status = 2;
/// `hipErrorNoDevice`.
pub const NO_DEVICE: Status = 100;
/// `hipErrorNotReady`.
pub const NOT_READY: Status = 600;

/// `hipStreamDefault`: the stream waits for the null stream, and the null stream for it.
pub const STREAM_DEFAULT: c_uint = 0;
/// `hipStreamNonBlocking`.
pub const STREAM_NON_BLOCKING: c_uint = 1;
/// `hipStreamLegacy`: another handle for the null stream.
pub const STREAM_LEGACY: Handle = 1;
/// `hipEventDefault`: the event takes a timestamp.
pub const EVENT_DEFAULT: c_uint = 0;
/// `hipStreamCaptureModeThreadLocal`: other threads may go on allocating.
pub const CAPTURE_THREAD_LOCAL: c_int = 1;
/// `hipStreamCaptureStatusNone`.
pub const CAPTURE_STATUS_NONE: c_int = 0;

/// `HIP_LAUNCH_PARAM_BUFFER_POINTER`.
pub const LAUNCH_PARAM_BUFFER_POINTER: usize = 1;
/// `HIP_LAUNCH_PARAM_BUFFER_SIZE`.
pub const LAUNCH_PARAM_BUFFER_SIZE: usize = 2;
/// `HIP_LAUNCH_PARAM_END`. Unlike CUDA's, it is not null.
pub const LAUNCH_PARAM_END: usize = 3;

symbols! {
    /// The calls that HIP and the CUDA driver have in common, under HIP's names.
    ///
    /// [`cuda::counterpart`](crate::cuda::counterpart) gives the names that fill it from the CUDA driver.
    pub struct Calls {
        fn hipInit(flags: c_uint) -> Status;
        fn hipGetDeviceCount(count: *mut c_int) -> Status;
        fn hipDeviceSynchronize() -> Status;

        fn hipMalloc(address: *mut Address, bytes: usize) -> Status;
        fn hipFree(address: Address) -> Status;
        fn hipMemcpyHtoDAsync(to: Address, from: *const c_void, bytes: usize, stream: Handle) -> Status;
        fn hipMemcpyDtoHAsync(to: *mut c_void, from: Address, bytes: usize, stream: Handle) -> Status;
        fn hipMemcpyDtoDAsync(to: Address, from: Address, bytes: usize, stream: Handle) -> Status;
        fn hipMemsetD8Async(to: Address, value: u8, count: usize, stream: Handle) -> Status;
        fn hipMemsetD16Async(to: Address, value: u16, count: usize, stream: Handle) -> Status;
        fn hipMemsetD32Async(to: Address, value: u32, count: usize, stream: Handle) -> Status;

        fn hipModuleUnload(module: Handle) -> Status;
        fn hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) -> Status;
        fn hipModuleLaunchKernel(
            function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, dynamic_lds: c_uint,
            stream: Handle, params: *mut *mut c_void, extra: *mut *mut c_void,
        ) -> Status;

        fn hipStreamCreateWithFlags(stream: *mut Handle, flags: c_uint) -> Status;
        fn hipStreamDestroy(stream: Handle) -> Status;
        fn hipStreamSynchronize(stream: Handle) -> Status;
        fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> Status;

        fn hipEventCreateWithFlags(event: *mut Handle, flags: c_uint) -> Status;
        fn hipEventDestroy(event: Handle) -> Status;
        fn hipEventRecord(event: Handle, stream: Handle) -> Status;
        fn hipEventQuery(event: Handle) -> Status;
        fn hipEventSynchronize(event: Handle) -> Status;
        fn hipEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle) -> Status;

        fn hipStreamBeginCapture(stream: Handle, mode: c_int) -> Status;
        fn hipStreamEndCapture(stream: Handle, graph: *mut Handle) -> Status;
        fn hipGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64) -> Status;
        fn hipGraphDestroy(graph: Handle) -> Status;
        fn hipGraphLaunch(executable: Handle, stream: Handle) -> Status;
        fn hipGraphExecDestroy(executable: Handle) -> Status;
    }
}

symbols! {
    /// The calls that only HIP has, but for the properties query, whose name varies: see [`PROPERTIES`].
    pub struct Api {
        fn hipRuntimeGetVersion(version: *mut c_int) -> Status;
        fn hipGetErrorName(status: Status) -> *const c_char;
        fn hipGetLastError() -> Status;
        fn hipGetDevice(ordinal: *mut c_int) -> Status;
        fn hipSetDevice(ordinal: c_int) -> Status;
        fn hipStreamIsCapturing(stream: Handle, capture: *mut c_int) -> Status;
        fn hipModuleLoadData(module: *mut Handle, image: *const c_void) -> Status;
    }
}

/// Any of the symbols in [`PROPERTIES`].
pub type GetProperties = unsafe extern "C" fn(properties: *mut c_void, ordinal: c_int) -> Status;

/// Where one version of `hipDeviceProp_t` keeps the fields that we read. Each starts with `char name[256]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PropertiesLayout {
    /// The function that writes this version.
    pub symbol: &'static CStr,
    /// The size of the struct.
    pub bytes: usize,
    /// The offset of `char gcnArchName[256]`.
    pub arch_name: usize,
    /// The offset of `int warpSize`.
    pub warp_size: usize,
    /// The offset of `int multiProcessorCount`.
    pub multiprocessors: usize,
}

/// The versions of the properties query, newest first. The name without a suffix keeps ROCm 5's layout for ever.
pub const PROPERTIES: [PropertiesLayout; 2] = [
    PropertiesLayout {
        symbol: c"hipGetDevicePropertiesR0600",
        bytes: 1472,
        arch_name: 1160,
        warp_size: 308,
        multiprocessors: 388,
    },
    PropertiesLayout {
        symbol: c"hipGetDeviceProperties",
        bytes: 792,
        arch_name: 396,
        warp_size: 276,
        multiprocessors: 336,
    },
];

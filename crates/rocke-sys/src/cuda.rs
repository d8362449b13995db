//! The part of the CUDA driver API that rocKE calls. All of it exists from CUDA 11.4 on.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use crate::hip::{Handle, Status};
use crate::symbols::symbols;

/// The driver's soname. The name without a version belongs to the toolkit, and may be a stub.
pub const LIBRARY: &str = "libcuda.so.1";

/// `CU_LAUNCH_PARAM_END`. The other two markers have HIP's values.
pub const LAUNCH_PARAM_END: usize = 0;
/// `CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT`.
pub const DEVICE_MULTIPROCESSORS: c_int = 16;
/// `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR`.
pub const DEVICE_CAPABILITY_MAJOR: c_int = 75;
/// `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR`.
pub const DEVICE_CAPABILITY_MINOR: c_int = 76;
/// `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`.
pub const FUNCTION_MAX_DYNAMIC_SHARED_BYTES: c_int = 8;
/// `CU_JIT_ERROR_LOG_BUFFER`.
pub const JIT_ERROR_LOG: c_int = 5;
/// `CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES`.
pub const JIT_ERROR_LOG_BYTES: c_int = 6;

symbols! {
    /// The calls that only the CUDA driver has.
    pub struct Api {
        fn cuDriverGetVersion(version: *mut c_int) -> Status;
        fn cuGetErrorName(status: Status, name: *mut *const c_char) -> Status;
        fn cuDeviceGet(device: *mut c_int, ordinal: c_int) -> Status;
        fn cuDeviceGetName(name: *mut c_char, capacity: c_int, device: c_int) -> Status;
        fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int) -> Status;
        fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int) -> Status;
        fn cuCtxGetCurrent(context: *mut Handle) -> Status;
        fn cuCtxSetCurrent(context: Handle) -> Status;
        fn cuModuleLoadDataEx(
            module: *mut Handle, image: *const c_void, count: c_uint, options: *mut c_int, values: *mut *mut c_void,
        ) -> Status;
        fn cuModuleUnload(module: Handle) -> Status;
        fn cuLibraryLoadData(
            library: *mut Handle, code: *const c_void, jit_options: *mut c_int, jit_values: *mut *mut c_void,
            jit_count: c_uint, options: *mut c_int, values: *mut *mut c_void, count: c_uint,
        ) -> Status;
        fn cuLibraryGetModule(module: *mut Handle, library: Handle) -> Status;
        fn cuFuncGetAttribute(value: *mut c_int, attribute: c_int, function: Handle) -> Status;
        fn cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int) -> Status;
    }
}

/// Each of [`hip::Calls`](crate::hip::Calls), and the driver's function with the same prototype and meaning.
pub const COUNTERPARTS: &[(&str, &CStr)] = &[
    ("hipInit", c"cuInit"),
    ("hipGetDeviceCount", c"cuDeviceGetCount"),
    ("hipDeviceSynchronize", c"cuCtxSynchronize"),
    ("hipMalloc", c"cuMemAlloc_v2"),
    ("hipFree", c"cuMemFree_v2"),
    ("hipMemcpyHtoDAsync", c"cuMemcpyHtoDAsync_v2"),
    ("hipMemcpyDtoHAsync", c"cuMemcpyDtoHAsync_v2"),
    ("hipMemcpyDtoDAsync", c"cuMemcpyDtoDAsync_v2"),
    ("hipMemsetD8Async", c"cuMemsetD8Async"),
    ("hipMemsetD16Async", c"cuMemsetD16Async"),
    ("hipMemsetD32Async", c"cuMemsetD32Async"),
    ("hipModuleUnload", c"cuLibraryUnload"),
    ("hipModuleGetFunction", c"cuModuleGetFunction"),
    ("hipModuleLaunchKernel", c"cuLaunchKernel"),
    ("hipStreamCreateWithFlags", c"cuStreamCreate"),
    ("hipStreamDestroy", c"cuStreamDestroy_v2"),
    ("hipStreamSynchronize", c"cuStreamSynchronize"),
    ("hipStreamWaitEvent", c"cuStreamWaitEvent"),
    ("hipEventCreateWithFlags", c"cuEventCreate"),
    ("hipEventDestroy", c"cuEventDestroy_v2"),
    ("hipEventRecord", c"cuEventRecord"),
    ("hipEventQuery", c"cuEventQuery"),
    ("hipEventSynchronize", c"cuEventSynchronize"),
    ("hipEventElapsedTime", c"cuEventElapsedTime"),
    ("hipStreamBeginCapture", c"cuStreamBeginCapture_v2"),
    ("hipStreamEndCapture", c"cuStreamEndCapture"),
    (
        "hipGraphInstantiateWithFlags",
        c"cuGraphInstantiateWithFlags",
    ),
    ("hipGraphDestroy", c"cuGraphDestroy"),
    ("hipGraphLaunch", c"cuGraphLaunch"),
    ("hipGraphExecDestroy", c"cuGraphExecDestroy"),
];

/// The CUDA driver's name for one of [`hip::Calls`](crate::hip::Calls).
pub fn counterpart(hip_name: &str) -> Option<&'static CStr> {
    COUNTERPARTS
        .iter()
        .find(|pair| pair.0 == hip_name)
        .map(|pair| pair.1)
}

//! Failures, as a code and a message.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rocke::Error;
use rocke::fusion::BindError;
use rocke::runtime::DeviceError;

/// How a call ended. Later versions may add codes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum rocke_status {
    /// It succeeded.
    Ok = 0,
    /// An argument is null, of the wrong kind, or does not fit: a name, a size or a buffer.
    InvalidArgument = 1,
    /// A graph, a kernel or a family's settings have a mistake, or no kernel takes them.
    InvalidSource = 2,
    /// The compiler is missing, refused the code or died, or the bundle lacks a kernel. The engine is still usable.
    Compiler = 3,
    /// A file or a bundle cannot be read or written.
    File = 4,
    /// The device or its driver is not there.
    NoDevice = 5,
    /// The device or the host has no room.
    OutOfMemory = 6,
    /// A kernel met an index in its inputs that is out of range, and did not follow it.
    BadIndex = 7,
    /// The driver failed, or the emulator found a fault.
    Device = 8,
    /// A bug in rocKE.
    Internal = 9,
}

pub(crate) struct Failure(rocke_status, String);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) fn invalid(message: impl Into<String>) -> Failure {
    Failure(rocke_status::InvalidArgument, message.into())
}

impl<E: Into<Error>> From<E> for Failure {
    #[cold]
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match &error {
            // The usual advice names a flag of the command line.
            Error::Bind(BindError::Unbound(name)) => {
                return invalid(format!(
                    "the size `{name}` has no value\nhelp: give it a `rocke_size`"
                ));
            }
            Error::Bind(BindError::TooLarge { .. }) => rocke_status::OutOfMemory,
            Error::Bind(_)
            | Error::Buffers { .. }
            | Error::UnknownFamily(_)
            | Error::UnknownSource(_)
            | Error::LoneKernel(_) => rocke_status::InvalidArgument,
            Error::Parse(_)
            | Error::Text(_)
            | Error::Plan(_)
            | Error::Problem(_)
            | Error::Verify(_) => rocke_status::InvalidSource,
            Error::Compile(_) | Error::NotInBundle { .. } | Error::StaleBundle { .. } => {
                rocke_status::Compiler
            }
            Error::File(_) | Error::Bundle(_) => rocke_status::File,
            Error::Device(error) => device_status(error),
            Error::Fault { .. } => rocke_status::Device,
            _ => rocke_status::Internal,
        };
        Self(status, error.to_string())
    }
}

fn device_status(error: &DeviceError) -> rocke_status {
    use DeviceError::*;
    match error {
        UnknownName(_) | Arch(_) | Argument { .. } | Grid { .. } | WrongDevice { .. } | Overlap => {
            rocke_status::InvalidArgument
        }
        NoGpu { .. } | Unavailable { .. } | NoSuchDevice { .. } => rocke_status::NoDevice,
        OutOfMemory { .. } | HostOutOfMemory { .. } => rocke_status::OutOfMemory,
        BadIndex(_) => rocke_status::BadIndex,
        _ => rocke_status::Device,
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of an exported function.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> rocke_status {
    // What handles share is behind locks whose poisoning is ignored, since a panic breaks none of their invariants.
    match catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(bug(&*payload))) {
        Ok(()) => rocke_status::Ok,
        Err(failure) => report(failure),
    }
}

#[cold]
fn bug(payload: &(dyn Any + Send)) -> Failure {
    let text = payload
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(payload.downcast_ref().copied());
    Failure(
        rocke_status::Internal,
        format!("a bug in rocKE: {}", text.unwrap_or("it panicked")),
    )
}

#[cold]
fn report(Failure(status, message): Failure) -> rocke_status {
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // In a thread's or the process's last destructors, there is nowhere left to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    status
}

/// The message of this thread's last failure, or "". It lasts until the thread's next failure or its end.
#[unsafe(no_mangle)]
pub extern "C" fn rocke_last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn rocke_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_panic_is_a_code_and_a_message() {
        assert_eq!(guard(|| panic!("nul {}", '\0')), rocke_status::Internal);
        // SAFETY: nothing has failed on this thread since.
        let message = unsafe { CStr::from_ptr(rocke_last_error()) };
        assert_eq!(message, c"a bug in rocKE: nul \\0");
    }
}

//! Our errors as Python's exceptions.

use pyo3::prelude::*;
use rocke::Error;
use rocke::fusion::BindError;
use rocke::runtime::DeviceError as Refusal;

pyo3::import_exception!(rocke._errors, BadIndexError);
pyo3::import_exception!(rocke._errors, CheckError);
pyo3::import_exception!(rocke._errors, CompileError);
pyo3::import_exception!(rocke._errors, DeviceError);
pyo3::import_exception!(rocke._errors, FileError);
pyo3::import_exception!(rocke._errors, InputError);

/// Bad input, as an exception.
pub fn refuse<T>(message: impl ToString) -> PyResult<T> {
    Err(InputError::new_err(message.to_string()))
}

/// Gives a result of ours the exception that suits it.
pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> Raise<T> for Result<T, E> {
    #[inline]
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| exception(error.into()))
    }
}

#[cold]
fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        // These two tell users of the command line which flag to give.
        Error::Bind(BindError::Unbound(name)) => InputError::new_err(format!(
            "the size `{name}` has no value\nhelp: give it one, as with `sizes={{\"{name}\": 512}}`"
        )),
        Error::Bind(BindError::Missing(name)) => {
            InputError::new_err(format!("no tensor was given for the input `{name}`"))
        }
        Error::Device(Refusal::BadIndex(_)) => BadIndexError::new_err(message),
        Error::Device(Refusal::Arch(_) | Refusal::UnknownName(_)) => InputError::new_err(message),
        Error::Device(_) | Error::Fault { .. } => DeviceError::new_err(message),
        Error::Compile(_) | Error::NotInBundle { .. } | Error::StaleBundle { .. } => {
            CompileError::new_err(message)
        }
        Error::File(_) | Error::Bundle(_) => FileError::new_err(message),
        _ => InputError::new_err(message),
    }
}

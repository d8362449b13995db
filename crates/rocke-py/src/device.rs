//! `rocke.Device`.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use rocke::runtime::Stream;

use crate::error::Raise;

/// A GPU, or an emulated one: `"hip:0"`, `"cuda:0"` or `"emu:gfx942"`. Without a name it is the first real GPU.
///
/// Devices with one name are the same device.
#[pyclass(frozen, eq, hash, module = "rocke")]
#[derive(Clone, Copy)]
pub struct Device {
    /// The default stream, which every user of the device shares for the sake of its workspaces.
    pub stream: &'static Stream,
}

/// A device, its name, or `None`.
#[derive(FromPyObject)]
pub enum DeviceArg {
    Open(Py<Device>),
    Named(String),
}

impl Device {
    pub fn from_arg(py: Python<'_>, arg: Option<DeviceArg>) -> PyResult<Self> {
        match arg {
            Some(DeviceArg::Open(device)) => Ok(*device.get()),
            Some(DeviceArg::Named(name)) => Self::new(py, Some(&name)),
            None => Self::new(py, None),
        }
    }

    pub fn get(self) -> &'static rocke::Device {
        self.stream.device()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl std::hash::Hash for Device {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (name=None))]
    fn new(py: Python<'_>, name: Option<&str>) -> PyResult<Self> {
        // They are never closed, as a driver may be gone by the time that Python exits.
        static OPEN: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        let device = py.detach(|| rocke::Device::open(name)).raise()?;
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(
            match open
                .iter()
                .find(|known| known.get().name() == device.name())
            {
                Some(&known) => known,
                None => *open.push_mut(Self {
                    stream: Box::leak(Box::new(device.default_stream())),
                }),
            },
        )
    }

    /// The name that opens it.
    #[getter]
    fn name(&self) -> String {
        self.get().name().to_string()
    }

    /// Its target, such as `"gfx942:sramecc+:xnack-"`.
    #[getter]
    fn arch(&self) -> String {
        self.get().target().to_string()
    }

    /// The product's name, as the driver gives it.
    #[getter]
    fn product(&self) -> &str {
        self.get().product()
    }

    /// Waits for the default stream, and raises `BadIndexError` for a call that did not check its own indices.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| {
            self.stream
                .synchronize()
                .and_then(|()| self.get().check_borrowed_streams())
        })
        .raise()
    }

    fn __repr__(&self) -> String {
        format!("rocke.Device({:?})", self.name())
    }
}

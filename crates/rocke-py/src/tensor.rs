//! `rocke.Tensor`.

use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use rocke::runtime::Buffer;
use rocke::{HostTensor, Layout, Scalar};

use crate::device::{Device, DeviceArg};
use crate::error::{Raise, refuse};
use crate::library::{Foreign, to_numpy};
use crate::{Waits, dlpack, interrupt};

/// A row-major tensor in a device's memory: a copy of an array in host memory, converted to `dtype` if that is given.
///
/// Its work is ordered by the device's default stream. Other libraries take it by DLPack, without a copy.
#[pyclass(frozen, module = "rocke")]
pub struct Tensor {
    pub(crate) memory: Waits<Buffer>,
    pub layout: Layout,
    device: Device,
}

fn scalar(name: &str) -> PyResult<Scalar> {
    name.parse().or_else(refuse)
}

impl Tensor {
    pub fn allocate(py: Python<'_>, layout: Layout, device: Device) -> PyResult<Self> {
        let memory = py
            .detach(|| device.get().alloc(layout.span_bytes() as usize))
            .raise()?;
        Ok(Self {
            memory: memory.into(),
            layout,
            device,
        })
    }
}

#[pymethods]
impl Tensor {
    #[new]
    #[pyo3(signature = (values, device=None, dtype=None))]
    fn new(
        values: Bound<'_, PyAny>,
        device: Option<DeviceArg>,
        dtype: Option<&str>,
    ) -> PyResult<Self> {
        let py = values.py();
        let (device, dtype) = (
            Device::from_arg(py, device)?,
            dtype.map(scalar).transpose()?,
        );
        let values = Foreign::new(values, false)?.to_host_tensor()?;
        interrupt::detach(py, || {
            let values = dtype
                .filter(|&dtype| dtype != values.dtype())
                .map(|it| values.cast(it))
                .unwrap_or(values);
            let memory = device.get().upload(values.bytes()).raise()?.into();
            Ok(Self {
                memory,
                layout: Layout::new(values.dtype(), values.shape()),
                device,
            })
        })
    }

    /// A tensor whose values are unspecified until they are written.
    #[staticmethod]
    #[pyo3(signature = (shape, dtype, device=None))]
    fn empty(
        py: Python<'_>,
        shape: Vec<u64>,
        dtype: &str,
        device: Option<DeviceArg>,
    ) -> PyResult<Self> {
        Self::allocate(
            py,
            Layout::new(scalar(dtype)?, &shape),
            Device::from_arg(py, device)?,
        )
    }

    /// The size of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.layout.shape())
    }

    /// The element type, such as `"bf16"`.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.layout.dtype().name()
    }

    /// The device that it lives on.
    #[getter]
    fn device(&self) -> Device {
        self.device
    }

    /// Waits for its values, and copies them to the host. bf16 and fp8, which NumPy lacks, come as float32.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let bytes = interrupt::detach(py, || self.memory.to_vec().raise())?;
        let values = HostTensor::from_bytes(self.layout.dtype(), self.layout.shape(), bytes);
        to_numpy(
            py,
            &values.expect("the memory was allocated for this shape"),
        )
    }

    /// NumPy converts the result to `dtype` by itself.
    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let _ = dtype;
        match copy {
            Some(false) => Err(PyValueError::new_err(
                "a tensor in device memory must be copied to become an array",
            )),
            _ => self.numpy(py),
        }
    }

    fn __dlpack_device__(&self) -> PyResult<(i32, i32)> {
        dlpack::reachable(self.device.get().name()).map(|place| (place.kind, place.id))
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let (place, device) = (
            dlpack::reachable(self.device.get().name())?,
            self.device.get(),
        );
        if copy == Some(true) || dl_device.is_some_and(|asked| asked != (place.kind, place.id)) {
            return Err(PyBufferError::new_err(
                "a tensor is only lent where it is\nhelp: `numpy()` copies it to the host",
            ));
        }
        // -1 asks for no order at all.
        let other = stream
            .and_then(|stream| usize::try_from(stream).ok())
            .filter(|&it| it != place.default_stream());
        // SAFETY: by DLPack's rules, it is a live stream of this device.
        let borrowed = unsafe {
            device.borrow_stream(std::ptr::with_exposed_provenance_mut(other.unwrap_or(0)))
        }
        .raise()?;
        if other.is_some() {
            self.device
                .stream
                .mark()
                .and_then(|written| borrowed.wait(&written))
                .raise()?;
        }
        dlpack::lend(
            py,
            &self.memory,
            &self.layout,
            max_version.map_or(0, |(major, _)| major),
        )
    }

    fn __repr__(&self) -> String {
        format!(
            "<rocke.Tensor {} on {}>",
            self.layout,
            self.device.get().name()
        )
    }
}

//! One call of a program: gathering its tensors, choosing its stream, and handing back its results.

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use rocke::arch::Access;
use rocke::runtime::{Buffer, DeviceError, Stream};
use rocke::{Executable, HostTensor, Layout, Operand, Scalar};
use smallvec::SmallVec;

use crate::device::Device;
use crate::dlpack::Described;
use crate::error::{Raise, refuse};
use crate::interrupt;
use crate::library::{Foreign, Library};
use crate::tensor::Tensor;

type Few<T> = SmallVec<[T; 8]>;

pub struct Call<'py> {
    py: Python<'py>,
    device: Device,
    /// The inputs, then the outputs.
    operands: Few<Given<'py>>,
    inputs: usize,
    /// The current stream of the tensors' library, if it has one.
    stream: Option<usize>,
    /// The library that was last asked for that.
    asked: Option<&'static Library>,
    /// Whether some tensor's work is ordered by the default stream.
    uses_default_stream: bool,
    /// Whether some library would not know to wait for us.
    must_wait: bool,
}

struct Given<'py> {
    /// For a tensor in host memory, a copy.
    memory: Buffer,
    layout: Layout,
    origin: Origin<'py>,
    usage: Usage,
}

/// What a call needs of a tensor's old values.
#[derive(Clone, Copy, PartialEq)]
enum Usage {
    /// Kernels read them.
    Read,
    /// Those that no kernel writes stay, such as the rows of packed attention that are in no sequence.
    Overwritten,
    /// It has none, as it was made for this call.
    New,
}

enum Origin<'py> {
    Ours(Bound<'py, Tensor>),
    Foreign(Foreign<'py>),
}

impl<'py> Call<'py> {
    pub fn new(py: Python<'py>, device: Device) -> Self {
        let operands = Few::new();
        Self {
            py,
            device,
            operands,
            inputs: 0,
            stream: None,
            asked: None,
            uses_default_stream: false,
            must_wait: false,
        }
    }

    pub fn layouts(&self) -> Few<&Layout> {
        self.operands.iter().map(|given| &given.layout).collect()
    }

    pub fn add_input(
        &mut self,
        name: &str,
        dtype: Scalar,
        tensor: Bound<'py, PyAny>,
    ) -> PyResult<()> {
        self.inputs += 1;
        let added =
            Origin::of(tensor, false).and_then(|origin| self.add(origin, dtype, Usage::Read));
        added.map_err(|error| about(self.py, name, error))
    }

    /// Takes the tensors in `out`, and makes those that it leaves out.
    pub fn add_outputs(
        &mut self,
        outputs: &[Operand],
        out: Option<Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        let given: Few<_> = match out {
            None => outputs.iter().map(|_| None).collect(),
            Some(several)
                if several.is_instance_of::<PyTuple>() || several.is_instance_of::<PyList>() =>
            {
                several
                    .try_iter()?
                    .map(|it| it.map(|it| (!it.is_none()).then_some(it)))
                    .collect::<PyResult<_>>()?
            }
            one => [one].into_iter().collect(),
        };
        if given.len() != outputs.len() {
            return refuse(format!(
                "there are {} outputs, but `out` has {}",
                outputs.len(),
                given.len()
            ));
        }
        for (output, tensor) in outputs.iter().zip(given) {
            self.add_output(output, tensor)
                .map_err(|error| about(self.py, &output.name, error))?;
        }
        Ok(())
    }

    fn add_output(&mut self, output: &Operand, tensor: Option<Bound<'py, PyAny>>) -> PyResult<()> {
        let usage = match (&tensor, output.access) {
            (_, Access::ReadWrite) => Usage::Read,
            (Some(_), _) => Usage::Overwritten,
            (None, _) => Usage::New,
        };
        let origin = match tensor {
            Some(tensor) => Origin::of(tensor, true)?,
            None if output.access == Access::ReadWrite => {
                return refuse("it is updated in place, so give it in `out`");
            }
            None => self.allocate(Layout::new(output.dtype, &output.shape))?,
        };
        // The launch sees only copies of those in host memory, and so cannot tell.
        let overlaps = |earlier: &Given<'py>| match (&earlier.origin, &origin) {
            (Origin::Foreign(a), Origin::Foreign(b)) => a.overlaps(b),
            _ => false,
        };
        if self.operands[self.inputs..].iter().any(overlaps) {
            return refuse("it overlaps an earlier output");
        }
        self.add(origin, output.dtype, usage)?;
        match self.operands.last().map(|given| &given.layout) {
            Some(layout) if !layout.is(output) => refuse(format!(
                "it is `{output}`, but the tensor given is {layout}"
            )),
            _ => Ok(()),
        }
    }

    /// The tensor that results take after: the first in device memory, else the first.
    fn model(&self) -> Option<&Origin<'py>> {
        let origins = || self.operands.iter().map(|given| &given.origin);
        origins()
            .find(|origin| !origin.is_host())
            .or(origins().next())
    }

    fn allocate(&self, layout: Layout) -> PyResult<Origin<'py>> {
        Ok(match self.model() {
            Some(Origin::Foreign(like)) if like.library.allocates() => {
                Origin::Foreign(like.library.empty(&like.object, &layout)?)
            }
            Some(origin) if !origin.is_host() => Origin::Ours(Bound::new(
                self.py,
                Tensor::allocate(self.py, layout, self.device)?,
            )?),
            _ => Origin::Foreign(
                Library::numpy(self.py)?.empty(self.py.None().bind(self.py), &layout)?,
            ),
        })
    }

    fn add(&mut self, origin: Origin<'py>, dtype: Scalar, usage: Usage) -> PyResult<()> {
        let (memory, layout) = match &origin {
            Origin::Ours(tensor) => {
                self.uses_default_stream = true;
                self.check_home(Some(tensor.get().memory.device().name()))?;
                (tensor.get().memory.clone(), tensor.get().layout.clone())
            }
            Origin::Foreign(tensor) => match tensor.host_bytes() {
                Some(bytes) => self.stage(bytes, &tensor.described.layout, dtype, usage)?,
                None => (self.borrow(tensor)?, tensor.described.layout.clone()),
            },
        };
        self.operands.push(Given {
            memory,
            layout,
            origin,
            usage,
        });
        Ok(())
    }

    fn check_home(&self, home: Option<rocke::runtime::DeviceName>) -> PyResult<()> {
        match (home, self.device.get().name()) {
            (Some(home), own) if home == own => Ok(()),
            (Some(home), own) => {
                refuse(format!("it is on `{home}`, and the program is on `{own}`"))
            }
            (None, _) => refuse("it is on a kind of device that rocKE does not know"),
        }
    }

    /// Makes device memory for a tensor in host memory.
    fn stage(
        &self,
        bytes: &[u8],
        layout: &Layout,
        dtype: Scalar,
        usage: Usage,
    ) -> PyResult<(Buffer, Layout)> {
        let (device, narrow) = (self.device.get(), Layout::new(dtype, layout.shape()));
        let stands_in = HostTensor::may_stand_in(layout.dtype(), dtype);
        let stage = || match usage {
            Usage::New if stands_in => Ok((device.alloc(narrow.span_bytes() as usize)?, narrow)),
            Usage::New => Ok((device.alloc(bytes.len())?, layout.clone())),
            Usage::Overwritten if stands_in => {
                // Old values that bf16 cannot hold must survive too, so they stay on the host. The 8-bit types have
                // no code to spare for marking an element as unwritten.
                let start = match dtype {
                    Scalar::Bf16 => HostTensor::poisoned(dtype, layout.shape()),
                    _ => layout.gather(bytes).cast(dtype),
                };
                Ok((device.upload(start.bytes())?, narrow))
            }
            _ => match stands_in
                .then(|| layout.gather(bytes).standing_for(dtype))
                .flatten()
            {
                Some(values) => device.upload(values.bytes()).map(|memory| (memory, narrow)),
                None => device.upload(bytes).map(|memory| (memory, layout.clone())),
            },
        };
        interrupt::detach(self.py, || stage().raise())
    }

    /// Views a tensor in device memory, and learns its library's stream.
    fn borrow(&mut self, tensor: &Foreign<'py>) -> PyResult<Buffer> {
        let Described {
            address,
            layout,
            place,
            ..
        } = &tensor.described;
        self.check_home(place.device())?;
        if !self
            .asked
            .replace(tensor.library)
            .is_some_and(|last| std::ptr::eq(last, tensor.library))
        {
            match tensor.library.current_stream(self.py, *place)? {
                Some(own) if *self.stream.get_or_insert(own) == own => {}
                Some(_) => {
                    return refuse(
                        "its library is on another stream than that of the tensors before it",
                    );
                }
                None => (self.uses_default_stream, self.must_wait) = (true, true),
            }
        }
        // SAFETY: the memory is this device's. Its library frees it in the order of the stream that we launch on, or
        // else we wait before we let go of it.
        Ok(unsafe {
            self.device
                .get()
                .borrow_buffer(*address, layout.span_bytes() as usize)
        })
    }

    /// Launches, and gives the outputs: one alone, or a tuple.
    pub fn run(
        mut self,
        executable: &Executable,
        check_indices: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, default) = (self.py, self.device.stream);
        let raw = std::ptr::with_exposed_provenance_mut(self.stream.unwrap_or(0));
        // SAFETY: it is the current stream of a library that has tensors on this device, or else the null stream.
        let borrowed = self
            .asked
            .map(|_| unsafe { self.device.get().borrow_stream(raw) })
            .transpose()
            .raise()?;
        let stream = borrowed
            .as_ref()
            .filter(|_| !raw.is_null())
            .unwrap_or(default);
        let (is_fenced, must_wait) = (self.uses_default_stream && !raw.is_null(), self.must_wait);

        // The library's allocator knows its streams and graph captures, and can use the memory again after us.
        let lender = match self.model() {
            Some(Origin::Foreign(like)) if self.stream.is_some() && like.library.allocates() => {
                Some((like.library, like.object.as_unbound()))
            }
            _ => None,
        };
        let mut lent = None;
        let workspace = |bytes: usize| match lender {
            None => stream
                .workspace(bytes)
                .map_err(|error| Failure::Ours(error.into())),
            Some((library, like)) => Python::attach(|py| {
                let tensor = library
                    .empty(like.bind(py), &Layout::new(Scalar::I8, &[bytes as u64]))
                    .map_err(Failure::Raised)?;
                lent = Some(tensor.object.unbind());
                // SAFETY: it was just made on this device, and is freed in the order of our stream.
                Ok(unsafe {
                    default
                        .device()
                        .borrow_buffer(tensor.described.address, bytes)
                })
            }),
        };
        let uses_host = self.operands.iter().any(|given| given.origin.is_host());
        let buffers: Few<_> = self.operands.iter().map(|given| &given.memory).collect();
        let (inputs, outputs) = buffers.split_at(self.inputs);
        interrupt::detach(py, || {
            let fence = |first: &Stream, then: &Stream| match is_fenced {
                true => first.mark().and_then(|mark| then.wait(&mark)),
                false => Ok(()),
            };
            let launch = |stream: &Stream| {
                executable.launch_with(stream, inputs, outputs, workspace)?;
                fence(stream, default)?;
                if must_wait {
                    stream.synchronize()?;
                }
                Ok::<_, Failure>(())
            };
            fence(default, stream)
                .map_err(Failure::from)
                .and_then(|()| {
                    // A call that waits in any case may as well check.
                    let is_checked =
                        must_wait || (check_indices || uses_host) && executable.follows_indices();
                    if is_checked {
                        stream.checked(launch)
                    } else {
                        launch(stream)
                    }
                })
                .or_else(Failure::raise)
        })?;
        drop(buffers);

        let mut results = Few::new();
        for given in &mut self.operands[self.inputs..] {
            results.push(given.finish(stream)?);
        }
        if uses_host {
            let copies: Vec<_> = self.operands.drain(..).map(|given| given.memory).collect();
            // Freeing them waits for the device.
            py.detach(|| drop(copies));
        }
        if results.len() == 1 {
            Ok(results.remove(0))
        } else {
            Ok(PyTuple::new(py, results)?.into_any())
        }
    }
}

impl<'py> Origin<'py> {
    fn of(tensor: Bound<'py, PyAny>, is_written: bool) -> PyResult<Self> {
        match tensor.is_exact_instance_of::<Tensor>() {
            true => Ok(Self::Ours(tensor.cast_into()?)),
            false => Foreign::new(tensor, is_written).map(Self::Foreign),
        }
    }

    fn is_host(&self) -> bool {
        matches!(self, Self::Foreign(tensor) if tensor.described.place.is_host())
    }
}

impl<'py> Given<'py> {
    /// An output's object, once one in host memory has its values.
    fn finish(&mut self, stream: &Stream) -> PyResult<Bound<'py, PyAny>> {
        let Self {
            memory,
            layout,
            origin,
            usage,
        } = self;
        let tensor = match origin {
            Origin::Ours(tensor) => return Ok(tensor.clone().into_any()),
            Origin::Foreign(tensor) => tensor,
        };
        let (py, is_wider) = (
            tensor.object.py(),
            tensor.described.layout.dtype() != layout.dtype(),
        );
        let download = |bytes: &mut [u8]| {
            interrupt::detach(py, || {
                stream.checked(|call| call.download(bytes, memory)).raise()
            })
        };
        if is_wider {
            let mut bytes = vec![0; memory.bytes()];
            download(&mut bytes)?;
            let values = layout.gather(&bytes);
            if (*usage, layout.dtype()) == (Usage::Overwritten, Scalar::Bf16) {
                tensor.fill_where_written(&values);
            } else {
                tensor.fill(&values);
            }
        } else if let Some(bytes) = tensor.host_bytes_mut() {
            download(bytes)?;
        }
        Ok(tensor.object.clone())
    }
}

/// Why a launch failed: for a reason of ours, or in the allocator of the tensors' library.
enum Failure {
    Ours(rocke::Error),
    Raised(PyErr),
}

impl From<rocke::Error> for Failure {
    fn from(error: rocke::Error) -> Self {
        Self::Ours(error)
    }
}

impl From<DeviceError> for Failure {
    fn from(error: DeviceError) -> Self {
        Self::Ours(error.into())
    }
}

impl Failure {
    fn raise(self) -> PyResult<()> {
        match self {
            Self::Ours(error) => Err(error).raise(),
            Self::Raised(error) => Err(error),
        }
    }
}

/// Says which tensor some bad input was.
#[cold]
pub fn about(py: Python<'_>, name: &str, error: PyErr) -> PyErr {
    use pyo3::exceptions::{PyBufferError, PyTypeError};
    let is_bad_input = error.is_instance_of::<crate::error::InputError>(py)
        || error.is_instance_of::<PyTypeError>(py)
        || error.is_instance_of::<PyBufferError>(py);
    if is_bad_input {
        PyErr::from_type(
            error.get_type(py),
            format!("cannot take `{name}`: {}", error.value(py)),
        )
    } else {
        error
    }
}

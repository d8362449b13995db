//! Tensors of other libraries. What is particular to each library is in `rocke/_libraries.py`.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use rocke::{HostTensor, Layout};

use crate::dlpack::{self, Described, Exchange, Place};
use crate::error::refuse;

/// How to deal with the tensors of one Python type.
pub struct Library {
    class: Py<PyType>,
    exchange: Option<&'static Exchange>,
    export: Py<PyAny>,
    current_stream: Option<Py<PyAny>>,
    empty: Option<Py<PyAny>>,
    is_negated: Option<Py<PyAny>>,
    note_write: Option<Py<PyAny>>,
}

/// Another library's tensor, whose memory stays valid as long as this does.
pub struct Foreign<'py> {
    pub object: Bound<'py, PyAny>,
    pub library: &'static Library,
    pub described: Described,
    _capsule: Option<Bound<'py, PyAny>>,
}

impl Library {
    pub fn of(class: &Bound<'_, PyType>) -> PyResult<&'static Self> {
        static KNOWN: Mutex<Vec<&Library>> = Mutex::new(Vec::new());
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(library) = known().iter().find(|library| library.class.is(class)) {
            return Ok(library);
        }
        let adapter = class
            .py()
            .import("rocke._libraries")?
            .call_method1("adapter", (class,))?;
        let (export, current_stream, empty, is_negated, note_write) = adapter.extract()?;
        let (exchange, class) = (Exchange::of(class), class.clone().unbind());
        let library = Box::leak(Box::new(Self {
            class,
            exchange,
            export,
            current_stream,
            empty,
            is_negated,
            note_write,
        }));
        known().push(library);
        Ok(library)
    }

    pub fn numpy(py: Python<'_>) -> PyResult<&'static Self> {
        Self::of(py.import("numpy")?.getattr("ndarray")?.cast()?)
    }

    /// The stream that the library's work is queued on. One that cannot say has ordered its work before the default
    /// stream's, on exporting a tensor.
    pub fn current_stream(&self, py: Python<'_>, place: Place) -> PyResult<Option<usize>> {
        // Some ROCm builds of torch answer through the table with a stream that is not current (apache/tvm-ffi#466).
        let exchange = self
            .exchange
            .filter(|_| !(place.is_rocm() && self.current_stream.is_some()));
        match (exchange, &self.current_stream) {
            (Some(exchange), _) => exchange.current_stream(py, place).map(Some),
            (_, Some(current_stream)) => current_stream.call1(py, (place.id,))?.extract(py),
            _ => Ok(None),
        }
    }

    pub fn allocates(&self) -> bool {
        self.empty.is_some()
    }

    /// A new tensor in the same memory as `like`. Only a library that [`allocates`](Self::allocates) has one.
    pub fn empty<'py>(&self, like: &Bound<'py, PyAny>, layout: &Layout) -> PyResult<Foreign<'py>> {
        let (py, empty) = (
            like.py(),
            self.empty.as_ref().expect("the caller has asked"),
        );
        Foreign::describe(
            empty.bind(py).call1((
                like,
                PyTuple::new(py, layout.shape())?,
                layout.dtype().name(),
            ))?,
            true,
        )
    }
}

impl<'py> Foreign<'py> {
    /// Takes a tensor of the caller's.
    pub fn new(object: Bound<'py, PyAny>, is_written: bool) -> PyResult<Self> {
        let (py, tensor) = (object.py(), Self::describe(object, is_written)?);
        let Library {
            is_negated,
            note_write,
            ..
        } = tensor.library;
        if let Some(is_negated) = is_negated
            && is_negated.call1(py, (&tensor.object,))?.is_truthy(py)?
        {
            return refuse("it is lazily negated\nhelp: call its `resolve_neg()`");
        }
        if let Some(note_write) = note_write.as_ref().filter(|_| is_written) {
            note_write.call1(py, (&tensor.object,))?;
        }
        Ok(tensor)
    }

    fn describe(object: Bound<'py, PyAny>, is_written: bool) -> PyResult<Self> {
        let library = Library::of(&object.get_type())?;
        let (described, _capsule) = match library.exchange {
            // SAFETY: the table is that of the object's type.
            Some(exchange) => (unsafe { exchange.describe(&object)? }, None),
            None => {
                let capsule = library
                    .export
                    .bind(object.py())
                    .call1((&object, is_written))?;
                (dlpack::read_capsule(&capsule)?, Some(capsule))
            }
        };
        if is_written && described.is_read_only {
            return refuse("it is read-only");
        }
        if is_written && !described.layout.is_row_major() {
            return refuse("an output must be contiguous");
        }
        Ok(Self {
            object,
            library,
            described,
            _capsule,
        })
    }

    /// The bytes that it spans, if they are in host memory.
    pub fn host_bytes(&self) -> Option<&[u8]> {
        // SAFETY: its library keeps them for as long as the object and the capsule live.
        self.host_span().map(|span| unsafe { &*span })
    }

    /// Like [`host_bytes`](Self::host_bytes), for a tensor that was taken to be written.
    pub fn host_bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: as above. Outputs are written one at a time, after the inputs have been read.
        self.host_span().map(|span| unsafe { &mut *span })
    }

    fn host_span(&self) -> Option<*mut [u8]> {
        let Described {
            address,
            layout,
            place,
            ..
        } = &self.described;
        let bytes = layout.span_bytes() as usize;
        let start = if bytes == 0 {
            std::ptr::dangling_mut()
        } else {
            std::ptr::with_exposed_provenance_mut(*address as usize)
        };
        place
            .is_host()
            .then_some(std::ptr::slice_from_raw_parts_mut(start, bytes))
    }

    /// Whether both are in host memory, and share some.
    pub fn overlaps(&self, other: &Self) -> bool {
        let spans = self
            .host_bytes()
            .zip(other.host_bytes())
            .map(|(a, b)| (a.as_ptr_range(), b.as_ptr_range()));
        spans.is_some_and(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
    }

    /// A copy of a tensor in host memory.
    pub fn to_host_tensor(&self) -> PyResult<HostTensor> {
        match self.host_bytes() {
            Some(span) => Ok(self.described.layout.gather(span)),
            None => refuse("it must be in host memory"),
        }
    }

    /// Fills a tensor in host memory, whose type may be the f32 that stands in for one that its library lacks.
    pub fn fill(&mut self, values: &HostTensor) {
        let dtype = self.described.layout.dtype();
        let widened = (dtype != values.dtype()).then(|| values.cast(dtype));
        let bytes = self.host_bytes_mut().expect("it is in host memory");
        bytes.copy_from_slice(widened.as_ref().unwrap_or(values).bytes());
    }

    /// Like [`fill`](Self::fill), except for the elements of `values` that are still [poisoned](HostTensor::poisoned).
    pub fn fill_where_written(&mut self, values: &HostTensor) {
        let poison = HostTensor::poisoned(values.dtype(), &[]);
        let widened = values.cast(self.described.layout.dtype());
        let width = widened.dtype().bytes() as usize;
        let old = self
            .host_bytes_mut()
            .expect("it is in host memory")
            .chunks_exact_mut(width);
        let new = widened
            .bytes()
            .chunks_exact(width)
            .zip(values.bytes().chunks_exact(poison.bytes().len()));
        for (old, (wide, narrow)) in old.zip(new) {
            if narrow != poison.bytes() {
                old.copy_from_slice(wide);
            }
        }
    }
}

/// A tensor as a NumPy array.
pub fn to_numpy<'py>(py: Python<'py>, values: &HostTensor) -> PyResult<Bound<'py, PyAny>> {
    let layout = Layout::new(values.dtype(), values.shape());
    let mut array = Library::numpy(py)?.empty(py.None().bind(py), &layout)?;
    array.fill(values);
    Ok(array.object)
}

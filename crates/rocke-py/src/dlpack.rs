//! DLPack 1.3: its structures, reading a tensor from them, and lending one through them.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rocke::runtime::{Buffer, DeviceName};
use rocke::{Layout, Scalar};

use crate::error::refuse;

const VERSION: Version = Version { major: 1, minor: 3 };
const READ_ONLY: u64 = 1;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const ROCM: i32 = 10;
const ROCM_HOST: i32 = 11;
const CUDA_MANAGED: i32 = 13;

/// Each type's `DLDataTypeCode`. Its width is that of its bytes.
const CODES: [(Scalar, u8); 15] = [
    (Scalar::F32, 2),
    (Scalar::F16, 2),
    (Scalar::Bf16, 4),
    (Scalar::F64, 2),
    (Scalar::U8, 1),
    (Scalar::I8, 0),
    (Scalar::I16, 0),
    (Scalar::I32, 0),
    (Scalar::I64, 0),
    (Scalar::Bool, 6),
    (Scalar::F8E4M3, 10),
    (Scalar::F8E4M3Fnuz, 11),
    (Scalar::F8E5M2, 12),
    (Scalar::F8E5M2Fnuz, 13),
    (Scalar::F8E8M0, 14),
];

/// PyTorch's `float4_e2m1fn_x2`, which is taken as the bytes that hold its pairs.
const FP4_PAIR: DataType = DataType {
    code: 17,
    bits: 4,
    lanes: 2,
};

#[repr(C)]
struct Version {
    major: u32,
    minor: u32,
}

/// `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub kind: i32,
    pub id: i32,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// `DLTensor`.
#[repr(C)]
struct Header {
    data: *mut c_void,
    place: Place,
    rank: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Unversioned {
    header: Header,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: Version,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    header: Header,
}

/// `DLPackExchangeAPI`: C functions that a tensor's type offers, which cost far less than `__dlpack__`.
#[repr(C)]
pub struct Exchange {
    version: Version,
    older: *const Exchange,
    _allocate_import_and_export: [usize; 3],
    describe: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut Header) -> c_int>,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

// SAFETY: the table never changes, and lives as long as the process.
unsafe impl Sync for Exchange {}

/// Where another library's tensor is.
pub struct Described {
    /// That of its first element.
    pub address: u64,
    pub layout: Layout,
    pub place: Place,
    pub is_read_only: bool,
}

impl Place {
    /// Emulated memory has no place that another library could reach.
    pub fn of(device: DeviceName) -> Option<Self> {
        match device {
            DeviceName::Hip(id) => Some(Self {
                kind: ROCM,
                id: id as i32,
            }),
            DeviceName::Cuda(id) => Some(Self {
                kind: CUDA,
                id: id as i32,
            }),
            DeviceName::Emulator(_) => None,
        }
    }

    pub fn is_rocm(self) -> bool {
        self.kind == ROCM
    }

    pub fn is_host(self) -> bool {
        matches!(self.kind, CPU | CUDA_HOST | ROCM_HOST)
    }

    pub fn device(self) -> Option<DeviceName> {
        match self.kind {
            ROCM => Some(DeviceName::Hip(self.id as u32)),
            CUDA | CUDA_MANAGED => Some(DeviceName::Cuda(self.id as u32)),
            _ => None,
        }
    }

    /// The number that `__dlpack__` takes for the default stream. CUDA's 0 would be ambiguous.
    pub fn default_stream(self) -> usize {
        (self.kind != ROCM).into()
    }
}

impl From<Scalar> for DataType {
    fn from(dtype: Scalar) -> Self {
        let (_, code) = CODES
            .into_iter()
            .find(|(it, _)| *it == dtype)
            .expect("every type is listed");
        Self {
            code,
            bits: 8 * dtype.bytes() as u8,
            lanes: 1,
        }
    }
}

impl Header {
    /// # Safety
    ///
    /// `shape`, and `strides` unless it is null, must point to `rank` numbers.
    unsafe fn read(&self, is_read_only: bool) -> PyResult<Described> {
        let Self {
            place,
            dtype: DataType { code, bits, lanes },
            ..
        } = *self;
        let is_it = |&(it, its_code): &(Scalar, u8)| {
            (its_code, 8 * it.bytes(), 1) == (code, bits.into(), lanes)
        };
        let fp4_pairs = (self.dtype == FP4_PAIR).then_some(Scalar::U8);
        let Some(dtype) = CODES
            .into_iter()
            .find(is_it)
            .map(|(dtype, _)| dtype)
            .or(fp4_pairs)
        else {
            return refuse(format!(
                "its element type, with DLPack's code {code} and {bits} bits, is not one of rocKE's\n\
                 help: convert it, or view it as the signed integers of its width"
            ));
        };
        let numbers = |list: *const i64| match (list.is_null(), self.rank) {
            // SAFETY: the caller's promise. A negative number is refused below.
            (false, 1..) => unsafe {
                std::slice::from_raw_parts(list.cast::<u64>(), self.rank as usize)
            },
            _ => &[],
        };
        let (shape, strides) = (numbers(self.shape), numbers(self.strides));
        let layout = if strides.is_empty() {
            Layout::new(dtype, shape)
        } else {
            Layout::strided(dtype, shape, strides)
        };
        if layout.span_bytes() > i64::MAX as u64 {
            return refuse("it has a negative stride\nhelp: pass a copy");
        }
        if self.data.is_null() && layout.span_bytes() > 0 {
            return refuse("it has no memory");
        }
        Ok(Described {
            address: self.data.expose_provenance() as u64 + self.byte_offset,
            layout,
            place,
            is_read_only,
        })
    }
}

/// Reads the tensor in a capsule, which goes on owning it.
pub fn read_capsule(capsule: &Bound<'_, PyAny>) -> PyResult<Described> {
    let capsule = capsule.cast::<PyCapsule>()?;
    // SAFETY: a capsule with one of these names holds the structure that DLPack gives for it.
    unsafe {
        if !capsule.is_valid_checked(Some(Versioned::NAME)) {
            return capsule
                .pointer_checked(Some(Unversioned::NAME))?
                .cast::<Header>()
                .as_ref()
                .read(false);
        }
        let tensor = capsule.pointer_checked(Some(Versioned::NAME))?;
        match tensor.cast::<Version>().as_ref().major {
            1 => {
                let Versioned { header, flags, .. } = tensor.cast().as_ref();
                header.read(flags & READ_ONLY != 0)
            }
            major => refuse(format!(
                "it comes as DLPack {major}, and rocKE reads DLPack 1"
            )),
        }
    }
}

impl Exchange {
    /// The table of a tensor's type, if it has one that we can use.
    pub fn of(class: &Bound<'_, PyAny>) -> Option<&'static Self> {
        let capsule = class.getattr("__dlpack_c_exchange_api__").ok()?;
        let newest = capsule
            .cast::<PyCapsule>()
            .ok()?
            .pointer_checked(Some(c"dlpack_exchange_api"))
            .ok()?;
        let mut table = newest.cast::<Self>().as_ptr().cast_const();
        // SAFETY: every version starts with its number and the older table, and a table lives as long as the process.
        unsafe {
            while !table.is_null() && (*table).version.major != VERSION.major {
                table = (*table).older;
            }
            table.as_ref().filter(|table| table.describe.is_some())
        }
    }

    /// # Safety
    ///
    /// `tensor` must be of the type that this table came from.
    pub unsafe fn describe(&self, tensor: &Bound<'_, PyAny>) -> PyResult<Described> {
        let describe = self.describe.expect("tables without it are passed over");
        let mut header = std::mem::MaybeUninit::uninit();
        // SAFETY: the caller's promise. On success it has filled the header, which holds until Python next runs.
        unsafe {
            match describe(tensor.as_ptr(), header.as_mut_ptr()) {
                0 => header.assume_init_ref().read(false),
                _ => Err(PyErr::fetch(tensor.py())),
            }
        }
    }

    pub fn current_stream(&self, py: Python<'_>, place: Place) -> PyResult<usize> {
        let mut stream = ptr::null_mut();
        // SAFETY: it writes one pointer, and we hold the GIL.
        match unsafe { (self.current_stream)(place.kind, place.id, &mut stream) } {
            0 => Ok(stream.expose_provenance()),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// One of the two structures in which a tensor is lent.
trait Managed: Sized {
    const NAME: &CStr;

    fn new(header: Header) -> Self;
}

impl Managed for Unversioned {
    const NAME: &CStr = c"dltensor";

    fn new(header: Header) -> Self {
        Self {
            header,
            context: ptr::null_mut(),
            deleter: end_loan,
        }
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn new(header: Header) -> Self {
        Self {
            version: VERSION,
            context: ptr::null_mut(),
            deleter: end_loan,
            flags: 0,
            header,
        }
    }
}

/// What the borrower sees, followed by what keeps that valid.
#[repr(C)]
struct Loan<M> {
    managed: M,
    _shape_and_strides: Vec<i64>,
    _memory: Buffer,
}

/// # Safety
///
/// `managed` must start a `Loan` from [`lend_as`], which nothing uses again.
unsafe extern "C" fn end_loan<M>(managed: *mut M) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(managed.cast::<Loan<M>>()) });
}

/// A borrower renames the capsule, and then ends the loan itself.
unsafe extern "C" fn end_unclaimed_loan<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule that `lend_as` made, once.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            end_loan::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

/// Lends a row-major tensor, in the structure that a borrower of up to DLPack `major` reads.
pub fn lend<'py>(
    py: Python<'py>,
    memory: &Buffer,
    layout: &Layout,
    major: u32,
) -> PyResult<Bound<'py, PyCapsule>> {
    if major == 0 {
        lend_as::<Unversioned>(py, memory, layout)
    } else {
        lend_as::<Versioned>(py, memory, layout)
    }
}

pub fn reachable(device: DeviceName) -> PyResult<Place> {
    let emulated = || {
        PyBufferError::new_err("no other library can reach emulated memory\nhelp: call `numpy()`")
    };
    Place::of(device).ok_or_else(emulated)
}

fn lend_as<'py, M: Managed>(
    py: Python<'py>,
    memory: &Buffer,
    layout: &Layout,
) -> PyResult<Bound<'py, PyCapsule>> {
    let shape = layout.shape();
    let strides = (1..=shape.len()).map(|inner| shape[inner..].iter().product());
    let numbers: Vec<_> = shape
        .iter()
        .copied()
        .chain(strides)
        .map(|number| number as i64)
        .collect();
    let header = Header {
        data: ptr::without_provenance_mut(memory.address() as usize),
        place: reachable(memory.device().name())?,
        rank: shape.len() as i32,
        dtype: layout.dtype().into(),
        shape: numbers.as_ptr(),
        strides: numbers[shape.len()..].as_ptr(),
        byte_offset: 0,
    };
    let loan = Loan {
        managed: M::new(header),
        _shape_and_strides: numbers,
        _memory: memory.clone(),
    };
    let loan = NonNull::from(Box::leak(Box::new(loan))).cast();
    // SAFETY: the loan lives until the destructor or the borrower ends it.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(py, loan, M::NAME, Some(end_unclaimed_loan::<M>))
    }
}

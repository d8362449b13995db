//! Typed device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use half::{bf16, f16};
use rocke_arch::Scalar;

use super::backend::Resource;
use super::{Device, DeviceError, Owned, Result};

/// A type that a [`Buffer`] can hold.
pub trait Element: bytemuck::Pod {
    /// The kernel's name for it. `u8` has none: a `Buffer<u8>` is raw memory, and fits any pointer.
    const SCALAR: Option<Scalar>;
}

impl Element for u8 {
    const SCALAR: Option<Scalar> = None;
}

macro_rules! elements {
    ($($ty:ty: $scalar:ident),*) => {$(
        impl Element for $ty {
            const SCALAR: Option<Scalar> = Some(Scalar::$scalar);
        }

        impl From<$ty> for super::Arg<'_> {
            #[inline]
            fn from(value: $ty) -> Self {
                Self::scalar(Scalar::$scalar, bits(value))
            }
        }
    )*};
}

elements!(i8: I8, i16: I16, u16: I16, i32: I32, u32: I32, i64: I64, u64: I64, f16: F16, bf16: Bf16, f32: F32, f64: F64);

/// The bytes of `value`, as the low end of a word.
pub(super) fn bits<T: Element>(value: T) -> u64 {
    const {
        assert!(
            matches!(size_of::<T>(), 1 | 2 | 4 | 8),
            "an element has 1, 2, 4 or 8 bytes"
        )
    };
    let mut word = [0; 8];
    word[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    u64::from_le_bytes(word)
}

/// A run of elements in device memory.
///
/// Clones and views share the memory. Dropping the last of them waits for the device's queued work, and only then
/// frees it; for scratch space on a hot path, use [`Stream::workspace`](super::Stream::workspace).
#[derive(Clone)]
pub struct Buffer<T: Element = u8> {
    pub(super) memory: Arc<Owned>,
    address: u64,
    len: usize,
    element: PhantomData<T>,
}

impl Device {
    /// Allocates `len` elements. Their values are unspecified until written.
    pub fn alloc<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = len as u128 * size_of::<T>() as u128;
        match isize::try_from(bytes) {
            // HIP answers a request for nothing with null and CUDA with an error, so neither is asked.
            Ok(0) => Ok(Buffer::new(self.own(Resource::Borrowed), 0, 0)),
            Ok(bytes) => {
                let address = self.backend().allocate(bytes as usize)?;
                Ok(Buffer::new(
                    self.own(Resource::Memory(address)),
                    address,
                    len,
                ))
            }
            Err(_) => Err(DeviceError::OutOfMemory {
                device: self.name(),
                bytes,
            }),
        }
    }

    /// Allocates a copy of `values`.
    pub fn upload<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.alloc(values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }

    /// Views memory that someone else allocated, such as a PyTorch tensor's. It is never freed by us.
    ///
    /// # Safety
    ///
    /// `len` elements at `address` must be this device's memory, and stay allocated until the buffer, its views,
    /// the pipelines that recorded it and the work queued on it are all gone.
    pub unsafe fn borrow_buffer<T: Element>(&self, address: u64, len: usize) -> Buffer<T> {
        Buffer::new(self.own(Resource::Borrowed), address, len)
    }
}

impl<T: Element> Buffer<T> {
    fn new(memory: Owned, address: u64, len: usize) -> Self {
        Self {
            memory: Arc::new(memory),
            address,
            len,
            element: PhantomData,
        }
    }

    /// Points a buffer from [`Device::borrow_buffer`] at other memory, which costs far less than borrowing anew.
    ///
    /// # Safety
    ///
    /// As for `borrow_buffer`.
    #[inline]
    pub unsafe fn borrow_instead(&mut self, address: u64, len: usize) {
        (self.address, self.len) = (address, len);
    }

    /// The device that it lives on.
    pub fn device(&self) -> &Device {
        &self.memory.device
    }

    /// The device address of the first element.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// A view of some of the elements.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            return Err(DeviceError::View(format!(
                "{start}..{end} is outside its {} elements",
                self.len
            )));
        }
        Ok(self.view(start * size_of::<T>(), end - start))
    }

    /// A view of the same bytes as another type.
    pub fn cast<U: Element>(&self) -> Result<Buffer<U>> {
        let size = size_of::<U>();
        if !self.bytes().is_multiple_of(size) || !self.address.is_multiple_of(size as u64) {
            return Err(DeviceError::View(format!(
                "its address or size is not a multiple of {size} bytes"
            )));
        }
        Ok(self.view(0, self.bytes() / size))
    }

    fn view<U: Element>(&self, offset: usize, len: usize) -> Buffer<U> {
        Buffer {
            memory: self.memory.clone(),
            address: self.address + offset as u64,
            len,
            element: PhantomData,
        }
    }

    /// Overwrites it from the host, after the work queued on the device's own streams.
    pub fn write(&self, values: &[T]) -> Result<()> {
        self.device().default_stream().upload(self, values)
    }

    /// Copies it to the host, after the work queued on the device's own streams.
    ///
    /// It reports a bad index for the default stream, and for the stream that wrote it.
    pub fn read(&self, values: &mut [T]) -> Result<()> {
        self.device().default_stream().download(values, self)?;
        self.memory.writer.check(self.device())
    }

    /// [`read`](Self::read), into a new vector.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let values = self.device().default_stream().download_vec(self)?;
        self.memory.writer.check(self.device()).map(|()| values)
    }
}

impl<T: Element> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = T::SCALAR.map_or("u8", Scalar::name);
        write!(
            f,
            "Buffer([{element}; {}] at {:#x} on {})",
            self.len,
            self.address,
            self.device().name()
        )
    }
}

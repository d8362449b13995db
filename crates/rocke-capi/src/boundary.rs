//! Pointers from C as checked references, and our values as pointers for C.
//!
//! Each `unsafe fn` here relies on the crate's one contract with its caller.

use std::any::Any;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use crate::status::{Result, guard, invalid, rocke_status};

/// The first word of every handle. No small number or address is one of these.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(crate) enum Kind {
    Engine = 0x726f_634b_4500_0001,
    Source,
    Description,
    Device,
    Stream,
    Executable,
}

/// A value that C knows only by a pointer, which really points to a [`Tagged`].
pub(crate) trait Handle {
    const KIND: Kind;
}

#[repr(C)]
struct Tagged<T> {
    kind: u64,
    value: T,
}

/// Refuses a pointer that nothing can be read through.
#[inline]
fn check<T>(pointer: *const T, name: &str) -> Result<()> {
    match pointer {
        _ if pointer.is_null() => Err(invalid(format!("`{name}` is null"))),
        _ if !pointer.is_aligned() => Err(invalid(format!("`{name}` is not aligned for its type"))),
        _ => Ok(()),
    }
}

#[inline]
pub(crate) unsafe fn handle<'a, T: Handle>(pointer: *const T, name: &str) -> Result<&'a T> {
    check(pointer.cast::<u64>(), name)?;
    // SAFETY: a live handle of any kind starts with its tag.
    if unsafe { pointer.cast::<u64>().read() } != T::KIND as u64 {
        let wanted = std::any::type_name::<T>()
            .rsplit("::")
            .next()
            .unwrap_or_default();
        return Err(invalid(format!("`{name}` is not a {wanted}")));
    }
    // SAFETY: the tag shows that `create` made it from a `T`.
    Ok(unsafe { &(*pointer.cast::<Tagged<T>>()).value })
}

/// The body of a function that makes a handle.
pub(crate) unsafe fn create<T: Handle>(
    out: *mut *mut T,
    make: impl FnOnce() -> Result<T>,
) -> rocke_status {
    // SAFETY: `out` is the caller's to write.
    guard(|| unsafe {
        put(out, ptr::null_mut())?;
        put(
            out,
            Box::into_raw(Box::new(Tagged {
                kind: T::KIND as u64,
                value: make()?,
            }))
            .cast(),
        )
    })
}

/// The body of a function that frees a handle.
pub(crate) unsafe fn free<T: Handle>(pointer: *mut T, name: &str) -> rocke_status {
    guard(|| {
        if !pointer.is_null() {
            // SAFETY: once its tag is checked, it is a box from `create`, which the caller gives up.
            unsafe {
                handle(pointer, name)?;
                // A later use is the caller's bug, but this makes it likely to be refused.
                pointer.cast::<u64>().write_volatile(0);
                drop(Box::from_raw(pointer.cast::<Tagged<T>>()));
            }
        }
        Ok(())
    })
}

/// Writes a result.
pub(crate) unsafe fn put<T>(out: *mut T, value: T) -> Result<()> {
    // SAFETY: it is not null, so it has room for a `T`.
    check(out, "out").map(|()| unsafe { out.write(value) })
}

/// A structure that may be left out.
pub(crate) unsafe fn optional<'a, T>(pointer: *const T, name: &str) -> Result<Option<&'a T>> {
    // SAFETY: it is null, or points to a `T`.
    Ok(unsafe { array(pointer, usize::from(!pointer.is_null()), name) }?.first())
}

#[inline]
pub(crate) fn check_array<T>(start: *const T, count: usize, name: &str) -> Result<()> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("`{name}` cannot have {count} elements")));
    }
    check(start, name)
}

#[inline]
pub(crate) unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: it is not null, so it points to `count` elements.
    check_array(start, count, name).map(|()| unsafe { std::slice::from_raw_parts(start, count) })
}

pub(crate) unsafe fn path<'a>(pointer: *const c_char, name: &str) -> Result<&'a Path> {
    // SAFETY: it is not null, so it ends in a NUL.
    check(pointer, name)
        .map(|()| OsStr::from_bytes(unsafe { CStr::from_ptr(pointer) }.to_bytes()).as_ref())
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the contract is the same.
    let bytes = unsafe { path(pointer, name) }?.as_os_str().as_bytes();
    str::from_utf8(bytes).map_err(|error| invalid(format!("`{name}` is not UTF-8: {error}")))
}

pub(crate) unsafe fn texts<'a>(
    start: *const *const c_char,
    count: usize,
    name: &str,
) -> Result<Vec<&'a str>> {
    // SAFETY: the contract covers the array and each of its elements.
    unsafe {
        let elements = array(start, count, name)?.iter().enumerate();
        elements
            .map(|(index, &element)| text(element, &format!("{name}[{index}]")))
            .collect()
    }
}

/// Holds what a handle has lent to C, for as long as the handle lives. Nothing in it changes once it is made.
#[derive(Default)]
pub(crate) struct Lent(Vec<Box<dyn Any>>);

impl Lent {
    pub fn array<T: 'static>(&mut self, elements: Vec<T>) -> *const T {
        let start = if elements.is_empty() {
            ptr::null()
        } else {
            elements.as_ptr()
        };
        self.0.push(Box::new(elements));
        start
    }

    pub fn text(&mut self, text: &str) -> *const c_char {
        self.array(
            CString::new(text)
                .expect("names have no NUL")
                .into_bytes_with_nul(),
        )
        .cast()
    }
}

//! Warnings, for a program that has its own log.

use std::ffi::{CString, c_char, c_void};

use crate::rocke_status;
use crate::status::{guard, invalid};

/// Takes a warning, which lasts until it returns, and the `context` that it was set with.
pub type rocke_warning_handler =
    Option<unsafe extern "C" fn(message: *const c_char, context: *mut c_void)>;

/// Gives this process's warnings, such as that a kernel spills, to `handler`. Until then they go to standard error.
///
/// Each comes once, on the thread whose call first needs the kernel. The handler and its context must stay valid
/// until another is set, and it must not call this library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocke_set_warning_handler(
    handler: rocke_warning_handler,
    context: *mut c_void,
) -> rocke_status {
    guard(|| {
        let handler = handler.ok_or_else(|| invalid("`handler` is null"))?;
        let context = context.expose_provenance();
        rocke::set_warning_handler(move |warning| {
            let message = CString::new(warning.to_string()).expect("names have no NUL");
            // SAFETY: the caller has agreed to calls from any thread, with this context.
            unsafe {
                handler(
                    message.as_ptr(),
                    std::ptr::with_exposed_provenance_mut(context),
                )
            }
        });
        Ok(())
    })
}

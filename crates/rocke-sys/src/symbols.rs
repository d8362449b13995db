//! Declares a table of C functions that is filled at run time.

use std::ffi::CStr;
use std::fmt;

/// A library does not export a function that we call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingSymbol(pub &'static CStr);

impl fmt::Display for MissingSymbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it does not export `{}`", self.0.to_string_lossy())
    }
}

impl std::error::Error for MissingSymbol {}

/// Turns C prototypes into a struct with one function pointer for each, named as the library names it.
macro_rules! symbols {
    (
        $(#[$doc:meta])*
        pub struct $table:ident { $(fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $ret:ty)?;)* }
    ) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        #[derive(Clone, Copy, Debug)]
        pub struct $table {
            $(
                #[doc = concat!("The library's `", stringify!($name), "`.")]
                pub $name: unsafe extern "C" fn($($arg: $ty),*) $(-> $ret)?,
            )*
        }

        impl $table {
            /// Fills the table with the addresses that `address` gives for each name.
            ///
            /// # Safety
            ///
            /// Each address must be that of the named function, and stay valid while the table is used.
            pub unsafe fn resolve(
                mut address: impl FnMut(&std::ffi::CStr) -> Option<std::ptr::NonNull<std::ffi::c_void>>,
            ) -> Result<Self, $crate::symbols::MissingSymbol> {
                Ok(Self {$(
                    $name: {
                        let name = concat!(stringify!($name), "\0").as_bytes();
                        let name = std::ffi::CStr::from_bytes_with_nul(name).expect("an identifier has no NUL");
                        let found = address(name).ok_or($crate::symbols::MissingSymbol(name))?;
                        // SAFETY: the caller vouches that this is the function declared above.
                        unsafe {
                            std::mem::transmute::<
                                std::ptr::NonNull<std::ffi::c_void>,
                                unsafe extern "C" fn($($ty),*) $(-> $ret)?,
                            >(found)
                        }
                    },
                )*})
            }
        }
    };
}

pub(crate) use symbols;

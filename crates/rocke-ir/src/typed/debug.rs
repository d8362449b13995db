//! `print` and `assert`, for values whose types say whether they are unsigned.

use super::{Elem, Thread, Truth};
use crate::Val;
use crate::template::{self, Piece};

/// What a `print` or an `assert` shows: a [`Val`], or any nesting of them in tuples, arrays, slices
/// and vectors. Each `Val` fills one `{}`.
pub trait Printable<'k> {
    /// Shows each value to `visit` in order, with whether it is unsigned.
    fn for_each_value(&self, visit: &mut dyn FnMut(Val<'k>, bool));
}

/// Debugging on the emulator. Neither adds anything to the code that runs on a GPU.
impl Thread {
    /// Prints a line for each active thread. [`Builder::print`](crate::Builder::print) describes
    /// the format, and here `{}` also shows a `Val<u32>` and its kin as unsigned.
    ///
    /// ```
    /// use rocke_ir::{Axis, kernel};
    ///
    /// kernel!("halves", 64, |k, x: &[f32]| {
    ///     let i = k.global_id(Axis::X);
    ///     k.when(i.lt(2), || k.print("x[{}] is {}", (i, x.load(i))));
    ///     k.assert(x.load(i).ge(0), "x is not negative");
    /// });
    /// ```
    #[track_caller]
    pub fn print<'k>(&'k self, format: &str, values: impl Printable<'k>) {
        let (format, values) = untyped(format, &values);
        self.0.print(&format, &values);
    }

    /// Fails the launch with `message` if `condition` is false in an active thread.
    #[track_caller]
    pub fn assert<'k>(&'k self, condition: Val<'k, impl Truth>, message: &str) {
        self.0.assert(condition.dynamic(), message);
    }

    /// Like [`assert`](Self::assert), with values in the message as for [`print`](Self::print).
    #[track_caller]
    pub fn assert_with<'k>(
        &'k self,
        condition: Val<'k, impl Truth>,
        format: &str,
        values: impl Printable<'k>,
    ) {
        let (format, values) = untyped(format, &values);
        self.0.assert_with(condition.dynamic(), &format, &values);
    }
}

/// The IR's integers have no sign, so the `{}` of each unsigned value becomes `{:u}`.
fn untyped<'k>(format: &str, values: &impl Printable<'k>) -> (String, Vec<Val<'k>>) {
    let mut plain = Vec::new();
    let mut are_unsigned = Vec::new();
    values.for_each_value(&mut |value, is_unsigned| {
        plain.push(value);
        are_unsigned.push(is_unsigned);
    });
    // The verifier reports a format that cannot be read.
    let Ok(pieces) = template::split(format, "format") else {
        return (format.to_owned(), plain);
    };
    let mut are_unsigned = are_unsigned.into_iter();
    let spell = |piece| match piece {
        Piece::Text(text) => text.replace('{', "{{").replace('}', "}}"),
        Piece::Place(place) => match (place, are_unsigned.next()) {
            ("", Some(true)) => "{:u}".to_owned(),
            _ => format!("{{{place}}}"),
        },
    };
    (pieces.into_iter().map(spell).collect(), plain)
}

impl<'k, T: Elem> Printable<'k> for Val<'k, T> {
    fn for_each_value(&self, visit: &mut dyn FnMut(Val<'k>, bool)) {
        visit(self.dynamic(), T::IS_UNSIGNED);
    }
}

impl<'k> Printable<'k> for () {
    fn for_each_value(&self, _: &mut dyn FnMut(Val<'k>, bool)) {}
}

impl<'k, P: Printable<'k> + ?Sized> Printable<'k> for &P {
    fn for_each_value(&self, visit: &mut dyn FnMut(Val<'k>, bool)) {
        P::for_each_value(self, visit);
    }
}

macro_rules! collections {
    ($([$($generics:tt)*] $ty:ty;)*) => {$(
        impl<'k, P: Printable<'k>, $($generics)*> Printable<'k> for $ty {
            fn for_each_value(&self, visit: &mut dyn FnMut(Val<'k>, bool)) {
                self.iter().for_each(|item| item.for_each_value(visit));
            }
        }
    )*};
}
collections! {
    [] [P];
    [const N: usize] [P; N];
    [] Vec<P>;
}

macro_rules! tuples {
    ($($ty:ident $item:ident),+) => {
        impl<'k, $($ty: Printable<'k>),+> Printable<'k> for ($($ty,)+) {
            fn for_each_value(&self, visit: &mut dyn FnMut(Val<'k>, bool)) {
                let ($($item,)+) = self;
                $($item.for_each_value(visit);)+
            }
        }
    };
}
crate::for_each_tuple!(tuples);

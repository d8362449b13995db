//! Values that pass through a loop or out of a branch together.

use super::Elem;
use crate::Val;

/// Values in any nesting of tuples, arrays, vectors, options and [structs](crate::carry!).
pub trait Carry<'k>: Clone {
    /// Shows each value to `visit`, in a fixed order, and keeps what that leaves in its place.
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>));

    /// Whether it has all the values that it will be carried as. A tile of zeros has not: how many
    /// registers it takes depends on what a loop adds to it.
    fn has_layout(&self) -> bool {
        true
    }

    /// Takes on the layout of `other`, so that their values correspond.
    fn conform(&mut self, _other: &Self) {}

    /// The values, in order.
    fn flatten(&self) -> Vec<Val<'k>> {
        let mut values = Vec::new();
        self.clone().visit(&mut |value| values.push(*value));
        values
    }

    /// The same nesting around other values.
    fn refill(mut self, values: &[Val<'k>]) -> Self {
        let mut values = values.iter();
        self.visit(&mut |value| *value = *values.next().unwrap_or(value));
        self
    }
}

impl<'k, T: Elem> Carry<'k> for Val<'k, T> {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>)) {
        let mut value = self.dynamic();
        visit(&mut value);
        *self = value.assume();
    }
}

macro_rules! collections {
    ($([$($generics:tt)*] $ty:ty;)*) => {$(
        impl<'k, C: Carry<'k>, $($generics)*> Carry<'k> for $ty {
            fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>)) {
                self.iter_mut().for_each(|item| item.visit(visit));
            }

            fn has_layout(&self) -> bool {
                self.iter().all(C::has_layout)
            }

            fn conform(&mut self, other: &Self) {
                self.iter_mut().zip(other).for_each(|(item, other)| item.conform(other));
            }
        }
    )*};
}
collections! {
    [const N: usize] [C; N];
    [] Vec<C>;
    [] Option<C>;
}

/// Implements [`Carry`] for a struct, given the fields that a loop may change.
///
/// ```
/// use rocke_ir::{Val, carry};
///
/// #[derive(Clone)]
/// struct Welford<'k> {
///     mean: Val<'k, f32>,
///     count: Val<'k, f32>,
/// }
/// carry!(Welford<'k> { mean, count });
/// ```
#[macro_export]
macro_rules! carry {
    ($ty:ident<$k:lifetime $(, $carried:ident)*> { $($field:ident),+ $(,)? }) => {
        impl<$k $(, $carried: $crate::typed::Carry<$k>)*> $crate::typed::Carry<$k>
            for $ty<$k $(, $carried)*>
        {
            fn visit(&mut self, visit: &mut dyn FnMut(&mut $crate::Val<$k>)) {
                $($crate::typed::Carry::visit(&mut self.$field, visit);)+
            }

            fn has_layout(&self) -> bool {
                $($crate::typed::Carry::has_layout(&self.$field))&&+
            }

            fn conform(&mut self, other: &Self) {
                $($crate::typed::Carry::conform(&mut self.$field, &other.$field);)+
            }
        }
    };
}

impl<'k> Carry<'k> for () {
    fn visit(&mut self, _: &mut dyn FnMut(&mut Val<'k>)) {}
}

macro_rules! tuples {
    ($($ty:ident $item:ident),+) => {
        impl<'k, $($ty: Carry<'k>),+> Carry<'k> for ($($ty,)+) {
            fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>)) {
                let ($($item,)+) = self;
                $($item.visit(visit);)+
            }

            fn has_layout(&self) -> bool {
                let ($($item,)+) = self;
                $($item.has_layout())&&+
            }

            #[allow(non_snake_case, reason = "the types' names serve for the other tuple's items")]
            fn conform(&mut self, other: &Self) {
                let ($($item,)+) = self;
                let ($($ty,)+) = other;
                $($item.conform($ty);)+
            }
        }
    };
}

crate::for_each_tuple!(tuples);

/// Calls a macro with a list of `Type name` pairs for each length of tuple from 1 to 16.
#[doc(hidden)]
#[macro_export]
macro_rules! for_each_tuple {
    ($apply:ident) => {
        $crate::for_each_tuple!($apply: A a, B b, C c, D d, E e, F f, G g, H h, I i, J j, K k, L l, M m, N n, O o, P p);
    };
    ($apply:ident: $ty:ident $item:ident $(, $($rest:tt)+)?) => {
        $apply!($ty $item $(, $($rest)+)?);
        $($crate::for_each_tuple!($apply: $($rest)+);)?
    };
}

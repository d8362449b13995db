//! Values that pass through a loop or out of a branch together.

use super::Elem;
use crate::Val;

/// Values in any nesting of tuples, arrays and vectors.
pub trait Carry<'k>: Clone {
    /// Shows each value to `visit`, in a fixed order, and keeps what that leaves in its place.
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>));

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

impl<'k, C: Carry<'k>, const N: usize> Carry<'k> for [C; N] {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>)) {
        self.iter_mut().for_each(|item| item.visit(visit));
    }
}

impl<'k, C: Carry<'k>> Carry<'k> for Vec<C> {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>)) {
        self.iter_mut().for_each(|item| item.visit(visit));
    }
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

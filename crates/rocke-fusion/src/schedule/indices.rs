//! Formulas of i32 and i64 tensors.
//!
//! Formulas work in f32, which cannot hold these. So they load each integer as 16-bit digits, which it can.

use rocke_kernels::BinaryOp::{Add, Lt, Mul, Sub};

use super::fuse::{Fuser, Lazy};

const BASE: f64 = 65536.0;

impl Fuser {
    /// The integers as f32. Up to 2^40, only the last step rounds.
    pub(super) fn index_as_float(&mut self, x: &Lazy) -> Lazy {
        let digits = self.digits(x);
        self.number_from(digits)
    }

    /// A float with the sign of `a - b`, over their one shape. Rounding starts only once the leading digits have
    /// settled that sign.
    pub(super) fn index_difference(&mut self, a: &Lazy, b: &Lazy) -> Lazy {
        let [a, b] = [a, b].map(|x| self.digits(x));
        let zero = self.constant(0.0);
        let zero = Lazy {
            shape: a[0].shape.clone(),
            ..zero
        };
        let difference =
            |at| self.inner(Sub, a.get(at).unwrap_or(&zero), b.get(at).unwrap_or(&zero));
        let digits = (0..a.len().max(b.len())).map(difference).collect();
        self.number_from(digits)
    }

    /// The lowest first. Only the highest has a sign.
    fn digits(&mut self, x: &Lazy) -> Vec<Lazy> {
        let (mut digits, zero, base) = (self.as_i16(x), self.constant(0.0), self.constant(BASE));
        for digit in digits.iter_mut().rev().skip(1) {
            let is_negative = self.inner(Lt, digit, &zero);
            let carry = self.inner(Mul, &is_negative, &base);
            *digit = self.inner(Add, digit, &carry);
        }
        digits
    }

    fn number_from(&mut self, digits: Vec<Lazy>) -> Lazy {
        let base = self.constant(BASE);
        let append = |higher: Lazy, digit: Lazy| {
            let shifted = self.inner(Mul, &higher, &base);
            self.inner(Add, &shifted, &digit)
        };
        digits
            .into_iter()
            .rev()
            .reduce(append)
            .expect("an integer has digits")
    }
}

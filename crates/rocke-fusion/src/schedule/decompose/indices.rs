//! Casts and comparisons of i32 and i64 tensors.
//!
//! Formulas work in f32, which cannot hold these. So they load each integer as 16-bit limbs, which
//! it can, and apply Horner's rule with `B = 2¹⁶`:
//!
//! ```text
//! x = ((x₃ · B + x₂) · B + x₁) · B + x₀
//! ```

use rocke_kernels::BinaryOp::{Add, Lt, Mul, Sub};

use crate::schedule::fuse::{Fuser, Lazy};

const BASE: f64 = 65536.0;

impl Fuser {
    /// The integers as f32. Up to 2^40, only the last step rounds.
    pub(super) fn index_as_float(&mut self, x: &Lazy) -> Lazy {
        let limbs = self.limbs(x);
        self.horner(limbs)
    }

    /// A float with the sign of `a - b`, which have one shape. It subtracts limb by limb, so
    /// rounding starts only once the leading limbs have settled that sign.
    pub(super) fn index_difference(&mut self, a: &Lazy, b: &Lazy) -> Lazy {
        let a = self.limbs(a);
        let b = self.limbs(b);
        let zero = Lazy {
            shape: a[0].shape.clone(),
            ..self.constant(0.0)
        };
        let difference =
            |at| self.binary_f32(Sub, a.get(at).unwrap_or(&zero), b.get(at).unwrap_or(&zero));
        let limbs = (0..a.len().max(b.len())).map(difference).collect();
        self.horner(limbs)
    }

    /// The lowest first. All are loaded as i16, and all but the highest are then made unsigned.
    fn limbs(&mut self, x: &Lazy) -> Vec<Lazy> {
        let mut limbs = self.i16_limbs(x);
        let zero = self.constant(0.0);
        let base = self.constant(BASE);
        for limb in limbs.iter_mut().rev().skip(1) {
            let is_negative = self.binary_f32(Lt, limb, &zero);
            let wrap = self.binary_f32(Mul, &is_negative, &base);
            *limb = self.binary_f32(Add, limb, &wrap);
        }
        limbs
    }

    fn horner(&mut self, limbs: Vec<Lazy>) -> Lazy {
        let base = self.constant(BASE);
        let append = |higher: Lazy, limb: Lazy| {
            let shifted = self.binary_f32(Mul, &higher, &base);
            self.binary_f32(Add, &shifted, &limb)
        };
        let highest_first = limbs.into_iter().rev();
        highest_first.reduce(append).expect("an integer has limbs")
    }
}

//! The arithmetic operators of [`Estimate`]. Each stands for one operation in f32.

use std::ops::{Add, Div, Mul, Sub};

use rocke_kernels::BinaryOp;

use super::Estimate;

macro_rules! operators {
    ($($op:ident $method:ident),*) => {$(
        impl $op for Estimate {
            type Output = Estimate;

            fn $method(self, other: Estimate) -> Estimate {
                self.step(BinaryOp::$op, other)
            }
        }

        impl $op<f64> for Estimate {
            type Output = Estimate;

            fn $method(self, other: f64) -> Estimate {
                self.$method(Estimate::exact(other))
            }
        }

        impl $op<Estimate> for f64 {
            type Output = Estimate;

            fn $method(self, other: Estimate) -> Estimate {
                Estimate::exact(self).$method(other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_radius_covers_f32_and_little_more() {
        let x = 0.1f32;
        let exact = Estimate::exact(x.into());
        let estimate = (1.0 - exact * 3.0) / (exact + 7.0);
        let in_f32 = (1.0 - x * 3.0) / (x + 7.0);
        assert!((estimate.value - f64::from(in_f32)).abs() <= estimate.radius);
        assert!(estimate.radius < 2e-6 * estimate.value);
    }
}

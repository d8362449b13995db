//! Sizes that are drawn from a seed, so that no default can have been fitted to them.

use std::ops::RangeInclusive;

pub struct Shapes(fastrand::Rng);

impl Shapes {
    /// Each `stream` of a seed has its own sizes.
    pub fn new(seed: u64, stream: &str) -> Self {
        let mix = |hash: u64, byte: u8| hash.wrapping_mul(31).wrapping_add(byte.into());
        Self(fastrand::Rng::with_seed(stream.bytes().fold(seed, mix)))
    }

    /// A multiple of `unit`, of which the range's ends are too. Each octave is as likely as any other.
    pub fn size(&mut self, range: RangeInclusive<u64>, unit: u64) -> u64 {
        let (least, most) = (*range.start() as f64, *range.end() as f64);
        let size = least * (most / least).powf(self.0.f64());
        (size / unit as f64).round() as u64 * unit
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_multiples_in_range_and_follow_the_seed() {
        let draw = |seed| {
            let mut shapes = Shapes::new(seed, "gemm");
            Vec::from_iter((0..200).map(|_| shapes.size(512..=4096, 256)))
        };
        let sizes = draw(1);
        assert!(
            sizes
                .iter()
                .all(|it| it % 256 == 0 && (512..=4096).contains(it))
        );
        assert!(sizes.contains(&512) && sizes.contains(&4096));
        assert_eq!(sizes, draw(1));
        assert_ne!(sizes, draw(2));
    }
}

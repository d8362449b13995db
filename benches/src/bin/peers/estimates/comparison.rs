//! A table of our times beside a peer's.

use rocke::timing::{Estimates, Part};
use rocke_aiter::Variant;

use crate::report::{geometric_mean, table};

/// Above this arithmetic intensity a rate is shown in FLOP/s, and below it in bytes.
const COMPUTE_BOUND_FLOPS_PER_BYTE: f64 = 100.0;

/// Rows are printed as they come. A row's *speed* is the peer's time over ours, so above 1 we are faster.
pub struct Comparison {
    speeds: Vec<f64>,
    /// Against the fastest variant that is as accurate as ours.
    like_speeds: Vec<f64>,
}

impl Comparison {
    pub fn new(title: &str, peer: &str) -> Self {
        let theirs = format!("{peer}, µs");
        #[rustfmt::skip]
        table(title, &["Problem", "rocKE, µs", "Our rate", &theirs, "Speed", "Our kernel", "The peer's"]);
        Self {
            speeds: Vec::new(),
            like_speeds: Vec::new(),
        }
    }

    /// `theirs` has the fastest first. Gives the speed.
    pub fn row(&mut self, problem: &str, ours: &Estimates, theirs: &[Variant]) -> f64 {
        let (microseconds, best) = (ours.microseconds(), &theirs[0]);
        let rate = match ours.flops > COMPUTE_BOUND_FLOPS_PER_BYTE * ours.bytes {
            true => format!("{:.0} TFLOP/s", ours.flops / microseconds / 1e6),
            false => format!("{:.2} TB/s", ours.bytes / microseconds / 1e6),
        };
        let speed = best.microseconds / microseconds;
        println!(
            "| {problem} | {microseconds:.1} | {rate} | {:.1} | {speed:.2} | {} | {} |",
            best.microseconds,
            slowest_kernel(ours),
            best.name,
        );
        self.speeds.push(speed);
        let like = theirs
            .iter()
            .find(|it| it.rounds_to_nearest_and_sums_in_f32());
        self.like_speeds
            .extend(like.map(|it| it.microseconds / microseconds));
        speed
    }

    pub fn finish(self) {
        println!("\nSpeed: {}.", summary(&self.speeds));
        if self.like_speeds != self.speeds {
            println!(
                "Beside the best that rounds to nearest and sums in f32, as ours do: {}.",
                summary(&self.like_speeds)
            );
        }
    }
}

pub fn summary(values: &[f64]) -> String {
    format!(
        "a geometric mean of {:.2}, from {:.2} to {:.2}",
        geometric_mean(values),
        values.iter().copied().fold(f64::INFINITY, f64::min),
        values.iter().copied().fold(0.0, f64::max),
    )
}

pub fn slowest_part(estimates: &Estimates) -> Option<&Part> {
    let parts = estimates.parts.iter();
    parts.max_by(|a, b| a.microseconds().total_cmp(&b.microseconds()))
}

pub fn slowest_kernel(estimates: &Estimates) -> &str {
    slowest_part(estimates).map_or("", Part::name)
}

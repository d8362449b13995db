//! Levenberg–Marquardt, with finite differences.

/// Changes `unknowns` until the sum of the squared `residuals` stops falling. `probe` is the step of a difference.
pub fn minimise(
    mut unknowns: Vec<f64>,
    probe: f64,
    iterations: usize,
    residuals: impl Fn(&[f64]) -> Vec<f64>,
) -> Vec<f64> {
    let mut damping = 0.05;
    let mut current = residuals(&unknowns);
    for _ in 0..iterations {
        let column = |index: usize| {
            let mut probed = unknowns.clone();
            probed[index] += probe;
            let slope = |(after, before): (&f64, &f64)| (after - before) / probe;
            Vec::from_iter(residuals(&probed).iter().zip(&current).map(slope))
        };
        let jacobian = Vec::from_iter((0..unknowns.len()).map(column));
        let improved = (0..5).find_map(|_| {
            let steps = step(&jacobian, &current, damping);
            let tried = Vec::from_iter(
                unknowns
                    .iter()
                    .zip(steps)
                    .map(|(unknown, step)| unknown + step),
            );
            let after = residuals(&tried);
            let is_better = dot(&after, &after) < dot(&current, &current);
            damping *= if is_better { 0.3 } else { 6.0 };
            is_better.then_some((tried, after))
        });
        let Some(better) = improved else { break };
        (unknowns, current) = better;
    }
    unknowns
}

/// The residual whose square is Huber's loss: past `knee`, an error counts by its size, and not by its square.
pub fn huber(error: f64, knee: f64) -> f64 {
    if error.abs() <= knee {
        error
    } else {
        (2.0 * knee * error.abs() - knee * knee)
            .sqrt()
            .copysign(error)
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Solves `(JᵀJ + damping·I) x = −Jᵀr` by Gauss–Seidel, which converges as the matrix is positive definite.
fn step(columns: &[Vec<f64>], residuals: &[f64], damping: f64) -> Vec<f64> {
    let normal = Vec::from_iter(
        columns
            .iter()
            .map(|a| Vec::from_iter(columns.iter().map(|b| dot(a, b)))),
    );
    let gradient = Vec::from_iter(columns.iter().map(|column| dot(column, residuals)));
    let mut step = vec![0.0; columns.len()];
    for index in (0..columns.len()).cycle().take(2000 * columns.len()) {
        let slope = gradient[index] + dot(&normal[index], &step) + damping * step[index];
        step[index] -= slope / (normal[index][index] + damping);
    }
    step
}

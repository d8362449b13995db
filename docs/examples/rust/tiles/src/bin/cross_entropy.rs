//! Fused cross-entropy and its gradient: `cross_entropy [DEVICE]`.
//!
//! ```text
//! loss = log(sum(exp(x))) - x[target]        gradient = softmax(x) - onehot(target)
//! ```
//!
//! A workgroup takes one row of logits. It reads the row twice, and no probabilities are stored.

use rocke::prelude::*;

/// The logits in one step.
const BLOCK: u32 = 2048;

type Logits = &'static [bf16];
type Outputs<T> = &'static mut [T];
type CrossEntropy = Definition<(Logits, &'static [i32], i32, Outputs<f32>, Outputs<bf16>)>;

fn cross_entropy(arch: Arch) -> CrossEntropy {
    kernel!(
        "cross_entropy",
        256,
        |k,
         x: &[bf16],
         targets: &[i32],
         vocabulary: i32,
         losses: &mut [f32],
         gradient: &mut [bf16]| {
            k.set_arch(arch);
            let row = k.block_id(Axis::X);
            let shape = [targets.len(), vocabulary];
            let x = TensorView::new(x, &shape);
            let load = |start| {
                RegisterTile::load_or(&x, [row, start], [1, BLOCK], f32::NEG_INFINITY).cast::<f32>()
            };

            // An online softmax. The maximum starts finite, so that no difference from it is NaN.
            let empty = [f32::MIN, 0.0].map(|value| RegisterTile::<f32>::full(k, [1, 1], value));
            let [max, sum] = k.for_range(0, vocabulary, BLOCK, empty, |start, [max, sum]| {
                let x = load(start);
                let new_max = max.max(x.row_max());
                let sum = sum * (max - &new_max).exp() + (x - &new_max).exp().row_sum();
                [new_max, sum]
            });
            let log_sum_exp = max + sum.log();

            let target = targets.load(row);
            let loss = &log_sum_exp - x.load(&[row, target]).cast::<f32>();
            loss.store(
                &TensorView::new(losses, &[targets.len(), k.constant(1)]),
                [row, k.constant(0)],
            );

            k.for_range(0, vocabulary, BLOCK, (), |start, ()| {
                let softmax = (load(start) - &log_sum_exp).exp();
                let onehot = softmax.column_indices().eq(target - start).cast::<f32>();
                (softmax - onehot)
                    .cast::<bf16>()
                    .store(&TensorView::new(gradient, &shape), [row, start]);
            });
        }
    )
}

/// Runs it on a few rows of an odd length, and compares with the formula.
pub fn run(device: &Device) -> Result<(), rocke::Error> {
    const VOCABULARY: usize = 5003;
    let targets = [0, 2048, 5002];
    let logit = |index: usize| bf16::from_f32((index * 37 % 101) as f32 / 8.0 - 6.0);
    let logits: Vec<_> = (0..targets.len() * VOCABULARY).map(logit).collect();

    let kernel = Engine::new().load_typed(&cross_entropy(device.arch()), device)?;
    let mut losses = device.alloc(targets.len())?;
    let mut gradient = device.alloc(logits.len())?;
    let args = (
        &device.upload(&logits)?,
        &device.upload(&targets)?,
        VOCABULARY as i32,
        &mut losses,
        &mut gradient,
    );
    kernel.launch(&device.default_stream(), [targets.len() as u32, 1, 1], args)?;
    let losses = losses.to_vec()?;
    let gradient = gradient.to_vec()?;

    for (row, logits) in logits.chunks(VOCABULARY).enumerate() {
        let target = targets[row] as usize;
        let log_sum_exp = logits.iter().map(|x| x.to_f64().exp()).sum::<f64>().ln();
        assert!((f64::from(losses[row]) - (log_sum_exp - logits[target].to_f64())).abs() < 1e-4);
        for (column, x) in logits.iter().enumerate() {
            let expected = (x.to_f64() - log_sum_exp).exp() - f64::from(column == target);
            let found = gradient[row * VOCABULARY + column].to_f64();
            assert!(
                (found - expected).abs() <= expected.abs() / 128.0,
                "{found} at {row}, {column}"
            );
        }
    }
    println!("losses: {losses:?}");
    Ok(())
}

fn main() -> Result<(), rocke::Error> {
    run(&Device::open(std::env::args().nth(1).as_deref())?)
}

//! The gradients of attention, as an operator.

mod group_split;
mod kernel;
mod large_blocks;
mod statistics;
mod step;

use rocke_arch::{Caps, Scalar};
use rocke_tile::MatrixStep;

use self::group_split::GroupSplit;
use self::kernel::{BackwardKernel, ForwardResults, Gradient, Streams};
use self::large_blocks::LargeBlocks;
use self::statistics::RECORD_LEN;
use super::blocking::{self, Blocking, Regime, TileCounts};
use super::check::{FLOATS, check_view};
use super::operands::{LastAxis, Operand};
use super::plan::Plan;
use super::{Attention, AttentionConfig, Kind, KvStorage};
use crate::error::{Result, require};
use crate::kernel::Arg;
use crate::operator::{Contents, Dispatcher, Footprint, Machine, OperatorDef};
use crate::tensor::{View, product};

/// With more accumulators than this in a lane for each of dK and dV, they would crowd out the
/// scores.
const MAX_ACCUMULATORS_TO_FUSE: u64 = 32;

/// The gradients of an [`Attention`] by its queries, keys and values. Each is summed in a fixed
/// order with no atomics, so they are the same on every run.
///
/// Its inputs are those of `forward`, and then that one's `out` and `log_sum_exp`, and `grad_out`.
/// Its outputs are `grad_q`, `grad_k` and `grad_v`.
#[derive(Clone, Debug, PartialEq)]
pub struct AttentionBackward {
    /// It has `log_sum_exp`, and dense or packed keys of the queries' type.
    pub forward: Attention,
    /// The gradient by `out`, of the queries' type.
    pub grad_out: View,
    /// Where the gradients go: f16, bf16 or f32.
    pub grads: [View; 3],
}

/// What the backward pass reads besides the forward pass's inputs.
struct Saved {
    out: Operand,
    log_sum_exp: Operand,
    grad_out: Operand,
}

impl AttentionBackward {
    /// With each gradient laid out as its tensor is.
    pub fn new(forward: Attention) -> AttentionBackward {
        let Attention { q, k, v, out, .. } = &forward;
        AttentionBackward {
            grad_out: View {
                dtype: q.dtype,
                ..out.clone()
            },
            grads: [q, k, v].map(View::clone),
            forward,
        }
    }

    fn check(&self) -> Result {
        let forward = &self.forward;
        require(
            matches!(forward.storage, KvStorage::Dense | KvStorage::Packed { .. }),
            || "the backward pass takes dense or packed keys, and no cache".to_owned(),
        )?;
        require(
            forward
                .change
                .iter()
                .all(|change| change.derivative.is_some()),
            || {
                "the backward pass needs the score change's derivative; give it with `with_derivative`".to_owned()
            },
        )?;
        check_view(
            "k",
            &forward.k,
            &forward.stored_shape(Kind::Keys),
            &[forward.q.dtype],
        )?;
        check_view(
            "grad_out",
            &self.grad_out,
            &forward.stored_shape(Kind::Queries),
            &[forward.q.dtype],
        )?;
        Gradient::ALL.into_iter().try_for_each(|gradient| {
            check_view(
                gradient.name(),
                &self.grads[gradient as usize],
                &forward.stored_shape(gradient.kind()),
                FLOATS,
            )
        })
    }

    fn saved(&self) -> Result<Saved> {
        let forward = &self.forward;
        let log_sum_exp = forward
            .log_sum_exp
            .as_ref()
            .ok_or("the backward pass needs the forward pass's `log_sum_exp`")?;
        let first = forward.inputs().len();
        let input = |name, number: usize, view| {
            forward.rows_operand(name, Arg::Input(first + number), view, Kind::Queries)
        };
        Ok(Saved {
            out: input("out", 0, &forward.out),
            log_sum_exp: input("log_sum_exp", 1, log_sum_exp).holding(self.likely_log_sum_exp()),
            grad_out: input("grad_out", 2, &self.grad_out),
        })
    }

    /// For a tuner's random Q and K: large enough that `P = exp(S - lse)` stays below one, and no
    /// larger, lest P round to zero.
    fn likely_log_sum_exp(&self) -> Contents {
        /// No score is further out than this many standard deviations.
        const TAIL: f64 = 6.0;
        let Attention {
            sizes,
            scale,
            soft_cap,
            ..
        } = &self.forward;
        // A product of two numbers that are uniform in -1..1 has a variance of 1/9.
        let deviation = f64::from(scale.abs()) * (sizes.head_size as f64 / 9.0).sqrt();
        let greatest_score = (TAIL * deviation).min(soft_cap.map_or(f64::INFINITY, f64::from));
        let least = greatest_score.max((sizes.keys.max(1) as f64).ln());
        Contents::Floats(least..least + 1.0)
    }

    fn gradient(&self, gradient: Gradient) -> Operand {
        let number = gradient as usize;
        self.forward.rows_operand(
            gradient.name(),
            Arg::Output(number),
            &self.grads[number],
            gradient.kind(),
        )
    }

    /// A record of [statistics] for each query.
    fn records_shape(&self) -> [u64; 4] {
        let [sequences, heads, queries, _] = self.forward.stored_shape(Kind::Queries);
        [sequences, heads, queries, RECORD_LEN.into()]
    }

    /// The records in `scratch`. Only a tensor map needs their last axis, and that they are aligned
    /// and read-only.
    fn records(&self, scratch: Arg, has_tensor_map: bool) -> Operand {
        let shape = self.records_shape();
        if has_tensor_map {
            return Operand::dense(
                "statistics",
                scratch,
                Scalar::F32,
                &shape,
                LastAxis::Features,
            )
            .read_only();
        }
        let mut view = View::contiguous(Scalar::F32, &shape);
        view.strides.pop();
        self.forward
            .rows_operand("statistics", scratch, &view, Kind::Queries)
    }
}

impl OperatorDef for AttentionBackward {
    type Config = AttentionConfig;

    fn operands(&self) -> Vec<Footprint> {
        let saved = self
            .saved()
            .into_iter()
            .flat_map(|saved| [saved.out, saved.log_sum_exp, saved.grad_out]);
        let inputs = self
            .forward
            .input_operands()
            .list()
            .into_iter()
            .chain(saved);
        // P and dS are rounded for their products.
        let gradient = |gradient| {
            self.gradient(gradient)
                .footprint()
                .rounded_through(self.forward.q.dtype)
        };
        inputs
            .map(|operand| operand.footprint())
            .chain(Gradient::ALL.map(gradient))
            .collect()
    }

    fn problem(&self) -> String {
        format!(
            "attention_backward {} grad_out={} grads={}",
            self.forward.description(),
            self.grad_out.summary(),
            self.grads.each_ref().map(View::summary).join(" "),
        )
    }

    fn configs(&self, machine: Machine) -> Vec<AttentionConfig> {
        let mut configs = blocking::candidates(
            machine.arch,
            self.forward.sizes.queries.max(self.forward.sizes.keys),
        );
        // A step holds twice the scores that the forward pass does, so the longest always spills.
        configs.retain(|config| config.block_n != Some(Blocking::MAX_SIDE));
        configs.extend(large_blocks::candidates(machine.arch, &self.forward));
        configs
    }

    fn launch(&self, config: &AttentionConfig, out: &mut Dispatcher) -> Result {
        use Gradient::{Keys, Queries, Values};

        let plan = Plan::new(&self.forward, config, out)?;
        self.check()?;
        let saved = self.saved()?;
        let head_size = self.forward.sizes.head_size;
        if head_size == 0 {
            return Ok(());
        }
        let scratch =
            out.scratch(product(self.records_shape()).saturating_mul(size_of::<f32>() as u64));

        let arch = out.machine.arch;
        let accumulators = u64::from(Blocking::MIN_ROWS) * head_size / u64::from(arch.wave_size());
        let reads_transposed = MatrixStep::atoms(arch, self.forward.q.dtype)
            .all(|atom| MatrixStep::Atom(atom).reads_transposed(arch));
        let regime = match plan.regime(1) {
            Regime::Prefill => Regime::Gradients,
            _ => Regime::General,
        };
        let most_to_fuse = match regime {
            // Warpgroups read their operands from LDS, which leaves more registers.
            Regime::Gradients if arch.has(Caps::WARPGROUP_MATRIX) => 2 * MAX_ACCUMULATORS_TO_FUSE,
            _ => MAX_ACCUMULATORS_TO_FUSE,
        };
        let passes: &[&'static [Gradient]] = match accumulators <= most_to_fuse {
            true => &[&[Queries], &[Keys, Values]],
            false => &[&[Queries], &[Keys], &[Values]],
        };
        let has_large_blocks = large_blocks::are_taken(&plan, &saved.grad_out)?;
        for &gradients in passes {
            let rows = gradients[0].kind();
            let large = has_large_blocks.then(|| LargeBlocks::choose(&plan, rows));
            let plan = Plan {
                config: large.as_ref().map_or(config, |it| &it.config),
                inputs: plan.inputs.clone(),
                ..plan
            };
            let streams = Streams::new(gradients, reads_transposed);
            let tiles = TileCounts {
                accumulators: gradients.len() as u32,
                resident: if gradients == [Values] { 1 } else { 2 },
                streamed: streams.len() as u32,
                streams_statistics: large.map_or(rows == Kind::Keys, |it| it.streams_records),
            };
            let (traits, mut bound) = plan.traits(rows, 1, regime, tiles, &[&saved.grad_out])?;
            let split = large.map_or(GroupSplit::NONE, |it| it.split);
            let grid = split.grid(&plan, &traits);
            let workgroups = plan.launched(&traits, grid)?;
            let statistics =
                self.records(scratch, rows == Kind::Keys && traits.blocking.tensor_copies);
            let outputs = Vec::from_iter(gradients.iter().map(|&it| self.gradient(it)));
            let targets = Vec::from_iter(outputs.iter().map(|it| split.target(&plan, it, out)));
            let kernel = BackwardKernel {
                streams_records: tiles.streams_statistics && traits.blocking.has_ring(),
                values_in_lds: large.is_some_and(|it| it.values_in_lds),
                group_parts: split.parts,
                traits,
                streams,
                forward: ForwardResults {
                    out: bound.add(&saved.out),
                    log_sum_exp: bound.add(&saved.log_sum_exp),
                },
                grad_out: bound.add(&saved.grad_out),
                statistics: bound.add(&statistics),
                gradients: gradients
                    .iter()
                    .zip(&targets)
                    .map(|(&gradient, target)| (gradient, bound.add(target)))
                    .collect(),
                key: bound.key(),
            };
            out.launch(kernel, &plan.args(bound, grid), workgroups);
            for (target, output) in targets.into_iter().zip(outputs) {
                split.add_up(&plan, target, output, out)?;
            }
        }
        Ok(())
    }
}

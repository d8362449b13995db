//! Seeded inputs, scaled so that a check on them means something.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, ReduceOp, UnaryOp};

use crate::graph::{BindError, Draw, Graph, NodeId, Op, Reduction};
use crate::size::Sizes;
use crate::tensor::HostTensor;

impl Draw {
    fn tensor(&self, dtype: Scalar, shape: &[u64], rng: &mut fastrand::Rng) -> HostTensor {
        let count = shape.iter().product::<u64>() as usize;
        let mut listed = Vec::new();
        if let Self::Offsets(last) | Self::Ends(last) = *self {
            listed.extend((0..count).map(|at| match at {
                0 if matches!(self, Self::Offsets(_)) => 0,
                _ if at + 1 == count => last,
                _ => rng.u64(..=last),
            }));
            listed.sort_unstable();
        } else if let Self::Distinct(bound) = *self {
            let share = (bound / count.max(1) as u64).max(1);
            listed
                .extend((0..count as u64).map(|at| (at * share + rng.u64(..share)) % bound.max(1)));
            rng.shuffle(&mut listed);
        }
        HostTensor::from_fn(dtype, shape, |at| match self {
            Self::Normal { mean, deviation } => mean + deviation * normal(rng),
            Self::Positive => 0.5 + rng.f64(),
            Self::Integers(range) => rng.i64(range.start..range.end.max(range.start + 1)) as f64,
            Self::Distinct(_) | Self::Offsets(_) | Self::Ends(_) => listed[at] as f64,
        })
    }
}

impl Graph {
    /// Every input in order, and the sizes that they and `sizes` bind. Those not `given` are random if there is a `seed`.
    ///
    /// f32 is taken for a type that NumPy lacks, where it is exact.
    pub fn complete_inputs(
        &self,
        mut given: BTreeMap<String, HostTensor>,
        sizes: Sizes,
        seed: Option<u64>,
    ) -> Result<(Sizes, Vec<HostTensor>), BindError> {
        for (name, tensor) in &mut given {
            if let Some(narrow) = tensor.standing_for(self.input(name)?.1.dtype) {
                *tensor = narrow;
            }
        }
        if let Some((name, _)) = self
            .inputs()
            .find(|(name, _)| seed.is_none() && !given.contains_key(*name))
        {
            return Err(BindError::Missing(name.into()));
        }
        let sizes = self.infer_sizes(
            sizes,
            given.iter().map(|(name, tensor)| (name.as_str(), tensor)),
        )?;
        let inputs = self.random_inputs(&sizes, seed.unwrap_or(0), |name| given.remove(name))?;
        Ok((sizes, inputs))
    }

    /// Every input in order: what `given` returns for its name, or else random values.
    ///
    /// Floats are standard normal, except where that would hide mistakes. A matrix product's weights are divided
    /// by the root of K, so that activations neither saturate nor overflow; a product's factors are near 1; and
    /// what is divided by, or goes under a root or logarithm, is positive. An input's values depend on the seed
    /// and its name, so giving one leaves the others as they were.
    pub fn random_inputs(
        &self,
        sizes: &Sizes,
        seed: u64,
        mut given: impl FnMut(&str) -> Option<HostTensor>,
    ) -> Result<Vec<HostTensor>, BindError> {
        self.check_sizes(sizes)?;
        let bytes = self
            .inputs()
            .map(|(_, ty)| ty.bytes(sizes))
            .fold(0, u64::saturating_add);
        BindError::unless_room_for("the inputs", bytes)?;
        let draws = self.draws(sizes);
        let random = |name: &str, id: NodeId| {
            let mix = |seed, byte| fastrand::Rng::with_seed(seed).u64(..) ^ u64::from(byte);
            let (mut rng, ty) = (
                fastrand::Rng::with_seed(name.bytes().fold(seed, mix)),
                self.ty(id),
            );
            let draw = match (ty.dtype, draws[id.index()].clone()) {
                (Scalar::Bool, _) => Draw::Integers(0..2),
                (Scalar::U8, None | Some(Draw::Normal { .. })) => Draw::Integers(0..256),
                (Scalar::U8, Some(Draw::Positive)) => Draw::Integers(1..256),
                (Scalar::F8E8M0, draw) => {
                    // Whole numbers are taken as codes, so that an MX scale is drawn alike in all of its types.
                    let codes = draw.filter(|draw| matches!(draw, Draw::Integers(_)));
                    let codes = codes.unwrap_or(Draw::Integers(124..131));
                    let bytes = codes.tensor(Scalar::U8, &ty.concrete_shape(sizes), &mut rng);
                    return bytes
                        .reinterpret(ty.dtype)
                        .expect("both types have one byte");
                }
                (Scalar::I8 | Scalar::I16, None | Some(Draw::Positive | Draw::Normal { .. })) => {
                    Draw::Integers(-128..128)
                }
                (Scalar::I32 | Scalar::I64, None | Some(Draw::Normal { .. })) => {
                    Draw::Integers(0..8)
                }
                (Scalar::I32 | Scalar::I64, Some(Draw::Positive)) => Draw::Integers(1..8),
                (_, draw) => draw.unwrap_or(Draw::weights(1)),
            };
            draw.tensor(ty.dtype, &ty.concrete_shape(sizes), &mut rng)
        };
        Ok(self
            .inputs
            .iter()
            .map(|(name, &id)| given(name).unwrap_or_else(|| random(name, id)))
            .collect())
    }

    /// What each input's first demanding use asks for, looking through views and casts.
    fn draws(&self, sizes: &Sizes) -> Vec<Option<Draw>> {
        let mut source = Vec::with_capacity(self.nodes.len());
        let mut draws = vec![None; self.nodes.len()];
        for (id, node) in self.iter() {
            source.push(
                if node.op.is_view() || matches!(node.op, Op::Cast | Op::Unrounded(_)) {
                    source[node.args[0].index()]
                } else {
                    id
                },
            );
            let operand = |index: usize| -> NodeId { source[node.args[index].index()] };
            let narrowed = |mean, axes: &[usize]| {
                let length: u64 = axes
                    .iter()
                    .map(|&axis| self.shape(node.args[0])[axis].count(sizes))
                    .product();
                Draw::Normal {
                    mean,
                    deviation: 1.0 / (length.max(1) as f64).sqrt(),
                }
            };
            use UnaryOp::{Log, Log1p, Log2, Reciprocal, Rsqrt, Sqrt};
            let (target, draw) = match &node.op {
                Op::Unary(Sqrt | Rsqrt | Log | Log2 | Log1p | Reciprocal) => {
                    (operand(0), Draw::Positive)
                }
                Op::Binary(BinaryOp::Div) => (operand(1), Draw::Positive),
                Op::Binary(BinaryOp::Pow) => match self.node(operand(1)).op {
                    Op::Constant(exponent) if exponent >= 0.0 && exponent.fract() == 0.0 => {
                        continue;
                    }
                    _ => (operand(0), Draw::Positive),
                },
                Op::Reduce {
                    kind: Reduction::Fold(ReduceOp::Prod),
                    dims,
                    ..
                } => (operand(0), narrowed(1.0, dims)),
                Op::Matmul => {
                    let weight = operand(usize::from(self.node(operand(1)).op == Op::Input));
                    (weight, narrowed(0.0, &[self.shape(node.args[0]).len() - 1]))
                }
                Op::Call(call) => {
                    let shapes: Vec<_> = node
                        .args
                        .iter()
                        .map(|&arg| self.ty(arg).concrete_shape(sizes))
                        .collect();
                    for index in 0..shapes.len() {
                        let draw = &mut draws[operand(index).index()];
                        *draw = draw.take().or_else(|| call.operation.draw(index, &shapes));
                    }
                    continue;
                }
                _ => continue,
            };
            draws[target.index()].get_or_insert(draw);
        }
        draws
    }
}

/// By Box and Muller's method.
fn normal(rng: &mut fastrand::Rng) -> f64 {
    (-2.0 * libm::log(1.0 - rng.f64())).sqrt() * libm::cos(TAU * rng.f64())
}

//! Mixtures of experts. Only the sort has a kernel of its own: the rest is top-k, gathers and grouped products, and so
//! fuses with its neighbours.

use std::sync::Arc;

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, Operator, UnaryOp};

use super::{Gather, GroupedMatmul, Rank};
use crate::graph::{NodeId, Typed};
use crate::operation::{Array, Binding, Draw, Estimate, Given, Operation, Registry, Require};
use crate::{Graph, Size, Tensor, TensorType};

/// The most experts that a token may choose. The sum over them is written out.
const MAX_CHOICES: i64 = 32;

pub(super) fn register(registry: &mut Registry) {
    registry.register("moe_route", &["logits", "k", "renormalize"], |call| {
        let (logits, k, renormalize) = (
            call.get("logits")?,
            call.get("k")?,
            call.get_or("renormalize", true)?,
        );
        Ok(call
            .build(|graph| graph.moe_route(logits, k, renormalize))?
            .to_vec())
    });
    registry.register("moe_sort", &["ids", "experts"], |call| {
        let (ids, experts) = (call.get("ids")?, call.get("experts")?);
        call.apply(ExpertSort { experts }, &[ids])
    });
    const PARAMS: &[&str] = &[
        "input",
        "weights",
        "ids",
        "gate",
        "up",
        "down",
        "activation",
        "gate_scale",
        "up_scale",
        "down_scale",
    ];
    registry.register("moe", PARAMS, |call| {
        let (x, routing) = (call.get("input")?, [call.get("weights")?, call.get("ids")?]);
        let matrices = [call.get("gate")?, call.get("up")?, call.get("down")?];
        let scales = [
            call.optional("gate_scale")?,
            call.optional("up_scale")?,
            call.optional("down_scale")?,
        ];
        let name = call.get_or("activation", "silu".to_owned())?;
        let Some(&activation) = UnaryOp::ALL.iter().find(|op| op.name() == name) else {
            return call.refuse(format!(
                "{name:?} is no function of one value, such as \"silu\" or \"gelu_tanh\""
            ));
        };
        Ok(vec![call.build(|graph| {
            graph.moe(
                x,
                routing,
                Experts {
                    matrices,
                    scales,
                    activation,
                },
            )
        })?])
    });
}

/// The experts of a mixture. Each computes `(activation(x @ gate.T) * (x @ up.T)) @ down.T`.
#[derive(Clone, Copy, Debug)]
pub struct Experts<T> {
    /// `gate` and `up` as `[experts, inner, hidden]`, and `down` as `[experts, hidden, inner]`. Each has the type of the
    /// tokens, or is fp8: the rows that meet it are then quantised to that type, each with a scale of its own.
    pub matrices: [T; 3],
    /// What each matrix is multiplied by: one number for each expert, or `[experts, rows]`.
    pub scales: [Option<T>; 3],
    /// The function of the gate.
    pub activation: UnaryOp,
}

impl Tensor<'_> {
    /// From a router's logits, the weights and the indices of each token's `k` likeliest experts.
    /// If they are renormalised, the weights of a token add up to one.
    #[track_caller]
    pub fn moe_route(self, k: i64, renormalize: bool) -> [Self; 2] {
        self.builder
            .tensors(|graph| graph.moe_route(self.id, k.into(), renormalize))
    }

    /// For each row, the weighted sum of what its experts make of it. `routing` is the weights and
    /// the indices.
    #[track_caller]
    pub fn moe(self, routing: [Self; 2], experts: Experts<Self>) -> Self {
        let id = |tensor| self.builder.id(tensor);
        let routing = routing.map(id);
        let experts = Experts {
            matrices: experts.matrices.map(id),
            scales: experts.scales.map(|scale| scale.map(id)),
            activation: experts.activation,
        };
        self.builder
            .tensor(|graph| graph.moe(self.id, routing, experts))
    }
}

impl Graph {
    /// The weights, in f32, and the indices of each token's `k` likeliest experts.
    pub(crate) fn moe_route(
        &mut self,
        logits: NodeId,
        k: Size,
        renormalize: bool,
    ) -> Typed<[NodeId; 2]> {
        let rank = Arc::new(Rank {
            k: Some(k),
            dim: -1,
            largest: true,
        });
        let softmax = |graph: &mut Graph, x| {
            graph
                .cast(x, Scalar::F32)
                .and_then(|x| graph.softmax(x, -1, false))
        };
        // Softmax keeps the order, and what it makes of the best alone is their renormalised share.
        let scores = if renormalize {
            logits
        } else {
            softmax(self, logits)?
        };
        let best = self.apply(rank, &[scores])?;
        Ok([
            if renormalize {
                softmax(self, best[0])?
            } else {
                best[0]
            },
            best[1],
        ])
    }

    /// For each token, the weighted sum of what its experts make of it.
    pub(crate) fn moe(
        &mut self,
        x: NodeId,
        [weights, ids]: [NodeId; 2],
        experts: Experts<NodeId>,
    ) -> Typed {
        let (dtype, choices) = (
            self.ty(x).dtype,
            self.check_moe(x, [weights, ids], &experts)?,
        );
        let Experts {
            matrices,
            scales,
            activation,
        } = experts;
        let sort = ExpertSort {
            experts: self.ty(matrices[0]).shape[0].clone(),
        };
        let sorted = self.apply(Arc::new(sort), &[ids])?;
        let (ends, row_tokens, row_experts, places) = (sorted[0], sorted[1], sorted[2], sorted[3]);

        let project =
            |graph: &mut Graph, (rows, row_scales): (NodeId, Option<NodeId>), which: usize| {
                let matrix = graph.transpose(matrices[which], 1, 2)?;
                let mut factors = Vec::from_iter(row_scales);
                if let Some(scale) = scales[which] {
                    let scale = graph.pick(scale, row_experts)?;
                    factors.push(if graph.ty(scale).shape.len() == 1 {
                        graph.unsqueeze(scale, 1)?
                    } else {
                        scale
                    });
                }
                let product = graph.apply(Arc::new(GroupedMatmul), &[rows, matrix, ends])?[0];
                let product = if factors.is_empty() {
                    product
                } else {
                    graph.unrounded(product)?
                };
                factors.into_iter().try_fold(product, |product, factor| {
                    graph.binary(BinaryOp::Mul, product, factor)
                })
            };
        let (tokens, token_scales) = self.rows_for(x, matrices[0])?;
        let rows = (
            self.pick(tokens, row_tokens)?,
            token_scales
                .map(|it| self.pick(it, row_tokens))
                .transpose()?,
        );
        let gate = project(self, rows, 0)?;
        let gate = self
            .unary(activation, gate)
            .and_then(|gate| self.cast(gate, dtype))?;
        let up = project(self, rows, 1)?;
        let inner = self
            .binary(BinaryOp::Mul, gate, up)
            .and_then(|inner| self.cast(inner, dtype))?;
        let inner = self.rows_for(inner, matrices[2])?;
        let results = project(self, inner, 2).and_then(|results| self.cast(results, dtype))?;

        let (results, weights) = (self.pick(results, places)?, self.unsqueeze(weights, 2)?);
        let mut weighted = |choice: i64| {
            let (result, weight) = (
                self.index(results, 1, choice.into())?,
                self.index(weights, 1, choice.into())?,
            );
            self.cast(result, Scalar::F32)
                .and_then(|result| self.binary(BinaryOp::Mul, result, weight))
        };
        let terms = (0..choices).map(&mut weighted).collect::<Typed<Vec<_>>>()?;
        let sum = terms[1..]
            .iter()
            .try_fold(terms[0], |sum, &term| self.binary(BinaryOp::Add, sum, term))?;
        self.cast(sum, dtype)
    }

    /// Gives the number of experts that each token chooses.
    fn check_moe(
        &mut self,
        x: NodeId,
        [weights, ids]: [NodeId; 2],
        experts: &Experts<NodeId>,
    ) -> Typed<i64> {
        const FLOATS: &[Scalar] = &[Scalar::F16, Scalar::Bf16, Scalar::F32];
        let [x, weights, ids] = [x, weights, ids].map(|id| self.ty(id).clone());
        let matrices = experts.matrices.map(|id| self.ty(id).clone());
        let scales = experts.scales.map(|id| id.map(|id| self.ty(id).clone()));
        let mut require = Require::new(self, "moe");

        let [tokens, hidden] = require.tensor("input", &x, &FLOATS[..2])?;
        let stored = [if matrices[0].dtype.is_fp8() {
            matrices[0].dtype
        } else {
            x.dtype
        }];
        let [count, inner, _] = require.tensor("gate", &matrices[0], &stored)?;
        let [_, choices] = require.tensor("ids", &ids, &[Scalar::I32, Scalar::I64])?;
        let routing = [tokens, choices.clone()];
        require.shaped("ids", &ids, &[ids.dtype], &routing)?;
        require.shaped("weights", &weights, FLOATS, &routing)?;
        for (which, name) in ["gate", "up", "down"].into_iter().enumerate() {
            let shape = if which == 2 {
                [&count, &hidden, &inner]
            } else {
                [&count, &inner, &hidden]
            };
            let shape = shape.map(Size::clone);
            require.shaped(name, &matrices[which], &stored, &shape)?;
            if let Some(scale) = &scales[which] {
                let rank = if scale.shape.len() == 1 { 1 } else { 2 };
                require.shaped(&format!("{name}_scale"), scale, FLOATS, &shape[..rank])?;
            }
        }
        choices.known().filter(|choices| (1..=MAX_CHOICES).contains(choices)).ok_or_else(|| {
            format!("in `moe`, each token chooses a fixed number of experts from 1 to {MAX_CHOICES}, not {choices}")
        })
    }

    /// `rows` as `matrix` takes them, and their scales if they have been quantised for it.
    fn rows_for(&mut self, rows: NodeId, matrix: NodeId) -> Typed<(NodeId, Option<NodeId>)> {
        match self.ty(matrix).dtype {
            dtype if dtype.is_fp8() => self
                .quantize(rows, dtype, None)
                .map(|[rows, scales]| (rows, Some(scales))),
            _ => Ok((rows, None)),
        }
    }

    fn pick(&mut self, table: NodeId, rows: NodeId) -> Typed {
        Ok(self.apply(
            Arc::new(Gather {
                dim: 0,
                whole_slices: true,
            }),
            &[table, rows],
        )?[0])
    }
}

/// Sorts `ids[tokens, choices]` by expert. The results are those of [`rocke_kernels::ExpertSort`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpertSort {
    /// How many experts there are.
    pub experts: Size,
}

impl Operation for ExpertSort {
    fn name(&self) -> &'static str {
        "moe_sort"
    }

    fn arguments(&self, operands: &[&str]) -> String {
        format!("{}, {}", operands[0], self.experts)
    }

    fn infer(
        &self,
        operands: &[TensorType],
        require: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        let [ids] = super::exactly(self.name(), operands)?;
        let [tokens, choices] = require.tensor("ids", ids, &[Scalar::I32, Scalar::I64])?;
        let (rows, most) = (
            &tokens * &choices,
            rocke_kernels::ExpertSort::MAX_EXPERTS as i64,
        );
        require.positive(&self.experts, "the number of experts")?;
        require.at_most(&self.experts, &most.into(), "the number of experts")?;
        let shapes = [
            vec![self.experts.clone()],
            vec![rows.clone()],
            vec![rows],
            ids.shape.clone(),
        ];
        Ok(shapes
            .map(|shape| TensorType {
                dtype: Scalar::I32,
                shape,
            })
            .to_vec())
    }

    fn lower(
        &self,
        Binding {
            inputs, outputs, ..
        }: &Binding<'_>,
    ) -> Result<Box<dyn Operator>, String> {
        let (shape, dtype, experts) = (&inputs[0].shape, inputs[0].view.dtype, outputs[0].shape[0]);
        Ok(Box::new(rocke_kernels::ExpertSort {
            tokens: shape[0],
            choices: shape[1],
            experts,
            dtype,
        }))
    }

    fn reference(
        &self,
        Given {
            operands, shapes, ..
        }: &Given<'_>,
    ) -> Result<Vec<Array>, String> {
        let (ids, choices, experts) = (&operands[0].items, operands[0].shape[1], shapes[0][0]);
        if let Some(bad) = ids
            .iter()
            .find(|id| !(0.0..experts as f64).contains(&id.value))
        {
            return Err(format!(
                "the expert {} is out of range for {experts} experts",
                bad.value
            ));
        }
        let expert = |choice: usize| ids[choice].value as usize;
        let mut order: Vec<_> = (0..ids.len()).collect();
        order.sort_by_key(|&choice| expert(choice));
        let mut places = vec![0; ids.len()];
        order
            .iter()
            .enumerate()
            .for_each(|(row, &choice)| places[choice] = row);

        let ends = (0..experts)
            .map(|last| order.partition_point(|&choice| expert(choice) <= last))
            .collect();
        let by_row = |of: &dyn Fn(usize) -> usize| order.iter().map(|&choice| of(choice)).collect();
        let results: [Vec<usize>; 4] = [
            ends,
            by_row(&|choice| choice / choices),
            by_row(&expert),
            places,
        ];
        // One choice that may go either way moves every row.
        let is_open = ids.iter().any(|id| id.radius > 0.0);
        let item = |value: usize| Estimate::exact(value as f64).undetermined_if(is_open);
        let array = |(values, shape): (Vec<usize>, &Vec<usize>)| Array {
            shape: shape.clone(),
            items: values.into_iter().map(item).collect(),
        };
        Ok(results.into_iter().zip(shapes).map(array).collect())
    }

    fn draw(&self, _: usize, _: &[Vec<u64>]) -> Option<Draw> {
        Some(Draw::Integers(0..self.experts.known().unwrap_or(1)))
    }
}

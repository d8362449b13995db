//! The MoE layer, written in other operations. Each of a token's choices becomes a row, and the
//! rows are sorted by expert, so that each projection is one grouped GEMM:
//!
//! ```text
//! dispatch    rows    = x[row_tokens]
//! gated GEMM  inner   = activation(rows @ gateᵀ) · (rows @ upᵀ)
//! GEMM        results = inner @ downᵀ
//! combine     y[t]    = Σ weights[t, j] · results[choice_rows[t, j]]
//! ```

use std::sync::Arc;

use rocke_arch::Scalar::{self, Bf16, F16, F32, I32, I64};
use rocke_kernels::BinaryOp;

use super::Experts;
use super::sort::{ExpertSort, Sorted};
use crate::graph::{NodeId, Typed};
use crate::operation::Require;
use crate::ops::{Gather, GroupedMatmul};
use crate::{Graph, Size};

/// The most experts that a token may choose. The sum over them is written out.
const MAX_CHOICES: i64 = 32;

// The positions of the projections in `Experts`.
const GATE: usize = 0;
const UP: usize = 1;
const DOWN: usize = 2;

/// The A of a grouped GEMM, with a scale for each row if it has been quantised to fp8.
#[derive(Clone, Copy)]
struct Rows {
    values: NodeId,
    scales: Option<NodeId>,
}

impl Graph {
    /// For each token, the weighted sum of what its experts make of it.
    pub(crate) fn moe(
        &mut self,
        x: NodeId,
        [weights, ids]: [NodeId; 2],
        experts: Experts<NodeId>,
    ) -> Typed {
        let dtype = self.ty(x).dtype;
        let choices = check(self, x, [weights, ids], &experts)?;
        let sort = ExpertSort {
            experts: self.ty(experts.matrices[GATE]).shape[0].clone(),
        };
        let sorted = sort.apply(self, ids)?;

        let tokens = quantized_for(self, x, experts.matrices[GATE])?;
        let rows = dispatch(self, tokens, sorted.row_tokens)?;

        let gate = project(self, rows, &experts, GATE, &sorted)?;
        let gate = self.unary(experts.activation, gate)?;
        let gate = self.cast(gate, dtype)?;
        let up = project(self, rows, &experts, UP, &sorted)?;
        let inner = self.binary(BinaryOp::Mul, gate, up)?;
        let inner = self.cast(inner, dtype)?;

        let inner = quantized_for(self, inner, experts.matrices[DOWN])?;
        let results = project(self, inner, &experts, DOWN, &sorted)?;
        let results = self.cast(results, dtype)?;

        let results = gather_rows(self, results, sorted.choice_rows)?;
        let sum = combine(self, results, weights, choices)?;
        self.cast(sum, dtype)
    }
}

/// `values`, quantised row by row if `matrix` is fp8.
fn quantized_for(graph: &mut Graph, values: NodeId, matrix: NodeId) -> Typed<Rows> {
    let dtype = graph.ty(matrix).dtype;
    if !dtype.is_fp8() {
        return Ok(Rows {
            values,
            scales: None,
        });
    }
    let [values, scales] = graph.quantize(values, dtype, None)?;
    Ok(Rows {
        values,
        scales: Some(scales),
    })
}

/// Gives each row its token.
fn dispatch(graph: &mut Graph, tokens: Rows, row_tokens: NodeId) -> Typed<Rows> {
    let mut gather = |table| gather_rows(graph, table, row_tokens);
    Ok(Rows {
        values: gather(tokens.values)?,
        scales: tokens.scales.map(gather).transpose()?,
    })
}

/// Each row times its expert's transposed matrix, and the scales of both.
fn project(
    graph: &mut Graph,
    rows: Rows,
    experts: &Experts<NodeId>,
    projection: usize,
    sorted: &Sorted<NodeId>,
) -> Typed {
    let matrix = graph.transpose(experts.matrices[projection], 1, 2)?;
    let mut scales = Vec::from_iter(rows.scales);
    if let Some(expert_scales) = experts.scales[projection] {
        let mut scale = gather_rows(graph, expert_scales, sorted.row_experts)?;
        if graph.ty(scale).shape.len() == 1 {
            scale = graph.unsqueeze(scale, 1)?;
        }
        scales.push(scale);
    }
    let operands = [rows.values, matrix, sorted.expert_ends];
    let mut product = graph.apply(Arc::new(GroupedMatmul), &operands)?[0];
    if !scales.is_empty() {
        // The scales apply to the f32 accumulators.
        product = graph.unrounded(product)?;
    }
    for scale in scales {
        product = graph.binary(BinaryOp::Mul, product, scale)?;
    }
    Ok(product)
}

/// Sums `results[tokens, choices, hidden]` over the choices in f32, with
/// `weights[tokens, choices]`.
fn combine(graph: &mut Graph, results: NodeId, weights: NodeId, choices: i64) -> Typed {
    const CHOICE_AXIS: i64 = 1;
    let weights = graph.unsqueeze(weights, 2)?;
    let mut terms = Vec::new();
    for choice in 0..choices {
        let result = graph.index(results, CHOICE_AXIS, choice.into())?;
        let weight = graph.index(weights, CHOICE_AXIS, choice.into())?;
        let result = graph.cast(result, F32)?;
        terms.push(graph.binary(BinaryOp::Mul, result, weight)?);
    }
    let mut sum = terms[0];
    for &term in &terms[1..] {
        sum = graph.binary(BinaryOp::Add, sum, term)?;
    }
    Ok(sum)
}

fn gather_rows(graph: &mut Graph, table: NodeId, rows: NodeId) -> Typed {
    Ok(graph.apply(Arc::new(Gather::ROWS), &[table, rows])?[0])
}

/// Checks the operands, so that errors name them. Gives how many experts each token chooses.
fn check(
    graph: &mut Graph,
    x: NodeId,
    [weights, ids]: [NodeId; 2],
    experts: &Experts<NodeId>,
) -> Typed<i64> {
    const FLOATS: &[Scalar] = &[F16, Bf16, F32];
    let type_of = |id| graph.ty(id).clone();
    let x = type_of(x);
    let weights = type_of(weights);
    let ids = type_of(ids);
    let matrices = experts.matrices.map(type_of);
    let scales = experts.scales.map(|scale| scale.map(type_of));
    let mut require = Require::new(graph, "moe");

    let [tokens, hidden] = require.tensor("input", &x, &[F16, Bf16])?;
    let gate = &matrices[GATE];
    let stored = if gate.dtype.is_fp8() {
        gate.dtype
    } else {
        x.dtype
    };
    let [count, inner, _] = require.tensor("gate", gate, &[stored])?;
    let [_, choices] = require.tensor("ids", &ids, &[I32, I64])?;
    let routing = [tokens, choices.clone()];
    require.shaped("ids", &ids, &[ids.dtype], &routing)?;
    require.shaped("weights", &weights, FLOATS, &routing)?;
    for (projection, name, shape) in [
        (GATE, "gate", [&count, &inner, &hidden]),
        (UP, "up", [&count, &inner, &hidden]),
        (DOWN, "down", [&count, &hidden, &inner]),
    ] {
        let shape = shape.map(Size::clone);
        require.shaped(name, &matrices[projection], &[stored], &shape)?;
        if let Some(scale) = &scales[projection] {
            // One for each expert, or for each of its output channels.
            let rank = if scale.shape.len() == 1 { 1 } else { 2 };
            require.shaped(&format!("{name}_scale"), scale, FLOATS, &shape[..rank])?;
        }
    }
    match choices.known() {
        Some(choices @ 1..=MAX_CHOICES) => Ok(choices),
        _ => Err(format!(
            "in `moe`, each token chooses a fixed number of experts \
             from 1 to {MAX_CHOICES}, not {choices}"
        )),
    }
}

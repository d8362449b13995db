//! Mixtures of experts: `moe_route`, `moe_sort` and `moe`.
//!
//! ```text
//! weights, ids = topk(softmax(logits), k)
//! y[t] = Σ weights[t, j] · expert[ids[t, j]](x[t])          over the k choices j
//! expert(x) = (activation(x @ gateᵀ) · (x @ upᵀ)) @ downᵀ
//! ```
//!
//! Only the sort has a kernel of its own. The rest is top-k, gathers and grouped GEMMs, and so
//! fuses with its neighbours.

mod layer;
mod route;
mod sort;

use rocke_kernels::UnaryOp;

pub use self::sort::ExpertSort;
use crate::Tensor;
use crate::operation::{Arguments, Diagnostic, Registry};

const MOE_PARAMS: &[&str] = &[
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

/// The experts of a mixture. Each computes `(activation(x @ gate.T) * (x @ up.T)) @ down.T`.
#[derive(Clone, Copy, Debug)]
pub struct Experts<T> {
    /// `gate` and `up` as `[experts, inner, hidden]`, and `down` as `[experts, hidden, inner]`.
    /// Each has the type of the tokens, or is fp8: the rows that meet it are then quantised to that
    /// type, each with a scale of its own.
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

pub(super) fn register(registry: &mut Registry) {
    registry.register("moe_route", &["logits", "k", "renormalize"], |call| {
        let logits = call.get("logits")?;
        let k = call.get("k")?;
        let renormalize = call.get_or("renormalize", true)?;
        let routing = call.build(|graph| graph.moe_route(logits, k, renormalize))?;
        Ok(routing.to_vec())
    });
    registry.register("moe_sort", &["ids", "experts"], |call| {
        let ids = call.get("ids")?;
        let experts = call.get("experts")?;
        call.apply(ExpertSort { experts }, &[ids])
    });
    registry.register("moe", MOE_PARAMS, |call| {
        let x = call.get("input")?;
        let routing = [call.get("weights")?, call.get("ids")?];
        let experts = Experts {
            matrices: [call.get("gate")?, call.get("up")?, call.get("down")?],
            scales: [
                call.optional("gate_scale")?,
                call.optional("up_scale")?,
                call.optional("down_scale")?,
            ],
            activation: activation(call)?,
        };
        Ok(vec![call.build(|graph| graph.moe(x, routing, experts))?])
    });
}

fn activation(call: &mut Arguments<'_, '_>) -> Result<UnaryOp, Diagnostic> {
    let name = call.get_or("activation", "silu".to_owned())?;
    match UnaryOp::ALL.iter().find(|op| op.name() == name) {
        Some(&activation) => Ok(activation),
        None => call.refuse(format!(
            "{name:?} is no function of one value, such as \"silu\" or \"gelu_tanh\""
        )),
    }
}

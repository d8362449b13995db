//! `moe_sort`: a stable sort of the tokens' choices by expert. Each choice becomes a row.
//!
//! ```text
//! ids          [[2, 0], [0, 1]]        two tokens, with two choices each, of three experts
//!
//! expert_ends  [2, 3, 4]
//! row_tokens   [0, 1, 1, 0]
//! row_experts  [0, 0, 1, 2]
//! choice_rows  [[3, 0], [1, 2]]
//! ```

use std::sync::Arc;

use rocke_arch::Scalar::{I32, I64};
use rocke_kernels::Operator;

use crate::graph::{NodeId, Typed};
use crate::operation::{Array, Binding, Draw, Estimate, Given, Operation, Require};
use crate::ops::{exactly, first_out_of_range};
use crate::{Graph, Size, TensorType};

/// Sorts `ids[tokens, choices]` by expert. The results are those of [`rocke_kernels::ExpertSort`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpertSort {
    /// How many experts there are.
    pub experts: Size,
}

/// Something about each result of the sort.
pub(super) struct Sorted<T> {
    /// For each expert, the row before which it ends: the `offs` of a grouped GEMM.
    pub expert_ends: T,
    pub row_tokens: T,
    pub row_experts: T,
    /// The inverse permutation.
    pub choice_rows: T,
}

impl<T> Sorted<T> {
    fn in_order(self) -> [T; 4] {
        [
            self.expert_ends,
            self.row_tokens,
            self.row_experts,
            self.choice_rows,
        ]
    }
}

impl ExpertSort {
    pub(super) fn apply(self, graph: &mut Graph, ids: NodeId) -> Typed<Sorted<NodeId>> {
        let results = graph.apply(Arc::new(self), &[ids])?;
        Ok(Sorted {
            expert_ends: results[0],
            row_tokens: results[1],
            row_experts: results[2],
            choice_rows: results[3],
        })
    }
}

impl Operation for ExpertSort {
    fn name(&self) -> &'static str {
        "moe_sort"
    }

    fn arguments(&self, operands: &[&str]) -> String {
        format!("{}, {}", operands[0], self.experts)
    }

    fn infer(&self, operands: &[TensorType], require: &mut Require<'_>) -> Typed<Vec<TensorType>> {
        let [ids] = exactly(self.name(), operands)?;
        let [tokens, choices] = require.tensor("ids", ids, &[I32, I64])?;
        let max_experts = Size::from(rocke_kernels::ExpertSort::MAX_EXPERTS as i64);
        require.positive(&self.experts, "the number of experts")?;
        require.at_most(&self.experts, &max_experts, "the number of experts")?;
        let rows = &tokens * &choices;
        let shapes = Sorted {
            expert_ends: vec![self.experts.clone()],
            row_tokens: vec![rows.clone()],
            row_experts: vec![rows],
            choice_rows: ids.shape.clone(),
        };
        let of_i32 = |shape| TensorType { dtype: I32, shape };
        Ok(shapes.in_order().map(of_i32).to_vec())
    }

    fn lower(&self, bound: &Binding<'_>) -> Typed<Box<dyn Operator>> {
        let ids = &bound.inputs[0];
        Ok(Box::new(rocke_kernels::ExpertSort {
            tokens: ids.shape[0],
            choices: ids.shape[1],
            experts: bound.outputs[0].shape[0],
            dtype: ids.view.dtype,
        }))
    }

    fn reference(&self, given: &Given<'_>) -> Typed<Vec<Array>> {
        let ids = given.operands[0];
        let choices_per_token = ids.shape[1];
        let experts = given.shapes[0][0];
        if let Some(id) = first_out_of_range(ids, experts) {
            return Err(format!(
                "the expert {id} is out of range for {experts} experts"
            ));
        }
        let expert_of = |&choice: &usize| ids.items[choice].value as usize;
        let token_of = |&choice: &usize| choice / choices_per_token;

        let mut row_choices = Vec::from_iter(0..ids.items.len());
        row_choices.sort_by_key(expert_of);
        let mut choice_rows = vec![0; row_choices.len()];
        for (row, &choice) in row_choices.iter().enumerate() {
            choice_rows[choice] = row;
        }
        let end_of = |expert| row_choices.partition_point(|choice| expert_of(choice) <= expert);
        let sorted = Sorted {
            expert_ends: (0..experts).map(end_of).collect(),
            row_tokens: row_choices.iter().map(token_of).collect(),
            row_experts: row_choices.iter().map(expert_of).collect(),
            choice_rows,
        };

        // One choice that may go either way moves every row.
        let is_open = ids.items.iter().any(|id| id.radius > 0.0);
        let item = |value: usize| Estimate::exact(value as f64).undetermined_if(is_open);
        let results = sorted.in_order().into_iter().zip(&given.shapes);
        let arrays = results.map(|(values, shape)| Array {
            shape: shape.clone(),
            items: values.into_iter().map(item).collect(),
        });
        Ok(arrays.collect())
    }

    fn draw(&self, _: usize, _: &[Vec<u64>]) -> Option<Draw> {
        Some(Draw::Integers(0..self.experts.known().unwrap_or(1)))
    }
}

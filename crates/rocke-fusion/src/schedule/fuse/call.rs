//! Placing an operation that brings its own kernels.

use std::sync::Arc;

use super::{Fuser, Lazy};
use crate::graph::{Layout, NodeId, Operation};
use crate::schedule::{Boundary, CallTensor, CustomCall, RegionKind};
use crate::size::Size;
use crate::tensor::TensorType;
use crate::tensor::access::{Access, row_major};

/// What is asked of one of an operation's results.
pub(in crate::schedule) struct Slot {
    pub ty: TensorType,
    /// Where writing it would save a copy.
    pub wanted: Option<Access>,
    pub is_output: bool,
}

impl Fuser {
    /// Starts a region for an operation that stands for the current node and `others`, and gives its results.
    pub fn call(
        &mut self,
        operation: Arc<dyn Operation>,
        others: &[NodeId],
        args: &[&Lazy],
        results: Vec<Slot>,
    ) -> Vec<Lazy> {
        let mut operands = Vec::new();
        for (index, arg) in args.iter().enumerate() {
            let update =
                (0..results.len()).find(|&result| operation.updates(result) == Some(index));
            operands.push(match self.as_stored(arg) {
                _ if let Some(result) = update => self.state(arg, results[result].is_output),
                Some(access) if access.has(operation.operand_layout(index), &arg.shape) => {
                    (*arg).clone()
                }
                _ => self.store(arg),
            });
        }
        let roots: Vec<_> = operands.iter().map(|operand| operand.root).collect();
        let boundary = self
            .last_producer(&roots)
            .map(|(_, tensor)| (Boundary::Operand, tensor));
        let placed = |x: &Lazy| CallTensor {
            access: self.as_stored(x).expect("it was stored").clone(),
            shape: x.shape.clone(),
        };
        let operands = operands.iter().map(placed).collect();
        let mut invocation = CustomCall {
            operation: operation.clone(),
            operands,
            results: Vec::new(),
        };

        let first = results[0].ty.clone();
        if operation.takes_epilogue() {
            return vec![self.product(
                RegionKind::Call(invocation),
                first.dtype,
                &first.shape,
                boundary,
            )];
        }
        let mut values = Vec::new();
        for (index, Slot { ty, wanted, .. }) in results.into_iter().enumerate() {
            let access = match operation.updates(index) {
                Some(operand) => invocation.operands[operand].access.clone(),
                None => (wanted
                    .filter(|access| access.has(operation.result_layout(index), &ty.shape)))
                .unwrap_or_else(|| self.new_tensor(ty.dtype, &ty.shape)),
            };
            let tensor = &mut self.tensors[access.buffer];
            (tensor.writer, tensor.computed) = (Some(self.drafts.len()), None);
            values.push(self.load(access.clone(), &ty.shape));
            invocation.results.push(CallTensor {
                access,
                shape: ty.shape.into(),
            });
        }
        let draft = self.start(RegionKind::Call(invocation), &first.shape, boundary);
        self.drafts[draft]
            .operations
            .extend(others.iter().chain(&self.current));
        values
    }

    /// A tensor with the contents of `x` that nothing else reads, for an operation to change.
    fn state(&mut self, x: &Lazy, is_output: bool) -> Lazy {
        let own = self.new_tensor(x.dtype, &x.shape);
        let Some(input) = self.input_already_at(x, &own).filter(|_| is_output) else {
            return self.store(x);
        };
        self.tensors[own.buffer].starts_as = Some(input);
        self.load(own, &x.shape)
    }
}

impl Access {
    fn has(&self, layout: Layout, shape: &[Size]) -> bool {
        match layout {
            Layout::RowMajor => self.strides == row_major(shape),
            Layout::UnitLast => [shape.last(), self.strides.last()]
                .iter()
                .any(|it| it.is_none_or(|it| *it == Size::ONE)),
            Layout::Strided => true,
        }
    }
}

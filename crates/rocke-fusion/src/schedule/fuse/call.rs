//! Placing an operation that brings its own kernels.

use super::{Fuser, Lazy};
use crate::graph::{Call, NodeId};
use crate::operation::Layout;
use crate::schedule::access::Access;
use crate::schedule::{Anchor, Boundary, Invocation, Placed};
use crate::{Graph, Size};

impl Fuser {
    /// Starts a region for the call at `id`, and gives its results.
    pub fn call(
        &mut self,
        graph: &Graph,
        id: NodeId,
        call: &Call,
        args: &[&Lazy],
        is_output: impl Fn(NodeId) -> bool,
    ) -> Vec<Lazy> {
        let (operation, results) = (call.operation.clone(), call.results(id).collect::<Vec<_>>());
        let mut operands = Vec::new();
        for (index, arg) in args.iter().enumerate() {
            let update = (0..results.len()).find(|&result| operation.updates(result) == Some(index));
            operands.push(match self.as_stored(arg) {
                _ if let Some(result) = update => self.state(arg, is_output(results[result])),
                Some(access) if access.has(operation.operand_layout(index), &arg.shape) => (*arg).clone(),
                _ => self.store(arg),
            });
        }
        let roots: Vec<_> = operands.iter().map(|operand| operand.root).collect();
        let boundary = self.last_producer(&roots).map(|(_, tensor)| (Boundary::Operand, tensor));
        let placed = |x: &Lazy| Placed {
            access: self.as_stored(x).expect("it was stored").clone(),
            shape: x.shape.clone(),
        };
        let mut invocation =
            Invocation { operation, operands: operands.iter().map(placed).collect(), results: Vec::new() };

        let first = graph.ty(results[0]);
        if call.operation.takes_epilogue() {
            return vec![self.product(Anchor::Call(invocation), first.dtype, &first.shape, boundary)];
        }
        let mut values = Vec::new();
        for (index, &result) in results.iter().enumerate() {
            let (ty, layout) = (graph.ty(result), call.operation.result_layout(index));
            let access = match call.operation.updates(index) {
                Some(operand) => invocation.operands[operand].access.clone(),
                None => (self.destination(graph, result).filter(|access| access.has(layout, &ty.shape)))
                    .unwrap_or_else(|| self.new_tensor(ty.dtype, &ty.shape)),
            };
            let tensor = &mut self.tensors[access.buffer];
            (tensor.writer, tensor.computed) = (Some(self.drafts.len()), None);
            values.push(self.load(access.clone(), &ty.shape));
            invocation.results.push(Placed { access, shape: ty.shape.clone() });
        }
        let draft = self.start(Anchor::Call(invocation), &first.shape, boundary);
        self.drafts[draft].operations.insert(id);
        values
    }

    /// A tensor with the contents of `x` that nothing else reads, for an operation to change.
    fn state(&mut self, x: &Lazy, is_output: bool) -> Lazy {
        let own = self.new_tensor(x.dtype, &x.shape);
        let Some(input) = self.input_already_at(x, &own).filter(|_| is_output) else { return self.store(x) };
        self.tensors[own.buffer].starts_as = Some(input);
        self.load(own, &x.shape)
    }
}

impl Access {
    fn has(&self, layout: Layout, shape: &[Size]) -> bool {
        match layout {
            Layout::RowMajor => self.strides == Self::row_major(self.buffer, shape).strides,
            Layout::UnitLast => {
                [shape.last(), self.strides.last()].iter().any(|it| it.is_none_or(|it| *it == Size::ONE))
            }
            Layout::Strided => true,
        }
    }
}

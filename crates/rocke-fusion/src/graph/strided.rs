//! Tensors that are not row-major.

use super::{Graph, Node, NodeId, Op, Typed};
use crate::size::{Size, bracketed};
use crate::tensor::access::Access;
use crate::tensor::{TensorType, check_shape};

/// The most views that `as_strided` looks through.
const MAX_VIEWS: usize = 100;

/// The sizes that say where the elements of an input lie, once [`Graph::with_strided_inputs`] has freed them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StrideNames {
    /// How many elements there are from its first to its last.
    pub span: String,
    /// The step along each axis, in elements, unless that is 0 or 1.
    pub strides: Vec<Option<String>>,
}

impl Graph {
    /// The elements that lie `strides` apart in the storage of `x`, from its first, along each axis of `shape`.
    pub(crate) fn strided(&mut self, x: NodeId, shape: Vec<Size>, strides: Vec<Size>) -> Typed {
        let x = self.storage_from(x)?;
        let ty = self.ty(x).clone();
        let asked = format!("{} with strides {}", bracketed(&shape), bracketed(&strides));
        let ([length], true) = (&ty.shape[..], shape.len() == strides.len()) else {
            return Err(format!(
                "cannot view {ty} as {asked}: it takes a stride for each size"
            ));
        };
        self.require_valid_sizes(&shape)?;
        let mut slack = length - &Size::ONE;
        for (size, stride) in shape.iter().zip(&strides) {
            self.require_valid_sizes(std::slice::from_ref(stride))?;
            if stride.known().is_none() {
                // Kernels are told of a broadcast by the form of its stride.
                let fix =
                    || format!("the stride {stride} is zero; write 0 for an axis that repeats");
                self.require_not_negative(stride - &Size::ONE, fix)?;
            }
            check_shape(&[size.clone(), stride.clone()])?;
            slack = &slack - &(&(size - &Size::ONE) * stride);
        }
        self.require_not_negative(slack, || format!("{asked} reaches past the end of {ty}"))?;
        self.push(Op::Strided(strides), &[x], ty.dtype, shape)
    }

    /// As a vector, the memory that PyTorch would hold `x` in, from its first element on.
    fn storage_from(&mut self, x: NodeId) -> Typed {
        let mut views = Vec::new();
        let mut base = x;
        while self.shares_storage(base) {
            if views.len() == MAX_VIEWS {
                return Err(format!(
                    "this is over {MAX_VIEWS} views from its storage; call `contiguous` first"
                ));
            }
            views.push(base);
            base = self.node(base).args[0];
        }
        if self.may_be_permuted(base) {
            // Flattening settles the order, by a copy if it must.
            base = views.pop().filter(|&view| self.node(view).op == Op::Reshape && self.shape(view).len() == 1).ok_or(
                "PyTorch may keep this tensor's axes in another order, as it was computed from a transpose; call `flatten` first",
            )?;
        }
        let whole = |id| Access::contiguous(0, self.ty(id).dtype, self.shape(id));
        let mut access = whole(base);
        for &view in views
            .iter()
            .rev()
            .filter(|&&view| self.node(view).op != Op::Cast)
        {
            let node = self.node(view);
            let operand = self.shape(node.args[0]);
            match access.reindexed(&self.view_indexing(node), operand, &node.ty.shape) {
                Some(viewed) => access = viewed,
                // Such a reshape copies.
                None => (base, access) = (view, whole(view)),
            }
        }
        if access.strides[..] == [Size::ONE] {
            return Ok(x);
        }
        let storage = self.flatten(base, 0, -1)?;
        self.slice(storage, 0, [Some(access.offset), None], 1)
    }

    /// Whether PyTorch would give this node its operand's memory.
    fn shares_storage(&self, id: NodeId) -> bool {
        let node = self.node(id);
        match &node.op {
            Op::Cast => node.ty == *self.ty(node.args[0]),
            op => op.is_view() && *op != Op::Contiguous,
        }
    }

    /// Whether PyTorch might not store this tensor row-major. Its pointwise operations keep their operands' order of axes.
    fn may_be_permuted(&self, id: NodeId) -> bool {
        let mut pending = vec![id];
        for _ in 0..MAX_VIEWS {
            let Some(id) = pending.pop() else {
                return false;
            };
            let node = self.node(id);
            match node.op {
                _ if node.ty.shape.len() < 2 => {}
                Op::Permute(_) | Op::Strided(_) => return true,
                Op::Input | Op::Contiguous | Op::Matmul => {}
                // Convolutions and pools keep channels last.
                Op::Result(_) => pending.extend(self.node(node.args[0]).args.first()),
                _ => pending.extend(&node.args),
            }
        }
        true
    }

    /// The same computation, reading each input that has `strides` in place.
    ///
    /// Such an input becomes a vector that spans its elements. Strides of 0 and 1 are kept, and each other one becomes
    /// a size. The caller binds the new sizes, and answers for their values.
    pub fn with_strided_inputs(&self, strides: &[Option<Vec<u64>>]) -> (Self, Vec<StrideNames>) {
        let (mut graph, mut nodes) = (self.clone(), Vec::with_capacity(self.nodes.len()));
        let (mut moved, mut names, mut inputs) = (Vec::<NodeId>::new(), Vec::new(), 0..);
        for node in self.nodes.iter() {
            let mut node = Node {
                args: node.args.iter().map(|arg| moved[arg.index()]).collect(),
                ..node.clone()
            };
            let here = NodeId(nodes.len() as u32);
            if let Some(index) = (node.op == Op::Input).then(|| inputs.next()).flatten() {
                graph.inputs[index] = here;
                if let Some(Some(given)) = strides.get(index) {
                    let span = graph.fresh_size(format!("span{index}"));
                    let name = |axis: usize| {
                        (given[axis] > 1).then(|| graph.fresh_size(format!("stride{index}_{axis}")))
                    };
                    let strides: Vec<_> = (0..node.ty.shape.len()).map(name).collect();
                    let ty = TensorType {
                        dtype: node.ty.dtype,
                        shape: vec![span.as_str().into()],
                    };
                    nodes.push(Node { ty, ..node.clone() });
                    let size = |(name, &given): (&Option<String>, _)| {
                        name.as_deref().map_or(Size::from(given as i64), Size::from)
                    };
                    node.op = Op::Strided(strides.iter().zip(given).map(size).collect());
                    node.args = [here].into_iter().collect();
                    names.push(StrideNames { span, strides });
                }
            }
            moved.push(NodeId(nodes.len() as u32));
            nodes.push(node);
        }
        graph
            .outputs
            .values_mut()
            .for_each(|id| *id = moved[id.index()]);
        (
            Self {
                nodes: nodes.into(),
                ..graph
            },
            names,
        )
    }

    fn fresh_size(&mut self, mut name: String) -> String {
        while self.inputs.contains_key(&name) || !self.size_names.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

//! Reading inputs that are not row-major, without a copy.
//!
//! ```text
//! x: f16[M, N]    ──▶    storage: f16[span]
//!                        x = as_strided(storage, [M, N], [1, stride])
//! ```

use smallvec::smallvec;

use super::{Graph, Node, NodeId, Op};
use crate::size::Size;

/// The sizes that say where the elements of an input lie, once [`Graph::with_strided_inputs`] has
/// freed them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StrideNames {
    /// How many elements there are from its first to its last.
    pub span: String,
    /// The step along each axis, in elements, unless that is 0 or 1.
    pub strides: Vec<Option<String>>,
}

impl Graph {
    /// The same computation, reading each input that has `strides` in place.
    ///
    /// Such an input becomes a vector that spans its elements. Strides of 0 and 1 are kept, and
    /// each other one becomes a size. The caller binds the new sizes, and answers for their values.
    pub fn with_strided_inputs(&self, strides: &[Option<Vec<u64>>]) -> (Self, Vec<StrideNames>) {
        let mut graph = self.clone();
        let mut nodes = Vec::with_capacity(self.nodes.len());
        let mut new_ids = Vec::<NodeId>::new();
        let mut all_names = Vec::new();
        let mut input = 0;
        for old in self.nodes.iter() {
            let mut node = old.clone();
            for arg in &mut node.args {
                *arg = new_ids[arg.index()];
            }
            if node.op == Op::Input {
                let id = NodeId(nodes.len() as u32);
                graph.inputs[input] = id;
                if let Some(Some(given)) = strides.get(input) {
                    let names = graph.stride_names(input, &given[..node.ty.shape.len()]);
                    nodes.push(names.storage(&node));
                    node.op = Op::AsStrided(names.symbolic_strides(given));
                    node.args = smallvec![id];
                    all_names.push(names);
                }
                input += 1;
            }
            new_ids.push(NodeId(nodes.len() as u32));
            nodes.push(node);
        }
        for id in graph.outputs.values_mut() {
            *id = new_ids[id.index()];
        }
        graph.nodes = nodes.into();
        (graph, all_names)
    }

    /// Declares the sizes for an input with these strides.
    fn stride_names(&mut self, input: usize, strides: &[u64]) -> StrideNames {
        let span = self.fresh_size(format!("span{input}"));
        let name = |(axis, &stride): (usize, &u64)| {
            (stride > 1).then(|| self.fresh_size(format!("stride{input}_{axis}")))
        };
        let strides = strides.iter().enumerate().map(name).collect();
        StrideNames { span, strides }
    }

    fn fresh_size(&mut self, mut name: String) -> String {
        while self.inputs.contains_key(&name) || !self.size_names.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

impl StrideNames {
    /// The vector that takes the place of `input`.
    fn storage(&self, input: &Node) -> Node {
        let mut storage = input.clone();
        storage.ty.shape = vec![self.span.as_str().into()];
        storage
    }

    fn symbolic_strides(&self, given: &[u64]) -> Vec<Size> {
        let stride = |(name, &given): (&Option<String>, &u64)| match name {
            Some(name) => Size::from(name.as_str()),
            None => Size::from(given as i64),
        };
        self.strides.iter().zip(given).map(stride).collect()
    }
}

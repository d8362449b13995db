//! Writes a graph as text that reads back as the same graph.

use std::fmt;

use rocke_arch::Scalar;
use rustc_hash::FxHashSet;

use crate::graph::{Affine, Graph, Node, NodeId, Norm, Op, Reduction, Slice};
use crate::size::{Size, bracketed, joined};

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.spellings();
        let mut unmentioned = self.size_names.clone();
        for size in self.inputs().flat_map(|(_, ty)| &ty.shape) {
            size.for_each_name(&mut |name| _ = unmentioned.swap_remove(name));
        }
        unmentioned.sort();
        let inputs = self.inputs().map(|(name, ty)| format!("{name}: {ty}"));
        let sizes = unmentioned.iter().map(|name| format!("{name}: size"));
        writeln!(f, "graph {}({}) {{", self.name, joined(inputs.chain(sizes)))?;
        for ((id, node), name) in self.iter().zip(&names) {
            let args: Vec<_> = node
                .args
                .iter()
                .map(|arg| names[arg.index()].as_str())
                .collect();
            if let Op::Call(call) = &node.op {
                let results = joined(call.results(id).map(|result| &names[result.index()]));
                writeln!(
                    f,
                    "    {results} = {}({})",
                    call.operation.name(),
                    call.operation.arguments(&args)
                )?;
            } else if let Some(expression) = expression(self, node, &args) {
                writeln!(f, "    {name} = {expression}")?;
            }
        }
        let output = |(name, id): (&String, &NodeId)| match &names[id.index()] {
            value if value == name => name.clone(),
            value => format!("{name}={value}"),
        };
        writeln!(
            f,
            "    return {}\n}}",
            joined(self.outputs.iter().map(output))
        )
    }
}

impl Graph {
    /// How each node is written where it is used: a number as itself, anything else by a name of
    /// its own.
    fn spellings(&self) -> Vec<String> {
        let mut taken: FxHashSet<_> = self
            .inputs
            .keys()
            .chain(&self.size_names)
            .cloned()
            .collect();
        let spell = |(index, node): (usize, &Node)| match &node.op {
            Op::Input => node.name.clone().expect("an input has a name"),
            Op::Constant(value) => number(*value),
            Op::SizeValue(size) => size.to_string(),
            _ => {
                let mut candidates = node
                    .name
                    .iter()
                    .cloned()
                    .chain((index..).map(|number| format!("t{number}")));
                candidates
                    .find(|name| taken.insert(name.clone()))
                    .expect("there is no end of names")
            }
        };
        self.nodes.iter().enumerate().map(spell).collect()
    }
}

fn number(value: f64) -> String {
    format!("{value:?}").to_lowercase()
}

/// The right side of the node's assignment, if it has one of its own.
fn expression(graph: &Graph, node: &Node, args: &[&str]) -> Option<String> {
    let settings = match &node.op {
        Op::Input | Op::Constant(_) | Op::SizeValue(_) | Op::Call(_) | Op::Result(_) => {
            return None;
        }
        Op::Slice(slice) => return Some(slice_expression(slice, args[0])),
        Op::Cat { dim } => return Some(format!("cat({}, dim={dim})", bracketed(args))),
        Op::Norm(norm) => return Some(norm_expression(*norm, node, args)),
        Op::Matmul
            if node.ty.dtype == Scalar::F32
                && node
                    .args
                    .iter()
                    .any(|&arg| graph.ty(arg).dtype != Scalar::F32) =>
        {
            ", out_dtype=\"f32\"".into()
        }
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Where
        | Op::Matmul
        | Op::Unrounded(_)
        | Op::Contiguous => String::new(),
        Op::Cast => format!(", \"{}\"", node.ty.dtype),
        Op::Reduce {
            kind: Reduction::Var { correction } | Reduction::Std { correction },
            dims,
            keepdim,
        } => {
            format!(
                ", dim={}, keepdim={keepdim}, correction={}",
                bracketed(dims),
                number(*correction)
            )
        }
        Op::Reduce { dims, keepdim, .. } => format!(", dim={}, keepdim={keepdim}", bracketed(dims)),
        Op::Softmax { dim, .. } => format!(", dim={dim}"),
        Op::Reshape | Op::Expand => format!(", {}", bracketed(&node.ty.shape)),
        Op::AsStrided(strides) => {
            format!(", {}, {}", bracketed(&node.ty.shape), bracketed(strides))
        }
        Op::Permute(order) => format!(", {}", bracketed(order)),
    };
    Some(format!("{}({}{settings})", node.op.name(), joined(args)))
}

fn slice_expression(slice: &Slice, x: &str) -> String {
    let Slice {
        dim, bounds, step, ..
    } = slice;
    if slice.is_required {
        // As a slice, this would be clamped.
        let start = bounds.start.clone().unwrap_or(Size::ZERO);
        return format!("narrow({x}, {dim}, {start}, 1)");
    }
    let text = |bound: &Option<Size>| bound.as_ref().map(Size::to_string).unwrap_or_default();
    let start = text(&bounds.start);
    let stop = text(&bounds.stop);
    format!("{x}[{}{start}:{stop}:{step}]", ":, ".repeat(*dim))
}

fn norm_expression(norm: Norm, node: &Node, args: &[&str]) -> String {
    let row = bracketed(&node.ty.shape[node.ty.shape.len() - norm.axes..]);
    let Affine { weight, bias } = norm.affine(args[1..].iter().copied());
    let affine = joined([weight.unwrap_or("none")].into_iter().chain(bias));
    let eps = number(norm.eps);
    format!(
        "{}({}, {row}, {affine}, eps={eps})",
        node.op.name(),
        args[0]
    )
}

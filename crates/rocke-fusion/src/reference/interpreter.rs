//! Runs a graph node by node, on arrays of [`Estimate`]s.

use rocke_arch::{Arch, Scalar, host};
use rocke_kernels::{BinaryOp, UnaryOp};
use rustc_hash::FxHashMap;

use super::Expected;
use crate::estimate::{Array, Estimate, matrix_accuracy, rows};
use crate::graph::{Affine, BindError, Call, Given, Graph, Node, NodeId, Norm, Op, Reduction};
use crate::size::{Size, Sizes};
use crate::tensor::HostTensor;

/// The arrays that one operation holds at its peak: operands, result and working copies.
const PEAK_ARRAYS: u64 = 4;

pub(super) struct Interpreter<'g> {
    graph: &'g Graph,
    /// The architecture to allow for, or `None` for all of them.
    arch: Option<Arch>,
    /// The type that each node's value may be rounded to.
    storage_types: Vec<Scalar>,
    sizes: Sizes,
}

impl<'g> Interpreter<'g> {
    /// Completes `sizes` from the shapes of the `inputs`.
    pub fn new(
        graph: &'g Graph,
        arch: Option<Arch>,
        storage_types: Vec<Scalar>,
        sizes: &Sizes,
        inputs: &[HostTensor],
    ) -> Result<Self, BindError> {
        Ok(Self {
            graph,
            arch,
            storage_types,
            sizes: graph.sizes_of(sizes.clone(), inputs)?,
        })
    }

    /// What each output should be. The users of one that is in `observed` start from that tensor.
    pub fn run(
        &self,
        inputs: &[HostTensor],
        observed: &[HostTensor],
    ) -> Result<Vec<Expected>, BindError> {
        let graph = self.graph;
        let mut uses = graph.use_counts();
        self.check_memory(&uses)?;
        let mut values = vec![Array::default(); graph.nodes.len()];
        for (id, tensor) in graph.inputs.values().zip(inputs) {
            values[id.index()] = Array {
                shape: tensor.shape().iter().map(|&size| size as usize).collect(),
                items: tensor.values().map(Estimate::exact).collect(),
            };
        }
        let observed: FxHashMap<_, _> = graph.outputs.values().copied().zip(observed).collect();
        // Those outputs as they were computed here, which is what they are judged by.
        let mut computed = FxHashMap::default();

        for (id, node) in graph.iter() {
            let task = format_args!("computing the reference");
            host::progress(task, id.index() as u64, graph.nodes.len() as u64);
            if uses[id.index()] == 0 || node.op == Op::Input {
                continue;
            }
            self.evaluate(id, &mut values)?;
            let value = &mut values[id.index()];
            if let Some(tensor) = observed.get(&id)
                && tensor.values().len() == value.items.len()
            {
                computed.insert(id, value.clone());
                for (item, stored) in value.items.iter_mut().zip(tensor.values()) {
                    *item = item.stored_as(stored);
                }
            }
            // Free each operand after its last use.
            for arg in &node.args {
                uses[arg.index()] -= 1;
                if uses[arg.index()] == 0 {
                    values[arg.index()] = Array::default();
                }
            }
        }
        let expected = |(name, &id): (&String, &NodeId)| {
            let array = computed.get(&id).unwrap_or(&values[id.index()]);
            Expected::new(name, graph.ty(id).dtype, array.clone())
        };
        Ok(graph.outputs.iter().map(expected).collect())
    }

    fn check_memory(&self, uses: &[u32]) -> Result<(), BindError> {
        let elements = |(_, node): (_, &Node)| Size::product(&node.ty.shape).count(&self.sizes);
        let largest = self.graph.live_nodes(uses).map(elements).max().unwrap_or(0);
        let bytes = PEAK_ARRAYS * largest * size_of::<Estimate>() as u64;
        BindError::unless_room_for("the reference", bytes)
    }

    /// Sets the value of the node `id`, or for a call those of its results.
    fn evaluate(&self, id: NodeId, values: &mut [Array]) -> Result<(), BindError> {
        let node = self.graph.node(id);
        let dtype = self.storage_types[id.index()];
        let operand = |arg: &NodeId| values[arg.index()].usable_as(self.storage_types[arg.index()]);
        let operands: Vec<_> = node.args.iter().map(operand).collect();
        let operands: Vec<_> = operands.iter().map(|array| &**array).collect();
        match &node.op {
            Op::Call(call) => {
                let results = self.call(id, call, &operands)?;
                for (result, array) in call.results(id).zip(results) {
                    values[result.index()] = array;
                }
            }
            Op::Result(_) => values[id.index()].round_to(dtype),
            _ => {
                let result = self.primitive(node, dtype, &operands);
                values[id.index()] = with_rounding(result, node, dtype, &operands);
            }
        }
        Ok(())
    }

    fn call(&self, id: NodeId, call: &Call, operands: &[&Array]) -> Result<Vec<Array>, BindError> {
        let graph = self.graph;
        let args = &graph.node(id).args;
        let shape = |result| self.eval_all(graph.shape(result));
        let given = Given {
            operands,
            dtypes: args.iter().map(|&arg| graph.ty(arg).dtype).collect(),
            shapes: call.results(id).map(shape).collect(),
            sizes: &self.sizes,
            arch: self.arch,
        };
        let impossible = |why: &str| BindError::Impossible {
            problem: format!("in `{}`, {why}", call.operation.name()),
            sizes: Sizes::new(),
        };
        let results = call.operation.reference(&given);
        let results = results.map_err(|why| impossible(&why))?;
        let is_whole = |array: &Array| array.items.len() == array.shape.iter().product();
        let shapes = results.iter().map(|array| &array.shape);
        if !results.iter().all(is_whole) || !shapes.eq(&given.shapes) {
            return Err(impossible(
                "its reference does not have the shapes that it inferred",
            ));
        }
        Ok(results)
    }

    /// The value of a primitive, before it is rounded to `dtype`.
    fn primitive(&self, node: &Node, dtype: Scalar, args: &[&Array]) -> Array {
        let shape = self.eval_all(&node.ty.shape);
        // The other axes of an empty tensor may be far too long to iterate over.
        if shape.contains(&0) {
            let items = Vec::new();
            return Array { shape, items };
        }
        // As in PyTorch, a number takes part as the nearest f32.
        let number = |value| Array {
            shape: Vec::new(),
            items: vec![Estimate::exact(Scalar::F32.round(value))],
        };
        match (&node.op, args) {
            (Op::Constant(value), []) => number(*value),
            (Op::SizeValue(size), []) => number(size.eval(&self.sizes) as f64),
            (Op::Unary(op), [x]) => Array::zip(shape, [x], |[x]| x.unary(*op)),
            (Op::Binary(op), [a, b]) => Array::zip(shape, [a, b], |[a, b]| a.binary(*op, b)),
            (Op::Where, [c, a, b]) => Array::zip(shape, [c, a, b], |[c, a, b]| c.select(a, b)),
            (Op::Cast, [x]) => Array::zip(shape, [x], |[x]| x.cast(dtype)),
            (Op::Reduce { kind, dims, .. }, [x]) => {
                x.fold_rows(dims, shape, |row| reduce(*kind, row))
            }
            (Op::Softmax { dim, log: false }, [x]) => x.map_rows(&[*dim], Estimate::softmax),
            (Op::Softmax { dim, log: true }, [x]) => x.map_rows(&[*dim], rows::log_softmax),
            (Op::Norm(norm), [x, affine @ ..]) => normalise(*norm, x, affine, node.ty.dtype),
            (Op::Matmul, [a, b]) => {
                let a_type = self.graph.ty(node.args[0]).dtype;
                a.matmul(b, shape, matrix_accuracy(self.arch, a_type))
            }
            (Op::Reshape | Op::Contiguous | Op::Unrounded(_), [x]) => Array {
                shape,
                items: x.items.clone(),
            },
            (Op::Expand, [x]) => Array::zip(shape, [x], |[x]| x),
            (Op::Permute(order), [x]) => x.permute(order),
            (Op::Slice(slice), [x]) => {
                let first = slice.first.count(&self.sizes) as usize;
                x.slice(slice.dim, first, slice.step as usize, shape)
            }
            (Op::AsStrided(strides), [x]) => x.gather(shape, self.eval_all(strides), 0),
            (Op::Cat { dim }, parts) => Array::cat(parts, *dim, shape),
            (op, _) => unreachable!("`{}` is no primitive of these operands", op.name()),
        }
    }

    fn eval_all(&self, list: &[Size]) -> Vec<usize> {
        list.iter()
            .map(|size| size.count(&self.sizes) as usize)
            .collect()
    }
}

/// Widens the `result` of a primitive by what storing it as `dtype` can do.
fn with_rounding(mut result: Array, node: &Node, dtype: Scalar, args: &[&Array]) -> Array {
    if dtype != node.ty.dtype {
        // It stays in f32, so no rounding to 16 bits covers the error of fast math. That of `gelu`
        // is relative to its argument.
        let scale = match node.op {
            Op::Unary(UnaryOp::Gelu) => args[0],
            _ => &result,
        };
        result = Array::zip(result.shape.clone(), [&result, scale], |[y, scale]| {
            y.approximated(scale.value)
        });
    }
    // What is only moved has been rounded already. Only a cast rounds to fp8, and it allows for
    // that.
    let is_moved = node.op.is_view() || matches!(node.op, Op::Cat { .. } | Op::Unrounded(_));
    if !is_moved && !dtype.is_fp8() {
        result.round_to(dtype);
    }
    result
}

fn reduce(kind: Reduction, row: &[Estimate]) -> Estimate {
    match kind {
        Reduction::Fold(op) => Estimate::reduce(op, row),
        Reduction::Mean => rows::mean(row.iter().copied(), 0.0),
        Reduction::Var { correction } => rows::variance(row, correction),
        Reduction::Std { correction } => rows::standard_deviation(row, correction),
        Reduction::LogSumExp => Estimate::log_sum_exp(row),
    }
}

fn normalise(norm: Norm, x: &Array, affine: &[&Array], dtype: Scalar) -> Array {
    let dims: Vec<_> = (x.shape.len() - norm.axes..x.shape.len()).collect();
    let mut result = x.map_rows(&dims, |row| match norm.centred {
        true => rows::layer_norm(row, norm.eps, dtype),
        false => rows::rms_norm(row, norm.eps),
    });
    let Affine { weight, bias } = norm.affine(affine);
    for (op, operand) in [(BinaryOp::Mul, weight), (BinaryOp::Add, bias)] {
        if let Some(operand) = operand {
            result = Array::zip(x.shape.clone(), [&result, operand], |[a, b]| a.step(op, b));
        }
    }
    result
}

//! Evaluates a graph in f64, and with each value how far a right result may stray from it.
//!
//! Nothing here is shared with the scheduler or the kernels: each operation is evaluated by its definition.

mod check;

use rocke_arch::{Arch, Scalar, host};
use rocke_kernels::{BinaryOp, UnaryOp};
use rustc_hash::FxHashMap;

pub use check::{Check, Expected, Mismatch};

use crate::estimate::{Array, Estimate, matrix_accuracy, rows};
use crate::graph::{BindError, Call, Given, Graph, Node, NodeId, Op, Reduction};
use crate::schedule::Schedule;
use crate::size::{Size, Sizes};
use crate::tensor::HostTensor;

impl Graph {
    /// What each output should be, given every input in order. `sizes` holds those that the inputs do not settle.
    ///
    /// The tolerances hold for every architecture. Those of [`reference_on`](Self::reference_on) are tighter.
    pub fn reference(
        &self,
        sizes: &Sizes,
        inputs: &[HostTensor],
    ) -> Result<Vec<Expected>, BindError> {
        self.evaluate(
            None,
            &self.storage_types(&self.use_counts()),
            sizes,
            inputs,
            &[],
        )
    }

    /// Like [`reference`](Self::reference), allowing only for what `arch` does.
    pub fn reference_on(
        &self,
        arch: Arch,
        sizes: &Sizes,
        inputs: &[HostTensor],
    ) -> Result<Vec<Expected>, BindError> {
        self.reference_by_steps(arch, sizes, inputs, &[])
    }

    /// Like [`reference_on`](Self::reference_on), but what depends on one of `outputs` is computed from that tensor.
    ///
    /// With the outputs of [`Schedule::with_intermediates`](crate::Schedule::with_intermediates), this judges each
    /// kernel by what it was given, so tolerances do not grow with the depth of the graph.
    pub fn reference_by_steps(
        &self,
        arch: Arch,
        sizes: &Sizes,
        inputs: &[HostTensor],
        outputs: &[HostTensor],
    ) -> Result<Vec<Expected>, BindError> {
        self.evaluate(
            Some(arch),
            &self.storage_types(&self.use_counts()),
            sizes,
            inputs,
            outputs,
        )
    }

    /// `held` is the type that each node's value may be rounded to.
    fn evaluate(
        &self,
        arch: Option<Arch>,
        held: &[Scalar],
        sizes: &Sizes,
        inputs: &[HostTensor],
        outputs: &[HostTensor],
    ) -> Result<Vec<Expected>, BindError> {
        let sizes = self.sizes_of(sizes.clone(), inputs)?;
        let mut uses = self.use_counts();
        // At its peak an operation holds its operands, its result and a few working copies.
        let used = self.iter().filter(|(id, _)| uses[id.index()] > 0);
        let largest = used
            .map(|(_, node)| Size::product(&node.ty.shape).count(&sizes))
            .max()
            .unwrap_or(0);
        BindError::unless_room_for("the reference", largest * 4 * size_of::<Estimate>() as u64)?;
        let mut arrays = vec![Array::default(); self.nodes.len()];
        for (id, tensor) in self.inputs.values().zip(inputs) {
            let shape = tensor.shape().iter().map(|&size| size as usize).collect();
            arrays[id.index()] = Array {
                shape,
                items: tensor.values().map(Estimate::exact).collect(),
            };
        }
        let stored: FxHashMap<_, _> = self.outputs.values().copied().zip(outputs).collect();
        let mut replaced = FxHashMap::default();
        for (id, node) in self.iter() {
            host::progress(
                format_args!("computing the reference"),
                id.index() as u64,
                self.nodes.len() as u64,
            );
            if uses[id.index()] == 0 || node.op == Op::Input {
                continue;
            }
            let operand = |arg: &NodeId| arrays[arg.index()].usable_as(held[arg.index()]);
            let operands: Vec<_> = node.args.iter().map(operand).collect();
            let operands: Vec<_> = operands.iter().map(|array| &**array).collect();
            match &node.op {
                Op::Call(call) => {
                    let results = self.evaluate_call(id, call, &operands, &sizes, arch)?;
                    call.results(id)
                        .zip(results)
                        .for_each(|(result, array)| arrays[result.index()] = array);
                }
                Op::Result(_) => arrays[id.index()].round_to(held[id.index()]),
                _ => {
                    arrays[id.index()] =
                        evaluate(self, node, held[id.index()], &operands, &sizes, arch)
                }
            }
            if let Some(tensor) = stored
                .get(&id)
                .filter(|it| it.values().len() == arrays[id.index()].items.len())
            {
                replaced.insert(id, arrays[id.index()].clone());
                let items = arrays[id.index()].items.iter_mut().zip(tensor.values());
                items.for_each(|(item, value)| *item = item.stored_as(value));
            }
            for arg in &node.args {
                uses[arg.index()] -= 1;
                if uses[arg.index()] == 0 {
                    arrays[arg.index()] = Array::default();
                }
            }
        }
        let expected = |(name, &id): (&String, &NodeId)| {
            Expected::new(
                name,
                self.ty(id).dtype,
                replaced.get(&id).unwrap_or(&arrays[id.index()]).clone(),
            )
        };
        Ok(self.outputs.iter().map(expected).collect())
    }

    fn evaluate_call(
        &self,
        id: NodeId,
        call: &Call,
        operands: &[&Array],
        sizes: &Sizes,
        arch: Option<Arch>,
    ) -> Result<Vec<Array>, BindError> {
        let dtypes = self
            .node(id)
            .args
            .iter()
            .map(|&arg| self.ty(arg).dtype)
            .collect();
        let shapes = call
            .results(id)
            .map(|result| extents(self.shape(result), sizes))
            .collect();
        let given = Given {
            operands,
            dtypes,
            shapes,
            sizes,
            arch,
        };
        let results = call.operation.reference(&given).and_then(|results| {
            let is_whole = |array: &Array| array.items.len() == array.shape.iter().product();
            let fit = results.iter().all(is_whole)
                && results.iter().map(|array| &array.shape).eq(&given.shapes);
            if fit {
                Ok(results)
            } else {
                Err("its reference does not have the shapes that it inferred".into())
            }
        });
        let name = call.operation.name();
        results.map_err(|why| BindError::Impossible {
            problem: format!("in `{name}`, {why}"),
            sizes: Sizes::new(),
        })
    }
}

impl Schedule {
    /// Like [`Graph::reference_by_steps`], with no allowance for the roundings that these kernels skip. In a bf16
    /// `(a * b).sum(1)`, those of the products would otherwise swamp the sum.
    pub fn reference_by_steps(
        &self,
        arch: Arch,
        sizes: &Sizes,
        inputs: &[HostTensor],
        outputs: &[HostTensor],
    ) -> Result<Vec<Expected>, BindError> {
        self.graph
            .evaluate(Some(arch), &self.storage_types(), sizes, inputs, outputs)
    }
}

fn extents(shape: &[Size], sizes: &Sizes) -> Vec<usize> {
    shape
        .iter()
        .map(|size| size.count(sizes) as usize)
        .collect()
}

fn evaluate(
    graph: &Graph,
    node: &Node,
    dtype: Scalar,
    args: &[&Array],
    sizes: &Sizes,
    arch: Option<Arch>,
) -> Array {
    let shape = extents(&node.ty.shape, sizes);
    // The other axes of an empty tensor may be far too long to walk along.
    if shape.contains(&0) {
        return Array {
            shape,
            items: Vec::new(),
        };
    }
    // As in PyTorch, a number takes part as the nearest f32.
    let number = |value| Array {
        shape: Vec::new(),
        items: vec![Estimate::exact(Scalar::F32.round(value))],
    };
    let mut result = match &node.op {
        Op::Input | Op::Call(_) | Op::Result(_) => unreachable!("it is no primitive"),
        Op::Constant(value) => number(*value),
        Op::SizeValue(size) => number(size.eval(sizes) as f64),
        Op::Unary(op) => Array::zip(shape, [args[0]], |[x]| x.unary(*op)),
        Op::Binary(op) => Array::zip(shape, [args[0], args[1]], |[a, b]| a.binary(*op, b)),
        Op::Where => Array::zip(shape, [args[0], args[1], args[2]], |[condition, a, b]| {
            condition.select(a, b)
        }),
        Op::Cast => Array::zip(shape, [args[0]], |[x]| x.cast(dtype)),
        Op::Reduce { kind, dims, .. } => args[0].fold_rows(dims, shape, |row| reduce(*kind, row)),
        Op::Softmax { dim, log: false } => args[0].map_rows(&[*dim], Estimate::softmax),
        Op::Softmax { dim, log: true } => args[0].map_rows(&[*dim], rows::log_softmax),
        Op::Norm(norm) => {
            let dims: Vec<_> = (shape.len() - norm.axes..shape.len()).collect();
            let mut result = args[0].map_rows(&dims, |row| match norm.centred {
                true => rows::layer_norm(row, norm.eps, node.ty.dtype),
                false => rows::rms_norm(row, norm.eps),
            });
            for (op, operand) in [BinaryOp::Mul, BinaryOp::Add]
                .into_iter()
                .zip(norm.affine(&args[1..]))
            {
                if let Some(operand) = operand {
                    result = Array::zip(shape.clone(), [&result, operand], |[a, b]| a.step(op, b));
                }
            }
            result
        }
        Op::Matmul => args[0].matmul(
            args[1],
            shape,
            matrix_accuracy(arch, graph.ty(node.args[0]).dtype),
        ),
        Op::Reshape | Op::Contiguous | Op::Unrounded(_) => Array {
            shape,
            items: args[0].items.clone(),
        },
        Op::Expand => Array::zip(shape, [args[0]], |[x]| x),
        Op::Permute(order) => args[0].permute(order),
        Op::Slice(slice) => args[0].slice(
            slice.dim,
            slice.first.count(sizes) as usize,
            slice.step as usize,
            shape,
        ),
        Op::Strided(strides) => args[0].gather(
            shape,
            strides
                .iter()
                .map(|stride| stride.count(sizes) as usize)
                .collect(),
            0,
        ),
        Op::Cat { dim } => Array::cat(args, *dim, shape),
    };
    if dtype != node.ty.dtype {
        // No rounding to 16 bits hides a cheaper formula's error here. That of `gelu` is a share of its argument.
        let scale = if node.op == Op::Unary(UnaryOp::Gelu) {
            args[0]
        } else {
            &result
        };
        result = Array::zip(result.shape.clone(), [&result, scale], |[y, scale]| {
            y.approximated(scale.value)
        });
    }
    // Any result may be stored, and so rounded. What is only moved has been rounded already.
    let is_moved = node.op.is_view() || matches!(node.op, Op::Cat { .. } | Op::Unrounded(_));
    // Nothing but a cast rounds to fp8, and that has allowed for it.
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

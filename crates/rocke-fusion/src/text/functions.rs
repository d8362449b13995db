//! The functions of a `.graph` file, with PyTorch's parameters. `x.f(y)` is `f(x, y)`, except for
//! `where`.

use std::ops::Range;

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, ReduceOp, UnaryOp};

use super::call::{Argument, Call, NORM_SHAPE};
use super::value::{Infix, Value};
use super::{At, Parsed, Registry, suggestion};
use crate::graph::{Affine, Bounds, Graph, NodeId, Reduction, Typed};

struct Function {
    names: &'static [&'static str],
    /// As [`Call::bind`] takes them.
    params: &'static [&'static str],
    body: fn(&mut Call<'_>) -> Parsed<Value>,
}

const fn def(
    names: &'static [&'static str],
    params: &'static [&'static str],
    body: fn(&mut Call<'_>) -> Parsed<Value>,
) -> Function {
    Function {
        names,
        params,
        body,
    }
}

// PyTorch's defaults.
const LEAKY_RELU_SLOPE: f64 = 0.01;
const LAYER_NORM_EPS: f64 = 1e-5;
const RMS_NORM_EPS: f64 = f32::EPSILON as f64;

const REDUCTION: &[&str] = &["input", "dim", "keepdim"];
const PAIR: &[&str] = &["input", "other"];

const FUNCTIONS: &[Function] = &[
    def(&["gelu"], &["input", "approximate"], |call| {
        let op = call.get_or("approximate", UnaryOp::Gelu, |value| match value {
            Value::Text(text) if &**text == "none" => Ok(UnaryOp::Gelu),
            Value::Text(text) if &**text == "tanh" => Ok(UnaryOp::GeluTanh),
            _ => value.expected(r#""none" or "tanh""#),
        })?;
        call.add(|graph, x| graph.unary(op, x))
    }),
    def(&["square"], &["input"], |call| {
        call.add(|graph, x| graph.binary(BinaryOp::Mul, x, x))
    }),
    def(&["leaky_relu"], &["input", "negative_slope"], |call| {
        let slope = call.get_or("negative_slope", LEAKY_RELU_SLOPE, Value::number)?;
        call.add(|graph, x| {
            let leak = graph.with_number(BinaryOp::Mul, x, slope)?;
            let is_positive = graph.with_number(BinaryOp::Gt, x, 0.0)?;
            graph.select(is_positive, x, leak)
        })
    }),
    def(&["pow"], &["input", "exponent"], |call| {
        call.infix(BinaryOp::Pow, "exponent")
    }),
    def(&["max"], PAIR, |call| {
        call.extremum(BinaryOp::Maximum, ReduceOp::Max)
    }),
    def(&["min"], PAIR, |call| {
        call.extremum(BinaryOp::Minimum, ReduceOp::Min)
    }),
    def(&["logical_and"], PAIR, |call| {
        call.with("other", |graph, a, b| {
            graph.logical(BinaryOp::Minimum, a, b)
        })
    }),
    def(&["logical_or"], PAIR, |call| {
        call.with("other", |graph, a, b| {
            graph.logical(BinaryOp::Maximum, a, b)
        })
    }),
    def(&["logical_not"], &["input"], |call| {
        call.add(|graph, x| graph.with_number(BinaryOp::Eq, x, 0.0))
    }),
    def(&["where"], &["condition", "input", "other"], |call| {
        let condition = call.tensor("condition")?;
        call.with("other", |graph, a, b| graph.select(condition, a, b))
    }),
    def(&["masked_fill"], &["input", "mask", "value"], |call| {
        let mask = call.tensor("mask")?;
        call.with("value", |graph, x, value| graph.select(mask, value, x))
    }),
    def(&["clamp", "clip"], &["input", "min", "max"], |call| {
        let min = call.optional_tensor("min")?;
        let max = call.optional_tensor("max")?;
        call.add(|graph, x| graph.clamp(x, min, max))
    }),
    def(&["cast", "to"], &["input", "dtype"], |call| {
        call.cast(call.get("dtype", Value::dtype)?)
    }),
    def(&["unrounded"], &["input"], |call| {
        call.add(Graph::unrounded)
    }),
    def(&["bool"], &["input"], |call| call.cast(Scalar::Bool)),
    def(&["half"], &["input"], |call| call.cast(Scalar::F16)),
    def(&["bfloat16"], &["input"], |call| call.cast(Scalar::Bf16)),
    def(&["float"], &["input"], |call| {
        match call.argument("input").map(|argument| &argument.value) {
            Some(Value::Text(text)) => text
                .parse()
                .map(Value::Float)
                .map_err(|_| "this is not a number")
                .at(&call.span),
            _ => call.cast(Scalar::F32),
        }
    }),
    def(&["mean"], REDUCTION, |call| call.reduce(Reduction::Mean)),
    def(&["logsumexp"], REDUCTION, |call| {
        call.reduce(Reduction::LogSumExp)
    }),
    def(
        &["var", "std"],
        &["input", "dim", "unbiased", "keepdim", "correction"],
        |call| {
            let unbiased = call.get_or("unbiased", true, Value::flag)?;
            let correction = call.get_or("correction", unbiased.into(), Value::number)?;
            call.reduce(if call.name == "std" {
                Reduction::Std { correction }
            } else {
                Reduction::Var { correction }
            })
        },
    ),
    def(&["softmax", "log_softmax"], &["input", "dim"], |call| {
        let dim = call.get("dim", Value::integer)?;
        let log = call.name == "log_softmax";
        call.add(|graph, x| graph.softmax(x, dim, log))
    }),
    def(
        &["rms_norm"],
        &["input", NORM_SHAPE, "weight", "eps"],
        |call| call.norm(false, RMS_NORM_EPS),
    ),
    def(
        &["layer_norm"],
        &["input", NORM_SHAPE, "weight", "bias", "eps"],
        |call| call.norm(true, LAYER_NORM_EPS),
    ),
    def(
        &["matmul", "mm", "bmm"],
        &["input", "other", "out_dtype"],
        |call| {
            let out_dtype = call.optional("out_dtype", Value::dtype)?;
            call.with("other", |graph, a, b| graph.matmul_to(a, b, out_dtype))
        },
    ),
    def(&["linear"], &["input", "weight", "bias"], |call| {
        let bias = call.optional_tensor("bias")?;
        call.with("weight", |graph, x, weight| graph.linear(x, weight, bias))
    }),
    def(&["reshape", "view"], &["input", "*shape"], |call| {
        let shape = call.get("shape", Value::sizes)?;
        call.add(|graph, x| graph.reshape(x, shape))
    }),
    def(&["expand", "broadcast_to"], &["input", "*size"], |call| {
        let shape = call.get("size", Value::sizes)?;
        call.add(|graph, x| graph.expand(x, shape))
    }),
    def(&["as_strided"], &["input", "size", "stride"], |call| {
        let shape = call.get("size", Value::sizes)?;
        let strides = call.get("stride", Value::sizes)?;
        call.add(|graph, x| graph.add_as_strided(x, shape, strides))
    }),
    def(&["narrow"], &["input", "dim", "start", "length"], |call| {
        let dim = call.get("dim", Value::integer)?;
        let start = call.get("start", Value::size)?;
        let length = call.get("length", Value::size)?;
        call.add(|graph, x| graph.narrow(x, dim, start, &length))
    }),
    def(&["permute"], &["input", "*dims"], |call| {
        let dims = call.get("dims", Value::integers)?;
        call.add(|graph, x| graph.permute(x, &dims))
    }),
    def(&["transpose"], &["input", "dim0", "dim1"], |call| {
        let a = call.get("dim0", Value::integer)?;
        let b = call.get("dim1", Value::integer)?;
        call.add(|graph, x| graph.transpose(x, a, b))
    }),
    def(&["t"], &["input"], |call| call.add(Graph::reverse_axes)),
    def(&["contiguous"], &["input"], |call| {
        call.add(Graph::contiguous)
    }),
    def(&["unsqueeze"], &["input", "dim"], |call| {
        call.along(Graph::unsqueeze)
    }),
    def(&["squeeze"], &["input", "dim"], |call| {
        call.along(Graph::squeeze)
    }),
    def(&["flatten"], &["input", "start_dim", "end_dim"], |call| {
        let start = call.get_or("start_dim", 0, Value::integer)?;
        let end = call.get_or("end_dim", -1, Value::integer)?;
        call.add(|graph, x| graph.flatten(x, start, end))
    }),
    def(
        &["slice_scatter"],
        &["input", "src", "dim", "start", "end"],
        |call| {
            let bounds = Bounds {
                start: call.optional("start", Value::size)?,
                stop: call.optional("end", Value::size)?,
            };
            let dim = call.get_or("dim", 0, Value::integer)?;
            call.with("src", |graph, x, value| {
                graph.slice_scatter(x, value, dim, bounds)
            })
        },
    ),
    def(&["cat", "concat"], &["tensors", "dim"], |call| {
        call.join(Graph::cat)
    }),
    def(&["stack"], &["tensors", "dim"], |call| {
        call.join(Graph::stack)
    }),
    def(&["chunk"], &["input", "chunks", "dim"], |call| {
        let chunks = call.get("chunks", Value::integer)?;
        call.parts(|graph, x, dim| graph.chunk(x, chunks, dim))
    }),
    def(&["split"], &["input", "sizes", "dim"], |call| {
        let sizes = call.get("sizes", Value::sizes)?;
        call.parts(|graph, x, dim| graph.split(x, &sizes, dim))
    }),
];

/// The names of every function.
fn names() -> impl Iterator<Item = &'static str> {
    let listed = FUNCTIONS
        .iter()
        .flat_map(|function| function.names.iter().copied());
    listed
        .chain(UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(ReduceOp::ALL.iter().map(|op| op.name()))
}

/// The arguments of the function that a method stands for: `a.where(c, b)` is `where(c, a, b)`.
pub(super) fn with_receiver<'t>(
    name: &str,
    mut receiver: Argument<'t>,
    mut others: Vec<Argument<'t>>,
) -> Vec<Argument<'t>> {
    let mut position = 0;
    if name == "where" {
        match others.first() {
            Some(Argument { keyword: None, .. }) => position = 1,
            _ => receiver.keyword = Some("input"),
        }
    }
    others.insert(position, receiver);
    others
}

/// Calls the function `name`. A registered one comes before a primitive.
pub(super) fn call<'a>(
    graph: &'a mut Graph,
    registry: &Registry,
    name: &'a str,
    span: Range<usize>,
    arguments: Vec<Argument<'a>>,
) -> Parsed<Value> {
    let mut call = Call {
        graph,
        name,
        span,
        arguments,
    };
    if let Some(value) = registry.call(&mut call)? {
        Ok(value)
    } else if let Some(Function { params, body, .. }) = FUNCTIONS
        .iter()
        .find(|function| function.names.contains(&name))
    {
        body(call.bind(params)?)
    } else if let Some(&op) = UnaryOp::ALL.iter().find(|op| op.name() == name) {
        call.bind(&["input"])?.add(|graph, x| graph.unary(op, x))
    } else if let Some(&op) = BinaryOp::ALL.iter().find(|op| op.name() == name) {
        call.bind(PAIR)?.infix(op, "other")
    } else if let Some(&op) = ReduceOp::ALL.iter().find(|op| op.name() == name) {
        call.bind(REDUCTION)?.reduce(Reduction::Fold(op))
    } else {
        Err(format!(
            "there is no function `{name}`{}",
            suggestion(name, names().chain(registry.names()))
        ))
        .at(&call.span)
    }
}

/// What several functions have in common.
impl Call<'_> {
    /// Adds an operation on `input`.
    fn add(&mut self, add: impl FnOnce(&mut Graph, NodeId) -> Typed) -> Parsed<Value> {
        let x = self.tensor("input")?;
        add(self.graph, x).map(Value::Tensor).at(&self.span)
    }

    /// Adds an operation on `input` and one more tensor.
    fn with(
        &mut self,
        param: &str,
        add: impl FnOnce(&mut Graph, NodeId, NodeId) -> Typed,
    ) -> Parsed<Value> {
        let other = self.tensor(param)?;
        self.add(|graph, x| add(graph, x, other))
    }

    /// Adds an operation on `input` and `dim`.
    fn along(&mut self, add: fn(&mut Graph, NodeId, i64) -> Typed) -> Parsed<Value> {
        let dim = self.get("dim", Value::integer)?;
        self.add(|graph, x| add(graph, x, dim))
    }

    fn infix(&mut self, op: BinaryOp, second: &str) -> Parsed<Value> {
        let [a, b] = ["input", second].map(|param| self.get(param, |value| Ok(value.clone())));
        a?.combine(Infix::Pointwise(op), &b?, self.graph)
            .at(&self.span)
    }

    /// `max` or `min`: of the whole of one tensor, or of two values.
    fn extremum(&mut self, pointwise: BinaryOp, whole: ReduceOp) -> Parsed<Value> {
        match ["input", "other"].map(|param| self.argument(param).map(|argument| &argument.value)) {
            [_, None] => self.reduce(Reduction::Fold(whole)),
            [Some(Value::Tensor(_)), Some(Value::Size(_))] => {
                let along = whole.name();
                let against = pointwise.name();
                Err(format!(
                    "write `{along}` to reduce along an axis, or `{against}` to compare"
                ))
                .at(&self.span)
            }
            _ => self.infix(pointwise, "other"),
        }
    }

    fn cast(&mut self, dtype: Scalar) -> Parsed<Value> {
        self.add(|graph, x| graph.cast(x, dtype))
    }

    fn reduce(&mut self, kind: Reduction) -> Parsed<Value> {
        let dims = self.get_or("dim", Vec::new(), Value::integers)?;
        let keepdim = self.get_or("keepdim", false, Value::flag)?;
        self.add(|graph, x| graph.reduce(kind, x, &dims, keepdim))
    }

    fn norm(&mut self, centred: bool, default_eps: f64) -> Parsed<Value> {
        let row = self.optional(NORM_SHAPE, Value::sizes)?;
        let eps = self.get_or("eps", default_eps, Value::number)?;
        let affine = Affine {
            weight: self.optional_tensor("weight")?,
            bias: self.optional_tensor("bias")?,
        };
        self.add(|graph, x| graph.norm(centred, x, row, affine, eps))
    }

    fn join(&mut self, add: fn(&mut Graph, &[NodeId], i64) -> Typed) -> Parsed<Value> {
        let tensor = |item: &Value| {
            if let Value::Tensor(id) = item {
                Ok(*id)
            } else {
                item.expected("a tensor")
            }
        };
        let parts: Vec<_> =
            self.get("tensors", |list| list.items().iter().map(tensor).collect())?;
        let dim = self.get_or("dim", 0, Value::integer)?;
        add(self.graph, &parts, dim)
            .map(Value::Tensor)
            .at(&self.span)
    }

    /// Adds an operation that cuts `input` along `dim`.
    fn parts(
        &mut self,
        add: impl FnOnce(&mut Graph, NodeId, i64) -> Typed<Vec<NodeId>>,
    ) -> Parsed<Value> {
        let x = self.tensor("input")?;
        let dim = self.get_or("dim", 0, Value::integer)?;
        let parts = add(self.graph, x, dim).at(&self.span)?;
        Ok(Value::List(parts.into_iter().map(Value::Tensor).collect()))
    }
}

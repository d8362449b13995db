//! The functions of a `.graph` file, with PyTorch's parameters. `x.f(y)` is `f(x, y)`, except for `where`.

use std::ops::Range;

use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, ReduceOp, UnaryOp};
use smallvec::SmallVec;

use super::value::{Infix, Value};
use super::{At, Parsed, Registry, suggestion};
use crate::graph::{Graph, NodeId, Reduction, Typed};
use crate::size::Size;

pub(super) struct Argument<'t> {
    pub keyword: Option<&'t str>,
    pub value: Value,
    pub span: Range<usize>,
}

/// Its names, its parameters and its body. A last parameter marked `*` takes the remaining arguments.
type Function = (
    &'static [&'static str],
    &'static [&'static str],
    fn(&mut Call<'_>) -> Parsed<Value>,
);

const REDUCTION: &[&str] = &["input", "dim", "keepdim"];
const PAIR: &[&str] = &["input", "other"];
const NORM_SHAPE: &str = "normalized_shape";

const FUNCTIONS: &[Function] = &[
    (&["gelu"], &["input", "approximate"], |call| {
        let op = call.get_or("approximate", UnaryOp::Gelu, |value| match value {
            Value::Text(text) if &**text == "none" => Ok(UnaryOp::Gelu),
            Value::Text(text) if &**text == "tanh" => Ok(UnaryOp::GeluTanh),
            _ => value.expected(r#""none" or "tanh""#),
        })?;
        call.add(|graph, x| graph.unary(op, x))
    }),
    (&["square"], &["input"], |call| {
        call.add(|graph, x| graph.binary(BinaryOp::Mul, x, x))
    }),
    (&["leaky_relu"], &["input", "negative_slope"], |call| {
        let slope = call.get_or("negative_slope", 0.01, Value::number)?;
        call.add(|graph, x| {
            let leak = graph.with_number(BinaryOp::Mul, x, slope)?;
            let is_positive = graph.with_number(BinaryOp::Gt, x, 0.0)?;
            graph.select(is_positive, x, leak)
        })
    }),
    (&["pow"], &["input", "exponent"], |call| {
        call.infix(BinaryOp::Pow, "exponent")
    }),
    (&["max"], PAIR, |call| {
        call.extremum(BinaryOp::Maximum, ReduceOp::Max)
    }),
    (&["min"], PAIR, |call| {
        call.extremum(BinaryOp::Minimum, ReduceOp::Min)
    }),
    (&["logical_and"], PAIR, |call| {
        call.with("other", |graph, a, b| {
            graph.logical(BinaryOp::Minimum, a, b)
        })
    }),
    (&["logical_or"], PAIR, |call| {
        call.with("other", |graph, a, b| {
            graph.logical(BinaryOp::Maximum, a, b)
        })
    }),
    (&["logical_not"], &["input"], |call| {
        call.add(|graph, x| graph.with_number(BinaryOp::Eq, x, 0.0))
    }),
    (&["where"], &["condition", "input", "other"], |call| {
        let condition = call.tensor("condition")?;
        call.with("other", |graph, a, b| graph.select(condition, a, b))
    }),
    (&["masked_fill"], &["input", "mask", "value"], |call| {
        let mask = call.tensor("mask")?;
        call.with("value", |graph, x, value| graph.select(mask, value, x))
    }),
    (&["clamp", "clip"], &["input", "min", "max"], |call| {
        let (min, max) = (call.optional_tensor("min")?, call.optional_tensor("max")?);
        call.add(|graph, x| graph.clamp(x, min, max))
    }),
    (&["cast", "to"], &["input", "dtype"], |call| {
        call.cast(call.get("dtype", Value::dtype)?)
    }),
    (&["unrounded"], &["input"], |call| {
        call.add(Graph::unrounded)
    }),
    (&["bool"], &["input"], |call| call.cast(Scalar::Bool)),
    (&["half"], &["input"], |call| call.cast(Scalar::F16)),
    (&["bfloat16"], &["input"], |call| call.cast(Scalar::Bf16)),
    (&["float"], &["input"], |call| {
        match call.argument("input").map(|argument| &argument.value) {
            Some(Value::Text(text)) => text
                .parse()
                .map(Value::Float)
                .map_err(|_| "this is not a number")
                .at(&call.span),
            _ => call.cast(Scalar::F32),
        }
    }),
    (&["mean"], REDUCTION, |call| call.reduce(Reduction::Mean)),
    (&["logsumexp"], REDUCTION, |call| {
        call.reduce(Reduction::LogSumExp)
    }),
    (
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
    (&["softmax", "log_softmax"], &["input", "dim"], |call| {
        let (dim, log) = (call.get("dim", Value::integer)?, call.name == "log_softmax");
        call.add(|graph, x| graph.softmax(x, dim, log))
    }),
    (
        &["rms_norm"],
        &["input", NORM_SHAPE, "weight", "eps"],
        |call| call.norm(false, f32::EPSILON.into()),
    ),
    (
        &["layer_norm"],
        &["input", NORM_SHAPE, "weight", "bias", "eps"],
        |call| call.norm(true, 1e-5),
    ),
    (
        &["matmul", "mm", "bmm"],
        &["input", "other", "out_dtype"],
        |call| {
            let out_dtype = call.optional("out_dtype", Value::dtype)?;
            call.with("other", |graph, a, b| graph.matmul_to(a, b, out_dtype))
        },
    ),
    (&["linear"], &["input", "weight", "bias"], |call| {
        let bias = call.optional_tensor("bias")?;
        call.with("weight", |graph, x, weight| graph.linear(x, weight, bias))
    }),
    (&["reshape", "view"], &["input", "*shape"], |call| {
        let shape = call.get("shape", sizes)?;
        call.add(|graph, x| graph.reshape(x, shape))
    }),
    (&["expand", "broadcast_to"], &["input", "*size"], |call| {
        let shape = call.get("size", sizes)?;
        call.add(|graph, x| graph.expand(x, shape))
    }),
    (&["as_strided"], &["input", "size", "stride"], |call| {
        let (shape, strides) = (call.get("size", sizes)?, call.get("stride", sizes)?);
        call.add(|graph, x| graph.strided(x, shape, strides))
    }),
    (&["narrow"], &["input", "dim", "start", "length"], |call| {
        let dim = call.get("dim", Value::integer)?;
        let start = call.get("start", Value::size)?;
        let length = call.get("length", Value::size)?;
        call.add(|graph, x| graph.narrow(x, dim, start, &length))
    }),
    (&["permute"], &["input", "*dims"], |call| {
        let dims = call.get("dims", integers)?;
        call.add(|graph, x| graph.permute(x, &dims))
    }),
    (&["transpose"], &["input", "dim0", "dim1"], |call| {
        let (a, b) = (
            call.get("dim0", Value::integer)?,
            call.get("dim1", Value::integer)?,
        );
        call.add(|graph, x| graph.transpose(x, a, b))
    }),
    (&["t"], &["input"], |call| call.add(Graph::reverse_axes)),
    (&["contiguous"], &["input"], |call| {
        call.add(Graph::contiguous)
    }),
    (&["unsqueeze"], &["input", "dim"], |call| {
        call.along(Graph::unsqueeze)
    }),
    (&["squeeze"], &["input", "dim"], |call| {
        call.along(Graph::squeeze)
    }),
    (&["flatten"], &["input", "start_dim", "end_dim"], |call| {
        let start = call.get_or("start_dim", 0, Value::integer)?;
        let end = call.get_or("end_dim", -1, Value::integer)?;
        call.add(|graph, x| graph.flatten(x, start, end))
    }),
    (
        &["slice_scatter"],
        &["input", "src", "dim", "start", "end"],
        |call| {
            let bounds = [
                call.optional("start", Value::size)?,
                call.optional("end", Value::size)?,
            ];
            let dim = call.get_or("dim", 0, Value::integer)?;
            call.with("src", |graph, x, value| {
                graph.slice_scatter(x, value, dim, bounds)
            })
        },
    ),
    (&["cat", "concat"], &["tensors", "dim"], |call| {
        call.join(Graph::cat)
    }),
    (&["stack"], &["tensors", "dim"], |call| {
        call.join(Graph::stack)
    }),
    (&["chunk"], &["input", "chunks", "dim"], |call| {
        let chunks = call.get("chunks", Value::integer)?;
        call.parts(|graph, x, dim| graph.chunk(x, chunks, dim))
    }),
    (&["split"], &["input", "sizes", "dim"], |call| {
        let sizes = call.get("sizes", sizes)?;
        call.parts(|graph, x, dim| graph.split(x, &sizes, dim))
    }),
];

/// The names of every function.
fn names() -> impl Iterator<Item = &'static str> {
    let listed = FUNCTIONS
        .iter()
        .flat_map(|function| function.0.iter().copied());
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
    } else if let Some((_, params, body)) =
        FUNCTIONS.iter().find(|function| function.0.contains(&name))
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

pub(super) fn sizes(value: &Value) -> Typed<Vec<Size>> {
    value.items().iter().map(Value::size).collect()
}

pub(super) fn integers(value: &Value) -> Typed<Vec<i64>> {
    value.items().iter().map(Value::integer).collect()
}

pub(super) struct Call<'a> {
    pub graph: &'a mut Graph,
    pub name: &'a str,
    pub span: Range<usize>,
    arguments: Vec<Argument<'a>>,
}

impl Call<'_> {
    /// Gives every argument its parameter's name.
    pub fn bind(&mut self, params: &[&'static str]) -> Parsed<&mut Self> {
        let positional = self
            .arguments
            .iter()
            .take_while(|argument| argument.keyword.is_none())
            .count();
        if params.last().is_some_and(|last| last.starts_with('*')) && positional > params.len() {
            let last = params.len() - 1;
            let rest: Vec<_> = self.arguments.drain(last..positional).collect();
            let span = rest[0].span.start..rest[rest.len() - 1].span.end;
            let value =
                Value::list(rest.into_iter().map(|argument| argument.value).collect()).at(&span)?;
            self.arguments.insert(
                last,
                Argument {
                    keyword: None,
                    value,
                    span,
                },
            );
        }
        let params: SmallVec<[_; 8]> = params
            .iter()
            .map(|param| param.trim_start_matches('*'))
            .collect();
        // A norm's weight already tells its shape, so that parameter may be left out.
        let has_shape = self
            .arguments
            .get(1)
            .is_some_and(|it| matches!(it.value, Value::List(_) | Value::Size(_)));
        let mut unnamed = params
            .iter()
            .filter(|&&param| param != NORM_SHAPE || has_shape);

        let signature = || format!("{}({})", self.name, params.join(", "));
        let mut bound = SmallVec::<[_; 8]>::new();
        for (index, argument) in self.arguments.iter_mut().enumerate() {
            let param = match argument.keyword {
                Some(keyword) => params
                    .iter()
                    .find(|&&param| param == keyword)
                    .ok_or_else(|| format!("`{}` has no parameter `{keyword}`", signature())),
                None if index >= positional => {
                    Err("an argument without a name cannot follow a named one".into())
                }
                None => unnamed
                    .next()
                    .ok_or_else(|| format!("too many arguments for `{}`", signature())),
            };
            let param = *param.at(&argument.span)?;
            if bound.contains(&param) {
                return Err(format!("`{param}` is given twice")).at(&argument.span);
            }
            bound.push(param);
            argument.keyword = Some(param);
        }
        Ok(self)
    }

    pub fn argument(&self, param: &str) -> Option<&Argument<'_>> {
        self.arguments
            .iter()
            .find(|it| it.keyword == Some(param) && !matches!(it.value, Value::None))
    }

    fn optional<T>(
        &self,
        param: &str,
        convert: impl FnOnce(&Value) -> Typed<T>,
    ) -> Parsed<Option<T>> {
        self.argument(param)
            .map(|argument| convert(&argument.value).at(&argument.span))
            .transpose()
    }

    pub fn get<T>(&self, param: &str, convert: impl FnOnce(&Value) -> Typed<T>) -> Parsed<T> {
        self.optional(param, convert)?
            .ok_or_else(|| format!("`{}` needs `{param}`", self.name))
            .at(&self.span)
    }

    fn get_or<T>(
        &self,
        param: &str,
        default: T,
        convert: impl FnOnce(&Value) -> Typed<T>,
    ) -> Parsed<T> {
        Ok(self.optional(param, convert)?.unwrap_or(default))
    }

    pub fn tensor(&mut self, param: &str) -> Parsed<NodeId> {
        let value = self.get(param, |value| Ok(value.clone()))?;
        let span = self
            .argument(param)
            .map_or(&self.span, |argument| &argument.span)
            .clone();
        value.tensor(self.graph).at(&span)
    }

    fn optional_tensor(&mut self, param: &str) -> Parsed<Option<NodeId>> {
        self.argument(param)
            .is_some()
            .then(|| self.tensor(param))
            .transpose()
    }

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

    fn along(&mut self, add: fn(&mut Graph, NodeId, i64) -> Typed) -> Parsed<Value> {
        let dim = self.get("dim", Value::integer)?;
        self.add(|graph, x| add(graph, x, dim))
    }

    fn infix(&mut self, op: BinaryOp, second: &str) -> Parsed<Value> {
        let [a, b] = ["input", second].map(|param| self.get(param, |value| Ok(value.clone())));
        a?.combine(Infix::Pointwise(op), &b?, self.graph)
            .at(&self.span)
    }

    fn extremum(&mut self, pointwise: BinaryOp, whole: ReduceOp) -> Parsed<Value> {
        match ["input", "other"].map(|param| self.argument(param).map(|argument| &argument.value)) {
            [_, None] => self.reduce(Reduction::Fold(whole)),
            [Some(Value::Tensor(_)), Some(Value::Size(_))] => {
                let (along, against) = (whole.name(), pointwise.name());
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
        let dims = self.get_or("dim", Vec::new(), integers)?;
        let keepdim = self.get_or("keepdim", false, Value::flag)?;
        self.add(|graph, x| graph.reduce(kind, x, &dims, keepdim))
    }

    fn norm(&mut self, centred: bool, default_eps: f64) -> Parsed<Value> {
        let (row, eps) = (
            self.optional(NORM_SHAPE, sizes)?,
            self.get_or("eps", default_eps, Value::number)?,
        );
        let affine = [
            self.optional_tensor("weight")?,
            self.optional_tensor("bias")?,
        ];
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

    fn parts(
        &mut self,
        add: impl FnOnce(&mut Graph, NodeId, i64) -> Typed<Vec<NodeId>>,
    ) -> Parsed<Value> {
        let (x, dim) = (
            self.tensor("input")?,
            self.get_or("dim", 0, Value::integer)?,
        );
        let parts = add(self.graph, x, dim).at(&self.span)?;
        Ok(Value::List(parts.into_iter().map(Value::Tensor).collect()))
    }
}

//! The functions that `.graph` files can call beside the primitives.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use rocke_arch::Scalar;

use super::call::Call;
use super::value::Value;
use super::{At, Diagnostic, Parsed};
use crate::graph::{Graph, NodeId, Operation, Typed};
use crate::size::Size;
use crate::tensor::TensorType;

type Body = dyn Fn(&mut Arguments<'_, '_>) -> Parsed<Vec<NodeId>> + Send + Sync;

/// Names [`Operation`]s for [`Graph::parse_with`].
#[derive(Clone)]
pub struct Registry(IndexMap<&'static str, Function>);

#[derive(Clone)]
struct Function {
    params: &'static [&'static str],
    body: Arc<Body>,
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}

impl Registry {
    /// One with no function at all.
    pub(crate) fn empty() -> Self {
        Self(IndexMap::new())
    }

    /// Adds a function, in place of any other of that name. `body` reads its arguments and gives
    /// its results.
    pub fn register<F>(&mut self, name: &'static str, params: &'static [&'static str], body: F)
    where
        F: Fn(&mut Arguments<'_, '_>) -> Result<Vec<NodeId>, Diagnostic> + Send + Sync + 'static,
    {
        let body = Arc::new(body);
        self.0.insert(name, Function { params, body });
    }

    /// The names of its functions.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    /// Makes the call, if the function is one of these.
    pub(super) fn call(&self, call: &mut Call<'_>) -> Parsed<Option<Value>> {
        let Some(Function { params, body }) = self.0.get(call.name) else {
            return Ok(None);
        };
        let results = body(&mut Arguments(call.bind(params)?))?;
        Ok(Some(match results[..] {
            [only] => Value::Tensor(only),
            ref several => Value::List(several.iter().copied().map(Value::Tensor).collect()),
        }))
    }
}

/// One call of a registered function.
pub struct Arguments<'c, 'a>(&'c mut Call<'a>);

/// What an argument can be read as: a tensor's [`NodeId`], a number, a flag, a text, a type, a size
/// or a list.
pub trait FromArgument: Sized {
    /// Reads the argument for `param`, which must be there.
    fn read(arguments: &mut Arguments<'_, '_>, param: &str) -> Result<Self, Diagnostic>;
}

impl FromArgument for NodeId {
    fn read(arguments: &mut Arguments<'_, '_>, param: &str) -> Parsed<Self> {
        arguments.0.tensor(param)
    }
}

macro_rules! from_argument {
    ($($ty:ty: $convert:expr,)*) => {$(
        impl FromArgument for $ty {
            fn read(arguments: &mut Arguments<'_, '_>, param: &str) -> Parsed<Self> {
                arguments.0.get(param, $convert)
            }
        }
    )*};
}

from_argument! {
    i64: Value::integer,
    f64: Value::number,
    bool: Value::flag,
    Scalar: Value::dtype,
    Size: Value::size,
    Vec<i64>: Value::integers,
    Vec<Size>: Value::sizes,
    String: Value::text,
}

impl Arguments<'_, '_> {
    /// An argument that must be given.
    pub fn get<T: FromArgument>(&mut self, param: &str) -> Result<T, Diagnostic> {
        T::read(self, param)
    }

    /// An argument that may be left out, or be `none`.
    pub fn optional<T: FromArgument>(&mut self, param: &str) -> Result<Option<T>, Diagnostic> {
        self.0
            .argument(param)
            .is_some()
            .then(|| self.get(param))
            .transpose()
    }

    /// An argument with a default.
    pub fn get_or<T: FromArgument>(&mut self, param: &str, default: T) -> Result<T, Diagnostic> {
        Ok(self.optional(param)?.unwrap_or(default))
    }

    /// The type of a tensor.
    pub fn ty(&self, tensor: NodeId) -> &TensorType {
        self.0.graph.ty(tensor)
    }

    /// Adds an operation to the graph, and gives its results.
    pub fn apply(
        &mut self,
        operation: impl Operation,
        operands: &[NodeId],
    ) -> Result<Vec<NodeId>, Diagnostic> {
        self.build(|graph| graph.apply(Arc::new(operation), operands))
    }

    /// Fails, with the call underlined.
    pub fn refuse<T>(&self, message: impl Into<String>) -> Result<T, Diagnostic> {
        Err(message).at(&self.0.span)
    }

    /// Adds any nodes to the graph.
    pub(crate) fn build<T>(&mut self, add: impl FnOnce(&mut Graph) -> Typed<T>) -> Parsed<T> {
        add(self.0.graph).at(&self.0.span)
    }
}

//! One call of a function: binding its arguments to parameters as Python does, and reading them.

use std::ops::Range;

use smallvec::SmallVec;

use super::value::Value;
use super::{At, Parsed};
use crate::graph::{Graph, NodeId, Typed};

/// The one parameter that may be left out before other positional ones: a norm's weight already
/// tells its shape.
pub(super) const NORM_SHAPE: &str = "normalized_shape";

pub(super) struct Argument<'t> {
    pub keyword: Option<&'t str>,
    pub value: Value,
    pub span: Range<usize>,
}

pub(super) struct Call<'a> {
    pub graph: &'a mut Graph,
    pub name: &'a str,
    pub span: Range<usize>,
    pub arguments: Vec<Argument<'a>>,
}

impl Call<'_> {
    fn positional_count(&self) -> usize {
        let arguments = self.arguments.iter();
        arguments.take_while(|it| it.keyword.is_none()).count()
    }

    /// Makes one list of the positional arguments in `range`, as for Python's `*args`.
    fn pack_variadic(&mut self, range: Range<usize>) -> Parsed<()> {
        let position = range.start;
        let rest: Vec<_> = self.arguments.drain(range).collect();
        let span = rest[0].span.start..rest[rest.len() - 1].span.end;
        let value = Value::list(rest.into_iter().map(|it| it.value).collect()).at(&span)?;
        let packed = Argument {
            keyword: None,
            value,
            span,
        };
        self.arguments.insert(position, packed);
        Ok(())
    }

    /// Gives every argument its parameter's name. A last parameter marked `*` is variadic.
    pub fn bind(&mut self, params: &[&'static str]) -> Parsed<&mut Self> {
        let positional = self.positional_count();
        if params.last().is_some_and(|last| last.starts_with('*')) && positional > params.len() {
            self.pack_variadic(params.len() - 1..positional)?;
        }
        let params: SmallVec<[_; 8]> = params
            .iter()
            .map(|param| param.trim_start_matches('*'))
            .collect();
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

    pub fn optional<T>(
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

    pub fn get_or<T>(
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

    pub fn optional_tensor(&mut self, param: &str) -> Parsed<Option<NodeId>> {
        self.argument(param)
            .is_some()
            .then(|| self.tensor(param))
            .transpose()
    }
}

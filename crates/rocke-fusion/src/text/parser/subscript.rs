//! Indexing: what stands between the brackets of `x[...]`.

use super::Parser;
use crate::graph::{Bounds, Typed};
use crate::size::Size;
use crate::text::Parsed;
use crate::text::value::Value;

/// One part of `x[...]`.
pub(super) enum Subscript {
    Index(Size),
    Slice { bounds: Bounds, step: i64 },
    NewAxis,
    Ellipsis,
}

impl Parser<'_> {
    pub(super) fn subscript(&mut self) -> Parsed<Subscript> {
        if self.eat("...") {
            return Ok(Subscript::Ellipsis);
        }
        if self.eat("None") || self.eat("none") {
            return Ok(Subscript::NewAxis);
        }
        let start = self.optional(Value::size)?;
        if !self.eat(":") {
            return start.map_or_else(
                || self.unexpected("an index or a slice"),
                |at| Ok(Subscript::Index(at)),
            );
        }
        let stop = self.optional(Value::size)?;
        let step = if self.eat(":") {
            self.optional(Value::integer)?
        } else {
            None
        };
        Ok(Subscript::Slice {
            bounds: Bounds { start, stop },
            step: step.unwrap_or(1),
        })
    }

    /// One of the three parts of a slice.
    fn optional<T>(&mut self, convert: fn(&Value) -> Typed<T>) -> Parsed<Option<T>> {
        (!matches!(self.text(), ":" | "," | "]"))
            .then(|| self.expression_as(convert))
            .transpose()
    }

    pub(super) fn subscripted(
        &mut self,
        value: &Value,
        subscripts: Vec<Subscript>,
    ) -> Typed<Value> {
        if let (Value::List(items), [Subscript::Index(index)]) = (value, &subscripts[..]) {
            let count = items.len() as i64;
            let index = index
                .known()
                .filter(|index| (-count..count).contains(index));
            let item = index.map(|index| items[index.rem_euclid(count) as usize].clone());
            return item.ok_or_else(|| format!("this index is outside a list of {count}"));
        }
        let &Value::Tensor(mut x) = value else {
            return value.expected("a tensor");
        };
        let used = subscripts
            .iter()
            .filter(|it| matches!(it, Subscript::Index(_) | Subscript::Slice { .. }))
            .count();
        let ty = self.graph.ty(x);
        let spare = ty
            .shape
            .len()
            .checked_sub(used)
            .ok_or_else(|| format!("{ty} has fewer than {used} axes"))?;
        // The axes that `...` stands for, until it is met.
        let mut spare = Some(spare as i64);
        let mut dim = 0;
        for subscript in subscripts {
            match subscript {
                Subscript::Index(index) => x = self.graph.index(x, dim, index)?,
                Subscript::Slice { bounds, step } => {
                    x = self.graph.slice(x, dim, bounds, step)?;
                    dim += 1;
                }
                Subscript::NewAxis => {
                    x = self.graph.unsqueeze(x, dim)?;
                    dim += 1;
                }
                Subscript::Ellipsis => dim += spare.take().ok_or("there can be only one `...`")?,
            }
        }
        Ok(Value::Tensor(x))
    }
}

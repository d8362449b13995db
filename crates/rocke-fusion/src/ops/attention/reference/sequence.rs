//! Where one sequence's queries and keys are stored.
//!
//! ```text
//!            batch axis                            position axis
//! dense      b                                     i
//! varlen     0                                     offsets[b] + i
//! paged      page_table[b, i / page_size]          i % page_size
//! ```

use std::ops::Range;

use crate::Size;
use crate::graph::Typed;
use crate::operation::Given;
use crate::ops::attention::{AttentionOp, BATCH, K, POSITION, Q};

/// The place of a query or a key in its tensor.
#[derive(Clone, Copy, Default)]
pub(super) struct Token {
    /// In a paged cache, the page.
    pub batch: usize,
    pub position: usize,
}

pub(super) struct Sequence {
    /// Its number in the batch.
    pub batch: usize,
    pub queries: Vec<Token>,
    pub keys: Vec<Token>,
    /// How many of the first keys the sliding window hides from every query. They are never read.
    pub hidden_keys: usize,
}

impl Sequence {
    /// Fails for an offset, a length or a page that is out of range.
    pub fn find(op: &AttentionOp, given: &Given<'_>, batch: usize) -> Typed<Self> {
        let finder = Finder { op, given, batch };
        let queries = finder.queries()?;
        let keys = finder.keys(queries.len())?;
        if op.has("query_offsets") {
            finder.check_length("queries", queries.len(), &op.max_queries)?;
        }
        finder.check_length("keys", keys.len(), &op.max_keys)?;
        Ok(Sequence {
            batch,
            hidden_keys: finder.hidden_keys(queries.len(), keys.len()),
            queries,
            keys,
        })
    }
}

struct Finder<'a> {
    op: &'a AttentionOp,
    given: &'a Given<'a>,
    batch: usize,
}

impl Finder<'_> {
    fn queries(&self) -> Typed<Vec<Token>> {
        let positions = self.given.operands[Q].shape[POSITION];
        if self.op.has("query_offsets") {
            return self.varlen("query_offsets", positions);
        }
        Ok(tokens(self.batch, 0..positions))
    }

    fn keys(&self, queries: usize) -> Typed<Vec<Token>> {
        let shape = &self.given.operands[K].shape;
        if self.op.has("key_offsets") {
            return self.varlen("key_offsets", shape[POSITION]);
        }
        let table = self.op.operand(self.given.operands, "page_table");
        let capacity = shape[POSITION] * table.map_or(1, |table| table.shape[1]);
        let length = if self.op.has("key_lengths") {
            self.read("key_lengths", &[self.batch], 0..capacity + 1)?
        } else {
            capacity
        };
        if table.is_none() {
            return Ok(tokens(self.batch, 0..length));
        }

        let pages = shape[BATCH];
        let page_size = shape[POSITION];
        let hidden = self.hidden_keys(queries, length);
        let paged = |key: usize| {
            if key < hidden {
                // Its page may have been freed, so the table may hold anything.
                return Ok(Token::default());
            }
            Ok(Token {
                batch: self.read("page_table", &[self.batch, key / page_size], 0..pages)?,
                position: key % page_size,
            })
        };
        (0..length).map(paged).collect()
    }

    fn varlen(&self, offsets: &str, total: usize) -> Typed<Vec<Token>> {
        let start = self.read(offsets, &[self.batch], 0..total + 1)?;
        let end = self.read(offsets, &[self.batch + 1], start..total + 1)?;
        Ok(tokens(0, start..end))
    }

    fn hidden_keys(&self, queries: usize, keys: usize) -> usize {
        match self.op.window().before {
            Some(before) => keys.saturating_sub(queries).saturating_sub(before as usize),
            None => 0,
        }
    }

    /// An element of an integer operand, which must lie in `range`.
    fn read(&self, name: &str, at: &[usize], range: Range<usize>) -> Typed<usize> {
        let operand = self.op.operand(self.given.operands, name);
        let value = operand.expect("it was found before").at(at).value;
        if !(range.start as f64..range.end as f64).contains(&value) {
            return Err(format!("`{name}{at:?}` is {value}, outside {range:?}"));
        }
        Ok(value as usize)
    }

    fn check_length(&self, what: &str, length: usize, limit: &Option<Size>) -> Typed<()> {
        match limit {
            Some(limit) if length as u64 > limit.count(self.given.sizes) => Err(format!(
                "sequence {} has {length} {what}, which is over `max_{what}`",
                self.batch
            )),
            _ => Ok(()),
        }
    }
}

fn tokens(batch: usize, positions: Range<usize>) -> Vec<Token> {
    positions
        .map(|position| Token { batch, position })
        .collect()
}

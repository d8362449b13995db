//! Where a pipeline's steps start: the current one, and those ahead whose tiles are on their way.

use std::ops::Range;

use rocke_ir::Val;
use rocke_ir::typed::Carry;

type Hook<'k> = Option<Box<dyn Fn(Val<'k>) -> Val<'k> + 'k>>;

pub(super) struct Steps<'k> {
    pub depths: Range<Val<'k>>,
    /// The depth of each.
    pub len: u32,
    pub next_wanted: Hook<'k>,
    pub look_ahead: Hook<'k>,
}

#[derive(Clone, Copy)]
pub(super) struct Step<'k> {
    pub start: Val<'k>,
    /// What the look-ahead gave for it.
    pub entry: Option<Val<'k>>,
}
rocke_ir::carry!(Step<'k> { start, entry });

/// What a loop carries to know its steps.
#[derive(Clone)]
pub(super) enum Cursor<'k> {
    /// They are evenly spaced from this start.
    Even(Val<'k>),
    /// They are evenly spaced, and the one that is `lead` ahead starts this far past the end. The
    /// sign alone then tells whether its loads exist.
    FromEnd { past: Val<'k>, lead: u32 },
    /// Each has been worked out.
    Queue(Vec<Step<'k>>),
}

impl<'k> Steps<'k> {
    pub fn new(depths: Range<Val<'k>>, len: u32) -> Self {
        Steps {
            depths,
            len,
            next_wanted: None,
            look_ahead: None,
        }
    }

    /// The cursor before the loop, which knows the first `count` steps.
    pub fn first(&self, count: u32) -> Cursor<'k> {
        if self.next_wanted.is_none() && self.look_ahead.is_none() {
            return Cursor::Even(self.depths.start);
        }
        let mut cursor = Cursor::Queue(vec![self.from(self.depths.start)]);
        (1..count).for_each(|_| self.extend(&mut cursor));
        cursor
    }

    /// A step that is like any in the loop.
    pub fn any(&self) -> Step<'k> {
        self.from(self.depths.start + self.len)
    }

    /// The same steps, counted from the end if they are evenly spaced.
    pub fn counted_from_end(&self, cursor: &Cursor<'k>, lead: u32) -> Cursor<'k> {
        match cursor {
            &Cursor::Even(start) => Cursor::FromEnd {
                past: start + lead * self.len - self.depths.end,
                lead,
            },
            _ => cursor.clone(),
        }
    }

    /// The step that comes `ahead` steps after the current one.
    pub fn at(&self, cursor: &Cursor<'k>, ahead: u32) -> Step<'k> {
        let start = match *cursor {
            Cursor::Even(start) => start + ahead * self.len,
            Cursor::FromEnd { past, lead } => self.depths.end + past - (lead - ahead) * self.len,
            Cursor::Queue(ref queue) => return queue[ahead as usize],
        };
        Step { start, entry: None }
    }

    /// Works out one more step.
    pub fn extend(&self, cursor: &mut Cursor<'k>) {
        if let Cursor::Queue(queue) = cursor {
            queue.push(self.from(queue[queue.len() - 1].start + self.len));
        }
    }

    /// Makes the next step the current one.
    pub fn advance(&self, cursor: &mut Cursor<'k>) {
        match cursor {
            Cursor::Even(counter) | Cursor::FromEnd { past: counter, .. } => {
                *counter = *counter + self.len
            }
            Cursor::Queue(queue) => _ = queue.remove(0),
        }
    }

    /// Whether the current step starts before the end.
    pub fn has_more(&self, cursor: &Cursor<'k>) -> Val<'k> {
        match *cursor {
            Cursor::FromEnd { past, lead } => past.lt(lead * self.len),
            _ => self.at(cursor, 0).start.lt(self.depths.end),
        }
    }

    fn from(&self, start: Val<'k>) -> Step<'k> {
        let start = self
            .next_wanted
            .as_ref()
            .map_or(start, |next_wanted| next_wanted(start));
        Step {
            start,
            entry: self.look_ahead.as_ref().map(|look_ahead| look_ahead(start)),
        }
    }
}

impl<'k> Carry<'k> for Cursor<'k> {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>)) {
        match self {
            Cursor::Even(counter) | Cursor::FromEnd { past: counter, .. } => visit(counter),
            Cursor::Queue(queue) => queue.visit(visit),
        }
    }
}

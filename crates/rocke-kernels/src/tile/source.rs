//! Where the operands of a [`Tiling`](super::Tiling)'s main loop come from.

use rocke_arch::Scalar;
use rocke_ir::{CacheHint, Type, Val};

use super::{Coords, GlobalTile};

/// An element that a thread wants of an operand, whose tile is `rows x K` whichever side it is on.
#[derive(Clone, Copy)]
pub struct Place<'k> {
    /// The thread's part of the row and the column in this step's tile. It has no bit in common with `offset`.
    pub origin: [Val<'k>; 2],
    /// The part that is the same in every thread.
    pub offset: Coords,
    /// What [`Source::look_up`] gave for the first row of the block.
    pub entry: Val<'k>,
    /// Where along K this step starts. The loop runs ahead, so it may be past `end`.
    pub start: Val<'k>,
    /// Where along K the loop ends. From there on, elements must be zeros.
    pub end: Val<'k>,
}

impl<'k> Place<'k> {
    /// The row in the tile, as an i32.
    pub fn row(&self) -> Val<'k> {
        self.origin[0] + self.offset[0]
    }

    /// The position along the whole of K.
    pub fn depth(&self) -> Val<'k> {
        self.start + (self.origin[1] + self.offset[1]).to_unsigned(self.start.ty().elem())
    }

    /// How much of K is left from the start of this step, as an i32.
    pub fn left(&self) -> Val<'k> {
        clipped(self.end - self.start)
    }

    /// The place that is so many rows and columns further.
    pub fn moved(&self, [down, across]: Coords) -> Place<'k> {
        Place {
            offset: [self.offset[0] + down, self.offset[1] + across],
            ..*self
        }
    }
}

/// A count as an i32, which is all that a tile needs to know of a greater one.
pub(crate) fn clipped(count: Val<'_>) -> Val<'_> {
    if count.ty() == Type::I32 {
        count
    } else {
        count.min(i32::MAX).to(Scalar::I32)
    }
}

/// One operand. Each thread fetches a few small blocks of it for each step along K.
///
/// For one that is only somewhere unusual, use [`Stored`]. Implement this to compute the elements as well.
pub trait Source<'k> {
    /// Whether neighbouring threads should go along the rows (0) or along K (1).
    fn axis(&self) -> usize;

    /// The best shape for a block of at most `most` elements, where `run` of them fill sixteen bytes of LDS.
    fn block(&self, run: u32, most: u32) -> Coords {
        block_of([run, 1][self.axis()], run, most)
    }

    /// Runs before the loop, for loads that depend only on a row of the tile.
    fn look_up(&self, row: Val<'k>) -> Val<'k> {
        row
    }

    /// Starts the loads of a block. Nothing here may use what they give.
    fn load(&self, at: &Place<'k>, block: Coords) -> Vec<Val<'k>>;

    /// The rows of that block, a step later, each as a vector of the tiling's element type.
    fn rows(&self, at: &Place<'k>, block: Coords, loaded: &[Val<'k>]) -> Vec<Val<'k>>;

    /// The same source, if its elements are in memory just as they are multiplied.
    fn as_stored(&self) -> Option<&Stored<'_, 'k>> {
        None
    }
}

fn block_of(rows: u32, run: u32, most: u32) -> Coords {
    [rows, run.min(most / rows)]
}

type Locate<'a, 'k> = Box<dyn Fn(&Place<'k>) -> [Val<'k>; 2] + 'a>;

/// A [`Source`] that is given by the addresses of its elements: a matrix, a gather, or the patches of an image.
pub struct Stored<'a, 'k> {
    elem: Scalar,
    axis: usize,
    width: u32,
    has_costly_rows: bool,
    hint: CacheHint,
    look_up: Box<dyn Fn(Val<'k>) -> Val<'k> + 'a>,
    locate: Locate<'a, 'k>,
    scales: Option<Box<Stored<'a, 'k>>>,
}

impl<'a, 'k: 'a> Stored<'a, 'k> {
    /// `locate` gives a buffer, the same across the wave, and the offset in it of `width` neighbours along `axis`,
    /// aligned to their size. For zeros it gives an offset past the end. What it computes from the row alone is
    /// hoisted out of the loop.
    pub fn new(
        elem: Scalar,
        axis: usize,
        width: u32,
        locate: impl Fn(&Place<'k>) -> [Val<'k>; 2] + 'a,
    ) -> Self {
        let (look_up, locate) = (Box::new(|row| row), Box::new(locate));
        Stored {
            elem,
            axis,
            width,
            has_costly_rows: false,
            hint: CacheHint::Cached,
            look_up,
            locate,
            scales: None,
        }
    }

    /// Adds the exponents for a scaled atom, which are loaded a row of a step at a time.
    pub(crate) fn with_scales(self, scales: Option<Self>) -> Self {
        Stored {
            scales: scales.map(Box::new),
            ..self
        }
    }

    /// Gives a thread as few rows as its vectors allow, for a source in which each row's place takes registers.
    pub fn with_costly_rows(self) -> Self {
        Stored {
            has_costly_rows: true,
            ..self
        }
    }

    /// Tells the caches how to treat the loads that pass through registers.
    pub fn with_hint(self, hint: CacheHint) -> Self {
        Stored { hint, ..self }
    }

    /// Sets [`Source::look_up`], which for a gather along K loads the row's index.
    pub fn with_look_up(self, look_up: impl Fn(Val<'k>) -> Val<'k> + 'a) -> Self {
        Stored {
            look_up: Box::new(look_up),
            ..self
        }
    }
}

impl<'k> Stored<'_, 'k> {
    pub(super) fn elem(&self) -> Scalar {
        self.elem
    }

    pub(super) fn width(&self) -> u32 {
        self.width
    }

    pub(super) fn scales(&self) -> Option<&Self> {
        self.scales.as_deref()
    }

    pub(super) fn has_whole_vectors(&self) -> bool {
        self.width * self.elem.bytes() == 16
    }

    pub(crate) fn locate(&self, at: &Place<'k>) -> [Val<'k>; 2] {
        (self.locate)(at)
    }
}

impl<'k> Source<'k> for Stored<'_, 'k> {
    fn axis(&self) -> usize {
        self.axis
    }

    fn block(&self, run: u32, most: u32) -> Coords {
        block_of(
            [
                if self.has_costly_rows {
                    self.width
                } else {
                    run
                },
                1,
            ][self.axis],
            run,
            most,
        )
    }

    fn look_up(&self, row: Val<'k>) -> Val<'k> {
        (self.look_up)(row)
    }

    fn load(&self, at: &Place<'k>, block: Coords) -> Vec<Val<'k>> {
        let load = |(offset, len)| {
            let ([buffer, bytes], ty) =
                (self.locate(&at.moved(offset)), Type::Data(self.elem, len));
            buffer.buffer_load_with(bytes, ty, ty.bytes(), self.hint)
        };
        pieces(block, self.axis, self.width).map(load).collect()
    }

    fn rows(&self, _: &Place<'k>, block: Coords, loaded: &[Val<'k>]) -> Vec<Val<'k>> {
        rows_of(block, self.axis, loaded)
    }

    fn as_stored(&self) -> Option<&Stored<'_, 'k>> {
        Some(self)
    }
}

/// The place and the length of each vector of a block, with up to `width` neighbours along `axis` in each.
pub(crate) fn pieces(
    block: Coords,
    axis: usize,
    width: u32,
) -> impl Iterator<Item = (Coords, u32)> {
    let (len, along) = (width.min(block[axis]), block[axis]);
    (0..block[0] * block[1])
        .step_by(len as usize)
        .map(move |index| {
            let (line, start) = (index / along, index % along);
            (
                if axis == 1 {
                    [line, start]
                } else {
                    [start, line]
                },
                len,
            )
        })
}

/// The rows of a block that was loaded as its [`pieces`].
pub(crate) fn rows_of<'k>(block: Coords, axis: usize, pieces: &[Val<'k>]) -> Vec<Val<'k>> {
    let (k, len) = (pieces[0].builder(), pieces[0].ty().count());
    if axis == 1 {
        return pieces
            .chunks((block[1] / len) as usize)
            .map(|row| k.concat(row))
            .collect();
    }
    let element = |index: u32| pieces[(index / len) as usize].at(index % len);
    let row = |row| {
        (0..block[1])
            .map(|column| element(column * block[0] + row))
            .collect::<Vec<_>>()
    };
    (0..block[0]).map(|index| k.concat(&row(index))).collect()
}

impl<'k> GlobalTile<'k> {
    /// The part of a matrix that one step takes, where each element serves `1 << shifts[axis]` points. Unless it
    /// `is_ragged`, K is a positive whole number of steps.
    pub(crate) fn step(&self, at: &Place<'k>, shifts: Coords, is_ragged: bool) -> GlobalTile<'k> {
        let stride = self.strides[1].to_unsigned(at.start.ty().elem());
        let corner = self.corner.offset(at.start.lshr(shifts[1]) * stride);
        let origin = [0, 1].map(|axis| at.origin[axis].lshr(shifts[axis]));
        let elements = |points: Val<'k>, shift: u32| (points - 1).ashr(shift) + 1;
        let rows = self.limits[0].map(|rows| elements(rows, shifts[0]));
        if is_ragged {
            GlobalTile {
                corner,
                origin,
                limits: [rows, Some(elements(at.left(), shifts[1]))],
                ..*self
            }
        } else {
            GlobalTile {
                corner,
                origin,
                limits: [rows, None],
                exists: Some((at.start - at.end).lt(0)),
                ..*self
            }
        }
    }
}

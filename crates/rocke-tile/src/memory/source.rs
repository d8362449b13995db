//! Where a pipeline's tiles come from.
//!
//! A source is a matrix of `rows x depth`, whichever way it lies in memory. A pipeline walks along
//! the depth, which in a GEMM is K, and in attention the keys:
//!
//! ```text
//!         0       start    start + len        end
//!         ┌─────────┬──────────┬───────────────┐
//!    rows │         │   step   │               │  zeros from here on
//!         └─────────┴──────────┴───────────────┘
//! ```

use rocke_arch::Scalar;
use rocke_ir::{CacheHint, Type, Val};

use super::{Address, GlobalTile, MapAt, TensorMap};
use crate::layout::{COLUMNS, Coords, PIECE_BYTES, ROWS, sum, swapped_if};

/// The axis of a [`Source`] along which a pipeline walks.
pub const DEPTH: usize = COLUMNS;

/// An element that a thread wants of a [`Source`].
#[derive(Clone, Copy)]
pub struct Place<'k> {
    /// The thread's part of the row and the depth within the step. It has no bit in common with
    /// `offset`.
    pub origin: [Val<'k>; 2],
    /// The part that is the same in every thread.
    pub offset: Coords,
    /// The bits of `origin` that differ between the lanes of a wave.
    pub lane_bits: Coords,
    /// Those that differ between any threads.
    pub thread_bits: Coords,
    /// What [`Source::look_up`] gave for the first row of the block.
    pub entry: Val<'k>,
    /// What the pipeline's [look-ahead](crate::Pipeline::with_look_ahead) gave for the step.
    pub step_entry: Option<Val<'k>>,
    /// The depth at which the step starts. A pipeline runs ahead, so it may be past `end`.
    pub start: Val<'k>,
    /// The depth of a step.
    pub len: u32,
    /// The depth at which the pipeline ends. From there on, elements must be zeros.
    pub end: Val<'k>,
}

impl<'k> Place<'k> {
    /// The row in the tile, as an i32.
    pub fn row(&self) -> Val<'k> {
        self.origin[ROWS] + self.offset[ROWS]
    }

    /// The depth within the step, as an i32.
    pub fn depth_in_step(&self) -> Val<'k> {
        self.origin[DEPTH] + self.offset[DEPTH]
    }

    /// The depth in the whole source.
    pub fn depth(&self) -> Val<'k> {
        self.start + self.depth_in_step().to_unsigned(self.start.ty().elem())
    }

    /// How much depth is left from the start of the step, as an i32.
    pub fn left(&self) -> Val<'k> {
        clamped_to_i32(self.end - self.start)
    }

    /// The place that is so much further along each axis.
    pub fn moved(&self, by: Coords) -> Place<'k> {
        Place {
            offset: sum(self.offset, by),
            ..*self
        }
    }
}

/// A count as an i32, which is all that a tile needs to know of a greater one.
pub fn clamped_to_i32(count: Val<'_>) -> Val<'_> {
    if count.ty() == Type::I32 {
        count
    } else {
        count.min(i32::MAX).to(Scalar::I32)
    }
}

/// A matrix from which a loader brings tiles. Each thread fetches a few small blocks of each.
///
/// For one that is only somewhere unusual, use [`Stored`]. Implement this to compute the elements
/// as well, as dequantising does.
pub trait Source<'k> {
    /// Whether neighbouring threads should go along the [`ROWS`] or along the [`DEPTH`].
    fn axis(&self) -> usize;

    /// The best shape for a block of at most `most` elements, where `vector_len` fill 16 bytes of
    /// LDS.
    fn block(&self, vector_len: u32, most: u32) -> Coords {
        let rows = if self.axis() == ROWS { vector_len } else { 1 };
        [rows, vector_len.min(most / rows)]
    }

    /// Runs before the loop, for loads that depend only on a row of the tile.
    fn look_up(&self, row: Val<'k>) -> Val<'k> {
        row
    }

    /// Starts the loads of a block. Nothing here may use what they give.
    fn load(&self, at: &Place<'k>, block: Coords) -> Vec<Val<'k>>;

    /// The rows of that block, a step later, each as a vector of the tile's element type.
    fn rows(&self, at: &Place<'k>, block: Coords, loaded: &[Val<'k>]) -> Vec<Val<'k>>;

    /// The same source, if it only loads its elements. It may then be copied straight to LDS.
    fn as_stored(&self) -> Option<&Stored<'_, 'k>> {
        None
    }
}

/// A [`Source`] that is given by the addresses of its elements: a matrix, a gather, or the patches
/// of an image.
pub struct Stored<'a, 'k> {
    elem: Scalar,
    axis: usize,
    width: u32,
    has_costly_rows: bool,
    has_transposed_tiles: bool,
    max_wave_depth: u32,
    hint: CacheHint,
    look_up: Box<dyn Fn(Val<'k>) -> Val<'k> + 'a>,
    locate: Box<dyn Fn(&Place<'k>) -> Address<'k> + 'a>,
    scales: Option<Box<Stored<'a, 'k>>>,
    tensor_map: Option<Box<MapAt<'a, 'k>>>,
}

impl<'a, 'k: 'a> Stored<'a, 'k> {
    /// `locate` gives the address of `width` neighbours along `axis`, aligned to their size. What
    /// it computes from the row alone is hoisted out of the loop.
    pub fn new(
        elem: Scalar,
        axis: usize,
        width: u32,
        locate: impl Fn(&Place<'k>) -> Address<'k> + 'a,
    ) -> Self {
        Stored {
            elem,
            axis,
            width,
            has_costly_rows: false,
            has_transposed_tiles: false,
            max_wave_depth: u32::MAX,
            hint: CacheHint::Cached,
            look_up: Box::new(|row| row),
            locate: Box::new(locate),
            scales: None,
            tensor_map: None,
        }
    }

    /// A matrix that only tensor copies can load. Its `axis` is the map's first.
    pub fn of_tensor_map(map: TensorMap<'k>, axis: usize) -> Self {
        let TensorMap { base, elem, .. } = map;
        let locate = move |at: &Place<'k>| {
            base.builder().require(false, || {
                "this source has only a tensor map, so it needs the specialised schedule".to_owned()
            });
            [base.buffer(at.row()), at.row()]
        };
        Stored::new(elem, axis, PIECE_BYTES / elem.bytes(), locate).with_tensor_map(Some(map))
    }

    /// Adds scales, for a tiling [with scaling](crate::Tiling::with_scaling) to apply. Both operands
    /// need them, and they have no look-up.
    ///
    /// | Their type | Each serves | They are located |
    /// |---|---|---|
    /// | Bytes: MX exponents, for a scaled atom | 32 values of a row | Four at a time |
    /// | f32 | 128 bytes of one row of A, or of 128 rows of B | One by one |
    pub fn with_scales(self, scales: Option<Self>) -> Self {
        Stored {
            scales: scales.map(Box::new),
            ..self
        }
    }

    /// Describes the same matrix for [tensor copies](crate::Transfer::TensorCopy).
    ///
    /// Those give zeros only outside the tensor, and for a step that starts past the pipeline's
    /// end. So a last step that hangs over that end reads on, as rows past the matrix's do.
    pub fn with_tensor_map(self, tensor_map: Option<TensorMap<'k>>) -> Self {
        let is_transposed = self.axis == ROWS;
        match tensor_map {
            Some(map) => {
                self.with_tensor_map_at(move |at| map.moved(swapped_if(is_transposed, at)))
            }
            None => self,
        }
    }

    /// The same for a matrix that is no plain part of its tensor, such as an image's patches.
    ///
    /// `map_at` gives the map whose corner is at a row and a depth, each an i32. If the pipeline has
    /// no steps, the depth is hugely negative.
    pub fn with_tensor_map_at(self, map_at: impl Fn([Val<'k>; 2]) -> TensorMap<'k> + 'a) -> Self {
        Stored {
            tensor_map: Some(Box::new(map_at)),
            ..self
        }
    }

    /// Loads at most `width` neighbours at once. Where a tile is transposed on its way to LDS, a
    /// thread's few elements then make wider writes.
    pub fn with_narrow_loads(self, width: u32) -> Self {
        Stored {
            width: self.width.min(width).max(1),
            ..self.with_costly_rows()
        }
    }

    /// Gives a thread as few rows as its vectors allow, where each row's address takes registers.
    pub fn with_costly_rows(self) -> Self {
        Stored {
            has_costly_rows: true,
            ..self
        }
    }

    /// Makes a pipeline give its tiles as `step x rows`, as suits a walk down the rows of a matrix.
    pub fn with_transposed_tiles(self) -> Self {
        Stored {
            has_transposed_tiles: true,
            ..self
        }
    }

    /// Has a wave load no more than this `depth` at once of a tile that is transposed on its way.
    pub(crate) fn with_max_wave_depth(self, depth: u32) -> Self {
        Stored {
            max_wave_depth: depth,
            ..self
        }
    }

    /// Tells the caches how to treat the loads that pass through registers.
    pub fn with_hint(self, hint: CacheHint) -> Self {
        Stored { hint, ..self }
    }

    /// Sets [`Source::look_up`], which for a gather loads the row's index.
    pub fn with_look_up(self, look_up: impl Fn(Val<'k>) -> Val<'k> + 'a) -> Self {
        Stored {
            look_up: Box::new(look_up),
            ..self
        }
    }
}

impl<'k> Stored<'_, 'k> {
    pub(crate) fn elem(&self) -> Scalar {
        self.elem
    }

    pub(crate) fn width(&self) -> u32 {
        self.width
    }

    pub(crate) fn scales(&self) -> Option<&Self> {
        self.scales.as_deref()
    }

    pub(crate) fn tensor_map(&self) -> Option<&MapAt<'_, 'k>> {
        self.tensor_map.as_deref()
    }

    pub(crate) fn has_transposed_tiles(&self) -> bool {
        self.has_transposed_tiles
    }

    pub(crate) fn max_wave_depth(&self) -> u32 {
        self.max_wave_depth
    }

    /// Whether its vectors are as wide as a copy to LDS.
    pub(crate) fn has_whole_pieces(&self) -> bool {
        self.width * self.elem.bytes() == PIECE_BYTES
    }

    pub(crate) fn locate(&self, at: &Place<'k>) -> Address<'k> {
        (self.locate)(at)
    }

    /// The same kind of matrix, somewhere else.
    pub(crate) fn relocated<'a>(
        &self,
        locate: impl Fn(&Place<'k>) -> Address<'k> + 'a,
    ) -> Stored<'a, 'k>
    where
        'k: 'a,
    {
        Stored {
            has_costly_rows: self.has_costly_rows,
            has_transposed_tiles: self.has_transposed_tiles,
            max_wave_depth: self.max_wave_depth,
            hint: self.hint,
            ..Stored::new(self.elem, self.axis, self.width, locate)
        }
    }

    fn in_vectors(&self, shape: Coords) -> Block {
        Block {
            shape,
            axis: self.axis,
            width: self.width,
        }
    }
}

impl<'k> Source<'k> for Stored<'_, 'k> {
    fn axis(&self) -> usize {
        self.axis
    }

    fn block(&self, vector_len: u32, most: u32) -> Coords {
        let rows = match self.axis {
            ROWS if self.has_costly_rows => self.width,
            ROWS => vector_len,
            _ => 1,
        };
        [rows, vector_len.min(most / rows)]
    }

    fn look_up(&self, row: Val<'k>) -> Val<'k> {
        (self.look_up)(row)
    }

    fn load(&self, at: &Place<'k>, block: Coords) -> Vec<Val<'k>> {
        let block = self.in_vectors(block);
        let ty = Type::Data(self.elem, block.vector_len());
        let load = |offset| {
            let [buffer, bytes] = self.locate(&at.moved(offset));
            buffer.buffer_load_with(bytes, ty, ty.bytes(), self.hint)
        };
        block.vector_offsets().map(load).collect()
    }

    fn rows(&self, _: &Place<'k>, block: Coords, loaded: &[Val<'k>]) -> Vec<Val<'k>> {
        self.in_vectors(block).rows(loaded)
    }

    fn as_stored(&self) -> Option<&Stored<'_, 'k>> {
        Some(self)
    }
}

/// A thread's small block of a matrix, which it loads as vectors along one axis.
#[derive(Clone, Copy)]
pub struct Block {
    /// Its rows and columns.
    pub shape: Coords,
    /// The axis of the vectors.
    pub axis: usize,
    /// The most elements in one.
    pub width: u32,
}

impl Block {
    /// The elements in each vector.
    pub fn vector_len(self) -> u32 {
        self.width.min(self.shape[self.axis])
    }

    /// Where each vector starts.
    pub fn vector_offsets(self) -> impl Iterator<Item = Coords> {
        let line_len = self.shape[self.axis];
        let starts =
            (0..self.shape[ROWS] * self.shape[COLUMNS]).step_by(self.vector_len() as usize);
        starts.map(move |start| swapped_if(self.axis == ROWS, [start / line_len, start % line_len]))
    }

    /// Its rows, given its vectors. If those lie down the columns, this transposes in registers.
    pub fn rows<'k>(self, vectors: &[Val<'k>]) -> Vec<Val<'k>> {
        let k = vectors[0].builder();
        let [rows, columns] = self.shape;
        let len = self.vector_len();
        if self.axis == COLUMNS {
            return vectors
                .chunks((columns / len) as usize)
                .map(|row| k.concat(row))
                .collect();
        }
        let element = |index: u32| vectors[(index / len) as usize].at(index % len);
        let row = |row| Vec::from_iter((0..columns).map(|column| element(column * rows + row)));
        (0..rows).map(|index| k.concat(&row(index))).collect()
    }
}

impl<'k> GlobalTile<'k> {
    /// The part of a `rows x depth` matrix that the step of `at` takes, where each element stands
    /// for `1 << shifts[axis]` positions, as a packed weight or a block's scale does.
    ///
    /// Unless it `is_ragged`, the depth is a positive whole number of steps, so one check serves a
    /// step.
    pub fn step(&self, at: &Place<'k>, shifts: Coords, is_ragged: bool) -> GlobalTile<'k> {
        let stride = self.strides[DEPTH].to_unsigned(at.start.ty().elem());
        let corner = self.corner.offset(at.start.lshr(shifts[DEPTH]) * stride);
        let origin = [ROWS, DEPTH].map(|axis| at.origin[axis].lshr(shifts[axis]));
        let elements = |positions: Val<'k>, axis: usize| (positions - 1).ashr(shifts[axis]) + 1;
        let rows = self.limits[ROWS].map(|rows| elements(rows, ROWS));
        let depth = is_ragged.then(|| elements(at.left(), DEPTH));
        let exists = if is_ragged {
            self.exists
        } else {
            Some((at.start - at.end).lt(0))
        };
        GlobalTile {
            corner,
            origin,
            limits: [rows, depth],
            exists,
            ..*self
        }
    }
}

//! Between registers and memory.

use rocke_arch::Scalar;
use rocke_ir::typed::{Elem, Known, Mutability, Writable};
use rocke_ir::{Axis, Operand, Val, Visibility};

use super::{Position, RegisterTile};
use crate::layout::{COLUMNS, Coords, Layout, ROWS, SharedAccess, doublings, swapped_if};
use crate::memory::{SharedTile, TensorView};
use crate::workgroup::{await_last_round, lane_bits, threads_of};

/// A row and a column of a matrix.
type Corner<'k> = [Val<'k, i32>; 2];

fn coordinates<'k>(corner: Corner<'k>, at: Position<'k>) -> Corner<'k> {
    [ROWS, COLUMNS].map(|axis| corner[axis] + at.origin[axis].typed::<i32>() + at.offset[axis])
}

/// The layout in which each wave's accesses to a tile of `matrix` are contiguous, however its rows
/// are aligned.
fn coalesced<'k, T: Known, A: Mutability>(
    matrix: &TensorView<'k, T, A>,
    corner: Corner<'k>,
    shape: Coords,
) -> Layout {
    let axis = matrix.contiguous_axis();
    let width = matrix.width(axis).min(corner[axis].known_factor());
    Layout::blocked(shape, axis, width, threads_of(matrix.builder()))
}

/// Device memory.
impl<'k, T: Known> RegisterTile<'k, T> {
    /// Reads the tile of this `shape` whose first element is at `corner` of a matrix. Outside
    /// the matrix it has zeros.
    #[track_caller]
    pub fn load<A: Mutability>(
        matrix: &TensorView<'k, T, A>,
        corner: Corner<'k>,
        shape: Coords,
    ) -> Self {
        let _blame = matrix.builder().blame_caller();
        Self::load_in(matrix, corner, &coalesced(matrix, corner, shape), None)
    }

    /// Like [`load`](Self::load), with `other` outside the matrix.
    #[track_caller]
    pub fn load_or<A: Mutability>(
        matrix: &TensorView<'k, T, A>,
        corner: Corner<'k>,
        shape: Coords,
        other: impl Operand<'k, T>,
    ) -> Self {
        let _blame = matrix.builder().blame_caller();
        let other = other.into_val(matrix.builder(), T::ELEM.into());
        Self::load_in(
            matrix,
            corner,
            &coalesced(matrix, corner, shape),
            Some(other),
        )
    }

    /// Reads a tile of the mask's shape. Where the mask is false it reads nothing, and has `other`.
    #[track_caller]
    pub fn load_where<A: Mutability>(
        matrix: &TensorView<'k, T, A>,
        corner: Corner<'k>,
        mask: &RegisterTile<'k, bool>,
        other: impl Operand<'k, T>,
    ) -> Self {
        let k = matrix.builder();
        let _blame = k.blame_caller();
        let other = other.into_val(k, T::ELEM.into());
        // Each element is an access of its own, so neighbouring threads take neighbouring elements.
        let layout = Layout::blocked(mask.shape, matrix.contiguous_axis(), 1, threads_of(k));
        mask.in_layout(&layout).map_vectors(|at, mask| {
            matrix.load_with(&coordinates(corner, at), at.len, Some(mask), Some(other))
        })
    }

    /// Writes the tile with its first element at `corner` of a matrix, as far as the matrix goes.
    #[track_caller]
    pub fn store(&self, matrix: &TensorView<'k, T, Writable>, corner: Corner<'k>) {
        self.store_with(matrix, corner, None);
    }

    /// Like [`store`](Self::store), only where the mask is true.
    #[track_caller]
    pub fn store_where(
        &self,
        matrix: &TensorView<'k, T, Writable>,
        corner: Corner<'k>,
        mask: &RegisterTile<'k, bool>,
    ) {
        self.store_with(matrix, corner, Some(mask));
    }

    fn load_in<A: Mutability>(
        matrix: &TensorView<'k, T, A>,
        corner: Corner<'k>,
        layout: &Layout,
        other: Option<Val<'k, T>>,
    ) -> Self {
        if matrix.contiguous_axis() == ROWS {
            let matrix = matrix.permute(&[COLUMNS, ROWS]);
            return Self::load_in(
                &matrix,
                swapped_if(true, corner),
                &layout.transposed(),
                other,
            )
            .transposed();
        }
        let k = matrix.builder();
        let matrix = matrix.clone();
        let load =
            move |at: Position<'k>| matrix.load_with(&coordinates(corner, at), at.len, None, other);
        if !A::IS_WRITABLE {
            return Self::rematerializable(k, layout, load);
        }
        // What the kernel may write could change before it was read again, so it has no recipe.
        let tile = Self::from_fn(k, layout, load);
        if layout.copy_mask() >> lane_bits(k) != 0 {
            // Several waves read each element. One that stores it back must not overtake the
            // others.
            k.barrier(Visibility::All);
        }
        tile
    }

    #[track_caller]
    fn store_with(
        &self,
        matrix: &TensorView<'k, T, Writable>,
        corner: Corner<'k>,
        mask: Option<&RegisterTile<'k, bool>>,
    ) {
        let _blame = self.k.blame_caller();
        if matrix.contiguous_axis() == ROWS {
            let matrix = matrix.permute(&[COLUMNS, ROWS]);
            let mask = mask.map(RegisterTile::transposed);
            return self
                .transposed()
                .store_with(&matrix, swapped_if(true, corner), mask.as_ref());
        }
        let mut tile = self.row_major();
        let first_lane_bit = tile.layout.thread_bases().first();
        let has_neighbours =
            tile.layout.vector_len() > 1 || first_lane_bit.is_none_or(|basis| basis[ROWS] == 0);
        if !has_neighbours && tile.shape[COLUMNS] > 1 {
            // Each lane would write a cache line of its own, as after a transpose.
            tile = tile
                .dynamic()
                .through_lds(&coalesced(matrix, corner, tile.shape))
                .retyped();
        }
        let vectors = tile.vectors();
        let masks = mask.map(|mask| mask.broadcast(tile.shape).in_layout(&tile.layout).vectors());
        tile.in_first_copy(|| {
            for (index, (at, vector)) in vectors.into_iter().enumerate() {
                let mask = masks
                    .as_ref()
                    .and_then(|masks| masks.get(index))
                    .map(|&(_, mask)| mask);
                matrix.store_with(&coordinates(corner, at), vector, mask);
            }
        });
    }
}

/// LDS, and whatever else.
impl<'k, T: Elem> RegisterTile<'k, T> {
    /// Reads a tile of another matrix, of this one's shape and in its layout.
    #[track_caller]
    pub fn load_alike<U: Known, A: Mutability>(
        &self,
        matrix: &TensorView<'k, U, A>,
        corner: Corner<'k>,
    ) -> RegisterTile<'k, U> {
        let _blame = self.k.blame_caller();
        RegisterTile::load_in(matrix, corner, &self.laid_out().layout, None)
    }

    /// Reads the whole of a tile in LDS.
    #[track_caller]
    pub fn read<U: Elem>(shared: &SharedTile<'k, U>) -> Self {
        let k = shared.builder();
        let _blame = k.blame_caller();
        let shared = shared.preferring(None);
        if shared.contiguous_axis() == ROWS {
            return Self::read(&shared.transposed()).transposed();
        }
        let piece = shared.piece_type();
        let layout = Layout::blocked(shared.shape(), COLUMNS, piece.count(), threads_of(k));
        let layout = layout.row_major(piece.count());
        let reads = access(&layout, false);
        let thread = k.thread_id(Axis::X);
        let tile = Self::from_fn(k, &layout, |at| {
            let piece = piece.with_count(piece.count().min(at.len));
            let load = |start| {
                shared
                    .pointer(
                        &reads.threads,
                        thread,
                        [at.offset[ROWS], at.offset[COLUMNS] + start],
                    )
                    .load(piece)
            };
            k.concat(&Vec::from_iter(
                (0..at.len).step_by(piece.count() as usize).map(load),
            ))
            .typed()
        });
        shared.note_read(reads);
        tile
    }

    /// Writes the tile to LDS of its own, where `dot` can read it. This holds a barrier.
    #[track_caller]
    pub fn to_shared(&self) -> SharedTile<'k, T> {
        // Matrix instructions have neighbouring lanes read 16 bytes of neighbouring rows.
        let rows = self.shape[ROWS].next_power_of_two();
        let width = crate::layout::PIECE_BYTES / self.elem().bytes();
        let reads = SharedAccess {
            threads: doublings(ROWS, 1, rows).collect(),
            width,
            is_write: false,
        };
        self.to_shared_for(&[reads])
    }

    /// Like [`to_shared`](Self::to_shared), with the swizzle that suits these `reads`.
    #[track_caller]
    pub fn to_shared_for(&self, reads: &[SharedAccess]) -> SharedTile<'k, T> {
        let k = self.k;
        let _blame = k.blame_caller();
        k.require(self.elem() != Scalar::Bool, || {
            "LDS holds no bools: `select` numbers first".to_owned()
        });
        let tile = self.in_pieces();
        let accesses = [reads, &[access(&tile.layout, true)]].concat();
        let padded = self.shape.map(u32::next_power_of_two);
        tile.written_to(SharedTile::with_stages(
            k,
            self.elem(),
            padded,
            &accesses,
            1,
        ))
    }

    /// Writes the tile to the start of LDS that is its own, for the whole workgroup to read.
    pub(crate) fn written_to(&self, shared: SharedTile<'k>) -> SharedTile<'k, T> {
        let shared = shared.retyped().clipped(self.shape);
        await_last_round(self.k);
        self.write(&shared);
        self.k.barrier(Visibility::Lds);
        shared
    }

    /// Writes the tile to one in LDS of the same shape. The caller places the barriers.
    #[track_caller]
    pub fn write(&self, shared: &SharedTile<'k, T>) {
        let k = self.k;
        let _blame = k.blame_caller();
        if shared.contiguous_axis() == ROWS {
            return self.transposed().write(&shared.transposed());
        }
        let fits = self.shape == shared.shape() && self.elem() == shared.elem();
        let message = || {
            format!(
                "{} in {:?} cannot be written to {} in {:?}",
                self.elem(),
                self.shape,
                shared.elem(),
                shared.shape()
            )
        };
        if !k.require(fits, message) {
            return;
        }
        let tile = self.in_pieces();
        tile.in_first_copy(|| {
            for (offset, &vector) in tile.layout.vector_offsets().zip(&tile.vectors) {
                shared
                    .pointer(tile.layout.thread_bases(), tile.thread(), offset)
                    .store(vector);
            }
        });
        if shared.is_in_panels() {
            k.proxy_fence();
        }
    }

    /// Runs `body` in one of each set of threads that hold the same elements.
    pub fn in_first_copy(&self, body: impl FnOnce()) {
        match self.layout.copy_mask() {
            0 => body(),
            mask => self.k.when((self.thread() & mask).eq(0), body),
        }
    }

    /// In vectors that each take one access to LDS.
    fn in_pieces(&self) -> Self {
        let tile = self.laid_out();
        tile.in_layout(
            &tile
                .layout
                .row_major(crate::layout::PIECE_BYTES / self.elem().bytes()),
        )
    }
}

fn access(layout: &Layout, is_write: bool) -> SharedAccess {
    SharedAccess {
        threads: layout.thread_bases().to_vec(),
        width: layout.vector_len(),
        is_write,
    }
}

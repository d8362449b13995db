//! A and B as the main loop's sources.
//!
//! An operand that the matrix cores take as it is stored is only located. Any other is computed in
//! registers on its way to LDS, and no dequantised matrix is ever written to memory:
//!
//! ```text
//! codes, scales, zero points ──load──▶ unpack to f32 ──▶ prologue ──▶ round ──▶ LDS
//! ```

use rocke_arch::Scalar::{self, F32, I32};
use rocke_ir::{CacheHint, Type, Val};
use rocke_tile::{
    Address, Block, Coords, DEPTH, GlobalTile, Place, ROWS, Side, Source, Stored, Stride,
    halved_to_fnuz, rounded, widen,
};

use super::kernel::{BoxedSource, OutputTile};
use super::layout::SHUFFLED_ROWS;
use super::operands::{Operand, Part};
use super::quantization::{Encoding, Packing};
use super::window::TilePlace;
use crate::formula::Evaluation;
use crate::tensor::{SpaceKey, VECTOR_BYTES};

/// The shift of a tensor that has one element for all the points along an axis.
const ALL_POINTS: u32 = 31;

/// One of the tensors behind an operand, as a matrix of `rows x K`.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'k> {
    tile: GlobalTile<'k>,
    dtype: Scalar,
    encoding: Encoding,
    /// The logarithms of the points that one element serves.
    shifts: Coords,
    is_shuffled: bool,
    is_ragged: bool,
    hint: CacheHint,
}

/// An operand with a prologue, or of another type than it is multiplied in.
struct Computed<'a, 'k> {
    tile: &'a OutputTile<'a, 'k>,
    operand: &'a Operand,
    matrices: Vec<Matrix<'k>>,
}

impl<'k> OutputTile<'_, 'k> {
    pub fn source<'a>(&'a self, side: Side, operand: &'a Operand) -> BoxedSource<'a, 'k> {
        let kernel = self.kernel;
        let matrices = Matrix::all(&self.place(), &kernel.key, side, operand, kernel.ragged_k);
        if operand.is_stored_as(kernel.tiling.dtype()) {
            let exponents = matrices.get(1).copied().map(Matrix::stored);
            let stored = matrices[0].stored().with_scales(exponents);
            return Box::new(match kernel.tiling.producer() {
                Some(_) => self.with_tensor_maps(stored, side, operand.matrix()),
                None => stored,
            });
        }
        Box::new(Computed {
            tile: self,
            operand,
            matrices,
        })
    }
}

impl<'k> Matrix<'k> {
    /// Those of an operand's parts, in the tile at `place`.
    pub fn all(
        place: &TilePlace<'_, 'k>,
        key: &SpaceKey,
        side: Side,
        operand: &Operand,
        is_ragged: bool,
    ) -> Vec<Matrix<'k>> {
        let axes = [place.axes.of(side), place.axes.k()];
        let matrix = |&Part { id, format }: &Part| {
            let tensor = &place.tensors[id];
            let strides = axes.map(|axis| key[id].strides[axis]);
            // With no prologue, nothing else would make zeros of what is past the end of K.
            let is_broadcast =
                |axis: usize| strides[axis] == Stride::Zero && operand.prologue.is_some();
            let shifts = [ROWS, DEPTH].map(|axis| {
                if is_broadcast(axis) {
                    ALL_POINTS
                } else {
                    format.shifts(tensor.dtype)[axis]
                }
            });
            let axis = if strides[ROWS] == Stride::One && strides[DEPTH] != Stride::One {
                ROWS
            } else {
                DEPTH
            };
            Matrix {
                tile: GlobalTile {
                    axis,
                    ..place.window(id, axes, shifts[ROWS])
                },
                dtype: tensor.dtype,
                encoding: format.encoding(),
                shifts,
                is_shuffled: operand.is_shuffled && id == operand.matrix(),
                is_ragged,
                hint: tensor.hint,
            }
        };
        operand.parts.iter().map(matrix).collect()
    }

    pub fn stored<'a>(self) -> Stored<'a, 'k>
    where
        'k: 'a,
    {
        Stored::new(self.tile.elem, self.tile.axis, self.tile.width, move |at| {
            self.locate(at, [0, 0])
        })
        .with_hint(self.hint)
    }

    /// The address of the element at the offset `further` from the one for `at`.
    fn locate(&self, at: &Place<'k>, further: Coords) -> Address<'k> {
        let offset =
            [ROWS, DEPTH].map(|axis| (at.offset[axis] >> self.shifts[axis]) + further[axis]);
        let tile = self.tile.step(at, self.shifts, self.is_ragged);
        if !self.is_shuffled {
            return tile.address(offset);
        }
        // Sixteen rows take turns with 16 bytes each, so K moves sixteen times as far.
        let row = at.origin[ROWS] + offset[ROWS];
        let byte = (at.origin[DEPTH] + offset[DEPTH]) * self.dtype.bytes();
        let [in_rows, in_vector] = [SHUFFLED_ROWS - 1, VECTOR_BYTES - 1];
        let of_row = (row & !in_rows) * tile.strides[ROWS] + (row & in_rows) * VECTOR_BYTES;
        let bytes = of_row + (byte & !in_vector) * SHUFFLED_ROWS + (byte & in_vector);
        let corner = self
            .tile
            .corner
            .offset(at.start * (SHUFFLED_ROWS * self.dtype.bytes()));
        GlobalTile { corner, ..tile }.guarded(offset, bytes)
    }

    /// The elements behind a block of points.
    fn elements(&self, block: Coords) -> Block {
        let shape = [ROWS, DEPTH].map(|axis| (block[axis] >> self.shifts[axis]).max(1));
        Block {
            shape,
            axis: self.tile.axis,
            width: self.tile.width,
        }
    }

    /// One row of a block as f32, from that row's `elements`. It is a scalar if its points share a
    /// value.
    fn decoded(&self, elements: Val<'k>, at: &Place<'k>, block: Coords) -> Val<'k> {
        let values = match (self.encoding, self.encoding.packing()) {
            (Encoding::Fp4, Some(packing)) => from_fp4(self.unpacked(elements, packing, at, block)),
            (_, Some(packing)) => self.unpacked(elements, packing, at, block).to_unsigned(F32),
            (Encoding::Exponent, _) => widen(elements, Scalar::F8E8M0),
            _ => widen(elements, self.dtype),
        };
        let len = values.ty().count();
        if len == 1 || len == block[DEPTH] {
            return values;
        }
        let repeated = (0..len).map(|index| values.at(index).splat(block[DEPTH] / len));
        values.builder().concat(&Vec::from_iter(repeated))
    }

    /// The codes of one row of a block, as i32.
    fn unpacked(
        &self,
        elements: Val<'k>,
        Packing { bits, axis }: Packing,
        at: &Place<'k>,
        block: Coords,
    ) -> Val<'k> {
        let per_element = self.dtype.bits() / bits;
        // A block that spans whole elements starts at their first code, whichever thread has it.
        let origin = if block[axis] >= per_element {
            at.origin[axis].like(0)
        } else {
            at.origin[axis]
        };
        let code = |element: u32, further: u32| {
            let mut slot = (origin + at.offset[axis] + further) & (per_element - 1);
            if self.encoding == Encoding::Interleaved {
                slot = slot.lshr(1) | ((slot & 1) << 2);
            }
            elements.at(element).to_unsigned(I32).lshr(slot * bits) & ((1 << bits) - 1)
        };
        let codes: Vec<_> = match axis {
            DEPTH => (0..block[DEPTH])
                .map(|index| code(index >> self.shifts[DEPTH], index))
                .collect(),
            _ => (0..elements.ty().count())
                .map(|index| code(index, 0))
                .collect(),
        };
        elements.builder().concat(&codes)
    }
}

/// Set under an f32's sign, exponent and fraction, E2M1's fields give its value times `2^-126`.
fn from_fp4(code: Val<'_>) -> Val<'_> {
    let magnitude = (code & 0b0111) << 22;
    let sign = (code & 0b1000) << 28;
    (magnitude | sign).bitcast(F32) * 2f64.powi(126)
}

impl<'k> Computed<'_, 'k> {
    /// The operand's values in one row of a block, given that row's `elements` of each matrix.
    fn evaluate(&self, elements: &[Val<'k>], at: &Place<'k>, block: Coords) -> Val<'k> {
        let dtype = self.operand.dtype;
        let len = block[DEPTH];
        let Some(prologue) = &self.operand.prologue else {
            return if dtype.is_tensor_only() {
                widen(elements[0], dtype)
            } else {
                elements[0].to(dtype)
            }
            .splat(len);
        };
        let k = at.start.builder();
        let input = |index: usize| self.matrices[index].decoded(elements[index], at, block);
        let mut row = Evaluation::new(k, prologue, &self.tile.params.tensors.scalars)
            .outputs(input)[0]
            .splat(len);
        if self.tile.kernel.ragged_k {
            // Past the end of K the tensors read as zero, but a prologue may make anything of that.
            let together = self.tile.kernel.multiples.k.min(len);
            let kept = |start| {
                at.moved([0, start])
                    .depth_in_step()
                    .lt(at.left())
                    .select(row.slice(start, together), 0)
            };
            row = k.concat(&Vec::from_iter(
                (0..len).step_by(together as usize).map(kept),
            ));
        }
        rounded(row, dtype)
    }
}

impl<'k> Source<'k> for Computed<'_, 'k> {
    fn axis(&self) -> usize {
        self.matrices[0].tile.axis
    }

    /// As much as one load of the matrix covers, where that is more than 16 bytes of LDS.
    fn block(&self, vector_len: u32, most: u32) -> Coords {
        const MAX_ROW: u32 = 32;
        let Matrix {
            tile,
            shifts,
            encoding,
            ..
        } = self.matrices[0];
        match (tile.axis, encoding.packing()) {
            (DEPTH, _) => [
                1,
                (tile.width << shifts[DEPTH].min(3)).clamp(vector_len, most.min(MAX_ROW)),
            ],
            (_, Some(Packing { axis: DEPTH, .. })) => {
                [tile.width.min(most / vector_len), vector_len]
            }
            _ => [vector_len, vector_len.min(most / vector_len)],
        }
    }

    fn load(&self, at: &Place<'k>, block: Coords) -> Vec<Val<'k>> {
        let mut loaded = Vec::new();
        for matrix in &self.matrices {
            let elements = matrix.elements(block);
            let ty = Type::Data(matrix.tile.elem, elements.vector_len());
            for further in elements.vector_offsets() {
                let [buffer, bytes] = matrix.locate(at, further);
                loaded.push(buffer.buffer_load_with(bytes, ty, ty.bytes(), matrix.hint));
            }
        }
        loaded
    }

    fn rows(&self, at: &Place<'k>, block: Coords, mut loaded: &[Val<'k>]) -> Vec<Val<'k>> {
        let rows_of = |matrix: &Matrix<'k>| {
            let elements = matrix.elements(block);
            elements.rows(
                loaded
                    .split_off(..elements.vector_offsets().count())
                    .expect("each matrix was loaded"),
            )
        };
        let stored: Vec<_> = self.matrices.iter().map(rows_of).collect();
        let dtype = self.tile.kernel.tiling.dtype();
        let row = |row: u32| {
            let of_matrix = |(matrix, rows): (&Matrix<'k>, &Vec<_>)| {
                rows[(row >> matrix.shifts[ROWS]) as usize]
            };
            let elements: Vec<_> = self.matrices.iter().zip(&stored).map(of_matrix).collect();
            let values = self.evaluate(&elements, &at.moved([row, 0]), block);
            if self.operand.is_halved_as(dtype) {
                halved_to_fnuz(values)
            } else {
                values.to(dtype)
            }
        };
        (0..block[ROWS]).map(row).collect()
    }
}

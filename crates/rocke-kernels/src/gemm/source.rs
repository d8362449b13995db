//! A and B inside the kernel: loaded, unpacked, put through their prologues and converted.

use rocke_arch::Scalar::{self, F32, I8, I32};
use rocke_ir::{CacheHint, Type, Val};

use super::factor::Factor;
use super::kernel::Work;
use super::{Coding, Format};
use crate::access::{rounded, widen};
use crate::class::Stride;
use crate::evaluate::Evaluation;
use crate::tile::{Coords, GlobalTile, Place, Source, Stored, pieces, rows_of};

/// A tensor that does not change along an axis has one element for any number of points.
const ALL_POINTS: u32 = 31;

/// One of the tensors behind a factor.
#[derive(Clone, Copy)]
struct Part<'k> {
    matrix: GlobalTile<'k>,
    dtype: Scalar,
    format: Format,
    /// The logarithms of the points that one element serves.
    shifts: Coords,
    is_shuffled: bool,
    is_ragged: bool,
    hint: CacheHint,
}

struct Computed<'a, 'k> {
    work: &'a Work<'a, 'k>,
    factor: &'a Factor,
    parts: Vec<Part<'k>>,
}

impl<'k> Work<'_, 'k> {
    /// The M side (0) or the N side (1) of this workgroup's tile.
    pub fn source<'a>(&'a self, side: usize, factor: &'a Factor) -> Box<dyn Source<'k> + 'a> {
        let axes = [self.design.axes.m + side, self.design.axes.k()];
        let part = |&(tensor, coding): &(usize, Coding)| {
            let operand = &self.params.class.operands[tensor];
            let (strides, shifts) = (
                axes.map(|axis| operand.strides[axis]),
                coding.shifts(operand.dtype),
            );
            // With no formula, nothing else would make zeros of what is past the end of K.
            let is_fixed = |axis: usize| strides[axis] == Stride::Zero && factor.formula.is_some();
            let shifts = [0, 1].map(|axis| {
                if is_fixed(axis) {
                    ALL_POINTS
                } else {
                    shifts[axis]
                }
            });
            let axis = usize::from(strides[1] == Stride::One || strides[0] != Stride::One);
            Part {
                matrix: GlobalTile {
                    axis,
                    ..self.window(tensor, axes, shifts[0])
                },
                dtype: operand.dtype,
                format: coding.format(),
                shifts,
                is_shuffled: factor.is_shuffled && tensor == factor.matrix(),
                is_ragged: self.design.ragged_k,
                hint: operand.hint,
            }
        };
        let parts: Vec<_> = factor.parts.iter().map(part).collect();
        if factor.is_stored_as(self.design.tiling.dtype()) {
            return Box::new(
                parts[0]
                    .stored()
                    .with_scales(parts.get(1).copied().map(Part::stored)),
            );
        }
        Box::new(Computed {
            work: self,
            factor,
            parts,
        })
    }
}

impl<'k> Part<'k> {
    fn stored(self) -> Stored<'k, 'k> {
        Stored::new(
            self.matrix.elem,
            self.matrix.axis,
            self.matrix.width,
            move |at| self.locate(at, [0, 0]),
        )
        .with_hint(self.hint)
    }

    /// The buffer and the offset of the element that is `further` elements from the one for `at`.
    fn locate(&self, at: &Place<'k>, further: Coords) -> [Val<'k>; 2] {
        let offset = [0, 1].map(|axis| (at.offset[axis] >> self.shifts[axis]) + further[axis]);
        let tile = self.matrix.step(at, self.shifts, self.is_ragged);
        if !self.is_shuffled {
            return tile.address(offset);
        }
        // Sixteen rows take turns with sixteen bytes each, so K moves sixteen times as far.
        let (row, column) = (
            at.origin[0] + offset[0],
            (at.origin[1] + offset[1]) * self.dtype.bytes(),
        );
        let bytes =
            (row & !15) * tile.strides[0] + (row & 15) * 16 + (column & !15) * 16 + (column & 15);
        let corner = self
            .matrix
            .corner
            .offset(at.start * (16 * self.dtype.bytes()));
        GlobalTile { corner, ..tile }.guard(offset, bytes)
    }

    /// The elements behind a block of points.
    fn elements(&self, block: Coords) -> Coords {
        [0, 1].map(|axis| (block[axis] >> self.shifts[axis]).max(1))
    }

    fn pieces(&self, block: Coords) -> impl Iterator<Item = (Coords, u32)> {
        pieces(self.elements(block), self.matrix.axis, self.matrix.width)
    }

    /// One row of a block as f32, from that row's elements. It is a scalar if all its points share a value.
    fn values(&self, elements: Val<'k>, at: &Place<'k>, block: Coords) -> Val<'k> {
        let k = elements.builder();
        let numbers = match (self.format, self.format.packing()) {
            (_, Some((bits, axis))) => {
                let count = self.dtype.bits() / bits;
                // A block that spans whole elements starts at their first value, whichever thread has it.
                let origin = if block[axis] >= count {
                    at.origin[axis].like(0)
                } else {
                    at.origin[axis]
                };
                let len = if axis == 1 {
                    block[1]
                } else {
                    elements.ty().count()
                };
                let field = |index: u32| {
                    let (element, step) = if axis == 1 {
                        (index >> self.shifts[1], index)
                    } else {
                        (index, 0)
                    };
                    let mut place = (origin + at.offset[axis] + step) & (count - 1);
                    if self.format == Format::Interleaved {
                        place = place.lshr(1) | ((place & 1) << 2);
                    }
                    elements.at(element).to_unsigned(I32).lshr(place * bits) & ((1 << bits) - 1)
                };
                let fields = k.concat(&(0..len).map(field).collect::<Vec<_>>());
                if self.format == Format::Fp4 {
                    from_fp4(fields)
                } else {
                    fields.to_unsigned(F32)
                }
            }
            (Format::Exponent, _) => widen(elements, Scalar::F8E8M0),
            _ => widen(elements, self.dtype),
        };
        match numbers.ty().count() {
            len if len == 1 || len == block[1] => numbers,
            len => k.concat(
                &(0..len)
                    .map(|index| numbers.at(index).splat(block[1] / len))
                    .collect::<Vec<_>>(),
            ),
        }
    }
}

/// Set under an f32's exponent and fraction, E2M1's fields give its value times `2^-126`.
fn from_fp4(code: Val<'_>) -> Val<'_> {
    (((code & 7) << 22) | ((code & 8) << 28)).bitcast(F32) * 2f64.powi(126)
}

/// OCP E4M3 as the FNUZ E4M3 of half its value, four at a time. Only two codes differ: negative zero loses its
/// sign, and a carry takes NaN to where negative zero was.
fn halved(ocp: Val<'_>) -> Val<'_> {
    let (bytes, each) = if ocp.ty().bytes() < 4 {
        (ocp.bitcast(I8), 1u32)
    } else {
        (ocp.bitcast(I32), 0x0101_0101)
    };
    let magnitude = bytes & (0x7f * each);
    let is_nan = (magnitude + each).lshr(7) & each;
    let sign = bytes & (magnitude + 0x7f * each) & (0x80 * each);
    ((magnitude + is_nan) | sign).bitcast(Scalar::F8E4M3Fnuz)
}

impl<'k> Computed<'_, 'k> {
    /// The prologue's result for one row of a block, given that row's elements of each part.
    fn evaluate(&self, elements: &[Val<'k>], at: &Place<'k>, block: Coords) -> Val<'k> {
        let Factor {
            formula: Some(formula),
            dtype,
            ..
        } = self.factor
        else {
            let dtype = self.factor.dtype;
            let row = if dtype.is_tensor_only() {
                widen(elements[0], dtype)
            } else {
                elements[0].to(dtype)
            };
            return row.splat(block[1]);
        };
        let input = |part: usize| self.parts[part].values(elements[part], at, block);
        let mut values = Evaluation::of(self.work.params, formula);
        let mut row = values.compute(formula.outputs(), input)[0].splat(block[1]);
        if self.work.design.ragged_k {
            // Past the end of K the tensors read as zero, but a formula may make anything of that.
            let together = self.work.design.multiples[2].min(block[1]);
            let kept = |start| {
                let piece = row.slice(start, together);
                (at.origin[1] + (at.offset[1] + start))
                    .lt(at.left())
                    .select(piece, 0)
            };
            row = row.builder().concat(
                &(0..block[1])
                    .step_by(together as usize)
                    .map(kept)
                    .collect::<Vec<_>>(),
            );
        }
        rounded(row, *dtype)
    }
}

impl<'k> Source<'k> for Computed<'_, 'k> {
    fn axis(&self) -> usize {
        self.parts[0].matrix.axis
    }

    /// As much as one load of the matrix covers, where that is more than sixteen bytes of LDS.
    fn block(&self, run: u32, most: u32) -> Coords {
        let Part {
            matrix,
            shifts,
            format,
            ..
        } = self.parts[0];
        match (matrix.axis, format.packing()) {
            (1, _) => [
                1,
                (matrix.width << shifts[1].min(3)).clamp(run, most.min(32)),
            ],
            (_, Some((_, 1))) => [matrix.width.min(most / run), run],
            _ => [run, run.min(most / run)],
        }
    }

    fn load(&self, at: &Place<'k>, block: Coords) -> Vec<Val<'k>> {
        let load = |part: &Part<'k>, (further, len)| {
            let ([buffer, bytes], ty) =
                (part.locate(at, further), Type::Data(part.matrix.elem, len));
            buffer.buffer_load_with(bytes, ty, ty.bytes(), part.hint)
        };
        self.parts
            .iter()
            .flat_map(|part| part.pieces(block).map(move |piece| load(part, piece)))
            .collect()
    }

    fn rows(&self, at: &Place<'k>, block: Coords, mut loaded: &[Val<'k>]) -> Vec<Val<'k>> {
        let rows = |part: &Part<'k>| {
            let own = loaded
                .split_off(..part.pieces(block).count())
                .expect("each part was loaded");
            rows_of(part.elements(block), part.matrix.axis, own)
        };
        let (stored, dtype): (Vec<_>, _) = (
            self.parts.iter().map(rows).collect(),
            self.work.design.tiling.dtype(),
        );
        let row = |row: u32| {
            let of_part =
                |(part, rows): (&Part<'k>, &Vec<_>)| rows[(row >> part.shifts[0]) as usize];
            let elements: Vec<_> = self.parts.iter().zip(&stored).map(of_part).collect();
            let values = self.evaluate(&elements, &at.moved([row, 0]), block);
            if self.factor.is_halved_as(dtype) {
                halved(values)
            } else {
                values.to(dtype)
            }
        };
        (0..block[0]).map(row).collect()
    }
}

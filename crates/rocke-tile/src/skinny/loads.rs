//! The loads of one step, which stay in registers until it is multiplied.

use rocke_arch::Scalar;
use rocke_ir::Val;

use super::{Codes, SkinnyFormat, SkinnyScales};
use crate::layout::{Coords, ROWS};
use crate::memory::{DEPTH, Place, Source, Stored};

/// The tensors behind an operand of a skinny GEMM.
///
/// Each is located by the point of the operand that its element serves, as
/// [`GlobalTile::step`](crate::GlobalTile::step) does with `shifts`.
pub struct SkinnyOperand<'a, 'k> {
    /// The matrix. Its vectors have four bytes or more.
    pub codes: Stored<'a, 'k>,
    /// Its scales, if its format has any.
    pub scales: Option<Stored<'a, 'k>>,
    /// Its zero points, for GPTQ and AWQ.
    pub zeros: Option<Stored<'a, 'k>>,
}

/// One of those tensors.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Codes,
    Scales,
    Zeros,
}

/// What a lane takes of an operand in each step.
pub(super) struct LaneLoads<'a, 'k> {
    operand: &'a SkinnyOperand<'a, 'k>,
    pub format: SkinnyFormat,
    /// The lane's first point. Its other points are given as offsets from there.
    pub place: Place<'k>,
    /// The neighbouring rows that it has, and its run along K.
    block: Coords,
    /// Where each vector starts, in the order of the loads.
    vectors: Vec<(Part, Coords)>,
}

impl<'a, 'k> LaneLoads<'a, 'k> {
    /// For the blocks at each of `rows` and `depths`.
    pub fn new(
        operand: &'a SkinnyOperand<'a, 'k>,
        format: SkinnyFormat,
        place: Place<'k>,
        block: Coords,
        [rows, depths]: [&[u32]; 2],
    ) -> Self {
        let mut loads = LaneLoads {
            operand,
            format,
            place,
            block,
            vectors: Vec::new(),
        };
        // Loads of the same cache lines follow each other, so that L1 still has those.
        for &first in rows {
            for part in [Part::Scales, Part::Zeros, Part::Codes] {
                if loads.tensor(part).is_none() {
                    continue;
                }
                let runs = depths.iter().flat_map(|&depth| depth..depth + block[DEPTH]);
                for depth in runs {
                    for row in first..first + block[ROWS] {
                        let (start, _) = loads.vector_of(part, [row, depth]);
                        if !loads.vectors.contains(&(part, start)) {
                            loads.vectors.push((part, start));
                        }
                    }
                }
            }
        }
        loads
    }

    /// How many values [`start`](Self::start) gives.
    pub fn count(&self) -> usize {
        self.vectors.len()
    }

    /// Starts the loads of the step at `start`. They are integers, which LLVM carries round a loop
    /// without unpacking them.
    pub fn start(&self, start: Val<'k>) -> impl Iterator<Item = Val<'k>> {
        self.vectors.iter().map(move |&(part, offset)| {
            let tensor = self.stored(part);
            let mut block = [1, 1];
            block[tensor.axis()] = self.vector_len(part);
            let vector = tensor.load(
                &Place {
                    start,
                    ..self.place
                }
                .moved(offset),
                block,
            )[0];
            vector.bitcast(match vector.ty().bytes() {
                1 => Scalar::I8,
                2 => Scalar::I16,
                _ => Scalar::I32,
            })
        })
    }

    /// The element that serves a `point`, among what was `loaded`.
    pub fn element(&self, loaded: &[Val<'k>], part: Part, point: Coords) -> Val<'k> {
        let (vector, index) = self.find(loaded, part, point);
        vector.bitcast(self.stored(part).elem()).at(index)
    }

    /// The i32 that holds the code of a `point`.
    pub fn word(&self, loaded: &[Val<'k>], point: Coords) -> Val<'k> {
        let (vector, index) = self.find(loaded, Part::Codes, point);
        vector.at(index * self.operand.codes.elem().bytes() / 4)
    }

    fn find(&self, loaded: &[Val<'k>], part: Part, point: Coords) -> (Val<'k>, u32) {
        let (start, index) = self.vector_of(part, point);
        let place = self.vectors.iter().position(|&it| it == (part, start));
        (loaded[place.expect("each point's vector is loaded")], index)
    }

    /// Where the vector starts that has a point's element, and that element's index in it.
    fn vector_of(&self, part: Part, point: Coords) -> (Coords, u32) {
        let shifts = self.format.shifts()[part as usize];
        let axis = self.stored(part).axis();
        let mut element = [ROWS, DEPTH].map(|axis| point[axis] >> shifts[axis]);
        let index = element[axis] % self.vector_len(part);
        element[axis] -= index;
        (
            [ROWS, DEPTH].map(|axis| element[axis] << shifts[axis]),
            index,
        )
    }

    fn vector_len(&self, part: Part) -> u32 {
        let tensor = self.stored(part);
        let shift = self.format.shifts()[part as usize][tensor.axis()];
        (self.block[tensor.axis()] >> shift).clamp(1, tensor.width())
    }

    fn stored(&self, part: Part) -> &'a Stored<'a, 'k> {
        self.tensor(part)
            .expect("the operand has its format's tensors")
    }

    fn tensor(&self, part: Part) -> Option<&'a Stored<'a, 'k>> {
        match part {
            Part::Codes => Some(&self.operand.codes),
            Part::Scales => self.operand.scales.as_ref(),
            Part::Zeros => self.operand.zeros.as_ref(),
        }
    }
}

impl SkinnyOperand<'_, '_> {
    /// Whether it has the tensors that `format` takes.
    pub(super) fn is_stored_as(&self, format: SkinnyFormat) -> bool {
        let has_zeros = matches!(format.codes, Codes::Gptq { .. } | Codes::Awq);
        self.codes.axis() == format.axis
            && self.codes.width() * self.codes.elem().bytes() >= 4
            && self.scales.is_some() == (format.scaling != SkinnyScales::None)
            && self.zeros.is_some() == has_zeros
    }
}

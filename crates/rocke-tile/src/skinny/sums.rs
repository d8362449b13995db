//! The end of a skinny GEMM. Each wave leaves its sums in LDS, as `[matrix, turn along K, row,
//! column]`. Each thread then adds a few neighbouring columns over the turns, in a fixed order.

use rocke_arch::Scalar;
use rocke_ir::{Axis, Builder, Type, Val, Visibility};

use super::main_loop::Lane;
use super::{ATOM_SIDE, SkinnyTiling};
use crate::layout::{COLUMNS, Coords, ROWS};
use crate::matrix::Side;

/// The most columns that a thread adds at once.
const MAX_VECTOR_LEN: u32 = 4;

/// The sums of a workgroup's waves, in LDS.
pub struct SkinnySums<'k> {
    tiling: SkinnyTiling,
    lds: Val<'k>,
}

impl SkinnyTiling {
    /// The neighbouring columns of the result that a thread gets together.
    pub fn vector_len(&self) -> u32 {
        (ATOM_SIDE * self.tile.columns() / self.threads()).clamp(1, MAX_VECTOR_LEN)
    }

    /// The row and the column of this thread's first result. A thread whose row is 16 or more has
    /// none.
    pub fn origin<'k>(&self, k: &'k Builder) -> [Val<'k>; 2] {
        let first = k.thread_id(Axis::X) * self.vector_len();
        [
            first.udiv(self.tile.columns()),
            first.urem(self.tile.columns()),
        ]
    }

    /// Where each of a thread's vectors is, from there.
    pub fn vector_offsets(&self) -> impl Iterator<Item = Coords> + use<> {
        let rows = self.threads() * self.vector_len() / self.tile.columns();
        (0..ATOM_SIDE).step_by(rows as usize).map(|row| [row, 0])
    }

    /// Writes a lane's `sums` of each matrix's fragments, and waits for the other waves'.
    pub(super) fn share<'k>(&self, lane: Lane<'k>, sums: &[Val<'k>]) -> SkinnySums<'k> {
        let SkinnyTiling { product, tile } = self;
        let k = lane.number.builder();
        let planes = product.matrices * tile.waves_k;
        let shared = SkinnySums {
            tiling: *self,
            lds: k.lds(product.sum_type(), planes * ATOM_SIDE * tile.columns()),
        };

        // An accumulator's slots go down the atom's rows, and so does each further 16 lanes.
        let layout = product.atom.acc_layout;
        let down = lane.number.udiv(ATOM_SIDE) * layout.position(ATOM_SIDE, 0).0;
        let across = lane.number.urem(ATOM_SIDE);
        let [lane_stride, fragment_stride] = self.column_strides();
        // Fragments whose columns are neighbours are written together.
        let together = lane_stride.min(MAX_VECTOR_LEN);
        for (matrix, sums) in (0..).zip(sums.chunks(tile.fragments() as usize)) {
            let plane = lane.turn + matrix * tile.waves_k;
            for (index, sums) in (0..).zip(sums.chunks(together as usize)) {
                for slot in 0..layout.slots() {
                    let down = down + layout.position(0, slot).0;
                    let [row, column] = match product.side_of_lanes() {
                        Side::M => [across, down],
                        Side::N => [down, across],
                    };
                    let first = lane.first_column + index * together * fragment_stride;
                    let vector = k.concat(&Vec::from_iter(sums.iter().map(|it| it.at(slot))));
                    let address = shared.address(plane, [row, first + column * lane_stride]);
                    address.store(vector);
                }
            }
        }
        k.barrier(Visibility::Lds);
        shared
    }
}

impl<'k> SkinnySums<'k> {
    /// The product with each matrix of weights, as f32, at one of this thread's
    /// [offsets](SkinnyTiling::vector_offsets).
    pub fn products(&self, offset: Coords) -> Vec<Val<'k>> {
        let SkinnyTiling { product, tile } = self.tiling;
        let origin = self.tiling.origin(self.lds.builder());
        let at = [ROWS, COLUMNS].map(|axis| origin[axis] + offset[axis]);
        let ty = Type::Data(product.sum_type(), self.tiling.vector_len());
        let units = product.formats.map(|format| format.unit(product.dtype()));
        let sum = |matrix: u32| {
            let load = |turn| {
                self.address(at[ROWS].like(matrix * tile.waves_k + turn), at)
                    .load(ty)
            };
            let sum = (1..tile.waves_k)
                .map(load)
                .fold(load(0), |sum, it| sum + it);
            sum.to(Scalar::F32) * (units[Side::M] * units[Side::N])
        };
        (0..product.matrices).map(sum).collect()
    }

    fn address(&self, plane: Val<'k>, [row, column]: [Val<'k>; 2]) -> Val<'k> {
        let SkinnyTiling { product, tile } = self.tiling;
        let index = (plane * ATOM_SIDE + row) * tile.columns() + column;
        self.lds.element(product.sum_type(), index)
    }
}

//! A few long rows, each divided among workgroups. One launch sums up every part, and the next goes on from that.

use std::ops::Range;

use rocke_ir::Val;

use crate::Machine;
use crate::geometry::Geometry;
use crate::params::{ParamList, Params};

/// The largest workgroup gets through fewer vectors than this in the time that a second launch takes.
const LEAST_ROW: u64 = 8 * 1024;
/// The fewest vectors in a part.
const LEAST_PART: u64 = 512;

/// Where a geometry has the number of parts, the points in each, and how many of the first have a vector more.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parts {
    pub count: usize,
    width: u32,
}

impl Parts {
    /// Divides the rows along `axis` into at `most` so many parts of whole vectors, if they leave the machine idle.
    pub fn of(
        geometry: &mut Geometry,
        axis: usize,
        width: u32,
        most: u64,
        machine: Machine,
    ) -> Option<Parts> {
        let (rows, units) = (geometry.extent(0..axis), u64::from(machine.compute_units));
        let vectors = geometry.sizes[axis] / u64::from(width);
        let parts = (8 * units / rows).min(vectors / LEAST_PART).min(most);
        if geometry.general || vectors < LEAST_ROW || rows > units / 2 || parts < 2 {
            return None;
        }
        let count = geometry.sizes.len();
        geometry
            .sizes
            .extend([parts, vectors / parts * u64::from(width), vectors % parts]);
        Some(Parts { count, width })
    }

    pub fn declare(self, params: &mut ParamList<'_>) {
        params.scratch();
        params.divisors(self.count..self.count + 1);
        params.extent(self.count + 1..self.count + 2, self.width, None);
        params.extent(self.count + 2..self.count + 3, 1, None);
    }

    /// This workgroup's row, its part of that row, and the points of that part.
    pub fn find<'k>(self, params: &Params<'k>) -> (Val<'k>, Val<'k>, Range<Val<'k>>) {
        let (row, part) = params.divide(params.workgroup(), self.count);
        let start = |part: Val<'k>| {
            part * params.size(self.count + 1) + part.min(params.size(self.count + 2)) * self.width
        };
        (row, part, start(part)..start(part + 1))
    }
}

//! GEMM on the matrix cores, with pointwise prologues and epilogue: the choice of tile, access widths and launches.

pub(crate) mod candidates;
mod epilogue;
mod factor;
mod family;
mod kernel;
mod options;
mod source;
mod split;
mod weights;

use rocke_arch::Caps;

use self::factor::{Factor, as_reduction, common_type};
pub(crate) use self::family::GEMM;
pub use self::options::{Coding, Format, GemmOptions, Prologue};
use self::split::Split;
pub use self::weights::Weights;
use crate::class::{Class, Stride};
use crate::geometry::{Geometry, alignment, require};
use crate::spec::Spec;
use crate::tile::{GlobalTile, GroupTile, Tiling};
use crate::{Dispatch, Formula, GemmTile, Machine, ProblemError, rows};

/// This many rows of tiles run side by side, so that their workgroups find each other's A and B in the L2 cache.
const BAND: u32 = 8;
/// Up to this many rows, a product takes as long as reading B does.
const SKINNY: u64 = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Gemm {
    axes: Axes,
    tiling: Tiling,
    /// The M side, then the N side.
    factors: [Factor; 2],
    /// The tensor that says where each group ends.
    group_ends: Option<usize>,
    /// Whether K may be anything but a positive whole number of steps.
    ragged_k: bool,
    /// What M, N and K are known to be multiples of.
    multiples: [u32; 3],
    role: Role,
}

/// What a workgroup does. See [`split`] for the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Role {
    Whole,
    Stretch,
    Combine,
}

/// The positions of the sizes: the batch axes, then M, N and K, and then each [`Count`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Axes {
    m: usize,
}

#[derive(Clone, Copy)]
enum Count {
    /// The tiles of one product.
    Tiles,
    /// The tiles of a full band.
    Band,
    /// The rows of tiles in the last band.
    LastBand,
    Bands,
    /// The steps of one tile along K.
    Steps,
    /// This and the rest are the fields of a [`Split`].
    Share,
    Whole,
    Shared,
}

impl Axes {
    fn n(self) -> usize {
        self.m + 1
    }

    fn k(self) -> usize {
        self.m + 2
    }

    fn of(self, count: Count) -> usize {
        self.m + 3 + count as usize
    }
}

pub(crate) fn dispatch(
    mut geometry: Geometry,
    formula: Formula,
    named_tile: Option<GemmTile>,
    options: &GemmOptions,
    machine: Machine,
) -> Result<Dispatch, ProblemError> {
    let (arch, mut factors) = (machine.arch, options.factors(&geometry));
    let (axes, is_transposed) = orient(&mut geometry, &mut factors, options);
    let named_tile =
        named_tile.map(|tile| if is_transposed { GemmTile { m: tile.n, n: tile.m, ..tile } } else { tile });
    let may_scale = named_tile.or(geometry.tuning.tile).is_none() && !geometry.general;
    let scaled = if may_scale { use_scaled_atoms(&mut geometry, axes, &mut factors, machine) } else { None };
    let [m, n, k] = [axes.m, axes.n(), axes.k()].map(|axis| geometry.sizes[axis]);
    let (batch, wished_tile) = (geometry.extent(0..axes.m), named_tile.or(geometry.tuning.tile));

    let is_strided = !options.is_grouped && factors.iter().all(Factor::is_strided);
    let by_rows = |geometry| rows::dispatch(geometry, as_reduction(&formula, &factors), 1, machine);
    let longest = if geometry.general { u64::MAX } else { k };
    let dtype = scaled.map_or_else(|| common_type(arch, &factors, longest), |tiling| tiling.dtype());
    if m == 1
        && factors[1].runs_along_k(&geometry, axes)
        && is_strided
        && wished_tile.is_none()
        && !geometry.general
    {
        // One row shares nothing among threads: a sum along each row of B reads it in one pass, with no LDS.
        return by_rows(geometry);
    }

    let (widths, multiples) = access_widths(&geometry, axes, &factors, options.is_grouped);
    let [left, right] =
        factors.each_ref().map(|factor| factor.loads(&geometry, axes, widths[factor.matrix()], dtype));
    let sizes = [batch, if options.is_grouped { m.div_ceil(batch) } else { m }, n, k];
    let tile = wished_tile.unwrap_or_else(|| Tiling::choose(machine, dtype, sizes, left.min(right)));
    // Twins keep two sets of sums.
    let is_crowded = options.twin.is_some() && tile.m * tile.n > 64 * tile.waves * arch.wave_size();
    let tile = if is_crowded && named_tile.is_none() { GemmTile { n: tile.n / 2, ..tile } } else { tile };
    let tiling = scaled
        .map_or_else(|| Tiling::new(arch, dtype, tile), Ok)?
        .with_stages(geometry.tuning.stages.filter(|_| scaled.is_none()));
    let tile = tiling.tile();
    if spans_too_much(&geometry, axes, tile) {
        require(is_strided, || {
            "a grouped, shuffled or block-quantised GEMM needs each tile of each tensor to span less than 2 GiB".into()
        })?;
        return by_rows(geometry);
    }

    // The rows after the last group go nowhere along K.
    let may_end_early = options.is_grouped && factors.iter().any(|factor| factor.formula.is_some());
    let ragged_k = geometry.general || may_end_early || k == 0 || !k.is_multiple_of(tile.k.into());
    let group_ends = options.is_grouped.then(|| geometry.inputs - 3);
    let design = Gemm { axes, tiling, factors, group_ends, ragged_k, multiples, role: Role::Whole };
    let may_split =
        !geometry.general && !options.is_grouped && (named_tile.is_none() || geometry.tuning.parts.is_some());
    Ok(design.launches(geometry, formula, &widths, may_split && options.twin.is_none(), machine))
}

impl Gemm {
    fn launches(
        self,
        mut geometry: Geometry,
        formula: Formula,
        widths: &[u32],
        may_split: bool,
        machine: Machine,
    ) -> Dispatch {
        let (tile, batch) = (self.tiling.tile(), geometry.extent(0..self.axes.m));
        let [m, n, k] = [0, 1, 2].map(|axis| geometry.sizes[self.axes.m + axis]);
        let (batch, down) = match self.group_ends {
            Some(_) => (1, GroupTile::count(batch, m, tile.m)),
            None => (batch, m.div_ceil(tile.m.into())),
        };
        let (across, steps, band) = (n.div_ceil(tile.n.into()), k.div_ceil(tile.k.into()), u64::from(BAND));
        let tiles = batch * down * across;
        let slots = self.slots(m, tiles, machine);
        let split =
            Split::choose(&self.tiling, tiles, steps, slots, geometry.tuning.parts).filter(|_| may_split);
        let Split { whole, shared, share } = split.unwrap_or(Split { whole: tiles, shared: 0, share: 1 });

        let class = self.class(&geometry, formula, widths, tiles);
        let order = [down * across, band * across, (down - 1) % band + 1, down.div_ceil(band)];
        geometry.sizes.extend(order.into_iter().chain([steps, share, whole, shared]));
        let stretches = split.map_or(0, |split| split.workgroups(steps));
        let launch = |(role, workgroups)| {
            let design = Gemm { role, ..self.clone() };
            Spec::launch(machine.arch, class.clone(), design, &geometry, workgroups)
        };
        let roles = [(Role::Whole, whole), (Role::Stretch, stretches), (Role::Combine, shared)];
        Dispatch {
            launches: roles.into_iter().filter(|&(_, workgroups)| workgroups > 0).map(launch).collect(),
            scratch_bytes: split.map_or(0, |split| split.scratch_bytes(&self.tiling, steps)),
        }
    }

    /// How many workgroups keep the machine busy.
    fn slots(&self, m: u64, tiles: u64, machine: Machine) -> u64 {
        let units = u64::from(machine.compute_units.max(1));
        if m > SKINNY {
            return units;
        }
        // What counts here is the bytes on their way from memory. Once there are enough, any number of tiles will do.
        let each = match self.factors[1].is_stored_as(self.tiling.dtype()) {
            true if machine.arch.caps().intersects(Caps::ASYNC_COPY | Caps::WIDE_DIRECT_TO_LDS) => 1,
            true => 2,
            false => 4,
        };
        (each * units).max(tiles)
    }

    fn class(&self, geometry: &Geometry, formula: Formula, widths: &[u32], workgroups: u64) -> Class {
        let mut class = geometry.class(formula, 0..self.axes.m, workgroups);
        for (tensor, operand) in class.operands.iter_mut().enumerate() {
            operand.align *= widths[tensor];
            let missing =
                side_of(&self.factors, tensor).map_or(self.axes.k(), |(side, _)| self.axes.n() - side);
            operand.strides[missing] = Stride::Zero;
        }
        class
    }
}

/// The side that reads `tensor`, and how.
fn side_of(factors: &[Factor; 2], tensor: usize) -> Option<(usize, Coding)> {
    let find = |side: usize| {
        let twin = factors[side].twin.map(|twin| (twin, Coding::Plain));
        factors[side].parts.iter().chain(&twin).find(|part| part.0 == tensor).map(|part| (side, part.1))
    };
    find(0).or_else(|| find(1))
}

/// Settles which axes are the batch, M and N, and says whether the last two have changed places.
fn orient(geometry: &mut Geometry, factors: &mut [Factor; 2], options: &GemmOptions) -> (Axes, bool) {
    if options.is_grouped {
        return (Axes { m: 1 }, false);
    }
    let axes = fold_batch(geometry, factors);
    let is_transposed = is_better_transposed(geometry, axes);
    if is_transposed {
        geometry.sizes.swap(axes.m, axes.n());
        geometry.tensors.iter_mut().for_each(|tensor| tensor.view.strides.swap(axes.m, axes.n()));
        factors.reverse();
    }
    (axes, is_transposed)
}

/// Where both sides are in one MX format that the matrix cores take, drops their prologues and counts K in bytes.
fn use_scaled_atoms(
    geometry: &mut Geometry,
    axes: Axes,
    factors: &mut [Factor; 2],
    machine: Machine,
) -> Option<Tiling> {
    let [a, b] = [factors[0].as_mx(geometry, axes.k())?, factors[1].as_mx(geometry, axes.k())?];
    let [m, n, k] = [axes.m, axes.n(), axes.k()].map(|axis| geometry.sizes[axis]);
    let tiling = Tiling::scaled(machine, a.dtype, [geometry.extent(0..axes.m), m, n, k])
        .filter(|_| a.dtype == b.dtype)?;
    geometry.sizes[axes.k()] = if a.dtype.is_fp8() { k } else { k / 2 };
    *factors = [a, b];
    Some(tiling)
}

/// Merges the batch into M where B is shared and the rest line up, as for `x[batch, tokens, K] @ weights`.
fn fold_batch(geometry: &mut Geometry, [a, b]: &[Factor; 2]) -> Axes {
    let batch_axes = geometry.sizes.len() - 3;
    if a.parts.iter().any(|&(tensor, coding)| coding.shifts(geometry.tensors[tensor].view.dtype)[0] > 0) {
        // Blocks of rows count from the first row of each matrix.
        return Axes { m: geometry.collapse(0..batch_axes).end };
    }
    let mut m = geometry.collapse(0..batch_axes + 1).end - 1;
    if b.parts.iter().any(|&(tensor, _)| geometry.tensors[tensor].view.strides[m] != 0) {
        // M was 1 and is gone, and this is a batch axis.
        m += 1;
        geometry.insert_unit_axis(m);
    }
    Axes { m }
}

/// The kernel stores runs along N, and has its thinnest tiles along M. Otherwise it computes `B^T A^T`.
fn is_better_transposed(geometry: &Geometry, axes: Axes) -> bool {
    let (strides, [m, n]) = (&geometry.tensors[geometry.inputs].view.strides, [axes.m, axes.n()]);
    match geometry.sizes[m].min(geometry.sizes[n]) {
        _ if geometry.general => false,
        ..=SKINNY => geometry.sizes[n] < geometry.sizes[m],
        _ => strides[m] == 1 && strides[n] != 1,
    }
}

/// How many elements each tensor moves at once, and what that takes M, N and K to be multiples of.
fn access_widths(
    geometry: &Geometry,
    axes: Axes,
    factors: &[Factor; 2],
    is_grouped: bool,
) -> (Vec<u32>, [u32; 3]) {
    let mut multiples = [1; 3];
    let mut width = |tensor: usize| {
        let view = &geometry.tensors[tensor].view;
        let (candidates, most) = match side_of(factors, tensor) {
            Some((side, coding)) => {
                let [rows, depth] = coding.shifts(view.dtype);
                // A group may start at any row.
                let along_rows = (side == 1 || !is_grouped).then_some((axes.m + side, rows));
                ([Some((axes.k(), depth)), along_rows], 4)
            }
            None => ([Some((axes.n(), 0)), None], 3),
        };
        let Some(&(axis, shift)) =
            candidates.iter().flatten().find(|&&(axis, _)| view.strides[axis] == 1 && !geometry.general)
        else {
            return 1;
        };
        let others = (0..view.strides.len()).filter(|&other| other != axis);
        let whole = geometry.sizes[axis].trailing_zeros().min(16).saturating_sub(shift);
        let width = (alignment(view, others) / view.dtype.bytes()).min(1 << whole.min(most));
        if width > 1 {
            multiples[axis - axes.m] = multiples[axis - axes.m].max(width << shift);
        }
        width
    };
    ((0..geometry.tensors.len()).map(&mut width).collect(), multiples)
}

/// Whether some tensor's part of a tile is too long for 32-bit offsets.
fn spans_too_much(geometry: &Geometry, axes: Axes, tile: GemmTile) -> bool {
    geometry.tensors.iter().any(|tensor| {
        let steps = [tile.m, tile.n, tile.k].into_iter().zip(&tensor.view.strides[axes.m..]);
        let elements =
            steps.map(|(size, &stride)| stride.saturating_mul(size.into())).fold(16, u64::saturating_add);
        elements > GlobalTile::MAX_SPAN / u64::from(tensor.view.dtype.bytes())
    })
}

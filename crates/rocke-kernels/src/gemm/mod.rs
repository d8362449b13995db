//! GEMM on the matrix cores, with any pointwise epilogue: the choice of tile, atom and access widths.

mod epilogue;
mod kernel;
mod stages;
mod staging;

use rocke_arch::{Arch, Atom, Caps, Scalar};

use crate::class::{Stride, Variant};
use crate::geometry::{Geometry, alignment};
use crate::spec::Spec;
use crate::tile::{Coords, GlobalTile, TileProduct};
use crate::{BinaryOp, Dispatch, Formula, GemmTile, Machine, ProblemError, ReduceOp, Term, rows};

/// This many rows of tiles run side by side, so that their workgroups find each other's A and B in the L2 cache.
const BAND: u32 = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Gemm {
    axes: Axes,
    tile: GemmTile,
    /// The waves along M and along N.
    waves: Coords,
    atom: &'static str,
    /// Whether K may not be a whole number of steps.
    ragged_k: bool,
    /// What M, N and K are known to be multiples of.
    multiples: [u32; 3],
    /// The steps along K that LDS holds, if operands are copied there asynchronously instead of through registers.
    stages: Option<u32>,
}

/// The positions of the sizes: the batch axes, then M, N and K, and then what the tile order divides by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Axes {
    m: usize,
}

impl Axes {
    fn n(self) -> usize {
        self.m + 1
    }

    fn k(self) -> usize {
        self.m + 2
    }

    /// The tiles of one product.
    fn tiles(self) -> usize {
        self.m + 3
    }

    /// The tiles of a full band.
    fn band(self) -> usize {
        self.m + 4
    }

    /// The rows of tiles in the last band.
    fn last_band(self) -> usize {
        self.m + 5
    }
}

pub(crate) fn dispatch(
    mut geometry: Geometry,
    formula: Formula,
    tile: Option<GemmTile>,
    machine: Machine,
) -> Result<Dispatch, ProblemError> {
    let axes = fold_batch(&mut geometry);
    let (arch, [a, b]) = (machine.arch, [2, 1].map(|back| geometry.inputs - back));
    let dtype = geometry.tensors[a].view.dtype;
    let has_atom = dtype == geometry.tensors[b].view.dtype && atoms(arch, dtype).next().is_some();
    if !has_atom && tile.is_some() {
        return Err(ProblemError(format!(
            "{arch} has no matrix instruction for these {dtype} operands; leave the tile out"
        )));
    }

    let (widths, multiples) = access_widths(&geometry, axes);
    let is_narrow = [a, b].iter().any(|&operand| widths[operand] * dtype.bytes() < 8);
    let can_copy =
        arch.has(Caps::ASYNC_COPY | Caps::MATRIX_LOAD) && widths[a].min(widths[b]) * dtype.bytes() == 16;
    let tile = tile.unwrap_or_else(|| match can_copy {
        true => choose_copied_tile(&geometry, axes, machine),
        false => choose_tile(&geometry, axes, dtype, is_narrow, machine),
    });
    let [m, n, k] = [axes.m, axes.n(), axes.k()].map(|axis| geometry.sizes[axis]);
    let spans_too_much = geometry.tensors.iter().any(|tensor| {
        let steps = [tile.m, tile.n, tile.k].into_iter().zip(&tensor.view.strides[axes.m..]);
        let elements =
            steps.map(|(size, &stride)| stride.saturating_mul(size.into())).fold(8, u64::saturating_add);
        elements > GlobalTile::MAX_SPAN / u64::from(tensor.view.dtype.bytes())
    });
    if !has_atom || spans_too_much {
        return rows::dispatch(geometry, as_reduction(&formula, a, b), 1, machine);
    }
    let (waves, atom) = arrange(arch, dtype, tile).map_err(|reason| {
        let GemmTile { m, n, k, waves } = tile;
        ProblemError(format!(
            "the tile {m}x{n}x{k} with {waves} waves does not suit {dtype} on {arch}: {reason}"
        ))
    })?;

    let (down, across) = (m.div_ceil(tile.m.into()), n.div_ceil(tile.n.into()));
    let workgroups = geometry.extent(0..axes.m) * down * across;
    let mut class = geometry.class(formula, 0..axes.m, workgroups);
    for (tensor, operand) in class.operands.iter_mut().enumerate() {
        operand.align *= widths[tensor];
        let missing = if tensor == a {
            axes.n()
        } else if tensor == b {
            axes.m
        } else {
            axes.k()
        };
        operand.strides[missing] = Stride::Zero;
    }
    let ragged_k = geometry.general || !k.is_multiple_of(tile.k.into());
    let stages = stages(arch, tile, dtype, geometry.tuning.stages).filter(|_| can_copy);
    let design = Gemm { axes, tile, waves, atom: atom.name, ragged_k, multiples, stages };
    geometry.sizes.extend([down * across, u64::from(BAND) * across, (down - 1) % u64::from(BAND) + 1]);
    Ok(Spec::launch(arch, class, Variant::Gemm(design), &geometry, workgroups).into())
}

/// Merges the batch into M where B is shared and the rest line up, as for `x[batch, tokens, K] @ weights`.
fn fold_batch(geometry: &mut Geometry) -> Axes {
    let mut m = geometry.collapse(0..geometry.sizes.len() - 2).end - 1;
    if geometry.tensors[geometry.inputs - 1].view.strides[m] != 0 {
        // M was 1 and is gone, and this is a batch axis.
        m += 1;
        geometry.insert_unit_axis(m);
    }
    Axes { m }
}

/// How many elements each tensor moves at once, and what that takes M, N and K to be multiples of.
fn access_widths(geometry: &Geometry, axes: Axes) -> (Vec<u32>, [u32; 3]) {
    let mut multiples = [1; 3];
    let mut width = |tensor: usize| {
        let view = &geometry.tensors[tensor].view;
        let candidates = match geometry.inputs.checked_sub(tensor) {
            Some(2) => &[axes.k(), axes.m][..],
            Some(1) => &[axes.k(), axes.n()],
            _ => &[axes.n()],
        };
        let Some(&axis) = candidates.iter().find(|&&axis| view.strides[axis] == 1 && !geometry.general)
        else {
            return 1;
        };
        let aligned =
            alignment(view, (0..view.strides.len()).filter(|&other| other != axis)) / view.dtype.bytes();
        let width = aligned.min(1 << geometry.sizes[axis].trailing_zeros().min(3));
        multiples[axis - axes.m] = width.max(multiples[axis - axes.m]);
        width
    };
    ((0..geometry.tensors.len()).map(&mut width).collect(), multiples)
}

/// The largest tile that still gives every compute unit a workgroup.
fn choose_tile(
    geometry: &Geometry,
    axes: Axes,
    dtype: Scalar,
    is_narrow: bool,
    machine: Machine,
) -> GemmTile {
    let (m, n, batch) = (geometry.sizes[axes.m], geometry.sizes[axes.n()], geometry.extent(0..axes.m));
    let tile = |m, n, row_bytes: u32, threads: u32| GemmTile {
        m,
        n,
        k: row_bytes / dtype.bytes().max(2),
        waves: threads / machine.arch.wave_size(),
    };
    // Where lanes hold copies of the operands, half the depth fills as many registers.
    let has_copies = atoms(machine.arch, dtype)
        .any(|atom| atom.a_layout.slots() * machine.arch.wave_size() > atom.m * atom.k);
    let row_bytes = if has_copies { 64 } else { 128 };
    if is_narrow {
        // Each piece of a narrow load takes a register and an address of its own.
        tile(64, 64, 64, 256)
    } else if m.min(n) > 64 && batch * m.div_ceil(128) * n.div_ceil(128) >= machine.compute_units.into() {
        tile(128, 128, row_bytes, 256)
    } else if m > 32 {
        tile(64, 64, 128, 256)
    } else {
        tile(32, 64, 128, 256)
    }
}

/// Likewise where no operand passes through registers, which lets a wave have a larger share.
fn choose_copied_tile(geometry: &Geometry, axes: Axes, machine: Machine) -> GemmTile {
    let (m, n, batch) = (geometry.sizes[axes.m], geometry.sizes[axes.n()], geometry.extent(0..axes.m));
    let tile = |[m, n, k, waves]: [u32; 4]| GemmTile { m, n, k, waves };
    let suits = |tile: &GemmTile| {
        let (rows, columns) = (u64::from(tile.m), u64::from(tile.n));
        let nearly_fills =
            8 * batch * m.div_ceil(rows) * n.div_ceil(columns) >= 7 * u64::from(machine.compute_units);
        // The largest tile is alone on its compute unit, so only a long K hides its start and its end.
        nearly_fills
            && 2 * m > rows
            && 2 * n > columns
            && (tile.waves == 4 || geometry.sizes[axes.k()] >= 2048)
    };
    let largest_first = [[128, 256, 64, 8], [128, 128, 64, 4], [64, 128, 64, 4], [64, 64, 64, 4]].map(tile);
    largest_first.into_iter().find(suits).unwrap_or(tile([32, 32, 128, 4]))
}

/// How many steps to keep in LDS: at least three, and up to six while that leaves room for a second workgroup.
fn stages(arch: Arch, tile: GemmTile, dtype: Scalar, wish: Option<u32>) -> Option<u32> {
    let most = arch.lds_bytes() / ((tile.m + tile.n) * tile.k * dtype.bytes());
    Some(wish.unwrap_or((most / 2).clamp(3, 6)).min(most.min(8))).filter(|&stages| stages >= 2)
}

fn atoms(arch: Arch, dtype: Scalar) -> impl Iterator<Item = &'static Atom> {
    arch.atoms().iter().filter(move |atom| atom.a == dtype && atom.b == dtype && atom.acc == Scalar::F32)
}

/// The squarest grid of waves over `tile`, and the largest atom that fits each.
fn arrange(arch: Arch, dtype: Scalar, tile: GemmTile) -> Result<(Coords, &'static Atom), String> {
    let GemmTile { m, n, k, waves } = tile;
    let most_waves = arch.max_block_threads() / arch.wave_size();
    if !([m, n, k, waves].into_iter().all(u32::is_power_of_two)
        && m.max(n).max(k) <= 512
        && waves <= most_waves)
    {
        return Err(format!("use powers of two, up to 512 for the sides and {most_waves} for the waves"));
    }
    let (threads, lds_bytes) = (waves * arch.wave_size(), (m + n) * k * dtype.bytes());
    if lds_bytes > arch.lds_bytes() {
        return Err(format!(
            "it needs {lds_bytes} bytes of LDS, and there are {}; use a smaller one",
            arch.lds_bytes()
        ));
    }
    if m.min(n) * k * dtype.bytes() < 16 * threads {
        return Err("each thread must have sixteen bytes of A and of B to load; use fewer waves".to_owned());
    }
    if m * n / threads > arch.max_vgprs().div_ceil(2) {
        return Err("its accumulators would fill the registers; use more waves".to_owned());
    }
    let split = |[down, across]: Coords, _| {
        if m / down >= n / across { [down * 2, across] } else { [down, across * 2] }
    };
    let grid = (0..waves.ilog2()).fold([1, 1], split);
    let fits = |atom: &&Atom| {
        atom.n <= m / grid[0] && atom.m <= n / grid[1] && TileProduct::min_depth(atom, arch.wave_size()) <= k
    };
    let atom = atoms(arch, dtype).filter(fits).max_by_key(|atom| (atom.m, atom.k));
    Ok((
        grid,
        atom.ok_or("no matrix instruction fits a wave's share of it; use a larger one, or fewer waves")?,
    ))
}

/// The same problem as a sum over rows of length K, which needs no matrix instruction and takes any strides.
fn as_reduction(formula: &Formula, a: usize, b: usize) -> Formula {
    formula.rewritten(|formula, term| {
        if term != Term::Product {
            return formula.push(term);
        }
        let [a, b] = [a, b].map(|input| formula.push(Term::Input(input)));
        let product = formula.binary(BinaryOp::Mul, a, b);
        formula.reduce(ReduceOp::Sum, product)
    })
}

//! A matrix product's main loop, for any kernel that has one.

use std::ops::Range;

use rocke_arch::{Arch, Atom, Caps, Scalar};
use rocke_ir::typed::{Elem, Int};
use rocke_ir::{Axis, Builder, Val};

use super::{Coords, Reading, RegisterTile, Source, Stored, TileProduct, fma};
use crate::{GemmTile, Machine, ProblemError};

/// A [`GemmTile`] that suits an element type and an architecture, and the main loop that multiplies it.
///
/// The caller decides which tile a workgroup takes, where the operands come from, and what becomes of the sums.
///
/// ```
/// use rocke_arch::{Access, ParamKind, Scalar, validate_arch};
/// use rocke_ir::{Builder, Type};
/// use rocke_kernels::GemmTile;
/// use rocke_kernels::tile::{Place, Stored, Tiling};
///
/// // The sums of `x[rows[i]] . x[j]`, over 256 columns.
/// let arch = validate_arch(Some("gfx942"))?.arch();
/// let tiling = Tiling::new(arch, Scalar::F16, GemmTile { m: 64, n: 64, k: 64, waves: 4 })?;
/// let k = Builder::new("gathered", [tiling.threads(), 1, 1]);
/// let x = k.param("x", ParamKind::pointer(Scalar::F16, Access::Read)).buffer(1000 * 512);
/// let rows = k.param("rows", ParamKind::pointer(Scalar::I32, Access::Read));
/// let out = k.param("out", ParamKind::pointer(Scalar::F32, Access::Write));
///
/// let source = || Stored::new(Scalar::F16, 1, 8, |at: &Place| {
///     [x, at.depth().lt(at.end).select(at.entry * 512 + at.depth() * 2, -16)]
/// });
/// let gathered = source().with_look_up(|row| rows.element(Scalar::I32, row).load(Type::I32));
/// let sums = tiling.multiply([&gathered, &source()], k.constant(Type::I32, 0)..k.constant(Type::I32, 256));
/// let [row, column] = sums.origin();
/// for ([down, across], run) in sums.runs() {
///     out.element(Scalar::F32, (row + down) * 64 + column + across).store(run);
/// }
/// # drop((gathered, sums));
/// # rocke_ir::verify(k.finish(), arch)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    arch: Arch,
    tile: GemmTile,
    /// The waves along M and along N.
    waves: Coords,
    /// Without one, it multiplies f32 with plain FMAs.
    atom: Option<&'static str>,
    /// The steps along K that LDS holds, where operands can be copied there asynchronously.
    stages: Option<u32>,
}

/// How the operands can be loaded, in the worse case of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loads {
    /// Less than eight bytes of LDS at a time.
    Narrow,
    /// At least eight.
    Wide,
    /// Sixteen, and just as they are multiplied.
    Whole,
}

/// A thread's share of a tile of the product.
pub struct Sums<'k> {
    product: TileProduct,
    /// The sums as the atoms hold them: f32, or i32 for integer operands.
    pub accumulators: Vec<Val<'k>>,
}

impl<'k> Sums<'k> {
    /// Where the thread's first sum is in the tile.
    pub fn origin(&self) -> [Val<'k>; 2] {
        self.product.origin(self.accumulators[0].builder().thread_id(Axis::X))
    }

    /// The sums as vectors of neighbouring columns, each with its offset from the origin.
    pub fn runs(&self) -> Vec<(Coords, Val<'k>)> {
        self.product.runs(&self.accumulators)
    }

    /// The sums, for an epilogue to compute on and store.
    #[track_caller]
    pub fn tile<T: Elem>(&self) -> RegisterTile<'k, T> {
        self.product.result(&self.accumulators)
    }
}

impl Tiling {
    /// Whether `arch` can multiply operands of `dtype`: with a matrix instruction, or f32 with plain FMAs.
    pub fn exists(arch: Arch, dtype: Scalar) -> bool {
        dtype == Scalar::F32 || has_atoms(arch, dtype)
    }

    /// Refuses a tile that does not suit, with the reason and the nearest one that does.
    pub fn new(arch: Arch, dtype: Scalar, tile: GemmTile) -> Result<Tiling, ProblemError> {
        let (waves, atom) = arrange(arch, dtype, tile).map_err(|reason| {
            let help = nearest(arch, dtype, tile).map(|tile| format!("; the nearest that does is {tile}"));
            ProblemError(format!(
                "the tile {tile} does not suit {dtype} on {arch}: {reason}{}",
                help.unwrap_or_default()
            ))
        })?;
        Ok(Tiling { arch, tile, waves, atom: atom.map(|atom| atom.name), stages: None }.with_stages(None))
    }

    /// For MX operands whose rows of exponents each step loads whole. `dtype` is that of a scaled atom, if there is one.
    pub(crate) fn scaled(machine: Machine, dtype: Scalar, [batch, m, n, k]: [u64; 4]) -> Option<Tiling> {
        let atom = machine.arch.scaled_atoms().iter().find(|atom| atom.a == dtype)?;
        let tile = Tiling::choose(machine, dtype, [batch, m.max(64), n, k], Loads::Whole);
        Some(Tiling { atom: Some(atom.name), ..Tiling::new(machine.arch, dtype, tile).ok()? })
    }

    /// The largest tile that still gives every compute unit a share of `batch` products of these sizes.
    pub fn choose(machine: Machine, dtype: Scalar, [batch, m, n, k]: [u64; 4], loads: Loads) -> GemmTile {
        let (arch, wave_size) = (machine.arch, machine.arch.wave_size());
        let tile = |[m, n, row_bytes, threads]: [u32; 4]| GemmTile {
            m,
            n,
            k: row_bytes / dtype.bytes(),
            waves: threads / wave_size,
        };
        let suits = |&[rows, columns, ..]: &[u32; 4]| {
            let (rows, columns) = (u64::from(rows), u64::from(columns));
            let nearly_fills =
                8 * batch * m.div_ceil(rows) * n.div_ceil(columns) >= 7 * u64::from(machine.compute_units);
            // The largest tile is alone on its compute unit, so only a long K hides its start and its end.
            nearly_fills
                && (2 * m > rows || rows == 16)
                && 2 * n > columns
                && (rows * columns <= 128 * 128 || k >= 2048)
        };
        // Where lanes hold copies of the operands, half the depth fills as many registers.
        let has_copies = atoms(arch, dtype).any(|atom| atom.a_layout.slots() * wave_size > atom.m * atom.k);
        let row_bytes = if has_copies { 64 } else { 128 };
        let largest_first: &[[u32; 4]] = match loads {
            _ if !has_atoms(arch, dtype) => match (m, loads) {
                (..=16, _) => &[[16, 64, 128, 128]],
                (..=32, _) => &[[32, 64, 128, 128]],
                (_, Loads::Narrow) => &[[128, 128, 32, 256], [64, 64, 32, 128]],
                _ => &[[128, 128, 64, 256], [64, 128, 64, 128], [64, 64, 64, 128]],
            },
            // Each piece of a narrow load takes a register and an address of its own.
            Loads::Narrow => &[[64, 64, 64, 256]],
            _ if m <= 16 => &[[16, 64, 2 * row_bytes, 4 * wave_size], [16, 32, 2 * row_bytes, 2 * wave_size]],
            // With no operand passing through registers, a wave can have a larger share.
            Loads::Whole if arch.has(Caps::ASYNC_COPY) => &[
                [128, 256, 128, 256],
                [128, 128, 128, 128],
                [64, 128, 128, 128],
                [64, 64, 128, 128],
                [32, 32, 256, 128],
            ],
            _ if m <= 32 => &[[32, 64, 128, 256]],
            _ => &[[128, 128, row_bytes, 256], [64, 64, 128, 256]],
        };
        tile(largest_first.iter().copied().find(suits).unwrap_or(largest_first[largest_first.len() - 1]))
    }

    /// Keeps the nearest number to `wish` of steps in LDS, on a target with asynchronous copies. The default is up
    /// to six, or eight for the thinnest tiles, while that leaves room for a second workgroup.
    pub fn with_stages(self, wish: Option<u32>) -> Tiling {
        let most = self.arch.lds_bytes() / self.tile.step_bytes(self.dtype());
        // `cp.async` needs a third step to cover its latency, even at the cost of that room.
        let least = if self.arch.has(Caps::ASYNC_COPY) { 3 } else { 2 };
        let stages =
            wish.unwrap_or((most / 2).clamp(least, if self.tile.m > 16 { 6 } else { 8 })).min(most.min(8));
        let copies = self.arch.caps().intersects(Caps::ASYNC_COPY | Caps::WIDE_DIRECT_TO_LDS);
        Tiling { stages: (copies && stages >= 2).then_some(stages), ..self }
    }

    /// The architecture.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The tile.
    pub fn tile(&self) -> GemmTile {
        self.tile
    }

    /// The element type of the operands.
    pub fn dtype(&self) -> Scalar {
        self.atom().map_or(Scalar::F32, |atom| atom.a)
    }

    /// The matrix instruction, unless it multiplies with plain FMAs.
    pub fn atom(&self) -> Option<&'static Atom> {
        self.arch.atom(self.atom?)
    }

    /// The threads of the workgroup, which must have only an X axis.
    pub fn threads(&self) -> u32 {
        self.tile.waves * self.arch.wave_size()
    }

    /// Multiplies the M side by the transpose of the N side, over `depths` of K.
    ///
    /// The whole workgroup must take part, with the same `depths`: i32 or i64, starting at a multiple of the tile's K.
    #[track_caller]
    pub fn multiply<'k, I: Int>(&self, sources: [&dyn Source<'k>; 2], depths: Range<Val<'k, I>>) -> Sums<'k> {
        let depths = depths.start.dynamic()..depths.end.dynamic();
        let (k, dtype, threads) = (depths.end.builder(), self.dtype(), self.threads());
        let (_blame, block) = (k.blame_caller(), k.block_shape());
        let stored = sources.iter().filter_map(|source| source.as_stored());
        let other = stored.map(Stored::elem).find(|&elem| elem != dtype);
        let message =
            || format!("this tiling multiplies {dtype}, but an operand is {}", other.unwrap_or(dtype));
        if !k.require(block == [threads, 1, 1], || {
            format!("this tiling takes {threads} threads, not {block:?}")
        }) || !k.require(other.is_none(), message)
        {
            return self.zeros(k, sources);
        }
        if self.sums_per_thread() <= self.arch.max_vgprs() / 4 {
            // A second wave covers the first one's barriers.
            k.set_min_waves_per_simd(2);
        }
        let product = self.product(sources);
        let accumulators = match self.copied(sources) {
            [None, None] if self.atom.is_some() => self.multiply_staged(&product, sources, depths),
            _ => self.multiply_in_ring(&product, sources, depths),
        };
        Sums { product, accumulators }
    }

    /// Zeros, arranged as [`multiply`](Self::multiply) would arrange the sums for these sources.
    pub fn zeros<'k>(&self, k: &'k Builder, sources: [&dyn Source<'k>; 2]) -> Sums<'k> {
        let product = self.product(sources);
        Sums { accumulators: product.zeros(k), product }
    }

    /// The product of one step, for a main loop of the caller's own. Its tiles in LDS are `M x K` and `N x K`.
    pub fn tile_product(&self) -> TileProduct {
        self.product_of([false; 2])
    }

    pub(crate) fn sums_per_thread(&self) -> u32 {
        self.tile.m * self.tile.n / self.threads()
    }

    pub(super) fn stages(&self) -> Option<u32> {
        self.stages
    }

    /// The rows and the depth of one step of the M side (0) or the N side (1).
    pub(super) fn operand_shape(&self, side: usize) -> Coords {
        [[self.tile.m, self.tile.n][side], self.tile.k]
    }

    /// The sources that are copied to LDS as they are, and read from there.
    pub(super) fn copied<'a, 'k>(&self, sources: [&'a dyn Source<'k>; 2]) -> [Option<&'a Stored<'a, 'k>>; 2] {
        let transposes = self.arch.caps().intersects(Caps::MATRIX_LOAD | Caps::TRANSPOSED_LDS_READ)
            && self.dtype().bytes() == 2;
        let suits = |stored: &&Stored<'_, 'k>| {
            let can_be_read = stored.axis() == 1 || transposes || self.atom.is_none();
            self.stages.is_some() && stored.has_whole_vectors() && can_be_read
        };
        match sources.map(|source| source.as_stored().filter(suits)) {
            // Atoms are too quick for one operand's loads to arrive within a step.
            [None, _] | [_, None] if self.atom.is_some() => [None; 2],
            copied => copied,
        }
    }

    /// A copy lies in LDS as it does in memory. Otherwise atoms read along K, and FMAs along the rows.
    fn product<'k>(&self, sources: [&dyn Source<'k>; 2]) -> TileProduct {
        self.product_of(
            self.copied(sources).map(|copy| copy.map_or(self.atom.is_none(), |it| it.axis() == 0)),
        )
    }

    fn product_of(&self, transposed: [bool; 2]) -> TileProduct {
        let reading = match self.arch.has(Caps::MATRIX_LOAD) && self.dtype().bytes() == 2 {
            true => Reading::Matrices { transposed },
            false => Reading::Vectors { transposed },
        };
        let (GemmTile { m, n, k, .. }, wave_size) = (self.tile, self.arch.wave_size());
        match self.atom() {
            Some(atom) => TileProduct::new(atom, wave_size, [m, n, k], self.waves, reading),
            None => TileProduct::of_fmas(wave_size, [m, n, k], self.waves, reading),
        }
    }
}

impl GemmTile {
    fn step_bytes(self, dtype: Scalar) -> u32 {
        (self.m + self.n) * self.k * dtype.bytes()
    }
}

impl std::fmt::Display for GemmTile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}x{}x{} with {} waves", self.m, self.n, self.k, self.waves)
    }
}

fn atoms(arch: Arch, dtype: Scalar) -> impl Iterator<Item = &'static Atom> {
    // With exponents of zero a scaled atom takes plain fp8, at twice the rate of the others.
    let scaled = arch.scaled_atoms().iter().filter(|atom| atom.a.is_fp8());
    arch.atoms().iter().chain(scaled).filter(move |atom| atom.a == dtype && atom.b == dtype)
}

fn has_atoms(arch: Arch, dtype: Scalar) -> bool {
    atoms(arch, dtype).next().is_some()
}

/// The squarest grid of waves over `tile`, and the largest atom that fits each, if the type has atoms.
fn arrange(arch: Arch, dtype: Scalar, tile: GemmTile) -> Result<(Coords, Option<&'static Atom>), String> {
    let (GemmTile { m, n, k, waves }, wave_size) = (tile, arch.wave_size());
    let most_waves = arch.max_block_threads() / wave_size;
    if !Tiling::exists(arch, dtype) {
        return Err("it has no matrix instruction for that type".to_owned());
    }
    if ![m, n, k, waves].into_iter().all(u32::is_power_of_two) || m.max(n).max(k) > 512 || waves > most_waves
    {
        return Err(format!(
            "it takes powers of two, up to 512 for the sides and {most_waves} for the waves"
        ));
    }
    let steps_in_lds = if has_atoms(arch, dtype) { 1 } else { 2 };
    let (threads, lds_bytes) = (waves * wave_size, steps_in_lds * tile.step_bytes(dtype));
    if lds_bytes > arch.lds_bytes() {
        return Err(format!("it needs {lds_bytes} bytes of LDS, and there are {}", arch.lds_bytes()));
    }
    if m.min(n) * k * dtype.bytes() < 16 * threads {
        return Err("each thread must have sixteen bytes of A and of B to load".to_owned());
    }
    if m * n / threads > arch.max_vgprs().div_ceil(2) {
        return Err("its accumulators would fill the registers".to_owned());
    }
    let split = |[down, across]: Coords, _| {
        if (m / down, across) > (n / across, down) { [down * 2, across] } else { [down, across * 2] }
    };
    let grid = (0..waves.ilog2()).fold([1, 1], split);
    if !has_atoms(arch, dtype) {
        let lanes = fma::lane_grid([m / grid[0], n / grid[1]], wave_size).filter(|_| m.min(k) >= fma::RUN);
        return Ok(lanes
            .map(|_| (grid, None))
            .ok_or("it takes four rows, a depth of four, and four sums a thread")?);
    }
    let fits = |atom: &&Atom| {
        atom.n <= m / grid[0] && atom.m <= n / grid[1] && TileProduct::min_depth(atom, wave_size) <= k
    };
    let atom = atoms(arch, dtype).filter(fits).max_by_key(|atom| (atom.m, atom.k));
    Ok((grid, Some(atom.ok_or("no matrix instruction fits a wave's share of it")?)))
}

/// The tile that suits and is the fewest doublings and halvings away. Of equals, it keeps the sides.
fn nearest(arch: Arch, dtype: Scalar, wanted: GemmTile) -> Option<GemmTile> {
    let sides = || (3..10).map(|bit| 1 << bit);
    let shapes = sides().flat_map(|m| sides().flat_map(move |n| sides().map(move |k| (m, n, k))));
    let tiles = shapes.flat_map(|(m, n, k)| (0..6).map(move |bit| GemmTile { m, n, k, waves: 1 << bit }));
    let distance = |tile: &GemmTile| {
        let apart = |a: u32, b: u32| (f64::from(a) / f64::from(b.max(1))).log2().abs();
        let sides = apart(tile.m, wanted.m) + apart(tile.n, wanted.n);
        1.2 * sides + 1.1 * apart(tile.k, wanted.k) + apart(tile.waves, wanted.waves)
    };
    tiles
        .filter(|&tile| arrange(arch, dtype, tile).is_ok())
        .min_by(|a, b| distance(a).total_cmp(&distance(b)))
}

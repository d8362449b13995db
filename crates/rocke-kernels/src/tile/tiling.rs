//! A matrix product's main loop, for any kernel that has one.

use std::ops::Range;

use rocke_arch::{Arch, Atom, Caps, Scalar};
use rocke_ir::typed::{Elem, Int};
use rocke_ir::{Axis, Builder, Val};

use super::{
    Coords, Job, Loads, Reading, RegisterTile, RowProduct, Source, Stored, TileProduct, fma,
};
use crate::{GemmTile, ProblemError};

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
    /// One, or two for twins.
    n_sides: u32,
    /// The steps along K that LDS holds, where operands can be copied there asynchronously.
    stages: Option<u32>,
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
        self.product
            .origin(self.accumulators[0].builder().thread_id(Axis::X))
    }

    /// The sums as vectors of neighbouring columns, each with its offset from the origin.
    pub fn runs(&self) -> Vec<(Coords, Val<'k>)> {
        self.product.runs(&self.accumulators)
    }

    /// Each run's offset, and its sums for each N side as f32.
    pub(crate) fn runs_of_each(&self) -> Vec<(Coords, Vec<Val<'k>>)> {
        let sides = self
            .accumulators
            .chunks(self.accumulators.len() / self.product.n_sides);
        let each: Vec<_> = sides.map(|side| self.product.runs(side)).collect();
        let run = |index: usize| {
            each.iter()
                .map(|runs| runs[index].1.to(Scalar::F32))
                .collect()
        };
        each[0]
            .iter()
            .enumerate()
            .map(|(index, &(offset, _))| (offset, run(index)))
            .collect()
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

    /// Refuses a tile that does not suit, with the reason and the nearest one that does. That one does not spill, given
    /// operands that load sixteen bytes at a time.
    pub fn new(arch: Arch, dtype: Scalar, tile: GemmTile) -> Result<Tiling, ProblemError> {
        let sizes = [1, u64::MAX, u64::MAX, u64::MAX];
        let job = Job {
            machine: arch.into(),
            dtype,
            sizes,
            loads: Loads::Whole,
            has_twin: false,
            adds_by_tile: true,
        };
        Tiling::for_job(&job, tile)
    }

    /// Like [`new`](Self::new), for operands that load as the job's do.
    pub(crate) fn for_job(job: &Job, tile: GemmTile) -> Result<Tiling, ProblemError> {
        let (arch, dtype) = (job.machine.arch, job.dtype);
        let (waves, atom) = arrange(arch, dtype, tile).map_err(|reason| {
            let help = nearest(job, tile).map(|tile| format!("; the nearest that does is {tile}"));
            ProblemError(format!(
                "the tile {tile} does not suit {dtype} on {arch}: {reason}{}",
                help.unwrap_or_default()
            ))
        })?;
        Ok(Tiling {
            arch,
            tile,
            waves,
            atom: atom.map(|atom| atom.name),
            n_sides: 1,
            stages: None,
        }
        .with_stages(None))
    }

    /// The same with a scaled atom, which takes MX operands whose rows of exponents each step loads whole.
    pub(crate) fn with_atom(self, atom: &'static Atom) -> Tiling {
        Tiling {
            atom: Some(atom.name),
            ..self
        }
    }

    /// The same for two N sides, which meet the M side in one loop.
    pub(crate) fn with_twin(self) -> Result<Tiling, ProblemError> {
        let (twins, tile) = (Tiling { n_sides: 2, ..self }, self.tile);
        arrange(self.arch, self.dtype(), twins.footprint()).map_err(|reason| {
            format!("the tile {tile} does not suit a product with a twin: {reason}")
        })?;
        Ok(twins.with_stages(None))
    }

    /// Keeps the nearest number to `wish` of steps in LDS, on a target with asynchronous copies. The default leaves
    /// room for a second workgroup.
    pub fn with_stages(self, wish: Option<u32>) -> Tiling {
        let (arch, tile, dtype) = (self.arch, self.footprint(), self.dtype());
        let most = (arch.lds_bytes() / tile.step_bytes(dtype)).min(8);
        let stages = wish
            .unwrap_or_else(|| Tiling::stages_beside(arch, tile, dtype, 2))
            .min(most);
        Tiling {
            stages: Tiling::least_stages(arch)
                .and(Some(stages))
                .filter(|&stages| stages >= 2),
            ..self
        }
    }

    /// The fewest stages that cover the latency of asynchronous copies, if `arch` has those.
    pub(super) fn least_stages(arch: Arch) -> Option<u32> {
        arch.has(Caps::ASYNC_COPY)
            .then_some(3)
            .or(arch.has(Caps::WIDE_DIRECT_TO_LDS).then_some(2))
    }

    /// The stages that leave room for so many `workgroups`: up to six, or eight for the thinnest tiles.
    pub(super) fn stages_beside(arch: Arch, tile: GemmTile, dtype: Scalar, workgroups: u32) -> u32 {
        let room = arch.lds_bytes() / workgroups / tile.step_bytes(dtype);
        room.clamp(
            Tiling::least_stages(arch).unwrap_or(2),
            if tile.m > 16 { 6 } else { 8 },
        )
    }

    pub(crate) fn stages(&self) -> Option<u32> {
        self.stages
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
    pub fn multiply<'k, I: Int>(
        &self,
        sources: [&dyn Source<'k>; 2],
        depths: Range<Val<'k, I>>,
    ) -> Sums<'k> {
        self.multiply_each(sources, depths.start.dynamic()..depths.end.dynamic())
    }

    /// Like [`multiply`](Self::multiply), with a source for each N side.
    #[track_caller]
    pub(crate) fn multiply_each<'k, const N: usize>(
        &self,
        sources: [&dyn Source<'k>; N],
        depths: Range<Val<'k>>,
    ) -> Sums<'k> {
        let (k, dtype, threads) = (depths.end.builder(), self.dtype(), self.threads());
        let (_blame, block) = (k.blame_caller(), k.block_shape());
        let stored = sources.iter().filter_map(|source| source.as_stored());
        let other = stored.map(Stored::elem).find(|&elem| elem != dtype);
        let message = || {
            format!(
                "this tiling multiplies {dtype}, but an operand is {}",
                other.unwrap_or(dtype)
            )
        };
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
            None if self.atom.is_some() => self.multiply_staged(&product, sources, depths),
            _ => self.multiply_in_ring(&product, sources, depths),
        };
        Sums {
            product,
            accumulators,
        }
    }

    /// Zeros, arranged as [`multiply`](Self::multiply) would arrange the sums for these sources.
    pub(crate) fn zeros<'k, const N: usize>(
        &self,
        k: &'k Builder,
        sources: [&dyn Source<'k>; N],
    ) -> Sums<'k> {
        let product = self.product(sources);
        Sums {
            accumulators: product.zeros(k),
            product,
        }
    }

    /// The product of one step, for a main loop of the caller's own. Its tiles in LDS are `M x K` and `N x K`.
    pub fn tile_product(&self) -> TileProduct {
        self.product_of([false; 2])
    }

    pub(crate) fn sums_per_thread(&self) -> u32 {
        self.tile.m * self.footprint().n / self.threads()
    }

    /// The tile that takes as much room as this one with all its N sides.
    fn footprint(&self) -> GemmTile {
        GemmTile {
            n: self.tile.n * self.n_sides,
            ..self.tile
        }
    }

    /// The rows and the depth of one step of the M side (0) or the N side (1).
    pub(super) fn operand_shape(&self, side: usize) -> Coords {
        [[self.tile.m, self.tile.n][side], self.tile.k]
    }

    /// The sources and the number of stages, if all are copied to LDS as they are and read from there.
    pub(super) fn copied<'a, 'k, const N: usize>(
        &self,
        sources: [&'a dyn Source<'k>; N],
    ) -> Option<([&'a Stored<'a, 'k>; N], u32)> {
        let transposes = RowProduct::can_transpose(self.arch) && self.dtype().bytes() == 2;
        let can_be_read = |axis: usize| match self.atom {
            Some(_) => axis == 1 || transposes,
            None => axis == 0 || fma::reads_along_k(self.sums_per_thread()),
        };
        let suits =
            |stored: &&Stored<'_, 'k>| stored.has_whole_vectors() && can_be_read(stored.axis());
        let stored: Vec<_> = sources
            .iter()
            .filter_map(|source| source.as_stored().filter(suits))
            .collect();
        stored.try_into().ok().zip(self.stages)
    }

    /// A copy lies in LDS as it does in memory. Otherwise atoms read along K, and FMAs along the rows.
    fn product<'k, const N: usize>(&self, sources: [&dyn Source<'k>; N]) -> TileProduct {
        let transposed = match self.copied(sources) {
            Some(_) => [0, 1].map(|side| sources[side].axis() == 0),
            None => [self.atom.is_none(); 2],
        };
        TileProduct {
            n_sides: N - 1,
            ..self.product_of(transposed)
        }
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
    pub(super) fn step_bytes(self, dtype: Scalar) -> u32 {
        (self.m + self.n) * self.k * dtype.bytes()
    }
}

impl std::fmt::Display for GemmTile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}x{}x{} with {} waves",
            self.m, self.n, self.k, self.waves
        )
    }
}

pub(super) fn atoms(arch: Arch, dtype: Scalar) -> impl Iterator<Item = &'static Atom> {
    // With exponents of zero a scaled atom takes plain fp8, at twice the rate of the others.
    let scaled = arch.scaled_atoms().iter().filter(|atom| atom.a.is_fp8());
    arch.atoms()
        .iter()
        .chain(scaled)
        .filter(move |atom| atom.a == dtype && atom.b == dtype)
}

pub(super) fn has_atoms(arch: Arch, dtype: Scalar) -> bool {
    atoms(arch, dtype).next().is_some()
}

/// The squarest grid of waves over `tile`, and the largest atom that fits each, if the type has atoms.
fn arrange(
    arch: Arch,
    dtype: Scalar,
    tile: GemmTile,
) -> Result<(Coords, Option<&'static Atom>), String> {
    let (GemmTile { m, n, k, waves }, wave_size) = (tile, arch.wave_size());
    let most_waves = arch.max_block_threads() / wave_size;
    if !Tiling::exists(arch, dtype) {
        return Err("it has no matrix instruction for that type".to_owned());
    }
    if ![m, n, k, waves].into_iter().all(u32::is_power_of_two)
        || m.max(n).max(k) > 512
        || waves > most_waves
    {
        return Err(format!(
            "it takes powers of two, up to 512 for the sides and {most_waves} for the waves"
        ));
    }
    let steps_in_lds = if has_atoms(arch, dtype) { 1 } else { 2 };
    let (threads, lds_bytes) = (waves * wave_size, steps_in_lds * tile.step_bytes(dtype));
    if lds_bytes > arch.lds_bytes() {
        return Err(format!(
            "it needs {lds_bytes} bytes of LDS, and there are {}",
            arch.lds_bytes()
        ));
    }
    if m.min(n) * k * dtype.bytes() < 16 * threads {
        return Err("each thread must have sixteen bytes of A and of B to load".to_owned());
    }
    if m * n / threads > arch.max_vgprs().div_ceil(2) {
        return Err("its accumulators would fill the registers".to_owned());
    }
    let split = |[down, across]: Coords, _| {
        if (m / down, across) > (n / across, down) {
            [down * 2, across]
        } else {
            [down, across * 2]
        }
    };
    let grid = (0..waves.ilog2()).fold([1, 1], split);
    if !has_atoms(arch, dtype) {
        let lanes =
            fma::lane_grid([m / grid[0], n / grid[1]], wave_size).filter(|_| m.min(k) >= fma::RUN);
        return Ok(lanes
            .map(|_| (grid, None))
            .ok_or("it takes four rows, a depth of four, and four sums a thread")?);
    }
    let fits = |atom: &&Atom| {
        atom.n <= m / grid[0]
            && atom.m <= n / grid[1]
            && TileProduct::min_depth(atom, wave_size) <= k
    };
    let atom = atoms(arch, dtype)
        .filter(fits)
        .max_by_key(|atom| (atom.m, atom.k));
    Ok((
        grid,
        Some(atom.ok_or("no matrix instruction fits a wave's share of it")?),
    ))
}

/// The tile that suits, does not spill, and is the fewest doublings and halvings away. Of equals, it keeps the sides.
fn nearest(job: &Job, wanted: GemmTile) -> Option<GemmTile> {
    let sides = || (3..10).map(|bit| 1 << bit);
    let shapes = sides().flat_map(|m| sides().flat_map(move |n| sides().map(move |k| (m, n, k))));
    let tiles = shapes.flat_map(|(m, n, k)| {
        (0..6).map(move |bit| GemmTile {
            m,
            n,
            k,
            waves: 1 << bit,
        })
    });
    let distance = |tile: &GemmTile| {
        let apart = |a: u32, b: u32| (f64::from(a) / f64::from(b.max(1))).log2().abs();
        let sides = apart(tile.m, wanted.m) + apart(tile.n, wanted.n);
        1.2 * sides + 1.1 * apart(tile.k, wanted.k) + apart(tile.waves, wanted.waves)
    };
    tiles
        .filter(|&tile| {
            arrange(job.machine.arch, job.dtype, tile).is_ok() && job.fits_registers(tile)
        })
        .min_by(|a, b| distance(a).total_cmp(&distance(b)))
}

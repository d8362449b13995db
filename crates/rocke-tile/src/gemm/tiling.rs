//! A tile with its waves, its matrix step and its stages chosen.

use std::ops::Range;

use rocke_arch::{Arch, Atom, Caps, SIMDS, Scalar};
use rocke_ir::WarpgroupElem;

use super::{GemmTile, OperandLoads, Scaling, TileSpace};
use crate::error::ProblemError;
use crate::layout::{COLUMNS, Coords, Layout, PANEL_BYTES, PIECE_BYTES, ROWS};
use crate::matrix::{GemmShape, MatrixStep, Plan, Side, TileProduct, fma, warpgroup};
use crate::pipeline::Transfer;

const LONGEST_SIDE: u32 = 512;

/// More stages than this hide no more latency, unless a producer fills them.
const MAX_STAGES: u32 = 8;

/// The same for any but the skinniest tiles, whose steps are the shortest.
const MAX_USUAL_STAGES: u32 = 6;

/// The same under ping-pong, whose workgroup has its compute unit to itself.
const MAX_PING_PONG_STAGES: u32 = 4;

/// The side of AMD's smallest atoms.
const SMALLEST_ATOM: u32 = 16;

/// With more, a wave would start with too few registers for its accumulators.
const MAX_WAVES_WITH_PRODUCER: u32 = 16;

/// A [`GemmTile`] that suits an element type and an architecture, and the main loop that multiplies
/// it.
///
/// The caller decides which tile a workgroup takes, where the operands come from, and what becomes
/// of the accumulators.
///
/// ```
/// use rocke_arch::{Access, ParamKind, Scalar, validate_arch};
/// use rocke_ir::{Builder, Type};
/// use rocke_tile::{DEPTH, GemmTile, Place, Stored, Tiling};
///
/// // `x[rows[i]] . x[j]`, over 256 columns.
/// let arch = validate_arch(Some("gfx942"))?.arch();
/// let tiling = Tiling::new(arch, Scalar::F16, GemmTile { m: 64, n: 64, k: 64, waves: 4 })?;
/// let k = Builder::new("gathered", [tiling.threads(), 1, 1]);
/// let x = k.param("x", ParamKind::pointer(Scalar::F16, Access::Read)).buffer(1000 * 512);
/// let rows = k.param("rows", ParamKind::pointer(Scalar::I32, Access::Read));
/// let out = k.param("out", ParamKind::pointer(Scalar::F32, Access::Write));
///
/// let source = || Stored::new(Scalar::F16, DEPTH, 8, |at: &Place| {
///     [x, at.depth().lt(at.end).select(at.entry * 512 + at.depth() * 2, -16)]
/// });
/// let gathered = source().with_look_up(|row| rows.element(Scalar::I32, row).load(Type::I32));
/// let depths = k.constant(Type::I32, 0)..k.constant(Type::I32, 256);
/// let accumulators = tiling.multiply([&gathered, &source()], depths);
/// let [row, column] = accumulators.origin();
/// for ([down, across], vector) in accumulators.runs() {
///     out.element(Scalar::F32, (row + down) * 64 + column + across).store(vector);
/// }
/// # drop((gathered, accumulators));
/// # rocke_ir::verify(k.finish(), arch)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    arch: Arch,
    tile: GemmTile,
    /// The waves along M and along N.
    waves: Coords,
    step: MatrixStep,
    is_gated: bool,
    stages: Option<u32>,
    producer: Option<Producer>,
    /// If the operands are fp8, of which two take the place of each of the step's elements.
    fp8: Option<Scalar>,
    /// How many of the tile's columns are multiplied.
    columns: u32,
    is_ping_pong: bool,
    scaling: Option<Scaling>,
}

/// How a [`Tiling`] is [specialised](crate::Schedule::Specialized).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Producer {
    /// The workgroups that share a compute unit's registers.
    pub resident: u32,
    /// The neighbouring workgroups that have the same tiles of B, and share their loads.
    pub cluster: u32,
}

impl Tiling {
    /// Refuses a tile that does not suit, with the reason and the nearest one that does. That one
    /// does not spill, given operands that load 16 bytes at a time.
    pub fn new(arch: Arch, dtype: Scalar, tile: GemmTile) -> Result<Tiling, ProblemError> {
        TileSpace {
            arch,
            dtype,
            loads: OperandLoads::Whole,
            is_gated: false,
            scaling: None,
        }
        .tiling(tile)
    }

    /// With the squarest grid of waves, and the largest atom that fits a wave's share.
    pub(super) fn arranged(
        arch: Arch,
        dtype: Scalar,
        tile: GemmTile,
        is_gated: bool,
    ) -> Result<Tiling, String> {
        check(arch, dtype, tile, is_gated)?;
        let waves = wave_grid(tile);
        let step = MatrixStep::fitting(arch, dtype, largest_atom(tile, waves))
            .filter(|_| tile.m >= fma::VECTOR_LEN);
        let step = step.ok_or(match MatrixStep::has_atoms(arch, dtype) {
            true => "no matrix instruction fits a wave's share of it",
            false => "it takes four rows, a depth of four, and four results a thread",
        })?;
        Ok(Tiling {
            arch,
            tile,
            waves,
            step,
            is_gated,
            stages: None,
            producer: None,
            fp8: None,
            columns: tile.n,
            is_ping_pong: false,
            scaling: None,
        }
        .with_stages(None))
    }

    /// Pins the atom, as to a scaled one for MX operands. The error says why it does not fit.
    pub fn with_atom(self, atom: &'static Atom) -> Result<Tiling, ProblemError> {
        let tiling = Tiling {
            step: MatrixStep::Atom(atom),
            ..self
        };
        let mut shape = largest_atom(self.tile, self.waves);
        if self.is_ping_pong && self.tile.m.is_power_of_two() {
            // Each half must hold an atom. Any other height has three or more.
            shape.m /= 2;
        }
        TileProduct::new(self.arch, tiling.step, shape, [1, 1])?;
        Ok(tiling)
    }

    /// Takes the deepest atom whose result has this `side`, such as 16 or 32.
    pub fn with_atom_side(self, side: u32) -> Result<Tiling, ProblemError> {
        let Tiling { arch, tile, .. } = self;
        let dtype = self.step.dtype();
        let atoms: Vec<_> = match self.scaling {
            Some(Scaling::Mx) => arch
                .scaled_atoms()
                .iter()
                .filter(|it| it.a == dtype)
                .collect(),
            _ => MatrixStep::atoms(arch, dtype).collect(),
        };
        let fits = |atom: &&'static Atom| {
            atom.m == side && MatrixStep::Atom(atom).min_depth(arch) <= tile.k
        };
        let atom = atoms.into_iter().filter(fits).max_by_key(|atom| atom.k);
        self.with_atom(atom.ok_or_else(|| {
            format!(
                "{arch} has no {side}x{side} matrix instruction for {dtype} and a K of {}",
                tile.k
            )
        })?)
    }

    /// With CDNA's smallest atom, if that is as fast. Kernels on the larger ones are reported to
    /// run at a lower clock.
    pub(super) fn preferring_16x16(self) -> Tiling {
        let rate = |tiling: &Tiling| tiling.atom().map(|it| it.m * it.n * it.k / it.cycles);
        let small = self.with_atom_side(SMALLEST_ATOM).ok();
        small
            .filter(|it| self.arch.isa().is_cdna() && rate(it) >= rate(&self))
            .unwrap_or(self)
    }

    /// Runs its waves in [ping-pong](crate::Schedule::PingPong), with the smallest atom and as many
    /// stages as fit. It takes CDNA, eight waves, and two atoms along M for each.
    ///
    /// That is the default for such a tile, and `false` undoes it.
    pub fn with_ping_pong(self, is_on: bool) -> Result<Tiling, ProblemError> {
        let Tiling { arch, tile, .. } = self;
        match (is_on, self.is_ping_pong, self.scaling) {
            (false, false, _) => return Ok(self),
            (false, true, None) => {
                return Ok(
                    Tiling::arranged(arch, self.dtype(), tile, self.is_gated)?.preferring_16x16()
                );
            }
            (false, true, Some(_)) => return Err("only ping-pong applies scales".into()),
            (true, ..) => {}
        }
        if !arch.isa().is_cdna() || tile.waves != 2 * SIMDS {
            return Err(format!(
                "ping-pong takes CDNA and eight waves, not {arch} and {}",
                tile.waves
            )
            .into());
        }
        let tiling = Tiling {
            is_ping_pong: true,
            // A wave keeps all its fragments of B for both turns, so those of a second B count.
            waves: wave_grid(footprint(tile, self.is_gated)),
            ..self
        };
        tiling.with_atom_side(SMALLEST_ATOM)?.fitted_to_lds()
    }

    /// Runs in ping-pong, and applies both operands' [scales](crate::Stored::with_scales). Its K tile
    /// is 128 bytes. For MX, a pair of fp4 counts as an i8.
    pub fn with_scaling(self, scaling: Scaling) -> Result<Tiling, ProblemError> {
        let tiling = Tiling {
            scaling: Some(scaling),
            ..self
        };
        let GemmTile { m, n, k, .. } = self.tile;
        let suits = !self.is_gated
            && self.dtype().bytes() == 1
            && k == Scaling::K_TILE_BYTES
            && m.max(n) <= Scaling::LONGEST_SIDE;
        if !suits {
            return Err(
                "scales take one B, 8-bit operands, a K tile of 128 and sides up to 256".into(),
            );
        }
        if scaling == Scaling::Blocks && (!self.dtype().is_fp8() || n < Scaling::BLOCK) {
            return Err("blocks take fp8, and at least 128 columns".into());
        }
        tiling.with_ping_pong(true)
    }

    /// Whether it runs in [ping-pong](Self::with_ping_pong).
    pub fn is_ping_pong(&self) -> bool {
        self.is_ping_pong
    }

    /// The scales that it applies, if any.
    pub fn scaling(&self) -> Option<Scaling> {
        self.scaling
    }

    fn fitted_to_lds(self) -> Result<Tiling, ProblemError> {
        let [needed, limit] = [
            self.stage_bytes() + self.scale_bytes(),
            self.arch.lds_bytes(),
        ];
        if needed > limit {
            return Err(
                format!("ping-pong needs {needed} bytes of LDS, and there are {limit}").into(),
            );
        }
        Ok(self.with_stages(None))
    }

    /// The rows of the top and of the bottom, which ping-pong multiplies in turn.
    pub(super) fn halves(&self) -> [Range<u32>; 2] {
        let grain = self.waves[ROWS] * self.atom().map_or(1, |atom| atom.n);
        // The first turn is the shorter, as the second hides more reads.
        let middle = self.tile.m / 2 / grain * grain;
        [0..middle, middle..self.tile.m]
    }

    /// The rows of a tile in LDS that holds these `rows`: a power of two, and a vector for each
    /// thread.
    pub(super) fn rows_in_lds(&self, rows: u32) -> u32 {
        let least = PIECE_BYTES * self.threads() / (self.tile.k * self.step.dtype().bytes());
        rows.next_power_of_two().max(least)
    }

    /// The LDS that its scales take.
    pub fn scale_bytes(&self) -> u32 {
        self.scaling.map_or(0, |scaling| {
            scaling.lds_bytes(Side::M, self.tile.m) + scaling.lds_bytes(Side::N, self.tile.n)
        })
    }

    /// Keeps the nearest number to `stages` of K tiles in LDS, on a target that can copy them
    /// there. The default leaves room for a second workgroup.
    #[must_use]
    pub fn with_stages(self, stages: Option<u32>) -> Tiling {
        let room = self.arch.lds_bytes() - self.scale_bytes();
        let most = (room / self.stage_bytes()).min(if self.producer.is_some() {
            2 * MAX_STAGES
        } else {
            MAX_STAGES
        });
        let stages = stages.unwrap_or_else(|| self.stages_beside(2)).min(most);
        let has_ring = Tiling::least_stages(self.arch).is_some() && stages >= 2;
        Tiling {
            stages: has_ring.then_some(stages),
            ..self
        }
    }

    /// Has a producer load the operands by tensor copy, if [warpgroups](Self::takes_warpgroups)
    /// multiply them. Every source then needs a [tensor map](crate::Stored::with_tensor_map).
    #[must_use]
    pub fn with_producer(self, producer: Producer) -> Tiling {
        let suits = self.takes_warpgroups()
            && self.stages.is_some()
            && self.tile.waves <= MAX_WAVES_WITH_PRODUCER;
        Tiling {
            producer: suits.then_some(producer),
            ..self
        }
    }

    /// Its producer, if it has one.
    pub fn producer(&self) -> Option<Producer> {
        self.producer
    }

    /// How a product lies in the registers under a producer.
    pub fn layout_with_producer(&self) -> Layout {
        let product = self.in_warpgroups().product([false; 2]);
        product.result_layout().row_major(Layout::USUAL_VECTOR_LEN)
    }

    /// The same with fewer `columns`, so that a product's tiles can fill whole waves of workgroups.
    ///
    /// It takes a producer, and a multiple of 32 that is more than half the tile's columns.
    pub fn narrowed(self, columns: u32) -> Option<Tiling> {
        let suits = self.producer.is_some()
            && columns.is_multiple_of(TileProduct::GRAIN)
            && columns.checked_next_power_of_two() == Some(self.tile.n);
        suits.then_some(Tiling { columns, ..self })
    }

    /// The same bytes as fp8, so with twice the K. It takes a 16-bit tiling with a producer, and
    /// operands that are contiguous along K.
    ///
    /// Within a K tile its sums keep about 14 bits. Those of the K tiles are added in f32.
    pub fn for_fp8(self, dtype: Scalar) -> Option<Tiling> {
        let suits = self.producer.is_some()
            && self.fp8.is_none()
            && WarpgroupElem::of(dtype).is_some_and(WarpgroupElem::is_fp8);
        suits.then_some(Tiling {
            fp8: Some(dtype),
            ..self
        })
    }

    /// The fewest stages that cover the latency of copies to LDS, if `arch` has those.
    pub fn least_stages(arch: Arch) -> Option<u32> {
        Transfer::copy_on(arch).map(|transfer| {
            if transfer == Transfer::AsyncCopy {
                3
            } else {
                2
            }
        })
    }

    /// The stages that leave room in LDS for this number of `workgroups`.
    pub fn stages_beside(&self, workgroups: u32) -> u32 {
        if self.is_ping_pong {
            let room = (self.arch.lds_bytes() - self.scale_bytes()) / self.stage_bytes();
            return room.min(MAX_PING_PONG_STAGES);
        }
        let room = self.arch.lds_bytes() / workgroups.max(1) / self.stage_bytes();
        let is_skinny = u64::from(self.tile.m) <= TileSpace::SKINNY_ROWS;
        let most = if is_skinny {
            MAX_STAGES
        } else {
            MAX_USUAL_STAGES
        };
        room.clamp(Tiling::least_stages(self.arch).unwrap_or(2), most)
    }

    /// The K tiles that LDS holds if the operands are copied there, where they can be.
    pub fn stages(&self) -> Option<u32> {
        self.stages
    }

    /// The LDS that one K tile of every operand takes. A narrowed B whose columns are contiguous
    /// takes whole panels of 64.
    pub fn stage_bytes(&self) -> u32 {
        let dtype = self.step.dtype();
        // Panels that follow each other along K keep the room of a whole tile.
        let is_one_panel = self.tile.k * dtype.bytes() == PANEL_BYTES;
        let n = if is_one_panel {
            self.columns
        } else {
            self.tile.n
        };
        let m = match self.is_ping_pong {
            true => self
                .halves()
                .map(|rows| self.rows_in_lds(rows.end - rows.start))
                .iter()
                .sum(),
            false => self.tile.m.next_power_of_two(),
        };
        footprint(GemmTile { m, n, ..self.tile }, self.is_gated).stage_bytes(dtype)
    }

    /// The architecture.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// The tile.
    pub fn tile(&self) -> GemmTile {
        GemmTile {
            n: self.columns,
            k: self.tile.k << u32::from(self.fp8.is_some()),
            ..self.tile
        }
    }

    /// The element type of the operands.
    pub fn dtype(&self) -> Scalar {
        self.fp8.unwrap_or(self.step.dtype())
    }

    /// The matrix instruction, unless it multiplies with plain FMAs.
    pub fn atom(&self) -> Option<&'static Atom> {
        self.step.atom()
    }

    /// The waves along M and along N.
    pub fn waves(&self) -> Coords {
        self.waves
    }

    /// How many lanes hold each element of an operand.
    pub fn operand_copies(&self) -> u32 {
        self.step.operand_copies(self.arch)
    }

    /// The threads of the workgroup, which must have only an X axis.
    pub fn threads(&self) -> u32 {
        self.tile.waves * self.arch.wave_size()
    }

    /// The results that each thread holds.
    pub fn accumulators_per_thread(&self) -> u32 {
        self.tile.m * footprint(self.tile(), self.is_gated).n / self.threads()
    }

    /// Whether its step can take an operand that was copied to LDS with this axis contiguous.
    pub fn reads_as_stored(&self, contiguous_axis: usize) -> bool {
        match (self.step, contiguous_axis) {
            (_, ROWS) => self.fp8.is_none() && self.step.reads_transposed(self.arch),
            (MatrixStep::Fma, _) => fma::reads_along_k(self.accumulators_per_thread()),
            (MatrixStep::Atom(_), _) => true,
        }
    }

    /// Whether operands that are copied to LDS are multiplied by Hopper's warpgroups.
    pub fn takes_warpgroups(&self) -> bool {
        let results = self.accumulators_per_thread() * self.threads();
        let GemmTile { m, n, k, waves } = self.tile;
        let dtype = self.step.dtype();
        let panel = PANEL_BYTES / dtype.bytes();
        warpgroup::fits(self.arch, dtype, n, results, waves)
            && m == waves * warpgroup::ROWS_PER_WAVE
            && n.min(k) >= panel
    }

    /// How many K tiles are on their way to a ring of `stages`, while one is multiplied.
    pub fn tiles_in_flight(&self, stages: u32) -> u32 {
        stages - 1 - u32::from(self.lags(stages))
    }

    /// Whether a ring has a stage to spare for products that run on into the next round.
    pub(super) fn lags(&self, stages: u32) -> bool {
        let least = if self.producer.is_some() { 3 } else { 4 };
        self.takes_warpgroups() && self.fp8.is_none() && stages >= least
    }

    /// With whole rows in each wave, as warpgroups have them.
    pub(super) fn in_warpgroups(self) -> Tiling {
        Tiling {
            waves: [self.tile.waves, 1],
            ..self
        }
    }

    /// The product of one K tile, for a main loop of the caller's own. Its tiles in LDS are `M x K`
    /// and `N x K`.
    pub fn tile_product(&self) -> TileProduct {
        self.product([false; 2])
    }

    pub(super) fn product(&self, transposed: [bool; 2]) -> TileProduct {
        let Tiling {
            arch,
            step,
            waves,
            columns: n,
            tile:
                GemmTile {
                    m,
                    k,
                    waves: all_waves,
                    ..
                },
            ..
        } = *self;
        Plan {
            arch,
            step,
            shape: GemmShape { m, n, k },
            waves,
            all_waves,
            // A tensor copy cannot reorder the rows of B, so a lane gets pairs of columns.
            is_chained: self.producer.is_some(),
            is_interleaved: self.is_ping_pong || !m.is_power_of_two(),
            transposed,
        }
        .build()
    }

    /// A, B, and the second B of a gated GEMM.
    pub(super) fn operands(&self) -> usize {
        2 + usize::from(self.is_gated)
    }
}

/// The waves along M and along N that give each the squarest share.
fn wave_grid(GemmTile { m, n, waves, .. }: GemmTile) -> Coords {
    // Each wave has at least one atom of every turn that the waves take along M.
    let most_down = match m.is_power_of_two() {
        true => waves,
        false => (1 << m.trailing_zeros()) / SMALLEST_ATOM,
    };
    let halve_longer_side = |[down, across]: Coords, _| {
        if down < most_down && (m / down, across) > (n / across, down) {
            [down * 2, across]
        } else {
            [down, across * 2]
        }
    };
    (0..waves.ilog2()).fold([1, 1], halve_longer_side)
}

/// The largest atom of which a wave's share is a whole number.
fn largest_atom(tile: GemmTile, waves: Coords) -> GemmShape {
    GemmShape {
        m: (1 << tile.m.trailing_zeros()) / waves[ROWS],
        n: tile.n / waves[COLUMNS],
        k: tile.k,
    }
}

/// The tile that takes as much room as this one with both its Bs.
fn footprint(tile: GemmTile, is_gated: bool) -> GemmTile {
    GemmTile {
        n: tile.n << u32::from(is_gated),
        ..tile
    }
}

fn check(arch: Arch, dtype: Scalar, tile: GemmTile, is_gated: bool) -> Result<(), String> {
    let GemmTile { m, n, k, waves } = tile;
    let most_waves = arch.max_block_threads() / arch.wave_size();
    if !MatrixStep::exists(arch, dtype) {
        return Err("it has no matrix instruction for that type".to_owned());
    }
    let is_in_range = m.max(n).max(k) <= LONGEST_SIDE && waves <= most_waves;
    let takes_any_rows = arch.has(Caps::SCHEDULING) && MatrixStep::has_atoms(arch, dtype);
    let has_whole_atoms = takes_any_rows && m > 0 && m.is_multiple_of(SMALLEST_ATOM);
    let is_whole = [n, k, waves].into_iter().all(u32::is_power_of_two)
        && (m.is_power_of_two() || has_whole_atoms);
    if !is_in_range || !is_whole {
        let or_rows = if takes_any_rows {
            ", though M may be any multiple of 16"
        } else {
            ""
        };
        return Err(format!(
            "it takes powers of two, up to {LONGEST_SIDE} for the sides and {most_waves} for the waves{or_rows}"
        ));
    }
    let threads = waves * arch.wave_size();
    let footprint = footprint(tile, is_gated);
    let least_stages = if MatrixStep::has_atoms(arch, dtype) {
        1
    } else {
        2
    };
    let padded = GemmTile {
        m: m.next_power_of_two(),
        ..footprint
    };
    let lds_bytes = least_stages * padded.stage_bytes(dtype);
    if lds_bytes > arch.lds_bytes() {
        return Err(format!(
            "it needs {lds_bytes} bytes of LDS, and there are {}",
            arch.lds_bytes()
        ));
    }
    if padded.m.min(n) * k * dtype.bytes() < PIECE_BYTES * threads {
        return Err("each thread must have sixteen bytes of A and of B to load".to_owned());
    }
    if m * footprint.n / threads > arch.max_vgprs().div_ceil(2) {
        return Err("its accumulators would fill the registers".to_owned());
    }
    Ok(())
}

//! The tiles that suit an architecture and a kind of operand, and do not spill.

use rocke_arch::{Arch, Caps, Scalar};

use super::{GemmTile, Scaling, Tiling};
use crate::error::ProblemError;
use crate::layout::PIECE_BYTES;
use crate::matrix::MatrixStep;

/// How the operands can be loaded, in the worse case of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OperandLoads {
    /// Less than eight bytes of LDS at a time.
    Narrow,
    /// At least eight.
    Wide,
    /// As vectors of packed values, which wait in few registers.
    Packed,
    /// Sixteen bytes at a time, and just as they are multiplied.
    Whole,
}

/// What decides which [`GemmTile`]s are good, apart from the sizes.
#[derive(Clone, Copy, Debug)]
pub struct TileSpace {
    /// The architecture.
    pub arch: Arch,
    /// The type in which the operands are multiplied.
    pub dtype: Scalar,
    /// How they are loaded.
    pub loads: OperandLoads,
    /// Whether it is a gated (dual) GEMM, with a second B.
    pub is_gated: bool,
    /// The scales that the main loop applies to both operands.
    pub scaling: Option<Scaling>,
}

/// A tile in terms that hold for every element type and wave size.
struct Candidate {
    m: u32,
    n: u32,
    k_bytes: u32,
    threads: u32,
}

const fn tile(m: u32, n: u32, k_bytes: u32, threads: u32) -> Candidate {
    Candidate {
        m,
        n,
        k_bytes,
        threads,
    }
}

/// Beyond two waves on each SIMD, each has fewer registers.
const MAX_THREADS: u32 = 512;

/// The tiles that CDNA runs in ping-pong. Their heights let a product fill whole rounds of
/// workgroups.
const PING_PONG: [Candidate; 10] = [
    tile(256, 256, 128, 512),
    tile(224, 256, 128, 512),
    tile(192, 256, 128, 512),
    tile(160, 256, 128, 512),
    tile(128, 256, 128, 512),
    tile(256, 128, 128, 512),
    tile(192, 128, 128, 512),
    tile(160, 128, 128, 512),
    tile(128, 128, 128, 512),
    tile(96, 128, 128, 512),
];

/// The results of the smallest atom.
const ATOM_RESULTS: u32 = 16 * 16;

impl TileSpace {
    /// A product with up to this many rows is skinny: it takes as long as reading B does.
    pub const SKINNY_ROWS: u64 = 16;

    /// The tilings that are worth considering, largest first. The tests hold each to no spills.
    pub fn tilings(&self, is_skinny: bool) -> Vec<Tiling> {
        let arranged = |tile| self.arranged(tile).ok();
        self.tiles(is_skinny)
            .into_iter()
            .filter_map(arranged)
            .collect()
    }

    /// Eight waves run in ping-pong wherever they can.
    fn arranged(&self, tile: GemmTile) -> Result<Tiling, String> {
        let tiling = Tiling::arranged(self.arch, self.dtype, tile, self.is_gated)?;
        match self.scaling {
            Some(scaling) => tiling.with_scaling(scaling).map_err(|it| it.to_string()),
            None => Ok(tiling
                .with_ping_pong(true)
                .unwrap_or(tiling.preferring_16x16())),
        }
    }

    fn tiles(&self, is_skinny: bool) -> Vec<GemmTile> {
        let wave_size = self.arch.wave_size();
        let fitted = |Candidate {
                          m,
                          n,
                          k_bytes,
                          threads,
                      }| {
            let waves = threads / wave_size;
            // The two Bs share the room of one, if each thread still has a vector, and each wave an
            // atom.
            let is_halved = self.is_gated
                && n / 2 * k_bytes >= PIECE_BYTES * threads
                && n / 2 * m >= ATOM_RESULTS * waves;
            GemmTile {
                m,
                n: if is_halved { n / 2 } else { n },
                k: k_bytes / self.dtype.bytes(),
                waves,
            }
        };
        self.candidates(is_skinny).into_iter().map(fitted).collect()
    }

    fn candidates(&self, is_skinny: bool) -> Vec<Candidate> {
        let TileSpace {
            arch, dtype, loads, ..
        } = *self;
        let wave = arch.wave_size();
        let by_fmas = !MatrixStep::has_atoms(arch, dtype);
        // Where lanes hold copies of the operands, half the depth fills as many registers.
        let has_copies = MatrixStep::atoms(arch, dtype)
            .any(|atom| MatrixStep::Atom(atom).operand_copies(arch) > 1);
        let deep = if has_copies { 64 } else { 128 };
        let by_warpgroups = arch.has(Caps::WARPGROUP_MATRIX) && dtype.bytes() == 2;
        match loads {
            _ if self.scaling.is_some() => PING_PONG
                .into_iter()
                .chain([tile(64, 128, 128, 512)])
                .collect(),
            // Each narrow load takes a register and an address of its own.
            OperandLoads::Narrow if by_fmas => vec![tile(64, 128, 64, 128), tile(64, 64, 64, 256)],
            OperandLoads::Narrow if arch.has(Caps::ASYNC_COPY) => vec![
                tile(128, 64, 64, 128),
                tile(64, 64, 64, 256),
                tile(32, 64, 64, 128),
                tile(32, 32, 64, 64),
            ],
            OperandLoads::Narrow => vec![tile(64, 64, 64, 256)],
            _ if is_skinny => vec![
                tile(16, 64, 2 * deep, 4 * wave),
                tile(16, 32, 2 * deep, 2 * wave),
            ],
            _ if by_fmas => vec![
                tile(64, 128, 64, 128),
                tile(128, 64, 64, 128),
                tile(64, 64, 128, 128),
                tile(32, 64, 128, 128),
                tile(32, 32, 128, 64),
            ],
            OperandLoads::Whole if by_warpgroups => vec![
                tile(128, 256, 128, 256),
                tile(128, 128, 128, 256),
                tile(64, 128, 128, 128),
                tile(128, 64, 128, 256),
                tile(64, 64, 256, 128),
                tile(64, 64, 128, 128),
                tile(32, 64, 256, 128),
                tile(32, 32, 256, 128),
            ],
            // With little or nothing passing through registers, a wave can have a larger share.
            OperandLoads::Whole if arch.has(Caps::ASYNC_COPY) => vec![
                tile(128, 128, 128, 128),
                tile(64, 128, 128, 128),
                tile(128, 64, 128, 128),
                tile(64, 64, 256, 128),
                tile(64, 64, 128, 128),
                tile(32, 64, 256, 128),
                tile(32, 32, 256, 128),
            ],
            OperandLoads::Packed if arch.has(Caps::ASYNC_COPY) => vec![
                tile(128, 128, 128, 128),
                tile(128, 64, 128, 128),
                tile(64, 64, 128, 128),
                tile(32, 64, 256, 128),
            ],
            _ if arch.isa().is_cdna() && dtype != Scalar::F32 => self.of_cdna(),
            OperandLoads::Whole => vec![
                tile(128, 128, deep, 256),
                tile(128, 64, deep, 256),
                tile(64, 64, 128, 256),
                tile(32, 64, 2 * deep, 256),
                tile(32, 64, 128, 256),
            ],
            OperandLoads::Wide | OperandLoads::Packed => vec![
                tile(128, 128, deep, 256),
                tile(128, 64, deep, 256),
                tile(64, 64, 128, 256),
                tile(32, 64, 128, 256),
            ],
        }
    }

    fn of_cdna(&self) -> Vec<Candidate> {
        let mut tiles = Vec::from(PING_PONG);
        let is_whole = self.loads == OperandLoads::Whole;
        let has_ring = is_whole && Tiling::least_stages(self.arch).is_some();
        if !is_whole {
            // What waits to be converted takes registers too.
            tiles.retain(|it| it.m * it.n <= 128 * 256);
        }
        if !has_ring {
            tiles.retain(|it| it.m >= 128);
            tiles.extend([tile(128, 128, 128, 256), tile(96, 128, 128, 256)]);
        }
        tiles.extend([tile(64, 128, 128, 256), tile(128, 64, 128, 256)]);
        if is_whole && !has_ring {
            // With one stage, only a deeper K tile has more loads in flight.
            tiles.extend([
                tile(128, 128, 256, 512),
                tile(64, 64, 256, 256),
                tile(32, 64, 256, 256),
            ]);
        }
        tiles.extend([tile(64, 64, 128, 256), tile(32, 64, 128, 256)]);
        tiles
    }

    /// The main loop for `tile`. The error for one that does not suit names the nearest that does.
    pub fn tiling(&self, tile: GemmTile) -> Result<Tiling, ProblemError> {
        self.arranged(tile).map_err(|reason| {
            let TileSpace { arch, dtype, .. } = *self;
            let help = self
                .nearest(tile)
                .map(|tile| format!("; the nearest that does is {tile}"));
            format!(
                "the tile {tile} does not suit {dtype} on {arch}: {reason}{}",
                help.unwrap_or_default()
            )
            .into()
        })
    }

    /// The tile that suits, does not spill, and is the fewest doublings and halvings away.
    fn nearest(&self, wanted: GemmTile) -> Option<GemmTile> {
        let sides = || (3..10).map(|bit| 1 << bit);
        let shapes =
            sides().flat_map(|m| sides().flat_map(move |n| sides().map(move |k| (m, n, k))));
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
            // Of equally near tiles, it changes the waves first, then K, and the sides last.
            let sides = apart(tile.m, wanted.m) + apart(tile.n, wanted.n);
            1.2 * sides + 1.1 * apart(tile.k, wanted.k) + apart(tile.waves, wanted.waves)
        };
        let known = self.tiles(false);
        let suits = |&tile: &GemmTile| {
            self.arranged(tile).is_ok()
                && tile.waves * self.arch.wave_size() <= MAX_THREADS
                && known.iter().any(|&known| self.asks_no_more(tile, known))
        };
        tiles
            .filter(suits)
            .min_by(|a, b| distance(a).total_cmp(&distance(b)))
    }

    /// Whether `tile` takes no more registers than `other`, for any of their three uses.
    fn asks_no_more(&self, tile: GemmTile, other: GemmTile) -> bool {
        let demands = |GemmTile { m, n, k, waves }: GemmTile| {
            let [m, n, k, waves] = [m, n << u32::from(self.is_gated), k, waves].map(f64::from);
            let accumulators = m * n / waves;
            let loads = (m + n) * k / waves;
            let wave_m = accumulators.sqrt().clamp(m / waves, m);
            let fragments = (wave_m + accumulators / wave_m) * k;
            [accumulators, loads, fragments]
        };
        demands(tile)
            .into_iter()
            .zip(demands(other))
            .all(|(own, most)| own <= most)
    }
}

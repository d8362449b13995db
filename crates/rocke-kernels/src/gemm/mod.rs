//! GEMM with pointwise prologues and epilogue: from a problem to its launches.

pub(crate) mod candidates;
mod choice;
mod coding;
mod epilogue;
mod factor;
mod kernel;
mod layout;
mod options;
mod source;
mod split;
mod weights;

use rocke_arch::Arch;

use self::choice::Choice;
pub use self::coding::{Coding, Format};
use self::factor::{Factor, as_reduction};
use self::layout::{access_widths, orient, side_of, spans_too_much, use_scaled_atoms};
pub use self::options::{GemmOptions, Prologue};
pub use self::weights::Weights;
use crate::class::{Class, Stride};
use crate::geometry::{Geometry, require};
use crate::spec::Spec;
use crate::tile::{GroupTile, SKINNY, Split, Tiling};
use crate::{Dispatch, Formula, GemmTile, Machine, ProblemError, rows};

/// This many rows of tiles run side by side, so that their workgroups find each other's A and B in the L2 cache.
const BAND: u32 = 8;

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
    let mut factors = options.factors(&geometry);
    let (axes, is_transposed) = orient(&mut geometry, &mut factors, options);
    let named = named_tile.map(|tile| {
        if is_transposed {
            GemmTile {
                m: tile.n,
                n: tile.m,
                ..tile
            }
        } else {
            tile
        }
    });
    let is_free = named.or(geometry.tuning.tile).is_none() && !geometry.general;
    let scaled = if is_free {
        use_scaled_atoms(&mut geometry, axes, &mut factors, machine.arch)
    } else {
        None
    };
    let [m, k] = [axes.m, axes.k()].map(|axis| geometry.sizes[axis]);
    // One tile has all the rows, so each element of B is read once, unless a batch shares it.
    let weights = factors[1].matrix();
    let is_shared = geometry.tensors[weights].view.strides[..axes.m].contains(&0);
    geometry.streamed = (m <= SKINNY && !is_shared && !geometry.general).then_some(weights);

    let is_strided = !options.is_grouped && factors.iter().all(Factor::is_strided);
    let by_rows = |geometry| rows::dispatch(geometry, as_reduction(&formula, &factors), 1, machine);
    if m == 1 && factors[1].runs_along_k(&geometry, axes) && is_strided && is_free {
        // One row shares nothing among threads: a sum along each row of B reads it in one pass, with no LDS.
        let team = short_row_team(k / u64::from(geometry.vector_width()), machine.arch);
        geometry.tuning.threads = geometry.tuning.threads.or(team);
        return by_rows(geometry);
    }

    let (widths, multiples) = access_widths(&geometry, axes, &factors, options.is_grouped);
    let choice = Choice {
        geometry: &geometry,
        axes,
        factors: &factors,
        is_grouped: options.is_grouped,
        named,
        scaled,
    };
    let (tiling, split) = choice
        .tiling(&widths, machine)
        .map_err(|error| match named {
            Some(_) if is_transposed => ProblemError(format!(
                "{error} (this product runs transposed, so M and N are exchanged in these tiles)"
            )),
            _ => error,
        })?;
    if spans_too_much(&geometry, axes, tiling.tile()) {
        require(is_strided, || {
            "a grouped, shuffled or block-quantised GEMM needs each tile of each tensor to span less than 2 GiB".into()
        })?;
        return by_rows(geometry);
    }

    // The rows after the last group go nowhere along K.
    let may_end_early = options.is_grouped && factors.iter().any(|factor| factor.formula.is_some());
    let ragged_k =
        geometry.general || may_end_early || k == 0 || !k.is_multiple_of(tiling.tile().k.into());
    let group_ends = options.is_grouped.then(|| geometry.inputs - 3);
    let design = Gemm {
        axes,
        tiling,
        factors,
        group_ends,
        ragged_k,
        multiples,
        role: Role::Whole,
    };
    Ok(design.launches(geometry, formula, &widths, split, machine.arch))
}

/// The threads that share a row of B, if it has few `vectors`. Starting a workgroup for each of the shortest rows would
/// take longer than reading them, and a thread that has more than two vectors of the others waits for them in turns.
fn short_row_team(vectors: u64, arch: Arch) -> Option<u32> {
    let (vectors, wave) = (
        u32::try_from(vectors).ok()?.checked_next_power_of_two()?,
        arch.wave_size(),
    );
    (vectors <= 512).then_some(if vectors <= 4 * wave {
        vectors.min(wave)
    } else {
        vectors / 2
    })
}

impl Gemm {
    fn launches(
        self,
        mut geometry: Geometry,
        formula: Formula,
        widths: &[u32],
        split: Split,
        arch: Arch,
    ) -> Dispatch {
        let (tile, batch) = (self.tiling.tile(), geometry.extent(0..self.axes.m));
        let [m, n, k] = [0, 1, 2].map(|axis| geometry.sizes[self.axes.m + axis]);
        let (batch, down) = match self.group_ends {
            Some(_) => (1, GroupTile::count(batch, m, tile.m)),
            None => (batch, m.div_ceil(tile.m.into())),
        };
        let (across, steps, band) = (
            n.div_ceil(tile.n.into()),
            k.div_ceil(tile.k.into()),
            u64::from(BAND),
        );
        let tiles = batch * down * across;
        let whole = tiles - split.shared;

        let class = self.class(&geometry, formula, widths, tiles);
        let order = [
            down * across,
            band * across,
            (down - 1) % band + 1,
            down.div_ceil(band),
        ];
        geometry.sizes.extend(
            order
                .into_iter()
                .chain([steps, split.share, whole, split.shared]),
        );
        let launch = |(role, workgroups)| {
            Spec::launch(
                arch,
                class.clone(),
                Gemm {
                    role,
                    ..self.clone()
                },
                &geometry,
                workgroups,
            )
        };
        let roles = [
            (Role::Whole, whole),
            (Role::Stretch, split.sharers(steps)),
            (Role::Combine, split.shared),
        ];
        Dispatch {
            launches: roles
                .into_iter()
                .filter(|&(_, workgroups)| workgroups > 0)
                .map(launch)
                .collect(),
            scratch_bytes: split::scratch_bytes(split, &self.tiling, steps),
        }
    }

    fn class(
        &self,
        geometry: &Geometry,
        formula: Formula,
        widths: &[u32],
        workgroups: u64,
    ) -> Class {
        let mut class = geometry.class(formula, 0..self.axes.m, workgroups);
        for (tensor, operand) in class.operands.iter_mut().enumerate() {
            operand.align *= widths[tensor];
            let missing = side_of(&self.factors, tensor)
                .map_or(self.axes.k(), |(side, _)| self.axes.n() - side);
            operand.strides[missing] = Stride::Zero;
        }
        class
    }
}

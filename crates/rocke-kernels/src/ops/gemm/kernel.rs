//! The GEMM kernel: which tile a workgroup takes, and where that tile is in each tensor.
//!
//! Tiles are numbered down each group of `GROUP_M` rows and then across it, so that the workgroups
//! which run together find each other's A and B in L2. Each XCD takes a contiguous run of those
//! numbers.
//!
//! ```text
//!          N ─▶
//! M   0   3   6   9
//! │   1   4   7  10       with GROUP_M = 3
//! ▼   2   5   8  11
//!    12  14  16  18       the last group may be lower
//!    13  15  17  19
//! ```

use std::ops::Range;

use rocke_arch::{Access, Arch, Scalar};
use rocke_ir::{Axis, Val};
use rocke_tile::{
    Accumulators, COLUMNS, Divisor, GemmShape, GlobalTile, GroupTile, Groups, IndexSpace, ROWS,
    Scaling, Side, Source, Tiling, xcd_order,
};

use super::cost::StreamK;
use super::layout::{Roles, Widths};
use super::patches::{PatchParams, Patches, Windows};
use super::store::Stores;
use super::stream_k::{self, StreamKParams};
use super::window::TilePlace;
use crate::kernel::{Arg, Declare, KernelDef, Promise, Workgroup};
use crate::operator::Dispatcher;
use crate::tensor::{Space, SpaceKey, TensorId, Tensors};

pub(super) const GROUP_M: u64 = 8;

/// A GEMM with every choice made.
pub(super) struct Tiled {
    pub space: Space,
    pub roles: Roles,
    pub group_ends: Option<Arg>,
    pub patches: Option<Patches>,
    pub widths: Widths,
    pub tiling: Tiling,
    pub split: StreamK,
    pub stores: Stores,
}

#[derive(Clone, Debug, Hash)]
pub(super) struct GemmKernel {
    pub key: SpaceKey,
    pub roles: Roles,
    pub tiling: Tiling,
    pub stores: Stores,
    /// If an operand is the patches of an image.
    windows: Option<Windows>,
    /// Whether K may be anything but a positive whole number of K tiles.
    pub ragged_k: bool,
    /// What the sizes are known to be multiples of.
    pub multiples: GemmShape,
    pass: Pass,
}

/// What a workgroup does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Pass {
    /// One whole tile, or if it is persistent, one after another.
    DataParallel,
    /// Its share of the iterations of the last tiles.
    StreamK,
    /// The sum of the partials of a band of one such tile, and its epilogue.
    Reduce,
}

pub(super) struct Args {
    space: Space,
    group_ends: Option<Arg>,
    pub patches: Option<Patches>,
    /// The tiles down and across one product. Here those of a cluster count as one.
    grid: [u64; 2],
    /// The clusters that take the whole tiles.
    clusters: u64,
    /// How many tiles are not shared.
    whole_tiles: u64,
    pub split: StreamK,
    pub partials: Arg,
}

impl AsRef<Space> for Args {
    fn as_ref(&self) -> &Space {
        &self.space
    }
}

pub(super) struct Params<'k> {
    pub tensors: Tensors<'k>,
    pub shape: GemmShape<Val<'k>>,
    pub batch: IndexSpace<'k>,
    /// Only tensor maps need them.
    pub batch_sizes: Vec<Val<'k>>,
    /// Only a persistent workgroup needs their number.
    clusters: Option<Val<'k>>,
    /// Those of one product, if there is a batch of them.
    tiles_per_product: Option<Divisor<'k>>,
    groups: Option<Groups<'k>>,
    pub patches: Option<PatchParams<'k>>,
    order: TileOrder<'k>,
    pub whole_tiles: Val<'k>,
    stream_k: Option<StreamKParams<'k>>,
}

struct TileOrder<'k> {
    tiles_per_group: Divisor<'k>,
    last_group_rows: Divisor<'k>,
    groups: Val<'k>,
}

pub(super) fn launch(
    Tiled {
        space,
        roles,
        group_ends,
        patches,
        widths,
        tiling,
        split,
        stores,
    }: Tiled,
    out: &mut Dispatcher,
) {
    let tile = tiling.tile();
    let GemmShape { m, n, k } = roles.shape(&space);
    let batch = space.extent(0..roles.axes.m).value();
    let cluster = cluster_size(&tiling);
    let (products, down) = match roles.is_grouped {
        true => (1, Groups::max_tiles(batch, m.value(), tile.m)),
        false => (batch, m.value().div_ceil((cluster * tile.m).into())),
    };
    let across = n.value().div_ceil(tile.n.into());
    let tiles = products * down * across;

    let mut key = space.key(0..roles.axes.m, tiles);
    widths
        .tensors
        .iter()
        .for_each(|&(id, width)| key[id].set_width(width));
    // The rows after the last group go nowhere along K, and a prologue would not make zeros of
    // that.
    let may_end_early =
        roles.is_grouped && (roles.a.prologue.is_some() || roles.b.prologue.is_some());
    let ragged_k = may_end_early || !k.is_at_least(1) || !k.is_multiple_of(tile.k);
    let kernel = GemmKernel {
        key,
        roles,
        tiling,
        stores,
        windows: patches.map(|patches| patches.windows),
        ragged_k,
        multiples: widths.multiples,
        pass: Pass::DataParallel,
    };

    let partials = out.scratch(stream_k::scratch_bytes(split, &tiling));
    let whole_tiles = tiles - split.tiles;
    let resident = tiling.producer().map_or(u64::MAX, |producer| {
        (out.machine.units() * u64::from(producer.resident)).div_ceil(cluster.into())
    });
    let args = Args {
        space,
        group_ends,
        patches,
        grid: [down, across],
        clusters: whole_tiles.min(resident),
        whole_tiles,
        split,
        partials,
    };
    let passes = [
        (Pass::DataParallel, args.clusters * u64::from(cluster)),
        (Pass::StreamK, split.workgroups()),
        (
            Pass::Reduce,
            split.tiles * u64::from(stream_k::bands(&tiling)),
        ),
    ];
    for (pass, workgroups) in passes.into_iter().filter(|&(_, workgroups)| workgroups > 0) {
        out.launch(
            GemmKernel {
                pass,
                ..kernel.clone()
            },
            &args,
            workgroups,
        );
    }
}

fn cluster_size(tiling: &Tiling) -> u32 {
    tiling.producer().map_or(1, |producer| producer.cluster)
}

impl KernelDef for GemmKernel {
    type Args = Args;
    type Params<'k> = Params<'k>;

    fn name(&self) -> String {
        let pass = match self.pass {
            Pass::DataParallel if self.roles.is_grouped => "_grouped",
            Pass::DataParallel => "",
            Pass::StreamK => "_stream_k",
            Pass::Reduce => "_reduce",
        };
        let scaling = match self.tiling.scaling() {
            Some(Scaling::Mx) => "mx_",
            Some(Scaling::Blocks) => "blocks_",
            None => "",
        };
        let family = if self.windows.is_some() {
            "conv_gemm"
        } else {
            "gemm"
        };
        let tile = self.tiling.tile();
        format!(
            "{family}{pass}_{scaling}{}_{}x{}x{}",
            self.tiling.dtype(),
            tile.m,
            tile.n,
            tile.k
        )
    }

    fn threads(&self, _: Arch) -> u32 {
        match self.pass {
            Pass::Reduce => stream_k::REDUCE_THREADS,
            _ => self.tiling.threads(),
        }
    }

    fn index_type(&self) -> Scalar {
        self.key.index_type
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, Args>) -> Params<'k> {
        let Roles {
            axes, is_grouped, ..
        } = self.roles;
        let k_multiple = if self.ragged_k {
            self.multiples.k
        } else {
            self.tiling.tile().k
        };
        let tensors = declare.tensors(&self.key);
        let shape = GemmShape {
            m: declare.axis_size(axes.m, Promise::multiple_of(self.multiples.m)),
            n: declare.axis_size(axes.n(), Promise::multiple_of(self.multiples.n)),
            k: declare.axis_size(axes.k(), Promise::multiple_of(k_multiple)),
        };
        let has_batch = axes.m > 0 && !is_grouped;
        Params {
            tensors,
            shape,
            batch: declare.index_space(0..axes.m),
            batch_sizes: Vec::from_iter(
                (0..axes.m)
                    .filter(|_| self.tiling.producer().is_some())
                    .map(|axis| declare.axis_size(axis, Promise::ANY)),
            ),
            clusters: self
                .tiling
                .producer()
                .map(|_| declare.size("clusters", |args| args.clusters)),
            tiles_per_product: has_batch.then(|| {
                declare.divisor("tiles_per_product", |args| {
                    args.grid[ROWS] * args.grid[COLUMNS]
                })
            }),
            groups: is_grouped.then(|| Groups {
                ends: declare.pointer("group_ends", Scalar::I32, Access::Read, |args| {
                    args.group_ends.expect("it is grouped")
                }),
                count: declare.extent(0..axes.m, Promise::ANY),
                rows: shape.m,
                bad_index_word: declare.bad_index_word(),
            }),
            patches: self
                .windows
                .map(|windows| PatchParams::declare(declare, windows)),
            order: TileOrder {
                tiles_per_group: declare
                    .divisor("tiles_per_group", |args| GROUP_M * args.grid[COLUMNS]),
                last_group_rows: declare.divisor("last_group_rows", |args| {
                    (args.grid[ROWS] - 1) % GROUP_M + 1
                }),
                groups: declare.size("tile_groups", |args| args.grid[ROWS].div_ceil(GROUP_M)),
            },
            whole_tiles: declare.size("whole_tiles", |args| args.whole_tiles),
            stream_k: (self.pass != Pass::DataParallel).then(|| StreamKParams::declare(declare)),
        }
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &Params<'k>) {
        match (self.pass, &params.stream_k) {
            (Pass::StreamK, Some(stream_k)) => stream_k.multiply(self, workgroup, params),
            (_, Some(stream_k)) => stream_k.reduce(self, workgroup, params),
            (_, None) => self.multiply_whole_tiles(workgroup, params),
        }
    }
}

impl GemmKernel {
    fn multiply_whole_tiles<'k>(&self, workgroup: Workgroup<'k>, params: &Params<'k>) {
        let Workgroup { k, arch, .. } = workgroup;
        let take = |number| {
            let tile = self.tile(params, xcd_order(arch, number, params.whole_tiles));
            if self.roles.is_grouped {
                k.when(tile.corner[ROWS].lt(tile.ends[ROWS]), || tile.run())
            } else {
                tile.run()
            }
        };
        let number = workgroup.number_up_to_2m_in_i32();
        if let Some(groups) = params.groups
            && arch.xcds() > 1
            && self.key.index_type == Scalar::I32
        {
            return self.multiply_dense_tile(params, groups, number);
        }
        let Some(clusters) = params.clusters else {
            return workgroup.unless_surplus(number.lt(params.whole_tiles), || take(number));
        };
        let first = number.udiv(cluster_size(&self.tiling));
        k.typed().repeat(first, |number| {
            take(number);
            (
                (number + clusters).lt(params.whole_tiles),
                number + clusters,
            )
        });
    }

    /// The tile with this number.
    pub fn tile<'a, 'k>(&'a self, params: &'a Params<'k>, number: Val<'k>) -> OutputTile<'a, 'k> {
        let (batch, number) = params
            .tiles_per_product
            .map_or((number.like(0), number), |tiles| tiles.div_rem(number));
        let [mut down, across] = params.order.position(number);
        if let cluster @ 2.. = cluster_size(&self.tiling) {
            let rank = down.builder().block_id(Axis::X) & (cluster - 1);
            down = down * cluster + rank.to(self.key.index_type);
        }
        let tile = self.tile_at(params, batch, [down, across]);
        match params.groups {
            Some(groups) => tile.of_group(
                groups,
                groups.tile(self.tiling.arch(), self.tiling.tile().m, down),
            ),
            None => tile,
        }
    }

    /// The grid has room for any division into groups. If XCDs took equal runs of it, some would
    /// get the empty tiles and others none. So the tiles that have rows are counted and dealt out.
    fn multiply_dense_tile<'k>(&self, params: &Params<'k>, groups: Groups<'k>, number: Val<'k>) {
        let arch = self.tiling.arch();
        let height = self.tiling.tile().m;
        let across = params.order.tiles_per_group.value.udiv(GROUP_M);
        let [in_groups, after] = groups.count_tiles(arch, height, number);
        number
            .builder()
            .when(number.lt((in_groups + after) * across), || {
                // The rows after the last group have no products, so they are dealt out apart.
                let is_after = number.ge(in_groups * across);
                let above = is_after.select(in_groups, 0);
                let down = is_after.select(after, in_groups);
                let number = xcd_order(arch, number - above * across, down * across);
                let mut position = params.order.position_among(number, down);
                position[ROWS] = position[ROWS] + above;
                let rows = groups.dense_tile(arch, height, position[ROWS]);
                let tile = self.tile_at(params, number.like(0), position);
                tile.of_group(groups, rows).run();
            });
    }

    fn tile_at<'a, 'k>(
        &'a self,
        params: &'a Params<'k>,
        batch: Val<'k>,
        [down, across]: [Val<'k>; 2],
    ) -> OutputTile<'a, 'k> {
        let size = self.tiling.tile();
        let GemmShape { m, n, k } = params.shape;
        OutputTile {
            kernel: self,
            params,
            batch,
            corner: [down * size.m, across * size.n],
            ends: [m, n],
            depth: k,
        }
    }
}

impl<'k> TileOrder<'k> {
    /// How many tiles down and across a product the one with this number is.
    fn position(&self, number: Val<'k>) -> [Val<'k>; 2] {
        let (group, within) = self.tiles_per_group.div_rem(number);
        let is_last = (group + 1).eq(self.groups);
        let (across_last, down_last) = self.last_group_rows.div_rem(within);
        let across = is_last.select(across_last, within.udiv(GROUP_M));
        [
            group * GROUP_M + is_last.select(down_last, within.urem(GROUP_M)),
            across,
        ]
    }

    /// The same, where only the device knows how many tiles there are down the product.
    fn position_among(&self, number: Val<'k>, tiles_down: Val<'k>) -> [Val<'k>; 2] {
        let (group, within) = self.tiles_per_group.div_rem(number);
        let rows = (tiles_down - group * GROUP_M).min(GROUP_M);
        let across = within.udiv(rows).first_lane();
        [group * GROUP_M + (within - across * rows), across]
    }
}

/// A workgroup's tile of the result.
pub(super) struct OutputTile<'a, 'k> {
    pub kernel: &'a GemmKernel,
    pub params: &'a Params<'k>,
    pub batch: Val<'k>,
    /// Its first row and column.
    pub corner: [Val<'k>; 2],
    /// The row and the column before which it ends, if not sooner.
    pub ends: [Val<'k>; 2],
    /// How far along K it is multiplied.
    depth: Val<'k>,
}

impl<'k> OutputTile<'_, 'k> {
    /// The same columns, with the rows of one of the `groups`.
    fn of_group(self, groups: Groups<'k>, GroupTile { group, rows }: GroupTile<'k>) -> Self {
        OutputTile {
            batch: group.min(groups.count - 1),
            corner: [rows.start, self.corner[COLUMNS]],
            ends: [rows.end, self.ends[COLUMNS]],
            depth: group.lt(groups.count).select(self.depth, 0),
            ..self
        }
    }

    /// Multiplies it over all of K, and stores it.
    fn run(&self) {
        let early = self.load_early();
        self.store(&self.multiply(self.depth.like(0)..self.depth), early)
    }

    /// Its products over `depths` of K.
    pub fn multiply(&self, depths: Range<Val<'k>>) -> Accumulators<'k> {
        let tiling = &self.kernel.tiling;
        match self.sources() {
            (a, b, Some(second_b)) => tiling.multiply([&*a, &*b, &*second_b], depths),
            (a, b, None) => tiling.multiply([&*a, &*b], depths),
        }
    }

    /// A tensor's part of it, as [`TilePlace::window`] gives.
    pub fn window(&self, id: TensorId, axes: [usize; 2], row_shift: u32) -> GlobalTile<'k> {
        self.place().window(id, axes, row_shift)
    }

    pub fn place(&self) -> TilePlace<'_, 'k> {
        TilePlace {
            tensors: &self.params.tensors,
            axes: self.kernel.roles.axes,
            batch_space: &self.params.batch,
            batch: self.batch,
            corner: self.corner,
            ends: self.ends,
        }
    }

    /// A, B, and a gated GEMM's second B.
    fn sources(
        &self,
    ) -> (
        BoxedSource<'_, 'k>,
        BoxedSource<'_, 'k>,
        Option<BoxedSource<'_, 'k>>,
    ) {
        let Roles { a, b, second_b, .. } = &self.kernel.roles;
        (
            self.source(Side::M, a),
            self.source(Side::N, b),
            second_b.as_ref().map(|b| self.source(Side::N, b)),
        )
    }
}

pub(super) type BoxedSource<'a, 'k> = Box<dyn Source<'k> + 'a>;

//! The skinny kernel. Its tiles are numbered across the columns, then down any groups' rows or
//! through the batch.

use std::ops::Range;

use rocke_arch::{Access, Arch, Scalar};
use rocke_ir::{CacheHint, Val};
use rocke_tile::{
    Codes, Divisor, GemmShape, GlobalTile, GroupTile, Groups, IndexSpace, ROWS, Side,
    SkinnyOperand, SkinnyTile, SkinnyTiling, xcd_order,
};

use super::super::layout::Roles;
use super::super::operands::Operand;
use super::super::plan::Problem;
use super::super::source::Matrix;
use super::super::window::TilePlace;
use crate::kernel::{Arg, Declare, KernelDef, Promise, Workgroup};
use crate::operator::Dispatcher;
use crate::tensor::{Epilogue, Products, Space, SpaceKey, Tensors};

/// An epilogue's inputs wait in registers during the main loop, if they take no more than this.
const EARLY_REGISTERS: usize = 16;

#[derive(Clone, Debug, Hash)]
struct SkinnyKernel {
    key: SpaceKey,
    roles: Roles,
    tiling: SkinnyTiling,
    /// Whether K may be anything but a whole number of steps.
    ragged_k: bool,
    /// What the sizes are known to be multiples of.
    multiples: GemmShape,
    /// Whether K is split, with `batch index = part * batch size + b`.
    is_split: bool,
}

struct Args {
    space: Space,
    group_ends: Option<Arg>,
    tiles_across: u64,
    tiles: u64,
    /// The length along K of a part, and the products of the batch that each part has.
    part_len: u64,
    products: u64,
}

impl AsRef<Space> for Args {
    fn as_ref(&self) -> &Space {
        &self.space
    }
}

struct Params<'k> {
    tensors: Tensors<'k>,
    shape: GemmShape<Val<'k>>,
    batch: IndexSpace<'k>,
    tiles: Val<'k>,
    /// Only a batch needs it.
    tiles_across: Option<Divisor<'k>>,
    groups: Option<Groups<'k>>,
    /// For a split-K, `part_len` and `products`.
    split: Option<(Val<'k>, Divisor<'k>)>,
}

/// With a `part_len`, each index along the first batch axis takes that much of K.
pub(super) fn launch(
    problem: Problem,
    tiling: SkinnyTiling,
    part_len: Option<u64>,
    out: &mut Dispatcher,
) {
    let Problem {
        mut space,
        roles,
        group_ends,
        ..
    } = problem;
    let GemmShape { m, n, k } = roles.shape(&space);
    let batch = space.extent(0..roles.axes.m).value();
    let tiles_down = match roles.is_grouped {
        true => Groups::max_tiles(batch, m.value(), SkinnyTile::ROWS),
        false => batch,
    };
    let tiles_across = n.value().div_ceil(tiling.tile().columns().into());
    let tiles = tiles_down * tiles_across;

    if !roles.b.is_shuffled {
        // A load takes parts of cache lines, and L1 must keep the rest for the next.
        space[roles.b.matrix()].hint = CacheHint::Cached;
    }
    let widths = roles.widths(&space);
    let mut key = space.key(0..roles.axes.m, tiles);
    for &(id, width) in &widths.tensors {
        key[id].set_width(width);
    }
    let args = Args {
        products: space.extent(roles.axes.m.min(1)..roles.axes.m).value(),
        space,
        group_ends,
        tiles_across,
        tiles,
        part_len: part_len.unwrap_or(0),
    };
    let kernel = SkinnyKernel {
        key,
        roles,
        tiling,
        ragged_k: !k.is_multiple_of(tiling.product().step_len()),
        multiples: widths.multiples,
        is_split: part_len.is_some(),
    };
    out.launch(kernel, &args, tiles);
}

impl KernelDef for SkinnyKernel {
    type Args = Args;
    type Params<'k> = Params<'k>;

    fn name(&self) -> String {
        let kind = match (self.roles.is_grouped, self.is_split) {
            (true, _) => "_grouped",
            (_, true) => "_split_k",
            _ => "",
        };
        let product = self.tiling.product();
        let weights = match product.formats()[Side::N].codes {
            Codes::Numbers(dtype) => dtype.to_string(),
            Codes::Fp4 => "fp4".to_owned(),
            Codes::Gptq { bits } => format!("gptq{bits}"),
            Codes::Awq => "awq".to_owned(),
        };
        let SkinnyTile {
            wave_columns,
            waves_n,
            waves_k,
            stages,
        } = self.tiling.tile();
        format!("gemm_skinny{kind}_{weights}_c{wave_columns}_n{waves_n}_k{waves_k}_s{stages}")
    }

    fn threads(&self, _: Arch) -> u32 {
        self.tiling.threads()
    }

    fn index_type(&self) -> Scalar {
        self.key.index_type
    }

    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, Args>) -> Params<'k> {
        let Roles {
            axes, is_grouped, ..
        } = self.roles;
        let step = self.tiling.product().step_len();
        let k_multiple = if self.ragged_k {
            self.multiples.k
        } else {
            step
        };
        let tensors = declare.tensors(&self.key);
        let shape = GemmShape {
            m: declare.axis_size(axes.m, Promise::ANY),
            n: declare.axis_size(axes.n(), Promise::multiple_of(self.multiples.n)),
            k: declare.axis_size(axes.k(), Promise::multiple_of(k_multiple)),
        };
        Params {
            tensors,
            shape,
            batch: declare.index_space(0..axes.m),
            tiles: declare.size("tiles", |args| args.tiles),
            tiles_across: (axes.m > 0)
                .then(|| declare.divisor("tiles_across", |args| args.tiles_across)),
            groups: is_grouped.then(|| Groups {
                ends: declare.pointer("group_ends", Scalar::I32, Access::Read, |args| {
                    args.group_ends.expect("it is grouped")
                }),
                count: declare.extent(0..axes.m, Promise::ANY),
                rows: shape.m,
                bad_index_word: declare.bad_index_word(),
            }),
            split: self.is_split.then(|| {
                let multiple = Promise::multiple_of(step);
                let part_len = declare.size_with("part_len", multiple, |args| args.part_len);
                (part_len, declare.divisor("products", |args| args.products))
            }),
        }
    }

    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &Params<'k>) {
        let Workgroup { k, arch, .. } = workgroup;
        // It needs two to hide its loads, and with that few registers the sums stay out of AGPRs.
        k.set_min_waves_per_simd(2);
        let number = workgroup.number_up_to_2m_in_i32();
        workgroup.unless_surplus(number.lt(params.tiles), || {
            // The XCDs take turns within each group, since many groups may have no rows.
            let ordered = match params.groups {
                Some(_) => number,
                None => xcd_order(arch, number, params.tiles),
            };
            let (place, depths) = self.tile(arch, params, ordered);
            if params.groups.is_some() {
                let has_rows = place.corner[ROWS].lt(place.ends[ROWS]);
                k.when(has_rows, || self.multiply(&place, depths));
            } else {
                self.multiply(&place, depths);
            }
        });
    }
}

impl SkinnyKernel {
    /// The tile with this number, and its part of K.
    fn tile<'a, 'k>(
        &self,
        arch: Arch,
        params: &'a Params<'k>,
        number: Val<'k>,
    ) -> (TilePlace<'a, 'k>, Range<Val<'k>>) {
        let GemmShape { m, n, k } = params.shape;
        let zero = number.like(0);
        let (down, across) = params
            .tiles_across
            .map_or((zero, number), |tiles| tiles.div_rem(number));
        let column = across * self.tiling.tile().columns();
        let place = TilePlace {
            tensors: &params.tensors,
            axes: self.roles.axes,
            batch_space: &params.batch,
            batch: down,
            corner: [zero, column],
            ends: [m, n],
        };
        if let Some((part_len, products)) = params.split {
            let start = products.div_rem(down).0 * part_len;
            return (place, start..(start + part_len).min(k));
        }
        let Some(groups) = params.groups else {
            return (place, zero..k);
        };
        let GroupTile { group, rows } = groups.tile(arch, SkinnyTile::ROWS, down);
        let place = TilePlace {
            batch: group.min(groups.count - 1),
            corner: [rows.start, column],
            ends: [rows.end, n],
            ..place
        };
        (place, zero..group.lt(groups.count).select(k, 0))
    }

    fn multiply<'k>(&self, place: &TilePlace<'_, 'k>, depths: Range<Val<'k>>) {
        let SkinnyKernel { roles, tiling, .. } = self;
        let k = place.batch.builder();
        let axes = [roles.axes.m, roles.axes.n()];
        let origin = tiling.origin(k);
        let epilogue = Epilogue {
            work: &roles.epilogue,
            tensors: place.tensors,
            axes: [&axes[..1], &axes[1..]],
            address: &|id, offset| {
                let tile = place.window(id, axes, 0);
                GlobalTile { origin, ..tile }.address(offset)
            },
        };
        let vector_registers = roles.epilogue.inputs.len() * tiling.vector_len() as usize;
        let early = tiling
            .vector_offsets()
            .take(EARLY_REGISTERS / vector_registers.max(1));
        let loaded = epilogue.load_early(early, tiling.vector_len());

        let operand = |side, operand: &Operand| {
            let matrices = Matrix::all(place, &self.key, side, operand, self.ragged_k);
            let stored = |part: usize| matrices.get(part).copied().map(Matrix::stored);
            SkinnyOperand {
                codes: matrices[0].stored(),
                scales: stored(1),
                zeros: stored(2),
            }
        };
        let weights = [&roles.b].into_iter().chain(&roles.second_b);
        let weights = Vec::from_iter(weights.map(|b| operand(Side::N, b)));
        let sums = tiling.multiply(&operand(Side::M, &roles.a), &weights, depths);

        k.when(origin[ROWS].lt(SkinnyTile::ROWS), || {
            let products = |offset| {
                let products = sums.products(offset);
                Products {
                    offset,
                    first: products[0],
                    second: products.get(1).copied(),
                }
            };
            let products = Vec::from_iter(tiling.vector_offsets().map(products));
            epilogue.store_after(loaded, &products, EARLY_REGISTERS);
        });
    }
}

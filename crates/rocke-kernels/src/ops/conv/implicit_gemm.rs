//! Implicit GEMM: the GEMM's main loop, with sources that work out where each element of the im2col
//! matrix is. For the forward pass:
//!
//! ```text
//!             r, s, c                  o                   o
//!           ┌─────────┐           ┌─────────┐          ┌─────────┐
//!  n, p, q  │ patches │  r, s, c  │ filter  │  =       │features │  n, p, q
//!           └─────────┘           └─────────┘          └─────────┘
//! ```

use std::sync::Arc;

use rocke_ir::Val;
use rocke_tile::{
    COLUMNS, Coords, DEPTH, GemmShape, OperandLoads, Place, ROWS, Side, Stored, TileSpace, Tiling,
};

use super::axes::{Axis, innermost};
use super::kernel::{ConvKernel, Method, Params};
use super::plan::{MAX_POINTS, Plan, Work};
use super::point::Point;
use super::{ConvolutionConfig, Pass, im2col};
use crate::error::Result;
use crate::operator::{Dispatcher, Machine, Operator};
use crate::ops::gemm::candidates::tile_configs;
use crate::ops::gemm::cost::{CostModel, OperandCost, StreamK, TileCounts};
use crate::ops::horizontal::HorizontalFusion;
use crate::tensor::{Epilogue, Facts, Products, VECTOR_BYTES};

/// Split-K is tried with up to this many workgroups for each compute unit.
const MAX_WORKGROUPS_PER_UNIT: u64 = 4;

#[derive(Debug, Hash)]
pub(super) struct ImplicitGemm {
    pub tiling: Tiling,
    /// The axes along which the products are numbered.
    pub products: Vec<Axis>,
    /// For A and for B, whether its vectors lie along K.
    pub is_k_contiguous: [bool; 2],
    /// Whether a K tile stays within the innermost axis, so that all threads are at the same tap.
    shares_tap: bool,
    /// For A and for B, whether the rows past the edge are zeros. Otherwise they repeat the last
    /// ones, which saves a check. But if every workgroup has such rows, all queue for the same few
    /// lines of L2.
    masks_rows: [bool; 2],
    /// For A and for B, an axis whose stride times a term's number gives its place, if one does.
    /// Only the weights' gradient has them: its threads each load several terms.
    packed_terms: [Option<Axis>; 2],
}

impl ImplicitGemm {
    /// The tile with this `number`.
    pub fn build<'k>(&self, kernel: &ConvKernel, params: &Params<'k>, number: Val<'k>) {
        let tiles = params.tiles.expect("an implicit GEMM has tiles");
        let (number, across) = tiles[COLUMNS].div_rem(number);
        let (number, down) = tiles[ROWS].div_rem(number);
        let product = &Point::numbered(params, number, &self.products);
        let corner = [down * self.tiling.tile().m, across * self.tiling.tile().n];
        let axes = [&kernel.sides.m, &kernel.sides.n];
        let sizes = [params.shape.m, params.shape.n];

        let source = |side: Side| {
            let id = kernel.operands[side as usize];
            let width = params.tensors[id].width();
            let (axis, rows_in_vector) = if self.is_k_contiguous[side] {
                (DEPTH, 1)
            } else {
                (ROWS, width)
            };
            let locate = move |at: &Place<'k>| {
                // Nothing stores the sums of the rows past the edge.
                let mut row = corner[side] + at.row();
                let mut conditions = Vec::new();
                if self.masks_rows[side] {
                    conditions.push(row.lt(sizes[side]));
                } else {
                    row = row.min(sizes[side] - rows_in_vector);
                }
                let (shared, own) = if self.shares_tap {
                    (at.start, at.depth_in_step())
                } else {
                    (at.depth(), row.like(0))
                };
                conditions.push(shared.lt(at.end));
                let mut term = Point::numbered(params, shared, &kernel.sides.k);
                if let Some(axis) = self.packed_terms[side] {
                    term = term.packed(axis, shared);
                }
                let points = [
                    product,
                    &Point::numbered(params, row, axes[side]),
                    &Point::along(innermost(&kernel.sides.k), own),
                    &term,
                ];
                kernel.element(params, id, &points, &conditions).address()
            };
            Stored::new(self.tiling.dtype(), axis, width, locate).with_costly_rows()
        };
        let accumulators = self
            .tiling
            .multiply([&source(Side::M), &source(Side::N)], params.terms(product));

        let origin = accumulators.origin();
        let address = |id, offset: Coords| {
            let at = Side::BOTH.map(|side| corner[side] + origin[side] + offset[side]);
            let [row, column] =
                Side::BOTH.map(|side| Point::numbered(params, at[side], axes[side]));
            let is_inside = Side::BOTH.map(|side| at[side].lt(sizes[side]));
            kernel
                .element(params, id, &[product, &row, &column], &is_inside)
                .address()
        };
        let [rows, columns] =
            axes.map(|axes| Vec::from_iter(axes.iter().map(|&axis| axis as usize)));
        let epilogue = Epilogue {
            work: &kernel.epilogue,
            tensors: &params.tensors,
            axes: [&rows, &columns],
            address: &address,
        };
        epilogue.store(&Products::of(&accumulators.tiles()));
    }
}

pub(super) fn launch(
    mut plan: Plan<'_>,
    config: &ConvolutionConfig,
    out: &mut Dispatcher,
) -> Result {
    let loads = repack(&mut plan, out)?;
    if im2col::launch(&plan, config, out)? {
        return Ok(());
    }
    let work = choose(&mut plan, loads, config, out.machine)?;
    plan.launch(work, out)
}

/// How the operands are loaded, and for each whether its vectors lie along K.
struct Loads {
    loads: OperandLoads,
    is_k_contiguous: [bool; 2],
}

/// Repacks the operands where that pays.
fn repack(plan: &mut Plan<'_>, out: &mut Dispatcher) -> Result<Loads> {
    let sides = plan.pass().sides().map(|axes| plan.walked(axes));
    let k_axis = innermost(&sides.k);
    let mut is_k_contiguous = [true; 2];
    let mut loads = OperandLoads::Whole;
    let mut copies = Vec::<Arc<dyn Operator>>::new();
    for (operand, role) in plan.pass().operands().iter().enumerate() {
        let row_axis = innermost([&sides.m, &sides.n][operand]);
        let copy = plan.repacking(operand, &role.channels_last(), &[row_axis, k_axis], out);
        copies.extend(copy.map(|copy| Arc::new(copy) as _));
        let tensor = &plan.operands[operand];
        is_k_contiguous[operand] = plan
            .stride(tensor, k_axis)
            .known()
            .is_none_or(|stride| stride == 1);
        let width = plan.width(
            tensor,
            if is_k_contiguous[operand] {
                k_axis
            } else {
                row_axis
            },
        );
        loads = loads.min(match width * plan.dtype().bytes() {
            VECTOR_BYTES => OperandLoads::Whole,
            8 => OperandLoads::Wide,
            _ => OperandLoads::Narrow,
        });
    }
    out.include(&HorizontalFusion(copies))?;
    Ok(Loads {
        loads,
        is_k_contiguous,
    })
}

/// Chooses the tile and any split-K.
fn choose(
    plan: &mut Plan<'_>,
    Loads {
        loads,
        is_k_contiguous,
    }: Loads,
    config: &ConvolutionConfig,
    machine: Machine,
) -> Result<Work> {
    let sides = plan.pass().sides().map(|axes| plan.walked(axes));
    let k_axis = innermost(&sides.k);
    let tiles = TileSpace {
        arch: machine.arch,
        dtype: plan.dtype(),
        loads,
        is_gated: false,
        scaling: None,
    };
    let patches = if plan.pass() == Pass::WeightGradient {
        Side::N
    } else {
        Side::M
    };
    let taps = plan.extent(&Axis::TAP).value().max(1) as f64;
    let operand = |side| OperandCost {
        bytes: tiles.dtype.bytes().into(),
        repeats: if side == patches { taps } else { 1.0 },
        is_k_contiguous: is_k_contiguous[side],
        is_computed: false,
        is_gathered: true,
    };
    let model = CostModel {
        machine,
        tiles,
        batch: groups(plan),
        shape: shape(plan),
        operands: Side::BOTH.map(operand),
    };
    let shares_tap = |tiling: &Tiling| plan.extent(&[k_axis]).is_multiple_of(tiling.tile().k);
    let mut tilings = config.tile.map_or_else(
        || Ok(tiles.tilings(model.is_skinny())),
        |tile| tiles.tiling(tile).map(|it| vec![it]),
    )?;
    if tilings.iter().any(shares_tap) {
        tilings.retain(shares_tap);
    }
    let splits = |counts: TileCounts| {
        let filling = |per_unit| per_unit * machine.units() / counts.tiles.max(1);
        let parts = config.parts.map_or_else(
            || (0..=MAX_WORKGROUPS_PER_UNIT).map(filling).collect(),
            |parts| vec![parts.into()],
        );
        parts
            .into_iter()
            .map(move |parts| StreamK::split_k(counts, parts))
    };
    let (tiling, split) = match plan.facts {
        Facts::Known => model.cheapest(tilings, splits),
        Facts::Erased => (
            tilings.pop().expect("some tile suits any operands"),
            StreamK::NONE,
        ),
    };
    let tiling = tiling.with_stages(config.stages.or_else(|| model.stages(tiling, split)));
    let shares_tap = shares_tap(&tiling);

    let tile = tiling.tile();
    let parts = split.iterations_per_tile / split.iterations_per_workgroup;
    let terms_per_part = plan.split(plan.extent(&sides.k).value(), parts, tile.k);
    let tiles = [(&sides.m, tile.m), (&sides.n, tile.n)]
        .map(|(axes, side)| plan.extent(axes).value().div_ceil(side.into()));
    let products = [Axis::Part, Axis::Group];
    // Among pixels only the last of many tiles is ragged, and the batch must not decide the kernel.
    let masks_rows = [(&sides.m, tile.m), (&sides.n, tile.n)].map(|(axes, side)| {
        let rows = plan.extent(axes).known();
        !axes.contains(&Axis::Batch) && rows.is_some_and(|rows| !rows.is_multiple_of(side.into()))
    });
    Ok(Work {
        workgroups: crate::tensor::product([
            plan.extent(&products).value(),
            tiles[ROWS],
            tiles[COLUMNS],
        ]),
        method: Method::ImplicitGemm(ImplicitGemm {
            tiling,
            products: plan.walked(&products),
            is_k_contiguous,
            shares_tap,
            masks_rows,
            packed_terms: packed_terms(plan),
        }),
        sides,
        tiles,
        terms_per_part,
    })
}

/// See [`ImplicitGemm::packed_terms`].
fn packed_terms(plan: &Plan<'_>) -> [Option<Axis>; 2] {
    if plan.pass() != Pass::WeightGradient {
        return [None; 2];
    }
    let packed = |operand: usize, [row, column]: [Axis; 2]| {
        // A lone image has no stride, but its size must not decide the kernel.
        let all_axes = [Axis::Batch, row, column];
        let axes = &all_axes[plan.extent(&[Axis::Batch]).is(1).into()..];
        let is_packed = plan.is_packed(&plan.operands[operand], axes);
        (is_packed && plan.extent(&[column]).is_at_least(2)).then_some(column)
    };
    [
        packed(0, Axis::WINDOW),
        packed(1, Axis::IMAGE).filter(|_| plan.keeps_pixels()),
    ]
}

pub(super) fn candidates(
    plan: &Plan<'_>,
    machine: Machine,
) -> impl Iterator<Item = ConvolutionConfig> {
    let configs = tile_configs(groups(plan), shape(plan), plan.dtype(), machine).into_iter();
    configs.map(|gemm| ConvolutionConfig {
        tile: gemm.tile,
        stages: gemm.stages,
        parts: gemm.parts,
        ..ConvolutionConfig::default()
    })
}

fn groups(plan: &Plan<'_>) -> u64 {
    plan.extent(&[Axis::Group]).value().min(MAX_POINTS)
}

fn shape(plan: &Plan<'_>) -> GemmShape<u64> {
    plan.pass()
        .sides()
        .map(|axes| plan.extent(axes).value().min(MAX_POINTS))
}

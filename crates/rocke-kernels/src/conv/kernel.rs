//! The two kernels: an implicit GEMM, and one that gives each thread a sum of its own.

use std::ops::Range;

use rocke_arch::{Arch, Scalar};
use rocke_ir::{Axis, Type, Val};

use super::point::{Element, Point};
use super::{
    DILATION, IN, OUT, PADDING, PART, POINTS, Pass, RANK, SHARE, SPAN, STRIDE, TILES, WORKGROUPS,
};
use crate::class::{Class, Design, Stride};
use crate::epilogue::Epilogue;
use crate::params::{GRID_ROW, ParamList, Params};
use crate::tile::{Coords, GlobalTile, Place, Stored, Tiling, by_chiplet};

/// In a workgroup of the direct kernel.
pub(super) const THREADS: u32 = 256;

#[derive(Debug)]
pub(super) struct Kernel {
    pub pass: Pass,
    /// The axes behind the rows, the columns and the terms of each sum. A direct kernel's results are all rows.
    pub sides: [Vec<usize>; 3],
    pub method: Method,
    /// Whether a tap may fall outside the windowed operand.
    pub has_edges: bool,
    /// Whether it may fall between two of its elements.
    pub has_holes: bool,
}

#[derive(Debug)]
pub(super) enum Method {
    Tiled {
        tiling: Tiling,
        /// The axes along which workgroups are numbered.
        tiles: Vec<usize>,
        /// For each operand, whether its vectors lie along its rows (0) or along the terms (1).
        axes: [usize; 2],
        /// Whether a step of the main loop stays within the last axis, so that all threads are at the same tap.
        whole_steps: bool,
    },
    Direct {
        /// A thread's results.
        width: u32,
        /// The terms in one round of its loop.
        unroll: u32,
    },
}

impl Design for Kernel {
    fn name(&self, class: &Class) -> String {
        let pass = match self.pass {
            Pass::Forward => "conv",
            Pass::DataGradient => "conv_data",
            Pass::WeightGradient => "conv_weight",
            Pass::MaxPool => "max_pool",
            Pass::AvgPool { .. } => "avg_pool",
        };
        let dtype = class.operands[class.inputs - 1].dtype;
        match &self.method {
            Method::Tiled { tiling, .. } => {
                let tile = tiling.tile();
                format!("{pass}_{dtype}_{}x{}x{}", tile.m, tile.n, tile.k)
            }
            Method::Direct { .. } => format!("{pass}_direct_{dtype}"),
        }
    }

    fn threads(&self, _: Arch) -> u32 {
        if let Method::Tiled { tiling, .. } = &self.method {
            tiling.threads()
        } else {
            THREADS
        }
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        let tiles = if let Method::Tiled { tiles, .. } = &self.method {
            &tiles[..]
        } else {
            &[]
        };
        let inner = self
            .sides
            .iter()
            .map(Vec::as_slice)
            .chain([tiles])
            .flat_map(|axes| axes.iter().skip(1));
        for &axis in inner.chain(STRIDE.iter().filter(|_| self.has_holes)) {
            params.divisors(axis..axis + 1);
        }
        let edges = if self.pass == Pass::DataGradient {
            OUT
        } else {
            IN
        };
        for size in [
            &POINTS[..],
            &[SHARE, WORKGROUPS],
            &edges,
            &STRIDE,
            &PADDING,
            &DILATION,
        ]
        .concat()
        {
            params.extent(size..size + 1, 1, None);
        }
        params.extent(SPAN..SPAN + 1, 1, Some((0, GlobalTile::MAX_SPAN as i64)));
    }

    fn build(&self, arch: Arch, params: &Params<'_>) {
        let (k, count) = (params.k, params.size(WORKGROUPS));
        let workgroup = k.block_id(Axis::Y) * GRID_ROW + params.workgroup();
        k.when(workgroup.lt(count), || {
            // Neighbours share the edges of their windows, which they then find in the L2 cache.
            let workgroup = by_chiplet(arch, workgroup, count);
            match self.method {
                Method::Tiled {
                    ref tiling,
                    ref tiles,
                    axes,
                    whole_steps,
                } => {
                    let tile = Point::numbered(params, workgroup, tiles);
                    self.multiply(params, tiling, &tile, axes, whole_steps);
                }
                Method::Direct { width, unroll } => {
                    let first = (workgroup * THREADS + k.thread_id(Axis::X)) * width;
                    k.when(first.lt(params.size(POINTS[0])), || {
                        self.walk(
                            params,
                            &Point::numbered(params, first, &self.sides[0]),
                            width,
                            unroll,
                        );
                    });
                }
            }
        });
    }
}

impl Kernel {
    /// The tensor that is the operand with this number. The formula's inputs come before the first.
    pub fn operand(&self, params: &Params<'_>, number: usize) -> usize {
        params.class.inputs - self.pass.roles().0.len() + number
    }

    /// The axis of the vectors of the operand with this number, or else of the formula's tensors.
    pub fn vector_axis(&self, operand: Option<usize>) -> usize {
        let side = match (&self.method, operand) {
            (Method::Direct { .. }, _) => 0,
            (Method::Tiled { axes, .. }, Some(side)) => [side, 2][axes[side]],
            (Method::Tiled { .. }, None) => 1,
        };
        self.sides[side][self.sides[side].len() - 1]
    }

    /// The terms of the part in which `point` lies.
    fn terms<'k>(params: &Params<'k>, point: &Point<'k>) -> Range<Val<'k>> {
        let (share, all) = (params.size(SHARE), params.size(POINTS[2]));
        let start = point.at(PART) * share;
        start..start + share.min(all - start)
    }

    fn multiply<'k>(
        &self,
        params: &Params<'k>,
        tiling: &Tiling,
        tile: &Point<'k>,
        axes: [usize; 2],
        whole_steps: bool,
    ) {
        let corner = [
            tile.at(TILES[0]) * tiling.tile().m,
            tile.at(TILES[1]) * tiling.tile().n,
        ];
        let (product, depth) = (&tile.before(RANK), &self.sides[2]);
        let source = |side: usize| {
            let tensor = self.operand(params, side);
            let width = params.class.operands[tensor].width();
            let locate = move |at: &Place<'k>| {
                // The rows past the edge repeat the last ones. Nothing stores their sums.
                let last = params.size(POINTS[side]) - [width, 1][axes[side]];
                let row = &Point::numbered(
                    params,
                    (corner[side] + at.row()).min(last),
                    &self.sides[side],
                );
                let (moving, fixed) = match whole_steps {
                    true => (at.start, at.origin[1] + at.offset[1]),
                    false => (at.depth(), at.start.like(0)),
                };
                let (within, step) = (
                    Point::along(depth[depth.len() - 1], fixed),
                    Point::numbered(params, moving, depth),
                );
                self.element(
                    params,
                    tensor,
                    &[product, row, &within, &step],
                    &[moving.lt(at.end)],
                )
                .address()
            };
            Stored::new(tiling.dtype(), axes[side], width, locate).with_costly_rows()
        };
        let sums = tiling.multiply([&source(0), &source(1)], Self::terms(params, tile));

        let origin = sums.origin();
        let address = |tensor, offset: Coords| {
            let place = [0, 1].map(|side| corner[side] + origin[side] + offset[side]);
            let [row, column] =
                [0, 1].map(|side| Point::numbered(params, place[side], &self.sides[side]));
            let inside = [0, 1].map(|side| place[side].lt(params.size(POINTS[side])));
            self.element(params, tensor, &[product, &row, &column], &inside)
                .address()
        };
        let axes = [&self.sides[0][..], &self.sides[1]];
        Epilogue {
            params,
            inputs: self.operand(params, 0),
            axes,
            address: &address,
        }
        .store(&sums.runs_of_each());
    }

    fn walk<'k>(&self, params: &Params<'k>, result: &Point<'k>, width: u32, unroll: u32) {
        let (k, axis, Range { start, end }) = (
            params.k,
            self.vector_axis(None),
            Self::terms(params, result),
        );
        let further = |count: u32| Point::along(axis, k.constant(Scalar::I32, count));
        // One operand's share of a term, and whether that lies on the image.
        let load = |number: usize, term: Val<'k>| {
            let (tensor, point) = (
                self.operand(params, number),
                Point::numbered(params, term, &self.sides[2]),
            );
            let operand = &params.class.operands[tensor];
            let len = if operand.strides[axis] == Stride::Zero {
                1
            } else {
                width
            };
            let ty = Type::Data(operand.dtype, operand.width().min(len));
            let element = |at| {
                self.element(
                    params,
                    tensor,
                    &[result, &further(at), &point],
                    &[term.lt(end)],
                )
            };
            let piece = |element: Element<'k>| {
                let [buffer, bytes] = element.address();
                buffer.buffer_load(bytes, ty, ty.bytes())
            };
            let pieces: Vec<_> = (0..len)
                .step_by(ty.count() as usize)
                .map(element)
                .map(piece)
                .collect();
            let exists = element(0).conditions.into_iter().reduce(|a, b| a & b);
            (
                k.concat(&pieces).to(Scalar::F32).splat(width),
                exists.expect("one was given"),
            )
        };

        let nothing = if self.pass == Pass::MaxPool {
            f32::NEG_INFINITY
        } else {
            0.0
        };
        let initial = [
            k.constant(Type::Data(Scalar::F32, width), nothing),
            k.constant(Scalar::I32, 0),
        ];
        let last = k.for_range(start, end, unroll, &initial, |first, carried| {
            (0..unroll).fold(carried.to_vec(), |carried, step| {
                let (so_far, (values, exists)) = (carried[0], load(0, first + step));
                let next = match self.pass {
                    Pass::MaxPool => exists.select(so_far.max(values), so_far),
                    Pass::AvgPool { .. } => so_far + values,
                    _ => values.fma(load(1, first + step).0, so_far),
                };
                vec![next, exists.select(carried[1] + 1, carried[1])]
            })
        });
        let values = match self.pass {
            Pass::AvgPool {
                counts_padding: true,
            } => last[0] / end.to(Scalar::F32),
            Pass::AvgPool {
                counts_padding: false,
            } => last[0] / last[1].to(Scalar::F32),
            _ => last[0],
        };

        let address = |tensor, [_, at]: Coords| {
            self.element(params, tensor, &[result, &further(at)], &[])
                .address()
        };
        let epilogue = Epilogue {
            params,
            inputs: self.operand(params, 0),
            axes: [&[], &[axis]],
            address: &address,
        };
        epilogue.store(&[([0, 0], vec![values])]);
    }
}

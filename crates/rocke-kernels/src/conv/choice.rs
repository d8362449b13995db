//! The launches of a convolution: copies that put channels last, the sums, and the total of their parts.

use rocke_arch::Scalar;

use super::kernel::{Kernel, Method, THREADS};
use super::{
    BATCH, GROUP, IN_CHANNEL, MAX_POINTS, OUT_CHANNEL, PADDING, PART, POINTS, Pass, RANK, Role,
    SHARE, STRIDE, TAP, TILES, WORKGROUPS,
};
use crate::class::Stride;
use crate::geometry::{Geometry, Tensor, alignment};
use crate::tile::{Job, Loads, Split, Tiling};
use crate::{
    Arg, Dispatch, Formula, GemmTile, Kind, Machine, Operator, Problem, ProblemError, ReduceOp,
    Spec, Term, View,
};

/// With fewer pairs of channels in a group, a tile would multiply almost only zeros.
const LEAST_CHANNEL_PAIRS: u64 = 32;
/// The fewest terms that make a thread's part of a sum worth its trip through memory.
const LEAST_SHARE: u64 = 64;

struct Choice {
    pass: Pass,
    geometry: Geometry,
    machine: Machine,
    /// The launches so far.
    dispatch: Dispatch,
}

pub(super) fn dispatch(
    pass: Pass,
    geometry: Geometry,
    formula: Formula,
    machine: Machine,
) -> Result<Dispatch, ProblemError> {
    let mut choice = Choice {
        pass,
        geometry,
        machine,
        dispatch: Dispatch::default(),
    };
    let [rows, columns, _] = pass.sides();
    if choice.points(&[&[GROUP], rows, columns].concat()) == 0 || formula.outputs().is_empty() {
        return Ok(choice.dispatch);
    }
    let kernel = if choice.suits_tiles() {
        choice.tiled()?
    } else {
        choice.direct()?
    };
    if choice.geometry.sizes[PART] == 1 {
        choice.launch(kernel, formula);
    } else {
        choice.launch_in_parts(kernel, &formula)?;
    }
    Ok(choice.dispatch)
}

impl Choice {
    fn points(&self, axes: &[usize]) -> u64 {
        axes.iter().fold(1, |product, &axis| {
            product.saturating_mul(self.geometry.sizes[axis])
        })
    }

    /// The tensor that is the operand with this number.
    fn operand(&self, number: usize) -> usize {
        self.geometry.inputs - self.pass.roles().0.len() + number
    }

    fn dtype(&self) -> Scalar {
        self.geometry.tensors[self.operand(0)].view.dtype
    }

    /// Those of `axes` that are worth a division. The batch stays, so that its size does not decide the kernel.
    fn walked(&self, axes: &[usize]) -> Vec<usize> {
        let counts = |&axis: &usize| {
            self.geometry.general || axis == BATCH || self.geometry.sizes[axis] != 1
        };
        let kept: Vec<_> = axes.iter().copied().filter(counts).collect();
        if kept.is_empty() {
            axes[..1].to_vec()
        } else {
            kept
        }
    }

    /// How many neighbours along `axis` can be moved at once.
    fn width(&self, view: &View, axis: usize) -> u32 {
        if self.geometry.general || view.strides[axis] != 1 {
            return 1;
        }
        let aligned =
            alignment(view, (0..RANK).filter(|&other| other != axis)) / view.dtype.bytes();
        aligned.min(1 << self.geometry.sizes[axis].trailing_zeros().min(3))
    }

    fn suits_tiles(&self) -> bool {
        let is_depthwise = self.points(&[IN_CHANNEL]) == 1 && self.points(&[GROUP]) > 1;
        let is_thin = is_depthwise || self.points(&[IN_CHANNEL, OUT_CHANNEL]) < LEAST_CHANNEL_PAIRS;
        !self.pass.is_pooling() && (self.geometry.general || !is_thin)
    }

    fn tiled(&mut self) -> Result<Kernel, ProblemError> {
        let (sides, dtype) = (
            self.pass.sides().map(|axes| self.walked(axes)),
            self.dtype(),
        );
        let lasts = sides.each_ref().map(|axes| axes[axes.len() - 1]);
        let (mut axes, mut loads) = ([1; 2], Loads::Whole);
        for (side, role) in self.pass.roles().0.iter().enumerate() {
            let ([outer, channel, down, across], tensor) = (role.axes().0, self.operand(side));
            let order = match role {
                Role::Filter => [GROUP, outer, down, across, channel],
                _ => [outer, down, across, GROUP, channel],
            };
            self.repack_if_wider(tensor, &order, &[lasts[side], lasts[2]])?;
            let view = &self.geometry.tensors[tensor].view;
            axes[side] = usize::from(view.strides[lasts[2]] == 1 || self.geometry.general);
            loads = loads.min(
                match self.width(view, [lasts[side], lasts[2]][axes[side]]) * dtype.bytes() {
                    16 => Loads::Whole,
                    8 => Loads::Wide,
                    _ => Loads::Narrow,
                },
            );
        }

        let ([m, n, k], general) = (
            sides.each_ref().map(|axes| self.points(axes)),
            self.geometry.general,
        );
        let sizes = [self.points(&[GROUP]), m, n, k].map(|size| size.min(MAX_POINTS));
        let job = Job {
            machine: self.machine,
            dtype,
            sizes,
            loads,
            has_twin: false,
            adds_by_tile: false,
        };
        let whole_steps =
            |tile: &GemmTile| self.points(&[lasts[2]]).is_multiple_of(tile.k.into()) && !general;
        let menu: Vec<_> = match job.menu().any(|tile| whole_steps(&tile)) {
            _ if general => Vec::from_iter(job.menu().next_back()),
            true => job.menu().filter(whole_steps).collect(),
            false => job.menu().collect(),
        };
        let units = if general {
            0
        } else {
            u64::from(self.machine.compute_units)
        };
        let (tile, split) = job.quickest(menu, |[tiles, steps]| {
            // As many parts as give each compute unit one workgroup, two, or up to four.
            (0..=4).map(move |each| Split::in_parts(tiles, steps, each * units / tiles.max(1)))
        });
        let stages = job.stages(tile, split);
        let (tiling, whole_steps) = (
            Tiling::new(self.machine.arch, dtype, tile)?.with_stages(stages),
            whole_steps(&tile),
        );

        let tiles = [m.div_ceil(tile.m.into()), n.div_ceil(tile.n.into())];
        self.geometry.sizes[TILES[0]..=TILES[1]].copy_from_slice(&tiles);
        let parts = if split.shared > 0 {
            job.counts(tile)[1].div_ceil(split.share)
        } else {
            1
        };
        let parts = self.divide(k, parts, tile.k);
        self.geometry.sizes[WORKGROUPS] = parts * self.points(&[GROUP, TILES[0], TILES[1]]);
        let tiles = [PART, GROUP, TILES[0], TILES[1]];
        let tiles = [self.walked(&tiles[..2]), tiles[2..].to_vec()].concat();
        Ok(self.kernel(
            sides,
            Method::Tiled {
                tiling,
                tiles,
                axes,
                whole_steps,
            },
        ))
    }

    fn direct(&mut self) -> Result<Kernel, ProblemError> {
        let ([rows, columns, depth], first) = (
            self.pass.sides(),
            &self.geometry.tensors[self.operand(0)].view,
        );
        let is_channels_last = first.strides[GROUP] == 1 && !self.geometry.general;
        let width = self.width(first, GROUP);
        if is_channels_last && self.pass.roles().0.contains(&Role::Filter) {
            self.repack_if_wider(
                self.operand(1),
                &[OUT_CHANNEL, IN_CHANNEL, TAP[0], TAP[1], GROUP],
                &[GROUP],
            )?;
        }
        let results = match is_channels_last {
            true => [rows, columns, &[GROUP]].concat(),
            false => [&[GROUP], columns, rows].concat(),
        };
        let (terms, each) = (self.points(depth), u64::from(THREADS * width));
        let unroll = if self.geometry.general || terms > 9 {
            4
        } else {
            terms.max(1) as u32
        };
        let room = 8 * u64::from(self.machine.compute_units) / self.points(&results).div_ceil(each);
        let may_divide = room > 2 && !self.geometry.general && !self.pass.is_pooling();
        self.divide(
            terms,
            if may_divide {
                room.min(terms / LEAST_SHARE).max(1)
            } else {
                1
            },
            unroll,
        );

        let results = self.walked(&[&[PART], &results[..]].concat());
        self.geometry.sizes[WORKGROUPS] = self.points(&results).div_ceil(each);
        Ok(self.kernel(
            [results, Vec::new(), self.walked(depth)],
            Method::Direct { width, unroll },
        ))
    }

    /// Divides sums of so many `terms` into at most so many `parts` of whole `step`s, and gives how many that makes.
    fn divide(&mut self, terms: u64, parts: u64, step: u32) -> u64 {
        let share = terms
            .clamp(1, MAX_POINTS)
            .div_ceil(parts)
            .next_multiple_of(step.into());
        let parts = if parts > 1 { terms.div_ceil(share) } else { 1 };
        (self.geometry.sizes[PART], self.geometry.sizes[SHARE]) = (parts, share);
        parts
    }

    fn kernel(&mut self, sides: [Vec<usize>; 3], method: Method) -> Kernel {
        for (size, axes) in POINTS.into_iter().zip(&sides) {
            self.geometry.sizes[size] = self.points(axes);
        }
        let (sizes, is_reversed) = (&self.geometry.sizes, self.pass == Pass::DataGradient);
        let has_edges =
            self.geometry.general || is_reversed || PADDING.iter().any(|&size| sizes[size] > 0);
        let has_holes = is_reversed && STRIDE.iter().any(|&size| sizes[size] > 1);
        Kernel {
            pass: self.pass,
            sides,
            method,
            has_edges,
            has_holes,
        }
    }

    /// A row-major tensor over `order`, at the end of the scratch memory so far.
    fn next_scratch(&self, dtype: Scalar, order: &[usize]) -> Tensor {
        let mut view = View {
            strides: vec![0; RANK],
            ..View::contiguous(dtype, &[])
        };
        for (place, &axis) in order
            .iter()
            .enumerate()
            .filter(|&(_, &axis)| self.geometry.sizes[axis] > 1)
        {
            view.strides[axis] = self.points(&order[place + 1..]);
        }
        Tensor {
            arg: Arg::Scratch(self.dispatch.scratch_bytes),
            view,
        }
    }

    fn take_scratch(&mut self, dtype: Scalar, order: &[usize]) {
        self.dispatch.scratch_bytes +=
            (self.points(order) * u64::from(dtype.bytes())).next_multiple_of(16);
    }

    /// Copies an operand into the layout `order`, if that gives it wider vectors along one of `axes`. Each element is
    /// read many times, so the copy soon pays.
    fn repack_if_wider(
        &mut self,
        tensor: usize,
        order: &[usize],
        axes: &[usize],
    ) -> Result<(), ProblemError> {
        let (old, new) = (
            self.geometry.tensors[tensor].clone(),
            self.next_scratch(self.dtype(), order),
        );
        let widest = |it: &Tensor| {
            axes.iter()
                .map(|&axis| self.width(&it.view, axis))
                .fold(1, u32::max)
        };
        if widest(&new) <= widest(&old) || widest(&new) * self.dtype().bytes() < 8 {
            return Ok(());
        }
        self.take_scratch(self.dtype(), order);
        self.geometry.tensors[tensor] = new.clone();
        self.evaluate(
            Kind::Pointwise,
            order,
            Formula::of(Term::Input(0)),
            &[old],
            &[new],
        )
    }

    /// Adds the launches that evaluate `formula` over `axes`.
    fn evaluate(
        &mut self,
        kind: Kind,
        axes: &[usize],
        formula: Formula,
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Result<(), ProblemError> {
        let along = |values: &[u64]| axes.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
        let views = |tensors: &[Tensor]| {
            tensors
                .iter()
                .map(|it| View {
                    strides: along(&it.view.strides),
                    ..it.view
                })
                .collect()
        };
        let (shape, scalars) = (along(&self.geometry.sizes), self.geometry.scalars.clone());
        let problem = Problem {
            kind,
            shape,
            inputs: views(inputs),
            outputs: views(outputs),
            scalars,
            formula,
        };
        let Dispatch {
            mut launches,
            scratch_bytes,
        } = problem.dispatch(self.machine)?;
        for arg in launches.iter_mut().flat_map(|launch| &mut launch.args) {
            *arg = match *arg {
                Arg::Input(index) => inputs[index].arg,
                Arg::Output(index) => outputs[index].arg,
                Arg::Scratch(offset) => Arg::Scratch(self.dispatch.scratch_bytes + offset),
                other => other,
            };
        }
        self.dispatch.launches.extend(launches);
        self.dispatch.scratch_bytes += scratch_bytes.next_multiple_of(16);
        Ok(())
    }

    fn launch(&mut self, kernel: Kernel, formula: Formula) {
        let (mut class, (roles, result)) =
            (self.geometry.class(formula, 0..0, 0), self.pass.roles());
        class.wide = false;
        for (tensor, operand) in class.operands.iter_mut().enumerate() {
            let number = tensor
                .checked_sub(self.operand(0))
                .filter(|&number| number < roles.len());
            operand.align *= self.width(
                &self.geometry.tensors[tensor].view,
                kernel.vector_axis(number),
            );
            let (own, _) = number.map_or(result, |number| roles[number]).axes();
            let lacking = (GROUP + 1..PART).filter(|axis| !own.contains(axis));
            lacking.for_each(|axis| operand.strides[axis] = Stride::Zero);
        }
        let (design, workgroups) = (kernel, self.geometry.sizes[WORKGROUPS]);
        self.dispatch.launches.push(Spec::launch(
            self.machine.arch,
            class,
            design,
            &self.geometry,
            workgroups,
        ));
    }

    /// The kernel leaves the sum of each part in scratch memory, and another adds them in a fixed order.
    fn launch_in_parts(&mut self, kernel: Kernel, formula: &Formula) -> Result<(), ProblemError> {
        let mut order = [&kernel.sides[0][..], &kernel.sides[1]].concat();
        if matches!(kernel.method, Method::Tiled { .. }) {
            order.splice(..0, [PART, GROUP]);
        }
        let sums = self.next_scratch(Scalar::F32, &order);
        self.take_scratch(Scalar::F32, &order);

        let own_inputs = self.operand(0);
        let outputs = self.geometry.tensors.split_off(self.geometry.inputs);
        let mut inputs: Vec<_> = self.geometry.tensors.drain(..own_inputs).collect();
        self.geometry.inputs -= own_inputs;
        self.geometry.tensors.push(sums.clone());
        self.launch(kernel, Formula::of(Term::Product));

        let total = formula.rewritten(|total, term| match term {
            Term::Product => {
                let part = total.push(Term::Input(own_inputs));
                total.reduce(ReduceOp::Sum, part)
            }
            _ => total.push(term),
        });
        inputs.push(sums);
        order.rotate_left(1);
        self.evaluate(Kind::Rows { axes: 1 }, &order, total, &inputs, &outputs)
    }
}

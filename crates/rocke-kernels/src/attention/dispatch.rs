//! From a problem to its launches: the tile, the packing of heads and the splits.

use rocke_arch::Scalar;

use super::check::{MOST_POSITIONS, lay_out, span};
use super::combine::Combine;
use super::forward::Forward;
use super::tiling::{Demand, Shape, Tiling, is_copied};
use super::work::{Design, KEYS, QUERIES};
use super::{Attention, AttentionSizes, KvStorage};
use crate::call::Call;
use crate::geometry::require;
use crate::tile::GlobalTile;
use crate::{Arg, Dispatch, Machine, Operator, ProblemError, View};

/// A split that has fewer keys than this costs more to start and to join than it saves.
const LEAST_SPLIT: u64 = 256;

impl Operator for Attention {
    fn dispatch_as(&self, machine: Machine, is_general: bool) -> Result<Dispatch, ProblemError> {
        Plan::new(self, machine, is_general)?.forward()
    }

    fn dispatch_tuned(
        &self,
        machine: Machine,
        tuning: crate::Tuning,
    ) -> Result<Dispatch, ProblemError> {
        let splits = self.splits.or(tuning.parts);
        Attention {
            splits,
            ..self.clone()
        }
        .dispatch(machine)
    }
}

/// A problem that has been checked.
pub(super) struct Plan<'a> {
    pub problem: &'a Attention,
    pub machine: Machine,
    is_general: bool,
}

impl<'a> Plan<'a> {
    pub fn new(
        problem: &'a Attention,
        machine: Machine,
        is_general: bool,
    ) -> Result<Self, ProblemError> {
        problem.check().map(|()| Plan {
            problem,
            machine,
            is_general,
        })
    }

    fn forward(&self) -> Result<Dispatch, ProblemError> {
        let (problem, arch) = (self.problem, self.machine.arch);
        let AttentionSizes {
            batch,
            heads,
            queries,
            head_size,
            ..
        } = problem.sizes;
        if [batch, heads, queries].contains(&0) || head_size == 0 && problem.log_sum_exp.is_none() {
            return Ok(Dispatch::default());
        }
        let pack = self.pack();
        let design = self.design(QUERIES, pack, self.shape(pack), [1, 1, 2])?;
        let splits = self.splits(&design);
        let results = |call: &mut Call| {
            if problem.blind_rows_are_nan {
                call.real("blind", f32::NAN);
            }
            self.add(call, "out", &problem.out, QUERIES, Arg::Output(0));
            problem
                .log_sum_exp
                .iter()
                .for_each(|view| self.add(call, "lse", view, QUERIES, Arg::Output(1)));
        };
        let (mut call, workgroups) =
            self.call(&design, splits, |name| name != "sinks" || splits == 1)?;
        call.real("value_scale", problem.value_scale);
        if splits == 1 {
            results(&mut call);
            return Ok(call.launch(arch, Forward(design), workgroups).into());
        }

        let (rows, row) = (
            batch * heads * queries,
            splits * head_size.next_multiple_of(8),
        );
        require(
            rows.saturating_mul(row) <= 1 << 40 && rows <= 1 << 30,
            || "too many rows to split".to_owned(),
        )?;
        let parts = |call: &mut Call, out: &str| {
            let view = |row| View::contiguous(Scalar::F32, &[batch, heads, queries, row]);
            call.tensor(
                out,
                &view(row),
                if head_size.is_multiple_of(4) { 4 } else { 1 },
                Arg::Scratch(0),
            );
            call.tensor(
                "split_mass",
                &view(2 * splits),
                1,
                Arg::Scratch(4 * rows * row),
            );
            call.size("splits", splits);
        };
        parts(&mut call, "out");
        let mut join = self.inputs(|name| matches!(name, "sinks" | "query_offsets"));
        parts(&mut join, "split_out");
        results(&mut join);
        join.size("heads", heads);
        let combine = Combine {
            head_size: design.head_size,
        };
        let launches = vec![
            call.launch(arch, Forward(design), workgroups),
            join.launch(arch, combine, rows),
        ];
        Ok(Dispatch {
            launches,
            scratch_bytes: 4 * rows * (row + 2 * splits),
        })
    }

    fn group(&self) -> u64 {
        self.problem.sizes.heads / self.problem.sizes.kv_heads.max(1)
    }

    /// When decoding, the heads that share their keys go in one tile, so that the keys are read once.
    fn pack(&self) -> u32 {
        let (problem, group) = (self.problem, self.group());
        let AttentionSizes { queries, keys, .. } = problem.sizes;
        let [.., positions, features] = problem.shapes()[QUERIES];
        let is_near = |view: &View, last: u64| {
            let heads = view.strides[1].saturating_mul(group * u64::from(view.dtype.bytes()));
            heads.saturating_add(span(view, &[1, 1, positions, last], 2)) <= GlobalTile::MAX_SPAN
        };
        let packs = !self.is_general
            && queries <= Tiling::LEAST_ROWS.into()
            && problem.blocks.is_none()
            && [&problem.q, &problem.out]
                .into_iter()
                .chain(&problem.log_sum_exp)
                .all(|view| is_near(view, features))
            && problem.mask.iter().all(|view| is_near(view, keys));
        if packs && group <= 128 {
            group as u32
        } else {
            1
        }
    }

    fn shape(&self, pack: u32) -> Shape {
        let (problem, rows) = (self.problem, self.problem.sizes.queries * u64::from(pack));
        let has_large_blocks = problem
            .blocks
            .as_ref()
            .is_none_or(|blocks| blocks.size[0] % Tiling::MOST_ROWS == 0);
        match rows {
            _ if self.key_width() == 1 || !has_large_blocks => Shape::Modest,
            _ if rows <= Tiling::LEAST_ROWS.into() => Shape::Decode,
            65.. if self.is_plain() && problem.k.dtype == problem.q.dtype => Shape::Large,
            _ => Shape::Modest,
        }
    }

    /// Enough for each SIMD to have two waves, if the rows alone would leave most idle.
    fn splits(&self, design: &Design) -> u64 {
        let (problem, units) = (self.problem, u64::from(self.machine.compute_units));
        let AttentionSizes { queries, keys, .. } = problem.sizes;
        let workgroups = self.grid(design).into_iter().fold(1, u64::saturating_mul);
        let room = 8 * units / u64::from(design.tiling.waves);
        let seen = problem
            .window
            .before
            .map_or(keys, |before| keys.min(before.saturating_add(queries)));
        let is_worth_it = !self.is_general && queries <= u64::from(Tiling::MOST_ROWS);
        let own_choice = if is_worth_it {
            (room / workgroups).min(seen / LEAST_SPLIT).clamp(1, 128)
        } else {
            1
        };
        problem.splits.map_or(own_choice, u64::from)
    }

    fn key_width(&self) -> u32 {
        self.laid_out(&self.problem.k, KEYS)
            .1
            .min(self.laid_out(&self.problem.v, KEYS).1)
    }

    fn is_plain(&self) -> bool {
        let Attention {
            scale,
            change,
            soft_cap,
            alibi,
            mask,
            filter,
            ..
        } = self.problem;
        (1e-20..1e20).contains(scale)
            && !(self.is_general
                || change.is_some()
                || soft_cap.is_some()
                || *alibi
                || mask.is_some()
                || filter.is_some())
    }

    pub fn design(
        &self,
        own: usize,
        pack: u32,
        shape: Shape,
        holds: [u32; 3],
    ) -> Result<Design, ProblemError> {
        let (problem, arch) = (self.problem, self.machine.arch);
        let (dtype, head_size) = (problem.q.dtype, problem.sizes.head_size as u32);
        let is_copied = is_copied(arch, problem.k.dtype, self.key_width());
        Ok(Design {
            dtype,
            head_size,
            tiling: Tiling::choose(
                arch,
                Demand {
                    dtype,
                    head_size: head_size.max(1),
                    shape,
                    holds,
                    is_copied,
                },
            )?,
            own,
            pack,
            is_windowed: [problem.window.before, problem.window.after][own].is_some(),
            is_plain: self.is_plain(),
            change: problem.change.clone(),
            filter: problem.filter.clone(),
            block_size: problem.blocks.as_ref().map(|blocks| blocks.size),
            page_size: if let KvStorage::Paged { page_size, .. } = problem.storage {
                Some(page_size)
            } else {
                None
            },
        })
    }

    /// The tiles of rows, the heads and the sequences that get workgroups.
    fn grid(&self, design: &Design) -> [u64; 3] {
        let (
            AttentionSizes {
                batch,
                heads,
                kv_heads,
                queries,
                keys,
                ..
            },
            pack,
        ) = (self.problem.sizes, u64::from(design.pack));
        let (rows, heads) = [(queries * pack, heads / pack), (keys, kv_heads)][design.own];
        [rows.div_ceil(design.tiling.rows.into()), heads, batch]
    }

    /// What every kernel with a [`Design`] takes, and how many workgroups it has.
    pub fn call(
        &self,
        design: &Design,
        splits: u64,
        is_read: impl Fn(&str) -> bool,
    ) -> Result<(Call, u64), ProblemError> {
        let (problem, mut call, [tiles, heads, batch]) =
            (self.problem, self.inputs(is_read), self.grid(design));
        let workgroups = [tiles, heads, batch]
            .into_iter()
            .fold(splits, u64::saturating_mul);
        require(workgroups <= 1 << 30, || {
            format!("attention would take {workgroups} workgroups; split the batch")
        })?;
        let reach = |keys: Option<u64>| keys.unwrap_or(u64::MAX).min(2 * MOST_POSITIONS);
        let sizes = [
            ("tiles", tiles),
            ("heads", heads),
            ("group", self.group()),
            ("keys", problem.sizes.keys),
            ("before", reach(problem.window.before)),
            ("after", reach(problem.window.after)),
        ];
        sizes
            .into_iter()
            .for_each(|(name, size)| call.size(name, size));
        match problem.storage {
            KvStorage::Packed { total } => call.size("total_keys", total),
            KvStorage::Paged { pages, .. } => call.size("pages", pages),
            KvStorage::Dense | KvStorage::Partial => {}
        }
        call.real("scale", problem.scale);
        problem
            .soft_cap
            .iter()
            .for_each(|&cap| call.real("soft_cap", cap));
        Ok((call, workgroups))
    }

    /// Some of the inputs, and what it takes to find a sequence's queries.
    fn inputs(&self, is_read: impl Fn(&str) -> bool) -> Call {
        let (problem, mut call) = (self.problem, Call::default());
        let AttentionSizes {
            batch,
            heads,
            queries,
            keys,
            ..
        } = problem.sizes;
        for (index, (name, view)) in problem
            .input_views()
            .into_iter()
            .enumerate()
            .filter(|(_, it)| is_read(it.0))
        {
            let arg = Arg::Input(index);
            match name {
                "q" => self.add(&mut call, name, &view, QUERIES, arg),
                "k" | "v" => self.add(&mut call, name, &view, KEYS, arg),
                "mask" => {
                    // A wide load could run over the end of a sequence that is shorter than the longest.
                    let is_ragged = self.is_general || problem.storage != KvStorage::Dense;
                    let (view, width) = lay_out(&view, &[batch, heads, queries, keys], is_ragged);
                    call.tensor(name, &view, width, arg);
                }
                _ => call.tensor(name, &view, 1, arg),
            }
        }
        call.size("batch", batch);
        call.size("queries", queries);
        problem
            .packed_queries
            .iter()
            .for_each(|&total| call.size("total_queries", total));
        if problem.packed_queries.is_some() || problem.storage != KvStorage::Dense {
            call.reports();
        }
        call
    }

    /// Adds a tensor that has a row for each query or for each key.
    pub fn add(&self, call: &mut Call, name: &str, view: &View, side: usize, arg: Arg) {
        let (view, width) = self.laid_out(view, side);
        call.tensor(name, &view, width, arg);
    }

    /// Such a tensor as kernels address it, and its width. Wide rows do not overlap.
    fn laid_out(&self, view: &View, side: usize) -> (View, u32) {
        let (problem, shape) = (self.problem, self.problem.shapes()[side]);
        let (mut view, width) = lay_out(view, &shape[..view.strides.len()], self.is_general);
        if [
            problem.packed_queries.is_some(),
            matches!(problem.storage, KvStorage::Packed { .. }),
        ][side]
        {
            view.strides[0] = 0;
        }
        let width = if view.strides[2] < shape[3] { 1 } else { width };
        (view, width)
    }
}

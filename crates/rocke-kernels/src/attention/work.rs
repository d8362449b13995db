//! Which rows a workgroup has, and which part of the other sequence they see.

use rocke_arch::{Arch, IndexKind, Scalar};
use rocke_ir::{Axis, Val};

use super::rules::{KeyFilter, ScoreChange};
use super::tensor::Tensor;
use super::tiling::Tiling;
use crate::call::Inputs;
use crate::tile::{GlobalTile, Held, RowProduct, Runs};

/// The two sequences, as positions in pairs.
pub(super) const QUERIES: usize = 0;
pub(super) const KEYS: usize = 1;

/// What the forward and the backward kernels have in common.
#[derive(Clone, Debug)]
pub(super) struct Design {
    pub dtype: Scalar,
    pub head_size: u32,
    pub tiling: Tiling,
    /// The sequence that the rows are from.
    pub own: usize,
    /// So many heads that share their keys take turns along the rows, which lets a few queries fill an atom.
    pub pack: u32,
    /// Whether a row may not see the start of the other sequence.
    pub is_windowed: bool,
    /// Whether a score is only multiplied by a positive number, which can then wait for the exponential.
    pub is_plain: bool,
    pub change: Option<ScoreChange>,
    pub filter: Option<KeyFilter>,
    pub block_size: Option<[u32; 2]>,
    pub page_size: Option<u32>,
}

impl Design {
    pub fn name(&self, kind: &str) -> String {
        format!(
            "{kind}_{}_d{}_{}x{}",
            self.dtype, self.head_size, self.tiling.rows, self.tiling.step
        )
    }

    pub fn threads(&self, arch: Arch) -> u32 {
        self.tiling.waves * arch.wave_size()
    }

    /// The features that the atoms cover. Those past the head's size are zeros.
    pub fn features(&self) -> u32 {
        self.head_size.max(1).next_multiple_of(RowProduct::GRAIN)
    }

    /// Runs `body` in the workgroups that have rows.
    pub fn with_work<'k>(&self, inputs: Inputs<'_, 'k>, body: impl FnOnce(Work<'_, 'k>)) {
        let (
            k,
            arch,
            Tiling {
                rows,
                step,
                waves,
                atom,
                ..
            },
        ) = (inputs.k, inputs.arch, self.tiling);
        let atom = arch
            .atom(atom)
            .expect("dispatch chose it from this architecture");
        let product = |shape, transposed| {
            RowProduct::new(arch, atom, shape, waves, transposed)
                .expect("dispatch chose a tiling that suits")
        };
        let dot = product([rows, step, self.features()], false);
        let mix = product(
            [rows, self.features(), step],
            RowProduct::can_transpose(arch),
        );
        // A second wave covers the first one's barriers.
        k.set_min_waves_per_simd(2);

        let tiles = inputs.get("tiles");
        let splits = inputs.arguments.find("splits").unwrap_or(tiles.like(1));
        let ([tile, head, split], batch) = inputs.place([tiles, inputs.get("heads"), splits]);
        // Under a causal mask the last queries have the most work, as the first keys have, and so start first.
        let first = if self.own == QUERIES {
            tiles - 1 - tile
        } else {
            tile
        } * rows;
        let (head, group) = (head * self.pack, inputs.get("group"));
        let heads = if self.own == QUERIES {
            [head, head.udiv(group)]
        } else {
            [head * group, head]
        };

        k.when(batch.lt(inputs.get("batch")), || {
            let spans = [QUERIES, KEYS].map(|side| Span::of(inputs, side, batch));
            k.when(first.lt(spans[self.own].len * self.pack), || {
                let (thread, dot, mix) = (k.thread_id(Axis::X), &dot, &mix);
                body(Work {
                    design: self,
                    inputs,
                    dot,
                    mix,
                    thread,
                    batch,
                    heads,
                    split,
                    spans,
                    first,
                });
            });
        });
    }
}

/// Where one sequence's queries or keys are, along their tensors' third axis.
#[derive(Clone, Copy)]
pub(super) struct Span<'k> {
    pub start: Val<'k>,
    pub len: Val<'k>,
}

impl<'k> Span<'k> {
    /// Empty, and reported, if the tables put it outside its tensors.
    pub fn of(inputs: Inputs<'_, 'k>, side: usize, batch: Val<'k>) -> Span<'k> {
        let [noun, plural] = [["query", "queries"], ["key", "keys"]][side];
        let (most, zero) = (inputs.get(plural), batch.like(0));
        let read = |table: Tensor<'k>, index: Val<'k>| table.from(&[index]).load().first_lane();
        let (start, len, is_inside, culprit) =
            if let Some(offsets) = inputs.optional(&format!("{noun}_offsets")) {
                let (start, end) = (read(offsets, batch), read(offsets, batch + 1));
                let total = inputs.get(&format!("total_{plural}"));
                (
                    start,
                    end - start,
                    !end.ult(start) & !total.ult(end),
                    total.ult(start).select(start, end),
                )
            } else if let Some(lengths) = inputs.optional(&format!("{noun}_lengths")) {
                let len = read(lengths, batch);
                (zero, len, len.ge(0), len)
            } else {
                return Span {
                    start: zero,
                    len: most,
                };
            };
        let is_valid = is_inside & !most.ult(len);
        inputs.report(!is_valid, IndexKind::Offset, culprit);
        Span {
            start: is_valid.select(start, 0),
            len: is_valid.select(len, 0),
        }
    }
}

/// One thread's view of its workgroup's rows.
#[derive(Clone, Copy)]
pub(super) struct Work<'a, 'k> {
    pub design: &'a Design,
    pub inputs: Inputs<'a, 'k>,
    /// The rows' features by a step's: the scores.
    pub dot: &'a RowProduct,
    /// The scores by a step's features.
    pub mix: &'a RowProduct,
    pub thread: Val<'k>,
    pub batch: Val<'k>,
    /// The first head of queries, and the head of keys.
    pub heads: [Val<'k>; 2],
    pub split: Val<'k>,
    pub spans: [Span<'k>; 2],
    first: Val<'k>,
}

/// One of a thread's rows.
#[derive(Clone, Copy)]
pub(super) struct Row<'k> {
    /// Its distance from the thread's origin.
    pub offset: u32,
    pub position: Val<'k>,
    /// Which of the packed heads it belongs to.
    pub member: Val<'k>,
    pub exists: Val<'k>,
}

impl<'k> Work<'_, 'k> {
    pub fn with_heads(self, heads: [Val<'k>; 2]) -> Self {
        Work { heads, ..self }
    }

    /// The same, with what depends on the thread computed anew, so that it takes no registers until now.
    pub fn afresh(self) -> Self {
        Work {
            thread: self.thread.first_lane() + self.inputs.k.lane_id(),
            ..self
        }
    }

    /// The sequence that streams past the rows.
    pub fn other(&self) -> usize {
        1 - self.design.own
    }

    /// The positions of the workgroup's first and last rows.
    pub fn positions(&self) -> [Val<'k>; 2] {
        let Design {
            pack, tiling, own, ..
        } = *self.design;
        [
            self.first.udiv(pack),
            (self.first + (tiling.rows - 1))
                .udiv(pack)
                .min(self.spans[own].len - 1),
        ]
    }

    pub fn rows(&self) -> Vec<Row<'k>> {
        let (&Design { pack, own, .. }, [origin, _]) =
            (self.design, self.dot.tile().origin(self.thread));
        let row = |offset: u32| {
            let index = self.first + origin + offset;
            let position = index.udiv(pack);
            Row {
                offset,
                position,
                member: index.urem(pack),
                exists: position.lt(self.spans[own].len),
            }
        };
        self.dot.rows().into_iter().map(row).collect()
    }

    /// The thread's first column, of the scores and of the features alike.
    pub fn column(&self) -> Val<'k> {
        self.dot.tile().origin(self.thread)[1]
    }

    /// One sequence and head of a tensor of queries or of keys.
    pub fn sequence(&self, name: &str, side: usize) -> Tensor<'k> {
        self.inputs
            .tensor(name)
            .from(&[self.batch, self.heads[side], self.spans[side].start])
    }

    /// One row of `sequence`, as a tile with so many columns.
    pub fn window(
        &self,
        sequence: Tensor<'k>,
        row: Row<'k>,
        columns: Option<Val<'k>>,
    ) -> GlobalTile<'k> {
        let ([first, _], zero) = (self.positions(), self.batch.like(0));
        let [head, position] = [1, 2].map(|axis| sequence.steps[axis].to(Scalar::I32));
        // Packed rows are not evenly spaced, so the tile counts its rows in bytes.
        let bytes = (row.position - first) * position + row.member * head;
        let limit = row.exists.select(zero.like(i32::MAX), i32::MIN);
        let tile = sequence
            .from(&[zero, zero, first])
            .tile([bytes, self.column()], [Some(limit), columns]);
        GlobalTile {
            strides: [zero.like(1), tile.strides[1]],
            ..tile
        }
    }

    /// The head's size, unless it is all of `covered`.
    pub fn feature_limit(&self, covered: u32) -> Option<Val<'k>> {
        (self.design.head_size < covered).then(|| self.batch.like(self.design.head_size))
    }

    /// The rows' features, in the layout of `mix`'s result.
    pub fn load(&self, sequence: Tensor<'k>) -> Runs<'k> {
        let (offsets, limit) = (
            self.mix.offsets(),
            self.feature_limit(self.design.features()),
        );
        let of_row = |row: Row<'k>| {
            let window = self.window(sequence, row, limit);
            let load = move |&[down, across]: &[u32; 2]| {
                (
                    [down, across],
                    self.inputs
                        .k
                        .concat(&window.load([0, across], self.mix.run())),
                )
            };
            offsets
                .iter()
                .filter(move |[down, _]| *down == row.offset)
                .map(load)
        };
        self.rows().into_iter().flat_map(of_row).collect()
    }

    /// Makes the rows' features an operand of `dot`.
    pub fn hold(&self, runs: &Runs<'k>) -> Held<'k> {
        match self.design.tiling.parked {
            true => self.dot.park(runs, self.thread),
            false => self.dot.hold(runs, self.thread),
        }
    }

    /// Stores `mix`'s accumulators, with each row multiplied by its factor.
    pub fn store(&self, sequence: Tensor<'k>, accumulators: &[Val<'k>], factors: &[Val<'k>]) {
        let (runs, limit) = (
            self.mix.tile().runs(accumulators),
            self.feature_limit(self.design.features()),
        );
        for (row, &factor) in self.rows().into_iter().zip(factors) {
            let window = self.window(sequence, row, limit);
            for &([_, across], run) in runs.iter().filter(|([down, _], _)| *down == row.offset) {
                window.store([0, across], (run * factor).to(sequence.dtype));
            }
        }
    }

    /// Stores one number for a row, from the first of the lanes that share it.
    pub fn store_row(&self, sequence: Tensor<'k>, row: Row<'k>, value: Val<'k>) {
        self.window(sequence, row, Some(self.batch.like(1)))
            .store([0, 0], value);
    }

    /// Where the diagonal meets the row at `position`.
    pub fn diagonal(&self, position: Val<'k>) -> Val<'k> {
        position + (self.spans[self.other()].len - self.spans[self.design.own].len)
    }

    /// The start and the end of what the row at `position` sees. Either may be outside the other sequence.
    pub fn sight(&self, position: Val<'k>) -> [Val<'k>; 2] {
        let [before, after] =
            [self.design.own, self.other()].map(|at| self.inputs.get(["before", "after"][at]));
        let diagonal = self.diagonal(position);
        [diagonal - before, diagonal + after + 1]
    }

    /// How many positions the window hides from all of the workgroup's rows, if its first step may start among them.
    ///
    /// They must not be read: a server frees their pages, and a NaN there would survive its weight of zero. Steps can
    /// start at the window's edge, unless pages, blocks or a mask's vectors need them aligned.
    pub fn hidden_prefix(&self) -> Option<Val<'k>> {
        let Design {
            is_windowed,
            page_size,
            block_size,
            ..
        } = *self.design;
        let is_aligned =
            page_size.is_some() || block_size.is_some() || self.inputs.optional("mask").is_some();
        (is_windowed && is_aligned).then(|| self.sight(self.positions()[0])[0].max(0))
    }

    /// Where the workgroup's first step starts, and where the last one's positions end.
    pub fn range(&self) -> [Val<'k>; 2] {
        let (step, [first, last]) = (self.design.tiling.step, self.positions());
        let start = match self.hidden_prefix() {
            Some(prefix) => prefix & !(step - 1),
            None if self.design.is_windowed => self.sight(first)[0].max(0),
            None => first.like(0),
        };
        let end = self.sight(last)[1]
            .min(self.spans[self.other()].len)
            .max(start);
        let Some(splits) = self.inputs.arguments.find("splits") else {
            return [start, end];
        };
        let share = (((end - start + (step - 1)).udiv(step) + splits - 1).udiv(splits)) * step;
        let start = start + self.split * share;
        [start, end.min(start + share)]
    }

    /// The first step from `start` that the block mask leaves visible, or one that is past `end`.
    pub fn next_visible(&self, start: Val<'k>, end: Val<'k>) -> Val<'k> {
        let Some(size) = self.design.block_size else {
            return start;
        };
        let (k, step, lanes) = (
            self.inputs.k,
            self.design.tiling.step,
            self.inputs.arch.wave_size(),
        );
        let blocks = self.inputs.tensor("block_mask");
        let blocks = if self.design.own == QUERIES {
            blocks
        } else {
            blocks.transposed()
        };
        let row = blocks.from(&[
            self.batch,
            self.heads[QUERIES],
            self.first.udiv(size[self.design.own]),
        ]);
        // Each lane looks at one step.
        k.repeat(&[start], |carried| {
            let at = carried[0] + k.lane_id() * step;
            let flags = row.tile(
                [at.like(0), at.udiv(size[self.other()])],
                [None, Some(at.lt(end).select(at.like(i32::MAX), 0))],
            );
            let stops = (flags.load([0, 0], 1)[0].ne(0) | at.ge(end)).ballot();
            let skipped = ((stops - 1) & !stops).popcount().to(Scalar::I32).min(lanes);
            (skipped.eq(lanes), vec![carried[0] + skipped * step])
        })[0]
    }
}

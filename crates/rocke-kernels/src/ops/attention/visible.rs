//! Which part of the other sequence a block of rows sees, and the pipeline that streams it past
//! them.
//!
//! ```text
//!          keys ─▶
//! queries  ░░▒███▒▒░░░░░░      █ steps that every row sees whole
//!    │     ░░▒████▒░░░░░░      ▒ steps on the window's edge, which are masked
//!    ▼     ░░▒▒███▒░░░░░░      ░ steps that are never loaded
//! ```

use std::ops::Range;

use rocke_arch::{IndexKind, Scalar};
use rocke_ir::{Axis, Val};
use rocke_tile::{
    Loader, PageTable, Pages, Pipeline, ROWS, Schedule, Sequence, SharedTile, Stored,
    report_bad_index,
};

use super::Kind;
use super::blocking::Blocking;
use super::row_block::RowBlock;
use super::tensor::Tensor4;
use crate::tensor::TensorId;

impl<'k> RowBlock<'_, 'k> {
    /// Where the diagonal meets the row at `position`.
    pub fn diagonal(&self, position: Val<'k>) -> Val<'k> {
        position + (self.spans[self.streamed()].len - self.spans[self.traits.rows].len)
    }

    /// What the row at `position` sees. Either end may be outside the other sequence.
    pub fn window(&self, position: Val<'k>) -> Range<Val<'k>> {
        // A key is seen by later queries as far as they look back, so for keys the window is
        // mirrored.
        let [before, after] =
            [self.traits.rows, self.streamed()].map(|kind| self.params.window[kind]);
        self.diagonal(position) - before..self.diagonal(position) + after + 1
    }

    /// From the start of the workgroup's first step to the last position that one of its rows sees.
    pub fn visible_range(&self) -> Range<Val<'k>> {
        let block_n = self.traits.blocking.block_n;
        let start = match self.hidden_prefix() {
            Some(prefix) => prefix & !(block_n - 1),
            None if self.traits.is_windowed => self.window(self.first_position()).start.max(0),
            None => self.batch.like(0),
        };
        let end = self
            .window(self.last_position())
            .end
            .min(self.spans[self.streamed()].len)
            .max(start);
        let Some(splits) = self.params.splits else {
            return start..end;
        };
        let steps = (end - start + (block_n - 1)).udiv(block_n);
        let share = (steps + splits - 1).udiv(splits) * block_n;
        let start = start + self.split * share;
        start..end.min(start + share)
    }

    /// The pipeline over the visible range, whose schedule is staggered if the body uses its tiles
    /// `in_turn`. It skips what the block mask hides, and looks up pages.
    pub fn pipeline(&self, in_turn: bool) -> Pipeline<'k> {
        let Blocking {
            stages,
            tensor_copies,
            is_ping_pong,
            has_register_prefetch,
            ..
        } = self.traits.blocking;
        let schedule = match stages {
            _ if is_ping_pong => Schedule::StaggeredPingPong { stages },
            _ if has_register_prefetch => Schedule::RegisterPrefetch,
            1 if in_turn => Schedule::Staggered,
            1 => Schedule::Synchronous,
            _ if tensor_copies && in_turn => Schedule::SpecializedStaggered { stages },
            _ if tensor_copies => Schedule::Specialized {
                stages,
                is_lagging: false,
            },
            _ => Schedule::Ring {
                stages,
                is_unrolled: false,
            },
        };
        self.pipeline_with(schedule)
    }

    /// The same, with the caller's schedule.
    pub fn pipeline_with(&self, schedule: Schedule) -> Pipeline<'k> {
        let block_n = self.traits.blocking.block_n;
        let visible = self.visible_range();
        let mut pipeline = Pipeline::with_schedule(self.arch, visible.clone(), block_n, schedule);
        if let Some(mask) = self.block_mask_row(visible.end) {
            pipeline = pipeline.skipping(move |start| mask.next_visible(start));
        }
        if let Some((table, page_size)) = self.params.inputs.page_table.zip(self.traits.page_size) {
            let table = PageTable {
                entries: table.at(&[self.batch]).base,
                page_size,
                first: self.hidden_prefix(),
                end: visible.end,
            };
            pipeline = pipeline.with_look_ahead(move |start| table.look_ahead(start, block_n));
        }
        pipeline
    }

    /// This sequence and head of one of the streamed tensors, as a pipeline's source.
    pub fn source(&self, id: TensorId) -> Stored<'k, 'k> {
        let tensor = self.params.tensor(id);
        let pages = self.traits.page_size.zip(self.params.pages);
        let pages = pages.map(|(size, (count, _))| Pages {
            size,
            count,
            stride: tensor.strides[Tensor4::BATCH],
        });
        let start = match pages {
            Some(_) => tensor.advanced(Tensor4::HEAD, self.heads[self.streamed()]),
            None => self.sequence(tensor, self.streamed()),
        };
        let sequence = Sequence {
            base: start.base,
            elem: tensor.dtype,
            position_stride: tensor.strides[Tensor4::POSITION],
            feature_stride: tensor.strides[Tensor4::FEATURE].to(Scalar::I32),
            width: tensor.width,
            features: self.feature_limit(self.traits.features().next_power_of_two()),
            first: self.hidden_prefix(),
            pages,
        };
        sequence.source().with_tensor_map(self.tensor_map(
            id,
            self.streamed(),
            self.traits.head_size,
        ))
    }

    /// A source's way into LDS, where fp8 becomes the queries' type.
    pub fn loader<'s>(
        &self,
        pipeline: &Pipeline<'k>,
        source: &'s Stored<'k, 'k>,
    ) -> Loader<'s, 'k> {
        pipeline
            .loader(source, self.traits.features().next_power_of_two(), &[])
            .with_elem(self.traits.dtype)
    }

    /// A step's tile without the padding that atoms can skip: `BLOCK_N x features`. Of waves that
    /// split the step, each gets its own part.
    pub fn unpadded(&self, tile: &SharedTile<'k>) -> SharedTile<'k> {
        let tile = tile.clipped([self.traits.blocking.block_n, self.traits.features()]);
        match self.traits.blocking.wave_splits {
            1 => tile,
            _ => tile.divided_among_waves(ROWS),
        }
    }

    /// Where that part starts, in the step from `start`.
    pub fn wave_start(&self, start: Val<'k>) -> Val<'k> {
        let blocking = self.traits.blocking;
        if blocking.wave_splits == 1 {
            return start;
        }
        let first_thread = self
            .k
            .hoisted(&[], || self.k.thread_id(Axis::X).first_lane());
        start + first_thread.udiv(self.arch.wave_size()) * blocking.wave_n()
    }

    /// Reports those of a step's pages that the cache lacks. They have been read as zeros.
    pub fn report_missing_pages(&self, entries: Option<Val<'k>>) {
        if let Some((page, (count, bad_index))) = entries.zip(self.params.pages) {
            report_bad_index(bad_index, !page.ult(count), IndexKind::Page, page);
        }
    }

    /// How many positions the window hides from all the rows, if the first step may start among
    /// them.
    ///
    /// They must not be read: a server frees their pages, and a NaN there would survive its
    /// probability of zero. Steps can start at the window's edge, unless pages, a block mask or a
    /// mask's vectors need them aligned.
    pub fn hidden_prefix(&self) -> Option<Val<'k>> {
        let inputs = &self.params.inputs;
        let is_aligned = inputs
            .page_table
            .or(inputs.block_mask)
            .or(inputs.mask)
            .is_some();
        (self.traits.is_windowed && is_aligned)
            .then(|| self.window(self.first_position()).start.max(0))
    }

    fn block_mask_row(&self, end: Val<'k>) -> Option<BlockMaskRow<'k>> {
        let (mask, size) = self.params.inputs.block_mask.zip(self.traits.mask_block)?;
        let mask = if self.traits.rows == Kind::Queries {
            mask
        } else {
            mask.transposed()
        };
        Some(BlockMaskRow {
            flags: mask.at(&[
                self.batch,
                self.heads[Kind::Queries],
                self.first_row.udiv(size[self.traits.rows]),
            ]),
            block_len: size[self.streamed()],
            step: self.traits.blocking.block_n,
            lanes: self.arch.wave_size(),
            end,
        })
    }
}

/// The row of a block mask that a workgroup's rows are in.
#[derive(Clone, Copy)]
struct BlockMaskRow<'k> {
    flags: Tensor4<'k>,
    /// The positions that one flag stands for.
    block_len: u32,
    step: u32,
    lanes: u32,
    end: Val<'k>,
}

impl<'k> BlockMaskRow<'k> {
    /// The first step from `start` that is visible, or one past the end. Each lane looks at one.
    fn next_visible(&self, start: Val<'k>) -> Val<'k> {
        let k = start.builder();
        k.typed().repeat(start, |start| {
            let own = start + k.lane_id() * self.step;
            let limit = own.lt(self.end).select(own.like(i32::MAX), 0);
            let flag = self
                .flags
                .tile([own.like(0), own.udiv(self.block_len)], [None, Some(limit)])
                .load([0, 0], 1);
            let stops = (flag.ne(0) | own.ge(self.end)).ballot();
            let skipped = ((stops - 1) & !stops)
                .popcount()
                .to(Scalar::I32)
                .min(self.lanes);
            (skipped.eq(self.lanes), start + skipped * self.step)
        })
    }
}

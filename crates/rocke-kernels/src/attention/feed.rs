//! The way of the other sequence into LDS, a step at a time.

use std::collections::BTreeMap;

use rocke_arch::{Caps, IndexKind, Scalar};
use rocke_ir::{Type, Val, Visibility};

use super::tensor::Tensor;
use super::tiling::is_copied;
use super::work::Work;
use crate::call::Inputs;
use crate::tile::{
    Coords, GlobalTile, Place, RowProduct, SharedTile, Source, Staging, Stored, as_words,
    pin_schedule, rows_of,
};

/// Features in the sixteen bytes that a thread writes to LDS at once.
const RUN: u32 = 8;

/// The positions that one round of a main loop takes.
#[derive(Clone, Copy)]
pub(super) struct Step<'k> {
    pub start: Val<'k>,
    /// From here on there are zeros, which cost no memory traffic.
    pub end: Val<'k>,
    /// In each lane, the page that is so many after the step's first.
    pub pages: Option<Val<'k>>,
}

impl<'k> Work<'_, 'k> {
    /// The step from `start`. This starts the load of its pages. Those that no row sees are taken as page 0, and not read.
    pub fn step(&self, start: Val<'k>, end: Val<'k>) -> Step<'k> {
        let pages = self.design.page_size.map(|size| {
            let row = self.inputs.tensor("page_table").from(&[self.batch]).base;
            let used = row.buffer((end + (size - 1)).udiv(size) * 4);
            let entry = start.udiv(size) + self.thread.urem(self.design.tiling.step.div_ceil(size));
            let bytes = match self.hidden_prefix() {
                Some(prefix) => entry
                    .lt(prefix.udiv(size))
                    .select(entry.like(GlobalTile::NOWHERE), entry * 4),
                None => entry * 4,
            };
            used.buffer_load(bytes, Type::I32, 4)
        });
        Step { start, end, pages }
    }

    /// Reports the step's pages that the cache lacks. A [`Feed`] reads them as zeros.
    pub fn report_pages(&self, step: Step<'k>) {
        if let Some(pages) = step.pages {
            self.inputs
                .report(!pages.ult(self.inputs.get("pages")), IndexKind::Page, pages);
        }
    }
}

/// Which product a [`Feed`] serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Dot,
    Mix,
}

/// How a [`Feed`] fills its tile.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    /// Asynchronous copies.
    Copied,
    /// Loads that wait in registers.
    Staged,
    /// A loop over blocks, where their addresses and data would take too many registers at once.
    Looped,
}

/// One tensor's tile in LDS.
pub(super) struct Feed<'a, 'k> {
    work: Work<'a, 'k>,
    sequence: Tensor<'k>,
    route: Route,
    staging: Staging,
    /// Which axis of the tile the positions are along. Unless reads can transpose, `mix` needs it to be the columns.
    along: usize,
    pub tile: SharedTile<'k>,
}

impl<'a, 'k> Feed<'a, 'k> {
    pub fn new(work: Work<'a, 'k>, name: &str, role: Role) -> Self {
        let (design, arch) = (work.design, work.inputs.arch);
        let sequence = match design.page_size {
            Some(_) => work
                .inputs
                .tensor(name)
                .from(&[work.batch.like(0), work.heads[work.other()]]),
            None => work.sequence(name, work.other()),
        };
        let along = usize::from(role == Role::Mix && !RowProduct::can_transpose(arch));
        let mut shape = [design.features().next_power_of_two(); 2];
        shape[along] = design.tiling.step;

        let (runs, threads) = (shape[0] * shape[1] / RUN, design.threads(arch));
        let (route, takers) = match sequence.width {
            width if is_copied(arch, sequence.dtype, width) => (Route::Copied, threads),
            RUN if runs <= 4 * threads => (Route::Staged, threads),
            RUN => (Route::Looped, runs / 4),
            _ => (Route::Looped, runs),
        };
        let block = if along == 0 {
            [1, RUN]
        } else {
            [RUN, runs / takers]
        };
        let staging = Staging::in_blocks(design.dtype, shape, block, 1 - along, takers);
        let reads = if role == Role::Dot {
            work.dot
        } else {
            work.mix
        }
        .tile()
        .reads(1);
        let tile = SharedTile::new(
            work.inputs.k,
            arch,
            design.dtype,
            shape,
            &[reads, staging.writes()],
        );
        Feed {
            work,
            sequence,
            route,
            staging,
            along,
            tile,
        }
    }

    /// Starts fetching a step, and gives what [`arrive`](Self::arrive) needs. Nothing may be reading the tile.
    pub fn request(&self, step: Step<'k>) -> Vec<Val<'k>> {
        let (Inputs { k, arch, .. }, thread) = (self.work.inputs, self.work.thread);
        if self.route != Route::Looped {
            return self.fetch(step, thread);
        }
        let takers = thread.like(1 << self.staging.blocks.threads.len());
        k.for_range(
            0,
            takers,
            self.work.design.threads(arch),
            &[],
            |first, _| {
                self.write(&self.fetch(step, first + thread), first + thread);
                Vec::new()
            },
        )
    }

    /// Holds a barrier, which frees the tile, and makes a request. Loads into registers need not wait for it.
    pub fn request_at_barrier(&self, step: Step<'k>) -> Vec<Val<'k>> {
        let (k, loaded) = (
            self.work.inputs.k,
            (self.route == Route::Staged).then(|| self.request(step)),
        );
        pin_schedule(k, self.work.inputs.arch);
        k.barrier(Visibility::Lds);
        loaded.unwrap_or_else(|| self.request(step))
    }

    /// Puts this thread's part of a step in the tile. The others' parts are there after a barrier.
    pub fn arrive(&self, loaded: &[Val<'k>]) {
        if self.route == Route::Staged {
            // The wait for the loads must stay behind the work that hides it.
            pin_schedule(self.work.inputs.k, self.work.inputs.arch);
            self.write(loaded, self.work.thread);
        }
        self.drain();
    }

    /// Waits for copies. Even unwanted ones must not write to LDS that the workgroup has given up.
    pub fn drain(&self) {
        if self.route == Route::Copied {
            self.work.inputs.k.async_wait(0);
        }
    }

    /// Starts the loads or the copies of `taker`'s blocks.
    fn fetch(&self, step: Step<'k>, taker: Val<'k>) -> Vec<Val<'k>> {
        let Staging { blocks, block, .. } = &self.staging;
        let (origin, mut sources, mut loaded) = (blocks.origin(taker), BTreeMap::new(), Vec::new());
        for offset in blocks.offsets() {
            let page = self
                .work
                .design
                .page_size
                .map_or(0, |size| offset[self.along] / size);
            let source = sources
                .entry(page)
                .or_insert_with(|| self.source(step, origin[self.along], page));
            let at = Place {
                origin,
                offset,
                entry: taker,
                start: step.start,
                end: step.end,
            };
            if self.route == Route::Copied {
                let [buffer, bytes] = source.locate(&at);
                self.tile
                    .pointer(&blocks.threads, taker, offset)
                    .async_copy(buffer, bytes);
            } else {
                loaded.extend(source.load(&at, *block).into_iter().map(as_words));
            }
        }
        if self.route == Route::Copied {
            self.work.inputs.k.async_commit();
        }
        loaded
    }

    fn write(&self, loaded: &[Val<'k>], taker: Val<'k>) {
        let (Staging { blocks, block, .. }, dtype) = (&self.staging, self.work.design.dtype);
        let pieces: Vec<_> = loaded
            .iter()
            .map(|piece| piece.bitcast(self.sequence.dtype).to(dtype))
            .collect();
        for (offset, pieces) in blocks
            .offsets()
            .zip(pieces.chunks(pieces.len() >> blocks.registers.len()))
        {
            self.staging.write_rows(
                &self.tile,
                taker,
                offset,
                &rows_of(*block, 1 - self.along, pieces),
            );
        }
    }

    /// Where the step is, for the blocks that are `page` pages after the one that holds position `first` of it.
    fn source(&self, step: Step<'k>, first: Val<'k>, page: u32) -> Stored<'k, 'k> {
        let (design, along, zero) = (self.work.design, self.along, step.start.like(0));
        // Written as a clamp, this would become a vector instruction, and the buffer with it.
        let left = step
            .end
            .min(step.start + design.tiling.step)
            .max(step.start)
            - step.start;
        let (from, left) = match step.pages.zip(design.page_size) {
            None => (self.sequence.from(&[zero, zero, step.start]), left),
            Some((pages, size)) => {
                let (ahead, number) = self.page(pages, first, page, size);
                // The tile starts where the step would, if its earlier pages lay before this one.
                let slot = (step.start.urem(size) - ahead * size).to(Scalar::I64);
                let page = self.sequence.from(&[number]);
                let exists = number.ult(self.work.inputs.get("pages"));
                (
                    Tensor {
                        base: page.base.offset(slot * page.steps[2]),
                        ..page
                    },
                    exists.select(left, 0),
                )
            }
        };
        let features = self
            .work
            .feature_limit(design.features().next_power_of_two());
        let hidden = self.work.hidden_prefix().map(|prefix| prefix - step.start);
        Stored::new(from.dtype, 1 - along, from.width, move |at| {
            let origin = [at.origin[along], at.origin[1 - along]];
            let offset = [at.offset[along], at.offset[1 - along]];
            let [buffer, bytes] = if from.width == 1 {
                from.tile(origin, [Some(left), features]).address(offset)
            } else {
                // Wide rows do not overlap, so ending the buffer after the last one spares each load its own check.
                let tile = from.tile(origin, [None, features]);
                [
                    from.base.buffer(left * tile.strides[0]),
                    tile.address(offset)[1],
                ]
            };
            let if_seen = |hidden| {
                (origin[0] + offset[0])
                    .ge(hidden)
                    .select(bytes, GlobalTile::NOWHERE)
            };
            [buffer, hidden.map_or(bytes, if_seen)]
        })
    }

    /// How many pages into the step those blocks are, and which page of the cache that is.
    fn page(&self, pages: Val<'k>, first: Val<'k>, page: u32, size: u32) -> (Val<'k>, Val<'k>) {
        let (arch, blocks) = (self.work.inputs.arch, &self.staging.blocks);
        let stays = |steps: &[Coords]| steps.iter().all(|step| step[self.along] < size);
        // A buffer is fast only where the compiler can tell that it is the same across the wave.
        let is_uniform =
            arch.has(Caps::BUFFERS) && stays(&blocks.threads[..arch.wave_size().ilog2() as usize]);
        let uniform = |value: Val<'k>| {
            if is_uniform {
                value.first_lane()
            } else {
                value
            }
        };
        let ahead = match stays(&blocks.threads) {
            true => pages.like(page),
            false => uniform(first.udiv(size)) + page,
        };
        (ahead, uniform(pages.shuffle(ahead)))
    }
}

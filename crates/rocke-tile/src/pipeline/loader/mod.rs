//! The loader: one source's way into LDS.

mod copy;
mod registers;
mod tensor;

use std::cell::RefCell;
use std::rc::Rc;

use rocke_arch::{Arch, Caps, Scalar};
use rocke_ir::Val;

pub(super) use self::tensor::TensorCopy;
use super::steps::Step;
use super::{Pipeline, Schedule};
use crate::layout::{Coords, PIECE_BYTES, ROWS, SharedAccess, Swizzle, bits, swapped_if};
use crate::memory::{DEPTH, Place, SharedTile, Source, Stored, Uses};
use crate::workgroup::{lane_bits, threads_of};

/// How tiles get from device memory to LDS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transfer {
    /// Loads that wait in registers until they are written. They can transpose, convert and
    /// compute.
    Registers,
    /// The same in a loop, each part at once. It hides no latency, but holds few registers.
    RegisterLoop,
    /// AMD's loads straight to LDS, where each lane's piece lands beside its neighbour's.
    DirectToLds,
    /// NVIDIA's `cp.async`.
    AsyncCopy,
    /// Hopper's TMA, under the [specialised](Schedule::Specialized) schedule. The source needs a
    /// [tensor map](Stored::with_tensor_map), and its tiles lie as warpgroups read them.
    TensorCopy,
}

impl Transfer {
    /// The way in which `arch` copies 16 bytes a lane with no stop in registers, if it has one.
    pub fn copy_on(arch: Arch) -> Option<Transfer> {
        let ways = [
            (Caps::ASYNC_COPY, Transfer::AsyncCopy),
            (Caps::WIDE_DIRECT_TO_LDS, Transfer::DirectToLds),
        ];
        ways.into_iter()
            .find(|&(caps, _)| arch.has(caps))
            .map(|(_, transfer)| transfer)
    }
}

/// One source's way into LDS, which [`Pipeline::loader`] makes. What is not pinned here is
/// inferred.
#[derive(Clone)]
pub struct Loader<'a, 'k> {
    source: &'a dyn Source<'k>,
    rows: u32,
    elem: Option<Scalar>,
    reads: Vec<SharedAccess>,
    /// The axis of the source that is contiguous in LDS, if it is pinned.
    contiguous: Option<usize>,
    transfer: Option<Transfer>,
    swizzle: Option<Swizzle>,
    /// The workgroups that share its tiles.
    cluster: u32,
    /// Those of `rows` that the body reads.
    used_rows: u32,
}

impl<'a, 'k> Loader<'a, 'k> {
    pub(crate) fn new(source: &'a dyn Source<'k>, rows: u32, reads: &[SharedAccess]) -> Self {
        let elem = source.as_stored().map(Stored::elem);
        let loader = Loader {
            source,
            rows,
            elem,
            reads: reads.to_vec(),
            contiguous: None,
            transfer: None,
            swizzle: None,
            cluster: 1,
            used_rows: rows,
        };
        let contiguous = (!reads.is_empty()).then(|| loader.tile_columns());
        Loader {
            contiguous,
            ..loader
        }
    }

    /// Sets the element type in LDS. A stored source is converted to it, as fp8 keys are to f16. A
    /// computed one gives it.
    #[must_use]
    pub fn with_elem(self, elem: Scalar) -> Self {
        Loader {
            elem: Some(elem),
            ..self
        }
    }

    /// Pins the transfer. The verifier refuses one that the target or the source does not allow.
    #[must_use]
    pub fn with_transfer(self, transfer: Transfer) -> Self {
        Loader {
            transfer: Some(transfer),
            ..self
        }
    }

    /// Pins which axis of the source is contiguous in LDS.
    #[must_use]
    pub fn with_contiguous_axis(self, axis: usize) -> Self {
        Loader {
            contiguous: Some(axis.min(DEPTH)),
            ..self
        }
    }

    /// Says that this number of neighbouring `workgroups` along X want the same tiles, and run the
    /// same steps. With tensor copies they form a cluster, which fetches each tile once.
    #[must_use]
    pub fn with_multicast(self, workgroups: u32) -> Self {
        Loader {
            cluster: workgroups,
            ..self
        }
    }

    /// Says that the body reads only the first `rows`, so that tensor copies can skip the others.
    pub(crate) fn with_used_rows(self, rows: u32) -> Self {
        Loader {
            used_rows: rows,
            ..self
        }
    }

    /// With all pinned that the pipeline's schedule dictates.
    pub(crate) fn suiting(self, pipeline: &Pipeline<'k>) -> Self {
        let Some(elem) = self.elem.filter(|_| pipeline.schedule.has_producer()) else {
            return self;
        };
        let axis = self.source.axis();
        let sides = [self.rows, pipeline.steps.len];
        let bytes = u64::from(sides[ROWS]) * u64::from(sides[DEPTH]) * u64::from(elem.bytes());
        if !sides.into_iter().all(u32::is_power_of_two) || bytes > pipeline.arch.lds_bytes().into()
        {
            // The run reports that.
            return self;
        }
        self.with_contiguous_axis(axis)
            .with_swizzle(Swizzle::of_tensor_copies(
                elem,
                swapped_if(axis == ROWS, sides),
            ))
    }

    /// Pins the swizzle of the tile as it is stored.
    pub(crate) fn with_swizzle(self, swizzle: Swizzle) -> Self {
        Loader {
            swizzle: Some(swizzle),
            ..self
        }
    }

    pub(super) fn is_inferred(&self) -> bool {
        self.reads.is_empty()
    }

    /// Whether the workgroup can load such tiles. If not, the verifier says why.
    pub(super) fn is_valid(&self, pipeline: &Pipeline<'k>) -> bool {
        let k = pipeline.builder();
        let Some(elem) = self.elem else {
            return k.require(false, || {
                "the loader of a computed source needs `with_elem`".into()
            });
        };
        let threads = threads_of(k);
        let [rows, step] = [self.rows, pipeline.steps.len];
        let bytes = (u64::from(rows) * u64::from(step)).saturating_mul(elem.bytes().into());
        let least_bytes = u64::from(PIECE_BYTES) * u64::from(threads);
        let fits = [rows, step, threads].into_iter().all(u32::is_power_of_two)
            && rows.min(step) >= PIECE_BYTES / elem.bytes()
            && (least_bytes..=pipeline.arch.lds_bytes().into()).contains(&bytes);
        k.require(fits, || {
            format!(
                "{threads} threads cannot load {rows} x {step} of {elem}: all three must be powers of two, \
                 each side and each thread's share must have 16 bytes, and the tile must fit in LDS"
            )
        })
    }

    /// A tile for a sketch, which notes its `uses`. It lies as the source does, until one says
    /// otherwise.
    pub(super) fn stand_in(
        &self,
        pipeline: &Pipeline<'k>,
        uses: &Rc<RefCell<Uses>>,
    ) -> SharedTile<'k> {
        let storage = self.storage(
            pipeline,
            self.contiguous.unwrap_or(self.source.axis()),
            Vec::new(),
        );
        uses.borrow_mut().is_flipped = self.contiguous.map(|_| false);
        uses.borrow_mut().swizzle = self.swizzle.clone();
        storage.presented(storage.allocate(None).noting(uses.clone()))
    }

    /// Allocates its LDS, and chooses its transfer.
    pub(super) fn open(&self, pipeline: &Pipeline<'k>, uses: Uses) -> Stream<'a, 'k> {
        let contiguous = self.contiguous.unwrap_or(match uses.is_flipped {
            Some(false) => self.source.axis(),
            Some(true) => 1 - self.source.axis(),
            None => self.tile_columns(),
        });
        let reads = if self.is_inferred() {
            uses.reads
        } else {
            self.reads.clone()
        };
        let mut storage = self.storage(pipeline, contiguous, reads);
        storage.swizzle = storage.swizzle.or(uses.swizzle);

        let k = pipeline.builder();
        let copyable = self.source.as_stored().filter(|stored| {
            let is_as_stored = stored.elem() == storage.elem && stored.axis() == contiguous;
            is_as_stored && stored.has_whole_pieces() && threads_of(k) >= pipeline.arch.wave_size()
        });
        let copy = copyable.and(Transfer::copy_on(pipeline.arch));
        let transfer = self.transfer.unwrap_or_else(|| match pipeline.schedule {
            Schedule::Specialized { .. } | Schedule::SpecializedStaggered { .. } => {
                Transfer::TensorCopy
            }
            Schedule::RegisterPrefetch | Schedule::PingPong { stages: 1 } => Transfer::Registers,
            Schedule::Ring { .. } | Schedule::LaggingRing { .. } | Schedule::PingPong { .. } => {
                copy.unwrap_or(Transfer::Registers)
            }
            // A copy into one of two stages would be waited for at once.
            Schedule::StaggeredPingPong { stages: ..=2 } => Transfer::Registers,
            Schedule::StaggeredPingPong { .. } | Schedule::PingPongRing { .. } => {
                copy.unwrap_or(Transfer::Registers)
            }
            // These serve bodies that need the registers themselves.
            Schedule::Staggered | Schedule::Synchronous => {
                copy.unwrap_or(registers::frugal(self.source, &storage))
            }
        });
        let is_specialized = pipeline.schedule.has_producer();
        k.require(is_specialized == (transfer == Transfer::TensorCopy), || {
            "tensor copies and the specialised schedule each need the other".to_owned()
        });
        let is_single = pipeline.schedule == Schedule::PingPong { stages: 1 };
        k.require(!is_single || transfer != Transfer::DirectToLds, || {
            "direct copies under ping-pong take two or more stages".to_owned()
        });
        let mover: Box<dyn Mover<'k> + 'a> = match (transfer, copyable) {
            (Transfer::TensorCopy, Some(stored)) if let Some(map) = stored.tensor_map() => {
                Box::new(TensorCopy::new(
                    map,
                    storage.clone(),
                    self.used_rows,
                    self.cluster,
                ))
            }
            (Transfer::RegisterLoop, _) => {
                Box::new(registers::Looped::new(self.source, storage.clone()))
            }
            (_, Some(stored)) if copy == Some(transfer) => {
                Box::new(copy::Copy::new(stored, storage.clone(), transfer))
            }
            _ => {
                k.require(transfer == Transfer::Registers, || {
                    format!(
                        "{transfer:?} needs a target that has it, and a source with aligned vectors of 16 bytes \
                         that are stored in LDS as they lie. A tensor copy also needs the source's tensor map"
                    )
                });
                Box::new(registers::Staged::new(self.source, storage.clone()))
            }
        };
        Stream {
            tile: storage.presented(mover.tile().clone()),
            mover,
        }
    }

    /// The axis of the source along the columns of the tiles that the body gets.
    fn tile_columns(&self) -> usize {
        if self
            .source
            .as_stored()
            .is_some_and(Stored::has_transposed_tiles)
        {
            ROWS
        } else {
            DEPTH
        }
    }

    fn storage(
        &self,
        pipeline: &Pipeline<'k>,
        contiguous: usize,
        reads: Vec<SharedAccess>,
    ) -> Storage<'k> {
        Storage {
            elem: self.elem.expect("it has been found valid"),
            shape: [self.rows, pipeline.steps.len],
            is_transposed: contiguous == ROWS,
            is_presented_transposed: contiguous != self.tile_columns(),
            stages: pipeline.schedule.strategy().stages(),
            reads,
            swizzle: self.swizzle.clone(),
            end: pipeline.steps.depths.end,
        }
    }
}

/// How a source's tiles lie in LDS.
#[derive(Clone)]
struct Storage<'k> {
    elem: Scalar,
    /// The rows and the depth of a tile.
    shape: Coords,
    /// Whether it is stored as `depth x rows`.
    is_transposed: bool,
    /// Whether the body sees it the other way round than it is stored.
    is_presented_transposed: bool,
    stages: u32,
    reads: Vec<SharedAccess>,
    /// If it is pinned, and not chosen to suit the accesses.
    swizzle: Option<Swizzle>,
    /// The depth at which the pipeline ends.
    end: Val<'k>,
}

impl<'k> Storage<'k> {
    /// From the source's `[row, depth]` to the row and the column in LDS, and back.
    fn oriented<T>(&self, pair: [T; 2]) -> [T; 2] {
        swapped_if(self.is_transposed, pair)
    }

    /// The elements in 16 bytes.
    fn piece_len(&self) -> u32 {
        PIECE_BYTES / self.elem.bytes()
    }

    fn allocate(&self, writes: Option<SharedAccess>) -> SharedTile<'k> {
        let k = self.end.builder();
        let shape = self.oriented(self.shape);
        if let Some(swizzle) = &self.swizzle {
            return SharedTile::with_swizzle(k, self.elem, shape, swizzle, self.stages);
        }
        let accesses: Vec<_> = self.reads.iter().cloned().chain(writes).collect();
        SharedTile::with_stages(k, self.elem, shape, &accesses, self.stages)
    }

    fn presented(&self, tile: SharedTile<'k>) -> SharedTile<'k> {
        if self.is_presented_transposed {
            tile.transposed()
        } else {
            tile
        }
    }

    /// The place in `source` of an element in LDS, for threads with these `bases`. Its step is yet
    /// to be [set](at_step).
    fn place(
        &self,
        source: &dyn Source<'k>,
        bases: &[Coords],
        origin: [Val<'k>; 2],
        offset: Coords,
    ) -> Place<'k> {
        let lanes = &bases[..bases.len().min(lane_bits(self.end.builder()) as usize)];
        let origin = self.oriented(origin);
        let offset = self.oriented(offset);
        Place {
            origin,
            offset,
            lane_bits: self.oriented(bits::reach(lanes)),
            thread_bits: self.oriented(bits::reach(bases)),
            entry: source.look_up(origin[ROWS] + offset[ROWS]),
            step_entry: None,
            start: self.end,
            len: self.shape[DEPTH],
            end: self.end,
        }
    }
}

fn at_step<'k>(place: &Place<'k>, step: Step<'k>) -> Place<'k> {
    Place {
        start: step.start,
        step_entry: step.entry,
        ..*place
    }
}

/// An open loader.
pub(super) struct Stream<'a, 'k> {
    /// Its first stage, as the body sees it.
    pub tile: SharedTile<'k>,
    pub mover: Box<dyn Mover<'k> + 'a>,
}

/// The strategy behind a [`Transfer`]. It has blocks that it loads and later writes, or else it
/// copies.
pub(super) trait Mover<'k> {
    /// The first stage, as it is stored.
    fn tile(&self) -> &SharedTile<'k>;

    /// How many blocks of a tile each thread has in registers.
    fn blocks(&self) -> usize {
        0
    }

    /// Starts the loads of a block.
    fn load(&self, _block: usize, _step: Step<'k>) -> Vec<Val<'k>> {
        Vec::new()
    }

    /// Writes what those gave.
    fn write(&self, _block: usize, _step: Step<'k>, _stage: Val<'k>, _loaded: &[Val<'k>]) {}

    /// Moves a whole tile, or starts to.
    fn copy(&self, _step: Step<'k>, _stage: Val<'k>) {}

    /// Whether its copies must be committed and waited for.
    fn is_async(&self) -> bool {
        false
    }

    /// Itself, if a producer starts its copies.
    fn as_tensor_copy(&self) -> Option<&TensorCopy<'_, 'k>> {
        None
    }
}

//! How many threads share a row, and where they keep it. The thresholds come from timings on an
//! H200, except for those in [`amd`](super::amd).

use std::ops::Range;

use rocke_arch::{Arch, Caps, Scalar, Vendor};
use rocke_tile::RowThreads;

use super::ReductionConfig;
use super::amd::AmdRows;
use super::cache::CacheShape;
use super::kernel::{Edges, LINE_VECTORS, Residence, Shape};
use super::runs::body_of_run;
use super::stages::stages;
use crate::formula::{Node, Term};
use crate::operator::Machine;
use crate::tensor::{BoundFormula, Space, TensorId, VECTOR_BYTES};

/// The threads of a workgroup, unless one row takes more.
const THREADS: u32 = 256;

/// What a workgroup leaves of its share of the LDS, for its exchanges and for the driver.
const SPARE_LDS_BYTES: u32 = 2048;

/// Edges take one thread for each point, and are not worth their code on a row of fewer vectors.
const LEAST_VECTORS_FOR_EDGES: u64 = 16;

/// The fewest rows side by side that are worth interleaving.
const LEAST_INTERLEAVED_ROWS: u64 = 16;

/// The fewest rounds of its threads' loop for which a row is split.
const LEAST_ROUNDS_TO_SPLIT: u64 = 64;

/// The most row caches on a compute unit.
const MOST_CACHES: u32 = 16;

const MAX_SPLITS: u64 = 4096;
const MAX_CLUSTER: u32 = 8;
const MAX_UNROLL: u32 = 8;

/// The most threads that share a row which is a column in memory.
const MAX_INTERLEAVED_THREADS: u64 = 16;

/// The most points of such a row that a thread keeps in registers, over all inputs.
const MAX_RESIDENT_POINTS: u64 = 16;

/// The most points of the edges of [runs](super::runs) that a thread keeps.
const MAX_EDGE_ROUNDS: u64 = 4;

/// The most points of a staged row that a thread keeps, over all inputs.
const MAX_STAGED_POINTS: u64 = 32;

/// Staged kernels differ with the length of a row, so they are only for this many points or more.
const LEAST_POINTS_TO_STAGE: u64 = 1 << 20;

/// The most LDS that a workgroup's staged rows take, if no output reuses an input's.
const MAX_STAGED_BYTES: u64 = 48 << 10;

/// The vectors in a [chunk](super::two_level), and the fewest chunks that a row is cut into.
const CHUNK_VECTORS: u64 = 512;
const LEAST_CHUNKS: u64 = 4;

/// The points in each chunk of a row that two stages would read, if it is long enough to cut.
pub(super) fn chunk_len(space: &Space, axis: usize, config: &ReductionConfig) -> Option<u64> {
    let length = space.sizes[axis].known()?;
    let len = u64::from(space.vector_len(axis));
    let most = config.chunk.map_or(CHUNK_VECTORS * len, u64::from);
    let is_long = length >= LEAST_CHUNKS * most && config.parts.is_none();
    if most == 0 || !(is_long || config.chunk.is_some()) {
        return None;
    }
    // Chunks are whole cache lines and nearly equal, and the last has room for a head and a tail.
    let line = u64::from(LINE_VECTORS) * len;
    let least = LEAST_VECTORS_FOR_EDGES * len;
    let even = length.div_ceil(length.div_ceil(most).max(1)).div_ceil(line);
    let mut candidates = (least / line..=even).rev().map(|lines| lines * line);
    candidates.find(|&chunk| chunk < length && (length - 1) % chunk + 1 >= least)
}

/// The kernel's shape, and among how many workgroups each row is split. `whole_length` is for rows
/// that are chunks.
pub(super) fn choose(
    space: &Space,
    whole_length: Option<u64>,
    work: &BoundFormula,
    axes: Range<usize>,
    config: &ReductionConfig,
    machine: Machine,
) -> (Shape, u64) {
    let length = space.extent(axes.clone()).known().unwrap_or(0);
    let row = Heuristics {
        space,
        work,
        axes,
        length,
        whole_length,
        config,
        machine,
    };
    let wave = machine.arch.wave_size();
    if length == 0 {
        // A wave takes a row of any length.
        return (row.scalar(row.threads(wave)), 1);
    }
    if row.rows_are_columns() {
        return row.interleaved();
    }
    if row.is_small_and_strided() {
        let threads = row.length.next_power_of_two() as u32;
        let threads = threads.clamp(wave, machine.arch.max_block_threads());
        return (row.scalar(row.threads(threads)), 1);
    }
    match row.staged() {
        Some(shape) => (shape, 1),
        None => row.vectorised(true),
    }
}

struct Heuristics<'a> {
    space: &'a Space,
    work: &'a BoundFormula,
    axes: Range<usize>,
    /// The points in a row, or 0 if that is not known.
    length: u64,
    whole_length: Option<u64>,
    config: &'a ReductionConfig,
    machine: Machine,
}

/// A row cache, and how many workgroups that have one share a compute unit.
struct CacheChoice {
    shape: CacheShape,
    workgroups: u32,
}

impl Heuristics<'_> {
    fn arch(&self) -> Arch {
        self.machine.arch
    }

    fn rows(&self) -> u64 {
        self.space.extent(0..self.axes.start).value()
    }

    fn on_amd(&self) -> Option<AmdRows> {
        (self.arch().vendor() == Vendor::Amd).then(|| AmdRows {
            machine: self.machine,
            rows: self.rows(),
            inputs: self.varying().filter(|&id| self.is_input(id)).count() as u64,
        })
    }

    /// Rows that fit a wave share a workgroup.
    fn threads(&self, per_row: u32) -> RowThreads {
        let rows = if per_row > self.arch().wave_size() {
            1
        } else {
            THREADS / per_row
        };
        RowThreads {
            per_row,
            rows,
            interleaved: false,
        }
    }

    fn streamed(&self, unroll: u32, cache: Option<CacheShape>) -> Residence {
        Residence::Streamed {
            unroll: self.config.unroll.unwrap_or(unroll).clamp(1, MAX_UNROLL),
            cache,
        }
    }

    /// Each thread takes one point at a time.
    fn scalar(&self, threads: RowThreads) -> Shape {
        let residence = self.streamed(if threads.interleaved { MAX_UNROLL } else { 1 }, None);
        Shape {
            axes: self.axes.clone(),
            threads,
            vector_len: 1,
            edges: Edges::None,
            residence,
            edge_rounds: None,
            staged: Vec::new(),
            is_chunked: self.whole_length.is_some(),
        }
    }

    /// Whether it is one short row that some input has no vectors along, as with the limbs of
    /// indices. Vectors would only unroll its code, and fetching that is what takes the time.
    fn is_small_and_strided(&self) -> bool {
        const MOST_POINTS: u64 = 1 << 14;
        let is_strided = |id| self.is_input(id) && !self.space[id].strides[self.axes.end - 1].is(1);
        self.rows() == 1
            && self.length <= MOST_POINTS
            && *self.config == ReductionConfig::default()
            && self.varying().any(is_strided)
    }

    /// For many short rows that are not whole vectors: as few threads to a row as can hold it.
    fn staged(&self) -> Option<Shape> {
        let last = self.axes.end - 1;
        let space = self.space;
        let widest = space.vector_len(last);
        let len = space.whole_vector_len(last);
        let takes_edges = self.length >= LEAST_VECTORS_FOR_EDGES * u64::from(widest);
        let is_worth_it = len < widest
            && (!takes_edges || self.leader(widest).is_some())
            && self.rows() * self.length >= LEAST_POINTS_TO_STAGE;
        let is_possible = self.axes.len() == 1
            && self.whole_length.is_none()
            && self.config.parts.is_none_or(|parts| parts <= 1)
            && space.key(0..self.axes.end, self.rows() / 8).index_type == Scalar::I32;
        if !(self.config.staged.unwrap_or(is_worth_it) && is_possible) {
            return None;
        }

        let is_dense = |&id: &TensorId| {
            let is_packed = |axis: usize| {
                let inner = space.extent(axis + 1..self.axes.end).value();
                space.sizes[axis].is(1) || space[id].strides[axis].is(inner)
            };
            space[id].align >= VECTOR_BYTES && (0..self.axes.end).all(is_packed)
        };
        let staged = Vec::from_iter(self.varying().filter(is_dense));
        let bytes = || staged.iter().map(|&id| u64::from(space[id].dtype.bytes()));
        // A mask, or a weight that all rows share, is not kept for long.
        let inputs = staged.iter().filter(|&&id| self.is_input(id)).count() as u64;
        let fewest = (self.length * inputs.max(1)).div_ceil(MAX_STAGED_POINTS);
        let per_row = self
            .config
            .threads
            .map_or(fewest, u64::from)
            .next_power_of_two();
        let vectors = self.length.div_ceil(per_row * u64::from(len));
        let rows = u64::from(THREADS) / per_row;
        let points = u64::from(THREADS * len) * vectors;
        // Each workgroup's span must start at a whole vector.
        let fits = per_row <= self.arch().wave_size().into()
            && (rows * self.length * bytes().min()?).is_multiple_of(VECTOR_BYTES.into())
            && vectors <= MAX_STAGED_POINTS
            && points * bytes().sum::<u64>() <= MAX_STAGED_BYTES;
        fits.then(|| Shape {
            vector_len: len,
            residence: Residence::Registers {
                vectors: vectors as u32,
                guarded: u32::from(vectors * per_row * u64::from(len) != self.length),
            },
            staged,
            ..self.scalar(self.threads(per_row as u32))
        })
    }

    /// Neighbouring threads take neighbouring rows. Each access is one element, so a thread must
    /// have many of them in flight.
    fn interleaved(&self) -> (Shape, u64) {
        let per_row = (self.length / u64::from(MAX_UNROLL))
            .clamp(1, MAX_INTERLEAVED_THREADS)
            .next_power_of_two() as u32;
        let threads = RowThreads {
            per_row,
            rows: (THREADS / per_row).max(self.arch().wave_size()),
            interleaved: true,
        };
        let mut shape = self.scalar(threads);
        let splits = self.splits(threads, 1);
        let each = self.length.div_ceil(per_row.into());
        let inputs = self.varying().filter(|&id| self.is_input(id)).count() as u64;
        if splits == 1
            && each * inputs.max(1) <= MAX_RESIDENT_POINTS
            && self.config.unroll.is_none()
        {
            shape.residence = Residence::Registers {
                vectors: each as u32,
                guarded: u32::from(!self.length.is_multiple_of(per_row.into())),
            };
        }
        (shape, splits)
    }

    /// The tensors that change along a row.
    fn varying(&self) -> impl Iterator<Item = TensorId> + Clone {
        self.space
            .ids()
            .filter(|&id| !self.space[id].strides[self.axes.end - 1].is(0))
    }

    fn is_input(&self, id: TensorId) -> bool {
        self.work.inputs.contains(&id)
    }

    /// Whether the rows are columns in memory, so that neighbouring threads should take
    /// neighbouring rows.
    fn rows_are_columns(&self) -> bool {
        let outer = self.axes.start - 1;
        // A tensor that all rows share, such as a norm's statistics, is too small to count.
        let contiguous = |axis: usize| {
            let strides = self.varying().map(|id| &self.space[id].strides);
            strides
                .filter(|strides| !strides[outer].is(0) && strides[axis].is(1))
                .count()
        };
        contiguous(outer) > contiguous(self.axes.end - 1)
            && self.space.sizes[outer].is_at_least(LEAST_INTERLEAVED_ROWS)
    }

    /// Threads take vectors along a row. If it has two axes, that may be in runs.
    fn vectorised(&self, may_take_runs: bool) -> (Shape, u64) {
        let last = self.axes.end - 1;
        let widest = self.space.vector_len(last);
        let run = self.space.sizes[last].value();
        let has_runs = may_take_runs && self.axes.len() == 2 && !run.is_multiple_of(widest.into());
        let takes_edges = (self.axes.len() == 1 || has_runs)
            && run >= LEAST_VECTORS_FOR_EDGES * u64::from(widest);
        let len = if takes_edges {
            widest
        } else {
            self.space.whole_vector_len(last)
        };
        let leader = self.leader(len).filter(|_| takes_edges);
        let has_runs = has_runs && takes_edges;
        let has_tail = has_runs
            || !self
                .whole_length
                .unwrap_or(self.length)
                .is_multiple_of(len.into());
        let body = match has_runs {
            true => self.length / run * body_of_run(run, len, leader.is_some()),
            false => self.length,
        };

        let threads = |per_row: u32| {
            // Each point of the edges needs a thread.
            let least = match leader {
                Some(_) => 4 * len,
                None if has_tail => len,
                None => 1,
            };
            let per_row = self.config.threads.unwrap_or(per_row);
            self.threads(
                per_row
                    .clamp(least, self.arch().max_block_threads())
                    .next_power_of_two(),
            )
        };
        let shape = |threads: RowThreads, residence| {
            // With threads to spare for a longer head, each wave's accesses start on a cache line
            // too.
            let line = LINE_VECTORS * len;
            let aligned_to = if threads.per_row >= 2 * line {
                line
            } else {
                len
            };
            let edges = match leader {
                Some(leader) => Edges::HeadAndTail { leader, aligned_to },
                None if has_tail => Edges::Tail,
                None => Edges::None,
            };
            Shape {
                vector_len: len,
                edges,
                residence,
                ..self.scalar(threads)
            }
        };
        let finish = |mut shape: Shape, splits: u64| {
            if has_runs {
                let threads = u64::from(shape.threads.per_row * shape.cluster()) * splits;
                let rounds = (self.length - body).div_ceil(threads);
                if rounds > MAX_EDGE_ROUNDS {
                    return self.vectorised(false);
                }
                shape.edge_rounds = Some(rounds as u32);
            }
            (shape, splits)
        };

        let splits = self.splits(threads(THREADS), len);
        if splits > 1 {
            return finish(shape(threads(THREADS), self.streamed(2, None)), splits);
        }

        // One vector for each thread of a wave, then two for each of a few waves, and then four.
        let vectors = body / u64::from(len);
        let wave = self.arch().wave_size();
        let elsewhere = match vectors.next_power_of_two().min(4096) as u32 {
            few if few <= wave => few,
            some if some <= 8 * wave => some / 2,
            many => many / 4,
        };
        let usual = threads(self.on_amd().map_or(elsewhere, |amd| amd.threads(vectors)));
        let cache = self.cache(len, leader).filter(|_| usual.rows == 1);
        // Copies hold no registers while they wait, so more long rows overlap in LDS than in
        // registers.
        let prefers_lds =
            usual.per_row >= THREADS && cache.as_ref().is_some_and(|cache| cache.shape.is_copied);
        let registers = self
            .in_registers(usual, vectors, leader.is_some() && !has_runs)
            .filter(|_| !prefers_lds);
        let shape = match (registers, cache) {
            (Some(registers), _) => shape(usual, registers),
            (None, Some(cache)) => {
                let unroll = if cache.shape.is_copied && cache.workgroups > 1 {
                    4
                } else {
                    2
                };
                // Each thread pays for each exchange, so copied rows take as few as keep a compute
                // unit busy.
                let share = self.arch().max_block_threads() / cache.workgroups;
                let per_row = match cache.shape.is_copied {
                    true if cache.workgroups == MOST_CACHES => THREADS / 2,
                    true => (1 << share.ilog2()).max(THREADS),
                    false => share.max(THREADS),
                };
                shape(threads(per_row), self.streamed(unroll, Some(cache.shape)))
            }
            (None, None) => shape(usual, self.streamed(2, None)),
        };
        finish(shape, 1)
    }

    /// The tensor whose alignment the vectors should follow, where a target has no wide access to
    /// unaligned rows. Loads can be realigned and stores cannot, so an output leads if there is
    /// one.
    fn leader(&self, len: u32) -> Option<TensorId> {
        let must_align =
            self.config.align_rows == Some(true) || !self.arch().has(Caps::UNALIGNED_ACCESS);
        let wide = self
            .varying()
            .filter(|&id| self.space[id].has_aligned_start(len));
        let has_unaligned_rows = |id: TensorId| {
            self.space[id].alignment(0..self.axes.end - 1) < self.space[id].vector_bytes(len)
        };
        let needs_one = must_align && wide.clone().any(has_unaligned_rows);
        wide.min_by_key(|&id| self.is_input(id))
            .filter(|_| needs_one)
    }

    /// Splitting costs a launch for each stage, so it is for long rows that leave most of the GPU
    /// idle.
    fn splits(&self, threads: RowThreads, len: u32) -> u64 {
        let workgroups = self.rows().div_ceil(threads.rows.into());
        let units = self.machine.units();
        let rounds = self.length / u64::from(threads.per_row * len);
        // A cluster spreads a row within one launch.
        let takes_clusters = self.arch().has(Caps::CLUSTERS) && !self.read_again().is_empty();
        let unsplit = if takes_clusters {
            u64::from(MAX_CLUSTER) * workgroups
        } else {
            workgroups
        };
        let leaves_idle = if threads.interleaved {
            workgroups < 4 * units
        } else {
            2 * unsplit <= units
        };
        let least_rounds = match self.on_amd() {
            Some(_) if !threads.interleaved => AmdRows::LEAST_ROUNDS_TO_SPLIT,
            _ => LEAST_ROUNDS_TO_SPLIT,
        };
        let splits = if leaves_idle && rounds >= least_rounds {
            let least_rounds = if threads.interleaved { MAX_UNROLL } else { 4 };
            (8 * units / workgroups).min(rounds / u64::from(least_rounds))
        } else {
            1
        };
        self.config
            .parts
            .map_or(splits, u64::from)
            .clamp(1, MAX_SPLITS)
    }

    fn in_registers(&self, threads: RowThreads, vectors: u64, has_head: bool) -> Option<Residence> {
        let each = vectors.div_ceil(threads.per_row.into());
        let inputs = self.varying().filter(|&id| self.is_input(id)).count() as u64;
        // Each vector takes room for its inputs and for two values in f32.
        let room = if threads.per_row > THREADS { 16 } else { 32 };
        let fits = match (self.config.threads, self.on_amd()) {
            (Some(_), _) => each <= 8,
            (None, Some(amd)) => each <= amd.most_vectors(threads.per_row),
            (None, None) => each <= 4 && each * (inputs + 2) <= room,
        };
        let guarded = if self.whole_length.is_some() {
            each as u32
        } else if has_head {
            2
        } else {
            u32::from(vectors != each * u64::from(threads.per_row))
        };
        (fits && self.config.lds_bytes.is_none()).then_some(Residence::Registers {
            vectors: each as u32,
            guarded,
        })
    }

    /// A cluster's barriers are dear, so it is for a row that takes most of one LDS or more, or for
    /// too few rows to fill the GPU.
    fn cache(&self, len: u32, leader: Option<TensorId>) -> Option<CacheChoice> {
        let alone = self.cache_over(1, len, leader);
        if !self.arch().has(Caps::CLUSTERS) {
            return alone;
        }
        let is_enough = |&cluster: &u32| {
            let is_short = self.length / u64::from(cluster * len) <= 8 * u64::from(THREADS);
            is_short || 2 * self.rows() * u64::from(cluster) > self.machine.units()
        };
        let alone = alone.filter(|cache| !cache.shape.overflows);
        // A workgroup that has a compute unit to itself cannot load while it computes.
        let sizes: &[u32] = match alone.map(|cache| cache.workgroups) {
            None => &[],
            Some(1) => &[4],
            Some(_) => &[1, 2, 4],
        };
        let smallest = sizes.iter().copied().find(is_enough);
        let cluster = self.config.cluster.or(smallest).unwrap_or(MAX_CLUSTER);
        self.cache_over(
            cluster.clamp(1, MAX_CLUSTER).next_power_of_two(),
            len,
            leader,
        )
    }

    /// The cache in each workgroup of a `cluster`: the smallest of a few shares of the LDS that
    /// holds it.
    fn cache_over(&self, cluster: u32, len: u32, leader: Option<TensorId>) -> Option<CacheChoice> {
        let inputs = self.read_again();
        let point_bytes: u32 = inputs.iter().map(|&id| self.space[id].dtype.bytes()).sum();
        let line = LINE_VECTORS * len;
        let segment = self.length.div_ceil((cluster * line).into()) * u64::from(line);
        let wanted_bytes = self
            .config
            .lds_bytes
            .map_or(segment * u64::from(point_bytes), u64::from);

        let share = |workgroups: u32| self.arch().lds_bytes() / workgroups - SPARE_LDS_BYTES;
        let has_copies = self.arch().has(Caps::ASYNC_COPY);
        let workgroups = [MOST_CACHES, 8, 6, 4, 3, 2]
            .into_iter()
            .skip(usize::from(!has_copies))
            .find(|&count| wanted_bytes <= share(count).into())
            .unwrap_or(1);
        let bytes = self
            .config
            .lds_bytes
            .unwrap_or(u32::MAX)
            .min(share(workgroups));
        let points = bytes.checked_div(point_bytes)? / line * line;

        let can_be_copied = |&id: &TensorId| {
            let tensor = &self.space[id];
            let has_aligned_rows = match leader {
                Some(leader) => tensor.is_in_phase(&self.space[leader], len),
                None => tensor.alignment(0..self.axes.end - 1) == VECTOR_BYTES,
            };
            has_aligned_rows
                && tensor.has_aligned_start(len)
                && tensor.vector_bytes(len) == VECTOR_BYTES
        };
        let is_copied = self.arch().has(Caps::ASYNC_COPY) && inputs.iter().all(can_be_copied);

        // Caching a part of a row must pay for the workgroups that its LDS displaces, and for the
        // registers that fill it.
        let longest = u64::from(points)
            * if is_copied || self.config.lds_bytes.is_some() {
                4
            } else {
                1
            };
        let shape = CacheShape {
            inputs,
            points,
            overflows: segment > points.into(),
            is_copied,
            cluster,
        };
        (segment <= longest).then_some(CacheChoice { shape, workgroups })
    }

    /// The inputs that several passes over the row read, less those that all rows share and L2
    /// keeps.
    fn read_again(&self) -> Vec<TensorId> {
        let BoundFormula {
            formula, inputs, ..
        } = self.work;
        let stages = stages(formula)
            .into_iter()
            .map(|stage| stage.iter().map(|reduce| reduce.operand).collect());
        let passes: Vec<Vec<Node>> = stages.chain([formula.outputs().to_vec()]).collect();
        let mut reads = vec![0; inputs.len()];
        for roots in passes {
            let needed = formula.needed_for(&roots, |node| {
                matches!(formula.term(node), Term::Reduce(..))
            });
            for (node, term) in formula.terms() {
                if let Term::Input(input) = term {
                    reads[input] += u32::from(needed[node.index()]);
                }
            }
        }
        let is_read_again = |id| {
            inputs
                .iter()
                .zip(&reads)
                .any(|(&input, &reads)| input == id && reads > 1)
        };
        let is_shared = |id: TensorId| {
            self.space[id].strides[..self.axes.start]
                .iter()
                .all(|stride| stride.is(0))
        };
        self.varying()
            .filter(|&id| is_read_again(id) && !is_shared(id))
            .collect()
    }
}

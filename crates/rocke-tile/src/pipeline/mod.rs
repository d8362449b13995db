//! Loops that compute on tiles in LDS while the next ones are on their way there.
//!
//! ```text
//!   Source  ──── Loader ────▶  tile in LDS  ────▶  the author's body
//!   where the    how they      when each is loaded and waited for,
//!   elements     get there:    and the barriers: a Schedule
//!   are          a Transfer
//! ```
//!
//! Tensor copies go with the specialised schedule, and any other transfer with any other. A new one
//! of either kind is one file and one variant.

mod loader;
mod round;
mod schedule;
mod steps;

use std::ops::Range;

pub use loader::{Loader, Transfer};
use rocke_arch::{Arch, Scalar};
use rocke_ir::typed::{Carry, Int};
use rocke_ir::{Builder, Val};
pub use round::Round;
pub use schedule::Schedule;

use self::schedule::{InFlight, State};
use self::steps::Steps;
use crate::layout::{PIECE_BYTES, SharedAccess};
use crate::memory::{DEPTH, SharedTile, Source};

/// A loop that walks along some [`Source`]s in steps, and gives its body each step's tiles in LDS.
///
/// ```
/// use rocke_ir::typed::{Aligned, f16};
/// use rocke_ir::kernel;
/// use rocke_tile::{Pipeline, RegisterTile, TensorView, dot_add};
///
/// // The Gram matrix `xᵀ x`, for 64 columns and any number of rows.
/// let arch = rocke_arch::validate_arch(Some("gfx942"))?.arch();
/// let gram = kernel!("gram", 128, |k, x: Aligned<&[f16]>, rows: i32, out: &mut [f32]| {
///     let zero = k.constant::<i32>(0);
///     let x = TensorView::new(x, &[rows, k.constant(64)]).columns_from(0);
///     let pipeline = Pipeline::new(arch, zero..rows, 32, 2);
///     let loader = pipeline.loader(&x, 64, &[]);
///     let sums = pipeline.run([&loader], RegisterTile::zeros(k, [64, 64]), |round, sums| {
///         let [x] = &round.tiles;
///         dot_add(&x.transposed(), x, sums)
///     });
///     sums.store(&TensorView::new(out, &[64, 64]), [zero, zero]);
/// });
/// rocke_ir::verify((**gram.kernel()).clone(), arch)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pipeline<'k> {
    arch: Arch,
    steps: Steps<'k>,
    schedule: Schedule,
    prologue: Option<Box<dyn Fn() + 'k>>,
}

impl<'k> Pipeline<'k> {
    /// Walks along `depths`, by `step`, with a [ring](Schedule::Ring) of `stages` stages in LDS.
    #[track_caller]
    pub fn new<I: Int>(arch: Arch, depths: Range<Val<'k, I>>, step: u32, stages: u32) -> Self {
        Self::with_schedule(
            arch,
            depths,
            step,
            Schedule::Ring {
                stages,
                is_unrolled: false,
            },
        )
    }

    /// Walks along `depths`, by `step`, which is a power of two. The range is the same across the
    /// workgroup.
    #[track_caller]
    pub fn with_schedule<I: Int>(
        arch: Arch,
        depths: Range<Val<'k, I>>,
        step: u32,
        schedule: Schedule,
    ) -> Self {
        let k = depths.end.builder();
        let _blame = k.blame_caller();
        k.set_arch(arch);
        k.require(step.is_power_of_two(), || {
            format!("the step {step} must be a power of two")
        });
        let steps = Steps::new(depths.start.dynamic()..depths.end.dynamic(), step);
        Pipeline {
            arch,
            steps,
            schedule: schedule.checked(k),
            prologue: None,
        }
    }

    /// Leaves out steps, as a block-sparse mask does. Given where a step would start, `next_wanted`
    /// gives the first start from there on that has work, or one at or past the end.
    #[must_use]
    pub fn skipping(mut self, next_wanted: impl Fn(Val<'k>) -> Val<'k> + 'k) -> Self {
        self.steps.next_wanted = Some(Box::new(next_wanted));
        self
    }

    /// Calls `look_ahead` with each step's start before its tiles are asked for, as to load its
    /// entries of a [page table](crate::PageTable). Sources and the body both get the result.
    #[must_use]
    pub fn with_look_ahead(mut self, look_ahead: impl Fn(Val<'k>) -> Val<'k> + 'k) -> Self {
        self.steps.look_ahead = Some(Box::new(look_ahead));
        self
    }

    /// Runs `work` while the first tiles are on their way. The first round sees what it writes to
    /// LDS.
    #[must_use]
    pub fn with_prologue(mut self, work: impl Fn() + 'k) -> Self {
        self.prologue = Some(Box::new(work));
        self
    }

    /// The way into LDS for `rows` rows of `source`.
    ///
    /// With no `reads`, the tile's swizzle and which way round it lies are inferred from what the
    /// body does with it. Otherwise it is stored row by row, and its swizzle suits those.
    #[track_caller]
    pub fn loader<'a>(
        &self,
        source: &'a dyn Source<'k>,
        rows: u32,
        reads: &[SharedAccess],
    ) -> Loader<'a, 'k> {
        let aligned = self.steps.len.min(PIECE_BYTES);
        let is_aligned =
            source.axis() != DEPTH || self.steps.depths.start.known_factor() >= aligned;
        self.builder().require(is_aligned, || {
            format!("the first column must be known to be a multiple of {aligned}, as this loads vectors along it")
        });
        Loader::new(source, rows, reads).suiting(self)
    }

    /// Runs `body` for each step, and at least once. Each round gives the next one's `carried`
    /// values, and the last one's are the result.
    ///
    /// Past the end the tiles hold zeros. The whole workgroup must take part. Where there are
    /// layouts to infer, `body` is first called for a [sketch](Builder::sketch).
    #[track_caller]
    pub fn run<C: Carry<'k>, const N: usize>(
        &self,
        loaders: [&Loader<'_, 'k>; N],
        mut carried: C,
        mut body: impl FnMut(&mut Round<'_, 'k, N>, C) -> C,
    ) -> C {
        let k = self.builder();
        let blame = k.blame_caller();
        let mut body =
            |round: &mut Round<'_, 'k, N>, carried| blame.lifted(|| body(round, carried));
        let strategy = &*self.schedule.strategy();
        if !strategy.takes(k, N) || !loaders.iter().all(|loader| loader.is_valid(self)) {
            return carried;
        }

        let uses = loaders.map(|_| Default::default());
        if !carried.has_layout() || loaders.iter().any(|loader| loader.is_inferred()) {
            let after = k.sketch(|| {
                let tiles =
                    std::array::from_fn(|index| loaders[index].stand_in(self, &uses[index]));
                body(
                    &mut Round::sketched(self.steps.any(), tiles),
                    carried.clone(),
                )
            });
            if !carried.has_layout() {
                carried.conform(&after);
            }
        }
        carried.visit(&mut |_| {});

        let streams: Vec<_> = loaders
            .iter()
            .zip(&uses)
            .map(|(loader, uses)| loader.open(self, uses.take()))
            .collect();
        let mut state = State::new(&self.steps, strategy, &streams);
        strategy.prologue(&mut state);
        self.prologue.iter().for_each(|work| work());
        strategy.enter(&state);

        let pass = |(mut carried, mut in_flight): (C, InFlight<'k>)| {
            for turn in 0..strategy.unroll() {
                let mut round = Round::begin(state.resumed(in_flight), strategy, turn);
                carried = body(&mut round, carried);
                in_flight = round.end();
            }
            (self.steps.has_more(&in_flight.cursor), (carried, in_flight))
        };
        let (carried, _) = k.typed().repeat((carried, state.in_flight.clone()), pass);
        strategy.epilogue(&state);
        carried
    }

    /// Has the producer bring the first step's tiles alone, which last until `body` ends. That may
    /// run further pipelines, as attention streams its keys past one tile of queries.
    ///
    /// It takes the [specialised](Schedule::Specialized) schedule. In a loop, further stages let
    /// the next round's tiles arrive meanwhile.
    #[track_caller]
    pub fn hold<'a, R>(
        &self,
        loaders: &[Loader<'a, 'k>],
        body: impl FnOnce(&[SharedTile<'k>]) -> R,
    ) -> R {
        let k = self.builder();
        let blame = k.blame_caller();
        let strategy = &*self.schedule.strategy();
        let is_specialized = matches!(self.schedule, Schedule::Specialized { .. });
        if !k.require(is_specialized, || {
            "only a specialised pipeline can hold its tiles".to_owned()
        }) || !strategy.takes(k, loaders.len())
            || !loaders.iter().all(|loader| loader.is_valid(self))
        {
            let stand_in = SharedTile::new(k, self.arch, Scalar::F32, [1, 1], &[]);
            return body(&vec![stand_in; loaders.len()]);
        }

        let open = |loader: &Loader<'a, 'k>| loader.open(self, Default::default());
        let streams = Vec::from_iter(loaders.iter().map(open));
        let mut state = State::new(&self.steps, strategy, &streams);
        strategy.prologue(&mut state);
        strategy.begin(&mut state, 0);
        let tiles = Vec::from_iter((0..loaders.len()).map(|index| strategy.tile(&state, index)));
        let result = blame.lifted(|| body(&tiles));
        strategy.end(&mut state);
        result
    }

    pub(crate) fn builder(&self) -> &'k Builder {
        self.steps.depths.end.builder()
    }
}

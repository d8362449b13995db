//! A schedule with its sizes bound: the launches, and where their tensors are.

mod authored;
mod cost;
mod memory;
mod work;

use std::collections::VecDeque;

use rocke_kernels::{Arg, Dispatch, Machine, Operator, ProblemError, Spec};
use smallvec::SmallVec;

use self::memory::{Arena, Block};
use self::work::Binder;
use crate::graph::BindError;
use crate::schedule::{Place, Region, Schedule};
use crate::size::Sizes;
use crate::tensor::access::Access;

/// What the addresses of a graph's inputs and outputs are multiples of, for the kernels of
/// [`Schedule::plan`].
pub const TENSOR_ALIGN: u32 = 16;

/// Among how many recent regions to look for one whose launches will do again, as in like layers.
const RECENT: usize = 32;

/// The launches that run a graph at some sizes on some machine, once its [`Schedule::updates`] are
/// copied.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// They run in this order.
    pub steps: Vec<Step>,
    /// The memory that they need beside the graph's inputs and outputs. It may start with any
    /// contents.
    pub workspace_bytes: u64,
}

/// One launch of a [`Plan`].
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// Which of [`Schedule::regions`] it belongs to. An empty region has no step, and a large one
    /// can have several.
    pub region: usize,
    /// The kernel.
    pub spec: Spec,
    /// Workgroups along each axis.
    pub grid: [u32; 3],
    /// One for each parameter of the kernel.
    pub args: Vec<StepArg>,
}

/// A kernel argument in a [`Plan`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepArg {
    /// The address this many bytes into some memory.
    Address(Place, u64),
    /// The device's word for reporting a bad index.
    BadIndexWord,
    /// A 32-bit integer.
    I32(i32),
    /// A 64-bit integer.
    I64(i64),
    /// A float.
    F32(f32),
}

/// For an operator that is a whole plan, so that its inputs and outputs are the plan's.
impl From<Arg> for StepArg {
    fn from(arg: Arg) -> StepArg {
        match arg {
            Arg::Input(index) => StepArg::Address(Place::Input(index), 0),
            Arg::Output(index) => StepArg::Address(Place::Output(index), 0),
            Arg::Scratch(offset) => StepArg::Address(Place::Workspace, offset),
            Arg::BadIndexWord => StepArg::BadIndexWord,
            Arg::I32(value) => StepArg::I32(value),
            Arg::I64(value) => StepArg::I64(value),
            Arg::F32(value) => StepArg::F32(value),
        }
    }
}

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    /// The sizes do not suit the graph.
    #[error(transparent)]
    Bind(#[from] BindError),
    /// No kernel takes one of the regions.
    #[error("cannot compute `{value}`: {problem}")]
    Kernel {
        /// What the region writes.
        value: String,
        /// The kernel library's reason.
        problem: ProblemError,
    },
}

impl Schedule {
    /// Chooses the kernels that suit these sizes best, and lays out the workspace. It builds no
    /// kernel.
    pub fn plan(&self, sizes: &Sizes, machine: Machine) -> Result<Plan, PlanError> {
        self.plan_with(sizes, machine, |operator| operator.dispatch(machine))
    }

    /// Like [`plan`](Self::plan), with the caller's choice of launches for each region. It may not
    /// be asked again about the same work.
    pub fn plan_with(
        &self,
        sizes: &Sizes,
        machine: Machine,
        mut dispatch: impl FnMut(&dyn Operator) -> Result<Dispatch, ProblemError>,
    ) -> Result<Plan, PlanError> {
        self.graph.check_sizes(sizes)?;
        let mut workspace = Workspace::new(self, sizes);
        let mut steps = Vec::with_capacity(self.regions.len());
        let mut recent = VecDeque::<(&Region, Dispatch)>::new();

        for (index, region) in self.regions.iter().enumerate() {
            let known = recent
                .iter()
                .position(|(earlier, _)| earlier.is_same_work(region));
            if known.is_none() {
                let operator = Binder::new(region, sizes).operator(machine);
                let dispatched = operator.and_then(|operator| dispatch(&*operator));
                recent.truncate(RECENT - 1);
                recent.push_front((region, dispatched.map_err(failed(region))?));
            }
            let (_, dispatch) = &recent[known.unwrap_or(0)];

            let scratch = workspace.allocate(region, dispatch.scratch_bytes);
            let addresses = Addresses {
                inputs: region
                    .loads()
                    .map(|access| workspace.address(access))
                    .collect(),
                outputs: region
                    .stores()
                    .map(|access| workspace.address(access))
                    .collect(),
                scratch: scratch.start,
            };
            for launch in &dispatch.launches {
                let mut args = Vec::with_capacity(launch.args.len());
                for &arg in &launch.args {
                    args.push(addresses.resolve(arg).map_err(failed(region))?);
                }
                steps.push(Step {
                    region: index,
                    spec: launch.spec.clone(),
                    grid: launch.grid,
                    args,
                });
            }
            workspace.free(index, scratch);
        }
        Ok(Plan {
            steps,
            workspace_bytes: workspace.arena.peak(),
        })
    }

    /// Each region as an operator, at these sizes.
    pub fn operators(
        &self,
        sizes: &Sizes,
        machine: Machine,
    ) -> Result<Vec<Box<dyn Operator>>, PlanError> {
        self.graph.check_sizes(sizes)?;
        let operator = |region| {
            Binder::new(region, sizes)
                .operator(machine)
                .map_err(failed(region))
        };
        self.regions.iter().map(operator).collect()
    }

    /// The kernels that run the graph at any sizes and any alignment, though not at their fastest.
    pub fn general_kernels(&self, machine: Machine) -> Result<Vec<Spec>, PlanError> {
        // They are the same for all sizes, so any will do that leave something to compute.
        let sizes = self.graph.typical_sizes(&Sizes::new()).unwrap_or_default();
        let mut specs = Vec::new();
        for region in &self.regions {
            let binder = Binder::new(region, &sizes).general();
            // Fused members take turns where one of them is empty.
            let alone = region.members().filter(|_| !region.horizontal.is_empty());
            let whole = binder.operator(machine).map_err(failed(region))?;
            for operator in [whole]
                .into_iter()
                .chain(alone.map(|member| binder.member(member)))
            {
                let dispatch = operator.dispatch_general(machine).map_err(failed(region))?;
                specs.extend(dispatch.launches.into_iter().map(|launch| launch.spec));
            }
        }
        Ok(specs)
    }

    fn buffer_bytes(&self, buffer: usize, sizes: &Sizes) -> u64 {
        self.buffers[buffer].elements.count(sizes) * u64::from(self.buffers[buffer].dtype.bytes())
    }
}

/// The buffers between regions. Each lives from its first store to its last use.
struct Workspace<'a> {
    schedule: &'a Schedule,
    sizes: &'a Sizes,
    arena: Arena,
    /// For each buffer, the last region that names it.
    last_use: Vec<usize>,
    blocks: Vec<Option<Block>>,
}

impl<'a> Workspace<'a> {
    fn new(schedule: &'a Schedule, sizes: &'a Sizes) -> Self {
        let mut last_use = vec![0; schedule.buffers.len()];
        for (index, region) in schedule.regions.iter().enumerate() {
            for access in region.loads().chain(region.stores()) {
                last_use[access.buffer] = index;
            }
        }
        Workspace {
            schedule,
            sizes,
            arena: Arena::default(),
            blocks: vec![None; last_use.len()],
            last_use,
        }
    }

    /// Makes room for what `region` stores, and gives its scratch memory.
    fn allocate(&mut self, region: &Region, scratch_bytes: u64) -> Block {
        for &Access { buffer, .. } in region.stores() {
            if self.schedule.buffers[buffer].place == Place::Workspace {
                let bytes = self.schedule.buffer_bytes(buffer, self.sizes);
                self.blocks[buffer].get_or_insert_with(|| self.arena.allocate(bytes));
            }
        }
        self.arena.allocate(scratch_bytes)
    }

    /// Frees what no region needs after the one with this `index`.
    fn free(&mut self, index: usize, scratch: Block) {
        let region = &self.schedule.regions[index];
        let done = region
            .loads()
            .chain(region.stores())
            .filter(|access| self.last_use[access.buffer] == index);
        for block in done.filter_map(|access| self.blocks[access.buffer].take()) {
            self.arena.free(block);
        }
        self.arena.free(scratch);
    }

    fn address(&self, access: &Access) -> StepArg {
        let mut offset = access
            .offset
            .count(self.sizes)
            .saturating_mul(access.dtype.bytes().into());
        if offset > 0 {
            // An empty slice can start past the end.
            offset = offset.min(self.schedule.buffer_bytes(access.buffer, self.sizes));
        }
        let base = self.blocks[access.buffer]
            .as_ref()
            .map_or(0, |block| block.start);
        StepArg::Address(
            self.schedule.buffers[access.buffer].place,
            base.saturating_add(offset),
        )
    }
}

/// Where one region's tensors are.
struct Addresses {
    inputs: SmallVec<[StepArg; 16]>,
    outputs: SmallVec<[StepArg; 16]>,
    scratch: u64,
}

impl Addresses {
    fn resolve(&self, arg: Arg) -> Result<StepArg, ProblemError> {
        let resolved = match arg {
            Arg::Input(index) => self.inputs.get(index).copied(),
            Arg::Output(index) => self.outputs.get(index).copied(),
            Arg::Scratch(offset) => Some(StepArg::Address(Place::Workspace, self.scratch + offset)),
            _ => Some(arg.into()),
        };
        resolved.ok_or_else(|| format!("there is no tensor for {arg:?}").into())
    }
}

fn failed(region: &Region) -> impl FnOnce(ProblemError) -> PlanError {
    |problem| PlanError::Kernel {
        value: region.writes.join("`, `"),
        problem,
    }
}

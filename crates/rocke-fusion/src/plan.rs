//! A schedule with its sizes bound: the launches, and where their tensors are.

mod authored;
mod memory;
mod work;

use std::collections::VecDeque;

use rocke_kernels::{Arg, Dispatch, Machine, Operator, ProblemError, Spec};
use smallvec::SmallVec;

use crate::graph::BindError;
use crate::schedule::{Gemm, Place, Region, RegionKind, Schedule};
use crate::size::{Size, Sizes};
use crate::tensor::access::Access;
use memory::Arena;
use work::Binder;

/// What the addresses of a graph's inputs and outputs are multiples of, for the kernels of [`Schedule::plan`].
pub const TENSOR_ALIGN: u32 = 16;

/// Among how many recent regions to look for one whose launches will do again, as in like layers.
const RECENT: usize = 32;

/// The launches that run a graph at some sizes on some machine, once its [`Schedule::updates`] are copied.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// They run in this order.
    pub steps: Vec<Step>,
    /// The memory that they need beside the graph's inputs and outputs. It may start with any contents.
    pub workspace_bytes: u64,
}

/// One launch of a [`Plan`].
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// Which of [`Schedule::regions`] it belongs to. An empty region has no step, and a large one can have several.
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
    /// Chooses the kernels that suit these sizes best, and lays out the workspace. It builds no kernel.
    pub fn plan(&self, sizes: &Sizes, machine: Machine) -> Result<Plan, PlanError> {
        self.plan_with(sizes, |problem| problem.dispatch(machine))
    }

    /// Like [`plan`](Self::plan), with the caller's choice of launches for each region. It may not be asked again
    /// about the same work.
    pub fn plan_with(
        &self,
        sizes: &Sizes,
        mut dispatch: impl FnMut(&dyn Operator) -> Result<Dispatch, ProblemError>,
    ) -> Result<Plan, PlanError> {
        self.graph.check_sizes(sizes)?;
        let mut last_use = vec![0; self.buffers.len()];
        for (index, region) in self.regions.iter().enumerate() {
            region
                .loads()
                .chain(region.stores())
                .for_each(|access| last_use[access.buffer] = index);
        }

        let (mut arena, mut steps) = (Arena::default(), Vec::with_capacity(self.regions.len()));
        let mut recent = VecDeque::<(&Region, Dispatch)>::new();
        let mut blocks = vec![None; self.buffers.len()];
        for (index, region) in self.regions.iter().enumerate() {
            let known = recent
                .iter()
                .position(|(earlier, _)| earlier.is_same_work(region));
            let place = match known {
                Some(place) => place,
                None => {
                    let dispatched = Binder::new(sizes)
                        .operator(region)
                        .and_then(|operator| dispatch(&*operator));
                    recent.truncate(RECENT - 1);
                    recent.push_front((region, dispatched.map_err(failed(region))?));
                    0
                }
            };
            let Dispatch {
                launches,
                scratch_bytes,
            } = &recent[place].1;
            for &Access { buffer, .. } in region.stores() {
                if self.buffers[buffer].place == Place::Workspace {
                    blocks[buffer]
                        .get_or_insert_with(|| arena.allocate(self.buffer_bytes(buffer, sizes)));
                }
            }
            let scratch = arena.allocate(*scratch_bytes);

            let address = |access: &Access| {
                let offset = access
                    .offset
                    .count(sizes)
                    .saturating_mul(access.dtype.bytes().into());
                // An empty slice can start past the end.
                let offset = if offset > 0 {
                    offset.min(self.buffer_bytes(access.buffer, sizes))
                } else {
                    0
                };
                let base = blocks[access.buffer]
                    .as_ref()
                    .map_or(0, |block: &memory::Block| block.start);
                StepArg::Address(
                    self.buffers[access.buffer].place,
                    base.saturating_add(offset),
                )
            };
            let [loads, stores]: [SmallVec<[_; 16]>; 2] =
                [region.loads().collect(), region.stores().collect()];
            let resolve = |arg| {
                let tensor = match arg {
                    Arg::Input(input) => loads.get(input),
                    Arg::Output(output) => stores.get(output),
                    Arg::A => loads.iter().nth_back(1),
                    Arg::B => loads.last(),
                    Arg::Scratch(offset) => {
                        return Ok(StepArg::Address(Place::Workspace, scratch.start + offset));
                    }
                    Arg::I32(value) => return Ok(StepArg::I32(value)),
                    Arg::I64(value) => return Ok(StepArg::I64(value)),
                    Arg::BadIndexWord => return Ok(StepArg::BadIndexWord),
                    Arg::F32(value) => return Ok(StepArg::F32(value)),
                };
                tensor
                    .map(|access| address(access))
                    .ok_or_else(|| format!("there is no tensor for {arg:?}").into())
            };
            for launch in launches {
                let mut args = Vec::with_capacity(launch.args.len());
                for &arg in &launch.args {
                    args.push(resolve(arg).map_err(failed(region))?);
                }
                steps.push(Step {
                    region: index,
                    spec: launch.spec.clone(),
                    grid: launch.grid,
                    args,
                });
            }

            let done = region
                .loads()
                .chain(region.stores())
                .filter(|access| last_use[access.buffer] == index);
            done.filter_map(|access| blocks[access.buffer].take())
                .chain([scratch])
                .for_each(|it| arena.free(it));
        }
        Ok(Plan {
            steps,
            workspace_bytes: arena.peak(),
        })
    }

    /// The kernels that run the graph at any sizes and any alignment, though not at their fastest.
    pub fn general_kernels(&self, machine: Machine) -> Result<Vec<Spec>, PlanError> {
        // They are the same for all sizes, so any will do that leave something to compute.
        let sizes = self.graph.typical_sizes(&Sizes::new()).unwrap_or_default();
        let binder = Binder {
            sizes: &sizes,
            is_general: true,
        };
        let mut specs = Vec::new();
        for region in &self.regions {
            let dispatch = binder
                .operator(region)
                .and_then(|operator| operator.dispatch_general(machine));
            specs.extend(
                dispatch
                    .map_err(failed(region))?
                    .launches
                    .into_iter()
                    .map(|launch| launch.spec),
            );
            for part in region.members().filter(|_| !region.horizontal.is_empty()) {
                let alone = binder
                    .problem(part)
                    .dispatch_general(machine)
                    .map_err(failed(region))?;
                specs.extend(alone.launches.into_iter().map(|launch| launch.spec));
            }
        }
        Ok(specs)
    }

    /// [`bytes_moved`](Self::bytes_moved) over all the regions.
    pub fn total_bytes_moved(&self, sizes: &Sizes) -> u64 {
        self.regions
            .iter()
            .map(|region| self.bytes_moved(region, sizes))
            .fold(0, u64::saturating_add)
    }

    /// The least traffic that a region can have with device memory: each element that it loads or stores, once.
    pub fn bytes_moved(&self, region: &Region, sizes: &Sizes) -> u64 {
        let bytes = |access: &Access, shape: &[Size]| {
            let distinct = shape
                .iter()
                .zip(&access.strides)
                .filter(|(_, stride)| **stride != Size::ZERO);
            let width = access.dtype.bytes().into();
            distinct
                .map(|(size, _)| size.count(sizes))
                .fold(width, u64::saturating_mul)
        };
        if let RegionKind::Call(call) = &region.kind {
            let bound = Binder::new(sizes).binding(region, call);
            if let Some(bytes) = call.operation.bytes_moved(&bound) {
                return bytes;
            }
        }
        let mut moved = Vec::new();
        for (
            index,
            Region {
                kind,
                shape,
                inputs,
                outputs,
                ..
            },
        ) in region.members().enumerate()
        {
            moved.extend(inputs.iter().chain(outputs).map(|it| bytes(it, shape)));
            moved.extend(
                kind.operands()
                    .iter()
                    .chain(kind.results())
                    .map(|it| bytes(&it.access, &it.shape)),
            );
            if let (RegionKind::Gemm(product), [batch @ .., m, n]) = (kind, &shape[..]) {
                let Gemm { a, b, k, .. } = &**product;
                let [left, right] =
                    [[m, k], [k, n]].map(|sides| [batch, &sides.map(Size::clone)].concat());
                // Horizontally fused GEMMs share their A.
                moved.extend(
                    a.loads
                        .iter()
                        .filter(|_| index == 0)
                        .map(|it| bytes(it, &left)),
                );
                moved.extend(
                    b.loads
                        .iter()
                        .chain(&product.gate_b)
                        .map(|it| bytes(it, &right)),
                );
            }
        }
        moved.into_iter().fold(0, u64::saturating_add)
    }

    /// [`matrix_flops`](Self::matrix_flops) over all the regions.
    pub fn total_matrix_flops(&self, sizes: &Sizes) -> u64 {
        self.regions
            .iter()
            .map(|region| self.matrix_flops(region, sizes))
            .fold(0, u64::saturating_add)
    }

    /// The multiplications and additions of a region's matrix products.
    pub fn matrix_flops(&self, region: &Region, sizes: &Sizes) -> u64 {
        let flops = |part: &Region| match &part.kind {
            RegionKind::Gemm(product) => {
                let counts = part
                    .shape
                    .iter()
                    .chain([&product.k])
                    .map(|size| size.count(sizes));
                counts.fold(
                    if product.gate_b.is_some() { 4 } else { 2 },
                    u64::saturating_mul,
                )
            }
            RegionKind::Call(call) => call
                .operation
                .matrix_flops(&Binder::new(sizes).binding(part, call)),
            _ => 0,
        };
        region.members().map(flops).fold(0, u64::saturating_add)
    }

    fn buffer_bytes(&self, buffer: usize, sizes: &Sizes) -> u64 {
        self.buffers[buffer].elements.count(sizes) * u64::from(self.buffers[buffer].dtype.bytes())
    }
}

fn failed(region: &Region) -> impl FnOnce(ProblemError) -> PlanError {
    |problem| PlanError::Kernel {
        value: region.writes.join("`, `"),
        problem,
    }
}

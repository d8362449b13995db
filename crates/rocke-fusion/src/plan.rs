//! A schedule with its sizes bound: the launches, and where their tensors are.

mod memory;

use rocke_kernels::{Arg, Dispatch, Kind, Machine, Problem, ProblemError, Spec, View};

use crate::schedule::{Access, Anchor};
use crate::{BindError, Place, Region, Schedule, Size, Sizes};
use memory::Arena;

/// What the addresses of a graph's inputs and outputs are multiples of, for the kernels of [`Schedule::plan`].
pub const TENSOR_ALIGN: u32 = 16;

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
        /// The kernel family's reason.
        problem: ProblemError,
    },
}

impl Schedule {
    /// Chooses the kernels that suit these sizes best, and lays out the workspace. It builds no kernel.
    pub fn plan(&self, sizes: &Sizes, machine: Machine) -> Result<Plan, PlanError> {
        self.plan_with(sizes, |problem| problem.dispatch(machine))
    }

    /// Like [`plan`](Self::plan), with the caller's choice of launches for each region.
    pub fn plan_with(
        &self,
        sizes: &Sizes,
        mut dispatch: impl FnMut(&Problem) -> Result<Dispatch, ProblemError>,
    ) -> Result<Plan, PlanError> {
        self.graph.check_sizes(sizes)?;
        let mut last_use = vec![0; self.buffers.len()];
        for (index, region) in self.regions.iter().enumerate() {
            region.loads().for_each(|access| last_use[access.buffer] = index);
        }

        let (mut arena, mut steps) = (Arena::default(), Vec::new());
        let mut blocks = vec![None; self.buffers.len()];
        for (index, region) in self.regions.iter().enumerate() {
            let problem = self.problem(region, &|size| size.count(sizes), sizes);
            let Dispatch { launches, scratch_bytes } = dispatch(&problem).map_err(failed(region))?;
            for &Access { buffer, .. } in &region.outputs {
                if self.buffers[buffer].place == Place::Workspace {
                    blocks[buffer].get_or_insert_with(|| arena.allocate(self.buffer_bytes(buffer, sizes)));
                }
            }
            let scratch = arena.allocate(scratch_bytes);

            let address = |access: &Access| {
                let buffer = &self.buffers[access.buffer];
                // An empty slice can start past the end.
                let elements = access.offset.count(sizes).min(buffer.elements.count(sizes));
                let base = blocks[access.buffer].as_ref().map_or(0, |block: &memory::Block| block.start);
                StepArg::Address(buffer.place, base + elements * u64::from(buffer.dtype.bytes()))
            };
            let matrices: Vec<_> = region.anchor.matrices().collect();
            let resolve = |arg| match arg {
                Arg::Input(input) => address(&region.inputs[input]),
                Arg::Output(output) => address(&region.outputs[output]),
                Arg::A => address(matrices[0]),
                Arg::B => address(matrices[1]),
                Arg::Scratch(offset) => StepArg::Address(Place::Workspace, scratch.start + offset),
                Arg::I32(value) => StepArg::I32(value),
                Arg::I64(value) => StepArg::I64(value),
                Arg::F32(value) => StepArg::F32(value),
            };
            steps.extend(launches.into_iter().map(|launch| {
                let args = launch.args.into_iter().map(resolve).collect();
                Step { region: index, spec: launch.spec, grid: launch.grid, args }
            }));

            let done = region.loads().filter(|access| last_use[access.buffer] == index);
            done.filter_map(|access| blocks[access.buffer].take())
                .chain([scratch])
                .for_each(|it| arena.free(it));
        }
        Ok(Plan { steps, workspace_bytes: arena.peak() })
    }

    /// The kernels that run the graph at any sizes and any alignment, though not at their fastest.
    pub fn general_kernels(&self, machine: Machine) -> Result<Vec<Spec>, PlanError> {
        // They are the same for all sizes, so any will do that leave something to compute.
        let stand_in = |size: &Size| size.known().map_or(2, |known| known as u64);
        let mut specs = Vec::new();
        for region in &self.regions {
            let dispatch = self.problem(region, &stand_in, &Sizes::new()).dispatch_general(machine);
            specs.extend(dispatch.map_err(failed(region))?.launches.into_iter().map(|launch| launch.spec));
        }
        Ok(specs)
    }

    /// The least traffic that a region can have with device memory: each element that it loads or stores, once.
    pub fn bytes_moved(&self, region: &Region, sizes: &Sizes) -> u64 {
        let bytes = |access: &Access, shape: &[Size]| {
            let distinct = shape.iter().zip(&access.strides).filter(|(_, stride)| **stride != Size::ZERO);
            let width = self.buffers[access.buffer].dtype.bytes().into();
            distinct.map(|(size, _)| size.count(sizes)).fold(width, u64::saturating_mul)
        };
        let mut moved: Vec<_> =
            region.inputs.iter().chain(&region.outputs).map(|it| bytes(it, &region.shape)).collect();
        if let (Anchor::Gemm { k, a, b }, [batch @ .., m, n]) = (&region.anchor, &region.shape[..]) {
            moved.push(bytes(a, &[batch, &[m.clone(), k.clone()]].concat()));
            moved.push(bytes(b, &[batch, &[k.clone(), n.clone()]].concat()));
        }
        moved.into_iter().fold(0, u64::saturating_add)
    }

    /// The multiplications and additions of a region's matrix product.
    pub fn matrix_flops(&self, region: &Region, sizes: &Sizes) -> u64 {
        let Anchor::Gemm { k, .. } = &region.anchor else { return 0 };
        region.shape.iter().chain([k]).map(|size| size.count(sizes)).fold(2, u64::saturating_mul)
    }

    fn buffer_bytes(&self, buffer: usize, sizes: &Sizes) -> u64 {
        self.buffers[buffer].elements.count(sizes) * u64::from(self.buffers[buffer].dtype.bytes())
    }

    fn problem(&self, region: &Region, eval: &dyn Fn(&Size) -> u64, sizes: &Sizes) -> Problem {
        let view = |access: &Access| {
            let dtype = self.buffers[access.buffer].dtype;
            let offset = eval(&access.offset).wrapping_mul(dtype.bytes().into()) | u64::from(TENSOR_ALIGN);
            // A stride is zero by accident where an inner size is, and must not pass for a broadcast then.
            let stride = |stride: &Size| eval(stride).max((*stride != Size::ZERO).into());
            View {
                dtype,
                strides: access.strides.iter().map(stride).collect(),
                align: 1 << offset.trailing_zeros(),
            }
        };
        Problem {
            kind: match &region.anchor {
                Anchor::Pointwise => Kind::Pointwise,
                Anchor::Rows { axes } => Kind::Rows { axes: *axes },
                Anchor::Gemm { k, a, b } => Kind::Gemm { k: eval(k), a: view(a), b: view(b), tile: None },
            },
            shape: region.shape.iter().map(eval).collect(),
            inputs: region.inputs.iter().map(view).collect(),
            outputs: region.outputs.iter().map(view).collect(),
            scalars: region.scalars.iter().map(|scalar| scalar.eval(sizes)).collect(),
            formula: region.formula.clone(),
        }
    }
}

fn failed(region: &Region) -> impl FnOnce(ProblemError) -> PlanError {
    |problem| PlanError::Kernel { value: region.writes.join("`, `"), problem }
}

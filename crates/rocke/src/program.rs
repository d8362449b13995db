//! A graph on a device.

use std::borrow::Borrow;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use rocke_arch::Target;
use rocke_fusion::{
    BindError, Check, Fusion, Graph, HostTensor, Place, Plan, Schedule, Sizes, StepArg, TENSOR_ALIGN,
    TensorType, Update,
};
use rocke_kernels::{Dispatch, Launch, Machine, Operator, Problem, ProblemError, Spec, Tuning};
use rocke_runtime::{Arg, Buffer, Device, Stream};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::tune::Key;
use crate::{Engine, Error, KernelSource, LoadedKernel, Result};

/// Past this many sets of sizes, the plans are forgotten. Their kernels stay loaded.
const MAX_PLANS: usize = 1024;

/// A graph that runs on one device, at any sizes.
///
/// The first run at some sizes plans their launches, and compiles only if they fall in a class of sizes that is
/// new. Later runs look that plan up and launch. Any thread may run it.
#[derive(Debug)]
pub struct Program {
    engine: Engine,
    device: Device,
    target: Target,
    schedule: Schedule,
    tuning: Tuning,
    kernels: Mutex<FxHashMap<Spec, LoadedKernel>>,
    /// Those for tensors at any address, then those for aligned ones.
    plans: [RwLock<FxHashMap<Sizes, Arc<Prepared>>>; 2],
}

#[derive(Debug)]
struct Prepared {
    plan: Plan,
    /// One for each step.
    kernels: Vec<LoadedKernel>,
    /// The size of each input, then of each output.
    bytes: Vec<u64>,
    /// Present if a kernel takes it.
    bad_index_word: Option<Buffer<i64>>,
}

impl Engine {
    /// Fuses a graph, to run it on `device`.
    pub fn program(&self, graph: &Graph, device: &Device) -> Result<Program> {
        self.program_with(graph.schedule(Fusion::On), device, None)
    }

    /// Like [`program`](Self::program), with the caller's schedule, and for `arch` if that is given. The device must
    /// be able to run code for it.
    pub fn program_with(&self, schedule: Schedule, device: &Device, arch: Option<&str>) -> Result<Program> {
        let (target, (kernels, plans)) = (self.target_for(device.build_target(arch)?), Default::default());
        let tuning = Tuning::default();
        Ok(Program { engine: self.clone(), device: device.clone(), target, schedule, tuning, kernels, plans })
    }
}

impl Program {
    /// The same program, with some of its kernels' choices made by the caller.
    #[must_use]
    pub fn with_tuning(self, tuning: Tuning) -> Self {
        Self { tuning, plans: Default::default(), ..self }
    }

    /// Its graph, divided into regions.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// How many distinct kernels it has loaded so far.
    pub fn kernel_count(&self) -> usize {
        self.kernels.lock().unwrap_or_else(PoisonError::into_inner).len()
    }

    /// Compiles and loads all that a run at these sizes needs, and gives its plan.
    pub fn prepare(&self, sizes: &Sizes) -> Result<Plan> {
        Ok(self.prepared(sizes, true)?.plan.clone())
    }

    /// Copies the inputs to the device, runs, and copies the outputs back. The inputs' shapes give the sizes.
    pub fn run(&self, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
        self.run_with(&Sizes::new(), inputs)
    }

    /// Like [`run`](Self::run), with the sizes that the inputs' shapes do not settle.
    ///
    /// The outputs start [poisoned](HostTensor::poisoned), so that a check finds any element left unwritten.
    pub fn run_with(&self, sizes: &Sizes, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
        let graph = self.schedule.graph();
        let sizes = graph.sizes_of(sizes.clone(), inputs)?;
        let output_bytes = graph.outputs().map(|(_, ty)| ty.bytes(&sizes)).fold(0, u64::saturating_add);
        BindError::unless_room_for("the outputs", output_bytes)?;

        let upload = |tensor: &HostTensor| self.device.upload(tensor.bytes());
        let poisoned =
            graph.outputs().map(|(_, ty)| HostTensor::poisoned(ty.dtype, &ty.concrete_shape(&sizes)));
        let inputs = inputs.iter().map(upload).collect::<Result<Vec<_>, _>>()?;
        let outputs = poisoned.map(|tensor| upload(&tensor)).collect::<Result<Vec<_>, _>>()?;
        self.launch(&self.device.default_stream(), &sizes, &inputs, &outputs)?;

        let download = |((_, ty), buffer): ((_, &TensorType), &Buffer)| {
            let tensor = HostTensor::from_bytes(ty.dtype, &ty.concrete_shape(&sizes), buffer.to_vec()?);
            Ok(tensor.expect("the buffer was made for this shape"))
        };
        graph.outputs().zip(&outputs).map(download).collect()
    }

    /// Checks the `outputs` of a run kernel by kernel, for a graph so deep that its own tolerances say little.
    ///
    /// It runs again, keeping what passes between the kernels, and judges each tensor by those that it was computed
    /// from. The checks of the outputs come first.
    pub fn check_by_steps(
        &self,
        sizes: &Sizes,
        inputs: &[HostTensor],
        outputs: &[HostTensor],
    ) -> Result<Vec<Check>> {
        let kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner).clone().into();
        let (engine, device, schedule) =
            (self.engine.clone(), self.device.clone(), self.schedule.with_intermediates());
        let program = Self {
            engine,
            device,
            target: self.target,
            schedule,
            tuning: self.tuning,
            kernels,
            plans: Default::default(),
        };
        let mut tensors = program.run_with(sizes, inputs)?;
        tensors.iter_mut().zip(outputs).for_each(|(again, first)| again.clone_from(first));
        let expected = program.schedule.graph().reference_by_steps(sizes, inputs, &tensors)?;
        Ok(expected.iter().zip(&tensors).map(|(expected, got)| expected.check(got)).collect())
    }

    /// Queues a run on row-major tensors in device memory, given in the graph's order.
    ///
    /// An output may not overlap an input or another output, except that an [`Update`] can be done in place. After
    /// the first run at these sizes this allocates nothing, and inside [`Device::record`] it becomes a pipeline that
    /// replays as one device graph.
    pub fn launch(
        &self,
        stream: &Stream,
        sizes: &Sizes,
        inputs: &[impl Borrow<Buffer>],
        outputs: &[impl Borrow<Buffer>],
    ) -> Result<()> {
        let buffers: SmallVec<[&Buffer; 32]> =
            inputs.iter().map(Borrow::borrow).chain(outputs.iter().map(Borrow::borrow)).collect();
        let aligned = buffers.iter().all(|buffer| buffer.address().is_multiple_of(TENSOR_ALIGN.into()));
        let prepared = self.prepared(sizes, aligned)?;
        self.check_buffers(&prepared, &buffers, inputs.len())
            .map_err(|problem| Error::Buffers { graph: self.schedule.graph().name().into(), problem })?;

        for &Update { input, output, .. } in self.schedule.updates() {
            let (from, to, bytes) =
                (buffers[input], buffers[inputs.len() + output], prepared.bytes[input] as usize);
            if from.address() != to.address() {
                stream.copy(&to.slice(..bytes)?, &from.slice(..bytes)?)?;
            }
        }
        let Plan { steps, workspace_bytes } = &prepared.plan;
        let workspace =
            (*workspace_bytes > 0).then(|| stream.workspace(*workspace_bytes as usize)).transpose()?;
        let address = |place, offset| {
            let buffer = match place {
                Place::Input(index) => Some(buffers[index]),
                Place::Output(index) => Some(buffers[inputs.len() + index]),
                Place::Workspace => workspace.as_ref(),
            };
            buffer.map_or(Arg::NULL, |buffer| {
                buffer.at(offset as usize).expect("a plan stays within its tensors")
            })
        };
        let mut args = SmallVec::<[Arg<'_>; 64]>::new();
        for (step, kernel) in steps.iter().zip(&prepared.kernels) {
            args.clear();
            args.extend(step.args.iter().map(|arg| match *arg {
                StepArg::Address(place, offset) => address(place, offset),
                StepArg::BadIndexWord => prepared.bad_index_word.as_ref().map_or(Arg::NULL, Arg::from),
                StepArg::I32(value) => value.into(),
                StepArg::I64(value) => value.into(),
                StepArg::F32(value) => value.into(),
            }));
            kernel.launch(stream, step.grid, &args)?;
        }
        Ok(())
    }

    fn check_buffers(&self, prepared: &Prepared, buffers: &[&Buffer], inputs: usize) -> Result<(), String> {
        let graph = self.schedule.graph();
        let (given, wanted) =
            ([inputs, buffers.len() - inputs], [graph.inputs().len(), graph.outputs().len()]);
        if given != wanted {
            return Err(format!(
                "it has {} inputs and {} outputs, not {} and {}",
                wanted[0], wanted[1], given[0], given[1]
            ));
        }
        let name = |index| graph.inputs().chain(graph.outputs()).nth(index).map_or("", |(name, _)| name);
        let span = |index: usize| buffers[index].address()..buffers[index].address() + prepared.bytes[index];
        for (index, (buffer, &bytes)) in buffers.iter().zip(&prepared.bytes).enumerate() {
            if (buffer.bytes() as u64) < bytes {
                return Err(format!(
                    "`{}` takes {bytes} bytes, but its buffer has {}",
                    name(index),
                    buffer.bytes()
                ));
            }
        }
        for output in inputs..buffers.len() {
            let overlaps = |&other: &usize| {
                span(output).start.max(span(other).start) < span(output).end.min(span(other).end)
            };
            let is_in_place = |input: usize| {
                let update = Update { input, output: output - inputs, may_share: true };
                span(input) == span(output) && self.schedule.updates().contains(&update)
            };
            if let Some(other) = (0..output).filter(overlaps).find(|&other| !is_in_place(other)) {
                return Err(format!("the output `{}` overlaps `{}`", name(output), name(other)));
            }
        }
        Ok(())
    }

    fn prepared(&self, sizes: &Sizes, aligned: bool) -> Result<Arc<Prepared>> {
        let plans = &self.plans[usize::from(aligned)];
        if let Some(prepared) = plans.read().unwrap_or_else(PoisonError::into_inner).get(sizes) {
            return Ok(prepared.clone());
        }
        let plan = self.schedule.plan_with(sizes, |problem| self.dispatch(problem, aligned))?;
        let graph = self.schedule.graph();
        let bytes = graph.inputs().chain(graph.outputs()).map(|(_, ty)| ty.bytes(sizes)).collect();
        let reports = plan.steps.iter().any(|step| step.args.contains(&StepArg::BadIndexWord));
        let bad_index_word = reports.then(|| self.device.bad_index_word()).transpose()?;
        let prepared = Arc::new(Prepared { kernels: self.load(&plan)?, plan, bytes, bad_index_word });

        let mut plans = plans.write().unwrap_or_else(PoisonError::into_inner);
        if plans.len() == MAX_PLANS {
            plans.clear();
        }
        plans.insert(sizes.clone(), prepared.clone());
        Ok(prepared)
    }

    /// The best launches whose code can be had. A bundle was built for the architecture's typical device.
    fn dispatch(&self, problem: &dyn Operator, aligned: bool) -> Result<Dispatch, ProblemError> {
        let typical = Machine::from(self.target.arch());
        let own = Machine { compute_units: self.device.compute_units(), ..typical };
        if let Some(tuned) =
            problem.as_problem().filter(|_| aligned).and_then(|problem| self.tuned(problem, own))
        {
            return Ok(tuned);
        }
        for machine in [own, typical].into_iter().filter(|_| aligned) {
            let tuned = problem.as_problem().map(|problem| problem.dispatch_tuned(machine, self.tuning));
            let dispatch = tuned.unwrap_or_else(|| problem.dispatch(machine))?;
            if dispatch
                .launches
                .iter()
                .all(|launch| self.engine.offers(&launch.spec.clone().into(), self.target))
            {
                return Ok(dispatch);
            }
        }
        problem.dispatch_general(own)
    }

    /// The launches of a winner from the engine's tunings, if it has one that still suits.
    fn tuned(&self, problem: &Problem, machine: Machine) -> Option<Dispatch> {
        let best =
            self.engine.tunings.as_ref()?.best(&Key::new(&self.engine, &self.device, problem).ok()?)?;
        let is_offered = |launch: &Launch| self.engine.offers(&launch.spec.clone().into(), self.target);
        problem.dispatch_tuned(machine, best).ok().filter(|dispatch| dispatch.launches.iter().all(is_offered))
    }

    /// The kernel of each step. Those that are new compile in parallel.
    fn load(&self, plan: &Plan) -> Result<Vec<LoadedKernel>> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let mut seen = FxHashSet::default();
        let specs = plan.steps.iter().map(|step| &step.spec);
        let new: Vec<_> =
            specs.clone().filter(|&spec| !kernels.contains_key(spec) && seen.insert(spec)).collect();
        let sources: Vec<_> =
            new.iter().map(|&spec| (KernelSource::from(spec.clone()), self.target)).collect();
        for (spec, artifact) in new.into_iter().zip(self.engine.compile_all(&sources)?) {
            kernels.insert(
                spec.clone(),
                LoadedKernel::new(&self.engine, spec.clone().into(), artifact, &self.device)?,
            );
        }
        Ok(specs.map(|spec| kernels[spec].clone()).collect())
    }
}

//! A graph on a device.

use std::borrow::Borrow;
use std::sync::{Arc, PoisonError, RwLock};

use rocke_fusion::{Check, Fusion, Graph, HostTensor, Plan, Schedule, Sizes};
use rocke_kernels::Tuning;
use rocke_runtime::{Buffer, Device, Stream};
use rustc_hash::FxHashMap;

use crate::loader::Loader;
use crate::work::Work;
use crate::{Engine, Executable, Result};

/// Past this many sets of sizes, the plans are forgotten. Their kernels stay loaded.
const MAX_PLANS: usize = 1024;

/// A graph that runs on one device, at any sizes.
///
/// The first run at some sizes plans their launches, and compiles only if they fall in a class of sizes that is
/// new. Later runs look that plan up and launch. Any thread may run it.
#[derive(Debug)]
pub struct Program {
    loader: Arc<Loader>,
    schedule: Arc<Schedule>,
    tuning: Tuning,
    plans: RwLock<FxHashMap<Sizes, Arc<Executable>>>,
}

impl Engine {
    /// Fuses a graph, to run it on `device`.
    pub fn program(&self, graph: &Graph, device: &Device) -> Result<Program> {
        self.program_with(graph.schedule(Fusion::On), device, None)
    }

    /// Like [`program`](Self::program), with the caller's schedule, and for `arch` if that is given. The device must
    /// be able to run code for it.
    pub fn program_with(
        &self,
        schedule: impl Into<Arc<Schedule>>,
        device: &Device,
        arch: Option<&str>,
    ) -> Result<Program> {
        let (loader, schedule) = (Loader::new(self, device, arch)?.into(), schedule.into());
        Ok(Program { loader, schedule, tuning: Tuning::default(), plans: Default::default() })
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
        &self.loader.device
    }

    /// How many distinct kernels it has loaded so far.
    pub fn kernel_count(&self) -> usize {
        self.loader.kernel_count()
    }

    /// Compiles and loads all that a run at these sizes needs, and gives its plan.
    pub fn prepare(&self, sizes: &Sizes) -> Result<Plan> {
        self.at(sizes)?.plan().cloned()
    }

    /// Copies the inputs to the device, runs, and copies the outputs back. The inputs' shapes give the sizes.
    pub fn run(&self, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
        self.run_with(&Sizes::new(), inputs)
    }

    /// Like [`run`](Self::run), with the sizes that the inputs' shapes do not settle.
    ///
    /// The outputs start [poisoned](HostTensor::poisoned), so that a check finds any element left unwritten.
    pub fn run_with(&self, sizes: &Sizes, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
        self.at(&self.schedule.graph().sizes_of(sizes.clone(), inputs)?)?.run(inputs)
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
        let (loader, schedule) = (self.loader.clone(), self.schedule.with_intermediates().into());
        let program = Self { loader, schedule, tuning: self.tuning, plans: Default::default() };
        let mut tensors = program.run_with(sizes, inputs)?;
        tensors.iter_mut().zip(outputs).for_each(|(again, first)| again.clone_from(first));
        let expected =
            program.schedule.graph().reference_by_steps(self.device().arch(), sizes, inputs, &tensors)?;
        Ok(expected.iter().zip(&tensors).map(|(expected, got)| expected.check(got)).collect())
    }

    /// Queues a run at these sizes, as [`Executable::launch`] does. The tensors are in the graph's order.
    pub fn launch(
        &self,
        stream: &Stream,
        sizes: &Sizes,
        inputs: &[impl Borrow<Buffer>],
        outputs: &[impl Borrow<Buffer>],
    ) -> Result<()> {
        self.at(sizes)?.launch(stream, inputs, outputs)
    }

    /// The graph at these sizes. It shares this program's kernels, and compiles what it lacks at its first use.
    pub fn at(&self, sizes: &Sizes) -> Result<Arc<Executable>> {
        if let Some(known) = self.plans.read().unwrap_or_else(PoisonError::into_inner).get(sizes) {
            return Ok(known.clone());
        }
        let work = Work::of_graph(&self.schedule, sizes)?;
        let executable = Arc::new(Executable::new(self.loader.clone(), work, self.tuning));

        let mut plans = self.plans.write().unwrap_or_else(PoisonError::into_inner);
        if plans.len() == MAX_PLANS {
            plans.clear();
        }
        plans.insert(sizes.clone(), executable.clone());
        Ok(executable)
    }
}

//! Work of fixed sizes on a device.

use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};

use rocke_arch::Access;
use rocke_fusion::{BindError, HostTensor, Plan, TENSOR_ALIGN, Update};
use rocke_kernels::Tuning;
use rocke_runtime::sync::holding_off_forks;
use rocke_runtime::{Buffer, Device, Stream};
use smallvec::SmallVec;

use super::loader::{LoadedPlan, Loader};
use super::work::Work;
use crate::{Engine, Error, Operand, Result, Source};

/// A graph at some sizes, such as a family's, ready to run on one device. Any thread may run it.
///
/// ```
/// use rocke::{Device, Engine};
///
/// let device = Device::open(Some("emu:gfx942"))?;
/// let gemm = Engine::new().family("gemm", ["m=64", "n=32", "k=16", "bias=true"], &device)?;
/// let inputs: Vec<_> = gemm.inputs().iter().map(ToString::to_string).collect();
/// assert_eq!(inputs, ["a: f16[64, 16]", "b: f16[32, 16]", "bias: f16[32]"]);
///
/// let inputs = gemm.example_inputs(0)?;
/// let inputs = inputs.iter().map(|input| device.upload(input.bytes()));
/// let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
/// let out = device.alloc(gemm.outputs()[0].bytes() as usize)?;
/// gemm.launch(&device.default_stream(), &inputs, &[&out])?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Executable {
    loader: Arc<Loader>,
    work: Work,
    tuning: Tuning,
    /// That for tensors at any address, then that for aligned ones. Each is loaded when first
    /// needed.
    plans: [OnceLock<LoadedPlan>; 2],
}

impl Engine {
    /// Compiles and loads the graph that a family's `key=value` settings describe.
    pub fn family<'a>(
        &self,
        name: &str,
        settings: impl IntoIterator<Item = &'a str>,
        device: &Device,
    ) -> Result<Executable> {
        self.executable(&Source::family(name, settings)?, device)
    }

    /// Compiles and loads a graph whose sizes were all given.
    pub fn executable(&self, source: &Source, device: &Device) -> Result<Executable> {
        let graph = source.as_graph()?;
        let loader = Loader::new(self, device, None)?;
        let executable = Executable::new(loader.into(), Work::of(graph)?, graph.tuning());
        executable.plan()?;
        Ok(executable)
    }
}

impl Executable {
    pub(crate) fn new(loader: Arc<Loader>, work: Work, tuning: Tuning) -> Self {
        Self {
            loader,
            work,
            tuning,
            plans: Default::default(),
        }
    }

    /// The name of its graph or family.
    pub fn name(&self) -> &str {
        self.work.name()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.loader.device
    }

    /// What it reads.
    pub fn inputs(&self) -> &[Operand] {
        self.work.inputs()
    }

    /// What it writes, or updates in place.
    pub fn outputs(&self) -> &[Operand] {
        self.work.outputs()
    }

    /// A graph's outputs that are one of its inputs with a part replaced.
    pub fn updates(&self) -> &[Update] {
        self.work.updates()
    }

    /// Its launches for aligned tensors, which are compiled and loaded once this returns.
    pub fn plan(&self) -> Result<&Plan> {
        Ok(&self.loaded(true)?.plan)
    }

    /// If its engine has had to compile what a bundle from another build lacks, the command that
    /// migrates the bundle.
    pub fn bundle_migration(&self) -> Option<String> {
        self.loader.engine.migration_if_recompiled(&self.work)
    }

    /// Queues a run on row-major tensors in device memory.
    ///
    /// An output may not overlap an input or another output, except that an [`Update`] can be done
    /// in place. If a tensor does not start at a multiple of 16 bytes, slower kernels run, which
    /// compile at their first use. Scratch memory comes from [`Stream::workspace`], so after the
    /// first run on a stream this allocates nothing. Inside [`Device::record`] it becomes a
    /// pipeline that replays as one device graph.
    pub fn launch(
        &self,
        stream: &Stream,
        inputs: &[impl Borrow<Buffer>],
        outputs: &[impl Borrow<Buffer>],
    ) -> Result<()> {
        self.launch_with(
            stream,
            inputs,
            outputs,
            |bytes| Ok(stream.workspace(bytes)?),
        )
    }

    /// Like [`launch`](Self::launch), with scratch memory from the caller's allocator.
    ///
    /// `workspace` is called at most once, with a number of bytes to allocate at a multiple of 16.
    /// They are in use until the run ends.
    pub fn launch_with<E: From<Error>>(
        &self,
        stream: &Stream,
        inputs: &[impl Borrow<Buffer>],
        outputs: &[impl Borrow<Buffer>],
        workspace: impl FnOnce(usize) -> Result<Buffer, E>,
    ) -> Result<(), E> {
        let buffers: SmallVec<[&Buffer; 32]> = inputs
            .iter()
            .map(Borrow::borrow)
            .chain(outputs.iter().map(Borrow::borrow))
            .collect();
        self.work.check(&buffers, inputs.len())?;
        let aligned = buffers
            .iter()
            .all(|buffer| buffer.address().is_multiple_of(TENSOR_ALIGN.into()));
        let loaded = self.loaded(aligned)?;
        let (inputs, outputs) = buffers.split_at(inputs.len());
        let bytes = loaded.plan.workspace_bytes as usize;
        let workspace = (bytes > 0).then(|| workspace(bytes)).transpose()?;
        if let Some(given) = workspace.as_ref().filter(|it| it.bytes() < bytes) {
            let problem = format!(
                "the workspace takes {bytes} bytes, but its buffer has {}",
                given.bytes()
            );
            return Err(self.work.refuse(problem).into());
        }
        self.copy_updates(stream, inputs, outputs)?;
        Ok(loaded.launch(stream, inputs, outputs, workspace.as_ref())?)
    }

    /// Whether its kernels follow indices from device memory, so that a wait after a launch can
    /// report a bad one. Until they are loaded, it is taken that they do.
    pub fn follows_indices(&self) -> bool {
        self.plans
            .iter()
            .filter_map(OnceLock::get)
            .all(|loaded| loaded.follows_indices)
    }

    #[inline]
    fn copy_updates(&self, stream: &Stream, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        for &Update { input, output, .. } in self.updates() {
            let from = inputs[input];
            let to = outputs[output];
            let bytes = self.inputs()[input].bytes() as usize;
            if from.address() != to.address() {
                stream.copy(&to.slice(..bytes)?, &from.slice(..bytes)?)?;
            }
        }
        Ok(())
    }

    /// Copies tensors to the device, runs, and copies the outputs back.
    ///
    /// It takes the inputs, and then the old contents of each output that is updated in place. The
    /// other outputs start [poisoned](HostTensor::poisoned), so that a check finds any element left
    /// unwritten.
    pub fn run(&self, tensors: &[HostTensor]) -> Result<Vec<HostTensor>> {
        let wanted = self.given().count();
        let given = tensors.len();
        if wanted != given {
            return Err(self
                .work
                .refuse(format!("it takes {wanted} tensors, not {given}")));
        }
        let differs =
            |(it, tensor): &(&Operand, &HostTensor)| !it.takes(tensor.dtype(), tensor.shape());
        if let Some((operand, tensor)) = self.given().zip(tensors).find(differs) {
            return Err(self.work.refuse(format!(
                "it takes `{operand}`, but the tensor given is {tensor}"
            )));
        }
        BindError::unless_room_for("the outputs", total_bytes(self.outputs()))?;

        let device = self.device();
        let (inputs, old) = tensors.split_at(self.inputs().len());
        let upload = |tensor: &HostTensor| device.upload(tensor.bytes());
        let mut old = old.iter();
        let start = |output: &Operand| match output.access {
            Access::ReadWrite => upload(old.next().expect("they were counted")),
            _ => upload(&HostTensor::poisoned(output.dtype, &output.shape)),
        };
        let inputs = inputs.iter().map(upload).collect::<Result<Vec<_>, _>>()?;
        let outputs = self
            .outputs()
            .iter()
            .map(start)
            .collect::<Result<Vec<_>, _>>()?;
        device.default_stream().checked(|stream| {
            self.launch(stream, &inputs, &outputs)?;
            let download = |(output, buffer): (&Operand, &Buffer)| {
                let tensor = HostTensor::from_bytes(
                    output.dtype,
                    &output.shape,
                    stream.download_vec(buffer)?,
                );
                Ok(tensor.expect("the buffer was made for this shape"))
            };
            self.outputs().iter().zip(&outputs).map(download).collect()
        })
    }

    /// Seeded tensors for [`run`](Self::run), as
    /// [`Graph::random_inputs`](crate::Graph::random_inputs) draws them. A family's sequences have
    /// their full length, and its groups are even.
    pub fn example_inputs(&self, seed: u64) -> Result<Vec<HostTensor>> {
        self.work.example_inputs(seed)
    }

    /// The operands whose contents matter to a run.
    fn given(&self) -> impl Iterator<Item = &Operand> {
        self.inputs()
            .iter()
            .chain(self.outputs())
            .filter(|operand| operand.access != Access::Write)
    }

    #[inline]
    fn loaded(&self, aligned: bool) -> Result<&LoadedPlan> {
        let slot = &self.plans[usize::from(aligned)];
        if let Some(loaded) = slot.get() {
            return Ok(loaded);
        }
        let plan = self.work.plan(self.loader.machine(), |operator| {
            self.loader.dispatch(operator, aligned, &self.tuning)
        })?;
        let loaded = self
            .loader
            .load(plan)
            .map_err(|error| self.loader.engine.naming(&self.work, error))?;
        // If another thread was faster, ours is dropped only once forks are allowed again.
        drop(holding_off_forks(|| slot.set(loaded)));
        Ok(slot.get().expect("it was just set"))
    }
}

fn total_bytes<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> u64 {
    operands
        .into_iter()
        .map(Operand::bytes)
        .fold(0, u64::saturating_add)
}

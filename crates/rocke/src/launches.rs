//! A library operator's launches, on a device.

use rocke_kernels::{Arg as Planned, Dispatch};
use rocke_runtime::{Arg, Buffer, Device, Stream};

use crate::{Engine, Error, LoadedKernel, Result};

/// A [`Dispatch`] with its kernels loaded and its scratch memory allocated.
#[derive(Debug)]
pub struct Launches {
    dispatch: Dispatch,
    kernels: Vec<LoadedKernel>,
    scratch: Buffer,
    bad_index_word: Option<Buffer<i64>>,
}

impl Engine {
    /// Compiles and loads the kernels of an operator's dispatch.
    pub fn launches(&self, dispatch: Dispatch, device: &Device) -> Result<Launches> {
        let kernels = dispatch.launches.iter().map(|launch| self.load(launch.spec.clone(), device));
        let (kernels, scratch) =
            (kernels.collect::<Result<_>>()?, device.alloc(dispatch.scratch_bytes as usize)?);
        let reports = dispatch.launches.iter().any(|launch| launch.args.contains(&Planned::BadIndexWord));
        let bad_index_word = reports.then(|| device.bad_index_word()).transpose()?;
        Ok(Launches { dispatch, kernels, scratch, bad_index_word })
    }
}

impl Launches {
    /// Queues them. Each buffer starts at its view's first element and covers the view; a GEMM's A and B come after
    /// its other `inputs`. Runs share the scratch memory, so they may not overlap. Keep
    /// this value until the next wait, for that to report a bad index.
    pub fn run(&mut self, stream: &Stream, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let has_matrices = self.dispatch.launches.iter().any(|launch| launch.args.contains(&Planned::A));
        let (inputs, matrices) = inputs.split_at(inputs.len().saturating_sub(2 * usize::from(has_matrices)));
        for (launch, kernel) in self.dispatch.launches.iter().zip(&self.kernels) {
            let argument = |&planned: &Planned| {
                let arg: Option<Arg<'_>> = match planned {
                    Planned::Input(index) => inputs.get(index).and_then(|buffer| buffer.at(0)),
                    Planned::Output(index) => outputs.get(index).and_then(|buffer| buffer.at(0)),
                    Planned::A => matrices.first().and_then(|buffer| buffer.at(0)),
                    Planned::B => matrices.get(1).and_then(|buffer| buffer.at(0)),
                    Planned::Scratch(bytes) => self.scratch.at(bytes as usize),
                    Planned::BadIndexWord => self.bad_index_word.as_ref().map(Arg::from),
                    Planned::I32(value) => Some(value.into()),
                    Planned::I64(value) => Some(value.into()),
                    Planned::F32(value) => Some(value.into()),
                };
                arg.ok_or_else(|| Error::Buffers {
                    graph: launch.spec.name(),
                    problem: format!("there is no buffer for {planned:?}"),
                })
            };
            let args = launch.args.iter().map(argument).collect::<Result<Vec<_>>>()?;
            kernel.launch(stream, launch.grid, &args)?;
        }
        Ok(())
    }
}

//! Trying one candidate: its numbers first, and then its time.

use rocke_arch::Scalar;
use rocke_kernels::{Arg, Dispatch, Footprint, Problem, Tuning};
use rocke_runtime::{Buffer, Stream};

use super::{Outcome, machine};
use crate::bench::Stopwatch;
use crate::{Device, Engine, HostTensor, LoadedKernel, Result};

/// Random inputs repeat after this many elements, which is a prime, so that no row equals another nearby.
const PERIOD: u64 = 65_521;

/// A problem with random tensors on a device, and the results of its default configuration.
///
/// The default is the yardstick because it is what the tests hold to the f64 reference, which would take minutes for
/// the sizes that are worth tuning.
#[derive(Debug)]
pub struct Trial<'a> {
    engine: &'a Engine,
    device: &'a Device,
    problem: &'a Problem,
    tensors: Vec<(Footprint, Buffer)>,
    expected: Vec<HostTensor>,
}

struct Loaded {
    dispatch: Dispatch,
    kernels: Vec<LoadedKernel>,
    scratch: Buffer,
}

impl<'a> Trial<'a> {
    /// Whether random tensors make sense for `problem`, as they do not for offsets and indices.
    pub fn suits(problem: &Problem) -> bool {
        problem.footprints().is_ok_and(|all| {
            all.iter()
                .all(|it| !matches!(it.dtype, Scalar::I32 | Scalar::I64))
        })
    }

    /// Makes the tensors, and runs the default.
    pub fn new(engine: &'a Engine, device: &'a Device, problem: &'a Problem) -> Result<Self> {
        let tensor = |(seed, footprint): (u64, Footprint)| {
            let Footprint {
                dtype, elements, ..
            } = footprint;
            let (mut rng, scale) = (
                fastrand::Rng::with_seed(seed),
                if dtype.is_float() { 1.0 } else { 8.0 },
            );
            let values: Vec<_> = (0..PERIOD)
                .map(|_| (rng.f64() * 2.0 - 1.0) * scale)
                .collect();
            let period = HostTensor::from_values(dtype, &[PERIOD], values)
                .expect("there is one for each element");
            let bytes = period.bytes().repeat(elements.div_ceil(PERIOD) as usize);
            Ok((
                footprint,
                device.upload(&bytes[..(elements * u64::from(dtype.bytes())) as usize])?,
            ))
        };
        let tensors = (0..)
            .zip(problem.footprints()?)
            .map(tensor)
            .collect::<Result<_>>()?;
        let trial = Trial {
            engine,
            device,
            problem,
            tensors,
            expected: Vec::new(),
        };
        Ok(Trial {
            expected: trial.results(&trial.load(Tuning::default())?)?,
            ..trial
        })
    }

    /// Checks a candidate, and times it if it is right. An error may leave the device unusable in this process.
    pub fn run(&self, tuning: Tuning, stopwatch: &Stopwatch) -> Result<Outcome> {
        let loaded = self.load(tuning)?;
        if let Some(mismatch) = self
            .expected
            .iter()
            .zip(self.results(&loaded)?)
            .find_map(|(a, b)| mismatch(a, &b))
        {
            return Ok(Outcome::Failed(mismatch));
        }
        let timing = stopwatch.time(|stream| self.launch(&loaded, stream))?;
        Ok(Outcome::Microseconds(timing.median.as_nanos() as f64 / 1e3))
    }

    fn load(&self, tuning: Tuning) -> Result<Loaded> {
        let dispatch = self.problem.dispatch_tuned(machine(self.device), tuning)?;
        let kernels = dispatch
            .launches
            .iter()
            .map(|launch| self.engine.load(launch.spec.clone(), self.device));
        let scratch = self.device.alloc(dispatch.scratch_bytes as usize)?;
        Ok(Loaded {
            kernels: kernels.collect::<Result<_>>()?,
            scratch,
            dispatch,
        })
    }

    fn launch(&self, loaded: &Loaded, stream: &Stream) -> Result<()> {
        let tensor = |arg: Arg| {
            self.tensors
                .iter()
                .find(|(footprint, _)| footprint.arg == arg)
        };
        let argument = |&arg: &Arg| match arg {
            Arg::I32(value) => value.into(),
            Arg::I64(value) => value.into(),
            Arg::F32(value) => value.into(),
            Arg::Scratch(offset) => loaded
                .scratch
                .at(offset as usize)
                .expect("a dispatch stays in its scratch"),
            _ => (&tensor(arg).expect("each tensor has a footprint").1).into(),
        };
        for (launch, kernel) in loaded.dispatch.launches.iter().zip(&loaded.kernels) {
            kernel.launch(
                stream,
                launch.grid,
                &launch.args.iter().map(argument).collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }

    /// The outputs start as NaN, so that one that a candidate leaves out shows.
    fn results(&self, loaded: &Loaded) -> Result<Vec<HostTensor>> {
        let stream = self.device.default_stream();
        let outputs = self
            .tensors
            .iter()
            .filter(|(footprint, _)| matches!(footprint.arg, Arg::Output(_)));
        outputs
            .clone()
            .try_for_each(|(_, buffer)| stream.fill(buffer, 0xff))?;
        self.launch(loaded, &stream)?;
        let download = |(
            Footprint {
                dtype, elements, ..
            },
            buffer,
        ): &(Footprint, Buffer)| {
            Ok(
                HostTensor::from_bytes(*dtype, &[*elements], buffer.to_vec()?)
                    .expect("it was made for so many"),
            )
        };
        outputs.map(download).collect()
    }
}

/// Summing in another order may move a result by a step of its type, and by a little of the typical magnitude.
fn mismatch(expected: &HostTensor, found: &HostTensor) -> Option<String> {
    if expected.bytes() == found.bytes() {
        return None;
    }
    let sample: Vec<_> = expected
        .values()
        .filter(|value| value.is_finite())
        .take(1 << 16)
        .collect();
    let typical =
        (sample.iter().map(|value| value * value).sum::<f64>() / sample.len().max(1) as f64).sqrt();
    let (step, floor) = (
        expected.dtype().epsilon(),
        if expected.dtype().is_float() {
            1e-3 * typical
        } else {
            1.0
        },
    );
    let agree = |a: f64, b: f64| {
        a == b
            || a.is_nan() && b.is_nan()
            || (a - b).abs() <= 2.0 * step * a.abs().min(b.abs()) + floor
    };
    let (index, (a, b)) = expected
        .values()
        .zip(found.values())
        .enumerate()
        .find(|&(_, (a, b))| !agree(a, b))?;
    Some(format!(
        "element {index} is {b}, where the default gives {a}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_passes_and_a_wrong_or_missing_element_does_not() {
        let tensor =
            |last: f64| HostTensor::from_values(Scalar::F16, &[3], [4.0, -2.0, last]).unwrap();
        let verdicts = [1.0, 1.001, 1.05, f64::NAN, f64::INFINITY]
            .map(|last| mismatch(&tensor(1.0), &tensor(last)).is_none());
        assert_eq!(verdicts, [true, true, false, false, false]);
    }
}

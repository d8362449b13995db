//! Strided tensors on the host, and running an operator on them.

use std::sync::LazyLock;

use rocke::kernels::{Dispatch, View};
use rocke::runtime::{Buffer, Cache, Compiler, Environment};
use rocke::{Device, Engine, Scalar};

pub static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::with_cache(Cache::in_memory(Compiler::new(Environment::current()))));

/// One device of each instruction set, or those that `ROCKE_TEST_DEVICE` names.
pub fn devices() -> Vec<Device> {
    let mut devices = rocke_tests::devices();
    devices.dedup_by_key(|device| device.arch().isa());
    devices.truncate(5);
    devices
}

/// The device whose turn it is, or all that `ROCKE_TEST_DEVICE` names.
pub fn in_turn(turn: usize) -> Vec<Device> {
    let mut devices = devices();
    if std::env::var_os("ROCKE_TEST_DEVICE").is_some() {
        return devices;
    }
    vec![devices.swap_remove(turn % devices.len())]
}

/// Memory with a view on it. What was never set is NaN, so that reading it shows.
#[derive(Clone)]
pub struct Tensor {
    pub view: View,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn new(view: &View, shape: &[u64]) -> Tensor {
        let last: u64 = shape
            .iter()
            .zip(&view.strides)
            .map(|(size, stride)| size.saturating_sub(1) * stride)
            .sum();
        let nan = if view.dtype.is_float() {
            view.dtype.encode(f64::NAN)
        } else {
            0
        };
        Tensor {
            view: view.clone(),
            bytes: nan.to_le_bytes()[..view.dtype.bytes() as usize].repeat(last as usize + 1),
        }
    }

    pub fn integers(values: &[i32]) -> Tensor {
        let bytes = values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect();
        Tensor {
            view: View::contiguous(Scalar::I32, &[values.len() as u64]),
            bytes,
        }
    }

    fn place(&self, at: &[usize]) -> std::ops::Range<usize> {
        let size = self.view.dtype.bytes() as usize;
        let start = size
            * at.iter()
                .zip(&self.view.strides)
                .map(|(at, &stride)| at * stride as usize)
                .sum::<usize>();
        start..start + size
    }

    pub fn get(&self, at: &[usize]) -> f64 {
        let bits = self.bytes[self.place(at)]
            .iter()
            .rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        if self.view.dtype.is_float() {
            self.view.dtype.decode(bits)
        } else {
            f64::from(bits as i32)
        }
    }

    pub fn set(&mut self, at: &[usize], value: f64) {
        let (dtype, place) = (self.view.dtype, self.place(at));
        let bits = if dtype.is_float() {
            dtype.encode(value)
        } else {
            value as i64 as u64
        };
        self.bytes[place].copy_from_slice(&bits.to_le_bytes()[..dtype.bytes() as usize]);
    }
}

/// Runs the launches. The outputs are read back even if the device then reports an error.
pub fn run(
    device: &Device,
    dispatch: &Dispatch,
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
) -> Result<(), rocke::Error> {
    let upload = |tensor: &Tensor| device.upload(&tensor.bytes).unwrap();
    let given: Vec<Buffer> = inputs.iter().copied().map(upload).collect();
    let (made, stream): (Vec<Buffer>, _) = (
        outputs.iter().map(upload).collect(),
        device.default_stream(),
    );
    let [inputs, results] = [&given, &made].map(|buffers| buffers.iter().collect::<Vec<_>>());
    let launches = ENGINE.launches(dispatch.clone(), device)?;
    launches.run(&stream, &inputs, &results)?;
    let outcome = stream.synchronize();
    outputs
        .iter_mut()
        .zip(made)
        .for_each(|(tensor, buffer)| tensor.bytes = buffer.to_vec().unwrap());
    Ok(outcome?)
}

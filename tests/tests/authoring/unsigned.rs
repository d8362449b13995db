//! Unsigned values, against Rust's own.

use rocke::fusion::TensorType;
use rocke::fusion::operation::{Array, Binding, Given, Operation, Registry, Require};
use rocke::kernels::{Arg, Authored, Operator};
use rocke::prelude::*;
use rocke::{Error, Graph, HostTensor, Scalar};

use crate::{complaint, devices, load};

macro_rules! as_in_rust {
    ($($test:ident $ty:ident)*) => {$(
        #[test]
        fn $test() -> Result<(), Error> {
            let kernel = kernel!("unsigned", 64, |k, x: &[$ty], y: &[$ty], c: $ty, out: &mut [u64]| {
                let i = k.global_id(Axis::X).cast::<u32>();
                let [a, b] = [x.load(i), y.load(i)];
                let numbers = [a / b, a % b, a >> 3, a >> b, a.min(b), a.max(c), !a, 200 / b, a / 200];
                let truths = [a.lt(b), a.le(b), a.gt(b), a.ge(c), a.lt($ty::MAX)];
                let casts = [
                    a.cast::<i64>().cast(),
                    a.cast::<i8>().cast(),
                    a.cast::<i8>().cast::<$ty>().cast(),
                    a.cast::<f32>().reinterpret::<u32>().cast(),
                    a.cast::<f64>().reinterpret(),
                    (a.cast::<f32>() * 1.5 - 4.0).cast::<$ty>().cast(),
                ];
                let results = [&numbers.map(Val::cast::<u64>)[..], &truths.map(Val::cast), &casts].concat();
                out.store(i * 20, k.concat(&results));
            });
            let top = 1 << ($ty::BITS - 1);
            let edges = [1, 7, 200, top - 1, top, top + 5, $ty::MAX - 1, $ty::MAX];
            let (x, y): (Vec<_>, Vec<_>) = edges.iter().flat_map(|&a| edges.map(|b| (a, b))).unzip();
            let c = top + 1;
            let expected = x.iter().zip(&y).flat_map(|(&a, &b): (&$ty, &$ty)| {
                let shifted = a.wrapping_shr(b as u32);
                let numbers = [a / b, a % b, a >> 3, shifted, a.min(b), a.max(c), !a, 200 / b, a / 200];
                let truths = [a < b, a <= b, a > b, a >= c, a < $ty::MAX];
                let casts = [
                    a as i64 as u64,
                    a as i8 as u64,
                    u64::from(a as i8 as $ty),
                    (a as f32).to_bits().into(),
                    (a as f64).to_bits(),
                    u64::from((a as f32 * 1.5 - 4.0) as $ty),
                ];
                [&numbers.map(u64::from)[..], &truths.map(u64::from), &casts].concat()
            });
            let expected: Vec<_> = expected.collect();
            for device in devices() {
                let mut out = device.alloc(expected.len())?;
                let args = (&device.upload(&x)?, &device.upload(&y)?, c, &mut out);
                load(&kernel, &device).launch_over(&device.default_stream(), x.len(), args)?;
                assert_eq!(out.to_vec()?, expected, "on {}", device.name());
            }
            Ok(())
        }
    )*};
}

as_in_rust! {
    u8_means_what_it_does_in_rust u8
    u16_means_what_it_does_in_rust u16
    u32_means_what_it_does_in_rust u32
    u64_means_what_it_does_in_rust u64
}

#[test]
fn an_unsigned_loop_counts_past_the_signed_limit() -> Result<(), Error> {
    let kernel = kernel!("count", 1, |k, start: u32, end: u32, out: *mut u32| {
        k.for_range(start, end, 2, (), |i, ()| out.store((i - start) / 2, i));
    });
    let start = (1 << 31) - 3;
    for device in devices() {
        let mut out = device.upload(&[0; 4])?;
        load(&kernel, &device).launch_over(
            &device.default_stream(),
            1,
            (start, start + 6, &mut out),
        )?;
        assert_eq!(out.to_vec()?, [start, start + 2, start + 4, 0]);
    }
    Ok(())
}

#[test]
fn a_number_must_fit_the_unsigned_type() {
    let negative = kernel!("negative", 1, |_k, n: u32| _ = n.lt(-1));
    assert!(complaint(&negative, line!() - 1).contains("-1 does not fit in u32"));
    let large = kernel!("large", 1, |_k, n: u8| _ = n + 256);
    assert!(complaint(&large, line!() - 1).contains("256 does not fit in u8"));
}

/// Halves up to 64 bytes, and prints those above 250.
#[derive(Debug)]
struct Halve;

impl Operation for Halve {
    fn name(&self) -> &'static str {
        "halve"
    }

    fn infer(
        &self,
        operands: &[TensorType],
        _: &mut Require<'_>,
    ) -> Result<Vec<TensorType>, String> {
        Ok(operands.to_vec())
    }

    fn lower(&self, bound: &Binding<'_>) -> Result<Box<dyn Operator>, String> {
        let halve = kernel!("halve", 64, |k, x: &[u8], y: &mut [u8]| {
            let i = k.global_id(Axis::X);
            let byte = x.load(i);
            k.when(byte.gt(250), || k.print("x[{}] is {}", (i, byte)));
            k.assert(byte.ne(13), "no byte is 13");
            y.store(i, byte / 2);
        });
        let len = Arg::I32(bound.inputs[0].shape[0] as i32);
        let args = vec![Arg::Input(0), len, Arg::Output(0), len];
        Ok(Box::new(Authored {
            kernel: halve.kernel().clone(),
            grid: [1; 3],
            args,
        }))
    }

    fn reference(&self, _: &Given<'_>) -> Result<Vec<Array>, String> {
        Err("the tests give the expected values themselves".into())
    }
}

/// Runs [`Halve`] in a graph, on a tensor of `dtype`.
pub fn halve(device: &Device, dtype: Scalar, values: [f64; 3]) -> Result<Vec<f64>, Error> {
    let mut registry = Registry::new();
    registry.register("halve", &["input"], |call| {
        let x = call.get("input")?;
        call.apply(Halve, &[x])
    });
    let text = format!("graph g(x: {dtype}[3]) {{ return halve(x) }}");
    let program = Engine::new().program(&Graph::parse_with(&text, &registry)?, device)?;
    let outputs = program.run(&[HostTensor::from_values(dtype, &[3], values).unwrap()])?;
    Ok(outputs[0].values().collect())
}

#[test]
fn an_unsigned_slice_takes_a_graphs_u8_but_not_its_i8() -> Result<(), Error> {
    let device = devices().remove(0);
    assert_eq!(
        halve(&device, Scalar::U8, [7.0, 128.0, 250.0])?,
        [3.0, 64.0, 125.0]
    );
    let error = halve(&device, Scalar::I8, [7.0; 3])
        .unwrap_err()
        .to_string();
    assert!(error.contains("takes u8, but that tensor is i8"), "{error}");
    Ok(())
}

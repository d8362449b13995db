//! Arguments, fills, copies, streams, events and graph replay, with a kernel too simple to be at
//! fault.

use rocke_arch::{Access, ParamKind, Scalar};
use rocke_ir::{Axis, Builder, Kernel};

use super::Failure;
use crate::{Device, Engine};

const THREADS: u32 = 64;
const WORKGROUPS: u32 = 5;

pub(super) fn run(engine: &Engine, device: &Device) -> Result<(), Failure> {
    const START: i64 = 7 << 40;
    let add = engine.load(kernel(), device)?;
    let len = (THREADS * WORKGROUPS) as usize;
    let sums = device.alloc::<i64>(len)?;
    let copies = device.alloc::<i64>(len)?;
    let first = device.stream()?;
    let second = device.stream()?;
    let args = [1.into(), (&sums).into(), 2i8.into(), (1i64 << 32).into()];
    let add_and_copy = |stream: &_| {
        add.launch(stream, [WORKGROUPS, 1, 1], &args)?;
        Ok::<_, Failure>(stream.copy(&copies, &sums)?)
    };
    let graph = device.record(add_and_copy)?.capture()?;

    first.fill(&sums, START)?;
    add_and_copy(&first)?;
    second.wait(&first.mark()?)?;
    second.run(&graph)?;
    second.run(&graph)?;

    for (at, found) in (0..).zip(copies.to_vec()?) {
        let expected = START + 3 * (at + 1 + 2 + (1 << 32));
        if found != expected {
            return Err(format!("element {at} is {found:#x} and not {expected:#x}").into());
        }
    }
    Ok(())
}

/// `sums[i] += i + a + b + c`, with arguments whose sizes leave gaps between them.
fn kernel() -> Kernel {
    let k = Builder::new("add", [THREADS, 1, 1]);
    let a = k.param("a", ParamKind::scalar(Scalar::I32));
    let sums = k.param("sums", ParamKind::pointer(Scalar::I64, Access::ReadWrite));
    let b = k.param("b", ParamKind::scalar(Scalar::I8));
    let c = k.param("c", ParamKind::scalar(Scalar::I64));
    let i = k.block_id(Axis::X) * THREADS + k.thread_id(Axis::X);
    let sum = sums.element(Scalar::I64, i);
    sum.store(sum.load(Scalar::I64) + (i + a).to(Scalar::I64) + b.to(Scalar::I64) + c);
    k.finish()
}

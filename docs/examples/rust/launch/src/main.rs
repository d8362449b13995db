//! Launches the first kernel of a ready code object: `launch DEVICE FILE.hsaco X Y Z ARGUMENT...`.
//!
//! An argument is `i32:7`, `i64:7`, `f32:0.5` or `OFFSET:FILE`. That points into a copy of the file on the device,
//! which is written back afterwards.

use std::collections::HashMap;
use std::error::Error;
use std::fs;

use rocke_runtime::object::CodeObject;
use rocke_runtime::{Arg, Buffer, Device};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [device, path, x, y, z, words @ ..] = &args[..] else {
        return Err("usage: launch DEVICE FILE.hsaco X Y Z ARGUMENT...".into());
    };
    let (device, object) = (
        Device::open(Some(device))?,
        CodeObject::parse(fs::read(path)?)?,
    );
    let kernel = object
        .kernels()
        .first()
        .ok_or("the code object has no kernel")?;
    let block = kernel
        .metadata
        .required_workgroup_size
        .ok_or("the kernel does not name its block")?;
    let function = device
        .load(&object)?
        .foreign_function(&kernel.name, block, 0)?;

    let words = words
        .iter()
        .map(|word| word.split_once(':').ok_or("an argument has no colon"));
    let words = words.collect::<Result<Vec<_>, _>>()?;
    let mut buffers = HashMap::<_, Buffer>::new();
    for (_, path) in words
        .iter()
        .filter(|(kind, _)| kind.parse::<usize>().is_ok())
    {
        buffers.insert(*path, device.upload(&fs::read(path)?)?);
    }
    let mut args = Vec::<Arg>::new();
    for word in words {
        args.push(match word {
            ("i32", value) => value.parse::<i32>()?.into(),
            ("i64", value) => value.parse::<i64>()?.into(),
            ("f32", value) => value.parse::<f32>()?.into(),
            (offset, path) => {
                let offset = offset.parse()?;
                buffers[path]
                    .at(offset)
                    .ok_or("an offset is past its file's end")?
            }
        });
    }

    device
        .default_stream()
        .launch(&function, [x.parse()?, y.parse()?, z.parse()?], &args)?;
    for (path, buffer) in &buffers {
        fs::write(path, buffer.to_vec()?)?;
    }
    Ok(())
}

//! Runs a graph that `build.rs` compiled, with no compiler: `ahead-of-time DEVICE FOLDER`.
//!
//! It reads `FOLDER/NAME.bin` for each input, and writes one for each output.

use std::error::Error;
use std::fs;

use rocke_runtime::object::CodeObject;
use rocke_runtime::{Arg, Buffer, Device};

use self::Argument::*;
use self::Place::*;

const PLAN: Plan = include!(concat!(env!("OUT_DIR"), "/plan.rs"));

struct Plan {
    /// Each one's name and bytes.
    inputs: &'static [(&'static str, usize)],
    outputs: &'static [(&'static str, usize)],
    workspace: usize,
    launches: &'static [Launch],
}

struct Launch {
    code: &'static [u8],
    kernel: &'static str,
    grid: [u32; 3],
    block: [u32; 3],
    lds: u32,
    arguments: &'static [Argument],
}

#[allow(dead_code, reason = "a graph need not have every kind")]
enum Argument {
    Address(Place, usize),
    I32(i32),
    I64(i64),
    F32(f32),
}

enum Place {
    Input(usize),
    Output(usize),
    Workspace,
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [device, folder] = &args[..] else {
        return Err("usage: ahead-of-time DEVICE FOLDER".into());
    };
    let (device, file) = (Device::open(Some(device))?, |name| {
        format!("{folder}/{name}.bin")
    });
    let stream = device.stream()?;

    let allocate = |tensors: &[(_, usize)]| -> Result<Vec<Buffer>, _> {
        tensors
            .iter()
            .map(|&(_, bytes)| device.alloc(bytes))
            .collect()
    };
    let (inputs, outputs) = (allocate(PLAN.inputs)?, allocate(PLAN.outputs)?);
    let workspace = stream.workspace(PLAN.workspace)?;
    for (&(name, _), buffer) in PLAN.inputs.iter().zip(&inputs) {
        stream.upload(buffer, &fs::read(file(name))?)?;
    }

    let argument = |argument: &Argument| -> Option<Arg> {
        match *argument {
            Address(Input(index), offset) => inputs[index].at(offset),
            Address(Output(index), offset) => outputs[index].at(offset),
            Address(Workspace, offset) => workspace.at(offset),
            I32(value) => Some(value.into()),
            I64(value) => Some(value.into()),
            F32(value) => Some(value.into()),
        }
    };
    for Launch {
        code,
        kernel,
        grid,
        block,
        lds,
        arguments,
    } in PLAN.launches
    {
        let module = device.load(&CodeObject::parse(code.to_vec())?)?;
        let args = arguments
            .iter()
            .map(argument)
            .collect::<Option<Vec<_>>>()
            .ok_or("an offset is too far")?;
        stream.launch(
            &module.foreign_function(kernel, *block, *lds)?,
            *grid,
            &args,
        )?;
    }

    for (&(name, _), buffer) in PLAN.outputs.iter().zip(&outputs) {
        fs::write(file(name), buffer.to_vec()?)?;
    }
    Ok(())
}

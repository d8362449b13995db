//! The tensors that some work takes.

use std::ffi::c_char;

use rocke::Operand;
use rocke::arch::Access;
use rocke::fusion::Update;

use crate::boundary::Lent;

/// A row-major tensor.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rocke_operand {
    /// Its name.
    pub name: *const c_char,
    /// Its element type, as a graph spells it: "f16", "bf16", "f32", "i32" and so on.
    pub dtype: *const c_char,
    /// The size of each axis, as it is stored.
    pub shape: *const u64,
    /// How many axes it has.
    pub rank: usize,
    /// The memory that it takes.
    pub bytes: u64,
    /// Whether it is an output whose old contents are kept, apart from what is written.
    pub is_in_place: bool,
}

/// A graph's output that is one of its inputs with a part replaced, such as a cache.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rocke_update {
    /// The input's position.
    pub input: usize,
    /// The output's position.
    pub output: usize,
    /// Whether the two may be one buffer, which saves the copy.
    pub may_share: bool,
}

/// What is read and written, in the order of a launch. The arrays belong to the handle that gave them.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rocke_operands {
    /// What is read.
    pub inputs: *const rocke_operand,
    /// How many inputs there are.
    pub input_count: usize,
    /// What is written. An output may overlap no input and no other output, unless an update says so.
    pub outputs: *const rocke_operand,
    /// How many outputs there are.
    pub output_count: usize,
    /// The outputs that start as a copy of an input.
    pub updates: *const rocke_update,
    /// How many updates there are.
    pub update_count: usize,
}

impl rocke_operands {
    pub(crate) fn new(
        inputs: &[Operand],
        outputs: &[Operand],
        updates: &[Update],
        lent: &mut Lent,
    ) -> Self {
        let update = |&Update {
                          input,
                          output,
                          may_share,
                      }: &Update| rocke_update {
            input,
            output,
            may_share,
        };
        Self {
            inputs: operands(inputs, lent),
            input_count: inputs.len(),
            outputs: operands(outputs, lent),
            output_count: outputs.len(),
            updates: lent.array(updates.iter().map(update).collect()),
            update_count: updates.len(),
        }
    }
}

fn operands(operands: &[Operand], lent: &mut Lent) -> *const rocke_operand {
    let operands = operands.iter().map(|operand| rocke_operand {
        name: lent.text(&operand.name),
        dtype: lent.text(operand.dtype.name()),
        shape: lent.array(operand.shape.clone()),
        rank: operand.shape.len(),
        bytes: operand.bytes(),
        is_in_place: operand.access == Access::ReadWrite,
    });
    let operands = operands.collect();
    lent.array(operands)
}

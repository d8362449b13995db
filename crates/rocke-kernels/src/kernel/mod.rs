//! Declaring a kernel, and one launch of it.
//!
//! ```text
//!                     ┌─▶ with no arguments: the signature, and typed handles for `build`
//! KernelDef::declare ─┤
//!                     └─▶ with the `Args` of a launch: its argument list
//! ```
//!
//! So one line gives a parameter its name, its type and its value. The body cannot see that value,
//! and so the kernel's own fields are all that decide its code: they are its specialisation key.

mod declare;
mod spec;
mod workgroup;

use std::fmt;
use std::hash::Hash;

pub use declare::{Declare, Promise};
use rocke_arch::{Arch, Scalar};
pub(crate) use spec::Part;
pub use spec::Spec;
pub(crate) use workgroup::MAX_GRID_X;
pub use workgroup::Workgroup;

/// A kernel, with every choice made that decides its code.
pub trait KernelDef: fmt::Debug + Hash + Send + Sync + 'static {
    /// What one launch knows: tensors, sizes and scalars.
    type Args;

    /// The parameters, inside the kernel.
    type Params<'k>;

    /// The kernel's symbol. Different kernels can share one.
    fn name(&self) -> String;

    /// The threads of a workgroup.
    fn threads(&self, arch: Arch) -> u32;

    /// The type of its sizes and indices: i32, or i64.
    fn index_type(&self) -> Scalar {
        Scalar::I32
    }

    /// Lists the parameters, and says where each gets its value.
    fn declare<'k>(&self, declare: &mut Declare<'_, 'k, Self::Args>) -> Self::Params<'k>;

    /// Writes the body.
    fn build<'k>(&self, workgroup: Workgroup<'k>, params: &Self::Params<'k>);
}

/// One run of one kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// The kernel.
    pub spec: Spec,
    /// Workgroups along each axis.
    pub grid: [u32; 3],
    /// One for each parameter of the kernel's signature.
    pub args: Vec<Arg>,
}

impl Launch {
    /// Nothing is built. That is sound only for the library's kernels, whose sources the caches'
    /// keys cover.
    pub(crate) fn new<K: KernelDef>(
        arch: Arch,
        kernel: K,
        args: &K::Args,
        workgroups: u64,
    ) -> Launch {
        let args = declare::bind(&kernel, args);
        Launch {
            spec: Spec::new(arch, kernel),
            grid: workgroup::grid(workgroups),
            args,
        }
    }
}

/// A kernel argument. A tensor is passed as the address of its view's first element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arg {
    /// One of the caller's inputs.
    Input(usize),
    /// One of its outputs.
    Output(usize),
    /// The scratch memory, from this many bytes in.
    Scratch(u64),
    /// The device's word for [reporting a bad index](crate::report_bad_index).
    BadIndexWord,
    /// A 32-bit integer.
    I32(i32),
    /// A 64-bit integer.
    I64(i64),
    /// A float.
    F32(f32),
}

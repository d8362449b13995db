//! A launch, put together one argument at a time. The same list is the kernel's signature, and tells it which of
//! the optional tensors it has.
//!
//! This is for kernels that name their parameters. Those of a formula's kernel follow from its class: see
//! [`ParamList`](crate::params::ParamList).

use std::fmt;

use rocke_arch::{Arch, IndexKind, Param, ParamKind, Scalar, Signature};
use rocke_ir::{Axis, Builder, Val};

use crate::params::{GRID_ROW, grid};
use crate::spec::{Arguments, Recipe};
use crate::{Arg, BAD_INDEX_WORD, Launch, Spec, report_bad_index};

/// The code of a kernel. Its `Debug` text says all that decides it, beside the parameters.
pub(crate) trait Body: fmt::Debug + Send + Sync + 'static {
    fn name(&self) -> String;
    fn threads(&self, arch: Arch) -> u32;
    fn build(&self, inputs: Inputs<'_, '_>);
}

#[derive(Clone, Default)]
pub(crate) struct Call {
    params: Vec<Param>,
    args: Vec<Arg>,
}

impl Call {
    /// A number that has been checked to fit an i32.
    pub fn size(&mut self, name: &str, size: u64) {
        let kind = ParamKind::Scalar {
            ty: Scalar::I32,
            multiple_of: 1,
            bounds: Some((0, i32::MAX.into())),
        };
        self.add(name, kind, Arg::I32(size as i32));
    }

    pub fn real(&mut self, name: &str, value: f32) {
        self.add(name, ParamKind::scalar(Scalar::F32), Arg::F32(value));
    }

    /// Lets the kernel [report](Inputs::report) a bad index.
    pub fn reports(&mut self) {
        self.add("bad_index", BAD_INDEX_WORD, Arg::BadIndexWord);
    }

    pub fn add(&mut self, name: &str, kind: ParamKind, arg: Arg) {
        self.params.push(Param {
            name: name.to_owned(),
            kind,
        });
        self.args.push(arg);
    }

    pub fn launch(self, arch: Arch, body: impl Body, workgroups: u64) -> Launch {
        let spec = Spec::new(
            arch,
            Kernel {
                body,
                params: self.params,
            },
        );
        Launch {
            spec,
            grid: grid(workgroups),
            args: self.args,
        }
    }
}

struct Kernel<B> {
    body: B,
    params: Vec<Param>,
}

impl<B: Body> fmt::Debug for Kernel<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.body.fmt(f)?;
        self.params
            .iter()
            .try_for_each(|Param { name, kind }| match kind {
                ParamKind::Pointer {
                    elem,
                    align,
                    access,
                } => write!(f, " {name}:{elem}:{align}:{access:?}"),
                ParamKind::Scalar { .. } => write!(f, " {name}"),
            })
    }
}

impl<B: Body> Recipe for Kernel<B> {
    fn signature(&self, arch: Arch) -> Signature {
        let block = [self.body.threads(arch), 1, 1];
        Signature {
            name: self.body.name(),
            params: self.params.clone(),
            block,
            dynamic_lds_bytes: 0,
        }
    }

    fn build(&self, arch: Arch, arguments: &Arguments<'_>) {
        self.body.build(Inputs {
            k: arguments.k,
            arch,
            arguments,
            params: &self.params,
        });
    }
}

/// A [`Call`]'s arguments, inside the kernel.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a, 'k> {
    pub k: &'k Builder,
    pub arch: Arch,
    pub arguments: &'a Arguments<'k>,
    pub params: &'a [Param],
}

impl<'k> Inputs<'_, 'k> {
    pub fn get(&self, name: &str) -> Val<'k> {
        self.arguments.get(name)
    }

    pub fn report(&self, is_bad: Val<'k>, kind: IndexKind, index: Val<'k>) {
        report_bad_index(self.get("bad_index"), is_bad, kind, index);
    }

    /// This workgroup's place along axes of these sizes, the fastest first, and along one more. It may be past the
    /// end of that one.
    pub fn place<const N: usize>(&self, sizes: [Val<'k>; N]) -> ([Val<'k>; N], Val<'k>) {
        let mut rest = self.k.block_id(Axis::Y) * GRID_ROW + self.k.block_id(Axis::X);
        let coordinates = sizes.map(|size| {
            let (whole, quotient) = (rest, rest.udiv(size));
            rest = quotient;
            whole - quotient * size
        });
        (coordinates, rest)
    }
}

//! A launch, put together one argument at a time. The same list is the kernel's signature, and tells it which of
//! the optional tensors it has.

use std::fmt;

use rocke_arch::{Access, Arch, IndexKind, Param, ParamKind, Scalar, Signature};
use rocke_ir::{Axis, Builder, Val};

use crate::access::storage_type;
use crate::params::{GRID_ROW, grid};
use crate::spec::{Arguments, Recipe};
use crate::tile::GlobalTile;
use crate::{Arg, BAD_INDEX_WORD, Launch, Spec, View, report_bad_index};

/// The code of a kernel. Its `Debug` text says all that decides it, beside the parameters.
pub(super) trait Body: fmt::Debug + Send + Sync + 'static {
    fn name(&self) -> String;
    fn threads(&self, arch: Arch) -> u32;
    fn build(&self, inputs: Inputs<'_, '_>);
}

#[derive(Clone, Default)]
pub(super) struct Call {
    params: Vec<Param>,
    args: Vec<Arg>,
}

impl Call {
    /// A tensor whose last axis is moved `width` elements at a time. Its strides are passed in bytes.
    pub fn tensor(&mut self, name: &str, view: &View, width: u32, arg: Arg) {
        let access = if matches!(arg, Arg::Input(_)) { Access::Read } else { Access::ReadWrite };
        let (elem, bytes) = (view.dtype, view.dtype.bytes());
        self.add(name.to_owned(), ParamKind::Pointer { elem, access, align: width * bytes }, arg);
        let passed = view.strides.len() - usize::from(width > 1);
        for (axis, &stride) in view.strides[..passed].iter().enumerate() {
            let kind = ParamKind::Scalar { ty: Scalar::I64, multiple_of: width * bytes, bounds: None };
            self.add(format!("{name}_step{axis}"), kind, Arg::I64(stride.wrapping_mul(bytes.into()) as i64));
        }
    }

    /// A number that has been checked to fit an i32.
    pub fn size(&mut self, name: &str, size: u64) {
        let kind = ParamKind::Scalar { ty: Scalar::I32, multiple_of: 1, bounds: Some((0, i32::MAX.into())) };
        self.add(name.to_owned(), kind, Arg::I32(size as i32));
    }

    pub fn real(&mut self, name: &str, value: f32) {
        self.add(name.to_owned(), ParamKind::scalar(Scalar::F32), Arg::F32(value));
    }

    /// Lets the kernel [report](Inputs::report) a bad index.
    pub fn reports(&mut self) {
        self.add("bad_index".to_owned(), BAD_INDEX_WORD, Arg::BadIndexWord);
    }

    fn add(&mut self, name: String, kind: ParamKind, arg: Arg) {
        self.params.push(Param { name, kind });
        self.args.push(arg);
    }

    pub fn launch(self, arch: Arch, body: impl Body, workgroups: u64) -> Launch {
        let spec = Spec::new(arch, Kernel { body, params: self.params });
        Launch { spec, grid: grid(workgroups), args: self.args }
    }
}

struct Kernel<B> {
    body: B,
    params: Vec<Param>,
}

impl<B: Body> fmt::Debug for Kernel<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.body.fmt(f)?;
        self.params.iter().try_for_each(|Param { name, kind }| match kind {
            ParamKind::Pointer { elem, align, access } => write!(f, " {name}:{elem}:{align}:{access:?}"),
            ParamKind::Scalar { .. } => write!(f, " {name}"),
        })
    }
}

impl<B: Body> Recipe for Kernel<B> {
    fn signature(&self, arch: Arch) -> Signature {
        let block = [self.body.threads(arch), 1, 1];
        Signature { name: self.body.name(), params: self.params.clone(), block, dynamic_lds_bytes: 0 }
    }

    fn build(&self, arch: Arch, arguments: &Arguments<'_>) {
        self.body.build(Inputs { k: arguments.k, arch, arguments, params: &self.params });
    }
}

/// A [`Call`]'s arguments, inside the kernel.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a, 'k> {
    pub k: &'k Builder,
    pub arch: Arch,
    pub arguments: &'a Arguments<'k>,
    params: &'a [Param],
}

impl<'k> Inputs<'_, 'k> {
    pub fn number(&self, name: &str) -> Val<'k> {
        self.arguments.get(name)
    }

    pub fn report(&self, is_bad: Val<'k>, kind: IndexKind, index: Val<'k>) {
        report_bad_index(self.number("bad_index"), is_bad, kind, index);
    }

    pub fn tensor(&self, name: &str) -> Tensor<'k> {
        self.optional(name).unwrap_or_else(|| panic!("the call has no tensor `{name}`"))
    }

    pub fn optional(&self, name: &str) -> Option<Tensor<'k>> {
        let ParamKind::Pointer { elem, align, .. } = self.params.iter().find(|it| it.name == name)?.kind
        else {
            return None;
        };
        let step = |axis| self.arguments.find(&format!("{name}_step{axis}"));
        let steps =
            [0, 1, 2, 3].map(|axis| step(axis).unwrap_or_else(|| self.k.constant(Scalar::I64, elem.bytes())));
        Some(Tensor { base: self.number(name), dtype: elem, steps, width: align / elem.bytes() })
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

/// A tensor of up to four axes, inside the kernel.
#[derive(Clone, Copy)]
pub(super) struct Tensor<'k> {
    pub base: Val<'k>,
    pub dtype: Scalar,
    /// Bytes from one element to the next along each axis, as i64.
    pub steps: [Val<'k>; 4],
    /// How many neighbours along the last axis move at once.
    pub width: u32,
}

impl<'k> Tensor<'k> {
    /// The same tensor, seen from the element at these unsigned coordinates.
    pub fn from(self, coordinates: &[Val<'k>]) -> Tensor<'k> {
        let distances =
            coordinates.iter().zip(self.steps).map(|(at, step)| at.to_unsigned(Scalar::I64) * step);
        Tensor { base: distances.fold(self.base, Val::offset), ..self }
    }

    /// With its last two axes swapped.
    pub fn transposed(self) -> Tensor<'k> {
        let [batch, head, row, column] = self.steps;
        Tensor { steps: [batch, head, column, row], width: 1, ..self }
    }

    /// Its first element.
    pub fn load(self) -> Val<'k> {
        self.base.load(storage_type(self.dtype))
    }

    /// The tile of its last two axes that starts at its first element.
    pub fn tile(self, origin: [Val<'k>; 2], limits: [Option<Val<'k>>; 2]) -> GlobalTile<'k> {
        GlobalTile {
            corner: self.base,
            elem: storage_type(self.dtype),
            strides: [2, 3].map(|axis| self.steps[axis].to(Scalar::I32)),
            origin,
            limits,
            exists: None,
            axis: 1,
            width: self.width,
        }
    }
}

//! Giving the named sizes their values.

mod error;

use std::collections::BTreeMap;

use rocke_arch::Scalar;

pub use error::BindError;

use super::{Graph, Op};
use crate::size::{Size, Sizes};
use crate::tensor::{HostTensor, MAX_ELEMENTS, TensorType, check_elements};

/// The stand-in for a size such as a batch of tokens.
const LARGE_SIZE: u64 = 4096;
/// The stand-in for the other sizes, where only one may be large.
const SMALL_SIZE: u64 = 16;
/// Stand-ins to try for all sizes at once. 3840 is for graphs that divide by 3 or 5.
const UNIFORM_SIZES: [u64; 5] = [LARGE_SIZE, 3840, 256, SMALL_SIZE, 1];
/// How many sizes are tried as the one that is large. Each try checks the whole graph.
const MAX_LARGE_TRIES: usize = 16;

/// A tensor that is given for an input.
struct Argument<'a> {
    name: &'a str,
    declared: &'a TensorType,
    dtype: Scalar,
    shape: &'a [u64],
}

impl Argument<'_> {
    fn mismatch(&self, sizes: &Sizes) -> BindError {
        BindError::Mismatch {
            name: self.name.to_owned(),
            declared: self.declared.clone(),
            sizes: mentioned(&self.declared.shape, sizes),
            dtype: self.dtype,
            shape: self.shape.into(),
        }
    }
}

/// The part of `sizes` that `shape` mentions.
fn mentioned(shape: &[Size], sizes: &Sizes) -> Sizes {
    let mut part = BTreeMap::new();
    let mut add = |name: &str| part.extend(sizes.get(name).map(|&value| (name.to_owned(), value)));
    shape.iter().for_each(|size| size.for_each_name(&mut add));
    part
}

impl Graph {
    /// The position and type of the input called `name`.
    pub fn input(&self, name: &str) -> Result<(usize, &TensorType), BindError> {
        let found = self
            .inputs
            .get_full(name)
            .map(|(index, _, &id)| (index, self.ty(id)));
        found.ok_or_else(|| BindError::unknown("input", name, self.inputs.keys()))
    }

    /// For each input, whether it is only ever unpacked, as quantised weights are. Any type that
    /// [packs like](Scalar::packs_like) the declared one then gives the same results.
    pub fn packed_inputs(&self) -> Vec<bool> {
        let mut is_packed = vec![true; self.nodes.len()];
        self.outputs
            .values()
            .for_each(|output| is_packed[output.index()] = false);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let unpacks = match &node.op {
                Op::Call(call) => call.operation.unpacks_integers(),
                op => op.is_view() && is_packed[index],
            };
            node.args
                .iter()
                .for_each(|arg| is_packed[arg.index()] &= unpacks);
        }
        self.inputs
            .values()
            .map(|input| is_packed[input.index()])
            .collect()
    }

    /// The position and type of the output called `name`.
    pub fn output(&self, name: &str) -> Result<(usize, &TensorType), BindError> {
        let found = self
            .outputs
            .get_full(name)
            .map(|(index, _, &id)| (index, self.ty(id)));
        found.ok_or_else(|| BindError::unknown("output", name, self.outputs.keys()))
    }

    /// Completes `sizes` from the shapes of some of the inputs, and checks those against their
    /// declarations.
    pub fn infer_sizes<'a>(
        &self,
        sizes: Sizes,
        inputs: impl IntoIterator<Item = (&'a str, &'a HostTensor)>,
    ) -> Result<Sizes, BindError> {
        self.sizes_for_shapes(
            sizes,
            inputs
                .into_iter()
                .map(|(name, it)| (name, it.dtype(), it.shape())),
        )
    }

    /// Like [`infer_sizes`](Self::infer_sizes), given only the type and shape of each tensor.
    pub fn sizes_for_shapes<'a>(
        &self,
        mut sizes: Sizes,
        inputs: impl IntoIterator<Item = (&'a str, Scalar, &'a [u64])>,
    ) -> Result<Sizes, BindError> {
        let mut arguments = Vec::new();
        for (name, dtype, shape) in inputs {
            let (_, declared) = self.input(name)?;
            arguments.push(Argument {
                name,
                declared,
                dtype,
                shape,
            });
        }
        for given in &arguments {
            let declared = given.declared;
            if given.dtype != declared.dtype || given.shape.len() != declared.shape.len() {
                return Err(given.mismatch(&Sizes::new()));
            }
        }
        let axes = || {
            arguments
                .iter()
                .flat_map(|it| it.declared.shape.iter().zip(it.shape))
        };
        // Plain names go first, as `M + N` can only be solved once one of them is known.
        let plain_names = axes().filter(|(size, _)| size.name().is_some());
        for (size, &value) in plain_names.chain(axes()) {
            size.solve(value, &mut sizes);
        }
        self.check_names(&sizes)?;
        for given in &arguments {
            if given.declared.concrete_shape(&sizes) != given.shape {
                return Err(given.mismatch(&sizes));
            }
        }
        self.check_sizes(&sizes)?;
        Ok(sizes)
    }

    /// Like [`infer_sizes`](Self::infer_sizes), given every input in order.
    pub fn sizes_of(&self, sizes: Sizes, inputs: &[HostTensor]) -> Result<Sizes, BindError> {
        if let Some((name, _)) = self.inputs.get_index(inputs.len()) {
            return Err(BindError::Missing(name.clone()));
        }
        if inputs.len() > self.inputs.len() {
            return Err(BindError::unknown(
                "input",
                &format!("#{}", self.inputs.len()),
                self.inputs.keys(),
            ));
        }
        self.infer_sizes(sizes, self.inputs.keys().map(String::as_str).zip(inputs))
    }

    /// Completes `given` with stand-ins for the other sizes, for a report or a build ahead of time.
    ///
    /// They are all large where the graph allows that. Otherwise one is, as a cache's length
    /// exceeds a position in it.
    pub fn typical_sizes(&self, given: &Sizes) -> Result<Sizes, BindError> {
        let complete = |value: u64, large: Option<&String>| {
            let stand_in = |name: &String| {
                let is_large = Some(name) == large;
                (name.clone(), if is_large { LARGE_SIZE } else { value })
            };
            let mut sizes: Sizes = self.size_names.iter().map(stand_in).collect();
            sizes.extend(given.clone());
            self.check_sizes(&sizes).is_ok().then_some(sizes)
        };
        let uniform = UNIFORM_SIZES.iter().find_map(|&it| complete(it, None));
        let mut names = self.size_names.iter().take(MAX_LARGE_TRIES);
        let found = uniform.or_else(|| names.find_map(|name| complete(SMALL_SIZE, Some(name))));
        found.map_or_else(|| self.check_sizes(given).map(|()| given.clone()), Ok)
    }

    fn check_names(&self, sizes: &Sizes) -> Result<(), BindError> {
        if let Some(name) = sizes.keys().find(|name| !self.size_names.contains(*name)) {
            return Err(BindError::unknown("size", name, self.size_names.iter()));
        }
        let unbound = self
            .size_names
            .iter()
            .find(|name| !sizes.contains_key(*name));
        unbound.map_or(Ok(()), |name| Err(BindError::Unbound(name.clone())))
    }

    /// Checks that every size has a value, and that every operation has a meaning for those values.
    pub(crate) fn check_sizes(&self, sizes: &Sizes) -> Result<(), BindError> {
        self.check_names(sizes)?;
        let impossible = |problem, shape: &[Size]| BindError::Impossible {
            problem,
            sizes: mentioned(shape, sizes),
        };
        for node in self.nodes.iter() {
            let values = node.ty.shape.iter().map(|size| size.eval(sizes));
            check_elements(values, || node.ty.to_string())
                .map_err(|why| impossible(why, &node.ty.shape))?;
        }
        // Arithmetic on sizes saturates, so larger ones could cancel in a guard that they break.
        if let Some(name) = sizes.keys().find(|&name| sizes[name] > MAX_ELEMENTS) {
            let problem = format!(
                "the size `{name}` is over the limit of 2^{}",
                MAX_ELEMENTS.ilog2()
            );
            return Err(impossible(problem, &[name.as_str().into()]));
        }
        match self.guards.iter().find(|guard| !guard.holds(sizes)) {
            Some(guard) => Err(impossible(
                guard.message.clone(),
                std::slice::from_ref(&guard.slack),
            )),
            None => Ok(()),
        }
    }
}

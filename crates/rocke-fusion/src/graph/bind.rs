//! Giving the named sizes their values.

use std::collections::BTreeMap;

use rocke_arch::Scalar;

use super::{Graph, Op};
use crate::size::{Size, Sizes, bracketed, joined};
use crate::tensor::{HostTensor, MAX_ELEMENTS, TensorType, check_elements};

/// Why sizes or tensors do not suit a graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BindError {
    /// A size, input or output that the graph does not have.
    #[error(
        "the graph has no {what} `{name}`; its {what}s are {}",
        bracketed(known)
    )]
    Unknown {
        /// `size`, `input` or `output`.
        what: &'static str,
        /// The name that was given.
        name: String,
        /// The names that exist.
        known: Vec<String>,
    },
    /// A size that nothing gave a value.
    #[error("the size `{0}` has no value\nhelp: give it one, as with `--dim {0}=512`")]
    Unbound(String),
    /// An input that was not given.
    #[error(
        "no tensor was given for the input `{0}`\nhelp: pass `--input {0}=FILE`, or `--random`"
    )]
    Missing(String),
    /// A tensor whose type or shape is not the declared one.
    #[error(
        "`{name}` is declared as {declared}{}, but the tensor given is {dtype}{}",
        with(sizes),
        bracketed(shape)
    )]
    Mismatch {
        /// The input.
        name: String,
        /// Its type in the graph.
        declared: TensorType,
        /// The values of the sizes that this mentions.
        sizes: Sizes,
        /// The element type of the tensor.
        dtype: Scalar,
        /// Its shape.
        shape: Box<[u64]>,
    },
    /// Sizes for which the host has no room.
    #[error("{what} would take {} MiB of host memory, which is not available", bytes >> 20)]
    TooLarge {
        /// What the memory is for.
        what: &'static str,
        /// How much is needed.
        bytes: u64,
    },
    /// Sizes for which some operation has no meaning.
    #[error("{problem}{}", with(sizes))]
    Impossible {
        /// What cannot be done.
        problem: String,
        /// The values of the sizes involved.
        sizes: Sizes,
    },
}

fn with(sizes: &Sizes) -> String {
    match sizes.is_empty() {
        true => String::new(),
        false => format!(
            " (with {})",
            joined(
                sizes
                    .iter()
                    .map(|(name, value)| format!("{name} = {value}"))
            )
        ),
    }
}

/// The part of `sizes` that `shape` mentions.
fn mentioned(shape: &[Size], sizes: &Sizes) -> Sizes {
    let mut part = BTreeMap::new();
    let mut add = |name: &str| part.extend(sizes.get(name).map(|&value| (name.to_owned(), value)));
    shape.iter().for_each(|size| size.for_each_name(&mut add));
    part
}

impl BindError {
    /// Asks the allocator for `bytes` and gives them back, as a failed allocation would end the process.
    pub fn unless_room_for(what: &'static str, bytes: u64) -> Result<(), Self> {
        let mut probe = Vec::<u8>::new();
        let granted = probe.try_reserve_exact(usize::try_from(bytes).unwrap_or(usize::MAX));
        std::hint::black_box(probe);
        granted.map_err(|_| Self::TooLarge { what, bytes })
    }

    fn unknown<'a>(
        what: &'static str,
        name: &str,
        known: impl Iterator<Item = &'a String>,
    ) -> Self {
        Self::Unknown {
            what,
            name: name.to_owned(),
            known: known.cloned().collect(),
        }
    }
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

    /// Completes `sizes` from the shapes of some of the inputs, and checks those against their declarations.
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
        let inputs = inputs
            .into_iter()
            .map(|(name, dtype, shape)| Ok((name, self.input(name)?.1, (dtype, shape))));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let mismatch =
            |name: &str, declared: &TensorType, (dtype, shape): (Scalar, &[u64]), sizes: &Sizes| {
                let (name, sizes) = (name.to_owned(), mentioned(&declared.shape, sizes));
                Err(BindError::Mismatch {
                    name,
                    declared: declared.clone(),
                    sizes,
                    dtype,
                    shape: shape.into(),
                })
            };
        for &(name, declared, tensor) in &inputs {
            if (tensor.0, tensor.1.len()) != (declared.dtype, declared.shape.len()) {
                return mismatch(name, declared, tensor, &Sizes::new());
            }
        }
        let axes = || {
            inputs
                .iter()
                .flat_map(|(_, declared, tensor)| declared.shape.iter().zip(tensor.1))
        };
        // Plain names go first, as `M + N` can only be solved once one of them is known.
        for (size, &value) in axes()
            .filter(|(size, _)| size.name().is_some())
            .chain(axes())
        {
            size.solve(value, &mut sizes);
        }
        self.check_names(&sizes)?;
        for &(name, declared, tensor) in &inputs {
            if declared.concrete_shape(&sizes) != tensor.1 {
                return mismatch(name, declared, tensor, &sizes);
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
    /// They are all large where the graph allows that. Otherwise one is, as a cache's length exceeds a position in it.
    pub fn typical_sizes(&self, given: &Sizes) -> Result<Sizes, BindError> {
        const LARGE: u64 = 4096;
        let complete = |(value, large): (u64, Option<&String>)| {
            let stand_in = |name: &String| {
                (
                    name.clone(),
                    if Some(name) == large { LARGE } else { value },
                )
            };
            let sizes = self
                .size_names
                .iter()
                .map(stand_in)
                .chain(given.clone())
                .collect();
            self.check_sizes(&sizes).ok().map(|()| sizes)
        };
        let uniform = [LARGE, 3840, 256, 16, 1].map(|value| (value, None));
        let one_large = self.size_names.iter().take(16).map(|name| (16, Some(name)));
        let found = uniform.into_iter().chain(one_large).find_map(complete);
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
        // Arithmetic on sizes saturates, so larger ones could cancel in a condition that they break.
        if let Some(name) = sizes.keys().find(|&name| sizes[name] > MAX_ELEMENTS) {
            let problem = format!(
                "the size `{name}` is over the limit of 2^{}",
                MAX_ELEMENTS.ilog2()
            );
            return Err(impossible(problem, &[name.as_str().into()]));
        }
        for condition in self.conditions.iter() {
            let slack = condition.slack.eval(sizes);
            if slack < 0 || (condition.exact && slack > 0) {
                return Err(impossible(
                    condition.otherwise.clone(),
                    std::slice::from_ref(&condition.slack),
                ));
            }
        }
        Ok(())
    }
}

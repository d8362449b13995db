//! `rocke.Program`.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use rocke::runtime::Bundle;
use rocke::tune::Tunings;
use rocke::{Engine, Executable, Layout, Scalar, Sizes};

use crate::call::Call;
use crate::device::{Device, DeviceArg};
use crate::error::{Raise, refuse};
use crate::source::{SourceArg, only_graphs_have_sizes};
use crate::{Waits, interrupt, shared_engine};

/// A graph or a family on a device. Call it with tensors; a graph takes any sizes.
///
/// `bundle` is a folder from `compile`, to take all code from. `tuning` is a file from `rocke tune`. With
/// `check_indices`, a call that follows indices waits, to raise `BadIndexError` if one was out of range.
#[pyclass(frozen, module = "rocke")]
pub struct Program {
    pub(crate) work: Waits<Work>,
    engine: Waits<Engine>,
    device: Device,
    /// The name and the type of each input.
    inputs: Vec<(String, Scalar)>,
    check_indices: bool,
}

pub struct Work {
    pub program: rocke::Program,
    /// The program at the sizes that a family's settings fix.
    fixed: Option<Arc<Executable>>,
}

impl Work {
    /// Refuses `sizes` if those are fixed.
    pub fn fixed(&self, sizes: &Sizes) -> PyResult<Option<&Arc<Executable>>> {
        match &self.fixed {
            Some(_) if !sizes.is_empty() => only_graphs_have_sizes(),
            fixed => Ok(fixed.as_ref()),
        }
    }

    fn for_tensors(&self, sizes: &Sizes, inputs: &[&Layout]) -> PyResult<Arc<Executable>> {
        let Some(fixed) = self.fixed(sizes)? else {
            return self.program.for_tensors(sizes, inputs).raise();
        };
        let mut pairs = fixed.inputs().iter().zip(inputs);
        match pairs.find(|(wanted, given)| !given.is(wanted)) {
            Some((wanted, given)) => refuse(format!(
                "`{}` takes `{wanted}`, but the tensor given is {given}",
                fixed.name()
            )),
            None => Ok(fixed.clone()),
        }
    }
}

impl Program {
    /// The tensor for each input, from those given by position and by name.
    fn arrange<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        named: Option<Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        if args.len() > self.inputs.len() {
            return refuse(format!(
                "it takes {} inputs, not {}",
                self.inputs.len(),
                args.len()
            ));
        }
        let mut given: Vec<_> = args.iter().map(Some).collect();
        given.resize(self.inputs.len(), None);
        for (name, tensor) in named.into_iter().flatten() {
            if given[self.position(&name.to_string())?]
                .replace(tensor)
                .is_some()
            {
                return refuse(format!("the input `{name}` is given twice"));
            }
        }
        Ok(given)
    }

    fn position(&self, name: &str) -> PyResult<usize> {
        self.inputs
            .iter()
            .position(|(own, _)| own == name)
            .map_or_else(
                || {
                    let names: Vec<_> = self.inputs.iter().map(|(name, _)| name.as_str()).collect();
                    refuse(format!(
                        "there is no input `{name}`; the inputs are {}",
                        names.join(", ")
                    ))
                },
                Ok,
            )
    }
}

#[pymethods]
impl Program {
    #[new]
    #[pyo3(signature = (source, device=None, *, bundle=None, tuning=None, check_indices=true))]
    pub fn new(
        py: Python<'_>,
        source: SourceArg,
        device: Option<DeviceArg>,
        bundle: Option<PathBuf>,
        tuning: Option<PathBuf>,
        check_indices: bool,
    ) -> PyResult<Self> {
        let device = Device::from_arg(py, device)?;
        let new_engine = || {
            let mut engine = shared_engine().clone();
            if let Some(folder) = bundle {
                engine = engine.with_bundle(Bundle::open(folder)?);
            }
            if let SourceArg::File(path) = &source {
                engine = engine.with_graph_file(path);
            }
            if let Some(path) = tuning {
                engine = engine.with_tunings(Tunings::read(&path)?);
            }
            Ok::<_, rocke::Error>(engine)
        };
        let engine = interrupt::detach(py, || new_engine().raise())?;
        let load = || {
            let program = match &source {
                SourceArg::Graph(parsed) => engine.program(&parsed.get().0, device.get())?,
                SourceArg::File(path) => engine.program(&rocke::read_graph(path)?, device.get())?,
                SourceArg::Family(family) => {
                    engine.program_of(&family.get().0, device.get(), None)?
                }
            };
            let mut fixed = None;
            if let SourceArg::Family(family) = &source {
                fixed.insert(program.at(&family.get().0.sizes)?).plan()?;
            }
            Ok::<_, rocke::Error>(Work { program, fixed })
        };
        let work = interrupt::detach(py, || load().raise())?;
        let inputs = work.program.schedule().graph().inputs();
        let mut inputs = Vec::from_iter(inputs.map(|(name, ty)| (name.into(), ty.dtype)));
        if let Some(fixed) = &work.fixed {
            // Caches that are updated in place are given in `out`.
            inputs.truncate(fixed.inputs().len());
        }
        Ok(Self {
            work: work.into(),
            engine: engine.into(),
            device,
            inputs,
            check_indices,
        })
    }

    /// The device that it runs on.
    #[getter]
    fn device(&self) -> Device {
        self.device
    }

    /// How many distinct kernels it has loaded so far.
    #[getter]
    fn kernel_count(&self, py: Python<'_>) -> PyResult<usize> {
        interrupt::detach(py, || Ok(self.work.program.kernel_count()))
    }

    /// How many entries of the tuning file have applied so far, and why the others have not. `None` with no file.
    #[getter]
    fn tuning_usage<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.engine
            .tuning_usage()
            .map(|usage| crate::commands::report(py, |show| Ok(show(&usage))))
            .transpose()
    }

    /// Compiles and loads now what a call with contiguous inputs of these `sizes` will need.
    #[pyo3(signature = (sizes=None))]
    fn prepare(&self, py: Python<'_>, sizes: Option<Sizes>) -> PyResult<()> {
        let sizes = sizes.unwrap_or_default();
        interrupt::detach(py, || match self.work.fixed(&sizes)? {
            Some(_) => Ok(()),
            None => self.work.program.prepare(&sizes).map(drop).raise(),
        })
    }

    #[pyo3(signature = (*args, out=None, sizes=None, **named))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        out: Option<Bound<'py, PyAny>>,
        sizes: Option<Sizes>,
        named: Option<Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut call = Call::new(args.py(), self.device);
        for ((name, dtype), tensor) in self.inputs.iter().zip(self.arrange(args, named)?) {
            let missing = || rocke::fusion::BindError::Missing(name.clone());
            call.add_input(name, *dtype, tensor.ok_or_else(missing).raise()?)?;
        }
        let executable = self
            .work
            .for_tensors(&sizes.unwrap_or_default(), &call.layouts())?;
        call.add_outputs(executable.outputs(), out)?;
        call.run(&executable, self.check_indices)
    }
}

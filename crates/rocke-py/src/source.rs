//! `rocke.Graph` and `rocke.Family`: what there is to compile.

use std::path::PathBuf;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyTuple};
use rocke::fusion::{Size, TensorType};
use rocke::report::Explanation;
use rocke::{Fusion, Operand, SizedGraph, Sizes, Source};

use crate::commands::report;
use crate::error::{Raise, refuse};
use crate::library::to_numpy;

/// A computation on whole tensors, from the text of a `.graph` file.
#[pyclass(frozen, module = "rocke")]
pub struct Graph(pub rocke::Graph);

/// A graph from one of the library's templates, such as `Family("gemm", m=512, n=512, k=64)`.
#[pyclass(frozen, module = "rocke")]
pub struct Family(pub SizedGraph);

/// A graph, a family or its name, or the path of a file.
pub enum SourceArg {
    Graph(Py<Graph>),
    Family(Py<Family>),
    File(PathBuf),
}

impl FromPyObject<'_, '_> for SourceArg {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match (
            object.extract(),
            object.extract(),
            object.extract::<PathBuf>(),
        ) {
            (Ok(graph), ..) => Ok(Self::Graph(graph)),
            (_, Ok(family), _) => Ok(Self::Family(family)),
            (.., Ok(path)) if path.to_string_lossy().trim_end().ends_with('}') => refuse(
                "a string is taken for a file's path\nhelp: give a graph's text to `rocke.Graph`",
            ),
            (.., Ok(path)) => {
                match path
                    .to_str()
                    .filter(|name| rocke::fusion::Family::named(name).is_some())
                {
                    Some(name) => Ok(Self::Family(Py::new(
                        object.py(),
                        Family::new(name, None)?,
                    )?)),
                    None => Ok(Self::File(path)),
                }
            }
            _ => Err(PyTypeError::new_err(
                "expected a rocke.Graph, a rocke.Family or a file's path",
            )),
        }
    }
}

impl SourceArg {
    /// Typical sizes stand in for those that are not given.
    pub fn sized(&self, sizes: &Sizes) -> PyResult<Source> {
        let source = match self {
            Self::Graph(graph) => Source::graph(&graph.get().0, sizes).raise()?,
            Self::Family(family) => Source::Graph(family.get().0.clone()),
            Self::File(path) => Source::read(path, sizes, Fusion::On).raise()?,
        };
        if sizes.is_empty() || source.as_graph().is_ok_and(|graph| graph.family.is_none()) {
            Ok(source)
        } else {
            only_graphs_have_sizes()
        }
    }
}

pub fn only_graphs_have_sizes<T>() -> PyResult<T> {
    refuse("`sizes` is for a graph; a family's sizes are its settings")
}

/// `{name: (dtype, shape)}`, with each size a number or a formula.
fn types<'a, 'py>(
    py: Python<'py>,
    tensors: impl Iterator<Item = (&'a str, TensorType)>,
) -> PyResult<Bound<'py, PyDict>> {
    #[derive(IntoPyObject)]
    enum Axis {
        Known(i64),
        Named(String),
    }
    let axis = |size: &Size| {
        size.known()
            .map_or_else(|| Axis::Named(size.to_string()), Axis::Known)
    };
    let types = PyDict::new(py);
    for (name, ty) in tensors {
        types.set_item(
            name,
            (
                ty.dtype.name(),
                PyTuple::new(py, ty.shape.iter().map(axis))?,
            ),
        )?;
    }
    Ok(types)
}

fn operand_type(
    Operand {
        name, dtype, shape, ..
    }: &Operand,
) -> (&str, TensorType) {
    (
        name,
        TensorType {
            dtype: *dtype,
            shape: shape.iter().map(|&size| Size::from(size as i64)).collect(),
        },
    )
}

#[pymethods]
impl Graph {
    #[new]
    fn new(py: Python<'_>, text: &str) -> PyResult<Self> {
        py.detach(|| rocke::Graph::parse(text)).map(Self).raise()
    }

    /// Reads a `.graph` file.
    #[staticmethod]
    fn read(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        py.detach(|| rocke::read_graph(path)).map(Self).raise()
    }

    /// Its name.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The element type and the shape of each input, in order.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        types(py, self.0.inputs().map(|(name, ty)| (name, ty.clone())))
    }

    /// The element type and the shape of each output, in order.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        types(py, self.0.outputs().map(|(name, ty)| (name, ty.clone())))
    }

    /// Its named sizes.
    #[getter]
    fn sizes(&self) -> Vec<&str> {
        self.0.size_names().collect()
    }

    /// How it is fused for `arch`, and why each boundary is there. This compiles nothing.
    #[pyo3(signature = (arch=None, *, sizes=None))]
    fn explain<'py>(
        &self,
        py: Python<'py>,
        arch: Option<String>,
        sizes: Option<Sizes>,
    ) -> PyResult<Bound<'py, PyAny>> {
        report(py, |show| {
            let target = rocke::target(arch.as_deref()).or_else(refuse)?;
            let graph = SizedGraph::new(self.0.schedule(Fusion::On), &sizes.unwrap_or_default());
            Ok(show(&Explanation::new(&graph.raise()?, target).raise()?))
        })
    }

    /// Seeded values for every input, as NumPy arrays.
    #[pyo3(signature = (*, sizes=None, seed=0))]
    fn random_inputs<'py>(
        &self,
        py: Python<'py>,
        sizes: Option<Sizes>,
        seed: u64,
    ) -> PyResult<Bound<'py, PyDict>> {
        let inputs = crate::interrupt::detach(py, || {
            self.0
                .random_inputs(&sizes.unwrap_or_default(), seed, |_| None)
                .raise()
        })?;
        let arrays = PyDict::new(py);
        for ((name, _), input) in self.0.inputs().zip(&inputs) {
            arrays.set_item(name, to_numpy(py, input)?)?;
        }
        Ok(arrays)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<rocke.Graph {}>", self.0.name())
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.0.to_string(),)
    }
}

#[pymethods]
impl Family {
    #[new]
    #[pyo3(signature = (name, /, **settings))]
    fn new(name: &str, settings: Option<Bound<'_, PyDict>>) -> PyResult<Self> {
        let setting =
            |(key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| match value.cast::<PyBool>() {
                Ok(flag) => format!("{key}={}", flag.is_true()),
                Err(_) => format!("{key}={value}"),
            };
        let settings: Vec<_> = settings.into_iter().flatten().map(setting).collect();
        SizedGraph::family(name, settings.iter().map(String::as_str))
            .map(Self)
            .raise()
    }

    /// The family's name.
    #[getter]
    fn name(&self) -> &str {
        self.0.schedule.graph().name()
    }

    /// The element type and the shape of each input, in order.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (inputs, _) = self.0.operands().raise()?;
        types(py, inputs.iter().map(operand_type))
    }

    /// The element type and the shape of each output, in order.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (_, outputs) = self.0.operands().raise()?;
        types(py, outputs.iter().map(operand_type))
    }

    fn __str__(&self) -> &str {
        self.0.family.as_ref().expect("it was made from one").text()
    }

    fn __repr__(&self) -> String {
        format!("<rocke.Family {}>", self.name())
    }
}

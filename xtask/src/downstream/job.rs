//! The README's main job: the feed-forward graph on an emulated gfx942, against the f64 reference.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use rocke_fusion::{Expected, Graph, HostTensor, Sizes};

use super::Outside;

pub const ARCH: &str = "gfx942";
pub const DEVICE: &str = "emu:gfx942";
/// The graph's one size, `M`.
pub const ROWS: &str = "100";

pub struct Job {
    pub file: PathBuf,
    pub graph: Graph,
    pub sizes: Sizes,
    inputs: Vec<HostTensor>,
    expected: Vec<Expected>,
}

impl Job {
    pub fn new(checkout: &Path) -> anyhow::Result<Self> {
        let (file, sizes) = (
            checkout.join("docs/examples/ffn.graph"),
            Sizes::from([("M".into(), ROWS.parse()?)]),
        );
        let graph = Graph::parse(&fs::read_to_string(&file)?)?;
        let inputs = graph.random_inputs(&sizes, 0, |_| None)?;
        Ok(Self {
            expected: graph.reference(&sizes, &inputs)?,
            file,
            graph,
            sizes,
            inputs,
        })
    }
}

impl Outside {
    /// Gives `run` a folder with `NAME.bin` for each input, and checks the one that it leaves for each output.
    pub fn run_job(&self, run: impl FnOnce(&Path) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let (
            Job {
                graph,
                sizes,
                inputs,
                expected,
                ..
            },
            folder,
        ) = (&self.job, self.fresh("tensors")?);
        let file = |name| folder.join(format!("{name}.bin"));
        for ((name, _), input) in graph.inputs().zip(inputs) {
            fs::write(file(name), input.bytes())?;
        }
        for (name, ty) in graph.outputs() {
            fs::write(
                file(name),
                HostTensor::poisoned(ty.dtype, &ty.concrete_shape(sizes)).bytes(),
            )?;
        }
        run(&folder)?;
        for ((name, ty), expected) in graph.outputs().zip(expected) {
            let got =
                HostTensor::from_bytes(ty.dtype, &ty.concrete_shape(sizes), fs::read(file(name))?)?;
            let check = expected.check(&got);
            ensure!(check.passed() && check.is_conclusive(), "{check}");
            println!("check {check}");
        }
        Ok(())
    }
}

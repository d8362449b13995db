//! Running sums along rows: `output[i] = input[0] + .. + input[i]`, in f32.

mod kernel;

use rocke_arch::Access;

use self::kernel::{CumsumKernel, Pass};
use super::row_split::{Args, RowSplitConfig, collapse_rows, split_count};
use super::workgroup_size;
use crate::error::{Result, require_dtype};
use crate::operator::{Dispatcher, Footprint, Machine, OperatorDef};
use crate::tensor::{Space, Tensor, View};

/// The sum, in f32, of each element and those before it along the last axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Cumsum {
    /// The points.
    pub shape: Vec<u64>,
    /// One of [`View::DTYPES`].
    pub input: View,
    /// Likewise.
    pub output: View,
}

impl Cumsum {
    fn tensors(&self) -> [Tensor; 2] {
        [self.input.clone().input(0), self.output.clone().output(0)]
    }
}

impl OperatorDef for Cumsum {
    type Config = RowSplitConfig;

    fn operands(&self) -> Vec<Footprint> {
        let [input, output] = self.tensors();
        vec![
            Footprint::of("input", &input, &self.shape),
            Footprint::of("output", &output, &self.shape),
        ]
    }

    fn problem(&self) -> String {
        format!(
            "cumsum {:?} in={} out={}",
            self.shape,
            self.input.summary(),
            self.output.summary()
        )
    }

    fn configs(&self, _: Machine) -> Vec<RowSplitConfig> {
        RowSplitConfig::candidates()
    }

    fn launch(&self, config: &RowSplitConfig, out: &mut Dispatcher) -> Result {
        require_dtype("the input", self.input.dtype, View::DTYPES)?;
        require_dtype("the output", self.output.dtype, View::DTYPES)?;
        let mut space = Space::new(out.facts, &self.shape);
        let [input, output] = self.tensors();
        let input = space.add("input", &input, Access::Read)?;
        let output = space.add("output", &output, Access::Write)?;
        space.check_size(0..space.rank())?;
        let axis = collapse_rows(&mut space, self.shape.len().checked_sub(1))?;
        if self.shape.contains(&0) {
            return Ok(());
        }

        let rows = space.extent(0..axis).value();
        let vector_len = space.whole_vector_len(axis);
        let splits = split_count(&space, axis, u64::MAX, config, out.machine);
        let are_columns = space[input].strides[axis - 1].is(1) && rows >= space.sizes[axis].value();
        let usual = match space.sizes[axis]
            .known()
            .map(|length| length / u64::from(vector_len))
        {
            None => 256,
            Some(_) if splits > 1 => 256,
            Some(vectors) if vectors <= 8 || are_columns => 1,
            Some(..=128) => 64,
            Some(_) if rows < out.machine.units() => 1024,
            Some(_) => 256,
        };
        let threads_per_row = match config.threads.unwrap_or(usual) {
            ..=1 if splits == 1 => 1,
            threads => workgroup_size(out.machine.arch, threads),
        };

        let workgroups =
            rows.div_ceil(CumsumKernel::rows_per_workgroup(threads_per_row).into()) * splits;
        let key =
            space
                .key(0..axis + 1, workgroups)
                .with_vectors(&space, axis..axis + 1, vector_len);
        let passes: &[Pass] = if splits == 1 {
            &[Pass::Whole]
        } else {
            &[Pass::SplitTotals, Pass::SplitScan]
        };
        let scratch = out.scratch(if splits == 1 {
            0
        } else {
            size_of::<f32>() as u64 * workgroups
        });
        let args = Args {
            space,
            splits,
            scratch,
        };
        for &pass in passes {
            let kernel = CumsumKernel {
                key: key.clone(),
                input,
                output,
                axis,
                vector_len,
                threads_per_row,
                pass,
            };
            out.launch(kernel, &args, workgroups);
        }
        Ok(())
    }
}

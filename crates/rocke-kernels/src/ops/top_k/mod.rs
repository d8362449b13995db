//! The best few elements of each row, and where they are: `topk`, `argmax` and `argmin`.

mod kernel;

use rocke_arch::{Access, Scalar};
use rocke_tile::RowThreads;

use self::kernel::{Order, Pass, TopKKernel};
use super::row_split::{Args, RowSplitConfig, collapse_rows, split_count};
use crate::error::{Result, require, require_dtype};
use crate::operator::{Dispatcher, Footprint, Machine, OperatorDef};
use crate::tensor::{Space, Tensor, View};

/// The threads of a workgroup that has several rows, and those of a row whose length is not known.
const THREADS: u32 = 256;

/// A key and a position.
const CANDIDATE_BYTES: u64 = 8;

/// The `k` largest or smallest elements along the last axis, best first. Its outputs are the
/// values, if they are wanted, and then the indices.
///
/// Of equal elements the first wins. The work grows with `k` times the row's length.
#[derive(Clone, Debug, PartialEq)]
pub struct TopK {
    /// The input's points. A row has fewer than 2^31.
    pub shape: Vec<u64>,
    /// At most the row's length, and [`MAX_K`](Self::MAX_K).
    pub k: u64,
    /// Whether the largest are best.
    pub largest: bool,
    /// Whether NaN beats every number. In PyTorch it does, except in `topk` of the smallest.
    pub nan_wins: bool,
    /// One of [`View::DTYPES`].
    pub input: View,
    /// i32 or i64. Its last stride goes from one place in the ranking to the next.
    pub indices: View,
    /// Of the input's type, laid out likewise.
    pub values: Option<View>,
}

impl TopK {
    /// Past this, sorting the row would be the better way.
    pub const MAX_K: u64 = 1024;

    fn values(&self) -> Option<Tensor> {
        self.values.clone().map(|values| values.output(0))
    }

    fn indices(&self) -> Tensor {
        self.indices
            .clone()
            .output(usize::from(self.values.is_some()))
    }

    fn check(&self) -> Result {
        require_dtype("the input", self.input.dtype, View::DTYPES)?;
        require_dtype("an index", self.indices.dtype, &[Scalar::I32, Scalar::I64])?;
        self.values
            .iter()
            .try_for_each(|values| require_dtype("a value", values.dtype, &[self.input.dtype]))?;
        let Some(&length) = self.shape.last() else {
            return Ok(());
        };
        require(
            length <= i32::MAX as u64 && self.k <= length.min(Self::MAX_K),
            || {
                let [k, most] = [self.k, Self::MAX_K];
                format!(
                    "cannot rank {k} of a row of {length}: k is at most the row's length and {most}, and a row is below 2^31"
                )
            },
        )
    }
}

impl OperatorDef for TopK {
    type Config = RowSplitConfig;

    fn operands(&self) -> Vec<Footprint> {
        let mut ranking = self.shape.clone();
        ranking.pop();
        ranking.push(self.k);
        let input = Footprint::of("input", &self.input.clone().input(0), &self.shape);
        let values = self
            .values()
            .map(|values| Footprint::of("values", &values, &ranking));
        [input]
            .into_iter()
            .chain(values)
            .chain([Footprint::of("indices", &self.indices(), &ranking)])
            .collect()
    }

    fn problem(&self) -> String {
        format!(
            "top_k {:?} k={} in={}",
            self.shape,
            self.k,
            self.input.summary()
        )
    }

    fn configs(&self, _: Machine) -> Vec<RowSplitConfig> {
        RowSplitConfig::candidates()
    }

    fn launch(&self, config: &RowSplitConfig, out: &mut Dispatcher) -> Result {
        self.check()?;
        // The ranking is one more axis, along which the outputs move instead of along the row.
        let rank = self.shape.len();
        let mut space = Space::new(out.facts, &[&self.shape[..], &[self.k]].concat());
        let ranked =
            Vec::from_iter((0..rank).map(|axis| if axis + 1 == rank { rank } else { axis }));
        let input = space.add_along(
            "input",
            &self.input.clone().input(0),
            Access::Read,
            &Vec::from_iter(0..rank),
        )?;
        let values = self
            .values()
            .map(|values| space.add_along("values", &values, Access::Write, &ranked))
            .transpose()?;
        let indices = space.add_along("indices", &self.indices(), Access::Write, &ranked)?;
        space.check_size(0..rank)?;
        let axis = collapse_rows(&mut space, rank.checked_sub(1))?;
        let rows = space.extent(0..axis).value();
        if rows == 0 || self.k == 0 {
            return Ok(());
        }

        // The splits should offer no more candidates than each of them has elements.
        let length = space.sizes[axis];
        let splits = split_count(
            &space,
            axis,
            (length.value() / self.k).isqrt(),
            config,
            out.machine,
        );
        let scratch = out.scratch(if splits == 1 {
            0
        } else {
            CANDIDATE_BYTES * rows * splits * self.k
        });
        let args = Args {
            space,
            splits,
            scratch,
        };
        let space = &args.space;

        let mut launch = |pass: Pass, vector_len: u32, rows: u64, length: Option<u64>| {
            let vectors = length.map(|length| length / u64::from(vector_len));
            let threads = row_threads(rows, vectors, pass, config, out.machine);
            let workgroups = rows.div_ceil(threads.rows.into());
            let key =
                space
                    .key(0..axis + 1, workgroups)
                    .with_vectors(space, axis..axis + 1, vector_len);
            let order = Order {
                largest: self.largest,
                nan_wins: self.nan_wins,
            };
            let kernel = TopKKernel {
                key,
                input,
                values,
                indices,
                axis,
                vector_len,
                threads,
                order,
                pass,
            };
            out.launch(kernel, &args, workgroups);
        };
        let vector_len = space.whole_vector_len(axis);
        if splits == 1 {
            launch(Pass::Whole, vector_len, rows, length.known());
        } else {
            launch(
                Pass::Split,
                vector_len,
                rows * splits,
                Some(length.value() / splits),
            );
            launch(Pass::Merge, 1, rows, Some(splits * self.k));
        }
        Ok(())
    }
}

/// Every wave of a row works for every place, so a row has no more than it takes to fill the GPU.
fn row_threads(
    rows: u64,
    vectors: Option<u64>,
    pass: Pass,
    config: &RowSplitConfig,
    machine: Machine,
) -> RowThreads {
    let [wave, most] = [machine.arch.wave_size(), machine.arch.max_block_threads()];
    let filling = (u64::from(most) * machine.units() / rows).clamp(wave.into(), most.into());
    let usual = vectors.map_or(THREADS, |vectors| (vectors / 4).min(filling) as u32);
    let least = if pass == Pass::Split { wave } else { 1 };
    let per_row = config
        .threads
        .unwrap_or(usual)
        .clamp(least, most)
        .next_power_of_two();
    let is_alone = per_row > wave || pass == Pass::Split;
    RowThreads {
        per_row,
        rows: if is_alone { 1 } else { THREADS / per_row },
        interleaved: false,
    }
}

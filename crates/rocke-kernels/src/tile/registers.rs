//! A tile whose elements are dealt out to the registers of a workgroup.

use rocke_arch::Arch;
use rocke_ir::typed::{Carry, Elem, Known, Writable};
use rocke_ir::{Axis, Builder, Type, Val};

use super::{
    Coords, Distribution, SharedTile, Team, TensorView, await_last_round, reduce_vector, threads_of,
};
use crate::ReduceOp;

/// A tile in the registers of a one-dimensional workgroup. Each thread has some runs of neighbouring columns, and
/// the closures here are called once for each, with the run as a vector.
#[derive(Clone)]
pub struct RegisterTile<'k, T> {
    k: &'k Builder,
    /// The step for each bit of the thread's number.
    threads: Vec<Coords>,
    run: u32,
    /// Each run's offset from the thread's first element.
    runs: Vec<(Coords, Val<'k, T>)>,
}

/// A row and a column on the device.
type At<'k> = [Val<'k, i32>; 2];

impl<'k, T: Known> RegisterTile<'k, T> {
    /// Reads the tile of this `shape` whose first element is at `corner` of a matrix, with neighbouring threads
    /// reading neighbouring runs. Its sides are powers of two, and it has at least an element for each thread.
    #[track_caller]
    pub fn load<A: Copy>(matrix: &TensorView<'k, T, A>, corner: At<'k>, shape: Coords) -> Self {
        Self::deal(matrix.builder(), shape, |tile, offset| {
            matrix.load_vector(&tile.place(corner, offset), tile.run)
        })
    }

    /// Reads the whole of a tile in LDS, into the places that [`load`](Self::load) would use.
    #[track_caller]
    pub fn read(shared: &SharedTile<'k>) -> Self {
        let k = shared.base.builder();
        Self::deal(k, shared.shape, |tile, offset| {
            let pointer = shared.pointer(&tile.threads, k.thread_id(Axis::X), offset);
            pointer.load(Type::Data(shared.elem, tile.run)).typed()
        })
    }

    #[track_caller]
    fn deal(k: &'k Builder, shape: Coords, fetch: impl Fn(&Self, Coords) -> Val<'k, T>) -> Self {
        const MOST_IN_A_THREAD: u64 = 512;
        let (_blame, threads) = (k.blame_caller(), threads_of(k));
        let share = u64::from(shape[0]) * u64::from(shape[1]) / u64::from(threads);
        let fits = [shape[0], shape[1], threads]
            .into_iter()
            .all(u32::is_power_of_two)
            && (1..=MOST_IN_A_THREAD).contains(&share);
        let message = || {
            format!(
                "a tile of {shape:?} cannot be dealt to {threads} threads: all three must be powers of two, with 1 to \
                 {MOST_IN_A_THREAD} elements for each thread"
            )
        };
        if !k.require(fits, message) {
            return RegisterTile {
                k,
                threads: Vec::new(),
                run: 1,
                runs: Vec::new(),
            };
        }
        let run = (16 / T::ELEM.bytes()).min(shape[1]).min(share as u32);
        let steps =
            Distribution::steps(1, run, shape[1]).chain(Distribution::steps(0, 1, shape[0]));
        let dealt = Distribution::deal(steps, threads);
        let empty = RegisterTile {
            k,
            threads: dealt.threads.clone(),
            run,
            runs: Vec::new(),
        };
        RegisterTile {
            runs: dealt
                .offsets()
                .map(|offset| (offset, fetch(&empty, offset)))
                .collect(),
            ..empty
        }
    }

    /// Writes the tile with its first element at `corner` of a matrix.
    #[track_caller]
    pub fn store(&self, matrix: &TensorView<'k, T, Writable>, corner: At<'k>) {
        let _blame = self.k.blame_caller();
        for &(offset, run) in &self.runs {
            matrix.store(&self.place(corner, offset), run);
        }
    }
}

impl<'k, T: Elem> RegisterTile<'k, T> {
    #[track_caller]
    pub(super) fn from_runs(threads: &[Coords], runs: Vec<(Coords, Val<'k>)>) -> Self {
        let (k, run) = (runs[0].1.builder(), runs[0].1.ty().count());
        let (_blame, wanted, found) = (k.blame_caller(), 1 << threads.len(), threads_of(k));
        k.require(wanted == found, || {
            format!("this tile is dealt to {wanted} threads, but there are {found}")
        });
        let runs = runs
            .into_iter()
            .map(|(offset, run)| (offset, run.typed()))
            .collect();
        RegisterTile {
            k,
            threads: threads.to_vec(),
            run,
            runs,
        }
    }

    /// Reads another matrix's tile into the same places of the same threads, ready to [`zip`](Self::zip) with this.
    #[track_caller]
    pub fn load_alike<U: Known, A: Copy>(
        &self,
        matrix: &TensorView<'k, U, A>,
        corner: At<'k>,
    ) -> RegisterTile<'k, U> {
        let _blame = self.k.blame_caller();
        self.with(
            self.runs
                .iter()
                .map(|&(offset, _)| matrix.load_vector(&self.place(corner, offset), self.run)),
        )
    }

    /// Computes on each run.
    #[track_caller]
    pub fn map<U: Elem>(
        &self,
        mut apply: impl FnMut(Val<'k, T>) -> Val<'k, U>,
    ) -> RegisterTile<'k, U> {
        self.with(self.runs.iter().map(|&(_, run)| apply(run)))
    }

    /// Computes on each run, given its row and a vector of its columns in a matrix where the tile is at `corner`.
    #[track_caller]
    pub fn map_at<U: Elem>(
        &self,
        corner: At<'k>,
        mut apply: impl FnMut(At<'k>, Val<'k, T>) -> Val<'k, U>,
    ) -> RegisterTile<'k, U> {
        self.with(self.runs.iter().map(|&(offset, run)| {
            let [row, first] = self.place(corner, offset);
            let columns: Vec<_> = (0..self.run).map(|index| first.dynamic() + index).collect();
            apply([row, self.k.concat(&columns).typed()], run)
        }))
    }

    /// Computes on each run and the one in the same place of `other`.
    #[track_caller]
    pub fn zip<U: Elem, V: Elem>(
        &self,
        other: &RegisterTile<'k, U>,
        mut apply: impl FnMut(Val<'k, T>, Val<'k, U>) -> Val<'k, V>,
    ) -> RegisterTile<'k, V> {
        let is_alike = (&self.threads, self.run) == (&other.threads, other.run)
            && self
                .runs
                .iter()
                .map(|run| run.0)
                .eq(other.runs.iter().map(|run| run.0));
        let message = || {
            "these tiles are dealt to the threads differently: read the second with `load_alike`"
                .into()
        };
        let pairs = if self.k.require(is_alike, message) {
            &self.runs[..]
        } else {
            &[]
        };
        self.with(
            pairs
                .iter()
                .zip(&other.runs)
                .map(|(&(_, a), &(_, b))| apply(a, b)),
        )
    }

    /// Other runs in the same places. A scalar stands for a run of it.
    #[track_caller]
    fn with<U: Elem>(&self, values: impl Iterator<Item = Val<'k, U>>) -> RegisterTile<'k, U> {
        let mut runs = Vec::new();
        for (&(offset, _), value) in self.runs.iter().zip(values) {
            let len = value.ty().count();
            self.k.require(len == 1 || len == self.run, || {
                format!("a run of this tile has {} elements, not {len}", self.run)
            });
            runs.push((offset, value.splat(self.run)));
        }
        RegisterTile {
            k: self.k,
            threads: self.threads.clone(),
            run: self.run,
            runs,
        }
    }

    fn place(&self, corner: At<'k>, offset: Coords) -> At<'k> {
        let dealt = Distribution {
            threads: self.threads.clone(),
            registers: Vec::new(),
        };
        let origin = dealt.origin(self.k.thread_id(Axis::X));
        [0, 1].map(|axis| corner[axis] + origin[axis].typed() + offset[axis])
    }
}

impl<'k> RegisterTile<'k, f32> {
    /// Gives every element the result for its row. The whole workgroup must take part.
    #[track_caller]
    pub fn reduce_rows(&self, arch: Arch, op: ReduceOp) -> Self {
        let _blame = self.k.blame_caller();
        let across = self.threads.iter().take_while(|step| step[1] != 0).count();
        let is_team = self.threads[across..].iter().all(|step| step[1] == 0);
        let message = || {
            "a row of this tile is not held by neighbouring threads, as one from `load` is".into()
        };
        if !self.k.require(is_team, message) || self.runs.is_empty() {
            return self.clone();
        }
        let rows: Vec<_> = self.runs.chunk_by(|a, b| a.0[0] == b.0[0]).collect();
        let own = |row: &&[(Coords, Val<'k, f32>)]| {
            let runs = row.iter().map(|(_, run)| run.dynamic());
            (
                op,
                reduce_vector(
                    arch,
                    op,
                    runs.reduce(|a, b| op.combine(a, b))
                        .expect("a chunk is never empty"),
                ),
            )
        };
        let team = Team {
            size: 1 << across,
            count: 1 << (self.threads.len() - across),
            interleaved: false,
        };
        await_last_round(self.k);
        let totals = team.reduce(
            arch,
            self.k.thread_id(Axis::X),
            &rows.iter().map(own).collect::<Vec<_>>(),
        );
        self.with(
            rows.iter()
                .zip(totals)
                .flat_map(|(row, total)| std::iter::repeat_n(total.typed(), row.len())),
        )
    }
}

impl<'k, T: Elem> Carry<'k> for RegisterTile<'k, T> {
    fn visit(&mut self, visit: &mut dyn FnMut(&mut Val<'k>)) {
        self.runs.iter_mut().for_each(|(_, run)| run.visit(visit));
    }
}

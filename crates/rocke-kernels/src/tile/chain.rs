//! Products whose left operand never leaves its wave, so that one's result can be the next one's operand.

use std::collections::BTreeMap;

use rocke_arch::{Arch, Atom, Caps};
use rocke_ir::{Builder, Type, Val, Visibility};

use super::distribution::walk;
use super::product::steps_of;
use super::{Coords, Reading, SharedAccess, SharedTile, TileProduct, pin_schedule};
use crate::ProblemError;

/// A thread's share of a tile: vectors of neighbouring columns, each with its offset from the thread's origin.
pub type Runs<'k> = Vec<(Coords, Val<'k>)>;

/// A [`TileProduct`] in which each wave has whole rows of the result, and of the M side.
///
/// Among products of one atom, M and number of waves, a thread has the same rows and the same first column. So
/// the runs that one gives are what the next takes, as in `softmax(Q K^T) V`, with no trip through LDS.
pub struct RowProduct {
    product: TileProduct,
    arch: Arch,
    /// Where each element of each accumulator is, from the thread's origin.
    places: Vec<Vec<Coords>>,
}

/// The M side of a [`RowProduct`].
pub struct Held<'k>(Home<'k>);

enum Home<'k> {
    /// The operands of each step along K.
    Registers(Vec<Vec<Val<'k>>>),
    Shared(SharedTile<'k>),
}

impl RowProduct {
    /// A side that is no power of two must be a multiple of this. Its tile in LDS is padded to a power of two.
    pub const GRAIN: u32 = 32;

    /// Whether the N side may have K along its rows in LDS.
    pub fn can_transpose(arch: Arch) -> bool {
        arch.caps()
            .intersects(Caps::MATRIX_LOAD | Caps::TRANSPOSED_LDS_READ)
    }

    /// Divides the rows of `[m, n, k]` among `waves`. With `transposed`, the N side has K along its rows in LDS.
    ///
    /// It refuses a shape that it would not cover exactly.
    pub fn new(
        arch: Arch,
        atom: &'static Atom,
        shape: [u32; 3],
        waves: u32,
        transposed: bool,
    ) -> Result<RowProduct, ProblemError> {
        check(arch, atom, shape, waves, transposed).map_err(|reason| {
            format!(
                "{waves} waves of {arch} cannot take a product of {shape:?} with `{}`: {reason}",
                atom.name
            )
        })?;
        let (reading, run) = match [false, transposed] {
            transposed if arch.has(Caps::MATRIX_LOAD) => (Reading::Matrices { transposed }, 2),
            transposed => (Reading::Vectors { transposed }, 8),
        };
        let padded = shape.map(u32::next_power_of_two);
        let mut product =
            TileProduct::with_run(atom, arch.wave_size(), padded, [waves, 1], reading, run);
        product.sides[1].repeats.retain(|&column| column < shape[1]);
        product.steps.retain(|&depth| depth < shape[2]);
        Ok(RowProduct {
            places: product.places(),
            product,
            arch,
        })
    }

    /// The product itself, for its accumulators, its origin, its runs and how it reads the N side.
    pub fn tile(&self) -> &TileProduct {
        &self.product
    }

    /// The rows that a thread has, from its origin and in order.
    pub fn rows(&self) -> Vec<u32> {
        let mut rows: Vec<_> = self.offsets().into_iter().map(|[row, _]| row).collect();
        rows.dedup();
        rows
    }

    /// Where each of a thread's runs starts, in order.
    pub fn offsets(&self) -> Vec<Coords> {
        let mut places = self.places.concat();
        places.sort_unstable();
        places.into_iter().step_by(self.run() as usize).collect()
    }

    /// The length of a run.
    pub fn run(&self) -> u32 {
        self.product.run
    }

    /// Combines 32 bits over the lanes that share a row of the result.
    pub fn across_row<'k>(
        &self,
        value: Val<'k>,
        combine: impl Fn(Val<'k>, Val<'k>) -> Val<'k>,
    ) -> Val<'k> {
        let bits = (0..)
            .zip(&self.product.result.threads)
            .filter(|(_, step)| step[1] != 0);
        bits.fold(value, |value, (bit, _)| {
            combine(value, value.shuffle_xor(1 << bit))
        })
    }

    /// The accumulators, with each of the thread's [`rows`](Self::rows) multiplied by its factor.
    #[track_caller]
    pub fn scale_rows<'k>(&self, accumulators: &[Val<'k>], factors: &[Val<'k>]) -> Vec<Val<'k>> {
        let rows = self.rows();
        let message = || {
            format!(
                "a thread has {} rows, but there are {} factors",
                rows.len(),
                factors.len()
            )
        };
        if let Some(first) = accumulators.first()
            && !first
                .builder()
                .require(rows.len() == factors.len(), message)
        {
            return accumulators.to_vec();
        }
        let factors: BTreeMap<_, _> = rows.into_iter().zip(factors).collect();
        let scale = |(&sums, places): (&Val<'k>, &Vec<Coords>)| {
            sums * sums.builder().concat(
                &places
                    .iter()
                    .map(|[row, _]| *factors[row])
                    .collect::<Vec<_>>(),
            )
        };
        accumulators.iter().zip(&self.places).map(scale).collect()
    }

    /// Makes the M side, in registers, of runs that are laid out as a result is and have the atom's input type.
    #[track_caller]
    pub fn hold<'k>(&self, runs: &[(Coords, Val<'k>)], thread: Val<'k>) -> Held<'k> {
        let (
            k,
            TileProduct {
                sides: [side, _],
                steps,
                ..
            },
        ) = (thread.builder(), &self.product);
        let _blame = k.blame_caller();
        if !self.require_m_side(runs, k) {
            return Held(Home::Registers(Vec::new()));
        }
        let (runs, run) = (self.with_copies(runs, thread), self.run());
        let fragment = |row: u32, depth: u32| {
            let len = run.min(1 << side.slots.len());
            let piece = |slot| {
                let [down, across] = walk(&side.slots, slot);
                let column = depth + across;
                runs[&[row + down, column - column % run]].slice(column % run, len)
            };
            k.concat(
                &(0..1 << side.slots.len())
                    .step_by(len as usize)
                    .map(piece)
                    .collect::<Vec<_>>(),
            )
        };
        let step = |&depth: &u32| {
            side.repeats
                .iter()
                .map(|&row| fragment(row, depth))
                .collect()
        };
        Held(Home::Registers(steps.iter().map(step).collect()))
    }

    /// Like [`hold`](Self::hold), in LDS of its own, which leaves the registers to a large result. It holds a barrier.
    #[track_caller]
    pub fn park<'k>(&self, runs: &[(Coords, Val<'k>)], thread: Val<'k>) -> Held<'k> {
        let (k, product) = (thread.builder(), &self.product);
        let _blame = k.blame_caller();
        if !self.require_m_side(runs, k) {
            return Held(Home::Registers(Vec::new()));
        }
        let threads = &product.result.threads;
        let reach = |axis: usize| {
            let last = runs
                .iter()
                .map(|(offset, _)| offset[axis])
                .max()
                .unwrap_or(0);
            (last + threads.iter().map(|step| step[axis]).sum::<u32>() + 1).next_power_of_two()
        };
        let writes = SharedAccess {
            threads,
            width: self.run(),
            is_write: true,
        };
        let tile = SharedTile::new(
            k,
            self.arch,
            product.elem,
            [reach(0), reach(1)],
            &[product.reads(0), writes],
        );
        runs.iter()
            .for_each(|&(offset, run)| tile.pointer(threads, thread, offset).store(run));
        k.barrier(Visibility::Lds);
        Held(Home::Shared(tile))
    }

    /// `accumulators + left * transpose(right)`.
    #[track_caller]
    pub fn multiply<'k>(
        &self,
        mut accumulators: Vec<Val<'k>>,
        left: &Held<'k>,
        right: &SharedTile<'k>,
        thread: Val<'k>,
    ) -> Vec<Val<'k>> {
        let product = &self.product;
        let _blame = thread.builder().blame_caller();
        let left: Box<dyn Iterator<Item = Vec<Val<'k>>>> = match &left.0 {
            Home::Registers(steps) => Box::new(steps.iter().cloned()),
            Home::Shared(tile) => Box::new(product.side_fragments(0, tile, thread)),
        };
        for (left, right) in left.zip(product.side_fragments(1, right, thread)) {
            product.accumulate(&mut accumulators, &product.atoms(&[left, right].concat()));
            if self.copy_bit().is_some() {
                // Operands are twice as large here, and reading further ahead would spill.
                pin_schedule(thread.builder(), self.arch);
            }
        }
        accumulators
    }

    /// Requires that the runs are this thread's whole share of an `M x K` result, and no more.
    fn require_m_side(&self, runs: &[(Coords, Val<'_>)], k: &Builder) -> bool {
        let product = &self.product;
        let depth = product.steps.len() as u32 * product.atom.map_or(1, |atom| atom.k);
        let lanes_in_row = 1
            << product
                .result
                .threads
                .iter()
                .filter(|step| step[1] != 0)
                .count();
        let (rows, ty) = (self.rows(), Type::Data(product.elem, self.run()));
        let wanted = rows.len() as u32 * depth / lanes_in_row / self.run();
        let belongs = |&([row, column], run): &(Coords, Val<'_>)| {
            rows.contains(&row) && column < depth && run.ty() == ty
        };
        k.require(runs.len() == wanted as usize && runs.iter().all(belongs), || {
            format!(
                "this product's M side is {wanted} runs of {ty}, in the thread's rows {rows:?} and {depth} columns: \
                 give it the result of a product with the same M and waves, whose N is this one's K"
            )
        })
    }

    /// The bit in which the numbers of lanes differ that hold the same operands, if any do.
    fn copy_bit(&self) -> Option<usize> {
        let [lanes, _] = steps_of(self.product.atom?.a_layout, self.arch.wave_size());
        lanes.iter().position(|&step| step == [0, 0])
    }

    /// Where two lanes share a row of the result but each needs all of an operand's, they swap what they have.
    fn with_copies<'k>(
        &self,
        runs: &[(Coords, Val<'k>)],
        thread: Val<'k>,
    ) -> BTreeMap<Coords, Val<'k>> {
        let Some(bit) = self.copy_bit() else {
            return runs.iter().copied().collect();
        };
        let (is_upper, apart) = (
            (thread & (1 << bit)).ne(0),
            self.product.result.threads[bit][1],
        );
        let swap = |&([row, column], run): &(Coords, Val<'k>)| {
            let own = run.bitcast(rocke_arch::Scalar::I32);
            let words: Vec<_> = (0..own.ty().count())
                .map(|word| own.at(word).shuffle_xor(1 << bit))
                .collect();
            let other = thread.builder().concat(&words);
            let pick = |upper, lower| is_upper.select(upper, lower).bitcast(run.ty().elem());
            [
                ([row, column], pick(other, own)),
                ([row, column + apart], pick(own, other)),
            ]
        };
        runs.iter().flat_map(swap).collect()
    }
}

/// Says why [`RowProduct::new`] cannot take these.
fn check(
    arch: Arch,
    atom: &Atom,
    [m, n, k]: [u32; 3],
    waves: u32,
    transposed: bool,
) -> Result<(), String> {
    const LONGEST_SIDE: u32 = 1024;
    let (grain, most_waves) = (
        RowProduct::GRAIN,
        arch.max_block_threads() / arch.wave_size(),
    );
    if arch.atom(atom.name) != Some(atom) {
        return Err("that atom is another architecture's".into());
    }
    if transposed && !(RowProduct::can_transpose(arch) && atom.a.bytes() == 2) {
        return Err(format!("it cannot read {} from LDS transposed", atom.a));
    }
    if !waves.is_power_of_two() || waves > most_waves || m.max(n).max(k) > LONGEST_SIDE {
        return Err(format!(
            "it takes a power of two of waves up to {most_waves}, and sides up to {LONGEST_SIDE}"
        ));
    }
    if !m.is_power_of_two() || m < waves * atom.n {
        return Err(format!(
            "M must be a power of two, with at least {} rows for each wave",
            atom.n
        ));
    }
    for (name, side, least) in [
        ("N", n, atom.m),
        ("K", k, TileProduct::min_depth(atom, arch.wave_size())),
    ] {
        let multiple = least.max(grain);
        if side < least || !(side.is_power_of_two() || side.is_multiple_of(multiple)) {
            return Err(format!(
                "{name} must be a power of two from {least}, or a multiple of {multiple}"
            ));
        }
    }
    Ok(())
}

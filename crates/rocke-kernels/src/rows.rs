//! Formulas with reductions over rows: sums and maxima, softmax and the norms.
//!
//! A team of threads shares each row. Reductions that do not depend on each other form a stage, and share one
//! exchange. A row that fits stays in registers; a longer one is read again for each stage.

use std::ops::Range;

use rocke_arch::Arch;
use rocke_ir::{Axis, Type, Val};

use crate::access::{Chunk, Tensors, widen};
use crate::class::{Class, Design, Stride, Variant};
use crate::evaluate::Evaluation;
use crate::geometry::Geometry;
use crate::params::{ParamList, Params};
use crate::spec::Spec;
use crate::tile::{Team, reduce_vector};
use crate::{Dispatch, Formula, Machine, Node, ProblemError, ReduceOp, Term};

const THREADS: u32 = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rows {
    /// The axes of a row. Those before them number the rows.
    axes: Range<usize>,
    team: Team,
    width: u32,
    /// Whether a row may not be a whole number of vectors.
    has_tail: bool,
    residence: Residence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Residence {
    /// Each thread holds this many vectors. Unless the fit is exact, the last may be past the end.
    Registers {
        vectors: u32,
        exact: bool,
    },
    Streamed,
}

pub(crate) fn dispatch(
    mut geometry: Geometry,
    formula: Formula,
    row_rank: usize,
    machine: Machine,
) -> Result<Dispatch, ProblemError> {
    let rank = geometry.sizes.len();
    let row_rank_after = geometry.collapse(rank - row_rank..rank).len();
    let first = geometry.collapse(0..rank - row_rank).end;
    let axes = first..first + row_rank_after;
    let (rows, length) = (geometry.extent(0..first), geometry.extent(axes.clone()));

    let design = Rows::choose(&geometry, axes.clone(), machine.arch);
    let workgroups = rows.div_ceil(design.team.count.into());
    let mut class = geometry.class(formula, 0..axes.end, workgroups);
    geometry.classify_vectors(&mut class, axes.clone(), design.width);
    // Even the general kernel must know what is the same along a row, to store it once.
    for (operand, tensor) in class.operands.iter_mut().zip(&geometry.tensors) {
        if tensor.view.strides[axes.clone()].iter().all(|&stride| stride == 0) {
            operand.strides[axes.clone()].fill(Stride::Zero);
        }
    }

    let varying = varying_nodes(&class, axes.clone());
    for (output, node) in class.formula.outputs().iter().enumerate() {
        if length > 1 && varying[node.index()] && class.operands[class.inputs + output].is_fixed(axes.clone())
        {
            return Err(ProblemError(format!(
                "output {output} has one element a row, but its value varies along the row"
            )));
        }
    }
    Ok(Spec::launch(machine.arch, class, Variant::Rows(design), &geometry, workgroups).into())
}

/// For each node, whether its value can change along a row.
fn varying_nodes(class: &Class, axes: Range<usize>) -> Vec<bool> {
    let mut varying = Vec::new();
    for (_, term) in class.formula.terms() {
        varying.push(match term {
            Term::Input(input) => !class.operands[input].is_fixed(axes.clone()),
            Term::Reduce(..) => false,
            _ => term.operands().any(|operand| varying[operand.index()]),
        });
    }
    varying
}

/// The reductions, as `(node, op, operand)`, in groups that depend only on earlier groups.
fn stages(formula: &Formula) -> Vec<Vec<(Node, ReduceOp, Node)>> {
    let (mut stages, mut depths) = (Vec::new(), Vec::<usize>::new());
    for (node, term) in formula.terms() {
        let mut depth = term.operands().map(|operand| depths[operand.index()]).max().unwrap_or(0);
        if let Term::Reduce(op, operand) = term {
            stages.resize_with(stages.len().max(depth + 1), Vec::new);
            stages[depth].push((node, op, operand));
            depth += 1;
        }
        depths.push(depth);
    }
    stages
}

impl Rows {
    fn choose(geometry: &Geometry, axes: Range<usize>, arch: Arch) -> Rows {
        let (length, wave) = (geometry.extent(axes.clone()), arch.wave_size());
        let team = |size: u32| Team {
            size,
            count: if size > wave { 1 } else { THREADS / size },
            interleaved: false,
        };
        let streamed = |team| Rows {
            axes: axes.clone(),
            team,
            width: 1,
            has_tail: false,
            residence: Residence::Streamed,
        };
        if geometry.general || length == 0 {
            return streamed(team(wave));
        }
        let contiguous_along = |axis: usize| {
            let varying = geometry
                .tensors
                .iter()
                .map(|tensor| &tensor.view.strides)
                .filter(|strides| strides[axes.end - 1] != 0);
            varying.filter(|strides| strides[axis] == 1).count()
        };
        if contiguous_along(axes.start - 1) > contiguous_along(axes.end - 1)
            && geometry.sizes[axes.start - 1] >= 16
        {
            // The rows are columns in memory, so neighbouring threads take neighbouring rows.
            let size = (length / 8).clamp(1, 16).next_power_of_two() as u32;
            return streamed(Team { size, count: (THREADS / size).max(wave), interleaved: true });
        }

        // A tail takes one thread for each element, and is not worth its code on a short row.
        let (widest, last) = (geometry.vector_width(), geometry.sizes[axes.end - 1]);
        let takes_tail = axes.len() == 1 && length >= 16 * u64::from(widest);
        let width = if takes_tail { widest } else { widest.min(1 << last.trailing_zeros().min(4)) };
        let vectors = length / u64::from(width);

        let size = match vectors.next_power_of_two().min(4096) as u32 {
            few if few <= wave => few,
            some if some <= 2 * THREADS => some / 2,
            many => (many / 4).max(THREADS),
        };
        let each = vectors.div_ceil(size.into());
        let inputs = geometry.tensors[..geometry.inputs]
            .iter()
            .filter(|input| input.view.strides[axes.end - 1] != 0)
            .count();
        let residence = match each * (inputs as u64 + 2) <= if size > THREADS { 16 } else { 32 } && each <= 4
        {
            true => Residence::Registers { vectors: each as u32, exact: vectors == each * u64::from(size) },
            false => Residence::Streamed,
        };
        Rows { axes, team: team(size), width, has_tail: !length.is_multiple_of(width.into()), residence }
    }
}

impl Design for Rows {
    fn name(&self, class: &Class) -> String {
        format!("rows_{}_{}x{}", class.operands[class.inputs].dtype, self.team.count, self.team.size)
    }

    fn threads(&self, _: Arch) -> u32 {
        self.team.size * self.team.count
    }

    fn sizes(&self, params: &mut ParamList<'_>) {
        let (width, sweep) = (i64::from(self.width), i64::from(self.team.size * self.width));
        let bounds = match self.residence {
            Residence::Registers { vectors, exact } => {
                let full = i64::from(vectors) * sweep;
                Some((if exact { full } else { full - sweep + width }, full + width - 1))
            }
            Residence::Streamed => None,
        };
        let multiple_of = if self.has_tail { 1 } else { self.width };
        params.extent(0..self.axes.start, 1, None);
        params.extent(self.axes.clone(), multiple_of, bounds);
        params.extent(self.axes.end - 1..self.axes.end, multiple_of, None);
        params.divisors(1..self.axes.start);
        params.divisors(self.axes.start + 1..self.axes.end);
    }

    fn build(&self, arch: Arch, params: &Params<'_>) {
        let first_row = params.workgroup() * self.team.count;
        params.if_asked_for(first_row.lt(params.extent(0..self.axes.start)), || {
            let mut row = Row::new(self, arch, params, first_row);
            stages(&params.class.formula).iter().for_each(|stage| row.reduce(stage));
            row.store();
        });
    }
}

/// One thread's part in one row.
struct Row<'a, 'k> {
    design: &'a Rows,
    arch: Arch,
    tensors: Tensors<'a, 'k>,
    thread: Val<'k>,
    member: Val<'k>,
    /// Whether the row exists. A team without one works on the last row, and stores nothing.
    exists: Val<'k>,
    /// The reductions so far.
    known: Evaluation<'a, 'k>,
    /// The chunks that stay in registers.
    held: Vec<Points<'a, 'k>>,
}

/// A chunk of the row, and what has been computed for it.
struct Points<'a, 'k> {
    /// Where there is no such chunk, a copy of another.
    chunk: Chunk<'k>,
    exists: Option<Val<'k>>,
    /// As they are in memory, once loaded.
    inputs: Vec<Option<Val<'k>>>,
    values: Evaluation<'a, 'k>,
}

impl<'k> Points<'_, 'k> {
    fn compute(&mut self, tensors: &Tensors<'_, 'k>, roots: &[Node]) -> Vec<Val<'k>> {
        self.values.compute(roots, |input| {
            let stored = self.inputs[input].unwrap_or_else(|| tensors.load(input, self.chunk));
            widen(stored, tensors.params.class.operands[input].dtype)
        })
    }
}

impl<'a, 'k> Row<'a, 'k> {
    fn new(design: &'a Rows, arch: Arch, params: &'a Params<'k>, first_row: Val<'k>) -> Self {
        let Rows { axes, team, width, has_tail, residence } = design.clone();
        let thread = params.k.thread_id(Axis::X);
        let (place, member) = team.place(thread);
        let (row, rows, member) =
            (first_row + params.index(place), params.extent(0..axes.start), params.index(member));
        let (row, exists) = if team.count == 1 {
            (row, params.k.constant(Type::BOOL, 1))
        } else {
            (row.min(rows - 1), row.lt(rows))
        };
        let origin =
            |tensor| params.advance(tensor, params.tensor(tensor), params.locate(tensor, row, 0..axes.start));
        let origins = (0..params.class.operands.len()).map(origin).collect();
        let tensors = Tensors { params, origins, axes, chunks_wrap: false };
        let mut row = Row {
            design,
            arch,
            tensors,
            thread,
            member,
            exists,
            known: Evaluation::new(params),
            held: Vec::new(),
        };

        let (body_end, length) = row.ends();
        if let Residence::Registers { vectors, exact } = residence {
            for step in 0..vectors {
                let first = (member + step * team.size) * width;
                row.hold(Chunk { first, width }, (!exact && step == vectors - 1).then_some(body_end));
            }
            if has_tail {
                row.hold(Chunk { first: body_end + member, width: 1 }, Some(length));
            }
        }
        row
    }

    /// Where the whole vectors end, and where the row does.
    fn ends(&self) -> (Val<'k>, Val<'k>) {
        let length = self.tensors.params.extent(self.design.axes.clone());
        (if self.design.has_tail { length & -i64::from(self.design.width) } else { length }, length)
    }

    /// Loads a chunk, which may be past `end`, to keep.
    fn hold(&mut self, Chunk { first, width }: Chunk<'k>, end: Option<Val<'k>>) {
        let chunk = Chunk { first: end.map_or(first, |end| first.min(end - width)), width };
        // A load cannot move above a barrier later, so all are started now.
        let inputs = (0..self.tensors.params.class.inputs)
            .map(|input| Some(self.tensors.load(input, chunk)))
            .collect();
        self.held.push(Points { exists: end.map(|end| first.lt(end)), inputs, ..self.visit(chunk) });
    }

    fn visit(&self, chunk: Chunk<'k>) -> Points<'a, 'k> {
        let inputs = vec![None; self.tensors.params.class.inputs];
        Points { chunk, exists: None, inputs, values: self.known.clone() }
    }

    /// Runs `visit` on each chunk that is not held: first the vectors, then the tail. `start` gives the carried
    /// values for a width, and the final ones of each width come back.
    fn stream(
        &self,
        start: impl Fn(u32) -> Vec<Val<'k>>,
        visit: impl Fn(Points<'a, 'k>, &[Val<'k>]) -> Vec<Val<'k>>,
    ) -> Vec<Vec<Val<'k>>> {
        let (design, (body_end, length)) = (self.design, self.ends());
        let spans =
            [(self.member * design.width, body_end, design.width), (body_end + self.member, length, 1)];
        let count =
            if design.residence == Residence::Streamed { 1 + usize::from(design.has_tail) } else { 0 };
        let run = |&(from, to, width): &(Val<'k>, Val<'k>, u32)| {
            let body = |first, carried: &[Val<'k>]| visit(self.visit(Chunk { first, width }), carried);
            self.thread.builder().for_range(from, to, design.team.size * width, &start(width), body)
        };
        spans[..count].iter().map(run).collect()
    }

    fn reduce(&mut self, stage: &[(Node, ReduceOp, Node)]) {
        let (k, tensors, arch) = (self.thread.builder(), &self.tensors, self.arch);
        let operands: Vec<_> = stage.iter().map(|&(_, _, operand)| operand).collect();
        let absorb = |held: &mut Points<'a, 'k>, so_far: Option<&[Val<'k>]>| -> Vec<Val<'k>> {
            let values = held.compute(tensors, &operands);
            let step = |(index, &(_, op, operand)): (usize, &(Node, ReduceOp, Node))| match so_far {
                Some(so_far) if op == ReduceOp::Sum => held.values.add_to(so_far[index], operand),
                Some(so_far) => op.combine(so_far[index], values[index]),
                None => values[index].splat(held.chunk.width),
            };
            stage.iter().enumerate().map(step).collect()
        };

        // Each entry has a vector for every reduction, and says whether they count.
        let identities = |width| {
            stage.iter().map(|(_, op, _)| k.constant(Type::F32.with_count(width), op.identity())).collect()
        };
        let streamed = self.stream(identities, |mut held, so_far| absorb(&mut held, Some(so_far)));
        let mut partials: Vec<_> = streamed.into_iter().map(|vectors| (vectors, None)).collect();
        let only_sums = stage.iter().all(|&(_, op, _)| op == ReduceOp::Sum);
        for held in &mut self.held {
            match (partials.last_mut(), held.exists) {
                (Some((so_far, None)), None) if only_sums => *so_far = absorb(held, Some(so_far)),
                _ => partials.push((absorb(held, None), held.exists)),
            }
        }

        let in_thread = |(index, &(_, op, _)): (usize, &(Node, ReduceOp, Node))| {
            let scalars = partials.iter().map(|(vectors, exists)| {
                let scalar = reduce_vector(arch, op, vectors[index]);
                exists.map_or(scalar, |exists| exists.select(scalar, op.identity()))
            });
            (op, scalars.reduce(|a, b| op.combine(a, b)).expect("a row has chunks or a loop"))
        };
        let totals = self.design.team.reduce(
            arch,
            self.thread,
            &stage.iter().enumerate().map(in_thread).collect::<Vec<_>>(),
        );
        for (&(node, ..), total) in stage.iter().zip(totals) {
            self.known.set(node, total);
            self.held.iter_mut().for_each(|held| held.values.set(node, total));
        }
    }

    fn store(mut self) {
        let (k, class, axes) = (self.thread.builder(), self.tensors.params.class, self.design.axes.clone());
        let varying = varying_nodes(class, axes.clone());
        let outputs = class.outputs().zip(class.formula.outputs().iter().copied());
        let (once, along): (Vec<_>, Vec<_>) = outputs.partition(|&(output, node)| {
            !varying[node.index()] && class.operands[output].is_fixed(axes.clone())
        });
        let write = |held: &mut Points<'a, 'k>, outputs: &[(usize, Node)], tensors: &Tensors<'a, 'k>| {
            let values = held.compute(tensors, &outputs.iter().map(|&(_, node)| node).collect::<Vec<_>>());
            outputs
                .iter()
                .zip(values)
                .for_each(|(&(output, _), value)| tensors.store(output, held.chunk, value));
        };

        k.when(self.exists, || {
            for mut held in std::mem::take(&mut self.held) {
                k.when(held.exists.unwrap_or(k.constant(Type::BOOL, 1)), || {
                    write(&mut held, &along, &self.tensors)
                });
            }
            self.stream(
                |_| Vec::new(),
                |mut held, _| {
                    write(&mut held, &along, &self.tensors);
                    Vec::new()
                },
            );
            k.when(self.member.eq(0), || {
                write(&mut self.visit(Chunk { first: self.member.like(0), width: 1 }), &once, &self.tensors)
            });
        });
    }
}

//! Independent problems in one launch, as the three projections of an attention layer are.
//!
//! Each takes a run of the workgroups. Those that need the same kernel share its code, and differ in their arguments.

use std::collections::BTreeMap;

use rocke_arch::{Arch, Param, ParamKind, Scalar, Signature};
use rocke_ir::{Axis, Val};

use crate::geometry::Geometry;
use crate::params::GRID_ROW;
use crate::spec::{Arguments, Recipe};
use crate::{Arg, Dispatch, Kind, Launch, Machine, Operator, Problem, ProblemError, Spec, Tuning};

/// Problems of which none writes what another reads or writes.
///
/// `Arg::Input` counts through the tensors that each reads, with a GEMM's A and B last, and `Arg::Output` likewise.
#[derive(Clone, Debug, PartialEq)]
pub struct SideBySide(pub Vec<Problem>);

impl Operator for SideBySide {
    fn dispatch_as(&self, machine: Machine, general: bool) -> Result<Dispatch, ProblemError> {
        let parts = match general {
            true => self
                .0
                .iter()
                .map(|problem| problem.dispatch_general(machine))
                .collect(),
            false => self.tiled_alike(machine),
        };
        let (parts, scratch_bytes) = self.renumbered(parts?)?;
        // Joining only some would make a kernel that depends on the sizes, so general ones then take turns.
        let take_turns = general && parts.iter().any(Vec::is_empty);
        let launches = if take_turns {
            parts.concat()
        } else {
            interleaved(parts, machine.arch)
        };
        Ok(Dispatch {
            launches,
            scratch_bytes,
        })
    }
}

impl SideBySide {
    /// Each is tiled for its share of the machine, and so much as one problem of their joint size would be.
    fn tiled_alike(&self, machine: Machine) -> Result<Vec<Dispatch>, ProblemError> {
        let points = |problem: &Problem| {
            problem
                .shape
                .iter()
                .map(|&size| size as f64)
                .product::<f64>()
        };
        let total: f64 = self.0.iter().map(points).sum();
        let share = |problem| {
            let units = f64::from(machine.compute_units) * points(problem) / total;
            Machine {
                compute_units: (units as u32).max(1),
                ..machine
            }
        };
        let mut parts = self
            .0
            .iter()
            .map(|it| it.dispatch(share(it)))
            .collect::<Result<Vec<_>, _>>()?;
        let tiling = |part: &Dispatch| part.launches.first()?.spec.recipe()?.tiling();
        let largest = self
            .0
            .iter()
            .zip(&parts)
            .max_by(|a, b| points(a.0).total_cmp(&points(b.0)));
        if let Some(common) = largest.and_then(|(_, part)| tiling(part)) {
            for (problem, part) in self.0.iter().zip(&mut parts) {
                if tiling(part).is_some_and(|own| own != common)
                    && let Ok(alike) = problem.dispatch_tuned(share(problem), common)
                {
                    *part = alike;
                }
            }
        }

        Ok(parts)
    }

    /// Each problem's launches with the tensors and scratch memory numbered jointly, and the size of that memory.
    fn renumbered(&self, parts: Vec<Dispatch>) -> Result<(Vec<Vec<Launch>>, u64), ProblemError> {
        let (mut inputs, mut outputs, mut scratch, mut renumbered) = (0, 0, 0, Vec::new());
        for (
            problem,
            Dispatch {
                mut launches,
                scratch_bytes,
            },
        ) in self.0.iter().zip(parts)
        {
            let read = match problem.kind {
                Kind::Gemm { .. } => Geometry::of(problem, true, Tuning::default())?.inputs,
                _ => problem.inputs.len(),
            };
            for arg in launches.iter_mut().flat_map(|launch| &mut launch.args) {
                *arg = match *arg {
                    Arg::Input(index) => Arg::Input(inputs + index),
                    Arg::A => Arg::Input(inputs + read - 2),
                    Arg::B => Arg::Input(inputs + read - 1),
                    Arg::Output(index) => Arg::Output(outputs + index),
                    Arg::Scratch(offset) => Arg::Scratch(scratch + offset),
                    number => number,
                };
            }
            (inputs, outputs) = (inputs + read, outputs + problem.outputs.len());
            scratch += scratch_bytes.next_multiple_of(16);
            renumbered.push(launches);
        }
        Ok((renumbered, scratch))
    }
}

/// Every part's first launch, then every part's second, and so on, joined where their workgroups have one shape.
fn interleaved(parts: Vec<Vec<Launch>>, arch: Arch) -> Vec<Launch> {
    let mut launches = Vec::new();
    for stage in 0..parts.iter().map(Vec::len).max().unwrap_or(0) {
        let mut by_block = BTreeMap::<_, Vec<_>>::new();
        for launch in parts.iter().filter_map(|part| part.get(stage)) {
            by_block
                .entry(launch.spec.signature().block)
                .or_default()
                .push(launch);
        }
        launches.extend(by_block.into_values().flat_map(|alike| joined(alike, arch)));
    }
    launches
}

/// One launch for all of these, if they fit a row of the grid.
fn joined(mut launches: Vec<&Launch>, arch: Arch) -> Vec<Launch> {
    let workgroups: u64 = launches
        .iter()
        .map(|it| u64::from(it.grid[0]) * u64::from(it.grid[1]))
        .sum();
    if launches.len() == 1 || workgroups > GRID_ROW {
        return launches.into_iter().cloned().collect();
    }
    let first_alike: Vec<_> = launches.iter().map(|launch| &launch.spec).collect();
    launches.sort_by_key(|launch| first_alike.iter().position(|&spec| *spec == launch.spec));

    let (mut args, mut end) = (Vec::new(), 0);
    for launch in &launches {
        end += launch.grid[0];
        args.extend(launch.args.iter().copied().chain([Arg::I32(end as i32)]));
    }
    let recipe = Joined(launches.iter().map(|launch| launch.spec.clone()).collect());
    vec![Launch {
        spec: Spec::new(arch, recipe),
        grid: [end, 1, 1],
        args,
    }]
}

/// Equal kernels are neighbours. The parameters of each are followed by the workgroup before which it ends.
#[derive(Debug)]
struct Joined(Vec<Spec>);

impl Recipe for Joined {
    fn signature(&self, _: Arch) -> Signature {
        let end = ParamKind::Scalar {
            ty: Scalar::I32,
            multiple_of: 1,
            bounds: Some((0, GRID_ROW as i64)),
        };
        let params = self.0.iter().enumerate().flat_map(|(part, spec)| {
            let own = spec.signature().params.into_iter().chain([Param {
                name: "end".into(),
                kind: end,
            }]);
            own.map(move |Param { name, kind }| Param {
                name: format!("part{part}_{name}"),
                kind,
            })
        });
        let first = self.0[0].signature();
        Signature {
            name: format!("{}_x{}", first.name, self.0.len()),
            params: params.collect(),
            ..first
        }
    }

    fn build(&self, arch: Arch, arguments: &Arguments<'_>) {
        let (k, mut given) = (arguments.k, arguments.all());
        let (workgroup, mut start) = (k.block_id(Axis::X), k.constant(Scalar::I32, 0));
        k.overlay_lds(self.0.chunk_by(Spec::eq), |alike| {
            let (first, params) = (start, alike[0].signature().params);
            // A part's values are its arguments, and then its first workgroup.
            let mut part = || {
                let mut values: Vec<Val<'_>> = given.by_ref().take(params.len() + 1).collect();
                std::mem::swap(&mut start, &mut values[params.len()]);
                values
            };
            let parts: Vec<_> = alike.iter().map(|_| part()).collect();
            k.when(workgroup.ge(first) & workgroup.lt(start), || {
                let later = |earlier: Vec<_>, later: Vec<_>| {
                    let is_later = workgroup.ge(later[params.len()]);
                    later
                        .into_iter()
                        .zip(earlier)
                        .map(|(later, earlier)| is_later.select(later, earlier))
                        .collect()
                };
                let values: Vec<Val<'_>> = parts
                    .into_iter()
                    .reduce(later)
                    .expect("a chunk is not empty");
                let first_workgroup = values.last().copied();
                let values = params
                    .iter()
                    .map(|param| param.name.clone())
                    .zip(values)
                    .collect();
                let recipe = alike[0]
                    .recipe()
                    .expect("a problem's kernels are the library's");
                recipe.build(
                    arch,
                    &Arguments {
                        k,
                        values,
                        first_workgroup,
                    },
                );
            });
        });
    }
}

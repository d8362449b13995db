//! How many threads share a row, and where they keep it.

use std::ops::Range;

use rocke_arch::{Arch, Caps};

use super::{Edges, Kept, LINE_VECTORS, Residence, Rows, stages};
use crate::geometry::{Geometry, Tensor, alignment};
use crate::tile::Team;
use crate::{Formula, Machine, Node, Term};

const THREADS: u32 = 256;
/// What a workgroup leaves of its share of the LDS, for its exchanges and for the driver.
const SPARE_LDS_BYTES: u32 = 2048;

/// The kernel, and among how many teams each row is split.
pub(super) fn choose(
    geometry: &Geometry,
    formula: &Formula,
    axes: Range<usize>,
    machine: Machine,
) -> (Rows, u64) {
    let choice = Choice {
        geometry,
        formula,
        length: geometry.extent(axes.clone()),
        axes,
        machine,
    };
    if geometry.general || choice.length == 0 {
        return (choice.narrow(choice.team(machine.arch.wave_size())), 1);
    }
    if choice.rows_are_columns() {
        let size = (choice.length / 8).clamp(1, 16).next_power_of_two() as u32;
        let team = Team {
            size,
            count: (THREADS / size).max(machine.arch.wave_size()),
            interleaved: true,
        };
        return (choice.narrow(team), choice.parts(team, 1));
    }
    choice.vectorised()
}

struct Choice<'a> {
    geometry: &'a Geometry,
    formula: &'a Formula,
    axes: Range<usize>,
    length: u64,
    machine: Machine,
}

impl Choice<'_> {
    fn arch(&self) -> Arch {
        self.machine.arch
    }

    fn team(&self, size: u32) -> Team {
        Team {
            size,
            count: if size > self.arch().wave_size() {
                1
            } else {
                THREADS / size
            },
            interleaved: false,
        }
    }

    fn streamed(&self, unroll: u32, kept: Option<Kept>) -> Residence {
        Residence::Streamed {
            unroll: self
                .geometry
                .tuning
                .unroll
                .map_or(unroll, |wish| wish.clamp(1, 8)),
            kept,
        }
    }

    fn narrow(&self, team: Team) -> Rows {
        let residence = self.streamed(if team.interleaved { 4 } else { 1 }, None);
        Rows {
            axes: self.axes.clone(),
            team,
            width: 1,
            edges: Edges::None,
            residence,
            split_stage: None,
        }
    }

    /// The tensors that change along a row, with their numbers.
    fn varying(&self) -> impl Iterator<Item = (usize, &Tensor)> + Clone {
        self.geometry
            .tensors
            .iter()
            .enumerate()
            .filter(|(_, tensor)| tensor.view.strides[self.axes.end - 1] != 0)
    }

    /// Whether the rows are columns in memory, so that neighbouring threads should take neighbouring rows.
    fn rows_are_columns(&self) -> bool {
        let contiguous = |axis: usize| {
            self.varying()
                .filter(|(_, tensor)| tensor.view.strides[axis] == 1)
                .count()
        };
        contiguous(self.axes.start - 1) > contiguous(self.axes.end - 1)
            && self.geometry.sizes[self.axes.start - 1] >= 16
    }

    fn vectorised(&self) -> (Rows, u64) {
        // Edges take one thread for each point, and are not worth their code on a short row.
        let (widest, last) = (
            self.geometry.vector_width(),
            self.geometry.sizes[self.axes.end - 1],
        );
        let takes_edges = self.axes.len() == 1 && self.length >= 16 * u64::from(widest);
        let width = if takes_edges {
            widest
        } else {
            widest.min(1 << last.trailing_zeros().min(4))
        };
        let (leader, vectors) = (
            self.leader(width).filter(|_| takes_edges),
            self.length / u64::from(width),
        );
        let has_tail = !self.length.is_multiple_of(width.into());
        let team = |size: u32| {
            let fewest = if leader.is_some() {
                4 * width
            } else if has_tail {
                width
            } else {
                1
            };
            let size = self.geometry.tuning.threads.unwrap_or(size);
            self.team(
                size.clamp(fewest, self.arch().max_block_threads())
                    .next_power_of_two(),
            )
        };
        let rows = |team: Team, residence| {
            // With threads to spare for a longer head, each wave's accesses start on a cache line too.
            let points = if team.size >= 2 * LINE_VECTORS * width {
                LINE_VECTORS * width
            } else {
                width
            };
            let unaligned = if has_tail { Edges::Tail } else { Edges::None };
            let edges = leader.map_or(unaligned, |leader| Edges::HeadAndTail { leader, points });
            Rows {
                axes: self.axes.clone(),
                team,
                width,
                edges,
                residence,
                split_stage: None,
            }
        };

        let parts = self.parts(team(THREADS), width);
        if parts > 1 {
            return (rows(team(THREADS), self.streamed(2, None)), parts);
        }
        let wave = self.arch().wave_size();
        let wide = team(match vectors.next_power_of_two().min(4096) as u32 {
            few if few <= wave => few,
            some if some <= 8 * wave => some / 2,
            many => many / 4,
        });
        let kept = self.in_cluster(width, leader).filter(|_| wide.count == 1);
        // Copies hold no registers while they wait, so more rows overlap in LDS than in large teams' registers.
        let prefers_lds =
            wide.size >= THREADS && kept.as_ref().is_some_and(|(kept, _)| kept.is_copied);
        let design = match (
            self.in_registers(wide, vectors, leader.is_some())
                .filter(|_| !prefers_lds),
            kept,
        ) {
            (Some(registers), _) => rows(wide, registers),
            (None, Some((kept, workgroups))) => {
                let unroll = if kept.is_copied && workgroups > 1 {
                    4
                } else {
                    2
                };
                rows(
                    team((1024 / workgroups).max(THREADS)),
                    self.streamed(unroll, Some(kept)),
                )
            }
            (None, None) => rows(wide, self.streamed(2, None)),
        };
        (design, 1)
    }

    /// The tensor whose alignment the body should follow, where a target has no wide access to unaligned rows.
    /// Loads can be realigned in registers and stores cannot, so an output leads if there is one.
    fn leader(&self, width: u32) -> Option<usize> {
        let last = self.axes.end - 1;
        let wide = self
            .varying()
            .filter(|(_, tensor)| tensor.view.has_aligned_start(width));
        let is_skewed = wide
            .clone()
            .any(|(_, Tensor { view, .. })| alignment(view, 0..last) < view.vector_bytes(width));
        let leader = wide
            .map(|(index, _)| index)
            .min_by_key(|&index| index < self.geometry.inputs);
        let must_align =
            self.geometry.tuning.align_rows || !self.arch().has(Caps::UNALIGNED_ACCESS);
        leader.filter(|_| is_skewed && must_align)
    }

    /// Splitting costs a launch for each stage, so it is for long rows that leave most of the GPU idle.
    fn parts(&self, team: Team, width: u32) -> u64 {
        let workgroups = self
            .geometry
            .extent(0..self.axes.start)
            .div_ceil(team.count.into());
        let (units, rounds) = (
            u64::from(self.machine.compute_units),
            self.length / u64::from(team.size * width),
        );
        let in_one_launch = if self.arch().has(Caps::CLUSTERS) && !self.read_again().is_empty() {
            8
        } else {
            1
        };
        let is_worth_it = if team.interleaved {
            workgroups < 4 * units
        } else {
            2 * in_one_launch * workgroups <= units
        };
        let parts = if is_worth_it && rounds >= 64 {
            (8 * units / workgroups).min(rounds / 4)
        } else {
            1
        };
        self.geometry
            .tuning
            .parts
            .map_or(parts, u64::from)
            .clamp(1, 4096)
    }

    fn in_registers(&self, team: Team, vectors: u64, has_head: bool) -> Option<Residence> {
        let (each, tuning) = (vectors.div_ceil(team.size.into()), self.geometry.tuning);
        let inputs = self
            .varying()
            .filter(|&(index, _)| index < self.geometry.inputs)
            .count() as u64;
        let fits = match tuning.threads {
            Some(_) => each <= 8,
            None => each <= 4 && each * (inputs + 2) <= if team.size > THREADS { 16 } else { 32 },
        };
        let unsure = if has_head {
            2
        } else {
            u32::from(vectors != each * u64::from(team.size))
        };
        (fits && tuning.lds_bytes.is_none()).then_some(Residence::Registers {
            vectors: each as u32,
            unsure,
        })
    }

    /// A cluster's barriers are dear, so it is for a row that one LDS cannot hold, or for too few rows to fill the GPU.
    fn in_cluster(&self, width: u32, leader: Option<usize>) -> Option<(Kept, u32)> {
        if !self.arch().has(Caps::CLUSTERS) {
            return self.in_lds(width, leader, 1);
        }
        let (rows, units) = (
            self.geometry.extent(0..self.axes.start),
            self.machine.compute_units,
        );
        let suits = |&cluster: &u32| {
            let is_short = self.length / u64::from(cluster * width) <= 8 * u64::from(THREADS);
            is_short || 2 * rows * u64::from(cluster) > units.into()
        };
        let fits_one = self
            .in_lds(width, leader, 1)
            .is_some_and(|(kept, _)| !kept.overflows);
        let smaller = [1, 2, 4].into_iter().find(suits).filter(|_| fits_one);
        let cluster = self.geometry.tuning.cluster.or(smaller).unwrap_or(8);
        self.in_lds(width, leader, cluster.clamp(1, 8).next_power_of_two())
    }

    /// Takes the smallest of a few shares of the LDS that holds the row, and gives how many workgroups then overlap.
    fn in_lds(&self, width: u32, leader: Option<usize>, cluster: u32) -> Option<(Kept, u32)> {
        let (inputs, view) = (self.read_again(), |tensor: usize| {
            &self.geometry.tensors[tensor].view
        });
        let point_bytes: u32 = inputs.iter().map(|&input| view(input).dtype.bytes()).sum();
        let share = |workgroups: u32| self.arch().lds_bytes() / workgroups - SPARE_LDS_BYTES;
        let granule = LINE_VECTORS * width;
        let length = self.length.div_ceil((cluster * granule).into()) * u64::from(granule);
        let wanted = self
            .geometry
            .tuning
            .lds_bytes
            .map_or(length * u64::from(point_bytes), u64::from);
        let workgroups = [8, 6, 4, 3, 2]
            .into_iter()
            .find(|&count| wanted <= share(count).into())
            .unwrap_or(1);
        let bytes = self
            .geometry
            .tuning
            .lds_bytes
            .unwrap_or(u32::MAX)
            .min(share(workgroups));
        let points = bytes.checked_div(point_bytes)? / granule * granule;

        let can_be_copied = |&input: &usize| {
            let rows_are_aligned = match leader {
                Some(leader) => view(input).is_in_step(view(leader), width),
                None => alignment(view(input), 0..self.axes.start) == 16,
            };
            rows_are_aligned
                && view(input).has_aligned_start(width)
                && view(input).vector_bytes(width) == 16
        };
        let is_copied = self.arch().has(Caps::ASYNC_COPY)
            && self.axes.len() == 1
            && inputs.iter().all(can_be_copied);
        let kept = Kept {
            inputs,
            points,
            overflows: length > points.into(),
            is_copied,
            cluster,
        };
        // A part of a row must pay for the workgroups that its LDS displaces, and for the registers that fill it.
        let shares = if is_copied || self.geometry.tuning.lds_bytes.is_some() {
            4
        } else {
            1
        };
        (length <= shares * u64::from(points)).then_some((kept, workgroups))
    }

    /// The inputs that more than one pass over the row reads, less those that all rows share, which stay cached.
    fn read_again(&self) -> Vec<usize> {
        let (formula, inputs) = (self.formula, self.geometry.inputs);
        let operands = stages(formula)
            .into_iter()
            .map(|stage| stage.iter().map(|&(.., operand)| operand).collect());
        let passes: Vec<Vec<Node>> = operands.chain([formula.outputs().to_vec()]).collect();
        let mut readers = vec![0; inputs];
        for roots in passes {
            let needed = formula.needed_for(&roots, |node| {
                matches!(formula.term(node), Term::Reduce(..))
            });
            for (node, term) in formula.terms() {
                if let Term::Input(input) = term {
                    readers[input] += u32::from(needed[node.index()]);
                }
            }
        }
        let is_shared = |tensor: &Tensor| {
            tensor.view.strides[..self.axes.start]
                .iter()
                .all(|&stride| stride == 0)
        };
        let kept = self
            .varying()
            .filter(|&(index, tensor)| index < inputs && readers[index] > 1 && !is_shared(tensor));
        kept.map(|(index, _)| index).collect()
    }
}

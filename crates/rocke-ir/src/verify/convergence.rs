//! Finds barriers that only some threads reach, and cross-lane ops that read an inactive lane.
//!
//! Control that is uniform across the workgroup costs nothing more. Under any other, the threads that get through are
//! worked out one by one, as far as their positions settle that:
//!
//! ```text
//! if t < 100             { barrier }     part of a wave: refused
//! if t < 128             { barrier }     whole waves: refused on NVIDIA, and counted on AMD
//! for i in t..320 by 256 { barrier }     whole waves in the last round: the same
//! if t < n               { barrier }     right for some `n`: left to the emulator
//! ```
//!
//! So it refuses only what is wrong whenever it runs.
//!
//! AMD's barriers match by count, which [`barrier_counts`] checks. NVIDIA's `bar.sync` is `barrier.sync.aligned`, which
//! the PTX ISA leaves undefined unless all the workgroup's threads run the same instruction.

use rocke_arch::{Arch, Vendor};

use super::barrier_counts::{self, Passes, UnevenBarrier};
use crate::analysis::{PerThread, Uniformity, UniformityTable};
use crate::{Inst, Kernel, Opcode, Region};

/// The mistakes in a kernel that is otherwise valid.
pub(super) fn check(kernel: &Kernel, arch: Arch) -> Vec<(&Inst, String)> {
    let threads: u32 = kernel.signature.block.iter().product();
    let mut checker = Checker {
        kernel,
        threads: threads as usize,
        wave_size: arch.wave_size() as usize,
        barriers_match_by_count: arch.vendor() == Vendor::Amd,
        uniformity: UniformityTable::new(kernel, arch),
        values: PerThread::new(kernel, arch),
        uneven_barriers: Vec::new(),
        found: Vec::new(),
    };
    let all = vec![true; threads as usize];
    let everyone = Active {
        at_most: all.clone(),
        last_round: all,
        is_exact: true,
        thins_out: false,
        runs: Some(vec![1; threads as usize]),
        is_scaled: false,
        cause: None,
    };
    checker.region(&kernel.body, &everyone);
    // A barrier that splits a wave has no count, so the totals would blame the others.
    if !checker
        .found
        .iter()
        .any(|(inst, _)| inst.op == Opcode::Barrier)
    {
        checker
            .found
            .extend(barrier_counts::check(&checker.uneven_barriers));
    }
    // A helper such as a reduction makes the same mistake many times in one line.
    checker.found.dedup_by_key(|(inst, _)| inst.loc);
    checker.found
}

/// The threads that run a region together.
#[derive(Clone)]
struct Active<'a> {
    /// No other ever does.
    at_most: Vec<bool>,
    /// Those of them that are left in the last round of the loops around it.
    last_round: Vec<bool>,
    /// Whether all these do, if any does.
    is_exact: bool,
    /// Whether they may leave a loop around it in different rounds.
    thins_out: bool,
    /// How often each thread runs it, if that is known.
    runs: Option<Vec<u32>>,
    /// Whether `runs` leaves out a factor that is unknown, but the same for every thread.
    is_scaled: bool,
    /// The innermost branch or loop that leaves some out.
    cause: Option<&'a Inst>,
}

impl<'a> Active<'a> {
    /// Under a condition of which nothing is known but its uniformity. It may well fail in a loop's last round, or
    /// hold only in rounds that some threads do not run.
    fn under_unknown(&self, control: Uniformity) -> Self {
        let is_exact = self.is_exact && !self.thins_out && control == Uniformity::Workgroup;
        Active {
            last_round: self.at_most.clone(),
            is_exact,
            ..self.repeated_unknown_times(control)
        }
    }

    /// With `runs` multiplied by a number of which nothing is known but its uniformity.
    fn repeated_unknown_times(&self, control: Uniformity) -> Self {
        let is_common_factor = !self.thins_out && control == Uniformity::Workgroup;
        Active {
            runs: self.runs.clone().filter(|_| is_common_factor),
            is_scaled: true,
            ..self.clone()
        }
    }

    /// Without the threads that are known to run no `rounds` of a region of `inst`, or not to stay until its last.
    fn narrowed(
        &self,
        inst: &'a Inst,
        rounds: impl Fn(usize) -> i128,
        stays: impl Fn(usize) -> bool,
    ) -> Self {
        let keep = |threads: &[bool], test: &dyn Fn(usize) -> bool| {
            threads
                .iter()
                .enumerate()
                .map(|(thread, &is_active)| is_active && test(thread))
                .collect::<Vec<_>>()
        };
        let last_round = keep(&self.last_round, &stays);
        let cause = if last_round == self.last_round {
            self.cause
        } else {
            Some(inst)
        };
        let at_most = keep(&self.at_most, &|thread| rounds(thread) > 0);
        let multiplied =
            |(thread, &runs): (usize, &u32)| u32::try_from(i128::from(runs) * rounds(thread)).ok();
        let runs = self
            .runs
            .as_ref()
            .and_then(|runs| runs.iter().enumerate().map(multiplied).collect());
        Active {
            at_most,
            last_round,
            runs,
            cause,
            ..*self
        }
    }

    fn reason(&self) -> String {
        match self.cause {
            Some(inst) if inst.op == Opcode::If => format!("because of the branch at {}", inst.loc),
            Some(inst) => format!("in the last round of the loop at {}", inst.loc),
            None => "because the workgroup is not a whole number of waves".to_owned(),
        }
    }
}

struct Checker<'a> {
    kernel: &'a Kernel,
    threads: usize,
    wave_size: usize,
    barriers_match_by_count: bool,
    uniformity: UniformityTable,
    values: PerThread<'a>,
    uneven_barriers: Vec<UnevenBarrier<'a>>,
    found: Vec<(&'a Inst, String)>,
}

impl<'a> Checker<'a> {
    fn region(&mut self, region: &'a Region, active: &Active<'a>) {
        let has_everyone = active.cause.is_none();
        let has_whole_waves = has_everyone && self.threads.is_multiple_of(self.wave_size);
        for inst in self.kernel.insts(region) {
            let mistake = match inst.op {
                Opcode::Barrier if self.barriers_match_by_count => {
                    self.count_barrier(inst, active);
                    if has_everyone {
                        None
                    } else {
                        self.split_wave(active)
                    }
                }
                Opcode::Barrier | Opcode::ClusterBarrier if !has_everyone => {
                    self.aligned_barrier(active)
                }
                op if op.reads_other_lanes() && !has_whole_waves => self.cross_lane(inst, active),
                _ => None,
            };
            self.found.extend(mistake.map(|message| (inst, message)));
            for (side, nested) in inst.regions.iter().enumerate() {
                if self.kernel.holds(nested, Opcode::is_convergent) {
                    let inner = self.entering(inst, side, active);
                    self.region(nested, &inner);
                }
            }
        }
    }

    fn entering(&mut self, inst: &'a Inst, side: usize, outer: &Active<'a>) -> Active<'a> {
        let control = self.uniformity.of_control(inst);
        let known = match inst.op {
            // All run its first round.
            Opcode::Loop => Some(outer.repeated_unknown_times(control)),
            _ if control == Uniformity::Workgroup => None,
            Opcode::If => self.branch(inst, side, outer, control),
            _ => self.counted_loop(inst, outer),
        };
        let mut inner = known.unwrap_or_else(|| outer.under_unknown(control));
        inner.thins_out |= inst.op != Opcode::If && control != Uniformity::Workgroup;
        inner
    }

    fn branch(
        &mut self,
        inst: &'a Inst,
        side: usize,
        outer: &Active<'a>,
        control: Uniformity,
    ) -> Option<Active<'a>> {
        let condition = self.values.of(inst.args[0])?;
        let enters = |thread: usize| condition[thread].is_none_or(|bit| (bit != 0) == (side == 0));
        let outer = if condition.contains(&None) {
            &outer.under_unknown(control)
        } else {
            outer
        };
        Some(outer.narrowed(inst, |thread| enters(thread).into(), enters))
    }

    fn counted_loop(&mut self, inst: &'a Inst, outer: &Active<'a>) -> Option<Active<'a>> {
        let bounds = inst.args[..3]
            .iter()
            .map(|&bound| self.values.of(bound))
            .collect::<Option<Vec<_>>>()?;
        let elem = self.kernel.ty(inst.args[0]).elem();
        let rounds_of = |thread: usize| {
            let bound = |index: usize| Some(i128::from(elem.sign_extend(bounds[index][thread]?)));
            let step = bound(2).filter(|&step| step > 0)?;
            Some(((bound(1)? - bound(0)?).max(0) + step - 1) / step)
        };
        let rounds = (0..self.threads)
            .map(rounds_of)
            .collect::<Option<Vec<_>>>()?;
        let most = rounds
            .iter()
            .zip(&outer.last_round)
            .filter(|&(_, &is_active)| is_active)
            .map(|(&count, _)| count)
            .max();
        Some(outer.narrowed(
            inst,
            |thread| rounds[thread],
            |thread| rounds[thread] == most.unwrap_or(0).max(1),
        ))
    }

    fn count_barrier(&mut self, inst: &'a Inst, active: &Active<'a>) {
        if active.cause.is_none() && active.runs.is_some() {
            return;
        }
        let passes = active
            .at_most
            .chunks(self.wave_size)
            .enumerate()
            .map(|(wave, lanes)| match &active.runs {
                Some(runs) => Passes::Exactly(runs[wave * self.wave_size]),
                None if lanes.contains(&true) => Passes::Unknown,
                None => Passes::Exactly(0),
            });
        self.uneven_barriers.push(UnevenBarrier {
            inst,
            passes: passes.collect(),
            is_scaled: active.is_scaled,
            reason: active.reason(),
        });
    }

    /// The mistake in a barrier that some lanes of a wave reach without the others.
    fn split_wave(&self, active: &Active<'a>) -> Option<String> {
        let runs = active
            .runs
            .clone()
            .unwrap_or_else(|| active.at_most.iter().map(|&may| may.into()).collect());
        let mut splits = runs
            .chunks(self.wave_size)
            .enumerate()
            .filter_map(|(wave, lanes)| {
                let most = lanes.iter().max().filter(|&&most| most > 0)?;
                let reached = lanes.iter().filter(|&runs| runs == most).count();
                Some((reached < lanes.len()).then_some((wave, reached, lanes.len())))
            });
        let (wave, reached, lanes) = if active.is_exact {
            splits.find_map(|split| split)?
        } else {
            // It is not known which of these waves reach it, so it must split each.
            *splits.collect::<Option<Vec<_>>>()?.first()?
        };
        Some(format!(
            "this barrier is divergent: at most {reached} of the {lanes} lanes of wave {wave} reach it, {}\n\
             help: make every thread reach it, and put only the work under the condition",
            active.reason()
        ))
    }

    /// The mistake in a barrier that the whole workgroup must reach together.
    fn aligned_barrier(&self, active: &Active<'a>) -> Option<String> {
        let count = |threads: &[bool]| threads.iter().filter(|&&is_active| is_active).count();
        let partial = [&active.last_round, &active.at_most].map(|threads| count(threads));
        let reached = partial
            .into_iter()
            .find(|reached| (1..self.threads).contains(reached))?;
        Some(format!(
            "this barrier is divergent: at most {reached} of the workgroup's {} threads reach it, {}\n\
             help: make every thread reach it, and put only the work under the condition",
            self.threads,
            active.reason()
        ))
    }

    fn cross_lane(&mut self, inst: &Inst, active: &Active<'a>) -> Option<String> {
        let named = if inst.op == Opcode::Shuffle {
            Some(self.values.of(inst.args[1])?)
        } else {
            None
        };
        let reads_of = |threads| self.inactive_reads(inst, named.as_deref(), threads);
        let reads = reads_of(&active.at_most);
        let (thread, lane) = if active.is_exact {
            reads
                .into_iter()
                .chain(reads_of(&active.last_round))
                .flatten()
                .next()?
        } else {
            // It is not known which of these threads run it, so it must be wrong for each.
            *reads.into_iter().collect::<Option<Vec<_>>>()?.first()?
        };
        Some(format!(
            "thread {thread} reads lane {lane} of its wave, which is inactive {}\n\
             help: make the whole wave run this, with a neutral value in the lanes that have no data",
            active.reason()
        ))
    }

    /// For each active thread: its number and an inactive lane that it is known to read, if there is one.
    fn inactive_reads(
        &self,
        inst: &Inst,
        named: Option<&[Option<u64>]>,
        threads: &[bool],
    ) -> Vec<Option<(usize, usize)>> {
        let mut reads = Vec::new();
        for (wave, lanes) in threads.chunks(self.wave_size).enumerate() {
            let is_inactive = |lane: &usize| lanes.get(*lane) != Some(&true);
            let first_inactive = (0..self.wave_size).find(is_inactive);
            for lane in (0..lanes.len()).filter(|&lane| lanes[lane]) {
                let thread = wave * self.wave_size + lane;
                let source = match (inst.op, named) {
                    (_, Some(named)) => {
                        named[thread].map(|source| source as usize % self.wave_size)
                    }
                    (Opcode::ShuffleXor, _) => Some(lane ^ inst.imms[0] as usize),
                    _ => first_inactive,
                };
                reads.push(source.filter(is_inactive).map(|source| (thread, source)));
            }
        }
        reads
    }
}

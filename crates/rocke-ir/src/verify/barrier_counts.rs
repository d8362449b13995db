//! Finds barriers that make the waves of an AMD workgroup pass different numbers of barriers in all.
//!
//! `s_barrier` counts the waves that arrive, wherever each is in the code. So only the totals must agree:
//!
//! ```text
//!                                  waves 0-3    waves 4-7
//! if wave >= 4  { barrier }            0            1
//! for i in 0..n { barrier }            n            n
//! if wave < 4   { barrier }            1            0
//! ```
//!
//! For each pair of waves, add up the least lead that each barrier gives one over the other. A barrier is refused if,
//! whenever it runs, it gives a lead that all the others cannot make up.

use crate::Inst;

/// Stands for a count without a bound. No sum of real counts comes near it.
const UNBOUNDED: i128 = 1 << 80;

/// How often a wave passes one barrier.
#[derive(Clone, Copy)]
pub(super) enum Passes {
    Exactly(u32),
    Unknown,
}

impl Passes {
    fn least(self) -> i128 {
        match self {
            Passes::Exactly(count) => count.into(),
            Passes::Unknown => 0,
        }
    }

    fn most(self) -> i128 {
        match self {
            Passes::Exactly(count) => count.into(),
            Passes::Unknown => UNBOUNDED,
        }
    }
}

/// A barrier that some waves may pass more often than others.
pub(super) struct UnevenBarrier<'a> {
    pub inst: &'a Inst,
    /// One for each wave.
    pub passes: Vec<Passes>,
    /// Whether all these are multiplied by one unknown number, which may be zero.
    pub is_scaled: bool,
    /// The branch or loop that leaves some waves out, in words.
    pub reason: String,
}

impl UnevenBarrier<'_> {
    /// A lower bound on how much more often `wave` passes it than `other`.
    fn least_lead(&self, wave: usize, other: usize) -> i128 {
        let lead = self.passes[wave].least() - self.passes[other].most();
        match self.is_scaled {
            true if lead < 0 => -UNBOUNDED,
            true => 0,
            false => lead,
        }
    }

    /// A wave that is sure to end behind `wave` if `wave` passes this barrier, given the total leads of `wave`.
    fn leaves_behind(&self, wave: usize, total_leads: &[i128]) -> Option<usize> {
        (0..self.passes.len()).find(|&other| {
            let lead_here = self.passes[wave].least().max(1) - self.passes[other].most();
            let lead_elsewhere = total_leads[other] - self.least_lead(wave, other);
            lead_here > 0 && lead_here + lead_elsewhere > 0
        })
    }
}

/// The mistakes among all of a kernel's uneven barriers.
pub(super) fn check<'a>(barriers: &[UnevenBarrier<'a>]) -> Vec<(&'a Inst, String)> {
    let waves = 0..barriers.first().map_or(0, |barrier| barrier.passes.len());
    let total_lead = |wave, other| {
        barriers
            .iter()
            .map(|barrier| barrier.least_lead(wave, other))
            .sum()
    };
    let total_leads: Vec<Vec<i128>> = waves
        .clone()
        .map(|wave| waves.clone().map(|other| total_lead(wave, other)).collect())
        .collect();

    let mistake = |barrier: &UnevenBarrier<'a>| {
        let pair = |wave: usize| Some((wave, barrier.leaves_behind(wave, &total_leads[wave])?));
        let mut visitors = waves
            .clone()
            .filter(|&wave| barrier.passes[wave].most() > 0);
        let (wave, other) = if barrier
            .passes
            .iter()
            .any(|passes| matches!(passes, Passes::Unknown))
        {
            // It is not known which of these waves pass it, so it must be wrong for each.
            *visitors.map(pair).collect::<Option<Vec<_>>>()?.first()?
        } else {
            visitors.find_map(pair)?
        };
        let message = format!(
            "this barrier is divergent: wave {wave} reaches it without wave {other} {}, and no other barrier makes up \
             for that\n\
             help: make every wave pass as many barriers in all, and put only the work under the condition",
            barrier.reason
        );
        Some((barrier.inst, message))
    };
    barriers.iter().filter_map(mistake).collect()
}

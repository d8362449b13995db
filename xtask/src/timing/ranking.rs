//! Asks whether the model ranks kernels as the GPU did.
//!
//! Each GEMM row is the winner of aiter's tuning for its shape. Its *siblings* are the code objects beside it that differ in their
//! tile or their pipeline and could have run that shape, each with the winner's split of K if it can split.

use rayon::prelude::*;
use rocke_aiter::{Aiter, Gemm, Listed, Problem, tile};

use super::cases::Case;

/// The winner counts as found if its estimate is at most this many times the best.
const NEAR: f64 = 1.1;

pub fn run(aiter: &Aiter, cases: &[Case], prints_each: bool) -> anyhow::Result<()> {
    let gemms = Vec::from_iter(cases.iter().filter_map(|case| match case.problem {
        Problem::Gemm(gemm) => Some((case, gemm)),
        _ => None,
    }));
    let is_near = |&(winner, gemm): &(&Case, Gemm)| {
        let estimate = |case: &Case| anyhow::Ok(case.sample(aiter)?.seconds(&case.gpu) * 1e6);
        let own = estimate(winner)?;
        let (mut best, siblings) = ((own, winner.clone()), siblings(aiter, winner, gemm)?);
        for sibling in &siblings {
            let microseconds = estimate(sibling)?;
            if microseconds < best.0 {
                best = (microseconds, sibling.clone());
            }
        }
        if prints_each {
            println!(
                "{}, {}: {} at {own:.1} µs; of {} siblings, {} at {:.1} µs",
                winner.gpu.name,
                winner.problem,
                winner.object_name(),
                siblings.len(),
                best.1.object_name(),
                best.0
            );
        }
        Ok((!siblings.is_empty()).then_some(own <= NEAR * best.0))
    };
    let outcomes: Vec<_> = gemms
        .par_iter()
        .map(is_near)
        .collect::<anyhow::Result<_>>()?;
    let outcomes = Vec::from_iter(outcomes.into_iter().flatten());
    let near = outcomes.iter().filter(|&&it| it).count();
    println!(
        "for {near} of {} shapes ({:.0}%), aiter's winner is within {:.0}% of the model's best sibling",
        outcomes.len(),
        100.0 * near as f64 / outcomes.len() as f64,
        100.0 * (NEAR - 1.0)
    );
    Ok(())
}

fn siblings(aiter: &Aiter, winner: &Case, gemm: Gemm) -> anyhow::Result<Vec<Case>> {
    let folder = winner.object.rsplit_once('/').map_or("", |it| it.0);

    // These take their weights in another layout, or add up their splits in another way.
    let kind = |name: &str| ["_BpreShuffle", "shuffle", "clean"].map(|part| name.contains(part));
    let mut siblings = Vec::new();
    for Listed { co_name, splits } in aiter.listed(folder)? {
        // Only the MXFP4 kernels take a partial tile of columns.
        let fits = tile(&co_name).is_some_and(|(_, columns)| {
            co_name.starts_with("f4gemm") || gemm.n.is_multiple_of(columns)
        });
        if !winner.object.ends_with(&co_name)
            && fits
            && kind(&co_name) == kind(winner.object_name())
        {
            let split_k = if splits == 0 { 1 } else { gemm.split_k };
            siblings.push(Case {
                object: format!("{folder}/{co_name}"),
                problem: Problem::Gemm(Gemm { split_k, ..gemm }),
                ..winner.clone()
            });
        }
    }
    siblings.sort_by(|a, b| a.object.cmp(&b.object));
    Ok(siblings)
}

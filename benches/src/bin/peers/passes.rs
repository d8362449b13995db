//! Where LLVM's own time goes.

use std::collections::BTreeMap;

use rocke::runtime::Compiler;

use crate::compile::lowered;
use crate::report::table;
use crate::{Options, child};

/// How many passes get a row of their own.
const LISTED: usize = 12;

pub fn split(options: &Options, llvm: &Compiler) -> anyhow::Result<()> {
    let (target, count) = (options.arch[0], options.cases().count());
    let mut shares: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for (column, case) in options.cases().enumerate() {
        let ir = lowered(case, target, llvm)?;
        for _ in 0..options.repeats {
            let mut command = child::command("passes", &ir)?;
            command
                .arg(llvm.backend(target)?.path())
                .arg(target.arch().name());
            for (pass, percent) in
                passes_in(&String::from_utf8(child::output(&mut command)?.stderr)?)
            {
                shares.entry(pass.into()).or_insert(vec![0.0; count])[column] +=
                    percent / f64::from(options.repeats);
            }
        }
    }
    anyhow::ensure!(shares.len() > LISTED, "LLVM did not report on its passes");

    let mut rows: Vec<_> = shares.into_iter().collect();
    rows.sort_by(|(_, a), (_, b)| b.iter().sum::<f64>().total_cmp(&a.iter().sum()));
    let rest = (0..count).map(|column| {
        100.0
            - rows[..LISTED]
                .iter()
                .map(|(_, row)| row[column])
                .sum::<f64>()
    });
    let rest = (format!("The other {}", rows.len() - LISTED), rest.collect());
    let columns: Vec<_> = ["Pass"]
        .into_iter()
        .chain(options.cases().map(|case| case.name))
        .collect();
    table(
        &format!("LLVM's passes on {target}, as shares of their time"),
        &columns,
    );
    for (pass, row) in rows[..LISTED].iter().chain([&rest]) {
        println!(
            "| {pass} |{}",
            row.iter()
                .map(|percent| format!(" {percent:.0}% |"))
                .collect::<String>()
        );
    }
    Ok(())
}

/// Each run of a pass in the report of `-time-passes`, with its share of the processor's time.
fn passes_in(report: &str) -> impl Iterator<Item = (&str, f64)> {
    let lines = report
        .lines()
        .skip_while(|line| !line.contains("Pass execution timing report"));
    // The last two columns are the sum of user and system time, and the wall time.
    let runs = lines.filter_map(|line| {
        let mut cells = line.rsplit("%)");
        let (name, percent) = (
            cells.next()?.trim(),
            cells.nth(1)?.rsplit('(').next()?.trim().parse().ok()?,
        );
        Some((
            name.split_once(" #").map_or(name, |(name, _)| name),
            percent,
        ))
    });
    runs.take_while(|&(name, _)| name != "Total")
}

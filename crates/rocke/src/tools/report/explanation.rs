//! What `rocke explain` says.

use std::collections::{HashMap, HashSet};
use std::fmt;

use rocke_arch::Target;
use rocke_fusion::{Fusion, Plan, Region, Schedule, Sizes, Step};
use serde_json::{Value, json};

use super::Report;
use super::layout::{bytes, counted};
use crate::{Result, SizedGraph};

/// How a graph is fused, and why each boundary is there.
#[derive(Debug)]
pub struct Explanation<'a> {
    schedule: &'a Schedule,
    sizes: Sizes,
    assumed: Vec<String>,
    target: Target,
    plan: Plan,
    unfused: Schedule,
}

fn work(region: &Region) -> String {
    if region.ops.is_empty() {
        "copy".into()
    } else {
        region.ops.join(", ")
    }
}

impl<'a> Explanation<'a> {
    /// Plans the graph for `target`. If a size is a stand-in, these are its general kernels.
    pub fn new(graph: &'a SizedGraph, target: Target) -> Result<Self> {
        let schedule = &graph.schedule;
        let plan = graph.plan(target.arch().into(), !graph.assumed.is_empty())?;
        Ok(Self {
            schedule,
            sizes: graph.sizes.clone(),
            assumed: graph.assumed.clone(),
            target,
            plan,
            unfused: schedule.graph().schedule(Fusion::Off),
        })
    }

    /// The plan in Graphviz's language.
    pub fn dot(&self) -> impl fmt::Display {
        fmt::from_fn(|out| self.draw(out))
    }

    fn region(&self, step: &Step) -> &Region {
        &self.schedule.regions()[step.region]
    }

    /// The input's name, the output's, and whether they may share a buffer.
    fn updates(&self) -> impl Iterator<Item = (&str, &str, bool)> {
        let graph = self.schedule.graph();
        self.schedule.updates().iter().filter_map(|update| {
            Some((
                graph.inputs().nth(update.input)?.0,
                graph.outputs().nth(update.output)?.0,
                update.may_share,
            ))
        })
    }

    /// Every name is an identifier, so none needs escaping.
    fn draw(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schedule = self.schedule;
        writeln!(out, "digraph \"{}\" {{", schedule.graph().name())?;
        // The nodes that write each tensor. Its parts can come from several.
        let mut writers: HashMap<&str, Vec<String>> = HashMap::new();
        for (name, ty) in schedule.graph().inputs() {
            writeln!(out, "    in_{name} [label=\"{name}\\n{ty}\"];")?;
            writers.insert(name, vec![format!("in_{name}")]);
        }
        // An output may have an input's name, and takes it over when it is first written.
        let mut written = HashSet::new();
        for (input, output, _) in self.updates() {
            writers.insert(output, vec![format!("in_{input}")]);
            written.insert(output);
        }
        for (index, region) in schedule.regions().iter().enumerate() {
            writeln!(
                out,
                "    region_{index} [shape=box, label=\"{}\\n{}\"];",
                region.kind(),
                work(region)
            )?;
            for name in &region.reads {
                for writer in &writers[name.as_str()] {
                    writeln!(out, "    {writer} -> region_{index} [label=\"{name}\"];")?;
                }
            }
            for name in &region.writes {
                if written.insert(name) {
                    writers.remove(name.as_str());
                }
                writers
                    .entry(name)
                    .or_default()
                    .push(format!("region_{index}"));
            }
        }
        for (name, ty) in schedule.graph().outputs() {
            writeln!(
                out,
                "    out_{name} [label=\"{name}\\n{ty}\", peripheries=2];"
            )?;
            writers[name]
                .iter()
                .try_for_each(|writer| writeln!(out, "    {writer} -> out_{name};"))?;
        }
        writeln!(out, "}}")
    }
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schedule = self.schedule;
        let sizes = &self.sizes;
        let bound: String = sizes
            .iter()
            .map(|(name, value)| format!(", {name} = {value}"))
            .collect();
        let launches = counted(self.plan.steps.len(), "launch", "launches");
        writeln!(
            out,
            "{} on {}{bound}: {launches}",
            schedule.graph().name(),
            self.target
        )?;

        for (number, steps) in (1..).zip(self.plan.steps.chunk_by(|a, b| a.region == b.region)) {
            let region = self.region(&steps[0]);
            let shape: Vec<_> = region.shape().iter().map(ToString::to_string).collect();
            writeln!(
                out,
                "\n{number}. {} over [{}]: {}",
                region.kind(),
                shape.join(", "),
                work(region)
            )?;
            writeln!(out, "   reads    {}", region.reads.join(", "))?;
            writeln!(out, "   writes   {}", region.writes.join(", "))?;
            writeln!(
                out,
                "   moves    {}",
                bytes(schedule.bytes_moved(region, sizes))
            )?;
            for Step { spec, grid, .. } in steps {
                writeln!(
                    out,
                    "   launch   {}, grid {grid:?}, block {:?}",
                    spec.name(),
                    spec.signature().block
                )?;
            }
            if number > 1 {
                writeln!(out, "   because  {}", region.reason())?;
            }
        }
        for (input, output, may_share) in self.updates() {
            let unless = if may_share {
                ", unless one buffer is given for both"
            } else {
                ""
            };
            writeln!(
                out,
                "\nThe output `{output}` starts as a copy of the input `{input}`{unless}."
            )?;
        }
        let [fused, unfused] =
            [schedule, &self.unfused].map(|it| bytes(it.total_bytes_moved(sizes)));
        writeln!(out, "\nworkspace    {}", bytes(self.plan.workspace_bytes))?;
        let regions = counted(self.unfused.regions().len(), "kernel", "kernels");
        writeln!(
            out,
            "bytes moved  {fused}, against {unfused} in {regions} unfused"
        )
    }
}

impl Report for Explanation<'_> {
    fn json(&self) -> Value {
        let Self {
            schedule,
            sizes,
            assumed,
            ..
        } = self;
        let update = |(input, output, may_share)| json!({ "input": input, "output": output, "may_share": may_share });
        let kernel = |step: &Step| {
            let region = self.region(step);
            json!({
                "name": step.spec.name(),
                "specification": step.spec.to_string(),
                "grid": step.grid,
                "block": step.spec.signature().block,
                "region": step.region,
                "kind": region.kind(),
                "ops": region.ops,
                "reads": region.reads,
                "writes": region.writes,
                "reason": region.reason(),
                "region_bytes_moved": schedule.bytes_moved(region, sizes),
            })
        };
        json!({
            "graph": schedule.graph().name(),
            "arch": self.target.to_string(),
            "sizes": sizes,
            "assumed_sizes": assumed,
            "kernels": self.plan.steps.iter().map(kernel).collect::<Vec<_>>(),
            "updates": self.updates().map(update).collect::<Vec<_>>(),
            "workspace_bytes": self.plan.workspace_bytes,
            "bytes_moved": schedule.total_bytes_moved(sizes),
            "unfused": { "regions": self.unfused.regions().len(), "bytes_moved": self.unfused.total_bytes_moved(sizes) },
        })
    }
}

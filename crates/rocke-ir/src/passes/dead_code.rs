//! Which instructions and carried values a kernel's effects depend on.

use cranelift_entity::SecondaryMap;

use crate::kernel::InstId;
use crate::{Effect, Kernel, Opcode, Value};

#[derive(Default)]
pub(super) struct Liveness {
    values: SecondaryMap<Value, bool>,
    insts: SecondaryMap<InstId, bool>,
}

#[derive(Clone, Copy)]
enum Item {
    Value(Value),
    Inst(InstId),
}

impl Liveness {
    pub fn of(kernel: &Kernel) -> Liveness {
        let mut parents = SecondaryMap::new();
        // For a carried value, as a parameter or as a result: its instruction and its place among the results.
        let mut carriers = SecondaryMap::new();
        let mut pending: Vec<_> = kernel.body.params.iter().map(|&param| Item::Value(param)).collect();
        for (id, inst) in &kernel.insts {
            for region in &inst.regions {
                region.insts.iter().for_each(|&child| parents[child] = Some(id));
                for carried in [&inst.results[..], tail(&region.params, inst.results.len())] {
                    carried
                        .iter()
                        .enumerate()
                        .for_each(|(index, &value)| carriers[value] = Some((id, index)));
                }
            }
            // A `loop` may be spinning on memory, which is an effect of its own.
            if inst.op.info().effect == Effect::Visible || inst.op == Opcode::Loop {
                pending.push(Item::Inst(id));
            }
        }

        let mut live = Liveness::default();
        while let Some(item) = pending.pop() {
            match item {
                Item::Value(value) if !std::mem::replace(&mut live.values[value], true) => {
                    pending.extend(kernel.values[value].def.map(Item::Inst));
                    if let Some((id, index)) = carriers[value] {
                        let inst = &kernel.insts[id];
                        let lists =
                            inst.regions.iter().flat_map(|region| [&region.params[..], &region.yields]);
                        let lists = lists
                            .chain([&inst.results[..]])
                            .chain((inst.op != Opcode::If).then_some(&inst.args[..]));
                        pending.extend(
                            lists
                                .filter_map(|list| tail(list, inst.results.len()).get(index))
                                .map(|&v| Item::Value(v)),
                        );
                    }
                }
                Item::Inst(id) if !std::mem::replace(&mut live.insts[id], true) => {
                    let inst = &kernel.insts[id];
                    pending.extend(parents[id].map(Item::Inst));
                    let needed = match inst.op {
                        Opcode::For => &[&inst.args[..3], &inst.regions[0].params[..1]].concat(),
                        Opcode::Loop => &inst.regions[0].yields[..1],
                        Opcode::If => &inst.args[..],
                        _ => &[&inst.args[..], &inst.results].concat()[..],
                    };
                    pending.extend(needed.iter().map(|&value| Item::Value(value)));
                }
                _ => {}
            }
        }
        live
    }

    pub fn has_value(&self, value: Value) -> bool {
        self.values[value]
    }

    pub fn has_inst(&self, inst: InstId) -> bool {
        self.insts[inst]
    }
}

/// The last `len` values, or all where there are fewer.
fn tail(values: &[Value], len: usize) -> &[Value] {
    &values[values.len().saturating_sub(len)..]
}

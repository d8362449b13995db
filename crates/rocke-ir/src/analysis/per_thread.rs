//! What a value is in each thread of a workgroup, where that follows from the threads' positions and constants alone.

use std::rc::Rc;

use rocke_arch::{Arch, Scalar};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::passes::evaluate::evaluate;
use crate::{Inst, Kernel, Opcode, Type, Value};

/// How many instructions are looked at for one kernel. It bounds both the time and the depth of the recursion.
const PATIENCE: u32 = 256;

/// A scalar's bits in each thread, in the order in which threads fill waves.
pub(crate) type Column = Rc<[Option<u64>]>;

/// Evaluates values on demand, each once.
pub(crate) struct PerThread<'a> {
    kernel: &'a Kernel,
    wave_size: u32,
    known: FxHashMap<Value, Option<Column>>,
    patience: u32,
}

impl<'a> PerThread<'a> {
    /// The kernel's scopes and types must be valid.
    pub fn new(kernel: &'a Kernel, arch: Arch) -> Self {
        PerThread {
            kernel,
            wave_size: arch.wave_size(),
            known: FxHashMap::default(),
            patience: PATIENCE,
        }
    }

    /// Nothing, if it is known in no thread.
    pub fn of(&mut self, value: Value) -> Option<Column> {
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        self.patience = self.patience.checked_sub(1)?;
        let column = match (self.kernel.def(value), self.kernel.ty(value)) {
            (Some(inst), Type::Data(elem, 1)) => self.compute(inst, elem),
            _ => None,
        };
        self.known.insert(value, column.clone());
        column
    }

    fn compute(&mut self, inst: &Inst, elem: Scalar) -> Option<Column> {
        let block = self.kernel.signature.block;
        let threads = 0..block.iter().product::<u32>();
        Some(match inst.op {
            Opcode::Const => threads.map(|_| Some(inst.imms[0])).collect(),
            Opcode::LaneId => threads
                .map(|thread| Some((thread % self.wave_size).into()))
                .collect(),
            Opcode::ThreadId => {
                let axis = inst.imms[0] as usize;
                let stride: u32 = block[..axis].iter().product();
                threads
                    .map(|thread| Some((thread / stride % block[axis]).into()))
                    .collect()
            }
            // One side can settle these alone.
            Opcode::And | Opcode::Or if elem == Scalar::Bool => {
                let decisive = Some(u64::from(inst.op == Opcode::Or));
                let sides = [self.of(inst.args[0]), self.of(inst.args[1])];
                let at = |thread: u32| match sides
                    .each_ref()
                    .map(|side| side.as_ref()?[thread as usize])
                {
                    [a, b] if a == decisive || b == decisive => decisive,
                    [a, b] => a.and(b),
                };
                threads.map(at).collect()
            }
            op if op.info().rule.is_elementwise() => {
                let operands = inst
                    .args
                    .iter()
                    .map(|&arg| self.of(arg))
                    .collect::<Option<Vec<_>>>()?;
                let from = self.kernel.ty(inst.args[0]).elem();
                let at = |thread: u32| {
                    let bits: SmallVec<[u64; 3]> = operands
                        .iter()
                        .map(|operand| operand[thread as usize])
                        .collect::<Option<_>>()?;
                    match op {
                        Opcode::Select => Some(if bits[0] != 0 { bits[1] } else { bits[2] }),
                        // The passes expand these before they fold, so `evaluate` does not know them.
                        Opcode::Convert | Opcode::ConvertUnsigned
                            if [from, elem].contains(&Scalar::Bool) =>
                        {
                            (!from.is_float() && !elem.is_float()).then(|| u64::from(bits[0] != 0))
                        }
                        _ => evaluate(op, &inst.imms, &bits, from, elem)
                            .map(|bits| elem.truncate(bits)),
                    }
                };
                threads.map(at).collect()
            }
            _ => return None,
        })
    }
}

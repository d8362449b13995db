//! The middle end. Each pass copies the kernel through a fresh [`Builder`], so ids always follow the order of the code.

mod evaluate;
mod expand;
pub(crate) mod fold;
mod fp8;
mod liveness;

use std::borrow::Cow;

use cranelift_entity::SecondaryMap;

use self::liveness::Liveness;
use crate::{Builder, Inst, Opcode, Region, Val, Value, Verified};

impl Verified {
    /// Expands composite ops, folds constants and identities, merges equal computations, hoists what loops do not
    /// change, and drops what nothing needs.
    pub fn optimize(&self) -> Verified {
        self.copy(true, None).without_dead_code()
    }

    /// The kernel with only the ops that a back end prints directly: see [`Opcode::is_composite`].
    pub fn expanded(&self) -> Cow<'_, Verified> {
        let is_composite = |inst| expand::applies(&self.kernel, self.arch, inst);
        if self.kernel.walk().any(is_composite) {
            Cow::Owned(self.copy(false, None))
        } else {
            Cow::Borrowed(self)
        }
    }

    fn without_dead_code(&self) -> Verified {
        self.copy(false, Some(&Liveness::of(&self.kernel)))
    }

    fn copy(&self, simplify: bool, liveness: Option<&Liveness>) -> Verified {
        let (old, builder) = (&self.kernel, Builder::rebuilding(&self.kernel, simplify));
        let mut copier =
            Copier { source: self, builder: &builder, liveness, simplify, copies: SecondaryMap::new() };
        for (&value, param) in old.body.params.iter().zip(&old.signature.params) {
            copier.copies[value] = Some(builder.param(&param.name, param.kind));
        }
        copier.inline(&old.body);
        Verified { kernel: builder.finish(), arch: self.arch }
    }
}

struct Copier<'k> {
    source: &'k Verified,
    builder: &'k Builder,
    liveness: Option<&'k Liveness>,
    simplify: bool,
    copies: SecondaryMap<Value, Option<Val<'k>>>,
}

impl<'k> Copier<'k> {
    fn is_live(&self, value: Value) -> bool {
        self.liveness.is_none_or(|liveness| liveness.has_value(value))
    }

    /// The copies of `values`, but for those that only feed a dead carried value of `owner`.
    fn passed(&self, values: &[Value], owner: &Inst) -> Vec<Val<'k>> {
        // Control operands come first, and then one value for each result.
        let controls = values.len().saturating_sub(owner.results.len());
        let is_kept = |index: usize| index < controls || self.is_live(owner.results[index - controls]);
        values
            .iter()
            .enumerate()
            .filter(|&(index, _)| is_kept(index))
            .map(|(_, &value)| self.copy_of(value))
            .collect()
    }

    fn copy_of(&self, value: Value) -> Val<'k> {
        self.copies[value].expect("verified values are defined before they are used")
    }

    fn inline(&mut self, region: &'k Region) {
        let kernel = &self.source.kernel;
        for &id in &region.insts {
            if self.liveness.is_none_or(|liveness| liveness.has_inst(id)) {
                let inst = &kernel.insts[id];
                self.builder.set_loc(inst.loc);
                if inst.regions.is_empty() { self.plain(inst) } else { self.nested(inst) }
            }
        }
    }

    fn plain(&mut self, inst: &Inst) {
        let Verified { kernel, arch } = self.source;
        let args: Vec<_> = inst.args.iter().map(|&value| self.copy_of(value)).collect();
        match inst.results.first() {
            Some(&result) => {
                let copy = expand::op(self.builder, *arch, inst.op, &inst.imms, &args, kernel.ty(result));
                self.copies[result] = Some(copy);
            }
            None => self.builder.effect(inst.op, &inst.imms, &args),
        }
    }

    fn nested(&mut self, inst: &'k Inst) {
        let kernel = &self.source.kernel;
        let args = if inst.op == Opcode::If {
            vec![self.copy_of(inst.args[0])]
        } else {
            self.passed(&inst.args, inst)
        };
        let results: Vec<_> = inst.results.iter().copied().filter(|&value| self.is_live(value)).collect();
        let known = args
            .first()
            .filter(|_| self.simplify && inst.op == Opcode::If)
            .and_then(|&arg| fold::constant(arg));

        let copies = if let Some(condition) = known {
            let taken = &inst.regions[usize::from(condition == 0)];
            self.inline(taken);
            self.passed(&taken.yields, inst)
        } else {
            let regions = inst.regions.iter().map(|region| self.region(region, inst)).collect();
            let types: Vec<_> = results.iter().map(|&value| kernel.ty(value)).collect();
            self.builder.set_loc(inst.loc);
            self.builder.push(inst.op, &inst.imms, &args, regions, &types)
        };
        results.into_iter().zip(copies).for_each(|(value, copy)| self.copies[value] = Some(copy));
    }

    fn region(&mut self, region: &'k Region, owner: &Inst) -> Region {
        let params: Vec<_> = region.params.iter().copied().filter(|&value| self.is_live(value)).collect();
        let types: Vec<_> = params.iter().map(|&value| self.source.kernel.ty(value)).collect();
        self.builder.region(&types, owner.op != Opcode::If, |copies| {
            params.iter().zip(copies).for_each(|(&value, &copy)| self.copies[value] = Some(copy));
            self.inline(region);
            self.passed(&region.yields, owner)
        })
    }
}

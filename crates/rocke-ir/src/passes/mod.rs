//! The middle end. It copies the kernel through a [`Builder`] that simplifies, and then drops what is dead.

mod assertions;
mod dead_code;
pub(crate) mod evaluate;
mod expand;
pub(crate) mod fold;
mod fp8;

use std::borrow::Cow;

pub use assertions::Asserting;
use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use crate::{Builder, Inst, Opcode, Region, Type, Val, Value, Verified};

impl Verified {
    /// Expands composite ops, folds constants and identities, merges equal computations, hoists what loops do not
    /// change, and drops what nothing needs.
    pub fn optimize(&self) -> Verified {
        let mut simplified = self.copy(true);
        dead_code::remove(&mut simplified.kernel);
        simplified
    }

    /// The kernel with only the ops that a back end prints directly: see [`Opcode::is_composite`].
    pub fn expanded(&self) -> Cow<'_, Verified> {
        let is_composite = |inst| expand::applies(&self.kernel, self.arch, inst);
        if self.kernel.walk().any(is_composite) {
            Cow::Owned(self.copy(false))
        } else {
            Cow::Borrowed(self)
        }
    }

    fn copy(&self, simplify: bool) -> Verified {
        let (old, builder) = (&self.kernel, Builder::rebuilding(&self.kernel, simplify));
        let mut copier = Copier {
            source: self,
            builder: &builder,
            simplify,
            copies: SecondaryMap::new(),
        };
        copier.copies.resize(old.values.len());
        for (&value, param) in old.body.params.iter().zip(&old.signature.params) {
            copier.copies[value] = Some(builder.param(&param.name, param.kind));
        }
        copier.inline(&old.body);
        Verified {
            kernel: builder.finish(),
            arch: self.arch,
        }
    }
}

struct Copier<'k> {
    source: &'k Verified,
    builder: &'k Builder,
    simplify: bool,
    copies: SecondaryMap<Value, Option<Val<'k>>>,
}

impl<'k> Copier<'k> {
    #[inline(always)]
    fn copies_of(&self, values: &[Value]) -> SmallVec<[Val<'k>; 4]> {
        let mut copies = SmallVec::new();
        for &value in values {
            copies.push(
                self.copies[value].expect("verified values are defined before they are used"),
            );
        }
        copies
    }

    fn define(&mut self, values: &[Value], copies: &[Val<'k>]) {
        values
            .iter()
            .zip(copies)
            .for_each(|(&value, &copy)| self.copies[value] = Some(copy));
    }

    fn types_of(&self, values: &[Value]) -> Vec<Type> {
        values
            .iter()
            .map(|&value| self.source.kernel.ty(value))
            .collect()
    }

    fn inline(&mut self, region: &'k Region) {
        for inst in self.source.kernel.insts(region) {
            self.builder.set_loc(inst.loc);
            if inst.regions.is_empty() {
                self.plain(inst)
            } else {
                self.nested(inst)
            }
        }
    }

    fn plain(&mut self, inst: &Inst) {
        let (Verified { kernel, arch }, args) = (self.source, self.copies_of(&inst.args));
        match inst.results.first() {
            Some(&result) => {
                let copy = expand::op(
                    self.builder,
                    *arch,
                    inst.op,
                    &inst.imms,
                    &args,
                    kernel.ty(result),
                );
                self.copies[result] = Some(copy);
            }
            None => self.builder.effect(inst.op, &inst.imms, &args),
        }
    }

    fn nested(&mut self, inst: &'k Inst) {
        let args = self.copies_of(&inst.args);
        if self.simplify
            && inst.op == Opcode::If
            && let Some(condition) = fold::constant(args[0])
        {
            let taken = &inst.regions[usize::from(condition == 0)];
            self.inline(taken);
            return self.define(&inst.results, &self.copies_of(&taken.yields));
        }
        let regions = inst
            .regions
            .iter()
            .map(|region| self.region(region, inst.op != Opcode::If))
            .collect();
        self.builder.set_loc(inst.loc);
        let results = self.builder.push(
            inst.op,
            &inst.imms,
            &args,
            regions,
            &self.types_of(&inst.results),
        );
        self.define(&inst.results, &results);
    }

    fn region(&mut self, region: &'k Region, repeats: bool) -> Region {
        self.builder
            .region(&self.types_of(&region.params), repeats, |copies| {
                self.define(&region.params, copies);
                self.inline(region);
                self.copies_of(&region.yields).into_vec()
            })
    }
}

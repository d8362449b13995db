//! Regions become labels and branches, and carried values registers that are written more than once.

use rocke_ir::analysis::Uniformity;
use rocke_ir::{Inst, Region, Rule, Value};

use super::Lowerer;
use super::arithmetic::width;
use super::lanes::Active;
use super::values::Held;
use super::writer::{Class, Reg, emit};

impl Lowerer<'_> {
    /// Whether `inst` may part a wave's lanes, and an op in its `region` has to be told which are active.
    fn splits(&self, inst: &Inst, region: &Region) -> bool {
        self.uniformity.of_control(inst) == Uniformity::Divergent
            && self.kernel.holds(region, |op| {
                matches!(op.info().rule, Rule::Lane | Rule::Shuffle | Rule::Ballot)
            })
    }

    pub(super) fn branch(&mut self, inst: &Inst, condition: &Held) {
        let (then, otherwise, test) = (&inst.regions[0], &inst.regions[1], condition.reg());
        let [taken, passed] = [(then, ""), (otherwise, "!")].map(|(region, not)| {
            self.splits(inst, region).then(|| {
                self.active
                    .ballot(&mut self.out, format_args!("{not}{test}"))
            })
        });
        let results = self.variables(&[&inst.results]);
        let [second, join] = [(); 2].map(|()| self.out.fresh_label());

        emit!(self.out, "@!{test} bra {second}");
        let yields = self.region_in(taken, then);
        self.assign(&results, &yields);
        emit!(self.out, "bra {join}");
        self.out.place(second);
        let yields = self.region_in(passed, otherwise);
        self.assign(&results, &yields);
        self.out.place(join);
    }

    pub(super) fn counted_loop(&mut self, inst: &Inst, args: &[Held]) {
        let (start, end, step, body) = (&args[0], &args[1], &args[2], &inst.regions[0]);
        let (counter, width) = (self.out.duplicate(start.reg()), width(start));
        self.define(body.params[0], Held::of(start.ty, [counter]));
        let carried = self.variables(&[&body.params[1..], &inst.results]);
        self.assign(&carried, &args[3..]);

        let [head, exit] = [(); 2].map(|()| self.out.fresh_label());
        let goes_on =
            emit!(self.out, Class::Pred => "setp.lt.s{width}", "{counter}, {}", end.reg());
        let lanes = self
            .splits(inst, body)
            .then(|| self.active.ballot(&mut self.out, goes_on));
        emit!(self.out, "@!{goes_on} bra {exit}");

        self.out.place(head);
        // A kernel's author unrolls on the host, and has counted the registers for exactly that.
        emit!(self.out, ".pragma \"nounroll\"");
        let yields = self.region_in(lanes, body);
        self.assign(&carried, &yields);
        emit!(
            self.out,
            "add.s{width} {counter}, {counter}, {}",
            step.reg()
        );
        emit!(
            self.out,
            "setp.lt.s{width} {goes_on}, {counter}, {}",
            end.reg()
        );
        self.keep_lanes(lanes, goes_on);
        emit!(self.out, "@{goes_on} bra {head}");
        self.out.place(exit);
    }

    pub(super) fn open_loop(&mut self, inst: &Inst, args: &[Held]) {
        let (body, head, active) = (&inst.regions[0], self.out.fresh_label(), self.active);
        let carried = self.variables(&[&body.params, &inst.results]);
        self.assign(&carried, args);
        let lanes = self
            .splits(inst, body)
            .then(|| emit!(self.out, Class::B32 => "mov.b32", "{active}"));

        self.out.place(head);
        let yields = self.region_in(lanes, body);
        // The condition may be a carried value, which is about to change.
        let goes_on = self.out.duplicate(yields[0].reg());
        self.assign(&carried, &yields[1..]);
        self.keep_lanes(lanes, goes_on);
        emit!(self.out, "@{goes_on} bra {head}");
    }

    /// Lowers a region that only `lanes` run, or with none, all that are active now.
    fn region_in(&mut self, lanes: Option<Reg>, region: &Region) -> Vec<Held> {
        let outer = self.active;
        self.active = lanes.map_or(outer, Active::Mask);
        let yields = self.region(region);
        self.active = outer;
        yields
    }

    /// Drops from a loop's lanes those that leave it.
    fn keep_lanes(&mut self, lanes: Option<Reg>, goes_on: Reg) {
        if let Some(lanes) = lanes {
            let staying = Active::Mask(lanes).ballot(&mut self.out, goes_on);
            self.out.copy(lanes, staying);
        }
    }

    /// New registers for a list of values, which every one of `lists` then names.
    fn variables(&mut self, lists: &[&[Value]]) -> Vec<Reg> {
        let mut all = Vec::new();
        for (index, &value) in lists[0].iter().enumerate() {
            let ty = self.kernel.ty(value);
            let regs = Held::registers(&mut self.out, ty);
            lists
                .iter()
                .for_each(|list| self.define(list[index], Held::from_packed(ty, &regs)));
            all.extend(regs);
        }
        all
    }

    /// Writes all the variables at once: a value that is in one of them is read before any changes.
    fn assign(&mut self, variables: &[Reg], values: &[Held]) {
        let out = &mut self.out;
        let sources: Vec<_> = values.iter().flat_map(|value| value.packed(out)).collect();
        // A sum that a warpgroup is still adding to is its own source, and must not be touched.
        let changes = variables.iter().copied().zip(sources);
        let changes = changes.filter(|(variable, source)| variable != source);
        let saved = |(variable, source)| match variables.contains(&source) {
            true => (variable, out.duplicate(source)),
            false => (variable, source),
        };
        for (variable, source) in Vec::from_iter(changes.map(saved)) {
            out.copy(variable, source);
        }
    }
}

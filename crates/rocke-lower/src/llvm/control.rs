//! Regions become basic blocks, and carried values phi nodes.

use std::fmt::Write;

use rocke_ir::{Inst, Value};

use super::Lowerer;
use super::syntax::{Operand, Repr};

/// The values that arrive from the end of a block.
struct Edge {
    block: u32,
    values: Vec<Operand>,
}

fn phis(results: &[Operand], first: &Edge, second: &Edge) -> String {
    let mut text = String::new();
    for ((result, a), b) in results.iter().zip(&first.values).zip(&second.values) {
        let (ty, from_a, from_b) = (result.ty, first.block, second.block);
        writeln!(
            text,
            "  {result} = phi {ty} [ {a}, %b{from_a} ], [ {b}, %b{from_b} ]"
        )
        .unwrap();
    }
    text
}

impl Lowerer<'_> {
    pub(super) fn branch(&mut self, inst: &Inst, condition: Operand) {
        let [then, join] = [(); 2].map(|()| self.out.fresh_block());
        let has_else = self.kernel.insts(&inst.regions[1]).next().is_some();
        let (fork, otherwise) = (
            self.out.block,
            if has_else {
                self.out.fresh_block()
            } else {
                join
            },
        );
        self.fork(condition, then, otherwise);
        let arm = |this: &mut Self, block, region| {
            this.out.start_block(block);
            let values = this.region(region);
            this.jump(join, values)
        };
        let first = arm(self, then, &inst.regions[0]);
        let second = match has_else {
            true => arm(self, otherwise, &inst.regions[1]),
            false => Edge {
                block: fork,
                values: self.region(&inst.regions[1]),
            },
        };
        self.join(join, &inst.results, &first, &second);
    }

    /// A test before the loop and one at its end: the shape that the code generator expects.
    pub(super) fn counted_loop(&mut self, inst: &Inst, args: &[Operand]) {
        let (start, end, step, carried) = (args[0], args[1], args[2], &args[3..]);
        let initial = [&[start], carried].concat();
        let run = |this: &mut Self| {
            let mut last = this.repeat(&inst.regions[0].params, initial, |this, params| {
                let yields = this.region(&inst.regions[0]);
                let next = this.out.binary("add nsw", params[0], step);
                (
                    this.out.compare(format_args!("icmp slt"), next, end),
                    [vec![next], yields].concat(),
                )
            });
            last.split_off(1)
        };

        let signed = |bits| self.kernel.ty(inst.args[0]).elem().sign_extend(bits);
        if matches!((start.repr, end.repr), (Repr::Constant(start), Repr::Constant(end)) if signed(start) < signed(end))
        {
            let results = run(self);
            return self.define_all(&inst.results, &results);
        }
        let [enter, join] = [(); 2].map(|()| self.out.fresh_block());
        let runs = self.out.compare(format_args!("icmp slt"), start, end);
        self.fork(runs, enter, join);
        let skipped = Edge {
            block: self.out.block,
            values: carried.to_vec(),
        };
        self.out.start_block(enter);
        let results = run(self);
        let finished = self.jump(join, results);
        self.join(join, &inst.results, &skipped, &finished);
    }

    pub(super) fn open_loop(&mut self, inst: &Inst, args: &[Operand]) {
        let results = self.repeat(&inst.regions[0].params, args.to_vec(), |this, _| {
            let mut yields = this.region(&inst.regions[0]);
            (yields.remove(0), yields)
        });
        self.define_all(&inst.results, &results);
    }

    /// Runs `body`, which gives whether to go on and the next values, and gives the last of those.
    fn repeat(
        &mut self,
        params: &[Value],
        initial: Vec<Operand>,
        body: impl FnOnce(&mut Self, &[Operand]) -> (Operand, Vec<Operand>),
    ) -> Vec<Operand> {
        let [head, exit] = [(); 2].map(|()| self.out.fresh_block());
        let entry = self.jump(head, initial);
        self.out.start_block(head);
        let (current, top) = (self.fresh_for(params), self.out.body.len());
        let (again, values) = body(self, &current);
        self.fork(again, head, exit);
        // Only now is it known what comes round the back edge.
        let back = Edge {
            block: self.out.block,
            values,
        };
        self.out
            .body
            .insert_str(top, &phis(&current, &entry, &back));
        self.out.start_block(exit);
        back.values
    }

    fn fork(&mut self, condition: Operand, then: u32, otherwise: u32) {
        self.out.line(format_args!(
            "br {condition:#}, label %b{then}, label %b{otherwise}"
        ));
    }

    fn jump(&mut self, target: u32, values: Vec<Operand>) -> Edge {
        self.out.line(format_args!("br label %b{target}"));
        Edge {
            block: self.out.block,
            values,
        }
    }

    fn join(&mut self, block: u32, results: &[Value], first: &Edge, second: &Edge) {
        self.out.start_block(block);
        let results = self.fresh_for(results);
        self.out.body.push_str(&phis(&results, first, second));
    }

    fn fresh_for(&mut self, values: &[Value]) -> Vec<Operand> {
        let operands: Vec<_> = values
            .iter()
            .map(|&value| self.out.fresh(self.kernel.ty(value).into()))
            .collect();
        self.define_all(values, &operands);
        operands
    }

    fn define_all(&mut self, values: &[Value], operands: &[Operand]) {
        values
            .iter()
            .zip(operands)
            .for_each(|(&value, &operand)| self.define(value, operand));
    }
}

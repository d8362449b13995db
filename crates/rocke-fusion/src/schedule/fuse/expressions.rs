//! The arena of every expression in a schedule.

use std::ops::Add;

use indexmap::IndexSet;
use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, Formula, Node, Term, UnaryOp};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::graph::NodeId;
use crate::schedule::RuntimeScalar;
use crate::tensor::access::Access;

/// One large formula. It is hash-consed: equal terms are one node, and that is all the
/// common-subexpression elimination there is.
#[derive(Default)]
pub(super) struct Expressions {
    formula: Formula,
    /// For each term, the graph's node that first asked for it. Leaves have none.
    origins: Vec<Option<NodeId>>,
    /// What `Term::Input` loads.
    accesses: IndexSet<Access, FxBuildHasher>,
    /// What `Term::Scalar` reads.
    scalars: IndexSet<RuntimeScalar, FxBuildHasher>,
}

/// Some terms in topological order, which is also ascending order.
pub(super) type Nodes = SmallVec<[Node; 32]>;

/// Some terms as a formula of their own, with its parameters.
#[derive(Default)]
pub(super) struct Outlined {
    pub formula: Formula,
    pub inputs: Vec<Access>,
    pub scalars: Vec<RuntimeScalar>,
}

/// The size of an expression, or a limit on it.
#[derive(Clone, Copy, Default)]
pub(super) struct Complexity {
    /// The sum of the terms' [`cost`].
    pub cost: usize,
    pub loads: usize,
    pub reductions: usize,
}

impl Complexity {
    pub fn fits(self, limit: Self) -> bool {
        self.cost <= limit.cost && self.loads <= limit.loads && self.reductions <= limit.reductions
    }
}

impl Add for Complexity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cost: self.cost + other.cost,
            loads: self.loads + other.loads,
            reductions: self.reductions + other.reductions,
        }
    }
}

pub(super) const MAX_TERM_COST: usize = 16;

/// Roughly how much code a term takes, where an addition is 1. It is limited because compile time
/// grows faster than a kernel's code does.
fn cost(term: Term) -> usize {
    use UnaryOp::{Cos, Erf, Expm1, Gelu, Log1p, Sin, Tanh};
    match term {
        Term::Unary(Sin | Cos, _) => MAX_TERM_COST,
        Term::Binary(BinaryOp::Pow, ..) => 8,
        Term::Unary(Erf | Gelu | Tanh | Expm1 | Log1p, _) | Term::FastUnary(_, Gelu, _) => 4,
        _ => 1,
    }
}

/// What a rewrite does with one term.
enum Rewrite {
    /// Keeps it, over its rewritten operands.
    Keep,
    Replace(Node),
    /// Gives up on the whole expression.
    Fail,
}

impl Expressions {
    /// An arena with room for a graph that has this many `nodes`.
    pub fn for_nodes(nodes: usize) -> Self {
        Self {
            accesses: IndexSet::with_capacity_and_hasher(2 * nodes, FxBuildHasher),
            ..Self::default()
        }
    }

    pub fn push(&mut self, term: Term, origin: Option<NodeId>) -> Node {
        let node = self.formula.push(term);
        if node.index() == self.origins.len() {
            self.origins.push(origin);
        }
        node
    }

    pub fn constant(&mut self, value: f32) -> Node {
        self.push(Term::Constant(value.to_bits()), None)
    }

    pub fn scalar(&mut self, scalar: RuntimeScalar) -> Node {
        let (index, _) = self.scalars.insert_full(scalar);
        self.push(Term::Scalar(index), None)
    }

    pub fn load(&mut self, access: Access) -> Node {
        let (index, _) = self.accesses.insert_full(access);
        self.push(Term::Input(index), None)
    }

    /// The graph's nodes that asked for these terms.
    pub fn origins(&self, nodes: &[Node]) -> impl Iterator<Item = NodeId> {
        nodes.iter().filter_map(|node| self.origins[node.index()])
    }

    pub fn is_number(&self, node: Node) -> bool {
        matches!(self.formula.term(node), Term::Constant(_) | Term::Scalar(_))
    }

    /// Whether a user could tell this term from its copy in a tensor of `dtype`.
    pub fn changes_when_stored(&self, node: Node, dtype: Scalar) -> bool {
        match (self.formula.term(node), dtype) {
            (Term::Round(rounded, _), _) if rounded == dtype => false,
            // Contraction to an FMA would take a product from before its rounding.
            (Term::Binary(BinaryOp::Mul, ..), Scalar::F32) => true,
            // Only casts and selects give the other types, and those are exact.
            _ => matches!(dtype, Scalar::F16 | Scalar::Bf16),
        }
    }

    /// Without a last rounding to `dtype`, which a store to that type does anyway.
    pub fn before_rounding(&self, node: Node, dtype: Scalar) -> Node {
        match self.formula.term(node) {
            Term::Round(rounded, value) if rounded == dtype => value,
            _ => node,
        }
    }

    pub fn as_load(&self, node: Node) -> Option<&Access> {
        match self.formula.term(node) {
            Term::Input(index) => Some(&self.accesses[index]),
            _ => None,
        }
    }

    pub fn loads(&self, nodes: &[Node]) -> impl Iterator<Item = &Access> {
        nodes.iter().filter_map(|&node| self.as_load(node))
    }

    pub fn has_scalars(&self, nodes: &[Node]) -> bool {
        self.terms(nodes).any(|it| matches!(it, Term::Scalar(_)))
    }

    pub fn complexity(&self, nodes: &[Node]) -> Complexity {
        let of_term = |term| Complexity {
            cost: cost(term),
            loads: matches!(term, Term::Input(_)).into(),
            reductions: matches!(term, Term::Reduce(..)).into(),
        };
        let each = self.terms(nodes).map(of_term);
        each.fold(Complexity::default(), Add::add)
    }

    fn terms(&self, nodes: &[Node]) -> impl Iterator<Item = Term> {
        nodes.iter().map(|&node| self.formula.term(node))
    }

    /// `roots` and all the terms under them.
    pub fn reachable(&self, roots: impl IntoIterator<Item = Node>) -> Nodes {
        self.reachable_until(roots, |_| false)
    }

    /// Like [`reachable`](Self::reachable), stopping short of each term that `is_known`.
    pub fn reachable_until(
        &self,
        roots: impl IntoIterator<Item = Node>,
        is_known: impl Fn(Node) -> bool,
    ) -> Nodes {
        // The worklist is sorted. Operands come before their users, so taking the latest first
        // meets each node once, with no visited set.
        let enqueue = |worklist: &mut Nodes, node| match worklist.binary_search(&node) {
            Err(position) if !is_known(node) => worklist.insert(position, node),
            _ => {}
        };
        let mut worklist = Nodes::new();
        for root in roots {
            enqueue(&mut worklist, root);
        }
        let mut nodes = Nodes::new();
        while let Some(node) = worklist.pop() {
            nodes.push(node);
            for operand in self.formula.term(node).operands() {
                enqueue(&mut worklist, operand);
            }
        }
        nodes.reverse();
        nodes
    }

    /// The expression with each load replaced, unless `replace` refuses one.
    pub fn map_loads(
        &mut self,
        root: Node,
        replace: impl Fn(&mut Self, &Access) -> Option<Node>,
    ) -> Option<Node> {
        self.rewrite(root, |this, term| match term {
            Term::Input(index) => {
                let access = this.accesses[index].clone();
                replace(this, &access).map_or(Rewrite::Fail, Rewrite::Replace)
            }
            _ => Rewrite::Keep,
        })
    }

    /// The same epilogue, on the second accumulators of a [gated GEMM](super::gated).
    pub fn on_gate_accumulators(&mut self, root: Node) -> Node {
        let rule = |this: &mut Self, term| match term {
            Term::Product => Rewrite::Replace(this.push(Term::SecondProduct, None)),
            _ => Rewrite::Keep,
        };
        self.rewrite(root, rule).expect("the rule never fails")
    }

    /// Applies `rule` to each term under `root`, bottom up.
    fn rewrite(&mut self, root: Node, rule: impl Fn(&mut Self, Term) -> Rewrite) -> Option<Node> {
        let old = self.reachable([root]);
        // What each of `old` has become.
        let mut new = Nodes::new();
        for &node in &old {
            let term = self.formula.term(node);
            let rewritten = |it| new[old.binary_search(&it).expect("operands are reachable")];
            let replacement = match rule(self, term) {
                Rewrite::Keep => {
                    self.push(term.map_operands(rewritten), self.origins[node.index()])
                }
                Rewrite::Replace(replacement) => replacement,
                Rewrite::Fail => return None,
            };
            new.push(replacement);
        }
        new.pop()
    }

    /// The formula whose outputs are `roots`, with the load `first_input`, if any, as its input 0.
    ///
    /// Its terms are numbered by its structure alone, so that like regions get equal formulas, and
    /// share a kernel.
    pub fn outline(
        &self,
        first_input: Option<Node>,
        roots: impl IntoIterator<Item = Node>,
    ) -> Outlined {
        const USUAL_TERMS: usize = 24;

        let mut outlined = Outlined::default();
        let mut copies = FxHashMap::with_capacity_and_hasher(USUAL_TERMS, FxBuildHasher);
        if let Some(load) = first_input {
            self.copy(load, &mut outlined, &mut copies);
        }
        for root in roots {
            let output = self.copy(root, &mut outlined, &mut copies);
            outlined.formula.output(output);
        }
        outlined.inputs.shrink_to_fit();
        outlined
    }

    fn copy(&self, node: Node, to: &mut Outlined, copies: &mut FxHashMap<Node, Node>) -> Node {
        if let Some(&copy) = copies.get(&node) {
            return copy;
        }
        let term = match self.formula.term(node) {
            Term::Input(index) => {
                to.inputs.push(self.accesses[index].clone());
                Term::Input(to.inputs.len() - 1)
            }
            Term::Scalar(index) => {
                to.scalars.push(self.scalars[index].clone());
                Term::Scalar(to.scalars.len() - 1)
            }
            term => {
                for operand in term.operands() {
                    self.copy(operand, to, copies);
                }
                term.map_operands(|operand| copies[&operand])
            }
        };
        let copy = to.formula.push(term);
        copies.insert(node, copy);
        copy
    }
}

//! The arena of every expression in a schedule.

use indexmap::IndexSet;
use rocke_arch::Scalar;
use rocke_kernels::{BinaryOp, Formula, Node, Term, UnaryOp};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::graph::NodeId;
use crate::schedule::RuntimeScalar;
use crate::tensor::access::Access;

/// One large formula. Equal terms are one node, which is all the common-subexpression elimination there is.
#[derive(Default)]
pub(super) struct Terms {
    formula: Formula,
    /// The operation that first asked for each term. Leaves have none.
    origins: Vec<Option<NodeId>>,
    accesses: IndexSet<Access, FxBuildHasher>,
    scalars: IndexSet<RuntimeScalar, FxBuildHasher>,
}

/// Some terms, each after its operands.
pub(super) type Nodes = SmallVec<[Node; 32]>;

/// The size of an expression, or a bound on it.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    /// The sum of the terms' [`cost`].
    pub cost: usize,
    pub loads: usize,
    pub reductions: usize,
}

/// Terms as a formula of their own.
#[derive(Default)]
pub(super) struct Extract {
    pub formula: Formula,
    pub inputs: Vec<Access>,
    pub scalars: Vec<RuntimeScalar>,
}

impl Count {
    pub fn allow(self, count: Self) -> bool {
        count.cost <= self.cost && count.loads <= self.loads && count.reductions <= self.reductions
    }
}

pub(super) const MAX_COST: usize = 16;

/// Roughly how much code a term takes. Compile time grows faster than a kernel's code does.
fn cost(term: Term) -> usize {
    use UnaryOp::{Cos, Erf, Expm1, Gelu, Log1p, Sin, Tanh};
    match term {
        Term::Unary(Sin | Cos, _) => MAX_COST,
        Term::Binary(BinaryOp::Pow, ..) => 8,
        Term::Unary(Erf | Gelu | Tanh | Expm1 | Log1p, _) | Term::FastUnary(_, Gelu, _) => 4,
        _ => 1,
    }
}

/// What `node` became, where `new` was made from the start of the sorted list `old`.
fn renamed(old: &[Node], new: &[Node], node: Node) -> Node {
    new[old.binary_search(&node).expect("operands are reachable")]
}

impl Terms {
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

    pub fn origin(&self, node: Node) -> Option<NodeId> {
        self.origins[node.index()]
    }

    pub fn is_number(&self, node: Node) -> bool {
        matches!(self.formula.term(node), Term::Constant(_) | Term::Scalar(_))
    }

    /// Whether a reader could tell this term from its copy in a tensor of `dtype`.
    pub fn changes_when_stored(&self, node: Node, dtype: Scalar) -> bool {
        match (self.formula.term(node), dtype) {
            (Term::Round(rounded, _), _) if rounded == dtype => false,
            // An FMA would take a product from before its rounding.
            (Term::Binary(BinaryOp::Mul, ..), Scalar::F32) => true,
            // Only casts and choices give the other types.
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
        if let Term::Input(index) = self.formula.term(node) {
            Some(&self.accesses[index])
        } else {
            None
        }
    }

    pub fn loads(&self, nodes: &[Node]) -> impl Iterator<Item = &Access> {
        nodes.iter().filter_map(|&node| self.as_load(node))
    }

    pub fn has_scalars(&self, nodes: &[Node]) -> bool {
        nodes
            .iter()
            .any(|&node| matches!(self.formula.term(node), Term::Scalar(_)))
    }

    /// Adds these terms to a count.
    pub fn count_onto(&self, count: Count, nodes: &[Node]) -> Count {
        let is_reduction = |node: &&Node| matches!(self.formula.term(**node), Term::Reduce(..));
        Count {
            cost: count.cost
                + nodes
                    .iter()
                    .map(|&node| cost(self.formula.term(node)))
                    .sum::<usize>(),
            loads: count.loads + self.loads(nodes).count(),
            reductions: count.reductions + nodes.iter().filter(is_reduction).count(),
        }
    }

    /// The terms under `roots`, each after its operands, stopping at those that are `known`.
    pub fn reachable(
        &self,
        roots: impl IntoIterator<Item = Node>,
        known: impl Fn(Node) -> bool,
    ) -> Nodes {
        // Operands come before their users, so taking the latest first meets each node once.
        let (mut pending, mut nodes) = (Nodes::new(), Nodes::new());
        let meet = |pending: &mut Nodes, node| match pending.binary_search(&node) {
            Err(place) if !known(node) => pending.insert(place, node),
            _ => {}
        };
        roots.into_iter().for_each(|root| meet(&mut pending, root));
        while let Some(node) = pending.pop() {
            nodes.push(node);
            self.formula
                .term(node)
                .operands()
                .for_each(|operand| meet(&mut pending, operand));
        }
        nodes.reverse();
        nodes
    }

    /// The expression with each load replaced, unless one cannot be.
    pub fn map_loads(
        &mut self,
        root: Node,
        replace: impl Fn(&mut Self, &Access) -> Option<Node>,
    ) -> Option<Node> {
        self.map_terms(root, |terms, term| match term {
            Term::Input(index) => replace(terms, &terms.accesses[index].clone()).map(Some),
            _ => Some(None),
        })
    }

    /// The same epilogue, of a twin's product.
    pub fn with_twin(&mut self, root: Node) -> Node {
        let replace = |terms: &mut Self, term| {
            Some((term == Term::Product).then(|| terms.push(Term::TwinProduct, None)))
        };
        self.map_terms(root, replace).expect("nothing is refused")
    }

    /// `replace` gives a term's replacement, or leaves it be, or refuses.
    fn map_terms(
        &mut self,
        root: Node,
        replace: impl Fn(&mut Self, Term) -> Option<Option<Node>>,
    ) -> Option<Node> {
        let (old, mut new) = (self.reachable([root], |_| false), Nodes::new());
        for &node in &old {
            let term = self.formula.term(node);
            let replacement = replace(self, term)?.unwrap_or_else(|| {
                self.push(
                    term.map_operands(|operand| renamed(&old, &new, operand)),
                    self.origin(node),
                )
            });
            new.push(replacement);
        }
        new.pop()
    }

    /// The formula whose outputs are `roots`. Its terms are numbered by its structure alone, so that like
    /// regions get equal formulas, and share a kernel.
    pub fn extract(&self, roots: impl IntoIterator<Item = Node>) -> Extract {
        self.extract_after(None, roots)
    }

    /// Like [`extract`](Self::extract), with the load `first` as the first input.
    pub fn extract_after(
        &self,
        first: Option<Node>,
        roots: impl IntoIterator<Item = Node>,
    ) -> Extract {
        let (mut extract, mut copies) = (
            Extract::default(),
            FxHashMap::with_capacity_and_hasher(24, FxBuildHasher),
        );
        if let Some(load) = first {
            self.copy(load, &mut extract, &mut copies);
        }
        for root in roots {
            let output = self.copy(root, &mut extract, &mut copies);
            extract.formula.output(output);
        }
        extract.inputs.shrink_to_fit();
        extract
    }

    fn copy(&self, node: Node, to: &mut Extract, copies: &mut FxHashMap<Node, Node>) -> Node {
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
                term.operands()
                    .for_each(|operand| _ = self.copy(operand, to, copies));
                term.map_operands(|operand| copies[&operand])
            }
        };
        *copies.entry(node).or_insert(to.formula.push(term))
    }
}

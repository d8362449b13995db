//! A formula as IR.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use rocke_arch::Scalar;
use rocke_ir::Val;

use crate::access::rounded;
use crate::params::Params;
use crate::{BinaryOp, Formula, Node, Term, UnaryOp};

/// The terms that have been computed for some points. A value that is the same for all of them is a scalar.
#[derive(Clone)]
pub(crate) struct Evaluation<'a, 'k> {
    params: &'a Params<'k>,
    formula: &'a Formula,
    values: Vec<Option<Val<'k>>>,
    /// Products that only one sum reads, and that so become part of an FMA.
    fused: Vec<bool>,
    /// With no f32 output, the last few bits of an f32 never show, and cheaper approximations do.
    precise: bool,
    /// Terms that feed a step, where the last bit shows whatever the outputs are: `floor(41 / 41)` must not be 0.
    decisive: Vec<bool>,
}

impl<'a, 'k> Evaluation<'a, 'k> {
    pub fn new(params: &'a Params<'k>) -> Self {
        let class = params.class;
        let precise = class.operands[class.outputs()].iter().any(|output| output.dtype == Scalar::F32);
        Evaluation::of(params, &class.formula, precise)
    }

    /// For another formula than the kernel's main one.
    pub fn of(params: &'a Params<'k>, formula: &'a Formula, precise: bool) -> Self {
        let mut readers = vec![0; formula.terms().len()];
        let reads =
            formula.terms().flat_map(|(_, term)| term.operands()).chain(formula.outputs().iter().copied());
        reads.for_each(|node| readers[node.index()] += 1);
        let is_lone_product = |(node, term): (Node, Term)| {
            matches!(term, Term::Binary(BinaryOp::Mul, ..)) && readers[node.index()] == 1
        };
        let steps: Vec<_> =
            formula.terms().filter(|&(_, term)| is_step(term)).map(|(node, _)| node).collect();
        Evaluation {
            params,
            formula,
            values: vec![None; readers.len()],
            fused: formula.terms().map(is_lone_product).collect(),
            precise,
            decisive: formula.needed_for(&steps, |_| false),
        }
    }

    /// Supplies a term that is not computed point by point: a reduction or the matrix product.
    pub fn set(&mut self, node: Node, value: Val<'k>) {
        self.values[node.index()] = Some(value);
    }

    /// Computes `roots`, and whatever they need that is not yet known. `input` gives an input's points as f32.
    pub fn compute(&mut self, roots: &[Node], mut input: impl FnMut(usize) -> Val<'k>) -> Vec<Val<'k>> {
        let formula = self.formula;
        let needed = formula.needed_for(roots, |node| self.values[node.index()].is_some());
        for (node, term) in formula.terms().filter(|(node, _)| needed[node.index()]) {
            let value = match term {
                Term::Input(index) => input(index),
                Term::Scalar(index) => self.params.scalar(index),
                Term::Constant(bits) => self.params.k.bits(Scalar::F32, bits.into()),
                Term::Unary(op, a) => self.unary(op, self.get(a)),
                Term::Binary(op, a, b) => self.binary(op, a, b, self.precise || self.decisive[node.index()]),
                Term::Select(condition, a, b) => self.get(condition).ne(0.0).select(self.get(a), self.get(b)),
                Term::Round(dtype, a) => rounded(self.get(a), dtype).to(Scalar::F32),
                Term::Product | Term::TwinProduct | Term::Reduce(..) => {
                    unreachable!("{node} is set before anything reads it")
                }
            };
            self.set(node, value);
        }
        roots.iter().map(|&root| self.get(root)).collect()
    }

    /// `sum + node`, for a node that has been computed.
    pub fn add_to(&self, sum: Val<'k>, node: Node) -> Val<'k> {
        self.factors(node).map_or_else(|| sum + self.get(node), |(a, b)| a.fma(b, sum))
    }

    fn get(&self, node: Node) -> Val<'k> {
        self.values[node.index()].expect("operands are computed first")
    }

    fn factors(&self, node: Node) -> Option<(Val<'k>, Val<'k>)> {
        match self.formula.term(node) {
            Term::Binary(_, a, b) if self.fused[node.index()] => Some((self.get(a), self.get(b))),
            _ => None,
        }
    }

    fn unary(&self, op: UnaryOp, x: Val<'k>) -> Val<'k> {
        match op {
            UnaryOp::Neg => -x,
            UnaryOp::Abs => x.abs(),
            UnaryOp::Reciprocal => x.like(1.0) / x,
            UnaryOp::Sqrt => x.sqrt(),
            UnaryOp::Rsqrt => x.rsqrt(),
            UnaryOp::Exp => self.exp(x, 1.0),
            UnaryOp::Exp2 => x.exp2(),
            UnaryOp::Expm1 => x.expm1(),
            UnaryOp::Log => x.log(),
            UnaryOp::Log2 => x.log2(),
            UnaryOp::Log1p => x.log1p(),
            UnaryOp::Sin => x.sin(),
            UnaryOp::Cos => x.cos(),
            UnaryOp::Tanh => x.tanh(),
            UnaryOp::Erf => x.erf(),
            UnaryOp::Sigmoid => (self.exp(x, -1.0) + 1.0).fast_recip(),
            UnaryOp::Silu => x * self.unary(UnaryOp::Sigmoid, x),
            UnaryOp::Relu => x.lt(0.0).select(x.like(0.0), x),
            UnaryOp::Gelu if self.precise => (x * 0.5) * ((x * FRAC_1_SQRT_2).erf() + 1.0),
            UnaryOp::Gelu => x * normal_distribution(x),
            UnaryOp::GeluTanh => {
                // (1 + tanh(u)) / 2 is the sigmoid of 2u, here in base 2.
                let scale = -2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * LOG2_E;
                x * ((x * (x * x).fma(scale * 0.044715, scale)).fast_exp2() + 1.0).fast_recip()
            }
            UnaryOp::Floor => x.floor(),
            UnaryOp::Ceil => x.ceil(),
            UnaryOp::Trunc => x.trunc(),
            UnaryOp::Round => x.round(),
        }
    }

    /// `e^(sign * x)`.
    fn exp(&self, x: Val<'k>, sign: f64) -> Val<'k> {
        if self.precise { (x * sign).exp() } else { (x * (sign * LOG2_E)).fast_exp2() }
    }

    fn binary(&self, op: BinaryOp, left: Node, right: Node, precise: bool) -> Val<'k> {
        let (a, b) = (self.get(left), self.get(right));
        let truth = |holds: Val<'k>| holds.to(Scalar::F32);
        match op {
            BinaryOp::Add if self.factors(left).is_some() => self.add_to(b, left),
            BinaryOp::Add => self.add_to(a, right),
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            // One division serves all the points.
            BinaryOp::Div if !precise && b.ty().count() < a.ty().count() => a * (b.like(1.0) / b),
            BinaryOp::Div => a / b,
            BinaryOp::Pow => match self.formula.term(right) {
                Term::Constant(bits) => constant_power(a, f32::from_bits(bits)),
                _ => a.pow(b),
            },
            BinaryOp::Maximum => a.max(b),
            BinaryOp::Minimum => a.min(b),
            BinaryOp::Eq => truth(a.eq(b)),
            BinaryOp::Ne => truth(a.ne(b)),
            BinaryOp::Lt => truth(a.lt(b)),
            BinaryOp::Le => truth(a.le(b)),
            BinaryOp::Gt => truth(a.gt(b)),
            BinaryOp::Ge => truth(a.ge(b)),
        }
    }
}

/// Whether its result jumps as its operands change.
fn is_step(term: Term) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    match term {
        Term::Unary(Floor | Ceil | Trunc | Round, _) | Term::Binary(Eq | Ne | Lt | Le | Gt | Ge, ..) => true,
        Term::Round(dtype, _) => !dtype.is_float(),
        _ => false,
    }
}

/// The exponents that PyTorch also computes without a logarithm.
fn constant_power(x: Val<'_>, exponent: f32) -> Val<'_> {
    match exponent {
        1.0 => x,
        2.0 => x * x,
        3.0 => x * x * x,
        0.5 => x.sqrt(),
        -0.5 => x.rsqrt(),
        -1.0 => x.like(1.0) / x,
        -2.0 => x.like(1.0) / (x * x),
        _ => x.pow(exponent),
    }
}

/// The standard normal distribution function, within 3e-6.
fn normal_distribution(x: Val<'_>) -> Val<'_> {
    // A minimax fit of log2 of the tail beyond |x|. It falls for every |x|, so it needs no clamp.
    const LOG2_TAIL: [f64; 6] =
        [-4.34025424e-4, 6.97190547e-3, -5.18816039e-2, -0.459654182, -1.15102375, -1.0];
    let tail = x.abs().polynomial(&LOG2_TAIL).fast_exp2();
    x.lt(0.0).select(tail, x.like(1.0) - tail)
}

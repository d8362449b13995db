//! Random programs over mutable variables, which can be built as a kernel and also run on the host.

use fastrand::Rng;
use rocke_arch::Scalar::{self, Bf16, F16, F32, F64, I8, I16, I32, I64};
use rocke_ir::Opcode::{self, *};
use rocke_ir::{Builder, Type, Val};

/// The type of each variable.
pub const VARIABLES: [Scalar; 12] = [I8, I16, I32, I32, I32, I64, I64, F16, Bf16, F32, F32, F64];

const INT_OPS: &[Opcode] = &[
    Add, Sub, Mul, MulHi, Sdiv, Udiv, Srem, Urem, Smin, Smax, Umin, Umax, Shl, Lshr, Ashr, And, Or,
    Xor, Popcount, Clz,
];
const FLOAT_OPS: &[Opcode] = &[
    Fadd, Fsub, Fmul, Fdiv, Sqrt, Fneg, Fabs, Fmin, Fmax, FminNum, FmaxNum, Floor, Ceil, Trunc,
    Round,
];

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Variable(usize),
    Constant(u64),
}

#[derive(Debug)]
pub enum Statement {
    Op {
        to: usize,
        op: Opcode,
        args: [Source; 2],
    },
    Convert {
        to: usize,
        from: usize,
        signed: bool,
    },
    Select {
        to: usize,
        test: Test,
        other: Source,
    },
    /// Turns a vector's elements round by one.
    Rotate(usize),
    If(Test, Vec<Statement>, Vec<Statement>),
    /// Runs as often as the low two bits of an i32 say, with the counter in another.
    For {
        count: usize,
        counter: usize,
        body: Vec<Statement>,
    },
    Twice(Vec<Statement>),
}

/// Whether a variable is less than something.
#[derive(Clone, Copy, Debug)]
pub struct Test(usize, Source);

/// Mostly the values at which ops and folding rules change their behaviour.
pub fn number(rng: &mut Rng, ty: Scalar) -> u64 {
    if ty.is_float() {
        let edges = [
            0.0,
            -0.0,
            1.0,
            -1.0,
            0.5,
            2.5,
            f64::INFINITY,
            f64::NAN,
            65504.0,
            3e9,
            -1e19,
            1e-7,
            1e-40,
        ];
        return ty.encode(if rng.bool() {
            edges[rng.usize(..edges.len())]
        } else {
            (rng.f64() - 0.5) * 600.0
        });
    }
    let sign = 1 << (ty.bits() - 1);
    ty.truncate(if rng.bool() {
        [0, 1, 2, 16, u64::MAX, sign, sign - 1][rng.usize(..7)]
    } else {
        rng.u64(..)
    })
}

pub fn generate(rng: &mut Rng, len: usize, depth: u32) -> Vec<Statement> {
    let variable = |rng: &mut Rng, ty| loop {
        let index = rng.usize(..VARIABLES.len());
        if VARIABLES[index] == ty {
            break index;
        }
    };
    let source = |rng: &mut Rng, ty| match rng.u8(..3) {
        0 => Source::Constant(number(rng, ty)),
        _ => Source::Variable(variable(rng, ty)),
    };
    let statement = |_| {
        let [to, other] = [(); 2].map(|()| rng.usize(..VARIABLES.len()));
        let (ty, test) = (VARIABLES[to], Test(other, source(rng, VARIABLES[other])));
        let body = |rng: &mut Rng| {
            let len = rng.usize(..6);
            generate(rng, len, depth - 1)
        };
        match rng.u8(..if depth == 0 { 13 } else { 16 }) {
            0..8 => {
                let ops = if ty.is_float() { FLOAT_OPS } else { INT_OPS };
                Statement::Op {
                    to,
                    op: ops[rng.usize(..ops.len())],
                    args: [source(rng, ty), source(rng, ty)],
                }
            }
            8..11 => Statement::Convert {
                to,
                from: other,
                signed: rng.bool(),
            },
            11 => Statement::Select {
                to,
                test,
                other: source(rng, ty),
            },
            12 => Statement::Rotate(to),
            13 => Statement::If(test, body(rng), body(rng)),
            14 => Statement::For {
                count: variable(rng, I32),
                counter: variable(rng, I32),
                body: body(rng),
            },
            _ => Statement::Twice(body(rng)),
        }
    };
    (0..len).map(statement).collect()
}

fn is_division(op: Opcode) -> bool {
    matches!(op, Sdiv | Udiv | Srem | Urem)
}

fn picks_a_zero(op: Opcode) -> bool {
    matches!(op, Fmin | Fmax | FminNum | FmaxNum)
}

/// Adds the statements to a kernel, and gives the variables' new values.
pub fn build<'k>(k: &'k Builder, statements: &[Statement], variables: &[Val<'k>]) -> Vec<Val<'k>> {
    let mut vars = variables.to_vec();
    let len = vars[0].ty().count();
    for statement in statements {
        let read = |source, of: usize| match source {
            Source::Variable(index) => vars[index],
            Source::Constant(bits) => k.bits(Type::Data(VARIABLES[of], len), bits),
        };
        let holds = |Test(left, right)| vars[left].lt(read(right, left));
        match *statement {
            Statement::Op { to, op, args } => {
                let [a, b] = args.map(|arg| read(arg, to));
                vars[to] = match op {
                    Popcount | Clz | Sqrt | Fneg | Fabs | Floor | Ceil | Trunc | Round => {
                        a.unary(op)
                    }
                    _ if is_division(op) => a.binary(op, (b & 63) + 1),
                    _ if picks_a_zero(op) => a.binary(op, b) + 0.0,
                    _ => a.binary(op, b),
                };
            }
            Statement::Convert {
                to,
                from,
                signed: true,
            } => vars[to] = vars[from].to(VARIABLES[to]),
            Statement::Convert { to, from, .. } => vars[to] = vars[from].to_unsigned(VARIABLES[to]),
            Statement::Select { to, test, other } => {
                vars[to] = holds(test).select(vars[to], read(other, to))
            }
            Statement::Rotate(_) if len == 1 => {}
            Statement::Rotate(to) => {
                vars[to] = k.concat(&[vars[to].slice(1, len - 1), vars[to].at(0)])
            }
            Statement::If(test, ref then, ref otherwise) => {
                vars = k.branch(
                    holds(test).at(0),
                    || build(k, then, &vars),
                    || build(k, otherwise, &vars),
                );
            }
            Statement::For {
                count,
                counter,
                ref body,
            } => {
                vars = k.for_range(0, vars[count].at(0) & 3, 1, &vars, |round, carried| {
                    let mut carried = carried.to_vec();
                    carried[counter] = round.splat(len);
                    build(k, body, &carried)
                });
            }
            Statement::Twice(ref body) => {
                vars.push(k.constant(I32, 2));
                vars = k.repeat(&vars, |carried| {
                    let (left, carried) = carried.split_last().unwrap();
                    (
                        (*left - 1).gt(0),
                        [build(k, body, carried), vec![*left - 1]].concat(),
                    )
                });
                vars.pop();
            }
        }
    }
    vars
}

/// Runs the statements for one thread, whose variables are vectors of bits.
pub fn interpret(statements: &[Statement], vars: &mut [Vec<u64>]) {
    let len = vars[0].len();
    for statement in statements {
        let read = |source, at: usize| match source {
            Source::Variable(index) => vars[index][at],
            Source::Constant(bits) => bits,
        };
        let holds =
            |Test(left, right), at: usize| match (VARIABLES[left], vars[left][at], read(right, at))
            {
                (ty, a, b) if ty.is_float() => ty.decode(a) < ty.decode(b),
                (ty, a, b) => ty.sign_extend(a) < ty.sign_extend(b),
            };
        let each = |element: &dyn Fn(usize) -> u64| (0..len).map(element).collect::<Vec<_>>();
        match *statement {
            Statement::Op {
                to,
                op,
                args: [a, b],
            } => {
                let apply = if VARIABLES[to].is_float() {
                    float_op
                } else {
                    int_op
                };
                vars[to] = each(&|at| apply(op, VARIABLES[to], read(a, at), read(b, at)));
            }
            Statement::Convert { to, from, signed } => {
                vars[to] =
                    each(&|at| convert(vars[from][at], VARIABLES[from], VARIABLES[to], signed));
            }
            Statement::Select { to, test, other } => {
                vars[to] = each(&|at| {
                    if holds(test, at) {
                        vars[to][at]
                    } else {
                        read(other, at)
                    }
                });
            }
            Statement::Rotate(to) => vars[to].rotate_left(1),
            Statement::If(test, ref then, ref otherwise) => {
                interpret(if holds(test, 0) { then } else { otherwise }, vars)
            }
            Statement::For {
                count,
                counter,
                ref body,
            } => {
                for round in 0..vars[count][0] & 3 {
                    vars[counter].fill(round);
                    interpret(body, vars);
                }
            }
            Statement::Twice(ref body) => (0..2).for_each(|_| interpret(body, vars)),
        }
    }
}

fn int_op(op: Opcode, ty: Scalar, a: u64, b: u64) -> u64 {
    let b = if is_division(op) { (b & 63) + 1 } else { b };
    let ([x, y], [p, q]) = (
        [a, b].map(|bits| i128::from(ty.sign_extend(bits))),
        [a, b].map(i128::from),
    );
    let shift = b % u64::from(ty.bits());
    let result = match op {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        MulHi => ((p as u128 * q as u128) >> ty.bits()) as i128,
        Sdiv => x / y,
        Udiv => p / q,
        Srem => x % y,
        Urem => p % q,
        Smin => x.min(y),
        Smax => x.max(y),
        Umin => p.min(q),
        Umax => p.max(q),
        Shl => p << shift,
        Lshr => p >> shift,
        Ashr => x >> shift,
        And => p & q,
        Or => p | q,
        Xor => p ^ q,
        Popcount => a.count_ones().into(),
        _ => (ty.bits() - a.checked_ilog2().map_or(0, |top| top + 1)).into(),
    };
    ty.truncate(result as u64)
}

fn float_op(op: Opcode, ty: Scalar, a: u64, b: u64) -> u64 {
    let (x, y) = (ty.decode(a), ty.decode(b));
    ty.encode(match op {
        Fadd => x + y,
        Fsub => x - y,
        Fmul => x * y,
        Fdiv => x / y,
        Sqrt => x.sqrt(),
        Fneg => -x,
        Fabs => x.abs(),
        Fmin | Fmax if x.is_nan() || y.is_nan() => f64::NAN,
        Fmin | FminNum => x.min(y) + 0.0,
        Fmax | FmaxNum => x.max(y) + 0.0,
        Floor => x.floor(),
        Ceil => x.ceil(),
        Trunc => x.trunc(),
        _ => x.round_ties_even(),
    })
}

fn convert(bits: u64, from: Scalar, to: Scalar, signed: bool) -> u64 {
    let whole = if signed {
        i128::from(from.sign_extend(bits))
    } else {
        bits.into()
    };
    match (from.is_float(), to) {
        (true, _) if to.is_int() && !signed => {
            (from.decode(bits) as u64).min(to.truncate(u64::MAX))
        }
        (true, _) => to.encode(from.decode(bits)),
        (false, F32) => (whole as f32).to_bits().into(),
        (false, _) if to.is_float() => to.encode(whole as f64),
        (false, _) => to.truncate(whole as u64),
    }
}

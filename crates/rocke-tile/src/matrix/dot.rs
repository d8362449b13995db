//! `dot`, on tiles wherever they are.
//!
//! | Operand | In registers | In LDS |
//! |---|---|---|
//! | A | Converted to the atom's layout, which is free for the result of another `dot` | Read |
//! | B | Written to LDS, since every wave needs all of it | Read |
//!
//! A tile in LDS that lies the wrong way round for the target is written again. A pipeline sees
//! that coming, and stores its tiles the right way round in the first place.

use rocke_arch::Scalar;
use rocke_ir::Builder;
use rocke_ir::typed::{Dynamic, Elem, bf16, f16};

use super::pending::{PendingDot, State};
use super::product::Plan;
use super::{GemmShape, MatrixStep, Side, TileProduct};
use crate::layout::{COLUMNS, Coords, ROWS};
use crate::memory::SharedTile;
use crate::registers::RegisterTile;
use crate::workgroup::{arch_of, threads_of};

/// `a * b`, for tiles of `[M, K]` and `[K, N]` in f16, bf16, fp8 or f32.
///
/// It picks the target's largest matrix instruction that fits, and gives each wave whole rows if
/// there are enough. The kernel must have [named its architecture](Builder::set_arch).
#[track_caller]
pub fn dot<'k, A, B>(a: &A, b: &B) -> RegisterTile<'k, f32>
where
    A: DotOperand<'k, Elem: Multiplies<B::Elem>>,
    B: DotOperand<'k>,
{
    let [a, b] = [a.located(), b.located()];
    let k = a.builder();
    let _blame = k.blame_caller();
    let is_float = k.require(a.elem().is_float(), || {
        "`dot` gives f32: for integers, use `dot_add` with a tile of i32".to_owned()
    });
    match inferred(&a, &b).filter(|_| is_float) {
        Some(product) => product.multiply(a, b, None).typed(),
        None => RegisterTile::zeros(k, [a.shape()[ROWS], b.shape()[COLUMNS]]),
    }
}

/// `a * b + accumulator`, which is f32, or i32 for operands of i8. See [`dot`].
#[track_caller]
pub fn dot_add<'k, A, B, S: Elem>(
    a: &A,
    b: &B,
    accumulator: RegisterTile<'k, S>,
) -> RegisterTile<'k, S>
where
    A: DotOperand<'k, Elem: Multiplies<B::Elem>>,
    B: DotOperand<'k>,
{
    let _blame = accumulator.builder().blame_caller();
    match inferred(&a.located(), &b.located()) {
        Some(product) => product.dot_add(a, b, accumulator),
        None => accumulator,
    }
}

/// A [`RegisterTile`] or a [`SharedTile`].
pub trait DotOperand<'k> {
    /// Its element type.
    type Elem;

    #[doc(hidden)]
    fn located(&self) -> Located<'k>;
}

/// Says that tiles of this type can multiply tiles of `B`: the types are equal, or one is left to
/// the verifier.
#[diagnostic::on_unimplemented(
    message = "a tile of `{Self}` cannot multiply one of `{B}`",
    note = "nothing is converted unasked: use `.cast::<{B}>()`"
)]
pub trait Multiplies<B> {}

impl<T: Elem> Multiplies<T> for T {}

macro_rules! multiplies_dynamic {
    ($($ty:ty)*) => {$(
        impl Multiplies<Dynamic> for $ty {}
        impl Multiplies<$ty> for Dynamic {}
    )*};
}
multiplies_dynamic!(f16 bf16 f32 i8);

/// An operand, wherever it is.
#[derive(Clone)]
pub enum Located<'k> {
    Registers(RegisterTile<'k>),
    Shared(SharedTile<'k>),
}

impl<'k, T: Elem> DotOperand<'k> for RegisterTile<'k, T> {
    type Elem = T;

    fn located(&self) -> Located<'k> {
        Located::Registers(self.dynamic())
    }
}

impl<'k, T: Elem> DotOperand<'k> for SharedTile<'k, T> {
    type Elem = T;

    fn located(&self) -> Located<'k> {
        Located::Shared(self.dynamic())
    }
}

impl<'k, D: DotOperand<'k> + ?Sized> DotOperand<'k> for Box<D> {
    type Elem = D::Elem;

    fn located(&self) -> Located<'k> {
        D::located(self)
    }
}

impl<'k> Located<'k> {
    pub(super) fn builder(&self) -> &'k Builder {
        match self {
            Located::Registers(tile) => tile.builder(),
            Located::Shared(tile) => tile.builder(),
        }
    }

    fn shape(&self) -> Coords {
        match self {
            Located::Registers(tile) => tile.shape(),
            Located::Shared(tile) => tile.shape(),
        }
    }

    fn elem(&self) -> Scalar {
        match self {
            Located::Registers(tile) => tile.elem(),
            Located::Shared(tile) => tile.elem(),
        }
    }

    fn transposed(&self) -> Self {
        match self {
            Located::Registers(tile) => Located::Registers(tile.transposed()),
            Located::Shared(tile) => Located::Shared(tile.transposed()),
        }
    }
}

/// The product that suits these operands. If there is none, the verifier says why.
fn inferred(a: &Located<'_>, b: &Located<'_>) -> Option<TileProduct> {
    let k = a.builder();
    let arch = arch_of(k)?;
    let depths_agree = k.require(a.shape()[COLUMNS] == b.shape()[ROWS], || {
        format!(
            "a tile of {:?} cannot multiply one of {:?}: A needs a column for each row of B",
            a.shape(),
            b.shape()
        )
    });
    if !depths_agree {
        return None;
    }
    let dtype = a.elem();
    let shape = GemmShape {
        m: a.shape()[ROWS],
        n: b.shape()[COLUMNS],
        k: a.shape()[COLUMNS],
    };
    let threads = threads_of(k);
    let all_waves = threads / arch.wave_size();

    // The most waves along M first, and then along N. Waves that are left over compute copies.
    let halvings = |most: u32| (0..=most.max(1).ilog2()).rev().map(|bit| 1u32 << bit);
    let grids = halvings(all_waves)
        .flat_map(|down| halvings(all_waves / down).map(move |across| [down, across]));
    let plan = |waves: Coords| {
        let share = GemmShape {
            m: shape.m / waves[ROWS],
            n: shape.n / waves[COLUMNS],
            ..shape
        };
        let step = MatrixStep::fitting(arch, dtype, share)?;
        let plan = Plan {
            arch,
            step,
            shape,
            waves,
            all_waves,
            is_chained: true,
            is_interleaved: false,
            transposed: [false; 2],
        };
        plan.fault().is_none().then_some(plan)
    };
    let has_waves = threads.is_power_of_two() && all_waves > 0;
    let plan = grids.filter(|_| has_waves).find_map(plan);
    k.require(plan.is_some(), || {
        let GemmShape { m, n, k } = shape;
        let smallest = MatrixStep::atoms(arch, dtype).min_by_key(|atom| atom.m);
        let reason = match smallest.map(|atom| (atom.m, MatrixStep::Atom(atom).min_depth(arch))) {
            _ if !MatrixStep::exists(arch, dtype) => {
                "it has no matrix instruction for that type".to_owned()
            }
            _ if !has_waves => format!(
                "the threads must be a power of two, from {}",
                arch.wave_size()
            ),
            Some((side, depth)) => format!(
                "the sides must be powers of two, from {side}x{side}x{depth} to what registers hold"
            ),
            None => {
                "the sides must be powers of two, with a K of four and four results for each lane"
                    .to_owned()
            }
        };
        format!("{threads} threads of {arch} cannot multiply {m}x{n}x{k} of {dtype}: {reason}")
    });
    plan.map(Plan::build)
}

impl TileProduct {
    /// [`dot`], with this product's step and waves.
    #[track_caller]
    pub fn dot<'k, A, B>(&self, a: &A, b: &B) -> RegisterTile<'k, f32>
    where
        A: DotOperand<'k, Elem: Multiplies<B::Elem>>,
        B: DotOperand<'k>,
    {
        let a = a.located();
        let _blame = a.builder().blame_caller();
        self.multiply(a, b.located(), None).typed()
    }

    /// [`dot_add`], with this product's step and waves.
    #[track_caller]
    pub fn dot_add<'k, A, B, S: Elem>(
        &self,
        a: &A,
        b: &B,
        accumulator: RegisterTile<'k, S>,
    ) -> RegisterTile<'k, S>
    where
        A: DotOperand<'k, Elem: Multiplies<B::Elem>>,
        B: DotOperand<'k>,
    {
        let _blame = accumulator.builder().blame_caller();
        self.multiply(a.located(), b.located(), Some(accumulator.dynamic()))
            .typed()
    }

    /// Starts `a * b`, and adds the `accumulator` if there is one. Other work can go between this
    /// and the [wait](PendingDot::wait), and warpgroups multiply meanwhile.
    #[track_caller]
    pub fn start_dot<'k, A, B>(
        &self,
        a: &A,
        b: &B,
        accumulator: Option<RegisterTile<'k, f32>>,
    ) -> PendingDot<'k>
    where
        A: DotOperand<'k, Elem: Multiplies<B::Elem>>,
        B: DotOperand<'k>,
    {
        let a = a.located();
        let _blame = a.builder().blame_caller();
        self.start(a, b.located(), accumulator.map(|sum| sum.dynamic()))
    }

    /// A, in the layout in which the atoms take it. A loop that gets it so has nothing to convert.
    #[track_caller]
    pub fn in_fragments<'k, T: Elem>(&self, a: &RegisterTile<'k, T>) -> RegisterTile<'k, T> {
        let fragments = self.layouts.operands[Side::M].in_registers.as_ref();
        fragments.map_or_else(|| a.clone(), |layout| a.in_layout(layout))
    }

    /// A, in LDS of its own and swizzled for this product. This holds a barrier.
    #[track_caller]
    pub fn in_lds<'k, T: Elem>(&self, a: &RegisterTile<'k, T>) -> SharedTile<'k, T> {
        let k = a.builder();
        let _blame = k.blame_caller();
        let shape = self.stored_shape(Side::M);
        if !self.prefers_warpgroups || !self.fills_panels(Side::M) {
            return a.to_shared_for(&[self.reads(Side::M)]);
        }
        let swizzle = self.warpgroup_swizzle(Side::M);
        a.written_to(SharedTile::with_swizzle(
            k,
            self.plan.step.dtype(),
            shape,
            &swizzle,
            1,
        ))
    }

    fn multiply<'k>(
        &self,
        a: Located<'k>,
        b: Located<'k>,
        accumulator: Option<RegisterTile<'k>>,
    ) -> RegisterTile<'k> {
        self.start(a, b, accumulator).finish(0)
    }

    fn start<'k>(
        &self,
        a: Located<'k>,
        b: Located<'k>,
        accumulator: Option<RegisterTile<'k>>,
    ) -> PendingDot<'k> {
        let k = a.builder();
        k.set_arch(self.plan.arch);
        let zeros = self.zeros(k);
        let adds = accumulator.is_some();
        if !self.takes(&a, &b, accumulator.as_ref()) {
            return PendingDot {
                product: self.clone(),
                state: State::Refused { zeros },
                adds,
            };
        }

        let operands = [
            self.placed(Side::M, a),
            self.placed(Side::N, b.transposed()),
        ];
        let is_transposed = |operand: &Located<'k>| match operand {
            Located::Shared(tile) => tile.contiguous_axis() == ROWS,
            Located::Registers(_) => false,
        };
        let product = Plan {
            transposed: operands.each_ref().map(is_transposed),
            ..self.plan
        }
        .build();
        // Which way round B lies may change the result's layout, so only now is that known.
        let accumulators = accumulator.map_or(zeros, |accumulator| {
            accumulator
                .in_layout(product.result_layout())
                .registers()
                .to_vec()
        });
        let running = match self.prefers_warpgroups {
            true => product.start_by_warpgroups(&operands, &accumulators),
            false => None,
        };
        let state = match running {
            Some(sums) => State::Running { sums },
            None => State::Deferred {
                operands: Box::new(operands),
                accumulators,
            },
        };
        PendingDot {
            product,
            state,
            adds,
        }
    }

    /// Whether the operands have this product's shape and types. If not, the verifier says so.
    fn takes<'k>(
        &self,
        a: &Located<'k>,
        b: &Located<'k>,
        accumulator: Option<&RegisterTile<'k>>,
    ) -> bool {
        let builder = a.builder();
        let GemmShape { m, n, k } = self.plan.shape;
        let dtype = self.plan.step.dtype();
        let threads = self.plan.all_waves * self.plan.arch.wave_size();
        let found = threads_of(builder);
        let is_as_wanted = |name: &str, operand: &Located<'k>, elem: Scalar, shape: Coords| {
            builder.require(operand.elem() == elem && operand.shape() == shape, || {
                format!(
                    "in a product of {m}x{n}x{k}, {name} must be {elem} in {shape:?}, but is {} in {:?}",
                    operand.elem(),
                    operand.shape()
                )
            })
        };
        let sum_type = self.accumulator_type();
        builder.require(found == threads, || {
            format!("this product takes {threads} threads, but there are {found}")
        }) && is_as_wanted("A", a, dtype, [m, k])
            && is_as_wanted("B", b, dtype, [k, n])
            && accumulator
                .is_none_or(|sum| is_as_wanted("the accumulator", &sum.located(), sum_type, [m, n]))
    }

    /// A `rows x K` operand, in a place and a layout from which the step can take it.
    fn placed<'k>(&self, side: Side, operand: Located<'k>) -> Located<'k> {
        let tile = match operand {
            Located::Registers(tile) => tile,
            Located::Shared(tile) => {
                let needs_k_contiguous = !self.plan.step.reads_transposed(self.plan.arch);
                let as_stored = tile.preferring(needs_k_contiguous.then_some(COLUMNS));
                if !needs_k_contiguous || as_stored.contiguous_axis() == COLUMNS {
                    return Located::Shared(as_stored);
                }
                RegisterTile::read(&as_stored)
            }
        };
        match &self.layouts.operands[side].in_registers {
            Some(fragments) if side == Side::M => Located::Registers(tile.in_layout(fragments)),
            _ => {
                let tile = tile.with_hoistable_indices();
                let write = || tile.to_shared_for(&[self.reads(side)]);
                Located::Shared(tile.builder().hoisted(tile.registers(), write))
            }
        }
    }
}

//! Computing on each element of some tiles, once they have one shape and one layout.

use std::ops;

use rocke_arch::Scalar;
use rocke_ir::typed::{Bits, Dynamic, Elem, Float, Int, Known, Number, Truth};
use rocke_ir::{Operand, Val};

use super::{Position, RegisterTile, whole_vector};
use crate::layout::{COLUMNS, Layout, ROWS};
use crate::workgroup::threads_of;

/// Past this many operations, a trip through LDS is cheaper than computing a tile again.
const MAX_RECIPE_COST: u32 = 12;

/// A tile of `T`s, or a scalar or a number that stands for one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot stand for a tile of `{T}`",
    note = "nothing is converted unasked: use `.cast::<{T}>()`"
)]
pub trait TileOperand<'k, T> {
    /// The tile to use beside `like`.
    #[track_caller]
    fn into_tile(self, like: &RegisterTile<'k, T>) -> RegisterTile<'k, T>;
}

impl<'k, T: Elem> TileOperand<'k, T> for RegisterTile<'k, T> {
    fn into_tile(self, _: &Self) -> Self {
        self
    }
}

impl<'k, T: Elem> TileOperand<'k, T> for &RegisterTile<'k, T> {
    fn into_tile(self, _: &RegisterTile<'k, T>) -> RegisterTile<'k, T> {
        self.clone()
    }
}

macro_rules! scalar_operands {
    ($($ty:ty: $bound:ident),*) => {$(
        impl<'k, T: $bound> TileOperand<'k, T> for $ty {
            fn into_tile(self, like: &RegisterTile<'k, T>) -> RegisterTile<'k, T> {
                RegisterTile::splat(self.into_val(like.k, like.elem().into()), [1, 1])
            }
        }
    )*};
}
scalar_operands!(Val<'k, T>: Elem, i32: Elem, u32: Elem, f32: Float, f64: Float);

/// The layout in which `tiles` meet. That of a tile which cannot be rematerialised is kept if it
/// can be.
fn common_layout(tiles: &[RegisterTile<'_>]) -> Layout {
    let mut by_preference: Vec<_> = tiles.iter().collect();
    by_preference.sort_by_key(|tile| tile.recipe.is_some());
    let layouts = || by_preference.iter().map(|tile| &tile.layout);
    let along = |axis: usize| layouts().find(|layout| layout.shape()[axis] > 1);
    match (along(ROWS), along(COLUMNS)) {
        (Some(rows), Some(columns)) => {
            let shape = [rows.shape()[ROWS], columns.shape()[COLUMNS]];
            let whole = layouts().find(|layout| layout.shape() == shape).cloned();
            whole
                .or_else(|| Layout::outer_product(rows, columns))
                .unwrap_or_else(|| rows.spread(shape))
        }
        (Some(vector), None) | (None, Some(vector)) => vector.clone(),
        (None, None) => Layout::uniform(threads_of(tiles[0].k)),
    }
}

/// Applies `compute` to the vectors that `tiles` have in the same place.
#[track_caller]
fn elementwise<'k, U: Elem>(
    tiles: &[RegisterTile<'k>],
    mut compute: impl FnMut(&[Val<'k>]) -> Val<'k>,
) -> RegisterTile<'k, U> {
    let blame = tiles[0].k.blame_caller();
    let shape =
        [ROWS, COLUMNS].map(|axis| tiles.iter().map(|tile| tile.shape[axis]).fold(1, u32::max));
    let broadcasts = |tile: &RegisterTile<'k>| {
        let is_repeatable = |axis: usize| [1, shape[axis]].contains(&tile.shape[axis]);
        is_repeatable(ROWS) && is_repeatable(COLUMNS)
    };
    let is_valid = tiles[0].k.require(tiles.iter().all(broadcasts), || {
        let shapes = Vec::from_iter(tiles.iter().map(|tile| format!("{:?}", tile.shape)));
        format!(
            "tiles of {} cannot be broadcast to one shape",
            shapes.join(" and ")
        )
    });
    let widened = |tile: &RegisterTile<'k>| match is_valid {
        true => tile.broadcast(shape),
        false => RegisterTile::splat(tile.vectors[0].at(0), shape),
    };
    let tiles = Vec::from_iter(tiles.iter().map(widened));
    let mut layout = common_layout(&tiles);
    let mut converted: Vec<_> = tiles.iter().map(|tile| tile.in_layout(&layout)).collect();
    if converted.iter().any(|tile| tile.layout != layout) {
        // The verifier will say why they do not fit.
        layout = Layout::uniform(threads_of(tiles[0].k));
        converted = Vec::from_iter(
            tiles
                .iter()
                .map(|tile| RegisterTile::splat(tile.vectors[0].at(0), [1, 1])),
        );
    }
    let vector = |index: usize| {
        let operands: Vec<_> = converted.iter().map(|tile| tile.vectors[index]).collect();
        whole_vector(blame.lifted(|| compute(&operands)), layout.vector_len())
    };
    let vectors = (0..converted[0].vectors.len()).map(vector).collect();
    let thread = tiles.iter().find_map(|tile| tile.thread);
    RegisterTile {
        shape,
        thread,
        ..RegisterTile::from_vectors(layout, vectors)
    }
}

/// Like [`elementwise`], and the result can be rematerialised if the operands can.
#[track_caller]
fn operation<'k, U: Elem>(
    tiles: Vec<RegisterTile<'k>>,
    compute: impl Fn(&[Val<'k>]) -> Val<'k> + 'k,
) -> RegisterTile<'k, U> {
    let _blame = tiles[0].k.blame_caller();
    let result = elementwise(&tiles, &compute);
    let varying = tiles.iter().filter(|tile| tile.layout.shape() != [1, 1]);
    let cost: Option<u32> = varying.map(|tile| Some(tile.recipe.as_ref()?.cost)).sum();
    match cost {
        Some(cost @ 1..MAX_RECIPE_COST) => result.with_recipe(cost + 1, move |layout| {
            let remade: Vec<_> = tiles.iter().map(|tile| tile.in_layout(layout)).collect();
            elementwise(&remade, &compute)
        }),
        _ => result,
    }
}

/// Closures. Each is called once for each of a thread's vectors, and treats it like a scalar.
impl<'k, T: Elem> RegisterTile<'k, T> {
    /// Computes on each element.
    #[track_caller]
    pub fn map<U: Elem>(
        &self,
        mut apply: impl FnMut(Val<'k, T>) -> Val<'k, U>,
    ) -> RegisterTile<'k, U> {
        elementwise(&[self.dynamic()], |x| apply(x[0].typed()).dynamic())
    }

    /// Computes on each element and the one in the same place of `other`.
    #[track_caller]
    pub fn zip<U: Elem, V: Elem>(
        &self,
        other: &RegisterTile<'k, U>,
        mut apply: impl FnMut(Val<'k, T>, Val<'k, U>) -> Val<'k, V>,
    ) -> RegisterTile<'k, V> {
        elementwise(&[self.dynamic(), other.dynamic()], |x| {
            apply(x[0].typed(), x[1].typed()).dynamic()
        })
    }

    /// Computes on each vector of neighbouring columns, given its row and a vector of its columns
    /// in a matrix where the tile is at `corner`.
    #[track_caller]
    pub fn map_at<U: Elem>(
        &self,
        corner: [Val<'k, i32>; 2],
        mut apply: impl FnMut([Val<'k, i32>; 2], Val<'k, T>) -> Val<'k, U>,
    ) -> RegisterTile<'k, U> {
        self.map_vectors(|at, vector| {
            let first = corner[COLUMNS] + at.origin[COLUMNS].typed::<i32>();
            apply(
                [corner[ROWS] + at.row(), at.column_offsets() + first],
                vector,
            )
        })
    }

    /// Computes on each vector of neighbouring columns, given where it is in the tile.
    #[track_caller]
    pub fn map_vectors<U: Elem>(
        &self,
        mut apply: impl FnMut(Position<'k>, Val<'k, T>) -> Val<'k, U>,
    ) -> RegisterTile<'k, U> {
        let tile = self.row_major();
        let mut positions = tile.vectors().into_iter().map(|(at, _)| at);
        tile.map(|vector| {
            apply(
                positions.next().expect("each vector has a position"),
                vector,
            )
        })
    }

    /// The tile with `other` in each row's columns from `end` on, and in those before `start`. Both
    /// are column vectors, or `[1, 1]` tiles for a bound that all rows share.
    ///
    /// This is how to mask a causal or a sliding window. It takes one comparison for each bound and
    /// element, and unlike [`column_indices`](Self::column_indices) holds no registers.
    #[track_caller]
    pub fn masked_outside(
        &self,
        start: Option<&RegisterTile<'k, i32>>,
        end: &RegisterTile<'k, i32>,
        other: impl TileOperand<'k, T>,
    ) -> Self {
        let _blame = self.k.blame_caller();
        let tile = self.row_major();
        // The bounds move to the thread's origin, which leaves each column a constant.
        let origin = tile.layout.origin(tile.thread())[COLUMNS].typed::<i32>();
        let offsets = tile.map_vectors(|at, _| at.column_offsets());
        let from_origin = |bound: &RegisterTile<'k, i32>| {
            bound
                .in_layout(&tile.layout.without(COLUMNS))
                .map(|bound| bound - origin)
        };
        let other = other.into_tile(&tile);
        let operands = [
            tile.dynamic(),
            other.dynamic(),
            offsets.dynamic(),
            from_origin(end).dynamic(),
        ];
        let operands = Vec::from_iter(
            operands
                .into_iter()
                .chain(start.map(|start| from_origin(start).dynamic())),
        );
        // Each vector is done before the next, since comparisons that wait take scalar registers.
        elementwise(&operands, |x| {
            let (&[value, other, offset, end], start) =
                x.split_first_chunk().expect("four were given");
            let is_kept = start
                .iter()
                .fold(offset.lt(end), |is_kept, &start| is_kept & offset.ge(start));
            is_kept.select(value, other)
        })
    }

    /// The same numbers as `U`s.
    #[track_caller]
    pub fn cast<U: Known>(&self) -> RegisterTile<'k, U> {
        operation(vec![self.dynamic()], |x| {
            x[0].typed::<T>().cast::<U>().dynamic()
        })
    }

    /// The same numbers in another element type.
    #[track_caller]
    pub fn to(&self, elem: Scalar) -> RegisterTile<'k, Dynamic> {
        operation(vec![self.dynamic()], move |x| x[0].typed::<T>().to(elem))
    }
}

/// The methods and operators of [`Val`], on each element.
macro_rules! lifted {
    ($bound:ident: unary $($method:ident)*) => {
        impl<'k, T: $bound> RegisterTile<'k, T> {$(
            #[doc = concat!("[`Val::", stringify!($method), "`] on each element.")]
            #[track_caller]
            pub fn $method(&self) -> Self {
                operation(vec![self.dynamic()], |x| x[0].typed::<T>().$method().dynamic())
            }
        )*}
    };
    ($bound:ident: binary -> $result:ty: $($method:ident)*) => {
        impl<'k, T: $bound> RegisterTile<'k, T> {$(
            #[doc = concat!("[`Val::", stringify!($method), "`] on each pair of elements.")]
            #[track_caller]
            pub fn $method(&self, rhs: impl TileOperand<'k, T>) -> RegisterTile<'k, $result> {
                let operands = vec![self.dynamic(), rhs.into_tile(self).retyped()];
                operation(operands, |x| x[0].typed::<T>().$method(x[1].typed::<T>()).dynamic())
            }
        )*}
    };
    ($bound:ident: operators $($trait:ident $method:ident)*) => {$(
        impl<'k, T: $bound, R: TileOperand<'k, T>> ops::$trait<R> for &RegisterTile<'k, T> {
            type Output = RegisterTile<'k, T>;

            #[track_caller]
            fn $method(self, rhs: R) -> Self::Output {
                let operands = vec![self.dynamic(), rhs.into_tile(self).retyped()];
                operation(operands, |x| ops::$trait::$method(x[0].typed::<T>(), x[1].typed::<T>()).dynamic())
            }
        }

        impl<'k, T: $bound, R: TileOperand<'k, T>> ops::$trait<R> for RegisterTile<'k, T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, rhs: R) -> Self {
                ops::$trait::$method(&self, rhs)
            }
        }
    )*};
    ($bound:ident: prefix $trait:ident $method:ident) => {
        impl<'k, T: $bound> ops::$trait for &RegisterTile<'k, T> {
            type Output = RegisterTile<'k, T>;

            #[track_caller]
            fn $method(self) -> Self::Output {
                operation(vec![self.dynamic()], |x| ops::$trait::$method(x[0].typed::<T>()).dynamic())
            }
        }

        impl<T: $bound> ops::$trait for RegisterTile<'_, T> {
            type Output = Self;

            #[track_caller]
            fn $method(self) -> Self {
                ops::$trait::$method(&self)
            }
        }
    };
}
lifted!(Float: unary abs floor ceil trunc round sqrt rsqrt exp exp2 log log2 tanh fast_exp2 fast_recip);
lifted!(Float: binary -> T: min_num max_num);
lifted!(Number: binary -> T: min max);
lifted!(Number: binary -> T::Bool: eq ne lt le gt ge);
lifted!(Number: operators Add add Sub sub Mul mul Div div);
lifted!(Int: operators Rem rem Shl shl Shr shr);
lifted!(Bits: operators BitAnd bitand BitOr bitor BitXor bitxor);
lifted!(Number: prefix Neg neg);
lifted!(Bits: prefix Not not);

impl<'k, T: Float> RegisterTile<'k, T> {
    /// `self * b + c`, rounded once.
    #[track_caller]
    pub fn fma(&self, b: impl TileOperand<'k, T>, c: impl TileOperand<'k, T>) -> Self {
        let operands = vec![
            self.dynamic(),
            b.into_tile(self).retyped(),
            c.into_tile(self).retyped(),
        ];
        operation(operands, |x| x[0].fma(x[1], x[2]))
    }
}

impl<'k, T: Truth> RegisterTile<'k, T> {
    /// `then` where this is true, else `otherwise`.
    #[track_caller]
    pub fn select<U: Elem>(
        &self,
        then: &RegisterTile<'k, U>,
        otherwise: impl TileOperand<'k, U>,
    ) -> RegisterTile<'k, U> {
        // The values come first, so that their layout is the one that is kept.
        let operands = vec![
            then.dynamic(),
            otherwise.into_tile(then).retyped(),
            self.dynamic(),
        ];
        operation(operands, |x| x[2].select(x[0], x[1]))
    }
}

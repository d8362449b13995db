//! A tensor in device memory, seen through transforms of its coordinates, as CK's tensor views are.
//!
//! ```text
//! coordinates ──▶ merge ──▶ embed ──▶ pad ──▶ strides ──▶ offset in the slice
//!                             each step may also find that there is no such element
//! ```

use std::ops::Range;
use std::rc::Rc;

use rocke_ir::typed::{Known, Mutability, ReadOnly, Slice, Writable};
use rocke_ir::{Builder, Operand, Type, Val};

use super::{Address, DEPTH, Place, Stored};
use crate::layout::{COLUMNS, PIECE_BYTES, ROWS};

type Int<'k> = Val<'k, i32>;
type Bool<'k> = Val<'k, bool>;

/// From coordinates inside the view to an element's index. It clears the flag where there is none.
type Locate<'k> = Rc<dyn Fn(Vec<Int<'k>>, &mut Bool<'k>) -> Int<'k> + 'k>;

/// An offset that is past the end of every slice.
const OUT_OF_RANGE: u32 = u32::MAX - 15;

/// A slice as a tensor. Outside the view, and in its padding, loads give zero and stores do
/// nothing, with no branch.
///
/// Each transform gives a new view and moves no data. A view knows from its sizes and from the
/// kernel's parameters how many neighbours are contiguous and aligned, and moves that many at a
/// time.
///
/// ```
/// use rocke_ir::kernel;
/// use rocke_ir::typed::{Aligned, MultipleOf};
/// use rocke_tile::TensorView;
///
/// kernel!("patches", 64, |k, x: Aligned<&[f32]>, n: i32, channels: MultipleOf<4>| {
///     let signal = TensorView::new(x, &[n, channels]);
///     // Each position with its two neighbours, which makes a convolution a matrix product.
///     let patches = signal.pad(0, 1, 1).embed(0, &[n, k.constant(3)], &[1, 1]).merge(1..3);
///     assert_eq!(patches.width(1), 4);
/// });
/// ```
#[derive(Clone)]
pub struct TensorView<'k, T, A = ReadOnly> {
    elements: Slice<'k, T, A>,
    buffer: Val<'k>,
    axes: Vec<Extent<'k>>,
    locate: Locate<'k>,
}

#[derive(Clone, Copy)]
struct Extent<'k> {
    size: Int<'k>,
    /// Each aligned group of this many positions is contiguous, aligned, and exists whole or not at
    /// all.
    width: u32,
    /// Whether neighbours along it lie side by side, aligned or not.
    is_contiguous: bool,
}

fn ints<'k>(k: &'k Builder, numbers: &[impl Operand<'k, i32>]) -> Vec<Int<'k>> {
    numbers
        .iter()
        .map(|number| number.into_val(k, Type::I32))
        .collect()
}

/// The strides of axes of these sizes, where the last varies fastest.
fn dense_strides<'k>(sizes: &[Int<'k>]) -> Vec<Int<'k>> {
    let mut strides: Vec<_> = sizes.iter().map(|size| size.like(1)).collect();
    for axis in (1..sizes.len()).rev() {
        strides[axis - 1] = strides[axis] * sizes[axis];
    }
    strides
}

fn dot<'k>(zero: Int<'k>, at: &[Int<'k>], strides: &[Int<'k>]) -> Int<'k> {
    at.iter()
        .zip(strides)
        .fold(zero, |sum, (&at, &stride)| sum + at * stride)
}

impl<'k> Extent<'k> {
    /// Axes of these `sizes`, which move along this one by `strides`.
    fn split(self, sizes: &[Int<'k>], strides: &[Int<'k>]) -> Vec<Extent<'k>> {
        let extent = |(axis, (&size, stride)): (usize, (&Int<'k>, &Int<'k>))| {
            let is_contiguous = self.is_contiguous && stride.known_number() == Some(1);
            let others = strides
                .iter()
                .enumerate()
                .filter(|&(other, _)| other != axis);
            let factors = others
                .map(|(_, stride)| stride.known_factor())
                .chain([size.known_factor()]);
            let width = factors.fold(if is_contiguous { self.width } else { 1 }, u32::min);
            Extent {
                size,
                width,
                is_contiguous,
            }
        };
        sizes.iter().zip(strides).enumerate().map(extent).collect()
    }
}

/// Making views.
impl<'k, T: Known, A: Mutability> TensorView<'k, T, A> {
    /// A dense tensor, whose last axis is contiguous.
    #[track_caller]
    pub fn new(elements: Slice<'k, T, A>, shape: &[impl Operand<'k, i32>]) -> Self {
        let k = elements.len().builder();
        let _blame = k.blame_caller();
        let shape = ints(k, shape);
        Self::strided(elements, &shape, &dense_strides(&shape))
    }

    /// A tensor whose axes are `strides` elements apart.
    #[track_caller]
    pub fn strided(
        elements: Slice<'k, T, A>,
        shape: &[impl Operand<'k, i32>],
        strides: &[impl Operand<'k, i32>],
    ) -> Self {
        let k = elements.len().builder();
        let _blame = k.blame_caller();
        k.require(shape.len() == strides.len(), || {
            format!(
                "{} sizes cannot have {} strides",
                shape.len(),
                strides.len()
            )
        });
        let start = elements.as_ptr().dynamic();
        let bytes = T::ELEM.bytes();
        let width = (start.known_factor().min(PIECE_BYTES) / bytes).max(1);
        let whole = Extent {
            size: elements.len(),
            width,
            is_contiguous: true,
        };
        let strides = ints(k, strides);
        let axes = whole.split(&ints(k, shape), &strides);

        // No access may straddle a buffer's end, even if the slice is shorter than the shape says.
        let widest = axes.iter().map(|axis| axis.width).max().unwrap_or(1);
        let buffer = start.buffer((elements.len() & !(widest - 1)) * bytes);
        let zero = elements.len().like(0);
        TensorView {
            elements,
            buffer,
            axes,
            locate: Rc::new(move |at, _| dot(zero, &at, &strides)),
        }
    }

    /// The size of each axis.
    pub fn shape(&self) -> Vec<Int<'k>> {
        self.axes.iter().map(|axis| axis.size).collect()
    }

    /// How many neighbours along `axis` one access can move.
    pub fn width(&self, axis: usize) -> u32 {
        self.axes.get(axis).map_or(1, |axis| axis.width)
    }

    /// Adds zeros `before` and `after` an axis.
    #[track_caller]
    pub fn pad(
        &self,
        axis: usize,
        before: impl Operand<'k, i32>,
        after: impl Operand<'k, i32>,
    ) -> Self {
        let _blame = self.builder().blame_caller();
        let before = self.int(before);
        self.window(axis, -before, self.extent(axis).size + before + after)
    }

    /// The `size` positions of an axis from `start`.
    #[track_caller]
    pub fn window(
        &self,
        axis: usize,
        start: impl Operand<'k, i32>,
        size: impl Operand<'k, i32>,
    ) -> Self {
        let _blame = self.builder().blame_caller();
        let start = self.int(start);
        let size = self.int(size);
        let old = self.extent(axis);
        let width = old.width.min(start.known_factor()).min(size.known_factor());
        self.replace(axis, vec![Extent { size, width, ..old }], move |at| {
            at[0] + start
        })
    }

    /// One position of an axis, and so a view without that axis.
    #[track_caller]
    pub fn index(&self, axis: usize, position: impl Operand<'k, i32>) -> Self {
        let _blame = self.builder().blame_caller();
        let position = self.int(position);
        self.replace(axis, Vec::new(), move |_| position)
    }

    /// Splits an axis into several, of which the last varies fastest.
    #[track_caller]
    pub fn unmerge(&self, axis: usize, sizes: &[impl Operand<'k, i32>]) -> Self {
        let _blame = self.builder().blame_caller();
        let sizes = ints(self.builder(), sizes);
        self.embed(axis, &sizes, &dense_strides(&sizes))
    }

    /// Replaces an axis by several that move along it by `steps`. They may overlap, as a
    /// convolution's windows do.
    #[track_caller]
    pub fn embed(
        &self,
        axis: usize,
        sizes: &[impl Operand<'k, i32>],
        steps: &[impl Operand<'k, i32>],
    ) -> Self {
        let k = self.builder();
        let _blame = k.blame_caller();
        k.require(sizes.len() == steps.len(), || {
            format!("{} sizes cannot have {} steps", sizes.len(), steps.len())
        });
        let steps = ints(k, steps);
        let parts = self.extent(axis).split(&ints(k, sizes), &steps);
        let zero = self.int(0);
        self.replace(axis, parts, move |at| dot(zero, at, &steps))
    }

    /// Takes an axis in the order of `table`. An entry outside the axis, such as -1, is padding.
    #[track_caller]
    pub fn indirect(&self, axis: usize, table: Slice<'k, i32>) -> Self {
        let _blame = self.builder().blame_caller();
        let picked = Extent {
            size: table.len(),
            width: 1,
            is_contiguous: false,
        };
        self.replace(axis, vec![picked], move |at| table.load(at[0]))
    }

    /// Joins neighbouring axes into one, in which the last of them varies fastest.
    #[track_caller]
    pub fn merge(&self, axes: Range<usize>) -> Self {
        let k = self.builder();
        let _blame = k.blame_caller();
        let Some(parts @ [.., last]) = self.axes.get(axes.clone()) else {
            k.require(false, || {
                format!(
                    "{axes:?} is not a range of this view's {} axes",
                    self.axes.len()
                )
            });
            return self.clone();
        };
        let sizes: Vec<_> = parts.iter().map(|part| part.size).collect();
        let size = sizes
            .iter()
            .fold(self.int(1), |product, &size| product * size);
        let first = axes.start;
        let mut merged = self.axes.clone();
        merged.splice(axes, [Extent { size, ..*last }]);
        self.then(merged, move |at, _| {
            for &size in sizes[1..].iter().rev() {
                let outer = at[first].udiv(size);
                at.splice(first..=first, [outer, at[first] - outer * size]);
            }
        })
    }

    /// The same axes in another order: `[1, 0]` transposes a matrix.
    #[track_caller]
    pub fn permute(&self, order: &[usize]) -> Self {
        let rank = self.axes.len();
        let new_position = |axis| order.iter().position(|&old| old == axis);
        let positions: Option<Vec<_>> = (0..rank).map(new_position).collect();
        let Some(positions) = positions.filter(|_| order.len() == rank) else {
            self.builder().require(false, || {
                format!("{order:?} does not name each of {rank} axes once")
            });
            return self.clone();
        };
        let axes = order.iter().map(|&old| self.axes[old]).collect();
        self.then(axes, move |at, _| {
            *at = positions.iter().map(|&position| at[position]).collect()
        })
    }

    pub(crate) fn builder(&self) -> &'k Builder {
        self.buffer.builder()
    }

    /// The axis of a matrix along which neighbouring threads should go.
    pub(crate) fn contiguous_axis(&self) -> usize {
        match &self.axes[..] {
            [rows, columns] if rows.is_contiguous && !columns.is_contiguous => ROWS,
            _ => COLUMNS,
        }
    }

    fn int(&self, number: impl Operand<'k, i32>) -> Int<'k> {
        number.into_val(self.builder(), Type::I32)
    }

    fn extent(&self, axis: usize) -> Extent<'k> {
        let rank = self.axes.len();
        self.builder().require(axis < rank, || {
            format!("this view has {rank} axes, so none is number {axis}")
        });
        let empty = || Extent {
            size: self.int(0),
            width: 1,
            is_contiguous: false,
        };
        self.axes.get(axis).copied().unwrap_or_else(empty)
    }

    /// Puts `parts` in the place of `axis`, whose position `join` computes from theirs.
    fn replace(
        &self,
        axis: usize,
        parts: Vec<Extent<'k>>,
        join: impl Fn(&[Int<'k>]) -> Int<'k> + 'k,
    ) -> Self {
        let old = self.extent(axis);
        if axis >= self.axes.len() {
            return self.clone();
        }
        let new = axis..axis + parts.len();
        let mut axes = self.axes.clone();
        axes.splice(axis..=axis, parts);
        self.then(axes, move |at, exists| {
            let position = join(&at[new.clone()]);
            *exists = *exists & position.ult(old.size);
            at.splice(new.clone(), [position]);
        })
    }

    /// A view with other `axes`, whose coordinates `transform` turns into this one's.
    fn then(
        &self,
        axes: Vec<Extent<'k>>,
        transform: impl Fn(&mut Vec<Int<'k>>, &mut Bool<'k>) + 'k,
    ) -> Self {
        let inner = self.locate.clone();
        let locate: Locate<'k> = Rc::new(move |mut at, exists| {
            transform(&mut at, exists);
            inner(at, exists)
        });
        TensorView {
            axes,
            locate,
            ..*self
        }
    }
}

/// One access to some of a vector's elements.
struct Access<'k> {
    /// The first of them.
    start: u32,
    len: u32,
    offset: Val<'k>,
}

/// Reading.
impl<'k, T: Known, A: Mutability> TensorView<'k, T, A> {
    /// Reads one element.
    #[track_caller]
    pub fn load(&self, at: &[Int<'k>]) -> Val<'k, T> {
        self.load_vector(at, 1)
    }

    /// Reads `len` neighbours along the last axis.
    #[track_caller]
    pub fn load_vector(&self, at: &[Int<'k>], len: u32) -> Val<'k, T> {
        self.load_with(at, len, None, None)
    }

    /// The same where a `mask` of that length holds, with `other` where there is nothing to read.
    #[track_caller]
    pub(crate) fn load_with(
        &self,
        at: &[Int<'k>],
        len: u32,
        mask: Option<Bool<'k>>,
        other: Option<Val<'k, T>>,
    ) -> Val<'k, T> {
        let k = self.builder();
        let _blame = k.blame_caller();
        let load = |Access { len, offset, .. }| {
            let ty = Type::Data(T::ELEM, len);
            let loaded =
                self.buffer
                    .buffer_load_with(offset, ty, ty.bytes(), self.elements.as_ptr().hint());
            other.map_or(loaded, |other| {
                offset.ne(OUT_OF_RANGE).select(loaded, other)
            })
        };
        let pieces: Vec<_> = self.accesses(at, len, mask).map(load).collect();
        if pieces.is_empty() {
            k.constant(T::ELEM, 0).typed()
        } else {
            k.concat(&pieces).typed()
        }
    }

    /// The rows of a matrix from `first` on, as a source for a walk along its columns. Each tile is
    /// `rows x step`.
    #[track_caller]
    pub fn rows_from(&self, first: Int<'k>) -> Stored<'k, 'k> {
        let k = self.builder();
        let rank = self.axes.len();
        k.require(rank == 2, || format!("an operand has two axes, not {rank}"));
        let axis = self.contiguous_axis();
        let width = match axis {
            ROWS => self.width(ROWS).min(first.known_factor()),
            _ => self.width(DEPTH),
        };
        let view = self.clone();
        Stored::new(T::ELEM, axis, width, move |at: &Place<'k>| {
            k.require(axis == ROWS || at.end.known_factor() >= width, || {
                format!("the loop's end must be known to be a multiple of {width}, as the rows are")
            });
            let column = at.depth().lt(at.end).select(at.depth(), -1);
            view.address(&[first + at.row().typed(), column.typed()])
        })
    }

    /// The columns of a matrix from `first` on, as a source for a walk down its rows. Each tile is
    /// `step x columns`.
    #[track_caller]
    pub fn columns_from(&self, first: impl Operand<'k, i32>) -> Stored<'k, 'k> {
        let _blame = self.builder().blame_caller();
        self.permute(&[COLUMNS, ROWS])
            .rows_from(self.int(first))
            .with_transposed_tiles()
    }

    /// Where an element is.
    #[track_caller]
    pub fn address(&self, at: &[Int<'k>]) -> Address<'k> {
        let k = self.builder();
        let _blame = k.blame_caller();
        let rank = self.axes.len();
        let message = || {
            format!(
                "this view has {rank} axes, but is given {} coordinates",
                at.len()
            )
        };
        if !k.require(at.len() == rank, message) {
            return [self.buffer, self.int(0).into()];
        }
        let always = k.constant(Type::BOOL, 1).typed();
        let mut exists = at
            .iter()
            .zip(&self.axes)
            .fold(always, |all, (at, axis)| all & at.ult(axis.size));
        let index = (self.locate)(at.to_vec(), &mut exists);
        [
            self.buffer,
            exists.select(index * T::ELEM.bytes(), OUT_OF_RANGE).into(),
        ]
    }

    fn accesses(
        &self,
        at: &[Int<'k>],
        len: u32,
        mask: Option<Bool<'k>>,
    ) -> impl Iterator<Item = Access<'k>> {
        let fits = (1..=Type::MAX_LEN).contains(&len);
        self.builder().require(fits, || {
            format!("a vector has 1 to {} elements, not {len}", Type::MAX_LEN)
        });
        // A mask may differ from one element to the next.
        let last = at.last().filter(|_| mask.is_none());
        let aligned = last.map_or(1, |last| last.known_factor().min(self.width(at.len() - 1)));
        let width = 1 << (aligned | len).trailing_zeros();
        let starts = (0..if fits { len } else { 0 }).step_by(width as usize);
        starts.map(move |start| {
            let mut at = at.to_vec();
            if let Some(last) = at.last_mut() {
                *last = *last + start;
            }
            let [_, offset] = self.address(&at);
            let offset = mask.map_or(offset, |mask| mask.at(start).select(offset, OUT_OF_RANGE));
            Access {
                start,
                len: width,
                offset,
            }
        })
    }
}

/// Writing.
impl<'k, T: Known> TensorView<'k, T, Writable> {
    /// Writes an element, or a vector of neighbours along the last axis.
    #[track_caller]
    pub fn store(&self, at: &[Int<'k>], value: Val<'k, T>) {
        self.store_with(at, value, None);
    }

    /// The same where a `mask` of the vector's length holds.
    #[track_caller]
    pub(crate) fn store_with(&self, at: &[Int<'k>], value: Val<'k, T>, mask: Option<Bool<'k>>) {
        let _blame = self.builder().blame_caller();
        for Access { start, len, offset } in self.accesses(at, value.ty().count(), mask) {
            let piece = value.slice(start, len).dynamic();
            self.buffer.buffer_store_with(
                offset,
                piece,
                piece.ty().bytes(),
                self.elements.as_ptr().hint(),
            );
        }
    }
}

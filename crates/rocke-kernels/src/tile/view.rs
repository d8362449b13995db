//! A tensor in device memory, seen through transforms of its coordinates.

use std::ops::Range;
use std::rc::Rc;

use rocke_ir::typed::{Known, ReadOnly, Slice, Writable};
use rocke_ir::{Builder, Operand, Type, Val};

use super::{Place, Stored};

type Int<'k> = Val<'k, i32>;
type Holds<'k> = Val<'k, bool>;

/// From coordinates that are inside the view to an element's index. It clears the flag where there is no element.
type Locate<'k> = Rc<dyn Fn(Vec<Int<'k>>, &mut Holds<'k>) -> Int<'k> + 'k>;

/// An offset that is past the end of every slice.
const NOWHERE: u32 = u32::MAX - 15;

/// A slice as a tensor. Outside the view, and in its padding, loads give zero and stores do nothing, with no branch.
///
/// Each transform gives a new view and moves no data. A view knows from its sizes and from the kernel's parameters
/// how many neighbours are contiguous and aligned, and moves that many at a time.
///
/// ```
/// use rocke_ir::typed::{Aligned, MultipleOf};
/// use rocke_ir::{Axis, kernel};
/// use rocke_kernels::tile::TensorView;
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
    /// Each aligned group of so many positions is contiguous and aligned in memory, and exists whole or not at all.
    width: u32,
}

fn ints<'k>(k: &'k Builder, numbers: &[impl Operand<'k, i32>]) -> Vec<Int<'k>> {
    numbers
        .iter()
        .map(|number| number.into_val(k, Type::I32))
        .collect()
}

/// The steps of axes of these sizes, where the last varies fastest.
fn dense_steps<'k>(sizes: &[Int<'k>]) -> Vec<Int<'k>> {
    let mut steps: Vec<_> = sizes.iter().map(|size| size.like(1)).collect();
    (1..sizes.len())
        .rev()
        .for_each(|axis| steps[axis - 1] = steps[axis] * sizes[axis]);
    steps
}

/// Axes that move by `steps` along one whose groups are `width` wide.
fn stepping<'k>(width: u32, sizes: &[Int<'k>], steps: &[Int<'k>]) -> Vec<Extent<'k>> {
    let extent = |(axis, (&size, step)): (usize, (&Int<'k>, &Int<'k>))| {
        let others = steps
            .iter()
            .enumerate()
            .filter(|&(other, _)| other != axis)
            .map(|(_, step)| step);
        let most = if step.known_number() == Some(1) {
            width
        } else {
            1
        };
        Extent {
            size,
            width: others
                .chain([&size])
                .map(|number| number.known_factor())
                .fold(most, u32::min),
        }
    };
    sizes.iter().zip(steps).enumerate().map(extent).collect()
}

fn dot<'k>(zero: Int<'k>, at: &[Int<'k>], steps: &[Int<'k>]) -> Int<'k> {
    at.iter()
        .zip(steps)
        .fold(zero, |sum, (&at, &step)| sum + at * step)
}

impl<'k, T: Known, A: Copy> TensorView<'k, T, A> {
    /// A dense tensor, whose last axis is contiguous.
    #[track_caller]
    pub fn new(elements: Slice<'k, T, A>, shape: &[impl Operand<'k, i32>]) -> Self {
        let _blame = elements.len().builder().blame_caller();
        let shape = ints(elements.len().builder(), shape);
        Self::strided(elements, &shape, &dense_steps(&shape))
    }

    /// A tensor whose axes are `strides` elements apart.
    #[track_caller]
    pub fn strided(
        elements: Slice<'k, T, A>,
        shape: &[impl Operand<'k, i32>],
        strides: &[impl Operand<'k, i32>],
    ) -> Self {
        let (k, start, bytes) = (
            elements.len().builder(),
            elements.as_ptr().dynamic(),
            T::ELEM.bytes(),
        );
        let _blame = k.blame_caller();
        k.require(shape.len() == strides.len(), || {
            format!(
                "{} sizes cannot have {} strides",
                shape.len(),
                strides.len()
            )
        });
        let (shape, strides, zero) = (ints(k, shape), ints(k, strides), elements.len().like(0));
        let axes = stepping(
            (start.known_factor().min(16) / bytes).max(1),
            &shape,
            &strides,
        );
        // No access may straddle a buffer's end, even if the slice is shorter than the shape says.
        let widest = axes.iter().map(|axis| axis.width).max().unwrap_or(1);
        let buffer = start.buffer((elements.len() & !(widest - 1)) * bytes);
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
        let (_blame, before) = (self.builder().blame_caller(), self.int(before));
        self.extent(axis).map_or(self.clone(), |old| {
            self.window(axis, -before, old.size + before + after)
        })
    }

    /// The `size` positions of an axis from `start`.
    #[track_caller]
    pub fn window(
        &self,
        axis: usize,
        start: impl Operand<'k, i32>,
        size: impl Operand<'k, i32>,
    ) -> Self {
        let (_blame, start, size) = (
            self.builder().blame_caller(),
            self.int(start),
            self.int(size),
        );
        let width = self
            .width(axis)
            .min(start.known_factor())
            .min(size.known_factor());
        self.replace(axis, vec![Extent { size, width }], move |at| at[0] + start)
    }

    /// One position of an axis, and so a view without that axis.
    #[track_caller]
    pub fn index(&self, axis: usize, position: impl Operand<'k, i32>) -> Self {
        let (_blame, position) = (self.builder().blame_caller(), self.int(position));
        self.replace(axis, Vec::new(), move |_| position)
    }

    /// Splits an axis into several, of which the last varies fastest.
    #[track_caller]
    pub fn unmerge(&self, axis: usize, sizes: &[impl Operand<'k, i32>]) -> Self {
        let (_blame, sizes) = (self.builder().blame_caller(), ints(self.builder(), sizes));
        self.embed(axis, &sizes, &dense_steps(&sizes))
    }

    /// Replaces an axis by several that move along it by `steps`. They may overlap, as a convolution's windows do.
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
        let (sizes, steps, zero) = (ints(k, sizes), ints(k, steps), self.int(0));
        self.replace(
            axis,
            stepping(self.width(axis), &sizes, &steps),
            move |at| dot(zero, at, &steps),
        )
    }

    /// Takes an axis in the order of `table`. An entry that is outside the axis, such as -1, stands for padding.
    #[track_caller]
    pub fn indirect(&self, axis: usize, table: Slice<'k, i32>) -> Self {
        let _blame = self.builder().blame_caller();
        self.replace(
            axis,
            vec![Extent {
                size: table.len(),
                width: 1,
            }],
            move |at| table.load(at[0]),
        )
    }

    /// Joins neighbouring axes into one, in which the last of them varies fastest.
    #[track_caller]
    pub fn merge(&self, axes: Range<usize>) -> Self {
        let _blame = self.builder().blame_caller();
        let Some(parts @ [.., last]) = self.axes.get(axes.clone()) else {
            let message = || {
                format!(
                    "{axes:?} is not a range of this view's {} axes",
                    self.axes.len()
                )
            };
            self.builder().require(false, message);
            return self.clone();
        };
        let sizes: Vec<_> = parts.iter().map(|part| part.size).collect();
        let whole = Extent {
            size: sizes.iter().fold(self.int(1), |all, &size| all * size),
            width: last.width,
        };
        let (mut merged, first) = (self.axes.clone(), axes.start);
        merged.splice(axes, [whole]);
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
        let places: Option<Vec<_>> = (0..rank)
            .map(|axis| order.iter().position(|&old| old == axis))
            .collect();
        let Some(places) = places.filter(|_| order.len() == rank) else {
            self.builder().require(false, || {
                format!("{order:?} does not name each of {rank} axes once")
            });
            return self.clone();
        };
        let axes = order.iter().map(|&old| self.axes[old]).collect();
        self.then(axes, move |at, _| {
            *at = places.iter().map(|&place| at[place]).collect()
        })
    }

    /// Reads one element.
    #[track_caller]
    pub fn load(&self, at: &[Int<'k>]) -> Val<'k, T> {
        self.load_vector(at, 1)
    }

    /// Reads `len` neighbours along the last axis.
    #[track_caller]
    pub fn load_vector(&self, at: &[Int<'k>], len: u32) -> Val<'k, T> {
        let _blame = self.builder().blame_caller();
        let load = |(_, width, offset)| {
            let ty = Type::Data(T::ELEM, width);
            self.buffer
                .buffer_load_with(offset, ty, ty.bytes(), self.elements.as_ptr().hint())
        };
        let pieces: Vec<_> = self.pieces(at, len).map(load).collect();
        if pieces.is_empty() {
            self.builder().constant(T::ELEM, 0)
        } else {
            self.builder().concat(&pieces)
        }
        .typed()
    }

    /// The rows of a matrix from `first` on, as an operand for a [`Tiling`](super::Tiling) or a
    /// [`Pipeline`](super::Pipeline).
    #[track_caller]
    pub fn rows_from(&self, first: Int<'k>) -> Stored<'k, 'k>
    where
        A: 'k,
    {
        let (k, rank) = (self.builder(), self.axes.len());
        k.require(rank == 2, || format!("an operand has two axes, not {rank}"));
        let widths = [self.width(0).min(first.known_factor()), self.width(1)];
        let (axis, view) = (usize::from(widths[1] >= widths[0]), self.clone());
        Stored::new(T::ELEM, axis, widths[axis], move |at: &Place<'k>| {
            let message = || {
                format!(
                    "the loop's end must be known to be a multiple of {}, as the rows are",
                    widths[1]
                )
            };
            k.require(axis == 0 || at.end.known_factor() >= widths[1], message);
            let column = at.depth().lt(at.end).select(at.depth(), -1);
            view.address(&[first + at.row().typed(), column.typed()])
        })
    }

    /// The buffer, and the offset in it of an element, which is past its end if there is none.
    #[track_caller]
    pub fn address(&self, at: &[Int<'k>]) -> [Val<'k>; 2] {
        let (k, rank) = (self.builder(), self.axes.len());
        let _blame = k.blame_caller();
        if !k.require(at.len() == rank, || {
            format!(
                "this view has {rank} axes, but is given {} coordinates",
                at.len()
            )
        }) {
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
            exists.select(index * T::ELEM.bytes(), NOWHERE).into(),
        ]
    }

    /// Where each access to `len` neighbours starts among them, its width, and its offset in the buffer.
    fn pieces(&self, at: &[Int<'k>], len: u32) -> impl Iterator<Item = (u32, u32, Val<'k>)> {
        let fits = (1..=Type::MAX_LEN).contains(&len);
        self.builder().require(fits, || {
            format!("a vector has 1 to {} elements, not {len}", Type::MAX_LEN)
        });
        let aligned = at
            .last()
            .map_or(1, |last| last.known_factor().min(self.width(at.len() - 1)));
        let width = 1 << (aligned | len).trailing_zeros();
        (0..if fits { len } else { 0 })
            .step_by(width as usize)
            .map(move |start| {
                let mut at = at.to_vec();
                at.last_mut()
                    .into_iter()
                    .for_each(|last| *last = *last + start);
                (start, width, self.address(&at)[1])
            })
    }

    pub(super) fn builder(&self) -> &'k Builder {
        self.buffer.builder()
    }

    fn int(&self, number: impl Operand<'k, i32>) -> Int<'k> {
        number.into_val(self.builder(), Type::I32)
    }

    fn extent(&self, axis: usize) -> Option<Extent<'k>> {
        let rank = self.axes.len();
        self.builder().require(axis < rank, || {
            format!("this view has {rank} axes, so none is number {axis}")
        });
        self.axes.get(axis).copied()
    }

    /// Puts `parts` in the place of `axis`, whose position `join` computes from theirs.
    fn replace(
        &self,
        axis: usize,
        parts: Vec<Extent<'k>>,
        join: impl Fn(&[Int<'k>]) -> Int<'k> + 'k,
    ) -> Self {
        let Some(old) = self.extent(axis) else {
            return self.clone();
        };
        let (mut axes, new) = (self.axes.clone(), axis..axis + parts.len());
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
        transform: impl Fn(&mut Vec<Int<'k>>, &mut Holds<'k>) + 'k,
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

impl<'k, T: Known> TensorView<'k, T, Writable> {
    /// Writes an element, or a vector of neighbours along the last axis.
    #[track_caller]
    pub fn store(&self, at: &[Int<'k>], value: Val<'k, T>) {
        let _blame = self.builder().blame_caller();
        for (start, width, offset) in self.pieces(at, value.ty().count()) {
            let piece = value.slice(start, width).dynamic();
            self.buffer.buffer_store_with(
                offset,
                piece,
                piece.ty().bytes(),
                self.elements.as_ptr().hint(),
            );
        }
    }
}

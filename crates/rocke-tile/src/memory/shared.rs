//! Tiles in LDS.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use rocke_arch::{Arch, Scalar};
use rocke_ir::typed::{Dynamic, Elem};
use rocke_ir::{Builder, Type, Val};

use crate::layout::{
    COLUMNS, Coords, PANEL_BYTES, PIECE_BYTES, ROWS, SharedAccess, Swizzle, along, bits, swapped_if,
};
use crate::workgroup::{lane_bits, threads_of};

/// A tile in LDS, swizzled so that the accesses to it have no bank conflicts.
///
/// It is stored row by row, with sides that are powers of two. [`transposed`](Self::transposed) and
/// [`clipped`](Self::clipped) give other views of the same memory.
#[derive(Clone)]
pub struct SharedTile<'k, T = Dynamic> {
    base: Val<'k>,
    elem: Scalar,
    stored_shape: Coords,
    swizzle: Rc<Swizzle>,
    /// From one stage to the next, if that is less than a whole tile.
    stage_bytes: Option<u32>,
    shape: Coords,
    is_transposed: bool,
    /// How far each wave's part is from the last one's, if the waves have divided it.
    wave_step: Option<Coords>,
    /// While a pipeline sketches its body, where to note how the tile is read.
    uses: Option<Rc<RefCell<Uses>>>,
    /// Whether it is sure to stay this way round.
    is_oriented: bool,
    /// Why it may not be read, if it may not.
    refusal: Option<&'static str>,
    marker: PhantomData<T>,
}

/// What a sketch has learnt about how a tile should be stored.
#[derive(Default)]
pub(crate) struct Uses {
    /// Whether it should be stored the other way round. Its first use decides.
    pub is_flipped: Option<bool>,
    pub reads: Vec<SharedAccess>,
    /// The swizzle that some read cannot do without. The first such decides.
    pub swizzle: Option<Swizzle>,
}

impl<'k> SharedTile<'k> {
    /// Allocates a tile, with the swizzle that suits `accesses` on `arch`.
    #[track_caller]
    pub fn new(
        k: &'k Builder,
        arch: Arch,
        elem: Scalar,
        shape: Coords,
        accesses: &[SharedAccess],
    ) -> Self {
        k.set_arch(arch);
        Self::with_stages(k, elem, shape, accesses, 1)
    }

    /// Allocates several such tiles in a row, and gives the first.
    #[track_caller]
    pub(crate) fn with_stages(
        k: &'k Builder,
        elem: Scalar,
        shape: Coords,
        accesses: &[SharedAccess],
        stages: u32,
    ) -> Self {
        let bytes = shape
            .iter()
            .fold(elem.bytes(), |bytes, &side| bytes.saturating_mul(side));
        let fits = shape.into_iter().all(u32::is_power_of_two)
            && bytes <= k.arch().map_or(1 << 30, Arch::lds_bytes);
        let message = || {
            format!(
                "the sides of a tile of {shape:?} must be powers of two, and it must fit in LDS"
            )
        };
        if !k.require(fits, message) {
            return Self::at(k.lds(elem, 1), elem, [1, 1], &[]);
        }
        let base = k.lds(elem, stages.saturating_mul(shape[ROWS] * shape[COLUMNS]));
        Self::at(base, elem, shape, accesses)
    }

    /// The same, with a swizzle that the hardware dictates.
    pub(crate) fn with_swizzle(
        k: &'k Builder,
        elem: Scalar,
        shape: Coords,
        swizzle: &Swizzle,
        stages: u32,
    ) -> Self {
        let base = k.aligned_lds(elem, stages * shape[ROWS] * shape[COLUMNS], swizzle.align);
        Self::swizzled_at(base, elem, shape, swizzle)
    }

    /// Stages that tensor copies fill, each of which takes LDS only for its `used` rows and columns.
    pub(crate) fn for_tensor_copies(
        k: &'k Builder,
        elem: Scalar,
        shape: Coords,
        used: Coords,
        stages: u32,
    ) -> Self {
        let swizzle = Swizzle::of_tensor_copies(elem, shape);
        let last_panel = used[COLUMNS].saturating_sub(1) * elem.bytes() / PANEL_BYTES;
        let bytes =
            ((last_panel * shape[ROWS] + used[ROWS]) * PANEL_BYTES).next_multiple_of(swizzle.align);
        let base = k.aligned_lds(Scalar::I8, stages * bytes, swizzle.align);
        SharedTile {
            stage_bytes: Some(bytes),
            ..Self::swizzled_at(base, elem, shape, &swizzle)
        }
    }

    /// A tile with that swizzle in the LDS at `base`, which is aligned for it.
    pub(crate) fn swizzled_at(
        base: Val<'k>,
        elem: Scalar,
        shape: Coords,
        swizzle: &Swizzle,
    ) -> Self {
        SharedTile {
            swizzle: Rc::new(swizzle.clone()),
            ..Self::at(base, elem, shape, &[])
        }
    }

    /// A tile in the LDS at `base`. It has no swizzle while the architecture is not known.
    pub(crate) fn at(
        base: Val<'k>,
        elem: Scalar,
        shape: Coords,
        accesses: &[SharedAccess],
    ) -> Self {
        let mut swizzle = Swizzle::plain(elem, shape);
        if let Some(arch) = base.builder().arch() {
            swizzle = swizzle.suiting(arch, accesses);
        }
        SharedTile {
            base,
            elem,
            stored_shape: shape,
            swizzle: Rc::new(swizzle),
            stage_bytes: None,
            shape,
            is_transposed: false,
            wave_step: None,
            uses: None,
            is_oriented: true,
            refusal: None,
            marker: PhantomData,
        }
    }

    /// The same tile, for Rust to check from here on. The verifier reports it if it holds no `T`s.
    #[track_caller]
    pub fn typed<T: Elem>(&self) -> SharedTile<'k, T> {
        if let Some(wanted) = T::SCALAR {
            self.builder().require(self.elem == wanted, || {
                format!("this tile is {}, but is taken for {wanted}", self.elem)
            });
        }
        self.retyped()
    }
}

impl<'k, T: Elem> SharedTile<'k, T> {
    /// Its rows and columns.
    pub fn shape(&self) -> Coords {
        self.shape
    }

    /// Its element type.
    pub fn elem(&self) -> Scalar {
        self.elem
    }

    /// The same tile, for the verifier to check from here on.
    pub fn dynamic(&self) -> SharedTile<'k> {
        self.retyped()
    }

    /// The transposed tile. No data moves.
    pub fn transposed(&self) -> Self {
        SharedTile {
            shape: swapped_if(true, self.shape),
            is_transposed: !self.is_transposed,
            wave_step: self.wave_step.map(|step| swapped_if(true, step)),
            ..self.clone()
        }
    }

    /// Its first rows and columns. A product skips the rest, as suits heads of 96 features.
    #[track_caller]
    pub fn clipped(&self, shape: Coords) -> Self {
        let fits = [ROWS, COLUMNS]
            .into_iter()
            .all(|axis| (1..=self.shape[axis]).contains(&shape[axis]));
        let message = || format!("a tile of {:?} has no part of {shape:?}", self.shape);
        let shape = if self.builder().require(fits, message) {
            shape
        } else {
            self.shape
        };
        SharedTile {
            shape,
            ..self.clone()
        }
    }

    /// Divides it evenly along `axis` among the workgroup's waves, and gives each its own part.
    ///
    /// As B of a product whose waves all lie along M, it gives each wave's rows another B: a batched
    /// product. Decoding attention splits its keys among the waves so.
    #[track_caller]
    pub fn divided_among_waves(&self, axis: usize) -> Self {
        let k = self.builder();
        let waves = (threads_of(k) >> lane_bits(k)).max(1);
        let side = self.shape.get(axis).copied().unwrap_or(0);
        let divides = self.wave_step.is_none() && side.is_power_of_two() && side % waves == 0;
        if !k.require(divides, || {
            format!(
                "{waves} waves cannot divide axis {axis} of a tile of {:?}, or have already",
                self.shape
            )
        }) {
            return self.clone();
        }
        let mut shape = self.shape;
        shape[axis] /= waves;
        SharedTile {
            shape,
            wave_step: Some(along(axis, shape[axis])),
            ..self.clone()
        }
    }

    /// The axis along which neighbours lie side by side.
    pub fn contiguous_axis(&self) -> usize {
        if self.is_transposed { ROWS } else { COLUMNS }
    }

    /// The address of the element at `offset` from the origin of `thread`, in a layout with these
    /// thread `bases`. Both are in the tile's rows and columns as it is stored.
    #[track_caller]
    pub fn pointer(&self, bases: &[Coords], thread: Val<'k>, offset: Coords) -> Val<'k> {
        if let Some(refusal) = self.refusal {
            self.builder().require(false, || refusal.to_owned());
        }
        let wave_step = swapped_if(self.is_transposed, self.wave_step.unwrap_or_default());
        let lane_bits = lane_bits(self.builder());
        let images = bases.iter().zip(0u32..).map(|(&basis, bit)| {
            let part = bit
                .checked_sub(lane_bits)
                .map_or([0, 0], |bit| wave_step.map(|step| step << bit));
            self.swizzle.address(basis) ^ self.swizzle.address(part)
        });
        let varying = images.clone().fold(0, |all, image| all | image);
        let fixed = self.swizzle.address(offset);
        // Bits that no thread sets can be added, which the instruction does for free.
        self.base
            .offset(bits::map_on_device(thread, images) ^ (fixed & varying))
            .offset(fixed & !varying)
    }

    pub(crate) fn builder(&self) -> &'k Builder {
        self.base.builder()
    }

    /// The LDS of one stage.
    pub(crate) fn bytes(&self) -> u32 {
        self.stage_bytes.unwrap_or(1 << self.swizzle.address_bits())
    }

    /// The widest vector that one access to it moves.
    pub(crate) fn piece_type(&self) -> Type {
        Type::Data(self.elem, PIECE_BYTES / self.elem.bytes())
    }

    /// The tile that is this many stages after this one.
    pub(crate) fn stage(&self, index: Val<'k>) -> Self {
        let offset = match self.stage_bytes {
            Some(bytes) => index * bytes,
            None => index << self.swizzle.address_bits(),
        };
        SharedTile {
            base: self.base.offset(offset),
            ..self.clone()
        }
    }

    /// The address of the 16-byte piece with this number, whatever the swizzle has put there.
    pub(crate) fn piece(&self, number: Val<'k>) -> Val<'k> {
        self.base.offset(number * PIECE_BYTES)
    }

    /// Where the piece with this number starts, in the tile as it is stored. The map is linear.
    pub(crate) fn piece_start(&self, number: u32) -> Coords {
        self.swizzle.element(number * PIECE_BYTES)
    }

    /// A stand-in, of which every read is reported with this message.
    pub(crate) fn refusing(&self, refusal: &'static str) -> Self {
        SharedTile {
            refusal: Some(refusal),
            ..self.clone()
        }
    }

    /// A stand-in for a sketch, which notes how it is read.
    pub(crate) fn noting(self, uses: Rc<RefCell<Uses>>) -> Self {
        SharedTile {
            uses: Some(uses),
            is_oriented: false,
            ..self
        }
    }

    /// Asks a pipeline that is still sketching to make `axis` the contiguous one, or with `None` to
    /// leave the tile as it lies. Gives the tile as it will then be, which may be otherwise.
    pub(crate) fn preferring(&self, axis: Option<usize>) -> Self {
        let Some(uses) = self.uses.as_ref().filter(|_| !self.is_oriented) else {
            return self.clone();
        };
        let tile = SharedTile {
            is_oriented: true,
            ..self.clone()
        };
        let wants_flip = axis.is_some_and(|axis| axis != self.contiguous_axis());
        if !*uses.borrow_mut().is_flipped.get_or_insert(wants_flip) {
            return tile;
        }
        let stored_shape = swapped_if(true, self.stored_shape);
        SharedTile {
            stored_shape,
            swizzle: Rc::new(Swizzle::plain(self.elem, stored_shape)),
            is_transposed: !self.is_transposed,
            ..tile
        }
    }

    /// Asks a pipeline that is still sketching for this swizzle, which is for a tile of
    /// `stored_shape`. Says whether the tile has it, or will.
    pub(crate) fn takes_swizzle(&self, stored_shape: Coords, swizzle: Swizzle) -> bool {
        stored_shape == self.stored_shape
            && match &self.uses {
                Some(uses) => *uses.borrow_mut().swizzle.get_or_insert(swizzle.clone()) == swizzle,
                None => *self.swizzle == swizzle,
            }
    }

    /// Whether warpgroups may read it, which takes a proxy fence after it is written.
    pub(crate) fn is_in_panels(&self) -> bool {
        self.swizzle.is_in_panels()
    }

    /// Tells a pipeline that is still sketching of a read that its swizzle should suit.
    pub(crate) fn note_read(&self, read: SharedAccess) {
        if let Some(uses) = &self.uses {
            uses.borrow_mut().reads.push(read);
        }
    }

    pub(crate) fn retyped<U>(&self) -> SharedTile<'k, U> {
        let SharedTile {
            base,
            elem,
            stored_shape,
            swizzle,
            stage_bytes,
            shape,
            is_transposed,
            wave_step,
            uses,
            is_oriented,
            refusal,
            ..
        } = self.clone();
        SharedTile {
            base,
            elem,
            stored_shape,
            swizzle,
            stage_bytes,
            shape,
            is_transposed,
            wave_step,
            uses,
            is_oriented,
            refusal,
            marker: PhantomData,
        }
    }
}

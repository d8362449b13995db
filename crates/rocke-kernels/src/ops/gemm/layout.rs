//! How a GEMM's tensors lie: which axes are M and N, and how wide each tensor's accesses can be.
//!
//! Every tensor has a stride along each of `[batch.., M, N, K]`. A's is zero along N, B's along M,
//! and those of the epilogue's tensors along K.

use rocke_arch::{Access, Scalar};
use rocke_tile::{DEPTH, GemmShape, GemmTile, GlobalTile, OperandLoads, ROWS, Side, TileSpace};

use super::Gemm;
use super::operands::{Operand, Part};
use super::quantization::QuantFormat;
use crate::error::{Result, require};
use crate::tensor::{BoundFormula, Dim, Facts, Space, Supplies, TensorId, VECTOR_BYTES, View};

/// The rows that take turns in shuffled weights.
pub(super) const SHUFFLED_ROWS: u32 = 16;

/// What a kernel needs to know of the tensors in a [`Space`].
#[derive(Clone, Debug, Hash)]
pub(super) struct Roles {
    pub axes: Axes,
    pub a: Operand,
    pub b: Operand,
    pub second_b: Option<Operand>,
    pub epilogue: BoundFormula,
    pub is_grouped: bool,
}

/// The batch's axes come before M, and N and K follow it.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Axes {
    pub m: usize,
}

impl Axes {
    pub fn n(self) -> usize {
        self.m + 1
    }

    pub fn k(self) -> usize {
        self.m + 2
    }

    /// The axis of a side's rows.
    pub fn of(self, side: Side) -> usize {
        self.m + side as usize
    }
}

/// How many elements each tensor moves at once, and what that takes the sizes to be multiples of.
pub(super) struct Widths {
    pub tensors: Vec<(TensorId, u32)>,
    pub multiples: GemmShape,
}

impl Widths {
    pub fn of(&self, id: TensorId) -> u32 {
        self.tensors
            .iter()
            .find(|&&(known, _)| known == id)
            .map_or(1, |&(_, width)| width)
    }
}

/// Checks `gemm`, and lays its tensors over all the axes.
pub(super) fn bind(gemm: &Gemm, facts: Facts) -> Result<(Space, Roles)> {
    let GemmShape { m, n, k } = gemm.shape;
    let axes = Axes {
        m: gemm.batch.len(),
    };
    let along = |matrix: [usize; 2]| Vec::from_iter((0..axes.m).chain(matrix));
    let mut space = Space::new(facts, &[&gemm.batch[..], &[m, n, k]].concat());
    let supplies = if gemm.second_b.is_some() {
        Supplies::TwoProducts
    } else {
        Supplies::Product
    };
    let epilogue = gemm
        .epilogue
        .bind(&mut space, &along([axes.m, axes.n()]), supplies)?;
    let a = gemm.a.bind("a", &mut space, &along([axes.m, axes.k()]))?;
    let b = Operand {
        is_shuffled: gemm.is_shuffled,
        ..gemm.b.bind("b", &mut space, &along([axes.k(), axes.n()]))?
    };
    let b_view = &gemm.b.matrix.view;

    let mut second_b = None;
    if let Some(tensor) = &gemm.second_b {
        let is_plain = b.prologue.is_none() && gemm.group_ends.is_none() && !gemm.is_shuffled;
        require(
            is_plain && tensor.view.dtype == b_view.dtype && tensor.view.strides == b_view.strides,
            || "a gated GEMM needs a plain B, whose type and strides its second B has".to_owned(),
        )?;
        let id = space.add_along(
            "second_b",
            tensor,
            Access::Read,
            &along([axes.k(), axes.n()]),
        )?;
        // Both move through the same code, so each is taken to be no better aligned than the other.
        let align = space[id].align.min(space[b.matrix()].align);
        [id, b.matrix()]
            .into_iter()
            .for_each(|id| space[id].align = align);
        second_b = Some(Operand {
            parts: vec![Part {
                id,
                format: QuantFormat::Plain,
            }],
            ..b.clone()
        });
    }
    if gemm.group_ends.is_some() {
        let stays = |view: &View| view.strides.first() == Some(&0);
        let shared = gemm
            .epilogue
            .outputs
            .iter()
            .chain([&gemm.a.matrix])
            .all(|tensor| stays(&tensor.view));
        require(axes.m == 1 && shared, || {
            "a grouped GEMM has one batch axis, and the same A and outputs for every group"
                .to_owned()
        })?;
        require(!has_blocks_of_rows(&space, &a), || {
            "`a` has elements that serve several rows, but a group may start at any row".to_owned()
        })?;
    }
    if gemm.is_shuffled {
        let vector = u64::from(VECTOR_BYTES / b_view.dtype.bytes());
        let is_unpacked = b.parts[0].format.shifts(b_view.dtype) == [0, 0];
        let is_whole = n.is_multiple_of(SHUFFLED_ROWS.into()) && k.is_multiple_of(vector);
        require(
            is_unpacked && is_whole && b_view.strides[axes.m..] == [1, k],
            || {
                format!(
                    "a shuffled B is an unpacked, row-major [N, K] with N a multiple of 16 and K of {vector}"
                )
            },
        )?;
    }
    space.check_size(0..axes.k())?;
    Ok((
        space,
        Roles {
            axes,
            a,
            b,
            second_b,
            epilogue,
            is_grouped: gemm.group_ends.is_some(),
        },
    ))
}

fn has_blocks_of_rows(space: &Space, operand: &Operand) -> bool {
    operand
        .parts
        .iter()
        .any(|part| part.format.shifts(space[part.id].dtype)[ROWS] > 0)
}

impl Roles {
    pub fn operand(&self, side: Side) -> &Operand {
        [&self.a, &self.b][side]
    }

    pub fn shape(&self, space: &Space) -> GemmShape<Dim> {
        GemmShape {
            m: space.sizes[self.axes.m],
            n: space.sizes[self.axes.n()],
            k: space.sizes[self.axes.k()],
        }
    }

    pub fn is_contiguous_along_k(&self, space: &Space, side: Side) -> bool {
        space[self.operand(side).matrix()].strides[self.axes.k()].is(1)
    }

    /// Settles which axes are the batch, M and N, and says whether the last two have changed
    /// places.
    pub fn orient(&mut self, space: &mut Space) -> bool {
        if self.is_grouped {
            return false;
        }
        self.fold_batch(space);
        let is_transposed = self.second_b.is_none() && self.is_better_transposed(space);
        if is_transposed {
            space.rearrange(|dims| dims.swap(self.axes.m, self.axes.n()));
            std::mem::swap(&mut self.a, &mut self.b);
        }
        is_transposed
    }

    /// Merges the batch into M where B is shared and the rest line up, as for
    /// `x[batch, tokens, K] @ w`.
    fn fold_batch(&mut self, space: &mut Space) {
        if has_blocks_of_rows(space, &self.a) {
            // Those count from the first row of each matrix.
            self.axes.m = space.collapse(0..self.axes.m).end;
            return;
        }
        let mut m = space.collapse(0..self.axes.n()).end - 1;
        if self
            .b
            .parts
            .iter()
            .any(|part| !space[part.id].strides[m].is(0))
        {
            // M was 1 and is gone, and this is a batch axis.
            m += 1;
            space.insert_unit_axis(m);
        }
        self.axes.m = m;
    }

    /// The kernel stores vectors along N, and has its skinniest tiles along M. Else it computes
    /// `Bᵀ Aᵀ`.
    fn is_better_transposed(&self, space: &Space) -> bool {
        let shape = self.shape(space);
        let (Some(m), Some(n)) = (shape.m.known(), shape.n.known()) else {
            return false;
        };
        let strides = &space[self.epilogue.outputs[0]].strides;
        if m.min(n) <= TileSpace::SKINNY_ROWS {
            n < m
        } else {
            strides[self.axes.m].is(1) && !strides[self.axes.n()].is(1)
        }
    }

    pub fn widths(&self, space: &Space) -> Widths {
        // Sixteen bytes of an operand's narrowest type, and the neighbours that a thread has of the
        // result.
        const MAX_OPERAND_WIDTH: u32 = 16;
        const MAX_EPILOGUE_WIDTH: u32 = 8;
        let axes = self.axes;
        let mut multiples = [1; 3];
        // Each choice is an axis, and the logarithm of the points that an element serves along it.
        let mut width = |id: TensorId, choices: &[(usize, u32)], most: u32| {
            let contiguous = choices
                .iter()
                .find(|&&(axis, _)| space[id].strides[axis].is(1));
            let Some(&(axis, shift)) = contiguous else {
                return (id, 1);
            };
            let whole = (space.sizes[axis].factor(1 << 16) >> shift).max(1);
            let width = space[id].width_along(axis).min(whole).min(most);
            if width > 1 {
                multiples[axis - axes.m] = multiples[axis - axes.m].max(width << shift);
            }
            (id, width)
        };

        let mut tensors = Vec::new();
        let operands = [(Side::M, &self.a), (Side::N, &self.b)]
            .into_iter()
            .chain(self.second_b.iter().map(|b| (Side::N, b)));
        for (side, operand) in operands {
            for &Part { id, format } in &operand.parts {
                let shifts = format.shifts(space[id].dtype);
                let choices = [(axes.k(), shifts[DEPTH]), (axes.of(side), shifts[ROWS])];
                // A group may start at any row.
                let choices = if self.is_grouped && side == Side::M {
                    &choices[..1]
                } else {
                    &choices
                };
                tensors.push(width(id, choices, MAX_OPERAND_WIDTH));
            }
        }
        for &id in self.epilogue.inputs.iter().chain(&self.epilogue.outputs) {
            tensors.push(width(id, &[(axes.n(), 0)], MAX_EPILOGUE_WIDTH));
        }
        let [m, n, k] = multiples;
        Widths {
            tensors,
            multiples: GemmShape { m, n, k },
        }
    }

    /// How the operands can be loaded for a step that multiplies `dtype`.
    pub fn loads(&self, space: &Space, widths: &Widths, dtype: Scalar) -> OperandLoads {
        let [a, b] = Side::BOTH.map(|side| {
            let operand = self.operand(side);
            // Only 16-bit elements can be transposed as they are read from LDS.
            let can_be_read = dtype.bytes() == 2 || self.is_contiguous_along_k(space, side);
            let is_packed = operand.parts[0].format.encoding().packing().is_some()
                && space.facts == Facts::Known;
            match widths.of(operand.matrix()) * dtype.bytes() {
                VECTOR_BYTES if operand.is_stored_as(dtype) && can_be_read => OperandLoads::Whole,
                ..8 if !is_packed => OperandLoads::Narrow,
                8.. if is_packed => OperandLoads::Packed,
                _ => OperandLoads::Wide,
            }
        });
        // Only the usual case has the registers to spare: plain rows of A, and packed weights.
        let is_usual = a == OperandLoads::Whole && self.is_contiguous_along_k(space, Side::M);
        match a.min(b) {
            OperandLoads::Packed if !is_usual => OperandLoads::Wide,
            loads => loads,
        }
    }

    /// Whether some tensor's part of a tile is too long for 32-bit offsets.
    pub fn spans_too_much(&self, space: &Space, tile: GemmTile) -> bool {
        space.tensors().any(|tensor| {
            let sides = [tile.m, tile.n, tile.k]
                .into_iter()
                .zip(&tensor.strides[self.axes.m..]);
            let reaches = sides.map(|(side, stride)| stride.value().saturating_mul(side.into()));
            reaches.fold(VECTOR_BYTES.into(), u64::saturating_add)
                > GlobalTile::MAX_SPAN / u64::from(tensor.dtype.bytes())
        })
    }
}

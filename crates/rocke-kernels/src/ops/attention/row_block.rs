//! A workgroup's block of rows: which they are, and their tiles of each tensor.
//!
//! With GQA packing, the heads of a group take turns along the rows:
//!
//! ```text
//! row        0  1  2  3  4  5
//! position   0  0  0  1  1  1        for three packed heads
//! head       0  1  2  0  1  2
//! ```

use rocke_arch::{Arch, Scalar};
use rocke_ir::typed::Dynamic;
use rocke_ir::{Builder, Val};
use rocke_tile::{
    COLUMNS, DotOperand, GlobalTile, Layout, Position, RegisterTile, TileProduct, pin_schedule,
};

use super::Kind;
use super::order::Place;
use super::tensor::Tensor4;
use super::traits::{Params, Traits};
use super::varlen::{CheckedSpan, CompactBlocks, Span};
use crate::kernel::Workgroup;
use crate::tensor::VECTOR_BYTES;

pub(super) type Tile<'k> = RegisterTile<'k, f32>;

/// A tile that stays for the whole main loop, in registers or in LDS.
pub(super) type Resident<'k> = Box<dyn DotOperand<'k, Elem = Dynamic> + 'k>;

#[derive(Clone, Copy)]
pub(super) struct RowBlock<'a, 'k> {
    pub k: &'k Builder,
    pub arch: Arch,
    pub traits: &'a Traits,
    pub params: &'a Params<'k>,
    /// `Q Kᵀ`: the rows' features times a step's.
    pub qk: &'a TileProduct,
    /// `P V`: a block of scores times a step's features.
    pub pv: &'a TileProduct,
    pub batch: Val<'k>,
    /// The first head of queries, and the head of keys.
    pub heads: [Val<'k>; 2],
    pub split: Val<'k>,
    /// The sequence's queries, and its keys.
    pub spans: [Span<'k>; 2],
    /// Its first row, among all of the sequence's.
    pub first_row: Val<'k>,
}

impl<'k> RowBlock<'_, 'k> {
    /// Runs `body` for each of the workgroup's blocks that has rows.
    pub fn run(
        workgroup: Workgroup<'k>,
        traits: &Traits,
        params: &Params<'k>,
        body: impl FnOnce(RowBlock<'_, 'k>),
    ) {
        let Workgroup { k, arch, .. } = workgroup;
        let block_m = traits.blocking.block_m;
        let wave_n = traits.blocking.wave_n();
        let qk = &traits.blocking.product(arch, wave_n, traits.features());
        let pv = &traits.blocking.product(arch, traits.features(), wave_n);
        k.set_min_waves_per_simd(traits.blocking.waves_per_simd);

        if traits.starts_without_branches {
            // It keeps the loads of the arguments together, above it.
            pin_schedule(k);
        }
        Place::for_each(workgroup, traits, params, |place| {
            let Place {
                row_block,
                head,
                split,
                batch,
            } = place;
            let head = head * traits.packed_heads;
            let heads = match traits.rows {
                Kind::Queries => [head, head.udiv(params.group)],
                Kind::Keys => [head * params.group, head],
            };
            let (batch, row_block) = match traits.is_compact {
                true => {
                    let blocks = CompactBlocks {
                        sequences: params.sequences[traits.rows],
                        batch: params.batch,
                        packed_heads: traits.packed_heads,
                        block_m,
                    };
                    let (own, row_block) = blocks.locate(arch, row_block);
                    (batch.eq(0).select(own, params.batch), row_block)
                }
                false => (batch, row_block),
            };
            let first_row = row_block * block_m;

            let block = |batch, spans| RowBlock {
                k,
                arch,
                traits,
                params,
                qk,
                pv,
                batch,
                heads,
                split,
                spans,
                first_row,
            };

            if traits.starts_without_branches {
                // A surplus workgroup runs one step of the last sequence, and has no row to store.
                let exists = batch.lt(params.batch);
                let batch = batch.min(params.batch - 1);
                let checked = params
                    .sequences
                    .map(|sequences| sequences.checked_span(batch));
                let spans = checked.map(|CheckedSpan { span, .. }| Span {
                    len: exists.select(span.len, 0),
                    ..span
                });
                body(block(batch, spans));
                return checked.iter().for_each(CheckedSpan::report);
            }
            k.when(batch.lt(params.batch), || {
                let spans = params.sequences.map(|sequences| sequences.span(batch));
                let has_rows = first_row.lt(spans[traits.rows].len * traits.packed_heads);
                k.when(has_rows, || body(block(batch, spans)));
            });
        });
    }

    /// The sequence that streams past the rows.
    pub fn streamed(&self) -> Kind {
        self.traits.rows.other()
    }

    /// The position of one of its rows in the sequence.
    pub fn position(&self, row: Val<'k>) -> Val<'k> {
        self.in_sequence(row).udiv(self.traits.packed_heads)
    }

    pub fn first_position(&self) -> Val<'k> {
        self.position(self.batch.like(0))
    }

    pub fn last_position(&self) -> Val<'k> {
        let last_row = self.batch.like(self.traits.blocking.block_m - 1);
        self.position(last_row)
            .min(self.spans[self.traits.rows].len - 1)
    }

    /// The head of queries that a row belongs to.
    pub fn head(&self, row: Val<'k>) -> Val<'k> {
        self.heads[Kind::Queries] + self.packed_head(row)
    }

    /// This sequence and head of a tensor of queries or of keys.
    pub fn sequence(&self, tensor: Tensor4<'k>, kind: Kind) -> Tensor4<'k> {
        tensor.at(&[self.batch, self.heads[kind], self.spans[kind].start])
    }

    /// The head's size, unless it is all that a tile has `covered`.
    pub fn feature_limit(&self, covered: u32) -> Option<Val<'k>> {
        (self.traits.head_size < covered).then(|| self.batch.like(self.traits.head_size))
    }

    /// The rows' features in a [`sequence`](Self::sequence). Each thread has its rows of the output.
    pub fn load(&self, sequence: Tensor4<'k>) -> RegisterTile<'k> {
        let limit = self.feature_limit(self.traits.features());
        let layout = self.wide_layout();
        RegisterTile::from_fn(
            self.k,
            layout.as_ref().unwrap_or(self.pv.result_layout()),
            |at| self.load_vector(sequence, at, limit),
        )
    }

    /// The vector `at` a place in one of the rows, which has `columns` if it may be shorter than
    /// the tile.
    pub fn load_vector(
        &self,
        sequence: Tensor4<'k>,
        at: Position<'k>,
        columns: Option<Val<'k>>,
    ) -> Val<'k> {
        self.row_of(sequence, at, columns)
            .load([0, at.offset[COLUMNS]], at.len)
    }

    /// The column vector of a tensor that has one number for each row.
    pub fn load_column(&self, sequence: Tensor4<'k>) -> Tile<'k> {
        self.column()
            .map_vectors(|at, _| self.load_vector(sequence, at, None).typed())
    }

    /// A column vector of zeros, laid out as the rows are.
    pub fn column(&self) -> Tile<'k> {
        let layout = self.qk.result_layout().without(COLUMNS);
        Tile::zeros(self.k, layout.shape()).in_layout(&layout)
    }

    /// For each row of the column vector `like`, its head's element of `list`.
    pub fn per_head(&self, list: Tensor4<'k>, like: &Tile<'k>) -> Tile<'k> {
        like.map_vectors(|at, _| list.at(&[self.head(at.row().dynamic())]).load().typed())
    }

    /// Stores the rows' features, or a column vector.
    pub fn store(&self, sequence: Tensor4<'k>, tile: &Tile<'k>) {
        let columns = tile.shape()[COLUMNS];
        let limit = self.feature_limit(columns).filter(|_| columns > 1);
        let tile = match self.wide_layout() {
            Some(wide) if columns > 1 && sequence.dtype.bytes() == 2 => {
                tile.to(sequence.dtype).in_layout_by_shuffles(&wide)
            }
            _ => tile.dynamic(),
        };
        let tile = tile.with_fresh_indices();
        tile.in_first_copy(|| {
            for (at, vector) in tile.vectors() {
                self.row_of(sequence, at, limit)
                    .store([0, at.offset[COLUMNS]], vector.to(sequence.dtype));
            }
        });
    }

    /// Puts the rows' features where [`qk`](Self::qk) will find them in each step.
    pub fn resident(&self, tile: &RegisterTile<'k>) -> Resident<'k> {
        match self.traits.blocking.q_in_lds {
            true => Box::new(self.qk.in_lds(tile)),
            false => {
                let tile = tile.in_layout_by_shuffles(self.pv.result_layout());
                Box::new(self.qk.in_fragments(&tile))
            }
        }
    }

    /// The output's layout with 16 bytes of a row in each lane, where atoms leave it only pairs.
    fn wide_layout(&self) -> Option<Layout> {
        let len = VECTOR_BYTES / self.traits.dtype.bytes();
        let layout = self.pv.result_layout();
        layout
            .with_vectors_of(len)
            .filter(|_| layout.row_major(len).vector_len() == 2)
    }

    /// A tile's row among the sequence's. Waves that split the keys each have all of the block's.
    fn in_sequence(&self, row: Val<'k>) -> Val<'k> {
        let blocking = self.traits.blocking;
        match blocking.wave_splits {
            1 => self.first_row + row,
            _ => self.first_row + row.urem(blocking.block_m),
        }
    }

    fn packed_head(&self, row: Val<'k>) -> Val<'k> {
        self.in_sequence(row).urem(self.traits.packed_heads)
    }

    /// A tile of the one row that `at` is in. It is empty past the end of the sequence.
    fn row_of(
        &self,
        sequence: Tensor4<'k>,
        at: Position<'k>,
        columns: Option<Val<'k>>,
    ) -> GlobalTile<'k> {
        let row = at.row().dynamic();
        let position = self.position(row);
        let stride = |axis: usize| sequence.strides[axis].to(Scalar::I32);
        // Packed rows are not evenly spaced, so the tile counts its rows in bytes.
        let bytes = (position - self.first_position()) * stride(Tensor4::POSITION)
            + self.packed_head(row) * stride(Tensor4::HEAD);
        let exists = position.lt(self.spans[self.traits.rows].len);
        let limits = [Some(exists.select(row.like(i32::MAX), i32::MIN)), columns];
        let tile = sequence
            .advanced(Tensor4::POSITION, self.first_position())
            .tile([bytes, at.origin[COLUMNS]], limits);
        GlobalTile {
            strides: [row.like(1), tile.strides[COLUMNS]],
            ..tile
        }
    }
}

//! What the kernels can take.

use rocke_arch::Scalar::{self, Bf16, Bool, F16, F32};

use super::tiling::Tiling;
use super::{Attention, AttentionSizes, KvStorage};
use crate::geometry::{alignment, require};
use crate::tile::GlobalTile;
use crate::{ProblemError, View};

/// Positions and their differences fit an i32 with room to spare.
pub(super) const MOST_POSITIONS: u64 = 1 << 28;
pub(super) const FLOATS: &[Scalar] = &[F16, Bf16, F32];
pub(super) const FP8: [Scalar; 4] = [
    Scalar::F8E4M3,
    Scalar::F8E5M2,
    Scalar::F8E4M3Fnuz,
    Scalar::F8E5M2Fnuz,
];

impl Attention {
    pub(super) fn check(&self) -> Result<(), ProblemError> {
        let AttentionSizes {
            batch,
            heads,
            kv_heads,
            queries,
            keys,
            head_size,
        } = self.sizes;
        require(head_size <= 256, || {
            format!("attention takes head sizes up to 256, not {head_size}")
        })?;
        require(heads.is_multiple_of(kv_heads), || {
            format!(
                "attention's {heads} heads of queries are no multiple of its {kv_heads} heads of keys"
            )
        })?;
        let stored = match self.storage {
            KvStorage::Dense | KvStorage::Partial => 0,
            KvStorage::Packed { total } => total,
            KvStorage::Paged { pages, page_size } => {
                check_page_size(page_size)?;
                require(pages > 0, || "the cache has no pages".to_owned())?;
                pages
            }
        };
        let most = [
            batch,
            heads,
            queries,
            keys,
            stored,
            self.packed_queries.unwrap_or(0),
        ]
        .into_iter()
        .fold(0, u64::max);
        require(most <= MOST_POSITIONS, || {
            format!("attention takes sizes up to {MOST_POSITIONS}, not {most}")
        })?;
        require(
            self.soft_cap.is_none_or(|cap| cap.is_normal() && cap > 0.0),
            || "the soft cap must be a positive number".to_owned(),
        )?;
        require(
            self.splits
                .is_none_or(|splits| (1..=1024).contains(&splits)),
            || "attention takes from 1 to 1024 splits".to_owned(),
        )?;

        let [query_shape, key_shape] = self.shapes();
        check_view("q", &self.q, &query_shape, &[F16, Bf16])?;
        check_view(
            "k",
            &self.k,
            &key_shape,
            &[&[self.q.dtype][..], &FP8].concat(),
        )?;
        check_view("v", &self.v, &key_shape, &[self.k.dtype])?;
        check_view("out", &self.out, &query_shape, FLOATS)?;
        if let Some(view) = &self.log_sum_exp {
            check_view("log_sum_exp", view, &query_shape[..3], &[F32])?;
        }
        if let Some(view) = &self.mask {
            check_view(
                "mask",
                view,
                &[batch, heads, queries, keys],
                &[Bool, F16, Bf16, F32],
            )?;
        }
        if let Some(blocks) = &self.blocks {
            let [down, across] = blocks.size.map(u64::from);
            require(
                [down, across]
                    .iter()
                    .all(|size| size.is_multiple_of(64) && (1..MOST_POSITIONS).contains(size)),
                || {
                    format!(
                        "a block mask's blocks are {down} x {across}; make both sides multiples of 64"
                    )
                },
            )?;
            let shape = [batch, heads, queries.div_ceil(down), keys.div_ceil(across)];
            check_view("block_mask", &blocks.view, &shape, &[Bool])?;
            let whole = (2..4).fold(0, |bytes: u64, axis| {
                bytes.max(shape[axis].saturating_mul(blocks.view.strides[axis]))
            });
            require(whole <= GlobalTile::MAX_SPAN, || {
                "a head's block mask spans over 2 GiB".to_owned()
            })?;
        }
        Ok(())
    }

    /// The shapes of the tensors of queries and of keys, as they are stored.
    pub(super) fn shapes(&self) -> [[u64; 4]; 2] {
        let AttentionSizes {
            batch,
            heads,
            kv_heads,
            queries,
            keys,
            head_size,
        } = self.sizes;
        let [sequences, queries] = self
            .packed_queries
            .map_or([batch, queries], |total| [1, total]);
        let [outer, keys] = match self.storage {
            KvStorage::Dense | KvStorage::Partial => [batch, keys],
            KvStorage::Packed { total } => [1, total],
            KvStorage::Paged { pages, page_size } => [pages, page_size.into()],
        };
        [
            [sequences, heads, queries, head_size],
            [outer, kv_heads, keys, head_size],
        ]
    }
}

pub(super) fn check_page_size(size: u32) -> Result<(), ProblemError> {
    require(
        size.is_power_of_two() && (16..=1 << 20).contains(&size),
        || {
            format!(
                "a page holds {size} keys; use a power of two from 16 to {}",
                1 << 20
            )
        },
    )
}

pub(super) fn check_view(
    name: &str,
    view: &View,
    shape: &[u64],
    dtypes: &[Scalar],
) -> Result<(), ProblemError> {
    let View {
        dtype,
        strides,
        align,
    } = view;
    require(dtypes.contains(dtype), || {
        let names: Vec<_> = dtypes.iter().copied().map(Scalar::name).collect();
        format!(
            "attention's `{name}` is {dtype}; cast it to {}",
            names.join(" or ")
        )
    })?;
    require(strides.len() == shape.len(), || {
        format!(
            "attention's `{name}` has {} strides, and needs {}",
            strides.len(),
            shape.len()
        )
    })?;
    require(align.is_power_of_two() && *align >= dtype.bytes(), || {
        format!("attention's `{name}` is aligned to {align} bytes, which does not suit {dtype}")
    })?;
    require(span(view, shape, 2) <= GlobalTile::MAX_SPAN, || {
        format!(
            "a tile of attention's `{name}` would span over 2 GiB; make its last two axes closer"
        )
    })
}

/// The most bytes that one tile covers, along the axes from `first` on.
pub(super) fn span(view: &View, shape: &[u64], first: usize) -> u64 {
    let most = u64::from(2 * Tiling::MOST_ROWS);
    let steps = shape
        .iter()
        .zip(&view.strides)
        .skip(first)
        .filter(|&(&size, _)| size > 1);
    let elements = steps
        .map(|(&size, &stride)| stride.saturating_mul(size.min(most)))
        .fold(8, u64::saturating_add);
    elements.saturating_mul(view.dtype.bytes().into())
}

/// `view` with idle strides made harmless, and how many elements of its last axis can move at once.
pub(super) fn lay_out(view: &View, shape: &[u64], is_general: bool) -> (View, u32) {
    let (features, width) = (shape[shape.len() - 1], 8.min(16 / view.dtype.bytes()));
    let strides = view
        .strides
        .iter()
        .zip(shape)
        .map(|(&stride, &size)| if size > 1 { stride } else { features });
    let view = View {
        strides: strides.collect(),
        ..*view
    };
    let is_wide = !is_general
        && matches!(view.strides[..], [_, _, _, 1])
        && features.is_multiple_of(width.into())
        && alignment(&view, 0..3) >= width * view.dtype.bytes();
    (view, if is_wide { width } else { 1 })
}

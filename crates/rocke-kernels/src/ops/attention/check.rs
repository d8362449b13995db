//! What the kernels can take.

use rocke_arch::Scalar::{self, Bf16, Bool, F16, F32};
use rocke_tile::GlobalTile;

use super::blocking::Blocking;
use super::ping_pong::MAX_BLOCK_M;
use super::{Attention, AttentionSizes, Kind, KvStorage};
use crate::error::{Result, require};
use crate::tensor::View;

/// Positions and their differences fit an i32 with room to spare.
pub(super) const MAX_POSITIONS: u64 = 1 << 28;
pub(super) const FLOATS: &[Scalar] = &[F16, Bf16, F32];
pub(super) const FP8: [Scalar; 4] = [
    Scalar::F8E4M3,
    Scalar::F8E5M2,
    Scalar::F8E4M3Fnuz,
    Scalar::F8E5M2Fnuz,
];

impl Attention {
    pub(super) fn check(&self) -> Result {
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
        require(most <= MAX_POSITIONS, || {
            format!("attention takes sizes up to {MAX_POSITIONS}, not {most}")
        })?;
        require(
            self.soft_cap.is_none_or(|cap| cap.is_normal() && cap > 0.0),
            || "the soft cap must be a positive number".to_owned(),
        )?;

        let query_shape = self.stored_shape(Kind::Queries);
        let key_shape = self.stored_shape(Kind::Keys);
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
                    .all(|size| size.is_multiple_of(64) && (1..MAX_POSITIONS).contains(size)),
                || {
                    format!(
                        "a block mask's blocks are {down} x {across}; make both sides multiples of 64, \
                         above 0 and below {MAX_POSITIONS}"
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

    /// The shape of the tensors of queries or of keys, as they are stored.
    pub(super) fn stored_shape(&self, kind: Kind) -> [u64; 4] {
        let AttentionSizes {
            batch,
            heads,
            kv_heads,
            queries,
            keys,
            head_size,
        } = self.sizes;
        match (kind, self.packed_queries, self.storage) {
            (Kind::Queries, None, _) => [batch, heads, queries, head_size],
            (Kind::Queries, Some(total), _) => [1, heads, total, head_size],
            (_, _, KvStorage::Dense | KvStorage::Partial) => [batch, kv_heads, keys, head_size],
            (_, _, KvStorage::Packed { total }) => [1, kv_heads, total, head_size],
            (_, _, KvStorage::Paged { pages, page_size }) => {
                [pages, kv_heads, page_size.into(), head_size]
            }
        }
    }
}

pub(super) fn check_page_size(size: u32) -> Result {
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

pub(super) fn check_view(name: &str, view: &View, shape: &[u64], dtypes: &[Scalar]) -> Result {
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
    require(tile_span(view, shape) <= GlobalTile::MAX_SPAN, || {
        format!(
            "a tile of attention's `{name}` would span over 2 GiB; make its last two axes closer"
        )
    })
}

/// The most bytes that one tile covers, along the positions and the features.
pub(super) fn tile_span(view: &View, shape: &[u64]) -> u64 {
    let most = u64::from(MAX_BLOCK_M.max(2 * Blocking::MAX_SIDE));
    let steps = shape
        .iter()
        .zip(&view.strides)
        .skip(2)
        .filter(|&(&size, _)| size > 1);
    let elements = steps
        .map(|(&size, &stride)| stride.saturating_mul(size.min(most)))
        .fold(8, u64::saturating_add);
    elements.saturating_mul(view.dtype.bytes().into())
}

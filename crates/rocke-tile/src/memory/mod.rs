//! Tensors in device memory, and tiles in LDS.
//!
//! | Type | Is | For |
//! |---|---|---|
//! | [`TensorView`] | A typed slice with a shape, through any transforms | Most kernels |
//! | [`GlobalTile`] | One tile of a tensor of any size, as a buffer of its own | Tensors past 4 GiB |
//! | [`Sequence`] | Rows that stream past a workgroup, dense or paged | Keys and values |
//! | [`StridedTensor`] | Any number of axes, whose points are numbered in order | Pointwise and row kernels |
//! | [`TensorMap`] | A matrix whose addresses and edges the hardware finds | Hopper's tensor copies |
//! | [`SharedTile`] | A swizzled tile in LDS | The operands of `dot` |
//!
//! The first three can be a [`Source`], from which a pipeline loads tiles.

mod band;
mod global;
mod sequence;
mod shared;
mod source;
mod storage;
mod strided;
mod tensor_map;
mod view;

pub(crate) use band::Band;
pub use global::{Address, GlobalTile};
pub use sequence::{PageTable, Pages, Sequence};
pub use shared::SharedTile;
pub(crate) use shared::Uses;
pub use source::{Block, DEPTH, Place, Source, Stored, clamped_to_i32};
pub(crate) use storage::truncated_to_bf16;
pub use storage::{narrow, rounded, storage_type, widen};
pub use strided::{Chunk, IndexSpace, Stride, StridedTensor};
pub(crate) use tensor_map::MapAt;
pub use tensor_map::TensorMap;
pub use view::TensorView;

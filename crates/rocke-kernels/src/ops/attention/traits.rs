//! What the forward and the backward kernels have in common: their specialisation key, which
//! FlashAttention calls its kernel traits, and their parameters.

use rocke_arch::{Arch, Scalar};
use rocke_ir::Val;
use rocke_tile::StridedTensor;

use super::blocking::{Blocking, covered_features};
use super::check::MAX_POSITIONS;
use super::operands::Inputs;
use super::tensor::Tensor4;
use super::varlen::Sequences;
use super::{Attention, KeyFilter, Kind, KvStorage, ScoreChange};
use crate::kernel::Declare;
use crate::tensor::{Space, SpaceKey, TensorId, Tensors};

#[derive(Clone, Debug, Hash)]
pub(super) struct Traits {
    pub dtype: Scalar,
    pub head_size: u32,
    pub blocking: Blocking,
    /// The sequence that the rows are from.
    pub rows: Kind,
    /// GQA packing: this many heads of one group take turns along the rows. A few queries then fill
    /// an atom, and their keys are read once.
    pub packed_heads: u32,
    /// Whether a row may not see the start of the other sequence.
    pub is_windowed: bool,
    /// Whether a score is only multiplied by a positive scale, which can wait for the exponential.
    pub is_plain: bool,
    /// Whether workgroups are [ordered](super::order) by sections of heads.
    pub has_sections: bool,
    /// Whether nothing branches before the main loop. LLVM sinks each load of an argument past the
    /// branches before its use, and a short kernel on AMD then waits for DRAM after each.
    pub starts_without_branches: bool,
    /// Whether the grid has the blocks of all varlen sequences end to end, as if they were one.
    pub is_compact: bool,
    pub has_soft_cap: bool,
    pub score_mod: Option<ScoreChange>,
    pub mask_mod: Option<KeyFilter>,
    /// The queries and the keys in a block of the block mask.
    pub mask_block: Option<[u32; 2]>,
    pub page_size: Option<u32>,
    pub inputs: Inputs<TensorId>,
}

/// What one launch knows.
pub(super) struct Args {
    pub space: Space,
    pub problem: Attention,
    pub grid: Grid,
}

impl AsRef<Space> for Args {
    fn as_ref(&self) -> &Space {
        &self.space
    }
}

/// The workgroups along each axis.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub batch: u64,
    pub row_blocks: u64,
    pub heads: u64,
    pub splits: u64,
    pub heads_in_section: u64,
}

pub(super) struct Params<'k> {
    tensors: Tensors<'k>,
    pub inputs: Inputs<Tensor4<'k>>,
    pub batch: Val<'k>,
    /// The sequences that the grid tells apart.
    pub grid_batch: Val<'k>,
    pub sequences: [Sequences<'k>; 2],
    pub row_blocks: Val<'k>,
    pub heads: Val<'k>,
    pub splits: Option<Val<'k>>,
    pub heads_in_section: Option<Val<'k>>,
    /// The heads of queries and of keys, which only tensor maps need.
    pub tensor_heads: Option<[Val<'k>; 2]>,
    /// The heads of queries that share a head of keys.
    pub group: Val<'k>,
    /// How many earlier keys a query sees, and how many later ones.
    pub window: [Val<'k>; 2],
    /// The pages of the cache, and where to report one that it lacks.
    pub pages: Option<(Val<'k>, Val<'k>)>,
    pub scale: Val<'k>,
    pub value_scale: Val<'k>,
    pub soft_cap: Option<Val<'k>>,
}

impl<'k> Params<'k> {
    pub fn tensor(&self, id: TensorId) -> Tensor4<'k> {
        self.strided(id).into()
    }

    /// The same, with its strides in elements.
    pub fn strided(&self, id: TensorId) -> &StridedTensor<'k> {
        &self.tensors[id]
    }
}

impl Traits {
    pub fn name(&self, kernel: &str) -> String {
        let Blocking {
            block_m, block_n, ..
        } = self.blocking;
        format!(
            "{kernel}_{}_d{}_{block_m}x{block_n}",
            self.dtype, self.head_size
        )
    }

    pub fn threads(&self, arch: Arch) -> u32 {
        self.blocking.waves * arch.wave_size()
    }

    /// The head's size, rounded up to what atoms cover.
    pub fn features(&self) -> u32 {
        covered_features(self.head_size)
    }

    pub fn declare<'k>(
        &self,
        declare: &mut Declare<'_, 'k, Args>,
        key: &SpaceKey,
        is_split: bool,
    ) -> Params<'k> {
        let tensors = declare.tensors(key);
        let inputs = self.inputs.clone().map(|id| Tensor4::from(&tensors[id]));
        // No window reaches further than this, so it stands for one that is open.
        let reach = |keys: Option<u64>| keys.unwrap_or(u64::MAX).min(2 * MAX_POSITIONS);
        let pages = |args: &Args| match args.problem.storage {
            KvStorage::Paged { pages, .. } => pages,
            _ => 0,
        };
        let batch = declare.size("batch", |args| args.problem.sizes.batch);
        Params {
            batch,
            grid_batch: if self.is_compact {
                batch.like(1)
            } else {
                batch
            },
            sequences: [
                Sequences::declare(declare, Kind::Queries, inputs.query_offsets, None),
                Sequences::declare(declare, Kind::Keys, inputs.key_offsets, inputs.key_lengths),
            ],
            row_blocks: declare.size("row_blocks", |args| args.grid.row_blocks),
            heads: declare.size("heads", |args| args.grid.heads),
            splits: is_split.then(|| declare.size("splits", |args| args.grid.splits)),
            heads_in_section: (self.has_sections && !is_split)
                .then(|| declare.size("heads_in_section", |args| args.grid.heads_in_section)),
            tensor_heads: self.blocking.tensor_copies.then(|| {
                [
                    declare.size("q_heads", |args| args.problem.sizes.heads),
                    declare.size("kv_heads", |args| args.problem.sizes.kv_heads),
                ]
            }),
            group: declare.size("group", |args| args.problem.group()),
            window: [
                declare.size("before", |args| reach(args.problem.window.before)),
                declare.size("after", |args| reach(args.problem.window.after)),
            ],
            pages: self
                .page_size
                .map(|_| (declare.size("pages", pages), declare.bad_index_word())),
            scale: declare.f32("scale", |args| args.problem.scale),
            value_scale: declare.f32("value_scale", |args| args.problem.value_scale),
            soft_cap: self
                .has_soft_cap
                .then(|| declare.f32("soft_cap", |args| args.problem.soft_cap.unwrap_or_default())),
            tensors,
            inputs,
        }
    }
}

//! From a problem to the traits of its kernels, and their grids.

use rocke_arch::Vendor;
use rocke_tile::{GlobalTile, Transfer};

use super::blocking::{Blocking, Regime, TileCounts, Workload};
use super::check::{MAX_POSITIONS, tile_span};
use super::extent::Extent;
use super::operands::{Bound, Inputs, Operand};
use super::traits::{Args, Grid, Traits};
use super::{Attention, AttentionConfig, AttentionSizes, Kind, KvStorage, decode, order, producer};
use crate::error::{Result, require};
use crate::operator::{Dispatcher, Machine};
use crate::tensor::{Facts, VECTOR_BYTES, View, product};

/// Keeps a workgroup's number within an i32.
const MAX_WORKGROUPS: u64 = 1 << 30;

/// A problem that has been checked.
pub(super) struct Plan<'a> {
    pub problem: &'a Attention,
    pub config: &'a AttentionConfig,
    pub machine: Machine,
    pub facts: Facts,
    pub inputs: Inputs<Operand>,
}

impl<'a> Plan<'a> {
    pub fn new(
        problem: &'a Attention,
        config: &'a AttentionConfig,
        out: &Dispatcher,
    ) -> Result<Self> {
        problem.check()?;
        Ok(Plan {
            problem,
            config,
            machine: out.machine,
            facts: out.facts,
            inputs: problem.input_operands(),
        })
    }

    /// The heads to pack along the rows: a whole group, if 32-bit offsets reach them all.
    ///
    /// Decoding then reads the cache once. On AMD plain prefill packs too: a block spans fewer
    /// queries, so that less of it is past the diagonal, or past a short sequence's end.
    pub fn packed_heads(&self) -> u32 {
        let problem = self.problem;
        let group = problem.group();
        let [.., positions, features] = problem.stored_shape(Kind::Queries);
        let is_in_reach = |view: &View, columns: u64| {
            let heads = view.strides[1].saturating_mul(group * u64::from(view.dtype.bytes()));
            heads.saturating_add(tile_span(view, &[1, 1, positions, columns]))
                <= GlobalTile::MAX_SPAN
        };
        let mut by_query = [&problem.q, &problem.out]
            .into_iter()
            .chain(&problem.log_sum_exp);
        let queries = self.facts.dim(problem.sizes.queries).upper_bound();
        let all_queries = problem.packed_queries.unwrap_or(0).max(queries);
        let packs_prefill = self.machine.arch.vendor() == Vendor::Amd
            && self.is_plain()
            && all_queries.saturating_mul(group) <= MAX_POSITIONS;
        let packs = (queries <= Blocking::MIN_ROWS.into() || packs_prefill)
            && group <= Blocking::MAX_SIDE.into()
            && problem.blocks.is_none()
            && by_query.all(|view| is_in_reach(view, features))
            && problem
                .mask
                .iter()
                .all(|view| is_in_reach(view, problem.sizes.keys));
        if packs { group as u32 } else { 1 }
    }

    /// That of the forward pass.
    pub fn regime(&self, packed_heads: u32) -> Regime {
        let problem = self.problem;
        let has_low_mask_blocks = problem
            .blocks
            .as_ref()
            .is_some_and(|blocks| blocks.size[0] % Blocking::MAX_SIDE != 0);
        match problem.sizes.queries * u64::from(packed_heads) {
            _ if self.key_width() == 1 || has_low_mask_blocks => Regime::General,
            rows if rows <= Blocking::MIN_ROWS.into() => Regime::Decode,
            65.. if self.is_plain() && problem.k.dtype == problem.q.dtype => Regime::Prefill,
            _ => Regime::General,
        }
    }

    /// The traits of a kernel, and its bound inputs, to which the caller adds the other tensors.
    /// Of those, it may load tiles of the ones in `also_read`.
    pub fn traits(
        &self,
        rows: Kind,
        packed_heads: u32,
        regime: Regime,
        tiles: TileCounts,
        also_read: &[&Operand],
    ) -> Result<(Traits, Bound)> {
        let problem = self.problem;
        let arch = self.machine.arch;
        let dtype = problem.q.dtype;
        let head_size = problem.sizes.head_size as u32;
        let is_copied = Transfer::copy_on(arch).is_some()
            && problem.k.dtype == dtype
            && self.key_width() * dtype.bytes() == VECTOR_BYTES;
        let mask_block = problem.blocks.as_ref().map(|blocks| blocks.size);
        let extent = Extent::of(self, packed_heads);
        let is_decoding = arch.vendor() == Vendor::Amd
            && tiles.is_forward()
            && extent.rows <= decode::MAX_ROWS.into()
            && self.key_width() > 1
            && mask_block.is_none();
        let blocking = Blocking::choose(
            arch,
            Workload {
                dtype,
                head_size,
                regime,
                tiles,
                is_copied,
                has_tensor_maps: packed_heads == 1 && producer::can_load(self, also_read),
                mask_block: mask_block.map(|size| [size[rows], size[rows.other()]]),
                extent,
                key_bytes: problem.k.dtype.bytes(),
                is_decoding,
            },
            self.config,
        )?;

        let divides = |size: [u32; 2]| {
            size[rows].is_multiple_of(blocking.block_m)
                && size[rows.other()].is_multiple_of(blocking.block_n)
        };
        require(mask_block.is_none_or(divides), || {
            "`block_m` and `block_n` must divide the block mask's blocks".to_owned()
        })?;

        let mut bound = Bound::new(self.facts);
        let traits = Traits {
            dtype,
            head_size,
            blocking,
            rows,
            packed_heads,
            is_windowed: [problem.window.before, problem.window.after][rows].is_some(),
            is_plain: self.is_plain(),
            has_sections: order::has_sections(self, regime),
            starts_without_branches: is_decoding && problem.packed_queries.is_none(),
            is_compact: tiles.is_forward()
                && self
                    .compact_row_blocks(packed_heads, blocking.block_m)
                    .is_some(),
            has_soft_cap: problem.soft_cap.is_some(),
            score_mod: problem.change.clone(),
            mask_mod: problem.filter.clone(),
            mask_block,
            page_size: match problem.storage {
                KvStorage::Paged { page_size, .. } => Some(page_size),
                _ => None,
            },
            inputs: self.inputs.clone().map(|operand| bound.add(&operand)),
        };
        Ok((traits, bound))
    }

    /// The grid of a kernel whose keys are not split.
    pub fn grid(&self, traits: &Traits) -> Grid {
        let AttentionSizes {
            heads,
            kv_heads,
            queries,
            keys,
            ..
        } = self.problem.sizes;
        let packed_heads = u64::from(traits.packed_heads);
        let rows = [queries * packed_heads, keys][traits.rows];
        let heads = [heads / packed_heads, kv_heads][traits.rows];
        let block_m = traits.blocking.block_m;
        let (row_blocks, batch) = match self.compact_row_blocks(traits.packed_heads, block_m) {
            Some(row_blocks) if traits.is_compact => (row_blocks, 1),
            _ => (rows.div_ceil(block_m.into()), self.problem.sizes.batch),
        };
        Grid {
            batch,
            row_blocks,
            heads,
            splits: 1,
            // A compact grid has the heads of one sequence.
            heads_in_section: order::heads_in_section(self, traits, heads, row_blocks)
                .min(heads.saturating_mul(batch))
                .max(1),
        }
    }

    /// The blocks of all varlen sequences [together](super::varlen), if those are far fewer than
    /// giving each sequence those of the longest. On AMD an idle workgroup holds a whole slot for as
    /// long as it takes to find that out.
    fn compact_row_blocks(&self, packed_heads: u32, block_m: u32) -> Option<u64> {
        let AttentionSizes { batch, queries, .. } = self.problem.sizes;
        let [packed_heads, block_m] = [packed_heads, block_m].map(u64::from);
        let rows = self.problem.packed_queries?.saturating_mul(packed_heads);
        let compact = rows / block_m + batch;
        let padded = batch.saturating_mul((queries * packed_heads).div_ceil(block_m));
        let is_known = self.facts == Facts::Known && rows <= MAX_POSITIONS;
        (self.machine.arch.vendor() == Vendor::Amd
            && is_known
            && 3 * compact <= padded.saturating_mul(2))
        .then_some(compact)
    }

    pub fn workgroups(&self, grid: Grid) -> Result<u64> {
        let workgroups = product([grid.row_blocks, grid.heads, grid.splits, grid.batch]);
        require(workgroups <= MAX_WORKGROUPS, || {
            format!("attention would take {workgroups} workgroups; split the batch")
        })?;
        Ok(workgroups)
    }

    /// With a producer, as many as fill the GPU once.
    pub fn persistent_workgroups(&self, traits: &Traits) -> Option<u64> {
        let blocking = traits.blocking;
        let resident = self.machine.units() * u64::from(blocking.resident());
        blocking.tensor_copies.then_some(resident)
    }

    /// The workgroups to launch.
    pub fn launched(&self, traits: &Traits, grid: Grid) -> Result<u64> {
        let all = self.workgroups(grid)?;
        Ok(all.min(self.persistent_workgroups(traits).unwrap_or(all)))
    }

    pub fn args(&self, bound: Bound, grid: Grid) -> Args {
        Args {
            space: bound.space,
            problem: self.problem.clone(),
            grid,
        }
    }

    fn key_width(&self) -> u32 {
        self.inputs
            .k
            .width(self.facts)
            .min(self.inputs.v.width(self.facts))
    }

    fn is_plain(&self) -> bool {
        let Attention {
            scale,
            change,
            soft_cap,
            alibi,
            mask,
            filter,
            ..
        } = self.problem;
        let is_modified =
            change.is_some() || soft_cap.is_some() || *alibi || mask.is_some() || filter.is_some();
        self.facts == Facts::Known && (1e-20..1e20).contains(scale) && !is_modified
    }
}

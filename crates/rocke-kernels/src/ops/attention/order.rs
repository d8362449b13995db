//! Which block of rows each workgroup takes.
//!
//! Under a causal mask the last queries and the first keys have most work. They start first, so
//! that short workgroups fill the end of the launch: the longest-processing-time rule (LPT).
//! Applied to all heads at once, it would leave no two workgroups sharing a head's tiles in L2. So,
//! as in FlashAttention-3, it is applied to *sections* of as many heads as L2 holds:
//!
//! ```text
//!                 │      section 0      │      section 1      │
//! head              0 1 2  0 1 2  0 1 2   3 4 5  3 4 5  3 4 5
//! block of queries  2 2 2  1 1 1  0 0 0   2 2 2  1 1 1  0 0 0
//! ```
//!
//! On AMD, neighbouring workgroups go to different XCDs, each with an L2 of its own. A section then
//! has a run of heads for each XCD, so that a head's tiles reach one L2, and every XCD gets the same
//! mix of long and short blocks. With two XCDs:
//!
//! ```text
//! XCD               a b a b  a b a b  a b a b
//! head              0 2 1 3  0 2 1 3  0 2 1 3
//! block of queries  2 2 2 2  1 1 1 1  0 0 0 0
//! ```
//!
//! Persistent workgroups cannot take the next block as they come free, so the blocks are dealt out
//! in advance, to and fro: `0 1 … 131  131 … 1 0  0 1 …`. For that to be even, the lengths must
//! not jump. So every other section, counted from the last, goes from short to long.

use rocke_arch::{Arch, Vendor};
use rocke_ir::{Axis, Val};
use rocke_tile::xcd_order;

use super::Kind;
use super::blocking::Regime;
use super::plan::Plan;
use super::traits::{Params, Traits};
use crate::kernel::Workgroup;
use crate::tensor::product;

/// What the heads of a section may stream between them. Hopper's L2 has 50 MB, in two halves that
/// each keep a copy of what their side reads.
const SECTION_BYTES: u64 = 16 << 20;

/// How often a section's blocks fill the GPU. With one lap, no short block would follow a long one.
/// And sections would turn as the dealing to persistent workgroups does, so that the same ones got
/// the longest blocks of each.
const MIN_LAPS_IN_SECTION: u64 = 2;

/// A workgroup's place in the grid. A surplus one is past the last sequence.
pub(super) struct Place<'k> {
    pub row_block: Val<'k>,
    /// Among the grid's heads, each of which may be several that are packed.
    pub head: Val<'k>,
    pub split: Val<'k>,
    pub batch: Val<'k>,
}

/// Whether a kernel takes its heads in sections.
pub(super) fn has_sections(plan: &Plan<'_>, regime: Regime) -> bool {
    let gains = plan.problem.window.is_triangular() || plan.machine.arch.xcds() > 1;
    plan.config.heads_in_section.is_some() || gains && regime != Regime::Decode
}

/// How many heads form a section, of a grid that has `heads` for each sequence and `row_blocks` for
/// each of those.
pub(super) fn heads_in_section(
    plan: &Plan<'_>,
    traits: &Traits,
    heads: u64,
    row_blocks: u64,
) -> u64 {
    let usual = match plan.machine.arch.vendor() {
        Vendor::Nvidia => heads_that_l2_holds(plan, traits, heads, row_blocks),
        _ => heads_that_fill_xcds(plan, traits, heads, row_blocks),
    };
    let wanted = plan.config.heads_in_section.map_or(usual, u64::from);
    wanted
        .min(heads.saturating_mul(plan.problem.sizes.batch))
        .max(1)
}

/// An XCD's L2 holds little more than one long head, so it gets the fewest whole groups that end
/// evenly.
fn heads_that_fill_xcds(plan: &Plan<'_>, traits: &Traits, heads: u64, row_blocks: u64) -> u64 {
    let xcds = u64::from(plan.machine.arch.xcds());
    let group = (heads / plan.problem.sizes.kv_heads.max(1)).max(1);
    let slots = plan.machine.units() * u64::from(traits.blocking.resident());
    let laps = if plan.problem.window.is_triangular() {
        MIN_LAPS_IN_SECTION
    } else {
        0
    };
    let least = (laps * slots.div_ceil(xcds)).div_ceil(row_blocks.max(1));
    least.max(1).next_multiple_of(group).saturating_mul(xcds)
}

fn heads_that_l2_holds(plan: &Plan<'_>, traits: &Traits, heads: u64, row_blocks: u64) -> u64 {
    let problem = plan.problem;
    let sizes = problem.sizes;
    let positions = [sizes.keys, sizes.queries.saturating_mul(problem.group())][traits.rows];
    let streamed_bytes = product([
        2,
        positions,
        sizes.head_size,
        problem.k.dtype.bytes().into(),
    ]);
    let kv_heads = (SECTION_BYTES / streamed_bytes.max(1)).max(1);
    let fitting = kv_heads.saturating_mul(heads / sizes.kv_heads.max(1));
    let least = plan.persistent_workgroups(traits).map_or(0, |workgroups| {
        (MIN_LAPS_IN_SECTION * workgroups).div_ceil(row_blocks.max(1))
    });
    fitting.max(least)
}

impl<'k> Place<'k> {
    /// Runs `body` for the workgroup's place, or if it is persistent, for each of its places.
    pub fn for_each(
        workgroup: Workgroup<'k>,
        traits: &Traits,
        params: &Params<'k>,
        body: impl FnOnce(Place<'k>),
    ) {
        if !traits.blocking.tensor_copies {
            return body(Place::of(
                workgroup.arch,
                workgroup.number(),
                traits,
                params,
            ));
        }
        let k = workgroup.k;
        let own = k.block_id(Axis::X);
        let workgroups = k.grid_size(Axis::X);
        let splits = params.splits.unwrap_or(own.like(1));
        let places = params.row_blocks * params.heads * splits * params.grid_batch;
        k.for_range(0, places, workgroups, &[own], |first, carried| {
            let within = carried[0];
            body(Place::of(workgroup.arch, first + within, traits, params));
            vec![workgroups - 1 - within]
        });
    }

    fn of(arch: Arch, number: Val<'k>, traits: &Traits, params: &Params<'k>) -> Self {
        let place = match params.heads_in_section {
            Some(heads) => {
                Place::by_section(arch, number, params, heads, traits.blocking.tensor_copies)
            }
            None => Place::by_head(number, params),
        };
        match traits.rows {
            Kind::Queries => Place {
                row_block: params.row_blocks - 1 - place.row_block,
                ..place
            },
            Kind::Keys => place,
        }
    }

    fn by_head(number: Val<'k>, params: &Params<'k>) -> Self {
        let splits = params.splits.unwrap_or(params.heads.like(1));
        let ([row_block, head, split], batch) =
            Workgroup::coordinates_of(number, [params.row_blocks, params.heads, splits]);
        Place {
            row_block,
            head,
            split,
            batch,
        }
    }

    fn by_section(
        arch: Arch,
        number: Val<'k>,
        params: &Params<'k>,
        usual_heads: Val<'k>,
        is_persistent: bool,
    ) -> Self {
        let all_heads = params.grid_batch * params.heads;
        let first_head = number.udiv(usual_heads * params.row_blocks) * usual_heads;
        // The last section also takes the heads that are left over, which alone would end unevenly.
        let is_left_over = (first_head + usual_heads).gt(all_heads);
        let first_head = is_left_over.select(first_head - usual_heads, first_head);
        let heads_left = all_heads - first_head;
        let heads = heads_left
            .lt(usual_heads * 2)
            .select(heads_left.max(1), usual_heads);

        let within = number - first_head * params.row_blocks;
        let row_block = within.udiv(heads);
        let head = first_head + xcd_order(arch, within - row_block * heads, heads);
        let batch = head.udiv(params.heads);
        let directed = match is_persistent {
            true => {
                let is_falling = (heads_left.udiv(usual_heads) & 1).ne(0);
                is_falling.select(row_block, params.row_blocks - 1 - row_block)
            }
            false => row_block,
        };
        Place {
            row_block: directed,
            head: head - batch * params.heads,
            split: number.like(0),
            batch: row_block
                .lt(params.row_blocks)
                .select(batch, params.grid_batch),
        }
    }
}

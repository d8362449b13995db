//! The way of an operand's tile from device memory, through registers, into LDS.

use rocke_arch::Scalar;
use rocke_ir::Val;

use super::{Coords, Distribution, SharedAccess, SharedTile};

/// How a workgroup fills a row-major tile in LDS.
pub(crate) struct Staging {
    /// Each of a thread's registers here is one block.
    pub blocks: Distribution,
    pub block: Coords,
    /// Elements in one write to LDS.
    width: u32,
}

impl Staging {
    /// Neighbouring threads take blocks that are neighbours along `axis`.
    pub fn in_blocks(
        elem: Scalar,
        shape: Coords,
        block: Coords,
        axis: usize,
        threads: u32,
    ) -> Staging {
        let block = [0, 1].map(|axis| block[axis].min(shape[axis]));
        let [down, across] = [0, 1].map(|axis| Distribution::steps(axis, block[axis], shape[axis]));
        let steps: Vec<_> = if axis == 1 {
            across.chain(down).collect()
        } else {
            // Four lanes read 64 contiguous bytes. Then K takes a turn, to spread the writes over the banks.
            let near = down.clone().take(2).chain(across.clone().take(2));
            near.chain(down.skip(2)).chain(across.skip(2)).collect()
        };
        Staging {
            blocks: Distribution::deal(steps, threads),
            block,
            width: block[1].min(16 / elem.bytes()),
        }
    }

    pub fn writes(&self) -> SharedAccess<'_> {
        SharedAccess {
            threads: &self.blocks.threads,
            width: self.width,
            is_write: true,
        }
    }

    /// Writes the rows of the block at `offset`.
    pub fn write_rows<'k>(
        &self,
        tile: &SharedTile<'k>,
        thread: Val<'k>,
        [row, column]: Coords,
        rows: &[Val<'k>],
    ) {
        for (row, values) in (row..).zip(rows) {
            for start in (0..self.block[1]).step_by(self.width as usize) {
                let pointer = tile.pointer(&self.blocks.threads, thread, [row, column + start]);
                pointer.store(values.slice(start, self.width));
            }
        }
    }
}

/// The compiler leaves words alone on their way round a loop, so nothing waits for a load before it is needed.
pub(crate) fn as_words(loaded: Val<'_>) -> Val<'_> {
    if loaded.ty().bytes() < 4 {
        loaded
    } else {
        loaded.bitcast(Scalar::I32)
    }
}

/// The loads of some blocks, [`as_words`].
pub(super) fn packed<'k>(blocks: &[Vec<Val<'k>>]) -> Vec<Val<'k>> {
    blocks.iter().flatten().copied().map(as_words).collect()
}

/// The inverse of [`packed`], for loads that are `like` these.
pub(super) fn unpacked<'k>(words: &[Val<'k>], like: &[Vec<Val<'k>>]) -> Vec<Vec<Val<'k>>> {
    let mut words = words.iter();
    let block = |like: &Vec<Val<'k>>| {
        like.iter()
            .zip(&mut words)
            .map(|(like, words)| words.bitcast(like.ty().elem()))
            .collect()
    };
    like.iter().map(block).collect()
}

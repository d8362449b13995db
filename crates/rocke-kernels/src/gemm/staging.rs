//! The way of an operand's tile from device memory, through registers, into LDS.

use rocke_arch::Scalar;
use rocke_ir::Val;

use crate::tile::{Coords, Distribution, GlobalTile, SharedAccess, SharedTile};

/// How a workgroup copies a `rows x K` tile. In LDS, K is the contiguous axis, unless the copy is verbatim.
pub(super) struct Staging {
    elem: Scalar,
    /// Each of a thread's registers here is one block.
    pub blocks: Distribution,
    /// The axis that is contiguous in device memory.
    pub axis: usize,
    /// A block is sixteen bytes along `axis`, and is transposed in registers if that is the rows.
    block: Coords,
}

impl Staging {
    pub fn new(elem: Scalar, [rows, depth]: Coords, axis: usize, threads: u32) -> Staging {
        let run = 16 / elem.bytes();
        let block = if axis == 1 { [1, run] } else { [run, run.min(rows * depth / run / threads)] };
        let (down, across) =
            (Distribution::steps(0, block[0], rows), Distribution::steps(1, block[1], depth));
        let steps: Vec<_> = if axis == 1 {
            across.chain(down).collect()
        } else {
            // Four lanes read 64 contiguous bytes. Then K takes a turn, to spread the writes over the banks.
            let (near, far) =
                (down.clone().take(2).chain(across.clone().take(2)), down.skip(2).chain(across.skip(2)));
            near.chain(far).collect()
        };
        Staging { elem, blocks: Distribution::deal(steps, threads), axis, block }
    }

    /// For a tile that is copied as it is, and so has the same contiguous axis in LDS as in device memory.
    pub fn verbatim(elem: Scalar, shape: Coords, axis: usize, threads: u32) -> Staging {
        let run = 16 / elem.bytes();
        let steps = Distribution::steps(axis, run, shape[axis]).chain(Distribution::steps(
            1 - axis,
            1,
            shape[1 - axis],
        ));
        Staging { elem, blocks: Distribution::deal(steps, threads), axis, block: [1, run] }
    }

    pub fn writes(&self) -> SharedAccess<'_> {
        SharedAccess { threads: &self.blocks.threads, width: self.block[1], is_write: true }
    }

    /// Starts the loads of the block at `offset`. They are kept as words, which the compiler leaves alone on their
    /// way round a loop, so that nothing waits for them before [`write`](Self::write).
    pub fn load<'k>(&self, source: &GlobalTile<'k>, [row, column]: Coords) -> Vec<Val<'k>> {
        let lines = 0..if self.axis == 1 { 1 } else { self.block[1] };
        let pieces = lines.flat_map(|line| source.load([row, column + line], self.block[self.axis]));
        pieces.map(|piece| if piece.ty().bytes() < 4 { piece } else { piece.bitcast(Scalar::I32) }).collect()
    }

    pub fn write<'k>(
        &self,
        tile: &SharedTile<'k>,
        thread: Val<'k>,
        [row, column]: Coords,
        loaded: &[Val<'k>],
    ) {
        let k = thread.builder();
        let block = k.concat(&loaded.iter().map(|piece| piece.bitcast(self.elem)).collect::<Vec<_>>());
        for line in 0..self.block[0] {
            let values = match self.axis {
                1 => block,
                _ => k.concat(
                    &(0..self.block[1]).map(|step| block.at(step * self.block[0] + line)).collect::<Vec<_>>(),
                ),
            };
            tile.pointer(&self.blocks.threads, thread, [row + line, column]).store(values);
        }
    }
}

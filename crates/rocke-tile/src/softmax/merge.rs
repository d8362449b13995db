//! Split-KV within a workgroup: its waves take the same rows and different keys, and at the end
//! merge their softmaxes through LDS.
//!
//! ```text
//! m = max(m₁, m₂)        l = l₁ 2^((m₁ - m) c) + l₂ 2^((m₂ - m) c)        and O likewise
//! ```

use rocke_arch::Scalar;
use rocke_ir::typed::Carry;
use rocke_ir::{Axis, Type, Val, Visibility};

use super::OnlineSoftmax;
use crate::layout::PIECE_BYTES;
use crate::workgroup::{first_thread, lane_bits, threads_of};

/// The registers that a thread moves at once.
const PIECE_LEN: u32 = PIECE_BYTES / size_of::<f32>() as u32;

impl<'k> OnlineSoftmax<'k> {
    /// For waves whose rows stand for the same queries, and that have each met
    /// [other keys](crate::SharedTile::divided_among_waves). The first wave alone runs `finish`, with
    /// the softmax over all their keys, so that may hold no barrier.
    ///
    /// It starts with a barrier, so its LDS may [overlay](rocke_ir::Builder::overlay_lds) a
    /// pipeline's.
    #[track_caller]
    pub fn merge_waves(&self, finish: impl FnOnce(&Self)) {
        let k = self.scale.builder();
        let blame = k.blame_caller();
        let lanes = 1 << lane_bits(k);
        let others = threads_of(k).saturating_sub(lanes);
        let own = OnlineSoftmax {
            derived: None,
            ..self.clone()
        };
        let values = own.flatten();
        let mut registers = Vec::from_iter(values.iter().flat_map(|&value| elements(value)));
        registers.resize(
            registers.len().next_multiple_of(PIECE_LEN as usize),
            registers[0],
        );
        let pieces = registers.chunks(PIECE_LEN as usize).zip(0u32..);

        // Each piece of all the other waves' threads lies side by side.
        let memory = k.lds(Scalar::F32, (registers.len() as u32 * others).max(1));
        let place = |thread: Val<'k>, piece: u32| {
            memory
                .offset(thread * PIECE_BYTES)
                .offset(piece * others * PIECE_BYTES)
        };
        let thread = k.thread_id(Axis::X);
        let is_first = first_thread(k).eq(0);
        k.barrier(Visibility::Lds);
        k.when(!is_first, || {
            for (piece, number) in pieces.clone() {
                place(thread - lanes, number).store(k.concat(piece));
            }
        });
        k.barrier(Visibility::Lds);

        let of_wave = |first: u32| {
            let ty = Type::Data(Scalar::F32, PIECE_LEN);
            let loaded = pieces
                .clone()
                .map(|(_, number)| place(thread + first, number).load(ty));
            let mut registers = loaded.flat_map(elements);
            let like = |value: &Val<'k>| {
                k.concat(&Vec::from_iter(
                    registers.by_ref().take(value.ty().count() as usize),
                ))
            };
            own.clone().refill(&Vec::from_iter(values.iter().map(like)))
        };
        k.when(is_first, || {
            let waves = (0..others).step_by(lanes as usize).map(of_wave);
            let merged = waves.fold(own.clone(), |merged, other| merged.merged(&other));
            blame.lifted(|| finish(&merged));
        });
    }

    fn merged(&self, other: &Self) -> Self {
        let mut merged = self.clone();
        merged.row_max = self.row_max.max_num(&other.row_max);
        let [own, others] = [self, other].map(|part| part.correction_to(&merged));
        merged.row_sum = self
            .row_sum
            .scaled(&own)
            .joined(&other.row_sum.scaled(&others));
        merged.output = other.output.fma(&others, &self.output * &own);
        merged
    }
}

fn elements(vector: Val<'_>) -> impl Iterator<Item = Val<'_>> {
    (0..vector.ty().count()).map(move |index| vector.at(index))
}

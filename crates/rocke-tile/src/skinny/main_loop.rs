//! A skinny GEMM's main loop. It has no barrier, and its stages are registers:
//!
//! ```text
//! load 0, load 1 │ multiply 0, load 2, multiply 1, load 3 │ multiply 2, load 4, ..
//! ```
//!
//! A round goes through every stage, so each is loaded into the registers that it has just freed.
//! Steps past the end load nothing, and add zeros. With one stage a round loads its own step, and
//! only the other waves hide that.

use std::ops::Range;

use rocke_arch::Scalar;
use rocke_ir::{Axis, Type, Val};

use super::dequantize::Decoder;
use super::loads::LaneLoads;
use super::{ATOM_SIDE, SkinnyOperand, SkinnySums, SkinnyTiling};
use crate::matrix::Side;
use crate::memory::Place;
use crate::workgroup::pin_schedule;

/// A thread's place in its workgroup.
#[derive(Clone, Copy)]
pub(super) struct Lane<'k> {
    /// Its number in its wave.
    pub number: Val<'k>,
    /// Its wave's first column.
    pub first_column: Val<'k>,
    /// Its wave's turn along K.
    pub turn: Val<'k>,
}

impl SkinnyTiling {
    /// Multiplies `a` by each matrix of `weights` over `depths` of K, which start at a whole
    /// [step](super::SkinnyProduct::step_len). The whole workgroup must take part, once.
    #[track_caller]
    pub fn multiply<'k>(
        &self,
        a: &SkinnyOperand<'_, 'k>,
        weights: &[SkinnyOperand<'_, 'k>],
        depths: Range<Val<'k>>,
    ) -> SkinnySums<'k> {
        let SkinnyTiling { product, tile } = self;
        let k = depths.end.builder();
        let wave_size = product.arch.wave_size();
        let wave = k.thread_id(Axis::X).udiv(wave_size).first_lane();
        let lane = Lane {
            number: k.thread_id(Axis::X).urem(wave_size),
            first_column: wave.urem(tile.waves_n) * tile.wave_columns,
            turn: wave.udiv(tile.waves_n),
        };
        let sum_type = Type::Data(product.sum_type(), product.atom.acc_layout.slots());
        let zeros = vec![k.constant(sum_type, 0); (product.matrices * tile.fragments()) as usize];

        let [a_format, format] = product.formats;
        let is_valid = a.is_stored_as(a_format)
            && weights.len() == product.matrices as usize
            && weights.iter().all(|it| it.is_stored_as(format));
        let mistake = || format!("these tensors are not those of {:?}", product.formats);
        if !k.require(is_valid, mistake) {
            return self.share(lane, &zeros);
        }
        let of_weights = weights.iter().map(|it| (Side::N, it));
        let operands = Vec::from_iter(
            [(Side::M, a)]
                .into_iter()
                .chain(of_weights)
                .map(|(side, operand)| self.lane_loads(side, operand, lane, depths.end)),
        );

        let load = |start: Val<'k>| {
            let loaded = Vec::from_iter(operands.iter().flat_map(|it| it.start(start)));
            pin_schedule(k);
            loaded
        };
        let stride = product.step_len() * tile.waves_k;
        let first = depths.start + (lane.turn * product.step_len()).to(depths.end.ty().elem());
        if tile.stages == 1 {
            let sums = k.for_range(first, depths.end, stride, &zeros, |start, sums| {
                let mut sums = sums.to_vec();
                self.multiply_step(&operands, &load(start), &mut sums);
                sums
            });
            return self.share(lane, &sums);
        }
        let mut carried = zeros.clone();
        carried.extend((0..tile.stages).flat_map(|stage| load(first + stage * stride)));

        let round = tile.stages * stride;
        let carried = k.for_range(first, depths.end, round, &carried, |start, carried| {
            let (sums, stages) = carried.split_at(zeros.len());
            let mut sums = sums.to_vec();
            let mut next = Vec::new();
            for (stage, loaded) in (0..).zip(stages.chunks(stages.len() / tile.stages as usize)) {
                self.multiply_step(&operands, loaded, &mut sums);
                pin_schedule(k);
                next.extend(load(start + (round + stage * stride)));
            }
            [sums, next].concat()
        });
        self.share(lane, &carried[..zeros.len()])
    }

    fn lane_loads<'a, 'k>(
        &self,
        side: Side,
        operand: &'a SkinnyOperand<'a, 'k>,
        lane: Lane<'k>,
        end: Val<'k>,
    ) -> LaneLoads<'a, 'k> {
        let product = &self.product;
        let in_fragment = lane.number.urem(ATOM_SIDE);
        let [neighbours, _] = self.column_strides();
        let (row, neighbours, rows) = match side {
            Side::M => (in_fragment, 1, ATOM_SIDE),
            Side::N => (
                lane.first_column + in_fragment * neighbours,
                neighbours,
                self.tile.wave_columns,
            ),
        };
        let place = Place {
            origin: [row, lane.number.udiv(ATOM_SIDE) * product.run_len()],
            offset: [0, 0],
            lane_bits: [u32::MAX; 2],
            thread_bits: [u32::MAX; 2],
            entry: row,
            step_entry: None,
            start: end,
            len: product.step_len(),
            end,
        };
        let rows = Vec::from_iter((0..rows).step_by((ATOM_SIDE * neighbours) as usize));
        let depths = Vec::from_iter((0..place.len).step_by(product.slice_len() as usize));
        let block = [neighbours, product.run_len()];
        LaneLoads::new(
            operand,
            product.formats[side],
            place,
            block,
            [&rows, &depths],
        )
    }

    /// Adds one step's products to the `sums` of each matrix's fragments, in the order of its loads.
    fn multiply_step<'k>(
        &self,
        operands: &[LaneLoads<'_, 'k>],
        mut loaded: &[Val<'k>],
        sums: &mut [Val<'k>],
    ) {
        let product = &self.product;
        let decoders = Vec::from_iter(operands.iter().map(|loads| Decoder {
            arch: product.arch,
            dtype: product.dtype(),
            loads,
            loaded: loaded.split_off(..loads.count()).expect("each was loaded"),
        }));
        let fragments = self.tile.fragments() as usize;
        let [together, column_stride] = self.column_strides();
        for (weights, sums) in decoders[1..].iter().zip(sums.chunks_mut(fragments)) {
            for (index, sums) in (0..).zip(sums.chunks_mut(together as usize)) {
                for depth in (0..product.step_len()).step_by(product.group_len() as usize) {
                    let first = [index * column_stride, depth];
                    self.multiply_group([&decoders[0], weights], first, sums);
                }
            }
        }
    }

    /// `sums += scale of A · scale of W · Σ A W`, over one group of the fragments whose columns
    /// follow `column`.
    fn multiply_group<'k>(
        &self,
        [a, weights]: [&Decoder<'_, 'k>; 2],
        [column, depth]: [u32; 2],
        sums: &mut [Val<'k>],
    ) {
        let product = &self.product;
        let (k, atom) = (sums[0].builder(), product.atom);
        let slots = atom.acc_layout.slots();
        let mut partials = sums.to_vec();
        if product.has_groups() {
            partials.fill(k.constant(Type::Data(atom.acc, slots), 0));
        }
        let words = (atom.a_layout.slots() * atom.a.bytes() / 4) as usize;
        for depth in (depth..depth + product.group_len()).step_by(product.slice_len() as usize) {
            let of_a = a.run([0, depth], product.run_len());
            for (column, partial) in (column..).zip(&mut partials) {
                let of_weights = weights.run([column, depth], product.run_len());
                for (of_a, of_weights) in of_a.chunks(words).zip(of_weights.chunks(words)) {
                    let [a, w] = [of_a, of_weights].map(|words| k.concat(words).bitcast(atom.a));
                    *partial = match product.side_of_lanes() {
                        Side::M => k.matrix(atom, w, a, *partial),
                        Side::N => k.matrix(atom, a, w, *partial),
                    };
                }
            }
        }
        for ((column, sum), partial) in (column..).zip(sums).zip(partials) {
            let scales = [
                a.group_scale([0, depth]),
                weights.group_scale([column, depth]),
            ];
            let mut scales = scales.into_iter().flatten();
            *sum = match scales.next_back() {
                // One at a time, since a packed FMA waits for the matrix core. The two scales' own
                // product could overflow where the result does not.
                Some(last) => {
                    let first = scales.next();
                    let scaled = |at| {
                        let partial = partial.at(at).to(Scalar::F32);
                        first
                            .map_or(partial, |first| partial * first)
                            .fma(last, sum.at(at))
                    };
                    k.concat(&Vec::from_iter((0..slots).map(scaled)))
                }
                None => partial,
            };
        }
    }
}

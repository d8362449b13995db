//! CDNA 4's scaled MFMA, whose factors are MX blocks of fp8 or fp4.

use rocke_arch::{Atom, Scalar};
use rocke_isa::Opcode::*;
use rocke_isa::{Encoding, Modifier};

use super::mx_convert::from_fp4;
use crate::decode::{Decoded, Decoder, Input, Unmodelled};
use crate::registers::{Registers, Row, Uniform};

/// The values that share a scale.
const BLOCK: usize = 32;

/// Each 16 bytes of a lane's factor lie as those of an int8 MFMA do. fp8 has a second 16, for the upper half of K.
const RUN_BYTES: u32 = 16;

/// Where each lane has the exponent for one block of its row.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    source: Input,
    shift: u32,
}

/// The atom for each factor, whose formats `cbsz` and `blgp` name. `None` for another matrix instruction.
pub(super) fn atoms(decoder: &mut Decoder) -> Decoded<Option<[&'static Atom; 2]>> {
    let arch = decoder.machine.arch;
    let side = match decoder.opcode() {
        v_mfma_f32_32x32x64_f8f6f4 | v_mfma_scale_f32_32x32x64_f8f6f4 => 32,
        v_mfma_f32_16x16x128_f8f6f4 | v_mfma_scale_f32_16x16x128_f8f6f4 => 16,
        _ => return Ok(None),
    };
    let mut find = |modifier: Modifier| {
        let format = decoder.parts.number(modifier) as u32;
        let atom = arch
            .scaled_atoms()
            .iter()
            .find(|atom| atom.m == side && atom.scaled_format() == Some(format));
        atom.ok_or(Unmodelled::from(modifier))
    };
    Ok(Some([find(Modifier::Cbsz)?, find(Modifier::Blgp)?]))
}

pub(super) fn scales(decoder: &mut Decoder) -> Decoded<[Scale; 2]> {
    // The instruction without `_scale` has no room for them, and scales by one.
    if decoder.encoding() != Encoding::Vop3px2 {
        return Ok([Scale {
            source: Input::Uniform(Uniform::Constant(127)),
            shift: 0,
        }; 2]);
    }
    let [low, high] = [Modifier::OpSel, Modifier::OpSelHi].map(|list| decoder.parts.switches(list));
    let mut scale = |side: usize| {
        let source = decoder.input(1)?;
        let shift = match source {
            Input::Vector(_) => 8 * u32::from(low[side]) + 16 * u32::from(high[side]),
            // Of an SGPR or a constant, the hardware takes what would be an f32's exponent.
            Input::Uniform(_) => 23,
        };
        Decoded::Ok(Scale { source, shift })
    };
    Ok([scale(0)?, scale(1)?])
}

impl Scale {
    /// A factor's lines along K, scaled, one after another. The atom's layout has a column for each byte.
    pub fn apply(
        self,
        registers: &Registers,
        bytes: &[Row],
        element: Scalar,
        atom: &Atom,
    ) -> Vec<f64> {
        let (count, lanes) = (atom.m as usize, registers.lanes);
        let len = lanes * BLOCK / count;
        let mut lines = vec![0.0; count * len];
        let slots = 4 * bytes.len() as u32;
        for (lane, slot) in (0..lanes).flat_map(|lane| (0..slots).map(move |slot| (lane, slot))) {
            let (line, depth) = atom.a_layout.position(lane as u32, slot % RUN_BYTES);
            let depth = depth + slot / RUN_BYTES * atom.k / 2;
            let line = &mut lines[line as usize * len..];
            let byte = bytes[slot as usize / 4][lane] >> (slot % 4 * 8) & 0xff;
            match element {
                Scalar::I8 => line[2 * depth as usize..][..2]
                    .copy_from_slice(&[byte & 15, byte >> 4].map(from_fp4)),
                fp8 => line[depth as usize] = fp8.decode(byte.into()),
            }
        }
        for lane in 0..registers.lanes {
            let word = match self.source {
                Input::Vector(first) => registers.row(first)[lane],
                Input::Uniform(all) => all.read(registers) as u32,
            };
            let scale = match word >> self.shift & 0xff {
                0xff => f64::NAN,
                exponent => 2f64.powi(exponent as i32 - 127),
            };
            let (line, block) = (lane % count, lane / count);
            lines[line * len + block * BLOCK..][..BLOCK]
                .iter_mut()
                .for_each(|value| *value *= scale);
        }
        lines
    }
}

/// Adds each dot product, rounded once.
pub(super) fn accumulate(sums: &mut [Row], atom: &Atom, [a, b]: &[Vec<f64>; 2]) {
    let len = a.len() / atom.m as usize;
    for (slot, sums) in (0..).zip(sums) {
        for (lane, sum) in (0..).zip(sums) {
            let (row, column) = atom.acc_layout.position(lane, slot);
            let dot: f64 = a[row as usize * len..][..len]
                .iter()
                .zip(&b[column as usize * len..])
                .map(|(a, b)| a * b)
                .sum();
            *sum = ((f64::from(f32::from_bits(*sum)) + dot) as f32).to_bits();
        }
    }
}

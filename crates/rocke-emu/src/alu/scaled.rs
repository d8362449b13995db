//! CDNA 4's scaled MFMA, whose factors are MX blocks of fp8 or fp4.

use rocke_arch::{Atom, Layout, Scalar};

use crate::decode::{Decoded, Decoder, Input, UNKNOWN};
use crate::registers::{Registers, Row, Uniform};

/// The values that share a scale.
const BLOCK: usize = 32;

/// Where each lane has the exponent for one block of its row.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    source: Input,
    shift: u32,
}

/// The same instruction without `_scale` has no operands for them, and scales by one.
fn has_scales(mnemonic: &str) -> bool {
    mnemonic.starts_with("v_mfma_scale")
}

/// The atom for each factor, whose formats `cbsz` and `blgp` name.
pub(super) fn atoms(decoder: &mut Decoder) -> Decoded<[&'static Atom; 2]> {
    let (arch, mnemonic) = (decoder.machine.arch, decoder.line.mnemonic);
    let mnemonic = if has_scales(mnemonic) {
        mnemonic.into()
    } else {
        mnemonic.replace("mfma", "mfma_scale")
    };
    let mut find = |modifier| {
        let format = decoder.line.number(modifier)?.unwrap_or(0) as u32;
        let is_it =
            |atom: &&Atom| atom.mnemonic == mnemonic && atom.scaled_format() == Some(format);
        Decoded::Ok(arch.scaled_atoms().iter().find(is_it).ok_or(UNKNOWN)?)
    };
    Ok([find("cbsz")?, find("blgp")?])
}

pub(super) fn scales(decoder: &mut Decoder) -> Decoded<[Scale; 2]> {
    if !has_scales(decoder.line.mnemonic) {
        return Ok([Scale {
            source: Input::Uniform(Uniform::Constant(127)),
            shift: 0,
        }; 2]);
    }
    let (low, high) = (
        decoder.line.switches("op_sel", false)?,
        decoder.line.switches("op_sel_hi", false)?,
    );
    let mut scale = |side: usize| {
        let source = decoder.input(1)?;
        let shift = match source {
            Input::Vector(_) => 8 * u32::from(low(side)) + 16 * u32::from(high(side)),
            // Of an SGPR or a constant, the hardware takes what would be an f32's exponent.
            Input::Uniform(_) => 23,
        };
        Decoded::Ok(Scale { source, shift })
    };
    Ok([scale(0)?, scale(1)?])
}

impl Scale {
    /// A factor's lines along K, scaled. `layout` has a row for each line, and a column for each byte.
    pub fn apply(
        self,
        registers: &Registers,
        bytes: &[Row],
        element: Scalar,
        layout: Layout,
    ) -> Vec<[f64; 2 * BLOCK]> {
        let mut lines = vec![[0.0; 2 * BLOCK]; registers.lanes / 2];
        for (lane, slot) in
            (0..registers.lanes).flat_map(|lane| (0..layout.slots()).map(move |slot| (lane, slot)))
        {
            let (line, depth) = layout.position(lane as u32, slot);
            let (line, byte) = (
                &mut lines[line as usize],
                bytes[slot as usize / 4][lane] >> (slot % 4 * 8) & 0xff,
            );
            match element {
                Scalar::I8 => line[2 * depth as usize..][..2]
                    .copy_from_slice(&[byte & 15, byte >> 4].map(fp4)),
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
            let (line, block) = (lane % lines.len(), lane / lines.len());
            lines[line][block * BLOCK..][..BLOCK]
                .iter_mut()
                .for_each(|value| *value *= scale);
        }
        lines
    }
}

fn fp4(code: u32) -> f64 {
    let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code as usize % 8];
    if code < 8 { magnitude } else { -magnitude }
}

/// Adds each dot product, rounded once.
pub(super) fn accumulate(sums: &mut [Row], layout: Layout, [a, b]: &[Vec<[f64; 2 * BLOCK]>; 2]) {
    for (slot, sums) in (0..).zip(sums) {
        for (lane, sum) in (0..).zip(sums) {
            let (row, column) = layout.position(lane, slot);
            let dot: f64 = a[row as usize]
                .iter()
                .zip(&b[column as usize])
                .map(|(a, b)| a * b)
                .sum();
            *sum = ((f64::from(f32::from_bits(*sum)) + dot) as f32).to_bits();
        }
    }
}

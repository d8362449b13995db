//! Dot products for the targets that lack their instruction.

use rocke_arch::Scalar;

use super::fold::{constant, made_by};
use crate::{Opcode, Signedness, Type, Val};

/// The top bit of each byte. Read as signed, each byte is -128.
const SIGN_BITS: u64 = 0x8080_8080;

/// `fma(a₁, b₁, fma(a₀, b₀, c))` in f32.
pub(super) fn dot2_by_fma<'k>(a: Val<'k>, b: Val<'k>, c: Val<'k>) -> Val<'k> {
    let a = a.to(Scalar::F32);
    let b = b.to(Scalar::F32);
    (0..2).fold(c, |sum, index| a.at(index).fma(b.at(index), sum))
}

/// Unsigned bytes times signed ones, from signed products alone. Flipping the top bit of an
/// unsigned byte `u` gives the signed byte `u − 128`, and
///
/// ```text
/// Σ u·s = Σ (u − 128)·s − Σ (−128)·s
/// ```
///
/// The second sum does not depend on `u`, so the rows that share `s` share it too.
pub(super) fn mixed_dot4<'k>(unsigned: Val<'k>, signed: Val<'k>, c: Val<'k>) -> Val<'k> {
    let dot = |a: Val<'k>, c: Val<'k>| {
        let signs = [Signedness::Signed as u64; 2];
        c.builder()
            .op(Opcode::Dot4, &signs, &[a, signed, c], Type::I32)
    };
    if bytes_are_below_128(unsigned) {
        return dot(unsigned, c);
    }
    dot(unsigned ^ SIGN_BITS, c) - dot(c.like(SIGN_BITS), c.like(0))
}

/// Whether a mask is known to have cleared their top bits, as in the codes of quantised weights.
fn bytes_are_below_128(words: Val<'_>) -> bool {
    if let Some((_, vector)) = made_by(words, Opcode::Slice) {
        return bytes_are_below_128(vector[0]);
    }
    let clears_signs = |word| constant(word).is_some_and(|bits| bits & SIGN_BITS == 0);
    clears_signs(words)
        || made_by(words, Opcode::And).is_some_and(|(_, sides)| sides.into_iter().any(clears_signs))
}

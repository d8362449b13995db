//! Products whose operands are both quantised, and which the matrix cores take as they are stored.
//!
//! Their prologues are dropped, and the main loop applies the scales instead. That runs at the rate
//! of fp8 or fp4, where dequantised operands would run at that of bf16.

use rocke_arch::{Arch, Scalar};
use rocke_tile::{MatrixStep, OperandLoads, Scaling, Side, TileSpace};

use super::GemmConfig;
use super::operands::{Operand, Part};
use super::plan::Problem;
use super::quantization::{Encoding, QuantFormat};
use super::weights::Weights;
use crate::tensor::VECTOR_BYTES;

/// The bytes along K of their K tile.
const K_TILE: u32 = Scaling::BLOCK;

/// The MX exponents that are loaded at once.
const EXPONENTS_PER_LOAD: u32 = 4;

impl Problem {
    /// Takes the operands as they are stored, if they, `arch` and `config` allow that. K then
    /// counts bytes.
    pub fn use_scaling(&mut self, config: &GemmConfig, arch: Arch) {
        let kinds = [Scaling::Mx, Scaling::Blocks].into_iter();
        let mut found = kinds.filter_map(|scaling| {
            let [a, b] = Side::BOTH.map(|side| self.as_stored(scaling, side));
            Some((scaling, a?, b?))
        });
        let Some((scaling, a, b)) = found.next() else {
            return;
        };
        let has_atoms = match scaling {
            Scaling::Mx => arch.scaled_atoms().iter().any(|atom| atom.a == a.dtype),
            Scaling::Blocks => arch.isa().is_cdna() && MatrixStep::has_atoms(arch, a.dtype),
        };
        let tiles = TileSpace {
            arch,
            dtype: a.dtype,
            loads: OperandLoads::Whole,
            is_gated: false,
            scaling: Some(scaling),
        };
        let is_allowed = config.ping_pong != Some(false)
            && config.tile.is_none_or(|tile| tiles.tiling(tile).is_ok());
        if a.dtype != b.dtype || !has_atoms || !is_allowed {
            return;
        }
        let k = &mut self.space.sizes[self.roles.axes.k()];
        *k = k.map(|k| if a.dtype.is_fp8() { k } else { k / 2 });
        self.roles.a = a;
        self.roles.b = b;
        self.scaling = Some(scaling);
    }

    /// One side as bytes with their scales, if it has that `scaling` and each K tile has aligned
    /// vectors.
    fn as_stored(&self, scaling: Scaling, side: Side) -> Option<Operand> {
        let Problem { space, roles, .. } = self;
        let operand = roles.operand(side);
        let &[values, scales] = &operand.parts[..] else {
            return None;
        };
        let stored = space[values.id].dtype;
        let (dtype, per_byte) = match (values.format.encoding(), values.format.shifts(stored)) {
            (Encoding::Number, [0, 0]) if stored.is_fp8() => (stored, 1),
            // The atoms call a pair of E2M1 values an i8, whichever byte type the tensor has.
            (Encoding::Fp4, [0, 1]) if scaling == Scaling::Mx => (Scalar::I8, 2),
            _ => return None,
        };
        let format = |values_per_byte: u32| match scaling {
            Scaling::Mx => QuantFormat::Blocks {
                shape: [1, Weights::MX_BLOCK / values_per_byte],
                encoding: Encoding::Exponent,
            },
            Scaling::Blocks => QuantFormat::Blocks {
                shape: [[1, Scaling::BLOCK][side], Scaling::BLOCK],
                encoding: Encoding::Number,
            },
        };
        let is_product = scales.format == format(1)
            && operand.prologue == Some(Weights::MxFp4.formula())
            && matches!(operand.dtype, Scalar::Bf16 | Scalar::F32);

        let k = space.sizes[roles.axes.k()];
        let vector_bytes =
            |part: Part| space[part.id].width_along(roles.axes.k()) * space[part.id].dtype.bytes();
        let has_words = match scaling {
            Scaling::Mx => vector_bytes(scales) >= EXPONENTS_PER_LOAD,
            Scaling::Blocks => space[scales.id].dtype == Scalar::F32,
        };
        let is_whole = k.is_at_least(1)
            && k.is_multiple_of(K_TILE * per_byte)
            && vector_bytes(values) >= VECTOR_BYTES;

        let parts = vec![
            Part {
                format: QuantFormat::Plain,
                ..values
            },
            Part {
                format: format(per_byte),
                ..scales
            },
        ];
        (is_product && has_words && is_whole).then(|| Operand {
            parts,
            prologue: None,
            dtype,
            ..operand.clone()
        })
    }
}

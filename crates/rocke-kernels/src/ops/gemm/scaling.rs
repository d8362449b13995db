//! Products whose operands are both quantised, and which the matrix cores take as they are stored.
//!
//! Their prologues are dropped, and the main loop applies the scales instead. That runs at the rate
//! of fp8 or fp4, where dequantised operands would run at that of bf16.

use std::sync::Arc;

use rocke_arch::{Arch, Scalar};
use rocke_tile::{DEPTH, MatrixStep, OperandLoads, ROWS, Scaling, Side, TileSpace};

use super::GemmConfig;
use super::operands::{Operand, Part};
use super::plan::Problem;
use super::quantization::{Encoding, QuantFormat};
use super::weights::Weights;
use crate::error::Result;
use crate::operator::{Dispatcher, Operator};
use crate::ops::horizontal::HorizontalFusion;
use crate::ops::pointwise::Pointwise;
use crate::tensor::{Dim, Elementwise, Tensor, VECTOR_BYTES, View, product};

/// The bytes along K of their K tile.
const K_TILE: u32 = Scaling::K_TILE_BYTES;

/// The MX exponents that are loaded at once.
const EXPONENTS_PER_LOAD: u32 = 4;

const WORDS_IN_A_LINE: u64 = 32;

/// From these sizes on, transposing fp4's exponents saves more than its launch takes, by estimates
/// for an MI355X. K counts bytes.
const LEAST_TRANSPOSED_SIDE: u64 = 2048;
const LEAST_TRANSPOSED_WORK: u64 = 1 << 36;

/// Longer columns would put a K tile's words out of reach of 32-bit offsets.
const LONGEST_TRANSPOSED_SIDE: u64 = 1 << 21;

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

    /// Copies MX exponents to scratch memory as columns of words, if that pays. A K tile's are
    /// then whole lines. As rows, fp4's would add a quarter to the traffic from L2.
    pub fn transpose_exponents(&mut self, config: &GemmConfig, out: &mut Dispatcher) -> Result {
        let Problem { space, roles, .. } = self;
        let shape = roles.shape(space).map(Dim::value);
        let is_large = shape.m.min(shape.n) >= LEAST_TRANSPOSED_SIDE
            && product([shape.m, shape.n, shape.k]) >= LEAST_TRANSPOSED_WORK;
        let is_one_product = roles.axes.m == 0 && !roles.is_grouped;
        let is_in_reach = shape.m.max(shape.n) <= LONGEST_TRANSPOSED_SIDE;
        let is_fp4 = !roles.a.dtype.is_fp8();
        let is_wanted = config.transpose_scales.unwrap_or(is_large && is_fp4);
        if self.scaling != Some(Scaling::Mx) || !is_one_product || !is_in_reach || !is_wanted {
            return Ok(());
        }

        // The bytes along K that a word serves. Words are copied as f32, which keeps their bits.
        let word_depth = (EXPONENTS_PER_LOAD * Weights::MX_BLOCK) >> u32::from(is_fp4);
        let words = shape.k / u64::from(word_depth);
        let mut copies = Vec::<Arc<dyn Operator>>::new();
        for (side, operand) in [(Side::M, &mut roles.a), (Side::N, &mut roles.b)] {
            let rows = [shape.m, shape.n][side];
            let axes = [roles.axes.of(side), roles.axes.k()];
            let exponents = &mut space[operand.parts[1].id];
            let row_words = exponents.strides[axes[ROWS]].value() / u64::from(EXPONENTS_PER_LOAD);
            let view = View {
                dtype: Scalar::F32,
                strides: vec![row_words, 1],
                align: exponents.align,
            };
            let column_len = rows.next_multiple_of(WORDS_IN_A_LINE);
            let mut columns = out.scratch_tensor(Scalar::F32, &[words, column_len]);
            columns.view.strides.reverse();

            let work = Elementwise::copy(
                Tensor {
                    id: exponents.id,
                    view,
                },
                columns.clone(),
            );
            copies.push(Arc::new(Pointwise {
                shape: vec![rows, words],
                work,
            }));
            exponents.id = columns.id;
            exponents.dtype = Scalar::F32;
            exponents.align = columns.view.align;
            exponents.strides[axes[ROWS]] = Dim::ONE;
            exponents.strides[axes[DEPTH]] = out.facts.dim(column_len);
            operand.parts[1].format = QuantFormat::Blocks {
                shape: [1, word_depth],
                encoding: Encoding::Number,
            };
        }
        out.include(&HorizontalFusion(copies))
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

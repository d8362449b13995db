//! The skinny GEMM, for decoding: 16 rows or fewer, in each group if there are groups. Its main
//! loop is [`SkinnyTiling`](rocke_tile::SkinnyTiling).
//!
//! | File | Decides or does |
//! |---|---|
//! | This one | Whether it takes a problem's formats |
//! | `choice` | Its tile, and any split-K |
//! | `kernel` | Which tile a workgroup takes, and its epilogue |
//! | `split_k` | The second launch, where there are too few columns to fill the GPU |

mod choice;
mod kernel;
mod split_k;

use rocke_arch::{Arch, Scalar};
use rocke_tile::{
    Codes, DEPTH, GemmTile, ROWS, Side, SkinnyFormat, SkinnyProduct, SkinnyScales, SkinnyTile,
};

use super::layout::Widths;
use super::operands::Part;
use super::plan::Problem;
use super::{Encoding, GemmConfig, QuantFormat, Weights};
use crate::error::Result;
use crate::operator::{Dispatcher, Machine};
use crate::tensor::VECTOR_BYTES;

/// No skinny workgroup's step is larger.
const LARGEST_TILE: GemmTile = GemmTile {
    m: SkinnyTile::ROWS,
    n: SkinnyTile::MOST_COLUMNS,
    k: 256,
    waves: 1,
};

/// Up to here one row is a GEMV, whose workgroup for each column fills more compute units.
const GEMV_COLUMNS_PER_UNIT: u64 = 6;

impl Problem {
    /// What the skinny kernel multiplies, if it can take this problem and `config` leads to it.
    pub(super) fn as_skinny(&self, config: &GemmConfig, machine: Machine) -> Option<SkinnyProduct> {
        let Problem { space, roles, .. } = self;
        let columns = space.extent(0..roles.axes.k()).value();
        let is_asked = config
            .wave_columns
            .or(config.waves_n)
            .or(config.waves_k)
            .is_some();
        let prefers_gemv = self.is_gemv()
            && (config.threads.is_some() || columns <= GEMV_COLUMNS_PER_UNIT * machine.units());
        let is_taken = config.tile.is_none() && (is_asked || !prefers_gemv);
        is_taken.then(|| self.skinny_product(machine.arch))?
    }

    fn skinny_product(&self, arch: Arch) -> Option<SkinnyProduct> {
        let Problem { space, roles, .. } = self;
        let shape = roles.shape(space);
        let batch = space.extent(0..roles.axes.m).known()?;
        let groups = if roles.is_grouped { batch } else { 1 };
        let is_skinny = shape.m.known()? <= groups.saturating_mul(SkinnyTile::ROWS.into())
            && shape.k.is_at_least(1)
            && self.patches.is_none()
            && !roles.spans_too_much(space, LARGEST_TILE);
        if !is_skinny {
            return None;
        }
        let widths = roles.widths(space);
        let formats = [
            self.format(Side::M, &widths)?,
            self.format(Side::N, &widths)?,
        ];
        let product = |dtype| SkinnyProduct::new(arch, dtype, formats, roles.second_b.is_some());
        // Two operands of bytes meet as they are, since their groups' scales go to the sums.
        let as_bytes = match formats.map(|format| format.codes) {
            [Codes::Numbers(a), Codes::Numbers(b)] if a.is_fp8() && b.is_fp8() => {
                product(a).or_else(|| product(Scalar::F8E4M3Fnuz))
            }
            _ => None,
        };
        as_bytes
            .filter(|_| self.dtype(arch) != Scalar::F32)
            .or_else(|| product(self.dtype(arch)))
    }

    pub(super) fn launch_skinny(
        self,
        product: SkinnyProduct,
        config: &GemmConfig,
        out: &mut Dispatcher,
    ) -> Result {
        let choice = self.skinny_model(product, out.machine).cheapest(config);
        let tiling = product.tiling(choice.tile)?;
        if choice.parts > 1 {
            return split_k::launch(self, tiling, choice.parts, out);
        }
        kernel::launch(self, tiling, None, out);
        Ok(())
    }

    /// One side's format, if it is one of [`Weights`] or plain, and its matrix has whole vectors.
    fn format(&self, side: Side, widths: &Widths) -> Option<SkinnyFormat> {
        let Problem { space, roles, .. } = self;
        let operand = roles.operand(side);
        let Part { id, format } = operand.parts[0];
        let dtype = space[id].dtype;
        let axis = match roles.is_contiguous_along_k(space, side) {
            true => DEPTH,
            false => ROWS,
        };
        let vector_bytes = widths.of(id) * dtype.bytes();
        let has_vectors = match format.encoding() {
            // A lane takes one word of each row.
            Encoding::Interleaved => space[id].strides[roles.axes.n()].is(1),
            _ => vector_bytes >= VECTOR_BYTES,
        };
        let has_no_blocks = match format {
            QuantFormat::Plain => true,
            QuantFormat::Blocks { shape, .. } => shape == [1, 1],
        };
        // A scale that is the same all along K would not read as zero past the end.
        let varies = |part: &Part| !space[part.id].strides[roles.axes.k()].is(0);

        let (codes, weights) = match (format.encoding(), dtype) {
            (Encoding::Number, _) => (Codes::Numbers(dtype), Weights::MxFp4),
            (Encoding::Fp4, Scalar::I8 | Scalar::U8) => (Codes::Fp4, Weights::MxFp4),
            (Encoding::Unsigned { bits, axis: DEPTH }, Scalar::I32) => {
                (Codes::Gptq { bits }, Weights::Gptq { bits, group: 1 })
            }
            (Encoding::Interleaved, _) => (Codes::Awq, Weights::Awq { group: 1 }),
            _ => return None,
        };
        let scaling = match (&operand.prologue, &operand.parts[1..]) {
            (None, []) => SkinnyScales::None,
            (Some(formula), [scales, zeros @ ..])
                if *formula == weights.formula()
                    && has_zero_points(codes, scales.format, zeros)
                    && zeros.iter().all(|it| space[it.id].dtype == Scalar::I32)
                    && matches!(operand.dtype, Scalar::F16 | Scalar::Bf16) =>
            {
                scaling(scales.format, space[scales.id].dtype)?
            }
            _ => return None,
        };
        let is_regular = has_vectors && has_no_blocks && operand.parts.iter().all(varies);
        is_regular.then_some(SkinnyFormat {
            codes,
            axis,
            scaling,
        })
    }
}

fn scaling(format: QuantFormat, dtype: Scalar) -> Option<SkinnyScales> {
    let QuantFormat::Blocks {
        shape: block,
        encoding,
    } = format
    else {
        return None;
    };
    match encoding {
        Encoding::Exponent if block == [1, Weights::MX_BLOCK] => Some(SkinnyScales::Mx),
        Encoding::Exponent => Some(SkinnyScales::Groups {
            dtype: Scalar::F8E8M0,
            block,
        }),
        Encoding::Number => Some(SkinnyScales::Groups { dtype, block }),
        _ => None,
    }
}

/// Whether `zeros` are those that `codes` take, with one for each scale.
fn has_zero_points(codes: Codes, scales: QuantFormat, zeros: &[Part]) -> bool {
    let encoding = match codes {
        Codes::Gptq { bits } => Encoding::Unsigned { bits, axis: ROWS },
        Codes::Awq => Encoding::Interleaved,
        Codes::Numbers(_) | Codes::Fp4 => return zeros.is_empty(),
    };
    matches!((scales, zeros), (QuantFormat::Blocks { shape, .. }, [zeros])
        if zeros.format == QuantFormat::Blocks { shape, encoding })
}

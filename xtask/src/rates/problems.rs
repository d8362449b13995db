//! The GEMMs that the constants are fitted to.

use std::ops::RangeInclusive;

use rocke_arch::{Arch, Scalar};
use rocke_kernels::{Gemm, GemmShape, View, Weights};

/// Each has its tensors laid out as a linear layer does.
#[derive(Clone, Copy, Debug)]
enum Format {
    Plain(Scalar),
    /// Only B is quantised.
    Weights(Weights),
    /// Both are.
    Both(Weights),
}

/// `count` products with sizes from `seed`, each with a text that tells it from any other.
pub fn draw(arch: Arch, seed: u64, count: usize) -> anyhow::Result<Vec<(String, Gemm)>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut size = |range: RangeInclusive<u64>, unit: u64| {
        let [least, most] = [*range.start() as f64, *range.end() as f64];
        (least * (most / least).powf(rng.f64()) / unit as f64).round() as u64 * unit
    };
    let problem = |format| {
        let shape = GemmShape {
            m: size(24..=12288, 1),
            n: size(512..=16384, 128),
            k: size(512..=12288, 256),
        };
        Ok((format!("{format:?} {shape:?}"), gemm(format, shape)?))
    };
    formats(arch)
        .into_iter()
        .cycle()
        .take(count)
        .map(problem)
        .collect()
}

/// In the proportion in which they are drawn.
fn formats(arch: Arch) -> Vec<Format> {
    let mut formats = vec![Format::Plain(Scalar::Bf16); 7];
    formats.push(Format::Weights(Weights::Gptq {
        bits: 4,
        group: 128,
    }));
    let fp8 = [Scalar::F8E4M3, Scalar::F8E4M3Fnuz]
        .into_iter()
        .find(|&it| arch.converts(it));
    formats.extend(fp8.map(Format::Plain));
    let blocks = |dtype| Weights::Blocks {
        dtype,
        columns: 128,
        group: 128,
    };
    formats.extend(
        fp8.filter(|_| arch.isa().is_cdna())
            .map(blocks)
            .map(Format::Both),
    );
    if !arch.scaled_atoms().is_empty() {
        formats.push(Format::Both(Weights::MxFp4));
    }
    formats
}

fn gemm(format: Format, shape: GemmShape<u64>) -> anyhow::Result<Gemm> {
    let GemmShape { m, n, k } = shape;
    let dtype = match format {
        Format::Plain(dtype) => dtype,
        _ => Scalar::Bf16,
    };
    let a = View::contiguous(dtype, &[m, k]).input(0);
    let mut b = View::contiguous(dtype, &[n, k]);
    b.strides.reverse();
    let out = View::contiguous(Scalar::Bf16, &[m, n]).output(0);
    let mut gemm = Gemm::new(shape, a, b.input(1), out);
    match format {
        Format::Plain(_) => {}
        Format::Weights(weights) => gemm.b = weights.matrix(dtype, [k, n], &[], false, 1)?,
        Format::Both(weights) => {
            gemm.a = weights.input(dtype, [m, k], &[], false, 0)?;
            gemm.b = weights.matrix(dtype, [k, n], &[], false, 2)?;
        }
    }
    Ok(gemm)
}

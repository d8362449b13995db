//! One matrix instruction on small numbers, whose products and sums are exact in every type.
//!
//! The host lays the operands out as `rocke-arch` says, so on a GPU this tests those layouts
//! against the silicon.

use rocke_arch::{Access, Atom, Layout, MatrixAccuracy, ParamKind, Scalar};
use rocke_ir::{Axis, Builder, Kernel, Type};

use super::Failure;
use crate::{Device, Engine, HostTensor};

/// The values of E2M1 whose sign bit is clear.
const FP4: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// The lanes of a wave that has scaled atoms.
const SCALED_LANES: u32 = 64;

pub(super) fn run(atom: &Atom, engine: &Engine, device: &Device) -> Result<(), Failure> {
    let lanes = device.arch().wave_size();
    let place = |layout: Layout, at: usize| {
        layout.position(at as u32 / layout.slots(), at as u32 % layout.slots())
    };
    let fragments = |matrix: u8, ty: Scalar, layout: Layout| {
        let shape = [(lanes * layout.slots()).into()];
        HostTensor::from_fn(ty, &shape, |at| stored(atom, matrix, place(layout, at)))
    };
    let a = device.upload(fragments(b'a', atom.a, atom.a_layout).bytes())?;
    let b = device.upload(fragments(b'b', atom.b, atom.b_layout).bytes())?;
    let c = fragments(b'c', atom.acc, atom.acc_layout);
    let acc = device.upload(c.bytes())?;
    // A lane gives the exponents of its own row of A and its own column of B, for its block of K.
    let of_lane =
        |lane| [b'a', b'b'].map(|matrix| 127 + exponent(matrix, lane % atom.m, lane / atom.m));
    let exponents = device.upload(&(0..lanes).flat_map(of_lane).collect::<Vec<_>>())?;

    let kernel = engine.load(kernel(atom, lanes), device)?;
    let args = [(&a).into(), (&b).into(), (&acc).into(), (&exponents).into()];
    kernel.launch(&device.default_stream(), [1; 3], &args)?;

    let is_exact =
        atom.acc.is_int() || MatrixAccuracy::of(device.arch(), atom.a).keeps_exact_sums();
    // A misplaced element moves a sum by 1/16 or more, so it cannot hide in this.
    let tolerance = if is_exact {
        0.0
    } else {
        MatrixAccuracy::INTEGER_TOLERANCE
    };
    for (at, found) in HostTensor::from_bytes(atom.acc, c.shape(), acc.to_vec()?)?
        .values()
        .enumerate()
    {
        let (row, col) = place(atom.acc_layout, at);
        let products = (0..atom.k).map(|k| product(atom, row, col, k));
        let expected = stored(atom, b'c', (row, col)) + products.sum::<f64>();
        if found.is_nan() || (found - expected).abs() > tolerance {
            let lane = at as u32 / atom.acc_layout.slots();
            return Err(
                format!("D[{row}, {col}], in lane {lane}, is {found} and not {expected}").into(),
            );
        }
    }
    Ok(())
}

fn is_fp4(atom: &Atom) -> bool {
    atom.scaled_format().is_some() && atom.a.is_int()
}

/// A byte with no pattern for a wrong layout to hide in.
fn noise(matrix: u8, (row, col): (u32, u32)) -> u8 {
    blake3::hash(&[matrix, row as u8, col as u8]).as_bytes()[0]
}

/// An element as it is stored: an integer from -4 to 4, or a byte with any two fp4 values.
fn stored(atom: &Atom, matrix: u8, position: (u32, u32)) -> f64 {
    match noise(matrix, position) {
        byte if is_fp4(atom) && matrix != b'c' => byte.cast_signed().into(),
        byte => f64::from(byte % 9) - 4.0,
    }
}

/// -1, 0 or 1.
fn exponent(matrix: u8, line: u32, block: u32) -> i32 {
    i32::from(noise(matrix.to_ascii_uppercase(), (line, block)) % 3) - 1
}

/// What `A[row, k]` and `B[k, col]` add to their sum.
fn product(atom: &Atom, row: u32, col: u32, k: u32) -> f64 {
    let unscaled = if is_fp4(atom) {
        let fp4 = |code: u8| FP4[usize::from(code & 7)] * if code & 8 == 0 { 1.0 } else { -1.0 };
        let a = noise(b'a', (row, k));
        let b = noise(b'b', (k, col));
        fp4(a) * fp4(b) + fp4(a >> 4) * fp4(b >> 4)
    } else {
        stored(atom, b'a', (row, k)) * stored(atom, b'b', (k, col))
    };
    // Each group of `atom.m` lanes has the exponents of one block.
    let block = k * (SCALED_LANES / atom.m) / atom.k;
    match atom.scaled_format() {
        Some(_) => unscaled * 2f64.powi(exponent(b'a', row, block) + exponent(b'b', col, block)),
        None => unscaled,
    }
}

/// `acc += a * b`, where each lane's operands lie together in memory. Only a scaled atom reads the
/// exponents.
fn kernel(atom: &Atom, lanes: u32) -> Kernel {
    let k = Builder::new(atom.name, [lanes, 1, 1]);
    let operand = |name, ty, access, count: u32| {
        let first = k.thread_id(Axis::X) * count;
        let address = k
            .param(name, ParamKind::pointer(ty, access))
            .element(ty, first);
        (address, address.load(Type::from(ty).with_count(count)))
    };
    let (_, a) = operand("a", atom.a, Access::Read, atom.a_layout.slots());
    let (_, b) = operand("b", atom.b, Access::Read, atom.b_layout.slots());
    let (address, acc) = operand("acc", atom.acc, Access::ReadWrite, atom.acc_layout.slots());
    let (_, exponents) = operand("exponents", Scalar::I32, Access::Read, 2);
    address.store(match atom.scaled_format() {
        Some(_) => k.scaled_matrix(
            atom,
            [a, b],
            acc,
            [exponents.slice(0, 1), exponents.slice(1, 1)],
        ),
        None => k.matrix(atom, a, b, acc),
    });
    k.finish()
}

//! One matrix instruction on small integers, whose products and sums are exact in every type.
//!
//! The host lays the operands out as `rocke-arch` says, so on a GPU this tests those layouts against the silicon.

use rocke_arch::{Access, Atom, Layout, ParamKind, Scalar};
use rocke_ir::{Axis, Builder, Kernel, Type};

use super::Failure;
use crate::{Device, Engine, HostTensor};

pub(super) fn run(atom: &Atom, engine: &Engine, device: &Device) -> Result<(), Failure> {
    let lanes = device.arch().wave_size();
    let place =
        |layout: Layout, at: usize| layout.position(at as u32 / layout.slots(), at as u32 % layout.slots());
    let fragments = |matrix: u8, ty: Scalar, layout: Layout| {
        HostTensor::from_fn(ty, &[(lanes * layout.slots()).into()], |at| element(matrix, place(layout, at)))
    };
    let a = device.upload(fragments(b'a', atom.a, atom.a_layout).bytes())?;
    let b = device.upload(fragments(b'b', atom.b, atom.b_layout).bytes())?;
    let c = fragments(b'c', atom.acc, atom.acc_layout);
    let acc = device.upload(c.bytes())?;

    let kernel = engine.load(kernel(atom, lanes), device)?;
    kernel.launch(&device.default_stream(), [1; 3], &[(&a).into(), (&b).into(), (&acc).into()])?;

    for (at, found) in HostTensor::from_bytes(atom.acc, c.shape(), acc.to_vec()?)?.values().enumerate() {
        let (row, col) = place(atom.acc_layout, at);
        let products = (0..atom.k).map(|k| element(b'a', (row, k)) * element(b'b', (k, col)));
        let expected = element(b'c', (row, col)) + products.sum::<f64>();
        if found != expected {
            let lane = at as u32 / atom.acc_layout.slots();
            return Err(format!("D[{row}, {col}], in lane {lane}, is {found} and not {expected}").into());
        }
    }
    Ok(())
}

/// A number from -4 to 4 with no pattern for a wrong layout to hide in.
fn element(matrix: u8, (row, col): (u32, u32)) -> f64 {
    f64::from(blake3::hash(&[matrix, row as u8, col as u8]).as_bytes()[0] % 9) - 4.0
}

/// `acc += a * b`, where each lane's operands lie together in memory.
fn kernel(atom: &Atom, lanes: u32) -> Kernel {
    let k = Builder::new(atom.name, [lanes, 1, 1]);
    let operand = |name, ty, access, layout: Layout| {
        let first = k.thread_id(Axis::X) * layout.slots();
        let address = k.param(name, ParamKind::pointer(ty, access)).element(ty, first);
        (address, address.load(Type::from(ty).with_count(layout.slots())))
    };
    let (_, a) = operand("a", atom.a, Access::Read, atom.a_layout);
    let (_, b) = operand("b", atom.b, Access::Read, atom.b_layout);
    let (address, acc) = operand("acc", atom.acc, Access::ReadWrite, atom.acc_layout);
    address.store(k.matrix(atom, a, b, acc));
    k.finish()
}

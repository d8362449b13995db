//! Where AMD's tables lack an atom, Triton's code for it must give right results under our layouts.

use std::process::Command;

use rocke::Device;
use rocke::Scalar::{F32, I8};
use rocke::arch::Evidence;
use rocke::object::CodeObject;
use rocke::runtime::Arg;

use crate::harness::{Tensor, dot, pick, points, small};
use crate::quantised::fp4;

#[test]
#[ignore = "needs a Python with Triton, in ROCKE_TEST_TRITON"]
fn tritons_products_agree_with_our_layouts() {
    let python = rocke_tests::required("ROCKE_TEST_TRITON");
    let (folder, device) = (
        tempfile::tempdir().unwrap(),
        Device::open(Some("emu:gfx950")).unwrap(),
    );
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../benches/peers/triton_atoms.py"
    );
    let built = Command::new(python)
        .arg(script)
        .arg(folder.path())
        .env("TRITON_CACHE_DIR", folder.path())
        .output()
        .unwrap();
    assert!(
        built.status.success(),
        "{}",
        String::from_utf8_lossy(&built.stderr)
    );
    let report = String::from_utf8(built.stdout).unwrap();

    let atoms = device
        .arch()
        .atoms()
        .iter()
        .chain(device.arch().scaled_atoms());
    for atom in atoms.filter(|atom| atom.evidence != Evidence::VendorTable) {
        assert_eq!(atom.evidence, Evidence::ForeignCode, "{}", atom.name);
        let line = report
            .lines()
            .find_map(|line| line.strip_prefix(&format!("{} {} ", atom.name, atom.mnemonic)));
        let lds_bytes =
            line.unwrap_or_else(|| panic!("Triton did not use {}: {report}", atom.name));

        let (is_scaled, length) = (
            atom.scaled_format().is_some(),
            u64::from(128 / atom.a.bytes()),
        );
        let is_fp4 = is_scaled && atom.a == I8;
        let k = if is_fp4 { 2 * length } else { length };
        let code = |side, row, depth| pick(side, [0, row, depth], 16);
        let exponent = |side, row, block| {
            if is_scaled {
                125 + pick(side + 2, [0, row, block], 5)
            } else {
                127
            }
        };
        let value = |side, row, depth| {
            let own = if is_fp4 {
                fp4(code(side, row, depth))
            } else {
                small(side)([0, row, depth])
            };
            own * 2f64.powi(exponent(side, row, depth / 32) as i32 - 127)
        };
        let matrices = [0, 1].map(|side| {
            Tensor::dense(
                atom.a,
                [1, 64, length],
                |at @ [_, row, place]| match is_fp4 {
                    true => {
                        (code(side, row, 2 * place) | code(side, row, 2 * place + 1) << 4) as f64
                    }
                    false => small(side)(at),
                },
            )
        });
        let scales = [0, 1].map(|side| {
            Tensor::dense(I8, [1, 64, k / 32], |at| {
                exponent(side, at[1], at[2]) as f64
            })
        });
        let mut result = Tensor::dense(F32, [1, 64, 64], |_| f64::NAN);

        let object = CodeObject::parse(
            std::fs::read(folder.path().join(atom.name).with_extension("hsaco")).unwrap(),
        )
        .unwrap();
        let function = device.load(&object).unwrap().foreign_function(
            "product",
            [256, 1, 1],
            lds_bytes.parse().unwrap(),
        );
        let tensors = matrices.iter().chain(&scales).chain([&result]);
        let buffers: Vec<_> = tensors
            .map(|tensor| device.upload(&tensor.bytes).unwrap())
            .collect();
        let args: Vec<_> = buffers
            .iter()
            .map(Arg::from)
            .chain([Arg::NULL; 2])
            .collect();
        device
            .default_stream()
            .launch(&function.unwrap(), [1; 3], &args)
            .unwrap_or_else(|error| panic!("{}: {error}", atom.name));

        result.bytes = buffers[4].to_vec().unwrap();
        let expected = dot(
            [1, 64, 64, k],
            |at| value(0, at[1], at[2]),
            |at| value(1, at[2], at[1]),
        );
        points([1, 64, 64])
            .for_each(|at| assert_eq!(result.get(at), expected(at), "{} at {at:?}", atom.name));
    }
}

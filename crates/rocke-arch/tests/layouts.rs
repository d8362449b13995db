//! Atom layouts against AMD's tables, and against the laws that any layout obeys.

use std::collections::BTreeSet;
use std::path::Path;

use rocke_arch::{Evidence, Isa, known_arches};
use serde_json::Value;

#[test]
fn every_layout_covers_its_matrix() {
    for arch in known_arches() {
        for atom in arch.atoms() {
            let operands = [
                (atom.a_layout, atom.m, atom.k),
                (atom.b_layout, atom.k, atom.n),
                (atom.acc_layout, atom.m, atom.n),
            ];
            for (layout, rows, cols) in operands {
                let held: BTreeSet<_> = (0..arch.wave_size())
                    .flat_map(|lane| (0..layout.slots()).map(move |slot| layout.position(lane, slot)))
                    .collect();
                let all = (0..rows).flat_map(|row| (0..cols).map(move |col| (row, col))).collect();
                assert_eq!(held, all, "{arch} {}", atom.name);
            }
        }
    }
}

#[test]
fn layouts_match_amds_tables() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/matrix-layouts");
    if !folder.is_dir() {
        eprintln!("skipped: AMD's layout tables are not at {}", folder.display());
        return;
    }
    let number = |value: &Value| value.as_u64().unwrap() as u32;
    for arch in known_arches() {
        let file = match arch.isa() {
            Isa::Cdna2 => "cdna2.json",
            Isa::Cdna3 | Isa::Cdna4 => "cdna3.json",
            Isa::Rdna3 => "rdna3.json",
            Isa::Rdna4 => "rdna4.json",
            Isa::Hopper => continue,
        };
        let data: Value = serde_json::from_slice(&std::fs::read(folder.join(file)).unwrap()).unwrap();
        for atom in arch.atoms().iter().filter(|atom| atom.evidence == Evidence::VendorTable) {
            let entry = (data["instructions"].as_array().unwrap().iter())
                .find(|entry| entry["name"] == atom.mnemonic && entry["wave"] == arch.wave_size())
                .unwrap_or_else(|| panic!("{file} lacks {}", atom.mnemonic));
            assert_eq!(
                ["m", "n", "k", "cycles"].map(|key| number(&entry[key])),
                [atom.m, atom.n, atom.k, atom.cycles]
            );

            for (operand, layout) in [("A", atom.a_layout), ("B", atom.b_layout), ("D", atom.acc_layout)] {
                let table = &data["tables"][number(&entry[operand]) as usize];
                let cols = number(&table["shape"][2]);
                for (index, at) in (0..).zip(table["at"].as_array().unwrap()) {
                    let slot = number(&at[1]) * (32 / number(&table["bits"])) + number(&at[2]);
                    for copy in table["lane_copies"].as_array().unwrap() {
                        let found = layout.position(number(&at[0]) + number(copy), slot);
                        assert_eq!(found, (index / cols, index % cols), "{arch} {} {operand}", atom.name);
                    }
                }
            }
        }
    }
}

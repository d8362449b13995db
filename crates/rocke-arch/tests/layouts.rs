//! Atom layouts against AMD's tables, and against the laws that any layout obeys.
//!
//! The tables are those of AMD's Matrix Instruction Calculator 1.3.2, and stay out of the project. `layouts.txt` has a
//! line for each of their instructions: the architecture, mnemonic, wave size, `MxNxK` and cycles, and a digest of
//! each of the tables for A, B and D. One test holds our atoms to those lines, and another holds them to the tables.

use std::collections::BTreeSet;
use std::path::Path;

use rocke_arch::{Evidence, Isa, Vendor, known_arches};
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
                    .flat_map(|lane| {
                        (0..layout.slots()).map(move |slot| layout.position(lane, slot))
                    })
                    .collect();
                let all = (0..rows)
                    .flat_map(|row| (0..cols).map(move |col| (row, col)))
                    .collect();
                assert_eq!(held, all, "{arch} {}", atom.name);
            }
        }
    }
}

const DIGESTS: &str = include_str!("layouts.txt");

/// One element in one lane: `[lane, slot, block, row, column]`.
type Placement = [u32; 5];

fn digest(placements: BTreeSet<Placement>) -> String {
    let bytes: Vec<u8> = placements
        .into_iter()
        .flatten()
        .flat_map(u32::to_le_bytes)
        .collect();
    blake3::hash(&bytes).to_hex()[..16].to_owned()
}

#[test]
fn layouts_match_the_digests_of_amds_tables() {
    for arch in known_arches()
        .iter()
        .filter(|arch| arch.vendor() == Vendor::Amd)
    {
        let tables = match arch.isa() {
            Isa::Cdna2 => "cdna2",
            Isa::Cdna3 | Isa::Cdna4 => "cdna3",
            Isa::Rdna3 => "rdna3",
            Isa::Rdna4 => "rdna4",
            Isa::Hopper => unreachable!("it is not AMD's"),
        };
        let wave = arch.wave_size();
        for atom in arch.atoms() {
            let name = format!("{tables} {} {wave} ", atom.mnemonic);
            let theirs = DIGESTS.lines().find(|line| line.starts_with(&name));
            let [a, b, d] = [atom.a_layout, atom.b_layout, atom.acc_layout].map(|layout| {
                let places =
                    (0..wave).flat_map(|lane| (0..layout.slots()).map(move |slot| (lane, slot)));
                let place = |(lane, slot)| {
                    let (row, column) = layout.position(lane, slot);
                    [lane, slot, 0, row, column]
                };
                digest(places.map(place).collect())
            });
            let ours = format!(
                "{name}{}x{}x{} {} {a} {b} {d}",
                atom.m, atom.n, atom.k, atom.cycles
            );
            // Other evidence is only for an instruction that the tables lack.
            let expected = (atom.evidence == Evidence::VendorTable).then_some(&*ours);
            assert_eq!(expected, theirs, "{arch} {}", atom.name);
        }
    }
}

#[test]
#[ignore = "needs ../shared/matrix-layouts"]
fn the_digests_are_those_of_amds_tables() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/matrix-layouts");
    let mut lines = String::new();
    for tables in ["cdna2", "cdna3", "rdna3", "rdna4"] {
        let path = folder.join(tables).with_extension("json");
        let bytes =
            std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let data: Value = serde_json::from_slice(&bytes).unwrap();
        for entry in data["instructions"].as_array().unwrap() {
            let mnemonic = entry["name"].as_str().unwrap();
            let [wave, m, n, k, cycles] =
                ["wave", "m", "n", "k", "cycles"].map(|key| number(&entry[key]));
            let [a, b, d] = ["A", "B", "D"].map(|operand| {
                digest(placements(
                    &data["tables"][number(&entry[operand]) as usize],
                ))
            });
            lines += &format!(
                "{tables} {mnemonic} {wave} {m}x{n}x{k} {cycles} {a} {b} {d}
"
            );
        }
    }
    let fresh = Path::new(env!("CARGO_TARGET_TMPDIR")).join("layouts.txt");
    std::fs::write(&fresh, &lines).unwrap();
    assert!(
        lines == DIGESTS,
        "layouts.txt differs from the tables' digests, which are in {}",
        fresh.display()
    );
}

fn number(value: &Value) -> u32 {
    value.as_u64().unwrap() as u32
}

/// A table lists `[lane, register, subword]` for each element, in row-major order.
fn placements(table: &Value) -> BTreeSet<Placement> {
    let [rows, columns] = [1, 2].map(|axis| number(&table["shape"][axis]));
    let mut placements = BTreeSet::new();
    for (index, at) in (0..).zip(table["at"].as_array().unwrap()) {
        let slot = number(&at[1]) * (32 / number(&table["bits"])) + number(&at[2]);
        for copy in table["lane_copies"].as_array().unwrap() {
            let lane = number(&at[0]) + number(copy);
            placements.insert([
                lane,
                slot,
                index / columns / rows,
                index / columns % rows,
                index % columns,
            ]);
        }
    }
    placements
}

//! What rocKE supports.

use std::collections::BTreeSet;
use std::fmt;

use rocke_arch::{Arch, known_arches};
use rocke_fusion::{Family, Setting, families};
use serde_json::{Value, json};

use super::Report;
use super::layout::{bytes, table};

/// The known architectures.
#[derive(Debug)]
pub struct Arches;

/// The kernel families, and their settings.
#[derive(Debug)]
pub struct Families;

impl Report for Arches {
    fn json(&self) -> Value {
        let describe = |arch: &Arch| {
            json!({
                "name": arch.name(),
                "wave_size": arch.wave_size(),
                "lds_bytes": arch.lds_bytes(),
                "atoms": arch.atoms().iter().map(|atom| atom.name).collect::<Vec<_>>(),
                "products": arch.products(),
            })
        };
        json!({ "arches": Value::from_iter(known_arches().iter().map(describe)) })
    }
}

impl fmt::Display for Arches {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |arch: &Arch| {
            let types: BTreeSet<_> = arch.atoms().iter().map(|atom| atom.a).collect();
            [
                arch.name().to_owned(),
                arch.wave_size().to_string(),
                bytes(arch.lds_bytes().into()),
                types
                    .iter()
                    .map(|ty| ty.name())
                    .collect::<Vec<_>>()
                    .join(" "),
                arch.products().join(", "),
            ]
        };
        let heading = ["name", "wave", "LDS", "matrix inputs", "products"].map(String::from);
        table(
            out,
            [heading].into_iter().chain(known_arches().iter().map(row)),
        )
    }
}

impl Report for Families {
    fn json(&self) -> Value {
        let setting =
            |it: &Setting| json!({ "name": it.name, "default": it.default, "about": it.about });
        let family = |it: &Family| {
            let settings: Vec<_> = it.settings.iter().map(setting).collect();
            json!({ "name": it.name, "about": it.about, "settings": settings })
        };
        json!({ "families": Value::from_iter(families().iter().map(family)) })
    }
}

impl fmt::Display for Families {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for family in families() {
            writeln!(out, "{}: {}", family.name, family.about)?;
            let row = |it: &Setting| {
                [
                    format!("    {}={}", it.name, it.default),
                    it.about.to_owned(),
                ]
            };
            table(out, family.settings.iter().map(row))?;
            writeln!(out)?;
        }
        Ok(())
    }
}

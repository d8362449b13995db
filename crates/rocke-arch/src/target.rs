//! Target ids: an architecture with its feature suffixes, and the one way to get one from text.

use std::fmt;
use std::str::FromStr;

use crate::{Arch, Caps, known_arches};

/// An architecture, and the modes that code built for it requires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    arch: Arch,
    sramecc: Option<bool>,
    xnack: Option<bool>,
}

/// Why there is no target.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArchError {
    /// No architecture was named, and none was read from a device.
    #[error("no GPU architecture was given, and none was detected\n{Help}")]
    Missing,
    /// The text is not the id of a target that we know.
    #[error(
        "unknown GPU architecture `{}`{}\n{Help}",
        given.escape_debug(),
        suggestion.map(|target| format!("; did you mean `{target}`?")).unwrap_or_default()
    )]
    Unknown {
        /// The text as it was given.
        given: String,
        /// What was probably meant.
        suggestion: Option<Target>,
    },
}

struct Help;

impl fmt::Display for Help {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = known_arches().iter().map(|arch| arch.name()).collect();
        writeln!(f, "note: the known architectures are {}", names.join(", "))?;
        write!(
            f,
            "help: name one with `--arch NAME` or `--device emu:NAME`, or in Rust `validate_arch(Some(NAME))`"
        )
    }
}

/// The target that `id` names.
///
/// Ids are accepted as tools print them and people type them: in either case, with space around them, after a
/// triple (`amdgcn-amd-amdhsa--gfx942`), and with features in any order (`gfx942:xnack-:sramecc+`).
pub fn validate_arch(id: Option<&str>) -> Result<Target, ArchError> {
    let given = id
        .map(str::trim)
        .filter(|id| !id.is_empty())
        .ok_or(ArchError::Missing)?;
    let unknown = |suggestion| ArchError::Unknown {
        given: given.to_owned(),
        suggestion,
    };

    let lower = given.to_ascii_lowercase();
    let id = lower
        .split_once("amdgcn-amd-amdhsa-")
        .map_or(&*lower, |(_, id)| id.trim_start_matches('-'));
    let mut parts = id.split(':').map(str::trim);
    let name = squeeze(parts.next().unwrap_or_default());
    let arch = known_arches()
        .iter()
        .find(|arch| squeeze(arch.name()) == name);
    let mut target =
        Target::from(*arch.ok_or_else(|| unknown(near_miss(&name).map(Target::from)))?);

    for feature in parts {
        let accepted = Some(target);
        let (mode, cap) = match feature.strip_suffix(['+', '-']) {
            Some("sramecc") => (&mut target.sramecc, Caps::SRAMECC),
            Some("xnack") => (&mut target.xnack, Caps::XNACK),
            _ => return Err(unknown(accepted)),
        };
        if mode.replace(feature.ends_with('+')).is_some() || !target.arch.has(cap) {
            return Err(unknown(accepted));
        }
    }
    Ok(target)
}

/// Drops the differences that typing makes: `gfx11_generic` is `gfx11-generic`.
fn squeeze(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_', ' '], "")
}

fn near_miss(name: &str) -> Option<Arch> {
    let arches = || known_arches().iter().copied();
    let by_product = arches().find(|arch| {
        name.len() >= 4
            && arch
                .products()
                .iter()
                .any(|product| squeeze(product).contains(name))
    });
    by_product.or_else(|| {
        let distance = |arch: Arch| {
            let known = squeeze(arch.name());
            // The length check keeps a huge argument from costing quadratic time.
            let typos = |known: &str| (name.len() < 32).then(|| strsim::osa_distance(name, known));
            typos(&known).min(typos(known.trim_start_matches("gfx")))
        };
        let candidates =
            arches().filter_map(|arch| Some((distance(arch).filter(|&typos| typos <= 1)?, arch)));
        candidates
            .min_by_key(|&(typos, _)| typos)
            .map(|(_, arch)| arch)
    })
}

impl Target {
    /// `arch` with the given modes. A mode that it lacks is dropped.
    pub fn new(arch: Arch, sramecc: Option<bool>, xnack: Option<bool>) -> Target {
        let keep = |mode: Option<bool>, cap| mode.filter(|_| arch.has(cap));
        Target {
            arch,
            sramecc: keep(sramecc, Caps::SRAMECC),
            xnack: keep(xnack, Caps::XNACK),
        }
    }

    /// The architecture.
    pub fn arch(self) -> Arch {
        self.arch
    }

    /// Whether error-correcting SRAM is on. `None` means either.
    pub fn sramecc(self) -> Option<bool> {
        self.sramecc
    }

    /// Whether page faults are replayed. `None` means either.
    pub fn xnack(self) -> Option<bool> {
        self.xnack
    }

    /// The modes that are fixed, by name, in the order of a target id.
    pub fn features(self) -> impl Iterator<Item = (&'static str, bool)> {
        [("sramecc", self.sramecc), ("xnack", self.xnack)]
            .into_iter()
            .filter_map(|(name, on)| Some((name, on?)))
    }

    /// Whether a device that reports this target runs code that was built for `code`.
    pub fn runs(self, code: Target) -> bool {
        let agree =
            |device: Option<bool>, code: Option<bool>| device.zip(code).is_none_or(|(a, b)| a == b);
        self.arch.runs(code.arch)
            && agree(self.sramecc, code.sramecc)
            && agree(self.xnack, code.xnack)
    }
}

impl From<Arch> for Target {
    fn from(arch: Arch) -> Target {
        Target {
            arch,
            sramecc: None,
            xnack: None,
        }
    }
}

impl FromStr for Target {
    type Err = ArchError;

    fn from_str(id: &str) -> Result<Target, ArchError> {
        validate_arch(Some(id))
    }
}

/// The canonical target id, as comgr wants it.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.arch.name())?;
        self.features()
            .try_for_each(|(name, on)| write!(f, ":{name}{}", if on { '+' } else { '-' }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(id: &str) -> Target {
        id.parse().unwrap()
    }

    #[test]
    fn ids_are_read_as_printed_and_typed() {
        for (typed, canonical) in [
            (" GFX90A\r\n", "gfx90a"),
            ("gfx942:xnack-:sramecc+", "gfx942:sramecc+:xnack-"),
            ("amdgcn-amd-amdhsa--gfx950:xnack+", "gfx950:xnack+"),
            ("hipv4-amdgcn-amd-amdhsa--gfx11-generic", "gfx11-generic"),
            ("gfx12_generic", "gfx12-generic"),
        ] {
            assert_eq!(target(typed).to_string(), canonical);
        }
    }

    #[test]
    fn near_misses_get_a_suggestion() {
        for (typed, meant) in [
            ("gfx924", Some("gfx942")),
            ("950", Some("gfx950")),
            ("MI300X", Some("gfx942")),
            ("gfx942:xnack", Some("gfx942")),
            ("gfx942:xnack+:xnack-", Some("gfx942:xnack+")),
            ("gfx1100:xnack-", Some("gfx1100")),
            ("gfx9999", None),
            ("gfx9-4-generic", None),
        ] {
            let expected = ArchError::Unknown {
                given: typed.into(),
                suggestion: meant.map(target),
            };
            assert_eq!(validate_arch(Some(typed)), Err(expected));
        }
    }

    #[test]
    fn both_errors_list_the_names_and_the_fix() {
        assert_eq!(validate_arch(Some("  ")), Err(ArchError::Missing));
        for id in [None, Some("gfx9999")] {
            let message = validate_arch(id).unwrap_err().to_string();
            assert!(
                message.contains("gfx90a, gfx942, gfx950") && message.contains("--arch"),
                "{message}"
            );
        }
    }

    #[test]
    fn devices_run_their_own_and_generic_code() {
        assert!(target("gfx942:sramecc+:xnack-").runs(target("gfx942")));
        assert!(!target("gfx942:xnack-").runs(target("gfx942:xnack+")));
        assert!(target("gfx1151").runs(target("gfx11-generic")));
        assert!(!target("gfx1201").runs(target("gfx11-generic")));
        assert!(!target("gfx11-generic").runs(target("gfx1100")));
    }
}

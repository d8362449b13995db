//! The GPUs that the kernel's driver lists, for diagnostics.

use std::fs;

use crate::Environment;

const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";
const FILTERS: [&str; 3] = [
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
];

/// What the hardware is, before any variable hides or renames a GPU.
///
/// It never decides what to build for. Its order is not HIP's, and under WSL it is empty though HIP works.
#[derive(Clone, Debug)]
pub struct Topology {
    gpus: Vec<String>,
    overrides: Vec<String>,
    filters: Vec<String>,
}

impl Topology {
    /// Reads the nodes of `/sys/class/kfd`. Those that a container may not read are left out.
    pub fn read(environment: &Environment) -> Self {
        let nodes = fs::read_dir(environment.path("/sys/class/kfd/kfd/topology/nodes"));
        let mut gpus: Vec<(u32, String)> = (nodes.into_iter().flatten().flatten())
            .filter_map(|node| {
                let properties = fs::read_to_string(node.path().join("properties")).ok()?;
                let version = properties
                    .lines()
                    .find_map(|line| line.strip_prefix("gfx_target_version "))?;
                Some((
                    node.file_name().to_str()?.parse().ok()?,
                    processor(version.trim().parse().ok()?)?,
                ))
            })
            .collect();
        gpus.sort();
        let settings = |is_wanted: fn(&str) -> bool| {
            let wanted = environment
                .vars()
                .iter()
                .filter(|(name, _)| name.to_str().is_some_and(is_wanted));
            wanted
                .map(|(name, value)| format!("{}={}", name.display(), value.display()))
                .collect()
        };
        Self {
            gpus: gpus.into_iter().map(|(_, processor)| processor).collect(),
            overrides: settings(|name| name.starts_with(OVERRIDE)),
            filters: settings(|name| FILTERS.contains(&name)),
        }
    }

    /// Each GPU's processor, such as `gfx90a`.
    pub fn gpus(&self) -> &[String] {
        &self.gpus
    }

    /// Explains why the target ids that HIP reports are not these GPUs, if they are not.
    pub fn explain<'a>(&self, reported: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let reported: Vec<_> = reported
            .into_iter()
            .filter_map(|id| id.split(':').next())
            .collect();
        let is_renamed = reported
            .iter()
            .any(|name| !self.gpus.iter().any(|gpu| gpu == name))
            || self.gpus.len() == reported.len()
                && self.gpus.iter().any(|gpu| !reported.contains(&&**gpu));
        let cause = if is_renamed && !self.overrides.is_empty() {
            format!(
                "{} is set, and code built for that may not run; unset it",
                self.overrides.join(" ")
            )
        } else if reported.len() < self.gpus.len() && !self.filters.is_empty() {
            format!("{} hides some", self.filters.join(" "))
        } else if reported.len() < self.gpus.len() {
            "check that this ROCm supports each, and that /dev/kfd and /dev/dri can be opened"
                .into()
        } else {
            return None;
        };
        let hardware = if self.gpus.is_empty() {
            "unknown".into()
        } else {
            self.gpus.join(", ")
        };
        let reported = if reported.is_empty() {
            "no GPU".into()
        } else {
            reported.join(", ")
        };
        Some(format!(
            "the hardware is {hardware}, but HIP reports {reported}: {cause}"
        ))
    }
}

/// The version is three decimal fields, but a name gives the last two in hexadecimal. A CPU's is 0.
fn processor(version: u32) -> Option<String> {
    (version != 0).then(|| {
        format!(
            "gfx{}{:x}{:x}",
            version / 10000,
            version / 100 % 100,
            version % 100
        )
    })
}

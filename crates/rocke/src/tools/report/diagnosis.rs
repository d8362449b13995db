//! What `rocke doctor` says.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rocke_arch::{Arch, Flavor, Vendor, known_arches, validate_arch};
use rocke_runtime::{
    Backend, CompileError, Compiler, DeviceInfo, Driver, Environment, Library, Search,
    SettingError, Topology, Unsuitable,
};
use serde_json::{Value, json};

use super::Report;
use super::layout::table;

/// The compiler for an architecture, and the flavor that it is given.
type Choice = (Arc<Backend>, Flavor);

/// Which compilers, libraries and devices were found, and why.
pub struct Diagnosis {
    /// Each search holds the name and version of what it found.
    libraries: [(&'static str, Search<String>); 3],
    compilers: Vec<(Arch, Option<Choice>)>,
    devices: Vec<DeviceInfo>,
    cache_dir: Option<String>,
    advice: Vec<String>,
    mistyped: Option<SettingError>,
}

impl Diagnosis {
    /// Tries each library that the environment leads to. This loads HIP, if there is one.
    pub fn new(environment: &Environment) -> Self {
        // What the cache remembers of a compiler is no proof that it loads today.
        let compiler = Compiler::new(environment.clone().with_var("ROCKE_CACHE_MIB", "0"));
        let comgr = compiler.comgr();
        let llvm = compiler.llvm();
        let hip = Driver::search_hip(compiler.discovery());
        let mistyped = comgr.as_ref().err().cloned();
        let named = |library, search: Result<Search<Arc<Backend>>, _>| match search {
            Ok(search) => search.map(|backend| backend.name().to_owned()),
            Err(_) => Search {
                library,
                found: None,
                tried: Vec::new(),
            },
        };

        let mut advice = Vec::new();
        let compilers = choose_compilers(&compiler, &mut advice);
        let devices = list_devices(&hip, environment, &mut advice);
        let hip = hip.map(|driver| {
            driver.version().map_or("HIP".into(), |(major, minor)| {
                format!("HIP {major}.{minor}")
            })
        });
        Self {
            libraries: [
                ("comgr", named(Library::Comgr, comgr)),
                ("hip", hip),
                ("llvm", named(Library::Llvm, llvm)),
            ],
            compilers,
            devices,
            cache_dir: environment.cache_dir().map(|dir| dir.display().to_string()),
            advice,
            mistyped,
        }
    }

    /// A setting that keeps every compiler from being sought.
    pub fn mistyped(&self) -> Option<&SettingError> {
        self.mistyped.as_ref()
    }
}

impl Report for Diagnosis {
    fn json(&self) -> Value {
        let compiler = |(arch, chosen): &(Arch, Option<Choice>)| {
            let describe = |(backend, flavor): &Choice| json!({ "name": backend.name(), "path": backend.path().to_string_lossy(), "flavor": flavor.to_string() });
            (arch.name(), json!(chosen.as_ref().map(describe)))
        };
        let device = |device: &DeviceInfo| {
            json!({
                "name": device.name.to_string(),
                "product": device.product,
                "arch": device.arch,
                "compute_units": device.compute_units,
            })
        };
        let mut report = json!({
            "compiler": Value::from_iter(self.compilers.iter().map(compiler)),
            "devices": Value::from_iter(self.devices.iter().map(device)),
            "cache_dir": self.cache_dir,
            "advice": self.advice,
        });
        for (key, search) in &self.libraries {
            let found = search.found.as_ref();
            let tried = search.tried.iter().map(|attempt| {
                json!({ "source": attempt.source.to_string(), "place": attempt.place, "reason": attempt.reason })
            });
            report[key] = json!({
                "path": found.map(|(candidate, _)| candidate.path.to_string_lossy()),
                "source": found.map(|(candidate, _)| candidate.source.to_string()),
                "rocm_release": found.and_then(|(candidate, _)| Some(candidate.rocm_release()?.to_string())),
                "version": found.map(|(_, version)| version),
                "tried": Value::from_iter(tried),
            });
        }
        report
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, search) in &self.libraries {
            match &search.found {
                Some((candidate, version)) => {
                    let release = candidate
                        .rocm_release()
                        .map(|release| format!(", ROCm {release}"));
                    let path = candidate.path.display();
                    let source = candidate.source;
                    writeln!(
                        out,
                        "{key}: {version} at {path} ({source}{})",
                        release.unwrap_or_default()
                    )?;
                }
                None => writeln!(out, "{key}: not found")?,
            }
            search
                .tried
                .iter()
                .try_for_each(|attempt| writeln!(out, "  passed over {attempt}"))?;
        }

        writeln!(out, "\ncompilers:")?;
        let compiler = |(arch, chosen): &(Arch, Option<Choice>)| match chosen {
            Some((backend, flavor)) => [
                format!("  {arch}"),
                backend.name().into(),
                format!("{} flavor", flavor.preset_name().unwrap_or("its own")),
            ],
            None => [format!("  {arch}"), "none".into(), String::new()],
        };
        table(out, self.compilers.iter().map(compiler))?;

        writeln!(
            out,
            "\ndevices:{}",
            if self.devices.is_empty() { " none" } else { "" }
        )?;
        let device = |device: &DeviceInfo| {
            [
                format!("  {}", device.name),
                device.arch.clone(),
                device.product.clone(),
            ]
        };
        table(out, self.devices.iter().map(device))?;

        writeln!(
            out,
            "\ncache: {}",
            self.cache_dir
                .as_deref()
                .unwrap_or("in memory only; set ROCKE_CACHE_DIR")
        )?;
        writeln!(out, "\nnext:")?;
        self.advice
            .iter()
            .try_for_each(|advice| writeln!(out, "  - {}", advice.replace('\n', "\n    ")))
    }
}

fn choose_compilers(compiler: &Compiler, advice: &mut Vec<String>) -> Vec<(Arch, Option<Choice>)> {
    let arches = known_arches()
        .iter()
        .filter(|arch| arch.vendor() == Vendor::Amd);
    let mut chosen: Vec<_> = arches.map(|&arch| (arch, None)).collect();
    let mut unserved = Vec::new();
    let mut passed_over = BTreeMap::<_, Vec<_>>::new();
    for (arch, choice) in &mut chosen {
        let target = (*arch).into();
        let reasons = match compiler
            .choose(target)
            .and_then(|chosen| Ok((chosen, compiler.flavor(target)?)))
        {
            Ok(((backend, reasons), flavor)) => {
                *choice = Some((backend, flavor));
                reasons
            }
            Err(CompileError::NoCompiler { processor, reasons }) => {
                unserved.push(processor);
                reasons
            }
            Err(error) => {
                advice.push(format!("nothing compiles until this is mended: {error}"));
                break;
            }
        };
        for reason in reasons {
            if let Unsuitable::Faulty {
                compiler, fault, ..
            } = reason
            {
                passed_over
                    .entry((compiler, fault.to_string()))
                    .or_default()
                    .push(arch.name());
            }
        }
    }
    for ((compiler, fault), arches) in passed_over {
        advice.push(format!(
            "{compiler} is passed over for {}: {fault}",
            arches.join(", ")
        ));
    }
    if !unserved.is_empty() {
        advice.push(format!(
            "no compiler serves {}: set ROCM_PATH to a recent ROCm, or ROCKE_LLVM_LIB to a recent libLLVM",
            unserved.join(", ")
        ));
    }
    chosen
}

fn list_devices(
    hip: &Search<Driver>,
    environment: &Environment,
    advice: &mut Vec<String>,
) -> Vec<DeviceInfo> {
    let topology = Topology::read(environment);
    let mut devices = match hip.clone().into_result() {
        Ok((_, driver)) => {
            let devices = driver
                .devices()
                .inspect_err(|error| advice.push(error.to_string()))
                .unwrap_or_default();
            advice.extend(topology.explain(devices.iter().map(|device| &*device.arch)));
            devices
        }
        Err(not_found) => {
            let gpus = if topology.gpus().is_empty() {
                "an AMD GPU".into()
            } else {
                topology.gpus().join(", ")
            };
            advice.push(format!(
                "HIP is needed to run on {gpus}: {}",
                not_found.help()
            ));
            Vec::new()
        }
    };
    devices.extend(
        Driver::cuda()
            .and_then(|driver| driver.devices())
            .unwrap_or_default(),
    );
    advice.extend(
        devices
            .iter()
            .map(|device| match validate_arch(Some(&device.arch)) {
                Ok(_) => format!(
                    "`rocke selftest --device {0}` checks every kernel on {0}",
                    device.name
                ),
                Err(_) => {
                    format!(
                        "{} is `{}`, which rocKE does not know; see `rocke arches`",
                        device.name, device.arch
                    )
                }
            }),
    );
    if devices.is_empty() {
        advice.push(
            "without a GPU, compile with `--arch ARCH`, and run with `--device emu:ARCH`".into(),
        );
    }
    devices
}

//! `rocke inspect`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use rocke::arch::{Occupancy, Resources, validate_arch};
use rocke::emu::Disassembler;
use rocke::object::{CodeObject, Kernel};
use rocke::runtime::{Compiler, Environment};
use serde_json::{Value, json};

use crate::{emulation, report};

const MAX_OBJECT_BYTES: u64 = 1 << 30;

/// The kinds of instruction, with the starts of their mnemonics. The first match counts.
const KINDS: &[(&str, &[&str])] = &[
    ("matrix", &["v_mfma", "v_smfmac", "v_wmma", "v_swmmac"]),
    ("vector", &["v_"]),
    ("scalar memory", &["s_load", "s_buffer_load", "s_store", "s_dcache"]),
    ("vector memory", &["global_", "buffer_", "tbuffer_", "flat_", "image_"]),
    ("scratch", &["scratch_"]),
    ("LDS", &["ds_"]),
    ("branch", &["s_branch", "s_cbranch", "s_setpc", "s_swappc", "s_call", "s_endpgm"]),
    ("barrier", &["s_barrier"]),
    ("wait", &["s_wait", "s_nop", "s_sleep", "s_delay_alu", "s_clause", "s_setprio"]),
    ("scalar", &["s_"]),
];

#[derive(clap::Args)]
pub struct Args {
    /// The code object
    #[arg(value_name = "FILE.hsaco")]
    file: PathBuf,
    /// The workgroup to give occupancy for [default: the kernel's largest]
    #[arg(long, value_name = "X,Y,Z")]
    block: Option<Dim3>,
    /// Dynamic LDS to give occupancy for; a code object does not record it
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    lds: u32,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// One to three positive sizes, separated by commas.
#[derive(Clone, Copy)]
pub struct Dim3(pub [u32; 3]);

impl FromStr for Dim3 {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let sizes: Option<Vec<u32>> =
            text.split(',').map(|size| size.trim().parse().ok().filter(|&size| size > 0)).collect();
        match sizes {
            Some(sizes) if sizes.len() <= 3 => Ok(Self([0, 1, 2].map(|axis| *sizes.get(axis).unwrap_or(&1)))),
            _ => Err("write up to three sizes from 1 to 4294967295, such as 256 or 16,16,1"),
        }
    }
}

pub fn read_object(path: &Path) -> anyhow::Result<CodeObject> {
    let read = || {
        let mut file = File::open(path)?;
        // Some other kind of file is known by its start, however large it is.
        let mut bytes = Vec::new();
        (&mut file).take(64).read_to_end(&mut bytes)?;
        if bytes.starts_with(b"\x7fELF") {
            ensure!(file.metadata()?.len() <= MAX_OBJECT_BYTES, "a code object may have at most 1 GiB");
            file.take(MAX_OBJECT_BYTES).read_to_end(&mut bytes)?;
        }
        Ok(CodeObject::parse(bytes)?)
    };
    read().with_context(|| format!("cannot read `{}`", path.display()))
}

/// What is known of one kernel beyond its metadata.
struct Findings<'a> {
    kernel: &'a Kernel,
    threads: u32,
    /// `None` for an architecture that rocKE does not know.
    occupancy: Option<Occupancy>,
    /// Instructions in the code by kind, or why they could not be counted.
    mix: anyhow::Result<BTreeMap<&'static str, u64>>,
}

pub fn run(args: Args, out: &mut dyn Write) -> anyhow::Result<()> {
    let object = read_object(&args.file)?;
    let arch = validate_arch(Some(object.target().processor)).ok().map(|target| target.arch());
    let compiler = Compiler::new(Environment::current());
    let findings = object.kernels().iter().map(|kernel| {
        let metadata = &kernel.metadata;
        let threads = args
            .block
            .map_or(metadata.max_workgroup_size, |block| block.0.into_iter().fold(1, u32::saturating_mul));
        let lds_bytes = metadata.lds_bytes.saturating_add(args.lds);
        let resources = Resources { vgprs: metadata.vgprs, sgprs: metadata.sgprs, lds_bytes, threads };
        let arch = arch.filter(|arch| arch.wave_size() == metadata.wave_size);
        let occupancy = arch.map(|arch| arch.occupancy(&resources));
        Findings { kernel, threads, occupancy, mix: instruction_mix(&object, kernel, &compiler) }
    });
    if args.json {
        let kernels: Vec<_> = findings.map(|findings| findings.json(&object)).collect();
        let target = object.target().to_string();
        return report::json(
            out,
            &json!({ "target": target, "code_object_version": object.version(), "kernels": kernels }),
        );
    }
    writeln!(out, "{}, code object version {}", object.target(), object.version())?;
    for findings in findings {
        writeln!(out, "\n{}", findings.kernel.name.escape_debug())?;
        report::table(out, findings.rows(&object).map(|(name, value)| [format!("  {name}"), value]))?;
    }
    Ok(())
}

fn instruction_mix(
    object: &CodeObject,
    kernel: &Kernel,
    disassembler: &dyn Disassembler,
) -> anyhow::Result<BTreeMap<&'static str, u64>> {
    let processor = object.target().processor;
    // On RDNA, LLVM decodes all 16-bit forms only with this feature.
    let features = if processor.starts_with("gfx1") { "+real-true16" } else { "" };
    // A kernel that preloads arguments starts with a prologue for old firmware, padded to 256 bytes.
    let skipped = if kernel.descriptor.preload_dwords > 0 { 256 } else { 0 };
    let code = object.code(kernel).get(skipped..).unwrap_or_default();
    let mut mix = BTreeMap::new();
    for instruction in disassembler.disassemble(processor, features, code).map_err(|error| anyhow!(error))? {
        let text = instruction.text.trim_start();
        let kind = KINDS.iter().find(|(_, starts)| starts.iter().any(|start| text.starts_with(start)));
        if text != "s_code_end" {
            *mix.entry(kind.map_or("other", |kind| kind.0)).or_default() += 1;
        }
    }
    Ok(mix)
}

impl Findings<'_> {
    fn json(&self, object: &CodeObject) -> Value {
        let metadata = &self.kernel.metadata;
        let arguments = metadata.args.iter().map(
            |arg| json!({ "name": arg.name, "kind": arg.kind, "offset": arg.offset, "bytes": arg.size }),
        );
        let mix = self.mix.as_ref().ok();
        json!({
            "name": self.kernel.name,
            "vgprs": metadata.vgprs,
            "agprs": metadata.agprs,
            "sgprs": metadata.sgprs,
            "lds_bytes": metadata.lds_bytes,
            "scratch_bytes": metadata.scratch_bytes,
            "vgpr_spills": metadata.vgpr_spills,
            "sgpr_spills": metadata.sgpr_spills,
            "wave_size": metadata.wave_size,
            "max_workgroup_size": metadata.max_workgroup_size,
            "arguments": arguments.collect::<Vec<_>>(),
            "occupancy": self.occupancy.as_ref().map(emulation::occupancy_json),
            "code_bytes": object.code(self.kernel).len(),
            "instructions": mix.map(|mix| mix.values().sum::<u64>()),
            "instruction_mix": mix.map(|mix| report::counts(mix.clone())),
        })
    }

    fn rows(&self, object: &CodeObject) -> impl Iterator<Item = (String, String)> {
        let metadata = &self.kernel.metadata;
        let arguments = metadata
            .explicit_args()
            .map(|arg| if arg.is_buffer() { "buffer".into() } else { format!("{} bytes", arg.size) });
        let occupancy =
            self.occupancy.map_or("not known for this architecture and wave size".into(), |occupancy| {
                format!("{}, with {} threads", emulation::occupancy_text(&occupancy), self.threads)
            });
        let size = report::bytes(object.code(self.kernel).len() as u64);
        let instructions = match &self.mix {
            Ok(mix) => format!("{} in {size}", mix.values().sum::<u64>()),
            Err(error) => format!("{size}, not counted: {error}"),
        };
        let rows = [
            ("arguments", arguments.collect::<Vec<_>>().join(", ")),
            (
                "workgroup",
                format!("up to {} threads, in waves of {}", metadata.max_workgroup_size, metadata.wave_size),
            ),
            (
                "VGPRs",
                format!(
                    "{} ({} for accumulation), {} spilled",
                    metadata.vgprs, metadata.agprs, metadata.vgpr_spills
                ),
            ),
            ("SGPRs", format!("{}, {} spilled", metadata.sgprs, metadata.sgpr_spills)),
            ("static LDS", format!("{} bytes", metadata.lds_bytes)),
            ("scratch", format!("{} bytes a thread", metadata.scratch_bytes)),
            ("occupancy", occupancy),
            ("instructions", instructions),
        ];
        let mix = self.mix.iter().flatten().map(|(kind, count)| (format!("  {kind}"), count.to_string()));
        rows.into_iter().map(|(name, value)| (name.into(), value)).chain(mix)
    }
}

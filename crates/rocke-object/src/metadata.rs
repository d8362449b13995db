//! The MessagePack note that describes each kernel to the runtime.

use serde::Deserialize;

use crate::Error;

/// HIP and CUDA both promise 4 KiB of arguments; AMD's hardware takes more, but nothing near this.
const MAX_KERNARG_BYTES: u32 = 1 << 20;

/// What the compiler recorded about one kernel.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Metadata {
    #[serde(rename = ".name")]
    pub(crate) name: String,
    /// The symbol of the kernel's descriptor.
    #[serde(rename = ".symbol")]
    pub symbol: String,
    /// Every argument, with the hidden ones that the runtime fills.
    #[serde(rename = ".args", default)]
    pub args: Vec<Argument>,
    /// The size of the argument block, hidden arguments included.
    #[serde(rename = ".kernarg_segment_size")]
    pub kernarg_bytes: u32,
    /// Static LDS for each workgroup.
    #[serde(rename = ".group_segment_fixed_size")]
    pub lds_bytes: u32,
    /// Fixed scratch for each work-item.
    #[serde(rename = ".private_segment_fixed_size")]
    pub scratch_bytes: u32,
    /// Lanes in a wave.
    #[serde(rename = ".wavefront_size")]
    pub wave_size: u32,
    /// Scalar registers.
    #[serde(rename = ".sgpr_count")]
    pub sgprs: u32,
    /// Vector registers. From gfx90a on, this includes the accumulation registers.
    #[serde(rename = ".vgpr_count")]
    pub vgprs: u32,
    /// Accumulation registers.
    #[serde(rename = ".agpr_count", default)]
    pub agprs: u32,
    /// Scalar registers spilled.
    #[serde(rename = ".sgpr_spill_count", default)]
    pub sgpr_spills: u32,
    /// Vector registers spilled.
    #[serde(rename = ".vgpr_spill_count", default)]
    pub vgpr_spills: u32,
    /// The most work-items that a workgroup may have.
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_workgroup_size: u32,
    /// The only workgroup shape that the code is right for, if it names one.
    #[serde(rename = ".reqd_workgroup_size", default)]
    pub required_workgroup_size: Option<[u32; 3]>,
}

impl Metadata {
    /// The arguments that the caller passes, in order.
    pub fn explicit_args(&self) -> impl Iterator<Item = &Argument> {
        self.args.iter().filter(|arg| !arg.is_hidden())
    }
}

/// One slot of a kernel's argument block.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Argument {
    /// Its name in the source, if the compiler kept it.
    #[serde(rename = ".name", default)]
    pub name: Option<String>,
    /// Where it starts in the block.
    #[serde(rename = ".offset")]
    pub offset: u32,
    /// Its size in bytes.
    #[serde(rename = ".size")]
    pub size: u32,
    /// Its value kind: `by_value`, `global_buffer`, `hidden_block_count_x` and so on.
    #[serde(rename = ".value_kind")]
    pub kind: String,
}

impl Argument {
    /// Whether the runtime fills it, not the caller.
    pub fn is_hidden(&self) -> bool {
        self.kind.starts_with("hidden_")
    }

    /// Whether it is a pointer to device memory.
    pub fn is_buffer(&self) -> bool {
        self.kind == "global_buffer"
    }
}

/// Decodes one `NT_AMDGPU_METADATA` note.
pub(crate) fn decode(note: &[u8]) -> Result<Vec<Metadata>, Error> {
    #[derive(Deserialize)]
    struct Note {
        #[serde(rename = "amdhsa.kernels", default)]
        kernels: Vec<Metadata>,
    }

    let Note { kernels } = rmp_serde::from_slice(note)
        .map_err(|error| Error::damaged(format!("its metadata: {error}")))?;
    for kernel in &kernels {
        let fits = |arg: &Argument| {
            u64::from(arg.offset) + u64::from(arg.size) <= kernel.kernarg_bytes.into()
        };
        if kernel.kernarg_bytes > MAX_KERNARG_BYTES || !kernel.args.iter().all(fits) {
            return Err(Error::damaged(format!(
                "the arguments of `{}` do not fit their block",
                kernel.name
            )));
        }
    }
    Ok(kernels)
}

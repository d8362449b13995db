//! A validated, loadable code object and its kernels.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, SymbolIndex, elf};

use crate::elf::{Elf, MAX_IMAGE_BYTES, Symbol, Symbols, reloc, symbol_name, within};
use crate::{Descriptor, Error, Metadata, Target, metadata};

const NT_AMDGPU_METADATA: u32 = 32;

/// A loadable AMDGPU code object (an `.hsaco` file) that has passed validation.
///
/// Clones share the bytes, which never move.
#[derive(Clone)]
pub struct CodeObject(Arc<Parsed>);

struct Parsed {
    bytes: Vec<u8>,
    target: Target,
    version: u32,
    segments: Vec<Segment>,
    pointers: Vec<Pointer>,
    kernels: Vec<Kernel>,
}

/// A range of the file that the loader maps. Addresses count from wherever the object is loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// Where it is mapped.
    pub address: u64,
    /// Its size in memory; what the file does not supply is zero.
    pub size: u64,
    /// Its contents, as a range of [`CodeObject::bytes`].
    pub file: Range<usize>,
    /// Whether it holds code.
    pub executable: bool,
    /// Whether kernels may write to it.
    pub writable: bool,
}

/// A dynamic relocation: the eight bytes at `at` hold the loaded address of `to`.
struct Pointer {
    at: u64,
    to: u64,
}

/// One kernel of a [`CodeObject`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The name that it is launched by.
    pub name: String,
    /// The address of its first instruction.
    pub entry: u64,
    /// The address of its descriptor.
    pub descriptor_address: u64,
    /// How the hardware starts its waves.
    pub descriptor: Descriptor,
    /// Its arguments and resources.
    pub metadata: Metadata,
    code: Range<usize>,
}

impl CodeObject {
    /// Validates `bytes` and takes ownership of them.
    pub fn parse(bytes: impl Into<Vec<u8>>) -> Result<Self, Error> {
        let bytes = bytes.into();
        let elf = Elf::parse(&bytes)?;
        match elf.header.e_type(LE) {
            elf::ET_DYN => {}
            elf::ET_REL => return Err(Error::NotLinked),
            other => {
                return Err(Error::damaged(format!(
                    "its ELF type is {other}, not a shared object's"
                )));
            }
        }
        let segments = segments(&elf)?;
        elf.symbols(elf::SHT_SYMTAB)?;
        let symbols = elf.symbols(elf::SHT_DYNSYM)?;
        let pointers = pointers(&elf, &symbols, &segments)?;
        let kernels = kernels(&elf, &symbols, &segments)?;
        let Elf {
            target, version, ..
        } = elf;
        Ok(Self(Arc::new(Parsed {
            bytes,
            target,
            version,
            segments,
            pointers,
            kernels,
        })))
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// What it was built for.
    pub fn target(&self) -> Target {
        self.0.target
    }

    /// The code object version: 4, 5 or 6.
    pub fn version(&self) -> u32 {
        self.0.version
    }

    /// The loadable segments, in address order.
    pub fn segments(&self) -> &[Segment] {
        &self.0.segments
    }

    /// The kernels, in the order of the metadata.
    pub fn kernels(&self) -> &[Kernel] {
        &self.0.kernels
    }

    /// The kernel called `name`.
    pub fn kernel(&self, name: &str) -> Result<&Kernel, Error> {
        self.kernels()
            .iter()
            .find(|kernel| kernel.name == name)
            .ok_or_else(|| Error::NoSuchKernel {
                name: name.into(),
                known: self
                    .kernels()
                    .iter()
                    .map(|kernel| kernel.name.clone())
                    .collect(),
            })
    }

    /// The machine code of one of this object's kernels, from its entry. Functions that it calls lie elsewhere.
    pub fn code(&self, kernel: &Kernel) -> &[u8] {
        &self.bytes()[kernel.code.clone()]
    }

    /// How many bytes of address space the loaded object spans.
    pub fn image_bytes(&self) -> u64 {
        self.segments()
            .last()
            .map_or(0, |segment| segment.address + segment.size)
    }

    /// The object as a loader would place it at `base`, with its dynamic relocations applied.
    pub fn image(&self, base: u64) -> Vec<u8> {
        let mut image = vec![0; self.image_bytes() as usize];
        let mut put =
            |at: u64, bytes: &[u8]| image[at as usize..][..bytes.len()].copy_from_slice(bytes);
        for segment in self.segments() {
            put(segment.address, &self.bytes()[segment.file.clone()]);
        }
        for pointer in &self.0.pointers {
            put(pointer.at, &base.wrapping_add(pointer.to).to_le_bytes());
        }
        image
    }
}

impl fmt::Debug for CodeObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kernels: Vec<_> = self.kernels().iter().map(|kernel| &kernel.name).collect();
        write!(
            f,
            "CodeObject({}, {} bytes, {kernels:?})",
            self.target(),
            self.bytes().len()
        )
    }
}

impl Segment {
    /// The file's bytes from `address` to the end of the segment.
    fn file_from(&self, address: u64) -> Option<Range<usize>> {
        let offset = address
            .checked_sub(self.address)
            .filter(|&offset| offset < self.file.len() as u64)?;
        Some(self.file.start + offset as usize..self.file.end)
    }
}

fn segments(elf: &Elf) -> Result<Vec<Segment>, Error> {
    let mut segments = Vec::new();
    let mut mapped = 0;
    for header in elf.header.program_headers(LE, elf.bytes)? {
        let (offset, file_size) = header.file_range(LE);
        within(elf.bytes, "last segment", offset, file_size)?;
        if header.p_type(LE) != elf::PT_LOAD {
            continue;
        }
        let (address, size) = (header.p_vaddr(LE), header.p_memsz(LE));
        if address < mapped || size < file_size {
            return Err(Error::damaged("its segments overlap"));
        }
        mapped = address.saturating_add(size);
        if mapped > MAX_IMAGE_BYTES {
            return Err(Error::damaged("its segments span more than 1 GiB"));
        }
        segments.push(Segment {
            address,
            size,
            file: offset as usize..(offset + file_size) as usize,
            executable: header.p_flags(LE) & elf::PF_X != 0,
            writable: header.p_flags(LE) & elf::PF_W != 0,
        });
    }
    Ok(segments)
}

fn pointers(elf: &Elf, symbols: &Symbols, segments: &[Segment]) -> Result<Vec<Pointer>, Error> {
    let mut pointers = Vec::new();
    for section in elf
        .sections
        .iter()
        .filter(|section| section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0)
    {
        let Some((relocations, _)) = section.rela(LE, elf.bytes)? else {
            continue;
        };
        for relocation in relocations {
            let (name, value) = match relocation.r_sym(LE, false) {
                0 => ("", 0),
                index => {
                    let symbol = symbols.symbol(SymbolIndex(index as usize))?;
                    let name = symbol_name(symbols, symbol)?;
                    if symbol.is_undefined(LE) {
                        return Err(Error::UndefinedSymbol(name.into()));
                    }
                    (name, symbol.st_value(LE))
                }
            };
            let kind = relocation.r_type(LE, false);
            if kind != reloc::ABS64 && kind != reloc::RELATIVE64 {
                return Err(reloc::unsupported(kind, name));
            }
            let at = relocation.r_offset.get(LE);
            if !segments
                .iter()
                .any(|segment| segment.file_from(at).is_some_and(|rest| rest.len() >= 8))
            {
                return Err(Error::damaged("a relocation lies outside the segments"));
            }
            pointers.push(Pointer {
                at,
                to: value.wrapping_add_signed(relocation.r_addend.get(LE)),
            });
        }
    }
    Ok(pointers)
}

fn kernels(elf: &Elf, symbols: &Symbols, segments: &[Segment]) -> Result<Vec<Kernel>, Error> {
    let by_name: HashMap<&str, &Symbol> = symbols
        .iter()
        .map(|symbol| Ok((symbol_name(symbols, symbol)?, symbol)))
        .collect::<Result<_, Error>>()?;
    let mut kernels = Vec::new();
    let mut described = false;
    for header in elf.header.program_headers(LE, elf.bytes)? {
        let Some(mut notes) = header.notes(LE, elf.bytes)? else {
            continue;
        };
        while let Some(note) = notes.next()? {
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                described = true;
                for metadata in metadata::decode(note.desc())? {
                    kernels.push(kernel(elf.bytes, &by_name, segments, metadata)?);
                }
            }
        }
    }
    if !described {
        return Err(Error::damaged("it has no metadata note"));
    }
    Ok(kernels)
}

fn kernel(
    bytes: &[u8],
    symbols: &HashMap<&str, &Symbol>,
    segments: &[Segment],
    metadata: Metadata,
) -> Result<Kernel, Error> {
    let name = metadata.name.clone();
    let damaged = |what: &str| Error::damaged(format!("kernel `{name}` {what}"));

    let symbol = symbols
        .get(metadata.symbol.as_str())
        .ok_or_else(|| damaged("has no descriptor symbol"))?;
    let descriptor_address = symbol.st_value(LE);
    let descriptor = segments
        .iter()
        .find_map(|segment| bytes[segment.file_from(descriptor_address)?].first_chunk())
        .map(Descriptor::decode)
        .ok_or_else(|| damaged("has its descriptor outside the segments"))?;
    if descriptor.lds_bytes != metadata.lds_bytes || descriptor.wave_size != metadata.wave_size {
        return Err(damaged("has a descriptor that contradicts its metadata"));
    }

    let entry = descriptor_address.wrapping_add_signed(descriptor.entry_offset);
    let mut code = segments
        .iter()
        .filter(|segment| segment.executable && entry.is_multiple_of(256))
        .find_map(|segment| segment.file_from(entry))
        .ok_or_else(|| damaged("has its entry point outside the code"))?;
    // Hand-written assembly often gives its function no size; it then runs to the end of the segment.
    let function = metadata
        .symbol
        .strip_suffix(".kd")
        .and_then(|name| symbols.get(name));
    match function.map_or(0, |function| function.st_size(LE)) {
        0 => {}
        size if size <= code.len() as u64 => code.end = code.start + size as usize,
        _ => return Err(damaged("runs past the end of the code")),
    }
    Ok(Kernel {
        name,
        entry,
        descriptor_address,
        descriptor,
        metadata,
        code,
    })
}

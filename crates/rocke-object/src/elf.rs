//! The ELF container, checked once for both the reader and the linker.

use std::ops::RangeInclusive;

use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian, LittleEndian as LE};

use crate::{Error, Target};

pub(crate) type Header = FileHeader64<LittleEndian>;
pub(crate) type Section = SectionHeader64<LittleEndian>;
pub(crate) type Symbol = Sym64<LittleEndian>;
pub(crate) type Symbols<'a> = SymbolTable<'a, Header>;

const ELFOSABI_AMDGPU_HSA: u8 = 64;

/// The code object versions that share one descriptor, metadata and flags layout.
pub(crate) const VERSIONS: RangeInclusive<u32> = 4..=6;

/// The most address space that one object may span.
pub(crate) const MAX_IMAGE_BYTES: u64 = 1 << 30;

/// Relocation types, numbered as in LLVM's AMDGPU guide.
pub(crate) mod reloc {
    pub const ABS64: u32 = 3;
    pub const REL64: u32 = 5;
    pub const ABS32: u32 = 6;
    pub const REL32_LO: u32 = 10;
    pub const REL32_HI: u32 = 11;
    pub const RELATIVE64: u32 = 13;

    #[rustfmt::skip]
    const NAMES: [&str; 15] = [
        "NONE", "ABS32_LO", "ABS32_HI", "ABS64", "REL32", "REL64", "ABS32", "GOTPCREL", "GOTPCREL32_LO",
        "GOTPCREL32_HI", "REL32_LO", "REL32_HI", "12", "RELATIVE64", "REL16",
    ];

    pub fn unsupported(kind: u32, symbol: &str) -> crate::Error {
        let kind = NAMES
            .get(kind as usize)
            .map_or(kind.to_string(), |name| format!("R_AMDGPU_{name}"));
        crate::Error::UnsupportedRelocation {
            kind,
            symbol: symbol.into(),
        }
    }
}

/// An AMDGPU ELF file whose header tables and sections all lie inside its bytes.
pub(crate) struct Elf<'a> {
    pub bytes: &'a [u8],
    pub header: &'a Header,
    pub sections: SectionTable<'a, Header>,
    pub target: Target,
    pub version: u32,
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        if bytes.starts_with(b"__CLANG_OFFLOAD_BUNDLE__") || bytes.starts_with(b"CCOB") {
            return Err(Error::Bundle);
        }
        if !bytes.starts_with(&elf::ELFMAG) {
            return Err(Error::NotElf);
        }
        within(bytes, "header", 0, size_of::<Header>() as u64)?;
        let header = Header::parse(bytes)
            .ok()
            .filter(|header| header.is_little_endian())
            .ok_or_else(|| Error::Foreign("a 32-bit or big-endian machine".into()))?;
        match (header.e_machine(LE), header.e_ident.os_abi) {
            (elf::EM_AMDGPU, ELFOSABI_AMDGPU_HSA) => {}
            (elf::EM_AMDGPU, _) => {
                return Err(Error::Foreign("a graphics driver, not for amdhsa".into()));
            }
            (elf::EM_X86_64, _) => return Err(Error::Foreign("x86-64".into())),
            (elf::EM_AARCH64, _) => return Err(Error::Foreign("AArch64".into())),
            (190, _) => return Err(Error::Foreign("an NVIDIA GPU".into())),
            (other, _) => return Err(Error::Foreign(format!("machine type {other}"))),
        }
        let version = u32::from(header.e_ident.abi_version) + 2;
        if !VERSIONS.contains(&version) {
            return Err(Error::Version(version));
        }
        let target = Target::from_flags(header.e_flags(LE))?;

        let table_bytes = u64::from(header.e_shnum(LE)) * size_of::<Section>() as u64;
        within(bytes, "section table", header.e_shoff(LE), table_bytes)?;
        let sections = header.sections(LE, bytes)?;
        if sections.len() != usize::from(header.e_shnum(LE)) || sections.is_empty() {
            return Err(Error::damaged("its section table is missing"));
        }
        for section in sections.iter() {
            sections.section_name(LE, section)?;
            // HIP takes the image to end after the section with the greatest offset, even one with no contents.
            let size = if section.sh_type(LE) == elf::SHT_NOBITS {
                0
            } else {
                section.sh_size(LE)
            };
            within(bytes, "last section", section.sh_offset(LE), size)?;
            if section.sh_link(LE) as usize >= sections.len() {
                return Err(Error::damaged(
                    "a section refers to another that does not exist",
                ));
            }
        }
        Ok(Self {
            bytes,
            header,
            sections,
            target,
            version,
        })
    }

    /// The symbol table of a kind, empty if there is none, with every name and section index checked.
    pub fn symbols(&self, kind: u32) -> Result<Symbols<'a>, Error> {
        let symbols = self.sections.symbols(LE, self.bytes, kind)?;
        for symbol in symbols.iter() {
            symbol_name(&symbols, symbol)?;
            let section = symbol.st_shndx(LE);
            if section != elf::SHN_ABS && usize::from(section) >= self.sections.len() {
                return Err(Error::damaged(
                    "a symbol lies in a section that does not exist",
                ));
            }
        }
        Ok(symbols)
    }
}

pub(crate) fn symbol_name<'a>(symbols: &Symbols<'a>, symbol: &Symbol) -> Result<&'a str, Error> {
    str::from_utf8(symbols.symbol_name(LE, symbol)?)
        .map_err(|_| Error::damaged("a symbol's name is not UTF-8"))
}

/// Checks that `size` bytes at `offset` lie inside the file.
pub(crate) fn within(
    bytes: &[u8],
    part: &'static str,
    offset: u64,
    size: u64,
) -> Result<(), Error> {
    let needed = offset.saturating_add(size);
    if needed > bytes.len() as u64 {
        return Err(Error::Truncated {
            part,
            needed,
            found: bytes.len(),
        });
    }
    Ok(())
}

//! Orders the output's sections, gives them addresses, and writes the file.

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};

use crate::Error;
use crate::elf::{Elf, Header, MAX_IMAGE_BYTES, Section, Symbol};

type ProgramHeader = ProgramHeader64<LE>;

const PAGE: u64 = 0x1000;

/// Which section of the output is meant, whatever its place in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    DynSym,
    GnuHash,
    Hash,
    DynStr,
    Dynamic,
    RelroPadding,
    /// A copy of the input's section with this index.
    Input(usize),
    SymTab,
    SectionNames,
    StrTab,
}

/// The segments, in file order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    ReadOnly,
    Code,
    /// Writable only while the loader relocates it.
    Relro,
    Data,
    NotLoaded,
}

/// A string table under construction.
pub(super) struct Strings(pub Vec<u8>);

impl Strings {
    pub fn new() -> Self {
        Self(vec![0])
    }

    pub fn add(&mut self, name: &[u8]) -> u32 {
        let offset = self.0.len() as u32;
        self.0.extend(name.iter().chain(&[0]));
        offset
    }
}

/// One section of the output.
pub(super) struct Output<'a> {
    role: Role,
    name: &'a [u8],
    name_offset: u32,
    kind: u32,
    flags: u32,
    align: u64,
    link: Option<Role>,
    entry_bytes: u64,
    info: u32,
    offset: u64,
    pub address: u64,
    /// The size in memory, which for a zero-filled section is more than `data` holds.
    pub size: u64,
    pub data: Vec<u8>,
}

impl<'a> Output<'a> {
    pub fn new(
        role: Role,
        name: &'a [u8],
        kind: u32,
        flags: u32,
        align: u64,
        data: Vec<u8>,
    ) -> Self {
        let size = data.len() as u64;
        let (name_offset, link, entry_bytes, info, offset, address) = (0, None, 0, 0, 0, 0);
        Self {
            role,
            name,
            name_offset,
            kind,
            flags,
            align,
            link,
            entry_bytes,
            info,
            offset,
            address,
            size,
            data,
        }
    }

    /// Marks it as a table whose entries refer to the section `link`.
    pub fn table(self, link: Role, entry_bytes: usize, info: u32) -> Self {
        Self {
            link: Some(link),
            entry_bytes: entry_bytes as u64,
            info,
            ..self
        }
    }

    pub fn is_loaded(&self) -> bool {
        self.flags & elf::SHF_ALLOC != 0
    }

    fn group(&self) -> Group {
        match self.role {
            Role::Dynamic | Role::RelroPadding => Group::Relro,
            _ if !self.is_loaded() => Group::NotLoaded,
            _ if self.flags & elf::SHF_EXECINSTR != 0 => Group::Code,
            _ if self.flags & elf::SHF_WRITE != 0 => Group::Data,
            _ => Group::ReadOnly,
        }
    }
}

pub(super) struct Layout<'a> {
    pub sections: Vec<Output<'a>>,
}

impl<'a> Layout<'a> {
    /// Starts from the input's code, data, notes and debug information.
    pub fn new(elf: &Elf<'a>) -> Result<Self, Error> {
        let mut sections = Vec::new();
        let mut total = 0u64;
        for (index, input) in elf.sections.iter().enumerate() {
            let name = elf.sections.section_name(LE, input)?;
            let flags =
                input.sh_flags(LE) as u32 & (elf::SHF_ALLOC | elf::SHF_WRITE | elf::SHF_EXECINSTR);
            if flags & elf::SHF_ALLOC == 0 && !name.starts_with(b".debug_") {
                continue;
            }
            let (align, size) = (input.sh_addralign(LE).max(1), input.sh_size(LE));
            total = total.saturating_add(size);
            if !align.is_power_of_two() || align > PAGE || total > MAX_IMAGE_BYTES {
                return Err(Error::damaged(
                    "a section is past 1 GiB, or aligned to more than a page",
                ));
            }
            let data = input.data(LE, elf.bytes)?.to_vec();
            sections.push(Output {
                size,
                ..Output::new(
                    Role::Input(index),
                    name,
                    input.sh_type(LE),
                    flags,
                    align,
                    data,
                )
            });
        }
        let writable = elf::SHF_ALLOC | elf::SHF_WRITE;
        sections.push(Output::new(
            Role::RelroPadding,
            b".relro_padding",
            elf::SHT_NOBITS,
            writable,
            1,
            vec![],
        ));
        sections.push(Output::new(
            Role::SectionNames,
            b".shstrtab",
            elf::SHT_STRTAB,
            0,
            1,
            vec![],
        ));
        Ok(Self { sections })
    }

    pub fn index(&self, role: Role) -> Option<usize> {
        self.sections
            .iter()
            .position(|section| section.role == role)
    }

    /// One of the sections that every output has.
    pub fn section(&mut self, role: Role) -> &mut Output<'a> {
        let index = self
            .index(role)
            .expect("the linker adds its own sections before it uses them");
        &mut self.sections[index]
    }

    /// The section number in the output, which counts the null section.
    fn number(&self, role: Role) -> Option<u16> {
        self.index(role).map(|index| index as u16 + 1)
    }

    /// The output section and address of an input symbol, unless it is undefined or was dropped.
    pub fn locate(&self, symbol: &Symbol) -> Option<(u16, u64)> {
        match symbol.st_shndx(LE) {
            elf::SHN_UNDEF => None,
            elf::SHN_ABS => Some((elf::SHN_ABS, symbol.st_value(LE))),
            input => {
                let number = self.number(Role::Input(input.into()))?;
                Some((
                    number,
                    self.sections[usize::from(number) - 1]
                        .address
                        .wrapping_add(symbol.st_value(LE)),
                ))
            }
        }
    }

    /// Fixes every section's place, address and file offset.
    pub fn place(&mut self) -> Result<(), Error> {
        if self.sections.len() >= usize::from(elf::SHN_LORESERVE) {
            return Err(Error::damaged(
                "it has more sections than a code object can hold",
            ));
        }
        self.sections.sort_by_key(|s| {
            (
                s.group(),
                s.kind != elf::SHT_NOTE,
                s.kind == elf::SHT_NOBITS,
                s.role,
            )
        });
        let mut names = Strings::new();
        for section in &mut self.sections {
            section.name_offset = names.add(section.name);
        }
        let table = self.section(Role::SectionNames);
        (table.size, table.data) = (names.0.len() as u64, names.0);

        let mut offset = (size_of::<Header>() + size_of_val(&*self.program_headers())) as u64;
        let mut address = offset;
        let mut group = Group::ReadOnly;
        for section in &mut self.sections {
            let starts_segment = std::mem::replace(&mut group, section.group()) != group;
            if starts_segment {
                // A new segment gets pages of its own in memory, but shares one with the last in the file.
                address = address.next_multiple_of(PAGE) + address % PAGE;
            }
            if section.is_loaded() {
                section.address = address.next_multiple_of(section.align);
                let is_mapped = starts_segment || section.kind != elf::SHT_NOBITS;
                section.offset = offset
                    + if is_mapped {
                        section.address.wrapping_sub(offset) % PAGE
                    } else {
                        0
                    };
            } else {
                section.offset = offset.next_multiple_of(section.align);
            }
            if section.role == Role::RelroPadding {
                section.size = address.next_multiple_of(PAGE) - address;
            } else if section.is_loaded() {
                address = section.address + section.size;
            }
            offset = section.offset + section.data.len() as u64;
        }
        Ok(())
    }

    fn program_headers(&self) -> Vec<ProgramHeader> {
        let span = |kind, flags, align, sections: &[Output]| {
            let (first, last) = (&sections[0], &sections[sections.len() - 1]);
            let in_file = sections
                .iter()
                .rfind(|section| section.kind != elf::SHT_NOBITS);
            let file_size = in_file.map_or(0, |last| {
                (last.offset + last.size).wrapping_sub(first.offset)
            });
            let size = (last.address + last.size).wrapping_sub(first.address);
            program_header(
                kind,
                flags,
                align,
                first.offset,
                first.address,
                file_size,
                size,
            )
        };
        let (read, write) = (elf::PF_R, elf::PF_R | elf::PF_W);
        let mut loads = Vec::new();
        let mut rest = Vec::new();
        for sections in self.sections.chunk_by(|a, b| a.group() == b.group()) {
            match sections[0].group() {
                Group::ReadOnly => {
                    // The first segment also maps the headers.
                    let end = sections.last().map_or(0, |last| last.address + last.size);
                    loads.push(program_header(elf::PT_LOAD, read, PAGE, 0, 0, end, end));
                }
                Group::Code => loads.push(span(elf::PT_LOAD, read | elf::PF_X, PAGE, sections)),
                Group::Relro => {
                    loads.push(span(elf::PT_LOAD, write, PAGE, sections));
                    rest.push(span(elf::PT_DYNAMIC, write, 8, &sections[..1]));
                    rest.push(span(elf::PT_GNU_RELRO, read, 1, sections));
                }
                Group::Data => loads.push(span(elf::PT_LOAD, write, PAGE, sections)),
                Group::NotLoaded => {}
            }
        }
        rest.push(program_header(elf::PT_GNU_STACK, write, 0, 0, 0, 0, 0));
        for note in self
            .sections
            .iter()
            .filter(|section| section.kind == elf::SHT_NOTE && section.is_loaded())
        {
            rest.push(span(
                elf::PT_NOTE,
                read,
                note.align,
                std::slice::from_ref(note),
            ));
        }
        let start = size_of::<Header>() as u64;
        let size = ((1 + loads.len() + rest.len()) * size_of::<ProgramHeader>()) as u64;
        [
            vec![program_header(
                elf::PT_PHDR,
                read,
                8,
                start,
                start,
                size,
                size,
            )],
            loads,
            rest,
        ]
        .concat()
    }

    /// The finished file, which takes its identity and target from the input's header.
    pub fn write(&self, input: &Header) -> Vec<u8> {
        let program_headers = self.program_headers();
        let mut file = vec![0; size_of::<Header>()];
        file.extend(bytes_of_slice(&program_headers));
        for section in self
            .sections
            .iter()
            .filter(|section| section.kind != elf::SHT_NOBITS)
        {
            file.resize(section.offset as usize, 0);
            file.extend(&section.data);
        }

        let section_table = file.len().next_multiple_of(8);
        file.resize(section_table + size_of::<Section>(), 0);
        for section in &self.sections {
            file.extend(bytes_of(&SectionHeader64 {
                sh_name: U32::new(LE, section.name_offset),
                sh_type: U32::new(LE, section.kind),
                sh_flags: U64::new(LE, section.flags.into()),
                sh_addr: U64::new(LE, section.address),
                sh_offset: U64::new(LE, section.offset),
                sh_size: U64::new(LE, section.size),
                sh_link: U32::new(
                    LE,
                    section
                        .link
                        .and_then(|role| self.number(role))
                        .map_or(0, u32::from),
                ),
                sh_info: U32::new(LE, section.info),
                sh_addralign: U64::new(LE, section.align),
                sh_entsize: U64::new(LE, section.entry_bytes),
            }));
        }

        let header = FileHeader64 {
            e_type: U16::new(LE, elf::ET_DYN),
            e_phoff: U64::new(LE, size_of::<Header>() as u64),
            e_shoff: U64::new(LE, section_table as u64),
            e_phentsize: U16::new(LE, size_of::<ProgramHeader>() as u16),
            e_phnum: U16::new(LE, program_headers.len() as u16),
            e_shnum: U16::new(LE, self.sections.len() as u16 + 1),
            e_shstrndx: U16::new(LE, self.number(Role::SectionNames).unwrap_or(0)),
            ..*input
        };
        file[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
        file
    }
}

fn program_header(
    kind: u32,
    flags: u32,
    align: u64,
    offset: u64,
    address: u64,
    file_size: u64,
    size: u64,
) -> ProgramHeader {
    ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, flags),
        p_offset: U64::new(LE, offset),
        p_vaddr: U64::new(LE, address),
        p_paddr: U64::new(LE, address),
        p_filesz: U64::new(LE, file_size),
        p_memsz: U64::new(LE, size),
        p_align: U64::new(LE, align),
    }
}

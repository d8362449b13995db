//! Links one relocatable object into a loadable one, laid out as `ld.lld -shared` lays it out.

mod layout;
mod symbols;

use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, SymbolIndex, elf};

use self::layout::{Layout, Role};
use self::symbols::Tables;
use crate::Error;
use crate::elf::{Elf, Symbols, reloc, symbol_name};

/// Links the relocatable object that LLVM emits for one module into a code object that HIP can load.
///
/// Code and data may use `R_AMDGPU_REL64`, `R_AMDGPU_REL32_LO` and `R_AMDGPU_REL32_HI`, which is all that code
/// without preemptible symbols needs. Any other relocation is refused by name. Debug sections are kept.
pub fn link(relocatable: &[u8]) -> Result<Vec<u8>, Error> {
    let elf = Elf::parse(relocatable)?;
    if elf.header.e_type(LE) != elf::ET_REL {
        return Err(Error::NotRelocatable);
    }
    let symbols = elf.symbols(elf::SHT_SYMTAB)?;
    let tables = Tables::new(&symbols)?;

    let mut layout = Layout::new(&elf)?;
    tables.reserve(&mut layout);
    layout.place()?;
    tables.fill(&mut layout);
    relocate(&elf, &symbols, &mut layout)?;
    Ok(layout.write(elf.header))
}

fn relocate(elf: &Elf, symbols: &Symbols, layout: &mut Layout) -> Result<(), Error> {
    for section in elf.sections.iter() {
        let role = Role::Input(section.sh_info(LE) as usize);
        if section.sh_type(LE) == elf::SHT_REL {
            return Err(Error::damaged(
                "it has relocations without addends, which amdhsa does not use",
            ));
        }
        let Some((relocations, _)) = section.rela(LE, elf.bytes)? else {
            continue;
        };
        let Some(index) = layout.index(role) else {
            continue;
        };
        for relocation in relocations {
            let symbol = symbols.symbol(SymbolIndex(relocation.r_sym(LE, false) as usize))?;
            let name = symbol_name(symbols, symbol)?;
            let (_, address) = layout
                .locate(symbol)
                .ok_or_else(|| Error::UndefinedSymbol(name.into()))?;
            let output = &mut layout.sections[index];
            let offset = relocation.r_offset.get(LE);
            let absolute = address.wrapping_add_signed(relocation.r_addend.get(LE));
            let relative = absolute.wrapping_sub(output.address).wrapping_sub(offset);
            // A symbol with a fixed value has no distance from code that may be loaded anywhere.
            let moves = symbol.st_shndx(LE) != elf::SHN_ABS;
            let (value, width) = match relocation.r_type(LE, false) {
                reloc::REL64 if moves => (relative, 8),
                reloc::REL32_LO if moves => (relative, 4),
                reloc::REL32_HI if moves => (relative >> 32, 4),
                reloc::ABS64 if !output.is_loaded() => (absolute, 8),
                reloc::ABS32 if !output.is_loaded() => (absolute, 4),
                other => return Err(reloc::unsupported(other, name)),
            };
            output
                .data
                .get_mut(offset as usize..)
                .and_then(|rest| rest.get_mut(..width))
                .ok_or_else(|| Error::damaged("a relocation lies outside its section"))?
                .copy_from_slice(&value.to_le_bytes()[..width]);
        }
    }
    Ok(())
}

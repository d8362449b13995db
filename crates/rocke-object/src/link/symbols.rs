//! The output's symbol tables, their hash tables, and the dynamic section that points at them.

use object::elf::{self, Sym64};
use object::read::elf::Sym;
use object::{LittleEndian as LE, U16, U32, U64, bytes_of};

use super::layout::{Layout, Output, Role, Strings};
use crate::Error;
use crate::elf::{Symbol, Symbols, symbol_name};

const SYMBOL_BYTES: usize = size_of::<Symbol>();
const DYNAMIC_ENTRIES: usize = 7;

/// The defined symbols of the input, split as the output needs them.
pub(super) struct Tables<'a> {
    /// What the loader sees, in the bucket order that `.gnu.hash` requires.
    exported: Vec<Entry<'a>>,
    exported_names: Strings,
    /// What debuggers and disassemblers see, locals first.
    all: Vec<Entry<'a>>,
    all_names: Strings,
}

struct Entry<'a> {
    symbol: &'a Symbol,
    name: &'a [u8],
    name_offset: u32,
}

impl<'a> Tables<'a> {
    pub fn new(symbols: &Symbols<'a>) -> Result<Self, Error> {
        let mut tables = Self {
            exported: vec![],
            exported_names: Strings::new(),
            all: vec![],
            all_names: Strings::new(),
        };
        for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined(LE)) {
            let name = symbol_name(symbols, symbol)?.as_bytes();
            if is_exported(symbol) {
                tables.exported.push(Entry {
                    symbol,
                    name,
                    name_offset: tables.exported_names.add(name),
                });
            }
            if symbol.st_type() != elf::STT_SECTION {
                tables.all.push(Entry {
                    symbol,
                    name,
                    name_offset: tables.all_names.add(name),
                });
            }
        }
        let buckets = gnu_buckets(tables.exported.len());
        tables
            .exported
            .sort_by_key(|entry| elf::gnu_hash(entry.name) % buckets);
        tables.all.sort_by_key(|entry| is_exported(entry.symbol));
        Ok(tables)
    }

    /// Adds the tables to `layout`. Those that hold addresses are blank until [`Tables::fill`].
    pub fn reserve(&self, layout: &mut Layout) {
        use Role::{DynStr, DynSym, Dynamic, GnuHash, Hash, StrTab, SymTab};
        let blank = |entries: &[Entry]| vec![0; (entries.len() + 1) * SYMBOL_BYTES];
        let locals = 1 + self
            .all
            .iter()
            .filter(|entry| !is_exported(entry.symbol))
            .count() as u32;
        let (read, write) = (elf::SHF_ALLOC, elf::SHF_ALLOC | elf::SHF_WRITE);
        layout.sections.extend([
            Output::new(
                DynSym,
                b".dynsym",
                elf::SHT_DYNSYM,
                read,
                8,
                blank(&self.exported),
            )
            .table(DynStr, SYMBOL_BYTES, 1),
            Output::new(
                GnuHash,
                b".gnu.hash",
                elf::SHT_GNU_HASH,
                read,
                8,
                self.gnu_hash(),
            )
            .table(DynSym, 0, 0),
            Output::new(Hash, b".hash", elf::SHT_HASH, read, 4, self.sysv_hash())
                .table(DynSym, 4, 0),
            Output::new(
                DynStr,
                b".dynstr",
                elf::SHT_STRTAB,
                read,
                1,
                self.exported_names.0.clone(),
            ),
            Output::new(
                Dynamic,
                b".dynamic",
                elf::SHT_DYNAMIC,
                write,
                8,
                vec![0; DYNAMIC_ENTRIES * 16],
            )
            .table(DynStr, 16, 0),
            Output::new(SymTab, b".symtab", elf::SHT_SYMTAB, 0, 8, blank(&self.all)).table(
                StrTab,
                SYMBOL_BYTES,
                locals,
            ),
            Output::new(
                StrTab,
                b".strtab",
                elf::SHT_STRTAB,
                0,
                1,
                self.all_names.0.clone(),
            ),
        ]);
    }

    pub fn fill(&self, layout: &mut Layout) {
        for (role, entries) in [(Role::DynSym, &self.exported), (Role::SymTab, &self.all)] {
            let mut table = vec![0; SYMBOL_BYTES];
            for entry in entries {
                table.extend(bytes_of(&entry.placed(layout)));
            }
            layout.section(role).data = table;
        }
        let entries: [(u32, u64); DYNAMIC_ENTRIES] = [
            (elf::DT_SYMTAB, layout.section(Role::DynSym).address),
            (elf::DT_SYMENT, SYMBOL_BYTES as u64),
            (elf::DT_STRTAB, layout.section(Role::DynStr).address),
            (elf::DT_STRSZ, layout.section(Role::DynStr).size),
            (elf::DT_GNU_HASH, layout.section(Role::GnuHash).address),
            (elf::DT_HASH, layout.section(Role::Hash).address),
            (elf::DT_NULL, 0),
        ];
        layout.section(Role::Dynamic).data = entries
            .iter()
            .flat_map(|&(tag, value)| [tag.into(), value])
            .flat_map(u64::to_le_bytes)
            .collect();
    }

    /// A header, a Bloom filter of 12 bits a symbol, buckets, then each symbol's hash with an end-of-chain bit.
    fn gnu_hash(&self) -> Vec<u8> {
        const SHIFT: u32 = 26;
        let hashes: Vec<u32> = self
            .exported
            .iter()
            .map(|entry| elf::gnu_hash(entry.name))
            .collect();
        let bucket_count = gnu_buckets(hashes.len());
        let words = (hashes.len() * 12 / 64 + 1).next_power_of_two();
        let mut bloom = vec![0u64; words];
        let mut buckets = vec![0; bucket_count as usize];
        let mut chains = hashes.clone();
        for (index, &hash) in hashes.iter().enumerate().rev() {
            bloom[hash as usize / 64 % words] |= 1 << (hash % 64) | 1 << ((hash >> SHIFT) % 64);
            let bucket = &mut buckets[(hash % bucket_count) as usize];
            chains[index] = hash & !1 | u32::from(*bucket == 0);
            *bucket = index as u32 + 1;
        }
        let bloom = bloom
            .into_iter()
            .flat_map(|word| [word as u32, (word >> 32) as u32]);
        let header = [bucket_count, 1, words as u32, SHIFT];
        header
            .into_iter()
            .chain(bloom)
            .chain(buckets)
            .chain(chains)
            .flat_map(u32::to_le_bytes)
            .collect()
    }

    /// Two counts, then one bucket and one chain link for each symbol.
    fn sysv_hash(&self) -> Vec<u8> {
        let count = self.exported.len() + 1;
        let (mut buckets, mut chains) = (vec![0; count], vec![0; count]);
        for (index, entry) in (1..).zip(&self.exported) {
            let bucket = &mut buckets[elf::hash(entry.name) as usize % count];
            chains[index] = std::mem::replace(bucket, index as u32);
        }
        [count as u32; 2]
            .into_iter()
            .chain(buckets)
            .chain(chains)
            .flat_map(u32::to_le_bytes)
            .collect()
    }
}

impl Entry<'_> {
    fn placed(&self, layout: &Layout) -> Symbol {
        let (section, address) = layout.locate(self.symbol).unwrap_or((elf::SHN_ABS, 0));
        let binding = if is_exported(self.symbol) {
            self.symbol.st_bind()
        } else {
            elf::STB_LOCAL
        };
        Sym64 {
            st_name: U32::new(LE, self.name_offset),
            st_info: binding << 4 | self.symbol.st_type(),
            st_shndx: U16::new(LE, section),
            st_value: U64::new(LE, address),
            ..*self.symbol
        }
    }
}

fn is_exported(symbol: &Symbol) -> bool {
    !symbol.is_local()
        && matches!(
            symbol.st_visibility(),
            elf::STV_DEFAULT | elf::STV_PROTECTED
        )
}

fn gnu_buckets(symbols: usize) -> u32 {
    (symbols as u32 / 4).max(1)
}

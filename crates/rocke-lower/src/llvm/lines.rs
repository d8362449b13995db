//! The least debug information that yields a line table.

use std::fmt::Write;

use indexmap::IndexSet;
use rocke_ir::SourceLoc;

use super::FIRST_FREE_NODE;
use super::syntax::escaped;

const VERSION: u32 = FIRST_FREE_NODE;
const UNIT: u32 = VERSION + 1;
const FUNCTION: u32 = VERSION + 2;
const FIRST_LOCATION: u32 = VERSION + 3;

#[derive(Default)]
pub(super) struct Lines {
    locations: IndexSet<SourceLoc>,
}

impl Lines {
    pub fn node(&mut self, loc: SourceLoc) -> u32 {
        FIRST_LOCATION + self.locations.insert_full(loc).0 as u32
    }

    pub fn function_attachment(&self) -> String {
        format!(" !dbg !{FUNCTION}")
    }

    pub fn module_flags(&self) -> String {
        format!(", !{VERSION}")
    }

    /// A kernel that was parsed from text has no file of its own, and gets `<name>.rir`.
    pub fn write_nodes(&self, module: &mut String, name: &str) {
        let file =
            |path: &str| format!("!DIFile(filename: \"{}\", directory: \"\")", escaped(path));
        let text = file(&format!("{name}.rir"));
        writeln!(
            module,
            "!llvm.dbg.cu = !{{!{UNIT}}}\n\
             !{VERSION} = !{{i32 2, !\"Debug Info Version\", i32 3}}\n\
             !{UNIT} = distinct !DICompileUnit(language: DW_LANG_Rust, file: {text}, isOptimized: true, \
             emissionKind: LineTablesOnly)\n\
             !{FUNCTION} = distinct !DISubprogram(name: \"{name}\", file: {text}, type: !DISubroutineType(types: !{{}}), \
             spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: !{UNIT})"
        )
        .unwrap();
        for (node, loc) in (FIRST_LOCATION..).zip(&self.locations) {
            let (line, column, file) = (
                loc.line,
                loc.column.min(u16::MAX.into()),
                loc.file.map_or(text.clone(), file),
            );
            let scope =
                format!("!DILexicalBlockFile(scope: !{FUNCTION}, file: {file}, discriminator: 0)");
            writeln!(
                module,
                "!{node} = !DILocation(line: {line}, column: {column}, scope: {scope})"
            )
            .unwrap();
        }
    }
}

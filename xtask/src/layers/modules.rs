//! Import cycles between the top-level modules of one crate.
//!
//! Each path that reaches the crate root, through `crate::` or `super::`, is an edge to the
//! top-level module that it names, or that the root re-exports the name from. Tests and doc links
//! are left out. A method call has no path, so an `impl` block in too high a layer goes unseen.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use petgraph::algo::{astar, tarjan_scc};
use petgraph::graphmap::DiGraphMap;
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, Item, ItemMod, UseTree};

/// Describes the shortest cycle in each strongly connected set of the modules under `src`.
pub fn cycles(src: &Path) -> anyhow::Result<Vec<String>> {
    let mut scan = Scan {
        folder: src.to_owned(),
        ..Scan::default()
    };
    scan.read(src.join("lib.rs"))?;

    // Each edge carries the first line that makes it.
    let mut graph = DiGraphMap::<&str, &str>::new();
    for import in &scan.imports {
        ensure!(
            import.name != "*",
            "{}: import by name, as a glob hides which modules are used",
            import.line
        );
        if let Some(to) = scan.module_of(&import.name)
            && to != import.from
            && !graph.contains_edge(&import.from, to)
        {
            graph.add_edge(&import.from, to, &import.line);
        }
    }

    let mut faults = Vec::new();
    for mut modules in tarjan_scc(&graph) {
        modules.sort_unstable();
        let Some(cycle) = shortest_cycle(&graph, &modules) else {
            continue;
        };
        let mut fault = format!(
            "the modules {} of {} import each other, as in {}",
            modules.join(", "),
            src.display(),
            cycle.join(" -> ")
        );
        for (&from, &to) in cycle.iter().zip(&cycle[1..]) {
            fault += &format!("\n    {}: {from} uses {to}", graph[(from, to)]);
        }
        faults.push(fault);
    }
    Ok(faults)
}

/// The shortest cycle through any of `modules`. It ends where it starts.
fn shortest_cycle<'a>(
    graph: &DiGraphMap<&'a str, &str>,
    modules: &[&'a str],
) -> Option<Vec<&'a str>> {
    let edges = modules.iter().flat_map(|&module| graph.edges(module));
    let cycles = edges.filter_map(|(from, to, _)| {
        let (_, way_back) = astar(graph, to, |module| module == from, |_| 1, |_| 0)?;
        Some([vec![from], way_back].concat())
    });
    cycles.min_by_key(Vec::len)
}

/// A use of one of the crate root's names.
struct Import {
    /// The top-level module that it is in.
    from: String,
    name: String,
    /// `file:line`.
    line: String,
}

#[derive(Default)]
struct Scan {
    top_level: BTreeSet<String>,
    /// For each name that the root imports, the first segment of its path.
    reexports: BTreeMap<String, String>,
    imports: Vec<Import>,
    /// The file that is being read.
    file: PathBuf,
    /// The path of the module that is being read, which is empty in the root.
    module: Vec<String>,
    /// Where the files of that module's children are.
    folder: PathBuf,
    error: Option<anyhow::Error>,
}

impl Scan {
    fn read(&mut self, file: PathBuf) -> anyhow::Result<()> {
        let failed = || format!("cannot read {}", file.display());
        let text = std::fs::read_to_string(&file).with_context(failed)?;
        let syntax = syn::parse_file(&text).with_context(failed)?;
        let outer = std::mem::replace(&mut self.file, file);
        self.visit_file(&syntax);
        self.file = outer;
        self.error.take().map_or(Ok(()), Err)
    }

    /// The top-level module behind one of the root's names, unless it is another crate's or the
    /// root's own.
    fn module_of(&self, name: &str) -> Option<&str> {
        let module = self.top_level.get(name);
        let module = module.or_else(|| self.top_level.get(self.reexports.get(name)?));
        module.map(String::as_str)
    }

    /// Records a path if it goes through the root. `line` is where its last segment stands.
    fn note(&mut self, path: &[String], line: usize) {
        let Some(from) = self.module.first() else {
            return;
        };
        let supers = path.iter().take_while(|it| *it == "super").count();
        let name = match path {
            [first, name, ..] if first == "crate" => Some(name),
            _ if supers == self.module.len() => path.get(supers),
            _ => None,
        };
        self.imports.extend(name.map(|name| Import {
            from: from.clone(),
            name: name.clone(),
            line: format!("{}:{line}", self.file.display()),
        }));
    }

    /// Records each leaf of a `use` tree, under `path`.
    fn note_tree(&mut self, tree: &UseTree, mut path: Vec<String>) {
        let (last, bound, span) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.note_tree(&step.tree, path);
            }
            UseTree::Group(group) => {
                for item in &group.items {
                    self.note_tree(item, path.clone());
                }
                return;
            }
            UseTree::Name(it) => (it.ident.to_string(), it.ident.to_string(), it.ident.span()),
            UseTree::Rename(it) => (it.ident.to_string(), it.rename.to_string(), it.ident.span()),
            UseTree::Glob(it) => ("*".to_owned(), "*".to_owned(), it.star_token.span),
        };
        path.push(last);
        let line = span.start().line;
        if !self.module.is_empty() {
            return self.note(&path, line);
        }
        if bound == "*" {
            let file = self.file.display();
            self.error = Some(anyhow::anyhow!(
                "{file}:{line}: re-export by name, as a glob hides where names come from"
            ));
        }
        let source = path.into_iter().find(|it| it != "crate" && it != "self");
        self.reexports.extend(source.map(|source| (bound, source)));
    }

    /// Records the paths among a macro's tokens, which `syn` leaves unparsed.
    fn note_tokens(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(ident) => {
                    if colons != 2 {
                        path.clear();
                    }
                    path.push(ident.to_string());
                    self.note(&path, ident.span().start().line);
                }
                TokenTree::Group(group) => self.note_tokens(group.stream()),
                _ => path.clear(),
            }
            colons = 0;
        }
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let is_cfg_test = |attribute: &Attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args::<Ident>().is_ok_and(|it| it == "test")
    };
    attributes.iter().any(is_cfg_test)
}

impl Visit<'_> for Scan {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(syn::ItemMod { attrs, .. })
            | Item::Use(syn::ItemUse { attrs, .. })
            | Item::Fn(syn::ItemFn { attrs, .. })
            | Item::Impl(syn::ItemImpl { attrs, .. })
                if is_test_only(attrs) => {}
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        let name = item.ident.to_string();
        if self.module.is_empty() {
            self.top_level.insert(name.clone());
        }
        self.folder.push(&name);
        self.module.push(name);
        if item.content.is_some() {
            visit::visit_item_mod(self, item);
        } else {
            let beside = self.folder.with_extension("rs");
            let file = match beside.exists() {
                true => beside,
                false => self.folder.join("mod.rs"),
            };
            self.error = self.read(file).err();
        }
        self.module.pop();
        self.folder.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_tree(&item.tree, Vec::new());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|it| it.ident.to_string());
        let line = path.segments[0].ident.span().start().line;
        self.note(&segments.collect::<Vec<_>>(), line);
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.note_tokens(call.tokens.clone());
    }
}

#[cfg(test)]
mod tests {
    /// The cycles in a crate of these files, with its folder left out of the text.
    fn cycles(files: &[(&str, &str)]) -> anyhow::Result<Vec<String>> {
        let shell = xshell::Shell::new()?;
        let src = shell.create_temp_dir()?;
        for (name, text) in files {
            shell.write_file(src.path().join(name), text)?;
        }
        let folder = src.path().display().to_string();
        let faults = super::cycles(src.path())?;
        Ok(faults.iter().map(|it| it.replace(&folder, "src")).collect())
    }

    const ROOT: (&str, &str) = ("lib.rs", "mod a; mod b; pub use a::{Thing as Renamed};");
    const A_USES_B: (&str, &str) = ("a.rs", "\nuse crate::{b::B};");

    #[test]
    fn a_cycle_is_found_however_its_path_is_written() {
        for text in [
            "use crate::a::Thing;",
            "use crate::Renamed;",
            "use super::super::a;",
            "fn f() -> Vec<crate::a::Thing> { todo!() }",
            "fn f() { println!(\"{}\", crate::a::name()) }",
        ] {
            let files = [ROOT, A_USES_B, ("b/mod.rs", "mod c;"), ("b/c.rs", text)];
            let expected = "the modules a, b of src import each other, as in a -> b -> a\n    \
                            src/a.rs:2: a uses b\n    src/b/c.rs:1: b uses a";
            assert_eq!(cycles(&files).unwrap(), [expected], "{text}");
        }
    }

    #[test]
    fn tests_doc_links_and_inner_names_make_no_edge() {
        let b = "/// See [`crate::a`].\nmod inner { use super::a; }\n\
                 #[cfg(test)] mod tests { use crate::a; }";
        assert!(cycles(&[ROOT, A_USES_B, ("b.rs", b)]).unwrap().is_empty());
    }

    #[test]
    fn a_glob_of_the_root_is_refused() {
        let error = cycles(&[ROOT, A_USES_B, ("b.rs", "use crate::*;")]).unwrap_err();
        assert!(error.to_string().contains("b.rs:1: import by name"));
    }
}

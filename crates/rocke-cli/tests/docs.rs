//! The commands, graphs, kernels, links and tables of the docs, as they are written there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use rocke::arch::known_arches;
use rocke::{Fusion, Graph, Sizes, Target};
use serde_json::Value;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

/// Every file under `folder` that has one of these extensions, in order.
fn files(folder: &Path, extensions: &[&str]) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files(&path, extensions));
        } else if extensions
            .iter()
            .any(|it| path.extension() == Some(it.as_ref()))
        {
            found.insert(path);
        }
    }
    found
}

fn page_paths() -> Vec<PathBuf> {
    let front = ["README.md", "CONTRIBUTING.md"].map(|name| root().join(name));
    front
        .into_iter()
        .chain(files(&root().join("docs"), &["md"]))
        .collect()
}

fn pages() -> Vec<String> {
    page_paths().iter().map(read).collect()
}

/// The parts of a page that are outside its fenced blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2)
}

/// The fenced blocks that name no language, or the shell.
fn blocks() -> Vec<String> {
    let of_page = |page: &String| {
        let fenced = page
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.split_once('\n'));
        let wanted = fenced.filter(|(language, _)| ["", "sh"].contains(language));
        wanted
            .map(|(_, text)| text.replace("\\\n", " "))
            .collect::<Vec<_>>()
    };
    pages().iter().flat_map(of_page).collect()
}

/// The words after `program`, wherever a line of a block or a span of code in the prose holds it.
fn mentions(program: &str) -> BTreeSet<Vec<String>> {
    let pages = pages();
    let blocks = blocks();
    let spans = pages
        .iter()
        .flat_map(|page| prose(page))
        .flat_map(|text| text.split('`').skip(1).step_by(2));
    let words = |line: &str| {
        let mut words = line
            .split_whitespace()
            .skip_while(|word| word.contains('=') || *word == "$");
        let own = words
            .next()
            .filter(|first| *first == program)
            .map(|_| words);
        Some(
            own?.take_while(|word| !["--", "|", "&&", "#"].contains(word))
                .map(str::to_owned)
                .collect(),
        )
    };
    blocks
        .iter()
        .flat_map(|block| block.lines())
        .chain(spans)
        .filter_map(words)
        .collect()
}

/// Runs a line of the shell on a machine without a GPU.
fn shell(folder: &Path, line: &str) -> Output {
    let tools = Path::new(env!("CARGO_BIN_EXE_rocke")).parent().unwrap();
    let path = std::env::var_os("PATH").unwrap();
    Command::new("sh")
        .args(["-c", line])
        .current_dir(folder)
        .env(
            "PATH",
            std::env::join_paths(
                [tools.to_owned()]
                    .into_iter()
                    .chain(std::env::split_paths(&path)),
            )
            .unwrap(),
        )
        .env("ROCKE_CACHE_DIR", folder.join("cache"))
        .envs([("ROCKE_HIP_LIB", "/no/hip"), ("CUDA_VISIBLE_DEVICES", "")])
        .output()
        .unwrap()
}

#[test]
fn each_command_succeeds_or_gets_as_far_as_needing_a_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let mut ran = BTreeMap::new();
    std::os::unix::fs::symlink(root().join("docs"), folder.path().join("docs")).unwrap();
    for block in blocks() {
        for line in block.lines() {
            let command = line
                .trim_start_matches("$ ")
                .replace("cargo run --release -p rocke-cli --", "rocke");
            if !command.starts_with("rocke ") {
                continue;
            }
            let output = ran
                .entry(command.clone())
                .or_insert_with(|| shell(folder.path(), &command));
            let [printed, said] =
                [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
            let lacks_gpu = ["no GPU", "is not usable"]
                .iter()
                .any(|it| said.contains(it));
            assert!(
                output.status.success() || (output.status.code() == Some(1) && lacks_gpu),
                "{line}\n{said}"
            );
            // What follows a prompt is what the command prints.
            for shown in block
                .lines()
                .skip(1)
                .filter(|it| line.starts_with('$') && it.trim() != "...")
            {
                assert!(
                    printed.contains(shown),
                    "{line}\ndoes not print\n{shown}\nbut\n{printed}"
                );
            }
        }
    }
    assert!(
        ran.values()
            .filter(|output| output.status.success())
            .count()
            > 5,
        "{ran:?}"
    );
}

#[test]
fn each_subcommand_and_flag_exists() {
    let folder = tempfile::tempdir().unwrap();
    for words in mentions("rocke") {
        let Some(name) = words
            .first()
            .filter(|name| name.chars().all(|c| c.is_ascii_lowercase()))
        else {
            continue;
        };
        let help = shell(folder.path(), &format!("rocke {name} --help"));
        let text = String::from_utf8(help.stdout).unwrap();
        let mut flags = words.iter().filter(|word| word.starts_with("--"));
        assert!(
            help.status.success() && flags.all(|flag| text.contains(flag)),
            "rocke {}",
            words.join(" ")
        );
    }
}

/// They take minutes or the network, so this only looks at what they name.
#[test]
fn each_cargo_command_names_what_the_workspace_has() {
    let mut cargo = Command::new(env!("CARGO"));
    let listed = cargo
        .args(["metadata", "--format-version=1", "--no-deps"])
        .current_dir(root())
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&listed.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let has_target = |kind: &str, name: &str| {
        let mut targets = packages
            .iter()
            .flat_map(|package| package["targets"].as_array().unwrap());
        targets.any(|target| target["name"] == name && target["kind"][0] == kind)
    };
    for words in mentions("cargo") {
        for [flag, name] in words
            .array_windows()
            .filter(|[_, name]| *name != name.to_uppercase())
        {
            let exists = match &**flag {
                "-p" | "--package" => packages.iter().any(|package| package["name"] == **name),
                "--bench" | "--test" | "--example" | "--bin" => has_target(&flag[2..], name),
                "--path" => root().join(name).exists(),
                "xtask" => {
                    let module = root().join("xtask/src").join(name.replace('-', "_"));
                    module.exists() || module.with_extension("rs").exists()
                }
                _ => true,
            };
            assert!(exists, "cargo {}", words.join(" "));
        }
    }
}

#[test]
fn each_graph_is_planned_and_each_kernel_is_valid() {
    let arch = "gfx942".parse::<Target>().unwrap().arch();
    let mut counts = [0; 2];
    let examples = fs::read_dir(root().join("docs/examples")).unwrap();
    for text in examples
        .filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok())
        .chain(blocks())
    {
        match text
            .lines()
            .find(|line| !line.starts_with('#'))
            .and_then(|line| line.split_once(' '))
        {
            Some(("graph", rest)) if rest.contains('(') => {
                let graph = Graph::parse(&text).unwrap_or_else(|error| panic!("{error}"));
                let sizes = graph.typical_sizes(&Sizes::new()).unwrap();
                assert!(
                    !graph
                        .schedule(Fusion::On)
                        .plan(&sizes, arch.into())
                        .unwrap()
                        .steps
                        .is_empty()
                );
                counts[0] += 1;
            }
            Some(("rir", _)) => {
                rocke::ir::verify(text.parse().unwrap(), arch).unwrap();
                counts[1] += 1;
            }
            _ => {}
        }
    }
    assert!(!counts.contains(&0));
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    prose(page)
        .flat_map(str::lines)
        .filter(|line| line.starts_with('#'))
        .map(|heading| {
            heading
                .trim_start_matches(['#', ' '])
                .to_lowercase()
                .replace(' ', "-")
                .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        })
        .collect()
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for path in page_paths()
        .into_iter()
        .chain([root().join("CHANGELOG.md")])
    {
        let page = read(&path);
        let links = prose(&page)
            .flat_map(|text| text.split('`').step_by(2))
            .flat_map(|text| text.split("](").skip(1))
            .filter_map(|rest| Some(rest.split_once(')')?.0))
            .filter(|link| !link.contains("://"));
        for link in links {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => path.clone(),
                _ => path.with_file_name(file),
            };
            let is_found = target.exists()
                && (anchor.is_empty() || anchors(&read(&target)).iter().any(|it| it == anchor));
            if !is_found {
                broken.push(format!("{}: {link}", path.file_name().unwrap().display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// Each `ROCKE_*` name that stands alone between two `quote`s. What `env!` reads is left out, since
/// a build script sets that and the running product never sees it.
fn variables(text: &str, quote: char) -> impl Iterator<Item = String> {
    let is_in_name = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    text.match_indices("ROCKE_").filter_map(move |(start, _)| {
        let before = text[..start].strip_suffix(quote)?;
        let (name, _) = text[start..].split_once(quote)?;
        (name.chars().all(is_in_name) && !before.ends_with("env!(")).then(|| name.to_owned())
    })
}

#[test]
fn the_table_of_variables_has_each_that_the_product_reads() {
    let listed: BTreeSet<_> = variables(&read("docs/environment.md"), '`').collect();
    let mut read_by_product = BTreeSet::new();
    for entry in fs::read_dir(root().join("crates")).unwrap() {
        let package = entry.unwrap().path();
        for path in files(&package, &["rs", "py"]) {
            if !path.starts_with(package.join("tests")) {
                read_by_product.extend(variables(&read(path), '"'));
            }
        }
    }
    assert!(read_by_product.contains("ROCKE_CACHE_DIR"));
    let missing: Vec<_> = read_by_product.difference(&listed).collect();
    assert!(missing.is_empty(), "docs/environment.md lacks {missing:?}");
}

#[test]
fn the_support_matrix_has_the_facts_of_each_architecture() {
    let page = read("docs/support.md");
    for arch in known_arches() {
        let start = format!("| `{arch}` |");
        let facts = format!(
            "{} | {} | {} |",
            arch.products().join(", "),
            arch.wave_size(),
            arch.lds_bytes() / 1024
        );
        assert!(
            page.lines()
                .any(|row| row.starts_with(&start) && row.contains(&facts)),
            "docs/support.md lacks the row {start} ... {facts}"
        );
    }
}

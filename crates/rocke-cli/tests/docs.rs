//! The commands, graphs and kernels of the README and the docs, as they are written there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use rocke::{Fusion, Graph, Sizes, Target};
use serde_json::Value;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<String> {
    let mut paths: Vec<_> = fs::read_dir(root().join("docs"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.sort();
    [root().join("README.md")]
        .iter()
        .chain(&paths)
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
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
    let (pages, blocks) = (pages(), blocks());
    let prose = pages.iter().flat_map(|page| page.split("```").step_by(2));
    let spans = prose.flat_map(|text| text.split('`').skip(1).step_by(2));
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
    let (folder, mut ran) = (tempfile::tempdir().unwrap(), BTreeMap::new());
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
    let (arch, mut counts) = ("gfx942".parse::<Target>().unwrap().arch(), [0; 2]);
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

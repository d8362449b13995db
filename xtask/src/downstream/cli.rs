//! The command line, installed both ways.

use std::path::Path;

use anyhow::ensure;
use serde_json::Value;
use xshell::{Cmd, cmd};

use super::Outside;
use super::job::{ARCH, DEVICE, ROWS};
use super::outside::Node;

pub fn from_packages(outside: &Outside) -> anyhow::Result<()> {
    let (shell, prefix, graph) = (
        &outside.shell,
        outside.fresh("from-packages")?,
        &outside.job.file,
    );
    cmd!(
        shell,
        "cargo install --quiet --debug --locked --root {prefix} rocke-cli"
    )
    .run()?;
    let rocke = prefix.join("bin/rocke");
    main_job(outside, &rocke).run()?;

    outside.without_rust(Node::Comgr, |there| {
        Ok(there(main_job(outside, &rocke)).run()?)
    })?;
    outside.without_rust(Node::SystemLlvm, |there| {
        let report: Value = there(cmd!(shell, "{rocke} doctor --json"))
            .read()?
            .parse()?;
        let llvm = &report["llvm"];
        ensure!(
            llvm["source"] == "loader",
            "this needs a system LLVM, 19 or newer, but found {llvm}"
        );
        Ok(there(main_job(outside, &rocke)).run()?)
    })?;

    let bundle = outside.fresh("bundle")?;
    cmd!(
        shell,
        "{rocke} compile {graph} --arch {ARCH} --dim M={ROWS} -o {bundle}"
    )
    .ignore_stdout()
    .run()?;
    outside.without_rust(Node::Bundle, |there| {
        let unaided = there(main_job(outside, &rocke)).ignore_status().output()?;
        ensure!(
            !unaided.status.success(),
            "the node compiles, so it cannot show that a bundle is enough"
        );
        Ok(there(main_job(outside, &rocke))
            .arg("--bundle")
            .arg(&bundle)
            .run()?)
    })
}

/// The repository is a commit of the working tree, so that this tests what is there now.
pub fn from_git(outside: &Outside) -> anyhow::Result<()> {
    let (shell, checkout) = (&outside.shell, &outside.checkout);
    let (repository, prefix) = (outside.fresh("rocke.git")?, outside.fresh("from-git")?);
    cmd!(shell, "git init --quiet --bare {repository}").run()?;
    // With one date, equal trees are one commit, which Cargo builds once.
    let identity = ["AUTHOR", "COMMITTER"].into_iter().flat_map(|role| {
        let fields = [
            ("NAME", "xtask"),
            ("EMAIL", "xtask@localhost"),
            ("DATE", "2000-01-01T00:00:00Z"),
        ];
        fields.map(|(field, value)| (format!("GIT_{role}_{field}"), value))
    });
    let git = || {
        cmd!(
            shell,
            "git -C {checkout} --git-dir {repository} --work-tree ."
        )
        .envs(identity.clone())
    };
    git().args(["add", "--all"]).run()?;
    let tree = git().arg("write-tree").read()?;
    let commit = git()
        .args(["commit-tree", "-m", "The working tree", &tree])
        .read()?;
    git().args(["update-ref", "HEAD", &commit]).run()?;

    cmd!(
        shell,
        "cargo install --quiet --debug --locked --root {prefix} --git file://{repository} rocke-cli"
    )
    .run()?;
    Ok(main_job(outside, &prefix.join("bin/rocke")).run()?)
}

fn main_job<'a>(outside: &'a Outside, rocke: &Path) -> Cmd<'a> {
    let graph = &outside.job.file;
    cmd!(
        outside.shell,
        "{rocke} run {graph} --device {DEVICE} --dim M={ROWS} --random --check"
    )
}

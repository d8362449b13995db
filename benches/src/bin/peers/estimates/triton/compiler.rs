//! Drives `peers/triton_candidates.py`.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, ensure};
use rocke::arch::Arch;
use rocke::object::CodeObject;
use serde::Deserialize;
use serde_json::json;

use super::space::Settings;
use crate::Options;

/// One Python for all the candidates of a target.
pub struct Compiler {
    arch: Arch,
    python: Child,
    answers: BufReader<ChildStdout>,
}

#[derive(Deserialize)]
struct Answer {
    path: PathBuf,
    lds_bytes: u32,
}

impl Compiler {
    pub fn start(options: &Options, arch: Arch) -> anyhow::Result<Self> {
        let mut python = Command::new(&options.python)
            .arg(options.sources.join("peers/triton_candidates.py"))
            .env("TRITON_DISABLE_LINE_INFO", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}", options.python.display()))?;
        let answers = BufReader::new(python.stdout.take().expect("it is piped"));
        Ok(Self {
            arch,
            python,
            answers,
        })
    }

    /// The code, and the LDS that its launch must ask for.
    pub fn compile(
        &mut self,
        kernel: &str,
        settings: &Settings,
    ) -> anyhow::Result<(CodeObject, u32)> {
        let request = json!({ "kernel": kernel, "arch": self.arch.name(), "settings": settings });
        let requests = self.python.stdin.as_mut().expect("it is piped");
        let stopped = "Triton stopped, for the reason above";
        writeln!(requests, "{request}").context(stopped)?;
        let mut line = String::new();
        ensure!(self.answers.read_line(&mut line)? > 0, stopped);
        let Answer { path, lds_bytes } = serde_json::from_str(&line)?;
        Ok((CodeObject::parse(std::fs::read(path)?)?, lds_bytes))
    }
}

impl Drop for Compiler {
    fn drop(&mut self) {
        // This closes its input first, which ends it.
        _ = self.python.wait();
    }
}

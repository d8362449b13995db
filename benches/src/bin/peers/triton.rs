//! Drives `peers/triton_peer.py`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::process::Command;

use rocke::arch::Arch;
use rocke::object::CodeObject;
use rocke_benches::Peer;
use serde::Deserialize;
use tempfile::TempDir;

use crate::{Options, child};

pub struct Triton<'a> {
    options: &'a Options,
    dump: TempDir,
    /// For each kernel that is in `dump`, the LDS that it asks for at its launch.
    lds_bytes: RefCell<HashMap<(Arch, &'static str), u32>>,
}

#[derive(Deserialize)]
struct Report {
    lds_bytes: u32,
    cold: Option<Time>,
}

#[derive(Deserialize)]
struct Time {
    wall_ms: f64,
}

impl<'a> Triton<'a> {
    pub fn new(options: &'a Options) -> anyhow::Result<Self> {
        Ok(Self {
            options,
            dump: tempfile::tempdir()?,
            lds_bytes: RefCell::default(),
        })
    }

    /// The script, for one kernel.
    pub fn command(&self, arch: Arch, peer: &Peer) -> Command {
        let mut command = Command::new(&self.options.python);
        command.arg(self.options.sources.join("peers/triton_peer.py"));
        command
            .args(["--arch", arch.name(), "--kernel", peer.kernel])
            .env("TRITON_DISABLE_LINE_INFO", "1");
        command
    }

    /// The median time of a compile with no cache, in a warm process.
    pub fn cold_ms(&self, arch: Arch, peer: &Peer, repeats: u32) -> anyhow::Result<f64> {
        Ok(self
            .compile(arch, peer, repeats)?
            .cold
            .expect("there was a repeat")
            .wall_ms)
    }

    /// The code, and the LDS that its launch must ask for.
    pub fn code(&self, arch: Arch, peer: &Peer) -> anyhow::Result<(CodeObject, u32)> {
        let known = self.lds_bytes.borrow().get(&(arch, peer.kernel)).copied();
        let lds_bytes = known.map_or_else(
            || self.compile(arch, peer, 0).map(|report| report.lds_bytes),
            Ok,
        )?;
        let bytes = std::fs::read(
            self.dump
                .path()
                .join(format!("{arch}/{}.hsaco", peer.kernel)),
        )?;
        Ok((CodeObject::parse(bytes)?, lds_bytes))
    }

    fn compile(&self, arch: Arch, peer: &Peer, repeats: u32) -> anyhow::Result<Report> {
        let mut command = self.command(arch, peer);
        command
            .args(["--repeats", &repeats.to_string(), "--dump"])
            .arg(self.dump.path());
        let report: Report = serde_json::from_slice(&child::output(&mut command)?.stdout)?;
        self.lds_bytes
            .borrow_mut()
            .insert((arch, peer.kernel), report.lds_bytes);
        Ok(report)
    }
}

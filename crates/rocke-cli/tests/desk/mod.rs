//! Running the command line.

use std::path::PathBuf;
use std::process::{Command, Output};

use rocke::HostTensor;
use rocke::files::{TensorFiles, read_tensor};
use tempfile::TempDir;

/// A directory to run commands in, with a cache of its own.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn save(&self, name: &str, tensor: &HostTensor) {
        let mut files = TensorFiles::default();
        files.reserve(&self.path(name), "t").unwrap();
        files.write(|_| tensor).unwrap();
    }

    pub fn values(&self, name: &str) -> Vec<f64> {
        read_tensor(&self.path(name), None)
            .unwrap()
            .values()
            .collect()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rocke"));
        command
            .args(line.split_whitespace())
            .current_dir(&self.0)
            .env("ROCKE_CACHE_DIR", self.path("cache"));
        command
    }

    #[track_caller]
    pub fn succeeds(&self, line: &str) -> String {
        let Output {
            status,
            stdout,
            stderr,
        } = self.command(line).output().unwrap();
        assert!(
            status.success(),
            "rocke {line}\n{}",
            String::from_utf8_lossy(&stderr)
        );
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, expected: &str) {
        let output = self.command(line).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && said.contains(expected),
            "rocke {line}\n{said}"
        );
        assert!(
            !self.path("y.npy").exists(),
            "rocke {line} wrote its output"
        );
    }
}

//! The PTX back end against NVIDIA's own assembler. The numeric suite checks what the code computes.

mod ops;

use std::process::Command;

/// Assembles one module with the `ptxas` on the path, and gives its resource report. `None` means that there is none.
fn assemble(ptx: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernel.ptx"), ptx).unwrap();
    let run = Command::new("ptxas").args(["-v", "-arch=sm_90", "kernel.ptx"]).current_dir(&folder).output();
    let output = run.inspect_err(|error| eprintln!("skipped: ptxas cannot be run: {error}")).ok()?;
    let report = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{report}\n{ptx}");
    Some(report)
}

//! Long work shows its progress on a terminal.

#[allow(dead_code, reason = "each test binary uses a part")]
mod desk;

use std::fs::{self, File};
use std::io::Read;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use desk::Desk;

#[test]
fn a_long_emulation_shows_a_bar() {
    let desk = Desk::new();
    fs::write(
        desk.path("g.graph"),
        "graph g(a: f16[4096, 1]) { return a.expand(4096, 65536) @ a.expand(4096, 65536).T }",
    )
    .unwrap();
    // A new pseudo-terminal echoes what is written to it, so one end serves for both writing and
    // reading.
    let mut terminal = File::options()
        .read(true)
        .write(true)
        .open("/dev/ptmx")
        .unwrap();
    let mut command = desk.command("run g.graph --device emu:gfx942 --random");
    let mut child = command
        .env("TERM", "xterm")
        .stderr(terminal.try_clone().unwrap())
        .spawn()
        .unwrap();

    let (sender, seen) = mpsc::channel();
    thread::spawn(move || {
        let mut shown = Vec::new();
        let mut chunk = [0; 4096];
        while !String::from_utf8_lossy(&shown).contains("emulating gemm") {
            let length = terminal.read(&mut chunk).unwrap();
            shown.extend(&chunk[..length]);
        }
        sender.send(())
    });
    let outcome = seen.recv_timeout(Duration::from_secs(300));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(outcome.is_ok(), "no bar was shown");
}

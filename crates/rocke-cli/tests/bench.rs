//! `rocke bench`, on a HIP library that ignores launches. Its clock is the host's, so this looks at
//! no time.

#[allow(dead_code, reason = "it serves several tests")]
mod desk;

use desk::Desk;
use rocke_fake_hip::{Config, FakeHip};
use serde_json::Value;

const FILL: &str = "rir 1
kernel fill(%out: ptr(i32) write, %value: i32) block(1) {
    store[4, cached] %out, %value
}";

#[test]
fn a_graph_a_family_and_a_kernel_are_timed() {
    let desk = Desk::new();
    let hip = FakeHip::install(&Config {
        ignores_launches: true,
        ..Config::with(&["gfx942"])
    });
    std::fs::write(desk.path("g.graph"), "graph g(x: f32[M]) { return 2 * x }").unwrap();
    std::fs::write(desk.path("fill.rir"), FILL).unwrap();
    // A name, the arguments, and the operations for each byte moved.
    for (name, line, intensity) in [
        ("g", "g.graph --dim M=8 --no-check", 0.0),
        ("gemm", "gemm --set m=48,n=48,k=48", 16.0),
        ("fill", "fill.rir --grid 1 out:y.npy:i32:1 i32:7", 0.0),
    ] {
        let output = desk
            .command(&format!("bench --json {line}"))
            .env("ROCKE_HIP_LIB", hip.path())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let [tflops, gb_s] = ["tflops", "gb_s"].map(|key| report[key].as_f64().unwrap());
        assert!(
            report["name"] == name && report["launches"] == 1 && report["checked"] == false,
            "{report}"
        );
        assert_eq!((1e3 * tflops / gb_s).round(), intensity, "{report}");
    }
    desk.fails("bench fill.rir", 1, "takes `--grid`");
    desk.fails("bench fill.rir --input a=a.npy", 1, "is for a graph");
}

#[test]
fn results_that_the_check_cannot_judge_are_not_timed() {
    let desk = Desk::new();
    let hip = FakeHip::install(&Config::with(&["gfx942"]));
    // Rounding the product alone moves the angle by many turns.
    std::fs::write(
        desk.path("g.graph"),
        "graph g(x: f32[64]) { return sin(x * 1.1e12) }",
    )
    .unwrap();
    let output = desk
        .command("bench g.graph")
        .env("ROCKE_HIP_LIB", hip.path())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success()
            && said.contains("nothing was timed")
            && said.contains("inconclusive"),
        "{said}"
    );
}

//! `rocke selftest`.

use std::process::Command;

use rocke_fake_hip::{Config, FakeHip};
use serde_json::Value;

/// The exit status and standard output of a selftest on a HIP library with this configuration.
fn selftest(config: &Config, args: &[&str]) -> (Option<i32>, String) {
    let hip = FakeHip::install(config);
    let mut command = Command::new(env!("CARGO_BIN_EXE_rocke"));
    let output = command
        .arg("selftest")
        .args(args)
        .env("ROCKE_HIP_LIB", hip.path())
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[test]
fn every_check_passes_through_hip() {
    let (status, report) = selftest(&Config::with(&["gfx942:sramecc+:xnack-"]), &["--no-timing"]);
    assert_eq!(status, Some(0), "{report}");
    for expected in [
        "gfx942:sramecc+:xnack-",
        "HIP 6.3",
        "ok      atom/mfma_32x32x8_bf16",
        "ok      gemm/f16",
    ] {
        assert!(report.contains(expected), "{report}");
    }
}

#[test]
fn gfx950_has_its_scaled_atoms_checked_alone_and_in_products() {
    let config = Config::with(&["gfx950:sramecc+:xnack-"]);
    for (only, count) in [("atom/mfma_scale", 6), ("gemm/f8e4m3", 2), ("gemm/mx", 2)] {
        let (status, report) = selftest(&config, &["--only", only]);
        assert!(
            status == Some(0) && report.contains(&format!("{count} of {count} checks passed")),
            "{report}"
        );
    }
}

#[test]
fn a_gpu_that_does_no_work_fails_each_check_in_turn() {
    let idle = Config {
        ignores_launches: true,
        ..Config::with(&["gfx1201"])
    };
    let (status, report) = selftest(&idle, &["--only", "f16", "--json"]);
    assert_eq!(status, Some(1));
    let report: Value = serde_json::from_str(&report).unwrap();
    let checks = report["checks"].as_array().unwrap();
    assert!(
        checks.len() > 5 && checks.iter().all(|check| check["passed"] == false),
        "{report:#}"
    );
    assert!(
        checks[0]["failure"].as_str().unwrap().contains("in lane 0"),
        "{report:#}"
    );
}

/// A GPU that is timed at once, by the host's clock.
fn idle(arch: &str) -> Config {
    Config {
        ignores_launches: true,
        ..Config::with(&[arch])
    }
}

#[test]
fn measured_times_are_shown_beside_estimated_ones() {
    let (status, report) = selftest(&idle("gfx942"), &["--only", "timing/", "--json"]);
    assert_eq!(status, Some(0), "{report}");
    let timing = serde_json::from_str::<Value>(&report).unwrap()["timing"].take();
    let kernels = timing["kernels"].as_array().unwrap();
    let has_times =
        |it: &Value| it["measured_us"].is_number() && it["estimated_us"].as_f64() > Some(0.0);
    assert!(
        kernels.len() == 4 && kernels.iter().all(has_times),
        "{timing:#}"
    );

    let (_, report) = selftest(&idle("gfx1201"), &["--only", "timing/launch"]);
    for expected in [
        "measured us",
        "estimated us",
        "32 compute units, not a measurement",
    ] {
        assert!(report.contains(expected), "{report}");
    }
}

#[test]
fn times_that_cannot_be_compared_fail_nothing() {
    let cramped = Config {
        max_allocation: 1 << 20,
        ..idle("gfx942")
    };
    for (config, why) in [
        (idle("gfx90a"), "no timing model of gfx90a"),
        (cramped, "out of memory"),
    ] {
        let (status, report) = selftest(&config, &["--only", "timing/"]);
        assert!(status == Some(0) && report.contains(why), "{report}");
    }
}

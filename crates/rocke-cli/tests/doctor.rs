//! `rocke doctor`.

use std::path::Path;
use std::process::{Command, Output};

use rocke_fake_hip::{Config, FakeHip};
use serde_json::Value;

fn doctor(variables: &[(&str, &Path)], arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rocke"));
    command
        .arg("doctor")
        .args(arguments)
        .env("CUDA_VISIBLE_DEVICES", "");
    command.envs(variables.iter().copied()).output().unwrap()
}

fn json(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn it_reports_the_library_the_devices_and_each_architectures_compiler() {
    let hip = FakeHip::install(&Config::with(&["gfx1036", "gfx942:sramecc+:xnack-"]));
    std::fs::create_dir(hip.root().join(".info")).unwrap();
    std::fs::write(hip.root().join(".info/version"), "7.2.0\n").unwrap();
    let variables = [
        ("ROCKE_HIP_LIB", "".as_ref()),
        ("ROCM_PATH", "/stale".as_ref()),
        ("ROCM_HOME", hip.root()),
    ];

    let report = json(&doctor(&variables, &["--json"]));
    assert_eq!(report["hip"]["path"].as_str(), hip.path().to_str());
    assert_eq!(
        [&report["hip"]["source"], &report["hip"]["rocm_release"]],
        ["rocm_path", "7.2"]
    );
    assert!(
        report["hip"]["tried"]
            .to_string()
            .contains("ROCM_PATH=/stale"),
        "{report:#}"
    );
    assert_eq!(report["devices"][1]["arch"], "gfx942:sramecc+:xnack-");
    assert!(report["compiler"]["gfx942"]["name"].is_string());

    let text = String::from_utf8(doctor(&variables, &[]).stdout).unwrap();
    for line in [
        "ROCM_PATH=/stale: no such directory",
        "hip:0 is `gfx1036`",
        "rocke selftest --device hip:1",
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn it_reports_even_when_nothing_is_found() {
    let variables = ["ROCKE_COMGR_LIB", "ROCKE_HIP_LIB", "ROCKE_LLVM_LIB"]
        .map(|name| (name, Path::new("/gone.so")));
    let output = doctor(&variables, &["--json"]);
    assert!(output.status.success());
    let report = json(&output);
    for library in ["comgr", "hip", "llvm"] {
        assert!(
            ["path", "source", "rocm_release"]
                .iter()
                .all(|key| report[library].get(key) == Some(&Value::Null))
        );
        assert_eq!(report[library]["tried"][0]["place"], "/gone.so");
    }
    assert!(
        report["compiler"]["gfx942"].is_null() && report["devices"].as_array().unwrap().is_empty()
    );
}

#[test]
fn a_mistyped_setting_fails_after_the_report() {
    let output = doctor(&[("ROCKE_LLVM_FLAVOR", "llvm2".as_ref())], &["--json"]);
    assert_eq!(output.status.code(), Some(1));
    assert!(json(&output)["hip"].is_object());
    assert!(String::from_utf8_lossy(&output.stderr).contains("ROCKE_LLVM_FLAVOR is `llvm2`"));
}

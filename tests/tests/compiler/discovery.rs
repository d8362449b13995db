//! The search order, on real directory trees.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rocke_arch::Flavor;
use rocke_runtime::{Candidate, Compiler, Discovery, Environment, Library, Release, Source};

use crate::support::Machine;

const SDK: &str = "venv/lib/python3.12/site-packages/_rocm_sdk_core/lib";

/// Puts both libraries in `dir`, under their sonames only.
fn install(machine: &Machine, dir: &str) -> PathBuf {
    machine.write(&format!("{dir}/libamd_comgr.so.3"), "");
    machine.write(&format!("{dir}/libamdhip64.so.7"), "")
}

/// Everything that a search offers when nothing loads.
fn offered(environment: &Environment, library: Library) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    Discovery::new(environment.clone()).search(library, |candidate| {
        candidates.push(candidate.clone());
        Err::<(), _>("refused")
    });
    candidates
}

fn paths(environment: &Environment, library: Library) -> Vec<PathBuf> {
    offered(environment, library)
        .into_iter()
        .map(|candidate| candidate.path)
        .collect()
}

fn first(environment: &Environment, library: Library) -> Candidate {
    let search =
        Discovery::new(environment.clone()).search(library, |candidate| candidate.path.metadata());
    search.into_result().unwrap().0
}

fn failure(environment: &Environment) -> String {
    let search = Discovery::new(environment.clone())
        .search(Library::Hip, |candidate| candidate.path.metadata());
    search.into_result().unwrap_err().to_string()
}

#[test]
fn places_are_tried_in_the_documented_order() {
    let machine = Machine::new();
    let expected = [
        ("rocm path/lib", Source::RocmPath),
        ("rocm home/core-7.13/lib", Source::RocmPath),
        (SDK, Source::RocmSdk),
        ("elsewhere/_rocm_sdk_core/lib", Source::RocmSdk),
        ("elsewhere/_rocm_sdk_devel/lib", Source::RocmSdk),
        ("opt/rocm/core-10.0/lib", Source::Opt),
        ("opt/rocm/core-7.13/lib", Source::Opt),
        ("opt/rocm/core-7.9/lib", Source::Opt),
        ("opt/rocm-7.10.0/lib", Source::Opt),
        ("opt/rocm-7.2.1/lib", Source::Opt),
        ("opt/rocm-7.2.0/lib", Source::Opt),
        ("library path", Source::Loader),
        ("cached", Source::Loader),
        ("usr/lib", Source::Loader),
    ];
    let expected = expected.map(|(dir, source)| Candidate {
        path: install(&machine, dir),
        source,
    });
    symlink("core-10.0", machine.path("opt/rocm/core")).unwrap();
    symlink("core/lib", machine.path("opt/rocm/lib")).unwrap();
    machine.write(
        "etc/ld.so.cache",
        "glibc-ld.so.cache1.1\0\0libamdhip64.so.7\0/cached/libamdhip64.so.7\0",
    );
    machine.script(
        "bin/rocm-sdk",
        r#"echo "Unpacking..."; echo "$FAKE_DIR/elsewhere/_rocm_sdk_devel""#,
    );
    let environment = machine
        .environment()
        .with_var("ROCM_PATH", machine.path("rocm path/"))
        .with_var("ROCM_HOME", machine.path("rocm home"))
        .with_var("VIRTUAL_ENV", machine.path("venv"))
        .with_var("PATH", machine.path("bin"))
        .with_var("LD_LIBRARY_PATH", machine.path("library path"));

    assert_eq!(offered(&environment, Library::Hip), expected);
    let comgr = expected
        .iter()
        .map(|hip| hip.path.with_file_name("libamd_comgr.so.3"));
    assert_eq!(
        paths(&environment, Library::Comgr),
        Vec::from_iter(comgr.filter(|path| !path.starts_with(machine.path("cached"))))
    );
}

#[test]
fn an_explicit_choice_is_final() {
    let machine = Machine::new();
    let installed = install(&machine, "opt/rocm/lib");
    let environment = machine
        .environment()
        .with_var("ROCKE_HIP_LIB", machine.path("gone.so"));
    assert_eq!(paths(&environment, Library::Hip), [machine.path("gone.so")]);
    assert!(failure(&environment).contains("ROCKE_HIP_LIB is final"));
    assert_eq!(
        first(&environment.with_var("ROCKE_HIP_LIB", ""), Library::Hip).path,
        installed
    );
}

#[test]
fn the_hip_that_torch_loaded_is_the_only_one_offered_and_brings_its_comgr() {
    let machine = Machine::new();
    install(&machine, "rocm/lib");
    let [hip, comgr, stub] = ["libamdhip64.so", "libamd_comgr.so", "libamd_comgr_stub.so"]
        .map(|name| machine.write(&format!("torch/lib/{name}"), ""));
    let environment = machine
        .environment()
        .with_var("ROCM_PATH", machine.path("rocm"))
        .with_mapped([stub, hip.clone()]);
    assert_eq!(
        offered(&environment, Library::Hip),
        [Candidate {
            path: hip,
            source: Source::Mapped
        }]
    );
    assert_eq!(first(&environment, Library::Comgr).path, comgr);
}

#[test]
fn a_soname_comes_before_the_unversioned_name_and_a_link_is_no_second_copy() {
    let machine = Machine::new();
    let [old, unversioned, new] = [".so.6", ".so", ".so.10.1.2"]
        .map(|suffix| machine.write(&format!("opt/rocm/lib/libamdhip64{suffix}"), ""));
    let soname = machine.path("opt/rocm/lib/libamdhip64.so.10");
    symlink(new, &soname).unwrap();
    assert_eq!(
        paths(&machine.environment(), Library::Hip),
        [soname, old, unversioned]
    );
}

#[test]
fn both_libraries_come_from_an_installation_that_has_both() {
    let machine = Machine::new();
    machine.write("opt/rocm-7.2.0/lib/libamd_comgr.so.3", "");
    let hip = install(&machine, "opt/rocm-7.1.0/lib");
    assert_eq!(
        first(&machine.environment(), Library::Comgr).path.parent(),
        hip.parent()
    );

    let chosen = install(&machine, "chosen/lib");
    let environment = machine.environment().with_var("ROCKE_HIP_LIB", &chosen);
    assert_eq!(
        first(&environment, Library::Comgr).path.parent(),
        chosen.parent()
    );
}

#[test]
fn an_empty_or_stale_rocm_path_falls_through_and_the_report_says_so() {
    let machine = Machine::new();
    let environment = machine
        .environment()
        .with_var("ROCM_PATH", "")
        .with_var("ROCM_HOME", "/gone");
    let report = failure(&environment);
    for line in [
        "ROCM_PATH: empty",
        "ROCM_HOME=/gone: no such directory",
        "rocm*/lib",
        "help: set ROCM_PATH",
    ] {
        assert!(report.contains(line), "{report}");
    }
    install(&machine, "opt/rocm/lib");
    assert_eq!(first(&environment, Library::Hip).source, Source::Opt);
}

#[test]
fn a_failure_lists_each_candidate_with_its_own_reason() {
    let machine = Machine::new();
    // Renaming what it needs leaves a library that lacks a dependency.
    let broken = machine.install_fake_comgr("first/lib/libamd_comgr.so.3");
    let mut bytes = fs::read(&broken).unwrap();
    let needed = bytes
        .windows(11)
        .position(|name| name == b"libgcc_s.so")
        .unwrap();
    bytes[needed..][..8].copy_from_slice(b"libgone_");
    fs::write(&broken, bytes).unwrap();
    fs::create_dir(machine.path("second")).unwrap();

    let environment = machine
        .environment()
        .with_var("ROCM_PATH", machine.path("first"))
        .with_var("ROCM_HOME", machine.path("second"));
    let report = Compiler::new(environment)
        .comgr()
        .unwrap()
        .into_result()
        .unwrap_err()
        .to_string();
    let lacks = report
        .find("first/lib/libamd_comgr.so.3: libgone_.so")
        .expect(&report);
    assert!(
        report[lacks..].contains("second: no such library"),
        "{report}"
    );
}

#[test]
fn the_sdk_is_found_without_activation_or_its_command() {
    let machine = Machine::new();
    let hip = install(&machine, SDK);
    install(&machine, "opt/rocm/lib");
    machine.script("venv/bin/rocm-sdk", r#"echo asked >> "$FAKE_DIR/calls""#);
    let environment = machine
        .environment()
        .with_var("PATH", machine.path("venv/bin"));
    assert_eq!(
        first(&environment, Library::Hip),
        Candidate {
            path: hip,
            source: Source::RocmSdk
        }
    );
    assert!(machine.calls("asked").is_empty());
}

#[test]
fn the_sdk_command_is_asked_once_and_falls_through_if_it_fails_or_hangs() {
    for (body, reason) in [
        (r#"echo "$FAKE_DIR/tmp""#, "no such library"),
        ("exit 1", "failed"),
        ("echo hello", "printed no path"),
        ("/bin/sleep 600", "no answer within"),
    ] {
        let machine = Machine::new();
        machine.script(
            "bin/rocm-sdk",
            &format!("echo asked >> \"$FAKE_DIR/calls\"\n{body}"),
        );
        let environment = machine
            .environment()
            .with_var("PATH", machine.path("bin"))
            .with_var("HOME", machine.path("home"));
        assert!(
            failure(&environment).contains(reason),
            "{}",
            failure(&environment)
        );
        install(&machine, "opt/rocm/lib");
        assert_eq!(first(&environment, Library::Hip).source, Source::Opt);
        assert_eq!(machine.calls("asked").len(), 1);
    }
}

#[test]
fn the_release_is_that_of_rocm_and_not_of_a_component() {
    for (dir, files, release) in [
        (
            "opt/rocm-7.2.0/core-7.13/lib",
            &[("opt/rocm-7.2.0/core-7.13/.info/version", "7.13.0\n")][..],
            Some("7.2"),
        ),
        (
            "opt/rocm/core-7.13/lib",
            &[("opt/rocm/.info/version", "7.2.0.1\n")],
            Some("7.2"),
        ),
        ("opt/rocm/core-10.1/lib", &[], Some("10.1")),
        (
            "opt/rocm/lib",
            &[("opt/rocm/.info/version", "6.3.3-74\r\n")],
            Some("6.3"),
        ),
        (
            SDK,
            &[(
                "venv/lib/python3.12/site-packages/rocm_sdk_core-7.14.0a1.dist-info/RECORD",
                "",
            )],
            Some("7.14"),
        ),
        ("opt/rocm/lib", &[], None),
    ] {
        let machine = Machine::new();
        install(&machine, dir);
        for (path, contents) in files {
            machine.write(path, contents);
        }
        let compiler = Compiler::new(
            machine
                .environment()
                .with_var("VIRTUAL_ENV", machine.path("venv")),
        );
        assert_eq!(
            compiler
                .rocm_release()
                .map(|release| release.to_string())
                .as_deref(),
            release,
            "{dir}"
        );
    }
}

#[test]
fn releases_map_to_flavors_by_number() {
    let flavors = [(6, 4), (7, 1), (7, 2), (7, 12), (7, 13), (10, 0)]
        .map(|(major, minor)| Release { major, minor }.flavor());
    assert_eq!(
        flavors,
        [
            Flavor::LLVM20,
            Flavor::LLVM20,
            Flavor::LLVM22,
            Flavor::LLVM22,
            Flavor::LLVM23,
            Flavor::LLVM23
        ]
    );
}

#[test]
fn llvm_comes_from_a_toolchain_and_then_from_the_system_newest_first() {
    let machine = Machine::new();
    let expected = [
        "home/.rustup/toolchains/stable/lib/libLLVM.so.22.1-rust-1.95.0-stable",
        "home/.rustup/toolchains/1.85/lib/libLLVM.so.19.1-rust-1.85.0-stable",
        "usr/lib/llvm-23/lib/libLLVM.so.23.1",
        "usr/lib/libLLVM-19.so",
    ]
    .map(|path| machine.write(path, ""));
    machine.write("usr/lib/libLLVM-15.so.1", "");
    machine.write(
        "home/.rustup/toolchains/stable/lib/libLLVM-22-rust-1.95.0-stable.so",
        "INPUT(...)",
    );
    assert_eq!(
        paths(
            &machine.environment().with_var("HOME", machine.path("home")),
            Library::Llvm
        ),
        expected
    );
}

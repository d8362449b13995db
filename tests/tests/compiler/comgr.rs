//! How comgr is driven and chosen, against a fake that records its calls.

use rocke_arch::Flavor;
use rocke_runtime::{CompileError, CompileOptions, Compiler};

use crate::support::{LLVM, Machine, compile_store, module, target};

#[test]
fn each_version_gets_its_own_enum_values() {
    for (version, actions) in [
        ("2.8", ["6 language 0", "9 language 0"]),
        ("3.0", ["4 language 0", "7 language 0"]),
        ("3.6", ["4 language 0", "7 language 0"]),
    ] {
        let machine = Machine::with_fake_comgr();
        let compiler = Compiler::new(machine.environment().with_var("FAKE_VERSION", version));
        let artifact = compile_store(&compiler, "GFX942:xnack-:sramecc+").unwrap();
        assert_eq!(artifact.compiler(), format!("comgr {version}"));
        assert_eq!(machine.calls("action "), actions);
        assert_eq!(
            machine.calls("isa ").last().unwrap(),
            "amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-"
        );
    }
}

#[test]
fn a_comgr_that_exits_on_our_options_compiles_without_them() {
    for (variable, is_given) in [("FAKE_NOTHING", true), ("FAKE_NO_OPTIONS", false)] {
        let machine = Machine::with_fake_comgr();
        // The second compiler goes by what the first has left on disk.
        for _ in 0..2 {
            compile_store(
                &Compiler::new(machine.with_cache().with_var(variable, "1")),
                "gfx942",
            )
            .unwrap();
        }
        let compiles = machine.calls("options -O3");
        assert_eq!(compiles.len(), 2);
        assert!(
            compiles
                .iter()
                .all(|options| options.contains("-mllvm -disable-lsr") == is_given)
        );
    }
}

#[test]
fn an_accident_during_the_first_probe_is_not_remembered_as_a_refusal() {
    for accident in ["kill", "kill twice", "exit", "error"] {
        let machine = Machine::with_fake_comgr();
        machine.write("on-probe", accident);
        let first = compile_store(&Compiler::new(machine.with_cache()), "gfx942");
        assert_eq!(first.is_err(), accident == "kill twice", "{accident}");
        assert!(!machine.path("on-probe").exists());

        compile_store(&Compiler::new(machine.with_cache()), "gfx942").unwrap();
        let compiles = machine.calls("options -O3");
        assert!(
            compiles
                .iter()
                .all(|options| options.contains("-disable-lsr")),
            "{accident}: {compiles:?}"
        );
    }
}

#[test]
fn older_and_unknown_versions_are_refused_by_name() {
    for version in ["2.4", "2.6", "2.9", "4.0"] {
        let machine = Machine::with_fake_comgr();
        let compiler = Compiler::new(machine.environment().with_var("FAKE_VERSION", version));
        let error = compile_store(&compiler, "gfx942").unwrap_err().to_string();
        assert!(
            error.contains(&format!(
                "it is comgr {version}; rocKE works with comgr 2.8 and 3.x"
            )),
            "{error}"
        );
        assert!(machine.calls("action").is_empty());
    }
}

#[test]
fn every_error_carries_the_log_and_the_output_is_checked() {
    let machine = Machine::with_fake_comgr();
    let compiler = Compiler::new(machine.environment());
    let fails = |name, id, cause| {
        let error = compiler
            .compile(&module(&Flavor::LLVM20, name, "", ""), target(id))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(cause) && error.contains("the fake's log"),
            "{error}"
        );
    };
    machine.write("on-compile", "error");
    fails("store", "gfx942", "amd_comgr_do_action returned 1");
    fails("other", "gfx942", "`other` is missing");
    fails("\"an(other\"", "gfx942", "`an(other` is missing");
    fails("store", "gfx90a", "it is for gfx942");
    machine.write("object", "junk");
    fails("store", "gfx942", "not an ELF file");
}

#[test]
fn llvm_serves_what_comgr_does_not_know_unless_one_is_forced() {
    let machine = Machine::with_fake_comgr();
    let environment = machine.environment().with_var(
        "ROCKE_LLVM_LIB",
        LLVM.backend(target("gfx950")).unwrap().path(),
    );
    let made_by = |forced, id| {
        let compiler = Compiler::new(environment.clone().with_var("ROCKE_COMPILER", forced));
        compile_store(&compiler, id).map_or_else(
            |error| error.to_string(),
            |artifact| artifact.compiler().into(),
        )
    };
    assert_eq!(made_by("", "gfx942"), "comgr 3.0");
    assert!(made_by("", "gfx950").starts_with("LLVM "));
    assert!(made_by(" LLVM\n", "gfx942").starts_with("LLVM "));
    assert!(
        made_by("comgr", "gfx950").starts_with("no compiler for gfx950 is available\ncomgr 3.0 ")
    );
    assert_eq!(
        made_by("clang", "gfx942"),
        "ROCKE_COMPILER is `clang`, but must be comgr or llvm"
    );

    let chosen = Compiler::new(environment.with_var("ROCKE_COMGR_LIB", machine.path("gone.so")));
    assert!(matches!(
        compile_store(&chosen, "gfx942"),
        Err(CompileError::Unusable { .. })
    ));
}

#[test]
fn the_flavor_comes_from_the_caller_the_variable_the_compiler_and_the_release() {
    let machine = Machine::with_fake_comgr();
    let flavor = |flavor, variables: &[(&str, &str)]| {
        let environment = variables
            .iter()
            .fold(machine.environment(), |all, (name, value)| {
                all.with_var(name, value)
            });
        Compiler::with_options(
            environment,
            CompileOptions {
                flavor,
                ..Default::default()
            },
        )
        .flavor(target("gfx942"))
    };
    let silent = ("FAKE_NO_PROBE", "1");
    assert!(
        flavor(None, &[silent])
            .unwrap_err()
            .to_string()
            .contains("set ROCKE_LLVM_FLAVOR")
    );
    machine.write("opt/rocm/.info/version", "7.2.0\n");
    assert_eq!(flavor(None, &[silent]).unwrap(), Flavor::LLVM22);
    assert_eq!(
        flavor(None, &[]).unwrap(),
        Flavor {
            data_layout: "e-fake".into(),
            buffer_size_bits: 64
        }
    );
    assert_eq!(
        flavor(None, &[("ROCKE_LLVM_FLAVOR", "llvm23")]).unwrap(),
        Flavor::LLVM23
    );
    assert_eq!(
        flavor(Some(Flavor::LLVM20), &[("ROCKE_LLVM_FLAVOR", "llvm23")]).unwrap(),
        Flavor::LLVM20
    );
    let typo = flavor(None, &[("ROCKE_LLVM_FLAVOR", "lvm22")])
        .unwrap_err()
        .to_string();
    assert_eq!(
        typo,
        "ROCKE_LLVM_FLAVOR is `lvm22`, but must be one of llvm20, llvm22, llvm23"
    );
}

#[test]
fn the_sdk_worker_resolves_inside_the_sdk_with_comgrs_cache_off() {
    let machine = Machine::new();
    let root = machine.path("venv/lib/python3.12/site-packages/_rocm_sdk_core");
    machine.install_fake_comgr(root.join("lib/libamd_comgr.so.3").to_str().unwrap());
    let environment = machine
        .environment()
        .with_var("VIRTUAL_ENV", machine.path("venv"))
        .with_var("ROCM_PATH", "/stale")
        .with_var("LD_LIBRARY_PATH", "/stale/lib")
        .with_var("AMD_COMGR_CACHE", "1");
    compile_store(&Compiler::new(environment), "gfx942").unwrap();
    assert_eq!(machine.calls("ROCM_PATH="), [root.to_str().unwrap()]);
    assert!(machine.calls("LD_LIBRARY_PATH=")[0].starts_with(root.join("lib").to_str().unwrap()));
    assert_eq!(machine.calls("AMD_COMGR_CACHE="), ["0"]);
}

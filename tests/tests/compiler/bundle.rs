//! Code that is compiled ahead of time.

use std::{fs, thread};

use rocke_runtime::{Bundle, BundleError};

use crate::support::{LLVM, Machine, compile_store, store_kernel, target};

#[test]
fn a_bundle_holds_several_architectures_and_gives_each_device_its_own() {
    let machine = Machine::new();
    let generic = store_kernel(&LLVM.flavor(target("gfx11-generic")).unwrap(), 7)
        .replace("i32 500", "i32 600");
    let mut artifacts = Vec::from(
        ["gfx90a:xnack+", "gfx942", "gfx1100"].map(|id| compile_store(&LLVM, id).unwrap()),
    );
    artifacts.push(LLVM.compile(&generic, target("gfx11-generic")).unwrap());
    thread::scope(|scope| {
        for artifact in &artifacts {
            scope.spawn(|| Bundle::write(machine.path("out"), [("k", &*artifact)]).unwrap());
        }
    });

    let bundle = Bundle::open(machine.path("out")).unwrap();
    for (device, expected) in [
        ("gfx90a:xnack+", Some(0)),
        ("gfx90a:xnack-", None),
        ("gfx942:sramecc+:xnack-", Some(1)),
        ("gfx950", None),
        ("gfx1100", Some(2)),
        ("gfx1151", Some(3)),
    ] {
        let found = bundle.get("k", target(device)).unwrap();
        let [found, expected] = [found.as_ref(), expected.map(|index| &artifacts[index])]
            .map(|it| it.map(|it| (it.code().bytes(), it.compiler())));
        assert_eq!(found, expected, "{device}");
    }
    assert!(bundle.get("other", target("gfx942")).unwrap().is_none());
}

#[test]
fn writing_again_replaces_an_entry_and_its_file() {
    let machine = Machine::new();
    let flavor = LLVM.flavor(target("gfx942")).unwrap();
    let [old, new] = [1, 2].map(|value| {
        LLVM.compile(&store_kernel(&flavor, value), target("gfx942"))
            .unwrap()
    });
    // The first was open before its file was removed.
    for bundle in
        [&old, &new].map(|code| Bundle::write(machine.path("out"), [("k", code)]).unwrap())
    {
        assert_eq!(
            bundle
                .get("k", target("gfx942"))
                .unwrap()
                .unwrap()
                .code()
                .bytes(),
            new.code().bytes()
        );
    }
    assert_eq!(machine.files("out").len(), 2);
}

#[test]
fn damage_is_named_and_never_loaded() {
    let machine = Machine::new();
    let artifact = compile_store(&LLVM, "gfx942").unwrap();
    let write = || Bundle::write(machine.path("out"), [("k", &artifact)]);
    let bundle = write().unwrap();
    let file = &bundle.entries()[0].file;
    machine.write(&format!("out/{file}"), &artifact.code().bytes()[1..]);
    assert!(
        bundle
            .get("k", target("gfx942"))
            .unwrap_err()
            .to_string()
            .contains("digest")
    );

    let manifest = fs::read_to_string(machine.path("out/manifest.json")).unwrap();
    let open = |text: &str| {
        Bundle::open(machine.write("out/manifest.json", text).parent().unwrap()).unwrap_err()
    };
    assert!(matches!(
        open(r#"{"version": 2, "shapes": 0}"#),
        BundleError::Version { found: 2, .. }
    ));
    assert!(
        open(&manifest.replace(file, "../secret"))
            .to_string()
            .contains("outside its folder")
    );

    // Another program's manifest is not ours to replace.
    assert!(matches!(
        open(r#"{"name": "my app"}"#),
        BundleError::Damaged { .. }
    ));
    assert!(write().is_err());
    assert!(
        fs::read_to_string(machine.path("out/manifest.json"))
            .unwrap()
            .contains("my app")
    );
}

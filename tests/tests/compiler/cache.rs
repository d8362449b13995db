//! What hits, what misses, and what a bad disk can do.

use std::cell::Cell;
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use rocke_runtime::{Artifact, Cache, CompileError, Compiler, Environment};

use crate::support::{LLVM, Machine, store_kernel, target};

fn get(cache: &Cache, specification: &str) -> Result<Artifact, CompileError> {
    cache.get(specification, target("gfx942"), |flavor| {
        Ok(store_kernel(flavor, 7))
    })
}

/// Whether a new process would have to build the kernel.
fn misses(environment: &Environment, specification: &str, id: &str) -> bool {
    let built = Cell::new(false);
    let emit = |flavor: &_| {
        built.set(true);
        Ok::<_, CompileError>(store_kernel(flavor, 7))
    };
    Cache::new(Compiler::new(environment.clone()))
        .get(specification, target(id), emit)
        .unwrap();
    built.get()
}

#[test]
fn a_hit_builds_nothing_and_starts_no_process() {
    let machine = Machine::with_fake_comgr();
    let built = get(&Cache::new(Compiler::new(machine.with_cache())), "k").unwrap();
    fs::remove_file(machine.path("calls")).unwrap();

    let cache = Cache::new(Compiler::new(machine.with_cache()));
    let hit = || {
        cache
            .get("k", target("gfx942"), |_| -> Result<_, CompileError> {
                panic!("it was built again")
            })
            .unwrap()
    };
    assert_eq!(
        (hit().code().bytes(), hit().compiler()),
        (built.code().bytes(), "comgr 3.0")
    );
    fs::remove_dir_all(machine.path("cache")).unwrap();
    assert_eq!(hit().code().bytes(), built.code().bytes());
    assert!(machine.calls("").is_empty());
}

#[test]
fn a_comgr_that_is_too_old_is_not_asked_again() {
    let machine = Machine::with_fake_comgr();
    let llvm = LLVM.backend(target("gfx942")).unwrap();
    let environment = machine
        .with_cache()
        .with_var("FAKE_VERSION", "2.6")
        .with_var("ROCKE_LLVM_LIB", llvm.path());
    assert!(misses(&environment, "k", "gfx942") && !misses(&environment, "k", "gfx942"));
    assert_eq!(machine.calls("load ").len(), 1);
}

#[test]
fn everything_that_changes_the_binary_changes_the_key() {
    let machine = Machine::with_fake_comgr();
    let base = machine.with_cache();
    assert!(misses(&base, "k", "gfx942"));
    assert!(misses(&base, "k2", "gfx942"));
    assert!(misses(&base, "k", "gfx942:xnack-"));
    for (name, value) in [
        ("ROCKE_LLVM_FLAVOR", "llvm20"),
        ("ROCKE_LLVM_PASSES", "instcombine"),
        ("AMD_COMGR_DRIVER_OPTIONS_APPEND", "-O1"),
    ] {
        assert!(
            misses(&base.clone().with_var(name, value), "k", "gfx942"),
            "{name}"
        );
    }
    assert!(!misses(
        &base.clone().with_var("LD_LIBRARY_PATH", "/unrelated"),
        "k",
        "GFX942"
    ));

    let upgraded = fs::File::open(machine.path("opt/rocm/lib/libamd_comgr.so.3")).unwrap();
    upgraded
        .set_modified(SystemTime::now() + Duration::from_secs(1))
        .unwrap();
    assert!(misses(&base, "k", "gfx942"));
}

#[test]
fn a_damaged_entry_is_rebuilt() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        Vec::clear,
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.push(0),
        |bytes| *bytes.last_mut().unwrap() ^= 1,
    ];
    let machine = Machine::with_fake_comgr();
    misses(&machine.with_cache(), "k", "gfx942");
    for damage in damages {
        for path in machine.files("cache/entries") {
            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        assert!(misses(&machine.with_cache(), "k", "gfx942"));
        assert!(!misses(&machine.with_cache(), "k", "gfx942"));
    }
}

#[test]
fn an_entry_under_anothers_name_is_rebuilt() {
    let machine = Machine::with_fake_comgr();
    misses(&machine.with_cache(), "a", "gfx942");
    let before = machine.files("cache/entries");
    misses(&machine.with_cache(), "b", "gfx942");
    let b = machine
        .files("cache/entries")
        .into_iter()
        .find(|path| !before.contains(path))
        .unwrap();
    let a = before
        .iter()
        .find(|path| path.metadata().unwrap().len() == b.metadata().unwrap().len())
        .unwrap();
    fs::copy(a, b).unwrap();
    assert!(misses(&machine.with_cache(), "b", "gfx942"));
}

#[test]
fn a_compiler_that_dies_publishes_nothing() {
    let machine = Machine::with_fake_comgr();
    let cache = Cache::new(Compiler::new(machine.with_cache()));
    cache.compiler().flavor(target("gfx942")).unwrap();
    let before = machine.files("cache/entries");
    machine.write("on-compile", "sigbus");
    assert!(
        matches!(get(&cache, "k"), Err(CompileError::Died { status, .. }) if status.contains("SIGBUS"))
    );
    assert_eq!(machine.files("cache/entries"), before);
    get(&cache, "k").unwrap();
}

#[test]
fn a_directory_that_takes_no_writes_does_not_fail_the_compile() {
    let machine = Machine::with_fake_comgr();
    machine.write("a file", "");
    fs::create_dir(machine.path("read-only")).unwrap();
    // Permissions do not stop root, but nobody can create a file in /proc.
    symlink("/proc", machine.path("read-only/entries")).unwrap();
    for dir in ["a file", "a file/below", "read-only"] {
        let environment = machine
            .environment()
            .with_var("ROCKE_CACHE_DIR", machine.path(dir));
        assert!(misses(&environment, "k", "gfx942") && misses(&environment, "k", "gfx942"));
    }
}

#[test]
fn the_size_is_bounded_and_only_old_entries_are_removed() {
    let machine = Machine::with_fake_comgr();
    let environment = machine.with_cache().with_var("ROCKE_CACHE_MIB", "1");
    let foreign = machine.write("cache/entries/notes.txt", "mine");
    let cache = Cache::new(Compiler::new(environment.clone()));
    for index in 0..400 {
        get(&cache, &index.to_string()).unwrap();
    }
    let bytes: u64 = machine
        .files("cache/entries")
        .iter()
        .map(|path| path.metadata().unwrap().len())
        .sum();
    assert!((1 << 18..=1 << 20).contains(&bytes), "{bytes}");
    assert!(
        foreign.exists()
            && !misses(&environment, "399", "gfx942")
            && misses(&environment, "0", "gfx942")
    );
}

#[test]
fn threads_that_want_one_kernel_build_it_once() {
    let machine = Machine::with_fake_comgr();
    let cache = Cache::in_memory(Compiler::new(machine.with_cache()));
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| get(&cache, "k").unwrap()))));
    assert_eq!(machine.calls("action 7").len(), 1);
    assert!(
        misses(&machine.with_cache(), "k", "gfx942"),
        "nothing was written"
    );
}

#[test]
fn a_batch_keeps_its_order_and_one_failure_spoils_no_other() {
    let cache = Cache::in_memory(LLVM.clone());
    let kernels = ["gfx90a", "gfx942", "gfx950", "gfx1100"].map(|id| ("k", target(id)));
    let emit = |index, flavor: &_| {
        Ok::<_, CompileError>(if index == 1 {
            "junk".into()
        } else {
            store_kernel(flavor, 7)
        })
    };
    let results = cache.get_all(&kernels, emit);
    let built: Vec<_> = results
        .iter()
        .map(|result| Some(result.as_ref().ok()?.object()?.target().processor))
        .collect();
    assert_eq!(
        built,
        [Some("gfx90a"), None, Some("gfx950"), Some("gfx1100")]
    );
}

//! A compiler cannot hurt its host.

use std::num::NonZero;
use std::time::Duration;
use std::{fs, thread};

use rocke_runtime::{Cache, CompileError, CompileOptions, Compiler};

use crate::support::{Machine, compile_store, eventually, is_running, store_kernel, target};

#[test]
fn each_fault_is_a_typed_error_and_the_next_compile_works() {
    let strike = |moment, fault, status: &str| {
        let machine = Machine::with_fake_comgr();
        let environment = machine.environment().with_var(
            "ROCKE_COMGR_LIB",
            machine.path("opt/rocm/lib/libamd_comgr.so.3"),
        );
        let timeout = status.is_empty().then_some(Duration::from_secs(3));
        let compiler = Compiler::with_options(
            environment,
            CompileOptions {
                timeout,
                memory_mib: Some(64),
                ..Default::default()
            },
        );
        machine.write(moment, fault);
        let error = compile_store(&compiler, "gfx942").unwrap_err();
        match &error {
            CompileError::TimedOut { .. } => assert!(timeout.is_some(), "{error}"),
            CompileError::Died { status: found, .. } => {
                assert!(timeout.is_none() && found.contains(status), "{error}")
            }
            _ => panic!("{fault} {moment}: {error}"),
        }
        assert!(
            error
                .to_string()
                .contains(&format!("last words before {fault}")),
            "{error}"
        );
        assert!(error.to_string().len() < 32 << 10);
        assert!(!is_running(&machine.calls("load ")[0]));
        assert!(
            machine.files("tmp").is_empty(),
            "{fault} {moment} left files behind"
        );
        compile_store(&compiler, "gfx942").unwrap();
    };
    let faults = [
        ("abort", "SIGABRT"),
        ("segfault", "SIGSEGV"),
        ("exit", "exit status: 0"),
        ("eat", "SIGABRT"),
        ("hang", ""),
        ("babble", ""),
    ];
    thread::scope(|scope| {
        for (fault, status) in faults {
            scope.spawn(move || {
                ["on-load", "on-compile"].map(|moment| strike(moment, fault, status))
            });
        }
    });
}

#[test]
fn a_discovered_comgr_that_dies_while_loading_is_reported() {
    let machine = Machine::with_fake_comgr();
    let compiler = Compiler::new(machine.environment());
    machine.write("on-load", "abort");
    let error = compile_store(&compiler, "gfx942").unwrap_err().to_string();
    assert!(error.contains("died (signal: 6"), "{error}");
    compile_store(&compiler, "gfx942").unwrap();
}

#[test]
fn workers_start_when_needed_stay_warm_and_end_with_the_compiler() {
    let machine = Machine::with_fake_comgr();
    let compiler = Compiler::new(machine.environment());
    assert!(machine.calls("load ").is_empty());
    // The thread that started a worker may end before it.
    thread::scope(|scope| drop(scope.spawn(|| compile_store(&compiler, "gfx942").unwrap())));
    compile_store(&compiler.clone(), "gfx942").unwrap();
    let [worker] = &machine.calls("load ")[..] else {
        panic!("one worker is enough")
    };
    drop(compiler);
    assert!(!is_running(worker) && machine.files("tmp").is_empty());
}

#[test]
fn an_idle_worker_that_was_killed_or_lost_its_directory_is_replaced() {
    let machine = Machine::with_fake_comgr();
    let compiler = Compiler::new(machine.environment());
    compile_store(&compiler, "gfx942").unwrap();
    let worker = machine.calls("load ").remove(0);
    // SAFETY: the process is our own child.
    unsafe { libc::kill(worker.parse().unwrap(), libc::SIGKILL) };
    let threads = || {
        fs::read_dir(format!("/proc/{worker}/task"))
            .unwrap()
            .count()
    };
    eventually("the worker died", || !is_running(&worker) && threads() == 1);
    compile_store(&compiler, "gfx942").unwrap();

    fs::remove_dir_all(&machine.files("tmp")[0]).unwrap();
    compile_store(&compiler, "gfx942").unwrap();
    assert_eq!(machine.calls("load ").len(), 3);
}

#[test]
fn a_batch_runs_on_several_workers_but_no_more_than_there_are_cores() {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let machine = Machine::with_fake_comgr();
    let cache = Cache::in_memory(Compiler::new(machine.environment()));
    if cores > 1 {
        machine.write("on-compile", "meet");
    }
    let kernels: Vec<_> = (0..4 * cores)
        .map(|index| (index.to_string(), target("gfx942")))
        .collect();
    let results = cache.get_all(&kernels, |index, flavor| {
        Ok::<_, CompileError>(store_kernel(flavor, index))
    });
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    thread::scope(|scope| {
        (0..4 * cores)
            .for_each(|_| drop(scope.spawn(|| compile_store(cache.compiler(), "gfx942").unwrap())))
    });
    assert!((cores.min(2)..=cores).contains(&machine.calls("load ").len()));
}

#[test]
fn comgr_gets_a_directory_when_the_temporary_one_is_missing() {
    let machine = Machine::with_fake_comgr();
    fs::remove_dir(machine.path("tmp")).unwrap();
    let environment = machine
        .environment()
        .with_var("TMPDIR", machine.path("gone"));
    let error = compile_store(&Compiler::new(environment.clone()), "gfx942")
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("comgr needs a writable directory"),
        "{error}"
    );

    fs::create_dir_all(machine.path("dev/shm")).unwrap();
    compile_store(&Compiler::new(environment), "gfx942").unwrap();
    assert!(machine.calls("TMPDIR=")[0].contains("dev/shm/"));
}

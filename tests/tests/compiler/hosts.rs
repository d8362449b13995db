//! What only another process can show. Each test runs itself again as a host in some unusual state.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use rocke_runtime::{Cache, CompileError, Compiler, Discovery, Environment, Library, Source};

use crate::support::{
    LLVM, Machine, build_fake, compile_store, eventually, is_running, store_kernel, target,
};

fn is_host() -> bool {
    env::var_os("FAKE_DIR").is_some()
}

/// The current test, as a process of its own with only these variables, started through `launcher`.
fn host(machine: &Machine, launcher: &[&str]) -> Command {
    let mut words = launcher
        .iter()
        .map(Into::into)
        .chain([env::current_exe().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .stdout(Stdio::null());
    command
        .env_clear()
        .env("FAKE_DIR", machine.path(""))
        .env("TMPDIR", machine.path("tmp"));
    command.env("ROCM_PATH", machine.path("opt/rocm"));
    command
}

fn succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
}

fn host_compiler() -> Compiler {
    Compiler::new(Environment::current())
}

#[test]
fn a_stuck_worker_dies_with_its_host_and_leaves_nothing() {
    if is_host() {
        return drop(compile_store(&host_compiler(), "gfx942"));
    }
    for moment in ["on-load", "on-compile"] {
        let machine = Machine::with_fake_comgr();
        machine.write(moment, "hang");
        let mut host = host(&machine, &[]).spawn().unwrap();
        eventually("the worker hung", || {
            machine
                .files("tmp")
                .iter()
                .any(|dir| dir.join("comgr-litter").exists())
        });
        host.kill().unwrap();
        host.wait().unwrap();
        eventually("the worker ended", || {
            !is_running(&machine.calls("load ")[0])
        });
        assert!(machine.files("tmp").is_empty());
    }
}

#[test]
fn a_host_with_a_c_programs_signals_survives_a_worker_that_dies_under_a_write() {
    if !is_host() {
        return succeeds(&mut host(&Machine::new(), &[]));
    }
    // SAFETY: neither disposition runs code of ours.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
    }
    // The worker runs out of memory when it learns the request's length, long before it is all written.
    let compiler = Compiler::new(
        Environment::current()
            .with_var("ROCKE_COMPILER", "llvm")
            .with_var("ROCKE_COMPILE_MIB", "64"),
    );
    let error = compiler
        .compile(&" ".repeat(80 << 20), target("gfx942"))
        .unwrap_err();
    assert!(matches!(&error, CompileError::Died { .. }), "{error}");
    assert!(error.to_string().contains("ROCKE_COMPILE_MIB"), "{error}");
    compile_store(&compiler, "gfx942").unwrap();
}

#[test]
fn a_worker_does_not_hold_its_hosts_files_open() {
    if !is_host() {
        return succeeds(&mut host(&Machine::with_fake_comgr(), &[]));
    }
    let (mut reader, writer) = UnixStream::pair().unwrap();
    reader.set_nonblocking(true).unwrap();
    // SAFETY: the descriptor is open. This makes it inheritable, as C's are by default.
    unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETFD, 0) };
    let compiler = host_compiler();
    compile_store(&compiler, "gfx942").unwrap();
    drop(writer);
    assert_eq!(reader.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_fork_gets_workers_of_its_own_and_leaves_its_parents_alone() {
    if !is_host() {
        let machine = Machine::with_fake_comgr();
        succeeds(&mut host(&machine, &[]));
        return assert_eq!(machine.calls("load ").len(), 2);
    }
    let compiler = host_compiler();
    compile_store(&compiler, "gfx942").unwrap();
    // SAFETY: the only other thread is the test harness's, which is waiting and holds no lock.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            let failed = compile_store(&compiler, "gfx942").is_err();
            drop(compiler);
            libc::_exit(failed.into());
        }
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
    compile_store(&compiler, "gfx942").unwrap();
}

#[test]
fn another_llvm_in_the_host_does_not_reach_the_compiler_and_ours_stays_out_of_the_host() {
    if !is_host() {
        let other = build_fake("other_llvm", include_str!("fakes/other_llvm.rs"));
        let machine = Machine::with_fake_comgr();
        succeeds(host(&machine, &[]).env("LD_PRELOAD", other));
        return assert_eq!(machine.calls("LD_PRELOAD="), [""]);
    }
    let compiler = host_compiler();
    assert_eq!(
        compile_store(&compiler, "gfx942").unwrap().compiler(),
        "comgr 3.0"
    );
    assert!(
        !compile_store(&compiler, "gfx950")
            .unwrap()
            .compiler()
            .contains("99")
    );
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    assert!(
        maps.contains("other_llvm") && !maps.contains("libLLVM") && !maps.contains("libamd_comgr")
    );
}

#[test]
fn a_hip_that_the_host_has_loaded_is_found_whenever_it_came() {
    if !is_host() {
        let machine = Machine::new();
        let library = fs::read(build_fake(
            "other_llvm",
            include_str!("fakes/other_llvm.rs"),
        ))
        .unwrap();
        machine.write("torch/lib/libamdhip64.so", &library);
        machine.write("opt/rocm/lib/libamdhip64.so.7", &library);
        return succeeds(&mut host(&machine, &[]));
    }
    let discovery = Discovery::new(Environment::current());
    let found = || {
        discovery
            .search(Library::Hip, |hip| hip.path.metadata())
            .into_result()
            .unwrap()
            .0
    };
    assert_eq!(found().source, Source::RocmPath);
    let torch =
        std::path::PathBuf::from(env::var_os("FAKE_DIR").unwrap()).join("torch/lib/libamdhip64.so");
    // SAFETY: the library has no constructor.
    let _loaded = unsafe { libloading::Library::new(&torch) }.unwrap();
    assert_eq!((found().source, found().path), (Source::Mapped, torch));
}

#[test]
fn a_host_that_was_started_through_a_loader_starts_its_workers_the_same_way() {
    if is_host() {
        return assert_eq!(
            compile_store(&host_compiler(), "gfx942")
                .unwrap()
                .compiler(),
            "comgr 3.0"
        );
    }
    // Only the loader's library path leads to this comgr.
    let machine = Machine::new();
    machine.install_fake_comgr("private/libamd_comgr.so.3");
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let loader = maps
        .split_whitespace()
        .find(|word| word.contains("/ld-"))
        .unwrap();
    let mut host = host(
        &machine,
        &[
            loader,
            "--library-path",
            machine.path("private").to_str().unwrap(),
        ],
    );
    succeeds(host.env("ROCKE_COMGR_LIB", "libamd_comgr.so.3"));
}

#[test]
fn llvm_needs_no_home_and_no_temporary_directory() {
    if is_host() {
        let cache = Cache::new(host_compiler());
        return drop(
            cache
                .get("k", target("gfx942"), |flavor| {
                    Ok::<_, CompileError>(store_kernel(flavor, 1))
                })
                .unwrap(),
        );
    }
    succeeds(
        host(&Machine::new(), &[])
            .env("TMPDIR", "/nonexistent")
            .env("ROCKE_COMPILER", "llvm"),
    );
}

#[test]
fn writers_that_race_and_are_killed_leave_only_whole_entries() {
    let get = |cache: &Cache, value: usize| {
        cache
            .get(&value.to_string(), target("gfx942"), |flavor| {
                Ok::<_, CompileError>(store_kernel(flavor, value))
            })
            .unwrap()
    };
    if is_host() {
        let cache = Cache::new(host_compiler());
        return (0..10_000).for_each(|value| drop(get(&cache, value)));
    }
    let machine = Machine::new();
    for entries in [5, 15, 25] {
        let writer = |_| {
            host(&machine, &[])
                .env("ROCKE_CACHE_DIR", machine.path("cache"))
                .env("ROCKE_COMPILER", "llvm")
                .spawn()
        };
        let writers = [0; 3].map(writer);
        eventually("entries were written", || {
            machine.files("cache/entries").len() >= entries
        });
        for mut writer in writers.map(Result::unwrap) {
            writer.kill().unwrap();
            writer.wait().unwrap();
        }
    }
    let environment = Environment::isolated("/").with_var("ROCKE_COMPILER", "llvm");
    let cache = Cache::new(Compiler::new(
        environment.with_var("ROCKE_CACHE_DIR", machine.path("cache")),
    ));
    let (stored, fresh) = (
        machine.files("cache/entries").len(),
        Cache::in_memory(LLVM.clone()),
    );
    for value in 0..10 {
        assert_eq!(
            get(&cache, value).code().bytes(),
            get(&fresh, value).code().bytes()
        );
    }
    assert_eq!(
        machine.files("cache/entries").len(),
        stored,
        "the entries were hits"
    );
}

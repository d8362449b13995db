//! A library with comgr's ABI, which the tests build with `rustc` and steer through the worker's environment.
//!
//! - `FAKE_DIR/calls` records what it is asked. `FAKE_DIR/object` is the result of every compile.
//! - `FAKE_DIR/on-load`, `on-probe` and `on-compile` name a fault, and are removed when it strikes.
//! - `FAKE_VERSION` is its version. `FAKE_NO_PROBE` makes it refuse OpenCL, and `FAKE_NO_OPTIONS` exit on `-mllvm`.

#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs, process, ptr, thread};

const LOG: i32 = 5;
const OPENCL: i32 = 1;
const PROBE_ANSWER: &str =
    "target datalayout = \"e-fake\"\ndeclare ptr @llvm.amdgcn.make.buffer.rsrc(ptr, i16, i64, i32)";

static LANGUAGE: Mutex<i32> = Mutex::new(0);
static OUTPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

unsafe extern "C" {
    safe fn raise(signal: i32) -> i32;
    safe fn signal(signal: i32, handler: usize) -> usize;
}

fn file(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("FAKE_DIR").unwrap()).join(name)
}

fn record(line: String) {
    let mut calls = fs::File::options()
        .create(true)
        .append(true)
        .open(file("calls"))
        .unwrap();
    calls.write_all((line + "\n").as_bytes()).unwrap();
}

/// Gives the status to return, if the process lives.
fn strike(moment: &str) -> i32 {
    let Ok(fault) = fs::read_to_string(file(moment)) else {
        return 0;
    };
    fs::remove_file(file(moment)).unwrap();
    fs::write(env::temp_dir().join("comgr-litter"), "").unwrap();
    eprintln!("last words before {fault}");
    let die = |number| {
        signal(number, 0);
        raise(number)
    };
    match &*fault {
        "abort" => process::abort(),
        "exit" => process::exit(0),
        "kill" => raise(9),
        "kill twice" => {
            fs::write(file(moment), "kill").unwrap();
            raise(9)
        }
        "sigbus" => die(7),
        "segfault" => die(11),
        "error" => 1,
        "hang" => loop {
            thread::sleep(Duration::from_secs(1));
        },
        "babble" => loop {
            eprintln!("last words before babble");
        },
        "eat" => (0..64)
            .map(|_| i32::from(std::hint::black_box(vec![1u8; 16 << 20]).leak()[0]))
            .sum(),
        // Ends only when another worker compiles meanwhile.
        "meet" => loop {
            if fs::read_to_string(file("calls"))
                .unwrap()
                .matches("action 7")
                .count()
                > 0
            {
                break 0;
            }
            thread::sleep(Duration::from_millis(5));
        },
        _ => panic!("unknown fault"),
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    record(format!("load {}", process::id()));
    for name in [
        "AMD_COMGR_CACHE",
        "ROCM_PATH",
        "LD_LIBRARY_PATH",
        "LD_PRELOAD",
        "TMPDIR",
    ] {
        record(format!("{name}={}", env::var(name).unwrap_or_default()));
    }
    strike("on-load");
}

macro_rules! exports {
    ($(fn $name:ident($($arg:tt: $ty:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $ty),*) -> i32 { $body; #[allow(unreachable_code)] 0 }
    )*};
}

// A data object's handle is its kind.
exports! {
    fn amd_comgr_get_version(major: *mut usize, minor: *mut usize) {
        let version = env::var("FAKE_VERSION").unwrap_or("3.0".into());
        let parts = version.split_once('.').unwrap();
        (*major, *minor) = (parts.0.parse().unwrap(), parts.1.parse().unwrap());
    }
    fn amd_comgr_get_isa_count(count: *mut usize) { *count = 3 }
    fn amd_comgr_get_isa_name(index: usize, name: *mut *const c_char) {
        *name = [c"amdgcn-amd-amdhsa--gfx90a", c"amdgcn-amd-amdhsa--gfx942", c"amdgcn-amd-amdhsa--gfx1201"][index].as_ptr();
    }
    fn amd_comgr_create_data(kind: i32, data: *mut u64) { *data = kind as u64 }
    fn amd_comgr_release_data(_: u64) {}
    fn amd_comgr_set_data(_: u64, _: usize, _: *const c_char) {}
    fn amd_comgr_set_data_name(_: u64, _: *const c_char) {}
    fn amd_comgr_get_data(data: u64, size: *mut usize, to: *mut u8) {
        let bytes = if data == LOG as u64 { b"the fake's log\n".to_vec() } else { OUTPUT.lock().unwrap().clone() };
        *size = bytes.len();
        if !to.is_null() {
            ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len());
        }
    }
    fn amd_comgr_create_data_set(_: *mut u64) {}
    fn amd_comgr_destroy_data_set(_: u64) {}
    fn amd_comgr_data_set_add(_: u64, _: u64) {}
    fn amd_comgr_action_data_count(_: u64, _: i32, count: *mut usize) { *count = 1 }
    fn amd_comgr_action_data_get_data(_: u64, kind: i32, _: usize, data: *mut u64) { *data = kind as u64 }
    fn amd_comgr_create_action_info(_: *mut u64) { *LANGUAGE.lock().unwrap() = 0 }
    fn amd_comgr_destroy_action_info(_: u64) {}
    fn amd_comgr_action_info_set_isa_name(_: u64, name: *const c_char) {
        record(format!("isa {}", CStr::from_ptr(name).to_string_lossy()));
    }
    fn amd_comgr_action_info_set_language(_: u64, language: i32) { *LANGUAGE.lock().unwrap() = language }
    fn amd_comgr_action_info_set_option_list(_: u64, options: *const *const c_char, count: usize) {
        let options: Vec<_> = (0..count).map(|index| CStr::from_ptr(*options.add(index)).to_string_lossy()).collect();
        if env::var("FAKE_NO_OPTIONS").is_ok() && options.contains(&"-mllvm".into()) {
            process::exit(1);
        }
        record(format!("options {}", options.join(" ")));
    }
    fn amd_comgr_action_info_set_logging(_: u64, _: bool) {}
    fn amd_comgr_do_action(action: i32, _: u64, _: u64, _: u64) {
        let language = *LANGUAGE.lock().unwrap();
        if language == OPENCL {
            *OUTPUT.lock().unwrap() = PROBE_ANSWER.into();
            return if env::var("FAKE_NO_PROBE").is_ok() { 1 } else { strike("on-probe") };
        }
        record(format!("action {action} language {language}"));
        *OUTPUT.lock().unwrap() = fs::read(file("object")).unwrap();
        return strike("on-compile");
    }
}

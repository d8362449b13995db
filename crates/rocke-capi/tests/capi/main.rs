//! The C interface, called as C would call it. `cargo xtask downstream` runs real C programs.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each test passes pointers to its own locals"
)]

mod launches;
mod refusals;

use std::ffi::{CStr, c_char};
use std::path::Path;
use std::ptr::{null, null_mut};

use rocke_capi::*;

const SCALE: &CStr = c"graph scale(x: f32[M, 2], w: f32[2]) { y = x * w\n return y }";

fn text(pointer: *const c_char) -> &'static str {
    unsafe { CStr::from_ptr(pointer) }.to_str().unwrap()
}

#[track_caller]
fn ok(status: rocke_status) {
    assert_eq!(status, rocke_status::Ok, "{}", text(rocke_last_error()));
}

#[track_caller]
fn fails(status: rocke_status, expected: rocke_status, words: &str) {
    let message = text(rocke_last_error());
    assert!(
        status == expected && message.contains(words),
        "{status:?}: {message}"
    );
}

#[track_caller]
fn made<T>(make: impl FnOnce(*mut *mut T) -> rocke_status) -> *mut T {
    let mut handle = null_mut();
    ok(make(&mut handle));
    handle
}

fn rows(value: u64) -> rocke_size {
    rocke_size {
        name: c"M".as_ptr(),
        value,
    }
}

/// [`SCALE`] with two rows, on a device.
struct Session {
    engine: *mut rocke_engine,
    source: *mut rocke_source,
    device: *mut rocke_device,
    stream: *mut rocke_stream,
    scale: *mut rocke_executable,
}

impl Session {
    fn on(name: &CStr) -> Self {
        unsafe {
            let engine = made(|out| rocke_engine_new(null(), out));
            let source = made(|out| rocke_source_graph(SCALE.as_ptr(), &rows(2), 1, out));
            let device = made(|out| rocke_device_open(name.as_ptr(), out));
            let stream = made(|out| rocke_stream_new(device, out));
            Self {
                engine,
                source,
                device,
                stream,
                scale: made(|out| rocke_load(engine, source, device, out)),
            }
        }
    }

    fn upload<T>(&self, values: &[T]) -> rocke_buffer {
        let mut buffer = rocke_buffer {
            address: null_mut(),
            bytes: 0,
        };
        unsafe {
            ok(rocke_buffer_alloc(
                self.device,
                size_of_val(values),
                &mut buffer,
            ));
            ok(rocke_stream_upload(
                self.stream,
                buffer,
                values.as_ptr().cast(),
            ));
        }
        buffer
    }

    fn download(&self, buffer: rocke_buffer) -> Vec<f32> {
        let mut values = vec![0.0; buffer.bytes / 4];
        ok(unsafe { rocke_stream_download(self.stream, values.as_mut_ptr().cast(), buffer) });
        values
    }

    /// Multiplies the columns of `x` by 10 and 100.
    fn run(&self, scale: *const rocke_executable, x: &[f32]) -> Vec<f32> {
        let (inputs, y) = (
            [self.upload(x), self.upload(&[10.0f32, 100.0])],
            self.upload(x),
        );
        ok(unsafe { rocke_launch(scale, self.stream, inputs.as_ptr(), 2, &y, 1) });
        self.download(y)
    }
}

impl Drop for Session {
    /// What a handle was made from goes first.
    fn drop(&mut self) {
        unsafe {
            ok(rocke_engine_free(self.engine));
            ok(rocke_source_free(self.source));
            ok(rocke_device_free(self.device));
            ok(rocke_stream_free(self.stream));
            ok(rocke_executable_free(self.scale));
        }
    }
}

/// Set `ROCKE_BLESS=1` to rewrite it.
#[test]
fn the_header_is_fresh() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let header = cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/lib.rs"));
    let (mut fresh, path) = (Vec::new(), root.join("include/rocke.h"));
    header.generate().unwrap().write(&mut fresh);
    if std::env::var_os("ROCKE_BLESS").is_some() {
        std::fs::write(&path, &fresh).unwrap();
    }
    assert!(
        std::fs::read(path).unwrap() == fresh,
        "include/rocke.h is stale; run this test with ROCKE_BLESS=1"
    );
}

#[test]
fn a_kernel_that_spills_says_so() {
    static HEARD: std::sync::Mutex<Vec<(String, usize)>> = std::sync::Mutex::new(Vec::new());
    unsafe extern "C" fn hear(message: *const c_char, context: *mut std::ffi::c_void) {
        HEARD
            .lock()
            .unwrap()
            .push((text(message).into(), context.addr()));
    }
    unsafe {
        fails(
            rocke_set_warning_handler(None, null_mut()),
            rocke_status::InvalidArgument,
            "`handler` is null",
        );
        ok(rocke_set_warning_handler(
            Some(hear),
            std::ptr::without_provenance_mut(7),
        ));
        let engine = made(|out| rocke_engine_new(null(), out));
        let source =
            made(|out| rocke_source_family(c"gemm".as_ptr(), &c"tile=256x256x64".as_ptr(), 1, out));
        for _ in 0..2 {
            ok(rocke_description_free(made(|out| {
                rocke_describe(engine, source, c"gfx950".as_ptr(), null(), out)
            })));
        }
        ok(rocke_source_free(source));
        ok(rocke_engine_free(engine));
    }
    let [(message, 7)] = &HEARD.lock().unwrap().clone()[..] else {
        panic!("{HEARD:?}")
    };
    assert!(
        message.starts_with("`gemm_f16_256x256x64` spills "),
        "{message}"
    );
}

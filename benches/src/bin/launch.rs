//! The host's time for one launch. It takes Criterion's arguments, and times only when given `--bench`.
//!
//! `our_share` launches into a HIP library that returns at once. With a GPU, `gpu` times a real launch beside the
//! bare driver call that it wraps.

use std::ffi::CStr;
use std::hint::black_box;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use criterion::Criterion;
use rocke::arch::{Access, Param, ParamKind, Scalar, Signature, Vendor};
use rocke::runtime::{
    Arg, Buffer, Code, Compiler, Device, Discovery, Driver, Environment, Function,
};
use rocke_fake_hip::{Config, FakeHip};
use rocke_sys::{address, cuda, hip};

/// An empty kernel with a GEMM's arguments: four buffers and four sizes.
struct Case {
    code: Code,
    function: Function,
    buffer: Buffer<f32>,
}

impl Case {
    fn new(device: &Device) -> Self {
        let list = |pointer: &str, size: &str| {
            Vec::from_iter((0..8).map(|at| format!("{}{at}", if at < 4 { pointer } else { size })))
                .join(", ")
        };
        let code = match device.arch().vendor() {
            Vendor::Amd => {
                let params = list("ptr addrspace(1) %p", "i32 %n");
                let ir = format!(
                    "target triple = \"amdgcn-amd-amdhsa\"\ndefine amdgpu_kernel void @idle({params}) {{ ret void }}"
                );
                Code::from(
                    &Compiler::new(Environment::current())
                        .compile(&ir, device.target())
                        .unwrap(),
                )
            }
            Vendor::Nvidia => {
                let params = list(".param .u64 p", ".param .u32 n");
                let header = ".version 8.0\n.target sm_90\n.address_size 64";
                Code::Ptx(format!("{header}\n.visible .entry idle({params}) {{ ret; }}\n").into())
            }
        };
        let pointer = ParamKind::Pointer {
            elem: Scalar::F32,
            access: Access::Read,
            align: 16,
        };
        let size = ParamKind::Scalar {
            ty: Scalar::I32,
            multiple_of: 16,
            bounds: Some((0, 1 << 30)),
        };
        let params = [[pointer; 4], [size; 4]]
            .concat()
            .into_iter()
            .map(|kind| Param {
                name: "a".into(),
                kind,
            });
        let signature = Signature {
            name: "idle".into(),
            params: params.collect(),
            block: [64, 1, 1],
            dynamic_lds_bytes: 0,
        };
        let function = device
            .load(code.clone())
            .unwrap()
            .function(&signature)
            .unwrap();
        Self {
            code,
            function,
            buffer: device.alloc(64).unwrap(),
        }
    }

    fn args(&self) -> [Arg<'_>; 8] {
        std::array::from_fn(|at| {
            if at < 4 {
                (&self.buffer).into()
            } else {
                black_box(4096).into()
            }
        })
    }
}

fn our_share(c: &mut Criterion) {
    let hip = FakeHip::unlisted(&Config {
        ignores_launches: true,
        ..Config::with(&["gfx942"])
    });
    let device = hip.driver().open(0).unwrap();
    if Compiler::new(Environment::current())
        .flavor(device.target())
        .is_err()
    {
        return eprintln!(
            "launch/our_share: skipped, as this machine has no compiler for AMD code"
        );
    }
    let (case, stream) = (Case::new(&device), device.stream().unwrap());
    let pipeline = device
        .record(|stream| stream.launch(&case.function, [8, 1, 1], &case.args()))
        .unwrap();
    let mut group = c.benchmark_group("launch/our_share");
    group.bench_function("8_arguments", |b| {
        b.iter(|| {
            stream
                .launch(&case.function, [8, 1, 1], &case.args())
                .unwrap()
        })
    });
    group.bench_function("pipeline", |b| b.iter(|| stream.run(&pipeline).unwrap()));
}

/// Loads `code` again behind rocKE's back, and returns a launch of it that does nothing but call the driver.
///
/// # Safety
///
/// The device that `code` was built for must be current on this thread.
unsafe fn bare_launch(code: &Code, buffer: u64) -> impl Fn() {
    let (mut module, mut function) = (0, 0);
    // SAFETY: each library is the driver that rocKE has already loaded, and so stays loaded.
    let (calls, end) = unsafe {
        match code {
            Code::Object(object) => {
                let (found, _) = Driver::search_hip(&Discovery::new(Environment::current()))
                    .found
                    .unwrap();
                let library = libloading::Library::new(found.path).unwrap();
                let find = |name: &CStr| address(&library, name);
                (hip::Api::resolve(find).unwrap().hipModuleLoadData)(
                    &mut module,
                    object.bytes().as_ptr().cast(),
                );
                (hip::Calls::resolve(find).unwrap(), hip::LAUNCH_PARAM_END)
            }
            Code::Ptx(text) => {
                let library = libloading::Library::new(cuda::LIBRARY).unwrap();
                let load = cuda::Api::resolve(|name| address(&library, name))
                    .unwrap()
                    .cuModuleLoadDataEx;
                load(
                    &mut module,
                    format!("{text}\0").as_ptr().cast(),
                    0,
                    null_mut(),
                    null_mut(),
                );
                let find = |name: &CStr| address(&library, cuda::counterpart(name.to_str().ok()?)?);
                (hip::Calls::resolve(find).unwrap(), cuda::LAUNCH_PARAM_END)
            }
        }
    };
    // SAFETY: the module was just loaded.
    let status = unsafe { (calls.hipModuleGetFunction)(&mut function, module, c"idle".as_ptr()) };
    assert_eq!(status, 0);
    move || {
        let block = [buffer, buffer, buffer, buffer, 0, 0];
        let size = size_of_val(&block);
        let mut extra = [1, block.as_ptr() as usize, 2, &raw const size as usize, end];
        // SAFETY: the block holds the kernel's eight arguments.
        let status = unsafe {
            (calls.hipModuleLaunchKernel)(
                function,
                8,
                1,
                1,
                64,
                1,
                1,
                0,
                0,
                null_mut(),
                extra.as_mut_ptr().cast(),
            )
        };
        assert_eq!(status, 0);
    }
}

fn on_a_gpu(c: &mut Criterion) {
    let device = match Device::open(None) {
        Ok(device) if device.name().to_string().ends_with(":0") => device,
        _ => return eprintln!("launch/gpu: skipped, as device 0 is not a GPU that rocKE knows"),
    };
    let (case, stream) = (Case::new(&device), device.default_stream());
    // SAFETY: device 0 is current: HIP starts so, and loading the case has made CUDA's context so.
    let bare = unsafe { bare_launch(&case.code, case.buffer.address()) };
    let ours = || {
        stream
            .launch(&case.function, [8, 1, 1], &case.args())
            .unwrap()
    };
    let mut group = c.benchmark_group("launch/gpu");
    for (name, launch) in [("bare_driver", &bare as &dyn Fn()), ("rocke", &ours)] {
        // A full queue would make this the GPU's time, so it is drained, off the clock, after each burst.
        let burst = |launches: u64| {
            let start = Instant::now();
            (0..launches).for_each(|_| launch());
            let spent = start.elapsed();
            stream.synchronize().unwrap();
            spent
        };
        let bursts = |total: u64| {
            (0..total)
                .step_by(256)
                .map(|done| burst(256.min(total - done)))
                .sum::<Duration>()
        };
        group.bench_function(name, |b| b.iter_custom(bursts));
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    our_share(&mut criterion);
    on_a_gpu(&mut criterion);
    criterion.final_summary();
}

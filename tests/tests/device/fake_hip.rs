//! The HIP test library catches what it claims to, or passing on it would mean nothing.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};

use rocke_fake_hip::{Config, FakeHip};
use rocke_sys::hip::{Api, Calls};

use crate::{MI300, kernels};

#[test]
fn breaches_of_contract_are_caught() {
    let hip = FakeHip::install(&Config {
        survives_breaches: true,
        ..Config::with(&[MI300, MI300])
    });
    let library = hip.library();
    let mut image = kernels("gfx942").bytes().to_vec();
    let breach = |status: i32, expected: &str| {
        let breaches = hip.report().breaches;
        assert!(
            status != 0 && breaches.last().is_some_and(|last| last.contains(expected)),
            "{breaches:?}"
        );
    };
    // SAFETY: every pointer is valid. The mistakes are in handles, sizes and order, which the library checks.
    unsafe {
        let find = |name: &CStr| NonNull::new(*library.get::<*mut c_void>(name.to_bytes()).ok()?);
        let (calls, api) = (Calls::resolve(find).unwrap(), Api::resolve(find).unwrap());
        let (mut module, mut function, mut stream, mut address) = (0, 0, 0, 0);
        assert_eq!(
            (api.hipModuleLoadData)(&mut module, image.as_ptr().cast()),
            0
        );
        assert_eq!(
            (calls.hipModuleGetFunction)(&mut function, module, c"axpy".as_ptr()),
            0
        );
        assert_eq!((calls.hipStreamCreateWithFlags)(&mut stream, 0), 0);
        let block = [0u64; 3];
        let launch = |groups, threads, size: usize, end| {
            let mut extra = [1, block.as_ptr() as usize, 2, &raw const size as usize, end];
            let extra = extra.as_mut_ptr().cast();
            (calls.hipModuleLaunchKernel)(
                function,
                groups,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                null_mut(),
                extra,
            )
        };

        breach(launch(1, 64, 24, 0), "`extra` is not");
        breach(launch(1, 64, 20, 3), "past the end of the block");
        breach(launch(1 << 24, 256, 24, 3), "do not fit 32 bits");
        breach(launch(1, 512, 24, 3), "larger than the kernel allows");
        image[100] ^= 1;
        breach(launch(1, 64, 24, 3), "the image changed");
        image[100] ^= 1;
        assert_eq!(launch(1, 64, 24, 3), 0);
        breach(
            (calls.hipModuleUnload)(module),
            "queued work uses the module",
        );

        (api.hipSetDevice)(1);
        breach(
            (calls.hipModuleGetFunction)(&mut 0, module, c"axpy".as_ptr()),
            "another device was current",
        );
        (api.hipSetDevice)(0);
        assert_eq!((calls.hipStreamBeginCapture)(stream, 1), 0);
        breach(
            (calls.hipMalloc)(&mut address, 4),
            "not allowed during a capture",
        );
        breach((calls.hipDeviceSynchronize)(), "during a capture");
        assert_eq!((calls.hipStreamEndCapture)(stream, &mut 0), 0);
        assert_eq!((calls.hipStreamDestroy)(stream), 0);
        breach((calls.hipStreamSynchronize)(stream), "stale");
    }
}

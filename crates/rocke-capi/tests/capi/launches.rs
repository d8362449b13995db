//! Calls that succeed.

use std::ffi::{CString, c_uint, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null, null_mut};
use std::slice::from_raw_parts;

use rocke::fusion::Place;
use rocke_capi::*;
use rocke_fake_hip::{Config, FakeHip};

use crate::{SCALE, Session, fails, made, ok, rows, text};

#[test]
fn a_graph_runs_at_several_sizes_from_several_threads() {
    let session = Session::on(c"emu:gfx942");
    assert_eq!(
        session.run(session.scale, &[1.0, 2.0, 3.0, 4.0]),
        [10.0, 200.0, 30.0, 400.0]
    );

    struct Shared<'a>(&'a Session);
    // The header promises this.
    unsafe impl Sync for Shared<'_> {}
    fn is_thread_safe<T: Send + Sync>() {}
    is_thread_safe::<(
        rocke_engine,
        rocke_source,
        rocke_device,
        rocke_stream,
        rocke::Program,
        rocke::Executable,
    )>();

    let shared = &Shared(&session);
    std::thread::scope(|scope| {
        for count in 0..4 {
            scope.spawn(move || unsafe {
                let resized =
                    made(|out| rocke_executable_resize(shared.0.scale, &rows(count), 1, out));
                let (x, y) = (
                    [1.0, 2.0].repeat(count as usize),
                    [10.0, 200.0].repeat(count as usize),
                );
                assert_eq!(shared.0.run(resized, &x), y);
                ok(rocke_executable_free(resized));
            });
        }
    });
}

#[test]
fn a_family_lists_its_operands_and_reports_a_bad_index_at_the_wait() {
    let session = Session::on(c"emu:gfx1201");
    let settings =
        [c"dtype=f32", c"rows=2", c"cols=1", c"choices=3"].map(|setting| setting.as_ptr());
    unsafe {
        let source = made(|out| rocke_source_family(c"gather".as_ptr(), settings.as_ptr(), 4, out));
        let gather = made(|out| rocke_load(session.engine, source, session.device, out));
        let mut operands = MaybeUninit::uninit();
        ok(rocke_executable_operands(gather, operands.as_mut_ptr()));
        let rocke_operands {
            inputs,
            input_count,
            output_count,
            update_count,
            ..
        } = operands.assume_init();
        let spelt = |it: &rocke_operand| {
            format!(
                "{}: {}{:?} {}",
                text(it.name),
                text(it.dtype),
                from_raw_parts(it.shape, it.rank),
                it.bytes
            )
        };
        let inputs: Vec<_> = from_raw_parts(inputs, input_count)
            .iter()
            .map(spelt)
            .collect();
        assert_eq!(inputs, ["table: f32[3, 1] 12", "indices: i32[2] 8"]);
        assert_eq!((output_count, update_count), (1, 0));

        let (table, out) = (
            session.upload(&[5.0f32, 6.0, 7.0]),
            session.upload(&[0.0f32; 2]),
        );
        ok(rocke_launch(
            gather,
            session.stream,
            [table, session.upload(&[2, 0])].as_ptr(),
            2,
            &out,
            1,
        ));
        assert_eq!(session.download(out), [7.0, 5.0]);
        ok(rocke_launch(
            gather,
            session.stream,
            [table, session.upload(&[2, 3])].as_ptr(),
            2,
            &out,
            1,
        ));
        let other = made(|out| rocke_stream_new(session.device, out));
        ok(rocke_stream_wait(other));
        ok(rocke_stream_free(other));
        fails(
            rocke_stream_wait(session.stream),
            rocke_status::BadIndex,
            "the index 3 is out of range",
        );
        ok(rocke_executable_free(gather));
        ok(rocke_source_free(source));
    }
    ok(rocke_check_index(0));
    fails(
        rocke_check_index(1 << 56 | 9),
        rocke_status::BadIndex,
        "the index 9",
    );

    let names = (0..)
        .map(|index| rocke_family_name(index))
        .take_while(|name| !name.is_null());
    assert!(
        names
            .map(text)
            .eq(rocke::fusion::families().iter().map(|family| family.name))
    );
}

#[test]
fn a_bundle_serves_its_own_targets() {
    let (session, folder) = (Session::on(c"emu:gfx942"), tempfile::tempdir().unwrap());
    let path = CString::new([folder.path().as_os_str().as_bytes(), b"/caf\xe9"].concat()).unwrap();
    unsafe {
        let any_size = made(|out| rocke_source_graph(SCALE.as_ptr(), null(), 0, out));
        ok(rocke_bundle(
            session.engine,
            any_size,
            &c"gfx942".as_ptr(),
            1,
            true,
            path.as_ptr(),
        ));
        let options = rocke_engine_options {
            bundle: path.as_ptr(),
            tunings: null(),
        };
        let engine = made(|out| rocke_engine_new(&options, out));
        let scale = made(|out| rocke_load(engine, session.source, session.device, out));
        assert_eq!(session.run(scale, &[1.0; 4]), [10.0, 100.0, 10.0, 100.0]);
        let status = rocke_describe(
            engine,
            session.source,
            c"gfx950".as_ptr(),
            null(),
            &mut null_mut(),
        );
        fails(status, rocke_status::Compiler, "the bundle has no kernel");
    }
}

#[test]
fn released_files_open_and_say_what_applied() {
    let session = Session::on(c"emu:gfx942");
    let released = |name| {
        CString::new(format!(
            "{}/../../tests/released/{name}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    };
    let [bundle, tunings] = ["ffn-bundle", "tuning.json"].map(released);
    unsafe {
        let options = rocke_engine_options {
            bundle: bundle.as_ptr(),
            tunings: tunings.as_ptr(),
        };
        let engine = made(|out| rocke_engine_new(&options, out));
        let scale = made(|out| rocke_load(engine, session.source, session.device, out));
        assert_eq!(session.run(scale, &[1.0; 4]), [10.0, 100.0, 10.0, 100.0]);
        let (mut entries, mut applied) = (9, 9);
        ok(rocke_engine_tuning_usage(
            engine,
            &mut entries,
            &mut applied,
        ));
        assert_eq!((entries, applied), (2, 0));
    }
}

/// It is one test because the first half needs a process with no HIP, and the second loads one.
#[test]
fn hip_is_not_loaded_for_a_description_and_the_callers_is_used_for_a_launch() {
    descriptions_are_those_of_rust();
    assert!(
        !std::fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains("amdhip")
    );

    let hip = FakeHip::install(&Config::with(&["gfx942:sramecc+:xnack-"]));
    let (library, mut raw, mut y) = (
        hip.library(),
        null_mut(),
        rocke_buffer {
            address: null_mut(),
            bytes: 16,
        },
    );
    let session = Session::on(c"hip:0");
    unsafe {
        type Make<Argument> = unsafe extern "C" fn(*mut *mut c_void, Argument) -> i32;
        assert_eq!(
            library
                .get::<Make<c_uint>>(b"hipStreamCreateWithFlags")
                .unwrap()(&mut raw, 1),
            0
        );
        assert_eq!(
            library.get::<Make<usize>>(b"hipMalloc").unwrap()(&mut y.address, y.bytes),
            0
        );
        let stream = made(|out| rocke_stream_borrow(session.device, raw, out));
        let inputs = [
            session.upload(&[1.0f32, 2.0, 3.0, 4.0]),
            session.upload(&[2.0f32, 3.0]),
        ];
        ok(rocke_launch(
            session.scale,
            stream,
            inputs.as_ptr(),
            2,
            &y,
            1,
        ));
        ok(rocke_stream_wait(stream));
        assert_eq!(session.download(y), [2.0, 6.0, 6.0, 12.0]);
        ok(rocke_stream_free(stream));

        let mut target = null();
        ok(rocke_device_target(session.device, &mut target));
        assert_eq!(text(target), "gfx942:sramecc+:xnack-");
    }
    drop(session);
    assert_eq!(
        hip.report().live,
        2,
        "only the caller's stream and memory are left"
    );
}

/// Split attention has a workspace, a bad-index word and every kind of number.
fn descriptions_are_those_of_rust() {
    let settings = [
        c"heads=2",
        c"queries=1",
        c"keys=64",
        c"head_size=16",
        c"page_size=16",
        c"splits=2",
    ];
    let source =
        rocke::Source::family("attention", settings.map(|it| it.to_str().unwrap())).unwrap();
    let address = |place| match place {
        Place::Input(index) => 0x1000 * (1 + index as u64),
        Place::Output(index) => 0x10_0000 * (1 + index as u64),
        Place::Workspace => 1 << 40,
    };
    for target in [c"gfx942", c"sm_90"] {
        let named = target.to_str().unwrap().parse().unwrap();
        let expected = rocke::Engine::new()
            .describe(&source, named, Default::default())
            .unwrap();
        unsafe {
            let (engine, settings) = (
                made(|out| rocke_engine_new(null(), out)),
                settings.map(|it| it.as_ptr()),
            );
            let source =
                made(|out| rocke_source_family(c"attention".as_ptr(), settings.as_ptr(), 6, out));
            let description =
                made(|out| rocke_describe(engine, source, target.as_ptr(), null(), out));
            let mut plan = MaybeUninit::uninit();
            ok(rocke_description_plan(description, plan.as_mut_ptr()));
            let plan = plan.assume_init();
            assert_eq!(
                (plan.step_count, plan.workspace_bytes),
                (2, expected.workspace_bytes)
            );

            for (step, launch) in from_raw_parts(plan.steps, plan.step_count)
                .iter()
                .zip(&expected.launches)
            {
                assert_eq!(
                    from_raw_parts(step.code.cast::<u8>(), step.code_bytes),
                    launch.code.code().bytes()
                );
                assert_eq!(
                    (text(step.kernel), step.grid, step.block),
                    (&*launch.kernel, launch.grid, launch.block)
                );
                let mut block = vec![0; step.argument_bytes as usize];
                for argument in from_raw_parts(step.arguments, step.argument_count) {
                    let base = match argument.kind {
                        rocke_argument_kind::Number => 0,
                        rocke_argument_kind::Input => address(Place::Input(argument.index)),
                        rocke_argument_kind::Output => address(Place::Output(argument.index)),
                        rocke_argument_kind::Workspace => address(Place::Workspace),
                        rocke_argument_kind::BadIndexWord => 8,
                    };
                    let bytes = &(base + argument.value).to_le_bytes()[..argument.bytes as usize];
                    block[argument.offset as usize..][..bytes.len()].copy_from_slice(bytes);
                }
                assert_eq!(block, launch.pack(address, 8));
            }
            ok(rocke_description_free(description));
        }
    }
}

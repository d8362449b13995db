//! Calls that are wrong.

use std::ptr::{dangling_mut, null, null_mut};

use rocke_capi::rocke_status::{File, InvalidArgument, InvalidSource, OutOfMemory};
use rocke_capi::*;

use crate::{SCALE, Session, fails, made, ok, rows};

#[test]
fn null_is_refused_wherever_it_is_not_allowed() {
    let session = Session::on(c"emu:gfx942");
    let Session {
        engine,
        source,
        device,
        stream,
        scale,
    } = session;
    let (name, buffer) = (c"gfx942".as_ptr(), session.upload(&[0.0f32; 4]));
    let (nowhere, unnamed) = (
        rocke_buffer {
            address: null_mut(),
            ..buffer
        },
        rocke_size {
            name: null(),
            value: 1,
        },
    );
    macro_rules! refused {
        ($($words:literal: $call:expr;)*) => {$(
            fails(unsafe { $call }, InvalidArgument, concat!($words, " is null"));
        )*};
    }
    refused! {
        "`out`": rocke_engine_new(null(), null_mut());
        "`text`": rocke_source_graph(null(), null(), 0, &mut null_mut());
        "`sizes`": rocke_source_graph(SCALE.as_ptr(), null(), 1, &mut null_mut());
        "`sizes[0].name`": rocke_source_graph(SCALE.as_ptr(), &unnamed, 1, &mut null_mut());
        "`path`": rocke_source_read(null(), null(), 0, &mut null_mut());
        "`name`": rocke_source_family(null(), null(), 0, &mut null_mut());
        "`settings[0]`": rocke_source_family(name, &null(), 1, &mut null_mut());
        "`engine`": rocke_bundle(null(), source, &name, 1, true, name);
        "`targets`": rocke_bundle(engine, source, null(), 1, true, name);
        "`folder`": rocke_bundle(engine, source, &name, 1, true, null());
        "`source`": rocke_describe(engine, null(), name, null(), &mut null_mut());
        "`target`": rocke_describe(engine, source, null(), null(), &mut null_mut());
        "`description`": rocke_description_plan(null(), null_mut());
        "`out`": rocke_device_open(c"emu:gfx942".as_ptr(), null_mut());
        "`out`": rocke_device_target(device, null_mut());
        "`out`": rocke_buffer_alloc(device, 4, null_mut());
        "`device`": rocke_buffer_free(null(), buffer);
        "`device`": rocke_stream_new(null(), &mut null_mut());
        "`device`": rocke_stream_borrow(null(), null_mut(), &mut null_mut());
        "`from`": rocke_stream_upload(stream, buffer, null());
        "`to`": rocke_stream_download(stream, null_mut(), buffer);
        "`stream`": rocke_stream_wait(null());
        "`device`": rocke_load(engine, source, null(), &mut null_mut());
        "`executable`": rocke_executable_resize(null(), null(), 0, &mut null_mut());
        "`out`": rocke_executable_operands(scale, null_mut());
        "`inputs`": rocke_launch(scale, stream, null(), 2, &buffer, 1);
        "`inputs[1]` has 16 bytes, but its address": rocke_launch(scale, stream, [buffer, nowhere].as_ptr(), 2, &buffer, 1);
    }
    unsafe {
        ok(rocke_engine_free(null_mut()));
        ok(rocke_buffer_free(device, nowhere));
    }
}

#[test]
fn a_handle_of_another_kind_is_refused_and_survives() {
    let session = Session::on(c"emu:gfx942");
    unsafe {
        fails(
            rocke_stream_wait(session.device.cast()),
            InvalidArgument,
            "`stream` is not a rocke_stream",
        );
        fails(
            rocke_engine_free(session.scale.cast()),
            InvalidArgument,
            "`engine` is not a rocke_engine",
        );
        fails(
            rocke_stream_wait(session.stream.byte_add(1)),
            InvalidArgument,
            "not aligned",
        );
    }
    assert_eq!(
        session.run(session.scale, &[1.0; 4]),
        [10.0, 100.0, 10.0, 100.0]
    );
}

#[test]
fn mistakes_in_a_source_are_named_and_give_no_handle() {
    let session = Session::on(c"emu:gfx942");
    let (mut out, graph) = (dangling_mut(), SCALE.as_ptr());
    unsafe {
        fails(
            rocke_source_graph(c"graph \xff".as_ptr(), null(), 0, &mut out),
            InvalidArgument,
            "not UTF-8",
        );
        assert!(out.is_null());
        let misspelt = c"graph g(x: f32[2]) { return rellu(x) }".as_ptr();
        fails(
            rocke_source_graph(misspelt, null(), 0, &mut out),
            InvalidSource,
            "rellu",
        );
        fails(
            rocke_source_graph(graph, [rows(1), rows(2)].as_ptr(), 2, &mut out),
            InvalidArgument,
            "two values",
        );
        fails(
            rocke_source_graph(graph, &rows(1), usize::MAX, &mut out),
            InvalidArgument,
            "cannot have",
        );
        fails(
            rocke_source_graph(graph, &rows(u64::MAX), 1, &mut out),
            InvalidArgument,
            "M = ",
        );
        fails(
            rocke_source_read(c"/no/such.graph".as_ptr(), null(), 0, &mut out),
            File,
            "/no/such.graph",
        );
        fails(
            rocke_source_family(c"gem".as_ptr(), null(), 0, &mut out),
            InvalidArgument,
            "gemm",
        );
        fails(
            rocke_source_family(c"gemm".as_ptr(), &c"m=-1".as_ptr(), 1, &mut out),
            InvalidSource,
            "m=-1",
        );

        let Session {
            engine,
            source,
            device,
            ..
        } = session;
        let any_size = made(|out| rocke_source_graph(graph, null(), 0, out));
        fails(
            rocke_load(engine, any_size, device, &mut null_mut()),
            InvalidArgument,
            "`M` has no value",
        );
        fails(
            rocke_describe(engine, source, c"gfx9999".as_ptr(), null(), &mut null_mut()),
            InvalidArgument,
            "gfx942",
        );
        fails(
            rocke_bundle(engine, source, null(), 0, true, c"unused".as_ptr()),
            InvalidArgument,
            "no architecture",
        );
        fails(
            rocke_device_open(c"gpu".as_ptr(), &mut null_mut()),
            InvalidArgument,
            "hip:N",
        );
    }
}

#[test]
fn buffers_that_do_not_fit_are_refused() {
    let (session, other) = (Session::on(c"emu:gfx942"), Session::on(c"emu:gfx942"));
    let [x, w, mut y] = [4, 2, 4].map(|len| session.upload(&vec![0.0f32; len]));
    let refused = |stream, count, y: rocke_buffer, words| unsafe {
        fails(
            rocke_launch(session.scale, stream, [x, w].as_ptr(), count, &y, 1),
            InvalidArgument,
            words,
        );
    };
    refused(session.stream, 1 << 40, y, "has 2 inputs and 1 outputs");
    refused(
        session.stream,
        2,
        rocke_buffer { bytes: 15, ..y },
        "`y` takes 16 bytes, but its buffer has 15",
    );
    refused(
        session.stream,
        2,
        rocke_buffer {
            bytes: usize::MAX,
            ..y
        },
        "cannot have",
    );
    refused(session.stream, 2, x, "the output `y` overlaps `x`");
    refused(
        session.stream,
        2,
        rocke_buffer {
            address: y.address.wrapping_byte_add(1),
            ..y
        },
        "aligned",
    );
    refused(other.stream, 2, y, "another device");
    unsafe {
        ok(rocke_buffer_free(session.device, y));
        fails(
            rocke_buffer_free(session.device, y),
            InvalidArgument,
            "no buffer of this device",
        );
        fails(
            rocke_buffer_alloc(session.device, usize::MAX, &mut y),
            OutOfMemory,
            "out of memory",
        );
    }
}

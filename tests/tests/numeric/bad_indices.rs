//! A bad index is reported to the call or stream that caused it, and to no other.

use std::ffi::{c_int, c_void};
use std::thread;

use rocke::runtime::{Buffer, DeviceError, Pipeline, Stream};
use rocke::{Device, Error, HostTensor, Program, Scalar, Sizes};
use rocke_fake_hip::{Config, FakeHip};

use crate::harness::{DEVICES, ENGINE, parse};

/// Looks up one row of a table of three.
struct Lookup {
    program: Program,
    table: Buffer,
    id: Buffer,
    out: Buffer,
}

impl Lookup {
    fn new(device: &Device) -> Self {
        let graph = parse(
            "table: f32[3, 4], id: i64[1]",
            "return embedding(id, table)",
        );
        let program = ENGINE.program(&graph, device).unwrap();
        let [table, id, out] = [48, 8, 16].map(|bytes| device.upload(&vec![0; bytes]).unwrap());
        Self {
            program,
            table,
            id,
            out,
        }
    }

    fn set(&self, stream: &Stream, id: i64) {
        stream.fill(&self.id.cast().unwrap(), id).unwrap();
    }

    fn launch(&self, stream: &Stream) -> Result<(), Error> {
        self.program.launch(
            stream,
            &Sizes::new(),
            &[&self.table, &self.id],
            &[&self.out],
        )
    }

    fn queue(&self, stream: &Stream, id: i64) {
        self.set(stream, id);
        self.launch(stream).unwrap();
    }

    fn run(&self, id: i64) -> Result<Vec<HostTensor>, Error> {
        let table = HostTensor::from_fn(Scalar::F32, &[3, 4], |_| 1.0);
        self.program
            .run(&[table, HostTensor::from_fn(Scalar::I64, &[1], |_| id as f64)])
    }
}

/// The index that was reported, if any.
#[track_caller]
fn reported<T>(result: Result<T, impl Into<Error>>) -> Option<i64> {
    match result.map_err(Into::into) {
        Ok(_) => None,
        Err(Error::Device(DeviceError::BadIndex(index))) => Some(index.value),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn each_call_gets_its_own_report() {
    for device in DEVICES.iter() {
        let lookup = &Lookup::new(device);
        thread::scope(|scope| {
            for (id, expected) in [(1, None), (3, Some(3)), (-7, Some(-7))] {
                scope.spawn(move || {
                    (0..100).for_each(|_| assert_eq!(reported(lookup.run(id)), expected))
                });
            }
        });
    }
}

#[test]
fn each_stream_gets_its_own_report_once() {
    for device in DEVICES.iter() {
        let streams = [(); 3].map(|()| device.stream().unwrap());
        let lookups = [(); 3].map(|()| Lookup::new(device));
        for ((stream, lookup), id) in streams.iter().zip(&lookups).zip([1, 4, 5]) {
            lookup.queue(stream, id);
        }
        assert_eq!(reported(lookups[0].run(2)), None);
        assert_eq!(reported(lookups[0].out.to_vec()), None);
        assert_eq!(reported(streams[1].checked(Stream::synchronize)), None);
        assert_eq!(reported(lookups[2].out.to_vec()), Some(5));
        assert_eq!(
            streams.each_ref().map(|it| reported(it.synchronize())),
            [None, Some(4), None]
        );
        assert_eq!(reported(streams[1].synchronize()), None);
    }
}

#[test]
fn a_pipeline_reports_to_the_stream_that_ran_it() {
    for device in DEVICES.iter() {
        for finish in [Ok, Pipeline::capture] {
            let lookup = Lookup::new(device);
            let pipeline = finish(device.record(|stream| lookup.launch(stream)).unwrap()).unwrap();
            let streams = [(); 3].map(|()| device.stream().unwrap());
            let mut previous = streams[0].mark().unwrap();
            for (stream, id) in streams.iter().zip([4, 1, 5]) {
                stream.wait(&previous).unwrap();
                lookup.set(stream, id);
                stream.run(&pipeline).unwrap();
                previous = stream.mark().unwrap();
            }
            assert_eq!(
                [1, 0, 2].map(|at| reported(streams[at].synchronize())),
                [None, Some(4), Some(5)]
            );

            streams[0].run(&pipeline).unwrap();
            drop(pipeline);
            assert_eq!(
                [2, 0].map(|at| reported(streams[at].synchronize())),
                [None, Some(5)]
            );
        }
    }
}

/// Other tests use the default streams of the shared devices, so this one has its own.
#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn an_unread_report_stays_with_its_stream() {
    for device in ["emu:gfx942", "fake-hip:gfx942"].map(rocke_tests::open) {
        let lookup = Lookup::new(&device);
        lookup.queue(&device.default_stream(), 9);
        assert_eq!(reported(lookup.run(0)), None);
        // There are more of these than words in a page, so later ones are given the words of earlier ones.
        for _ in 0..600 {
            let stream = device.stream().unwrap();
            lookup.queue(&stream, 0);
            assert_eq!(reported(stream.synchronize()), None);
            lookup.queue(&stream, 3);
            stream.mark().unwrap().synchronize().unwrap();
        }
        assert_eq!(reported(device.default_stream().synchronize()), Some(9));
    }
}

#[test]
#[cfg_attr(feature = "packed", ignore = "needs a compiler for AMD code")]
fn a_borrowed_stream_reports_what_its_owner_captured() {
    let hip = FakeHip::unlisted(&Config::with(&["gfx942"]));
    let device = hip.driver().open(0).unwrap();
    let lookup = Lookup::new(&device);
    lookup.program.prepare(&Sizes::new()).unwrap();
    lookup.id.cast().unwrap().write(&[7i64]).unwrap();

    let mut raw = std::ptr::null_mut();
    // SAFETY: these are HIP's prototypes, and the stream is never destroyed.
    unsafe {
        let library = hip.library();
        let create = library
            .get::<extern "C" fn(&mut *mut c_void, u32) -> c_int>(b"hipStreamCreateWithFlags");
        let begin =
            library.get::<extern "C" fn(*mut c_void, c_int) -> c_int>(b"hipStreamBeginCapture");
        let end =
            library.get::<extern "C" fn(*mut c_void, &mut usize) -> c_int>(b"hipStreamEndCapture");
        let instantiate = library
            .get::<extern "C" fn(&mut usize, usize, u64) -> c_int>(b"hipGraphInstantiateWithFlags");
        let replay = library
            .get::<extern "C" fn(usize, *mut c_void) -> c_int>(b"hipGraphLaunch")
            .unwrap();
        let wait = library
            .get::<extern "C" fn(*mut c_void) -> c_int>(b"hipStreamSynchronize")
            .unwrap();

        let (mut graph, mut executable) = (0, 0);
        let allocations = hip.report().count("hipMalloc");
        assert_eq!(
            [create.unwrap()(&mut raw, 1), begin.unwrap()(raw, 0)],
            [0, 0]
        );
        lookup.launch(&device.borrow_stream(raw).unwrap()).unwrap();
        assert_eq!(
            [
                end.unwrap()(raw, &mut graph),
                instantiate.unwrap()(&mut executable, graph, 0)
            ],
            [0, 0]
        );
        assert_eq!(hip.report().count("hipMalloc"), allocations);

        assert_eq!(replay(executable, raw), 0);
        assert_eq!(reported(device.default_stream().synchronize()), None);
        assert_eq!(
            reported(device.borrow_stream(raw).unwrap().synchronize()),
            Some(7)
        );
        assert_eq!([replay(executable, raw), wait(raw)], [0, 0]);
        for (name, handle) in [
            ("hipGraphExecDestroy", executable),
            ("hipGraphDestroy", graph),
        ] {
            assert_eq!(
                library
                    .get::<extern "C" fn(usize) -> c_int>(name.as_bytes())
                    .unwrap()(handle),
                0
            );
        }
    }
    assert_eq!(
        [(); 2].map(|()| reported(device.check_borrowed_streams())),
        [Some(7), None]
    );
}

//! Running a graph many times: new sizes, the caller's buffers, replay and bundles.

use rocke::runtime::{Buffer, Bundle};
use rocke::{
    Device, Engine, Fusion, Graph, HostTensor, KernelSource, Layout, Program, Scalar, Sizes,
};

use crate::harness::{Case, DEVICES, ENGINE, devices_for, parse, sizes};

fn layers(count: usize) -> Graph {
    let layer = "x = x + gelu(rms_norm(x, g) @ w.T) @ w\n";
    parse(
        "x: f16[M, 32], g: f16[32], w: f16[64, 32]",
        &format!("{} return x", layer.repeat(count)),
    )
}

fn program(graph: &Graph, device: &Device) -> Program {
    ENGINE.program(graph, device).unwrap()
}

#[test]
fn inputs_are_read_in_place_with_any_strides() {
    let graph = parse(
        "x: f32[M, N], w: f32[N, 3]",
        "return (x + 1).flatten(), x @ w, softmax(x, 0), x",
    );
    let (device, sizes) = (&DEVICES[0], sizes(&[("M", 6), ("N", 4)]));
    let program = ENGINE.program(&graph, device).unwrap();
    let (memory, w) = (
        HostTensor::from_fn(Scalar::F32, &[64], |at| at as f64 / 8.0),
        Layout::new(Scalar::F32, &[4, 3]),
    );
    let buffer = device.upload(memory.bytes()).unwrap();
    for strides in [[1, 6], [9, 2], [8, 1], [0, 1], [2, 0], [1, 1]] {
        let x = Layout::strided(Scalar::F32, &[6, 4], &strides);
        let executable = program.for_tensors(&Sizes::new(), &[&x, &w]).unwrap();
        let outputs: Vec<_> = executable
            .outputs()
            .iter()
            .map(|it| device.alloc(it.bytes() as usize).unwrap())
            .collect();
        executable
            .launch(&device.default_stream(), &[&buffer; 2], &outputs)
            .unwrap();

        let inputs =
            [&x, &w].map(|layout| layout.gather(&memory.bytes()[..layout.span_bytes() as usize]));
        let expected = graph.reference(&sizes, &inputs).unwrap();
        for ((expected, operand), output) in expected.iter().zip(executable.outputs()).zip(outputs)
        {
            let got =
                HostTensor::from_bytes(operand.dtype, &operand.shape, output.to_vec().unwrap())
                    .unwrap();
            assert!(
                expected.check(&got).passed(),
                "{x}: {}",
                expected.check(&got)
            );
        }
    }
}

#[test]
fn new_sizes_and_more_layers_compile_nothing_new() {
    for device in devices_for("sizes") {
        let (shallow, deep) = (program(&layers(2), device), program(&layers(40), device));
        let plans =
            [&shallow, &deep].map(|program| program.prepare(&sizes(&[("M", 1000)])).unwrap());
        assert_eq!(plans.each_ref().map(|plan| plan.steps.len()), [6, 120]);
        assert!(
            plans[1].workspace_bytes <= 2 * plans[0].workspace_bytes,
            "the workspace is reused"
        );
        for rows in 1001..1020 {
            deep.prepare(&sizes(&[("M", rows)])).unwrap();
        }
        assert_eq!([shallow.kernel_count(), deep.kernel_count()], [3, 3]);
    }
}

/// A copy of `tensor` that starts `offset` bytes into its allocation.
fn upload_at(device: &Device, tensor: &HostTensor, offset: usize) -> Buffer {
    device
        .upload(&[&vec![0; offset], tensor.bytes()].concat())
        .unwrap()
        .slice(offset..)
        .unwrap()
}

#[test]
fn the_callers_buffers_at_any_address_launched_or_replayed() {
    let Case {
        graph,
        sizes,
        inputs,
    } = Case::random(layers(1), &[("M", 9)]);
    let expected = graph.reference(&sizes, &inputs).unwrap().remove(0);
    for device in devices_for("buffers") {
        let (program, stream) = (program(&graph, device), device.stream().unwrap());
        for (offset, replay) in [(0, false), (2, false), (0, true)] {
            let buffers: Vec<_> = inputs
                .iter()
                .map(|tensor| upload_at(device, tensor, offset))
                .collect();
            let output = upload_at(
                device,
                &HostTensor::poisoned(inputs[0].dtype(), &[9, 32]),
                offset,
            );
            let launch = |stream: &_| program.launch(stream, &sizes, &buffers, &[&output]);
            match replay {
                true => stream
                    .run(&device.record(launch).unwrap().capture().unwrap())
                    .unwrap(),
                false => launch(&stream).unwrap(),
            }
            let got = HostTensor::from_bytes(inputs[0].dtype(), &[9, 32], output.to_vec().unwrap())
                .unwrap();
            assert!(expected.check(&got).passed(), "{}", expected.check(&got));
        }
    }
}

#[test]
fn buffers_that_do_not_fit_are_refused_by_name() {
    let device = &devices_for("refusals")[0];
    let program = program(&parse("x: f32[8]", "y = -x return y"), device);
    let (whole, short): (Buffer, Buffer) = (device.alloc(48).unwrap(), device.alloc(31).unwrap());
    for (outputs, expected) in [
        (vec![], "it has 1 inputs and 1 outputs, not 1 and 0"),
        (vec![short], "`y` takes 32 bytes, but its buffer has 31"),
        (
            vec![whole.slice(16..).unwrap()],
            "the output `y` overlaps `x`",
        ),
    ] {
        let error = program
            .launch(&device.default_stream(), &Sizes::new(), &[&whole], &outputs)
            .unwrap_err();
        assert_eq!(error.to_string(), format!("cannot run `g`: {expected}"));
    }
}

#[test]
fn the_general_kernels_of_a_bundle_serve_every_size() {
    let body = "h = layer_norm(x, b) @ w\n return softmax(h, 0), sum(x, 1), x[:, ::2] + 1";
    let graph = parse("x: f16[M, K], b: f16[K], w: f16[K, N]", body);
    for device in devices_for("bundle") {
        let specs = graph
            .schedule(Fusion::On)
            .general_kernels(device.arch().into())
            .unwrap();
        let kernels: Vec<_> = specs
            .into_iter()
            .map(|spec| (KernelSource::from(spec), device.arch().into()))
            .collect();
        let folder = tempfile::tempdir().unwrap();
        ENGINE.write_bundle(&kernels, folder.path()).unwrap();

        let engine = Engine::from_bundle(Bundle::open(folder.path()).unwrap());
        for [m, k, n] in [[1, 1, 1], [16, 64, 8], [3, 0, 2], [0, 5, 0], [70, 301, 3]] {
            let case = Case::random(graph.clone(), &[("M", m), ("K", k), ("N", n)]);
            case.run(&engine, Fusion::On, std::slice::from_ref(device));
        }
        let other = engine
            .program(&parse("x: f16[4]", "return -x"), device)
            .unwrap();
        assert!(
            other
                .prepare(&Sizes::new())
                .unwrap_err()
                .to_string()
                .contains("the bundle has no kernel")
        );
    }
}

#[test]
fn results_are_the_same_on_every_run() {
    let case = Case::random(
        parse(
            "x: f32[40000], w: f32[200, 7]",
            "return sum(x), x.view(200, -1) @ w",
        ),
        &[],
    );
    for device in devices_for("determinism") {
        let program = program(&case.graph, device);
        assert_eq!(
            program.run(&case.inputs).unwrap(),
            program.run(&case.inputs).unwrap()
        );
    }
}

#[test]
fn a_tensor_past_4_gib_is_addressed_to_its_end() {
    const ROWS: u64 = (1 << 21) + 3;
    let graph = parse(
        "x: f16[M, 1024]",
        "return x[::1048577] * 2, sum(x[::1048577], 1)",
    );
    let row = HostTensor::from_fn(rocke::Scalar::F16, &[1024], |_| 1.0);
    for device in devices_for("large") {
        let x: Buffer = device.alloc(ROWS as usize * 2048).unwrap();
        for start in [0, 1_048_577 * 2048, 2 * 1_048_577 * 2048] {
            x.slice(start..start + 2048)
                .unwrap()
                .write(row.bytes())
                .unwrap();
        }
        let outputs: [Buffer; 2] = [3 * 2048, 3 * 2].map(|bytes| device.alloc(bytes).unwrap());
        program(&graph, device)
            .launch(
                &device.default_stream(),
                &sizes(&[("M", ROWS)]),
                &[x],
                &outputs,
            )
            .unwrap();
        for (output, shape, value) in [
            (&outputs[0], &[3, 1024][..], 2.0),
            (&outputs[1], &[3], 1024.0),
        ] {
            assert_eq!(
                output.to_vec().unwrap(),
                HostTensor::from_fn(row.dtype(), shape, |_| value).bytes()
            );
        }
    }
}

#[test]
fn a_cache_is_updated_in_place_or_into_a_copy() {
    let inputs = "cache: f16[2, L, 16], x: f16[2, T, 16], w: f16[16, 16], P: size";
    let body = "cache = slice_scatter(cache, x @ w, 1, P, P + T)\n return cache, y=x @ cache[:, :P + T].mT";
    for device in devices_for("cache") {
        let program = program(&parse(inputs, body), device);
        for [p, t] in [[0, 5], [5, 1], [11, 1], [3, 0]] {
            let case = Case::random(parse(inputs, body), &[("L", 12), ("P", p), ("T", t)]);
            case.passes_on(std::slice::from_ref(device));
            let copied = program.run_with(&case.sizes, &case.inputs).unwrap();

            let buffers: Vec<_> = case
                .inputs
                .iter()
                .map(|tensor| upload_at(device, tensor, 0))
                .collect();
            let outputs = [
                buffers[0].clone(),
                device.alloc(copied[1].bytes().len()).unwrap(),
            ];
            program
                .launch(&device.default_stream(), &case.sizes, &buffers, &outputs)
                .unwrap();
            assert!(
                outputs
                    .iter()
                    .zip(&copied)
                    .all(|(buffer, copy)| buffer.to_vec().unwrap() == copy.bytes())
            );
        }
    }
}

#[test]
fn a_deep_graph_is_judged_step_by_step() {
    let Case {
        graph,
        sizes,
        inputs,
    } = Case::random(layers(12), &[("M", 3)]);
    for device in devices_for("steps") {
        let program = program(&graph, device);
        let outputs = program.run(&inputs).unwrap();
        let slightly_off = outputs[0].values().map(|value| value * 1.02);
        let wrong = [HostTensor::from_values(outputs[0].dtype(), &[3, 32], slightly_off).unwrap()];
        assert!(
            !graph.reference(&sizes, &inputs).unwrap()[0]
                .check(&wrong[0])
                .is_conclusive()
        );

        let checks = program.check_by_steps(&sizes, &inputs, &outputs).unwrap();
        assert!(
            checks.len() == 36
                && checks
                    .iter()
                    .all(|check| check.passed() && check.is_conclusive())
        );
        assert!(!program.check_by_steps(&sizes, &inputs, &wrong).unwrap()[0].passed());
    }
}

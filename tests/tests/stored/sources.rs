//! `.graph` and `.rir` files.

use rocke::runtime::Arg;
use rocke::{Fusion, Graph, HostTensor, Scalar, Sizes, Source, read_graph};

use crate::{engine, released, run_and_check};

#[test]
fn the_released_graphs_run() {
    for (file, launches) in [("ffn.graph", 3), ("tuned.graph", 2)] {
        let graph = read_graph(released(file)).unwrap();
        assert!(
            run_and_check(&engine(), &graph, "emu:gfx942", 3)
                .unwrap()
                .len()
                >= launches
        );
    }
}

#[test]
fn the_released_kernel_computes_causal_attention() {
    let graph = "graph g(q: f16[1, 1, 70, 64], k: f16[1, 1, 70, 64], v: f16[1, 1, 70, 64]) {
        return attention(q, k, v, causal=true)
    }";
    let graph = Graph::parse(graph).unwrap();
    let inputs = graph.random_inputs(&Sizes::new(), 0, |_| None).unwrap();
    let expected = graph.reference(&Sizes::new(), &inputs).unwrap();

    let source = Source::read(released("attention.rir"), &Sizes::new(), Fusion::On).unwrap();
    let Source::Kernel(kernel) = source else {
        panic!("it is not a kernel")
    };
    let device = rocke_tests::open("emu:gfx950");
    let kernel = engine().load(kernel, &device).unwrap();
    let tensors: Vec<_> = inputs
        .iter()
        .map(|input| device.upload(input.bytes()).unwrap())
        .collect();
    let shape = inputs[0].shape();
    let out = device
        .upload(HostTensor::poisoned(Scalar::F16, shape).bytes())
        .unwrap();

    // Each tensor is followed by the bytes from one batch, head and row to the next.
    let steps = [70 * 128i64, 70 * 128, 128].map(Arg::from);
    let mut args = Vec::new();
    for tensor in &tensors {
        args.push(Arg::from(tensor));
        args.extend(steps);
    }
    // The batch, queries, tiles, heads, group and keys, and how far the window reaches before and after the diagonal.
    args.extend([1i32, 70, 1, 1, 1, 70, 70, 0].map(Arg::from));
    args.extend([0.125f32.into(), 1f32.into(), Arg::from(&out)]);
    args.extend(steps);
    kernel
        .launch(&device.default_stream(), [1, 1, 1], &args)
        .unwrap();

    let check = expected[0]
        .check(&HostTensor::from_bytes(Scalar::F16, shape, out.to_vec().unwrap()).unwrap());
    assert!(check.passed() && check.is_conclusive(), "{check}");
}

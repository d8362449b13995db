//! Attention in graphs, against the graph's own reference.

use rocke::fusion::ops::AttentionOptions;
use rocke::{Graph, GraphBuilder, Scalar, Sizes, shape};

use crate::harness::{ENGINE, in_turn};

fn parse(inputs: &str, body: &str) -> Result<Graph, String> {
    Graph::parse(&format!("graph g({inputs}) {{\n{body}\n}}")).map_err(|error| error.to_string())
}

/// Also after a trip through the text form. Gives the number of launches.
fn passes(turn: usize, graph: &Graph, sizes: &[(&str, u64)]) -> usize {
    let graph = Graph::parse(&graph.to_string()).unwrap_or_else(|error| panic!("{error}"));
    let sizes: Sizes = sizes
        .iter()
        .map(|&(name, value)| (name.to_owned(), value))
        .collect();
    let inputs = graph.random_inputs(&sizes, 1, |_| None).unwrap();
    let (expected, mut launches) = (graph.reference(&sizes, &inputs).unwrap(), 0);
    for device in in_turn(turn) {
        let program = ENGINE.program(&graph, &device).unwrap();
        for (expected, got) in expected
            .iter()
            .zip(&program.run_with(&sizes, &inputs).unwrap())
        {
            let check = expected.check(got);
            assert!(
                check.passed() && check.is_conclusive(),
                "{check}\n{graph}on {}",
                device.name()
            );
        }
        launches = program.prepare(&sizes).unwrap().steps.len();
    }
    launches
}

#[test]
fn heads_are_read_and_written_where_they_are() {
    let body =
        "o = attention(q.view(1, T, 9, 64).transpose(1, 2), k[:, :, :N], v[:, :, :N], causal=true)
                return o.transpose(1, 2).reshape(T, 576)";
    let graph = parse(
        "q: bf16[T, 576], k: bf16[1, 3, 96, 64], v: bf16[1, 3, 96, 64], N: size",
        body,
    )
    .unwrap();
    assert_eq!(passes(1, &graph, &[("T", 1), ("N", 70)]), 1);
    assert_eq!(passes(4, &graph, &[("T", 20), ("N", 11)]), 1);
}

#[test]
fn every_change_to_the_scores() {
    let inputs = "q: f16[2, 2, 9, 8], k: f16[2, 1, 70, 8], v: f16[2, 1, 70, 8], m: f32[9, 70], s: f32[2], z: f32[2], b: bool[2, 1, 2]";
    let body =
        "o, l = attention(q, k, v, m, scale=0.5, window=60, soft_cap=4, value_scale=2, slopes=s, sinks=z,
                                 block_mask=b, block_size=64, return_lse=true)\nreturn o, l";
    passes(0, &parse(inputs, body).unwrap(), &[]);
}

#[test]
fn a_paged_cache_is_appended_to_and_read() {
    let inputs = "q: f16[1, 2, 7, 8], k: f16[7, 1, 8], v: f16[7, 1, 8], keys: f16[12, 1, 16, 8], values: f16[12, 1, 16, 8], \
                  slots: i32[7], starts: i32[4], lengths: i32[3], table: i32[3, 4]";
    let body = "keys, values = append_kv(keys, values, k, v, slots, v_scale=0.5)
                o = attention(q, keys, values, causal=true, query_offsets=starts, key_lengths=lengths, page_table=table)
                return o, keys, values";
    assert_eq!(passes(2, &parse(inputs, body).unwrap(), &[]), 2);
}

#[test]
fn gradients() {
    let inputs = "q: f16[1, 2, 40, 8], k: f16[1, 1, 50, 8], v: f16[1, 1, 50, 8], g: f16[1, 2, 40, 8], a: i32[3], b: i32[3]";
    let settings = "causal=true, soft_cap=5, query_offsets=a, key_offsets=b";
    let body = format!(
        "o, l = attention(q, k, v, {settings}, return_lse=true)
         dq, dk, dv = attention_backward(q, k, v, o, l, g, {settings})\nreturn dq, dk, dv"
    );
    passes(1, &parse(inputs, &body).unwrap(), &[]);
}

#[test]
fn the_builder_has_it_too() {
    let g = GraphBuilder::new("g");
    let [q, k, v] = ["q", "k", "v"].map(|name| g.input(name, Scalar::F16, shape![1, 1, 5, 8]));
    let mask = g.input("mask", Scalar::Bool, shape![1, 1, 5, 5]);
    let o = q.attention(
        k,
        v,
        Some(mask),
        AttentionOptions {
            causal: true,
            ..Default::default()
        },
    );
    passes(3, &g.finish([("o", o)]).unwrap(), &[]);
}

#[test]
fn mistakes_name_their_cause() {
    let inputs = "q: f16[1, 4, 5, 8], k: f16[1, 2, 7, 8], t: i32[1, 1]";
    let mistakes = [
        ("float(q), k, k", "`q` to have one of the types f16, bf16"),
        ("q[0], k, k", "`q` to have rank 4"),
        ("q[:, :3], k, k", "must be a multiple of 2"),
        ("q, k, k[:, :, :6]", "axis 2 of `v`"),
        (
            "q, k, k, block_mask=t, block_size=16777216",
            "a multiple of 64 from 64 to 16777152",
        ),
        ("q, k, k, window=0", "at least 1"),
        ("q, k, k, page_table=t", "`key_lengths` with `page_table`"),
    ];
    for (arguments, cause) in mistakes {
        let error = parse(inputs, &format!("return attention({arguments})")).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

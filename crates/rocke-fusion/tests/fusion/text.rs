//! The text form, type inference and binding.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rocke_fusion::{Graph, GraphBuilder, HostTensor, MAX_NESTING, Scalar, Sizes, shape};

use crate::{FFN, graph};

const INPUTS: &str =
    "x: f16[M, 12], y: bf16[12], z: f32[B, M, 12], s: f32[], m: bool[M, 1], q: i8[M, 12], P: size";

#[test]
fn types_follow_pytorch_and_survive_printing() {
    for (expression, expected) in [
        ("x * 2 + s", "f16[M, 12]"),
        ("x + y", "f32[M, 12]"),
        ("q * y", "bf16[M, 12]"),
        ("m * 0.5", "f32[M, 1]"),
        ("(x > 0) & ~m", "bool[M, 12]"),
        ("where(m, x, -inf)", "f16[M, 12]"),
        ("x.masked_fill(m, float('-inf')).clamp(max=1)", "f16[M, 12]"),
        ("-2 ** 2 * x / sqrt(M)", "f16[M, 12]"),
        ("sum(z, dim=(0, -1), keepdim=True)", "f32[1, M, 1]"),
        ("s.sum(-1).bool()", "bool[]"),
        ("amax(q)", "i8[]"),
        ("std(z, 1, correction=0)", "f32[B, 12]"),
        ("F.layer_norm(x, (12,), none, y)", "f16[M, 12]"),
        (
            "torch.nn.functional.rms_norm(z, y).to(torch.bfloat16)",
            "bf16[B, M, 12]",
        ),
        ("z @ z.mT", "f32[B, M, M]"),
        ("z @ y.float()", "f32[B, M]"),
        ("y @ y", "bf16[]"),
        ("linear(x, x[:3])", "f16[M, min(3, M)]"),
        ("z.view(-1, 3, 4)", "f32[B*M, 3, 4]"),
        ("z.flatten(1).T", "f32[12*M, B]"),
        ("x[2:M][:9223372036854775807]", "f16[M - 2, 12]"),
        (
            "x.reshape(x.shape[0] // 2, -1)",
            "f16[(M // 2), ((12*M) // (M // 2))]",
        ),
        ("z[..., None, 1:-2:4]", "f32[B, M, 1, 3]"),
        ("z[0, -1]", "f32[12]"),
        ("x[1:] - x[:-1] + x[:1]", "f16[max(M - 1, 0), 12]"),
        ("x[-4:, 100:]", "f16[min(4, M), 0]"),
        ("x[0:9223372036854775807]", "f16[M, 12]"),
        ("slice_scatter(x, 0, 0, P, P + 1)", "f16[M, 12]"),
        ("slice_scatter(x, y, start=-2)", "f16[M, 12]"),
        ("y.expand(B, -1)", "bf16[B, 12]"),
        ("cat([x, z[0], q])", "f32[3*M, 12]"),
        ("stack(x.chunk(3, dim=1), dim=-1)", "f16[M, 4, 3]"),
    ] {
        let original = graph(INPUTS, &format!("return r={expression}"));
        assert_eq!(
            original.output("r").unwrap().1.to_string(),
            expected,
            "{expression}"
        );
        let text = original.to_string();
        let again = Graph::parse(&text).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(again.to_string(), text);
        assert!(again.outputs().eq(original.outputs()), "{text}");
    }
}

#[test]
fn the_builder_and_the_text_agree() {
    let builder = GraphBuilder::new("g");
    let x = builder.input("x", Scalar::F16, shape!["M", 8]);
    let w = builder.input("w", Scalar::F16, shape![4, 8]);
    let built = builder
        .finish([("y", (1.0 - x.matmul(w.t())).softmax(-1))])
        .unwrap();
    let parsed = graph(
        "x: f16[M, 8], w: f16[4, 8]",
        "y = softmax(1 - x @ w.T, dim=-1) return y",
    );
    assert_eq!(built.to_string(), parsed.to_string());
}

#[test]
fn the_builder_reports_its_first_error_at_the_callers_line() {
    let builder = GraphBuilder::new("g");
    let x = builder.input("x", Scalar::F16, shape!["M", 8]);
    let wrong = x + x.t();
    let line = line!() - 1;
    let error = builder.finish([("y", wrong.softmax(7))]).unwrap_err();
    assert!(
        error
            .message
            .starts_with("cannot broadcast f16[M, 8] with f16[8, M]"),
        "{error}"
    );
    assert_eq!((error.at.file(), error.at.line()), (file!(), line));
}

#[test]
fn diagnostics_are_shown_where_they_are() {
    let bodies = [
        "h = x @ x\nreturn h",
        "hidden = x\nreturn hiden",
        "return sofmax(x, dim=-1)",
        "return softmax(x)",
        "return sum(x, axis=1)",
        "return softmax(x, dim=2)",
        "return gelu(x, approximate=“tanh”)",
        "return x + z.T",
        "return x.reshape(M, 5)",
        "return x[:, 12]",
        "return max(x, 1)",
        "return 0 < x < 1",
        "return q + q",
        "return x.to(f64)",
        "\ty = (x + 1\n\treturn y",
        "y = x",
    ];
    let files = bodies.map(|body| format!("graph g({INPUTS}) {{\n{body}\n}}"));
    let others = [
        "",
        "graph g(x: f17[2]) { return x }",
        "// note\ngraph",
        "graph g(x: f16[2], x: f16[2]) {",
    ];
    let shown = |text: &str| {
        Graph::parse(text)
            .unwrap_err()
            .in_file("g.graph")
            .to_string()
    };
    let all: Vec<_> = files
        .iter()
        .map(String::as_str)
        .chain(others)
        .map(shown)
        .collect();
    insta::assert_snapshot!(all.join("\n\n"));
}

#[test]
fn the_most_negative_bound_survives_printing() {
    let graph =
        Graph::parse("graph g(x: f32[M, N]) { return x[1, 4:-9223372036854775807] }").unwrap();
    assert_eq!(
        Graph::parse(&graph.to_string()).unwrap().to_string(),
        graph.to_string()
    );
}

#[test]
fn no_size_is_inferred_beside_a_zero() {
    let error = Graph::parse("graph g(x: f32[M, 4]) { return x.view(-1, 2, 0) }").unwrap_err();
    assert!(error.to_string().contains("could be anything"), "{error}");
}

#[test]
fn files_as_people_save_them_read_the_same() {
    let clean = Graph::parse(FFN).unwrap().to_string();
    for text in [
        format!("\u{feff}{}", FFN.replace('\n', "\r\n")),
        FFN.replace('\n', "\r"),
        FFN.replace("    ", "\t")
            .replace("One", "Überprüfung, 前馈"),
        FFN.replace(' ', "\u{a0}").replace('"', "'"),
        FFN.replacen("f16", "torch.float16", 1)
            .replacen("f16", "half", 1)
            .replacen("f16", "FP16", 1),
    ] {
        assert_eq!(Graph::parse(&text).unwrap().to_string(), clean);
        let error = Graph::parse(&text.replace("w_down.T", "w_down")).unwrap_err();
        assert_eq!(error.line, 5, "{error}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let doubling = "x = cat([x[1:], x[2:]])\n".repeat(40);
    for (body, expected) in [
        (
            format!("return {}x", "(".repeat(100_000)),
            MAX_NESTING.to_string(),
        ),
        (
            format!("return {}x", "-".repeat(100_000)),
            MAX_NESTING.to_string(),
        ),
        (format!("{doubling} return x"), "256 terms".into()),
        (
            "return x.expand(99999999, 99999999, M)".into(),
            "2^48 elements".into(),
        ),
        (
            "return x[None, None, None, None, None, None, None, None]".into(),
            "limit of 8".into(),
        ),
    ] {
        let error = Graph::parse(&format!("graph g(x: f16[M]) {{ {body} }}")).unwrap_err();
        assert!(error.message.contains(&expected), "{}", error.message);
    }
}

#[test]
fn sizes_come_from_the_inputs_or_are_refused_by_name() {
    let graph = graph("x: f16[M, 2*N], y: f16[M]", "return x.reshape(-1, 4)");
    let bind = |x: &[u64], y: &[u64], dtype| {
        let inputs = [
            HostTensor::from_fn(Scalar::F16, x, |_| 0.0),
            HostTensor::from_fn(dtype, y, |_| 0.0),
        ];
        graph
            .sizes_of(Sizes::new(), &inputs)
            .map_err(|error| error.to_string())
    };
    assert_eq!(
        bind(&[2, 6], &[2], Scalar::F16),
        Ok(Sizes::from([("M".into(), 2), ("N".into(), 3)]))
    );
    for (result, expected) in [
        (
            bind(&[2, 6], &[3], Scalar::F16),
            "`y` is declared as f16[M] (with M = 2), but the tensor given is f16[3]",
        ),
        (
            bind(&[2, 6], &[2], Scalar::F32),
            "`y` is declared as f16[M], but the tensor given is f32[2]",
        ),
        (
            bind(&[2, 5], &[2], Scalar::F16),
            "`x` is declared as f16[M, 2*N] (with M = 2, N = 2), but",
        ),
        (
            bind(&[3, 2], &[3], Scalar::F16),
            "cannot reshape f16[M, 2*N] to [-1, 4]",
        ),
    ] {
        assert!(
            result
                .as_ref()
                .is_err_and(|message| message.starts_with(expected)),
            "{result:?}"
        );
    }
}

#[test]
fn a_size_too_large_to_compute_with_is_refused() {
    let graph = graph(
        "x: f16[8], N: size, S: size",
        "return as_strided(x, [N], [S])",
    );
    let error = graph
        .infer_sizes(Sizes::from([("N".into(), 2), ("S".into(), u64::MAX)]), [])
        .unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("the size `S` is over the limit of 2^48"),
        "{error}"
    );
}

#[test]
fn an_empty_window_is_refused_by_name() {
    let error =
        Graph::parse("graph g(x: f16[1, 8, 4, 4], w: f16[8, 8, 0, 3]) { return conv2d(x, w) }");
    assert_eq!(
        error.unwrap_err().message,
        "in `conv2d`, the window's height must be at least 1, but is 0"
    );
}

#[test]
fn a_pooling_takes_its_arguments_in_pytorchs_order() {
    let pooled = |arguments| {
        Graph::parse(&format!(
            "graph g(x: f16[1, 8, 4, 4]) {{ return avg_pool2d(x, 3, 2, 1, {arguments}) }}"
        ))
    };
    assert!(
        pooled("False")
            .unwrap()
            .to_string()
            .contains("count_include_pad=true")
    );
    assert!(
        pooled("False, False")
            .unwrap()
            .to_string()
            .contains("count_include_pad=false")
    );
    assert!(
        pooled("True")
            .unwrap_err()
            .message
            .starts_with("`ceil_mode` must be false")
    );
}

/// Tokens that often make sense together, so that the parser gets past its first line.
fn token() -> impl Strategy<Value = &'static str> {
    let tokens = "x y z m q s M 0 1 -1 2.5 9223372036854775807 + - * / // ** @ < & ~ \
        ( ) ( ) [ ] [ ] : , , . T = ... none dim sum reshape cat chunk split softmax layer_norm \
        permute expand min shape 'a' é # \n";
    prop::sample::select(tokens.split(' ').collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_parser_never_panics(
        tokens in prop::collection::vec(token(), 0..12),
        cut in 0..FFN.len(),
        junk in ".{0,4}",
    ) {
        let soup = format!("graph g({INPUTS}) {{ return {} }}", tokens.join(" "));
        for text in [soup, format!("{}{junk}{}", &FFN[..cut], &FFN[cut + 1..])] {
            match Graph::parse(&text) {
                Ok(graph) => prop_assert!(Graph::parse(&graph.to_string()).is_ok(), "{graph}"),
                Err(error) => {
                    let line = format!(":{}:", error.line);
                    prop_assert!(error.to_string().contains(&line), "{error}");
                }
            }
        }
    }
}

//! What can be tested without running a kernel. The workspace's numeric suite runs them.

mod accuracy;
mod check;
mod schedule;
mod text;

use rocke_fusion::Graph;

/// A graph from its inputs and its statements.
fn graph(inputs: &str, body: &str) -> Graph {
    Graph::parse(&format!("graph g({inputs}) {{\n{body}\n}}"))
        .unwrap_or_else(|error| panic!("{error}"))
}

const FFN: &str = "# One transformer feed-forward block.
graph ffn(x: f16[M, 128], norm: f16[128], w_up: f16[512, 128], b_up: f16[512], w_down: f16[128, 512]) {
    h = rms_norm(x, norm, eps=1e-6)
    u = gelu(h @ w_up.T + b_up, approximate=\"tanh\")
    y = x + u @ w_down.T
    return y
}
";
